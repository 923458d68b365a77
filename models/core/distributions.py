"""Distributions of single parameters, with the methods of scipy.stats."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from conjugauge.models.core.arrays import Array


class Summaries:
    mean: Any
    var: Any
    ppf: Any

    def std(self) -> Array:
        return np.sqrt(self.var())

    def median(self) -> Array:
        return self.ppf(0.5)

    def interval(self, confidence: float) -> tuple[Array, Array]:
        return self.ppf((1 - confidence) / 2), self.ppf((1 + confidence) / 2)


@dataclass(frozen=True)
class PointMasses(Summaries):
    points: Array
    """In increasing order."""
    masses: Array
    """Shape (..., point)."""

    def mean(self) -> Array:
        return self.masses @ self.points

    def var(self) -> Array:
        return (self.masses * (self.points - np.asarray(self.mean())[..., None]) ** 2).sum(-1)

    def pmf(self, x: Any) -> Array:
        return (self.masses * (np.asarray(x)[..., None] == self.points)).sum(-1)

    def cdf(self, x: Any) -> Array:
        return (self.masses * (np.asarray(x)[..., None] >= self.points)).sum(-1)

    def sf(self, x: Any) -> Array:
        return (self.masses * (np.asarray(x)[..., None] < self.points)).sum(-1)

    def ppf(self, q: Any) -> Array:
        below = (np.cumsum(self.masses, -1) < np.asarray(q)[..., None]).sum(-1)
        return self.points[np.minimum(below, len(self.points) - 1)]

    def support(self) -> tuple[float, float]:
        return self.points[0], self.points[-1]
