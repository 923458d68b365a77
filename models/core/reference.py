"""What the check needs from an exact answer: its variables, and quantities of known
distribution.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from conjugauge.models.core.arrays import Array, Values
from conjugauge.models.core.axes import Axes


@dataclass(frozen=True)
class Pivot:
    """An array-valued function of the draws, each element of which has a known distribution."""

    name: str
    values: Array
    """Shape (draw, ...). NaN marks a value that rounding left undefined, such as 0 / 0."""
    distribution: Any
    """Has `cdf`, as a frozen scipy.stats distribution does. Its parameters broadcast against
    `values`.
    """
    labels: Sequence[str]
    """One for each element, in C order; `[""]` for a scalar."""
    marginal: bool = False
    """The values are a variable's own draws, so their distribution is that variable's marginal."""
    pool: str | None = None
    """All elements of all pivots with the same pool are exactly independent of each other."""
    scaled_by: str | None = None
    """The pivot of the variance that standardised this one. It broadcasts against `values`."""
    one_scale: bool = False
    """All elements along the last axis share their variance, as a regression's slopes do."""
    given: tuple[str, ...] = ()
    """The variables that its distribution is conditioned on. Its scores are independent of them."""
    auxiliary: bool = False
    """It can reject draws, but `agrees` does not wait for its error to be bounded."""


class OutsideSupport(Exception):
    """Draws break a constraint, such as summing to 1. The message says which."""

    def __init__(self, message: str, excess: float = np.inf) -> None:
        super().__init__(message)
        self.excess = excess
        """The relative size of the breach, where coarse rounding could have caused it."""


class Reference(Protocol):
    """An exact answer that draws can be checked against."""

    @property
    def variables(self) -> Mapping[str, Axes]:
        """Every variable that `pivots` reads."""

    @property
    def scope(self) -> str:
        """One of "joint", "marginal" and "conditional"."""

    @property
    def unchecked(self) -> Mapping[str, str]:
        """The variables that have no exact answer, each with the reason."""

    def pivots(self, draws: Values) -> Iterable[Pivot]:
        """The same pivots in the same order for any draws, each of shape (draw, ...)."""
