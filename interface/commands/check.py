"""conjugauge check: any sampler's draws against a saved model."""

import argparse
from pathlib import Path

from conjugauge.analysis.checking.check import check
from conjugauge.analysis.checking.result import EXIT_STATUS
from conjugauge.analysis.publishing import publishing, require_writable
from conjugauge.analysis.report.page import report
from conjugauge.commands.terminal import as_json, assignments, flag_lines, say, table_note
from conjugauge.model_file import read


def execute(options: argparse.Namespace) -> int:
    posterior, against = read(options.against).posterior, Path(options.against)
    folder = Path(options.out or (against if against.is_dir() else against.parent))
    require_writable(folder)
    names = assignments(options.name, "--name", "EXACT=THEIRS")
    result = check(options.draws, posterior, names=names, alpha=options.alpha)
    content = as_json(result.to_dict())
    flags: list[str] = []
    with publishing(folder) as staging:
        (staging / "check-result.json").write_text(content, encoding="utf-8")
        report(result, staging / "check-report.html", on_flag=flags.append)
    say(options, result, *table_note(result, "check-result.json"), *flag_lines(flags))
    say(options, "", f"Wrote check-report.html, check-result.json to {folder}")
    if options.json:
        print(content, end="")
    return EXIT_STATUS[result.verdict]
