"""What the check needs from an exact answer: its variables, and quantities of known law."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Protocol

from numpy.typing import NDArray

type Array = NDArray[Any]
type Values = Mapping[str, Array]


@dataclass(frozen=True)
class Axis:
    """One axis of a variable. An axis without labels of its own has `range(length)`."""

    name: str
    labels: Sequence[Any]


type Axes = tuple[Axis, ...]


def shape_of(axes: Axes) -> tuple[int, ...]:
    return tuple(len(axis.labels) for axis in axes)


def element_labels(axes: Axes) -> list[str]:
    """Name the elements of an array in C order.

    >>> element_labels((Axis("class", ["a", "b"]), Axis("feature", ["x"])))
    ['a, x', 'b, x']
    """
    return [", ".join(map(str, cell)) for cell in product(*(axis.labels for axis in axes))]


@dataclass(frozen=True)
class Pivot:
    """An array-valued function of the draws, each element of which has a known law."""

    name: str
    values: Array
    """Shape (draw, ...). NaN marks a value that rounding left undefined, such as 0 / 0."""
    law: Any
    """Has `cdf`, as a frozen scipy.stats law does. Its parameters broadcast against `values`."""
    labels: Sequence[str]
    """One for each element, in C order; `[""]` for a scalar."""
    marginal: bool = False
    """The values are a variable's own draws, so their law is that variable's marginal."""
    pool: str | None = None
    """All elements of all pivots with the same pool are exactly independent of each other."""
    scaled_by: str | None = None
    """The pivot of the variance that standardised this one. It broadcasts against `values`."""
    given: tuple[str, ...] = ()
    """The variables that its law is conditioned on. Its scores are independent of them."""


class OutsideSupport(Exception):
    """Draws break a joint constraint, such as summing to 1. The message says which."""


class Target(Protocol):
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
