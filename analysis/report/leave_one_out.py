"""Leave-one-out across models, and ArviZ's approximation of it beside the exact value."""

import numpy as np
import pandas as pd

from conjugauge.analysis.report import panels
from conjugauge.analysis.report.content import (
    Figure,
    LeftOut,
    Panel,
    Section,
    Table,
    counted,
    number,
    short,
)
from conjugauge.analysis.report.context import Context

DRAWS = 1_000
MOST_ROWS = 1_000
LEAST_LIKELY_ROWS = 20
MOST_PARAMETERS = 5_000
GOOD_PARETO_K = 0.7


def model_comparison(context: Context) -> Section | None:
    if context.comparison is None:
        return None
    table = context.comparison.sort_values("log_score", ascending=False, kind="stable")
    lead = f"{short(table.index[0])} has the best leave-one-out log score"
    if len(table) > 1:
        gap, error = -table["difference"].iloc[1], table["difference_se"].iloc[1]
        lead += f", ahead of {short(table.index[1])} by {gap:,.1f} ± {error:,.1f}"
        lead += "" if gap > 2 * error else ", which may be chance"
    head = ["Model", "Log score", "Difference from the best"]
    head += ["Accuracy"] * bool(table["accuracy"].notna().any())
    rows = [
        [
            short(name),
            f"{row.log_score:,.1f} ± {row.se:,.1f}",
            f"{row.difference:,.1f} ± {row.difference_se:,.1f}",
            f"{row.accuracy:.1%}",
        ][: len(head)]
        for name, row in table.iterrows()
    ]
    caption = "Exact leave-one-out, with standard errors; higher is better"
    return Section("Model comparison", lead + ".", [Table(caption, head, rows)])


def psis_against_exact(context: Context) -> Section | None:
    if not context.plots:
        return None
    table, source = _compared(context)
    exact, psis = (table["weight"] @ table[column] for column in ("exact", "psis"))
    flagged = int((table["pareto_k"] > GOOD_PARETO_K).sum())
    lead = (
        f"On {counted(len(table), 'row')}, ArviZ's PSIS-LOO gives {psis:,.1f} where the exact "
        f"value is {exact:,.1f}, and Pareto k is above {GOOD_PARETO_K} in "
        f"{flagged or 'none'} of them."
    )
    quantity = (
        "the joint log p(x, y | the other rows)"
        if context.classifier
        else "log p(row | the other rows)"
    )
    text = (
        f"Both sides are sums of {quantity}, with the prior held fixed. PSIS uses {source}. This "
        "tests the approximation, not the fit."
    )
    if len(table) < (~context.rows.blank).sum():
        text += f" The rows are the {LEAST_LIKELY_ROWS} least likely and a random sample."
    distinct = table.drop_duplicates("exact")
    worst = distinct.iloc[np.argsort(-distinct["difference"].abs().to_numpy())[:3]]
    rows = [
        [short(name), f"{row.exact:,.2f}", f"{row.psis:,.2f}", number(row.pareto_k, digits=2)]
        for name, row in worst.iterrows()
    ]
    section = Section("PSIS against exact leave-one-out", lead, [text])
    if table["pareto_k"].notna().any():
        caption = f"A point for each row. PSIS is not to be trusted beyond k = {GOOD_PARETO_K}."
        section.blocks.append(Figure(caption, [_errors(table)]))
    section.blocks.append(
        Table("The largest differences", ["Row", "Exact", "PSIS", "Pareto k"], rows)
    )
    return section


def _compared(context: Context) -> tuple[pd.DataFrame, str]:
    from conjugauge.analysis.draws.trace import as_trace
    from conjugauge.analysis.report.psis import LEAST_DRAWS, beside_psis

    rows, result = context.rows, context.result
    if context.posterior.size > MOST_PARAMETERS:
        raise LeftOut(f"PSIS is slow past {MOST_PARAMETERS:,} parameters; call check_loo")
    exact = context.held_out.log_predictive
    order = np.argsort(exact)
    order = order[~rows.blank[order]]
    others = context.rng("psis").permutation(order[LEAST_LIKELY_ROWS:])
    chosen = np.sort(np.append(order[:LEAST_LIKELY_ROWS], others)[:MOST_ROWS])

    # Draws that the check could not even score may lie where there is no likelihood.
    usable = result is not None and result.trace is not None and not result.table.empty
    if result is not None and usable and result.chains * result.draws >= LEAST_DRAWS:
        sampled = as_trace(result.trace)["posterior"].to_dataset()
        step = max(result.chains * result.draws // DRAWS, 1)
        sampled, source = sampled.isel(draw=slice(None, None, step)), "of the sampler's draws"
    else:
        sampled, source = (
            context.posterior.draw(1, DRAWS, context.seed)["posterior"].dataset,
            "exact draws",
        )
    count = sampled.sizes["chain"] * sampled.sizes["draw"]
    try:
        return beside_psis(exact[chosen], rows.take(chosen), sampled), f"{count:,} {source}"
    except ValueError as error:
        raise LeftOut(f"PSIS cannot use these draws ({error})") from error


def _errors(table: pd.DataFrame) -> Panel:
    ax = panels.new_axes(left=0.2)
    ax.axhline(0, color=panels.GREY, lw=0.8)
    ax.axvline(GOOD_PARETO_K, color=panels.ORANGE, ls="--", lw=1)
    panels.scatter(ax, table["pareto_k"], table["difference"])
    ax.set(xlabel="Pareto k", ylabel="PSIS minus exact")
    return panels.panel("The error of PSIS", ax)
