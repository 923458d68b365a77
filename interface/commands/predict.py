"""conjugauge predict: a saved model's predictions as CSV. This never imports PyMC."""

import argparse
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import stdtrit

from conjugauge.commands.csv_output import as_csv, spreadsheet_text
from conjugauge.commands.terminal import assignments, say
from conjugauge.model_file import Saved, read
from conjugauge.models.classifiers.categorical_columns import Categoricals
from conjugauge.models.classifiers.classifier import ClassifierPosterior
from conjugauge.models.classifiers.decisions import decide
from conjugauge.models.core.arrays import own_group
from conjugauge.models.core.errors import InputError
from conjugauge.models.core.labels import places
from conjugauge.readers.loss import read_loss
from conjugauge.readers.tables import TableFile, open_table

SPOOL_BYTES = 1 << 24

type Rows = dict[str, Any]


def execute(options: argparse.Namespace) -> int:
    saved = read(options.model)
    table = open_table(
        options.file,
        encoding=options.encoding,
        separator=options.separator,
        decimal=options.decimal,
        wanted=_column_names(saved),
    )
    notes: list[str] = []
    if isinstance(saved.posterior, ClassifierPosterior):
        chunks = _classified(saved, table, options, notes)
    elif "beta" in saved.posterior.variables:
        if options.loss or options.class_prior or options.reject_cost is not None:
            raise InputError("--loss, --reject-cost and --class-prior go with a classifier")
        chunks = _regressed(saved, table, notes)
    else:
        raise InputError(
            f"predict needs a classifier or a regression; this is a {saved.posterior.title}"
        )
    # Nothing is printed until every row has been read, so a late fault leaves no half answer.
    try:
        with tempfile.SpooledTemporaryFile(SPOOL_BYTES) as spool:
            for number, rows in enumerate(chunks):
                spool.write(as_csv(rows, header=number == 0))
            spool.seek(0)
            shutil.copyfileobj(spool, sys.stdout.buffer)
            sys.stdout.buffer.flush()
    except OSError as error:
        raise InputError(f"cannot write the predictions: {error.strerror}") from error
    say(options, *saved.notes, *table.notes, *notes)
    return 0


def _column_names(saved: Saved) -> list[str]:
    """Some of them, to find the header by."""
    if isinstance(saved.posterior, ClassifierPosterior):
        names = saved.posterior.schema.names
        return [] if isinstance(names, range) else [str(name) for name in names[:100]]
    return [*saved.source.get("numbers", ()), *saved.source.get("levels", ())][:100]


def _frames(table: TableFile, names: Sequence[Any], **options: Any) -> Iterator[pd.DataFrame]:
    """Chunks under the model's own column names."""
    own = {table.find(str(name)): name for name in names}
    for frame in table.chunks(own, keep_empty=True, **options):
        yield frame.rename(columns=own)


def _classified(
    saved: Saved, table: TableFile, options: argparse.Namespace, notes: list[str]
) -> Iterator[Rows]:
    posterior: ClassifierPosterior = saved.posterior
    if options.class_prior:
        shares = assignments(options.class_prior, "--class-prior", "CLASS=SHARE for each class")
        posterior = replace(posterior, class_prior=shares)
    loss = None if options.loss is None else read_loss(options.loss, posterior.classes)
    schema, labels = posterior.schema, pa.array(map(spreadsheet_text, posterior.classes))
    column_types = {k: v for k, v in schema.column_types.items() if k not in posterior.left_out}
    known: dict[str, list[str]] = {str(name): list(pair) for name, pair in schema.pairs.items()}
    for part in posterior.parts:
        for place, level in (part.levels or ()) if isinstance(part, Categoricals) else ():
            known.setdefault(str(part.columns[place]), []).append(level)
    texts = [str(name) for name, how in column_types.items() if how.startswith("word")]
    numbers = [name for name in map(str, column_types) if name not in known and name not in texts]
    positional = isinstance(schema.names, range)
    if positional and len(table.columns) != len(schema.names):
        raise InputError(
            f"this model was fitted to {len(schema.names)} unnamed columns, but the file has "
            f"{len(table.columns)}"
        )
    chunks = (
        table.chunks(numbers=[table.columns[int(name)] for name in numbers], keep_empty=True)
        if positional
        else _frames(table, list(column_types), numbers=numbers, strings=texts, known=known)
    )
    unseen: Counter[Any] = Counter()
    for frame in chunks:
        proba = np.exp(posterior.log_proba(frame, saved.prediction))
        unseen.update(posterior.unseen(frame))
        decision = decide(proba, loss, options.reject_cost, posterior.classes)
        rows = {"prediction": labels.take(pa.array(decision.choice, mask=decision.rejected))}
        rows |= {f"p_{label}": proba[:, k] for k, label in enumerate(posterior.classes)}
        if loss is not None or options.reject_cost is not None:
            rows["expected_loss"] = decision.expected_loss
        yield rows | ({} if options.reject_cost is None else {"rejected": decision.rejected})
    notes += [
        f"{name!r} has {count:,} unseen level{'s' * (count > 1)}, counted as missing."
        for name, count in unseen.items()
    ]


def _regressed(saved: Saved, table: TableFile, notes: list[str]) -> Iterator[Rows]:
    """The predictive mean and its central 95% interval."""
    from conjugauge.commands.design import Design
    from conjugauge.commands.fit_family import group_labels, group_levels

    posterior, by = saved.posterior, list(saved.source.get("by", ()))
    design = Design.from_saved(saved.source) if "numbers" in saved.source else None
    if posterior.groups and not by:
        raise InputError("this regression has groups, but its file does not name their column")
    numbers, levels = (
        (design.numbers, design.levels) if design else (list(map(str, posterior.labels)), {})
    )
    distribution, blank = posterior.law.predictive(), 0
    known = levels | group_levels(posterior.groups or (), by)
    for frame in _frames(table, [*numbers, *levels, *by], numbers=numbers, labels=by, known=known):
        x = (design.matrix(frame) if design else frame[numbers]).to_numpy(float)
        index = places(group_labels(frame, by), posterior.groups) if by else np.zeros(len(x), int)
        mean = np.where(index < 0, np.nan, own_group(distribution.fitted(x), index))
        variance = np.ravel(distribution.variance)[index] * (
            1 + own_group(distribution.leverage(x), index)
        )
        half = np.ravel(stdtrit(distribution.dof, 0.975))[index] * np.sqrt(variance)
        blank += int(np.isnan(mean).sum())
        yield {"prediction": mean, "lower": mean - half, "upper": mean + half}
    if blank:
        notes.append(
            f"No prediction for {blank:,} of the rows, which have a missing value or an unseen "
            f"level."
        )
