"""The difference and the ratio of two independent parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from conjugauge.models.core.arrays import Array
from conjugauge.models.core.distributions import PointMasses
from conjugauge.models.core.errors import UndefinedError
from conjugauge.models.core.validation import require_probability

QUADRATURE_NODES = 2001
NODES_IF_NEARLY_NORMAL = 65


@dataclass(frozen=True)
class Contrast:
    probability: float
    """That the difference is above 0."""
    mean: float
    interval: tuple[float, float]
    """The central interval, 95% by default."""


def contrast(first: Any, second: Any, probability: float) -> Contrast:
    require_probability(probability)
    tail, mean = (1 - probability) / 2, float(first.mean() - second.mean())
    if isinstance(first, PointMasses):
        points = np.subtract.outer(first.points, second.points).ravel()
        order = points.argsort()
        distribution = PointMasses(
            points[order], np.outer(first.masses, second.masses).ravel()[order]
        )
        low, high = distribution.interval(probability)
        return Contrast(float(distribution.sf(0)), mean, (float(low), float(high)))

    above = _survival(first, second)
    least = first.ppf(tail / 4) - second.isf(tail / 4)
    most = first.isf(tail / 4) - second.ppf(tail / 4)
    # Both distributions may have all their quantiles at one edge.
    least, most = (
        least - 1e-300 - 1e-15 * abs(first.median()),
        most + 1e-300 + 1e-15 * abs(first.median()),
    )
    low, high = (
        scipy.optimize.brentq(
            lambda x, q: above(x) - q, least, most, (q,), 1e-10 * (most - least) + 1e-300
        )
        for q in (1 - tail, tail)
    )
    return Contrast(_exceeds(first, second), mean, (low, high))


@dataclass(frozen=True)
class Lift:
    """A ratio minus 1, so 0.1 is 10% more. Its mean may be infinite, so the median stands
    for it.
    """

    median: float
    interval: tuple[float, float]


def lift(first: Any, second: Any, probability: float) -> Lift:
    require_probability(probability)
    if isinstance(first, PointMasses) or first.support()[0] < 0:
        raise UndefinedError("a lift needs a continuous parameter that is never negative")
    tail, (weights, levels) = (1 - probability) / 2, _grid(first, second)
    with np.errstate(divide="ignore"):
        ours, theirs = (np.log(own.interval(1 - tail / 2)) for own in (first, second))
    if min(ours[0], theirs[0]) < -300:
        raise UndefinedError("the lift is unbounded, as a parameter may be 0 to machine precision")
    # The integrand is smooth if the sum runs over the side that is narrower in logs.
    over_first = np.ptp(ours) < np.ptp(theirs)
    nodes = (first if over_first else second).ppf(levels)

    def above(log_ratio: float, level: float) -> float:
        ratio = np.exp(log_ratio)
        chances = second.cdf(nodes / ratio) if over_first else first.sf(nodes * ratio)
        return weights @ chances - level

    least, most = ours[0] - theirs[1] - 1e-12, ours[1] - theirs[0] + 1e-12
    low, median, high = (
        float(np.expm1(scipy.optimize.brentq(above, least, most, (q,), 1e-10 * (most - least))))
        for q in (1 - tail, 0.5, tail)
    )
    return Lift(median, (low, high))


def _grid(*distributions: Any) -> tuple[Array, Array]:
    """Weights, and levels at even normal scores. On nearly normal shapes a few are exact."""
    probes = scipy.special.ndtr(np.array([-8, -1, 0, 1, 8]))
    with np.errstate(all="ignore"):
        steps = np.array([np.diff(own.ppf(probes)) for own in distributions])
        stretch = steps[:, [0, 3]] / (7 * steps[:, [1, 2]])
    smooth = ((stretch > 0.6) & (stretch < 1.6)).all()
    scores = np.linspace(-8, 8, NODES_IF_NEARLY_NORMAL if smooth else QUADRATURE_NODES)
    return scipy.special.softmax(-(scores**2) / 2), scipy.special.ndtr(scores)


def _narrower(first: Any, second: Any) -> bool:
    return bool(np.ptp(first.interval(0.5)) < np.ptp(second.interval(0.5)))


def _exceeds(first: Any, second: Any) -> float:
    """P(first > second). Where values would round to 0 or 1, each tail is a power law."""
    if _narrower(first, second):
        return 1 - _exceeds(second, first)
    (weights, levels), (low, high) = _grid(first, second), second.support()
    below = first.cdf(second.ppf(levels))
    with np.errstate(all="ignore"):
        if low == 0:
            edges = np.array([1e-290, 1e-280])
            tail = _power_tail(first.cdf(edges), second.cdf(edges), levels)
            below = np.where(levels < second.cdf(edges[0]), tail, below)
        if high == 1:
            edges = 1 - np.array([2.0**-50, 2.0**-45])
            tail = _power_tail(first.sf(edges), second.sf(edges), levels[::-1])
            below = np.where(levels[::-1] < second.sf(edges[0]), 1 - tail, below)
    return float(1 - weights @ below)


def _power_tail(first: Array, second: Array, levels: Array) -> Array:
    """The first one's tail mass where the second's is `levels`, from both at two points."""
    power = np.log(first[1] / first[0]) / np.log(second[1] / second[0])
    return np.nan_to_num(first[0] * (levels / second[0]) ** power)


def _survival(first: Any, second: Any) -> Callable[[float], float]:
    """P(first - second > x), integrated over the narrower one, so that the integrand is smooth."""
    weights, levels = _grid(first, second)
    if not _narrower(first, second):
        nodes = second.ppf(levels)
        return lambda x: float(weights @ first.sf(nodes + x))
    nodes = first.ppf(levels)
    return lambda x: float(weights @ second.cdf(nodes - x))
