"""One family's fast model, written and compiled once for inputs of any length."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import graph_inputs, toposort

from conjugauge.analysis.sampling.programs import (
    Bound,
    Program,
    as_numba,
    fingerprint,
    flat,
    interpreted,
    rewritten,
)
from conjugauge.models.core.arrays import Array
from conjugauge.models.core.family import Family
from conjugauge.models.core.scope import Scope

type Form = tuple[tuple[str, bool | tuple[int | None, ...]], ...]
"""Each input's switch, or its axes: 1 for one that broadcasts, and None for any length."""


class FamilyModel:
    """The PyMC model of all pieces of one form."""

    def __init__(self, declare: Any, form: Form) -> None:
        # With no parent, or it would add its variables to a model that the user has open.
        with pm.Model(check_bounds=False, model=None) as model:
            shared = _declared(declare, form, "")
        self.coordinates = model.value_vars
        self.data = [own.type(own.name) for own in shared]
        self._model = model
        [self.logp] = self._of_data([model.logp()])

    def _of_data(self, graphs: list[Any]) -> list[Any]:
        """With inputs in place of the model's data, of which PyMC may have made copies."""
        named = {own.name: own for own in self.data}
        leaves = (leaf for leaf in graph_inputs(graphs) if leaf.name in named)
        return clone_replace(graphs, {leaf: named[leaf.name] for leaf in leaves})

    @cached_property
    def shapes(self) -> Any:
        model = self._model
        start = make_initial_point_expression(
            free_rvs=model.free_RVs,
            rvs_to_transforms=model.rvs_to_transforms,
            initval_strategies={},
            return_transformed=True,
        )
        return interpreted(self.data, self._of_data([x.shape for x in start]))

    @cached_property
    def log_density(self) -> Any:
        return interpreted([*self.coordinates, *self.data], self.logp)

    @cached_property
    def _fixed(self) -> list[Any]:
        """What the density computes from the data alone, and so need not at each step."""
        moving, known, fixed = set(self.coordinates), set(self.data), []
        for node in toposort([self.logp]):
            if not moving.isdisjoint(node.inputs):
                moving.update(node.outputs)
                fixed += [own for own in node.inputs if own.owner and own in known]
            elif not known.isdisjoint(node.inputs):
                known.update(node.outputs)
        return [own for own in dict.fromkeys(fixed) if getattr(own, "dtype", "") == "float64"]

    @cached_property
    def constants(self) -> Any:
        """From the data to what the program takes beside the coordinates."""
        return interpreted(self.data, [*self.data, *self._fixed])

    @cached_property
    def program(self) -> Program:
        given = {own: own.type() for own in self._fixed}
        inputs = [*self.coordinates, *self.data, *given.values()]
        logp = clone_replace(self.logp, given)

        def graph() -> Any:
            rewrites = ("canonicalize", "stabilize", "local_remove_check_parameter")
            value: Any = rewrite_graph(logp, include=rewrites)
            gradient: Any = pt.grad(value, self.coordinates)
            output = flat([value, *gradient])
            return as_numba(rewritten(inputs, output, check_bounds=False), cache=False)[0]

        return Program.of(inputs, len(self.coordinates), fingerprint(inputs, logp), graph)


_family_model = lru_cache(maxsize=64)(FamilyModel)


@dataclass(frozen=True)
class Piece:
    """The inputs of one family's fast model."""

    family: type[Family]
    inputs: Mapping[str, Any]

    @cached_property
    def form(self) -> Form:
        def axes(value: Any) -> tuple[int | None, ...]:
            # The inputs of an elementwise family are vectors of one length.
            return tuple(
                1 if n == 1 and not self.family.elementwise else None for n in np.shape(value)
            )

        return tuple((k, v if isinstance(v, bool) else axes(v)) for k, v in self.inputs.items())

    @cached_property
    def data(self) -> list[Array]:
        return [np.asarray(x, float) for x in self.inputs.values() if not isinstance(x, bool)]

    @property
    def model(self) -> FamilyModel:
        return _family_model(self.family.declare, self.form)

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        with np.errstate(all="ignore"):
            pairs = zip(self.model.coordinates, self.model.shapes(*self.data), strict=True)
        return {own.name: tuple(shape.tolist()) for own, shape in pairs}

    def compiled(self) -> Bound:
        start = [np.zeros(shape) for shape in self.shapes.values()]
        return self.model.program.bound(start, self.model.constants(*self.data))

    def log_density(self, coordinates: Sequence[Array]) -> Array:
        each = zip(*coordinates, strict=True)
        return np.array([self.model.log_density(*point, *self.data) for point in each])


def joint_model(pieces: Sequence[Piece]) -> pm.Model:
    """For PyMC's own samplers."""
    with pm.Model(check_bounds=False, model=None) as model:
        for number, piece in enumerate(pieces):
            _declared(piece.family.declare, piece.form, f"piece{number}_", piece.inputs)
    return model


def _declared(
    declare: Any, form: Form, prefix: str, values: Mapping[str, Any] | None = None
) -> list[Any]:
    """Add a family's variables to the current model, and return its data."""
    given: dict[str, Any] = dict(form)
    data = []
    for name, axes in form:
        if not isinstance(axes, bool):
            value = (
                np.ones([n or 2 for n in axes]) if values is None else np.array(values[name], float)
            )
            given[name] = pm.Data(f"{prefix}given_{name}", value, shape=axes)
            data.append(given[name])
    declare(Scope(prefix, f"{prefix}model"), SimpleNamespace(**given))
    return data
