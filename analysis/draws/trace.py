"""Draws in any form become a trace, and a trace becomes arrays in the reference's order."""

import math
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from conjugauge.analysis.draws.divergences import count_divergences, with_divergences
from conjugauge.analysis.draws.files import GROUPS, read_draws
from conjugauge.analysis.draws.tables import dataset_of, trace_from_frame, tree_of
from conjugauge.models.core.errors import InputError, listed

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
            others = {name: own.to_dataset() for name, own in draws.children.items()}
            draws = tree_of({"posterior": draws.to_dataset(), **others})
    elif isinstance(draws, Mapping):
        groups = draws if isinstance(draws.get("posterior"), Mapping) else {"posterior": draws}
        draws = tree_of({name: _labelled(groups[name]) for name in GROUPS if name in groups})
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
    if ".log_weight" in draws["posterior"].variables:
        raise InputError(
            "the draws have importance weights in '.log_weight', which the check cannot use; "
            "resample them first, as with posterior::resample_draws() in R"
        )
    return with_divergences(draws)


def _labelled(arrays: Mapping[str, Any]) -> xr.Dataset:
    if isinstance(arrays, xr.Dataset):
        return arrays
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
        return dataset_of(
            dict(zip(labelled, xr.align(*labelled.values(), join="exact"), strict=True))
        )
    except ValueError as error:
        shapes = {name: values.shape for name, values in labelled.items()}
        raise InputError(f"the variables differ in chains, draws or labels: {shapes}") from error


def divergences(trace: xr.DataTree) -> tuple[int, float]:
    """How many draws diverged, and their share within one of the blocks that were sampled."""
    return count_divergences(trace)
