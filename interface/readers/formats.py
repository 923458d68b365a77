"""Turn CSV, xlsx and Parquet files into blocks of raw cells."""

import csv
import io
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import batched, chain, islice, zip_longest
from pathlib import Path
from typing import Any

import pyarrow as pa

from conjugauge.models.core.errors import InputError, listed
from conjugauge.readers import layout

HEAD_ROWS = 1000
BLOCK_BYTES = 1 << 22
BLOCK_CELLS = 1_000_000
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")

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


def open_text(
    path: Path, encoding: str | None, separator: str | None, decimal: str | None
) -> Source:
    import pyarrow.csv as arrow_csv

    codec = encoding or _detect_encoding(path)
    csv.field_size_limit(1 << 27)

    def text() -> io.TextIOWrapper:
        return path.open(encoding=codec)

    with text() as stream:
        lines = stream.readlines(1 << 18) + list(islice(stream, 20))
    skip_mark = int(bool(lines) and lines[0].startswith("\ufeff"))
    lines[:skip_mark] = [line[1:] for line in lines[:skip_mark]]
    delimiter = separator or layout.find_separator(lines)
    records = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    head = [[cell.strip() for cell in row] for row in islice(records, HEAD_ROWS)]
    at = layout.find_header(head)
    header, body = head[at], [row for row in head[at + 1 :] if any(row)]
    if body and delimiter != "," and _lacks_one_name(header, body):
        header = ["", *header]
    names = [str(position) for position in range(len(header))]

    def parse_quickly(block: str, rows: int) -> pa.Table | None:
        """Arrow is fast, but needs even rows and overlooks blank lines and misplaced quotes."""
        if "\n\n" in block or block.startswith("\n"):
            return None
        padded = (f'{before} "' in "\n" + block for before in (delimiter, "\n", " "))
        if '"' in block and (block.count('"') % 2 or (' "' in block and any(padded))):
            return None
        with suppress(pa.ArrowInvalid):
            table = arrow_csv.read_csv(
                pa.py_buffer(block.encode()),
                arrow_csv.ReadOptions(column_names=names, block_size=BLOCK_BYTES),
                arrow_csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
            return table if len(table) == rows else None
        return None

    def blocks(_: list[int]) -> Blocks:
        row, size = at + 2, path.stat().st_size
        with text() as stream:
            stream.read(skip_mark)
            list(islice(csv.reader(stream, delimiter=delimiter, skipinitialspace=True), at + 1))
            while block := stream.read(BLOCK_BYTES) + stream.readline():
                rows = block.count("\n") + (not block.endswith("\n"))
                table = parse_quickly(block, rows)
                if table is None:
                    # A quoted cell may run on past the block, into the stream.
                    rest = chain(io.StringIO(block), stream)
                    table = _block(_parse_carefully(rest, rows, row, delimiter, header), len(names))
                row += len(table)
                yield table, os.lseek(stream.fileno(), 0, os.SEEK_CUR) / size

    decimal = decimal or layout.find_decimal(body)
    notes = _layout_notes(head, at, header)
    if not codec.lower().startswith("utf") and not encoding:
        notes.append(f"Read the text as {codec}; if letters look wrong, pass --encoding.")
    if delimiter != ",":
        notes.append(f"Columns are separated by {delimiter!r}.")
    if decimal == ",":
        notes.append("Numbers have a decimal comma.")
    return Source(header, at + 2, blocks, notes, decimal, delimiter)


def _detect_encoding(path: Path) -> str:
    import chardet

    with path.open("rb") as file:
        start = file.read(4 * BLOCK_BYTES)
    # Among all code pages, a table's few accented letters are often taken for Chinese.
    found = chardet.detect(
        start, max_bytes=4 * BLOCK_BYTES, include_encodings=ENCODINGS, compat_names=False
    )["encoding"]
    if found is None:
        raise InputError("The file is not text, xlsx or Parquet. Save it as one of these")
    return "utf-8" if found == "ascii" else found


def _lacks_one_name(header: list[str], body: layout.Rows) -> bool:
    """R's write.table gives the row names no cell in the header."""
    names = {row[0] for row in body if not re.fullmatch(r"-?\d*[.,]\d+|", row[0])}
    named = len(names) == len(body) and (len(body) > 2 or body[0][0] == "1")
    return named and all(len(row) == len(header) + 1 and row[-1] for row in body)


def _parse_carefully(
    lines: Iterable[str], count: int, first_row: int, separator: str, header: list[str]
) -> layout.Rows:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    named = max(at for at, name in enumerate(header) if name) + 1
    rows: layout.Rows = []
    try:
        while reader.line_num < count:
            cells = next(reader)
            uneven = len(cells) < named or "".join(cells[named:]).strip()
            if uneven and len(cells) != len(header) and "".join(cells).strip():
                raise InputError(
                    f"Row {first_row + len(rows)} ({listed(cells, 4)}) has too "
                    f"{'few' if len(cells) < named else 'many'} cells for {named} columns. Mend "
                    f"or delete it, quote values that hold {separator!r}, or pass --separator"
                )
            # The space tells a blank line from a row of empty cells.
            blank = cells in ([], [""]) and len(header) > 1
            rows.append([" "] if blank else cells)
    except csv.Error as error:
        raise InputError(
            f"Row {first_row + len(rows)} has a stray or unclosed quote ({error}). "
            'Put quotes around the whole value, and write a quote inside it as ""'
        ) from error
    return rows


def open_workbook(path: Path, decimal: str | None) -> Source:
    import openpyxl

    def as_text(value: object) -> str:
        if isinstance(value, float):
            return repr(value).removesuffix(".0").replace(".", decimal or ".")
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
    at = layout.find_header(heads[chosen])
    header = heads[chosen][at]
    header = header + [""] * (max(map(len, heads[chosen])) - len(header))

    def blocks(_: list[int]) -> Blocks:
        for sheet, length, rows in sheets():
            if sheet.title == chosen:
                body = _unmerged(islice(rows, at + 1, None), _merged_rows(sheet), at + 2)
                step = BLOCK_CELLS // 10 // len(header) + 1
                for count, batch in enumerate(batched(body, step), 1):
                    yield _block(batch, len(header)), min(1, count * step / length)

    notes = [f"Read the sheet {chosen!r}, one of {len(heads)}."] if len(heads) > 1 else []
    return Source(header, at + 2, blocks, notes + _layout_notes(heads[chosen], at, header), decimal)


def _merged_rows(sheet: Any) -> dict[int, dict[int, int]]:
    """By first row and column position, the last row of each merged cell."""
    from openpyxl.utils import range_boundaries
    from openpyxl.xml.functions import iterparse

    merged: dict[int, dict[int, int]] = {}
    # A streamed sheet does not offer its merged cells, which are stored after its rows.
    with sheet._get_source() as source:
        for _, element in iterparse(source):
            if element.tag.endswith("}mergeCell"):
                column, top, _, bottom = range_boundaries(element.get("ref"))
                merged.setdefault(top, {})[column - 1] = bottom
            element.clear()
    return merged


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


def _block(rows: Iterable[list[str]], width: int) -> pa.Table:
    columns = islice(zip_longest([""] * width, *rows), width)
    arrays = [pa.array([cell or None for cell in cells[1:]], pa.string()) for cells in columns]
    return pa.table(arrays, [str(at) for at in range(width)])


def _layout_notes(head: layout.Rows, at: int, header: list[str]) -> list[str]:
    notes = [f"Took row {at + 1} as the header, and skipped what is above it."] if at else []
    unnamed = sorted(set(range(len(header))) - set(layout.name_positions(header).values()))
    return notes + [
        f"Left out column {column + 1}, which has no name."
        for column in unnamed
        if any(any(row[column : column + 1]) for row in head[at + 1 :])
    ]
