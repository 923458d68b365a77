"""Simulated data sets drawn beside the observed one."""

from collections.abc import Sequence

import numpy as np

from conjugauge.analysis.report import panels
from conjugauge.analysis.report.content import Figure, Panel
from conjugauge.analysis.report.pages import plot_label
from conjugauge.analysis.report.simulated import Replicates, SimulatedColumn

CURVES = 15
MOST_SHARES = 6
LEAST_VALUES_FOR_DENSITY = 20


def predictive_figure(replicates: Replicates, *, prior: bool) -> Figure:
    shares = [column for column in replicates.columns if column.kind == "share"]
    numbers = [column for column in replicates.columns if column.kind != "share"]
    drawn = [_curves(column, prior) for column in numbers[: panels.MOST_PANELS - bool(shares)]]
    captions = [f"The observed data in black, and {CURVES} simulated sets in blue."] * bool(drawn)
    if shares:
        drawn.append(_shares(replicates, shares))
        captions.append("A black dot is an observed share, and its bar spans 95% of simulations.")
    return Figure(" ".join(captions), drawn)


def _curves(column: SimulatedColumn, prior: bool) -> Panel:
    import arviz as az
    import xarray as xr

    values = column.values[: 1 + CURVES, column.seen]
    # A vague prior throws a few values so far that nothing else would be visible.
    reach = np.quantile(values[1:], [0.05, 0.95] if prior else [0.001, 0.999])
    low, high = min(values[0].min(), reach[0]), max(values[0].max(), reach[1])
    margin = 0.05 * (high - low) or 1.0
    values = np.clip(values, low - 2 * margin, high + 2 * margin)
    smooth = column.kind == "measure" and len(np.unique(values[0])) >= LEAST_VALUES_FOR_DENSITY
    density = smooth and not prior

    simulated = panels.arviz_dataset([values[None, 1:]])
    observed = panels.arviz_dataset([values[None, :1]]).isel(chain=0, draw=0, drop=True)
    ax = panels.new_axes(left=0 if density else 0.17)
    stacked = simulated.stack(sample=("chain", "draw"))
    az.plot_ppc_dist(
        xr.DataTree.from_dict({"posterior_predictive": simulated, "observed_data": observed}),
        kind="kde" if density else "ecdf",
        num_samples=CURVES,
        plot_collection=panels.arviz_collection(stacked, [ax], {"overlay_ppc": ["sample"]}),
        visuals={
            "title": False,
            "remove_axis": False,
            "predictive_dist": {"color": panels.BLUE, "width": 0.8, "alpha": 0.4},
            "observed_dist": {"color": panels.INK},
        },
    )
    ax.set(xlim=(low - margin, high + margin), ylabel="share at or below")
    return panels.panel(column.name, ax)


def _shares(replicates: Replicates, columns: Sequence[SimulatedColumn]) -> Panel:
    cells = [
        (column.name, group, column.values[:, members & column.seen].mean(1))
        for column in columns
        for group, members in replicates.groups.items()
        if (members & column.seen).any()
    ][:MOST_SHARES]
    ax = panels.new_axes(left=0)
    for place, (name, group, values) in enumerate(cells):
        ends = np.quantile(values[1:], [0.025, 0.975])
        ax.axhline(place, color=panels.GREY, alpha=0.4, lw=0.5)
        ax.plot(ends, [place] * 2, color=panels.BLUE, alpha=0.5, lw=4, solid_capstyle="round")
        ax.plot(values[0], place, "o", color=panels.INK, ms=4)
        label = plot_label(name, 24) + plot_label(replicates.in_group(group), 24)
        ax.text(0, place - 0.2, label, size=7.5, transform=ax.get_yaxis_transform())
    ax.set(ylim=(len(cells) - 0.6, -0.7), xlabel="share")
    return panels.panel("Shares", ax)
