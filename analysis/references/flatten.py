"""Rebuild a PyTensor graph in the plain form that `NumpyGraph` runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.random.type import RandomType
from pytensor.xtensor.type import XTensorType

from conjugauge.analysis.references.graph import core_op, op_name, perform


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


def without_dims(graph: Any) -> Any:
    """A `pymc.dims` graph as an ordinary one."""
    if not any(isinstance(variable.type, XTensorType) for variable in ancestors([graph])):
        return graph
    values = graph.values if isinstance(graph.type, XTensorType) else graph
    return rewrite_graph(values, include=("lower_xtensor",))


class NotRecognised(Exception):
    """A variable has no closed form. The message says why, for the user."""
