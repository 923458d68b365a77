"""Vector and matrix hyperparameters, and linear algebra over batches."""

from typing import Any

import numpy as np

from conjugauge.models.core.arrays import Array, diagonal, outer
from conjugauge.models.core.errors import InputError


def vector(value: Any, width: int, name: str, groups: tuple[int, ...] = ()) -> Array:
    if np.shape(value) not in ((), (width,), (*groups, width)):
        raise InputError(f"{name} must be one number or {width}; got shape {np.shape(value)}")
    return value + np.zeros(width)


def positive_definite(value: Any, width: int, name: str, groups: tuple[int, ...] = ()) -> Array:
    """A full matrix from a number, a diagonal or a matrix; or a matrix for each group."""
    matrix = np.diag(vector(value, width, name)) if np.ndim(value) < 2 else value
    if matrix.shape not in ((width, width), (*groups, width, width)):
        raise InputError(f"{name} must be a {width} x {width} matrix; got shape {matrix.shape}")
    if (abs(matrix - matrix.mT) > 1e-8 * outer(np.sqrt(abs(diagonal(matrix))))).any():
        raise InputError(f"{name} must be a symmetric matrix")
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        raise InputError(f"{name} must be positive definite") from None
    return matrix


def log_det(matrices: Array) -> Array:
    return 2 * np.log(diagonal(np.linalg.cholesky(matrices))).sum(-1)


def solve_vectors(matrices: Array, vectors: Array) -> Array:
    return np.linalg.solve(matrices, vectors[..., None])[..., 0]


def semidefinite_root(matrices: Array) -> Array:
    """R with R'R equal to the matrix, which may be singular and in any units."""
    sd = np.sqrt(diagonal(matrices))
    values, vectors = np.linalg.eigh(matrices / outer(np.where(sd > 0, sd, 1)))
    # What is left of a collinear direction is rounding.
    values = np.where(values > 1e-15 * values.shape[-1], values, 0)
    return np.sqrt(values)[..., None] * vectors.mT * sd[..., None, :]


def unpack_root(packed: Any, width: Any, xp: Any) -> tuple[Any, Any]:
    """A Cholesky factor and the log of its diagonal, from its rows with that log in place."""
    index = xp.arange(width)
    row, column, start = index[:, None], index[None], index * (index + 1) // 2
    log_diagonal = packed[..., start + index]
    below = packed[..., start[:, None] + xp.minimum(row, column)]
    diagonal = xp.where(row >= column, xp.exp(log_diagonal)[..., None], 0)
    return xp.where(row > column, below, diagonal), log_diagonal
