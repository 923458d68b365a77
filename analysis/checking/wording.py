"""Word a fault in a variable's own units. Each size is computed from the numbers beside it.

The tests run on normal scores. Where a distribution is skewed or heavy-tailed, the mean and SD can
tell another story than the scores, and quantiles are quoted instead.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri, rel_entr

from conjugauge.analysis.checking.normal_scores import is_discrete
from conjugauge.models.core.arrays import Array

THRESHOLD_LEVELS = ndtr(np.array([-2.3, -1.8, -1.3, -0.85, -0.4, 0, 0.4, 0.85, 1.3, 1.8, 2.3]))


def too_high(location: float) -> str:
    return f"too {'high' if location > 0 else 'low'} by {_two_digits(abs(location))} SD"


def too_wide(spread: float) -> str:
    if spread < 0.005:
        return "without spread"
    amount = (
        f"{_two_digits(100 * abs(spread - 1))}%"
        if spread < 1.99
        else f"{_two_digits(spread)} times"
    )
    return f"{amount} too {'wide' if spread > 1 else 'narrow'}"


def _two_digits(size: float) -> str:
    return f"{float(f'{size:.2g}'):,.10g}" if size < 1e9 else f"{size:.2g}"


def standardised(name: str, fault: str) -> str:
    """For a pivot, whose units are none of the user's."""
    return f"the standard score of {name} is {fault}"


@dataclass(frozen=True)
class Marginal:
    """One parameter's row of the table, with its draws and distribution if they are known."""

    row: pd.Series
    draws: Array | None
    distribution: Any

    def describe(self, kind: str, on_scores: str) -> str:
        with np.errstate(all="ignore"):
            fault = {"location": self._location, "spread": self._spread}.get(kind, lambda: None)()
            event = self._event()
        if fault is None and event and kind != "shape":
            return f"{self.row.name} has the wrong distribution: {event}"
        return "; ".join(
            filter(None, [f"{self.row.name} is {fault}" if fault else on_scores, event])
        )

    def _quantiles(self, *levels: float) -> tuple[Array, Array] | None:
        if self.draws is None or not hasattr(self.distribution, "ppf"):
            return None
        return np.quantile(self.draws, levels), self.distribution.ppf(np.array(levels))

    def _location(self) -> str | None:
        row = self.row
        shift = (row.sampled_mean - row.exact_mean) / row.exact_sd
        # Scores stop at the last level that the reference resolves, and draws do not.
        if 0.5 < shift / row.location < (2 if abs(row.location) < 2.5 else np.inf):
            return f"{too_high(shift)} {_beside('mean', row.sampled_mean, row.exact_mean)}"
        if medians := self._quantiles(0.5):
            [sampled], [exact] = medians
            if (sampled - exact) * row.location > 0:
                side = "high" if sampled > exact else "low"
                return f"too {side} {_beside('median', sampled, exact)}"
        return None

    def _spread(self) -> str | None:
        row = self.row
        ratio = row.sampled_sd / row.exact_sd
        if 0.5 < (ratio - 1) / (row.spread - 1) < (2 if row.spread < 2 else np.inf):
            return f"{too_wide(ratio)} {_beside('SD', row.sampled_sd, row.exact_sd)}"
        if ends := self._quantiles(0.1, 0.9):
            sampled, exact = map(np.ptp, ends)
            if exact > 0 and 0.5 < (sampled / exact - 1) / (row.spread - 1) < 2:
                return f"{too_wide(sampled / exact)} {_beside('80% range', sampled, exact)}"
        return None

    def _event(self) -> str | None:
        """The tail whose probability the draws get most clearly wrong."""
        if self.draws is None or not hasattr(self.distribution, "ppf"):
            return None
        discrete = is_discrete(self.distribution)
        limits = np.unique(self.distribution.ppf(THRESHOLD_LEVELS))
        limits = limits if discrete else np.array([*map(self._rounded, limits)])
        exact = self.distribution.cdf(limits)
        sampled = np.searchsorted(np.sort(self.draws), limits, "right") / len(self.draws)
        surprise = rel_entr(sampled, exact) + rel_entr(1 - sampled, 1 - exact)
        best = np.where((exact > 0.004) & (exact < 0.996), surprise, 0).argmax()
        sampled, exact, sign = sampled[best], exact[best], "<=" if discrete else "<"
        if not 0.004 < exact < 0.996 or abs(sampled - exact) < 0.002:
            return None
        if exact > 0.5:
            sampled, exact, sign = 1 - sampled, 1 - exact, ">"
        digits = 2 if min(abs(sampled - exact), exact) > 0.03 else 3
        return (
            f"P({self.row.name} {sign} {limits[best]:.15g}) is {sampled:.{digits}f} in the draws "
            f"and {exact:.{digits}f} in the reference"
        )

    def _rounded(self, limit: float) -> float:
        """With the fewest digits that leave it at about the same level."""
        options = np.array([float(f"{limit:.{digits}g}") for digits in range(1, 16)])
        scores = ndtri(self.distribution.cdf(options))
        return float(options[np.argmax(abs(scores - scores[-1]) < 0.25)])


def _beside(what: str, sampled: float, exact: float) -> str:
    digits = 3 + int(np.clip(np.log10(abs(exact) / (abs(sampled - exact) + 1e-300) + 1), 0, 12))
    return f"({what} {sampled:.{digits}g}, reference {exact:.{digits}g})"
