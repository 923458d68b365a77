"""The rows that set a calibration, gathered from batches or partitions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from conjugauge.models.classifiers.calibrating import (
    calibrated,
    is_small,
    random_stream,
    sampling_chances,
)
from conjugauge.models.classifiers.classifier import ClassifierPosterior
from conjugauge.models.classifiers.features import Features
from conjugauge.models.classifiers.labelled import Labelled
from conjugauge.models.core.arrays import Array
from conjugauge.models.core.labels import places, respelled
from conjugauge.models.core.statistics import Groups


@dataclass(frozen=True, eq=False)
class RowSample:
    """A row stays while its random key is below its chance, which falls as its class grows."""

    data: Any
    labels: Array
    weights: Array
    keys: Array

    @classmethod
    def of(cls, posterior: ClassifierPosterior, rows: Labelled, seed: int) -> Self:
        """`posterior` has seen these rows. Its columns are copied, in its own order."""
        classes, names = posterior.classes, posterior.schema.names
        index = places(respelled(rows.classes, classes), classes)[rows.groups.index]
        groups = Groups(index, rows.groups.weights, len(classes))
        keys = random_stream(seed).random(len(groups.index))
        kept = np.flatnonzero(keys < _chances(posterior, groups))
        table = rows.table.aligned(names).rows(kept)
        data = table.data
        if not sparse.issparse(data):
            used = np.concatenate([np.zeros(0, int), *posterior.schema.positions.values()])
            columns = pd.DataFrame(data).iloc[
                :, used if table.sources is None else table.sources[used]
            ]
            data = columns.set_axis(used, axis=1).reindex(columns=range(len(names)))
        labels = np.fromiter(posterior.classes, object)[groups.index[kept]]
        return cls(data, labels, groups.weights[kept], keys[kept])

    @classmethod
    def joined(cls, posterior: ClassifierPosterior, samples: Sequence[Self]) -> Self:
        """`posterior` has seen the rows behind all of them."""
        samples = [sample for sample in samples if len(sample.keys)] or samples[:1]
        tables = [sample.data for sample in samples]
        labels, weights, keys = (
            np.concatenate([getattr(sample, name) for sample in samples])
            for name in ("labels", "weights", "keys")
        )
        kept = np.flatnonzero(keys < _chances(posterior, _groups(posterior, labels, weights)))
        if any(map(sparse.issparse, tables)):
            data = sparse.vstack([sparse.csr_array(table) for table in tables], format="csr")[kept]
        else:
            data = pd.concat(tables, ignore_index=True).iloc[kept]
        return cls(data, labels[kept], weights[kept], keys[kept])

    def calibrate(self, posterior: ClassifierPosterior) -> ClassifierPosterior:
        groups = _groups(posterior, self.labels, self.weights)
        rows = Labelled(Features.of(self.data), groups, posterior.classes, 0)
        return calibrated(posterior, rows, _chances(posterior, groups))


def _groups(posterior: ClassifierPosterior, labels: Array, weights: Array) -> Groups:
    (codes, found), classes = pd.factorize(labels), posterior.classes
    return Groups(places(respelled(found, classes), classes)[codes], weights, len(classes))


def _chances(posterior: ClassifierPosterior, groups: Groups) -> Array:
    chances = sampling_chances(posterior, groups, posterior.class_counts)
    if is_small(posterior, posterior.class_counts.sum()):
        return np.maximum(chances, np.minimum(groups.weights, 1))
    return chances
