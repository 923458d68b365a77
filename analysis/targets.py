"""Turn whatever a user gives as the exact answer into a `Target`."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from ..models.errors import InputError
from ..models.exact import Exact, posterior_of
from ..models.pivots import marginal_pivot
from ..models.target import Axes, Axis, Pivot, Target, Values
from .draws import variable


@dataclass(frozen=True)
class Marginals:
    """Exact marginals. They say nothing of dependence, unless the user calls them independent."""

    laws: Mapping[str, Any]
    variables: Mapping[str, Axes]
    independent: bool
    unchecked: Mapping[str, str] = field(default_factory=dict)

    @property
    def scope(self) -> str:
        return "joint" if self.independent else "marginal"

    def __getitem__(self, name: str) -> Any:
        return self.laws[name]

    def pivots(self, draws: Values) -> Iterator[Pivot]:
        for name, law in self.laws.items():
            yield marginal_pivot(name, draws, law, self.variables, independent=self.independent)


def is_pymc_model(candidate: Any) -> bool:
    pymc = sys.modules.get("pymc")
    return pymc is not None and isinstance(candidate, pymc.Model)


def as_target(
    exact: Any, dataset: xr.Dataset | None, independent: bool, names: Mapping[str, str]
) -> Target:
    exact = posterior_of(exact)
    if is_pymc_model(exact):
        from .recognition import recognise

        return recognise(exact)
    if isinstance(exact, Mapping) and exact and dataset is not None:
        axes = {
            name: _axes(name, law, variable(dataset, name, names)) for name, law in exact.items()
        }
        return Marginals(dict(exact), axes, independent)
    if isinstance(exact, Exact) or (hasattr(exact, "pivots") and hasattr(exact, "scope")):
        return exact
    raise InputError(
        "the exact answer must be a posterior (call fit on a family), a PyMC model, or a dict of "
        f"scipy.stats laws by variable; got {type(exact).__name__}"
    )


def _axes(name: str, law: Any, draws: xr.DataArray) -> Axes:
    """A scalar law stands for every element of its variable."""
    if not hasattr(law, "cdf") or type(law).__module__.endswith("_multivariate"):
        raise InputError(
            f"the law of {name!r} must be univariate and have a cdf, as in scipy.stats"
        )
    try:
        shape = np.shape(law.cdf(0.5))
    except TypeError as error:
        raise InputError(f"the law of {name!r} needs its parameters, as in beta(5, 3)") from error
    if shape and shape != draws.shape[2:]:
        raise InputError(
            f"the law of {name!r} has shape {shape}, but each draw of it has shape "
            f"{draws.shape[2:]}"
        )
    return tuple(Axis(str(dim), draws[dim].to_numpy().tolist()) for dim in draws.dims[2:])
