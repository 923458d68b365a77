"""Draws as a table, with a row for each chain and draw and a column for each element."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from conjugauge.models.core.errors import InputError, listed

CHAIN_COLUMNS = ("chain", ".chain", "chain__")
DRAW_COLUMNS = ("draw", ".iteration", "iter__", "iteration", ".draw", "draw__")
WARMUP_COLUMNS = ("warmup", "tune", "tuning")
DIVERGENCE_COLUMNS = ("divergent__", "diverging")
ELEMENT = re.compile(r"(?P<name>[^\[]+)\[(?P<labels>.*)\]|(?P<stan>.+?)(?P<numbers>(\.\d+)+)")


def find_column(frame: pd.DataFrame, spellings: Sequence[str]) -> str | None:
    columns = {str(column).strip().lower(): column for column in frame}
    return next((columns[spelling] for spelling in spellings if spelling in columns), None)


def trace_from_frame(frame: pd.DataFrame) -> xr.DataTree:
    """Columns are named `mu`, `theta[a, b]`, `theta[1,2]` or `theta.1.2`."""
    if any(frame.index.names):
        frame = frame.reset_index(drop=set(frame.index.names) <= set(frame))
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()]
        raise InputError(f"the table of draws repeats the column {listed(repeated)}")
    chain, draw = find_column(frame, CHAIN_COLUMNS), find_column(frame, DRAW_COLUMNS)
    if chain is None or draw is None:
        raise InputError(f"a table of draws needs chain and draw columns; it has {listed(frame)}")
    frame = frame.dropna(how="all")
    if warmup := find_column(frame, WARMUP_COLUMNS):
        frame = frame[~frame[warmup].astype(str).str.lower().isin(["true", "1", "1.0", "yes"])]
    if frame.empty:
        raise InputError("the table has no draws after warm-up")
    # As text, draw 10 would come before draw 2, which would hide autocorrelation.
    frame = frame.assign(**{str(draw): pd.to_numeric(frame[draw], errors="coerce")})
    if frame[[chain, draw]].isna().any(axis=None):
        raise InputError(f"every row needs a chain in {chain!r} and a number in {draw!r}")
    if frame.duplicated([chain, draw]).any():
        raise InputError("a table of draws needs one row for each chain and draw, but some repeat")
    lengths = frame.groupby(chain, observed=True).size()
    if lengths.nunique() != 1:
        raise InputError(f"the chains must have equally many draws; they have {lengths.tolist()}")
    frame, shape = frame.sort_values([chain, draw]), (len(lengths), lengths.iloc[0])

    elements: dict[str, dict[tuple[str, ...], Any]] = {}
    bookkeeping = (*CHAIN_COLUMNS, *DRAW_COLUMNS, *WARMUP_COLUMNS, *DIVERGENCE_COLUMNS)
    for column in frame:
        title = str(column).strip()
        if title.lower() not in bookkeeping and not re.search("__$|^Unnamed: ", title):
            name, labels = _element(title)
            elements.setdefault(name, {})[labels] = column
    groups = {
        "posterior": xr.Dataset(
            {n: _array(n, frame, cells, shape) for n, cells in elements.items()}
        )
    }
    if diverging := find_column(frame, DIVERGENCE_COLUMNS):
        flags = frame[diverging].to_numpy(bool).reshape(shape)
        groups["sample_stats"] = xr.Dataset({"diverging": (("chain", "draw"), flags)})
    return xr.DataTree.from_dict(groups)


def _element(title: str) -> tuple[str, tuple[str, ...]]:
    match = ELEMENT.fullmatch(title)
    if match is None:
        return title, ()
    if match["stan"]:
        return match["stan"], tuple(match["numbers"][1:].split("."))
    return match["name"], tuple(label.strip() for label in match["labels"].split(","))


def _array(
    name: str, frame: pd.DataFrame, cells: dict[tuple[str, ...], Any], shape: tuple[int, int]
) -> xr.DataArray:
    axes = [list(dict.fromkeys(labels)) for labels in zip(*cells, strict=False)]
    if len({len(labels) for labels in cells}) > 1 or math.prod(map(len, axes)) != len(cells):
        raise InputError(f"the columns of {name!r} do not fill an array: {listed(cells.values())}")
    # Stan's theta.1 is a position. A number in brackets may be a position or a label.
    dotted = "[" not in str(next(iter(cells.values())))
    own = [f"{name}_{'dim' if dotted else 'index'}_{number}" for number in range(len(axes))]
    axes = [sorted(labels, key=int) if dotted else labels for labels in axes]
    coords = {} if dotted else dict(zip(own, axes, strict=True))
    sizes = tuple(map(len, axes))
    order = [
        cells[tuple(axis[i] for axis, i in zip(axes, at, strict=True))] for at in np.ndindex(sizes)
    ]
    dims = ["chain", "draw", *own]
    columns = frame[order]
    # pandas' nullable numbers would become objects.
    numeric = all(map(pd.api.types.is_numeric_dtype, columns.dtypes))
    values = columns.to_numpy()
    if numeric and values.dtype == object:
        values = columns.to_numpy(float, na_value=np.nan)
    return xr.DataArray(values.reshape(*shape, *sizes), coords, dims)
