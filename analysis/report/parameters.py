"""The single parameters of an exact distribution, the most telling first."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from conjugauge.analysis.report.content import short
from conjugauge.analysis.report.decision_plots import separation
from conjugauge.models.core.arrays import Array
from conjugauge.models.core.axes import Axes, shape_of
from conjugauge.models.core.distributions import PointMasses, pick
from conjugauge.models.core.factor import Factor
from conjugauge.models.core.family import Family
from conjugauge.models.numerics.marginals import InverseWishartEntries

MOST_PARAMETERS = 3_000


def centre_and_spread(distribution: Any) -> tuple[Array, Array]:
    """The median and half the central 68%, which every distribution has; for point masses, mean and
    SD.
    """
    if isinstance(distribution, PointMasses):
        return distribution.mean(), distribution.std()
    low, median, high = distribution.ppf(np.array([[0.1587], [0.5], [0.8413]]))
    return median, (high - low) / 2


@dataclass(frozen=True)
class Variable:
    """Some scalar parameters of one variable, the most telling first."""

    name: str
    axes: Axes
    places: Array
    distribution: Any
    on_diagonal: bool

    def __len__(self) -> int:
        return len(self.places)

    def label(self, number: int) -> str:
        cell = np.unravel_index(self.places[number], shape_of(self.axes))
        labels = [short(axis.labels[i]) for axis, i in zip(self.axes, cell, strict=True)]
        labels += labels[-1:] * self.on_diagonal
        return f"{self.name}[{', '.join(labels)}]" if labels else self.name

    def single(self, number: Any) -> Any:
        return pick(self.distribution, (len(self),), number)


@dataclass(frozen=True)
class Parameters:
    """The scalar parameters of a factor. Of a covariance matrix, they are the variances."""

    factor: Factor
    grouped: bool

    @cached_property
    def _marginals(self) -> dict[str, Any]:
        return self.factor.posterior.marginals()

    @cached_property
    def interest(self) -> Array:
        """For each column, how far its groups differ or, without groups, how common a level is."""
        (name, axes), *_ = self.factor.axes.items()
        if len(axes) == self.grouped:
            return np.zeros(1)
        if self.grouped:
            return separation(self._marginals[name])
        if self.factor.prior.has_levels:
            return self._marginals[name].mean()
        return np.zeros(len(axes[0].labels))

    @cached_property
    def posterior(self) -> list[Variable]:
        return list(self._variables(self._marginals))

    def under(self, distribution: Family) -> list[Variable]:
        """The same parameters under another distribution of the family."""
        return list(self._variables(distribution.marginals()))

    def _variables(self, marginals: Mapping[str, Any]) -> Iterator[Variable]:
        for name, distribution in marginals.items():
            axes, matrix = self.factor.axes[name], isinstance(distribution, InverseWishartEntries)
            if matrix:
                distribution, axes = distribution.variances(), axes[:-1]
            shape = shape_of(axes)
            places = np.arange(np.prod(shape, dtype=int))
            if len(shape) == 2:
                places = places.reshape(shape).T[np.argsort(-self.interest, kind="stable")].ravel()
            if len(places) > MOST_PARAMETERS:
                rest = np.linspace(100, len(places) - 1, MOST_PARAMETERS - 100).astype(int)
                places = np.append(places[:100], places[rest])
            yield Variable(
                self.factor.prefix + name, axes, places, pick(distribution, shape, places), matrix
            )
