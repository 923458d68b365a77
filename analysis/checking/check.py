"""Judge draws against an exact answer."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from conjugauge.analysis.checking.model_density import compare_user_density, with_density
from conjugauge.analysis.checking.quantities import by_element, convergence, measure
from conjugauge.analysis.checking.result import Finding, Result
from conjugauge.analysis.checking.verdict import PUBLIC_COLUMNS, Doubt, Standards, doubts, run_tests
from conjugauge.analysis.draws.alignment import aligned
from conjugauge.analysis.draws.trace import as_trace, divergences
from conjugauge.analysis.references.find import as_reference
from conjugauge.models.core.arrays import Values
from conjugauge.models.core.axes import element_labels, quantity_names
from conjugauge.models.core.reference import OutsideSupport, Reference
from conjugauge.models.core.validation import is_pymc_model

LEAST_DRAWS = 20
AS_WRITTEN = (
    "This shows whether the draws match the model as written, not that the model is the one "
    "intended."
)


def check(
    draws: Any,
    exact: Any,
    *,
    alpha: float = 0.01,
    location_tolerance: float = 0.25,
    spread_tolerance: float = 0.25,
    independent: bool = False,
    names: Mapping[str, str] | None = None,
    model: Any = None,
) -> Result:
    """Say whether these draws come from the exact posterior.

    Parameters
    ----------
    draws
        A DataTree, a dict of (chain, draw, ...) arrays, a DataFrame with chain and draw columns,
        a netCDF file or CmdStan CSV files.
    exact
        A posterior, a PyMC model, or a dict of scipy.stats distributions by variable.
    alpha
        The chance that any test rejects correct draws.
    location_tolerance, spread_tolerance
        The errors that `agrees` rules out: in SD, and as a share of the SD.
    independent
        The elements of a dict of distributions are independent, which adds pooled and dependence
        tests.
    names
        {name in the exact answer: name in the draws}, where they differ.
    model
        The PyMC model that was sampled, so that a fault can be laid to it or to the sampler.
    """
    standards = Standards(alpha, location_tolerance, spread_tolerance)
    trace = as_trace(draws)
    reference = as_reference(exact, trace["posterior"].to_dataset(), independent, names or {})
    result = judge(trace, reference, standards, names or {})
    if is_pymc_model(exact):
        # The exact answer came from the model's own density, which leaves only the sampler.
        return about_own_model(result)
    if model is not None:
        return with_density(result, compare_user_density(model, reference, names or {}))
    return result


def about_own_model(result: Result) -> Result:
    fault = "sampler" if result.verdict == "disagrees" else None
    return replace(result, caveat=AS_WRITTEN, fault=fault)


def nothing_to_check(reference: Reference, standards: Standards) -> Result:
    """The result for a model with no exact answer, which no draws could change."""
    known = {"unchecked": reference.unchecked, "reference": reference, **vars(standards)}
    return _inconclusive(
        Result("inconclusive", "", reference.scope, 0, 0, **known), _unanswered(reference)
    )


def judge(
    trace: xr.DataTree, reference: Reference, standards: Standards, names: Mapping[str, str]
) -> Result:
    dataset = trace["posterior"].to_dataset()
    values = aligned(dataset, reference.variables, names)
    used = {names.get(name, name) for name in (*values, *reference.unchecked)}
    others = {str(name): "not part of the exact answer" for name in dataset if name not in used}
    diverged, divergent_share = divergences(trace)
    chains, length = dataset.sizes["chain"], dataset.sizes["draw"]
    result = Result(
        "inconclusive",
        "",
        reference.scope,
        chains,
        length,
        **vars(standards),
        divergences=diverged,
        unchecked={**reference.unchecked, **others},
        names=dict(names),
        trace=trace,
        reference=reference,
    )
    # The scores of discrete draws are randomised. A fixed stream keeps the verdict repeatable.
    rng = np.random.default_rng(1763)
    try:
        _require_numbers(values, reference)
        if values and length < LEAST_DRAWS:
            return _inconclusive(
                result, [Doubt(f"{length} draws in a chain are too few", 500 / length)]
            )
        quantities = measure(reference, values, rng) if values else []
    except OutsideSupport as fault:
        return _disagrees(
            result, [Finding(str(fault).split(" has ")[0], "support", str(fault), 0.0)]
        )
    if not quantities:
        return _inconclusive(result, _unanswered(reference))

    measured = run_tests(quantities, values, standards.alpha)
    table = measured.pop("table")
    result = replace(result, table=table[PUBLIC_COLUMNS], **measured)
    if result.findings:
        return _disagrees(result, list(result.findings))
    mixing = _mixing(table, values, reference)
    found = doubts(table, mixing, chains * length, divergent_share, standards)
    if reference.unchecked and reference.scope != "conditional":
        found = _unanswered(reference) + found
    if not found and hasattr(reference, "missed_modes"):
        found = [
            Doubt(
                f"the draws are right where the chains are, but they never reach another mode "
                f"near {place}; start chains there too, or reconsider the priors"
            )
            for place in reference.missed_modes(values)
        ]
    if found:
        return _inconclusive(result, found)
    tested = f"the {len(table):,} quantities" if len(table) > 1 else table.index[0]
    reason = (
        f"No test of {tested} rejects, the chains are healthy, and errors above "
        f"{standards.location_tolerance:g} SD in location and {standards.spread_tolerance:.0%} in "
        "spread are ruled out."
    )
    if reference.scope == "conditional":
        reason += " That holds given the other variables, in the region that the chains visited."
    return replace(result, verdict="agrees", reason=reason)


def _require_numbers(values: Values, reference: Reference) -> None:
    """An infinite draw is left to the marginal distribution, if there is one: it may be an
    overflow.
    """
    for name, array in values.items():
        if np.isfinite(array.min()) and np.isfinite(array.max()):
            continue
        wrong = ~np.isfinite(array) if reference.scope == "conditional" else np.isnan(array)
        if wrong.any():
            element = wrong.reshape(*wrong.shape[:2], -1).any((0, 1)).argmax()
            label = quantity_names(name, element_labels(reference.variables[name]))[element]
            raise OutsideSupport(
                f"{label} has draws that are {array[wrong][0]}".replace("nan", "NaN")
            )


def _mixing(table: pd.DataFrame, values: Values, reference: Reference) -> pd.DataFrame:
    """A conditional check can pass on chains that never moved in what it conditions on."""
    parts = [table[["r_hat", "ess_bulk"]]]
    if reference.scope == "conditional":
        for name, array in values.items():
            labels = quantity_names(name, element_labels(reference.variables[name]))
            own = pd.DataFrame(convergence(by_element(array)), labels)
            still = (array == array[:1, :1]).all((0, 1)).ravel()
            # Some elements of a discrete variable may rightly keep one value, but hardly all.
            still &= array.dtype.kind == "f" or still.all()
            parts.append(own.assign(ess_bulk=np.where(still, 1, own["ess_bulk"])))
    return pd.concat(parts)


def _unanswered(reference: Reference) -> list[Doubt]:
    missing = [f"{name} has no exact answer ({why})" for name, why in reference.unchecked.items()]
    return [Doubt(description) for description in missing[:3] or ["there is nothing to check"]]


def _sentence(clause: str, names: Any = ()) -> str:
    """Variable names keep their case."""
    named = clause.split(" ")[0].split("[")[0] in names
    return (clause if named else clause[0].upper() + clause[1:]) + "."


def _variable_names(result: Result) -> set[str]:
    return {*result.reference.variables, *result.reference.unchecked}


def _disagrees(result: Result, findings: list[Finding]) -> Result:
    reason = _sentence(findings[0].description, _variable_names(result))
    return replace(result, verdict="disagrees", reason=reason, findings=findings)


def _inconclusive(result: Result, found: list[Doubt]) -> Result:
    shown = found[:1] + [doubt for doubt in found[1:] if doubt.growth is None]
    reason = " ".join(_sentence(doubt.description, _variable_names(result)) for doubt in shown)
    growths = [doubt.growth for doubt in found if doubt.growth is not None]
    if len(growths) < len(found):
        return replace(result, reason=reason)
    needed = int(float(f"{result.draws * max(*growths, 2):.2g}"))
    reason += f" About {needed:,} draws in each chain should settle it."
    return replace(result, reason=reason, draws_needed=needed)
