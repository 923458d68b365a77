"""Draws as files and tables: netCDF, CmdStan's CSV, and a DataFrame with a column per element."""

import io
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..models.errors import InputError, listed

CHAIN_COLUMNS = ("chain", ".chain", "chain__")
DRAW_COLUMNS = ("draw", ".iteration", "iter__", "iteration", ".draw", "draw__")
WARMUP_COLUMNS = ("warmup", "tune", "tuning")
DIVERGENCE_COLUMNS = ("divergent__", "diverging")
ELEMENT = re.compile(r"(?P<name>[^\[]+)\[(?P<labels>.*)\]|(?P<stan>.+?)(?P<numbers>(\.\d+)+)")


def read_draws(paths: Sequence[Any]) -> xr.DataTree | pd.DataFrame:
    """One netCDF file, one table of all chains, or a CmdStan file for each chain."""
    files = [Path(path) for path in paths]
    try:
        if len(files) == 1 and files[0].suffix.lower() not in (".csv", ".tsv", ".txt"):
            with xr.open_datatree(files[0], engine="h5netcdf") as tree:
                groups = [name for name in ("posterior", "sample_stats") if name in tree.children]
                loaded = {name: tree[name].to_dataset().load() for name in groups}
                return xr.DataTree.from_dict(loaded) if loaded else tree.load()
        tables = [_read_table(file) for file in files]
    except InputError:
        raise
    except (OSError, ValueError) as error:
        cause = "there is no such file" if isinstance(error, FileNotFoundError) else str(error)
        raise InputError(f"cannot read draws from {listed(files)}: {cause.strip()}") from error
    if len(tables) == 1 and _find(tables[0], CHAIN_COLUMNS):
        return tables[0]
    for file, table in zip(files, tables, strict=True):
        if "lp__" not in table:
            raise InputError(f"{file} is neither CmdStan output nor one table with a chain column")
        if list(table) != list(tables[0]):
            raise InputError(
                f"{file} has the columns {listed(table)}, but {files[0]} has {listed(tables[0])}"
            )
    return pd.concat(
        table.assign(chain__=i, iter__=range(len(table))) for i, table in enumerate(tables)
    )


def _read_table(file: Path) -> pd.DataFrame:
    text = file.read_text(encoding="utf-8-sig")
    settings = dict(re.findall(r"^#\s+(\w+)\s*=\s*(\S+)", text, re.MULTILINE))
    if settings.get("method", "sample") != "sample":
        raise InputError(
            f"{file} comes from CmdStan's {settings['method']} method, not from sample"
        )
    rows = re.sub(r"^#.*\n?", "", text, flags=re.MULTILINE)
    separator = "\t" if file.suffix.lower() == ".tsv" else ","
    table = pd.read_csv(io.StringIO(rows), sep=separator, skipinitialspace=True)
    if not rows.endswith("\n") and settings:
        raise InputError(f"{file} ends in the middle of a row; CmdStan may still be writing it")
    if settings.get("save_warmup") in ("1", "true") and settings.get("algorithm") != "fixed_param":
        return table.iloc[math.ceil(int(settings["num_warmup"]) / int(settings.get("thin", 1))) :]
    return table


def _find(frame: pd.DataFrame, spellings: Sequence[str]) -> str | None:
    columns = {str(column).strip().lower(): column for column in frame}
    return next((columns[spelling] for spelling in spellings if spelling in columns), None)


def trace_from_frame(frame: pd.DataFrame) -> xr.DataTree:
    """Columns are named `mu`, `theta[a, b]`, `theta[1,2]` or `theta.1.2`."""
    if any(frame.index.names):
        frame = frame.reset_index()
    chain, draw = _find(frame, CHAIN_COLUMNS), _find(frame, DRAW_COLUMNS)
    if chain is None or draw is None:
        raise InputError(f"a table of draws needs chain and draw columns; it has {listed(frame)}")
    frame = frame.dropna(how="all")
    if warmup := _find(frame, WARMUP_COLUMNS):
        frame = frame[~frame[warmup].astype(str).str.lower().isin(["true", "1", "1.0", "yes"])]
    if frame.duplicated([chain, draw]).any():
        raise InputError("a table of draws needs one row for each chain and draw, but some repeat")
    lengths = frame.groupby(chain, dropna=False).size()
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
    if diverging := _find(frame, DIVERGENCE_COLUMNS):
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
    coords = {}
    for number, labels in enumerate(axes):
        positions = [[str(i + first) for i in range(len(labels))] for first in (0, 1)]
        counted = [numbers for numbers in positions if set(numbers) == set(labels)]
        axes[number] = counted[0] if counted else labels
        if not counted:
            coords[f"{name}_dim_{number}"] = labels
    sizes = tuple(map(len, axes))
    order = [
        cells[tuple(axis[i] for axis, i in zip(axes, at, strict=True))] for at in np.ndindex(sizes)
    ]
    dims = ["chain", "draw", *(f"{name}_dim_{number}" for number in range(len(axes)))]
    return xr.DataArray(frame[order].to_numpy().reshape(*shape, *sizes), coords, dims)
