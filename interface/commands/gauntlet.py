"""conjugauge gauntlet: a sampler's scoreboard."""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path

from conjugauge.analysis.checking.result import EXIT_STATUS
from conjugauge.analysis.gauntlet import gauntlet
from conjugauge.analysis.publishing import publishing, require_writable
from conjugauge.commands.terminal import as_json, say


def execute(options: argparse.Namespace) -> int:
    folder = Path(options.out)
    require_writable(folder)
    # A user's sampler may print, which would spoil the JSON.
    with redirect_stdout(sys.stderr):
        board = gauntlet(
            options.sampler,
            targets=options.targets,
            seed=options.seed,
            time_limit=options.time_limit,
        )
    content = as_json(board.to_dict())
    with publishing(folder) as staging:
        (staging / "gauntlet.json").write_text(content, encoding="utf-8")
        (staging / "gauntlet.html").write_text(board.to_html(), encoding="utf-8")
    say(options, board, "", f"Wrote gauntlet.html, gauntlet.json to {folder}")
    if options.json:
        print(content, end="")
    return EXIT_STATUS[board.verdict]
