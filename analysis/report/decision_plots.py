"""Pictures of a classifier's decisions: where each class wins, and what rejecting rows buys."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from conjugauge.analysis.report.pages import COLOURS, plain_text_figures, plot_label
from conjugauge.models.classifiers.classifier import ClassifierPosterior
from conjugauge.models.classifiers.decisions import decide
from conjugauge.models.classifiers.features import Features
from conjugauge.models.core.arrays import Array, batches, dense
from conjugauge.models.core.closed_form import posterior_of
from conjugauge.models.core.errors import InputError, listed
from conjugauge.models.core.labels import factorise, places, plain

NUMERIC_TYPES = ("gaussian", "poisson", "multinomial")
REJECT_COLOUR = "#8a8f98"
MOST_POINTS = 2_000
MOST_LEGEND_ENTRIES = len(COLOURS)
MARKERS = "os^Dv"


def plot_decision_regions(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    features: Any = None,
    loss: Any = None,
    reject_cost: float | None = None,
    ax: Any = None,
) -> Any:
    """Shade the decision over one or two numeric features, and return the Axes.

    The other columns are integrated out, as missing values are. `X` sets the range and gives the
    points, which `y` colours. `features` defaults to the two that separate the classes most. `loss`
    and `reject_cost` are those of `decide`. A calibrated model with other columns is drawn
    without its weights.
    """
    posterior = posterior_of(model)
    if not isinstance(posterior, ClassifierPosterior):
        raise InputError(f"decision regions need a fitted classifier; got {type(model).__name__}")
    names = _chosen_features(posterior, features)
    table = Features.of(X).aligned(posterior.schema.names)
    positions = places(names, posterior.schema.names)
    points = dense(table.numbers(positions))
    table.require_finite(positions, points)
    truth = _class_codes(posterior, y, len(points))

    steps = 400 if len(names) == 1 else 120 if len(posterior.schema.names) <= 100 else 50
    ticks = [_span(name, column, steps) for name, column in zip(names, points.T, strict=True)]
    grid = np.column_stack([axis.ravel() for axis in np.meshgrid(*ticks)])
    proba = proba_given(posterior, positions, grid, prediction_over(model, len(names)))
    decision = decide(proba, loss, reject_cost, posterior.classes)
    # The columns of `risks` are the classes, rejection, and then any other actions.
    count = len(posterior.classes)
    others = [action for action in decision.actions if action not in decision.classes]
    risks = np.full((len(grid), count + 1 + len(others)), np.inf)
    columns = places(decision.actions, decision.classes)
    columns[columns < 0] = count + 1 + np.arange(len(others))
    risks[:, columns] = proba @ decision.loss
    if decision.reject_cost is not None:
        risks[:, count] = decision.reject_cost

    shown = np.random.default_rng(0).permutation(len(points))[:MOST_POINTS]
    with plain_text_figures():
        ax = _axes(ax)
        draw = _draw_line if len(names) == 1 else _draw_plane
        draw(ax, ticks, proba, risks, points[shown], truth[shown])
        for name, label in zip(names, (ax.set_xlabel, ax.set_ylabel), strict=False):
            text = plot_label(name if isinstance(name, str) else f"column {name}", 36)
            label(text, parse_math=False, usetex=False)
        _legend(ax, posterior.classes, bool(decision.rejected.any()), others)
    return ax


def plot_rejection(
    proba: Any, truth: Any = None, *, loss: Any = None, classes: Any = None, ax: Any = None
) -> Any:
    """Plot the error rate left as the riskiest rows are rejected, and return the Axes.

    One curve is the error that the probabilities expect. With `truth`, another is the observed one.
    """
    decision = decide(proba, loss, classes=classes)
    if not decision.choice.size:
        raise InputError("proba has no rows to plot")
    curves = [("expected", decision.rejection_curve(), "--")]
    if truth is not None:
        curves.append(("observed", decision.rejection_curve(truth), "-"))
    with plain_text_figures():
        ax = _axes(ax)
        for (name, curve, dashes), colour in zip(curves, COLOURS, strict=False):
            curve = curve.iloc[:: len(curve) // MOST_POINTS + 1]
            ax.plot(curve["rejected"], curve["error_rate"], dashes, color=colour, label=name)
        ax.set(xlabel="share of rows rejected", ylabel="error rate of the rest", xlim=(0, 1))
        ax.set_ylim(bottom=0)
        ax.legend(loc="upper right")
    return ax


def numeric_features(posterior: ClassifierPosterior) -> list[Any]:
    """The columns that can be an axis, starting with those whose class means differ most."""
    column_types = posterior.schema.column_types
    scores: dict[Any, float] = {}
    for term in posterior.terms:
        columns = term.part.columns
        if column_types[columns[0]] in NUMERIC_TYPES:
            names = columns if term.chosen is None else [columns[i] for i in term.chosen]
            distribution = next(iter(term.factor.posterior.marginals().values()))
            scores |= dict(zip(map(plain, names), separation(distribution), strict=True))
    return sorted(scores, key=lambda name: -scores[name])


def separation(distribution: Any) -> Array:
    """How far apart each column's groups are, in posterior variances."""
    with np.errstate(all="ignore"):
        mean, precision = np.nan_to_num(distribution.mean()), np.nan_to_num(1 / distribution.var())
        centre = (precision * mean).sum(0) / precision.sum(0)
        return np.nan_to_num((precision * (mean - centre) ** 2).sum(0))


def _chosen_features(posterior: ClassifierPosterior, features: Any) -> list[Any]:
    usable = numeric_features(posterior)
    if not usable:
        raise InputError("decision regions need a numeric feature, and this model has none")
    if features is None:
        order = places(usable[:2], posterior.schema.names).argsort()
        return [usable[i] for i in order]
    names = [plain(name) for name in ([features] if np.ndim(features) == 0 else features)]
    if len(names) not in (1, 2) or len(set(names) & set(usable)) != len(names):
        raise InputError(f"features must be one or two of {listed(usable)}; got {listed(names)}")
    return names


def _class_codes(posterior: ClassifierPosterior, y: Any, length: int) -> Array:
    """Each row's class, or -1 where it has none."""
    if y is None:
        return np.full(length, -1)
    codes, labels = factorise(y, "y")
    if len(codes) != length:
        raise InputError(f"X has {length} rows, but y has {len(codes)} labels")
    found = places(labels, posterior.classes)
    if (found < 0).any():
        raise InputError(
            f"y has {labels[found.argmin()]!r}, but the classes are {listed(posterior.classes)}"
        )
    return np.append(found, -1)[codes]


def _span(name: Any, values: Array, steps: int) -> Array:
    if np.isnan(values).all():
        raise InputError(f"X has no value of {name!r} to set the range of the plot")
    low, high = np.nanmin(values), np.nanmax(values)
    margin = 0.08 * (high - low) or 0.1 * abs(low) or 1.0
    return np.linspace(low - margin, high + margin, steps)


def prediction_over(model: Any, shown: int) -> str:
    """A calibration weighs the columns as a set, and does not hold for a few of them."""
    posterior = posterior_of(model)
    if posterior.calibration is None:
        return str(getattr(model, "prediction", "bayes"))
    used = len(posterior.schema.names) - len(posterior.left_out)
    return "calibrated" if shown == used else "bayes"


def proba_given(
    posterior: ClassifierPosterior, positions: Array, grid: Array, prediction: str
) -> Array:
    """Class probabilities of rows in which every other column is missing."""
    names = posterior.schema.names
    counts = ~np.isin(positions, posterior.schema.positions.get("gaussian", []))
    grid = np.where(counts, np.maximum(grid.round(), 0), grid)
    parts = []
    for batch in batches(len(grid), len(names)):
        rows: Any = np.full((len(grid[batch]), len(names)), np.nan)
        rows[:, positions] = grid[batch]
        if posterior.schema.pairs:
            rows = pd.DataFrame(rows, columns=names)
        parts.append(np.exp(posterior.log_proba(rows, prediction)))
    return np.vstack(parts)


def _axes(ax: Any) -> Any:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots()[1]


def _colour(action: int, classes: int) -> str:
    return REJECT_COLOUR if action in (-1, classes) else COLOURS[action % len(COLOURS)]


def _draw_plane(
    ax: Any, ticks: Sequence[Array], proba: Array, risks: Array, points: Array, truth: Array
) -> None:
    classes, shape = proba.shape[1], (len(ticks[1]), len(ticks[0]))
    best, (least, second) = risks.argmin(1), np.partition(risks, 1, axis=1)[:, :2].T
    for action in np.unique(best):
        # The lead over the next best action crosses 0 at the border, between the grid's points.
        lead = np.where(best == action, second - least + 1e-12, least - risks[:, action] - 1e-12)
        style = {"colors": [_colour(action, classes)], "alpha": 0.45 if action == classes else 0.2}
        ax.contourf(*ticks, lead.reshape(shape), levels=[0, lead.max() + 1], **style)
    for code in np.unique(truth):
        style = {"color": _colour(code, classes), "marker": MARKERS[max(code, 0) % len(MARKERS)]}
        ax.plot(*points[truth == code].T, ls="", ms=3, mew=0, alpha=0.85, **style)
    ax.set(xlim=ticks[0][[0, -1]], ylim=ticks[1][[0, -1]])


def _draw_line(
    ax: Any, ticks: Sequence[Array], proba: Array, risks: Array, points: Array, truth: Array
) -> None:
    [x], classes, best = ticks, proba.shape[1], risks.argmin(1)
    changes = np.flatnonzero(np.diff(best))
    edges = [x[0], *(x[changes] + x[changes + 1]) / 2, x[-1]]
    for left, right, action in zip(edges, edges[1:], best[[*changes, -1]], strict=False):
        alpha = 0.45 if action == classes else 0.15
        ax.axvspan(left, right, color=_colour(action, classes), alpha=alpha, lw=0)
    for code in np.union1d(np.arange(classes)[:MOST_LEGEND_ENTRIES], best[best < classes]):
        ax.plot(x, proba[:, code], color=_colour(code, classes))
    for code in np.unique(truth):
        own = points[truth == code, 0]
        height = np.full(len(own), -0.04 - 0.04 * (code % 3))
        ax.plot(own, height, "|", ms=4, color=_colour(code, classes))
    ax.set(xlim=x[[0, -1]], ylim=(-0.16, 1.03), ylabel="probability of the class")


def _legend(ax: Any, classes: Sequence[Any], rejects: bool, actions: Sequence[Any]) -> None:
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    # Past that many classes the colours repeat, and a legend would mislead.
    named = classes if len(classes) <= MOST_LEGEND_ENTRIES else []
    handles: list[Any] = [
        Line2D([], [], ls="", ms=5, color=COLOURS[code], marker=MARKERS[code % len(MARKERS)])
        for code in range(len(named))
    ]
    labels = [plot_label(label, 20) for label in named]
    if rejects:
        handles.append(Patch(color=REJECT_COLOUR, alpha=0.45, lw=0))
        labels.append("reject")
    for code, action in enumerate(actions, len(classes) + 1):
        handles.append(Patch(color=_colour(code, len(classes)), alpha=0.2, lw=0))
        labels.append(plot_label(action, 20))
    if handles:
        ax.legend(handles, labels, loc="best", fontsize="small", handletextpad=0.3)
