"""Counts that each come with a size: successes out of trials, or events over an exposure.

A row is [size, count]. One with no count or a size of 0 says nothing, and is missing as a whole.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from conjugauge.models.core.arrays import Array
from conjugauge.models.core.errors import InputError
from conjugauge.models.core.validation import numbers, require_rows


def read_sized(x: Any, given: Any, counted: str, size_name: str) -> Array:
    counts, sizes = np.atleast_1d(numbers(x, counted)), numbers(given, size_name)
    if counts.ndim > 1 or sizes.shape not in ((), counts.shape):
        raise InputError(
            f"{counted} are one column, and {size_name} is one number or one for each row; got "
            f"shapes {counts.shape} and {sizes.shape}"
        )
    sizes = np.broadcast_to(sizes, counts.shape)
    wrong = (counts < 0) | (counts > np.floor(counts))
    require_rows(x, counts, ~wrong, f"{counted} must be whole and not negative")
    rule = f"{size_name} must be 0 or more, and not missing where there are {counted}"
    require_rows(x, sizes, (sizes >= 0) | (np.isnan(counts) & ~(sizes < 0)), rule)
    rows = np.stack([sizes, counts]).T
    rows[np.isnan(counts) | ((sizes == 0) & (counts == 0))] = np.nan
    return rows


@dataclass(frozen=True)
class GivenSize:
    """A count's distribution in each group. Its functions take the size, then the parameters."""

    log_pmf: Callable[..., Array]
    """The count comes before all those."""
    parameters: Sequence[Any]
    draw: Any = None
    """The generator comes before all those."""

    def log_prob(self, rows: Array) -> Array:
        return self.of_pairs(rows[:, None], *map(np.ravel, self.parameters))

    def of_pairs(self, rows: Array, *parameters: Array) -> Array:
        with np.errstate(invalid="ignore", divide="ignore"):
            found = self.log_pmf(rows[..., 1], rows[..., 0], *parameters)
        return np.where(np.isnan(rows[..., 1]), 0, found)

    def without(self, rows: Array, index: Array, *added: Array) -> Array:
        """Each row in its own group, once what it `added` is taken from each parameter.

        Only classifiers read the other groups, and they have no sizes, so those repeat this.
        """
        pairs = zip(self.parameters, added, strict=True)
        own = self.of_pairs(rows, *(np.maximum(np.ravel(x)[index] - y, 1e-300) for x, y in pairs))
        return np.broadcast_to(own[:, None], (len(own), np.size(self.parameters[0])))

    def random(self, rng: np.random.Generator, index: Array, like: Array) -> Array:
        sizes = np.nan_to_num(like[:, 0])
        counts = self.draw(rng, sizes, *(np.ravel(x)[index] for x in self.parameters))
        return np.column_stack([sizes, counts])
