"""Where a family declares its part of a PyMC model. This module imports PyMC."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm

from conjugauge.models.core.arrays import Array, as_table
from conjugauge.models.core.axes import Axes, shape_of
from conjugauge.models.core.statistics import Groups


@dataclass(frozen=True)
class Scope:
    """Names, shapes and dims for one family's part of the current model."""

    prefix: str
    tag: str
    """Sets this part's data and likelihood apart from those of the other parts."""
    axes: Mapping[str, Axes] = field(default_factory=dict)

    def variable(self, variable: str, name: str | None = None) -> dict[str, Any]:
        """The arguments that declare one of the family's variables, or another of its shape."""
        axes = self.axes[variable]
        dims = tuple(axis.name for axis in axes) or None
        return {"name": self.prefix + (name or variable), "shape": shape_of(axes), "dims": dims}

    def like(self, name: str, tensor: Any) -> dict[str, Any]:
        """The arguments that declare a sampled coordinate with the shape of an input."""
        if name in self.axes:
            return self.variable(name)
        return {"name": self.prefix + name, "shape": lengths(tensor)}

    def derived(self, variable: str, value: Any) -> Any:
        where = self.variable(variable)
        return pm.Deterministic(where["name"], value, dims=where["dims"])

    def prior(self, terms: Any) -> None:
        pm.Potential(f"{self.tag}_prior", terms.sum())

    def likelihood(self, terms: Any) -> None:
        pm.Potential(f"{self.tag}_likelihood", terms.sum())

    def observe(self, distribution: Any, observed: Array, weights: Array, suffix: str = "") -> None:
        name = f"{self.tag}_observed{suffix}"
        if (weights == 1).all():
            pm.modelcontext(None).register_rv(distribution, name, observed=observed)
        else:
            pm.Potential(name, weights * pm.logp(distribution, observed.astype(distribution.dtype)))

    def observe_cells(
        self, distribution: Any, rows: Array, groups: Groups, **parameters: Any
    ) -> None:
        """One observation for each cell that is not missing."""
        table = as_table(rows)
        row, column = np.nonzero(~np.isnan(table))
        own = {
            name: value.reshape((-1, table.shape[1]))[groups.index[row], column]
            for name, value in parameters.items()
        }
        self.observe(distribution.dist(**own), table[row, column], groups.weights[row])


def lengths(tensor: Any) -> tuple[Any, ...]:
    """Its shape: a number where that is fixed, and otherwise a symbol."""
    return tuple(tensor.shape[axis] if n is None else n for axis, n in enumerate(tensor.type.shape))
