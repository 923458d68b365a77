"""Calibrated scores: log share + offset + the sum over columns of weight * evidence.

A column's evidence for a class is its log likelihood less that of the class which it favours most,
damped so that no one wild value can decide a row.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from conjugauge.models.classifiers.column_terms import column_terms
from conjugauge.models.classifiers.columns import ColumnFactor, Encoded
from conjugauge.models.core.arrays import Array, batches

DAMPING = 4.0


@dataclass(frozen=True, eq=False)
class Calibration:
    weights: Array
    """One for each column of the schema. Columns that are weighed together repeat theirs."""
    offsets: Array
    """One for each class."""
    by_column: bool
    """False for a model so large that all the columns of a factor are weighed together."""

    def weights_of(self, term: ColumnFactor) -> Array:
        own = self.weights[term.positions]
        return own if weighed_apart(term, self.by_column) else own[:1]

    def weighed(
        self, term: ColumnFactor, distribution: Any, encoded: Encoded
    ) -> tuple[Array, Array]:
        """The term's weighted evidence as (row, class), and which rows had any."""
        weights, length = self.weights_of(term), encoded.rows.shape[0]
        total, informed = np.empty((length, len(self.offsets))), np.empty(length, bool)
        for batch in batches(length, 4 * len(weights) * len(self.offsets)):
            own = evidence(log_likelihoods(term, distribution, encoded.take(batch), self.by_column))
            total[batch], informed[batch] = np.tensordot(weights, own, 1).T, own.any((0, 1))
        return total, informed


def weighed_apart(term: ColumnFactor, by_column: bool) -> bool:
    return by_column and term.part.independent


def log_likelihoods(
    term: ColumnFactor, distribution: Any, encoded: Encoded, by_column: bool
) -> Array:
    """As (weight, class, row)."""
    if weighed_apart(term, by_column):
        return column_terms(term.factor.prior, distribution, encoded.rows)
    return together(distribution.log_prob(encoded.rows), encoded)


def together(log_prob: Array, encoded: Encoded) -> Array:
    """A whole factor's (row, class) log probabilities, laid out as those of one column."""
    if encoded.missing is not None:
        log_prob[encoded.missing] = 0
    return np.ascontiguousarray(log_prob.T)[None]


def evidence(terms: Array) -> Array:
    """Damp (column, class, row) log likelihoods in place: a shortfall d is c log(1 + d / c)."""
    terms -= terms.max(1, keepdims=True)
    terms *= -1 / DAMPING
    # Twice as quick as log1p, whose extra digits the sum over columns would lose.
    terms += 1
    np.log(terms, out=terms)
    terms *= -DAMPING
    return terms
