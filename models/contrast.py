"""The difference of two independent parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from .errors import InputError
from .marginals import PointMasses

QUADRATURE_NODES = 2001


@dataclass(frozen=True)
class Contrast:
    probability: float
    """That the difference is above 0."""
    mean: float
    interval: tuple[float, float]
    """The central interval, 95% by default."""


def contrast(first: Any, second: Any, probability: float) -> Contrast:
    if not 0 < probability < 1:
        raise InputError(f"probability must be between 0 and 1; got {probability}")
    tail, mean = (1 - probability) / 2, float(first.mean() - second.mean())
    if isinstance(first, PointMasses):
        points = np.subtract.outer(first.points, second.points).ravel()
        order = points.argsort()
        law = PointMasses(points[order], np.outer(first.masses, second.masses).ravel()[order])
        low, high = law.interval(probability)
        return Contrast(float(law.sf(0)), mean, (float(low), float(high)))

    above = _survival(first, second)
    least = first.ppf(tail / 4) - second.isf(tail / 4)
    most = first.isf(tail / 4) - second.ppf(tail / 4)
    low, high = (
        scipy.optimize.brentq(lambda x, q: above(x) - q, least, most, (q,), 1e-10 * (most - least))
        for q in (1 - tail, tail)
    )
    return Contrast(above(0), mean, (low, high))


def _survival(first: Any, second: Any) -> Callable[[float], float]:
    """P(first - second > x), integrated over the narrower law so that the integrand is smooth."""
    scores = np.linspace(-8, 8, QUADRATURE_NODES)
    weights, levels = scipy.special.softmax(-(scores**2) / 2), scipy.special.ndtr(scores)
    if np.ptp(second.interval(0.5)) <= np.ptp(first.interval(0.5)):
        nodes = second.ppf(levels)
        return lambda x: float(weights @ first.sf(nodes + x))
    nodes = first.ppf(levels)
    return lambda x: float(weights @ second.cdf(nodes - x))
