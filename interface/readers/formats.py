"""Turn CSV, xlsx and Parquet files into blocks of raw cells."""

import os
import warnings
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from itertools import batched, islice
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from conjugauge.analysis.delimited import layout
from conjugauge.analysis.delimited.reader import HEAD_ROWS, Delimited, TextFile, block_of
from conjugauge.models.classifiers.spellings import without_point_zero
from conjugauge.models.core.errors import listed
from conjugauge.models.numerics.threads import ahead

BLOCK_CELLS = 1_000_000
BLOCKS_AHEAD = 4

# Consecutive rows, with columns named by position, and the share of the file read so far.
Blocks = Iterator[tuple[pa.Table, float]]


@dataclass(frozen=True)
class Source:
    header: list[str]
    first_row: int
    blocks: Callable[[list[int]], Blocks]  # gives at least the columns at these positions
    notes: list[str]
    decimal: str | None
    separator: str | None = None
    typed: bool = False  # the format has its own missing values, and no empty or totals rows
    coded: tuple[str, ...] = ()  # columns of numbers that the file itself calls categories
    # By column position, the rows of formulas that have no saved result.
    uncalculated: Mapping[int, list[int]] = field(default_factory=dict)


def open_text(
    path: Path,
    encoding: str | None,
    separator: str | None,
    decimal: str | None,
    wanted: Collection[str],
) -> Source:
    file = TextFile(path, encoding) if encoding else TextFile.of(path)
    with file.open() as stream:
        table = Delimited.of(stream, separator, wanted)

    def parsed() -> Generator[tuple[pa.Table, float]]:
        with file.open() as stream:
            for block in table.blocks(stream):
                yield block, os.lseek(stream.fileno(), 0, os.SEEK_CUR) / path.stat().st_size

    def blocks(_: list[int]) -> Blocks:
        return ahead(parsed(), BLOCKS_AHEAD)

    decimal = decimal or table.decimal
    notes = _layout_notes(table.head, table.header_row, table.header)
    if not file.encoding.lower().startswith("utf") and not encoding:
        notes.append(f"Read the text as {file.encoding}; if letters look wrong, pass --encoding.")
    if table.separator != ",":
        notes.append(f"Columns are separated by {table.separator!r}.")
    if decimal == ",":
        notes.append("Numbers have a decimal comma.")
    return Source(table.header, table.header_row + 2, blocks, notes, decimal, table.separator)


def open_workbook(path: Path, decimal: str | None, wanted: Collection[str]) -> Source:
    import openpyxl

    def as_text(value: object) -> str:
        if isinstance(value, float):
            return without_point_zero(repr(value)).replace(".", decimal or ".")
        if isinstance(value, datetime):
            return str(value).removesuffix(" 00:00:00")
        return "" if value is None else str(value).strip()

    # openpyxl warns of styles and extensions that it drops, which do not touch the values.
    warnings.filterwarnings("ignore", module="openpyxl")

    def sheets() -> Iterator[tuple[Any, int, Iterator[list[str]]]]:
        with path.open("rb") as file:
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                length = sheet.max_row or 1
                sheet.reset_dimensions()  # some programs record a wrong size
                if sheet.sheet_state == "visible":
                    yield sheet, length, ([*map(as_text, row)] for row in sheet.values)

    heads = {sheet.title: list(islice(rows, HEAD_ROWS)) for sheet, _, rows in sheets()}
    # A cover sheet has a few lines of text, but no row with two cells.
    full = {title: sum(sum(map(bool, row)) > 1 for row in rows) for title, rows in heads.items()}
    chosen = max(heads, key=lambda title: (full[title] > 1, any(map(any, heads[title]))))
    at = layout.find_header(heads[chosen], wanted)
    header = heads[chosen][at]
    header = header + [""] * (max(map(len, heads[chosen])) - len(header))

    [formatting] = [_Formatting.of(sheet) for sheet, _, _ in sheets() if sheet.title == chosen]

    def blocks(_: list[int]) -> Blocks:
        for sheet, length, rows in sheets():
            if sheet.title == chosen:
                body = _unmerged(islice(rows, at + 1, None), formatting.merged, at + 2)
                step = BLOCK_CELLS // 10 // len(header) + 1
                for count, batch in enumerate(batched(body, step), 1):
                    yield block_of(batch, len(header)), min(1, count * step / length)

    notes = [f"Read the sheet {chosen!r}, one of {len(heads)}."] if len(heads) > 1 else []
    notes += _layout_notes(heads[chosen], at, header)
    if rows := [row for row in formatting.hidden_rows if row > at + 1]:
        notes.append(
            f"Read {len(rows):,} hidden or filtered row{'s' * (len(rows) > 1)} too, from row "
            f"{rows[0]} on; to leave rows out, delete them."
        )
    hidden = formatting.hidden_columns
    if names := [name for i, name in enumerate(header, 1) if name and any(i in r for r in hidden)]:
        notes.append(f"Read hidden columns too: {listed(names)}; to leave them out, delete them.")
    return Source(header, at + 2, blocks, notes, decimal, uncalculated=formatting.uncalculated)


@dataclass(frozen=True)
class _Formatting:
    """What a streamed sheet does not offer."""

    merged: dict[int, dict[int, int]]
    """By first row and column position, the last row of each merged cell."""
    hidden_rows: list[int]
    hidden_columns: list[range]
    uncalculated: dict[int, list[int]]

    @classmethod
    def of(cls, sheet: Any) -> Self:
        from openpyxl.utils import range_boundaries
        from openpyxl.xml.functions import iterparse

        found, row, formula = cls({}, [], [], {}), 0, False
        with sheet._get_source() as source:
            for _, element in iterparse(source):
                tag, get = element.tag.rpartition("}")[2], element.get
                if tag in ("f", "v"):
                    formula = tag == "f" or (formula and not element.text)
                elif tag == "c":
                    if formula and get("t") != "str" and get("r"):
                        column, own, _, _ = range_boundaries(get("r"))
                        found.uncalculated.setdefault(column - 1, []).append(own)
                    formula = False
                elif tag == "mergeCell":
                    column, top, _, bottom = range_boundaries(get("ref"))
                    found.merged.setdefault(top, {})[column - 1] = bottom
                elif tag == "row":
                    row = int(get("r", row + 1))
                    if get("hidden") in ("1", "true") and len(element):
                        found.hidden_rows.append(row)
                elif tag == "col" and get("hidden") in ("1", "true"):
                    found.hidden_columns.append(range(int(get("min")), int(get("max")) + 1))
                element.clear()
        return found


def _unmerged(
    rows: Iterable[list[str]], merged: dict[int, dict[int, int]], first_row: int
) -> Iterator[list[str]]:
    """A merged cell's value is stored in its first row alone, but holds for all of them."""
    running: dict[int, tuple[str, int]] = {}
    for number, row in enumerate(rows, first_row):
        starting = merged.get(number, {})
        running = {at: own for at, own in running.items() if own[1] >= number}
        running |= {at: (row[at], bottom) for at, bottom in starting.items() if at < len(row)}
        # An empty row stays empty, as do the lower rows of a note or a total.
        for at, (value, _) in running.items() if any(row) else ():
            row += [""] * (at + 1 - len(row))
            row[at] = value
        yield row


def open_parquet(path: Path, decimal: str | None) -> Source:
    import pyarrow.parquet as parquet

    schema = parquet.read_schema(path)
    stored, described = schema.names, (schema.pandas_metadata or {}).get("columns", ())
    categories = (own["field_name"] for own in described if own["pandas_type"] == "categorical")
    coded = (
        name
        for name in categories
        if name in stored and "string" not in str(schema.field(name).type)
    )

    def blocks(positions: list[int]) -> Blocks:
        # Without these options, a whole row group or more is held in memory.
        with parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
            done, step = 0, min(50_000, BLOCK_CELLS // len(positions) + 1)
            wanted = [stored[at] for at in positions]
            for batch in file.iter_batches(step, columns=wanted):
                done += len(batch)
                table = pa.table([batch[name] for name in wanted], [*map(str, positions)])
                yield table, done / file.metadata.num_rows

    return Source(
        [name.strip() for name in stored], 1, blocks, [], decimal, typed=True, coded=tuple(coded)
    )


def _layout_notes(head: layout.Rows, at: int, header: list[str]) -> list[str]:
    notes = [f"Took row {at + 1} as the header, and skipped what is above it."] if at else []
    unnamed = sorted(set(range(len(header))) - set(layout.name_positions(header).values()))
    return notes + [
        f"Left out column {column + 1}, which has no name."
        for column in unnamed
        if any(any(row[column : column + 1]) for row in head[at + 1 :])
    ]
