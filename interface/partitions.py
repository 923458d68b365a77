"""Fit and predict on a Dask DataFrame. Statistics merge, so partitions give the single fit."""

from functools import reduce
from typing import Any

import pandas as pd

from conjugauge.models.classifiers.classifier import ClassifierPosterior, fit_in_pieces
from conjugauge.models.classifiers.labelled import Labelled
from conjugauge.models.classifiers.schema import Schema
from conjugauge.models.core.errors import InputError

MERGE_WIDTH = 8
SCHEMA_ROWS = 100_000


def is_dask(table: Any) -> bool:
    lazy = hasattr(type(table), "npartitions")
    if lazy and not hasattr(table, "map_partitions"):
        raise InputError(
            "a Dask array is not taken; convert it with dask.dataframe.from_dask_array"
        )
    return lazy


def fit(x: Any, y: Any, weights: Any, *, kinds: Any, covariance: str | None) -> ClassifierPosterior:
    import dask

    given = [part for part in (x, y, weights) if part is not None]
    if y is None or any(not is_dask(part) or part.npartitions != x.npartitions for part in given):
        raise InputError(
            "with a Dask X, y and sample_weight must be Dask series with its partitions"
        )
    pieces = list(zip(*(part.to_delayed() for part in given), strict=True))
    first: list[Any] = []
    for piece in pieces:
        first.append(dask.compute(*piece))
        if first[-1][1].isna().all() and len(first) > 1:
            first.pop()
        if sum(own[1].count() for own in first) >= SCHEMA_ROWS:
            break
    start = _labelled(*(pd.concat(part) for part in zip(*first, strict=True)))
    if not len(start.table):
        raise InputError("there are no rows with a label and a weight above zero to fit")

    def fit_all(kinds: Any) -> ClassifierPosterior:
        schema = start.schema(kinds, covariance)
        shared = dask.delayed(schema, traverse=False)
        level = [dask.delayed(_fit_piece)(shared, covariance, *piece) for piece in pieces]
        while len(level) > 1:
            starts = range(0, len(level), MERGE_WIDTH)
            level = [dask.delayed(_merge)(*level[i : i + MERGE_WIDTH]) for i in starts]
        return level[0].compute()

    return fit_in_pieces(fit_all, kinds)


def _labelled(x: Any, y: Any, weights: Any = None) -> Labelled:
    return Labelled.of(x, y, weights)


def _fit_piece(schema: Schema, covariance: str | None, *piece: Any) -> ClassifierPosterior:
    return ClassifierPosterior.of(_labelled(*piece), covariance=covariance, schema=schema)


def _merge(*posteriors: ClassifierPosterior) -> ClassifierPosterior:
    return reduce(ClassifierPosterior.merge, posteriors)


def predict(estimator: Any, method: str, x: Any) -> Any:
    """A lazy Dask result with the index of `x`: labels, or a column for each class."""

    def own(piece: pd.DataFrame) -> Any:
        values = getattr(estimator, method)(piece)
        if values.ndim == 1:
            return pd.Series(values, piece.index, name="prediction")
        return pd.DataFrame(values, piece.index, estimator.classes_)

    return x.map_partitions(own, meta=own(x.head(0, compute=False)._meta))
