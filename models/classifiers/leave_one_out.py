"""Exact leave-one-out prediction: each row leaves the statistics, and the prior stays as it is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_softmax, xlogy

from conjugauge.models.classifiers.calibrating import cross_fitted
from conjugauge.models.classifiers.classifier import ClassifierPosterior
from conjugauge.models.core.arrays import Array, batches, own_group
from conjugauge.models.core.closed_form import ClosedForm, closed_form_of
from conjugauge.models.core.errors import InputError


@dataclass(frozen=True)
class LeaveOneOut:
    rows: Sequence[Any]
    """The name of each row that has a label and a weight."""
    weights: Array
    log_predictive: Array
    """log p(row | the other rows); for a classifier, of features and label together."""
    truth: Array | None = None
    log_proba: Array | None = None
    """For a classifier, log p(class | the row's features, the other rows), as (row, class)."""

    @property
    def log_score(self) -> Array:
        """What ranks models: the label's log probability, or else the row's."""
        if self.log_proba is None or self.truth is None:
            return self.log_predictive
        return own_group(self.log_proba, self.truth)

    @property
    def accuracy(self) -> float:
        if self.log_proba is None:
            return np.nan
        return float(np.average(self.log_proba.argmax(1) == self.truth, weights=self.weights))


def leave_one_out(posterior: Any, data: Any, *, weights: Any = None, by: Any = None) -> LeaveOneOut:
    """Predict each fitted row from all the others, in one pass and with no refit.

    `data` is what was fitted, or some of its rows. A default prior keeps the scale that it took
    from all rows. Of a row with a weight above 1, one copy is left out. A calibrated classifier's
    `log_proba` has weights that were fitted again, on folds of `data` that lack the row.
    """
    posterior = closed_form_of(posterior, "leave_one_out")
    if not isinstance(posterior, ClassifierPosterior):
        return _of_family(posterior, data, weights, by)
    rows = posterior.labelled(data, weights)
    groups, count = rows.groups, len(posterior.classes)
    _require_fitted(groups.weights, groups.sizes, posterior.class_counts)
    if posterior.class_factor is None:
        log_shares = np.broadcast_to(xlogy(1, posterior.fixed_shares), (len(groups.index), count))
    else:
        distribution: Any = posterior.class_factor.posterior
        log_shares = np.log(
            (distribution.alpha - (groups.index[:, None] == np.arange(count)))
            / (distribution.alpha.sum() - 1)
        )
    joint = np.empty(log_shares.shape)
    for batch in batches(len(joint), min(len(posterior.schema.names), 64) * count):
        index = groups.index[batch]
        joint[batch] = posterior.sum_terms(
            rows.table.rows(batch),
            log_shares[batch],
            lambda i, own, index=index: posterior.terms[i].factor.posterior.log_predictive_without(
                own, index
            ),  # type: ignore[misc]
        )
    own = own_group(joint, groups.index)
    calibrated = posterior.calibration is not None and posterior.terms
    log_proba = cross_fitted(posterior, rows) if calibrated else log_softmax(joint, axis=1)
    return LeaveOneOut(rows.table.row_names, groups.weights, own, groups.index, log_proba)


def _of_family(posterior: ClosedForm, data: Any, weights: Any, by: Any) -> LeaveOneOut:
    [(factor, rows, groups)] = posterior.observations(data, weights, by)
    kept = np.flatnonzero(groups.weights > 0)
    _require_fitted(groups.weights[kept], 0, 0)
    own = own_group(
        factor.posterior.log_predictive_without(rows[kept], groups.index[kept]), groups.index[kept]
    )
    source = data[0] if factor.prior.conditional else data
    names = source.index[kept] if isinstance(source, pd.Series | pd.DataFrame) else kept
    return LeaveOneOut(list(names), groups.weights[kept], own)


def _require_fitted(weights: Array, given: Any, fitted: Any) -> None:
    if (weights < 1).any():
        raise InputError(
            "leave-one-out takes one copy of a row out, so it needs weights of 1 or more"
        )
    if np.any(given > fitted * (1 + 1e-9)):
        raise InputError(
            "leave-one-out needs the rows that were fitted, but a class has more than those"
        )


def compare(
    models: Mapping[str, Any], data: Any, *, weights: Any = None, by: Any = None
) -> pd.DataFrame:
    """Rank fitted models of the same rows by their summed leave-one-out log score, best first.

    Classifiers are scored by log p(y | x, the other rows). `difference` is from the best model.
    """
    if not isinstance(models, Mapping) or not models:
        given = "no models" if isinstance(models, Mapping) else f"a {type(models).__name__}"
        raise InputError(f"compare takes a dict from name to fitted model, but got {given}")
    models = {name: closed_form_of(model, "compare") for name, model in models.items()}
    scored = {
        name: leave_one_out(model, data, weights=weights, by=by) for name, model in models.items()
    }
    if len({loo.log_proba is None for loo in scored.values()}) != 1:
        raise InputError("compare takes classifiers, or else models of the same observations")
    best = max(scored.values(), key=lambda loo: loo.weights @ loo.log_score)

    def total(values: Array) -> tuple[float, float]:
        mean = np.average(values, weights=best.weights)
        return float(best.weights @ values), float(np.sqrt(best.weights @ (values - mean) ** 2))

    rows = {
        name: (*total(loo.log_score), *total(loo.log_score - best.log_score), loo.accuracy)
        for name, loo in scored.items()
    }
    columns = ["log_score", "se", "difference", "difference_se", "accuracy"]
    table = pd.DataFrame.from_dict(rows, orient="index", columns=columns)
    return table.sort_values("log_score", ascending=False, kind="stable")
