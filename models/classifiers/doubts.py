"""Columns that a model uses, but that a person should look at first."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from conjugauge.models.core.arrays import Array
from conjugauge.models.core.errors import listed

LEAST_ROWS = 20
LEAST_COUNTS = 6
MOST_NOTES = 8
CODE_NAME = re.compile(
    r"(?i:(^|[\W_])(zip|fips|ssn|isbn|sku|phone|seqn?|serial|key)$"
    r"|(zip|post|postal|[\W_]|^)code$|[a-z][\W_](no|nr)\.?$)|[a-z](Code|No|Nr|Key)$"
)
NUMBER_NAME = re.compile(r"(?i)(num|number|no|nr|id|code)\.?$")


def doubtful_columns(
    sample: pd.DataFrame, used: Sequence[Any], settled: Collection[Any] = ()
) -> list[str]:
    """A sentence for each doubt about the `used` columns of these rows.

    The kind of a `settled` column was chosen by the user, so it is not taken for a code.
    """
    if len(sample) < LEAST_ROWS:
        return []
    codes = [name for name in used if name not in settled and _looks_like_code(sample[name])]
    notes = [
        f"{name!r} is used as a quantity, but its whole numbers look like codes or identifiers; "
        "if they are, leave it out or make it categorical."
        for name in codes
    ]
    notes += [
        f"{listed(names)} are duplicates, apart from any units or spelling; one is enough."
        for names in _duplicates(sample, used)
    ]
    rest = len(notes) - MOST_NOTES
    return notes[:MOST_NOTES] + [f"There are {rest:,} more such doubts."] * (rest > 0)


def _looks_like_code(column: pd.Series) -> bool:
    if column.dtype.kind not in "iuf":
        return False
    values = column.to_numpy(float, na_value=np.nan)
    values = values[~np.isnan(values)]
    if len(values) < LEAST_ROWS or values.min() < 0 or (values % 1).any():
        return False
    distinct, name = np.unique(values), str(column.name)
    if len(distinct) < 3:
        return False
    same_length = len(f"{distinct[0]:.0f}") == len(f"{distinct[-1]:.0f}")
    if CODE_NAME.search(name) or (NUMBER_NAME.search(name) and same_length and distinct[0] >= 100):
        return True
    if len(distinct) <= len(values) / 4:
        # Long numbers that repeat, start alike and are not round.
        alike = distinct[0] >= 10_000 and distinct[-1] < 1.2 * distinct[0]
        return bool(alike and (distinct % 10 > 0).mean() > 0.5 and np.diff(distinct).max() > 100)
    return len(distinct) == len(values) and _numbers_rows(values)


def _numbers_rows(values: Array) -> bool:
    """Distinct whole numbers that fill their range would have met by chance if measured."""
    low, high = np.quantile(values, [0.05, 0.95])
    expected_ties = (0.9 * len(values)) ** 2 / 2 / (high - low + 1)
    is_years = values.min() >= 1500 and values.max() <= 2100
    return bool(expected_ties > 12) and not is_years


def _duplicates(sample: pd.DataFrame, used: Sequence[Any]) -> Iterator[list[Any]]:
    by_content: dict[int, list[Any]] = {}
    for name in used:
        if (content := _content(sample[name])) is not None:
            by_content.setdefault(hash(content.tobytes()), []).append(name)
    return (names for names in by_content.values() if len(names) > 1)


def _content(column: pd.Series) -> Array | None:
    """What is left of a column without its units, or the names of its levels."""
    if column.dtype.kind in "biuf":
        values = column.to_numpy(float, na_value=np.nan)
    else:
        codes, levels = pd.factorize(column)
        if len(levels) > len(column) / 2:
            return pd.util.hash_pandas_object(column, index=False).to_numpy()
        values = np.where(codes < 0, np.nan, codes)
    seen = values[~np.isnan(values)]
    if not len(seen) or not (differs := seen != seen[0]).any():
        return None
    with np.errstate(all="ignore"):
        scaled = (values - seen[0]) / np.ptp(seen) * np.sign(seen[differs.argmax()] - seen[0])
    # An odd scale keeps simple fractions away from the points at which rounding turns.
    return np.nan_to_num(np.round(scaled * 1e7 * np.pi) + 0.0, nan=np.inf)


def target_looks_like_counts(classes: Sequence[Any], sizes: Array) -> bool:
    """Whole numbers, of which many are too rare to learn as classes."""
    if len(classes) < LEAST_COUNTS or not all(isinstance(c, int) and c >= 0 for c in classes):
        return False
    return bool(len(classes) > sizes.sum() / 5 or (sizes <= 2).mean() >= 1 / 3)
