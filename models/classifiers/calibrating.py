"""Set a classifier's weights and offsets from leave-one-out terms of a bounded sample of rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import log_softmax

from conjugauge.models.classifiers.calibration import (
    Calibration,
    evidence,
    log_likelihoods,
    together,
    weighed_apart,
)
from conjugauge.models.classifiers.classifier import ClassifierPosterior
from conjugauge.models.classifiers.column_terms import column_terms_without, log_prob_without
from conjugauge.models.classifiers.labelled import Labelled
from conjugauge.models.classifiers.weight_fit import fit_weights
from conjugauge.models.core.arrays import Array, batches, ratio
from conjugauge.models.core.statistics import Groups

MOST_ROWS, MOST_TERMS = 5_000, 2_000_000
MOST_WEIGHTS, MOST_TERMS_IN_A_ROW = 200, 4_000
FOLDS = 10


def calibrated(
    posterior: ClassifierPosterior, rows: Labelled, chances: Array | None = None
) -> ClassifierPosterior:
    """The same posterior, with a calibration. `rows` are those fitted, or a uniform sample of them.

    Rows that were drawn by `sampling_chances` come with those.
    """
    if chances is None:
        rows, chances = _sample(posterior, rows)
    weights, offsets = np.zeros(len(posterior.schema.names)), np.zeros(len(posterior.classes))
    if posterior.terms:
        terms = held_out_evidence(posterior, rows)
        fitted, offsets = _fit(posterior, terms, rows.groups, chances)
        # A column that is constant so far may come into use through `partial_fit`.
        weights += fitted.mean()
        for positions, weight in zip(weighed_columns(posterior), fitted, strict=True):
            weights[positions] = weight
    return posterior.with_calibration(Calibration(weights, offsets, _by_column(posterior)))


def cross_fitted(posterior: ClassifierPosterior, rows: Labelled) -> Array:
    """log P(class | row) as (row, class), by statistics and weights that lack the row."""
    groups, rng = rows.groups, random_stream()
    # Each class is dealt evenly among the folds.
    fold = np.empty(len(groups.index), int)
    fold[np.lexsort((rng.random(len(fold)), groups.index))] = np.arange(len(fold)) % FOLDS
    chances = _chances_within(posterior, groups)
    chosen = np.flatnonzero(rng.random(len(fold)) < chances)
    terms = held_out_evidence(posterior, rows.take(chosen))
    weights, offsets = np.empty((FOLDS, len(terms))), np.empty((FOLDS, groups.count))
    for number in range(FOLDS):
        # A row with a count stands for many, of which only one copy is held out.
        counts = groups.weights[chosen] - (fold[chosen] == number)
        left = np.flatnonzero(counts > 0)
        others = Groups(groups.index[chosen[left]], counts[left], groups.count)
        weights[number], offsets[number] = _fit(
            posterior, terms.take(left, axis=2), others, chances[chosen[left]]
        )
    scores = np.empty((len(fold), groups.count))
    for batch in batches(len(fold), len(terms) * groups.count // 8):
        whole = len(chosen) == len(fold)
        own = terms[..., batch] if whole else held_out_evidence(posterior, rows.take(batch))
        scores[batch] = np.einsum("jkn,nj->nk", own, weights[fold[batch]])
        scores[batch] += offsets[fold[batch]] * own.any((0, 1))[:, None]
    return log_softmax(scores + posterior.log_shares(), axis=1)


def random_stream(number: int = 0) -> np.random.Generator:
    """Apart from the plain seeds, one of which may have simulated or sampled the rows."""
    return np.random.default_rng([*b"calibration", number])


def weighed_columns(posterior: ClassifierPosterior) -> Sequence[Array]:
    """For each weight, the positions of its columns."""
    by_column = _by_column(posterior)
    return [
        positions
        for term in posterior.terms
        for positions in (
            term.positions[:, None] if weighed_apart(term, by_column) else [term.positions]
        )
    ]


def ranked_weights(posterior: ClassifierPosterior) -> list[tuple[str, float]]:
    """Each weight with the name of its column or columns, the largest first."""
    calibration, names, found = posterior.required_calibration(), posterior.schema.names, []
    for first, *others in weighed_columns(posterior):
        name = f"{names[first]}" + f" with {len(others):,} more" * bool(others)
        found.append((name, float(calibration.weights[first])))
    return sorted(found, key=lambda pair: -pair[1])


def _by_column(posterior: ClassifierPosterior) -> bool:
    width = sum(len(part.positions) for part in posterior.parts if part.independent)
    return width <= MOST_WEIGHTS and width * len(posterior.classes) <= MOST_TERMS_IN_A_ROW


def _most_rows(posterior: ClassifierPosterior) -> int:
    by_column = _by_column(posterior)
    weights = sum(len(p.positions) if by_column and p.independent else 1 for p in posterior.parts)
    width = max(weights * len(posterior.classes), 1)
    return min(MOST_ROWS, max(MOST_TERMS // width, 100))


def sampling_chances(posterior: ClassifierPosterior, groups: Groups, sizes: Array) -> Array:
    """Each class, whose weights sum to `sizes`, gets an equal part of the sample."""
    quota = _most_rows(posterior) / max(int(np.count_nonzero(sizes)), 1)
    return np.minimum(groups.weights * quota / sizes[groups.index], 1)


def is_small(posterior: ClassifierPosterior, length: float) -> bool:
    """Whether so many rows are all used."""
    return length <= _most_rows(posterior)


def _chances_within(posterior: ClassifierPosterior, groups: Groups) -> Array:
    if is_small(posterior, len(groups.index)):
        return np.ones(len(groups.index))
    return sampling_chances(posterior, groups, groups.sizes)


def _sample(posterior: ClassifierPosterior, rows: Labelled) -> tuple[Labelled, Array]:
    chances = _chances_within(posterior, rows.groups)
    chosen = np.flatnonzero(random_stream().random(len(chances)) < chances)
    return (rows, chances) if len(chosen) == len(chances) else (rows.take(chosen), chances[chosen])


def held_out_evidence(posterior: ClassifierPosterior, rows: Labelled) -> Array:
    """As (weight, class, row), each row having left the statistics."""
    index, share, found = rows.groups.index, np.minimum(rows.groups.weights, 1), []
    table, by_column = rows.table.aligned(posterior.schema.names), _by_column(posterior)
    for term in posterior.terms:
        encoded, family = term.encode(table), term.factor.posterior
        with np.errstate(all="ignore"):
            if weighed_apart(term, by_column):
                own = column_terms_without(family, encoded.rows, index)
            else:
                own = together(log_prob_without(family, encoded.rows, index), encoded)
            if (share < 1).any():
                # Part of a copy cannot leave exactly, so it goes that part of the way.
                within = log_likelihoods(term, family.predictive(), encoded, by_column)
                own = within + share * np.where(np.isfinite(own), own - within, 0)
            found.append(evidence(own))
    terms: Any = np.concatenate(found) if len(found) > 1 else np.ascontiguousarray(found[0])
    return terms if np.isfinite(terms.sum()) else np.nan_to_num(terms, neginf=0)


def _fit(
    posterior: ClassifierPosterior, terms: Array, groups: Groups, chances: Array
) -> tuple[Array, Array]:
    """The fit is to the class shares of training, so that any class prior can replace them."""
    totals = posterior.class_counts
    # The sample stands for each class's total, but holds only as much information as it has rows.
    # Most of that is in the rare classes.
    counts = groups.weights / chances
    counts = counts * ratio(totals, np.bincount(groups.index, counts, groups.count))[groups.index]
    rarity = 1 - totals / totals.sum()
    counts *= ratio(rarity @ groups.sizes, rarity @ totals)
    # Offsets cannot be learnt against a class that the sample lacks.
    seen = np.flatnonzero(groups.sizes)
    offsets, truth = np.zeros(groups.count), np.searchsorted(seen, groups.index)
    if len(seen) < 2:
        return np.ones(len(terms)), offsets
    terms = terms if len(seen) == groups.count else terms[:, seen]
    counts = counts * terms.any((0, 1))
    weights, offsets[seen] = fit_weights(terms, truth, counts, np.log(totals[seen] + 1))
    return weights, offsets
