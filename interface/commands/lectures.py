"""conjugauge lectures: every lecture case in one report."""

import argparse
from pathlib import Path

from ..analysis.files import require_writable, write_text
from ..analysis.result import EXIT_STATUS
from ..lectures import work_through
from .terminal import say


def execute(options: argparse.Namespace) -> int:
    folder = Path(options.out)
    require_writable(folder)
    lectures = work_through(seed=options.seed)
    path = write_text(folder / "lectures.html", lectures.to_html())
    say(options, lectures, "", f"Wrote {path}")
    return EXIT_STATUS[lectures.verdict]
