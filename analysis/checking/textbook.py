"""The textbook model beside the closed form, on a few rows and columns.

The model that is sampled by default reads the same statistics as the closed form, so the two would
share a fault in those. The textbook model reads the rows themselves.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from conjugauge.analysis.checking.model_density import DensityGap, density_gap
from conjugauge.models.core.arrays import Array, Rows, dense
from conjugauge.models.core.axes import Axis, shape_of
from conjugauge.models.core.closed_form import ClosedForm
from conjugauge.models.core.factor import Factor
from conjugauge.models.core.statistics import Groups

MOST_ROWS, MOST_COLUMNS, MOST_GROUPS, MOST_FACTORS = 200, 6, 3, 8
POINTS = 24
# The textbook formulas round more than ours. A gap of this size is an error of about 0.003 SD.
ROUNDING = 0.01

type Part = tuple[Factor, Rows, Groups]


@dataclass(frozen=True, eq=False, repr=False)
class Excerpt(ClosedForm):
    """A small model of the same form as a posterior's, fitted to some of its rows."""

    parts: Sequence[Part]

    title = "An excerpt of a model"
    explicit = True

    @classmethod
    def of(cls, parts: Iterable[Part]) -> "Excerpt":
        return cls([_small(*part) for part in list(parts)[:MOST_FACTORS]])

    @property
    def factors(self) -> list[Factor]:
        return [factor for factor, _, _ in self.parts]

    def observations(self, data: Any, weights: Any = None, by: Any = None) -> list[Part]:
        return list(self.parts)

    def model(self) -> Any:
        from conjugauge.models.core.pymc_model import row_model

        return row_model(self.parts)


def compare_textbook_density(excerpt: Excerpt) -> DensityGap:
    """Nothing is compiled: NumPy runs the model's graph."""
    from conjugauge.analysis.references.model import ModelGraphs
    from conjugauge.analysis.references.terms import ModelDensity
    from conjugauge.analysis.sampling.samplers import double_precision

    rng = np.random.default_rng(0)
    values: dict[str, Array] = {}
    for factor in excerpt.factors:
        # A discrete posterior may sit on one value, and a constant gap shows nothing.
        source = (
            factor.prior.reweighted(1e-9).updated(factor.without_data().statistics)
            if factor.prior.discrete
            else factor.posterior
        )
        values |= factor.named(source.random(rng, POINTS))
    point, jacobian = excerpt.textbook_point(values)
    with double_precision():
        model = ModelDensity(ModelGraphs(excerpt.model()))(point) + jacobian
    gap = density_gap(model, excerpt, values)
    counts = sum(
        np.nansum(rows.T * groups.weights)
        for factor, rows, groups in excerpt.parts
        if factor.prior.outcome == "count"
    )
    return replace(gap, rounding=gap.rounding + ROUNDING + 1e-13 * counts, of="the per-row model")


def _small(factor: Factor, rows: Rows, groups: Groups) -> Part:
    kept = np.sort(np.argsort(-groups.sizes, kind="stable")[:MOST_GROUPS])
    members = np.flatnonzero(np.isin(groups.index, kept) & (groups.weights > 0))
    members = members[:: len(members) // (MOST_ROWS + 1) + 1]
    rows, prior = rows[members], factor.prior
    groups = Groups(
        np.searchsorted(kept, groups.index[members]), groups.weights[members], len(kept)
    )

    name, axes = next(iter(factor.axes.items()))
    rank, tag = prior.variables[name], factor.prefix + name
    has_columns = rank > 0 or (rows.ndim == 2 and not prior.conditional)
    batch, own = (), None
    if has_columns:
        prior, columns = prior.narrowed(shape_of(axes), rows, MOST_COLUMNS)
        rows, own = (
            rows[:, columns],
            Axis(f"{tag}_column", range(len(columns) - prior.has_response)),
        )
    rows = dense(rows)
    statistics = _in_halves(prior, rows, groups)
    if len(axes) > has_columns:
        prior, batch = prior.of_group(kept), (Axis(f"{tag}_group", range(len(kept))),)  # type: ignore[assignment]
    else:
        statistics = statistics.map(lambda array: array[0])
    small = prior.axes(batch, own) if rank or own is None else prior.axes((*batch, own), None)
    return Factor(prior, statistics, small, factor.prefix), rows, groups


def _in_halves(prior: Any, rows: Array, groups: Groups) -> Any:
    """As the chunks of a long file are merged."""
    first, second = (
        prior.statistics(rows[half], Groups(groups.index[half], groups.weights[half], groups.count))
        for half in np.array_split(np.arange(len(rows)), 2)
    )
    return first.merge(second)
