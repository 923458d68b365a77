"""Turn what users pass into checked numbers, or name what is wrong with it."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from conjugauge.models.core.arrays import Array
from conjugauge.models.core.errors import InputError


def unmasked(x: Any) -> Any:
    """A masked cell is missing, whatever value lies under the mask."""
    if isinstance(x, list | tuple) and any(map(np.ma.isMaskedArray, x[:1])):
        x = np.ma.stack(x)
    if not (np.ma.isMaskedArray(x) and np.ma.is_masked(x)) or x.dtype.kind == "c":
        return x
    return np.where(x.mask, np.nan, x.data if x.dtype.kind in "biuf" else x.data.astype(object))


def numbers(values: Any, what: str) -> Array:
    """A float array in which NaN is missing."""
    try:
        if isinstance(values, pd.Series | pd.DataFrame):
            array = values.to_numpy(dtype=float, na_value=np.nan)
        else:
            array = np.asarray(unmasked(values), dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be numbers: {error}") from error
    require_rows(values, array, ~np.isinf(array), f"{what} must be finite")
    return array


def require_rows(source: Any, rows: Array, valid: Array, rule: str) -> None:
    """Name the first value that breaks a rule, by its pandas index if it has one."""
    if not valid.all():
        cell = tuple(np.argwhere(~np.atleast_1d(valid))[0])
        row = source.index[cell[0]] if isinstance(source, pd.Series | pd.DataFrame) else cell[0]
        raise InputError(f"{rule}; row {row} has {np.atleast_1d(rows)[cell]:g}")


def number_table(x: Any, labels: Sequence[Any] | None) -> tuple[Array, list[Any]]:
    """A (row, column) array and its column names, aligned with `labels` if those are known."""
    names = None
    if isinstance(x, pd.DataFrame):
        if labels is not None and set(map(str, labels)) <= set(map(str, x.columns)):
            x = x.rename(columns=str)[list(map(str, labels))]
        elif labels is not None and list(labels) != list(range(x.shape[1])):
            raise InputError(f"the columns must be {list(labels)}; got {list(x.columns)}")
        names = [name if isinstance(name, int) else str(name) for name in x.columns]
    rows = numbers(x, "observations")
    if rows.size == 0 and labels is not None:
        rows = rows.reshape(0, len(labels))
    if rows.ndim == 1 and (labels is None or len(labels) == 1):
        rows = rows[:, None]
    if rows.ndim != 2 or (labels is not None and rows.shape[1] != len(labels)):
        width = "columns" if labels is None else len(labels)
        raise InputError(f"observations must have shape (rows, {width}); got {rows.shape}")
    return rows, list(labels or names or range(rows.shape[1]))


def hyperparameter(value: Any, what: str, positive: bool) -> Any:
    rule = f"{what} must be a {'positive' if positive else 'finite'} number"
    try:
        array = np.array(unmasked(value), dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{rule}; got {value!r}") from error
    valid = np.isfinite(array) & (array > 0) if positive else np.isfinite(array)
    if not valid.all():
        raise InputError(f"{rule}; got {array[~valid].flat[0]:g}")
    return array if array.ndim else float(array)


def frequencies(weights: Any, length: int, name: str = "weights") -> Array:
    if weights is None:
        return np.ones(length)
    try:
        weights = np.asarray(unmasked(weights), dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers: {error}") from error
    if weights.shape != (length,):
        raise InputError(f"{name} must have one value for each of {length} rows: {weights.shape}")
    if np.isnan(weights).any():
        raise InputError(
            f"{name} are frequencies, but row {np.isnan(weights).argmax()} has none; give it one, "
            f"or 0 to leave it out"
        )
    wrong = ~(np.isfinite(weights) & (weights >= 0))
    if wrong.any():
        raise InputError(
            f"{name} are frequencies, so each must be 0 or more; got {weights[wrong][0]}"
        )
    return weights


def require_counts(**counts: Any) -> None:
    for name, count in counts.items():
        if not isinstance(count, int | np.integer) or count < 1:
            raise InputError(f"{name} must be a whole number, 1 or more; got {count!r}")


def checked_seed(seed: Any) -> int | None:
    if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
        raise InputError(f"seed must be a whole number, 0 or more; got {seed!r}")
    return seed if seed is None else int(seed)


def is_pymc_model(candidate: Any) -> bool:
    pymc = sys.modules.get("pymc")
    return pymc is not None and isinstance(candidate, pymc.model.core.BaseModel)


def require_probability(probability: float) -> None:
    if not 0 < probability < 1:
        raise InputError(f"probability must be between 0 and 1; got {probability}")
