"""Assemble PyMC models from the families' priors and likelihoods. This module imports PyMC."""

from collections.abc import Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from conjugauge.models.core.arrays import Rows, dense
from conjugauge.models.core.factor import Factor
from conjugauge.models.core.labels import coordinate
from conjugauge.models.core.scope import Scope
from conjugauge.models.core.statistics import Groups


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
