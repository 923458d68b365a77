"""The two classifiers, with scikit-learn's conventions. The mathematics is in `models`."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import column_or_1d

from conjugauge import partitions
from conjugauge.models.classifiers.calibrating import calibrated
from conjugauge.models.classifiers.classifier import PREDICTIONS, ClassifierPosterior
from conjugauge.models.classifiers.explanation import explain
from conjugauge.models.classifiers.features import Features
from conjugauge.models.classifiers.labelled import Labelled
from conjugauge.models.classifiers.row_sample import RowSample
from conjugauge.models.core.arrays import Array
from conjugauge.models.core.errors import InputError, require_choice
from conjugauge.models.core.labels import factorise, ordered, places, plain, respelled
from conjugauge.models.core.validation import frequencies, unmasked


class _GenerativeClassifier(ClassifierMixin, BaseEstimator):
    prediction: str
    class_prior: Any
    _sample: RowSample | None = None

    def _structure(self) -> dict[str, Any]:
        """The parameters that decide which statistics are kept."""
        raise NotImplementedError

    def _priors(self) -> dict[Any, Any]:
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`sample_weight` are frequencies. Rows with no label are left out and counted."""
        rows = None if partitions.is_dask(X) else Labelled.of(X, self._labels(y), sample_weight)
        if rows is None:
            fitted = partitions.fit(X, y, sample_weight, **self._structure())
        else:
            fitted = ClassifierPosterior.of(rows, **self._structure())
        posterior = self._with_priors(fitted)
        posterior.require_usable()
        if self.prediction != "calibrated":
            return self._keep(fitted)
        if rows is None:
            sample = partitions.sample(posterior, X, y, sample_weight)
            return self._keep(sample.calibrate(posterior))
        return self._keep(calibrated(posterior, rows))

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add rows. Kinds freeze at the first call; new classes, levels and words are taken in.

        A calibrated model that starts here holds a bounded sample of all its batches, which sets
        the weights. One that came from `fit` or a file keeps the weights that it has.
        """
        known = None if classes is None else ordered(map(plain, classes))
        y = self._labels(y)
        if not self.__sklearn_is_fitted__():
            rows = Labelled.of(X, y, sample_weight, known)
            fitted = ClassifierPosterior.of(rows, **self._structure())
            sample = RowSample.of(fitted, rows, 0) if self.prediction == "calibrated" else None
            self._keep(fitted, sample)
            if dropped := fitted.schema.left_out:
                advice = "; name a column in kinds= to keep it"
                warnings.warn(
                    f"judging by the first batch, {dropped} stay out{advice}", stacklevel=2
                )
            return self
        if known is not None and known != list(self._fitted.classes):
            raise InputError(
                f"classes={known} is not the same as on the last call: {self._fitted.classes}"
            )
        table, sample = self._table(X), self._sample
        fitted = self._fitted.update(table, y, weights=sample_weight)
        if sample is not None:
            rows = Labelled.of(table, y, sample_weight)
            fresh = RowSample.of(fitted, rows, seed=hash(float(fitted.class_counts.sum())))
            sample = RowSample.joined(fitted, [sample, fresh])
        return self._keep(fitted, sample)

    def _labels(self, y: Any) -> Any:
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        if np.ma.isMaskedArray(y):
            y = y if y.ndim == 1 else np.ma.array(column_or_1d(y.data, warn=True), mask=y.mask)
        elif not isinstance(y, pd.Series):
            array = np.asarray(y)
            # NumPy would turn a missing label among strings into the text "nan".
            y = (
                np.asarray(y, dtype=object)
                if array.dtype.kind in "US" and array is not y
                else array
            )
            y = y if y.ndim == 1 else column_or_1d(y, warn=True)
        if y.dtype.kind == "f":
            values = y.to_numpy(float, na_value=np.nan) if isinstance(y, pd.Series) else unmasked(y)
            if np.isinf(values).any() or (values % 1 > 0).any():
                raise InputError(
                    "Unknown label type: continuous. y must hold classes, not measurements"
                )
        return y

    def _keep(self, fitted: ClassifierPosterior, sample: RowSample | None = None) -> Self:
        require_choice("prediction", self.prediction, PREDICTIONS)
        self._fitted, self._current, self._sample = fitted, [fitted], sample
        mixed = len({isinstance(label, str) for label in fitted.classes}) > 1
        self.classes_ = np.array(fitted.classes, dtype=object if mixed else None)
        self.class_count_, self.n_unlabelled_ = fitted.class_counts, fitted.unlabelled
        names = fitted.schema.names
        self.n_features_in_ = len(names)
        self.__dict__.pop("feature_names_in_", None)
        if all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, dtype=object)
        return self

    def _with_priors(self, posterior: ClassifierPosterior) -> ClassifierPosterior:
        class_prior, priors = self.class_prior, self._priors()
        if hasattr(class_prior, "keys"):
            class_prior = dict(class_prior.items())
        elif np.ndim(class_prior):
            class_prior = list(class_prior)
        if (posterior.class_prior, posterior.priors) == (class_prior, priors):
            return posterior
        return replace(posterior, class_prior=class_prior, priors=priors)

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet; call fit first")
        if self._structure()["covariance"] != self._fitted.covariance:
            raise NotFittedError("covariance has changed since the fit; call fit again")

    @property
    def posterior_(self) -> ClassifierPosterior:
        """The fitted statistics under the priors as they are set now."""
        self._require_fitted()
        before = self._current[0]
        posterior = self._with_priors(before)
        stale = self.prediction != "calibrated" or posterior.priors != before.priors
        if stale and posterior.calibration is not None:
            posterior = posterior.with_calibration(None)
        if self.prediction == "calibrated" and posterior.calibration is None:
            posterior = self._calibrated(posterior)
        # A list, so that reading this property leaves the estimator's attributes as they are.
        self._current[0] = posterior
        return posterior

    def _calibrated(self, posterior: ClassifierPosterior) -> ClassifierPosterior:
        if self._sample is not None:
            return self._sample.calibrate(posterior)
        if self._fitted.calibration is None or self._fitted.priors != posterior.priors:
            changed = "prediction" if self._fitted.calibration is None else "a prior"
            raise NotFittedError(
                f'{changed} has changed since the fit, and the weights of "calibrated" need the '
                "rows; call fit again"
            )
        return posterior.with_calibration(self._fitted.calibration)

    @property
    def weights_(self) -> dict[Any, float]:
        """The weight of each column's evidence, which is 1 unless the model is calibrated."""
        posterior = self.posterior_
        names, calibration = posterior.schema.names, posterior.calibration
        weights = np.ones(len(names)) if calibration is None else calibration.weights
        pairs = zip(names, weights.tolist(), strict=True)
        return {name: weight for name, weight in pairs if name not in posterior.left_out}

    @property
    def kinds_(self) -> dict[Any, str]:
        """The kind of each column in the model."""
        posterior = self.posterior_
        return {
            k: kind for k, kind in posterior.schema.kinds.items() if k not in posterior.left_out
        }

    @property
    def left_out_(self) -> dict[Any, str]:
        """The other columns, each with the reason."""
        return self.posterior_.left_out

    def _table(self, X: Any) -> Features:
        self._require_fitted()
        return Features.of(X).aligned(self._fitted.schema.names, type(self).__name__)

    def predict_joint_log_proba(self, X: Any) -> Array:
        return self.posterior_.log_joint(self._table(X), self.prediction)

    def predict_log_proba(self, X: Any) -> Any:
        if partitions.is_dask(X):
            return partitions.predict(self, "predict_log_proba", X)
        return self.posterior_.log_proba(self._table(X), self.prediction)

    def predict_proba(self, X: Any) -> Any:
        if partitions.is_dask(X):
            return partitions.predict(self, "predict_proba", X)
        log_proba = self.predict_log_proba(X)
        return np.exp(log_proba, out=log_proba)

    def predict(self, X: Any) -> Any:
        if partitions.is_dask(X):
            return partitions.predict(self, "predict", X)
        best = self.predict_log_proba(X).argmax(1)
        return self.classes_[best]

    def explain(self, X: Any) -> Any:
        """Each column's part of the log odds of the likeliest class against the next.

        The DataFrame has a row for each of X, which sums to those log odds. Its last column,
        `offset`, holds the class shares and a calibration's offsets.
        """
        if partitions.is_dask(X):
            return partitions.predict(self, "explain", X)
        table = self._table(X)
        return explain(self.posterior_, table, self.prediction).frame(table.row_names)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on the rows that have a label, however their type spells the classes."""
        if partitions.is_dask(X):
            right, labelled = partitions.total(self._tally, X, y, sample_weight)
        else:
            right, labelled = self._tally(X, y, sample_weight)
        if not labelled:
            raise InputError("there are no rows with a label and a weight above zero to score")
        return float(right / labelled)

    def _tally(self, X: Any, y: Any, sample_weight: Any) -> Array:
        """The weight of the rows that are predicted rightly, and of all that have a label."""
        chosen, classes = self.predict_log_proba(X).argmax(1), self._fitted.classes
        index, labels = factorise(self._labels(y), "y")
        if len(index) != len(chosen):
            raise InputError(f"X has {len(chosen)} rows, but y has {len(index)} labels")
        truth = np.append(places(respelled(labels, classes), classes), -1)[index]
        weights = frequencies(sample_weight, len(index), "sample_weight")
        return np.array([weights @ (chosen == truth), weights @ (index >= 0)])

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


class NaiveBayes(_GenerativeClassifier):
    """Columns that are independent given the class, each with a conjugate prior.

    Parameters
    ----------
    kinds
        None to infer, one kind, or {column: kind} with the rest inferred. The kinds are
        "bernoulli", "categorical", "gaussian", "poisson" and "multinomial". For a text column,
        "bernoulli" is the presence of each word and "multinomial" is word counts.
    prediction
        "bayes" integrates over the posterior; "map" and "mle" predict from one estimate.
        "calibrated" weighs the columns of "bayes", so that correlated ones do not count twice.
    class_prior
        A `DirichletCategorical`, or fixed probabilities by label.
    priors
        {kind or column: family}.

    Examples
    --------
    >>> NaiveBayes().fit([[1], [1], [0]], ["a", "a", "b"]).predict_proba([[1]]).round(3)
    array([[0.771, 0.229]])
    """

    def __init__(
        self,
        kinds: Any = None,
        *,
        prediction: str = "bayes",
        class_prior: Any = None,
        priors: Any = None,
    ) -> None:
        self.kinds = kinds
        self.prediction = prediction
        self.class_prior = class_prior
        self.priors = priors

    def _structure(self) -> dict[str, Any]:
        return {"kinds": self.kinds, "covariance": None}

    def _priors(self) -> dict[Any, Any]:
        if not isinstance(self.priors, Mapping | None):
            raise InputError(
                f"priors must be a dict from kind or column to family; got {self.priors!r}"
            )
        return dict(self.priors or {})

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        return tags


class GaussianClassifier(_GenerativeClassifier):
    """A multivariate normal for each class, which predicts with a Student-t.

    Parameters
    ----------
    covariance
        "full" for a matrix in each class, "shared" for one matrix, or "diagonal".
    prediction, class_prior
        As for `NaiveBayes`.
    prior
        A `NormalInverseWishart`; for "diagonal", a `NormalInverseGamma` or `NormalKnownVariance`.
    """

    def __init__(
        self,
        covariance: str = "full",
        *,
        prediction: str = "bayes",
        class_prior: Any = None,
        prior: Any = None,
    ) -> None:
        self.covariance = covariance
        self.prediction = prediction
        self.class_prior = class_prior
        self.prior = prior

    def _structure(self) -> dict[str, Any]:
        return {"kinds": None, "covariance": str(self.covariance)}

    def _priors(self) -> dict[Any, Any]:
        return {} if self.prior is None else {"gaussian": self.prior}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # These models refuse missing values in fitting and integrate them out in prediction. The
        # tags have no word for that, and would otherwise demand an error from predict.
        tags.no_validation = self.covariance != "diagonal"
        tags.input_tags.allow_nan = not tags.no_validation
        return tags


def estimator_of(
    posterior: ClassifierPosterior, prediction: str
) -> NaiveBayes | GaussianClassifier:
    """A fitted estimator around a posterior."""
    shared = {"prediction": prediction, "class_prior": posterior.class_prior}
    if posterior.covariance is not None:
        prior = posterior.priors.get("gaussian")
        return GaussianClassifier(posterior.covariance, prior=prior, **shared)._keep(posterior)
    schema = posterior.schema
    given = {schema.names[position] for position in np.flatnonzero(schema.given).tolist()}
    kinds = {name: kind for name, kind in schema.kinds.items() if name in given}
    return NaiveBayes(kinds or None, priors=dict(posterior.priors) or None, **shared)._keep(
        posterior
    )
