"""Small figures of one fixed layout. Matplotlib and ArviZ are imported only when one is drawn."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from conjugauge.analysis.report.content import Panel
from conjugauge.analysis.report.pages import COLOURS, plain_text_figures, svg_uri

BLUE, ORANGE, GREEN = COLOURS[:3]
INK, GREY = "#1c2330", "#8a8f98"
MOST_PANELS = 3
# Past this, points are drawn as pixels, which keeps the file small.
MOST_VECTOR_POINTS = 1_000
STYLE = {
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.formatter.limits": (-3, 5),
    "xtick.color": "#505866",
    "ytick.color": "#505866",
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "legend.fontsize": 8,
    "legend.edgecolor": "none",
    "legend.handlelength": 1.4,
    "lines.linewidth": 1.5,
}


@contextmanager
def drawing() -> Iterator[None]:
    """The report's own look, whatever the user's settings."""
    import matplotlib.style

    styles: Any = ["default", STYLE]
    with matplotlib.style.context(styles), plain_text_figures(), warnings.catch_warnings():
        # ArviZ's advice on which plot to choose is meant for this package, not for its user.
        warnings.simplefilter("ignore")
        yield


def new_axes(left: float = 0.17, size: tuple[float, float] = (3.3, 2.2)) -> Any:
    """`left` is the margin as a share of the width. Without one, there is no y axis."""
    from matplotlib.figure import Figure

    bottom, margin = 0.42 / size[1], max(left, 0.05)
    ax = Figure(figsize=size).add_axes((margin, bottom, 0.95 - margin, 0.93 - bottom))
    ax.locator_params(nbins=4)
    if not left:
        ax.yaxis.set_visible(False)
        ax.spines["left"].set_visible(False)
    return ax


def panel(title: str, ax: Any) -> Panel:
    return Panel(title, svg_uri(ax.figure))


def scatter(ax: Any, x: Any, y: Any, colour: str = BLUE, **style: Any) -> None:
    many = len(x) > MOST_VECTOR_POINTS
    size, alpha = (2, 0.35) if many else (4, 0.7)
    ax.plot(x, y, "o", ms=size, mew=0, alpha=alpha, color=colour, rasterized=many, **style)


def arviz_dataset(arrays: Sequence[Any]) -> Any:
    """(chain, draw) or (chain, draw, row) arrays, under names that are none of the user's."""
    import xarray as xr

    dims = ("chain", "draw", "row")[: arrays[0].ndim]
    coords = dict(zip(dims, map(np.arange, arrays[0].shape), strict=True))
    return xr.Dataset({f"q{i}": (dims, array) for i, array in enumerate(arrays)}, coords)


def arviz_collection(
    dataset: Any, axes: Sequence[Any], aes: Mapping[str, Any], **values: Any
) -> Any:
    """Have ArviZ draw each variable on Axes of ours, so that it opens no pyplot figure."""
    import arviz as az
    import xarray as xr

    def boxed(things: Mapping[Any, Any]) -> Any:
        return xr.Dataset({name: np.array(thing, dtype=object) for name, thing in things.items()})

    targets = {"/": boxed({"figure": axes[0].figure})}
    targets["plot"] = boxed(dict(zip(dataset, axes, strict=True)))
    viz = xr.DataTree.from_dict(targets)
    return az.PlotCollection(dataset, viz, aes=dict(aes), backend="matplotlib", **values)
