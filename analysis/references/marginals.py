"""A reference that the user gives as a scipy.stats distribution for each variable."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import xarray as xr

from conjugauge.analysis.draws.alignment import axes_of, variable
from conjugauge.models.core.arrays import Values
from conjugauge.models.core.axes import Axes
from conjugauge.models.core.distributions import Summaries
from conjugauge.models.core.errors import InputError
from conjugauge.models.core.pivots import marginal_pivot
from conjugauge.models.core.reference import Pivot


@dataclass(frozen=True)
class Marginals:
    """They say nothing of dependence, unless the user calls them independent."""

    distributions: Mapping[str, Any]
    variables: Mapping[str, Axes]
    independent: bool
    unchecked: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        given: Mapping[str, Any],
        draws: xr.Dataset,
        independent: bool,
        names: Mapping[str, str],
    ) -> Self:
        axes = {name: _axes(name, own, variable(draws, name, names)) for name, own in given.items()}
        distributions = {
            name: RandomVariable(own) if hasattr(own, "icdf") else own
            for name, own in given.items()
        }
        return cls(distributions, axes, independent)

    @property
    def scope(self) -> str:
        return "joint" if self.independent else "marginal"

    def __getitem__(self, name: str) -> Any:
        return self.distributions[name]

    def pivots(self, draws: Values) -> Iterator[Pivot]:
        for name, own in self.distributions.items():
            yield marginal_pivot(name, draws, own, self.variables, independent=self.independent)


class RandomVariable(Summaries):
    """One of scipy.stats' newer distributions, such as `Normal()`, with the older names.

    They all have both `pdf` and `pmf`, and the one that does not apply may never return.
    """

    def __init__(self, given: Any) -> None:
        self.cdf, self.ppf, self.support = given.cdf, given.icdf, given.support
        self.mean, self.var = given.mean, given.variance
        if np.isinf(given.pdf(given.median())).all():
            self.pmf = given.pmf
        else:
            self.pdf = given.pdf


def _axes(name: str, distribution: Any, draws: xr.DataArray) -> Axes:
    """A scalar distribution stands for every element of its variable."""
    subject = f"the distribution of {name!r}"
    if not hasattr(distribution, "cdf") or type(distribution).__module__.endswith("_multivariate"):
        raise InputError(f"{subject} must be univariate and have a cdf, as in scipy.stats")
    try:
        shape = np.shape(distribution.cdf(0.5))
    except TypeError as error:
        raise InputError(f"{subject} needs its parameters, as in beta(5, 3)") from error
    if shape and shape != draws.shape[2:]:
        raise InputError(
            f"{subject} has shape {shape}, but each draw of it has shape {draws.shape[2:]}"
        )
    return axes_of(draws)
