"""The tests of the check, and how they share one false-alarm level.

Each test's variance comes from the exact distribution and its effective sample size from the draws.
Each gives a deviate that is about standard normal if the draws are right.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtr, stdtrit

from conjugauge.analysis.checking.discrete import share_deviate
from conjugauge.analysis.checking.quantities import BIN_SHARES, BINS, Quantities
from conjugauge.analysis.checking.wording import standardised, too_high, too_wide
from conjugauge.analysis.draws.diagnostics import ess
from conjugauge.analysis.draws.health import trusted
from conjugauge.models.core.arrays import Array

SHARES = {
    "spread": 0.60,
    "location": 0.25,
    "dependence": 0.08,
    "shape": 0.04,
    "outlier": 0.01,
    "copied chains": 0.02,
}
# The estimate is also noisy, so deviates are referred to a t with this many dof per effective draw.
DOF_PER_DRAW = 0.25
# Visits to a tail come in clumps, which an ESS understates.
SHAPE_DISCOUNT = 0.5


@dataclass(frozen=True)
class Tests:
    """Tests of one kind. `describe` words the fault that one of them found."""

    kind: str
    names: Sequence[str]
    deviate: Array
    p_value: Array
    describe: Callable[[int], str]
    pooled: bool = False
    count: int = 0
    """How many tests these stand for, if they are only the most suspect of them."""
    members: Array | None = None
    """For tests of an error that several quantities share, how many each covers."""

    @property
    def size(self) -> int:
        return self.count or len(self.names)


def worth(table: pd.DataFrame, kind: str, draws: float) -> Array:
    """The effective size of a comparison, in which the errors of draws and reference add up."""
    return _with_reference(trusted(table[f"ess_{kind}"], draws), table[f"reference {kind}"])


def _with_reference(effective: Array, reference: Any) -> Array:
    return 1 / (1 / effective + 1 / np.asarray(reference))


def two_sided(deviate: Array, effective: Array) -> Array:
    return 2 * stdtr(DOF_PER_DRAW * effective, -abs(deviate))


def critical(level: float, effective: Array) -> Array:
    """The deviate that has this two-sided p-value."""
    return -stdtrit(DOF_PER_DRAW * effective, level / 2)


def mean_tests(
    kind: str, names: Sequence[str], means: Array, effective: Array, describe: Any, **options: Any
) -> Tests:
    """Of series with mean 0 and variance 1."""
    deviate = means * np.sqrt(effective)
    return Tests(kind, names, deviate, two_sided(deviate, effective), describe, **options)


def chi_square_deviate(ratio: Array, degrees: Array) -> Array:
    """Wilson and Hilferty's cube root."""
    variance = 2 / (9 * degrees)
    return (np.cbrt(ratio) - 1 + variance) / np.sqrt(variance)


def levels(tests: Sequence[Tests]) -> list[float]:
    """The share of the false-alarm level that one test of each batch gets.

    A kind's share is split evenly between its single and its pooled tests, then among them.
    """
    sizes: Counter[tuple[str, bool]] = Counter()
    for batch in tests:
        sizes[batch.kind, batch.pooled] += batch.size
    halves = Counter(kind for kind, _ in sizes)
    total = sum(SHARES[kind] for kind in halves)
    return [SHARES[t.kind] / total / halves[t.kind] / sizes[t.kind, t.pooled] for t in tests]


def single_tests(table: pd.DataFrame, draws: float) -> Iterator[Tests]:
    """Location, spread, shape and outliers of each quantity. The faults are worded as scores."""
    names, column = list(table.index), {key: table[key].to_numpy() for key in table}
    location, spread = column["location"], column["spread"]
    yield mean_tests(
        "location",
        names,
        location,
        worth(table, "location", draws),
        lambda i: standardised(names[i], too_high(location[i])),
    )

    effective = worth(table, "spread", draws)
    # Scatter about the draws' own mean falls short by that mean's variance.
    deviate = chi_square_deviate(spread**2 + 1 / np.maximum(column["ess_location"], 20), effective)
    yield Tests(
        "spread",
        names,
        deviate,
        two_sided(deviate, effective),
        lambda i: standardised(names[i], too_wide(spread[i])),
    )

    slowest = np.minimum(column["ess_location"], column["ess_spread"])
    reference = np.minimum(column["reference location"], column["reference spread"])
    for region, exact in BIN_SHARES.items():
        effective = trusted(np.minimum(column[f"ess {region}"], slowest), draws)
        effective = SHAPE_DISCOUNT * _with_reference(effective, reference)
        # Rounding moves up to half a step's worth of mass across each border.
        slack = column["blur"] * np.exp(-np.square(BINS[region]) / 2).sum() / 5
        nearest = np.clip(column[region], exact - slack, exact + slack)
        yield _share_tests("shape", names, region, column[region], nearest, effective)

    # Rounding moves up to 0.4 of a step's worth of mass. The rest has Massart's bound.
    distance = column["distance"]
    effective = SHAPE_DISCOUNT * _with_reference(trusted(slowest, draws), reference)
    deviate = 2 * np.sqrt(effective) * np.maximum(distance - 0.4 * column["blur"], 0)
    yield Tests(
        "shape",
        names,
        deviate,
        np.minimum(2 * np.exp(-(deviate**2) / 2), 1),
        lambda i: (
            f"{names[i]} has the wrong shape (its distribution function is off by "
            f"{distance[i]:.2f})"
        ),
    )

    # A union bound, which holds however the draws depend on each other.
    largest = column["largest"]
    yield Tests(
        "outlier",
        names,
        largest,
        np.minimum(2 * draws * ndtr(-largest), 1),
        lambda i: (
            f"{names[i]} has a draw at least {largest[i]:.1f} SD out, as warm-up draws can be"
        ),
    )


def value_tests(table: pd.DataFrame, draws: float) -> Iterator[Tests]:
    """How often a discrete quantity takes its middle value."""
    if "value" not in table:
        return
    table = table.dropna(subset="value")
    names, value = list(table.index), table["value"].to_numpy()
    share, mass = table["value share"].to_numpy(), table["value mass"].to_numpy()
    deviate = share_deviate(
        share, trusted(table["ess_location"], draws), mass, table["reference location"]
    )

    def fault(i: int) -> str:
        if min(share[i], mass[i]) < 0.99:
            return _wrong_share(names[i], f"at {value[i]:g}", share[i], mass[i])
        drawn, exact = (f"{max(100 * (1 - own[i]), 0):.2g}%" for own in (share, mass))
        return f"{names[i]} has {drawn} of its draws away from {value[i]:g}, not {exact}"

    yield Tests(
        "location", names, deviate, two_sided(deviate, worth(table, "location", draws)), fault
    )


def _share_tests(
    kind: str, names: Sequence[str], region: str, share: Array, exact: Array, effective: Array
) -> Tests:
    deviate = share_deviate(share, effective, exact, np.inf)
    return Tests(
        kind,
        names,
        deviate,
        two_sided(deviate, effective),
        lambda i: _wrong_share(names[i], f"in the {region}", share[i], exact[i]),
    )


def _wrong_share(name: str, place: str, share: float, exact: float) -> str:
    return f"{name} has {share:.1%} of its draws {place}, not {exact:.1%}"


def pooled_tests(quantities: Sequence[Quantities], draws: float) -> Iterator[Tests]:
    """Location and spread over each independent pivot, and over all of a pool."""
    sums: dict[str, list[Any]] = {}
    for batch in quantities:
        if batch.pool is None:
            continue
        scores = batch.scores
        own = [
            len(scores),
            scores.sum(0, dtype=float),
            np.einsum("icd,icd->cd", scores, scores, dtype=float),
            (batch.table["spread"] ** 2).sum(),
        ]
        sums[f"{batch.name} as a whole"] = own
        if sum(other.pool == batch.pool for other in quantities) > 1:
            name = "the posterior as a whole" if batch.pool == "joint" else f"{batch.pool} together"
            sums[name] = [a + b for a, b in zip(sums.get(name, [0, 0, 0, 0]), own, strict=True)]
    sums = {name: own for name, own in sums.items() if own[0] > 1}
    if not sums:
        return
    names, (count, total, squares, variances) = (
        list(sums),
        map(np.array, zip(*sums.values(), strict=True)),
    )
    location = total.mean((1, 2)) / count
    shifted = mean_tests(
        "location",
        names,
        location * np.sqrt(count),
        trusted(ess(total), draws),
        lambda i: (
            f"{names[i]} is {too_high(location[i])}, on average over {count[i]:,} standard scores"
        ),
        pooled=True,
    )
    yield replace(shifted, members=count)
    ratio, effective = squares.mean((1, 2)) / count, trusted(ess(squares), draws)
    deviate = chi_square_deviate(ratio, count * effective)
    yield Tests(
        "spread",
        names,
        deviate,
        two_sided(deviate, effective),
        lambda i: (
            f"{names[i]} is {too_wide(np.sqrt(ratio[i]))} about the reference's centre, on "
            f"average over {count[i]:,} standard scores"
        ),
        pooled=True,
        members=count,
    )

    # The variances of independent scores add up. A slight noise that all share would break that.
    scatter = (total - total.mean((1, 2), keepdims=True)) ** 2
    relative = (scatter.mean((1, 2)) + 1e-6) / (variances + 1e-6)
    effective = trusted(ess(scatter), draws)
    deviate = chi_square_deviate(relative + 1 / np.maximum(ess(total), 20), effective)
    yield Tests(
        "dependence",
        names,
        deviate,
        two_sided(deviate, effective),
        lambda i: (
            f"{names[i]} should be {count[i]:,} independent quantities, but the average of their "
            f"standard scores is {too_wide(np.sqrt(relative[i]))}"
        ),
        pooled=True,
    )
