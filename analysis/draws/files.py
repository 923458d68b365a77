"""Draws in files: netCDF, CmdStan's CSV, and one table of all chains."""

import gzip
import io
import math
import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from conjugauge.analysis.draws.tables import CHAIN_COLUMNS, find_column
from conjugauge.models.core.errors import InputError, listed

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
GROUPS = ("posterior", "sample_stats")
# CmdStan writes this for a NaN, and never an empty cell.
CMDSTAN_NAN = ["nan", "-nan", "NaN"]


def read_draws(paths: Sequence[Any]) -> xr.DataTree | pd.DataFrame:
    """netCDF files, one table of all chains, or a CmdStan file for each chain."""
    files = [Path(path) for path in paths]
    if len({file.resolve() for file in files}) < len(files):
        raise InputError(f"a file of draws is given twice, in {listed(files)}")
    contents = [_read(file) for file in files]
    trees = [content for content in contents if isinstance(content, xr.DataTree)]
    if len(trees) == len(files):
        return trees[0] if len(trees) == 1 else _joined_trees(files, trees)
    if trees:
        raise InputError(f"the draws must be all netCDF or all CSV; got {listed(files)}")
    return _joined_tables(files, contents)


def _suffix(file: Path) -> str:
    return Path(file.name.lower().removesuffix(".gz")).suffix


def _read(file: Path) -> Any:
    if not file.is_file():
        cause = "it is a folder; name the files in it" if file.is_dir() else "there is no such file"
        raise InputError(f"cannot read draws from {file}: {cause}")
    is_table = _suffix(file) in TABLE_SUFFIXES
    try:
        return _read_table(file) if is_table else _read_netcdf(file)
    except InputError:
        raise
    except (OSError, ValueError, EOFError, KeyError, RuntimeError, zlib.error) as error:
        form = "CSV" if is_table else "netCDF-4 (a table's name must end in .csv)"
        raise InputError(f"cannot read {file} as {form}: {str(error).strip()}") from error


def _read_netcdf(file: Path) -> xr.DataTree:
    with xr.open_datatree(file, engine="h5netcdf") as tree:
        if "posterior" not in tree.children:
            return tree.load()
        groups = [name for name in GROUPS if name in tree.children]
        return xr.DataTree.from_dict({name: tree[name].to_dataset().load() for name in groups})


def _joined_trees(files: Sequence[Path], trees: Sequence[xr.DataTree]) -> xr.DataTree:
    """The chains of all the files, numbered anew."""
    groups = {}
    for name in GROUPS:
        parts = [tree[name].to_dataset() for tree in trees if name in tree.children]
        if len(parts) < len(trees) or any(set(part) != set(parts[0]) for part in parts):
            continue
        try:
            joined = xr.concat(parts, "chain", data_vars="all", join="exact")
        except ValueError:
            continue
        groups[name] = joined.assign_coords(chain=np.arange(joined.sizes["chain"]))
    if "posterior" not in groups:
        raise InputError(
            f"{listed(files)} must each have a posterior group with the same variables, labels and "
            "number of draws"
        )
    return xr.DataTree.from_dict(groups)


def _joined_tables(files: Sequence[Path], tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    if len(tables) == 1 and find_column(tables[0], CHAIN_COLUMNS):
        return tables[0]
    for file, table in zip(files, tables, strict=True):
        if "lp__" not in table or find_column(table, CHAIN_COLUMNS):
            raise InputError(
                f"{file} is not CmdStan's output for one chain; any other table must be the only "
                "file, with chain and draw columns"
            )
        if list(table) != list(tables[0]):
            differing = sorted(set(table) ^ set(tables[0])) or ["their order"]
            raise InputError(f"the columns of {file} and {files[0]} differ in {listed(differing)}")
        if len(table) != len(tables[0]):
            raise InputError(
                f"the chains must have equally many draws, but {file} has {len(table):,} and "
                f"{files[0]} has {len(tables[0]):,}"
            )
    numbered = dict(enumerate(table.reset_index(drop=True) for table in tables))
    return pd.concat(numbered, names=["chain__", "iter__"])


def _read_table(file: Path) -> pd.DataFrame:
    opener: Any = gzip.open if file.suffix.lower() == ".gz" else open
    with opener(file, "rt", encoding="utf-8-sig") as stream:
        text = stream.read()
    settings = dict(re.findall(r"^# +(\w+) *= *(\S+)", text, re.MULTILINE))
    rows = re.sub(r"^#.*\n?", "", text, flags=re.MULTILINE)
    if "stan_version_major" in settings or rows.startswith("lp__,accept_stat__"):
        return _cmdstan_draws(file, rows, settings)
    separator = "\t" if _suffix(file) == ".tsv" else ","
    return pd.read_csv(io.StringIO(rows), sep=separator, skipinitialspace=True)


def _cmdstan_draws(file: Path, rows: str, settings: dict[str, str]) -> pd.DataFrame:
    """Damage must be an error here: a cell that it turned into NaN would count against Stan."""
    if settings.get("method", "sample") != "sample":
        raise InputError(f"{file} comes from CmdStan's {settings['method']} method, not sample")
    if not rows.endswith("\n"):
        raise InputError(f"{file} ends in the middle of a row; CmdStan may still be writing it")
    header, *lines = rows.split()
    for number, line in enumerate(lines, 1):
        if line.count(",") != header.count(","):
            raise InputError(
                f"{file} is damaged: row {number} of its draws has {line.count(',') + 1} cells, "
                f"not {header.count(',') + 1}"
            )
    table = pd.read_csv(
        io.StringIO(rows), dtype=float, keep_default_na=False, na_values=CMDSTAN_NAN
    )
    if any(f"p_{name}" in table and f"g_{name}" in table for name in table):
        raise InputError(f"{file} is CmdStan's diagnostic file, on the unconstrained scale")
    if settings.get("save_warmup") in ("1", "true") and settings.get("algorithm") != "fixed_param":
        table = table[math.ceil(int(settings["num_warmup"]) / int(settings.get("thin", 1))) :]
    if table.empty:
        raise InputError(f"{file} has no draws after warm-up")
    return table
