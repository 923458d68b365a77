"""A PyTensor graph as machine code that takes arrays of any length, and is kept on disk.

nutpie compiles a wrapper around each model, which takes seconds and is never kept. A program is
compiled once and called through its address, by the sampler and by NumPy code alike.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from math import isfinite
from pathlib import Path
from typing import Any, TypeGuard

import numba
import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.aliasing import add_supervisor_to_fgraph
from pytensor.compile.io import In
from pytensor.compile.mode import get_mode
from pytensor.compile.ops import FromFunctionOp
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.variable import TensorConstant

from conjugauge.analysis.sampling import addresses
from conjugauge.analysis.sampling.cache_folder import PROGRAMS
from conjugauge.analysis.sampling.samplers import repeatable
from conjugauge.models.core.arrays import Array
from conjugauge.models.numerics.code_cache import CodeCache, cached_jit, digest

MOST_AXES = 4
LIBRARIES = ("pymc", "pytensor")
SOURCE = """
def {name}(count, points, layout, results):
    layout = carray(pointer(layout), {length}, np.int64)
    size, width = layout[0], layout[1]
    for row in range(count):
        point = points + 8 * size * row
        (values,) = graph({arrays})
        if width < 0:
            layout[1] = len(values)
            return
        if len(values) != width:
            raise ValueError("the log density has another shape than it had at the start")
        result = carray(pointer(results + 8 * width * row), width, np.float64)
        for i in range(width):
            result[i] = values[i]
"""

_programs: dict[str, "Program"] = {}


class Program:
    """Its inputs are coordinates, which lie end to end in a point, and then data.

    It has one vector as output. `graph` gives the compiled graph, and runs only if `key` is new.
    """

    def __init__(
        self, inputs: Sequence[Variable], coordinates: int, key: str | None, graph: Callable
    ) -> None:
        arrays, place = [], 2
        for number, variable in enumerate(inputs):
            address = f"{'point + ' * (number < coordinates)}layout[{place}]"
            shape = "".join(f"layout[{place + 1 + axis}], " for axis in range(variable.type.ndim))
            arrays.append(
                f"carray(pointer({address}), ({shape}), np.dtype('{variable.type.dtype}'))"
            )
            place += 1 + variable.type.ndim
        # The name becomes a symbol, which must differ from those of all other programs.
        name = f"program_{key or id(self)}"
        scope: Any = {
            "__name__": __name__,
            "np": np,
            "carray": numba.carray,
            "pointer": addresses.pointer,
        }
        exec(SOURCE.format(name=name, length=place, arrays=", ".join(arrays)), scope)

        cache = CodeCache(PROGRAMS, key) if key and pytensor.config.numba__cache else None
        self.run = cached_jit(scope[name], cache, no_cfunc_wrapper=True)
        signature = numba.types.none(*addresses.PROGRAM_ARGUMENTS)
        compiled = cache and cache.load_overload(signature, self.run.targetctx)
        if compiled:
            self.run.add_overload(compiled)
        else:
            # Inlined, or LLVM would optimise the whole graph twice.
            scope["graph"] = numba.njit(inline="always")(graph().py_func)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self.run.compile(signature)
        self.run.disable_compile()
        [compiled] = self.run.overloads.values()
        self.may_call_python = key is None
        self.holds_large_arrays = compiled.library.has_dynamic_globals
        self.address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)

    @classmethod
    def of(
        cls, inputs: Sequence[Variable], coordinates: int, key: str | None, graph: Callable
    ) -> "Program":
        if key is None:
            return cls(inputs, coordinates, None, graph)
        key = digest(
            key, _made_by(), [(own.type.dtype, own.type.ndim) for own in inputs], coordinates
        )[:32]
        program = _programs.get(key) or cls(inputs, coordinates, key, graph)
        if not program.holds_large_arrays:
            _programs[key] = program
        return program

    def bound(self, point: Sequence[Array], data: Sequence[Array] = ()) -> "Bound":
        """For points whose coordinates have the shapes of those in `point`."""
        data = [np.array(array, order="C") for array in data]
        entries, size = [], 0
        for coordinate in point:
            entries += [8 * size, *coordinate.shape]
            size += coordinate.size
        entries += [number for array in data for number in (array.ctypes.data, *array.shape)]
        # Given no width, the program writes it into the layout.
        layout = np.array([size, -1, *entries], np.int64)
        start = np.concatenate([np.ravel(coordinate) for coordinate in point], dtype=float)
        self.run(1, start.ctypes.data, layout.ctypes.data, 0)
        return Bound(self, layout, data, size, int(layout[1]))


@dataclass(frozen=True)
class Bound:
    """A program with its shapes and data."""

    program: Program
    layout: Array
    data: Sequence[Array]
    """Held here, since the layout has only their addresses."""
    size: int
    width: int
    source: tuple[Any, ...] = ()
    """The arguments of `compiled_at`, since an address means nothing in a copy."""

    def __reduce__(self) -> tuple[Any, ...]:
        return compiled_at, self.source

    def __call__(self, points: Array) -> Array:
        points = np.ascontiguousarray(points, float).reshape(-1, self.size)
        results = np.empty((len(points), self.width))
        self.program.run(len(points), *(x.ctypes.data for x in (points, self.layout, results)))
        return results


@cache
def _made_by() -> str:
    own = [file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))]
    return digest([version(name) for name in (*LIBRARIES, "numpy", "scipy")], own)


def flat(variables: Sequence[Any]) -> Variable:
    own = (pt.as_tensor(variable, allow_xtensor_conversion=True) for variable in variables)
    return pt.concatenate([variable.ravel().astype("float64") for variable in own])


def interpreted(inputs: Sequence[Any], outputs: Any) -> Any:
    """A function of the graph as it is written, with nothing compiled."""
    mode = pytensor.Mode(linker="py", optimizer="None")
    with pytensor.config.change_flags(cxx=""):
        return pytensor.function(list(inputs), outputs, mode=mode, on_unused_input="ignore")


def rewritten(inputs: Sequence[Variable], output: Variable, check_bounds: bool) -> FunctionGraph:
    """As PyMC would compile it."""
    graph = FunctionGraph(list(inputs), [output], clone=True)
    add_supervisor_to_fgraph(graph, [In(variable) for variable in graph.inputs])
    mode = get_mode("NUMBA").including(_checks(check_bounds))
    with pytensor.config.change_flags(mode=mode):
        mode.optimizer.rewrite(graph)
    return graph


def as_numba(graph: FunctionGraph, cache: bool) -> tuple[Any, str | None]:
    """The graph's function, not yet compiled, and PyTensor's key for it if it has one."""
    from pytensor.link.numba.dispatch.basic import numba_funcify_FunctionGraph

    with repeatable(), pytensor.config.change_flags(numba__cache=cache):
        return numba_funcify_FunctionGraph(graph)


def compiled_at(start: Mapping[Variable, Array], output: Variable, check_bounds: bool) -> Bound:
    """Any graph, for points shaped like `start`, from the operations that PyTensor has kept.

    Its data become inputs, so the same model on other data seldom needs compiling again.
    """
    plain: Any = rewrite_graph(output, include=("canonicalize", "stabilize", _checks(check_bounds)))
    data: Any = {own: own.type() for own in graph_inputs([plain]) if _is_data(own)}
    inputs = [*start, *data.values()]
    graph = rewritten(inputs, clone_replace(plain, data), check_bounds)
    function, key = as_numba(graph, cache=pytensor.config.numba__cache)
    try:
        program = Program.of(inputs, len(start), key, lambda: function)
    except Exception:
        # PyTensor's cache fails on a damaged entry. Any other error comes again.
        program = Program.of(inputs, len(start), key, lambda: as_numba(graph, False)[0])
    bound = program.bound(list(start.values()), [own.data for own in data])
    return replace(bound, source=(start, output, check_bounds))


def _is_data(variable: Variable) -> TypeGuard[TensorConstant]:
    """Shapes, powers and the like stay constant, since rewrites and operations go by them."""
    if not isinstance(variable, TensorConstant) or not isinstance(variable.data, np.ndarray):
        return False
    if variable.unique_value is None:
        return variable.data.size > (0 if variable.dtype.startswith("float") else MOST_AXES)
    value = float(variable.data.flat[0])
    return (
        variable.dtype.startswith("float")
        and isfinite(value)
        and not (abs(value) <= 4 and 2 * value % 1 == 0)
    )


def _checks(check_bounds: bool) -> str:
    return (
        "local_check_parameter_to_ninf_switch" if check_bounds else "local_remove_check_parameter"
    )


def fingerprint(inputs: Sequence[Variable], output: Variable) -> str | None:
    """A key that needs no rewriting. A user's own operation has none, as its code may change."""
    variables = list(ancestors([output]))
    operations = [variable.owner.op for variable in variables if variable.owner]
    operations += [op.scalar_op for op in operations if hasattr(op, "scalar_op")]
    hidden = HasInnerGraph | FromFunctionOp
    if any(
        isinstance(op, hidden) or not type(op).__module__.startswith(LIBRARIES) for op in operations
    ):
        return None
    text = pytensor.dprint([*inputs, output], file="str", print_type=True)
    return digest(text, [np.asarray(x.data).tolist() for x in variables if isinstance(x, Constant)])
