"""A model's log density and gradient on the unconstrained scale, compiled once by PyTensor."""

import timeit
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random.type import RandomType

from conjugauge.analysis.references.model import ONE_TURN, ModelGraphs, require_indices_in_range
from conjugauge.analysis.sampling.programs import compiled_at, flat
from conjugauge.models.core.arrays import Array, Values, laid_out
from conjugauge.models.numerics.threads import MOST_THREADS, in_threads

VALUES_PER_CHUNK = 2**20
ROWS_PER_CHUNK = 1024
LEAST_SHARED_SECONDS = 0.004
# In the log density.
ROUNDING_NOISE = 0.05
OUT_OF_DOMAIN = (ArithmeticError, AssertionError, IndexError, ValueError)


class NoReference(Exception):
    """No reference can be certified. The message gives the cause."""


class Hopeless(NoReference):
    """No other way of integrating could do better."""


@dataclass(frozen=True)
class Evaluated:
    """Each array has a row for each point."""

    value: Array
    """The log density with its Jacobian. Where it cannot be computed, it is -inf."""
    gradient: Array
    constrained: Array
    """The natural values of the variables that have a transform."""
    terms: Array
    """For a model with discrete variables, the log density of each element and observation."""


class LogDensity:
    """The variables lie end to end in one vector, with discrete ones as whole floats."""

    def __init__(self, graphs: ModelGraphs) -> None:
        self.graphs, model = graphs, graphs.model
        free = graphs.unconstrained(graphs.starts[0])
        self.shapes = {name: values.shape[1:] for name, values in free.items()}
        self.places = laid_out(self.shapes)
        self.size = sum(map(len, self.places.values()))
        self.transformed = [rv.name for rv in model.free_RVs if model.rvs_to_transforms[rv]]
        self.is_discrete = np.zeros(self.size, bool)
        for name in graphs.discrete:
            self.is_discrete[self.places[name]] = True
        self._natural_places = laid_out({name: graphs.shapes[name] for name in self.transformed})
        self.spent, self.budget = 0, np.inf
        self.advance: Callable[[int], Any] = lambda count: None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self._compile()

    def _compile(self) -> None:
        model = self.graphs.model
        values = [model.rvs_to_values[rv] for rv in model.free_RVs]
        natural = model.replace_rvs_by_values([model[name] for name in self.transformed])
        terms = model.logp(sum=False) if self.graphs.discrete else []
        first = self.graphs.unconstrained(self.graphs.starts[0]).values()
        start = [np.nan_to_num(x[0], posinf=0, neginf=0) for x in first]
        logp: Any = model.logp()
        require_indices_in_range(dict(zip(values, start, strict=True)), [logp])
        if angles := [model.rvs_to_values[model[name]] for name in self.graphs.angles]:
            turned = {own: ONE_TURN.backward(own) for own in angles}
            logp, *others = clone_replace([logp, *natural, *terms], turned)
            logp += sum(ONE_TURN.log_jac_det(own).sum() for own in angles)
            natural, terms = others[: len(natural)], others[len(natural) :]
        logp = rewrite_graph(logp, include=("canonicalize", "stabilize"))
        try:
            smooth = [value for value in values if value not in model.discrete_value_vars]
            found: Any = pt.grad(logp, smooth, disconnected_inputs="ignore") if smooth else []
            gradient = [
                found[smooth.index(value)] if value in smooth else pt.zeros(len(own))
                for value, own in zip(values, self.places.values(), strict=True)
            ]
            self.has_gradient = True
        except (NotImplementedError, pytensor.gradient.NullTypeGradError):
            gradient, self.has_gradient = [pt.zeros(self.size)], False

        coordinates = [pt.TensorType("float64", shape)() for shape in self.shapes.values()]
        replacements = {
            value: value.type.filter_variable(own.astype(value.dtype))
            for value, own in zip(values, coordinates, strict=True)
        }
        output = flat([logp, *gradient, *natural, *terms])
        for leaf in graph_inputs([output]):
            if isinstance(leaf.type, RandomType):
                raise Hopeless("the log density is itself random, as with minibatches")
            if isinstance(leaf, SharedVariable):
                replacements[leaf] = leaf.type.make_constant(leaf.get_value())
        self.compiled = compiled_at(
            dict(zip(coordinates, start, strict=True)),
            clone_replace(output, replacements),
            model.check_bounds,
        )
        # A user's own Python code may not be safe in threads.
        self._least_shared_rows = np.inf
        if not self.compiled.program.may_call_python:
            points = np.tile(np.concatenate(start, axis=None), (4, 1))
            seconds = min(timeit.repeat(lambda: self.compiled(points), number=1, repeat=2)) / 4
            self._least_shared_rows = max(LEAST_SHARED_SECONDS / seconds, MOST_THREADS)

    def pack(self, values: Values) -> Array:
        """Points from draws of the natural variables."""
        free = self.graphs.unconstrained(values)
        return np.hstack([x.reshape(len(x), -1) for x in free.values()], dtype=float)

    def natural(self, points: Array, constrained: Array | None = None) -> dict[str, Array]:
        """`constrained` is that of an earlier evaluation at these points."""
        if constrained is None:
            constrained = self(points).constrained if self.transformed else points[:, :0]
        values = {name: points[:, own] for name, own in self.places.items()}
        values |= {name: constrained[:, own] for name, own in self._natural_places.items()}
        return {
            name: x.reshape(len(x), *self.graphs.shapes[name]).astype(
                np.int64 if name in self.graphs.discrete else float
            )
            for name, x in values.items()
        }

    def name_at(self, place: int | np.integer) -> str:
        return next(name for name, own in self.places.items() if int(place) in own)

    def charge(self, evaluations: int) -> None:
        self.spent += evaluations
        if self.spent > self.budget:
            raise Hopeless(
                f"the search used up its budget of {self.budget:,} evaluations, which budget= "
                f"raises"
            )

    def __call__(self, points: Array) -> Evaluated:
        self.charge(len(points))
        table = np.full((len(points), self.compiled.width), np.nan)
        usable = np.flatnonzero(np.isfinite(points).all(1))

        def fill(rows: Array) -> None:
            try:
                table[rows] = self.compiled(points[rows])
            except OUT_OF_DOMAIN:
                for row in rows:
                    with suppress(*OUT_OF_DOMAIN):
                        table[row] = self.compiled(points[row])

        for start in range(0, len(usable), ROWS_PER_CHUNK):
            rows = usable[start : start + ROWS_PER_CHUNK]
            shares = MOST_THREADS if len(rows) >= self._least_shared_rows else 1
            in_threads(fill, np.array_split(rows, shares))
            self.advance(len(rows))
        ends = np.cumsum([1, self.size, sum(map(len, self._natural_places.values()))])
        value, *rest = np.split(table, ends, axis=1)
        return Evaluated(np.where(np.isfinite(value[:, 0]), value[:, 0], -np.inf), *rest)

    def is_stable(self, points: Array) -> Array:
        """Far out, huge terms can cancel to any value at all. It changes with the last digits."""
        nudges = np.where(self.is_discrete, 0, np.array([0, 4e-15, -4e-15, 9e-15])[:, None])
        values = self((points[:, None] * (1 + nudges)).reshape(-1, self.size)).value.reshape(-1, 4)
        return np.ptp(values, axis=1) < ROUNDING_NOISE

    def chunks(self, rows: int, per_row: int = 1) -> list[slice]:
        """Slices whose evaluations, `per_row` for each row, need little memory."""
        step = max(VALUES_PER_CHUNK // (self.compiled.width * per_row), 1)
        return [slice(start, start + step) for start in range(0, rows, step)]
