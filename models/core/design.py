"""A regression's design matrix: an intercept, numbers, and an indicator for each level."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from conjugauge.models.core.errors import InputError, LimitError, listed
from conjugauge.models.core.labels import factorise, places, plain, respelled
from conjugauge.models.core.validation import numbers

INTERCEPT = "(intercept)"
MAX_LEVELS = 1_000
LEAST_ROWS_FOR_IDENTIFIER = 20


@dataclass(frozen=True)
class Design:
    numbers: list[str]
    levels: dict[str, list[str]]
    """The first level of each column is its baseline."""
    intercept: bool = True

    @classmethod
    def of_table(cls, x: Any, y: Any, intercept: bool | None) -> "Design | None":
        """None where X can be used as it is."""
        if not (isinstance(x, pd.DataFrame) or intercept):
            return None
        frame, levels = _named(x), {}
        answered = ~np.isnan(numbers(y, "y"))
        for name, column in frame.items():
            if column.dtype.kind == "O" and (own := _levels(column, answered)) is not None:
                levels[str(name)] = own
        if not (levels or intercept):
            return None
        if sum(map(len, levels.values())) > MAX_LEVELS:
            raise LimitError(
                f"{listed(levels)} have more than {MAX_LEVELS:,} levels; choose other columns"
            )
        kept = [name for name in frame.columns if name not in levels]
        if intercept is None:
            columns = (numbers(frame[name], f"column {name!r}") for name in kept)
            intercept = not any(own[:1].any() and (own == own[0]).all() for own in columns)
        return cls(kept, levels, intercept)

    @classmethod
    def from_saved(cls, source: Mapping[str, Any]) -> "Design | None":
        if "numbers" not in source:
            return None
        return cls(
            list(source["numbers"]), dict(source["levels"]), source.get("intercept") is not False
        )

    def saved(self) -> dict[str, Any]:
        own = {"numbers": self.numbers, "levels": self.levels}
        return own if self.intercept else {**own, "intercept": False}

    @property
    def labels(self) -> list[str]:
        indicators = (f"{name}={level}" for name, own in self.levels.items() for level in own[1:])
        return [*[INTERCEPT] * self.intercept, *self.numbers, *indicators]

    def is_coded(self, x: Any) -> bool:
        """`x` already has a column for each coefficient."""
        if not isinstance(x, pd.DataFrame):
            return bool(self.levels) or np.shape(x)[1:] == (len(self.labels),)
        names = set(map(str, x.columns))
        return names >= set(self.labels) and not names >= {*self.levels, *self.numbers}

    def matrix(self, x: Any, *, refuse_unseen: bool = True) -> pd.DataFrame:
        """A missing value is NaN, and so is a level that training never saw, unless refused."""
        frame = _named(x)
        if not isinstance(x, pd.DataFrame) and frame.shape[1] == len(self.numbers):
            frame.columns = pd.Index(self.numbers)
        if absent := [name for name in (*self.numbers, *self.levels) if name not in frame]:
            raise InputError(f"the model needs {listed(absent)}; X has {listed(frame.columns)}")
        matrix = np.ones((len(self.labels), len(frame)))
        columns = iter(matrix[self.intercept :])
        for name in self.numbers:
            next(columns)[:] = numbers(frame[name], f"column {name!r}")
        for name, levels in self.levels.items():
            codes, found = factorise(frame[name], name)
            known = places(respelled(found, levels), levels)
            if refuse_unseen and (known < 0).any():
                raise InputError(
                    f"column {name!r} has the new level {found[known.argmin()]!r}, which has no "
                    f"coefficient; fit again, or declare all levels in a pandas Categorical"
                )
            codes = np.append(known, -1)[codes]
            unknown = np.flatnonzero(codes < 0)
            for place in range(1, len(levels)):
                column = next(columns)
                column[:], column[unknown] = codes == place, np.nan
        return pd.DataFrame(matrix.T, frame.index, self.labels, copy=False)


def _named(x: Any) -> pd.DataFrame:
    if not isinstance(x, pd.DataFrame | pd.Series):
        x = numbers(x, "X")
        if x.ndim not in (1, 2):
            raise InputError(f"X must have shape (rows, columns); got {x.shape}")
    frame = pd.DataFrame(x).rename(columns=str)
    if not frame.columns.is_unique:
        raise InputError(
            f"X repeats the columns {listed(frame.columns[frame.columns.duplicated()])}"
        )
    return frame


def _levels(column: pd.Series, answered: Any) -> list[str] | None:
    """None for numbers that are held as text or objects."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        # A baseline with no rows would leave the other levels and the intercept collinear.
        used = set(column[answered].unique() if answered.shape == column.shape else column)
        declared = sorted(column.cat.categories, key=lambda level: level not in used)
        return [str(plain(level)) for level in declared]
    found = pd.Series(factorise(column, str(column.name))[1], dtype=object)
    text = found[pd.to_numeric(found, errors="coerce").isna()]
    if text.empty:
        return None
    if len(text) < len(found) / 4:
        raise InputError(
            f"column {column.name!r} has numbers, but also {listed(text)}; correct those, or make "
            "it a pandas Categorical"
        )
    if len(found) == len(column) >= LEAST_ROWS_FOR_IDENTIFIER:
        raise InputError(
            f"column {column.name!r} has another level in every row, like an identifier; leave it "
            "out"
        )
    return list(dict.fromkeys(map(str, found)))
