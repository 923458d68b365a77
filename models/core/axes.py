"""The labelled axes of a variable, and the names of its elements."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any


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


def quantity_names(name: str, labels: Iterable[str]) -> list[str]:
    return [f"{name}[{label}]" if label else name for label in labels]
