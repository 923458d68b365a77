"""Draws in any form become a trace, and a trace becomes arrays in the exact answer's order."""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..models.errors import InputError, listed
from ..models.labels import places, plain
from ..models.target import Array, Axes, Axis, shape_of
from .draw_files import read_draws
from .draw_tables import trace_from_frame

SAMPLE_DIMS = ("chain", "draw")
# Labelled chains that are this short, and more in number, are draws under the wrong label.
MOST_USUAL_CHAINS = 16


def as_trace(draws: Any) -> xr.DataTree:
    if isinstance(draws, str | os.PathLike):
        draws = [draws]
    elif isinstance(draws, Iterator):
        draws = list(draws)
    if isinstance(draws, list | tuple) and draws and isinstance(draws[0], str | os.PathLike):
        draws = read_draws(draws)
    if isinstance(draws, xr.DataArray) and draws.name is not None:
        draws = draws.to_dataset()
    if isinstance(draws, xr.Dataset) and "sample" in draws.indexes:
        count, draws = draws.sizes["sample"], draws.unstack()
        if (
            count != math.prod(draws.sizes.get(dim, 1) for dim in SAMPLE_DIMS)
            and "draw" in draws.dims
        ):
            raise InputError(
                "these draws are a subsample, which hides their order; leave num_samples out of "
                "az.extract"
            )
    if isinstance(draws, pd.DataFrame):
        draws = trace_from_frame(draws)
    elif isinstance(draws, xr.DataTree):
        if "posterior" not in draws.children:
            if not draws.data_vars:
                raise InputError(f"the trace has no posterior group, only {listed(draws.children)}")
            draws = xr.DataTree.from_dict({"posterior": draws.to_dataset()})
    elif isinstance(draws, Mapping):
        dataset = draws if isinstance(draws, xr.Dataset) else _labelled(draws)
        draws = xr.DataTree.from_dict({"posterior": dataset})
    else:
        raise InputError(
            "draws must be a DataTree, a dict of arrays by name, a DataFrame or file paths; got "
            f"{type(draws).__name__}"
        )
    sizes = draws["posterior"].sizes
    if not all(sizes.get(dim) for dim in SAMPLE_DIMS):
        raise InputError(f"the draws need 'chain' and 'draw' dimensions; they have {dict(sizes)}")
    if sizes["draw"] <= MOST_USUAL_CHAINS < sizes["chain"]:
        raise InputError(
            f"the trace has {sizes['chain']:,} chains of {sizes['draw']} draws; its chain and draw "
            "axes look swapped"
        )
    return draws


def _labelled(arrays: Mapping[str, Any]) -> xr.Dataset:
    labelled = {}
    for name, values in arrays.items():
        if not isinstance(values, xr.DataArray):
            try:
                values = np.asarray(values)
            except ValueError as error:
                raise InputError(f"the chains of {name!r} differ in length or shape") from error
            if values.ndim < 2:
                raise InputError(
                    f"{name!r} has shape {values.shape}, but draws are (chain, draw, ...); for one "
                    "chain, pass array[None], and from NumPyro, get_samples(group_by_chain=True)"
                )
            if values.shape[0] > values.shape[1]:
                raise InputError(
                    f"{name!r} has shape {values.shape}, which as (chain, draw, ...) is "
                    f"{values.shape[0]} chains of {values.shape[1]} draws. If draws come first, as "
                    "in CmdStanPy, pass array.swapaxes(0, 1); for one chain, array[None]; else "
                    "label the axes with xarray"
                )
            own = [f"{name}_dim_{axis}" for axis in range(values.ndim - 2)]
            values = xr.DataArray(values, dims=[*SAMPLE_DIMS, *own])
        labelled[name] = values
    try:
        # Any looser join would pad the shorter variable with NaN.
        return xr.Dataset(
            dict(zip(labelled, xr.align(*labelled.values(), join="exact"), strict=True))
        )
    except ValueError as error:
        shapes = {name: values.shape for name, values in labelled.items()}
        raise InputError(f"the variables differ in chains, draws or labels: {shapes}") from error


def variable(dataset: xr.Dataset, name: str, names: Mapping[str, str]) -> xr.DataArray:
    own = names.get(name, name)
    if own not in dataset.data_vars:
        wanted = repr(name) if own == name else f"{name!r}, mapped to {own!r}"
        raise InputError(
            f"the exact answer has {wanted}, but the draws have only {listed(dataset, most=20)}; "
            f"map another name with names={{{name!r}: ...}} (--name {name}=...)"
        )
    values = dataset[own]
    if not set(SAMPLE_DIMS) <= set(values.dims) or values.dtype.kind not in "biuf":
        raise InputError(
            f"{own!r} must be numbers by chain and draw; got {values.dtype} {values.dims}"
        )
    return values.transpose(*SAMPLE_DIMS, ...)


def aligned(
    dataset: xr.Dataset, variables: Mapping[str, Axes], names: Mapping[str, str]
) -> dict[str, Array]:
    return {
        name: _align(name, variable(dataset, name, names), axes) for name, axes in variables.items()
    }


def _align(name: str, values: xr.DataArray, axes: Axes) -> Array:
    dims = [str(dim) for dim in values.dims[2:]]
    labels = {dim: _labels(values, dim) for dim in dims}

    def mismatch(problem: str) -> InputError:
        wanted = "; ".join(f"{axis.name}: {listed(axis.labels, 5)}" for axis in axes)
        given = "; ".join(f"{d}: {listed(labels[d] or ['no labels'], 5)}" for d in dims)
        return InputError(
            f"{name!r} {problem}: the exact answer has shape {shape_of(axes)} "
            f"({wanted or 'a scalar'}), each draw has shape {values.shape[2:]} "
            f"({given or 'a scalar'})"
        )

    if len(dims) != len(axes):
        raise mismatch("has the wrong shape")
    # An axis finds its dimension by name, else by its labels, else by position.
    chosen: dict[int, str] = {i: axis.name for i, axis in enumerate(axes) if axis.name in dims}
    for by_labels in (True, False):
        for i, axis in enumerate(axes):
            free = (dim for dim in dims if dim not in chosen.values())
            fits = [dim for dim in free if not by_labels or _same(labels[dim], axis)]
            if i not in chosen and fits:
                chosen[i] = fits[0]
    order = [chosen[i] for i in range(len(axes))]
    array = values.transpose(*SAMPLE_DIMS, *order).to_numpy()
    if array.shape[2:] != shape_of(axes):
        raise mismatch("has the wrong shape")
    for number, (axis, dim) in enumerate(zip(axes, order, strict=True)):
        given, wanted = labels[dim], _texts(axis.labels)
        if given is None or given == wanted:
            continue
        if _same(given, axis):
            if "_index_" in dim and given == _positions(given):
                raise mismatch(
                    "has numbers that could be labels or positions; order its columns as the "
                    "labels are"
                )
            array = array.take(places(wanted, given), axis=2 + number)
        elif (positions := _positions(given)) and (
            "0" in positions or _is_made_up(dim) or _counts_from_zero(wanted)
        ):
            array = array.take(places(positions, given), axis=2 + number)
        elif not _counts_from_zero(wanted):
            raise mismatch("has other labels")
    return array.astype(int) if array.dtype == bool else array


def _texts(labels: Sequence[Any]) -> list[str]:
    return [label.decode() if isinstance(label, bytes) else str(plain(label)) for label in labels]


def _positions(labels: list[str]) -> list[str] | None:
    """The labels in order, if they only count from 0 or from 1."""
    counts = ([str(first + i) for i in range(len(labels))] for first in (0, 1))
    return next((count for count in counts if set(count) == set(labels)), None)


def _is_made_up(dim: str) -> bool:
    return re.search(r"_(dim|index)_\d+$", dim) is not None


def _counts_from_zero(labels: list[str]) -> bool:
    return labels == [str(number) for number in range(len(labels))]


def _labels(values: xr.DataArray, dim: str) -> list[str] | None:
    """None for a dimension that a library made up, with numbers for labels."""
    if dim not in values.coords:
        return None
    labels = _texts(list(values[dim].to_index()))
    return (
        None if _is_made_up(dim) and "_index_" not in dim and _counts_from_zero(labels) else labels
    )


def _same(labels: list[str] | None, axis: Axis) -> bool:
    return labels is not None and sorted(labels) == sorted(_texts(axis.labels))


def divergences(trace: xr.DataTree) -> tuple[int, float]:
    """How many draws diverged, and their share within one of the blocks that were sampled."""
    if "sample_stats" not in trace.children or "diverging" not in trace["sample_stats"]:
        return 0, 0.0
    statistics = trace["sample_stats"]
    count = int(statistics["diverging"].sum())
    return count, count / statistics["diverging"].size / int(statistics.attrs.get("blocks", 1))
