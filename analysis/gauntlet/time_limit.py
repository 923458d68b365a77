"""Stop a sampler that runs too long."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any


class OutOfTime(BaseException):
    """It is no `Exception`, so that a sampler's own handlers let it through."""


@contextmanager
def time_limited(seconds: float) -> Iterator[None]:
    """Only the main thread of a Unix process can be interrupted. Others are judged afterwards."""
    if seconds <= 0:
        raise OutOfTime
    if (
        seconds > 1e8
        or not hasattr(signal, "setitimer")
        or threading.current_thread() is not threading.main_thread()
    ):
        start = perf_counter()
        yield
        if perf_counter() - start > seconds:
            raise OutOfTime
        return

    def stop(*_: Any) -> None:
        raise OutOfTime

    before = signal.signal(signal.SIGALRM, stop)
    # It repeats each second, since compiled code can swallow one exception.
    earlier = signal.setitimer(signal.ITIMER_REAL, seconds, 1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *earlier)
        signal.signal(signal.SIGALRM, before)
