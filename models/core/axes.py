"""The labelled axes of a variable, and the names of its elements."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

from conjugauge.models.core.arrays import Array, Values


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
    return list(map(", ".join, product(*(map(str, axis.labels) for axis in axes))))


def quantity_names(name: str, labels: Iterable[str]) -> list[str]:
    return [f"{name}[{label}]" if label else name for label in labels]


def over_chains(function: Callable[[Values], Values], values: Values) -> dict[str, Array]:
    """Apply a function of (draw, ...) arrays to (chain, draw, ...) ones."""
    shape = next(iter(values.values())).shape[:2]
    found = function({name: x.reshape(prod(shape), *x.shape[2:]) for name, x in values.items()})
    return {name: x.reshape(*shape, *x.shape[1:]) for name, x in found.items()}
