"""What probes could miss, read from the graph: the support, and any step or narrow spike.

No finite set of probes can rule out a spike between two of them. But a spike needs an operation
that no recognised density has, and a step needs a comparison whose result changes.
"""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.logprob.transforms import IntervalTransform
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort

from conjugauge.analysis.recognition.density import (
    BlockDensity,
    Flattener,
    NotRecognised,
    Point,
    Term,
    take,
)
from conjugauge.analysis.recognition.graph import INCREMENTING, JOINING, MOVING, Program, op_name

# By name, since pymc.dims has classes of its own for the same transforms.
_SUPPORTS = {
    "LogTransform": "positive",
    "LogExpM1": "positive",
    "LogOddsTransform": "unit",
    "SimplexTransform": "simplex",
    "CholeskyCovTransform": "matrix",
}
_INTERVALS = {(-np.inf, np.inf): "real", (0, np.inf): "positive", (0, 1): "unit"}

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


def support(model: pm.Model, rv: Variable) -> str:
    """Where a sampler can put the variable. A transform narrows this without changing `logp`."""
    if not rv.dtype.startswith("float"):
        raise NotRecognised("it is discrete")
    if rv.dtype != "float64":
        raise NotRecognised(f"it is {rv.dtype}, too coarse to confirm a closed form")
    transform = model.rvs_to_transforms[rv] or transforms._default_transform(rv.owner.op, rv)
    if transform is None:
        return "real"
    if isinstance(transform, IntervalTransform):
        limits = [pt.as_tensor(limit) for limit in transform.get_a_and_b(rv.owner.inputs)[:2]]
        try:
            lower, upper = Flattener({})(limits)
        except NotRecognised:
            raise NotRecognised("its bounds depend on other variables") from None
        assert isinstance(lower, Constant) and isinstance(upper, Constant)
        for (low, high), name in _INTERVALS.items():
            if np.all(lower.data == low) and np.all(upper.data == high):
                return name
        raise NotRecognised(
            f"its prior is cut off at the bounds {lower.data.max():g} and {upper.data.min():g}"
        )
    kind = type(transform)
    if kind.__name__ not in _SUPPORTS or not kind.__module__.startswith("pymc."):
        raise NotRecognised(f"its transform ({kind.__name__}) constrains it")
    # pymc.dims can put the simplex along any axis.
    if hasattr(transform, "core_dim") and transform.core_dim != rv.type.dims[-1]:
        raise NotRecognised("it does not sum to 1 along its last axis")
    return _SUPPORTS[kind.__name__]


@dataclass(frozen=True)
class _Dependence:
    """How a node of the graph depends on the block."""

    shifted: bool = False
    folded: bool = False
    """Curved after a shift, like (x - c) ** 2, and so able to single out a narrow window."""
    logarithm: Apply | None = None
    """The one logarithm of which this is a linear function. Its exponential is only a power."""


def _follow(term: Term, sources: list[Variable]) -> list[Variable]:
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
        logarithms = {each.logarithm for each in read}
        logarithm = logarithms.pop() if len(logarithms) == 1 else None
        if name in _ORDERING | {"Sign", "Abs"}:
            if folded:
                raise NotRecognised(f"{term} tests it against a limit")
            conditions.append(node.outputs[0] if name in _ORDERING else node.inputs[0] < 0)
            if name != "Abs":
                continue
        curved = name in _CURVED or (
            name in _PRODUCTS and (len(read) > 1 or (name == "TrueDiv" and inputs[1] in state))
        )
        if name == "Pow" and inputs[1] in state:
            raise NotRecognised(f"{term} uses it as an exponent")
        if name == "Cast" and node.outputs[0].type.dtype != "float64":
            raise NotRecognised(f"{term} rounds it to {node.outputs[0].type.dtype}")
        if name in _LOGARITHMS:
            result = _Dependence(shifted, folded, node)
        elif curved or (name in _EXPONENTIALS and logarithm is not None):
            result = _Dependence(shifted, folded or shifted)
        elif name in _SUMS | _PRODUCTS | _LINEAR:
            result = _Dependence(shifted or name in _SUMS, folded, logarithm)
        else:
            raise NotRecognised(f"{term} passes it through {name}, as no conjugate density does")
        state.update(dict.fromkeys(node.outputs, result))
    return conditions


class Branches:
    """The conditions on which a block's density branches."""

    def __init__(self, density: BlockDensity) -> None:
        inputs = density.model.inputs
        sources = [inputs[name] for name in density.shapes]
        found = [(term, test) for term in density.terms for test in _follow(term, sources)]
        self.terms = [term for term, _ in found]
        self.program = Program(inputs, [condition for _, condition in found])

    def require_smooth(self, point: Point) -> None:
        """Refuse if any condition differs between the rows of `point`."""
        first = self.program(take(point, slice(1)))
        for rows in self.program.chunks(max(map(len, point.values()))):
            results = self.program(take(point, rows))
            for term, expected, result in zip(self.terms, first, results, strict=True):
                if np.any(result != expected):
                    raise NotRecognised(f"{term} has a limit, a step or a corner in its range")
