"""From measurements to one of the three verdicts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from conjugauge.analysis.checking import dependence, discrete, hypotheses
from conjugauge.analysis.checking.hypotheses import Tests, critical, worth
from conjugauge.analysis.checking.quantities import Quantities, marginal_draws
from conjugauge.analysis.checking.result import Finding
from conjugauge.analysis.checking.wording import Marginal
from conjugauge.analysis.draws.health import Doubt
from conjugauge.models.core.arrays import Values
from conjugauge.models.core.distributions import pick
from conjugauge.models.core.errors import InputError, listed

# One-sided, for each bound on an error. All bounds must hold at once, so they need no correction.
BOUND_LEVEL = 0.01
NINE_IN_TEN = 1.2816
MOST_WORDED_FINDINGS = 25
MANY = 10
PUBLIC_COLUMNS = [
    "variable",
    "marginal",
    "exact_mean",
    "sampled_mean",
    "exact_sd",
    "sampled_sd",
    "location",
    "spread",
    "ess_bulk",
    "ess_location",
    "ess_spread",
    "r_hat",
    "p_value",
]


@dataclass(frozen=True)
class Standards:
    alpha: float
    location_tolerance: float
    spread_tolerance: float

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            most = 1 if name == "alpha" else np.inf
            if not isinstance(value, int | float) or not 0 < value < most:
                bound = "between 0 and 1" if most == 1 else "above 0"
                raise InputError(f"{name} must be {bound}; got {value!r}")


def run_tests(
    quantities: Sequence[Quantities],
    values: Values,
    draws: float,
    alpha: float,
    more: Sequence[Tests],
) -> dict[str, Any]:
    """The table, the findings and the smallest visible errors. This overwrites the scores.

    `draws` is the most that the draws can be worth, and `more` are tests that were run elsewhere.
    """
    table = (
        pd.concat([batch.table for batch in quantities])
        if quantities
        else pd.DataFrame(columns=[*PUBLIC_COLUMNS, "blurred", "auxiliary"])
    )
    table = table.assign(p_value=np.nan)
    sharp, auxiliary = ~table["blurred"].to_numpy(bool), table["auxiliary"].to_numpy(bool)
    tests, rows = [], []
    # Auxiliary quantities are few, and share the pooled tests' half of the level.
    for own, pooled in ((sharp & ~auxiliary, False), (sharp & auxiliary, True)):
        for batch in hypotheses.single_tests(table[own], draws) if own.any() else ():
            tests.append(replace(batch, pooled=pooled))
            rows.append(own)
    if kept := [_sharp(batch) for batch in quantities if not batch.table["blurred"].all()]:
        tests += hypotheses.pooled_tests(kept, draws)
        tests += hypotheses.value_tests(table[sharp], draws)
        dependence.standardise(kept)
        tests += dependence.scale_tests(kept, draws)
        tests += dependence.correlation_tests(kept, draws)
        tests += dependence.condition_tests(kept, values, draws)
        tests += dependence.chain_tests(kept)
    tests += more

    shares = hypotheses.levels(tests)
    adjusted = [np.minimum(t.p_value / share, 1) for t, share in zip(tests, shares, strict=True)]
    for own, p_values in zip(rows, adjusted, strict=False):
        table.loc[own, "p_value"] = np.fmin(table.loc[own, "p_value"], p_values)
    findings = _findings(tests, adjusted, alpha, _wording(quantities, values), len(rows))
    if not (bounded := sharp & ~auxiliary).any():
        return {"table": table, "findings": findings}

    def visible(kind: str, share: float) -> float:
        effective = worth(table[bounded], kind, draws).min()
        return float((critical(alpha * share, effective) + NINE_IN_TEN) / np.sqrt(effective))

    return {
        "table": table,
        "findings": findings,
        "smallest_location_error": min(visible("location", shares[0]), 8.0),
        "smallest_spread_error": min(visible("spread", shares[1]) / 2**0.5, 8.0),
    }


def _sharp(batch: Quantities) -> Quantities:
    keep = ~batch.table["blurred"].to_numpy()
    return (
        batch if keep.all() else replace(batch, scores=batch.scores[keep], table=batch.table[keep])
    )


def _wording(quantities: Sequence[Quantities], values: Values) -> dict[str, Callable[[], Marginal]]:
    def marginal(batch: Quantities, place: int) -> Marginal:
        raw = marginal_draws(batch, values)
        distribution = pick(batch.distribution, batch.shape, place)
        if distribution is None and np.ndim(batch.distribution.cdf(0.5)) == 0:
            distribution = batch.distribution
        return Marginal(
            batch.table.iloc[place],
            None if raw is None else raw[place].ravel().astype(float),
            distribution,
        )

    return {
        name: partial(marginal, batch, place)
        for batch in quantities
        if batch.table["marginal"].iloc[0]
        for place, name in enumerate(batch.table.index)
    }


def _findings(
    tests: Sequence[Tests],
    adjusted: Sequence[Any],
    alpha: float,
    marginals: Mapping[str, Callable[[], Marginal]],
    singles: int,
) -> list[Finding]:
    """The clearest fault of each quantity. The first `singles` batches test one quantity each.

    Copied chains would explain the rest, so they lead. Then come the user's own variables, unless
    a fault that many share is far clearer.
    """

    def shared(batch: Tests, i: int) -> bool:
        return batch.members is not None and bool(batch.members[i] >= MANY)

    rejected = sorted(
        (
            batch.kind != "copied chains",
            batch.names[i] not in marginals and not shared(batch, i),
            -abs(batch.deviate[i]) / (1 + shared(batch, i)),
            number,
            i,
        )
        for number, batch in enumerate(tests)
        for i in np.flatnonzero(adjusted[number] < alpha).tolist()
    )
    found: dict[str, Finding] = {}
    for *_, number, i in rejected:
        batch, name = tests[number], tests[number].names[i]
        if name in found:
            continue
        description = batch.describe(i)
        worded = number < singles and batch.kind != "outlier" and len(found) < MOST_WORDED_FINDINGS
        if worded and name in marginals:
            description = marginals[name]().describe(batch.kind, description)
        found[name] = Finding(name, batch.kind, description, float(adjusted[number][i]))
    return list(found.values())


def doubts(table: pd.DataFrame, draws: float, standards: Standards) -> list[Doubt]:
    """What keeps the errors of these quantities from being bounded, apart from poor mixing."""
    found = []
    if table["blurred"].any():
        names = listed(table.index[table["blurred"]], most=3)
        found.append(
            Doubt(
                f"{names} cannot be judged: either the draws are rounded too coarsely (save more "
                "digits, or centre the data) or the reference does not hold at all of them"
            )
        )
        table = table[~table["blurred"]]
    stuck = (
        table["constant"]
        & (table["first_mass"] > 0)
        & (table["first_mass"] ** draws < standards.alpha)
    )
    if stuck.any():
        found.append(
            Doubt(f"{stuck.idxmax()} never moves, which the reference makes improbable", 4)
        )
    for name in discrete.unsettled(table, draws, standards.spread_tolerance):
        found.append(Doubt(f"{name} takes its rare values too often or too seldom to pass yet", 4))
    return found + (_unexcluded(table, draws, standards) if len(table) else [])


def _unexcluded(table: pd.DataFrame, draws: float, standards: Standards) -> list[Doubt]:
    found = []
    for kind, error, variance, tolerance, form in (
        ("location", table["location"].abs(), 1, standards.location_tolerance, "{:.2g} SD"),
        ("spread", (table["spread"] - 1).abs(), 0.5, standards.spread_tolerance, "{:.0%}"),
    ):
        effective = worth(table, kind, draws)
        margin = critical(2 * BOUND_LEVEL, effective) * np.sqrt(variance / effective)
        if (error + margin).max() > tolerance:
            # Observed errors shrink with the margin if they are only noise.
            needed = 2 * (2.33 * np.sqrt(variance / effective) + error).max() ** 2 / tolerance**2
            description = (
                f"an error of {form.format(tolerance)} in the {kind} of "
                f"{(error + margin).idxmax()} "
                "is not ruled out"
            )
            found.append(Doubt(description, float(needed)))
    return found
