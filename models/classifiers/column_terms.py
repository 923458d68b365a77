"""A factor's log likelihood, taken apart by column. Arrays are (column, class, row)."""

from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import betaln, xlogy

from conjugauge.models.core.arrays import Array, Rows, batches, dense, ratio
from conjugauge.models.families.beta_bernoulli import Bernoulli, BetaBernoulli
from conjugauge.models.families.dirichlet import Multinomial
from conjugauge.models.families.dirichlet_categorical import DirichletCategorical
from conjugauge.models.families.dirichlet_multinomial import DirichletMultinomial, PolyaUrn
from conjugauge.models.families.normal_inverse_gamma import NormalInverseGamma
from conjugauge.models.numerics.large_counts import log_rising
from conjugauge.models.numerics.student_t import IndependentT, log_t_without


def column_terms(family: Any, distribution: Any, rows: Rows) -> Array:
    """These sum to `distribution.log_prob(rows)`. A missing value adds 0."""
    if isinstance(family, DirichletCategorical):
        return _of_levels(family, xlogy(1, distribution.shares), rows)
    if isinstance(family, DirichletMultinomial):
        return _of_counts(distribution, np.nan_to_num(dense(rows)))
    rows = dense(rows)
    if isinstance(distribution, Bernoulli):
        return _of_coins(distribution.success, distribution.failure, rows)
    if isinstance(distribution, IndependentT):
        return _of_student_t(distribution, rows)
    terms = []
    for j in range(rows.shape[1]):
        values, places = np.unique(rows[:, j], return_inverse=True)
        terms.append(_column(distribution, j, rows).log_prob(values[:, None]).T.take(places, 1))
    return np.array(terms)


def column_terms_without(family: Any, rows: Rows, index: Array) -> Array:
    """The predictive's terms, after each row has left the statistics of its class."""
    every = np.arange(len(index))
    if isinstance(family, DirichletCategorical):
        alpha, totals = family.alpha, family.totals(family.alpha)
        terms = _of_levels(family, np.log(alpha / totals), rows)
        own = _of_levels(family, np.log((alpha - 1) / (totals - 1)), rows)
        terms[:, index, every] = own[:, index, every]
        return terms
    rows = dense(rows)
    if isinstance(family, BetaBernoulli):
        a, b = family.a, family.b
        terms = _of_coins(a / (a + b), b / (a + b), rows)
        own = _of_coins((a - 1) / (a + b - 1), (b - 1) / (a + b - 1), rows)
        terms[:, index, every] = own[:, index, every]
        return terms
    if not isinstance(family, NormalInverseGamma):
        return np.array(
            [_without(_column(family, j, rows), rows[:, j], index) for j in range(rows.shape[1])]
        )
    terms = _of_student_t(family.predictive(), rows)
    for label, members, own in _own_student_t(family, rows, index):
        terms[:, label, members] = own.T
    return terms


def log_prob_without(family: Any, rows: Rows, index: Array) -> Array:
    """`family.log_predictive_without`, but quick and in little memory for many normal columns."""
    if not isinstance(family, NormalInverseGamma):
        return family.log_predictive_without(rows, index)
    log_prob = family.predictive().log_prob(rows)
    for label, members, own in _own_student_t(family, rows, index):
        log_prob[members, label] = own.sum(1)
    return log_prob


def _without(family: Any, column: Array, index: Array) -> Array:
    """Counts repeat, so each pair of a value and a class is scored once."""
    values, codes = np.unique(column, return_inverse=True)
    pairs, places = np.unique(index * len(values) + codes, return_inverse=True)
    labels, codes = np.divmod(pairs, max(len(values), 1))
    return family.log_predictive_without(values[codes, None], labels).T.take(places, 1)


def _own_student_t(family: Any, rows: Rows, index: Array) -> Iterator[tuple[int, Array, Array]]:
    """A class, some of its rows, and their (row, column) terms once they have left it."""
    parameters = np.broadcast_arrays(family.mean, family.strength, family.shape, family.scale)
    for label in np.unique(index):
        mean, strength, shape, scale = (values[label] for values in parameters)
        members = np.flatnonzero(index == label)
        for batch in batches(len(members), rows.shape[1]):
            distance = (dense(rows[members[batch]]) - mean) ** 2 / (2 * scale)
            own = log_t_without(distance, 1 / strength, 2 * shape, np.log(2 * scale))
            yield label, members[batch], np.where(np.isnan(distance), 0, own)


def _column(model: Any, column: int, rows: Array) -> Any:
    """A family or distribution of independent columns, cut down to one of them."""
    values = {field.name: getattr(model, field.name) for field in fields(model)}
    wide = (name for name, value in values.items() if np.shape(value)[-1:] == rows.shape[1:])
    return replace(model, **{name: values[name][..., [column]] for name in wide})


def _of_student_t(distribution: IndependentT, rows: Array) -> Array:
    parameters = np.broadcast_arrays(distribution.dof, distribution.centre, distribution.variance)
    dof, centre, variance = (values.T[:, :, None] for values in parameters)
    columns = np.ascontiguousarray(rows.T)[:, None]
    terms = np.subtract(columns, centre, order="C")
    terms *= terms
    terms *= 1 / (dof * variance)
    np.log1p(terms, out=terms)
    terms *= -(dof + 1) / 2
    terms -= betaln(dof / 2, 0.5) + np.log(dof * variance) / 2
    if (missing := np.isnan(columns)).any():
        np.copyto(terms, 0, where=missing)
    return terms


def _of_coins(success: Array, failure: Array, rows: Array) -> Array:
    outcomes = np.stack([xlogy(1, failure.T), xlogy(1, success.T), np.zeros(success.T.shape)], -1)
    codes = np.fmin(rows.T, 2).astype(np.intp, order="C")
    return np.array([own.take(seen, axis=1) for own, seen in zip(outcomes, codes, strict=True)])


def _of_levels(family: DirichletCategorical, log_shares: Array, rows: sparse.csr_array) -> Array:
    sizes = [segment.stop - segment.start for segment in family.segments]
    column = np.repeat(np.arange(len(sizes)), sizes)[rows.indices]
    levels = np.full((len(sizes), rows.shape[0]), -1)
    levels[column, np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))] = rows.indices
    padded = np.column_stack([log_shares, np.zeros(len(log_shares))])
    return padded.take(levels, axis=1).swapaxes(0, 1)


def _of_counts(distribution: Multinomial | PolyaUrn, rows: Array) -> Array:
    counts = rows.T[:, None]
    if isinstance(distribution, Multinomial):
        return xlogy(counts, distribution.shares.T[:, :, None])
    # The term of the row's total is shared among its items.
    totals, alpha = rows.sum(1), distribution.alpha
    of_total = ratio(log_rising(alpha.sum(1)[:, None], totals), totals)
    return log_rising(alpha.T[:, :, None], counts) - counts * of_total
