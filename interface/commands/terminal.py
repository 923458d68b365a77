"""What the commands print."""

import argparse
import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from textwrap import fill
from typing import Any

from conjugauge.models.core.errors import InputError

DEFAULT_FOLDER = "conjugauge-out"
CONTROL_CHARACTERS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """A label must not be able to move the cursor or recolour the terminal."""
    return CONTROL_CHARACTERS.sub(lambda found: ascii(found[0])[1:-1], text)


def say(options: argparse.Namespace, *lines: Any) -> None:
    """Words for people. They leave standard output to the JSON or CSV, where there is one."""
    taken = getattr(options, "json", False) or options.command == "predict"
    for line in lines:
        print(printable(str(line)), file=sys.stderr if taken else sys.stdout, flush=True)


def as_json(content: Mapping[str, Any]) -> str:
    return json.dumps(content, indent=1, allow_nan=False) + "\n"


def assignments(items: Iterable[str], option: str, form: str) -> dict[str, str]:
    """NAME=VALUE pairs, given one by one or with commas between them."""
    pairs = {}
    for item in items:
        pieces = item.split(",")
        for pair in pieces if all("=" in piece for piece in pieces) else [item]:
            name, sign, value = pair.rpartition("=")
            if not sign:
                raise InputError(f"{option} takes {form}; got {pair!r}")
            pairs[name.strip()] = value.strip()
    return pairs


def flag_lines(flags: Sequence[str]) -> list[str]:
    """What the top of the report says against the model."""
    lines = [fill(flag, 100, initial_indent="  ", subsequent_indent="    ") for flag in flags]
    return ["", "Does the model fit? The report flags:", *lines] if flags else []


def table_note(result: Any, file: str) -> list[str]:
    """A result prints only its worst quantities."""
    shown, count = len(result.worst()), len(result.table)
    note = f"The table shows {shown:,} of the {count:,} tested quantities; {file} has them all."
    return [note] * (shown < count)
