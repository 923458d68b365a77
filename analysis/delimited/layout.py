"""Find the table in a file's first rows: separator, header and decimal mark."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from itertools import islice, pairwise

from conjugauge.models.classifiers.spellings import ANY_NUMBER, MISSING_NUMBERS, NUMBER, TWO_WAYS
from conjugauge.models.core.errors import InputError, listed

Rows = list[list[str]]
MOST_TITLE_ROWS = 20
QUOTED_CELL = re.compile(r'(?<![^\r\n\t;|,])"[^"]*(?:""[^"]*)*"(?![^\r\n\t;|,])')


class SplitError(InputError):
    """The rows make no table, perhaps because they were split at the wrong character."""


def find_separator(lines: list[str], wanted: Collection[str] = ()) -> str:
    # Under a wrong separator, the lines of a quoted cell would count as rows.
    unquoted = QUOTED_CELL.sub("cell", "".join(lines)).splitlines()

    def rows_of_one_width(separator: str) -> int:
        rows = csv.reader(unquoted, delimiter=separator, skipinitialspace=True)
        widths = Counter(len(row) for row in islice(rows, 50) if row)
        width, count = max(widths.items(), key=lambda item: item[::-1], default=(1, 0))
        return count if width > 1 else 0

    # Spaces stand inside values too, so they separate only as R's write.table has them, or where
    # nothing else does and they set a wanted name apart.
    if re.fullmatch(r'"[^"]*"( "[^"]*")+\s*', lines[0]) or "".join(lines[1:2]).startswith('"1" '):
        return " "
    # The comma loses a tie, because it is the one that also occurs inside values.
    best = max("\t;|,", key=rows_of_one_width)
    if rows_of_one_width(best):
        return best
    spaced = _count_wanted(lines[0].split(), wanted) > _count_wanted([lines[0]], wanted)
    return " " if spaced and rows_of_one_width(" ") else ","


def loosely(name: str) -> str:
    """The same for names that differ in letter case, spaces and underscores."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def _count_wanted(row: list[str], wanted: Collection[str]) -> int:
    return len({*map(loosely, wanted)} & {*map(loosely, row)}) if wanted else 0


def with_row_names(rows: Rows, wanted: Collection[str]) -> Rows:
    """R's write.table gives the row names no cell in the header. This adds a blank one."""
    filled = [at for at, row in enumerate(rows) if any(row)]
    width = len(rows[filled[-1]]) if filled else 0
    at = max((at for at in filled if len(rows[at]) != width), default=None)
    if at is None or len(rows[at]) != width - 1:
        return rows
    body = [rows[below] for below in filled if below > at]
    names = {row[0] for row in body if not re.fullmatch(r"-?\d*[.,]\d+|", row[0])}
    if len(names) < len(body) or not any(row[-1] for row in body):
        return rows
    # A title may be one cell short too, but then the row below it is the header.
    is_header = body[0][0] == "1" or (
        len(body) > 2
        and (
            _count_wanted(rows[at], wanted) > _count_wanted(body[0], wanted)
            or _looks_like_data(body[0], body[1:])
        )
    )
    return [*rows[:at], ["", *rows[at]], *rows[at + 1 :]] if is_header else rows


def with_whole_brackets(header: list[str], below: Rows, separator: str) -> list[str]:
    """Join what an unquoted p[1,2] was split into, if the rows have no cells for the pieces."""
    joined: list[str] = []
    for name in header:
        if joined and joined[-1].count("[") > joined[-1].count("]"):
            joined[-1] += separator + name
        else:
            joined.append(name)
    return joined if len(next(filter(any, below), ())) == len(joined) else header


def find_header(rows: Rows, wanted: Collection[str] = ()) -> int:
    """The position of the first row that is about as full as the rest.

    A title with commas may be as full. It gives way to a row that has more of the `wanted` names.
    """
    filled = [sum(map(bool, row)) for row in rows]
    ranked = sorted(count for count in filled if count)
    if not ranked:
        raise InputError("The file is empty")
    usual = ranked[3 * len(ranked) // 4]
    # R and pandas leave the first name blank.
    indexed = any(row[0] for row in rows if row)
    full = [
        i for i, n in enumerate(filled) if n and n + (indexed and not rows[i][0]) >= 0.7 * usual
    ]

    # A title that is a cell short stands over a row of names, and that over numbers.
    first, second, third = (rows[at] for at in (full * 3)[:3])
    numbers = [any(map(_is_number, row)) for row in (second, third)]
    named = not MISSING_NUMBERS & {*map(str.lower, second)}
    if len(first) < len(second) and named and numbers == [False, True]:
        full = full[1:]

    def is_data(at: int) -> bool:
        below = [row for row in rows[at + 1 :] if any(row)]
        return _count_wanted(rows[at], wanted) < 2 and _looks_like_data(rows[at], below)

    best = max(full[:MOST_TITLE_ROWS], key=lambda at: _count_wanted(rows[at], wanted))
    for at in (best, full[0]):
        if not is_data(at):
            return at
    raise SplitError(
        f"Row {at + 1} ({listed(rows[at], 4)}) looks like data, not column names. Add a header "
        "with a name for each column"
    )


def _is_number(cell: str) -> bool:
    return re.fullmatch(ANY_NUMBER, cell) is not None


def _looks_like_data(names: list[str], below: Rows) -> bool:
    alike = 0
    for name, *cells in zip(names, *(row for row in below if len(row) >= len(names)), strict=False):
        if _is_number(name) or name in cells or name.lower() in MISSING_NUMBERS:
            alike += bool(name)
        elif 2 * sum(map(_is_number, cells)) > len(cells):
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
