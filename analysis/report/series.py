"""The draws of single quantities, taken from a result's trace with little memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from conjugauge.analysis.checking.normal_scores import normal_scores
from conjugauge.analysis.checking.quantities import by_element
from conjugauge.analysis.checking.result import Result
from conjugauge.analysis.checking.rounding import Precision
from conjugauge.analysis.draws.alignment import aligned
from conjugauge.analysis.draws.diagnostics import convergence
from conjugauge.analysis.draws.trace import SAMPLE_DIMS, as_trace
from conjugauge.analysis.report.content import short
from conjugauge.models.core.arrays import Array
from conjugauge.models.core.axes import quantity_names, shape_of
from conjugauge.models.core.distributions import pick
from conjugauge.models.core.errors import InputError
from conjugauge.models.core.reference import OutsideSupport, Pivot

MOST_DRAWS = 1_000
# A conditional pivot solves for the exact distribution anew at every draw.
MOST_CONDITIONAL_DRAWS = 250
VALUES_PER_CHAIN = 4_000_000
MOST_SCREENED_ELEMENTS = 200


@dataclass(frozen=True)
class Series:
    name: str
    values: Array
    """Shape (chain, draw), thinned."""
    step: int
    distribution: Any = None

    @property
    def varies(self) -> bool:
        return bool(np.isfinite(self.values).all() and np.ptp(self.values) > 0)


def tested_series(result: Result, names: Sequence[str]) -> dict[str, Series]:
    """These rows of the result's table, with their distributions; none without a trace of them."""
    if result.trace is None or result.reference is None or not len(names):
        return {}
    variables = result.reference.variables
    size = sum(int(np.prod(shape_of(axes))) for axes in variables.values())
    most = MOST_CONDITIONAL_DRAWS if result.scope == "conditional" else MOST_DRAWS
    step = -(-result.draws // int(np.clip(VALUES_PER_CHAIN // size, 50, most)))
    sampled = as_trace(result.trace)["posterior"].to_dataset().isel(draw=slice(None, None, step))
    chains: dict[str, list[Array]] = {name: [] for name in names}
    distributions = {}
    try:
        values = aligned(sampled, variables, result.names)
        for chain in range(result.chains):
            pending = set(names)
            for pivot in result.reference.pivots({name: x[chain] for name, x in values.items()}):
                for place, name in enumerate(quantity_names(pivot.name, pivot.labels)):
                    if name in pending:
                        pending.remove(name)
                        draws, distributions[name] = _element(pivot, place, chain)
                        chains[name].append(draws)
                if not pending:
                    break
    except (InputError, OutsideSupport):
        return {}
    found = {}
    for name, distribution in distributions.items():
        title = short(name) + " (normal score)" * (distribution is None)
        found[name] = Series(
            title, np.array(chains[name]), step, distribution or scipy.stats.norm()
        )
    return found


def _element(pivot: Pivot, place: int, chain: int) -> tuple[Array, Any]:
    """The values and their distribution or, if no one covers all draws, their normal scores."""
    values = pivot.values
    distribution = pick(pivot.distribution, values.shape[1:], place) if pivot.marginal else None
    if distribution is None:
        values = normal_scores(
            values, pivot.distribution, Precision(), np.random.default_rng(chain)
        ).scores
    return values.reshape(len(values), -1)[:, place].astype(float), distribution


def worst_mixing_series(result: Result, count: int) -> list[Series]:
    """Straight from the trace, for variables that have no marginal in the table."""
    if result.trace is None:
        return []
    step = -(-result.draws // MOST_DRAWS)
    sampled = as_trace(result.trace)["posterior"].to_dataset().isel(draw=slice(None, None, step))
    ranked = []
    for name, array in sampled.items():
        if (
            not set(SAMPLE_DIMS) <= set(array.dims)
            or array.dtype.kind not in "biuf"
            or not array.size
        ):
            continue
        array = array.transpose(*SAMPLE_DIMS, ...)
        series = by_element(array.to_numpy())
        broken = ~np.isfinite(series).all((1, 2))
        places = np.argsort(~broken, kind="stable")[:MOST_SCREENED_ELEMENTS]
        series = series[places].astype(float)
        effective = np.zeros(len(places))
        if series.shape[-1] >= 8:
            moves = np.ptp(series, axis=(1, 2)) > 0
            effective = np.where(moves, convergence(np.nan_to_num(series))["ess_bulk"], 1)
        effective[broken[places]] = -1
        for i in np.argsort(effective)[:count]:
            cell = zip(array.dims[2:], np.unravel_index(places[i], array.shape[2:]), strict=True)
            label = ", ".join(str(array[dim].to_numpy()[j]) for dim, j in cell)
            [title] = quantity_names(str(name), [label])
            ranked.append((effective[i], Series(short(title), series[i], step)))
    return [series for _, series in sorted(ranked, key=lambda entry: entry[0])[:count]]
