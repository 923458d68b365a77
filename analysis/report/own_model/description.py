"""A user's model: its statements, how its reference was found, and its estimates."""

from contextlib import suppress
from math import prod

import numpy as np
import pandas as pd

from conjugauge.analysis.references.compiled_deterministics import CompiledDeterministics
from conjugauge.analysis.references.graph import op_name
from conjugauge.analysis.report.content import (
    Section,
    Table,
    between,
    counted,
    joined,
    number,
    short,
)
from conjugauge.analysis.report.own_model.context import ModelContext
from conjugauge.analysis.report.statements import statements
from conjugauge.models.core.arrays import Array
from conjugauge.models.core.axes import Axes, element_labels, quantity_names, shape_of

MOST_ESTIMATES = 30
MOST_OF_EACH = 10


def model_section(context: ModelContext) -> Section:
    reference, model = context.reference, context.model
    size = sum(prod(shape_of(axes)) for axes in reference.variables.values())
    lead = f"The model has {counted(size, 'parameter')} in {joined(list(reference.variables), 12)}"
    if reference.method is None:
        return Section(
            "Data and model", f"{lead}, and no reference covers any of them.", [statements(model)]
        )
    text = "Its posterior has a closed form."
    if certificate := getattr(reference, "certificate", None):
        text = (
            f"The reference is an importance sample of {certificate.points:,} points from the "
            f"model's own density ({certificate.inner}). They are worth "
            f"{certificate.effective_size:,.0f}, with a Pareto k of {certificate.pareto_k:.2f}, "
            f"and the search found {counted(certificate.modes, 'peak')}."
        )
    evidence = f"There is no log evidence, because {reference.evidence_note}."
    if reference.evidence_note is None:
        error = f" ± {reference.log_evidence_error:.3f}" * bool(reference.log_evidence_error)
        evidence = f"The log evidence is {reference.log_evidence:,.2f}{error}."
    return Section(
        "Data and model",
        f"{lead}, and the reference covers them all.",
        [f"{text} {evidence}", statements(model)],
    )


def estimates(context: ModelContext) -> Section:
    """Of the free variables, and then of the Deterministics that are no longer than a table."""
    reference, graphs = context.reference, context.reference.graphs
    tables = (
        [reference.summary(most=MOST_OF_EACH)]
        if reference.method
        else [_summary(name, reference.variables[name], x) for name, x in context.draws.items()]
    )
    count = sum(prod(shape_of(axes)) for axes in reference.variables.values())
    free = graphs.unreported(context.draws)
    for name, graph in graphs.deterministics.items():
        if (
            name in reference.variables
            or isinstance(graph, str)
            or any(op_name(node) == "Scan" for node in graph.nodes)
        ):
            continue
        with suppress(Exception):
            shape = graph.on_rows({key: x[:1] for key, x in free.items()})[0].shape[1:]
            count += prod(shape)
            if prod(shape) <= MOST_ESTIMATES:
                [draws] = graph.on_rows(dict(free))
                if not np.isfinite(draws).all():
                    draws = CompiledDeterministics(graphs, [name])(free)[name]
                tables.append(_summary(name, graphs.axes(name, shape), draws))
    table = pd.concat(tables)
    # Each variable's first element comes before any variable's second.
    turn = table.groupby(table.index.str.partition("[").get_level_values(0), sort=False).cumcount()
    table = table.iloc[np.sort(np.argsort(turn.to_numpy(), kind="stable")[:MOST_ESTIMATES])]
    rows = [
        [
            short(name),
            number(row["mean"], row["sd"]),
            number(row["sd"]),
            between(row["lower"], row["upper"]),
        ]
        for name, row in table.iterrows()
    ]
    lead = (
        f"By {context.source}, {rows[0][0]} is {rows[0][1]}, with a 95% interval of {rows[0][3]}."
    )
    caption = "The posterior, in the model's own units"
    if len(rows) < count:
        caption += f": {len(rows)} of {count:,} values"
    return Section(
        "Estimates", lead, [Table(caption, ["Parameter", "Mean", "SD", "95% interval"], rows)]
    )


def _summary(name: str, axes: Axes, draws: Array) -> pd.DataFrame:
    flat = draws.reshape(len(draws), -1)[:, :MOST_OF_EACH].astype(float)
    lower, upper = np.quantile(flat, [0.025, 0.975], axis=0)
    columns = {"mean": flat.mean(0), "sd": flat.std(0), "lower": lower, "upper": upper}
    return pd.DataFrame(columns, quantity_names(name, element_labels(axes))[:MOST_OF_EACH])
