"""Fit a classifier to a file, chunk by chunk."""

import argparse
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from conjugauge.commands.columns import Columns, Fit
from conjugauge.commands.flags import with_flags
from conjugauge.commands.model_names import CLASSIFIERS
from conjugauge.commands.priors import with_priors
from conjugauge.models.classifiers.classifier import ClassifierPosterior, fit_in_pieces
from conjugauge.models.classifiers.features import Features, parse_numbers
from conjugauge.models.classifiers.labelled import Labelled
from conjugauge.models.classifiers.leave_one_out import compare
from conjugauge.models.classifiers.schema import Schema
from conjugauge.models.core.errors import InputError

MOST_NUMERIC_CLASSES = 20


def fit_classifier(options: argparse.Namespace, settings: Mapping[str, Any]) -> tuple[Columns, Fit]:
    if options.by or options.success:
        raise InputError("--by and --success go with a one-column --model, such as beta-bernoulli")
    columns = Columns.of(options, uses_features=True)
    if not columns.features:
        raise InputError(
            f"the file has no column but {columns.target!r}; try --model dirichlet-categorical"
        )
    fitted = {}
    for model in CLASSIFIERS if options.model == "auto" else [options.model]:
        try:
            given = {name: kind for name, kind in columns.kinds.items() if name in columns.features}
            posterior = fit_in_pieces(partial(_fit, columns, CLASSIFIERS[model]), given)
            fitted[model] = with_priors(posterior, settings, columns.table)
            fitted[model].require_usable()
        except InputError as error:
            if options.model != "auto" or model == "naive-bayes":
                raise
            fitted.pop(model, None)
            columns.note(f"{model} was not compared: {with_flags(error)}.")
    rows = columns.sample
    data, weights = (rows[columns.features], rows[columns.target]), columns.weights_of(rows)
    comparison = compare(fitted, data, weights=weights) if options.model == "auto" else None
    model = options.model if comparison is None else str(comparison.index[0])
    posterior = fitted[model]
    if posterior.unlabelled:
        columns.note(
            f"Left out {posterior.unlabelled:,} of the rows, which have no {columns.target}."
        )
    column_types = {
        k: v for k, v in posterior.schema.column_types.items() if k not in posterior.left_out
    }
    column_types |= {
        name: f"bernoulli, 1 = {pair[1]}" for name, pair in posterior.schema.pairs.items()
    }
    sampled = {"data": data, "weights": weights}
    fit = Fit(posterior, model, column_types, posterior.left_out, sampled, {}, comparison)
    return columns, replace(fit, prediction=options.prediction or "bayes")


def _fit(columns: Columns, covariance: str | None, kinds: Mapping[str, str]) -> ClassifierPosterior:
    posterior, unlabelled = None, 0
    for frame in columns.chunks(numeric_target=False):
        x, y, weights = frame[columns.features], frame[columns.target], columns.weights_of(frame)
        if posterior is not None:
            posterior = posterior.update(x, y, weights=weights)
            continue
        _require_classes(y, columns)
        rows = Labelled.of(x, y, weights)
        if len(rows.table):
            schema = _schema(rows, kinds, covariance, columns)
            posterior = ClassifierPosterior.of(rows, covariance=covariance, schema=schema)
        else:
            unlabelled += rows.unlabelled
    if posterior is None:
        raise InputError(f"no row has a label in {columns.target!r} and a weight above 0")
    posterior = replace(posterior, unlabelled=posterior.unlabelled + unlabelled)
    return _with_whole_numbers(posterior)


def _with_whole_numbers(posterior: ClassifierPosterior) -> ClassifierPosterior:
    """Classes such as 1 and 2 are numbers, as pandas reads them. 007 stays text."""
    if not all(re.fullmatch(r"0|-?[1-9][0-9]{0,14}", label) for label in posterior.classes):
        return posterior
    numbers = [int(label) for label in posterior.classes]
    order = np.argsort(numbers)
    parts = [replace(part, statistics=part.statistics.take(order)) for part in posterior.parts]
    return replace(
        posterior, classes=sorted(numbers), class_counts=posterior.class_counts[order], parts=parts
    )


def _require_classes(y: pd.Series, columns: Columns) -> None:
    labels = y.dropna().unique().tolist()
    if len(labels) > MOST_NUMERIC_CLASSES and columns.kinds.get(columns.target) != "categorical":
        values = pd.Series(parse_numbers([label.replace(",", ".") for label in labels]))
        if len(labels) > y.count() / 5 or (values % 1 > 0).any():
            advice = "use --model regression" if values.notna().all() else "choose another --target"
            raise InputError(
                f"{columns.target!r} has {len(labels):,} different values, which does not "
                "look like "
                f"classes; {advice}, or insist with --kind {columns.target}=categorical"
            )


def _schema(
    rows: Labelled, kinds: Mapping[str, str], covariance: str | None, columns: Columns
) -> Schema:
    """A Gaussian model leaves words out, unless the user listed those columns."""
    rows = replace(rows, table=Features.of(columns.table.specimen(rows.table.data)))
    schema = rows.schema(kinds, covariance, chosen=columns.chosen)
    if covariance is None or columns.chosen:
        return schema
    words = {name: "not numbers" for name, kind in schema.kinds.items() if kind != "gaussian"}
    numeric = {name: own for name, own in schema.positions.items() if name == "gaussian"}
    return replace(schema, positions=numeric, left_out={**schema.left_out, **words})
