"""The proposal for the outer variables: a mixture of Student-t, fitted to weighted points."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaincinv, gammaln, ndtri, softmax
from scipy.stats import qmc

from conjugauge.models.core.arrays import Array

# Each component keeps this share in a wider twin with very long tails, in reserve.
RESERVE_SHARE, RESERVE_SCALE, RESERVE_DOF = 0.08, 2.0, 1.5
# No component is starved, so that a mode of little mass is still weighed well.
EVEN_SHARE = 0.1
EM_STEPS = 6


def log_standard_t(squares: Array, size: int, dof: float) -> Array:
    """The log density of a spherical Student-t at these squared lengths."""
    if dof == np.inf:
        return -(squares + size * np.log(2 * np.pi)) / 2
    peak = gammaln((dof + size) / 2) - gammaln(dof / 2) - size / 2 * np.log(dof * np.pi)
    return peak - (dof + size) / 2 * np.log1p(squares / dof)


@dataclass(frozen=True)
class Mixture:
    shares: Array
    centres: Array
    roots: Array
    """Each component's points are its centre plus its root times a spherical Student-t."""

    @property
    def size(self) -> int:
        return self.centres.shape[1]

    @property
    def dof(self) -> float:
        """In many dimensions, long tails would spread the radius far more than a normal's."""
        return 5 + self.size

    @cached_property
    def _inverses(self) -> Array:
        # Rows are scaled first, since the units of the variables may differ by any factor.
        units = np.linalg.norm(self.roots, axis=2)
        return np.linalg.inv(self.roots / units[..., None]) / units[:, None]

    @cached_property
    def _used_shares(self) -> Array:
        return (1 - EVEN_SHARE) * self.shares / self.shares.sum() + EVEN_SHARE / len(self.shares)

    def scores(self, component: int, points: Array) -> Array:
        return (points - self.centres[component]) @ self._inverses[component].T

    def squares(self, points: Array) -> Array:
        """Squared distances, as (component, point)."""
        return np.array([(self.scores(i, points) ** 2).sum(1) for i in range(len(self.shares))])

    @cached_property
    def _log_heights(self) -> Array:
        return (np.log(self._used_shares) + np.linalg.slogdet(self._inverses)[1])[:, None]

    def log_density(self, points: Array) -> Array:
        if not self.size:
            return np.zeros(len(points))
        squares = self.squares(points)
        usual = np.log1p(-RESERVE_SHARE) + log_standard_t(squares, self.size, self.dof)
        reserve = log_standard_t(squares / RESERVE_SCALE**2, self.size, RESERVE_DOF)
        reserve += np.log(RESERVE_SHARE) - self.size * np.log(RESERVE_SCALE)
        return np.logaddexp.reduce(self._log_heights + np.logaddexp(usual, reserve))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Scrambled Sobol points. They are counted as independent ones, which err more."""
        sobol = qmc.Sobol(self.size + 2, bits=52, rng=rng)
        levels = sobol.random_base2(int(np.ceil(np.log2(count))))[:count].clip(1e-15, 1 - 1e-15)
        shares = np.outer([1 - RESERVE_SHARE, RESERVE_SHARE], self._used_shares)
        chosen = np.minimum(np.searchsorted(shares.cumsum(), levels[:, 0]), shares.size - 1)
        reserve, component = np.divmod(chosen, len(self.shares))
        dof = np.where(reserve, RESERVE_DOF, self.dof)
        radius = np.where(reserve, RESERVE_SCALE, 1) * np.sqrt(
            dof / 2 / gammaincinv(dof / 2, levels[:, 1])
        )
        points = ndtri(levels[:, 2:]) * radius[:, None]
        for i in np.unique(component):
            points[component == i] = self.centres[i] + points[component == i] @ self.roots[i].T
        return points

    def with_component_at(self, point: Array) -> "Mixture":
        """It takes the shape of the nearest one."""
        nearest = self.squares(point[None]).argmin()
        return Mixture(
            np.append(self.shares, self.shares.sum() / (2 * len(self.shares) + 2)),
            np.vstack([self.centres, point]),
            np.concatenate([self.roots, self.roots[[nearest]]]),
        )

    def fitted(self, points: Array, weights: Array) -> "Mixture":
        """Expectation-maximisation. A component with few effective points barely moves."""
        mixture, weights = self, weights / weights.sum()
        for _ in range(EM_STEPS if len(self.shares) > 1 else 2):
            mixture = mixture._improved(points, weights)
        return mixture

    def _improved(self, points: Array, weights: Array) -> "Mixture":
        squares = self.squares(points)
        belonging = softmax(
            self._log_heights + log_standard_t(squares, self.size, self.dof), axis=0
        )
        centres, roots = self.centres.copy(), self.roots.copy()
        for i, own in enumerate(belonging * weights):
            effective = own.sum() ** 2 / (own @ own) if own @ own > 1e-200 else 0
            if effective < 2:
                continue
            pull = own * (self.dof + self.size) / (self.dof + squares[i])
            scores, pull = self.scores(i, points), pull / pull.sum()
            mean = pull @ scores
            scatter = (scores - mean).T * pull @ (scores - mean)
            trust = effective / (effective + 2 * self.size + 4)
            centres[i] += roots[i] @ (trust * mean)
            roots[i] = roots[i] @ np.linalg.cholesky(
                trust * scatter + (1 - trust) * np.eye(self.size)
            )
        return Mixture(belonging @ weights + 1e-12, centres, roots)
