"""A model's log density on the natural scale of its variables, term by term."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_fn
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.replace import clone_replace, vectorize_graph
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.random.type import RandomType
from pytensor.xtensor.type import XTensorType, as_xtensor

from conjugauge.analysis.references.graph import NumpyGraph, core_op, op_name, perform
from conjugauge.models.core.arrays import Array

type Point = dict[str, Array]
"""Values of the free variables, each with a leading batch axis (of length 1 if shared)."""


class NotRecognised(Exception):
    """A variable has no exact answer. The message says why, for the user."""


class Flattener:
    """Rebuilds graphs with data folded in, inner graphs inlined and parameter checks set aside."""

    def __init__(self, replacements: dict[Variable, Variable]) -> None:
        self.new = dict(replacements)
        self.built: dict[tuple[Any, ...], list[Variable]] = {}
        self.checks: list[Variable] = []

    def __call__(self, outputs: Sequence[Variable]) -> list[Variable]:
        return self._rebuild(outputs, self.new)

    def _rebuild(self, outputs: Sequence[Variable], new: dict[Variable, Variable]) -> list[Any]:
        for node in toposort(outputs, blockers=list(new)):
            inputs = [self._leaf(variable, new) for variable in node.inputs]
            new.update(zip(node.outputs, self._apply(node, inputs), strict=True))
        return [self._leaf(output, new) for output in outputs]

    @staticmethod
    def _leaf(variable: Variable, new: dict[Variable, Variable]) -> Variable:
        if variable not in new:
            if isinstance(variable.type, RandomType):
                raise NotRecognised("the log density is itself random, as with minibatches")
            if isinstance(variable, SharedVariable):
                new[variable] = _constant(variable, variable.get_value())
            elif isinstance(variable, pt.TensorConstant) and None in variable.type.shape:
                new[variable] = _constant(variable, variable.data)
            else:
                new[variable] = variable
        return new[variable]

    def _apply(self, node: Apply, inputs: list[Any]) -> list[Variable]:
        name, first = op_name(node), inputs[0] if inputs else None
        op = core_op(node)
        if isinstance(op, OpFromGraph):
            inner = dict(zip(op.inner_inputs, inputs, strict=True))
            if op is node.op:
                return self._rebuild(op.inner_outputs, inner)
            done = {variable: variable for variable in inputs}
            return self._rebuild(_batched(op, inner), done)
        if isinstance(node.op, CheckAndRaise):
            self.checks.extend(inputs[1:])
            return inputs[:1]
        if name == "Shape" and None not in inputs[0].type.shape:
            return [pt.constant(np.array(inputs[0].type.shape, dtype=np.int64))]
        if name == "Log1mexp" and inputs[0].owner and op_name(inputs[0].owner) == name:
            # PyMC writes an exponential's log survival this way, which underflows in the tail.
            return inputs[0].owner.inputs
        if (
            name == "Alloc"
            and inputs[0].type == node.op.make_node(*inputs).outputs[0].type
            and None not in inputs[0].type.shape
        ):
            return inputs[:1]
        key = (node.op, *inputs)
        if key in self.built:
            return self.built[key]
        rebuilt = node.op.make_node(*inputs)
        results = list(rebuilt.outputs)
        if all(isinstance(variable, Constant) for variable in inputs):
            values = perform(rebuilt, [variable.data for variable in inputs])
            results = list(map(_constant, results, values))
        elif name == "Switch" and isinstance(first, Constant):
            # A branch that no row takes is no part of the density, whatever it holds.
            chosen: Any = inputs[1] if first.data.all() else None if first.data.any() else inputs[2]
            result = rebuilt.outputs[0].type
            if chosen is not None and None not in result.shape:
                if chosen.type.shape != result.shape:
                    chosen = pt.alloc(chosen, *result.shape)
                results = [chosen.astype(result.dtype)]
        self.built[key] = results
        return results


def _batched(op: Any, inputs: dict[Variable, Any]) -> Sequence[Variable]:
    """The inner graph of `op`, for inputs that have extra leading axes."""
    if type(op).__name__ == "AllocDiag" and (op.offset, op.axis1, op.axis2) == (0, 0, 1):
        [(inner, entries)] = inputs.items()
        if inner.type.ndim == 1:
            # Common in gradients, and its inner graph would run in a Python loop.
            return [pt.switch(pt.eye(entries.shape[-1], dtype="bool"), entries[..., None], 0)]
    return vectorize_graph(op.inner_outputs, inputs)


def _constant(like: Variable, value: Any) -> Variable:
    if isinstance(like.type, pt.TensorType):
        return pt.constant(np.asarray(value, dtype=like.type.dtype), dtype=like.type.dtype)
    return like.type.make_constant(value)


@dataclass(frozen=True)
class LogpTerm:
    """One prior, likelihood or Potential."""

    name: str
    kind: str
    """One of "prior", "likelihood" and "Potential"."""
    value: Variable
    checks: list[Variable]
    """Conditions on the parameters. Where one fails, the density is zero."""
    reads: frozenset[str]

    def __str__(self) -> str:
        return f"the {self.kind} {'' if self.kind == 'Potential' else 'of '}{self.name!r}"


class ModelDensity:
    """The terms of a model, with its data as they are now, and a few points to start from."""

    def __init__(self, model: pm.Model, rng: np.random.Generator) -> None:
        draw_start = make_initial_point_fn(
            model=model,
            jitter_rvs=set(_continuous(model)),
            return_transformed=False,
        )
        self.starts: list[Point] = [
            {name: np.asarray(value)[None] for name, value in draw_start(seed).items()}
            for seed in rng.integers(2**30, size=8)
        ]
        self.shapes = {rv.name: self.starts[0][rv.name].shape[1:] for rv in model.free_RVs}
        self.inputs: dict[str, Variable] = {
            rv.name: pt.tensor(rv.name, dtype=rv.dtype, shape=self.shapes[rv.name])
            for rv in model.free_RVs
        }
        stand_ins = {rv: rv.type(rv.name) for rv in model.free_RVs}
        natural = {
            stand_in: as_xtensor(self.inputs[rv.name], dims=rv.type.dims)
            if isinstance(rv.type, XTensorType)
            else self.inputs[rv.name]
            for rv, stand_in in stand_ins.items()
        }
        values = {**model.rvs_to_values, **stand_ins}
        graphs = transformed_conditional_logp(
            model.basic_RVs, rvs_to_values=values, rvs_to_transforms=dict.fromkeys(values)
        ) + replace_rvs_by_values(model.potentials, rvs_to_values=values)
        kinds = dict.fromkeys(model.free_RVs, "prior") | dict.fromkeys(
            model.potentials, "Potential"
        )
        self.terms = []
        for source, graph in zip(model.basic_RVs + model.potentials, graphs, strict=True):
            flatten = Flattener({})
            [value] = flatten(
                [
                    _without_dims(clone_replace(graph, natural, rebuild_strict=False)).sum(
                        dtype="float64"
                    )
                ]
            )
            used = set(ancestors([value, *flatten.checks]))
            reads = frozenset(name for name, variable in self.inputs.items() if variable in used)
            kind = kinds.get(source, "likelihood")
            self.terms.append(LogpTerm(source.name, kind, value, flatten.checks, reads))

    def terms_of(self, names: Sequence[str]) -> list[LogpTerm]:
        return [term for term in self.terms if not term.reads.isdisjoint(names)]


def _without_dims(graph: Any) -> Any:
    """A `pymc.dims` graph as an ordinary one."""
    if not any(isinstance(variable.type, XTensorType) for variable in ancestors([graph])):
        return graph
    values = graph.values if isinstance(graph.type, XTensorType) else graph
    return rewrite_graph(values, include=("lower_xtensor",))


def _continuous(model: pm.Model) -> list[Variable]:
    return [rv for rv in model.free_RVs if rv.dtype.startswith("float")]


class BlockDensity:
    """The terms that involve some variables, and their gradient in those variables.

    The variables are laid end to end as one flat vector `x`.
    """

    def __init__(self, model: ModelDensity, names: Sequence[str]) -> None:
        self.model = model
        self.shapes = {name: model.shapes[name] for name in names}
        self.size = sum(map(prod, self.shapes.values()))
        self.terms = model.terms_of(names)
        self.given = {name for term in self.terms for name in term.reads} - set(names)

    @cached_property
    def program(self) -> NumpyGraph:
        total = pt.add(pt.constant(np.float64(0)), *(term.value for term in self.terms))
        gradients: Any = pt.grad(
            total,
            [self.model.inputs[name] for name in self.shapes],
            disconnected_inputs="ignore",
            return_disconnected="zero",
        )
        checks = [pt.as_tensor(check).all() for term in self.terms for check in term.checks]
        value = pt.switch(pt.stack([np.array(True), *checks]).all(), total, -np.inf)
        return NumpyGraph(self.model.inputs, Flattener({})([value, *gradients]))

    def pack(self, point: Point) -> Array:
        parts = [np.asarray(point[name], dtype=float) for name in self.shapes]
        return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)

    def split(self, x: Array) -> Point:
        """Each variable's columns of `x`, still flat."""
        stops = np.cumsum([prod(shape) for shape in self.shapes.values()])
        return dict(zip(self.shapes, np.split(x, stops[:-1], axis=-1), strict=True))

    def unpack(self, x: Array) -> Point:
        return {name: part.reshape(-1, *self.shapes[name]) for name, part in self.split(x).items()}

    def evaluate(self, point: Point, noise: np.random.Generator | None) -> Array:
        """The value and then the gradient in each row; NaN in a row that cannot be evaluated."""
        rows = max(map(len, point.values()))
        table = np.full((rows, 1 + self.size), np.nan)
        try:
            results = self.program(point, noise)
            if any(np.isnan(part).any() for part in results[1:]):
                results = self.program(point, noise, zero_wins=True)
        except (np.linalg.LinAlgError, IndexError, ValueError):
            if rows > 1:
                for half in (slice(rows // 2), slice(rows // 2, None)):
                    table[half] = self.evaluate(take(point, half), noise)
            return table
        columns = [part.reshape(len(part), -1) for part in results]
        return np.hstack([np.broadcast_to(part, (rows, part.shape[1])) for part in columns])


def take(point: Point, rows: slice | Array) -> Point:
    return {name: value if len(value) == 1 else value[rows] for name, value in point.items()}


@dataclass(frozen=True)
class Conditional:
    """A block's density with the other variables held at a batch of points."""

    density: BlockDensity
    point: Point
    noise: np.random.Generator | None = None

    @property
    def x(self) -> Array:
        """The block's own values at those points, with shape (batch, size)."""
        return self.density.pack(self.point)

    def __getitem__(self, rows: slice | Array) -> "Conditional":
        return replace(self, point=take(self.point, rows))

    def __call__(self, x: Array) -> tuple[Array, Array]:
        """The value and gradient at `x`, of shape (probe, batch, size) or broadcasting to it."""
        batch = max(map(len, self.point.values()))
        x = np.broadcast_to(x, (len(x), batch, self.density.size))
        flat = x.reshape(-1, self.density.size)
        given = {name: self.point[name] for name in self.density.given}
        table = np.empty((len(flat), 1 + self.density.size))
        for rows in self.density.program.chunks(len(flat)):
            others = take(given, np.arange(rows.start, rows.stop) % batch)
            table[rows] = self.density.evaluate(
                others | self.density.unpack(flat[rows]), self.noise
            )
        return table[:, 0].reshape(x.shape[:2]), table[:, 1:].reshape(x.shape)
