"""Write results whole or not at all."""

import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from conjugauge.models.core.errors import InputError

_clean_ups: list[Callable[[], None]] = []


def require_writable(folder: Path, names: Any = ()) -> None:
    """Refuse before the work is done, not after it."""
    nearest = next(
        place for place in (folder, *folder.absolute().parents) if os.path.lexists(place)
    )
    if not nearest.is_dir():
        raise InputError(f"cannot write to {folder}: {nearest} is not a folder")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"cannot write to {folder}: no permission for {nearest}")
    for name in names:
        if (folder / name).is_dir():
            raise InputError(f"cannot write {folder / name}: a folder has that name")


@contextmanager
def publishing(folder: Any) -> Iterator[Path]:
    """A staging folder whose files replace their namesakes in `folder`, once all are written.

    After an error or an interrupt, `folder` is as it was, and is not there if it was not before.
    """
    folder = Path(folder)
    require_writable(folder)
    created = [place for place in (folder, *folder.absolute().parents) if not place.exists()]
    staging = None

    def clean_up() -> None:
        if staging is not None:
            shutil.rmtree(staging, ignore_errors=True)
        for place in created:
            with suppress(OSError):
                place.rmdir()

    _clean_ups.append(clean_up)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(prefix=".conjugauge-", dir=folder))
        yield staging
        written = sorted(staging.iterdir())
        require_writable(folder, [file.name for file in written])
        for file in written:
            with file.open("r+b") as stream:
                os.fsync(stream.fileno())
        with _uninterrupted():
            for file in written:
                file.replace(folder / file.name)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror or error}") from error
    finally:
        clean_up()
        _clean_ups.remove(clean_up)


def discard_unfinished() -> None:
    """For a process that is about to exit without unwinding."""
    for clean_up in reversed(_clean_ups):
        clean_up()


def write_text(path: Any, text: str) -> Path:
    path = Path(path)
    with publishing(path.parent) as staging:
        (staging / path.name).write_text(text, encoding="utf-8")
    return path


def stop_signals() -> list[int]:
    """Under `nohup`, a closed terminal is no reason to stop."""
    hang_up = getattr(signal, "SIGHUP", None)
    heeded = hang_up is not None and signal.getsignal(hang_up) != signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([signal.SIGHUP] if heeded else [])]


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold signals back, so that a few renames all happen."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[int] = []
    before = {s: signal.signal(s, lambda n, _: held.append(n)) for s in stop_signals()}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if held:
            signal.raise_signal(held[0])


def write_trace(trace: Any, path: Path) -> None:
    """Through a Python file, since HDF5's own error on a full disk can crash the process."""
    with path.open("w+b") as file:
        trace.to_netcdf(file, engine="h5netcdf")
