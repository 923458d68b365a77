"""Which kind each column of a table is, and which columns are no features at all."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from conjugauge.models.classifiers.features import YES_NO, Features, distinct_texts
from conjugauge.models.classifiers.spellings import PADDED, infer_type, judged_rows
from conjugauge.models.core.arrays import Array
from conjugauge.models.core.errors import InputError, LimitError, listed, require_choice
from conjugauge.models.core.labels import plain

KINDS = ("bernoulli", "categorical", "gaussian", "poisson", "multinomial")
TEXT_TYPES = {"bernoulli": "word presence", "multinomial": "word counts"}
MAX_COLUMNS = 2_000_000
LEAST_ROWS_FOR_IDENTIFIER = 20
MOST_LEVELS_WITH_UNITS = 12

MEASURE = re.compile(r"[-+]?\d+(?:[.,]\d+)? ?([^\d\s]{1,8})")
IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_]|^(row_?(name|number|no)s?|unnamed: 0)$)|[a-z](Id|ID)$"
)
UNIT_NAME = re.compile(
    r"(?i)(patient|subject|participant|respondent|customer|user|case|record|order)"
    r"[\W_]?(id|no|nr|num|number)?\.?"
)
DATE_NAME = re.compile(r"(?i:(^|[\W_])(date|datetime|timestamp|dob)($|[\W_]))|[a-z]Date$")
# These may count up from row to row, and still be measurements.
TIME_NAME = re.compile(
    r"(?i)(^|[\W_])(t|time|hour|day|week|month|year|yr|period|age|dose)s?($|[\W_])"
)
MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = re.compile(
    r"(?i)([a-z]+day,? |[a-z]{3},? )?"
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.] ?\d\d?[-/.] ?(\d\d)?\d\d|\d{4}-\d\d"
    rf"|\d\d?(st|nd|rd|th|\.)?[- ]?{MONTH}[-, ]*\d{{2,4}}|{MONTH}[- ](\d\d?\w*,? )?\d{{2,4}}"
    rf"|\d\d?-(?=[a-z]{{3}}$){MONTH})"
    r"([T, ]+\d\d?:\d\d.*)?"
)


@dataclass(frozen=True, eq=False)
class Schema:
    names: Sequence[Any]
    positions: Mapping[str, Array]
    """The columns of each type: a kind, or one of the two types of text."""
    given: Array
    """Which columns the user gave a kind."""
    left_out: Mapping[Any, str] = field(default_factory=dict)
    pairs: Mapping[Any, Sequence[str]] = field(default_factory=dict)
    """Failure and success, for a bernoulli column of two words."""

    @property
    def column_types(self) -> dict[Any, str]:
        found = {int(place): name for name, places in self.positions.items() for place in places}
        return {self.names[place]: found[place] for place in sorted(found)}

    @property
    def kinds(self) -> dict[Any, str]:
        kind_of = {column_type: kind for kind, column_type in TEXT_TYPES.items()}
        return {
            name: kind_of.get(column_type, column_type)
            for name, column_type in self.column_types.items()
        }


def infer_schema(
    table: Features,
    kinds: Any,
    *,
    numeric_only: bool = False,
    chosen: bool = False,
    copies: float = 1,
) -> Schema:
    """`kinds` is None, one kind, or {column: kind}. What it leaves open is inferred.

    A column that the user has `chosen` is never left out. `copies` is the mean weight of a row.
    """
    width = len(table.names)
    if width == 0:
        raise InputError(
            f"X has 0 feature(s) (shape={table.data.shape}) while a minimum of 1 is required."
        )
    if width > MAX_COLUMNS:
        raise LimitError(f"{width:,} columns are past the limit of {MAX_COLUMNS:,}; choose fewer")
    codes = _given_kinds(table, kinds)
    given, left_out = codes >= 0, {}
    pairs: dict[Any, list[str]] = {}
    column_types = (*KINDS, *TEXT_TYPES.values())
    numeric = np.ones(width, bool)
    if isinstance(table.data, pd.DataFrame):
        numeric = np.array([dtype.kind in "biuf" for dtype in table.data.dtypes])
        for position in np.flatnonzero(~numeric).tolist():
            name, kind = table.names[position], KINDS[codes[position]] if given[position] else None
            column_type, pair = _read_words(table.column(position), name, kind, copies)
            if column_type in column_types:
                codes[position] = column_types.index(column_type)
                pairs |= {name: pair} if pair else {}
            elif column_type == "numbers":
                numeric[position] = True
            elif chosen:
                raise InputError(
                    f"{name!r} looks like {column_type}; leave it out, or use it with "
                    f"kinds={ {name: 'categorical'} }"
                )
            else:
                left_out[name] = column_type
        for position in (
            np.flatnonzero(numeric & ~given).tolist() if table.named and not chosen else ()
        ):
            if reason := _numeric_non_feature(table, position):
                left_out[table.names[position]], numeric[position] = reason, False
    unknown = np.flatnonzero(numeric & ~given)
    if numeric_only:
        codes[unknown] = codes[codes == KINDS.index("bernoulli")] = KINDS.index("gaussian")
    elif len(unknown):
        codes[unknown] = _numeric_kinds(table, unknown)
    positions = {name: np.flatnonzero(codes == code) for code, name in enumerate(column_types)}
    positions = {name: places for name, places in positions.items() if len(places)}
    return Schema(table.names, positions, given, left_out, pairs)


def _given_kinds(table: Features, kinds: Any) -> Array:
    codes = np.full(len(table.names), -1)
    if isinstance(kinds, Mapping):
        place = {name: position for position, name in enumerate(table.names)}
        for name, kind in kinds.items():
            if plain(name) not in place:
                raise InputError(f"kinds names {name!r}, but the columns are {listed(table.names)}")
            require_choice(f"the kind of {name!r}", kind, KINDS)
            codes[place[plain(name)]] = KINDS.index(kind)
    elif kinds is not None:
        require_choice("kinds", kinds, KINDS)
        codes[:] = KINDS.index(kinds)
    return codes


def _is_binary(values: Array) -> Array:
    return (values == 0) | (values == 1) | np.isnan(values)


def _numeric_kinds(table: Features, positions: Array) -> Array:
    """Zeros and ones are bernoulli; other sparse columns are counts; all else is gaussian."""
    kinds = np.full(len(positions), KINDS.index("gaussian"))
    if sparse.issparse(table.data):
        rows = table.numbers(positions)
        binary = np.bincount(rows.indices[~_is_binary(rows.data)], minlength=len(kinds)) == 0
        full = np.bincount(rows.indices, minlength=len(kinds)) >= rows.shape[0] / 2
        # One-hot columns beside measurements, as a ColumnTransformer gives them, are no counts.
        if (binary | full).all() or (rows.data < 0).any():
            kinds[binary] = KINDS.index("bernoulli")
        else:
            kinds[:] = KINDS.index("multinomial")
        return kinds
    # The first rows rule most columns out, which saves a pass over a long table.
    binary = np.flatnonzero(_is_binary(table.rows(slice(64)).numbers(positions)).all(0))
    if len(binary):
        values = table.numbers(positions[binary])
        kinds[binary[_is_binary(values).all(0) & ~np.isnan(values).all(0)]] = KINDS.index(
            "bernoulli"
        )
    return kinds


def _numeric_non_feature(table: Features, position: int) -> str | None:
    name, column = str(table.names[position]), table.column(position)
    if column.dtype.kind not in "biuf":
        column = pd.Series(table.numbers(np.array([position]))[:, 0])
    first = column.array[:LEAST_ROWS_FOR_IDENTIFIER]
    if IDENTIFIER_NAME.search(name) and (column.dropna() % 1 == 0).all():
        return "an identifier"
    if DATE_NAME.search(name) and column.min() > 10_000:
        return "dates"
    if len(first) < LEAST_ROWS_FOR_IDENTIFIER or column.dtype.kind == "b":
        return None
    if UNIT_NAME.fullmatch(name) and column.is_unique and (column % 1 == 0).all():
        return "an identifier"
    counts_up = (np.diff(first.to_numpy(float, na_value=np.nan)) == 1).all()
    numbered = counts_up and first[0] % 1000 in (0, 1) and not TIME_NAME.search(name)
    if numbered and (column.diff().iloc[1:] == 1).all():
        return "a row number"
    return None


def _read_words(
    column: pd.Series, name: Any, kind: str | None, copies: float
) -> tuple[str, list[str] | None]:
    """A type, "numbers", or the reason to leave a column out; and a bernoulli column's words."""
    if kind in ("categorical", "gaussian", "poisson"):
        return kind, None
    if column.dtype.kind in "mM" or isinstance(column.dtype, pd.PeriodDtype):
        return kind or "dates", None
    codes, levels = distinct_texts(column)
    if not levels:
        return kind or "categorical", None
    filled, sample = int((codes >= 0).sum()), levels[:200]
    counts = np.bincount((codes[codes >= 0] if filled < len(codes) else codes)[judged_rows(filled)])
    held, _ = infer_type({levels[code]: counts[code] for code in np.flatnonzero(counts).tolist()})
    # One letter alone may be a level of something else, such as F for female.
    spelled = {level.lower() for level in sample}
    if held == "boolean" or spelled == {"t", "f"} or (kind and spelled <= set(YES_NO)):
        return kind or "bernoulli", None
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    if held == "number" and (kind or not declared):
        padded = next(filter(re.compile(PADDED).fullmatch, levels), None)
        if padded and not kind and not any("." in level for level in sample):
            raise InputError(
                f"column {name!r} is read as numbers, but {padded!r} has a leading zero, like a "
                "code; correct it, or name the column's kind in kinds="
            )
        return kind or "numbers", None

    words = np.mean([len(level.split()) for level in sample])
    if kind == "multinomial" or (
        kind == "bernoulli" and words >= 2 and (len(levels) > 2 or words >= 3)
    ):
        return TEXT_TYPES[kind], None
    if kind == "bernoulli":
        if len(levels) != 2:
            raise InputError(
                f"a bernoulli column needs two values, but {name!r} has {listed(levels)}; use "
                "the kind categorical"
            )
        return kind, sorted(levels)
    units = [found[1] for level in sample if (found := MEASURE.fullmatch(level))]
    if (
        len(units) > max(MOST_LEVELS_WITH_UNITS, 0.8 * len(sample))
        and len(set(units)) <= 3
        and not declared
    ):
        raise InputError(
            f"column {name!r} has numbers with units, such as {levels[0]!r}; remove the units, or "
            "name its kind as categorical in kinds="
        )
    if np.mean([bool(DATE.fullmatch(level)) for level in sample]) >= 0.8:
        return "dates", None
    if declared and len(levels) < filled:
        return "categorical", None
    # With few rows, even real levels seldom repeat.
    distinct = len(levels) / (filled * copies)
    most_differ = (
        distinct > (0.5 if filled >= 200 else 0.9 if filled >= 20 else 0.99) and filled >= 10
    )
    capitals = np.mean(
        [word.lstrip("(\"'")[:1].isupper() for text in sample for word in text.split()]
    )
    if most_differ and words <= 5 and (capitals > 0.8 or "name" in str(name).lower()):
        return "an identifier", None
    if (words >= 2.5 and len(levels) > filled / 2) or (words >= 3 and len(levels) > 100):
        return "word presence", None
    return "an identifier" if most_differ or IDENTIFIER_NAME.search(
        str(name)
    ) else "categorical", None
