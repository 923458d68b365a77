"""Data sets simulated from the prior or the posterior, for a few columns and rows."""

from collections.abc import Iterator

import numpy as np

from conjugauge.analysis.report.content import LeftOut
from conjugauge.analysis.report.context import Context
from conjugauge.analysis.report.fitted_rows import FactorRows, FittedRows, replicate
from conjugauge.analysis.report.simulated import Replicates, SimulatedColumn
from conjugauge.models.core.arrays import Array, dense, map_cells
from conjugauge.models.core.axes import shape_of

MOST_COLUMNS = 12
MOST_ROWS = 1_000


def simulate(context: Context, count: int, *, prior: bool) -> Replicates:
    source = "prior" if prior else "posterior"
    rng, everything = context.rng(source), context.rows
    rows = everything.take(_drawn_rows(everything, context.rng("rows")))
    candidates = [
        (-interest, number, column)
        for number, block in enumerate(rows.blocks)
        for interest, column in _candidates(block, context.parameters[number].interest)
    ]
    chosen, columns = sorted(candidates)[:MOST_COLUMNS], {}
    for number, block in enumerate(rows.blocks):
        own = np.array(sorted(column for _, owner, column in chosen if owner == number))
        if not len(own):
            continue
        try:
            values = _simulated(block, own, count, prior, rng)
        except ValueError as error:
            raise LeftOut(f"data simulated from the {source} overflow; it is too vague") from error
        for column, series in zip(own, values, strict=True):
            name, origin = context.column_name(block, column), (number, _variable_of(block, column))
            columns[number, column] = SimulatedColumn(name, _kind(block), origin, series)
    usable = [c for c in (columns[entry[1:]] for entry in chosen) if c.seen.any()]
    if not usable:
        raise LeftOut("no column has observed values")

    scope = f"{count} data sets were simulated from the exact {source}"
    is_sample = (
        context.is_sample or len(rows) < everything.groups.weights[~everything.blank].sum() - 1
    )
    if is_sample:
        scope += f", for {len(rows):,} of the observations, chosen at random"
    if sum(len(block.axis.labels) for block in rows.blocks if block.axis) > MOST_COLUMNS:
        scope += f", in the {len(usable)} most telling columns"
    within = (
        " within classes" if context.classifier else " within groups" * bool(context.group_labels)
    )
    trends = rows.blocks[0].conditional
    return Replicates(
        usable, rows.groups.index, scope + ".", is_sample, trends, context.in_group, within
    )


def _drawn_rows(rows: FittedRows, rng: np.random.Generator) -> Array:
    """Observations drawn without replacement, where a row holds as many as its weight says."""
    ends = np.cumsum(rows.groups.weights * ~rows.blank)
    total = int(np.clip(round(ends[-1]), 1, 2**53))
    picks = np.sort(rng.choice(total, min(total, MOST_ROWS), replace=False))
    return np.searchsorted(ends, (picks + 0.5) * ends[-1] / total)


def _candidates(block: FactorRows, interest: Array) -> Iterator[tuple[float, int]]:
    if block.axis is None:
        yield 0.0, 0
        return
    order = np.argsort(-interest, kind="stable")
    if block.factor.prior.has_levels:
        # The second of two levels says nothing that the first does not.
        order = order[~np.isin(order, [s.start for s in block.segments if s.stop - s.start == 2])]
    yield from ((float(interest[column]), int(column)) for column in order[:MOST_COLUMNS])


def _variable_of(block: FactorRows, column: int) -> int:
    if block.factor.prior.has_levels:
        return next(i for i, segment in enumerate(block.segments) if column < segment.stop)
    return column


def _kind(block: FactorRows) -> str:
    outcome = block.factor.prior.outcome
    return "share" if outcome in ("binary", "label") else outcome


def _simulated(
    block: FactorRows, columns: Array, count: int, prior: bool, rng: np.random.Generator
) -> Array:
    """Shape (column, 1 + count, row), with the observed values first."""
    factor, index = block.factor, block.groups.index
    distribution, like = (factor.without_data() if prior else factor).posterior, block.rows
    if block.axis is not None:
        like = np.where(block.missing[:, None], np.nan, dense(like[:, columns]))
        distribution = distribution.of_columns(shape_of(next(iter(factor.axes.values()))), columns)
    values = distribution.random(rng, count)
    if factor.prior.has_levels:
        counts, segments = map_cells(np.nan_to_num, block.rows), block.segments
        own = (segments[_variable_of(block, column)] for column in columns)
        trials = np.column_stack([counts[:, segment].sum(1) for segment in own])
        like = np.where(trials > 0, np.nan_to_num(like), np.nan)
        [shares] = values.values()
        shares = shares.reshape(count, block.groups.count, -1)[:, index]
        new = np.where(trials > 0, rng.binomial(trials.round().astype(int), shares), np.nan)
    else:
        new = replicate(distribution, values, like, block.groups, rng)
    observed = like[:, -1] if block.conditional else like
    if not np.isfinite(new[:, ~np.isnan(observed)] ** 2).all():
        raise ValueError("overflow")
    stacked = np.concatenate([observed[None], new]).reshape(1 + count, len(index), -1)
    return np.ascontiguousarray(np.moveaxis(stacked, -1, 0))
