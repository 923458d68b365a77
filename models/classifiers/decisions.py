"""From class probabilities to the decision of least expected loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from conjugauge.models.core.arrays import Array
from conjugauge.models.core.errors import InputError, listed
from conjugauge.models.core.labels import matching, places, plain, respelled
from conjugauge.models.core.validation import hyperparameter, numbers


@dataclass(frozen=True)
class Decision:
    choice: Array
    """The index of the best class, for rejected rows too."""
    rejected: Array
    expected_loss: Array
    """Of what was decided, so the reject cost for a rejected row."""
    error_probability: Array
    """The chance that `choice` is wrong."""
    classes: Sequence[Any]
    loss: Array
    reject_cost: float | None

    def _truth(self, truth: Any) -> Array:
        index = places(respelled(map(plain, np.ravel(truth)), self.classes), self.classes)
        if (index < 0).any() or index.size != self.choice.size:
            raise InputError(
                f"truth needs one of {listed(self.classes)} for each of {self.choice.size} rows; "
                "give decide the labels as classes="
            )
        return index.reshape(self.choice.shape)

    def error_rate(self, truth: Any = None) -> float:
        """The share of mistakes among the rows not rejected: observed, or else expected."""
        wrong = self.error_probability if truth is None else self._truth(truth) != self.choice
        return float(wrong[~self.rejected].mean()) if not self.rejected.all() else np.nan

    def mean_loss(self, truth: Any = None) -> float:
        """The loss for each row, rejections included: observed, or else expected."""
        if truth is None:
            return float(self.expected_loss.mean())
        incurred = self.loss[self._truth(truth), self.choice]
        return float(np.where(self.rejected, self.reject_cost or 0, incurred).mean())

    def rejection_curve(self, truth: Any = None) -> pd.DataFrame:
        """The error rate that is left as the riskiest rows are rejected."""
        if self.reject_cost is not None:
            raise InputError("the rejection curve covers every reject cost, so decide without one")
        wrong = self.error_probability if truth is None else self._truth(truth) != self.choice
        kept = np.arange(1, wrong.size + 1)
        errors = np.cumsum(wrong.ravel()[self.expected_loss.ravel().argsort(kind="stable")]) / kept
        return pd.DataFrame({"rejected": 1 - kept[::-1] / wrong.size, "error_rate": errors[::-1]})


def decide(
    proba: Any, loss: Any = None, reject_cost: float | None = None, classes: Any = None
) -> Decision:
    """Choose the class of least expected loss, or reject where declining costs less.

    `loss[true, decided]` defaults to 1 for every mistake. A DataFrame is aligned by label with
    `classes`, or with the columns of `proba`; an array goes by position.

    >>> decide([[0.998, 0.002]], loss=[[0, 1], [1000, 0]]).choice
    array([1])
    """
    if isinstance(proba, pd.DataFrame):
        if classes is not None:
            proba = proba.iloc[:, matching(proba.columns, list(classes), "the columns of proba")]
        classes = proba.columns
    proba = numbers(proba, "proba")
    if proba.ndim not in (1, 2) or not (
        (proba >= 0).all() and (abs(proba.sum(-1) - 1) < 2e-3).all()
    ):
        raise InputError(
            "proba must have one row of class probabilities, summing to 1, for each case"
        )
    count = proba.shape[-1]
    if classes is not None and len(classes) != count:
        raise InputError(f"there are {len(classes)} classes, but proba has {count} columns")
    if isinstance(loss, pd.DataFrame):
        if classes is None:
            raise InputError("a labelled loss needs classes=, the label of each column of proba")
        rows = matching(loss.index, list(classes), "the rows of the loss")
        loss = loss.iloc[rows, matching(loss.columns, list(classes), "the columns of the loss")]
    loss = 1 - np.eye(count) if loss is None else hyperparameter(loss, "each loss", positive=False)
    if np.shape(loss) != (count, count):
        raise InputError(
            f"loss must be {count} x {count}, as loss[true, decided]; got {np.shape(loss)}"
        )
    risks = proba @ loss
    choice, least = np.asarray(risks.argmin(-1)), np.asarray(risks.min(-1))
    rejected = np.zeros(least.shape, bool)
    if reject_cost is not None:
        reject_cost = hyperparameter(reject_cost, "reject_cost", positive=False)
        if np.ndim(reject_cost) or reject_cost < min(loss.min(), 0):
            raise InputError(f"reject_cost must be one number, not negative; got {reject_cost}")
        rejected, least = np.asarray(least > reject_cost), np.minimum(least, reject_cost)
    wrong = 1 - np.take_along_axis(proba, choice[..., None], -1)[..., 0]
    labels = list(range(count)) if classes is None else [plain(label) for label in classes]
    return Decision(choice, rejected, least, wrong, labels, loss, reject_cost)
