"""Normal scores of many draws by interpolation, since distribution functions are slow."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import stats
from scipy.special import expit, ndtri

from conjugauge.models.core.arrays import Array
from conjugauge.models.numerics.kernels import kernel
from conjugauge.models.numerics.threads import in_threads

TAIL = 1e-9
INTERVALS = (40, 160)
# This bounds the error of an interpolated score by 2e-4, which only the far tails come near.
MAX_FOURTH_DIFFERENCE = 8e-3


@dataclass(frozen=True)
class Line:
    """A scale on which a distribution is not far from normal: logs, log odds or arcsinh."""

    low: Array
    high: Array
    quartiles: tuple[Array, Array]

    def place(self, values: Array) -> Array:
        if not np.isfinite(self.low).all():
            first, third = self.quartiles
            return np.arcsinh((values - (first + third) / 2) / (2 * (third - first)))
        odds = np.asarray(values - self.low, float)
        if np.isfinite(self.high).all():
            odds /= self.high - values
        return np.log(odds, out=odds)

    def value(self, places: Array) -> Array:
        if not np.isfinite(self.low).all():
            first, third = self.quartiles
            return (first + third) / 2 + 2 * (third - first) * np.sinh(places)
        if np.isfinite(self.high).all():
            return self.low + (self.high - self.low) * expit(places)
        return self.low + np.exp(places)


@dataclass(frozen=True)
class ScoreGrid:
    """Exact scores at even steps along each element's line."""

    line: Line
    start: Array
    spacing: Array
    table: Array
    """Shape (element, node)."""

    @classmethod
    def of(cls, distribution: Any, shape: tuple[int, ...]) -> Self | None:
        """For a continuous SciPy distribution, if the grid shows that a cubic is close."""
        family = getattr(distribution, "dist", None)
        if not isinstance(family, stats.rv_continuous) or family.name == "norm":
            return None
        low, high = distribution.support()
        # A conditional distribution has parameters for each draw.
        if np.ndim(low) > len(shape):
            return None
        levels = (TAIL, 0.25, 0.75, 1 - TAIL)
        least, first, third, most = (np.broadcast_to(distribution.ppf(p), shape) for p in levels)
        line = Line(low, high, (first, third))
        start, span = line.place(least), line.place(most) - line.place(least)
        for intervals in INTERVALS if (np.isfinite(span) & (span > 0)).all() else ():
            steps = np.array_split(np.arange(-1, intervals + 2) / intervals, 4)
            nodes = (line.value(start + np.multiply.outer(own, span)) for own in steps)
            table = ndtri(np.concatenate(in_threads(distribution.cdf, nodes)))
            if abs(np.diff(table, 4, axis=0)).max() < MAX_FOURTH_DIFFERENCE:
                by_element = np.ascontiguousarray(table.reshape(len(table), -1).T)
                return cls(line, np.ravel(start), np.ravel(span) / intervals, by_element)
        return None

    def scores(self, values: Array) -> tuple[Array, Array]:
        """The scores, and which draws reach beyond the grid, so that theirs are not valid."""
        places = np.ascontiguousarray(self.line.place(values), float).reshape(len(values), -1)
        beyond = np.zeros(len(values), bool)
        _interpolate(self.table, self.start, self.spacing, places, beyond)
        return places.reshape(values.shape), beyond


@kernel
def _interpolate(table: Array, start: Array, spacing: Array, line: Array, beyond: Array) -> None:
    """In place, and a few columns at a time, whose nodes then stay in the processor's cache."""
    for first in range(0, line.shape[1], 32):
        for i in range(line.shape[0]):
            for j in range(first, min(first + 32, line.shape[1])):
                place = (line[i, j] - start[j]) / spacing[j]
                if not 0 <= place < table.shape[1] - 3:
                    beyond[i] = True
                    continue
                node = int(place)
                t = place - node
                ends = (t + 1) * table[j, node + 3] - (t - 2) * table[j, node]
                middle = (t - 1) * table[j, node + 1] - t * table[j, node + 2]
                line[i, j] = t * (t - 1) * ends / 6 + (t + 1) * (t - 2) * middle / 2
