"""The normal family, whose gradient is precision @ (mean - x).

Elements fall into clusters that are independent of each other. One gradient gives a column of
every cluster's precision at once, so the cost follows the largest cluster, not the whole size.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.sparse.csgraph import connected_components

from conjugauge.analysis.references.conjugate.distributions import cholesky
from conjugauge.analysis.references.flatten import NotRecognised
from conjugauge.analysis.references.terms import Conditional
from conjugauge.models.core.arrays import Array

STEP = 2.0**200
"""A linear gradient is exact over any step, and this one dwarfs any offset of the data."""
MOST_CORRELATED = 2000


def _response(density: Conditional, directions: Array) -> tuple[Array, Array]:
    """The gradient at the current point, and the precision times each direction."""
    x = np.nan_to_num(density.x, posinf=0, neginf=0)
    moves = np.concatenate([np.zeros_like(directions[:1]), directions])
    gradients = density(x + STEP * moves[:, None])[1]
    return gradients[0], (gradients[0] - gradients[1:]) / STEP


@dataclass(frozen=True)
class Clusters:
    members: Array
    """Shape (cluster, width): positions in the flat vector, padded with `size`."""
    size: int

    @classmethod
    def find(cls, density: Conditional, rng: np.random.Generator) -> Self:
        size = density.density.size
        directions = rng.uniform(1, 2, (2, size))
        first, second = _response(density, directions)[1][:, 0] / directions
        if np.allclose(first, second, rtol=1e-13, atol=0, equal_nan=True):
            return cls(np.arange(size)[:, None], size)
        if size > MOST_CORRELATED:
            raise NotRecognised(
                f"its {size:,} elements depend on each other, and the limit is {MOST_CORRELATED:,}"
            )
        linked = _response(density, np.eye(size))[1][:, 0] != 0
        count, cluster_of = connected_components(linked, directed=False)
        width = np.bincount(cluster_of).max()
        if count * width**2 > size**2:
            return cls(np.arange(size)[None], size)
        members = np.full((count, width), size)
        for cluster in range(count):
            found = np.flatnonzero(cluster_of == cluster)
            members[cluster, : len(found)] = found
        return cls(members, size)

    @property
    def width(self) -> int:
        return self.members.shape[1]

    def gather(self, x: Array) -> Array:
        return np.concatenate([x, np.zeros_like(x[..., :1])], axis=-1)[..., self.members]

    def scatter(self, clustered: Array) -> Array:
        places = np.argsort(self.members, axis=None)[: self.size]
        return clustered.reshape(*clustered.shape[:-2], -1)[..., places]

    def precision(self, density: Conditional) -> tuple[Array, Array]:
        """The gradient, and the precision with shape (batch, cluster, width, width)."""
        columns = self.scatter(np.eye(self.width)[:, None].repeat(len(self.members), axis=1))
        gradient, response = _response(density, columns)
        precision = np.moveaxis(self.gather(response), 0, -1)
        padding = np.eye(self.width) * (self.members == self.size)[..., None]
        return gradient, (precision + precision.mT) / 2 + padding

    def blend(self, density: Conditional, known: Array) -> tuple[Array, Array]:
        """As `precision`, from two gradients, if it is a weighted sum of `known` precisions.

        That holds for a regression, where it is the prior's plus X'X over the noise variance.
        """
        sd = 1 / np.sqrt(np.diagonal(known[0], axis1=-2, axis2=-1))
        real = self.members < self.size
        direction = sd * real * np.random.default_rng(0).uniform(1, 2, sd.shape)
        gradient, [response] = _response(density, self.scatter(direction)[None])
        basis = ((known @ direction[..., None])[..., 0] * sd)[:, real]
        weights = (self.gather(response) * sd)[:, real] @ np.linalg.pinv(basis, rtol=1e-12)
        precision = np.tensordot(weights, known, axes=1)
        cluster, padded = np.nonzero(~real)
        precision[:, cluster, padded, padded] = 1
        return gradient, precision


@dataclass(frozen=True)
class Normal:
    mean: Array
    root: Array
    """Upper triangular, with root @ root.T each cluster's precision."""
    clusters: Clusters

    @classmethod
    def solve(
        cls, density: Conditional, clusters: Clusters, known: Array | None = None, polish: int = 2
    ) -> Self:
        gradient, precision = (
            clusters.precision(density) if known is None else clusters.blend(density, known)
        )
        # Factored from the far corner, so that each score conditions on the elements before it.
        root = np.ascontiguousarray(cholesky(precision[..., ::-1, ::-1])[..., ::-1, ::-1])
        distribution = cls(np.nan_to_num(density.x, posinf=0, neginf=0), root, clusters)
        for remaining in range(polish, -1, -1):
            [mean] = distribution.probe(distribution.per_sd(distribution.mean, gradient[None]))
            distribution = cls(mean, root, clusters)
            if remaining:
                [gradient] = density(mean[None])[1]
        return distribution

    @property
    def proper(self) -> Array:
        # A direction that nothing constrains leaves a pivot of the size of rounding.
        precision = np.sum(self.root**2, axis=-1)
        constrained = np.diagonal(self.root, axis1=-2, axis2=-1) ** 2 > 1e-14 * precision
        # A quartic is solved as a distribution narrower than the gap between floats. No probe could
        # leave its mean to refute it.
        resolved = np.abs(self.clusters.gather(self.mean)) * np.sqrt(precision) < 1e14
        return np.all(constrained & resolved, axis=(1, 2))

    @property
    def log_det(self) -> Array:
        return 2 * np.log(np.diagonal(self.root, axis1=-2, axis2=-1)).sum(axis=(1, 2))

    @cached_property
    def variance(self) -> Array:
        return self.clusters.scatter(np.sum(np.linalg.inv(self.root) ** 2, axis=-2))

    def scores(self, x: Array) -> Array:
        """Independent standard normals: each element given those before it."""
        return self._apply(self.root.mT, x - self.mean)

    def kernel(self, x: Array) -> Array:
        return -np.sum(self.scores(x) ** 2, axis=-1) / 2

    def gradient(self, x: Array) -> Array:
        return -self._apply(self.root, self.scores(x))

    @property
    def log_normaliser(self) -> Array:
        return (self.mean.shape[-1] * np.log(2 * np.pi) - self.log_det) / 2

    def random(self, rng: np.random.Generator, draws: int) -> Array:
        return self.probe(rng.standard_normal((draws, *self.mean.shape)))

    def per_sd(self, x: Array, gradient: Array) -> Array:
        return self._divide(self.root, gradient, lower=False)

    def probe(self, steps: Array, edge: bool = False) -> Array:
        return self.mean + self._divide(self.root.mT, steps, lower=True)

    def _apply(self, matrices: Array, x: Array) -> Array:
        columns = np.moveaxis(self.clusters.gather(x), 0, -1)
        product = matrices * columns if self.clusters.width == 1 else matrices @ columns
        return self.clusters.scatter(np.moveaxis(product, -1, 0))

    def _divide(self, matrices: Array, x: Array, lower: bool) -> Array:
        columns = np.moveaxis(self.clusters.gather(x), 0, -1)
        width = self.clusters.width
        if width > 50:
            solved = solve_triangular(matrices, columns, lower=lower, check_finite=False)
        else:
            # SciPy loops over matrices; with many small ones, looping over rows is faster.
            solved = np.zeros(np.broadcast_shapes((*matrices.shape[:-1], 1), columns.shape))
            for row in range(width) if lower else reversed(range(width)):
                done = (matrices[..., row, None, :] @ solved)[..., 0, :] if width > 1 else 0
                solved[..., row, :] = (columns[..., row, :] - done) / matrices[..., row, row, None]
        return self.clusters.scatter(np.moveaxis(solved, -1, 0))
