"""Use a second core for work that holds Python's lock, such as drawing figures."""

import multiprocessing
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from conjugauge.models.numerics.threads import cores


@contextmanager
def in_background[T](work: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """Start the work in a copy of this process, and give a function that waits for its result.

    If the copy fails, that function does the work itself, so any error is raised here as usual.
    """
    # Elsewhere, forking is unsafe or missing, and a new process would have to import everything.
    if sys.platform != "linux" or cores() < 2 or multiprocessing.current_process().daemon:
        yield work
        return
    receiver, sender = multiprocessing.Pipe(duplex=False)
    copy = multiprocessing.get_context("fork").Process(target=_send, args=(work, receiver, sender))
    with sender, suppress(OSError), warnings.catch_warnings():
        # The other threads are idle pools of libraries that are ready for a fork.
        warnings.simplefilter("ignore", DeprecationWarning)
        copy.start()

    def result() -> T:
        with suppress(EOFError, OSError):
            return receiver.recv()
        return work()

    try:
        yield result
    finally:
        receiver.close()
        if copy.pid is not None:
            copy.kill()
            copy.join()


def _send(work: Callable[[], Any], receiver: Any, sender: Any) -> None:
    receiver.close()
    for interrupt in (signal.SIGINT, signal.SIGTERM):
        signal.signal(interrupt, signal.SIG_DFL)
    with suppress(Exception):
        sender.send(work())
