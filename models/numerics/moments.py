"""The sufficient statistics of normal data: counts, means and scatter about the means."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from conjugauge.models.core.arrays import (
    CELLS_PER_BATCH,
    Array,
    Rows,
    batches,
    dense,
    diagonal,
    outer,
    ratio,
)
from conjugauge.models.core.statistics import Groups, Statistics
from conjugauge.models.numerics import kernels


@dataclass(frozen=True, eq=False)
class Moments(Statistics):
    """Count, mean and sum of squared deviations of each column."""

    count: Array
    mean: Array
    scatter: Array

    never_negative = ("count", "scatter")

    @classmethod
    def of(cls, rows: Rows, groups: Groups) -> "Moments":
        if not sparse.issparse(rows):
            return cls._of_dense(rows, groups)
        total = None
        for batch in batches(*rows.shape):
            members = Groups(groups.index[batch], groups.weights[batch], groups.count)
            part = cls._of_dense(rows[batch].toarray(), members)
            total = part if total is None else total.merge(part)
        assert total is not None
        return total

    @classmethod
    def _of_dense(cls, rows: Array, groups: Groups) -> "Moments":
        arrays = [rows[:, None] if rows.ndim == 1 else rows, groups.index, groups.weights]
        if rows.size <= CELLS_PER_BATCH:
            # numba would compile again for each layout, which takes far longer than a small copy.
            arrays = [np.require(array, requirements=["C", "W"]) for array in arrays]
        found = kernels.moments(*arrays, groups.count)
        return cls(*(field.reshape(groups.count, *rows.shape[1:]) for field in found))

    def merge(self, other: Self) -> Self:
        count = self.count + other.count
        share, shift = ratio(other.count, count), other.mean - self.mean
        between = self.count * share * shift**2
        return type(self)(count, self.mean + share * shift, self.scatter + other.scatter + between)

    def pooled(self, columns: int = 0) -> tuple[Array, Array, Array]:
        """The overall mean, the variance within groups, and the overall variance.

        `columns` is the number of trailing axes that are not groups. Where the groups show no
        spread of their own, the overall variance stands in for it.
        """
        shape = (-1, *self.count.shape[self.count.ndim - columns :])
        count, mean, scatter = (field.reshape(shape) for field in vars(self).values())
        total = count.sum(0)
        origin = np.take_along_axis(mean, count.argmax(0)[None], 0)[0]
        centre = origin + ratio((count * (mean - origin)).sum(0), total)
        overall = ratio((scatter + count * (mean - centre) ** 2).sum(0), total)
        spare = np.maximum(total - (count > 0).sum(0), np.minimum(total, 1))
        within = ratio(scatter.sum(0), spare)
        return centre, np.where(within > 0, within, overall), overall

    def varies(self) -> Array:
        return self.pooled(columns=1)[2] > 0


@dataclass(frozen=True, eq=False)
class CrossMoments(Statistics):
    """Count, mean vector and scatter matrix of complete rows."""

    count: Array
    mean: Array
    scatter: Array

    never_negative = ("count",)

    @classmethod
    def of(cls, rows: Rows, groups: Groups) -> "CrossMoments":
        """Rows are complete or wholly missing. The second sort says nothing, so it adds nothing."""
        width = rows.shape[1]
        empty = cls(np.zeros(()), np.zeros(width), np.zeros((width, width)))
        totals = [empty] * groups.count
        for group in range(groups.count):
            members = np.flatnonzero((groups.index == group) & (groups.weights > 0))
            for batch in batches(len(members), width):
                chosen = members[batch]
                part = cls._of_group(dense(rows[chosen]), groups.weights[chosen])
                if part is not None:
                    totals[group] = part if totals[group] is empty else totals[group].merge(part)
        fields = zip(*(vars(total).values() for total in [*totals, empty]), strict=True)
        # The spare entry gives the shapes even where there is no group.
        return cls(*(np.array(field)[:-1] for field in fields))

    @classmethod
    def _of_group(cls, copy: Array, weights: Array) -> "CrossMoments | None":
        present = ~np.isnan(copy[:, 0])
        if not present.all():
            copy, weights = copy[present], weights[present]
        if not len(copy):
            return None
        count, origin = weights.sum(), copy[0].copy()
        copy -= origin
        shift = weights @ copy / count
        copy -= shift
        if (weights != 1).any():
            copy *= np.sqrt(weights)[:, None]
        return cls(count, origin + shift, copy.T @ copy)

    def merge(self, other: Self) -> Self:
        count = self.count + other.count
        share, shift = ratio(other.count, count), other.mean - self.mean
        between = np.asarray(self.count * share)[..., None, None] * outer(shift)
        mean = self.mean + np.asarray(share)[..., None] * shift
        return type(self)(count, mean, self.scatter + other.scatter + between)

    def columns(self, places: Array) -> Self:
        return type(self)(self.count, self.mean[:, places], self.scatter[:, places][..., places])

    def diagonal(self) -> Moments:
        count = np.broadcast_to(np.asarray(self.count)[..., None], self.mean.shape)
        return Moments(count, self.mean, diagonal(self.scatter))

    def varies(self) -> Array:
        return self.diagonal().varies()
