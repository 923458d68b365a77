"""Which of several independent parameters is the highest, by quadrature.

Their maximum has the distribution function H = F[1] F[2] ..., and

    P(k is the highest) = the integral of H d log F[k] = that of (d log F[k] / d log H) dH.

So each step of H on a grid goes to the groups in proportion to their steps in log F. The result
sums to 1, and is exact where the F are powers of each other, as they are near 0.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from conjugauge.models.core.arrays import Array, ratio
from conjugauge.models.core.distributions import PointMasses
from conjugauge.models.core.errors import LimitError, UndefinedError

MAX_GROUPS = 20_000
REACH = 8.0
STEP = 0.02
"""Both are in normal scores of H."""
MOST_PIECES, MOST_ROUNDS = 32, 12


@dataclass(frozen=True)
class _Negated:
    distribution: Any

    def cdf(self, x: Array) -> Array:
        return self.distribution.sf(-x)

    def ppf(self, q: Array) -> Array:
        return -self.distribution.isf(q)

    def mean(self) -> Array:
        return -self.distribution.mean()


def best_of(of_groups: Callable[[Any], Any], count: int, lowest: bool) -> tuple[Array, Array]:
    """Each group's probability of being the best, and the expected loss of choosing it."""
    if isinstance(of_groups(0), PointMasses):
        raise UndefinedError("a discrete parameter may tie, so no group need be best; use contrast")
    if count > MAX_GROUPS:
        raise LimitError(f"{count:,} groups are past the limit of {MAX_GROUPS:,} for the best one")

    def chosen(groups: Any) -> Any:
        return _Negated(of_groups(groups)) if lowest else of_groups(groups)

    every = np.arange(count)
    means = chosen(every).mean()
    leader = chosen(int(np.nan_to_num(means, nan=-np.inf).argmax()))
    # A group that lies wholly below another one takes no part.
    floor = leader.ppf(ndtr(-REACH))
    rivals = every[(chosen(every).cdf(floor) < 1) | (means >= means.max())]
    nodes, logs = _grid(chosen(rivals[:, None]), leader)

    maximum = np.exp(logs.sum(0))
    steps = np.maximum(np.diff(logs[:, maximum > 0]), 0)
    masses = np.diff(maximum[maximum > 0])
    moves = steps.sum(0) > 0
    chances = np.zeros(count)
    if moves.any():
        # What lies below the least number goes as the first step does.
        masses[moves.argmax()] += maximum[maximum > 0][0]
        chances[rivals] = ratio(steps, steps.sum(0)) @ masses
    if not chances.sum() > 0.99:
        raise UndefinedError("the groups cannot be told apart at machine precision")
    # E[maximum] - E[k] is the area between their distribution functions.
    least_loss = np.trapezoid(np.maximum(leader.cdf(nodes) - maximum, 0), nodes)
    with np.errstate(invalid="ignore"):
        return chances / chances.sum(), least_loss + (means.max() - means)


def _grid(groups: Any, leader: Any) -> tuple[Array, Array]:
    """Nodes between which the leader's F and H move little, and log F there, as (group, node)."""

    def log_cdf(x: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(groups.cdf(x))

    levels = ndtr(np.arange(-REACH, REACH + STEP, STEP))
    nodes = np.unique(np.r_[leader.ppf(levels), groups.ppf(levels[::100]).max(0)])
    nodes = nodes[np.isfinite(nodes)]
    logs = log_cdf(nodes)
    for _ in range(MOST_ROUNDS):
        scores = np.clip(ndtri(np.exp(logs.sum(0))), 1 - REACH, REACH - 1)
        pieces = np.minimum(np.diff(scores) // STEP + 1, MOST_PIECES).astype(int)
        wide = np.flatnonzero(pieces > 1)
        cuts = (np.linspace(nodes[i], nodes[i + 1], pieces[i] + 1)[1:-1] for i in wide)
        new = np.setdiff1d(np.concatenate([[], *cuts]), nodes)
        if not len(new):
            break
        order = np.r_[nodes, new].argsort()
        nodes, logs = np.r_[nodes, new][order], np.hstack([logs, log_cdf(new)])[:, order]
    return nodes, logs
