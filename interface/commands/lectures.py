"""conjugauge lectures: every lecture case in one report."""

import argparse
from pathlib import Path

from conjugauge.analysis.checking.result import EXIT_STATUS
from conjugauge.analysis.publishing import require_writable, write_text
from conjugauge.commands.terminal import say
from conjugauge.lectures import work_through


def execute(options: argparse.Namespace) -> int:
    folder = Path(options.out)
    require_writable(folder)
    lectures = work_through(seed=options.seed)
    path = write_text(folder / "lectures.html", lectures.to_html())
    say(options, lectures, "", f"Wrote {path}")
    return EXIT_STATUS[lectures.verdict]
