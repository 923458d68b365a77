"""Rows of counts, such as the words of a message.

p ~ Dirichlet(alpha)
counts | p ~ Multinomial(their total, p)

Evidence and predictive are those of the ordered items, with no counting coefficient.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from conjugauge.models.core.arrays import (
    CELLS_PER_BATCH,
    Array,
    Rows,
    dense,
    own_group,
    split_missing,
    with_own,
)
from conjugauge.models.core.validation import number_table, require_rows
from conjugauge.models.families.dirichlet import DirichletFamily, log_polya
from conjugauge.models.numerics import kernels
from conjugauge.models.numerics.large_counts import LARGE, log_rising


@dataclass(frozen=True)
class PolyaUrn:
    """Each item that is drawn makes its own level more probable."""

    alpha: Array

    def log_prob(self, rows: Rows) -> Array:
        counts = split_missing(rows if sparse.issparse(rows) else sparse.csr_array(rows))[0]
        alpha = self.alpha.reshape(-1, counts.shape[1])
        rising = kernels.rising_factorials(counts.indptr, counts.indices, counts.data, alpha)
        # Rows have few different lengths, and each length takes a slow function.
        place, lengths = pd.factorize(counts @ np.ones(counts.shape[1]))
        result = rising - log_rising(alpha.sum(1), lengths[:, None])[place]
        long = np.flatnonzero((abs(lengths) > LARGE)[place])
        step = max(CELLS_PER_BATCH // alpha.size, 1)
        for chosen in (long[start : start + step] for start in range(0, len(long), step)):
            own = counts[chosen].toarray()[:, None]
            # Negative counts undo a row, which is to invert its probability without it.
            result[chosen] = np.sign(own.sum(-1)) * log_polya(alpha + np.minimum(own, 0), abs(own))
        return result


@dataclass(frozen=True, eq=False, repr=False)
class DirichletMultinomial(DirichletFamily):
    """`alpha` is one number, a number for each column, or {column: number}.

    >>> DirichletMultinomial(1).fit([[3, 0], [2, 1]])["p"].mean()
    array([0.75, 0.25])
    """

    outcome = "count"
    unit = "item"
    many_columns = True

    def read(self, x: Any, y: Any, labels: Sequence[Any] | None) -> tuple[Rows, list[Any]]:
        rows, labels = number_table(dense(x), labels or self.levels)
        require_rows(x, rows, ~(rows < 0), "counts must not be negative")
        return rows, labels

    def predictive(self) -> PolyaUrn:
        return PolyaUrn(self.alpha)

    def log_predictive_without(self, rows: Rows, index: Array) -> Array:
        # Adding minus the counts undoes the row, at the inverse of its probability.
        with np.errstate(invalid="ignore", divide="ignore"):
            own = -own_group(self.predictive().log_prob(-rows), index)
        return with_own(self.predictive().log_prob(rows), index, own)
