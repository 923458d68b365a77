"""Find the table in a file's first rows: separator, header and decimal mark."""

import csv
import re
from collections import Counter
from itertools import islice, pairwise

from conjugauge.models.core.errors import InputError, listed
from conjugauge.readers.cells import MISSING_NUMBERS, NUMBER, TWO_WAYS

Rows = list[list[str]]


def find_separator(lines: list[str]) -> str:
    def rows_of_one_width(separator: str) -> int:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        widths = Counter(len(row) for row in islice(rows, 50) if row)
        width, count = max(widths.items(), key=lambda item: item[::-1], default=(1, 0))
        return count if width > 1 else 0

    # The comma loses a tie, because it is the one that also occurs inside values.
    best = max("\t;|,", key=rows_of_one_width)
    return best if rows_of_one_width(best) else ","


def find_header(rows: Rows) -> int:
    """The position of the first row that is about as full as the rest. Titles are not."""
    filled = [sum(map(bool, row)) for row in rows]
    ranked = sorted(count for count in filled if count)
    if not ranked:
        raise InputError("The file is empty")
    usual = ranked[3 * len(ranked) // 4]
    # R and pandas leave the first name blank.
    indexed = any(row[0] for row in rows if row)
    at = next(
        i for i, n in enumerate(filled) if n and n + (indexed and not rows[i][0]) >= 0.7 * usual
    )
    below = [row for row in rows[at + 1 :] if any(row)]
    if _looks_like_data(rows[at], below):
        raise InputError(
            f"Row {at + 1} ({listed(rows[at], 4)}) looks like data, not column names. Add a "
            "header with a name for each column, or pass --separator if the row is split wrongly"
        )
    return at


def _looks_like_data(names: list[str], below: Rows) -> bool:
    def is_number(cell: str) -> bool:
        return any(re.fullmatch(pattern, cell) for pattern in NUMBER.values())

    alike = 0
    for name, *cells in zip(names, *(row for row in below if len(row) >= len(names)), strict=False):
        if is_number(name) or name in cells or name.lower() in MISSING_NUMBERS:
            alike += bool(name)
        elif 2 * sum(map(is_number, cells)) > len(cells):
            return False
    # Years, wavelengths and pandas' 0, 1, 2 are names that rise in even steps.
    whole = [int(name) for name in names if re.fullmatch(r"\d{1,9}", name)]
    steps = {after - before for before, after in pairwise(whole)}
    counts_up = len(whole) > 2 and len(steps) == 1 and min(steps) > 0
    return 2 * alike > sum(map(bool, names)) and not counts_up


def find_decimal(rows: Rows) -> str | None:
    """The mark that most numbers prove. 1.234 and 1,234 prove nothing."""
    point, comma = re.compile(NUMBER["."]).fullmatch, re.compile(NUMBER[","]).fullmatch
    cells = [*islice((cell for row in rows for cell in row if "." in cell or "," in cell), 5000)]
    lead = sum(bool(point(cell)) - bool(comma(cell)) for cell in cells)
    mark = "." if lead > 0 else ","
    # One mistyped 2,35 must not turn every 1.234 into a thousand.
    at_stake = sum(mark not in cell and bool(re.fullmatch(TWO_WAYS, cell)) for cell in cells)
    return mark if 3 * abs(lead) > at_stake else None


def name_positions(header: list[str]) -> dict[str, int]:
    """Each named column's position. pandas writes stand-in names for an index."""
    stand_in = re.compile(r"|Unnamed: \d+|__index_level_\d+__")
    positions: dict[str, int] = {}
    for at, name in enumerate(header):
        if not stand_in.fullmatch(name) and positions.setdefault(name, at) != at:
            raise InputError(
                f"Columns {positions[name] + 1} and {at + 1} are both named {name!r}. Rename one"
            )
    if not positions:
        raise InputError("No column has a name. Add a header with a name for each column")
    return positions
