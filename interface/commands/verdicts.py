"""Write and show the verdict of `verify` or `check`."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from conjugauge.analysis.checking.result import EXIT_STATUS, Result
from conjugauge.analysis.publishing import publishing
from conjugauge.analysis.report.page import report
from conjugauge.analysis.report.pages import versions
from conjugauge.commands.flags import with_flags
from conjugauge.commands.terminal import as_json, flag_lines, say, table_note


def search_options(options: argparse.Namespace) -> dict[str, Any]:
    return {"alpha": options.alpha} | ({} if options.budget is None else {"budget": options.budget})


def publish(
    options: argparse.Namespace,
    result: Result,
    folder: Path,
    prefix: str,
    *,
    title: str | None = None,
    more: Mapping[str, Callable[[Path], Any]] | None = None,
    notes: Sequence[str] = (),
) -> int:
    """`more` are other files to write, by name. Returns the exit status."""
    flags: list[str] = []
    page, record, more = f"{prefix}report.html", f"{prefix}result.json", more or {}
    with publishing(folder) as staging:
        report(result, staging / page, title=title, notes=notes, on_flag=flags.append)
        content = as_json(
            result.to_dict() | {"flags": flags, "notes": list(notes), "versions": versions()}
        )
        (staging / record).write_text(content, encoding="utf-8")
        for name, write in more.items():
            write(staging / name)
    say(options, *notes, with_flags(result), *table_note(result, record), *flag_lines(flags))
    say(options, "", f"Wrote {', '.join([page, record, *more])} to {folder}")
    if options.json:
        print(content, end="")
    return EXIT_STATUS[result.verdict]
