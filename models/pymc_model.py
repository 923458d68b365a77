"""Assemble PyMC models from the families' priors and likelihoods. This module imports PyMC."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from .exact import Factor
from .family import as_table
from .labels import coordinate
from .statistics import Groups, Rows, dense
from .target import Array, Axes, shape_of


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
        return {"name": self.prefix + name, "shape": tensor.type.shape}

    def derived(self, variable: str, value: Any) -> Any:
        where = self.variable(variable)
        return pm.Deterministic(where["name"], value, dims=where["dims"])

    def prior(self, terms: Any) -> None:
        pm.Potential(f"{self.tag}_prior", terms.sum())

    def likelihood(self, terms: Any) -> None:
        pm.Potential(f"{self.tag}_likelihood", terms.sum())

    def observe(self, law: Any, observed: Array, weights: Array, suffix: str = "") -> None:
        name = f"{self.tag}_observed{suffix}"
        if (weights == 1).all():
            pm.modelcontext(None).register_rv(law, name, observed=observed)
        else:
            pm.Potential(name, weights * pm.logp(law, observed.astype(law.dtype)))

    def observe_cells(self, law: Any, rows: Array, groups: Groups, **parameters: Any) -> None:
        """One observation for each cell that is not a gap."""
        table = as_table(rows)
        row, column = np.nonzero(~np.isnan(table))
        own = {
            name: value.reshape((-1, table.shape[1]))[groups.index[row], column]
            for name, value in parameters.items()
        }
        self.observe(law.dist(**own), table[row, column], groups.weights[row])


def fast_model(factors: Sequence[Factor]) -> pm.Model:
    with _empty_model(factors) as model:
        for factor in factors:
            scope = _scope(factor)
            given, earlier = _as_data(scope, factor.inputs), len(model.free_RVs)
            factor.prior.declare(scope, given)
            coordinates = [_coordinate(model, variable) for variable in model.free_RVs[earlier:]]
            for variable, value in factor.prior.constrain(coordinates, given, pt).items():
                if factor.prefix + variable not in model.named_vars:
                    scope.derived(variable, value)
    return model


def row_model(observations: Iterable[tuple[Factor, Rows, Groups]]) -> pm.Model:
    observations = list(observations)
    with _empty_model([factor for factor, _, _ in observations]) as model:
        for factor, rows, groups in observations:
            factor.prior.declare_rows(_scope(factor), dense(rows), groups)
    return model


def _as_data(scope: Scope, inputs: Mapping[str, Any]) -> SimpleNamespace:
    given = dict(inputs)
    for name, value in inputs.items():
        if not isinstance(value, bool):
            data = pm.Data(f"{scope.tag}_{name}", np.array(value, dtype=float))
            given[name] = pt.specify_shape(data, np.shape(value)) if np.ndim(value) else data
    return SimpleNamespace(**given)


def _scope(factor: Factor) -> Scope:
    return Scope(factor.prefix, next(iter(factor.variables)), factor.axes)


def _empty_model(factors: Sequence[Factor]) -> pm.Model:
    every = (axis for factor in factors for axes in factor.axes.values() for axis in axes)
    return pm.Model(coords={axis.name: coordinate(axis.labels) for axis in every}, model=None)


def _coordinate(model: pm.Model, variable: Any) -> Any:
    transform = model.rvs_to_transforms[variable]
    return variable if transform is None else transform.forward(variable, *variable.owner.inputs)
