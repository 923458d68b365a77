"""Fit a classifier to a file, chunk by chunk."""

import argparse
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd

from conjugauge.commands.columns import Columns, Fit
from conjugauge.commands.flags import with_flags
from conjugauge.commands.model_names import CLASSIFIERS
from conjugauge.commands.priors import with_priors
from conjugauge.models.classifiers.calibrating import calibrated, ranked_weights
from conjugauge.models.classifiers.classifier import ClassifierPosterior, fit_in_pieces
from conjugauge.models.classifiers.doubts import target_looks_like_counts
from conjugauge.models.classifiers.features import Features, parse_numbers
from conjugauge.models.classifiers.labelled import Labelled
from conjugauge.models.classifiers.leave_one_out import compare
from conjugauge.models.classifiers.row_sample import RowSample
from conjugauge.models.classifiers.schema import Schema
from conjugauge.models.core.errors import InputError

MOST_NUMERIC_CLASSES = 20
MOST_WEIGHTS_SHOWN = 8


def fit_classifier(options: argparse.Namespace, settings: Mapping[str, Any]) -> tuple[Columns, Fit]:
    if options.by or options.success:
        raise InputError("--by and --success go with a one-column --model, such as beta-bernoulli")
    columns = Columns.of(options, uses_features=True)
    if not columns.features:
        raise InputError(
            f"the file has no column but {columns.target!r}; try --model dirichlet-categorical"
        )
    fitted, prediction = {}, options.prediction or "calibrated"
    for model in CLASSIFIERS if options.model == "auto" else [options.model]:
        try:
            given = {name: kind for name, kind in columns.kinds.items() if name in columns.features}
            samples: list[RowSample] | None = [] if prediction == "calibrated" else None
            posterior = fit_in_pieces(partial(_fit, columns, CLASSIFIERS[model], samples), given)
            posterior = with_priors(posterior, settings, columns.table)
            posterior.require_usable()
            fitted[model] = _ready(posterior, prediction, columns, samples)
        except InputError as error:
            if options.model != "auto" or model == "naive-bayes":
                raise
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
    if columns.target not in columns.kinds and target_looks_like_counts(
        posterior.classes, posterior.class_counts
    ):
        columns.note(
            f"{columns.target!r} looks like counts, not classes: it has "
            f"{len(posterior.classes):,} different whole numbers in "
            f"{posterior.class_counts.sum():,.0f} rows. Consider --model gamma-poisson or "
            "--model regression."
        )
    column_types = {
        k: v for k, v in posterior.schema.column_types.items() if k not in posterior.left_out
    }
    column_types |= {
        name: f"bernoulli, 1 = {pair[1]}" for name, pair in posterior.schema.pairs.items()
    }
    sampled = {"data": data, "weights": weights}
    fit = Fit(posterior, model, column_types, posterior.left_out, sampled, {}, comparison)
    return columns, _with_prediction(fit, prediction)


def _ready(
    posterior: ClassifierPosterior,
    prediction: str,
    columns: Columns,
    samples: list[RowSample] | None,
) -> ClassifierPosterior:
    """The posterior with what its prediction needs."""
    rows = columns.sample
    if samples is None:
        # An estimate that does not exist should stop the run, and not a later prediction.
        posterior.log_joint(rows[columns.features].iloc[:1], prediction)
        return posterior
    if len(rows) < columns.rows:
        # The report's sample is uniform, and may hold too little of a rare class.
        return samples[0].calibrate(posterior)
    data = (rows[columns.features], rows[columns.target])
    return calibrated(posterior, posterior.labelled(data, columns.weights_of(rows)))


def _with_prediction(fit: Fit, prediction: str) -> Fit:
    posterior = fit.posterior
    if posterior.calibration is None:
        return replace(fit, prediction=prediction)
    weights = zip(posterior.schema.names, posterior.calibration.weights.tolist(), strict=True)
    offsets = zip(posterior.classes, posterior.calibration.offsets.tolist(), strict=True)
    calibration = {
        "weights": {name: weight for name, weight in weights if name not in posterior.left_out},
        "offsets": {str(label): offset for label, offset in offsets},
    }
    ranked = [f"{name} {weight:.2f}" for name, weight in ranked_weights(posterior)]
    shown = ", ".join(ranked[:MOST_WEIGHTS_SHOWN])
    shown += ", and smaller ones in result.json" * (len(ranked) > MOST_WEIGHTS_SHOWN)
    line = f"predictions are calibrated, with the weights: {shown}"
    remarks = [fill(line, 100, initial_indent="  ", subsequent_indent="    ")]
    return replace(fit, prediction=prediction, calibration=calibration, remarks=remarks)


def _fit(
    columns: Columns,
    covariance: str | None,
    samples: list[RowSample] | None,
    kinds: Mapping[str, str],
) -> ClassifierPosterior:
    """`samples` is left holding one sample of the rows, for a calibration."""
    posterior, unlabelled = None, 0
    for frame in columns.chunks(numeric_target=False):
        x, y, weights = frame[columns.features], frame[columns.target], columns.weights_of(frame)
        rows, first = Labelled.of(x, y, weights), posterior is None
        if first:
            _require_classes(y, columns)
        if not len(rows.table):
            unlabelled += rows.unlabelled
            continue
        schema = posterior.schema if posterior else _schema(rows, kinds, covariance, columns)
        piece = ClassifierPosterior.of(rows, covariance=covariance, schema=schema)
        posterior = posterior.merge(piece) if posterior else piece
        if samples is not None:
            fresh = RowSample.of(posterior, rows, seed=columns.rows)
            samples[:] = [fresh if first else RowSample.joined(posterior, [*samples, fresh])]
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
