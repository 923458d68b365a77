"""The rows that the other rows predict worst, which is where typing errors show."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtr

from conjugauge.analysis.report.content import Section, Table, datum, number, short
from conjugauge.analysis.report.context import Context
from conjugauge.analysis.report.fitted_rows import FactorRows
from conjugauge.analysis.report.pages import plot_label
from conjugauge.models.classifiers.text_columns import WordCounts
from conjugauge.models.core.arrays import Array, as_table, cells, dense, map_cells
from conjugauge.models.numerics.moments import Moments

MOST_ROWS = 6
MOST_VALUES = 4
LEAST_OTHERS = 3
LEVEL = 0.01


@dataclass(frozen=True)
class Oddity:
    """A cell beside what the other rows expect of it."""

    column: str
    value: float
    expected: float
    sd: float
    dof: float
    sd_with_it: float

    @property
    def distance(self) -> float:
        return abs(self.value - self.expected) / self.sd

    def __str__(self) -> str:
        expected = f"{number(self.expected, self.sd)} ± {number(self.sd, digits=2)}"
        return f"{self.column} is {datum(self.value)}, against {expected}"


def least_likely_rows(context: Context) -> Section:
    rows, held_out, classifier = context.rows, context.held_out, context.classifier
    by_label = classifier is not None and any(isinstance(p, WordCounts) for p in classifier.parts)
    scores = (
        held_out.log_score if by_label else held_out.log_predictive + _missing_allowance(context)
    )
    scores = np.where(rows.blank, np.inf, scores)
    # Rows with the same values have the same score, and one of them stands for all.
    distinct, first = np.unique(scores, return_index=True)
    worst = first[distinct < np.inf][:MOST_ROWS]
    oddities = [
        max(_oddities(context, row), key=lambda o: o.distance, default=None) for row in worst
    ]

    texts, numbers = {"Row": [short(rows.names[row]) for row in worst]}, {}
    if context.group_labels is not None:
        labels = [short(context.group_labels[group]) for group in rows.groups.index[worst]]
        texts["Class" if classifier else "Group"] = labels
    if any(oddities) and not by_label:
        texts["Most unusual value"] = [str(oddity or "-") for oddity in oddities]
    else:
        texts["Values"] = _previews(context, worst)
    numbers["Log predictive"] = [f"{score:,.1f}" for score in held_out.log_predictive[worst]]
    if classifier:
        numbers["P(its class)"] = [number(p, digits=2) for p in np.exp(held_out.log_score[worst])]
    columns = texts | numbers
    body = list(zip(*columns.values(), strict=True))
    table = Table("Each row under the posterior of the others", list(columns), body, len(texts))

    lead, concern = _finding(context, worst, oddities, scores, by_label)
    text = (
        "A long text is improbable whatever it says, so rows are ranked by the held-out "
        "probability of their label."
        if by_label
        else "Rows are ranked by their exact leave-one-out predictive, with the prior held fixed."
    )
    if concern:
        text += " One wrong value can change predictions while accuracy and the verdict look fine."
    if context.is_sample:
        text += f" Only the sample of {len(rows):,} rows was searched."
    return Section("Least likely rows", lead, [text, table], concern)


def _finding(
    context: Context, worst: Array, oddities: list[Oddity | None], scores: Array, by_label: bool
) -> tuple[str, bool]:
    rows = context.rows
    tested = sum(as_table(block.rows).shape[1] for block in rows.blocks if _moments(block))
    tested = max(tested, 1) * rows.groups.weights.sum()
    for row, oddity in zip(worst, oddities, strict=True):
        if oddity and 2 * stdtr(oddity.dof, -oddity.distance) * tested < LEVEL:
            where = context.in_group(rows.groups.index[row])
            return (
                f"Check row {short(rows.names[row])}: its {oddity} for the other rows{where}, "
                f"which is {number(oddity.distance, digits=2)} SD away and alone raises that SD to "
                f"{number(oddity.sd_with_it, digits=2)}."
            ), True
    name, log_predictive = short(rows.names[worst[0]]), context.held_out.log_predictive
    if by_label:
        chance = number(np.exp(scores[worst[0]]), digits=2)
        return f"Row {name} has the least likely label, with a probability of {chance}.", False
    typical = np.median(log_predictive[~rows.blank])
    return (
        f"Row {name} is the least likely, with a log predictive of {log_predictive[worst[0]]:,.1f} "
        f"against a median of {typical:,.1f}."
    ), False


def _moments(block: FactorRows) -> list[Array]:
    """Count, mean and scatter of normal columns, each as (group, column)."""
    if not block.factor.prior.normal:
        return []
    statistics: Any = block.factor.statistics
    if block.factor.prior.many_columns:
        statistics = statistics.diagonal()
    return [np.reshape(field, (block.groups.count, -1)) for field in vars(statistics).values()]


def _missing_allowance(context: Context) -> Array:
    """Count a missing value as a typical value. Else the units would decide whether such rows rank
    first.
    """
    total = np.zeros(len(context.rows))
    for block in context.rows.blocks:
        if (moments := _moments(block)) and np.isnan(cells(block.rows)).any():
            variance = Moments(*moments).pooled(columns=1)[1]
            typical = -(1 + np.log(2 * np.pi * np.where(variance > 0, variance, 1))) / 2
            total += map_cells(lambda x: 1.0 * np.isnan(x), as_table(block.rows)) @ typical
    return total


def _oddities(context: Context, row: int) -> Iterator[Oddity]:
    for block in context.rows.blocks:
        group, values = block.groups.index[row], dense(as_table(block.rows)[[row]])[0]
        if block.factor.prior.has_response:
            yield from _odd_response(
                context.column_name(block, 0), block.factor.posterior, group, values
            )
        elif moments := _moments(block):
            count, mean, scatter = (field[group] for field in moments)
            expected = mean - (values - mean) / (count - 1)
            # Taking a huge value out again leaves only rounding error.
            rest = np.maximum(scatter - (values - mean) * (values - expected), 1e-15 * scatter)
            sd = np.sqrt(rest / (count - 2))
            usable = (count > LEAST_OTHERS) & (sd > 0) & ~np.isnan(values)
            if usable.any():
                i = int(np.where(usable, abs(values - expected) / sd, -1).argmax())
                with_it = np.sqrt(scatter[i] / (count[i] - 1))
                name = context.column_name(block, i)
                yield Oddity(name, values[i], expected[i], sd[i], count[i] - 2, with_it)


def _odd_response(name: str, distribution: Any, group: int, values: Array) -> Iterator[Oddity]:
    response, x, y = distribution.predictive(), values[None, :-1], values[-1]
    kept, residual = 1 - response.leverage(x)[0, group], y - response.fitted(x)[0, group]
    shape, scale = np.ravel(distribution.shape)[group], np.ravel(distribution.scale)[group]
    variance = (2 * scale - residual**2 / kept) / (2 * shape - 1) / kept
    if variance > 0:
        with_it = np.sqrt(scale / shape / kept)
        yield Oddity(name, y, y - residual / kept, np.sqrt(variance), 2 * shape - 1, with_it)


def _previews(context: Context, chosen: Array) -> list[str]:
    if context.classifier is not None:
        table = context.classifier.labelled(context.data, context.weights).table.rows(chosen)
        used = np.sort(np.concatenate([term.part.positions for term in context.classifier.terms]))
        named = [(short(table.names[i]), table.column(i).tolist()) for i in used[:MOST_VALUES]]
        shown = [[f"{name}: {values[i]}" for name, values in named] for i in range(len(chosen))]
        more = ", …" * (len(used) > MOST_VALUES)
        return [plot_label(", ".join(row) + more, 120) for row in shown]
    [block] = context.rows.blocks
    rows = dense(as_table(block.rows)[chosen])
    if block.conditional and (size_name := block.factor.prior.size_name):
        return [f"{datum(count)}; {size_name}: {datum(size)}" for size, count in rows]
    if block.axis is None:
        return [datum(row[-1]) for row in rows]
    return [
        ", ".join(
            f"{context.column_name(block, i)}: {datum(row[i])}"
            for i in np.flatnonzero(row)[:MOST_VALUES]
        )
        for row in rows
    ]
