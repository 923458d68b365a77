"""Draws as a table, with a row for each chain and draw and a column for each element."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from conjugauge.analysis.draws.divergences import DIVERGENCE_NAME, as_counts
from conjugauge.models.core.arrays import Array
from conjugauge.models.core.errors import InputError, listed

# In order of preference. No model can name a variable as R's posterior and Stan name these.
CHAIN_COLUMNS = (".chain", "chain__", "chain")
DRAW_COLUMNS = (".iteration", "iter__", ".draw", "draw__", "draw", "iteration")
WARMUP_COLUMNS = ("warmup", "tune", "tuning")
RESERVED = re.compile(r".*__|\.(chain|iteration|draw)|Unnamed: \d+|")
ELEMENT = re.compile(r"(?P<name>[^\[]+)\[(?P<labels>.*)\]|(?P<stan>.+?)(?P<numbers>(\.\d+)+)")


def columns_named(frame: pd.DataFrame, spellings: Sequence[str]) -> list[Any]:
    titles = sorted(frame, key=lambda column: not str(column).islower())
    return [own for name in spellings for own in titles if str(own).strip().lower() == name]


def dataset_of(arrays: Mapping[Any, xr.DataArray]) -> xr.Dataset:
    """xarray would take a variable named chain or draw for a coordinate."""
    dataset = xr.Dataset(arrays)
    return dataset.reset_coords([n for n in arrays if n in dataset.coords and arrays[n].ndim > 1])


def tree_of(groups: Mapping[str, xr.Dataset]) -> xr.DataTree:
    if slashed := [name for own in groups.values() for name in own.variables if "/" in str(name)]:
        raise InputError(f"a trace cannot have '/' in a name; rename {listed(slashed)}")
    return xr.DataTree.from_dict(groups)


def trace_from_frame(frame: pd.DataFrame, only_variables: bool = False) -> xr.DataTree:
    """Columns are named `mu`, `theta[a, b]`, `theta[1,2]` or `theta.1.2`.

    With `only_variables`, as in CmdStan's files, no column marks the warm-up.
    """
    if any(frame.index.names):
        frame = frame.reset_index(drop=set(frame.index.names) <= set(frame))
    frame = frame.rename(columns=_title).dropna(how="all")
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()]
        raise InputError(f"the table of draws repeats the column {listed(repeated)}")
    chain, draw = _counter(frame, CHAIN_COLUMNS), _counter(frame, DRAW_COLUMNS)
    if chain is None or draw is None:
        raise InputError(f"a table of draws needs chain and draw columns; it has {listed(frame)}")
    # As text, draw 10 would come before draw 2, which would hide autocorrelation.
    frame = frame.assign(**{draw: pd.to_numeric(frame[draw], errors="coerce")})
    if (blank := frame[chain].isna() | (frame[chain] == "") | frame[draw].isna()).any():
        raise InputError(
            f"every row needs a chain in {chain!r} and a number in {draw!r}, but row "
            f"{frame.index[blank][0]} lacks one"
        )
    for column in [] if only_variables else columns_named(frame, WARMUP_COLUMNS):
        if (warmup := _warmup(frame, column, chain, draw)) is not None:
            frame = frame[~warmup].drop(columns=column)
    if frame.empty:
        raise InputError("the table has no draws after warm-up")
    if frame.duplicated([chain, draw]).any():
        raise InputError("a table of draws needs one row for each chain and draw, but some repeat")
    lengths = frame.groupby(chain, observed=True).size()
    if lengths.nunique() != 1:
        raise InputError(f"the chains must have equally many draws; they have {lengths.tolist()}")
    frame, shape = frame.sort_values([chain, draw]), (len(lengths), lengths.iloc[0])

    elements: dict[str, dict[tuple[str, ...], Any]] = {}
    statistics = {}
    for title in frame.columns.drop([chain, draw]):
        if not RESERVED.fullmatch(title):
            name, labels = _element(title)
            elements.setdefault(name, {})[labels] = title
        elif DIVERGENCE_NAME.fullmatch(title):
            statistics[title] = (("chain", "draw"), frame[title].to_numpy().reshape(shape))
    arrays = {name: _array(name, frame, cells, shape) for name, cells in elements.items()}
    groups = {"posterior": dataset_of(arrays)}
    return tree_of(groups | ({"sample_stats": xr.Dataset(statistics)} if statistics else {}))


def _title(column: Any) -> str:
    return str(column).strip()


def _counter(frame: pd.DataFrame, spellings: Sequence[str]) -> str | None:
    """The first column so named that is not plainly a continuous variable."""
    named = columns_named(frame, spellings)
    counting = (own for own in named if frame[own].dtype.kind != "f" or not (frame[own] % 1).any())
    return next(counting, named[0] if named else None)


def _warmup(frame: pd.DataFrame, column: str, chain: str, draw: str) -> Array | None:
    """The rows that a column marks, or None if it is a variable. Warm-up comes first in a chain."""
    counts = as_counts(frame[column])
    if counts is None or counts.max(initial=0) > 1:
        return None
    marks = pd.DataFrame({"mark": counts, "chain": frame[chain].array, "draw": frame[draw].array})
    # Some samplers count the warm-up apart, so that the numbers repeat.
    if not marks.duplicated(["chain", "draw"]).any():
        steps = marks.sort_values("draw").groupby("chain", observed=True)["mark"].diff()
        if (steps > 0).any():
            return None
    return counts > 0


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
        if not all("[" in title for title in cells.values()):
            raise InputError(
                f"the columns of {name!r} do not fill an array: {listed(cells.values())}"
            )
        # Some commas may be part of a label, which only the reference can tell.
        cells = {(", ".join(labels),): title for labels, title in cells.items()}
        axes = [[label for (label,) in cells]]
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
    elif not numeric:
        # What was no number may have gone with the warm-up.
        with suppress(ValueError, TypeError):
            values = values.astype(float)
    return xr.DataArray(values.reshape(*shape, *sizes), coords, dims)
