"""From a trace and a reference to one of the three verdicts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from conjugauge.analysis.checking.hypotheses import Tests
from conjugauge.analysis.checking.quantities import measure
from conjugauge.analysis.checking.result import Finding, Result
from conjugauge.analysis.checking.rounding import Precision
from conjugauge.analysis.checking.verdict import PUBLIC_COLUMNS, Standards, doubts, run_tests
from conjugauge.analysis.draws.alignment import aligned
from conjugauge.analysis.draws.health import (
    Doubt,
    distinct_draws,
    mixing_doubts,
    variable_health,
)
from conjugauge.analysis.draws.trace import divergences
from conjugauge.models.core.arrays import Array, Values
from conjugauge.models.core.axes import element_labels, over_chains, quantity_names
from conjugauge.models.core.errors import listed
from conjugauge.models.core.reference import OutsideSupport, Reference

LEAST_DRAWS = 20


def judge(
    trace: xr.DataTree, reference: Reference, standards: Standards, names: Mapping[str, str]
) -> Result:
    if hasattr(reference, "graphs"):
        trace = reference.graphs.as_reported(trace, names)
    result = _judge(trace, reference, standards, names)
    if result.method == "numerical" and result.verdict != "agrees" and not result.table.empty:
        result = _reconsidered(result, standards)
    # A reference from the model's own density leaves only the sampler to blame.
    if result.verdict == "disagrees" and hasattr(reference, "graphs"):
        return replace(result, fault=result.fault or "sampler")
    return result


def _reconsidered(result: Result, standards: Standards) -> Result:
    """The draws may have found a region that the reference lacks, or kept to one twin mode."""
    from conjugauge.analysis.references.compiled import NoReference
    from conjugauge.analysis.references.unreferenced import Unreferenced

    reference, dataset = result.reference, result.trace["posterior"].to_dataset()
    if result.verdict == "disagrees":
        values = aligned(dataset, reference.variables, result.names)
        try:
            wider = reference.covering({name: np.concatenate(x) for name, x in values.items()})
        except NoReference as cause:
            wider = Unreferenced(reference.graphs, reference.density, str(cause))
        if wider is not reference:
            result = _judge(result.trace, wider, standards, result.names)
    if (
        result.method
        and result.verdict != "agrees"
        and (twin := result.reference.integral.symmetry)
    ):
        return replace(result, reason=f"{result.reason} {_sentence(twin, result)}")
    return result


def _judge(
    trace: xr.DataTree, reference: Reference, standards: Standards, names: Mapping[str, str]
) -> Result:
    dataset = trace["posterior"].to_dataset()
    values = aligned(dataset, reference.variables, names)
    used = {names.get(name, name) for name in values}
    others = {str(name): "not part of the reference" for name in dataset if name not in used}
    # A sampler's own coordinates say nothing that the variables do not.
    others = {name: why for name, why in others.items() if not name.endswith("__")}
    diverged, divergent_share = divergences(trace)
    result = Result(
        "inconclusive",
        "",
        reference.scope,
        dataset.sizes["chain"],
        dataset.sizes["draw"],
        **vars(standards),
        divergences=diverged,
        unchecked={**reference.unchecked, **others},
        names=dict(names),
        method=getattr(reference, "method", "closed form"),
        caveat=getattr(reference, "caveat", None),
        trace=trace,
        reference=reference,
    )
    graphs = getattr(reference, "graphs", None)
    try:
        _require_numbers(values, reference)
        values |= {name: _whole(name, values[name]) for name in getattr(graphs, "discrete", ())}
        if result.draws < LEAST_DRAWS:
            few = Doubt(f"{result.draws} draws in a chain are too few", 500 / result.draws)
            return _inconclusive(result, [few])
        # The scores of discrete draws are randomised. A fixed stream keeps the verdict repeatable.
        quantities = measure(reference, values, np.random.default_rng(1763))
    except OutsideSupport as fault:
        coarsest = max(
            max(own.relative, own.absolute) for own in map(Precision.of, values.values())
        )
        if fault.excess <= coarsest:
            return _inconclusive(
                result, [Doubt(f"{fault}, as rounding can cause; save more digits")]
            )
        return disagreeing(
            result, [Finding(str(fault).split(" has ")[0], "support", str(fault), 0.0)]
        )

    draws: float = result.chains * result.draws
    identities, wrong_gradient = list[Tests](), None
    if reference.scope != "conditional":
        draws = distinct_draws(values, pd.concat([batch.table for batch in quantities]))
    elif (density := getattr(reference, "density", None)) is not None:
        from conjugauge.analysis.checking.identities import identity_tests

        identities, wrong_gradient = identity_tests(
            density, over_chains(density.graphs.unreported, values)
        )
    measured = run_tests(quantities, values, draws, standards.alpha, identities)
    table = measured.pop("table")
    result = replace(result, table=table[PUBLIC_COLUMNS], **measured)
    if wrong_gradient:
        fault_of_model = Finding(
            "the model", "gradient", f"{wrong_gradient}, so the model is at fault", 0.0
        )
        result = replace(result, findings=[fault_of_model, *result.findings], fault="model")
    if graphs is not None:
        result = with_deterministics(result, graphs, values, names)

    if reference.scope == "conditional":
        mixing = mixing_doubts(variable_health(values, reference.variables), divergent_share)
        found = [*mixing, Doubt(_unbounded(reference, table, bool(identities)))]
    else:
        table = table[~table["auxiliary"]]
        sharp = table[~table["blurred"]]
        # A value with a mass of its own may rightly last a whole chain.
        health = sharp.assign(frozen=sharp["frozen"] & (sharp["first_mass"] == 0))
        mixing = mixing_doubts(health, divergent_share) if len(sharp) else []
        found = [*mixing, *doubts(table, draws, standards)]
    if result.findings:
        warnings = [_sentence(doubt.description, result) for doubt in mixing[:1]]
        return replace(disagreeing(result, result.findings), warnings=warnings)
    if found:
        return _inconclusive(result, found)
    tested = f"the {len(result.table):,} quantities" if len(result.table) > 1 else table.index[0]
    reason = (
        f"No test of {tested} rejects, the chains are healthy, and errors above "
        f"{standards.location_tolerance:g} SD in location and {standards.spread_tolerance:.0%} in "
        "spread are ruled out."
    )
    return replace(result, verdict="agrees", reason=reason)


def with_deterministics(
    result: Result, graphs: Any, values: Values, names: Mapping[str, str]
) -> Result:
    """Add the faults of the stored Deterministics to the findings."""
    from conjugauge.analysis.checking.deterministics import check_deterministics

    faults, reasons = check_deterministics(
        graphs, result.trace["posterior"].to_dataset(), values, names
    )
    unchecked = {name: why for name, why in {**result.unchecked, **reasons}.items() if why}
    return replace(result, findings=[*result.findings, *faults], unchecked=unchecked)


def _require_numbers(values: Values, reference: Reference) -> None:
    """An infinite draw is left to its marginal, if there is one: it may be an overflow."""
    for name, array in values.items():
        if not array.size or (np.isfinite(array.min()) and np.isfinite(array.max())):
            continue
        wrong = ~np.isfinite(array) if reference.scope == "conditional" else np.isnan(array)
        if wrong.any():
            element = wrong.reshape(*wrong.shape[:2], -1).any((0, 1)).argmax()
            label = quantity_names(name, element_labels(reference.variables[name]))[element]
            value = str(array[wrong][0]).replace("nan", "NaN")
            raise OutsideSupport(f"{label} has draws that are {value}")


def _whole(name: str, array: Array) -> Array:
    """Files store a discrete variable's draws as floats."""
    if array.dtype.kind == "f" and (broken := array != array.round()).any():
        raise OutsideSupport(f"{name} has a draw of {array[broken][0]:.6g}, but it is discrete")
    return array.astype(np.int64, copy=False)


def _unbounded(reference: Any, table: pd.DataFrame, identities: bool) -> str:
    conditional = [name for name in reference.graphs.variables if name not in reference.unchecked]
    passed = ["the identities of the model's gradient"] * identities
    if conditional and not table["blurred"].all():
        passed.append(f"the tests of {listed(conditional)} given the other variables")
    shown = f"The draws pass {' and '.join(passed)}, which" if passed else "Healthy chains"
    return (
        f"no reference was certified, because {reference.cause}. {shown} cannot rule out an error "
        "in any variable"
    )


def _sentence(clause: str, result: Result) -> str:
    """Variable names keep their case."""
    names = {
        *result.reference.variables,
        *(finding.quantity for finding in result.findings if finding.kind == "Deterministic"),
    }
    named = any(re.match(rf"{re.escape(name)}(\W|$)", clause) for name in names)
    return (clause if named else clause[0].upper() + clause[1:]) + "."


def disagreeing(result: Result, findings: Sequence[Finding]) -> Result:
    result = replace(result, verdict="disagrees", findings=findings, draws_needed=None)
    return replace(result, reason=_sentence(findings[0].description, result))


def _inconclusive(result: Result, found: list[Doubt]) -> Result:
    shown = found[:1] + [doubt for doubt in found[1:] if doubt.growth is None]
    reason = " ".join(_sentence(doubt.description, result) for doubt in shown)
    growths = [doubt.growth for doubt in found if doubt.growth is not None]
    if len(growths) < len(found):
        return replace(result, reason=reason)
    needed = int(float(f"{result.draws * max(*growths, 2):.2g}"))
    reason += f" About {needed:,} draws in each chain should settle it."
    return replace(result, reason=reason, draws_needed=needed)
