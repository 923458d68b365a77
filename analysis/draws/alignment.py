"""A trace's variables as arrays, with their elements in the order of the reference."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import timedelta
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from conjugauge.analysis.draws.trace import SAMPLE_DIMS
from conjugauge.models.classifiers.spellings import without_point_zero
from conjugauge.models.core.arrays import Array
from conjugauge.models.core.axes import Axes, Axis, shape_of
from conjugauge.models.core.errors import InputError, listed
from conjugauge.models.core.labels import places, plain

FRACTION = re.compile(r"-?\d+\.\d+")
ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ]\d\d[\d:.+Z-]*)?)?")


def variable(dataset: xr.Dataset, name: str, names: Mapping[str, str]) -> xr.DataArray:
    own = names.get(name, name)
    if own not in dataset.data_vars:
        wanted = repr(name) if own == name else f"{name!r}, mapped to {own!r}"
        raise InputError(
            f"the reference has {wanted}, but the draws have only {listed(dataset, most=20)}; "
            f"map another name with names={{{name!r}: ...}}"
        )
    values = dataset[own]
    rule = f"{own!r} must be numbers by chain and draw"
    if not set(SAMPLE_DIMS) <= set(values.dims):
        raise InputError(f"{rule}; got {values.dims}")
    values = values.transpose(*SAMPLE_DIMS, ...)
    if values.dtype.kind not in "biuf":
        cells = values.to_numpy().ravel().astype(str)
        first = int(np.isnan(pd.to_numeric(cells, errors="coerce")).argmax())
        chain, draw, *_ = np.unravel_index(first, values.shape)
        found = f"the text {str(cells[first])!r}" if cells[first] else "an empty cell"
        raise InputError(f"{rule}, but draw {draw + 1} of chain {chain + 1} has {found}")
    return values


def aligned(
    dataset: xr.Dataset, variables: Mapping[str, Axes], names: Mapping[str, str]
) -> dict[str, Array]:
    return {
        name: _align(name, variable(dataset, name, names), axes) for name, axes in variables.items()
    }


def _align(name: str, values: xr.DataArray, axes: Axes) -> Array:
    values = values.astype(int) if values.dtype == bool else values
    dims = [str(dim) for dim in values.dims[2:]]
    labels = {dim: _labels(values, dim) for dim in dims}

    def mismatch(problem: str) -> InputError:
        wanted = "; ".join(f"{axis.name}: {listed(axis.labels, 5)}" for axis in axes)
        given = "; ".join(f"{d}: {listed(labels[d] or ['no labels'], 5)}" for d in dims)
        return InputError(
            f"{name!r} {problem}: the reference has shape {shape_of(axes)} "
            f"({wanted or 'a scalar'}), each draw has shape {values.shape[2:]} "
            f"({given or 'a scalar'})"
        )

    if dims and all(re.search(r"_index_\d+$", dim) for dim in dims):
        # A table's p[a, b] may be one label with a comma, or two labels.
        have = [", ".join(own) for own in product(*(labels[dim] or () for dim in dims))]
        need = [", ".join(own) for own in product(*(_texts(axis.labels) for axis in axes))]
        if sorted(have) == sorted(need) and (
            len(dims) != len(axes) or any("," in text for a in axes for text in _texts(a.labels))
        ):
            flat = values.to_numpy().reshape(*values.shape[:2], -1).take(places(need, have), axis=2)
            return flat.reshape(*values.shape[:2], *shape_of(axes))
        if len(dims) < len(axes) and "," in have[0]:
            raise mismatch("has columns that do not fill an array")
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
        # NumPy lists its finest dates as whole numbers.
        if given in (None, wanted) or values[dim].to_numpy().tolist() == list(axis.labels):
            continue
        assert given is not None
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
    return array


def _texts(labels: Iterable[Any]) -> list[str]:
    """Labels in one spelling, unless that would make two of them alike, as with "1" and "1.0"."""
    labels = list(labels)
    texts = [_text(label) for label in labels]
    return texts if len(set(texts)) == len(texts) else [str(plain(label)) for label in labels]


def _text(label: Any) -> str:
    """The same for a label in a model, in its trace, and in a file that was saved from that."""
    if isinstance(label, tuple | list | np.ndarray):
        return ", ".join(map(_text, label))
    if isinstance(label, np.timedelta64 | timedelta):
        return str(pd.Timedelta(label))
    text = label.decode() if isinstance(label, bytes) else str(label)
    if "," in text:
        is_tuple = text[0] + text[-1] == "()"
        parts = (part.strip() for part in (text[1:-1] if is_tuple else text).split(","))
        return ", ".join(_text(part.strip("'") if is_tuple else part) for part in parts)
    if ISO_DATE.fullmatch(text):
        with suppress(ValueError):
            moment = pd.Timestamp(text)
            return str(moment.tz_convert(None) if moment.tz else moment).removesuffix(" 00:00:00")
    if FRACTION.fullmatch(text):
        # A trace may keep 0.1 as float32, and a file with 15 digits.
        return without_point_zero(str(np.float32(text)) if float(text) % 1 else text)
    return text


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
    labels = _texts(values[dim].to_index())
    return (
        None if _is_made_up(dim) and "_index_" not in dim and _counts_from_zero(labels) else labels
    )


def _same(labels: list[str] | None, axis: Axis) -> bool:
    return labels is not None and sorted(labels) == sorted(_texts(axis.labels))


def axes_of(values: xr.DataArray) -> Axes:
    """The axes of one draw, for a reference that takes its layout from draws."""
    axes = []
    for dim in map(str, values.dims[2:]):
        labels: Any = (
            list(values[dim].to_index()) if dim in values.coords else range(values.sizes[dim])
        )
        # Columns such as t[1] and t[2] count positions, wherever they start.
        counted = "_index_" in dim and _positions(_texts(labels)) == _texts(labels)
        axes.append(Axis(dim, range(len(labels)) if counted else labels))
    return tuple(axes)
