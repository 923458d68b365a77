"""Share NumPy's and numba's work among the cores. The results do not depend on their number."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from typing import cast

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


def ahead[T](items: Generator[T], most: int) -> Iterator[T]:
    """The same items, made in another thread up to `most` before they are asked for."""
    pool, end = ThreadPoolExecutor(1), object()
    coming = deque(pool.submit(next, items, end) for _ in range(most))
    try:
        while (item := coming.popleft().result()) is not end:
            coming.append(pool.submit(next, items, end))
            yield cast(T, item)
    finally:
        pool.shutdown(cancel_futures=True)
        items.close()
