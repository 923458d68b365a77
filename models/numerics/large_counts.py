"""Log probabilities that stay right for large counts.

The textbook formulas subtract terms of size x log x, which at 1e15 leaves no correct digit. Here
those terms cancel on paper, by log Gamma(x) = x log x - x + remainder(x), into deviances.
"""

from typing import Any

import numpy as np
from scipy.special import gammaln, xlogy

from conjugauge.models.core.arrays import Array

# Below this, the quicker textbook formulas are right to about 1e-10.
LARGE = 1e5


def _remainder(x: Any) -> Array:
    """log Gamma(x) - x log x + x, by Stirling's series where that is the more exact."""
    small, big = np.minimum(x, 50.0), np.maximum(x, 50.0)
    square = (1 / big) ** 2
    series = (1 / 12 - (1 / 360 - (1 / 1260 - square / 1680) * square) * square) / big
    direct = gammaln(small) - xlogy(small, small) + small
    return np.where(x < 50, direct, series + np.log(2 * np.pi / big) / 2)


def deviance(x: Any, mean: Any) -> Array:
    """x log(x / mean) - x + mean: how much likelier a Poisson count is at x than at `mean`."""
    with np.errstate(divide="ignore", invalid="ignore"):
        gap = np.subtract(x, mean)
        # log(x / mean) is 2 artanh(v), and the first term of that series cancels on paper.
        v = gap / (x + mean)
        series = np.polyval(1 / np.arange(17, 1, -2), v * v) * v**3
        direct = xlogy(x, np.divide(x, mean)) - gap
        return np.where(x == 0, mean, np.where(abs(v) < 0.1, gap * v + 2 * x * series, direct))


def log_poisson(x: Any, mean: Any) -> Array:
    positive = np.where(x == 0, 1.0, x)
    return -np.where(x == 0, 0, _remainder(positive) + np.log(positive)) - deviance(x, mean)


def log_negative_binomial(x: Any, shape: Any, rate: Any) -> Array:
    """A Poisson count with a Gamma rate: likelihood times prior over posterior, at its mean."""
    mean = (shape + x) / (rate + 1)
    change = _remainder(shape + x) - _remainder(shape)
    return log_poisson(x, mean) - deviance(shape, rate * mean) + change


def log_rising(base: Any, count: Any) -> Array:
    """log Gamma(base + count) - log Gamma(base)."""
    end = base + count
    change = _remainder(end) - _remainder(base)
    return count * np.log(end) - deviance(base, end) + change


def log_beta_ratio(a: Any, b: Any, successes: Any, failures: Any) -> Array:
    """log B(a + successes, b + failures) - log B(a, b)."""
    first, second, before = a + successes, b + failures, a + b
    after = first + second
    fit = successes * np.log1p(second / first) + failures * np.log1p(first / second)
    move = deviance(a, before * (first / after)) + deviance(b, before * (second / after))
    rest = _remainder(first) - _remainder(a) + _remainder(second) - _remainder(b)
    return rest - (_remainder(after) - _remainder(before)) - fit - move
