"""From measurements to one of the three verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from conjugauge.analysis.checking import dependence, discrete, hypotheses
from conjugauge.analysis.checking.hypotheses import Tests, critical, trusted
from conjugauge.analysis.checking.quantities import Quantities
from conjugauge.analysis.checking.result import Finding
from conjugauge.models.core.arrays import Values
from conjugauge.models.core.errors import InputError, listed

LEAST_ESS = 400
MOST_DIVERGENT_SHARE = 0.001
# One-sided, for each bound on an error. All bounds must hold at once, so they need no correction.
BOUND_LEVEL = 0.01
NINE_IN_TEN = 1.2816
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


@dataclass(frozen=True)
class Doubt:
    """Why draws that no test rejects do not yet agree."""

    description: str
    growth: float | None = None
    """The factor by which the draws would have to grow, if more of them would help."""


def rhat_limit(parameters: int) -> float:
    """1.01 for one parameter, and more where the largest of many passes that by chance."""
    return 1 + 0.01 * (1 + np.log10(parameters) / 2)


def run_tests(quantities: Sequence[Quantities], values: Values, alpha: float) -> dict[str, Any]:
    """The table, the findings and the smallest visible errors. This overwrites the scores."""
    table = pd.concat([batch.table for batch in quantities]).assign(p_value=np.nan)
    sharp = ~table["blurred"].to_numpy()
    if not sharp.any():
        return {"table": table, "findings": []}
    draws = quantities[0].scores[0].size
    quantities = [_sharp(batch) for batch in quantities if not batch.table["blurred"].all()]
    singles = list(hypotheses.single_tests(table[sharp], draws))
    tests = [*singles, *hypotheses.pooled_tests(quantities)]
    tests += hypotheses.value_tests(table[sharp], draws)
    dependence.standardise(quantities)
    for more in (dependence.scale_tests, dependence.correlation_tests, dependence.chain_tests):
        tests += more(quantities)
    tests += dependence.condition_tests(quantities, values)
    shares = hypotheses.levels(tests)
    adjusted = [np.minimum(t.p_value / share, 1) for t, share in zip(tests, shares, strict=True)]
    table.loc[sharp, "p_value"] = np.min(adjusted[: len(singles)], axis=0)

    def visible(column: str, share: float) -> float:
        effective = trusted(table.loc[sharp, column].min(), draws)
        return float((critical(alpha * share, effective) + NINE_IN_TEN) / np.sqrt(effective))

    return {
        "table": table,
        "findings": _findings(tests, adjusted, alpha),
        "smallest_location_error": min(visible("ess_location", shares[0]), 8.0),
        "smallest_spread_error": min(visible("ess_spread", shares[1]) / 2**0.5, 8.0),
    }


def _sharp(batch: Quantities) -> Quantities:
    keep = ~batch.table["blurred"].to_numpy()
    return (
        batch if keep.all() else replace(batch, scores=batch.scores[keep], table=batch.table[keep])
    )


def _findings(tests: Sequence[Tests], adjusted: Sequence[Any], alpha: float) -> list[Finding]:
    """The clearest fault of each quantity, clearest first. Copied chains would explain the rest."""
    rejected = [
        (batch.kind != "copied chains", -abs(batch.deviate[i]), batch, i, p_values[i])
        for batch, p_values in zip(tests, adjusted, strict=True)
        for i in np.flatnonzero(p_values < alpha).tolist()
    ]
    found: dict[str, Finding] = {}
    for *_, batch, i, p_value in sorted(rejected, key=lambda entry: entry[:2]):
        if batch.names[i] not in found:
            finding = Finding(batch.names[i], batch.kind, batch.describe(i), float(p_value))
            found[finding.quantity] = finding
    return list(found.values())


def doubts(
    table: pd.DataFrame, mixing: pd.DataFrame, draws: int, divergent: float, standards: Standards
) -> list[Doubt]:
    """`mixing` has R-hat and bulk ESS for the tested quantities and all that they depend on."""
    found = []
    if table["blurred"].any():
        names = listed(table.index[table["blurred"]], most=3)
        found.append(
            Doubt(
                f"{names} cannot be judged: either the draws are rounded too coarsely (save more "
                "digits, or centre the data) or the exact distribution does not hold at all of them"
            )
        )
        mixing, table = mixing.drop(table.index[table["blurred"]]), table[~table["blurred"]]
        if table.empty:
            return found
    stuck = table["constant"] & (table["first_mass"] ** draws < standards.alpha)
    if stuck.any():
        found.append(
            Doubt(f"{stuck.idxmax()} never moves, which the exact distribution makes improbable", 4)
        )
    limit, rhat, bulk = rhat_limit(len(mixing)), mixing["r_hat"].fillna(1), mixing["ess_bulk"]
    if rhat.max() > limit:
        description = (
            f"the chains have not mixed (R-hat of {rhat.idxmax()} is {rhat.max():.3f}, above "
            f"{limit:.3f})"
        )
        found.append(Doubt(description, min((rhat.max() - 1) / (limit - 1) * 1.5, 1000)))
    if bulk.min() < LEAST_ESS:
        description = (
            f"{bulk.idxmin()} has only {bulk.min():.0f} effective draws, of {LEAST_ESS} needed"
        )
        found.append(Doubt(description, 1.5 * LEAST_ESS / bulk.min()))
    for name in discrete.unsettled(table, draws, standards.spread_tolerance):
        found.append(Doubt(f"{name} takes its rare values too often or too seldom to pass yet", 4))
    found += _unexcluded(table, draws, standards)
    if divergent > MOST_DIVERGENT_SHARE:
        found.append(
            Doubt(
                f"{divergent:.1%} of the draws diverged; raise target_accept or change coordinates"
            )
        )
    return found


def _unexcluded(table: pd.DataFrame, draws: int, standards: Standards) -> list[Doubt]:
    found = []
    for kind, error, variance, tolerance, form in (
        ("location", table["location"].abs(), 1, standards.location_tolerance, "{:.2g} SD"),
        ("spread", (table["spread"] - 1).abs(), 0.5, standards.spread_tolerance, "{:.0%}"),
    ):
        effective = trusted(table[f"ess_{kind}"], draws)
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
