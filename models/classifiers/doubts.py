"""Columns that a model uses, but that a person should look at first."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from conjugauge.models.core.arrays import Array
from conjugauge.models.core.errors import listed

LEAST_ROWS = 20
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
        f"{listed(names)} hold the same values, so one of them is enough."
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
        content = pd.util.hash_pandas_object(sample[name], index=False).to_numpy()
        by_content.setdefault(hash(content.tobytes()), []).append(name)
    return (names for names in by_content.values() if len(names) > 1)
