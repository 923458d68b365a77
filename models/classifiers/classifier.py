"""A generative classifier: a prior on the classes, times each kind of column given the class.

P(class | row) is proportional to P(class) * P(row | class), each under its own posterior.
"""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import xlogy

from conjugauge.models.classifiers import numeric_columns, text_columns
from conjugauge.models.classifiers.calibration import Calibration
from conjugauge.models.classifiers.categorical_columns import Categoricals
from conjugauge.models.classifiers.columns import ColumnFactor, ColumnSet
from conjugauge.models.classifiers.features import Features
from conjugauge.models.classifiers.labelled import Labelled
from conjugauge.models.classifiers.schema import KINDS, TEXT_TYPES, Schema
from conjugauge.models.core.arrays import Array, Rows
from conjugauge.models.core.axes import Axis
from conjugauge.models.core.closed_form import ClosedForm
from conjugauge.models.core.errors import (
    InputError,
    KindError,
    LimitError,
    UndefinedError,
    listed,
    require_choice,
)
from conjugauge.models.core.factor import Factor
from conjugauge.models.core.family import Family
from conjugauge.models.core.labels import matching, ordered, places, respelled
from conjugauge.models.core.statistics import Groups
from conjugauge.models.core.validation import hyperparameter
from conjugauge.models.families.dirichlet import LevelCounts, indicators
from conjugauge.models.families.dirichlet_categorical import DirichletCategorical
from conjugauge.models.numerics import kernels

PREDICTIONS = ("bayes", "map", "mle", "calibrated")
MAX_STATISTICS = 200_000_000
COLUMN_TYPES: Mapping[str, type[ColumnSet]] = {
    "bernoulli": numeric_columns.Bernoullis,
    "categorical": Categoricals,
    "gaussian": numeric_columns.Gaussians,
    "poisson": numeric_columns.Poissons,
    "multinomial": numeric_columns.Counts,
    "word presence": text_columns.WordPresence,
    "word counts": text_columns.WordCounts,
}
COVARIANCES: Mapping[str, type[ColumnSet]] = {
    "full": numeric_columns.FullCovariance,
    "shared": numeric_columns.OneCovariance,
    "diagonal": numeric_columns.Gaussians,
}


def empty_parts(schema: Schema, covariance: str | None) -> list[ColumnSet]:
    if covariance is not None:
        require_choice("covariance", covariance, COVARIANCES)
        if set(schema.positions) - {"gaussian"}:
            others = [name for name, kind in schema.kinds.items() if kind != "gaussian"]
            raise InputError(
                f"a Gaussian classifier needs numbers, but {listed(others)} hold words; leave "
                "those "
                "columns out, or use Naive Bayes"
            )
        return [COVARIANCES[covariance](schema, own) for own in schema.positions.values()]
    return [
        COLUMN_TYPES[column_type](schema, own)
        for column_type, positions in schema.positions.items()
        for own in (positions[:, None] if column_type in TEXT_TYPES.values() else [positions])
    ]


@dataclass(frozen=True, eq=False, repr=False)
class ClassifierPosterior(ClosedForm):
    """The priors as they were given, plus statistics. All else is derived from those two."""

    schema: Schema
    covariance: str | None
    """None for Naive Bayes."""
    classes: Sequence[Any]
    class_counts: Array
    parts: Sequence[ColumnSet]
    unlabelled: int = 0
    class_prior: Any = None
    priors: Mapping[Any, Family] = field(default_factory=dict)
    calibration: Calibration | None = None
    """It serves the prediction "calibrated", and is no part of the posterior."""

    @classmethod
    def of(
        cls,
        rows: Labelled,
        *,
        kinds: Any = None,
        covariance: str | None = None,
        schema: Schema | None = None,
    ) -> Self:
        """The statistics of these rows. Without a schema, the columns' kinds are inferred."""
        if schema is None:
            if not len(rows.table):
                raise InputError(
                    "there are no rows with a label and a weight above zero to fit (0 samples)"
                )
            schema = rows.schema(kinds, covariance)
        table, empty = rows.table.aligned(schema.names), empty_parts(schema, covariance)
        width = len(schema.names) ** (2 if covariance in ("full", "shared") else 1)
        if len(rows.classes) * width > MAX_STATISTICS:
            raise LimitError(
                f"{len(rows.classes):,} classes x {width:,} statistics are past the limit of "
                f'{MAX_STATISTICS:,}; choose fewer columns or classes, or covariance="diagonal"'
            )
        fitted = [part.fitted(table, rows.groups) for part in empty]
        return cls(schema, covariance, rows.classes, rows.groups.sizes, fitted, rows.unlabelled)

    def update(self, x: Any, y: Any, *, weights: Any = None) -> Self:
        """A new posterior that has also seen these rows. Each column keeps its kind."""
        rows = Labelled.of(x, y, weights)
        if not len(rows.table):
            return replace(self, unlabelled=self.unlabelled + rows.unlabelled)
        return self.merge(self.of(rows, covariance=self.covariance, schema=self.schema))

    def merge(self, other: Self) -> Self:
        """The posterior of both sets of rows, under this one's priors and calibration."""
        same = self.schema is other.schema or (
            (self.schema.column_types, self.schema.pairs)
            == (other.schema.column_types, other.schema.pairs)
        )
        if not same or self.covariance != other.covariance:
            raise InputError("only fits of the same model, columns and kinds= can be merged")
        others = respelled(other.classes, self.classes)
        classes = ordered([*self.classes, *others])
        ours, theirs = places(classes, self.classes), places(classes, others)
        calibration = self.calibration and replace(
            self.calibration, offsets=np.append(self.calibration.offsets, 0)[ours]
        )
        return replace(
            self,
            calibration=calibration,
            classes=classes,
            class_counts=np.append(self.class_counts, 0)[ours]
            + np.append(other.class_counts, 0)[theirs],
            parts=[a.merge(b, ours, theirs) for a, b in zip(self.parts, other.parts, strict=True)],
            unlabelled=self.unlabelled + other.unlabelled,
        )

    def require_usable(self) -> None:
        """Raise what a finished fit would otherwise raise only when it is first used."""
        seen = [
            label for label, count in zip(self.classes, self.class_counts, strict=True) if count
        ]
        if len(seen) < 2:
            raise InputError(
                f"a classifier needs two classes or more, but there is one class: {listed(seen)}"
            )
        if not self.parts:
            raise InputError(f"no column is left to learn from: {self._reasons()}")
        if self.priors or self.class_prior is not None:
            self.factors  # noqa: B018

    def _reasons(self) -> str:
        return "; ".join(f"{name!r} is {why}" for name, why in list(self.left_out.items())[:8])

    # The factors

    @cached_property
    def _terms_by_part(self) -> list[list[ColumnFactor]]:
        if unknown := [
            key for key in self.priors if key not in KINDS and key not in self.schema.kinds
        ]:
            raise InputError(
                f"priors names {listed(unknown)}, but its keys are kinds ({', '.join(KINDS)}) or "
                f"columns of the model ({listed(self.schema.kinds)})"
            )
        classes, texts, terms = Axis("class", self.classes), 0, []
        for part in self.parts:
            texts += isinstance(part, text_columns.WordCounts)
            prefix = f"word{texts}_" if texts > 1 else part.prefix
            terms.append(part.terms(classes, self.priors, prefix))
        return terms

    @cached_property
    def terms(self) -> list[ColumnFactor]:
        return [term for terms in self._terms_by_part for term in terms]

    @cached_property
    def fixed_shares(self) -> Array | None:
        given = self.class_prior
        if given is None or isinstance(given, DirichletCategorical):
            return None
        if hasattr(given, "keys"):
            labels, values = list(dict(given)), list(dict(given).values())
            given = [values[i] for i in matching(labels, self.classes, "class_prior")]
        shares = np.atleast_1d(hyperparameter(given, "each class_prior", positive=False))
        if (
            shares.shape != (len(self.classes),)
            or (shares < 0).any()
            or abs(shares.sum() - 1) > 0.011
        ):
            raise InputError(
                "class_prior must be a DirichletCategorical, or a probability for each of "
                f"{listed(self.classes)} that sum to 1; got {self.class_prior!r}"
            )
        return shares / shares.sum()

    @cached_property
    def class_factor(self) -> Factor | None:
        if self.fixed_shares is not None:
            return None
        statistics = LevelCounts(self.class_counts)
        prior = (self.class_prior or DirichletCategorical()).resolved(statistics, self.classes)
        return Factor(prior, statistics, prior.axes((), Axis("class", self.classes)), "class_")

    @cached_property
    def factors(self) -> list[Factor]:
        own = [] if self.class_factor is None else [self.class_factor]
        return own + [term.factor for term in self.terms]

    @cached_property
    def left_out(self) -> dict[Any, str]:
        """The columns that the model does not use, each with the reason."""
        reasons = dict(self.schema.left_out)
        for part, terms in zip(self.parts, self._terms_by_part, strict=True):
            unused = part.positions[~part.used_columns(terms)]
            reasons |= {self.schema.names[position]: "constant or empty" for position in unused}
        return reasons

    @property
    def explicit(self) -> bool:
        return all(term.explicit for term in self.terms)

    @property
    def log_evidence(self) -> float:
        fixed = (
            0 if self.fixed_shares is None else xlogy(self.class_counts, self.fixed_shares).sum()
        )
        return super().log_evidence + float(fixed)

    @property
    def title(self) -> str:
        model = (
            f"Gaussian classifier ({self.covariance} covariance)"
            if self.covariance
            else "Naive Bayes"
        )
        return f"{model}: {self.class_counts.sum():,.0f} rows, {len(self.classes):,} classes"

    def labelled(self, data: Any, weights: Any = None) -> Labelled:
        """Rows that this posterior has seen, given again as the pair (X, y)."""
        if isinstance(data, Labelled):
            return data
        if not isinstance(data, tuple) or len(data) != 2:
            raise InputError("for a classifier, data is the pair (X, y)")
        rows = Labelled.of(data[0], data[1], weights, self.classes)
        return replace(rows, table=rows.table.aligned(self.schema.names))

    def observations(
        self, data: Any, weights: Any = None, by: Any = None
    ) -> list[tuple[Factor, Rows, Groups]]:
        rows = self.labelled(data, weights)
        found, groups = [], rows.groups
        if self.class_factor is not None:
            labels = indicators(groups.index[:, None], groups.count)
            found.append((self.class_factor, labels, Groups(0 * groups.index, groups.weights, 1)))
        for term in self.terms:
            encoded = term.encode(rows.table, fitted=True)
            own = encoded.rows
            if encoded.missing is not None and encoded.missing.any():
                missing = sparse.csr_array(np.where(encoded.missing, np.nan, 0)[:, None])
                own = own + missing @ sparse.csr_array(np.ones((1, own.shape[1])))
            found.append((term.factor, own, groups))
        return found

    # Prediction

    @cached_property
    def _predictors(self) -> dict[Any, Any]:
        return {}

    def distribution(self, factor: Factor, prediction: str) -> Any:
        prediction = "bayes" if prediction == "calibrated" else prediction
        if (factor, prediction) not in self._predictors:
            posterior = factor.posterior
            if prediction == "bayes":
                found = posterior.predictive()
            elif prediction == "map":
                found = posterior.likelihood(posterior.mode())
            else:
                found = posterior.likelihood(factor.prior.mle(factor.statistics))
            self._predictors[factor, prediction] = found
        return self._predictors[factor, prediction]

    @cached_property
    def without_empty_classes(self) -> Self:
        kept = np.flatnonzero(self.class_counts)
        return replace(
            self,
            classes=[self.classes[i] for i in kept.tolist()],
            class_counts=self.class_counts[kept],
            parts=[replace(part, statistics=part.statistics.take(kept)) for part in self.parts],
            class_prior=None,
        )

    def with_calibration(self, calibration: Calibration | None) -> Self:
        """Unlike `replace`, this keeps the factors that have been derived."""
        other = copy(self)
        object.__setattr__(other, "calibration", calibration)
        return other

    def required_calibration(self) -> Calibration:
        if self.calibration is None:
            raise InputError('the weights of prediction="calibrated" need rows; call fit again')
        return self.calibration

    def log_shares(self, prediction: str = "bayes") -> Array:
        if self.class_factor is None:
            return xlogy(1, self.fixed_shares)
        return xlogy(1, self.distribution(self.class_factor, prediction).shares).ravel()

    def sum_terms(
        self, table: Features, start: Array, log_prob: Callable[[int, Rows], Array]
    ) -> Array:
        """`start` plus each term's (row, class) log probabilities."""
        total = None
        for number, term in enumerate(self.terms):
            encoded = term.encode(table)
            own = log_prob(number, encoded.rows)
            if encoded.missing is not None:
                own[encoded.missing] = 0
            total = own if total is None else np.add(total, own, out=total)
        total = np.zeros((len(table), len(self.classes))) if total is None else total
        return np.add(total, start, out=total)

    def log_joint(self, x: Any, prediction: str = "bayes") -> Array:
        """log P(row, class), as (row, class). Missing values and unseen levels are
        integrated out. Calibrated scores are that only up to a constant in each row.
        """
        require_choice("prediction", prediction, PREDICTIONS)
        table, log_shares = Features.of(x).aligned(self.schema.names), self.log_shares(prediction)
        if prediction == "calibrated":
            return self._calibrated_scores(table) + log_shares
        if prediction == "bayes" or self.class_counts.all():
            return self._log_joint(table, log_shares, prediction)
        # A class with no rows has no estimate, so it is ruled out.
        joint, kept = np.full((len(table), len(self.classes)), -np.inf), self.class_counts > 0
        joint[:, kept] = self.without_empty_classes._log_joint(table, log_shares[kept], prediction)
        return joint

    def _log_joint(self, table: Features, log_shares: Array, prediction: str) -> Array:
        distributions = [self.distribution(term.factor, prediction) for term in self.terms]
        return self.sum_terms(
            table, log_shares, lambda number, rows: distributions[number].log_prob(rows)
        )

    def _calibrated_scores(self, table: Features) -> Array:
        calibration = self.required_calibration()
        scores, informed = np.zeros((len(table), len(self.classes))), np.zeros(len(table), bool)
        for term in self.terms:
            distribution, encoded = self.distribution(term.factor, "bayes"), term.encode(table)
            with np.errstate(over="ignore", invalid="ignore"):
                own, seen = calibration.weighed(term, distribution, encoded)
            scores += own
            informed |= seen
        # The offsets correct the evidence, so a row with none gets the class shares.
        return np.add(scores, calibration.offsets, out=scores, where=informed[:, None])

    def log_predictive(self, x: Any, y: Any) -> Array:
        """log P(row, its label) for each row."""
        rows = self.labelled((x, y))
        return self.log_joint(rows.table)[np.arange(len(rows.table)), rows.groups.index]

    def log_proba(self, x: Any, prediction: str = "bayes") -> Array:
        """log P(class | row), as (row, class)."""
        table = Features.of(x)
        scores = self.log_joint(table, prediction)
        if (row := kernels.normalise_rows(scores)) >= 0:
            estimated = prediction in ("map", "mle")
            advice = 'use prediction="bayes"' if estimated else "a value is too large"
            raise UndefinedError(
                f"row {table.row_names[row]} has probability 0 in every class under the "
                f"{prediction} "
                f"estimates; {advice}"
            )
        return scores

    def unseen(self, x: Any) -> dict[Any, int]:
        """By column, how many values training never saw."""
        table = Features.of(x).aligned(self.schema.names)
        labelled = (
            term
            for term in self.terms
            if isinstance(term.part, numeric_columns.Bernoullis | Categoricals)
        )
        return {
            name: count for term in labelled for name, count in term.encode(table).unseen.items()
        }


def fit_in_pieces(fit: Callable[[Any], ClassifierPosterior], kinds: Any) -> ClassifierPosterior:
    """Run a fit that infers kinds from its first piece, as if it had seen all the pieces at once.

    A column of zeros and ones at first may hold other numbers later, and the fit then starts again.
    """
    while True:
        try:
            return fit(kinds)
        except KindError as error:
            if error.kind is None or isinstance(kinds, str) or error.column in (kinds or {}):
                raise
            kinds = {**(kinds or {}), error.column: error.kind}
