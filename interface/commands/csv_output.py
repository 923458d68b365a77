"""Columns as CSV that a spreadsheet can open safely."""

import csv
import io
import re
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
from pyarrow.csv import WriteOptions, write_csv

PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def spreadsheet_text(label: Any) -> str:
    """A leading apostrophe keeps a spreadsheet from running a label as a formula."""
    text = str(label)
    return (
        f"'{text}"
        if text.lstrip(" ")[:1] in set("=+-@\t\r") and not PLAIN_NUMBER.fullmatch(text)
        else text
    )


def as_csv(rows: Mapping[str, Any], header: bool) -> bytes:
    names, body = io.StringIO(), pa.BufferOutputStream()
    if header:
        csv.writer(names, lineterminator="\n").writerow(rows)
    table = pa.table([pa.array(column, from_pandas=True) for column in rows.values()], list(rows))
    try:
        write_csv(table, body, WriteOptions(include_header=False, quoting_style="none"))
    except pa.ArrowInvalid:
        body = pa.BufferOutputStream()
        write_csv(table, body, WriteOptions(include_header=False))
    return names.getvalue().encode() + body.getvalue().to_pybytes()
