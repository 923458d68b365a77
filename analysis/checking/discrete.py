"""What the random scores of a discrete variable hide: rare values, and chains that seldom move."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from conjugauge.models.core.arrays import Array

LEAST_MOVES = 20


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


def unsettled(table: pd.DataFrame, draws: float, tolerance: float) -> Iterator[str]:
    """Quantities whose rare values are off by more than the tolerance, though no test rejects."""
    if "value" not in table:
        return
    mass, share = table["value mass"], table["value share"]
    variance = mass * (1 - mass) * (1 / draws + 1 / table["reference location"])
    surprising = (share - mass).abs() > 2.33 * np.sqrt(variance)
    far = (table["sampled_sd"] / table["exact_sd"] - 1).abs() > tolerance
    yield from table.index[surprising & far & ~table["constant"]]
