"""Share NumPy's and numba's work among the cores. The results do not depend on their number."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache

# Each thread has temporary arrays of its own, and the work is bound by memory beyond this.
MOST_THREADS = 4


@cache
def cores() -> int:
    from joblib import cpu_count

    return int(cpu_count())


def in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    items = list(items)
    if len(items) < 2 or cores() < 2:
        return list(map(function, items))
    # NumPy keeps its treatment of overflows in the context.
    context, pool = copy_context(), ThreadPoolExecutor(min(cores(), MOST_THREADS))
    try:
        return list(pool.map(lambda item: context.copy().run(function, item), items))
    finally:
        pool.shutdown(cancel_futures=True)
