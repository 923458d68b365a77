"""One independent factor of a closed-form posterior."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from conjugauge.models.core.arrays import Array, Values
from conjugauge.models.core.axes import Axes
from conjugauge.models.core.family import Family
from conjugauge.models.core.reference import OutsideSupport, Pivot
from conjugauge.models.core.statistics import Statistics


@dataclass(frozen=True, eq=False)
class Factor:
    """One family with its statistics, over a labelled batch of groups and columns."""

    prior: Family
    statistics: Statistics
    axes: Mapping[str, Axes]
    prefix: str = ""

    @cached_property
    def posterior(self) -> Family:
        return self.prior.updated(self.statistics)

    @cached_property
    def inputs(self) -> dict[str, Any]:
        return self.prior.inputs(self.statistics)

    @property
    def variables(self) -> dict[str, Axes]:
        return self.named(self.axes)

    def named[T](self, by_variable: Mapping[str, T]) -> dict[str, T]:
        return {self.prefix + name: value for name, value in by_variable.items()}

    def own(self, values: Values) -> dict[str, Array]:
        return {name: values[self.prefix + name] for name in self.axes}

    def without_data(self) -> "Factor":
        return replace(self, statistics=self.statistics.map(np.zeros_like))

    def pivots(self, draws: Values) -> Iterator[Pivot]:
        try:
            for pivot in self.posterior.pivots(self.own(draws), self.axes):
                scaled_by = pivot.scaled_by and self.prefix + pivot.scaled_by
                yield replace(pivot, name=self.prefix + pivot.name, scaled_by=scaled_by)
        except OutsideSupport as fault:
            raise OutsideSupport(f"{self.prefix}{fault}", fault.excess) from None
