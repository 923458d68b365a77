"""conjugauge verify: sample a user's own model, and check the draws against its reference."""

import argparse
import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import xarray as xr

from conjugauge.analysis.checking.verify import verify
from conjugauge.analysis.publishing import require_writable, write_trace
from conjugauge.analysis.references.own_code import model_in_file
from conjugauge.commands.terminal import say
from conjugauge.commands.verdicts import publish, search_options

OUTPUTS = ("report.html", "result.json", "trace.nc")


def execute(options: argparse.Namespace) -> int:
    folder = Path(options.out)
    require_writable(folder, OUTPUTS)
    model = model_in_file(options.model)
    with redirect_stdout(sys.stderr):
        result = verify(
            model,
            sampler=options.sampler,
            draws=options.draws,
            max_draws=options.max_draws,
            tune=options.tune,
            target_accept=options.target_accept,
            seed=options.seed,
            **search_options(options),
        )
    more = {"trace.nc": partial(write_trace, storable(result.trace))}
    status = publish(options, result, folder, "", title=Path(options.model).name, more=more)
    for name in ("model.json", "posterior.csv", "check-report.html", "check-result.json"):
        if (folder / name).exists():
            say(options, f"The {name} in that folder is from an earlier run.")
    return status


def storable(trace: xr.DataTree) -> xr.DataTree:
    """netCDF takes no tuples or mixed objects for labels, and no slash in a name."""

    def plainly(group: xr.Dataset) -> xr.Dataset:
        odd = [
            str(dim)
            for dim, index in group.indexes.items()
            if index.dtype == object and dim in group.dims
        ]
        labels = {dim: [str(label) for label in group.indexes[dim]] for dim in odd}
        stacked = [name for name, own in group.coords.items() if set(own.dims) & set(odd)]
        group = group.drop_vars(stacked).assign_coords(labels)
        return group.rename(
            {name: str(name).replace("/", "\u2215") for name in group.variables if "/" in str(name)}
        )

    return trace.map_over_datasets(plainly)
