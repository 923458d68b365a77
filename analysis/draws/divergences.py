"""Find the divergent draws, under whatever name and spelling a sampler gave them."""

import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from conjugauge.models.classifiers.spellings import MISSING_NUMBERS, NO, YES
from conjugauge.models.core.arrays import Array
from conjugauge.models.core.errors import InputError

# PyMC and NumPyro have diverging, Stan and R divergent__, BlackJAX is_divergent, TensorFlow
# Probability has_divergence and Turing numerical_error.
DIVERGENCE_NAME = re.compile(
    r"(?i)(.*(stats|fields|info|internals|sampler_\d+)[\W_]+|\.)?((is|has|n|num)_?)?"
    r"(diverg(ing|ent|ed|ences?)|numerical[ _.]error)\W*(__)?"
)
SURE_NAME = re.compile("diverging|divergent__|numerical_error|is_divergent")
MARKS = dict.fromkeys([*YES, "t"], 1) | dict.fromkeys([*NO, "f", *MISSING_NUMBERS], 0)


def as_counts(values: Any) -> Array | None:
    """True and false in any spelling as 1 and 0, or None if these are not counts. Missing is 0."""
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        cells = pd.Series(array.astype(str).ravel()).str.strip().str.lower()
        array = pd.to_numeric(cells.map(lambda cell: MARKS.get(cell, cell)), errors="coerce")
        if array.isna().any():
            return None
    counts = np.nan_to_num(np.asarray(array, float)).reshape(np.shape(values))
    return None if ((counts < 0) | (counts % 1 > 0)).any() else counts


def marks_in(dataset: xr.Dataset) -> dict[Hashable, xr.DataArray]:
    """The variables that mark divergences. A quantity such as a KL divergence is not one."""
    found = {}
    for name in filter(lambda name: DIVERGENCE_NAME.fullmatch(str(name)), dataset.variables):
        values = dataset[name].variable
        if (counts := as_counts(values)) is not None:
            found[name] = xr.DataArray(counts > 0, dims=values.dims)
        elif SURE_NAME.fullmatch(str(name)) and values.dtype.kind != "f":
            odd = next(x for x in values.to_numpy().ravel() if as_counts([x]) is None)
            raise InputError(f"{name!r} must be true or false for each draw; it has {str(odd)!r}")
    # PyMC's running count, divergences, stands beside the marks themselves.
    return {name: x for name, x in found.items() if name != "divergences"} or found


def any_of(marks: Iterable[xr.DataArray]) -> xr.DataArray:
    """By chain and draw. Compound samplers have a mark for each of their steps."""
    by_draw = [x.any([dim for dim in x.dims if dim not in ("chain", "draw")]) for x in marks]
    return xr.concat(by_draw, "mark").any("mark").transpose("chain", "draw", missing_dims="ignore")


def with_divergences(trace: xr.DataTree) -> xr.DataTree:
    """The trace with all its marks in `sample_stats.diverging`. The argument is not changed."""
    posterior, statistics = trace["posterior"].to_dataset(), _statistics(trace)
    marks = marks_in(statistics)
    # Where the sampler's statistics have marks, a variable of such a name is the model's own.
    strays = {} if marks else marks_in(posterior)
    if not strays and (not marks or (list(marks) == ["diverging"] and _is_usual(statistics))):
        return trace
    trace = trace.copy()
    trace["posterior"] = xr.DataTree(posterior.drop_vars(list(strays)))
    others = statistics.drop_vars(list(marks))
    trace["sample_stats"] = xr.DataTree(others.assign(diverging=any_of((marks | strays).values())))
    return trace


def _statistics(trace: xr.DataTree) -> xr.Dataset:
    return trace["sample_stats"].to_dataset() if "sample_stats" in trace.children else xr.Dataset()


def _is_usual(statistics: xr.Dataset) -> bool:
    marks = statistics["diverging"]
    return marks.dtype == bool and marks.dims == ("chain", "draw")


def joined_statistics(traces: Sequence[xr.DataTree]) -> xr.Dataset | None:
    """The marks of several traces as those of one, even if only some of them have any."""
    groups = [_statistics(trace) for trace in traces]
    recorded = [np.atleast_2d(own["diverging"]) if "diverging" in own else None for own in groups]
    known = [marks for marks in recorded if marks is not None]
    if not known:
        return None
    length, parts = max(marks.shape[1] for marks in known), []
    for trace, marks in zip(traces, recorded, strict=True):
        if marks is None:
            marks = np.zeros((trace["posterior"].sizes.get("chain", 1), 0), bool)
        parts.append(np.pad(marks, [(0, 0), (0, length - marks.shape[1])]))
    attrs = {
        "recorded": sum(marks.size for marks in known),
        "blocks": min(int(own.attrs.get("blocks", 1)) for own in groups if "diverging" in own),
    }
    return xr.Dataset({"diverging": (("chain", "draw"), np.concatenate(parts))}, attrs=attrs)


def count_divergences(trace: xr.DataTree) -> tuple[int, float]:
    statistics = _statistics(with_divergences(trace))
    if "diverging" not in statistics:
        return 0, 0.0
    marks = statistics["diverging"]
    count, recorded = int(marks.sum()), min(marks.size, statistics.attrs.get("recorded", np.inf))
    return count, count / recorded / int(statistics.attrs.get("blocks", 1))
