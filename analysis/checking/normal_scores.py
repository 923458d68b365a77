"""Send draws through their exact distribution function to standard normal scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from conjugauge.analysis.checking.rounding import Precision
from conjugauge.analysis.checking.score_grid import ScoreGrid
from conjugauge.analysis.references.empirical import Continuous, Empirical, within
from conjugauge.models.core.arrays import Array

# Past this, a distribution function rounds to 1.
LARGEST_SCORE = 8.0


@dataclass(frozen=True)
class Scored:
    scores: Array
    outside: Array
    """Which draws the distribution rules out."""
    mass: Any = 0.0
    """The probability of each drawn value: 0, unless it is discrete or lies at an edge."""


def normal_scores(
    values: Array,
    distribution: Any,
    precision: Precision,
    rng: np.random.Generator,
    grid: ScoreGrid | None = None,
) -> Scored:
    """A value with a mass of its own gets a score drawn from within that mass."""
    scored = _scored(values, distribution, precision, rng, grid)
    if not isinstance(distribution, Empirical):
        return scored
    # Points rule nothing out by their absence. The model's own density does that.
    scores = within(scored.scores, distribution.resolution)
    return Scored(scores, np.zeros(values.shape, bool), scored.mass)


def _scored(
    values: Array,
    distribution: Any,
    precision: Precision,
    rng: np.random.Generator,
    grid: ScoreGrid | None = None,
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
        if grid is None:
            return Scored(_score(distribution.cdf(values)), outside)
        scores, beyond = grid.scores(values)
        if beyond.any():
            scores[beyond] = _score(distribution.cdf(values[beyond]))
        return Scored(scores, outside)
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
