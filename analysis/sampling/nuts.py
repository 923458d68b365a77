"""nutpie's NUTS on compiled programs, through two callbacks that serve every model."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa
from numba import carray, types

from conjugauge.analysis.sampling import addresses
from conjugauge.analysis.sampling.addresses import fails, pointer
from conjugauge.analysis.sampling.programs import Bound
from conjugauge.models.core.arrays import Array
from conjugauge.models.numerics.code_cache import cache_of, cached_jit
from conjugauge.models.numerics.threads import cores

TUNE = 400
# From PyMC's names to nutpie's.
STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "lp": "logp",
    "tree_depth": "depth",
    "n_steps": "n_steps",
    "step_size": "step_size",
}
# nutpie takes a positive status for a divergence, and goes on.
NOT_FINITE = 1

type Arrays = tuple[Array, dict[str, Array]]
"""The points and the sampler's statistics, each as (chain, draw, ...)."""


def _log_density(size: int, point: int, gradient: int, total: int, parts: int) -> int:
    """The sum of independent programs, each of which gives its value and then its gradient."""
    count, widest = carray(pointer(parts), 2, np.int64)
    table = carray(pointer(parts + 16), (int(count), 3), np.int64)
    slopes, found = carray(pointer(gradient), size, np.float64), np.empty(widest)
    start, value = 0, 0.0
    for part in range(count):
        program, layout, length = table[part, 0], table[part, 1], table[part, 2]
        if fails(program, 1, point + 8 * start, layout, found.ctypes.data):
            return NOT_FINITE
        value += found[0]
        for i in range(length):
            slopes[start + i] = found[1 + i]
        start += length
    carray(pointer(total), 1, np.float64)[0] = value
    for i in range(size):
        if not abs(slopes[i]) < np.inf:
            return NOT_FINITE
    return 0 if abs(value) < np.inf else NOT_FINITE


def _record(size: int, width: int, point: int, record: int, parts: int) -> int:
    source, target = (
        carray(pointer(point), size, np.float64),
        carray(pointer(record), size, np.float64),
    )
    for i in range(size):
        target[i] = source[i]
    return 0


@cache
def _callback(function: Callable[..., int]) -> Any:
    dispatcher = cached_jit(function, cache_of(function, addresses))
    dispatcher.compile(types.int64(*[types.int64] * 5))
    [compiled] = dispatcher.overloads.values()
    name = compiled.fndesc.llvm_cfunc_wrapper_name
    return SimpleNamespace(address=compiled.library.get_pointer_to_function(name), owner=dispatcher)


def nutpie_model(parts: Sequence[Bound], start: Callable[[int], Array]) -> Any:
    """Its one variable, "point", has all coordinates. `start` gives a first point from a seed."""
    from nutpie.compile_pymc import CompiledPyMCModel

    size = sum(part.size for part in parts)
    table = [(part.program.address, part.layout.ctypes.data, part.size) for part in parts]
    widest = max(part.width for part in parts)
    return CompiledPyMCModel(
        compiled_logp_func=_callback(_log_density),
        compiled_expand_func=_callback(_record),
        initial_point_func=start,
        user_data=np.array([len(parts), widest, *np.ravel(table)], np.int64),
        # The table has only the addresses of the parts.
        logp_func=parts,
        expand_func=None,
        shared_data={},
        shared_var_keys={},
        n_expanded=size,
        shape_info=(["point"], [slice(size)], [(size,)]),
        _n_dim=size,
        _shapes={"point": (size,)},
        _coords={},
        dims={},
    )


@contextmanager
def running_nuts(
    model: Any,
    *,
    chains: int,
    tune: int | None = None,
    advance: Callable[[float], None] = lambda share: None,
    **options: Any,
) -> Iterator[Any]:
    """A sampler at work, whose `wait` gives the trace. `options` go to `nutpie.sample`.

    The blocking call would swallow an interrupt and hand back a short trace.
    """
    import nutpie

    running = nutpie.sample(
        model,
        # nutpie cannot start with no warm-up at all.
        tune=TUNE if tune is None else max(tune, 1),
        chains=chains,
        cores=min(chains, cores()),
        progress_bar=False,
        progress_callback=lambda each: advance(
            np.mean([c.finished_draws / c.total_draws for c in each])
        ),
        save_warmup=False,
        blocking=False,
        **{name: value for name, value in options.items() if value is not None},
    )
    try:
        yield running
    except (KeyboardInterrupt, GeneratorExit):
        running.cancel()
        raise


def in_turn(runs: Iterable[Mapping[str, Any]], draws: int) -> Iterator[Arrays]:
    """Each run has the arguments of `running_nuts`. It samples while the last one is put to use."""
    finished: list[Any] = []
    for run in runs:
        with running_nuts(draws=draws, return_raw_trace=True, **run) as running:
            yield from (_arrays(trace, draws) for trace in finished)
            finished = [running.wait()]
    yield from (_arrays(trace, draws) for trace in finished)


def _arrays(trace: Any, draws: int) -> Arrays:
    values, statistics = trace.get_arrow_trace()

    def column(chains: Any, name: str) -> list[Any]:
        return [pa.array(chain.column(name))[-draws:] for chain in chains]

    points = np.stack([chain.flatten() for chain in column(values, "point")])
    recorded = {name: np.stack(column(statistics, own)) for name, own in STATISTICS.items()}
    return points.reshape(len(values), draws, -1), recorded
