"""Delimited text as blocks of raw cells."""

import csv
import gzip
import io
import lzma
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conjugauge.analysis.delimited import layout
from conjugauge.analysis.delimited.layout import SplitError
from conjugauge.models.core.errors import InputError, listed

HEAD_ROWS = 1000

BLOCK_BYTES = 1 << 22

ENCODING_BYTES = 1 << 24
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")

OPENERS: dict[bytes, Any] = {b"\x1f\x8b\x08": gzip.open, b"\xfd7z": lzma.open}


@dataclass(frozen=True)
class TextFile:
    """A file of text, which may be compressed."""

    path: Path
    encoding: str

    @classmethod
    def of(cls, path: Path) -> Self:
        import chardet

        with _opener(path)(path, "rb") as file:
            start = file.read(ENCODING_BYTES)
        # Among all code pages, a table's few accented letters are often taken for Chinese.
        found = chardet.detect(
            start, max_bytes=ENCODING_BYTES, include_encodings=ENCODINGS, compat_names=False
        )["encoding"]
        if found is None:
            raise InputError("The file is not text, or is damaged")
        return cls(path, found.replace("ascii", "utf-8"))

    def open(self) -> IO[str]:
        return _opener(self.path)(self.path, "rt", encoding=self.encoding)


def _opener(path: Path) -> Any:
    with path.open("rb") as file:
        return OPENERS.get(file.read(3), open)


@dataclass(frozen=True)
class Delimited:
    """Where the table stands in some text, and how it is written."""

    header: list[str]
    separator: str
    decimal: str | None
    head: layout.Rows
    """The first rows, with the header and any titles."""
    header_row: int
    """The header's place in `head`."""

    @classmethod
    def of(
        cls, stream: IO[str], separator: str | None = None, wanted: Collection[str] = ()
    ) -> Self:
        """`wanted` are names that the header is likely to have."""
        csv.field_size_limit(1 << 27)
        lines = [stream.readline().removeprefix("\ufeff"), *stream.readlines(1 << 18)]
        lines += islice(stream, 20)
        separator = separator or layout.find_separator(lines, wanted)
        records = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        head = [[cell.strip() for cell in row] for row in islice(records, HEAD_ROWS)]
        # Under one name, 1,5 is likelier to be a decimal comma than a row name and a value.
        if separator != "," or all(line.startswith('"') for line in lines[:3]):
            head = layout.with_row_names(head, wanted)
        at = layout.find_header(head, wanted)
        header = layout.with_whole_brackets(head[at], head[at + 1 :], separator)
        return cls(header, separator, layout.find_decimal(head[at + 1 :]), head, at)

    def blocks(self, stream: IO[str], size: int | None = None) -> Iterator[pa.Table]:
        """Consecutive rows as text, with columns named by position, from the start of a stream."""
        row = self.header_row + 2
        list(islice(csv.reader(stream, delimiter=self.separator, skipinitialspace=True), row - 1))
        while block := stream.read(size or BLOCK_BYTES) + stream.readline():
            encoded = block.encode()
            count = int(np.count_nonzero(np.frombuffer(encoded, np.uint8)[:-1] == ord("\n"))) + 1
            table = self._parse_quickly(block, encoded, count)
            if table is None:
                # A quoted cell may run on past the block, into the stream.
                lines = chain(io.StringIO(block), stream)
                rows = _parse_carefully(lines, count, row, self.separator, self.header)
                table = block_of(rows, len(self.header))
            row += len(table)
            yield table

    def _parse_quickly(self, block: str, encoded: bytes, count: int) -> pa.Table | None:
        """Arrow is fast, but needs even rows, drops blank lines and overlooks misplaced quotes."""
        import pyarrow.csv as arrow_csv

        padded = (f'{before} "' in "\n" + block for before in (self.separator, "\n", " "))
        if '"' in block and (block.count('"') % 2 or (' "' in block and any(padded))):
            return None
        names = [str(at) for at in range(len(self.header))]
        with suppress(pa.ArrowInvalid):
            table = arrow_csv.read_csv(
                pa.py_buffer(encoded),
                arrow_csv.ReadOptions(
                    column_names=names, block_size=len(encoded) + 1, use_threads=False
                ),
                arrow_csv.ParseOptions(delimiter=self.separator),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
            return table if len(table) == count else None
        return None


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
                raise SplitError(
                    f"Row {first_row + len(rows)} ({listed(cells, 4)}) has too "
                    f"{'few' if len(cells) < named else 'many'} cells for {named} columns. Mend "
                    f"or delete it, or quote values that hold {separator!r}"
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


def block_of(rows: Iterable[list[str]], width: int) -> pa.Table:
    columns = islice(zip_longest([""] * width, *rows), width)
    arrays = [pa.array([cell or None for cell in cells[1:]], pa.string()) for cells in columns]
    return pa.table(arrays, [str(at) for at in range(width)])


def empty_rows(block: pa.Table) -> np.ndarray:
    rows = np.arange(len(block))
    for column in block.itercolumns():
        cells = column if len(rows) == len(block) else column.take(rows)
        rows = rows[pc.utf8_is_space(cells).fill_null(True).to_numpy()]
        if not len(rows):
            break
    return rows
