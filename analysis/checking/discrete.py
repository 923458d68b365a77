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


def unsettled(table: pd.DataFrame, draws: float, tolerance: float) -> Iterator[str]:
    """Quantities whose rare values are off by more than the tolerance, though no test rejects."""
    if "value" not in table:
        return
    table = table.dropna(subset="value")
    # A value that the reference never drew is only known to be rare.
    least = 1 / table["reference location"]
    mass, share = table["value mass"].clip(least, 1 - least), table["value share"]
    divergence = rel_entr(share, mass) + rel_entr(1 - share, 1 - mass)
    deviate = np.sqrt(2 * divergence.clip(0) / (1 / draws + least))
    far = (table["sampled_sd"] / table["exact_sd"] - 1).abs() > tolerance
    yield from table.index[(deviate > -ndtri(DOUBT_LEVEL / len(table))) & far & ~table["constant"]]
