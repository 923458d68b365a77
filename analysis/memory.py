"""Tell a lack of memory from a fault in the input. This module imports nothing slow."""

import re

from conjugauge.models.core.errors import InputError

# What the system, the loader, Arrow, zlib and HDF5 say, under exceptions of many types.
SIGNS = re.compile(
    r"(?i)cannot allocate memory|out of memory|bad_alloc|memory allocation failed|"
    r"failed to map segment|start new thread|failed to launch worker thread|error -4 while"
)


def is_out_of_memory(error: BaseException | None) -> bool:
    while error is not None:
        # An InputError may quote the user's data, which may say anything.
        said = not isinstance(error, InputError) and SIGNS.search(str(error))
        if said or isinstance(error, MemoryError):
            return True
        error = error.__cause__ or error.__context__
    return False
