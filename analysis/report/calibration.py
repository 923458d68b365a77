"""Test a classifier's stated probabilities against its mistakes.

Too much confidence in some rows and too little in others cancel in the total of mistakes, so the
rows are also tested by their probability and by their predicted class.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import betainc

from conjugauge.models.core.arrays import Array

CONFIDENCE_EDGES = np.array([0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99, 1])
FALSE_ALARM_LEVEL = 0.01
# With enough rows every model is clearly off, so the gap must also be large enough to matter.
LEAST_RELATIVE_GAP = 0.1
MOST_TESTED_CLASSES = 10


@dataclass(frozen=True)
class Mistakes:
    where: str
    rows: float
    expected: float
    made: float

    @property
    def p_value(self) -> float:
        """Two-sided. Unequal chances give thinner tails than this binomial."""
        chance = np.clip(self.expected / self.rows, 0, 1)
        right = max(self.rows - self.made, 0)
        if self.made > self.expected:
            return 2 * betainc(self.made, right + 1, chance)
        return 2 * betainc(right, self.made + 1, 1 - chance) if right else 1

    @property
    def matters(self) -> bool:
        return abs(self.made - self.expected) > LEAST_RELATIVE_GAP * max(self.made, self.expected)


def worst_calibrated(
    proba: Array, truth: Array, weights: Array, classes: Sequence[str]
) -> Mistakes | None:
    """The rows whose mistakes are most clearly off their probabilities, if any are."""
    sure, choice = proba.max(1), proba.argmax(1)
    doubts, mistakes = weights * (1 - sure), weights * (choice != truth)
    tested = [
        Mistakes(where, *(float(own @ rows) for own in (weights, doubts, mistakes)))
        for where, rows in _subsets(sure, choice, classes)
        if weights @ rows > 0
    ]
    off = [own for own in tested if own.matters and own.p_value < FALSE_ALARM_LEVEL / len(tested)]
    return min(off, key=lambda own: own.p_value, default=None)


def _subsets(sure: Array, choice: Array, classes: Sequence[str]) -> Iterator[tuple[str, Array]]:
    yield "in all", np.ones(len(sure), bool)
    band = np.digitize(sure, CONFIDENCE_EDGES[1:-1])
    for place, (low, high) in enumerate(pairwise(CONFIDENCE_EDGES)):
        yield f"stated at {low:.0%} to {high:.0%}", band == place
    yield "stated at over 99.99%", sure > 0.9999
    for place, label in enumerate(classes if len(classes) <= MOST_TESTED_CLASSES else ()):
        yield f"predicted as {label}", choice == place
