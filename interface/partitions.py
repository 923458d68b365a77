"""Fit and predict on a Dask DataFrame. Statistics merge, so partitions give the single fit."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import pandas as pd

from conjugauge.models.classifiers.classifier import ClassifierPosterior, fit_in_pieces
from conjugauge.models.classifiers.labelled import Labelled
from conjugauge.models.classifiers.row_sample import RowSample
from conjugauge.models.classifiers.schema import Schema
from conjugauge.models.core.errors import InputError

MERGE_WIDTH = 8
SCHEMA_ROWS = 100_000

type Piece = tuple[Any, Any, Any]


def is_dask(table: Any) -> bool:
    lazy = hasattr(type(table), "npartitions")
    if lazy and not hasattr(table, "map_partitions"):
        raise InputError(
            "a Dask array is not taken; convert it with dask.dataframe.from_dask_array"
        )
    return lazy


def fit(x: Any, y: Any, weights: Any, *, kinds: Any, covariance: str | None) -> ClassifierPosterior:
    import dask

    pieces = _pieces(x, y, weights)
    start = _first_rows(pieces)
    if not len(start.table):
        raise InputError("there are no rows with a label and a weight above zero to fit")

    def fit_all(kinds: Any) -> ClassifierPosterior:
        schema = start.schema(kinds, covariance)
        shared = dask.delayed(schema, traverse=False)
        level = [dask.delayed(_fit_piece)(shared, covariance, piece) for piece in pieces]
        while len(level) > 1:
            starts = range(0, len(level), MERGE_WIDTH)
            level = [dask.delayed(_merge)(*level[i : i + MERGE_WIDTH]) for i in starts]
        return level[0].compute()

    return fit_in_pieces(fit_all, kinds)


def sample(posterior: ClassifierPosterior, x: Any, y: Any, weights: Any) -> RowSample:
    """A second pass, since a row's chance depends on the size of its class."""
    import dask

    shared, pieces = dask.delayed(posterior, traverse=False), _pieces(x, y, weights)
    each = (dask.delayed(_sample_piece)(shared, piece, seed) for seed, piece in enumerate(pieces))
    return RowSample.joined(posterior, dask.compute(*each))


def _sample_piece(posterior: ClassifierPosterior, piece: Piece, seed: int) -> RowSample:
    return RowSample.of(posterior, Labelled.of(*piece), seed)


def _pieces(x: Any, y: Any, weights: Any) -> list[Any]:
    """A delayed (x, y, weights) for each partition, all from one computation.

    Dask's optimiser would give X and y a shuffle each, and no two shuffles leave the rows in the
    same order. It would also fuse a folder's files into fewer partitions for y than for X.
    """
    import dask

    given = [part for part in (x, y, weights) if part is not None]
    if y is not None and all(map(is_dask, given)):
        delayed = [part.to_delayed(optimize_graph=False) for part in given]
        if len(set(map(len, delayed))) == 1:
            return [dask.delayed(_paired)(*piece) for piece in zip(*delayed, strict=True)]
    raise InputError("with a Dask X, y and sample_weight must be Dask series with its partitions")


def _paired(x: Any, y: Any, weights: Any = None) -> Piece:
    for other in (y, weights):
        if other is None or x.index.equals(other.index):
            continue
        if x.index.value_counts().to_dict() == other.index.value_counts().to_dict():
            raise InputError(
                "X has its rows in another order than y or sample_weight; take them from one Dask "
                "DataFrame, and if you persist it, do so before you select their columns"
            )
    return x, y.squeeze("columns") if y.ndim == 2 else y, weights


def _first_rows(pieces: list[Any]) -> Labelled:
    """Enough rows to infer the kinds. Batches grow, since each one repeats any shuffle."""
    import dask

    first: list[Piece] = []
    done = 0
    while done < len(pieces) and sum(y.count() for _, y, _ in first) < SCHEMA_ROWS:
        batch = pieces[done : 2 * done + 1]
        done += len(batch)
        first += dask.compute(*map(dask.delayed(_with_labels), batch))
    parts = zip(*([piece for piece in first if len(piece[0])] or first), strict=True)
    x, y, weights = (None if part[0] is None else pd.concat(part) for part in parts)
    return Labelled.of(x, y, weights)


def _with_labels(piece: Piece) -> tuple[Any, ...]:
    kept = piece[1].notna().to_numpy().nonzero()[0][:SCHEMA_ROWS]
    return tuple(None if part is None else part.iloc[kept] for part in piece)


def _fit_piece(schema: Schema, covariance: str | None, piece: Piece) -> ClassifierPosterior:
    return ClassifierPosterior.of(Labelled.of(*piece), covariance=covariance, schema=schema)


def _merge(*posteriors: ClassifierPosterior) -> ClassifierPosterior:
    return reduce(ClassifierPosterior.merge, posteriors)


def predict(estimator: Any, method: str, x: Any) -> Any:
    """A lazy Dask result with the index of `x`: labels, or a table."""

    def own(piece: pd.DataFrame) -> Any:
        values = getattr(estimator, method)(piece)
        if isinstance(values, pd.DataFrame):
            return values
        if values.ndim == 1:
            return pd.Series(values, piece.index, name="prediction")
        return pd.DataFrame(values, piece.index, estimator.classes_)

    return x.map_partitions(own, meta=own(x.head(0, compute=False)._meta))


def total(function: Callable[..., Any], x: Any, y: Any, weights: Any) -> Any:
    """The sum of a function of (x, y, weights) over all partitions."""
    import dask

    each = dask.delayed(lambda piece: function(*piece))
    return sum(dask.compute(*map(each, _pieces(x, y, weights))))
