"""What probes could miss, read from the graph: the support, and any step or narrow spike.

No finite set of probes can rule out a spike between two of them. But a spike needs an operation
that no recognised density has, and a step needs a comparison whose result changes.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import IntervalTransform
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors, toposort

from conjugauge.analysis.references.bounds import BOUNDS, SUPPORTS, bounds, transform_of
from conjugauge.analysis.references.flatten import NotRecognised
from conjugauge.analysis.references.graph import (
    INCREMENTING,
    JOINING,
    MOVING,
    NumpyGraph,
    Point,
    op_name,
    take,
)
from conjugauge.analysis.references.terms import BlockDensity, LogpTerm

_ORDERING = {"LT", "LE", "GT", "GE"}
_FLAT = {"EQ", "NEQ", "IsNan", "IsInf", "Shape", "Shape_i"}
_LOGARITHMS = {"Log", "Log1p", "Log2", "Log10"}
_EXPONENTIALS = {"Exp", "Sigmoid", "Softplus"}
_SUMS = {"Add", "Sub", "Sum", "CumOp", *INCREMENTING}
_PRODUCTS = {"Mul", "TrueDiv", "Dot"}
_LINEAR = {"Neg", "Abs", "Switch", "Second", "Identity", "Cast", "DimShuffle", *MOVING, *JOINING}
_CURVED = {
    "Pow", "Sqr", "Sqrt", "Reciprocal", "Prod", "Cholesky", "CholeskySolve", "Solve",
    "SolveTriangular", "MatrixInverse", "Det", "SLogDet",
}  # fmt: skip


def support(model: pm.Model, rv: Any) -> str:
    """Where a sampler can put the variable. A transform narrows this without changing `logp`."""
    if not rv.dtype.startswith("float"):
        raise NotRecognised("it is discrete")
    if rv.dtype != "float64":
        raise NotRecognised(f"it is {rv.dtype}, too coarse to confirm a closed form")
    transform = transform_of(model, rv)
    if transform is None:
        return "real"
    if isinstance(transform, IntervalTransform):
        limits = map(pt.as_tensor, transform.get_a_and_b(rv.owner.inputs)[:2])
        if not set(model.basic_RVs).isdisjoint(ancestors(limits)):
            raise NotRecognised("its bounds depend on other variables")
        lower, upper = bounds(model, rv)
        for name, (low, high) in BOUNDS.items():
            if np.all(lower == low) and np.all(upper == high):
                return name
        raise NotRecognised(
            f"its prior is cut off at the bounds {lower.max():g} and {upper.min():g}"
        )
    kind = type(transform)
    if kind.__name__ not in SUPPORTS or not kind.__module__.startswith("pymc."):
        raise NotRecognised(f"its transform ({kind.__name__}) constrains it")
    # pymc.dims can put the simplex along any axis.
    if hasattr(transform, "core_dim") and transform.core_dim != rv.type.dims[-1]:
        raise NotRecognised("it does not sum to 1 along its last axis")
    return SUPPORTS[kind.__name__]


@dataclass(frozen=True)
class _Dependence:
    """How a node of the graph depends on the block."""

    shifted: bool = False
    folded: bool = False
    """Curved after a shift, like (x - c) ** 2, and so able to single out a narrow window."""
    lifted: bool = False
    """Shifted again after folding, like 1 + (x - c) ** 2. Its reciprocal can be a spike."""
    logarithm: Apply | None = None
    """The one logarithm of which this is a linear function. Its exponential is only a power."""


def _follow(term: LogpTerm, sources: list[Variable]) -> list[Variable]:
    """The conditions in a term that depend on `sources`. Refuses what could hide a spike."""
    state = dict.fromkeys(sources, _Dependence())
    conditions = []
    for node in toposort([term.value]):
        name = op_name(node)
        inputs = node.inputs[1:] if name == "Second" else node.inputs
        read = [state[variable] for variable in inputs if variable in state]
        if not read or name in _FLAT:
            continue
        shifted = any(each.shifted for each in read)
        folded = any(each.folded for each in read)
        lifted = any(each.lifted for each in read)
        logarithms = {each.logarithm for each in read}
        logarithm = logarithms.pop() if len(logarithms) == 1 else None
        if name in _ORDERING | {"Sign", "Abs"}:
            if folded:
                raise NotRecognised(f"{term} tests it against a limit")
            conditions.append(node.outputs[0] if name in _ORDERING else pt.lt(node.inputs[0], 0))
            if name != "Abs":
                continue
        curved = name in _CURVED or (
            name in _PRODUCTS and (len(read) > 1 or (name == "TrueDiv" and inputs[1] in state))
        )
        if name == "Pow" and inputs[1] in state:
            raise NotRecognised(f"{term} uses it as an exponent")
        divisor = _divisor(node)
        if divisor in state and state[divisor].lifted:
            raise NotRecognised(f"{term} divides by a curve in it, as no conjugate density does")
        if name == "Cast" and node.outputs[0].type.dtype != "float64":
            raise NotRecognised(f"{term} rounds it to {node.outputs[0].type.dtype}")
        if name in _LOGARITHMS:
            result = _Dependence(shifted, folded, lifted, node)
        elif curved or (name in _EXPONENTIALS and logarithm is not None):
            result = _Dependence(shifted, folded or shifted, lifted)
        elif name in _SUMS | _PRODUCTS | _LINEAR:
            adds = name in _SUMS
            result = _Dependence(shifted or adds, folded, lifted or (folded and adds), logarithm)
        else:
            raise NotRecognised(f"{term} passes it through {name}, as no conjugate density does")
        state.update(dict.fromkeys(node.outputs, result))
    return conditions


def _divisor(node: Apply) -> Any:
    name, last = op_name(node), node.inputs[-1]
    if name == "Pow":
        return None if isinstance(last, Constant) and np.all(last.data >= 0) else node.inputs[0]
    return last if name in ("TrueDiv", "Reciprocal") else None


class Branches:
    """The conditions on which a block's density branches."""

    def __init__(self, density: BlockDensity) -> None:
        inputs = density.model.inputs
        sources = [inputs[name] for name in density.shapes]
        found = [(term, test) for term in density.terms for test in _follow(term, sources)]
        self.terms = [term for term, _ in found]
        self.program = NumpyGraph(inputs, [condition for _, condition in found])

    def require_smooth(self, point: Point) -> None:
        """Refuse if any condition differs between the rows of `point`."""
        first = self.program(take(point, slice(1)))
        for rows in self.program.chunks(max(map(len, point.values()))):
            results = self.program(take(point, rows))
            for term, expected, result in zip(self.terms, first, results, strict=True):
                if np.any(result != expected):
                    raise NotRecognised(f"{term} has a limit, a step or a corner in its range")
