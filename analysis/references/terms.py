"""A model's log density on the natural scale of its variables, term by term."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from conjugauge.analysis.references.flatten import Flattener
from conjugauge.analysis.references.graph import NumpyGraph, Point, take
from conjugauge.analysis.references.model import ModelGraphs
from conjugauge.models.core.arrays import Array, Values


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
    """The terms of a model, and a few points to start from."""

    def __init__(self, graphs: ModelGraphs) -> None:
        self.starts, self.shapes, self.inputs = graphs.starts, graphs.shapes, graphs.inputs
        kinds = dict.fromkeys(graphs.model.free_RVs, "prior")
        kinds |= dict.fromkeys(graphs.model.potentials, "Potential")
        self.terms = []
        for source, graph in graphs.log_densities():
            flatten = Flattener({})
            [value] = flatten([pt.sum(graph, dtype="float64")])
            used = set(ancestors([value, *flatten.checks]))
            reads = frozenset(name for name, variable in self.inputs.items() if variable in used)
            kind = kinds.get(source, "likelihood")
            self.terms.append(LogpTerm(str(source.name), kind, value, flatten.checks, reads))

    def terms_of(self, names: Sequence[str]) -> list[LogpTerm]:
        return [term for term in self.terms if not term.reads.isdisjoint(names)]

    def __call__(self, values: Values) -> Array:
        """The log density of each draw, with no Jacobian."""
        graph = NumpyGraph(self.inputs, Flattener({})([_total(self.terms)[1]]))
        with np.errstate(all="ignore"):
            return graph.on_rows(dict(values))[0]


def _total(terms: Sequence[LogpTerm]) -> tuple[Any, Any]:
    """The sum of the terms, and the same with -inf where a parameter is invalid."""
    total = pt.add(pt.constant(np.float64(0)), *(term.value for term in terms))
    checks = [pt.as_tensor(check).all() for term in terms for check in term.checks]
    return total, pt.switch(pt.stack([np.array(True), *checks]).all(), total, -np.inf)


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
        total, value = _total(self.terms)
        gradients: Any = pt.grad(
            total,
            [self.model.inputs[name] for name in self.shapes],
            disconnected_inputs="ignore",
            return_disconnected="zero",
        )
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
