"""Use a second core for work that holds Python's lock, such as drawing figures."""

import gc
import multiprocessing
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from threadpoolctl import threadpool_limits

from conjugauge.analysis.publishing import stop_signals
from conjugauge.models.numerics.threads import cores

PATIENCE_SECONDS = 20


@contextmanager
def in_background[T](work: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """Start the work in a copy of this process, and give a function that waits for its result.

    If the copy fails or stalls, that function does the work itself, and raises any error as usual.
    """
    # Elsewhere, forking is unsafe or missing, and a new process would have to import everything.
    if sys.platform != "linux" or cores() < 2 or multiprocessing.current_process().daemon:
        yield work
        return
    # BLAS threads spin while they wait, and would starve each other on cores that are shared.
    with threadpool_limits(1), _forked(work) as result:
        yield result


@contextmanager
def _forked[T](work: Callable[[], T]) -> Iterator[Callable[[], T]]:
    receiver, sender = multiprocessing.Pipe(duplex=False)
    copy = multiprocessing.get_context("fork").Process(target=_send, args=(work, receiver, sender))
    with sender, suppress(OSError), warnings.catch_warnings():
        # It warns that the copy may stall, which `result` allows for.
        warnings.simplefilter("ignore", DeprecationWarning)
        copy.start()

    def stop() -> None:
        receiver.close()
        if copy.pid is not None:
            copy.kill()
            copy.join()

    def result() -> T:
        with suppress(EOFError, OSError):
            if receiver.poll(PATIENCE_SECONDS):
                return receiver.recv()
        stop()
        return work()

    try:
        yield result
    finally:
        stop()


def _send(work: Callable[[], Any], receiver: Any, sender: Any) -> None:
    # Collecting an inherited sampler would wait for ever on threads that the copy does not have.
    gc.freeze()
    receiver.close()
    for interrupt in stop_signals():
        signal.signal(interrupt, signal.SIG_DFL)
    with suppress(Exception):
        sender.send(work())
