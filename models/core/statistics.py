"""Sufficient statistics: immutable, centred, and merged exactly. Groups are on the first axis."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy import sparse

from conjugauge.models.core.arrays import Array, Rows, split_missing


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
        """The rows with 0 for missing values, and how many cells each group has in each column."""
        filled, missing = split_missing(rows)
        sizes = self.sizes.reshape(-1, *[1] * (rows.ndim - 1))
        if missing is None:
            return filled, np.broadcast_to(sizes, (self.count, *rows.shape[1:]))
        left = sizes - self.total(missing)
        return filled, np.where(left > 1e-12 * sizes, left, 0.0)


@dataclass(frozen=True, eq=False)
class Statistics:
    """Arrays that add. Zeros stand for no data, in every subclass."""

    never_negative: ClassVar[tuple[str, ...]] = ()
    """A file that has a negative number in one of these is damaged."""

    def observations(self) -> Array:
        """How many there are. Unless this is overridden, a field named `count` holds that."""
        return self.count  # type: ignore[attr-defined]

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
