"""Marginal distributions that scipy.stats lacks, with the same method names."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import scipy

from conjugauge.models.core.arrays import Array, diagonal, outer
from conjugauge.models.core.distributions import Summaries

# An interval for a covariance takes quadrature, which is too slow for a large matrix.
MAX_QUADRATURE_ENTRIES = 200


def student_t(dof: Any, centre: Any, scale: Any) -> Any:
    """scipy's t, except that a moment which does not exist is NaN, not infinity."""
    return _student_t_family()(dof, centre, scale)


@cache
def _student_t_family() -> Any:
    class StudentT(type(scipy.stats.t)):  # type: ignore[misc]
        def _stats(self, df: Array) -> tuple[Array, ...]:
            mean, *higher = super()._stats(df)
            return np.where(df > 1, mean, np.nan), *higher

    return StudentT(name="t")


@dataclass(frozen=True)
class InverseWishartEntries(Summaries):
    """The distribution of each entry of an inverse-Wishart matrix.

    A variance is inverse-gamma. A covariance is a variance times an independent Student-t slope,
    so its distribution function is a one-dimensional integral.
    """

    dof: Any
    scale: Array

    @property
    def slow_quantiles(self) -> bool:
        return self.scale.size > MAX_QUADRATURE_ENTRIES

    @property
    def _spare(self) -> Array:
        return np.asarray(self.dof - self.scale.shape[-1])[..., None, None]

    def variances(self) -> Any:
        return scipy.stats.invgamma((self._spare[..., 0] + 1) / 2, scale=diagonal(self.scale) / 2)

    def mean(self) -> Array:
        return self._moment(1, self.scale, self._spare - 1)

    def var(self) -> Array:
        spare = self._spare
        spread = (spare + 1) * self.scale**2 + (spare - 1) * outer(diagonal(self.scale))
        return self._moment(3, spread, spare * (spare - 1) ** 2 * (spare - 3))

    def _moment(self, least_spare: int, numerator: Array, denominator: Array) -> Array:
        exists = self._spare > least_spare
        absent = np.where(np.eye(self.scale.shape[-1]), np.inf, np.nan)
        return np.where(exists, numerator / np.where(exists, denominator, 1), absent)

    def _standardised(self) -> tuple[Array, Array]:
        """Each entry's unit, and the correlation of the scale matrix."""
        unit = np.sqrt(outer(diagonal(self.scale)))
        return unit, np.where(np.eye(unit.shape[-1]), 1, self.scale / unit)

    def cdf(self, x: Any) -> Array:
        unit, correlation = self._standardised()
        return _entry_cdf(x / unit, correlation, self._spare + 1)

    def ppf(self, q: Any) -> Array:
        from scipy.optimize import elementwise

        def excess(x: Array, correlation: Array, degrees: Array, level: Array) -> Array:
            return _entry_cdf(x, correlation, degrees) - level

        unit, correlation = self._standardised()
        given = np.broadcast_arrays(correlation, self._spare + 1, q)
        # No covariance is larger than the larger of its two variances.
        bound = 1 / scipy.stats.chi2.ppf(np.minimum(given[2], 1 - given[2]) / 4, given[1])
        found = elementwise.find_root(
            excess, (-bound, bound), args=given, tolerances={"fatol": 1e-9}
        )
        return unit * found.x


def _entry_cdf(x: Array, correlation: Array, degrees: Array) -> Array:
    """P(slope / chi2(degrees) <= x), for a slope that is t around the correlation."""
    x, correlation, degrees = np.broadcast_arrays(x, correlation, degrees)
    slope_scale = np.sqrt(np.maximum(1 - correlation**2, 0) / (degrees + 1))
    # Integrate over whichever factor varies less, so that the integrand is smooth.
    over_slope = slope_scale < abs(correlation) * np.sqrt(2 / degrees)
    nodes, weights = np.polynomial.hermite_e.hermegauss(41)
    distinct, place = np.unique(degrees, return_inverse=True)
    special, total = scipy.special, np.zeros(x.shape)
    for tail, upper, weight in zip(special.ndtr(-abs(nodes)), nodes > 0, weights, strict=True):
        inverse = special.gammainccinv if upper else special.gammaincinv
        square = 2 * inverse(distinct / 2, tail)[place]
        offset = special.stdtrit(distinct + 1, tail)[place] * (-1 if upper else 1)
        slope = correlation + slope_scale * offset
        with np.errstate(divide="ignore", invalid="ignore"):
            given_square = special.stdtr(degrees + 1, (x * square - correlation) / slope_scale)
            beyond = special.chdtrc(degrees, abs(slope / x))
        given_slope = np.where(
            slope > 0, np.where(x > 0, beyond, 0), np.where(x < 0, 1 - beyond, 1)
        )
        total += weight * np.where(over_slope, given_slope, given_square)
    return total / weights.sum()
