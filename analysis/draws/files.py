"""Draws in files: netCDF, CmdStan's CSV, and one table of all chains."""

import io
import lzma
import math
import re
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr

from conjugauge.analysis.delimited.layout import name_positions
from conjugauge.analysis.delimited.numbers import is_written_number, plain_digits
from conjugauge.analysis.delimited.reader import Delimited, TextFile, block_of, empty_rows
from conjugauge.analysis.draws.divergences import joined_statistics, with_divergences
from conjugauge.analysis.draws.tables import (
    CHAIN_COLUMNS,
    DRAW_COLUMNS,
    columns_named,
    trace_from_frame,
)
from conjugauge.analysis.memory import is_out_of_memory
from conjugauge.models.core.arrays import Array
from conjugauge.models.core.errors import InputError, listed

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
# Each block costs time for each column, and a table of draws may be very wide.
BLOCK_BYTES = 1 << 28
GROUPS = ("posterior", "sample_stats")


class _Unusable(Exception):
    """The file was read, but holds no finished draws. The message follows its name."""


def read_draws(paths: Sequence[Any]) -> xr.DataTree:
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
    return Path(re.sub(r"\.(gz|xz)$", "", file.name.lower())).suffix


def _read(file: Path) -> Any:
    if not file.is_file():
        cause = "it is a folder; name the files in it" if file.is_dir() else "there is no such file"
        raise InputError(f"cannot read draws from {file}: {cause}")
    is_table = _suffix(file) in TABLE_SUFFIXES
    try:
        return _read_table(file) if is_table else _read_netcdf(file)
    except _Unusable as error:
        raise InputError(f"{file} {error}") from None
    except (
        OSError,
        ValueError,
        EOFError,
        KeyError,
        RuntimeError,
        zlib.error,
        lzma.LZMAError,
    ) as error:
        if is_out_of_memory(error):
            raise MemoryError from error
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
    try:
        trees = [with_divergences(tree) for tree in trees]
        parts = [tree["posterior"].to_dataset() for tree in trees]
        if any(set(part) != set(parts[0]) for part in parts):
            raise ValueError("the variables differ")
        joined = xr.concat(parts, "chain", data_vars="all", join="exact")
    except InputError:
        raise
    except (KeyError, ValueError) as error:
        raise InputError(
            f"{listed(files)} must each have a posterior group with the same variables, labels and "
            "number of draws"
        ) from error
    groups = {"posterior": joined.assign_coords(chain=np.arange(joined.sizes["chain"]))}
    if (statistics := joined_statistics(trees)) is not None:
        groups["sample_stats"] = statistics
    return xr.DataTree.from_dict(groups)


def _joined_tables(files: Sequence[Path], tables: Sequence[pd.DataFrame]) -> xr.DataTree:
    if len(tables) == 1 and _has_chains(tables[0]):
        return trace_from_frame(tables[0])
    for file, table in zip(files, tables, strict=True):
        if "lp__" not in table or _has_chains(table):
            raise InputError(
                f"{file} is not CmdStan's output for one chain; any other table must be the only "
                f"file, with chain and draw columns. It has {listed(table)}"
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
    return trace_from_frame(pd.concat(numbered, names=["chain__", "iter__"]), only_variables=True)


def _has_chains(table: pd.DataFrame) -> bool:
    """In CmdStan's own files, a column named chain is one of the model's variables."""
    return "cmdstan" not in table.attrs and bool(columns_named(table, CHAIN_COLUMNS))


def _read_table(file: Path) -> pd.DataFrame:
    with TextFile.of(file).open() as stream:
        text = "\n" + stream.read()
    settings = dict(re.findall(r"\n# +(\w+) *= *(\S+)", text))
    rows = re.sub(r"\n#.*", "", text)[1:]
    header = rows[: rows.find("\n")]
    # Without its comments, a file that has both columns may be several chains put together.
    bare = header.startswith("lp__,accept_stat__") and not (
        {*header.split(",")} & {*CHAIN_COLUMNS} and {*header.split(",")} & {*DRAW_COLUMNS}
    )
    if "stan_version_major" in settings or bare:
        return _cmdstan_draws(rows, settings)
    return _parsed(rows)


def _parsed(text: str) -> pd.DataFrame:
    """The named columns and the rows that are not empty, numbered as in a spreadsheet."""
    stream = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8")
    layout = Delimited.of(stream, wanted=(*CHAIN_COLUMNS, *DRAW_COLUMNS, "lp__"))
    stream.seek(0)
    blocks = [*layout.blocks(stream, min(len(text), BLOCK_BYTES))] or [
        block_of([], len(layout.header))
    ]
    cells = pa.concat_tables(blocks)
    rows = np.delete(np.arange(len(cells)), empty_rows(cells))
    cells = cells if len(rows) == len(cells) else cells.take(rows)
    columns = {
        name: _typed(cells.column(at), layout.decimal)
        for name, at in name_positions(layout.header).items()
    }
    return pd.DataFrame(columns, rows + layout.header_row + 2)


def _typed(cells: pa.ChunkedArray, decimal: str | None) -> Array:
    """Numbers if all cells are. An empty cell stays text: NaN would count against a sampler."""
    cells = cells.fill_null("")
    if decimal != "," and (values := _cast(cells)) is not None:
        return values
    cells = pc.utf8_trim_whitespace(cells)
    if decimal is not None:
        cells = pc.if_else(is_written_number(cells, decimal), plain_digits(cells, decimal), cells)
    return cells.to_numpy() if (values := _cast(cells)) is None else values


def _cast(cells: pa.ChunkedArray) -> Array | None:
    for dtype in (pa.int64(), pa.float64(), pa.bool_()):
        with suppress(pa.ArrowInvalid):
            cells[:20].cast(dtype)  # a cast of text is slow to fail
            return cells.cast(dtype).to_numpy()
    return None


def _cmdstan_draws(rows: str, settings: dict[str, str]) -> pd.DataFrame:
    """Damage must be an error here: a cell that it turned into NaN would count against Stan."""
    if settings.get("method", "sample") != "sample":
        raise _Unusable(f"comes from CmdStan's {settings['method']} method, not sample")
    if not rows.endswith("\n"):
        raise _Unusable("ends in the middle of a row; CmdStan may still be writing it")
    header, *lines = rows.split()
    for number, line in enumerate(lines, 1):
        if line.count(",") != header.count(","):
            raise _Unusable(
                f"is damaged: row {number} of its draws has {line.count(',') + 1} cells, "
                f"not {header.count(',') + 1}"
            )
    table = _parsed("\n".join([header, *lines])).astype(float)
    if any(f"p_{name}" in table and f"g_{name}" in table for name in table):
        raise _Unusable("is CmdStan's diagnostic file, on the unconstrained scale")
    if settings.get("save_warmup") in ("1", "true") and settings.get("algorithm") != "fixed_param":
        table = table[math.ceil(int(settings["num_warmup"]) / int(settings.get("thin", 1))) :]
    if table.empty:
        raise _Unusable("has no draws after warm-up")
    table.attrs["cmdstan"] = True
    return table
