"""Where programs are kept. Importing this also lets PyTensor compile under a read-only home."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

import pytensor

PROGRAMS = pytensor.config.base_compiledir / "numba" / "conjugauge"


def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK)


if not _is_writable(PROGRAMS.parent):
    _scratch = Path(tempfile.mkdtemp(prefix="conjugauge-"))
    atexit.register(shutil.rmtree, _scratch, ignore_errors=True)
    # PyTensor offers no way to move its folder once it is imported, which the user may have done.
    pytensor.config._config_var_dict["base_compiledir"].val = _scratch
