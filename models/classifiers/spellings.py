"""How people write numbers, missing values and answers, and what a column of text holds.

Files and DataFrames both go by these rules.
"""

import re
from collections.abc import Mapping

import numpy as np

SPACERS = " '\u2019\u00a0\u202f"  # between thousands, under either decimal mark


def _number(decimal: str, thousands: str) -> str:
    whole = f"[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}{SPACERS}][0-9]{{3}})+"
    digits = f"(?:{whole})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+"
    return f"[-+\u2212]?(?:(?:{digits})(?:[eE][-+]?[0-9]+)?|(?i:inf|infinity))"


NUMBER = {".": _number(".", ","), ",": _number(",", ".")}

ANY_NUMBER = f"(?:{NUMBER['.']}|{NUMBER[',']})"

# Amounts, percentages and accountants' negatives are refused rather than taken for levels.
NUMBER_LIKE = f"[-(<>]?[$€£]? ?{ANY_NUMBER}[ \u00a0]?[-%€)]?"

TWO_WAYS = r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}"

# "None" and "Na" are missing only among numbers: in text they are often real levels.
MISSING_TEXT = {"NA", "N/A", "na", "n/a", "N/a", "n.a.", "NaN", "nan", "NAN", "NULL", "Null"}

MISSING_TEXT |= {"null", "#N/A", "<NA>", "\\N", "?", ".", "-", "--", "\u2013", "\u2014", ""}
MISSING_NUMBERS = {word.lower() for word in MISSING_TEXT} | {"none", "missing"}

YES, NO = {"yes", "y", "true"}, {"no", "n", "false"}
PADDED = "0[0-9]+"
JUDGED_CELLS = 5_000
MOST_TYPOS = 2
MOST_NUMBERED_LEVELS = 10
MOST_SPELLINGS_OF_TYPOS = 20


def without_point_zero(text: str) -> str:
    """A whole number is the same however it was saved.

    >>> [without_point_zero(text) for text in ("4.0", "-4.00", "4.05", "v4.0")]
    ['4', '-4', '4.05', 'v4.0']
    """
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text)


def judged_rows(count: int) -> np.ndarray:
    """The rows of a long column that `infer_type` needs to see."""
    return np.linspace(0, count - 1, min(count, JUDGED_CELLS)).astype(int)


def infer_type(cells: Mapping[str, int]) -> tuple[str, str | None]:
    """Whether counted cells are "number", "boolean" or "text", and why, if text might surprise.

    A column is "number" despite a few typos, so that reading it names the first one.

    >>> from collections import Counter
    >>> [infer_type(Counter(x.split()))[0] for x in ("1.5 2.O 3", "0 1 2 3+", "yes NA N")]
    ['number', 'text', 'boolean']
    """
    counts = {cell: n for cell, n in cells.items() if cell not in MISSING_TEXT}
    if not counts:
        return "number", None
    if all(cell.lower() in YES or cell.lower() in NO for cell in counts):
        return "boolean", None
    present = {cell: n for cell, n in counts.items() if cell.lower() not in MISSING_NUMBERS}
    numbers = [*filter(re.compile(NUMBER_LIKE).fullmatch, present)]
    if not numbers:
        return "text", None

    def amount(pattern: str) -> int:
        return sum(present[cell] for cell in filter(re.compile(pattern).fullmatch, numbers))

    total = sum(present.values())
    share = sum(map(present.__getitem__, numbers)) / total
    if amount(PADDED) > min(MOST_TYPOS, total / 10) and not amount(".*[.,].*"):
        return "text", "because its codes have leading zeros"
    # Typos are few, or few in kind. Many different non-numbers make a column of codes.
    numeric = share >= 0.9 or (
        share >= 0.5 and len(present) - len(numbers) <= MOST_SPELLINGS_OF_TYPOS
    )
    # A few whole numbers beside a recurring "3+" or ">60" are the levels of a scale.
    if len(numbers) <= MOST_NUMBERED_LEVELS and not amount(r".*\d[.,]\d.*"):
        numeric &= total - amount(ANY_NUMBER) <= MOST_TYPOS
        numeric &= share >= 0.9 or not all(len(cell) == 1 for cell in numbers)
    if numeric:
        return "number", None
    return "text", f"though {share:.0%} of it is numbers" if share > 0.1 else None
