"""What each column adds to the log odds of a row's two likeliest classes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from conjugauge.models.classifiers.calibration import evidence, together, weighed_apart
from conjugauge.models.classifiers.classifier import ClassifierPosterior
from conjugauge.models.classifiers.column_terms import column_terms
from conjugauge.models.classifiers.columns import ColumnFactor, Encoded
from conjugauge.models.classifiers.features import Features
from conjugauge.models.core.arrays import Array, batches
from conjugauge.models.core.errors import InputError, LimitError

MOST_PARTS = 200_000_000


@dataclass(frozen=True)
class Explanation:
    first: Array
    second: Array
    """The likeliest class of each row, and the next."""
    columns: list[Any]
    parts: Array
    """As (row, column)."""
    offset: Array

    def frame(self, rows: Any) -> pd.DataFrame:
        """Only the parts and the offset are columns, so that a row sums to its log odds."""
        name = "offset"
        while name in self.columns:
            name += "_"
        table = pd.DataFrame(self.parts, rows, pd.Index(self.columns, dtype=object), copy=False)
        table[name] = self.offset
        return table


def require_parts(posterior: ClassifierPosterior) -> None:
    if any(part.covaries for part in posterior.parts):
        raise InputError(
            f"with a {posterior.covariance} covariance the columns act together, so a prediction "
            'has no part for each; explain Naive Bayes or covariance="diagonal" instead'
        )


def explain(
    posterior: ClassifierPosterior, x: Any, prediction: str, log_proba: Array | None = None
) -> Explanation:
    """`log_proba` saves predicting the rows again."""
    require_parts(posterior)
    if len(posterior.classes) < 2:
        raise InputError("log odds need two classes, but the model has seen one so far")
    table = Features.of(x).aligned(posterior.schema.names)
    used = np.sort(np.concatenate([np.zeros(0, int), *(t.positions for t in posterior.terms)]))
    if len(table) * len(used) > MOST_PARTS:
        raise LimitError(
            f"{len(table):,} rows x {len(used):,} columns are past the limit of {MOST_PARTS:,} "
            "parts; explain fewer rows at a time"
        )
    log_proba = posterior.log_proba(table, prediction) if log_proba is None else log_proba
    first, second = np.argsort(-log_proba, axis=1, kind="stable")[:, :2].T
    model, pair = posterior, np.array([first, second])
    if prediction in ("map", "mle") and not posterior.class_counts.all():
        model = posterior.without_empty_classes
        pair = np.maximum(np.cumsum(posterior.class_counts > 0) - 1, 0)[pair]
    parts, informed = np.zeros((len(used), len(table))), np.zeros(len(table), bool)
    for term in model.terms:
        encoded, places = term.encode(table), np.searchsorted(used, term.positions)
        for batch in batches(len(table), 4 * len(places) * len(model.classes)):
            parts[places, batch], seen = _parts(
                model, term, encoded.take(batch), pair[:, batch], prediction
            )
            informed[batch] |= seen
    log_shares = posterior.log_shares(prediction)
    offset = log_shares[first] - log_shares[second]
    if prediction == "calibrated":
        offsets = posterior.required_calibration().offsets
        offset += informed * (offsets[first] - offsets[second])
    names = [posterior.schema.names[position] for position in used.tolist()]
    return Explanation(first, second, names, parts.T, offset)


def _parts(
    posterior: ClassifierPosterior,
    term: ColumnFactor,
    encoded: Encoded,
    pair: Array,
    prediction: str,
) -> tuple[Array, Array]:
    """The term's parts as (column, row), and which rows it tells anything about."""
    distribution, every = posterior.distribution(term.factor, prediction), np.arange(pair.shape[1])

    def odds(terms: Array) -> Array:
        return terms[:, pair[0], every] - terms[:, pair[1], every]

    if len(term.positions) == 1:
        terms = together(distribution.log_prob(encoded.rows), encoded)
    else:
        terms = column_terms(term.factor.prior, distribution, encoded.rows)
    if prediction != "calibrated":
        return odds(terms), np.ones(len(every), bool)
    calibration = posterior.required_calibration()
    weights = calibration.weights_of(term)[:, None]
    if weighed_apart(term, calibration.by_column):
        return weights * odds(evidence(terms)), terms.any((0, 1))
    # Columns that are weighed together are damped together, and each by the same factor.
    parts, whole = odds(terms), terms.sum(0, keepdims=True)
    before, after = odds(whole), odds(evidence(whole))
    factor = np.divide(after, before, out=np.ones_like(before), where=before != 0)
    return weights * factor * parts, whole.any((0, 1))
