"""A classifier's input, a DataFrame, array or sparse matrix, read by column position."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from conjugauge.models.classifiers.spellings import MISSING_NUMBERS, NO, YES
from conjugauge.models.core.arrays import Array, Rows, cells
from conjugauge.models.core.errors import InputError, KindError, listed
from conjugauge.models.core.labels import plain
from conjugauge.models.core.validation import unmasked
from conjugauge.models.numerics.kernels import distinct_columns

YES_NO = dict.fromkeys([*YES, "t"], 1.0) | dict.fromkeys([*NO, "f"], 0.0)


@dataclass(frozen=True)
class Features:
    data: Any
    names: Sequence[Any]
    """Those of the model, which for an array are the positions."""
    sources: Array | None = None
    """Where each of the model's columns stands in `data`, if they have moved; -1 if absent."""
    origin: Any = None
    """The row numbers that an array's rows had in the user's X."""

    @classmethod
    def of(cls, x: Any) -> "Features":
        if isinstance(x, Features):
            return x
        if sparse.issparse(x):
            if x.ndim != 2:
                raise InputError(f"X must be a table of rows and columns; got shape {x.shape}")
            rows = x if isinstance(x, sparse.csr_array) else sparse.csr_array(x)
            if not rows.has_canonical_format:
                # Counting cells would count a repeated one twice. Unsorted ones do no harm.
                rows = (
                    rows
                    if distinct_columns(rows.indptr, rows.indices, x.shape[1])
                    else rows.tocoo().tocsr()
                )
            return cls(rows, range(x.shape[1]))
        x = _as_pandas(x)
        if isinstance(x, pd.Series) and x.dtype.kind not in "biuf":
            x = x.to_frame("text" if x.name is None else x.name)
        if not isinstance(x, pd.DataFrame):
            x = _array(x)
            if x.dtype.kind in "biuf":
                return cls(x, range(x.shape[1]))
            x = pd.DataFrame(x).infer_objects()
        if not x.columns.is_unique:
            raise InputError(
                f"X repeats the column names {listed(x.columns[x.columns.duplicated()])}"
            )
        return cls(x, [plain(name) for name in x.columns.tolist()])

    @property
    def named(self) -> bool:
        return isinstance(self.data, pd.DataFrame) and _has_names(self.names)

    def __len__(self) -> int:
        return int(self.data.shape[0])

    def aligned(self, names: Sequence[Any], owner: str = "the model") -> "Features":
        """Match columns by name where both sides have names, and by position otherwise."""
        if self.named and _has_names(names) and self.names != names:
            place = {name: position for position, name in enumerate(self.names)}
            return Features(self.data, names, np.array([place.get(name, -1) for name in names]))
        if len(self.names) != len(names):
            raise InputError(
                f"X has {len(self.names)} features, but {owner} is expecting {len(names)} "
                "features as input"
            )
        return self if names is self.names else replace(self, names=names)

    def rows(self, chosen: Any) -> "Features":
        if isinstance(self.data, pd.DataFrame):
            return replace(self, data=self.data.iloc[chosen])
        names = self.row_names if isinstance(chosen, slice) else np.asarray(self.row_names)
        return replace(self, data=self.data[chosen], origin=names[chosen])

    @property
    def row_names(self) -> Any:
        if isinstance(self.data, pd.DataFrame):
            return self.data.index
        return range(len(self)) if self.origin is None else self.origin

    def _sources(self, positions: Array) -> Array:
        if self.sources is None:
            return positions
        if (absent := self.sources[positions] < 0).any():
            missing = listed(self.names[position] for position in positions[absent])
            raise InputError(
                f"the model needs the columns {missing}; X has {listed(self.data.columns)}"
            )
        return self.sources[positions]

    def column(self, position: int) -> pd.Series:
        [source] = self._sources(np.array([position]))
        if isinstance(self.data, pd.DataFrame):
            return self.data[self.data.columns[source]]
        own = self.data[:, [source]]
        return pd.Series((own.toarray() if sparse.issparse(own) else own).ravel())

    def numbers(self, positions: Array) -> Rows:
        """These columns as floats, with no copy where that can be. Yes and no are 1 and 0."""
        sources, data = self._sources(positions), self.data
        every = len(sources) == data.shape[1] and (np.diff(sources) > 0).all()
        if not isinstance(data, pd.DataFrame):
            data = data if every else data[:, sources]
            return data if data.dtype == float else _as_floats(data)
        frame = data if every else data.take(sources, axis=1)
        if all(dtype.kind in "biuf" for dtype in frame.dtypes):
            array = frame.to_numpy()
            if array.dtype != object:
                return array.astype(float, copy=False)
            return frame.to_numpy(float, na_value=np.nan)
        return np.column_stack([self._parsed(position) for position in positions])

    def _parsed(self, position: int) -> Array:
        column, name = self.column(position), self.names[position]
        if column.dtype.kind in "biuf":
            return column.to_numpy(float, na_value=np.nan)
        codes, levels = distinct_texts(column)
        values = np.append(parse_numbers(levels), np.nan)
        for place, level in enumerate(levels):
            if np.isnan(values[place]):
                values[place] = YES_NO.get(level.lower(), np.nan)
            if np.isnan(values[place]) and level.lower() not in MISSING_NUMBERS:
                row = self.row_names[(codes == place).argmax()]
                raise KindError(
                    f"column {name!r} is read as numbers, but row {row} has {level!r}; correct it, "
                    "or name the column's kind in kinds=",
                    name,
                )
        return values[codes]

    def require(
        self, positions: Array, rows: Rows, wrong: Array, rule: str, fits: str | None = None
    ) -> None:
        """Name the first cell that breaks a rule. `wrong` has the layout of `cells(rows)`."""
        if not wrong.any():
            return
        first = int(wrong.argmax())
        if sparse.issparse(rows):
            row, column = int(np.searchsorted(rows.indptr, first, "right")) - 1, rows.indices[first]
        else:
            row, column = divmod(first, rows.shape[1])
        name = self.names[positions[column]]
        message = (
            f"column {name!r} has {cells(rows).flat[first]:g} in row {self.row_names[row]}, "
            f"but {rule}"
        )
        if fits is None:
            raise InputError(message)
        raise KindError(f"{message}; name another kind in kinds=", name, fits)

    def require_finite(self, positions: Array, rows: Rows) -> None:
        self.require(positions, rows, np.isinf(cells(rows)), "a value must be finite, not infinity")


def distinct_texts(column: pd.Series) -> tuple[Array, list[str]]:
    """A column's distinct values as text, and each cell's place among them, or -1."""
    try:
        codes, distinct = pd.factorize(column)
    except TypeError as error:
        raise TypeError(
            f"each argument must be a string or a number, in column {column.name!r}"
        ) from error
    texts = [str(plain(value)).strip() for value in distinct.tolist()]
    levels = [text for text in dict.fromkeys(texts) if text]
    if len(levels) < len(texts):
        place = {text: number for number, text in enumerate(levels)}
        codes = np.array([place.get(text, -1) for text in texts] + [-1])[codes]
    return codes, levels


def parse_numbers(texts: Sequence[str]) -> Array:
    return np.array(pd.to_numeric(np.array(texts, dtype=object), errors="coerce"), dtype=float)


def _has_names(names: Sequence[Any]) -> bool:
    return not isinstance(names, range) and any(name != place for place, name in enumerate(names))


def _as_pandas(x: Any) -> Any:
    """Other libraries' tables keep their column names, which NumPy would drop."""
    if hasattr(type(x), "npartitions"):
        # Computed apart from y, the rows may come in another order.
        raise InputError(
            "this takes rows in memory, not a Dask collection; compute the whole DataFrame, and "
            "then select X and y from it"
        )
    if isinstance(x, np.ndarray):
        names = x.dtype.names if x.ndim == 1 else None
        return pd.DataFrame({name: unmasked(x[name]) for name in names}) if names else x
    if hasattr(type(x), "to_pandas") and getattr(x, "ndim", 2) <= 2:
        return x.to_pandas()
    return x


def _array(x: Any) -> Array:
    try:
        array = np.asarray(x := unmasked(x))
    except ValueError as error:
        raise InputError("X must be a table, with the same number of cells in each row") from error
    if array.dtype.kind in "US" and not isinstance(x, np.ndarray):
        array = np.asarray(x, dtype=object)
    if array.dtype.kind == "c":
        raise InputError("Complex data not supported")
    if array.ndim == 1 and any(isinstance(cell, str) for cell in array[:100]):
        return array[:, None]
    if array.ndim != 2:
        raise InputError(
            f"X must be a table of rows and columns; got shape {array.shape}. Reshape your data, "
            "with X.reshape(-1, 1) for one column or X.reshape(1, -1) for one row"
        )
    return array


def _as_floats(data: Rows) -> Rows:
    if sparse.issparse(data):
        return sparse.csr_array((data.data.astype(float), data.indices, data.indptr), data.shape)
    return data.astype(float)
