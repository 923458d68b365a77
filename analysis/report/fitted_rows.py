"""The rows that a posterior was fitted to, with their likelihood and replicates under any draws."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import xlogy

from conjugauge.models.classifiers.classifier import ClassifierPosterior
from conjugauge.models.classifiers.text_columns import WordCounts
from conjugauge.models.core.arrays import Array, Rows, Values, as_table, dense, map_cells
from conjugauge.models.core.axes import Axis
from conjugauge.models.core.closed_form import ClosedForm, posterior_of
from conjugauge.models.core.errors import InputError
from conjugauge.models.core.factor import Factor
from conjugauge.models.core.family import Family
from conjugauge.models.core.statistics import Groups
from conjugauge.models.families.dirichlet import indicators

VALUES_PER_BATCH = 2**21
# A multivariate normal is simulated group by group, and each draw brings groups of its own.
MOST_DRAWS_PER_REPLICATION = 25


@dataclass(frozen=True)
class FactorRows:
    """The columns that one factor explains."""

    factor: Factor
    rows: Rows
    groups: Groups
    missing: Array
    """The rows that lack the whole block, which sparse rows cannot say themselves."""
    role: str = "observations"
    """In a classifier: "features", "words" or "labels"."""

    @property
    def conditional(self) -> bool:
        return self.factor.prior.conditional

    @property
    def segments(self) -> Sequence[slice]:
        """Of a family that has levels."""
        return self.factor.posterior.segments  # type: ignore[attr-defined]

    @property
    def axis(self) -> Axis | None:
        """The columns or levels, unless there is only one observed value in each row."""
        if self.rows.ndim == 1 or self.conditional:
            return None
        return next(iter(self.factor.axes.values()))[-1]

    def take(self, chosen: Array) -> Self:
        groups = Groups(self.groups.index[chosen], self.groups.weights[chosen], self.groups.count)
        return replace(self, rows=self.rows[chosen], groups=groups, missing=self.missing[chosen])

    def log_likelihood(self, values: Values) -> Array:
        """Shape (draw, row), for values of shape (draw, ...)."""
        own, index = self.factor.own(values), self.groups.index
        result = np.zeros((_length(own), len(index)))
        for group in np.unique(index):
            members = np.flatnonzero((index == group) & ~self.missing)
            rows, narrow = self.rows[members], self._of_group(own, group)
            width = max(len(members), *(array[0].size for array in narrow.values()))
            for batch in _batches(len(result), VALUES_PER_BATCH // width) if len(members) else ():
                # Each draw stands in the place of a group.
                distribution = self.factor.posterior.likelihood(
                    {name: x[batch] for name, x in narrow.items()}
                )
                result[batch, members] = distribution.log_prob(rows).T
        return result

    def _of_group(self, values: Values, group: int) -> Values:
        if self.groups.count == 1:
            return values
        batch_axis = next(iter(self.factor.axes.values()))[0].name
        return {
            name: values[name][:, group, None] if axes[0].name == batch_axis else values[name]
            for name, axes in self.factor.axes.items()
        }


@dataclass(frozen=True)
class FittedRows:
    """The rows that have a weight above 0 and, for a classifier, a label."""

    posterior: ClosedForm
    names: pd.Index
    groups: Groups
    blocks: Sequence[FactorRows]
    label_block: FactorRows | None = None
    """A classifier's labels, unless its class shares are fixed."""

    @classmethod
    def of(cls, posterior: Any, data: Any, weights: Any = None, by: Any = None) -> Self:
        posterior = posterior_of(posterior)
        if isinstance(posterior, ClassifierPosterior):
            return cls._of_classifier(posterior, data, weights, by)
        if not isinstance(posterior, ClosedForm):
            raise InputError(
                f"this needs a posterior or a fitted classifier; got {type(posterior).__name__}"
            )
        [(factor, rows, groups)] = posterior.observations(data, weights, by)
        block = FactorRows(factor, rows, groups, np.zeros(len(groups.index), bool))
        source = data[0] if block.conditional else data
        labelled = isinstance(source, pd.Series | pd.DataFrame)
        names = source.index if labelled else pd.RangeIndex(len(groups.index))
        return cls(posterior, names, groups, [block]).take(np.flatnonzero(groups.weights))

    @classmethod
    def _of_classifier(
        cls, posterior: ClassifierPosterior, data: Any, weights: Any, by: Any
    ) -> Self:
        if by is not None:
            raise InputError("a classifier has classes, not groups, so by= does not apply")
        rows = posterior.labelled(data, weights)
        groups, none_missing = rows.groups, np.zeros(len(rows.table), bool)
        blocks, label_block = [], None
        for term in posterior.terms:
            encoded = term.encode(rows.table, fitted=True)
            missing = none_missing if encoded.missing is None else encoded.missing
            role = "words" if isinstance(term.part, WordCounts) else "features"
            blocks.append(FactorRows(term.factor, encoded.rows, groups, missing, role))
        if posterior.class_factor is not None:
            labels = indicators(groups.index[:, None], groups.count)
            together = Groups(0 * groups.index, groups.weights, 1)
            label_block = FactorRows(
                posterior.class_factor, labels, together, none_missing, "labels"
            )
        return cls(posterior, pd.Index(rows.table.row_names), groups, blocks, label_block)

    def __len__(self) -> int:
        return len(self.names)

    def take(self, chosen: Array) -> Self:
        groups = Groups(self.groups.index[chosen], self.groups.weights[chosen], self.groups.count)
        labels = self.label_block and self.label_block.take(chosen)
        blocks = [block.take(chosen) for block in self.blocks]
        return type(self)(self.posterior, self.names[chosen], groups, blocks, labels)

    @property
    def blank(self) -> Array:
        """The rows in which nothing was observed."""
        if isinstance(self.posterior, ClassifierPosterior):
            return np.zeros(len(self), bool)
        [block] = self.blocks
        rows = as_table(block.rows)
        if block.factor.prior.has_levels:
            return map_cells(np.nan_to_num, rows).sum(1) == 0
        return np.isnan(rows).all(1)

    def log_likelihood(self, values: Values) -> Array:
        """Shape (draw, row). For a classifier it is the joint log p(x, y)."""
        total = np.zeros((_length(values), len(self)))
        for block in (*self.blocks, self.label_block):
            if block is not None:
                total += block.log_likelihood(values)
        if (shares := getattr(self.posterior, "fixed_shares", None)) is not None:
            total += xlogy(1, shares)[self.groups.index]
        return total


def replicate(
    distribution: Family, values: Values, like: Rows, groups: Groups, rng: np.random.Generator
) -> Array:
    """For each draw, new rows with the groups, missing values, totals and predictors of `like`.

    The shape is (draw, row, ...). Of a regression's rows, only the response is returned.
    """
    like, parts = dense(like), []
    step = min(VALUES_PER_BATCH // max(like.size, 1), MOST_DRAWS_PER_REPLICATION)
    for batch in _batches(_length(values), step):
        own = {name: array[batch] for name, array in values.items()}
        draws = _length(own)
        index = (groups.count * np.arange(draws)[:, None] + groups.index).ravel()
        new = distribution.likelihood(own).random(rng, index, np.concatenate([like] * draws))
        new = np.where(np.isnan(like), np.nan, new.reshape(draws, *like.shape))
        parts.append(new[..., -1].copy() if distribution.conditional else new)
    return np.concatenate(parts)


def _length(values: Values) -> int:
    return len(next(iter(values.values())))


def _batches(length: int, step: int) -> list[slice]:
    step = max(step, 1)
    return [slice(start, start + step) for start in range(0, length, step)]
