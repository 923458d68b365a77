"""Let a user's threads take turns.

PyTensor's settings, rewrites and functions belong to the whole process, as do Matplotlib's styles.
Two threads in them at once get wrong values, and may compile wrong code.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_lock, _thread = threading.Lock(), threading.local()


@contextmanager
def turn(held: bool = True) -> Iterator[None]:
    """Wait for the turn or, around a user's code that may start threads of its own, give it up."""
    before = _has_turn()
    try:
        _hold(held)
        yield
    finally:
        _hold(before)


def _has_turn() -> bool:
    return getattr(_thread, "has_turn", False)


def _hold(held: bool) -> None:
    if held != _has_turn():
        _lock.acquire() if held else _lock.release()
        _thread.has_turn = held


def _forget_other_threads() -> None:
    if _lock.locked() and not _has_turn():
        _lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
