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
    """The index of the best of `actions`, for rejected rows too."""
    rejected: Array
    expected_loss: Array
    """Of what was decided, so the reject cost for a rejected row."""
    error_probability: Array
    """The chance that `choice` is wrong, or NaN for an action that is no class."""
    classes: Sequence[Any]
    loss: Array
    reject_cost: float | None
    actions: Sequence[Any]
    """The columns of the loss. Any classes come first, in their own order."""

    @property
    def action(self) -> Array:
        """The label of each row's choice."""
        return np.fromiter(self.actions, object)[self.choice]

    def _truth(self, truth: Any) -> Array:
        index = places(respelled(map(plain, np.ravel(truth)), self.classes), self.classes)
        if (index < 0).any() or index.size != self.choice.size:
            raise InputError(
                f"truth needs one of {listed(self.classes)} for each of {self.choice.size} rows; "
                "give decide the labels as classes="
            )
        return index.reshape(self.choice.shape)

    def error_rate(self, truth: Any = None) -> float:
        """The share of mistakes among the rows given a class: observed, or else expected."""
        wrong = self.error_probability if truth is None else self._truth(truth) != self.choice
        classed = ~self.rejected & ~np.isnan(self.error_probability)
        return float(wrong[classed].mean()) if classed.any() else np.nan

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
        if list(self.actions) != list(self.classes):
            raise InputError("the rejection curve counts mistakes, so its actions must be classes")
        wrong = self.error_probability if truth is None else self._truth(truth) != self.choice
        kept = np.arange(1, wrong.size + 1)
        errors = np.cumsum(wrong.ravel()[self.expected_loss.ravel().argsort(kind="stable")]) / kept
        return pd.DataFrame({"rejected": 1 - kept[::-1] / wrong.size, "error_rate": errors[::-1]})


def decide(
    proba: Any, loss: Any = None, reject_cost: float | None = None, classes: Any = None
) -> Decision:
    """Choose the action of least expected loss, or reject where declining costs less.

    `loss[true, decided]` defaults to 1 for every mistake. A DataFrame is aligned by label with
    `classes`, or with the columns of `proba`; an array goes by position. Its columns may be actions
    that are no classes, beside all the classes or in their place.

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
    labels = list(range(count)) if classes is None else [plain(label) for label in classes]
    actions = labels
    if isinstance(loss, pd.DataFrame):
        if classes is None:
            raise InputError("a labelled loss needs classes=, the label of each column of proba")
        loss, actions = _aligned(loss, labels)
    loss = 1 - np.eye(count) if loss is None else hyperparameter(loss, "each loss", positive=False)
    if np.shape(loss) != (count, len(actions)):
        raise InputError(
            f"loss must be {count} x {count}, as loss[true, decided], or a DataFrame whose columns "
            f"name other actions; got {np.shape(loss)}"
        )
    risks = proba @ loss
    choice, least = np.asarray(risks.argmin(-1)), np.asarray(risks.min(-1))
    rejected = np.zeros(least.shape, bool)
    if reject_cost is not None:
        reject_cost = hyperparameter(reject_cost, "reject_cost", positive=False)
        if np.ndim(reject_cost) or reject_cost < min(loss.min(), 0):
            raise InputError(f"reject_cost must be one number, not negative; got {reject_cost}")
        rejected, least = np.asarray(least > reject_cost), np.minimum(least, reject_cost)
    wrong = 1 - np.take_along_axis(proba, choice[..., None] % count, -1)[..., 0]
    wrong = np.where((choice < count) & (actions[:count] == labels), wrong, np.nan)
    return Decision(choice, rejected, least, wrong, labels, loss, reject_cost, actions)


def _aligned(loss: pd.DataFrame, classes: list[Any]) -> tuple[pd.DataFrame, list[Any]]:
    """The loss with its rows in the order of the classes, and the action of each column."""
    loss = loss.iloc[matching(loss.index, classes, "the rows of the loss")]
    named = np.isin([str(plain(label)) for label in loss.columns], [str(c) for c in classes])
    others = [plain(label) for label in loss.columns[~named]]
    if len(set(others)) < len(others) or len(named) < 2:
        raise InputError("the columns of the loss must name two actions or more, once each")
    if not named.any():
        return loss, others
    # Some classes without the rest are more likely a slip in spelling than a plan.
    what = "if they name any class, the columns of the loss"
    order = np.flatnonzero(named)[matching(loss.columns[named], classes, what)]
    return loss.iloc[:, [*order, *np.flatnonzero(~named)]], classes + others
