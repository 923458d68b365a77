"""conjugauge predict: a saved model's predictions as CSV. This never imports PyMC."""

import argparse
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from conjugauge.commands.csv_output import as_csv, spreadsheet_text
from conjugauge.commands.kept_columns import KeepingTable
from conjugauge.commands.predict_regression import predictor_names, regressed
from conjugauge.commands.prediction_rows import Rows, named_chunks
from conjugauge.commands.terminal import assignments, say
from conjugauge.model_file import Saved, read
from conjugauge.models.classifiers.categorical_columns import Categoricals
from conjugauge.models.classifiers.classifier import ClassifierPosterior
from conjugauge.models.classifiers.decisions import decide
from conjugauge.models.classifiers.explanation import Explanation, explain, require_parts
from conjugauge.models.classifiers.schema import TEXT_TYPES
from conjugauge.models.core.errors import InputError
from conjugauge.readers.loss import read_loss
from conjugauge.readers.tables import TableFile, open_table

SPOOL_BYTES = 1 << 24
NAMED_PARTS = 3


def execute(options: argparse.Namespace) -> int:
    saved = read(options.model)
    table: Any = open_table(
        options.file,
        encoding=options.encoding,
        separator=options.separator,
        decimal=options.decimal,
        wanted=_column_names(saved),
    )
    if options.keep:
        table = KeepingTable(table, options.keep)
    notes: list[str] = []
    if isinstance(saved.posterior, ClassifierPosterior):
        chunks = _classified(saved, table, options, notes)
    elif getattr(saved.posterior.family, "has_response", False):
        if options.loss or options.class_prior or options.reject_cost is not None:
            raise InputError("--loss, --reject-cost and --class-prior go with a classifier")
        if options.explain:
            raise InputError("--explain goes with a classifier")
        chunks = regressed(saved, table, notes)
    else:
        raise InputError(
            f"predict needs a classifier or a regression; this is a {saved.posterior.title}"
        )
    if options.keep:
        chunks = table.beside(chunks)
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
    return predictor_names(saved)[:100]


def _classified(
    saved: Saved, table: TableFile, options: argparse.Namespace, notes: list[str]
) -> Iterator[Rows]:
    posterior: ClassifierPosterior = saved.posterior
    if options.class_prior:
        shares = assignments(options.class_prior, "--class-prior", "CLASS=SHARE for each class")
        posterior = replace(posterior, class_prior=shares)
    if options.explain:
        require_parts(posterior)
    loss = None if options.loss is None else read_loss(options.loss, posterior.classes)
    schema, labels = posterior.schema, pa.array(map(spreadsheet_text, posterior.classes))
    column_types = {k: v for k, v in schema.column_types.items() if k not in posterior.left_out}
    known: dict[str, list[str]] = {str(name): list(pair) for name, pair in schema.pairs.items()}
    for part in posterior.parts:
        for place, level in (part.levels or ()) if isinstance(part, Categoricals) else ():
            known.setdefault(str(part.columns[place]), []).append(level)
    texts = [str(name) for name, how in column_types.items() if how in TEXT_TYPES.values()]
    numbers = [name for name in map(str, column_types) if name not in known and name not in texts]
    positional = isinstance(schema.names, range)
    inputs = table.columns
    if len(inputs) > len(schema.names):
        inputs = [name for name in inputs if name not in map(table.find, options.keep)]
    if positional and len(inputs) != len(schema.names):
        raise InputError(
            f"this model was fitted to {len(schema.names)} unnamed columns, but the file has "
            f"{len(table.columns)}"
        )
    chunks = (
        table.chunks(inputs, numbers=[inputs[int(name)] for name in numbers], keep_empty=True)
        if positional
        else named_chunks(table, list(column_types), numbers=numbers, strings=texts, known=known)
    )
    unseen: Counter[Any] = Counter()
    for frame in chunks:
        log_proba = posterior.log_proba(frame, saved.prediction)
        proba = np.exp(log_proba)
        unseen.update(posterior.unseen(frame))
        decision = decide(proba, loss, options.reject_cost, posterior.classes)
        actions = pa.array(map(spreadsheet_text, decision.actions))
        rows = {"prediction": actions.take(pa.array(decision.choice, mask=decision.rejected))}
        rows |= {f"p_{label}": proba[:, k] for k, label in enumerate(posterior.classes)}
        if loss is not None or options.reject_cost is not None:
            rows["expected_loss"] = decision.expected_loss
        if options.reject_cost is not None:
            rows["rejected"] = decision.rejected
        if options.explain:
            rows |= _reasons(explain(posterior, frame, saved.prediction, log_proba), labels)
        yield rows
    notes += [
        f"{name!r} has {count:,} unseen level{'s' * (count > 1)}, counted as missing."
        for name, count in unseen.items()
    ]


def _reasons(explanation: Explanation, labels: pa.Array) -> Rows:
    """The two classes, and the parts of largest size. A column that adds nothing is not named."""
    rows = {"likeliest": labels.take(explanation.first), "next": labels.take(explanation.second)}
    names, parts = pa.array(map(spreadsheet_text, explanation.columns)), explanation.parts
    sizes, every = abs(parts), np.arange(len(parts))
    for rank in range(1, min(NAMED_PARTS, len(names)) + 1):
        largest = sizes.argmax(1)
        silent = sizes[every, largest] <= 0
        rows[f"column_{rank}"] = names.take(pa.array(largest, mask=silent))
        rows[f"log_odds_{rank}"] = pa.array(parts[every, largest], mask=silent)
        sizes[every, largest] = 0
    return rows
