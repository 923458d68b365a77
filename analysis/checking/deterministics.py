"""Recompute the Deterministics that a trace stores, from its own draws of the free variables."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from conjugauge.analysis.checking.result import Finding
from conjugauge.analysis.checking.rounding import Precision
from conjugauge.analysis.draws.alignment import aligned
from conjugauge.analysis.references.compiled_deterministics import CompiledDeterministics
from conjugauge.analysis.references.graph import Point, op_name
from conjugauge.analysis.references.model import ModelGraphs, cause_of
from conjugauge.models.core.arrays import Array, Values
from conjugauge.models.core.axes import element_labels, over_chains, quantity_names

# As a share of a Deterministic's SD. Single precision and long sums differ by less.
NEGLIGIBLE = 1e-3
ROUNDING_STEPS = 10
# Rounded inputs can land on the other side of a step.
MOST_ROUNDED_SHARE = 0.005
MOST_VALUES = 10_000_000
MOST_LOOPED_DRAWS = 64

type Compute = Callable[[Point], Array]


def check_deterministics(
    graphs: ModelGraphs, sampled: xr.Dataset, values: Values, names: Mapping[str, str]
) -> tuple[list[Finding], dict[str, str | None]]:
    """The faults, and for each stored Deterministic why it was not checked, or else None."""
    findings, reasons = [], dict[str, str | None]()
    values = over_chains(graphs.unreported, values)
    for name, graph in graphs.deterministics.items():
        stored = names.get(name, name)
        if stored not in sampled or name in graphs.reported_variables:
            continue
        reasons[stored] = graph if isinstance(graph, str) else None
        if isinstance(graph, str):
            continue
        loops = any(op_name(node) == "Scan" for node in graph.nodes)
        fault = partial(_fault, name, graphs, sampled, values, names, loops)
        try:
            found = _confirmed(fault, graphs, name)
        except Exception as error:
            reasons[stored] = cause_of(error)
        else:
            findings += [Finding(name, "Deterministic", found, 0.0)] if found else []
    return findings, reasons


def _confirmed(fault: Callable[[Compute], str | None], graphs: Any, name: str) -> str | None:
    """NumPy needs no compiling, but PyTensor has the last word on what the model computes."""
    found = None
    with suppress(Exception):
        if not (found := fault(lambda point: graphs.deterministics[name].on_rows(point)[0])):
            return None
    try:
        compiled = CompiledDeterministics(graphs, [name])
        return fault(lambda point: compiled(point)[name])
    except Exception:
        if found is None:
            raise
        return found


@np.errstate(all="ignore")
def _fault(
    name: str,
    graphs: ModelGraphs,
    sampled: xr.Dataset,
    values: Values,
    names: Mapping[str, str],
    loops: bool,
    compute: Compute,
) -> str | None:
    axes = graphs.axes(name, compute({key: x[0, :1] for key, x in values.items()}).shape[1:])
    stored = aligned(sampled, {name: axes}, names)[name]
    chains, length = stored.shape[:2]
    most = MOST_LOOPED_DRAWS if loops else max(MOST_VALUES // max(stored[0, 0].size, 1), 16)
    rows = np.unique(np.linspace(0, chains * length - 1, min(most, chains * length)).astype(int))
    chain, draw = np.divmod(rows, length)
    point = {key: array[chain, draw] for key, array in values.items()}
    found, expected = stored[chain, draw].astype(float), compute(point).astype(float)

    finite = np.where(np.isfinite(expected), expected, 0)
    allowed = NEGLIGIBLE * finite.std(0) + 1e-9 * abs(finite) + 1e-12 * abs(finite).max(initial=0)
    same = (found == expected) | (np.isnan(found) & np.isnan(expected))
    wrong, excused = ~(same | (abs(found - expected) <= allowed)), 0.0
    if wrong.any():
        precisions = {key: Precision.of(array) for key, array in values.items()}
        rng, moves = np.random.default_rng(0), Precision.of(stored).step(found)
        for _ in range(3):
            nudged = compute({k: precisions[k].nudged(x, rng) for k, x in point.items()})
            move = np.nan_to_num(abs(nudged - expected), posinf=0)
            moves = np.maximum(np.nan_to_num(moves), np.maximum(move, np.median(move, axis=0)))
        wrong &= ~(abs(found - expected) <= allowed + ROUNDING_STEPS * moves)
        excused = MOST_ROUNDED_SHARE * any(own.relative > 1e-15 for own in precisions.values())
    wrong = wrong.reshape(len(rows), -1)
    if not wrong.size or wrong.mean(0).max() <= excused:
        return None
    element = wrong.mean(0).argmax()
    row, label = wrong[:, element].argmax(), quantity_names(name, element_labels(axes))[element]
    found, expected = (x.reshape(len(rows), -1)[row, element] for x in (found, expected))
    return (
        f"{label} is not what the model computes from the other variables: draw {draw[row]} of "
        f"chain {chain[row]} stores {found:.6g}, where the model gives {expected:.6g}"
    )
