"""Distributions of single parameters, with the methods of scipy.stats."""

from collections.abc import Mapping, Sequence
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

    def pick(self, shape: tuple[int, ...], places: Any) -> "PointMasses":
        masses = np.broadcast_to(self.masses, (*shape, len(self.points)))
        return PointMasses(self.points, masses.reshape(-1, len(self.points))[places])


@dataclass(frozen=True)
class Elements:
    """A scipy.stats distribution with its parameters. Freezing one would cost a millisecond."""

    dist: Any
    args: Sequence[Any]
    kwds: Mapping[str, Any]

    def __getattr__(self, method: str) -> Any:
        function = getattr(self.dist, method)
        return lambda *at: function(*at, *self.args, **self.kwds)


def pick(distribution: Any, shape: tuple[int, ...], places: Any) -> Any:
    """The distribution of some elements of an array, by flat position; None if it has no parts."""
    if hasattr(distribution, "pick"):
        return distribution.pick(shape, places)
    if not all(hasattr(distribution, name) for name in ("dist", "args", "kwds")):
        return None
    args = [np.broadcast_to(value, shape).flat[places] for value in distribution.args]
    kwds = {key: np.broadcast_to(x, shape).flat[places] for key, x in distribution.kwds.items()}
    return Elements(distribution.dist, args, kwds)
