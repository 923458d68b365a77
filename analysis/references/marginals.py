"""A reference that the user gives as a scipy.stats distribution for each variable."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from conjugauge.models.core.arrays import Values
from conjugauge.models.core.axes import Axes, Axis
from conjugauge.models.core.errors import InputError
from conjugauge.models.core.pivots import marginal_pivot
from conjugauge.models.core.reference import Pivot


@dataclass(frozen=True)
class Marginals:
    """Exact marginals. They say nothing of dependence, unless the user calls them independent."""

    distributions: Mapping[str, Any]
    variables: Mapping[str, Axes]
    independent: bool
    unchecked: Mapping[str, str] = field(default_factory=dict)

    @property
    def scope(self) -> str:
        return "joint" if self.independent else "marginal"

    def __getitem__(self, name: str) -> Any:
        return self.distributions[name]

    def pivots(self, draws: Values) -> Iterator[Pivot]:
        for name, distribution in self.distributions.items():
            yield marginal_pivot(
                name, draws, distribution, self.variables, independent=self.independent
            )


def marginal_axes(name: str, distribution: Any, draws: xr.DataArray) -> Axes:
    """A scalar distribution stands for every element of its variable."""
    if not hasattr(distribution, "cdf") or type(distribution).__module__.endswith("_multivariate"):
        raise InputError(
            f"the distribution of {name!r} must be univariate and have a cdf, as in scipy.stats"
        )
    try:
        shape = np.shape(distribution.cdf(0.5))
    except TypeError as error:
        raise InputError(
            f"the distribution of {name!r} needs its parameters, as in beta(5, 3)"
        ) from error
    if shape and shape != draws.shape[2:]:
        raise InputError(
            f"the distribution of {name!r} has shape {shape}, but each draw of it has shape "
            f"{draws.shape[2:]}"
        )
    return tuple(Axis(str(dim), draws[dim].to_numpy().tolist()) for dim in draws.dims[2:])
