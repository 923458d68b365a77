"""A classifier's training rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from conjugauge.models.classifiers.features import Features
from conjugauge.models.classifiers.schema import Schema, infer_schema
from conjugauge.models.core.arrays import Array
from conjugauge.models.core.errors import InputError, LimitError, listed
from conjugauge.models.core.labels import factorise, places, respelled
from conjugauge.models.core.statistics import Groups
from conjugauge.models.core.validation import frequencies

MAX_CLASSES = 10_000


@dataclass(frozen=True)
class Labelled:
    """The rows that have a label and a weight above 0. A class with no such row stays a class."""

    table: Features
    groups: Groups
    classes: Sequence[Any]
    unlabelled: int

    @classmethod
    def of(cls, x: Any, y: Any, weights: Any, classes: Sequence[Any] | None = None) -> Self:
        table, (index, found) = Features.of(x), factorise(y, "y")
        if len(index) != len(table):
            raise InputError(f"X has {len(table)} rows, but y has {len(index)} labels")
        weights, unlabelled = (
            frequencies(weights, len(index), "sample_weight"),
            int((index < 0).sum()),
        )
        if unlabelled or not weights.all():
            kept = np.flatnonzero((index >= 0) & (weights > 0))
            table, index, weights = table.rows(kept), index[kept], weights[kept]
        if classes is not None:
            found = respelled(found, classes)
            if unknown := [label for label in found if label not in classes]:
                raise InputError(f"y has {listed(unknown)}, but the classes are {listed(classes)}")
            index, found = places(found, classes)[index], list(classes)
        if len(found) > MAX_CLASSES:
            raise LimitError(
                f"{len(found):,} classes are past the limit of {MAX_CLASSES:,}; for a continuous "
                "target use LinearRegression"
            )
        return cls(table, Groups(index, weights, len(found)), found, unlabelled)

    def take(self, chosen: Array | slice) -> Self:
        groups = Groups(self.groups.index[chosen], self.groups.weights[chosen], self.groups.count)
        return type(self)(self.table.rows(chosen), groups, self.classes, 0)

    def schema(self, kinds: Any, covariance: str | None, *, chosen: bool = False) -> Schema:
        copies = max(float(np.mean(self.groups.weights)), 1)
        return infer_schema(
            self.table, kinds, numeric_only=covariance is not None, chosen=chosen, copies=copies
        )
