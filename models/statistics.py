"""Sufficient statistics: immutable, centred, and merged exactly. Groups are on the first axis."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from . import kernels
from .errors import InputError
from .target import Array

type Rows = Any
"""Observations as a float array or a CSR array, one row for each. NaN is a gap."""

CELLS_PER_BATCH = 2**18


@dataclass(frozen=True)
class Groups:
    """The group of each row, and how many times the row counts."""

    index: Array
    weights: Array
    count: int

    @cached_property
    def membership(self) -> sparse.csc_array:
        starts = np.arange(len(self.index) + 1)
        return sparse.csc_array((self.weights, self.index, starts), (self.count, len(self.index)))

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.index, self.weights, self.count).astype(float)

    def total(self, rows: Rows) -> Array:
        """The weighted sum of each column in each group."""
        if not sparse.issparse(rows):
            return self.membership @ rows
        lengths, width = np.diff(rows.indptr), rows.shape[1]
        cell = np.repeat(self.index * width, lengths) + rows.indices
        amount = np.repeat(self.weights, lengths) * rows.data
        return (
            np.bincount(cell, amount, self.count * width).astype(float).reshape(self.count, width)
        )

    def observed(self, rows: Rows) -> tuple[Rows, Array]:
        """The rows with 0 in their gaps, and how many cells each group has in each column."""
        filled, gaps = split_gaps(rows)
        sizes = self.sizes.reshape(-1, *[1] * (rows.ndim - 1))
        if gaps is None:
            return filled, np.broadcast_to(sizes, (self.count, *rows.shape[1:]))
        left = sizes - self.total(gaps)
        return filled, np.where(left > 1e-12 * sizes, left, 0.0)


def frequencies(weights: Any, length: int, name: str = "weights") -> Array:
    if weights is None:
        return np.ones(length)
    try:
        weights = np.asarray(weights, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers: {error}") from error
    if weights.shape != (length,):
        raise InputError(f"{name} must have one value for each of {length} rows: {weights.shape}")
    wrong = ~(np.isfinite(weights) & (weights >= 0))
    if wrong.any():
        raise InputError(
            f"{name} are frequencies, so each must be 0 or more; got {weights[wrong][0]}"
        )
    return weights


def cells(rows: Rows) -> Array:
    """The stored values, which for a sparse array leaves out the zeros."""
    return rows.data if sparse.issparse(rows) else rows


def map_cells(function: Callable[[Array], Array], rows: Rows) -> Rows:
    """Apply a function that maps 0 to 0, so that sparse stays sparse."""
    if sparse.issparse(rows):
        return sparse.csr_array((function(rows.data), rows.indices, rows.indptr), rows.shape)
    return function(rows)


def split_gaps(rows: Rows) -> tuple[Rows, Rows | None]:
    """The rows with 0 in their gaps, and an indicator of the gaps if there are any."""
    if not np.isnan(cells(rows).sum()):
        return rows, None
    return map_cells(np.nan_to_num, rows), map_cells(lambda x: np.isnan(x) * 1.0, rows)


def dense(rows: Rows) -> Array:
    return rows.toarray() if sparse.issparse(rows) else rows


def batches(length: int, width: int) -> list[slice]:
    """Slices of rows small enough that their temporary arrays stay in the processor's cache."""
    step = max(CELLS_PER_BATCH // max(width, 1), 256)
    return [slice(start, start + step) for start in range(0, max(length, 1), step)]


def ratio(numerator: Any, denominator: Any) -> Array:
    """The quotient, or 0 where there is nothing to divide by."""
    return numerator / np.where(denominator > 0, denominator, np.inf)


@dataclass(frozen=True, eq=False)
class Statistics:
    """Arrays that add. Zeros stand for no data, in every subclass."""

    def map(self, function: Callable[[Array], Array]) -> Self:
        return type(self)(*(function(field) for field in vars(self).values()))

    def merge(self, other: Self) -> Self:
        return type(self)(*map(np.add, vars(self).values(), vars(other).values()))

    def take(self, places: Array, axis: int = 0) -> Self:
        """Reorder an axis. A place of -1 brings in a group or level with no data."""

        def reorder(field: Array) -> Array:
            padding = [(0, dimension == axis) for dimension in range(field.ndim)]
            return np.pad(field, np.array(padding, dtype=int)).take(places, axis)

        return self.map(reorder)

    def columns(self, places: Array) -> Self:
        return self.take(places, axis=1)

    def varies(self) -> Array:
        """Which columns hold more than one value, over all groups."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Moments(Statistics):
    """Count, mean and sum of squared deviations of each column."""

    count: Array
    mean: Array
    scatter: Array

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
        table = rows[:, None] if rows.ndim == 1 else rows
        found = kernels.moments(table, groups.index, groups.weights, groups.count)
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


def outer(vectors: Array) -> Array:
    return vectors[..., :, None] * vectors[..., None, :]


def diagonal(matrices: Array) -> Array:
    return np.diagonal(matrices, axis1=-2, axis2=-1)
