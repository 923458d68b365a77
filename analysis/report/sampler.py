"""Is the sampler right? Whether the chains agree with each other, and with the reference."""

import numpy as np
import pandas as pd

from conjugauge.analysis.checking.result import Result
from conjugauge.analysis.report.content import Section, Table, counted, number, short
from conjugauge.analysis.report.panels import MOST_PANELS

MOST_ROWS = 12


def sampler_sections(result: Result, plots: bool) -> list[Section]:
    mixing, agreement = _convergence(result), _agreement(result)
    if plots:
        from conjugauge.analysis.report import sampler_plots
        from conjugauge.analysis.report.series import tested_series, worst_mixing_series

        table, slowest, furthest = result.table, [], []
        if len(table):
            furthest = list(_worst(result, MOST_PANELS).index)
            if result.scope != "conditional":
                slowest = list(table[table["marginal"]].nsmallest(MOST_PANELS, "ess_bulk").index)
        series = tested_series(result, list(dict.fromkeys(slowest + furthest)))
        chains = [series[name] for name in slowest if name in series]
        mixing.blocks += sampler_plots.chains(chains or worst_mixing_series(result, MOST_PANELS))
        densities = sampler_plots.densities([series[name] for name in furthest if name in series])
        if furthest and not series:
            densities = ["No densities are drawn, as the trace lacks these variables by name."]
        agreement.blocks[1:1] = densities + sampler_plots.overview(result)
    return [mixing, agreement]


def _convergence(result: Result) -> Section:
    table = result.table
    lead = f"In {counted(result.chains, 'chain')} of {counted(result.draws, 'draw')}, "
    if result.scope == "conditional" and result.draws >= 20:
        from conjugauge.analysis.draws.alignment import aligned
        from conjugauge.analysis.draws.health import variable_health

        variables = result.reference.variables
        values = aligned(result.trace["posterior"].to_dataset(), variables, result.names)
        table = variable_health(values, variables)
        still = table["frozen"]
    elif table.empty:
        return Section(
            "Convergence", lead + "no quantity could be scored, so mixing was not judged."
        )
    else:
        table = table[table["marginal"]] if result.method != "closed form" else table
        still = (table["sampled_sd"] == 0) & (table["exact_sd"] != 0)
    if table["r_hat"].notna().any():
        lead += f"the largest R-hat is {table['r_hat'].max():.3f}, "
    lead += f"the least effective sample size is {table['ess_bulk'].min():,.0f}, and "
    lead += f"{counted(result.divergences, 'draw') if result.divergences else 'no draw'} diverged."
    if still.any():
        lead = f"{lead[:-1]}, but {short(still.idxmax())} never moves."
    text = "This shows whether the chains agree with each other, not whether they are right."
    return Section("Convergence", lead, [text])


def _worst(result: Result, count: int) -> pd.DataFrame:
    table = result.worst(count)
    size = table["location"].abs() + (table["spread"] - 1).abs()
    return table.iloc[np.lexsort((-size, table["p_value"]))]


def _agreement(result: Result) -> Section:
    title, table = "Reference against sampled", result.table
    if table.empty or table["location"].isna().all():
        return Section(title, "The draws could not be compared; the verdict says why.")
    location, spread = table["location"].abs(), (table["spread"] - 1).abs()
    rejected = len(result.findings)
    lead = (
        f"Across {counted(len(table), 'quantity', 'quantities')}, the draws are off by at most "
        f"{location.max():.2f} SD in location and {spread.max():.0%} in spread, and "
        f"{counted(rejected, 'test rejects', 'tests reject') if rejected else 'no test rejects'}."
    )
    text = (
        "Each draw is sent through the reference's distribution function to a normal score. Right "
        "draws have scores with a mean (location) of 0 and an SD (spread) of 1."
    )
    if not table["marginal"].all():
        text += " Some quantities are functions of several parameters, which test their dependence."
    shown = _worst(result, MOST_ROWS)
    rows = [
        [
            short(name),
            *(number(mean, row.sampled_sd / 10) for mean in (row.exact_mean, row.sampled_mean)),
            *(number(sd) for sd in (row.exact_sd, row.sampled_sd)),
            f"{row.location:+.3f}",
            f"{row.spread:.3f}",
            f"{row.ess_bulk:,.0f}",
            f"{row.r_hat:.3f}".replace("nan", "-"),
            number(row.p_value, digits=2),
        ]
        for name, row in shown.iterrows()
    ]
    head = ["Quantity", "Reference mean", "Sampled mean", "Reference SD", "Sampled SD"]
    head += ["Location", "Spread", "ESS", "R-hat", "p-value"]
    caption = (
        f"The worst {len(shown)} of {len(table):,}" if len(shown) < len(table) else "Every quantity"
    )
    return Section(
        title, lead, [text, Table(f"{caption}; p-values allow for all tests", head, rows)]
    )
