"""Labels of classes, groups and levels: plain Python values in one fixed order."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from conjugauge.models.core.arrays import Array
from conjugauge.models.core.errors import InputError, listed

type Label = str | int | float | bool

ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d.*)?")


def plain(label: Any) -> Label:
    """A label as JSON can hold it. A missing value turns a column's 1 into 1.0: they are one."""
    if isinstance(label, np.number | np.bool_ | np.str_):
        label = label.item()
    if isinstance(label, float) and label.is_integer():
        return int(label)
    return label if isinstance(label, str | int | float) else str(label)


def ordered(labels: Iterable[Any]) -> list[Any]:
    return sorted(set(labels), key=lambda label: (isinstance(label, str), label))


def factorise(values: Any, what: str = "labels") -> tuple[Array, list[Label]]:
    """The sorted distinct labels, and each value's place among them: -1 where it is missing."""
    if not isinstance(values, np.ndarray | pd.Series | pd.Index):
        values = np.asarray(values, dtype=object)
    if values.ndim != 1:
        raise InputError(f"{what} must be a flat sequence; got shape {values.shape}")
    if isinstance(values, np.ma.MaskedArray):
        codes = np.full(len(values), -1)
        codes[~np.ma.getmaskarray(values)], distinct = pd.factorize(values.compressed())
    else:
        codes, distinct = pd.factorize(values)
    found = [plain(label) for label in distinct]
    labels = ordered(found)
    return np.append(places(found, labels), -1)[codes], labels


def places(labels: Iterable[Any], among: Sequence[Any]) -> Array:
    """Where each label stands in `among`, or -1."""
    place = {label: index for index, label in enumerate(among)}
    return np.array([place.get(label, -1) for label in labels], dtype=np.intp)


def respelled(labels: Iterable[Any], known: Iterable[Any]) -> list[Any]:
    """Each label as it is already known. A file may give as "1" what a DataFrame gives as 1.

    True and False go in any case, and a date with or without its midnight.
    """

    def spelling(label: Any) -> str:
        text = str(label)
        if ISO_DATE.fullmatch(text):
            with suppress(ValueError):
                return str(pd.Timestamp(text))
        return text.lower() if text.lower() in ("true", "false") else text

    spellings = {spelling(label): label for label in known}
    own = set(spellings.values())
    return [x if x in own else spellings.get(spelling(x), x) for x in labels]


def matching(labels: Iterable[Any], expected: Sequence[Any], what: str) -> Array:
    """The order that turns `labels` into `expected`. They are compared as text."""
    given = [str(plain(label)) for label in labels]
    wanted = [str(plain(label)) for label in expected]
    if sorted(given) != sorted(wanted):
        raise InputError(f"{what} must name {listed(wanted)}, once each; got {listed(given)}")
    return places(wanted, given)


def coordinate(labels: Sequence[Any]) -> Array:
    """Labels as an array that xarray can index by and netCDF can store."""
    if all(isinstance(label, int | np.integer) and abs(int(label)) < 2**63 for label in labels):
        return np.array(labels)
    return np.array([str(label) for label in labels], dtype=object)
