"""Marginal distributions from weighted points, with their own Monte Carlo error."""

from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import ndtr, ndtri

from conjugauge.models.core.arrays import Array, ratio
from conjugauge.models.core.distributions import Summaries

# A tail is resolved as far out as this many effective points.
POINTS_PER_TAIL = 5


class Empirical(Summaries):
    """Of each element of an array. The range of its points is not its support."""

    def __init__(
        self, values: Array, weights: Array, bounds: tuple[Any, Any] = (-np.inf, np.inf)
    ) -> None:
        """`values` are (point, ...), and their `weights` sum to 1."""
        self.shape, self._bounds = values.shape[1:], bounds
        series = np.ascontiguousarray(values.reshape(len(values), -1).T, dtype=float)
        order = series.argsort(1)
        self._sorted = np.take_along_axis(series, order, 1)
        self._below = np.zeros((len(series), len(values) + 1))
        np.cumsum(weights[order], axis=1, out=self._below[:, 1:])
        self._below /= self._below[:, -1:]

        mean = series @ weights
        squares = (series - mean[:, None]) ** 2
        variance, size = squares @ weights, 1 / (weights @ weights)
        self.resolution = float(-ndtri(min(POINTS_PER_TAIL / size, 0.02)))
        """The largest normal score that the points can tell from a larger one."""
        scores = within(ndtri((self._below[:, 1:] + self._below[:, :-1]) / 2), self.resolution) ** 2
        ordered = weights[order] ** 2
        # By the delta method, a weighted mean of f has the variance sum of w^2 (f - mean)^2.
        self._moments = {
            "mean": mean,
            "variance": variance,
            "mean_error": np.sqrt(squares @ weights**2),
            "sd_error": np.sqrt(
                ratio((squares - variance[:, None]) ** 2 @ weights**2, 4 * variance)
            ),
            "location": 1 / (ordered * scores).sum(1),
            "spread": 2 / (ordered * (scores - 1) ** 2).sum(1),
        }

    def _moment(self, name: str) -> Array:
        return self._moments[name].reshape(self.shape)[()]

    @property
    def effective(self) -> dict[str, Array]:
        """How many independent draws would give the mean, and the SD, of normal scores as well."""
        return {kind: self._moment(kind) for kind in ("location", "spread")}

    def discount(self, location: Array, spread: Array) -> None:
        """For points that depend on each other: these are their effective sizes."""
        for kind, size, error in (
            ("location", location, "mean_error"),
            ("spread", spread, "sd_error"),
        ):
            self._moments[error] = self._moments[error] * np.sqrt(self._moments[kind] / size)
            self._moments[kind] = size
        self.resolution = float(-ndtri(min(POINTS_PER_TAIL / location.min(), 0.02)))

    def errors(self, probability: float) -> dict[str, Array]:
        """Standard errors of the mean, the SD and the ends of a central interval."""
        tail, size = (1 - probability) / 2, np.minimum(*self.effective.values())
        step = np.sqrt(tail * (1 - tail) / size)
        ends = {"lower_error": tail, "upper_error": 1 - tail}
        return {name: self._moment(name) for name in ("mean_error", "sd_error")} | {
            name: (self.ppf(np.minimum(q + step, 1)) - self.ppf(np.maximum(q - step, 0))) / 2
            for name, q in ends.items()
        }

    def mean(self) -> Array:
        return self._moment("mean")

    def var(self) -> Array:
        return self._moment("variance")

    def support(self) -> tuple[Any, Any]:
        return self._bounds

    def cdf(self, x: Any) -> Array:
        return self._looked_up(x, self._sorted, self._below, "right")

    def mass(self, x: Any) -> Array:
        """The share of the points that have exactly this value."""
        return self.cdf(x) - self._looked_up(x, self._sorted, self._below, "left")

    def sf(self, x: Any) -> Array:
        return 1 - self.cdf(x)

    def ppf(self, q: Any) -> Array:
        return self._looked_up(q, self._below[:, 1:-1], self._sorted, "left")

    def pick(self, shape: tuple[int, ...], places: Any) -> Self:
        own, rows = copy(self), np.ravel(places)
        own.shape, own._sorted, own._below = np.shape(places), self._sorted[rows], self._below[rows]
        own._moments = {name: values[rows] for name, values in self._moments.items()}
        low, high = (np.broadcast_to(bound, self.shape).flat[places] for bound in self._bounds)
        own._bounds = low, high
        return own

    def _looked_up(self, x: Any, keys: Array, answers: Array, side: Any) -> Array:
        x = np.asarray(x, dtype=float)
        shape = np.broadcast_shapes(x.shape, self.shape)
        columns = np.broadcast_to(x, shape).reshape(-1, len(keys)).T
        found = [
            own[key.searchsorted(column, side)]
            for key, own, column in zip(keys, answers, columns, strict=True)
        ]
        return np.where(np.isnan(x), np.nan, np.transpose(found).reshape(shape))[()]


class Continuous(Empirical):
    @cached_property
    def has_ties(self) -> bool:
        """As where a variable is often exactly 0, or was saved with few digits."""
        step = max(self._sorted.shape[1] // 200, 2)
        return bool((self._sorted[:, step:] == self._sorted[:, :-step]).any())

    def pdf(self, x: Any) -> Array:
        """Smoothed, for plots."""
        scores = np.clip(ndtri(self.cdf(x)), -self.resolution, self.resolution)
        low, high = ndtr(scores - 0.2), ndtr(scores + 0.2)
        density = ratio(high - low, self.ppf(high) - self.ppf(low))
        return np.where(abs(scores) < self.resolution, density, 0)


class Discrete(Empirical):
    pmf = Empirical.mass


def within(scores: Array, limit: float) -> Array:
    """A score beyond the limit becomes its tail's root mean square, so the variance stays 1."""
    beyond = np.sqrt(1 + limit * np.exp(-(limit**2) / 2) / np.sqrt(2 * np.pi) / ndtr(-limit))
    return np.where(abs(scores) > limit, np.copysign(beyond, scores), scores)
