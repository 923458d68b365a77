"""Send draws through their exact distribution function to standard normal scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, ndtri

from conjugauge.analysis.checking.rounding import Precision
from conjugauge.analysis.references.empirical import Continuous, Empirical, within
from conjugauge.models.core.arrays import Array
from conjugauge.models.numerics.kernels import kernel

# Past this, a distribution function rounds to 1.
LARGEST_SCORE = 8.0
GRID_INTERVALS = 64
# This bounds the error of an interpolated score by 2e-4, which only the far tails come near.
MAX_FOURTH_DIFFERENCE = 8e-3


@dataclass(frozen=True)
class Scored:
    scores: Array
    outside: Array
    """Which draws the distribution rules out."""
    mass: Any = 0.0
    """The probability of each drawn value: 0, unless it is discrete or lies at an edge."""


def normal_scores(
    values: Array, distribution: Any, precision: Precision, rng: np.random.Generator
) -> Scored:
    """A value with a mass of its own gets a score drawn from within that mass."""
    scored = _scored(values, distribution, precision, rng)
    if not isinstance(distribution, Empirical):
        return scored
    # Points rule nothing out by their absence. The model's own density does that.
    scores = within(scored.scores, distribution.resolution)
    return Scored(scores, np.zeros(values.shape, bool), scored.mass)


def _scored(
    values: Array, distribution: Any, precision: Precision, rng: np.random.Generator
) -> Scored:
    if getattr(getattr(distribution, "dist", None), "name", None) == "norm":
        centre, sd = _normal_parameters(*distribution.args, **distribution.kwds)
        scores = np.clip((values - centre) / sd, -LARGEST_SCORE, LARGEST_SCORE)
        return Scored(scores, np.zeros(values.shape, bool))
    if is_discrete(distribution):
        mass = distribution.pmf(values)
        level = distribution.cdf(values) - mass * rng.random(values.shape)
        return Scored(_score(level), mass == 0, mass)

    low, high = distribution.support() if hasattr(distribution, "support") else (-np.inf, np.inf)
    first, last = precision.edge(low, 1), precision.edge(high, -1)
    at_low, at_high = values <= first, values >= last
    outside = (values < low) | (values > high)
    if not (at_low.any() or at_high.any()):
        if isinstance(distribution, Continuous) and distribution.has_ties:
            mass = distribution.mass(values)
            return Scored(
                _score(distribution.cdf(values) - mass * rng.random(values.shape)), outside, mass
            )
        smooth = not isinstance(distribution, Empirical)
        scores = _interpolated(values, distribution, low, high) if smooth else None
        return Scored(_score(distribution.cdf(values)) if scores is None else scores, outside)
    mass = np.where(at_low, distribution.cdf(first), 0) + np.where(
        at_high, 1 - distribution.cdf(last), 0
    )
    inside = mass * rng.random(values.shape)
    level = np.where(at_low, inside, np.where(at_high, 1 - inside, distribution.cdf(values)))
    return Scored(_score(level), outside, mass)


def is_discrete(distribution: Any) -> bool:
    return hasattr(distribution, "pmf")


def _normal_parameters(loc: Any = 0, scale: Any = 1) -> tuple[Any, Any]:
    return np.asarray(loc), np.asarray(scale)


def _score(level: Array) -> Array:
    return np.clip(ndtri(np.clip(level, 0, 1)), -LARGEST_SCORE, LARGEST_SCORE)


def _interpolated(values: Array, distribution: Any, low: Any, high: Any) -> Array | None:
    """Scores from a grid of exact ones, or None unless the grid shows that a cubic is close."""
    if values.size < 2_000 or len(values) < 3 * GRID_INTERVALS or np.ndim(low) == values.ndim:
        return None
    bounded_below, bounded_above = np.isfinite(low).all(), np.isfinite(high).all()
    line = values
    if bounded_below:
        line = np.log((values - low) / (high - values) if bounded_above else values - low)
    start, spacing = line.min(0), np.ptp(line, axis=0) / GRID_INTERVALS
    if not (spacing > 0).all():
        return None
    nodes = start + np.multiply.outer(np.arange(-1, GRID_INTERVALS + 3), spacing)
    if bounded_below:
        nodes = low + ((high - low) * expit(nodes) if bounded_above else np.exp(nodes))
    grid = _score(distribution.cdf(nodes)).reshape(len(nodes), -1)
    if not abs(np.diff(grid, 4, axis=0)).max() < MAX_FOURTH_DIFFERENCE:
        return None
    places = ((line - start) / spacing).reshape(len(values), -1)
    return _cubic(np.ascontiguousarray(grid.T), places).reshape(values.shape)


@kernel
def _cubic(grid: Array, places: Array) -> Array:
    result = np.empty(places.shape)
    for i in range(places.shape[0]):
        for j in range(places.shape[1]):
            node = int(places[i, j])
            t = places[i, j] - node
            ends = (t + 1) * grid[j, node + 3] - (t - 2) * grid[j, node]
            middle = (t - 1) * grid[j, node + 1] - t * grid[j, node + 2]
            result[i, j] = t * (t - 1) * ends / 6 + (t + 1) * (t - 2) * middle / 2
    return result
