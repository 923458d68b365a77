"""A Bambi model, in the variables that its `fit` reports.

Bambi samples the intercept of centred predictors, and standard normal offsets of group effects. It
reports the intercept of the predictors as they were given, and the effects themselves.
"""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from conjugauge.analysis.draws.alignment import aligned
from conjugauge.analysis.references.model import ModelGraphs, is_from_bambi
from conjugauge.models.core.arrays import Array, Values
from conjugauge.models.core.axes import Axes, over_chains
from conjugauge.models.core.errors import InputError

OFFSET = "_offset"


class BambiGraphs(ModelGraphs):
    def __init__(self, model: Any) -> None:
        from bambi.utils import get_aliased_name

        if not model.built:
            model.build()
        super().__init__(model.backend.model)
        offsets = [
            name for name in self.variables if name.removesuffix(OFFSET) in self.deterministics
        ]
        self._effects = {name: name.removesuffix(OFFSET) for name in offsets}
        self._centred: dict[str, tuple[list[str], Array]] = {}
        """For each intercept, its common terms and the means of their columns."""
        for built in model.backend.distributional_components.values():
            if built.design_matrix_without_intercept is not None:
                terms = [get_aliased_name(term) for term in built.component.common_terms.values()]
                means = built.design_matrix_without_intercept.mean(0)
                self._centred[get_aliased_name(built.component.intercept_term)] = terms, means

    @property
    def reported_variables(self) -> Mapping[str, Axes]:
        return {self._effects.get(name, name): axes for name, axes in self.variables.items()}

    def reported(self, values: Values) -> Values:
        found = {
            self._effects.get(name, name): self._value(self._effects.get(name, name), values)
            for name in self.variables
        }
        return found | {name: values[name] - self._shift(name, values) for name in self._centred}

    def unreported(self, values: Values) -> Values:
        free = {name: values[self._effects.get(name, name)] for name in self.variables}
        # With every offset at 1, each effect is its own SD.
        ones = free | {name: np.ones(free[name].shape) for name in self._effects}
        free |= {
            name: free[name] / self._value(effect, ones) for name, effect in self._effects.items()
        }
        return free | {name: free[name] + self._shift(name, free) for name in self._centred}

    def as_reported(self, trace: xr.DataTree, names: Mapping[str, str]) -> xr.DataTree:
        """A trace that came straight from a sampler has the free variables of the PyMC model."""
        dataset = trace["posterior"].to_dataset()
        if is_from_bambi(trace) or not {"inference_library", "sampler"} & set(dataset.attrs):
            return trace
        found = over_chains(self.reported, aligned(dataset, self.variables, names))
        changed = {
            names.get(name, name): (("chain", "draw", *(axis.name for axis in axes)), found[name])
            for name, axes in self.reported_variables.items()
            if name in (*self._centred, *self._effects.values())
        }
        trace = trace.copy()
        dataset = dataset.drop_vars([names.get(name, name) for name in self._effects])
        trace["posterior"] = dataset.assign(changed).assign_attrs(modeling_interface="bambi")
        return trace

    def _value(self, name: str, free: Values) -> Array:
        if name in free:
            return free[name]
        graph = self.deterministics[name]
        if isinstance(graph, str):
            raise InputError(f"Bambi's {name} is needed, but {graph}")
        return graph.on_rows(dict(free))[0]

    def _shift(self, intercept: str, free: Values) -> Array:
        (terms, means), shape = self._centred[intercept], free[intercept].shape
        coefficients = [
            self._value(term, free).reshape(shape[0], -1, prod(shape[1:])) for term in terms
        ]
        return (means @ np.concatenate(coefficients, axis=1)).reshape(shape)
