"""A model's Deterministics as `pm.sample` computes them.

NumPy runs a graph as it is written. PyTensor first rewrites what would overflow, as log(1 + e^x).
"""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.replace import clone_replace

from conjugauge.analysis.references.flatten import NotRecognised
from conjugauge.analysis.references.model import ModelGraphs, require_indices_in_range
from conjugauge.analysis.sampling.programs import compiled_at, flat
from conjugauge.models.core.arrays import Array, Values, laid_out


class CompiledDeterministics:
    def __init__(self, graphs: ModelGraphs, names: Iterable[str]) -> None:
        self.free, self.outputs = list(graphs.inputs), dict[str, Any]()
        for name in names:
            if isinstance(graph := graphs.deterministics[name], str):
                raise NotRecognised(graph)
            [self.outputs[name]] = graph.outputs
        floats = {name: pt.TensorType("float64", shape)() for name, shape in graphs.shapes.items()}
        # Lengths that are known stay out of the program, so that it serves other data too.
        lengths = [
            own.shape[axis]
            for own in self.outputs.values()
            for axis, length in enumerate(own.type.shape)
            if length is None
        ]
        output = clone_replace(
            flat([*self.outputs.values(), *lengths[::-1]]),
            {own: floats[name].astype(own.type.dtype) for name, own in graphs.inputs.items()},
        )
        start = {own: graphs.starts[0][name][0].astype(float) for name, own in floats.items()}
        require_indices_in_range(start, [output])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.compiled = compiled_at(start, output, graphs.model.check_bounds)

    def __call__(self, values: Values) -> dict[str, Array]:
        """From draws of the free variables, each (draw, ...)."""
        table = self.compiled(np.hstack([values[k].reshape(len(values[k]), -1) for k in self.free]))
        lengths = map(int, table[0, ::-1])
        shapes = {
            name: tuple(next(lengths) if n is None else n for n in own.type.shape)
            for name, own in self.outputs.items()
        }
        return {
            name: table[:, own.start : own.stop]
            .reshape(len(table), *shapes[name])
            .astype(self.outputs[name].dtype, copy=False)
            for name, own in laid_out(shapes).items()
        }
