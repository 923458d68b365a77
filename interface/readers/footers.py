"""Find the totals, means and remarks below a table, which are not data."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conjugauge.models.classifiers.spellings import MISSING_TEXT
from conjugauge.models.core.errors import InputError

TOTAL = re.compile(r"(?i)((grand )?totals?|sum) ?(\(.*\))?:?")
SUMMING = re.compile(r"(?i)\b(totals?|sum|all|overall)\b")
REMARK = re.compile(r"(?i)(sources?|notes?):")
# A row so named is a summary on its word. Max may be a person and SD a state, so others need proof.
AVERAGE = re.compile("mean|average|avg|median")
STATISTICS: dict[str, Callable[[np.ndarray], Any]] = {
    "means?|averages?|avg": np.mean,
    "median|50%": np.median,
    r"sd|st(an)?d(ard)?\.? ?(dev(iation)?)?|st\.? ?dev|s\.d": partial(np.std, ddof=1),
    "var(iance)?": partial(np.var, ddof=1),
    "sem?|st(an)?d(ard)?\\.? ?err(or)?": lambda x: np.std(x, ddof=1) / np.sqrt(len(x)),
    "min(imum)?": np.min,
    "max(imum)?": np.max,
    "25%|q1": partial(np.quantile, q=0.25),
    "75%|q3": partial(np.quantile, q=0.75),
    "n|count": len,
    "totals?|sum": np.sum,
}
QUALIFIER = re.compile(r"^(grand|overall|column) |[ .]*(\(.*\))?:?$")
LEAST_SUMMANDS = 5
LEAST_ROWS_FOR_A_NEW_LEVEL = 20
MOST_REMARKS = 20

type ReadNumbers = Callable[[pa.Array], np.ndarray]


def find_footers(raw: pa.Table, rows: np.ndarray, numbers: ReadNumbers) -> list[str]:
    """The first text of each of the last rows that is no data. `rows` are their row numbers."""
    if raw.num_columns < 2:
        return []
    end = len(raw) - _count_remarks(raw, rows)
    end -= _count_summaries(raw[:end], numbers)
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


def _count_summaries(raw: pa.Table, numbers: ReadNumbers) -> int:
    """The last rows that are named for a statistic, from the first that surely is one."""
    count = 0
    for row in range(len(raw) - 1, max(len(raw) - MOST_REMARKS - 1, 1), -1):
        cells = _cells(raw, row)
        at, label = next(((at, cell) for at, cell in enumerate(cells) if _statistic(cell)), (0, ""))
        if not label or holds(raw[:row], [raw.column_names[at]], label):
            break
        others = [cell for place, cell in enumerate(cells) if place != at]
        worded = any(cell not in MISSING_TEXT and not re.search(r"\d|^#", cell) for cell in others)
        named = AVERAGE.fullmatch(_bare(label)) and row >= LEAST_SUMMANDS and not worded
        # Average is also a rating, which a short table may well have just once.
        named = named and (row >= LEAST_ROWS_FOR_A_NEW_LEVEL or _bare(label) != "average")
        if named or _summarises(raw[: row + 1], at, numbers):
            count = len(raw) - row
    return count


def _bare(label: str) -> str:
    return QUALIFIER.sub("", label.lower())


def _statistic(label: str) -> Callable[[np.ndarray], Any] | None:
    return next((own for name, own in STATISTICS.items() if re.fullmatch(name, _bare(label))), None)


def _summarises(raw: pa.Table, label_at: int, numbers: ReadNumbers) -> bool:
    """Each number of the last row is the named statistic of those above, to the digits shown."""
    last, proven = _cells(raw, len(raw) - 1), False
    statistic = _statistic(last[label_at])
    assert statistic is not None
    for at, (cell, column) in enumerate(zip(last, raw.itercolumns(), strict=True)):
        if at == label_at or cell in MISSING_TEXT or cell.startswith("#"):
            continue
        try:
            values = numbers(column.combine_chunks())
        except InputError:
            return False
        above = values[:-1][np.isfinite(values[:-1])]
        digits = len(re.findall(r"(?<=[.,])\d+$|$", cell)[0])
        rounding = 0.51 * 10.0**-digits + 1e-9 * abs(values[-1])
        if len(above) < 2 or not abs(statistic(above) - values[-1]) <= rounding:
            return False
        proven |= len(np.unique(above)) >= LEAST_SUMMANDS or digits > 1
    return proven
