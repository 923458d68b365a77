"""Turn one column's raw cells into numbers, yes/no values or text, alike in every chunk."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from conjugauge.analysis.delimited.numbers import is_written_number, plain_digits
from conjugauge.models.classifiers.spellings import (
    MISSING_NUMBERS,
    MISSING_TEXT,
    NO,
    NUMBER,
    PADDED,
    TWO_WAYS,
    YES,
    infer_type,
    judged_rows,
    without_point_zero,
)
from conjugauge.models.core.errors import InputError, listed

MOST_LEVELS = 10_000
TEXT = pd.StringDtype("pyarrow", na_value=np.nan)


@dataclass
class ColumnReader:
    """The first chunk settles `kind`, unless the caller has, and later chunks must fit it."""

    name: str
    kind: str | None  # "number", "boolean", "text" or "label"
    decimal: str | None
    separator: str | None
    note: Callable[[str], None]
    keep_case: bool = False
    known: tuple[str, ...] = ()
    inferred: bool = False
    merged: int = 0
    free_text: bool | None = None
    yes_or_no: bool | None = None
    # What each spelling seen so far is read as, and the spelling chosen for each folded form.
    meanings: dict[str, str | None] = field(default_factory=dict)
    usual: dict[str, str] = field(default_factory=dict)

    def read(self, cells: pa.Array, rows: np.ndarray, marks_missing: Callable[[str], bool]) -> Any:
        """`marks_missing` tells whether other columns hold a spelling of missing."""
        self.inferred |= self.kind is None
        if self.kind in (None, "number") and (plain := self._plain_numbers(cells)) is not None:
            self.kind = "number"
            return plain
        cells = self._as_text(cells)
        self.kind = self.kind or self._infer(cells)
        if self.kind in ("text", "label"):
            return pd.array(self._levels(cells, marks_missing), dtype=TEXT)
        cells = self._without_missing(cells)
        if self.kind == "number" and (plain := self._plain_numbers(cells)) is not None:
            return plain
        words = pc.utf8_lower(cells)
        yes, no = _among(words, YES), _among(words, NO)
        if self.kind == "boolean":
            self._refuse(cells, rows, pc.invert(pc.or_(yes, no)), "is not yes or no")
            return pd.arrays.BooleanArray(_numpy(yes), _numpy(cells.is_null()))
        if not self.inferred:
            yes, no = _among(words, YES | {"t"}), _among(words, NO | {"f"})
            cells = pc.if_else(yes, "1", pc.if_else(no, "0", cells))
        return self._written_numbers(cells, rows)

    def _plain_numbers(self, cells: pa.Array) -> np.ndarray | None:
        """The fast path, for cells that Arrow reads as they stand."""
        kind = cells.type
        if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
            return _numpy(cells.cast(pa.float64(), safe=False))
        if kind != pa.string() or self.decimal == "," or self._doubts_points():
            return None
        with suppress(pa.ArrowInvalid):
            cells[:20].cast(pa.float64())  # a cast of text is slow to fail
            values = _numpy(cells.cast(pa.float64()))
            return None if self.inferred and _has_codes(cells, values) else values
        return None

    def _doubts_points(self) -> bool:
        return self.decimal is None and self.separator == ";"

    def _written_numbers(self, cells: pa.Array, rows: np.ndarray) -> np.ndarray:
        if self.decimal is None:
            doubtful = _matches(cells, TWO_WAYS)
            if not self._doubts_points():
                doubtful = pc.and_(doubtful, pc.match_substring(cells, ","))
            fix = "Pass --decimal . or --decimal ,"
            self._refuse(cells, rows, doubtful, "could have a decimal or a thousands mark", fix)
        mark, other = (",", ".") if self.decimal == "," else (".", ",")
        wrong = pc.invert(is_written_number(cells, mark))
        if pc.any(wrong).as_py():
            swapped = re.fullmatch(NUMBER[other], cells.filter(wrong)[0].as_py())
            fix = f"The decimal mark was taken to be {mark!r}. Mend it, or pass --decimal {other}"
            self._refuse(cells, rows, wrong, "is not a plain number", fix if swapped else "")
        values = _numpy(plain_digits(cells, mark).cast(pa.float64()))
        if self.inferred and _has_codes(cells, values):
            padded = _matches(cells, PADDED)
            self._refuse(cells, rows, padded, "has a leading zero, like a code, among numbers")
        return values

    def _infer(self, cells: pa.Array) -> str:
        present = cells.filter(pc.invert(_among(cells, MISSING_TEXT))).drop_null()
        kind, why = infer_type(Counter(present.take(judged_rows(len(present))).to_pylist()))
        if why:
            self.note(f"Read {self.name!r} as text, {why}.")
        return kind

    def _as_text(self, cells: pa.Array) -> pa.Array:
        if pa.types.is_floating(cells.type):
            cells = pc.if_else(pc.is_nan(cells), None, cells)
            with suppress(pa.ArrowInvalid):  # as floats, large whole numbers print as 1e+10
                cells = cells.cast(pa.int64())
        try:
            return pc.utf8_trim_whitespace(cells.cast(pa.string()))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
            raise InputError(
                f"Column {self.name!r} holds {cells.type}, which is neither numbers nor text. "
                "Leave it out with --features"
            ) from error

    def _without_missing(self, cells: pa.Array) -> pa.Array:
        missing = _among(pc.utf8_lower(cells), MISSING_NUMBERS)
        for spelling in cells.filter(missing).unique().to_pylist():
            self._note_missing(spelling)
        return pc.if_else(missing, None, cells)

    def _note_missing(self, spelling: str) -> None:
        if spelling:
            self.note(f"Read {spelling!r} as a missing value.")

    def _levels(self, cells: pa.Array, marks_missing: Callable[[str], bool]) -> pa.Array:
        counted = cells.drop_null().value_counts()
        distinct = counted.field("values")
        if self.free_text is None and len(distinct):
            varied = 2 * len(distinct) > len(cells) - cells.null_count
            prose = len(distinct) > 20 or pc.max(pc.count_substring(distinct, " ")).as_py() > 2
            self.free_text = varied and prose and self.kind == "text" and not self.known
        if self.kind == "text" and not self.known:
            self.free_text = self.free_text or max(len(distinct), len(self.meanings)) > MOST_LEVELS
        if self.free_text:
            return pc.if_else(_among(cells, MISSING_TEXT), None, cells)
        by_count = distinct.take(pc.array_sort_indices(counted.field("counts"), "descending"))
        spellings = by_count.to_pylist()
        if self.yes_or_no is None and (words := set(spellings) - MISSING_TEXT):
            self.yes_or_no = {word.lower() for word in words} <= YES | NO
        for spelling in spellings:
            if spelling not in self.meanings:
                missing = self._is_missing(spelling, spellings, marks_missing)
                self.meanings[spelling] = None if missing else self._level(spelling, spellings)
        meanings = pa.array([self.meanings[spelling] for spelling in spellings], pa.string())
        return meanings.take(pc.index_in(cells, by_count))

    def _is_missing(
        self, spelling: str, beside: list[str], marks_missing: Callable[[str], bool]
    ) -> bool:
        if spelling not in MISSING_TEXT or spelling in self.known or not spelling:
            return not spelling
        if spelling in ("-", "--") and "+" in beside:
            return False
        if self.kind == "text":
            self._note_missing(spelling)
            return True
        missing = not self.keep_case and marks_missing(spelling)
        self.note(
            f"Read {spelling!r} in {self.name!r} as a missing label, since other columns use it "
            f"for missing values; if it is a class, pass --kind {self.name}=categorical."
            if missing
            else f"Read {spelling!r} in {self.name!r} as a class; leave missing labels blank."
        )
        return missing

    def _level(self, spelling: str, beside: list[str]) -> str:
        spelling = spelling.rstrip("\0") or spelling  # the padding of fixed-width exports
        # A number is one level however it was saved: 0,5 is 0.5, and pandas' 4.0 is 4.
        if self.decimal == "," and spelling not in self.known:
            spelling = re.sub(r"^(-?\d+),(\d+)$", r"\1.\2", spelling)
        whole = without_point_zero(spelling)
        # Codes such as 250.00 keep their zeros where the user asked for the levels as written.
        verbatim = self.keep_case and (whole in beside or spelling.endswith("00"))
        spelling = spelling if self.known or verbatim else whole
        composed = unicodedata.normalize("NFC", spelling)
        if self.known:
            alike = self._known_by_form.get(_folded(spelling), [])
            if spelling in alike or not alike:
                return spelling
            if len(alike) > 1:
                raise InputError(
                    f"{spelling!r} in column {self.name!r} could be any of the model's levels "
                    f"{listed(alike)}. Spell it as one of them"
                )
            usual = alike[0]
        else:
            form = composed if self.keep_case else _folded(spelling)
            if self.yes_or_no and not self.keep_case:
                form = "yes" if form in YES else "no" if form in NO else form
            usual = self.usual.setdefault(form, composed)
            if _case_may_matter(usual, composed):
                raise InputError(
                    f"Column {self.name!r} has both {usual!r} and {spelling!r}. Spell them alike, "
                    f"or pass --kind {self.name}=categorical if they are different values"
                )
        if usual != composed:
            self.merged += 1
            example = f"Read {spelling!r} in {self.name!r} as {usual!r}."
            self.note(example if self.merged < 4 else f"Merged more spellings in {self.name!r}.")
        return usual

    @cached_property
    def _known_by_form(self) -> dict[str, list[str]]:
        forms: dict[str, list[str]] = {}
        for level in self.known:
            forms.setdefault(_folded(level), []).append(level)
        return forms

    def _refuse(
        self, cells: pa.Array, rows: np.ndarray, wrong: pa.Array, problem: str, fix: str = ""
    ) -> None:
        found = pc.indices_nonzero(pc.and_(wrong, cells.is_valid())).to_pylist()
        if found:
            more = f" (and {len(found) - 1:,} more below)" if len(found) > 1 else ""
            fix = fix or (
                f"Mend it, pass --kind {self.name}=categorical if the column holds levels, "
                "or leave the column out with --features"
                if self.inferred
                else "Mend it, or leave the cell blank"
            )
            value = cells[found[0]].as_py()[:60]
            raise InputError(
                f"Row {rows[found[0]]}, column {self.name!r}: {value!r} {problem}{more}. {fix}"
            )


def _folded(spelling: str) -> str:
    """The same for spellings that differ in case, width, spacing, a final period or '.0'."""
    words = " ".join(unicodedata.normalize("NFKC", spelling).casefold().split())
    return re.sub(r"(?<=\w\w\w)\.$", "", without_point_zero(words))


def _case_may_matter(one: str, other: str) -> bool:
    """Genotypes (Aa, AaBb) and short codes carry meaning in their case. Words do not."""
    if one == other or one.lower() != other.lower() or one.lower() in YES | NO:
        return False
    letters = "".join(filter(str.isalpha, one.lower()))
    return len(letters) < 3 or letters[::2] == letters[1::2]


def _has_codes(cells: pa.Array, values: np.ndarray) -> bool:
    if any((part > np.floor(part)).any() for part in (values[:20], values)):
        return False
    return _any(cells.filter(pc.starts_with(cells, "0")), PADDED) and not _any(cells, ".*[.,].*")


def _any(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.any(_matches(cells, pattern)).as_py())


def _matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def _among(cells: pa.Array, words: Iterable[str]) -> pa.Array:
    return pc.is_in(cells, pa.array(list(words), pa.string()))


def _numpy(values: pa.Array) -> np.ndarray:
    return values.to_numpy(zero_copy_only=False, writable=True)


def is_empty(cells: pa.ChunkedArray) -> bool:
    """Every cell is missing, which says nothing of the column's type."""
    if cells.type not in (pa.string(), pa.large_string()):
        return cells.null_count == len(cells)
    # The first cells settle this for nearly every column.
    parts = (pc.utf8_trim_whitespace(part.drop_null()) for part in (cells[:20], cells))
    return all(pc.all(_among(part, MISSING_TEXT), min_count=0).as_py() for part in parts)
