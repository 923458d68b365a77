"""Standard output and error that cannot stop a command. This module imports nothing slow."""

import io
import os
import sys
from contextlib import suppress
from typing import Any


class Stream(io.FileIO):
    """Once a write has failed, the rest is dropped, so that files and exit status still come."""

    failure: OSError | None = None
    """Why output was lost. A reader such as head that has seen enough is no failure."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if not isinstance(error, BrokenPipeError):
                self.failure = error
            _discard(self.fileno())
            return len(data)


def guard(name: str, descriptor: int) -> Stream:
    """Replace sys.stdout or sys.stderr."""
    before = getattr(sys, name)
    if before is None:
        _discard(descriptor)
    stream = Stream(descriptor, "w", closefd=False)
    text = io.TextIOWrapper(
        io.BufferedWriter(stream),
        getattr(before, "encoding", "utf-8"),
        "backslashreplace",
        line_buffering=True,
    )
    setattr(sys, name, text)
    return stream


def _discard(descriptor: int) -> None:
    with suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
