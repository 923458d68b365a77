"""Do data simulated from the prior, and from the posterior, look like the observed data?"""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from itertools import combinations
from typing import Any

import numpy as np

from conjugauge.analysis.report.content import Section, Table, between, counted, number
from conjugauge.analysis.report.context import Context
from conjugauge.analysis.report.predictive_plots import predictive_figure
from conjugauge.analysis.report.replicates import simulate
from conjugauge.analysis.report.simulated import Replicates, SimulatedColumn
from conjugauge.models.core.arrays import Array
from conjugauge.models.core.posterior import Posterior

PRIOR_REPLICATES = 100
POSTERIOR_REPLICATES = 200
LEVEL = 0.01
MOST_ROWS = 6

type Statistic = tuple[str, Array]
"""A name, and the value in each data set, the observed one first."""


def prior_predictive(context: Context) -> Section:
    section = prior_section(simulate(context, PRIOR_REPLICATES, prior=True), context.plots)
    if not context.posterior.explicit:
        section.add(
            "A default prior takes its scale from these data, so agreement here says little."
        )
    # A flat default expects no word or event to be rare, and the data soon overrule it.
    if context.classifier is not None:
        section.concern &= bool(context.classifier.priors)
    elif isinstance(context.posterior, Posterior):
        section.concern &= not _is_default(context.posterior.prior)
    return section


def _is_default(prior: Any) -> bool:
    return all(np.all(getattr(prior, own.name) == own.default) for own in fields(prior))


def posterior_predictive(context: Context) -> Section:
    replicates = simulate(context, POSTERIOR_REPLICATES, prior=False)
    section, worst = posterior_section(replicates, context.plots)
    independent = context.classifier and context.classifier.covariance in (None, "diagonal")
    if section.concern and independent and worst.startswith("correlation"):
        section.add(
            "This model takes the columns to be independent within a class. It may classify well "
            "all the same, but it tends to be too sure; see the calibration."
        )
    if all(column.kind == "share" for column in replicates.columns) and not context.classifier:
        section.add(
            "The model has a parameter for each share, so only a strong prior can fail here."
        )
    return section


def prior_section(replicates: Replicates, plots: bool) -> Section:
    means = [(f"{_mean(c)} of {c.name}", c.values[:, c.seen].mean(1)) for c in replicates.columns]
    outside = [(name, x) for name, x in means if not x[1:].min() <= x[0] <= x[1:].max()]
    name, values = (outside or means)[0]
    lead = "The data lie within what the prior allows"
    if outside:
        lead = "The data lie outside what the prior expects"
    lead += f": {_comparison(name, values, replicates)}."
    rows = [[name, *_cells(values)] for name, values in (outside or means)[:MOST_ROWS]]
    caption = "Under the prior alone" + _cut(rows, outside or means)
    table = Table(caption, ["Statistic", "Observed", "95% of simulations"], rows)
    section = Section("Prior predictive", lead, [replicates.scope, table], concern=bool(outside))
    if plots:
        section.blocks.insert(1, predictive_figure(replicates, prior=True))
    return section


def _cut(shown: Sequence[Any], every: Sequence[Any]) -> str:
    return f": {len(shown)} of {len(every):,} statistics" * (len(shown) < len(every))


def posterior_section(replicates: Replicates, plots: bool) -> tuple[Section, str]:
    """With the name of the statistic that is reproduced worst."""
    names, series = zip(*_statistics(replicates), strict=True)
    values = np.nan_to_num(np.array(series))
    spread = values.std(1, keepdims=True)
    moves = spread > 1e-13 * abs(values).max(1, keepdims=True)
    scores = np.where(moves, abs(values - values.mean(1, keepdims=True)) / spread, 0)
    # Holding each against the most extreme statistic of every data set allows for their number.
    p_values = (scores.max(0) >= scores[:, :1] - 1e-9).mean(1)
    order, failed = np.argsort(-scores[:, 0], kind="stable"), int((p_values <= LEVEL).sum())

    worst = _comparison(names[order[0]], values[order[0]], replicates)
    tested = counted(len(names), "statistic")
    lead = f"Simulated data match the observed in each of {tested}; at worst, {worst}."
    if failed:
        lead = f"The model fails to reproduce {failed:,} of {tested}: {worst}."
    elif len(names) == 1:
        lead = f"Simulated data match the observed: {worst}."
    text = f"{replicates.scope} The p-values allow for the number of statistics."
    rows = [[names[i], *_cells(values[i]), f"{p_values[i]:.3f}"] for i in order[:MOST_ROWS]]
    head = ["Statistic", "Observed", "95% of simulations", "p-value"]
    table = Table("The statistics that are reproduced worst" + _cut(rows, names), head, rows)
    section = Section("Posterior predictive", lead, [text, table], concern=bool(failed))
    if plots:
        section.blocks.insert(1, predictive_figure(replicates, prior=False))
    return section, names[order[0]]


def _mean(column: SimulatedColumn) -> str:
    return "share" if column.kind == "share" else "mean"


def _cells(values: Array) -> list[str]:
    low, high = np.quantile(values[1:], [0.025, 0.975])
    return [number(values[0], high - low), between(low, high)]


def _comparison(name: str, values: Array, replicates: Replicates) -> str:
    observed, simulated = _cells(values)
    where = f" in a sample of {len(replicates.index):,}" if replicates.is_sample else ""
    return f"the {name} is {observed}{where}, against {simulated} in 95% of simulations"


def _statistics(replicates: Replicates) -> Iterator[Statistic]:
    regression = replicates.trends
    for column in replicates.columns:
        noun = f"the residuals of {column.name}" if regression else column.name
        for group, members in replicates.groups.items():
            own, where = members & column.seen, replicates.in_group(group)
            if own.any():
                yield f"{_mean(column)} of {column.name}{where}", column.values[:, own].mean(1)
            if own.sum() > 2 and column.kind != "share":
                yield f"SD of {noun}{where}", column.residuals[:, own].std(1)
        if column.kind != "share" and column.seen.sum() > 4:
            scores = _standardised(column.residuals[:, column.seen])
            yield f"skewness of {noun}", (scores * scores * scores).mean(1)
            yield f"largest residual of {column.name} (in SD)", abs(scores).max(1)
            if regression:
                yield from _trends(column, scores)
        if column.kind == "count":
            yield f"share of zeros in {column.name}", (column.values[:, column.seen] == 0).mean(1)
    yield from _correlations(replicates)


def _trends(column: SimulatedColumn, scores: Array) -> Iterator[Statistic]:
    [fitted] = _standardised(column.values[:, column.seen].mean(0)[None])
    [bend] = _standardised(fitted[None] ** 2)
    yield "correlation between the residuals and the squared fit", (scores * bend).mean(1)
    sizes = _standardised(abs(scores))
    yield "correlation between the residuals' size and the fit", (sizes * fitted).mean(1)


def _correlations(replicates: Replicates) -> Iterator[Statistic]:
    columns = replicates.columns
    scores = np.stack([_standardised(column.residuals) for column in columns], axis=1)
    matrices = scores @ scores.mT / scores.shape[-1]
    for (i, first), (j, second) in combinations(enumerate(columns), 2):
        if first.source != second.source:
            yield (
                f"correlation of {first.name} and {second.name}{replicates.within}",
                matrices[:, i, j],
            )


def _standardised(values: Array) -> Array:
    centred = values - values.mean(1, keepdims=True)
    spread = np.sqrt(np.einsum("ij,ij->i", centred, centred) / values.shape[1])
    return centred / np.where(spread > 0, spread, np.inf)[:, None]
