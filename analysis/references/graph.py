"""Run a PyTensor graph on batches of inputs with NumPy alone.

Compiling a model takes seconds, and recognition needs only a few hundred evaluations. Running the
graph here also lets one bad row give NaN without spoiling its batch, and lets a caller add noise
to each step to see how much of a result is rounding.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from math import prod
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor
from scipy.linalg import solve_triangular

from conjugauge.models.core.arrays import Array

type Point = dict[str, Array]
"""Values of the free variables, each with a leading batch axis (of length 1 if shared)."""

NOISE = 2.0**-47
"""Relative noise for one step: 64 times the largest error of one rounding."""
CHUNK_ELEMENTS = 2**17

MOVING = {
    "AdvancedSubtensor", "Alloc", "ExtractDiag", "Repeat", "Reshape", "SpecifyShape", "Split",
    "Subtensor", "TensorFromScalar", "ScalarFromTensor", "ViewOp", "DeepCopyOp",
}  # fmt: skip
"""Operations that only rearrange the elements of their first input."""
JOINING = {"Join", "MakeVector"}
INCREMENTING = {"IncSubtensor": Subtensor, "AdvancedIncSubtensor": AdvancedSubtensor}

_EXACT = {"Switch", "Second", "Cast", "Sign", "Identity", "DimShuffle", *MOVING, *JOINING}


def _clip(x: Array, low: Array, high: Array) -> Array:
    """Where the bounds cross, `np.clip` differs from PyTensor."""
    return np.where(x < low, low, np.minimum(x, high))


# PyTensor runs these in a Python loop over the elements.
_ELEMENTWISE: dict[str, Any] = {
    "Add": lambda *terms: reduce(np.add, terms),
    "Mul": lambda *factors: reduce(np.multiply, factors),
    "Second": lambda first, second: np.broadcast_arrays(first, second)[1],
    "Identity": lambda x: x,
    "Clip": _clip,
    "Softplus": lambda x: np.logaddexp(0, x),
    "Log1mexp": lambda x: np.where(x < -1, np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
}


def core_op(node: Apply) -> Any:
    if isinstance(node.op, Elemwise):
        return node.op.scalar_op
    return node.op.core_op if isinstance(node.op, Blockwise) else node.op


def op_name(node: Apply) -> str:
    return type(core_op(node)).__name__


def perform(node: Apply, inputs: Sequence[Any]) -> list[Any]:
    """Run one node on inputs that have no batch axis."""
    if isinstance(node.op, Blockwise):
        # Blockwise.perform would compile its core operation, so give it the Python one.
        node.op.prepare_node(node, None, None, impl="py")
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    node.op.perform(node, list(inputs), storage)
    return [cell[0] for cell in storage]


class NumpyGraph:
    """Every input and result has a leading batch axis, of the batch's length or of length 1."""

    def __init__(self, inputs: dict[str, Variable], outputs: Sequence[Variable]) -> None:
        self.outputs = list(outputs)
        self.nodes = list(toposort(self.outputs))
        used = {*self.outputs, *(variable for node in self.nodes for variable in node.inputs)}
        self.inputs = {name: variable for name, variable in inputs.items() if variable in used}
        self.constants: dict[Variable, Array] = {
            variable: np.asarray(variable.data)[None]
            for variable in used
            if isinstance(variable, Constant)
        }
        self.last_use = {variable: node for node in self.nodes for variable in node.inputs}
        for output in self.outputs:
            self.last_use.pop(output, None)
        self.widest = 0 if self.nodes else 1

    def chunks(self, rows: int) -> Iterator[slice]:
        """Batches small enough to stay in cache, once a first run has shown the sizes."""
        start = 0
        while start < rows:
            stop = min(rows, start + (CHUNK_ELEMENTS // self.widest + 1 if self.widest else 2))
            yield slice(start, stop)
            start = stop

    def on_rows(self, values: Point) -> list[Array]:
        """Each output for every row of `values`, a chunk at a time."""
        parts: list[list[Array]] = [[] for _ in self.outputs]
        for rows in self.chunks(max(map(len, values.values()))):
            for part, result in zip(parts, self(take(values, rows)), strict=True):
                part.append(np.broadcast_to(result, (rows.stop - rows.start, *result.shape[1:])))
        return [np.concatenate(part) for part in parts]

    def __call__(
        self,
        values: dict[str, Array],
        noise: np.random.Generator | None = None,
        zero_wins: bool = False,
    ) -> list[Array]:
        """With `zero_wins`, 0 * inf and 0 / 0 are 0, as the gradient of an unused branch needs."""
        known = dict(self.constants)
        for name, variable in self.inputs.items():
            known[variable] = _jitter(values[name].astype(variable.type.dtype, copy=False), noise)
        for node in self.nodes:
            inputs = [known[variable] for variable in node.inputs]
            for variable, result in zip(node.outputs, _run(node, inputs), strict=True):
                if zero_wins and op_name(node) in ("Mul", "TrueDiv"):
                    for factor in inputs if op_name(node) == "Mul" else inputs[:1]:
                        result = np.where(factor == 0, 0, result)
                result = result.astype(variable.type.dtype, copy=False)
                known[variable] = result if op_name(node) in _EXACT else _jitter(result, noise)
                if len(result) > 1:
                    self.widest = max(self.widest, result.size // len(result))
            for variable in node.inputs:
                if self.last_use.get(variable) is node:
                    known.pop(variable, None)
        return [known[output] for output in self.outputs]


def _jitter(values: Array, noise: np.random.Generator | None) -> Array:
    if noise is None or values.dtype.kind != "f":
        return values
    return values * (1 + NOISE * noise.uniform(-1, 1, values.shape))


def _run(node: Apply, inputs: list[Array]) -> list[Array]:
    op, name, first = node.op, op_name(node), inputs[0]
    rows = max(len(value) for value in inputs)
    rest_is_shared = all(len(value) == 1 for value in inputs[1:])
    if isinstance(op, Elemwise):
        if name in _ELEMENTWISE:
            dtype = node.outputs[0].type.dtype
            return [_ELEMENTWISE[name](*(value.astype(dtype, copy=False) for value in inputs))]
        return [np.asarray(result) for result in _elementwise(node, inputs)]
    if isinstance(op, DimShuffle):
        axes = [axis + 1 for axis in (*op.shuffle, *op.drop)]
        shape = [1 if axis == "x" else first.shape[axis + 1] for axis in op.new_order]
        return [first.transpose(0, *axes).reshape(rows, *shape)]
    if isinstance(op, CAReduce):
        summed = range(first.ndim - 1) if op.axis is None else op.axis
        first = first.astype(node.outputs[0].type.dtype, copy=False)
        return [op.ufunc.reduce(first, axis=tuple(axis + 1 for axis in summed))]
    if name == "Shape":
        return [np.array([first.shape[1:]], dtype=np.int64)]
    if name == "Dot":
        return [_matmul(*inputs)]
    if name == "MatrixInverse":
        return [np.linalg.inv(first)]
    if name == "Cholesky":
        return [np.linalg.cholesky(first, upper=not core_op(node).lower)]
    if name == "SolveTriangular" and not core_op(node).unit_diagonal:
        return [_solve_triangular(core_op(node), *inputs)]
    if rows > 1 and not isinstance(op, Blockwise):
        if name in MOVING and rest_is_shared:
            return _rearrange(node, inputs, moved=1)
        if name in JOINING:
            return _rearrange(node, inputs, moved=len(inputs))
        if name in INCREMENTING and all(len(value) == 1 for value in inputs[2:]):
            if op.set_instead_of_inc:
                return _rearrange(node, inputs, moved=2)
            if not getattr(op, "ignore_duplicates", False):
                return [_increment(node, inputs, rows)]
    results = [
        perform(node, [value[min(row, len(value) - 1), ...] for value in inputs])
        for row in range(rows)
    ]
    return [np.stack(column) for column in zip(*results, strict=True)]


def _elementwise(node: Apply, inputs: list[Array]) -> list[Array]:
    if op_name(node) == "Cast":
        return inputs
    # Elemwise.perform refuses to broadcast an axis that the graph lacks, such as the batch.
    if node.op.nfunc is None and node.op.ufunc is None:
        node.op.prepare_node(node, None, None, "py")
    function = node.op.nfunc or node.op.ufunc
    results = function(*inputs)
    return [results] if len(node.outputs) == 1 else list(results)


def _matmul(left: Array, right: Array) -> Array:
    """With one matrix for the whole batch, a single product is much faster than one a row."""
    if prod(right.shape[:-2]) == 1:
        product = left.reshape(-1, left.shape[-1]) @ right.reshape(right.shape[-2:])
        return product.reshape(*left.shape[:-1], right.shape[-1])
    if prod(left.shape[:-2]) == 1:
        return _matmul(right.mT, left.mT).mT
    return left @ right


def _solve_triangular(op: Any, matrix: Array, right: Array) -> Array:
    columns = right[..., None] if op.b_ndim == 1 else right
    if prod(matrix.shape[:-2]) == 1:
        stacked = columns.mT.reshape(-1, matrix.shape[-1]).T
        square = matrix.reshape(matrix.shape[-2:])
        solved = solve_triangular(square, stacked, lower=op.lower, check_finite=False)
        solved = solved.T.reshape(columns.mT.shape).mT
    else:
        solved = np.linalg.inv(np.tril(matrix) if op.lower else np.triu(matrix)) @ columns
    return solved[..., 0] if op.b_ndim == 1 else solved


def _rearrange(node: Apply, inputs: list[Array], moved: int) -> list[Array]:
    """Run the operation once on the elements' positions, then gather the whole batch."""
    rows = max(len(value) for value in inputs)
    positions, flat, count = [], [], 0
    for value in inputs[:moved]:
        size = prod(value.shape[1:])
        positions.append(np.arange(count, count + size).reshape(value.shape[1:]))
        flat.append(np.broadcast_to(value.reshape(len(value), size), (rows, size)))
        count += size
    if op_name(node) == "MakeVector":
        return [np.concatenate(flat, axis=1)]
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    if op_name(node) == "Join":
        storage[0][0] = np.concatenate(positions, axis=node.op.axis)
    else:
        node.op.perform(node, [*positions, *(value[0, ...] for value in inputs[moved:])], storage)
    source = flat[0] if moved == 1 else np.concatenate(flat, axis=1)
    return [np.take(source, np.asarray(cell[0], dtype=np.intp), axis=1) for cell in storage]


def _increment(node: Apply, inputs: list[Array], rows: int) -> Array:
    base, added, *indices = inputs
    size = prod(base.shape[1:])
    reading = INCREMENTING[op_name(node)](node.op.idx_list)
    storage: list[list[Any]] = [[None]]
    everywhere = np.arange(size).reshape(base.shape[1:])
    reading.perform(node, [everywhere, *(index[0, ...] for index in indices)], storage)
    positions = np.asarray(storage[0][0])
    padding = (1,) * (positions.ndim + 1 - added.ndim)
    added = added.reshape(len(added), *padding, *added.shape[1:])
    weights = np.broadcast_to(added, (rows, *positions.shape)).ravel()
    targets = (size * np.arange(rows)[:, None] + positions.ravel()).ravel()
    return base + np.bincount(targets, weights, rows * size).reshape(rows, *base.shape[1:])


def take(point: Point, rows: slice | Array) -> Point:
    return {name: value if len(value) == 1 else value[rows] for name, value in point.items()}
