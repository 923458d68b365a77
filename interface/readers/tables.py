"""The one place that reads users' tables. docs/files.md states the rules."""

import codecs
import difflib
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from tqdm import tqdm

from conjugauge.analysis.delimited import layout
from conjugauge.analysis.delimited.reader import empty_rows
from conjugauge.analysis.memory import is_out_of_memory
from conjugauge.models.core.errors import InputError, listed, require_choice
from conjugauge.readers import formats
from conjugauge.readers.cells import ColumnReader, is_empty
from conjugauge.readers.footers import find_footers, holds

CHUNK_ROWS = 100_000
CHUNK_BYTES = 1 << 26


def open_table(
    path: str | os.PathLike[str],
    *,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    wanted: Collection[str] = (),
) -> "TableFile":
    """Read the header of a CSV, TSV, xlsx or Parquet file. Options left at None are inferred.

    `wanted` are names that the header should have, which tell it from a title.
    """
    path = Path(path)
    separator = "\t" if separator in ("tab", r"\t") else separator
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise InputError(f"--separator must be one character or 'tab'; got {separator!r}")
    if decimal is not None:
        require_choice("--decimal", decimal, (".", ","))
    try:
        codecs.lookup(encoding or "utf-8")
    except LookupError:
        raise InputError(f"--encoding {encoding!r} is unknown; try utf-8 or cp1252") from None
    with blaming(path):
        if not path.is_file():
            kind = "a folder" if path.is_dir() else "a pipe or device"
            raise InputError(f"This is {kind}, not a file" if path.exists() else "No such file")
        with path.open("rb") as file:
            signature = file.read(4)
        if not signature:
            raise InputError("The file is empty")
        if signature == b"PK\x03\x04":
            return TableFile(path, formats.open_workbook(path, decimal, wanted))
        if signature == b"PAR1":
            return TableFile(path, formats.open_parquet(path, decimal))
        return TableFile(path, formats.open_text(path, encoding, separator, decimal, wanted))


class TableFile:
    """A file's column names, its rows in chunks, and notes on how they were read."""

    def __init__(self, path: Path, source: formats.Source) -> None:
        self.path = path
        self.source = source
        self._fits_one_chunk = True
        self._empty: set[str] = set()
        self._positions = layout.name_positions(source.header)
        self.columns = list(self._positions)
        self.notes = list(source.notes)
        self.late: dict[str, Any] = {}
        """The first values of each column that is empty throughout the first chunk."""
        self.coded = [name.strip() for name in source.coded]

    def find(self, name: str) -> str:
        """The column that a name means, allowing for letter case, spaces and underscores."""
        if name in self._positions:
            return name
        forms = {column: layout.loosely(column) for column in self.columns}
        alike = [column for column, form in forms.items() if form == layout.loosely(name)]
        if len(alike) == 1:
            return alike[0]
        near = difflib.get_close_matches(layout.loosely(name), forms.values(), n=1)
        guesses = [column for column, form in forms.items() if form in near]
        hint = f" Did you mean {' or '.join(map(repr, guesses))}?" if guesses else ""
        if len(self.columns) == 1:
            hint += " If the file has more columns, pass --separator."
        raise InputError(
            f"{self.path} has no column {name!r}. It has {listed(self.columns, 30)}.{hint}"
        )

    def chunks(
        self,
        columns: Iterable[str] | None = None,
        *,
        labels: Iterable[str] = (),
        strings: Iterable[str] = (),
        numbers: Iterable[str] = (),
        known: Mapping[str, Iterable[object]] | None = None,
        keep_empty: bool = False,
        progress: bool = True,
    ) -> Iterator[pd.DataFrame]:
        """The rows, indexed as a spreadsheet numbers them, with the same dtypes in every chunk.

        `labels` are class or group columns, `strings` must be text and `numbers` numeric; the
        rest are inferred. `known` gives the levels that a column's spellings are matched to.
        A column in `strings` keeps its letter case; if it is a label too, only blanks are missing.
        `keep_empty` keeps rows of empty cells, though not blank lines.
        """
        names = self.columns if columns is None else list(dict.fromkeys(map(self.find, columns)))
        levels = {}
        for name, each in (known or {}).items():
            with suppress(InputError):  # a prediction file need not have the target
                levels[self.find(name)] = tuple(map(str, each))
        verbatim = set(map(self.find, strings))
        kinds = dict.fromkeys([*levels, *verbatim], "text")
        kinds |= dict.fromkeys(map(self.find, numbers), "number")
        kinds |= dict.fromkeys(map(self.find, labels), "label")
        features = [str(at) for name, at in self._positions.items() if kinds.get(name) != "label"]
        reader = partial(ColumnReader, decimal=self.source.decimal, separator=self.source.separator)
        readers = {
            str(self._positions[name]): reader(
                name,
                kinds.get(name),
                note=self._note,
                keep_case=name in verbatim,
                known=levels.get(name, ()),
            )
            for name in names
        }
        with blaming(self.path):
            chunks = self._raw_chunks([*map(int, readers)] or [0], keep_empty, progress)
            for number, (raw, rows) in enumerate(chunks):
                if number == 0 and not self._fits_one_chunk:
                    self._look_ahead(raw, readers)
                self._require_results(readers, rows)
                marks_missing = partial(holds, raw, [] if self.source.typed else features)
                values = {
                    column.name: column.read(raw[at].combine_chunks(), rows, marks_missing)
                    for at, column in readers.items()
                }
                yield pd.DataFrame(values, index=pd.Index(rows, name="row"))

    def _require_results(self, readers: Mapping[str, ColumnReader], rows: np.ndarray) -> None:
        for at, formulas in self.source.uncalculated.items():
            if str(at) in readers and len(found := np.intersect1d(formulas, rows)):
                raise InputError(
                    f"Row {found[0]}, column {readers[str(at)].name!r} has a formula with no saved "
                    "result. Open the workbook in a spreadsheet, and save it again"
                )

    def _look_ahead(self, first: pa.Table, readers: Mapping[str, ColumnReader]) -> None:
        """A column that starts empty takes its type from the first chunk in which it has values."""
        waiting = {
            at
            for at, column in readers.items()
            if column.kind != "label" and at not in self._empty and is_empty(first[at])
        }
        for raw, rows in self._raw_chunks([*map(int, waiting)], False, False) if waiting else ():
            for at in [at for at in waiting if not is_empty(raw[at])]:
                values = readers[at].read(raw[at].combine_chunks(), rows, lambda _: False)
                self.late[readers[at].name] = values[~pd.isna(values)]
                waiting.remove(at)
            if not waiting:
                break
        self._empty |= waiting

    def specimen(self, first: pd.DataFrame) -> pd.DataFrame:
        """Rows of the first chunk to infer kinds from, with later values in its empty columns."""
        late = {name: own[: len(first)] for name, own in self.late.items() if name in first}
        filled = {name: pd.Series(own, first.index[: len(own)]) for name, own in late.items()}
        return (
            pd.DataFrame({name: filled.get(name, first[name]) for name in first}, first.index)
            if late
            else first
        )

    def _raw_chunks(
        self, positions: list[int], keep_empty: bool, progress: bool
    ) -> Iterator[tuple[pa.Table, np.ndarray]]:
        tables: list[pa.Table] = []
        numbers: list[np.ndarray] = []
        row, empty = self.source.first_row, 0
        shape = "Reading {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
        with tqdm(
            total=1000, delay=1.5, leave=False, file=sys.stderr, disable=not progress,
            bar_format=shape, mininterval=0.5,
        ) as bar:  # fmt: skip
            for block, share in self.source.blocks(positions):
                rows = np.arange(row, row + len(block))
                row += len(block)
                if not self.source.typed and len(blank := empty_rows(block)):
                    if keep_empty:
                        blank = blank[block[0].take(blank).is_valid().to_numpy()]
                    empty += len(blank)
                    kept = np.delete(np.arange(len(block)), blank)
                    block, rows = block.take(kept), rows[kept]
                if not len(block):
                    continue
                size = sum(table.get_total_buffer_size() for table in tables)
                if sum(map(len, tables)) > CHUNK_ROWS or size > CHUNK_BYTES:
                    self._fits_one_chunk = False
                    yield pa.concat_tables(tables), np.concatenate(numbers)
                    tables, numbers = [], []
                tables.append(block)
                numbers.append(rows)
                bar.update(int(1000 * share) - bar.n)
        if not tables:
            raise InputError("The file has a header, but no rows of data")
        raw, rows = pa.concat_tables(tables), np.concatenate(numbers)
        if keep_empty and not self.source.typed and raw.num_columns > 2:
            # Spreadsheets pad a table with empty rows. Only in a narrow one are those likely
            # missing values.
            end = int(np.delete(np.arange(len(raw)), empty_rows(raw)).max(initial=0)) + 1
            raw, rows, empty = raw[:end], rows[:end], empty + len(raw) - end
        if empty:
            self._note(f"Skipped {empty:,} empty row{'s' * int(empty > 1)}.")
        footers = [] if self.source.typed else find_footers(raw, rows, self._numbers)
        end = len(raw) - len(footers)
        for row, text in zip(rows[end:], footers, strict=True):
            self._note(f"Skipped row {row} ({text!r}), a summary or a note below the table.")
        yield raw[:end], rows[:end]

    def _numbers(self, cells: pa.Array) -> np.ndarray:
        column = ColumnReader(
            "", "number", self.source.decimal, self.source.separator, lambda _: None
        )
        return column.read(cells, np.arange(len(cells)), lambda _: False)

    def _note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Name the file in every error. Readers of damaged files raise exceptions of any type."""
    try:
        yield
    except layout.SplitError as error:
        raise InputError(f"{path}: {error}. If rows are split wrongly, pass --separator") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except UnicodeError as error:
        raise InputError(
            f"{path}: The text cannot be decoded ({error}). Pass --encoding, such as cp1252"
        ) from error
    except PermissionError as error:
        raise InputError(f"{path}: Permission to read the file is denied") from error
    except Exception as error:
        if is_out_of_memory(error):
            raise MemoryError from error
        raise InputError(
            f"{path}: The file cannot be read as CSV, xlsx or Parquet, and may be damaged ({error})"
        ) from error
