"""ArviZ's trace, rank and density plots of a few quantities, and one plot of them all."""

from collections.abc import Sequence
from typing import Any

import arviz as az
import numpy as np
import xarray as xr

from conjugauge.analysis.checking.result import Result
from conjugauge.analysis.report import panels
from conjugauge.analysis.report.content import Figure, Panel
from conjugauge.analysis.report.pages import COLOURS
from conjugauge.analysis.report.series import Series

MOST_CHAINS = 8
MOST_TRACED_DRAWS = 500
LEAST_RANKED_DRAWS = 20
MOST_POINT_MASSES = 40


def chains(series: Sequence[Series]) -> list[Any]:
    if not series:
        return []
    count, length = series[0].values.shape
    step = -(-length // MOST_TRACED_DRAWS)
    every = step * series[0].step
    style: Any = {"trace": {"width": 0.6, "alpha": 0.8}}
    traces = _by_chain(az.plot_trace, series, step, style, "draw")
    caption = "Traces of what mixes worst, with a colour for each chain."
    caption += f" One draw in {every} is shown." * (every > 1)
    caption += f" These are the first {MOST_CHAINS} chains." * (count > MOST_CHAINS)
    figures = [Figure(caption, traces)]
    ranked = [one for one in series if one.varies and not hasattr(one.distribution, "pmf")]
    if ranked and count > 1 and length >= LEAST_RANKED_DRAWS:
        style = {"ecdf_lines": {"width": 1}, "remove_axis": False}
        ranks = _by_chain(az.plot_rank, ranked, step, style, "fractional rank")
        caption = (
            "Each chain's ranks, as the gap from a uniform distribution. Mixed chains stay near 0."
        )
        figures.append(Figure(caption, ranks))
    return figures


def _by_chain(
    plot: Any, series: Sequence[Series], step: int, visuals: Any, xlabel: str
) -> list[Panel]:
    dataset = panels.arviz_dataset([one.values[:MOST_CHAINS, ::step] for one in series])
    dataset["draw"] = dataset["draw"] * step * series[0].step
    axes = [panels.new_axes(size=(3.3, 1.8)) for _ in series]
    aes = {"color": ["chain"], "overlay": ["chain"]}
    colours = list(COLOURS[: dataset.sizes["chain"]])
    plot(
        xr.DataTree.from_dict({"posterior": dataset}),
        plot_collection=panels.arviz_collection(dataset, axes, aes, color=colours),
        visuals={"title": False, "xlabel": False} | visuals,
    )
    for ax in axes:
        ax.set_xlabel(xlabel)
        # ArviZ marks its own test of the ranks, which does not allow for our picking the worst.
        for mark in [*ax.texts, *ax.collections]:
            mark.remove()
    return [panels.panel(one.name, ax) for one, ax in zip(series, axes, strict=True)]


def densities(series: Sequence[Series]) -> list[Any]:
    drawn = [_density(one) for one in series if np.isfinite(one.values).any()]
    caption = "The quantities that agree worst: the reference in black, over the draws in blue."
    return [Figure(caption, drawn)] if drawn else []


def _density(series: Series) -> Panel:
    ax, distribution = panels.new_axes(left=0), series.distribution
    values = series.values[np.isfinite(series.values)]
    # Both distributions must be in view, but a heavy tail must not squeeze them into one line.
    ends = np.array(
        [np.quantile(values, [0.002, 0.998]), distribution.ppf(np.array([0.002, 0.998]))]
    )
    body = np.array([np.quantile(values, [0.05, 0.95]), distribution.ppf(np.array([0.05, 0.95]))])
    low, high = np.clip(
        [ends.min(), ends.max()], body.min() - np.ptp(body), body.max() + np.ptp(body)
    )
    if hasattr(distribution, "pmf"):
        _masses(ax, values, distribution, low, high)
    else:
        _sampled_density(ax, values, low, high)
        x = np.linspace(low, high, 200)
        ax.plot(x, distribution.pdf(x), color=panels.INK, lw=1.2)
    ax.set_ylim(bottom=0)
    return panels.panel(series.name, ax)


def _sampled_density(ax: Any, values: Any, low: float, high: float) -> None:
    inside = values[(values >= low) & (values <= high)]
    if len(np.unique(inside)) < 10 or np.ptp(inside) < 1e-11 * abs(inside).max():
        ax.vlines(np.unique(inside)[:10], 0, 1, panels.BLUE, transform=ax.get_xaxis_transform())
        return
    dataset = panels.arviz_dataset([inside[None]])
    hidden = ("title", "credible_interval", "point_estimate", "point_estimate_text", "remove_axis")
    az.plot_dist(
        xr.DataTree.from_dict({"posterior": dataset}),
        kind="kde",
        plot_collection=panels.arviz_collection(dataset, [ax], {}),
        visuals=dict.fromkeys(hidden, False) | {"dist": {"color": panels.BLUE, "alpha": 0.5}},
    )
    # ArviZ's curve has an area of 1, but it stands only for the draws that are in view.
    [curve] = ax.lines
    x, y = curve.get_xdata(), curve.get_ydata() * len(inside) / len(values)
    curve.set_ydata(y)
    ax.fill_between(x[::4], y[::4], color=panels.BLUE, alpha=0.2, lw=0)


def _masses(ax: Any, values: Any, distribution: Any, low: float, high: float) -> None:
    if hasattr(distribution, "points"):
        points, exact = distribution.points, distribution.masses
        nearest = np.searchsorted((points[1:] + points[:-1]) / 2, values)
        sampled = np.bincount(nearest, minlength=len(points)) / len(values)
    else:
        width = np.ceil((high - low + 1) / MOST_POINT_MASSES)
        edges = np.arange(np.floor(low) - 0.5, high + width, width)
        points, exact = edges[:-1] + width / 2, np.diff(distribution.cdf(edges))
        sampled = np.histogram(values, edges)[0] / len(values)
    ax.vlines(points, 0, sampled, panels.BLUE, alpha=0.5, lw=min(120 / len(points), 8))
    ax.plot(points, exact, "o", color=panels.INK, ms=4)


def overview(result: Result) -> list[Any]:
    table = result.table
    if len(table) <= panels.MOST_PANELS:
        return []
    from matplotlib.patches import Rectangle

    ax, rejected = panels.new_axes(size=(4.2, 2.6), left=0.15), table["p_value"] < result.alpha
    width, height = result.location_tolerance, result.spread_tolerance
    box = Rectangle(
        (-width, 1 - height), 2 * width, 2 * height, color=panels.GREEN, alpha=0.1, lw=0
    )
    ax.add_patch(box)
    for own, colour in ((table[~rejected], panels.BLUE), (table[rejected], panels.ORANGE)):
        panels.scatter(ax, own["location"], own["spread"], colour)
    ax.set(xlabel="location, in SD", ylabel="spread")
    caption = "Right draws lie near (0, 1). The box is the tolerance; orange points are rejected."
    return [Figure(caption, [panels.panel(f"All {len(table):,} quantities", ax)])]
