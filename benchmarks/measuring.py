"""Timing, peak memory and Markdown rows for the speed benchmarks."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

DATA = Path(__file__).parents[1] / "data"
COMMAND = str(Path(sys.executable).with_name("conjugauge"))
# A child's peak memory starts from its parent's size, so a small go-between starts the command.
GO_BETWEEN = (
    "import resource, subprocess, sys, time; start = time.perf_counter();"
    "status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode;"
    "print(time.perf_counter() - start, "
    "resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, status)"
)


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def medians(works: Sequence[Callable[[], Any]], repeats: int) -> list[float]:
    """Seconds for each piece of work. They take turns, after one round that is not counted."""
    return list(
        np.median([[timed(work)[0] for work in works] for _ in range(repeats + 1)][1:], axis=0)
    )


def process(*arguments: Any, **environment: str) -> tuple[float, float, int]:
    """Seconds, peak gigabytes and exit status of a command."""
    command = [sys.executable, "-c", GO_BETWEEN, *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment, check=True
    )
    seconds, kilobytes, status = done.stdout.split()
    if int(status) not in (0, 2, 4):
        print(done.stderr[-2000:], file=sys.stderr)
    return float(seconds), int(kilobytes) * 1024 / 1e9, int(status)


def heading(*columns: str) -> None:
    print(f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")


def row(*cells: Any) -> None:
    shown = (
        f"{cell:,.{0 if cell >= 100 else 1 if cell >= 10 else 2}f}"
        if isinstance(cell, float)
        else str(cell)
        for cell in cells
    )
    print(f"| {' | '.join(shown)} |", flush=True)


def outside_folder() -> Path:
    if len(sys.argv) < 2:
        sys.exit("Give the folder that holds sms_spam.csv and khan.csv.")
    return Path(sys.argv[1])
