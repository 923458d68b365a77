"""Simulated data sets beside the observed one, whichever model they came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from conjugauge.models.core.arrays import Array

MOST_GROUPS = 8


@dataclass(frozen=True)
class SimulatedColumn:
    name: str
    kind: str
    """A "measure", a "count", or a "share" of zeros and ones."""
    source: tuple[int, int]
    """Levels of one variable have the same source. They are tied together by construction."""
    values: Array
    """Shape (data set, row). The first data set is the observed one, and the rest are simulated."""

    @cached_property
    def seen(self) -> Array:
        return ~np.isnan(self.values[0])

    @cached_property
    def residuals(self) -> Array:
        """From each row's expected value, and 0 in a missing value."""
        return np.where(self.seen, self.values - self.values.mean(0), 0)


@dataclass(frozen=True)
class Replicates:
    columns: Sequence[SimulatedColumn]
    """The most telling first."""
    index: Array
    """Each row's group."""
    scope: str
    """A sentence on what was simulated."""
    is_sample: bool
    trends: bool = False
    """The rows have predictors, so what is tested are their residuals."""
    in_group: Callable[[int], str] = lambda group: ""
    within: str = ""
    """Words for the groups, such as " in Adelie" and " within classes"."""

    @cached_property
    def groups(self) -> dict[int, Array]:
        """The members of the largest groups."""
        sizes = np.bincount(self.index)
        largest = np.sort(np.argsort(-sizes, kind="stable")[:MOST_GROUPS])
        return {int(group): self.index == group for group in largest if sizes[group]}
