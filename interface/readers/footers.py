"""Find the totals and remarks below a table, which are not data."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conjugauge.models.core.errors import InputError

TOTAL = re.compile(r"(?i)((grand )?totals?|sum) ?(\(.*\))?:?")
SUMMING = re.compile(r"(?i)\b(totals?|sum|all|overall)\b")
REMARK = re.compile(r"(?i)(sources?|notes?):")
LEAST_SUMMANDS = 5
MOST_REMARKS = 20

type ReadNumbers = Callable[[pa.Array], np.ndarray]


def find_footers(raw: pa.Table, rows: np.ndarray, numbers: ReadNumbers) -> list[str]:
    """The first text of each of the last rows that is no data. `rows` are their row numbers."""
    if raw.num_columns < 2:
        return []
    end = len(raw) - _count_remarks(raw, rows)
    end -= end > 2 and _ends_in_total(raw[:end], numbers)
    return [next(filter(None, _cells(raw, row)), "") for row in range(end, len(raw))]


def holds(raw: pa.Table, columns: list[str], spelling: str) -> bool:
    cells = (pc.utf8_trim_whitespace(raw[at]) for at in columns)
    return any(pc.any(pc.equal(column, spelling)).as_py() for column in cells)


def _cells(raw: pa.Table, row: int) -> list[str]:
    return [(column[row].as_py() or "").strip() for column in raw.itercolumns()]


def _is_new(raw: pa.Table, row: int, first: str) -> bool:
    return not holds(raw[:row], raw.column_names[:1], first)


def _count_remarks(raw: pa.Table, rows: np.ndarray) -> int:
    """Lone phrases, from one that follows an empty row or calls itself a source or note."""
    count = 0
    for row in range(len(raw) - 1, max(len(raw) - MOST_REMARKS - 1, 1), -1):
        first, *rest = _cells(raw, row)
        if any(rest) or " " not in first or not _is_new(raw, row, first):
            break
        if REMARK.match(first) or (rows[row] - rows[row - 1] > 1 and len(rest) > 1):
            count = len(raw) - row
    return count


def _ends_in_total(raw: pa.Table, numbers: ReadNumbers) -> bool:
    """The row calls itself a total, or each of its numbers is the sum of those above."""
    last = _cells(raw, len(raw) - 1)
    if TOTAL.fullmatch(last[0]):
        return _is_new(raw, len(raw) - 1, last[0])
    proven = False
    for cell, column in zip(last, raw.itercolumns(), strict=True):
        if not cell or SUMMING.search(cell):
            continue
        try:
            values = numbers(column.combine_chunks())
        except InputError:
            return False
        above = values[:-1][np.isfinite(values[:-1])]
        if not np.isclose(above.sum(), values[-1], rtol=1e-4, atol=0):
            return False
        # Where one value dwarfs the rest, a second like it is no sign of a sum.
        spread_out = abs(values[-1]) > 2 * abs(above).max(initial=0)
        proven |= bool(spread_out and np.count_nonzero(above) >= LEAST_SUMMANDS)
    return proven
