"""A user's PyMC model as functions of its variables' natural values. Nothing here compiles."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import joblib
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from pymc.initial_point import make_initial_point_fn
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.transforms import CircularTransform, IntervalTransform
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
)
from pytensor.xtensor.type import XTensorType, as_xtensor

from conjugauge.analysis.references.flatten import Flattener, NotRecognised, without_dims
from conjugauge.analysis.references.graph import NumpyGraph, Point
from conjugauge.analysis.sampling.programs import interpreted
from conjugauge.models.core.arrays import Array, Values
from conjugauge.models.core.axes import Axes, Axis
from conjugauge.models.core.errors import InputError

STARTS = 8
INDEXING = (Subtensor, AdvancedSubtensor, IncSubtensor, AdvancedIncSubtensor)
# PyMC lets an angle run over the whole line, where its density repeats and has no integral.
ONE_TURN = IntervalTransform(lambda *_: (pt.constant(-np.pi), pt.constant(np.pi)))
AS_WRITTEN = (
    "This shows whether the draws match the model as written, not that the model is the one "
    "intended."
)


class ModelGraphs:
    """It keeps the model's data as they are now, so that a later `set_data` changes nothing."""

    def __init__(self, model: pm.Model) -> None:
        if not model.free_RVs:
            raise InputError("the model has no free variables, so there are no draws to check")
        self.model = model
        self.discrete = [rv.name for rv in model.free_RVs if not rv.dtype.startswith("float")]
        self.draw_start = start_function(
            model,
            jitter_rvs={rv for rv in model.free_RVs if rv.name not in self.discrete},
            return_transformed=False,
        )
        with naming_a_bad_index(), np.errstate(all="ignore"):
            self.starts: list[Point] = [
                {name: np.asarray(value)[None] for name, value in self.draw_start(seed).items()}
                for seed in np.random.default_rng(0).integers(2**30, size=STARTS)
            ]
        self.shapes = {rv.name: self.starts[0][rv.name].shape[1:] for rv in model.free_RVs}
        if all(0 in shape for shape in self.shapes.values()):
            raise InputError("the free variables have no elements, so there are no draws to check")
        self.variables = {name: self.axes(name, shape) for name, shape in self.shapes.items()}
        self.inputs: dict[str, Variable] = {
            rv.name: pt.TensorType(rv.dtype, self.shapes[rv.name])(rv.name) for rv in model.free_RVs
        }
        self._stand_ins = {rv: rv.type(rv.name) for rv in model.free_RVs}
        self.angles = [
            rv.name
            for rv in model.free_RVs
            if isinstance(model.rvs_to_transforms[rv], CircularTransform)
        ]
        self._first_state = self._state()
        self.deterministics: dict[str, NumpyGraph | str] = {}
        """Each one's graph, or why it has none."""
        for variable in model.deterministics:
            try:
                self.deterministics[variable.name] = self._graph([variable])
            except Exception as error:
                self.deterministics[variable.name] = cause_of(error)
        self._forward = self._graph([self._transformed(rv) for rv in model.free_RVs])

    @cached_property
    def initial_point(self) -> Point:
        """With no jitter."""
        start = start_function(self.model, return_transformed=False)(0)
        return {name: np.asarray(value)[None] for name, value in start.items()}

    def axes(self, name: str, shape: tuple[int, ...]) -> Axes:
        dims = self.model.named_vars_to_dims.get(name) or (None,) * len(shape)
        return tuple(
            Axis(dim or f"{name}_dim_{position}", self.model.coords.get(dim) or range(length))
            for position, (dim, length) in enumerate(zip(dims, shape, strict=False))
        )

    # A front end such as Bambi may report other variables than the model's own free ones.

    @property
    def reported_variables(self) -> Mapping[str, Axes]:
        return self.variables

    def reported(self, values: Values) -> Values:
        """From draws of the free variables, each (draw, ...)."""
        return values

    def unreported(self, values: Values) -> Values:
        return values

    def as_reported(self, trace: xr.DataTree, names: Mapping[str, str]) -> xr.DataTree:
        if is_from_bambi(trace) and "__obs__" in self.model.coords:
            raise InputError(
                "this trace is from Bambi's fit, which uncentres the intercept and drops the "
                "offsets of group effects; give the Bambi model itself, not its backend.model"
            )
        return trace

    @property
    def has_changed(self) -> bool:
        """Whether the model has other data or terms than these graphs."""
        return self._state() != self._first_state

    def _state(self) -> tuple[list[Variable], str | None]:
        model = self.model
        terms = model.basic_RVs + model.potentials
        data = [
            leaf.get_value(borrow=True)
            for leaf in graph_inputs([*terms, *model.rvs_to_values.values(), *model.data_vars])
            if isinstance(leaf, SharedVariable) and not isinstance(leaf.type, RandomType)
        ]
        return terms, joblib.hash(data)

    def log_densities(self) -> Iterator[tuple[Variable, Variable]]:
        """Each variable and Potential, with its log density as a function of `inputs`."""
        model, values = self.model, {**self.model.rvs_to_values, **self._stand_ins}
        graphs = transformed_conditional_logp(
            model.basic_RVs, rvs_to_values=values, rvs_to_transforms=dict.fromkeys(values)
        ) + replace_rvs_by_values(model.potentials, rvs_to_values=values)
        return zip(model.basic_RVs + model.potentials, map(self._of_inputs, graphs), strict=True)

    def log_prior(self, name: str, values: Values) -> Array:
        """Of each element of one variable, given its parents."""
        [prior] = (graph for source, graph in self.log_densities() if source.name == name)
        with np.errstate(all="ignore"):
            return NumpyGraph(self.inputs, Flattener({})([prior])).on_rows(dict(values))[0]

    def unconstrained(self, values: Values) -> dict[str, Array]:
        """Draws as the sampler sees them. One that a transform rules out has NaN in it."""
        with np.errstate(all="ignore"):
            return dict(zip(self.shapes, self._forward.on_rows(dict(values)), strict=True))

    def _transformed(self, rv: Any) -> Variable:
        transform = ONE_TURN if rv.name in self.angles else self.model.rvs_to_transforms[rv]
        return rv if transform is None else transform.forward(rv, *rv.owner.inputs)

    def _graph(self, outputs: Sequence[Variable]) -> NumpyGraph:
        values = {**self.model.rvs_to_values, **self._stand_ins}
        graphs = replace_rvs_by_values(list(outputs), rvs_to_values=values)
        return NumpyGraph(self.inputs, Flattener({})([self._of_inputs(own) for own in graphs]))

    def _of_inputs(self, graph: Variable) -> Variable:
        natural = {
            stand_in: as_xtensor(self.inputs[rv.name], dims=rv.type.dims)
            if isinstance(rv.type, XTensorType)
            else self.inputs[rv.name]
            for rv, stand_in in self._stand_ins.items()
        }
        return without_dims(clone_replace(graph, natural, rebuild_strict=False))


def start_function(model: pm.Model, **options: Any) -> Any:
    """PyMC's, which would otherwise call the C compiler for some distributions."""
    with pytensor.config.change_flags(cxx=""):
        return make_initial_point_fn(model=model, **options)


@contextmanager
def naming_a_bad_index() -> Iterator[None]:
    try:
        yield
    except IndexError as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"in the model, {cause}; indices start at 0") from error


def require_indices_in_range(start: Mapping[Variable, Any], outputs: Sequence[Variable]) -> None:
    """Compiled code checks no index, and would use whatever lies past the array."""
    indexed = [x for x in ancestors(outputs) if x.owner and isinstance(x.owner.op, INDEXING)]
    with naming_a_bad_index(), np.errstate(all="ignore"):
        try:
            interpreted(list(start), indexed)(*start.values())
        except IndexError:
            raise
        except Exception:
            # Some operations have only compiled code.
            return


def cause_of(error: Exception) -> str:
    """A model may hold any code at all, so failing to run it is one more reason for no answer."""
    if isinstance(error, NotRecognised):
        return str(error)
    summary = str(error).partition("\n")[0]
    return f"it could not be evaluated ({type(error).__name__}: {summary})"


def is_from_bambi(trace: xr.DataTree) -> bool:
    return trace["posterior"].attrs.get("modeling_interface") == "bambi"
