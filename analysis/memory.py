"""Keep memory level, and tell a lack of it from a fault in the input. It imports nothing slow."""

import ctypes
import gc
import re
import sys

from conjugauge.models.core.errors import InputError

# What the system, the loader, Arrow, zlib and HDF5 say, under exceptions of many types.
SIGNS = re.compile(
    r"(?i)cannot allocate memory|out of memory|bad_alloc|memory allocation failed|"
    r"failed to map segment|start new thread|failed to launch worker thread|error -4 while"
)
BYTES_BETWEEN_COLLECTIONS = 32_000_000

_uncollected = 0


def count_trace(size: int) -> None:
    """A DataTree refers to itself, so only the collector frees it, and that goes by no sizes."""
    global _uncollected
    _uncollected += size


def make_room() -> None:
    """Give back what earlier runs have left."""
    global _uncollected
    if _uncollected > BYTES_BETWEEN_COLLECTIONS:
        gc.collect()
        _uncollected = 0
    # glibc keeps the pages that threads have freed, unless it is asked for them.
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), "malloc_trim"):
        library.malloc_trim(0)


def is_out_of_memory(error: BaseException | None) -> bool:
    while error is not None:
        # An InputError may quote the user's data, which may say anything.
        said = not isinstance(error, InputError) and SIGNS.search(str(error))
        if said or isinstance(error, MemoryError):
            return True
        error = error.__cause__ or error.__context__
    return False
