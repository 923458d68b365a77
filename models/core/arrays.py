"""Arrays of rows, dense or sparse, in which NaN is a missing value."""

from collections.abc import Callable, Mapping
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

type Array = NDArray[Any]

type Values = Mapping[str, Array]


type Rows = Any
"""Observations as a float array or a CSR array, one row for each. NaN is missing."""

CELLS_PER_BATCH = 2**18


def cells(rows: Rows) -> Array:
    """The stored values, which for a sparse array leaves out the zeros."""
    return rows.data if sparse.issparse(rows) else rows


def map_cells(function: Callable[[Array], Array], rows: Rows) -> Rows:
    """Apply a function that maps 0 to 0, so that sparse stays sparse."""
    if sparse.issparse(rows):
        return sparse.csr_array((function(rows.data), rows.indices, rows.indptr), rows.shape)
    return function(rows)


def split_missing(rows: Rows) -> tuple[Rows, Rows | None]:
    """The rows with 0 for missing values, and an indicator of those if there are any."""
    if not np.isnan(cells(rows).sum()):
        return rows, None
    return map_cells(np.nan_to_num, rows), map_cells(lambda x: np.isnan(x) * 1.0, rows)


def dense(rows: Rows) -> Array:
    return rows.toarray() if sparse.issparse(rows) else rows


def batches(length: int, width: int) -> list[slice]:
    """Slices of rows small enough that their temporary arrays stay in the processor's cache."""
    step = max(CELLS_PER_BATCH // max(width, 1), 256)
    return [slice(start, start + step) for start in range(0, max(length, 1), step)]


def laid_out(shapes: Mapping[str, tuple[int, ...]]) -> dict[str, range]:
    """The places of arrays that lie end to end in one vector."""
    sizes = [prod(shape) for shape in shapes.values()]
    return {
        name: range(end - size, end)
        for name, size, end in zip(shapes, sizes, accumulate(sizes), strict=True)
    }


def ratio(numerator: Any, denominator: Any) -> Array:
    """The quotient, or 0 where there is nothing to divide by."""
    return numerator / np.where(denominator > 0, denominator, np.inf)


def outer(vectors: Array) -> Array:
    return vectors[..., :, None] * vectors[..., None, :]


def diagonal(matrices: Array) -> Array:
    return np.diagonal(matrices, axis1=-2, axis2=-1)


def per_draw(terms: Array) -> Array:
    """Sum everything but the leading axis."""
    return terms.reshape(len(terms), -1).sum(1)


def by_group(parameter: Any, rows: Rows) -> Array:
    """A parameter with one value for each column, as (group, column)."""
    return np.reshape(parameter, (-1, 1 if rows.ndim == 1 else rows.shape[1]))


def as_table(rows: Rows) -> Rows:
    return rows[:, None] if rows.ndim == 1 else rows


def with_own(others: Array, index: Array, own: Array) -> Array:
    """Put each row's own value into a (row, group) array."""
    others[np.arange(len(index)), index] = own
    return others


def own_group(table: Array, index: Array) -> Array:
    return table[np.arange(len(index)), index]


def fullest_columns(rows: Rows, most: int) -> Array:
    """Those with the most values other than 0, in their own order."""
    filled = map_cells(lambda x: 1.0 * (abs(x) > 0), rows).sum(0)
    return np.sort(np.argsort(-filled, kind="stable")[:most])
