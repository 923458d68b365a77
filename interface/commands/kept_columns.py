"""Columns that go from the input to the predictions, cell for cell."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from conjugauge.analysis.delimited.layout import name_positions
from conjugauge.commands.csv_output import spreadsheet_text
from conjugauge.commands.prediction_rows import Rows
from conjugauge.models.core.errors import InputError
from conjugauge.readers.tables import TableFile, blaming


class KeepingTable:
    """Stands in for a table, and notes which of its rows the model has been given."""

    def __init__(self, table: TableFile, kept: Sequence[str]) -> None:
        self.table, self.kept = table, list(dict.fromkeys(map(table.find, kept)))
        self.given: list[np.ndarray] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self.table, name)

    def chunks(
        self, columns: Iterable[str], *, strings: Iterable[str] = (), **options: Any
    ) -> Iterator[pd.DataFrame]:
        """The kept columns are read too, so that a row with only an identifier is not empty."""
        names = list(dict.fromkeys(map(self.table.find, columns)))
        others = [name for name in self.kept if name not in names]
        for frame in self.table.chunks([*names, *others], strings=[*strings, *others], **options):
            self.given.append(frame.index.to_numpy())
            yield frame[names]

    def beside(self, chunks: Iterator[Rows]) -> Iterator[Rows]:
        """The cells come from the file again, since reading respells them: 1.0 becomes 1."""
        source = self.table.source
        positions = [name_positions(source.header)[name] for name in self.kept]
        blocks = (block.select([*map(str, positions)]) for block, _ in source.blocks(positions))
        start = source.first_row
        waiting: list[pa.Table] = []
        for rows in chunks:
            if taken := [name for name in self.kept if name in rows]:
                raise InputError(f"--keep {taken[0]} would repeat a column of the output")
            wanted, self.given = np.concatenate(self.given) - start, []
            end = int(wanted.max(initial=-1)) + 1
            with blaming(self.table.path):
                while not waiting or sum(map(len, waiting)) < end:
                    waiting.append(next(blocks))
            cells = pa.concat_tables(waiting)
            waiting, start = [cells[end:]], start + end
            pairs = zip(self.kept, cells.take(wanted).columns, strict=True)
            yield {
                spreadsheet_text(name): _safe(own.combine_chunks()) for name, own in pairs
            } | rows


def _safe(cells: pa.Array) -> pa.Array:
    if pa.types.is_floating(cells.type):
        with suppress(pa.ArrowInvalid):  # as floats, large whole numbers print as 1e+10
            cells = cells.cast(pa.int64())
    cells = cells.cast(pa.string())
    risky = pc.fill_null(pc.match_substring_regex(cells, r"^[^\pL\pN]"), False)
    guarded = pa.array(map(spreadsheet_text, cells.filter(risky).to_pylist()), pa.string())
    return pc.replace_with_mask(cells, risky, guarded)
