"""Normal and Student-t distributions of rows, for each of several groups."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import betaln, gammaln

from conjugauge.models.core.arrays import Array, Rows, as_table, batches, by_group, dense, diagonal
from conjugauge.models.core.errors import UndefinedError
from conjugauge.models.numerics import kernels

# A Student-t with this many degrees of freedom is normal to the last digit.
NORMAL = 1e30


@dataclass(frozen=True)
class IndependentT:
    """Independent columns. `variance` is the squared scale."""

    dof: Any
    centre: Array
    variance: Any

    @cached_property
    def _terms(self) -> list[Array]:
        width = self.dof * self.variance
        if not np.all(width):
            raise UndefinedError(
                "a column is constant within a class, so its ML variance is 0 and it has no "
                'density; use prediction="map" or "bayes"'
            )
        peak = -betaln(self.dof / 2, 0.5) - np.log(width) / 2
        return [
            term + np.zeros_like(self.centre)
            for term in (self.centre, 1 / width, (self.dof + 1) / 2, peak)
        ]

    def log_prob(self, rows: Rows) -> Array:
        terms = [by_group(term, rows) for term in self._terms]
        table = as_table(rows)
        if isinstance(table, np.ndarray):
            return kernels.student_t(table, *terms)
        parts = (table[batch].toarray() for batch in batches(*table.shape))
        return np.vstack([kernels.student_t(part, *terms) for part in parts])

    def random(self, rng: np.random.Generator, index: Array, like: Rows) -> Array:
        centre, sd = np.broadcast_arrays(self.centre, np.sqrt(self.variance))
        noise = rng.standard_t(self.dof, as_table(like).shape)
        return (by_group(centre, like)[index] + by_group(sd, like)[index] * noise).reshape(
            like.shape
        )


@dataclass(frozen=True)
class JointT:
    """Dependent columns, with the scale matrix `stretch * matrix`. Groups may share one matrix."""

    dof: Array
    centre: Array
    matrix: Array
    stretch: Array

    @classmethod
    def of(cls, dof: Any, centre: Array, matrix: Array, stretch: Any = 1.0) -> "JointT":
        batch, width = centre.shape[:-1], centre.shape[-1]
        if matrix.size > width**2:
            matrix = np.broadcast_to(matrix, (*batch, width, width))
        dof, stretch = (np.ravel(value + np.zeros(batch)) for value in (dof, stretch))
        return cls(dof, centre.reshape(-1, width), matrix.reshape(-1, width, width), stretch)

    @cached_property
    def root(self) -> Array:
        try:
            root = np.linalg.cholesky(self.matrix)
        except np.linalg.LinAlgError:
            root = np.zeros_like(self.matrix)
        if (diagonal(root) ** 2 <= 1e-14 * diagonal(self.matrix)).any():
            raise UndefinedError(
                "a covariance matrix is singular (collinear or constant columns, or too few rows), "
                'so it has no density; use prediction="bayes" with the default prior'
            )
        return root

    @cached_property
    def whitening(self) -> Array:
        return np.linalg.inv(self.root)

    @cached_property
    def _projection(self) -> tuple[Array, Array, Array]:
        """An origin among the data, all whitening matrices side by side, and white centres."""
        origin = self.centre[0]
        centres = (self.whitening @ (self.centre - origin)[..., None])[..., 0]
        return origin, np.ascontiguousarray(np.hstack(list(self.whitening.mT))), centres

    @cached_property
    def _peak(self) -> Array:
        half = self.centre.shape[1] / 2
        volume = np.log(diagonal(self.root)).sum(1) + half * np.log(np.pi * self.dof * self.stretch)
        return gammaln(half) - betaln(self.dof / 2, half) - volume

    def squared_distances(self, rows: Array) -> Array:
        """Mahalanobis distances under `matrix`, as (row, group)."""
        origin, projection, centres = self._projection
        white = ((rows - origin) @ projection).reshape(len(rows), len(self.matrix), len(origin))
        return kernels.squared_distances(white, centres)

    def log_prob(self, rows: Rows) -> Array:
        result = np.empty((rows.shape[0], len(self.centre)))
        power, width = (self.dof + rows.shape[1]) / 2, self.dof * self.stretch
        for batch in batches(rows.shape[0], 2 * self.matrix[:, 0].size):
            distances = self.squared_distances(dense(rows[batch]))
            result[batch] = self._peak - power * np.log1p(distances / width)
        incomplete = np.flatnonzero(np.isnan(result[:, 0]))
        if len(incomplete):
            result[incomplete] = self._log_prob_with_missing(dense(rows[incomplete]))
        return result

    def _log_prob_with_missing(self, rows: Array) -> Array:
        """Some of the columns of a Student-t are a Student-t with the same degrees of freedom."""
        result = np.zeros((len(rows), len(self.centre)))
        patterns: dict[bytes, list[int]] = {}
        for number, seen in enumerate(~np.isnan(rows)):
            patterns.setdefault(seen.tobytes(), []).append(number)
        for pattern, members in patterns.items():
            seen = np.frombuffer(pattern, bool)
            if seen.all():
                result[members] = np.nan
            elif seen.any():
                matrix = self.matrix[:, seen][..., seen]
                distribution = JointT(self.dof, self.centre[:, seen], matrix, self.stretch)
                result[members] = distribution.log_prob(rows[members][:, seen])
        return result

    def random(self, rng: np.random.Generator, index: Array, like: Rows) -> Array:
        dof = self.dof[index]
        size = np.sqrt(self.stretch[index] * dof / rng.chisquare(dof))
        rows = rng.standard_normal(like.shape) * size[:, None]
        for group in np.unique(index):
            root = self.root[min(group, len(self.root) - 1)]
            rows[index == group] = self.centre[group] + rows[index == group] @ root.T
        return rows


def log_t_without(
    distance: Array, leverage: Array, dof: Any, log_det: Any, width: int = 1
) -> Array:
    """The log predictive of a row that has been taken out of a normal model again.

    Taking it out lowers the posterior scale matrix by a matrix of rank one. `distance` is the
    row's squared Mahalanobis distance under that scale, `log_det` is the scale's, `dof` is that of
    the Wishart, and `leverage` is the row's weight in its own fitted mean.
    """
    kept = np.log1p(-np.minimum(distance / (1 - leverage), 1 - 1e-16))
    peak = gammaln(width / 2) - betaln((dof - width) / 2, width / 2)
    return peak + width / 2 * np.log((1 - leverage) / np.pi) - log_det / 2 + (dof - 1) / 2 * kept


def anchor(count: Any, mean: Any, strength: Any, prior_mean: Any) -> tuple[Array, Array]:
    """The centre and weight of a mean's coordinate: the data's, unless the prior is heavier.

    Sampling (mu - centre) * sqrt(weight) / sigma avoids the funnel between a mean and its variance.
    """
    return np.where(count >= strength, mean, prior_mean), np.maximum(count, strength)
