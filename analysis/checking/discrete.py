"""What the random scores of a discrete variable hide: rare values, and chains that seldom move."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri, rel_entr

from conjugauge.models.core.arrays import Array

LEAST_MOVES = 20
DOUBT_LEVEL = 0.02


def measure_discrete(series: Array, distribution: Any, shape: tuple[int, ...]) -> dict[str, Array]:
    """The drawn and exact shares of the middle value, for (element, chain, draw)."""
    flat = series.reshape(len(series), -1)
    middle = np.quantile(flat, 0.5, axis=1, method="lower")
    mass = np.ravel(distribution.pmf(middle.reshape(shape)))
    moves = (np.diff(series) != 0).sum((1, 2))
    # Too few visits to the other values could be a fault, or only a slow chain.
    idle = (moves < LEAST_MOVES) & (flat.shape[1] * (1 - mass) >= LEAST_MOVES)
    return {
        "value": middle,
        "value share": (flat == middle[:, None]).mean(1),
        "value mass": mass,
        "most ess": np.where(idle, moves + 1, np.inf),
    }


def share_deviate(share: Any, draws: Any, mass: Any, reference_draws: Any) -> Array:
    """The root of the likelihood ratio statistic for two shares being one.

    A value that a reference of finite worth never drew is only known to be rare.
    """
    share, draws, mass, others = map(np.asarray, (share, draws, mass, reference_draws))
    common = mass + (share - mass) * draws / (draws + others)

    def divergence(own: Array) -> Array:
        return rel_entr(own, common) + rel_entr(np.maximum(1 - own, 0), np.maximum(1 - common, 0))

    total = draws * divergence(share) + np.where(np.isinf(others), 0, others) * divergence(mass)
    return np.sqrt(2 * np.maximum(total, 0))


def unsettled(table: pd.DataFrame, draws: float, tolerance: float) -> Iterator[str]:
    """Quantities whose rare values are off by more than the tolerance, though no test rejects."""
    if "value" not in table:
        return
    table = table.dropna(subset="value")
    deviate = share_deviate(
        table["value share"], draws, table["value mass"], table["reference location"]
    )
    far = (table["sampled_sd"] / table["exact_sd"] - 1).abs() > tolerance
    yield from table.index[(deviate > -ndtri(DOUBT_LEVEL / len(table))) & far & ~table["constant"]]
