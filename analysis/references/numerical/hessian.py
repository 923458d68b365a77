"""Sparse Hessians from few gradients, and their Cholesky factors, for many points at once.

Columns that share no row are moved together, so one gradient gives them all. The few dense columns
take a gradient each, and give their rows by symmetry. A factor is stored by its envelope: each row
from its first entry to the diagonal. With the dense rows last, that holds independent effects,
blocks, bands and full matrices without filling in.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from conjugauge.analysis.references.compiled import LogDensity, NoReference
from conjugauge.models.core.arrays import Array
from conjugauge.models.numerics.kernels import kernel

MOST_ENTRIES = 1_000_000
MOST_DENSE = 600


def dependence(density: LogDensity, point: Array) -> sparse.csr_array:
    """Which elements of the gradient change with which coordinates."""
    gradient, rows = density(point[None]).gradient, []
    for chunk in density.chunks(density.size):
        places = np.arange(density.size)[chunk]
        moved = np.tile(point, (len(places), 1))
        moved[np.arange(len(places)), places] += 1e-3 * np.maximum(abs(point[places]), 1)
        rows.append(sparse.csr_array(density(moved).gradient != gradient))
        if sum(own.nnz for own in rows) > 4 * MOST_ENTRIES:
            raise NoReference(f"its {density.size:,} parameters depend on each other too densely")
    linked = sparse.vstack(rows, format="csr")
    return sparse.csr_array(linked + linked.T + sparse.eye_array(density.size, dtype=bool))


class Envelope:
    """The layout of one symmetric matrix's lower triangle, and the moves that reveal it."""

    def __init__(self, linked: sparse.csr_array) -> None:
        dense = _dense_columns(linked)
        rest = np.setdiff1d(np.arange(linked.shape[0]), dense)
        rest = rest[reverse_cuthill_mckee(linked[rest][:, rest], symmetric_mode=True)]
        self.order = np.concatenate([rest, dense])
        """The matrix is stored with its rows and columns in this order."""
        linked = linked[self.order][:, self.order]
        colours = _colours(linked[: len(rest), : len(rest)])
        self.move = np.concatenate([colours, colours.max() + 1 + np.arange(len(dense))])
        """For each coordinate, the number of the gradient in which it is moved."""
        self.moves = int(self.move.max()) + 1

        row, column = sparse.tril(linked).nonzero()
        self.first = np.arange(len(self.order))
        np.minimum.at(self.first, row, column)
        self.diagonal = np.cumsum(np.arange(len(self.order)) - self.first + 1) - 1
        self.length = int(self.diagonal[-1]) + 1
        if self.length > MOST_ENTRIES:
            raise NoReference(
                f"its {len(self.order):,} parameters depend on each other too densely"
            )
        self._stored = self.diagonal[row] - (row - column)
        # In a dense row, the row's own move isolates each entry.
        self._moved, self._read = np.where(row >= len(rest), [row, column], [column, row])

    def factor(self, responses: Array, steps: Array) -> tuple[Array, Array]:
        """Cholesky factors of minus the Hessians, and which needed no repair to be positive.

        `responses` are the changes of the gradient, as (point, move, coordinate).
        """
        matrices = np.zeros((len(responses), self.length))
        matrices[:, self._stored] = (
            -responses[:, self.move[self._moved], self._read] / steps[:, self._moved]
        )
        return matrices, _factor(matrices, self.first, self.diagonal)

    def whiten(self, roots: Array, gradients: Array) -> Array:
        """Solve L z = g, so that the squared length of z is Newton's decrement."""
        return _forward(roots, np.ascontiguousarray(gradients), self.first, self.diagonal)

    def colour(self, roots: Array, scores: Array) -> Array:
        """Solve L' x = z, which turns normals into draws and `whiten` into Newton's step."""
        return _backward(roots, np.ascontiguousarray(scores), self.first, self.diagonal)


def _dense_columns(linked: sparse.csr_array) -> Array:
    """The busiest columns, as many as makes the fewest gradients in all."""
    degree = np.diff(linked.indptr)
    order, left, costs = np.argsort(-degree, kind="stable"), degree.copy(), [degree.max()]
    for count, column in enumerate(order[: min(MOST_DENSE, len(order) - 1)], 1):
        left[linked.indices[linked.indptr[column] : linked.indptr[column + 1]]] -= 1
        left[column] = 0
        costs.append(count + left.max())
    return order[: np.argmin(costs)]


def _colours(linked: sparse.csr_array) -> Array:
    """Columns of one colour have no row in common."""
    size = linked.shape[0]
    if linked.nnz > size**2 / 2:
        return np.arange(size)
    near, colours = sparse.csr_array(linked @ linked), np.full(size, -1)
    for column in range(size):
        taken = set(colours[near.indices[near.indptr[column] : near.indptr[column + 1]]].tolist())
        colours[column] = next(colour for colour in range(size) if colour not in taken)
    return colours


@kernel
def _factor(matrices: Array, first: Array, diagonal: Array) -> Array:
    positive = np.ones(len(matrices), np.bool_)
    for point in range(len(matrices)):
        matrix = matrices[point]
        for i in range(len(first)):
            for j in range(first[i], i + 1):
                start = max(first[i], first[j])
                left = matrix[diagonal[i] - i + start : diagonal[i] - i + j]
                right = matrix[diagonal[j] - j + start : diagonal[j]]
                entry, known = matrix[diagonal[i] - i + j], 0.0
                for k in range(j - start):
                    known += left[k] * right[k]
                if j < i:
                    matrix[diagonal[i] - i + j] = (entry - known) / matrix[diagonal[j]]
                elif entry - known > 1e-14 * abs(entry):
                    matrix[diagonal[i]] = np.sqrt(entry - known)
                else:
                    positive[point] = False
                    matrix[diagonal[i]] = np.sqrt(max(abs(entry - known), abs(entry)))
    return positive


@kernel
def _forward(roots: Array, vectors: Array, first: Array, diagonal: Array) -> Array:
    solved = np.empty_like(vectors)
    for point in range(len(vectors)):
        for i in range(len(first)):
            total = vectors[point, i]
            for j in range(first[i], i):
                total -= roots[point, diagonal[i] - i + j] * solved[point, j]
            solved[point, i] = total / roots[point, diagonal[i]]
    return solved


@kernel
def _backward(roots: Array, vectors: Array, first: Array, diagonal: Array) -> Array:
    solved = vectors.copy()
    for point in range(len(vectors)):
        for i in range(len(first) - 1, -1, -1):
            solved[point, i] /= roots[point, diagonal[i]]
            for j in range(first[i], i):
                solved[point, j] -= roots[point, diagonal[i] - i + j] * solved[point, i]
    return solved
