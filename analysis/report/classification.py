"""How well a classifier predicts rows that it has not seen, and where it draws its borders."""

import numpy as np
import pandas as pd
from scipy.special import betaincinv, xlogy

from conjugauge.analysis.report import panels
from conjugauge.analysis.report.calibration import CONFIDENCE_EDGES, worst_calibrated
from conjugauge.analysis.report.content import (
    Figure,
    LeftOut,
    Panel,
    Section,
    Table,
    counted,
    datum,
    joined,
    number,
    short,
)
from conjugauge.analysis.report.context import Context
from conjugauge.analysis.report.decision_plots import (
    numeric_features,
    plot_decision_regions,
    plot_rejection,
    prediction_over,
    proba_given,
)
from conjugauge.models.classifiers.calibrating import FOLDS, ranked_weights
from conjugauge.models.classifiers.classifier import ClassifierPosterior
from conjugauge.models.core.arrays import Array, dense
from conjugauge.models.core.labels import places

MOST_CLASSES_IN_TABLE = 10
MOST_WEIGHTS_IN_TABLE = 20
MOST_PLOTTED_ROWS = 5_000
# Past these, the grid behind the decision regions takes seconds.
MOST_PLOTTED_CLASSES, MOST_PLOTTED_COLUMNS = 50, 5_000


def _scored(context: Context) -> tuple[Array, Array, Array]:
    """Each row's held-out probabilities, true class and weight."""
    held_out = context.held_out
    assert held_out.log_proba is not None and held_out.truth is not None
    return np.exp(held_out.log_proba), held_out.truth, held_out.weights


def held_out_predictions(context: Context) -> Section | None:
    if context.classifier is None:
        return None
    (proba, truth, weights), shares = _scored(context), context.rows.groups.sizes
    shares = shares / shares.sum()
    loss = -np.average(context.held_out.log_score, weights=weights)
    blind_loss = -xlogy(shares, shares).sum()
    lead = (
        f"Predicted from the other rows, {context.held_out.accuracy:.1%} of the labels are right "
        f"and the log loss is {number(loss)}; the class shares alone give {shares.max():.1%} and "
        f"{number(blind_loss)}."
    )
    if worse := not loss < blind_loss:
        lead = f"The model's probabilities are no better than the class shares. {lead}"
    text = (
        "This is exact leave-one-out with the full posterior predictive. Each row leaves the "
        "statistics in turn, with the prior held fixed"
    )
    text += (
        "." if context.posterior.explicit else ", so a default prior keeps its scale from all rows."
    )
    table = _confusion(context, truth, proba.argmax(1), weights)
    section = Section("Held-out predictions", lead, [text, table], concern=worse)
    if context.classifier.calibration is not None:
        section.blocks[0] = (
            f"{text} The predictions are calibrated. For these figures the weights were fitted "
            f"again in {FOLDS} folds, so that no row is scored by weights that it helped to set."
        )
        section.blocks.append(_weights(context.classifier))
    return section


def _weights(posterior: ClassifierPosterior) -> Table:
    weights, caption = ranked_weights(posterior), "The weight of each column; the textbook's is 1"
    rows = [[short(name), f"{weight:.2f}"] for name, weight in weights[:MOST_WEIGHTS_IN_TABLE]]
    caption += f". The largest {len(rows)} of {len(weights):,}" * (len(rows) < len(weights))
    return Table(caption, ["Column", "Weight"], rows)


def _confusion(context: Context, truth: Array, choice: Array, weights: Array) -> Table:
    classes = [short(label) for label in context.group_labels or ()]
    counts = pd.Series(weights).groupby([truth, choice]).sum()
    if len(classes) > MOST_CLASSES_IN_TABLE:
        every = counts[[true != decided for true, decided in counts.index]]
        mistakes, caption = every.nlargest(10), "The commonest mistakes"
        caption += f": {len(mistakes)} of {len(every):,} kinds" * (len(mistakes) < len(every))
        rows = [[classes[i], classes[j], datum(count)] for (i, j), count in mistakes.items()]
        return Table(caption, ["True", "Predicted", "Rows"], rows, 2)
    rows = [
        [label, *(datum(counts.get((i, j), 0)) for j in range(len(classes)))]
        for i, label in enumerate(classes)
    ]
    caption = "True class (rows) against predicted class (columns)"
    return Table(caption, ["True", *classes], rows, strong_diagonal=True)


def calibration(context: Context) -> Section | None:
    if context.classifier is None:
        return None
    proba, truth, weights = _scored(context)
    sure, right, total = proba.max(1), proba.argmax(1) == truth, weights.sum()
    band = np.digitize(sure, CONFIDENCE_EDGES[1:-1])
    classes = [short(label) for label in context.group_labels or ()]
    worst = worst_calibrated(proba, truth, weights, classes)
    finding = "not clearly too sure, nor too unsure"
    if worst is not None:
        finding = (
            "too sure of itself" if worst.made > worst.expected else "less sure than it could be"
        )
    lead = (
        f"The model is {finding}: its held-out probabilities expect "
        f"{number(weights @ (1 - sure), digits=2)} mistakes in {datum(total)} rows, and it makes "
        f"{datum(weights @ ~right)}."
    )
    if worst is not None and worst.rows < total:
        lead += (
            f" In the {counted(worst.rows, 'row')} {worst.where}, they expect "
            f"{number(worst.expected, digits=2)}, and it makes {datum(worst.made)}."
        )

    used = np.unique(band)
    sizes, stated, observed = (np.bincount(band, weights * x)[used] for x in (1, sure, right))
    stated, observed = stated / sizes, observed / sizes
    rows = [
        ["{:.0%} to {:.0%}".format(*CONFIDENCE_EDGES[i : i + 2]), datum(n), f"{p:.1%}", f"{q:.1%}"]
        for i, n, p, q in zip(used, sizes, stated, observed, strict=True)
    ]
    head = ["Probability", "Rows", "Expected right", "Right"]
    table = Table("By the probability of the predicted class", head, rows)
    section = Section("Calibration", lead, [table], concern=worst is not None)
    if context.plots:
        drawn = [_reliability(sizes, stated, observed), _rejection(context, proba, truth, weights)]
        caption = "Points below the diagonal are overconfident. Bars are 95% intervals."
        section.blocks.insert(0, Figure(caption, drawn))
    return section


def _reliability(sizes: Array, stated: Array, observed: Array) -> Panel:
    ends = betaincinv(sizes * observed + 0.5, sizes * (1 - observed) + 0.5, [[0.025], [0.975]])
    ax, least = panels.new_axes(), min(stated.min() - 0.05, 0.5)
    ax.plot([least, 1], [least, 1], ":", color=panels.GREY)
    ax.vlines(stated, *ends, color=panels.BLUE, alpha=0.5)
    ax.plot(stated, observed, "o", color=panels.BLUE, ms=4)
    ax.set(xlabel="probability of the predicted class", ylabel="share right", ylim=(-0.02, 1.03))
    return panels.panel("Stated against observed", ax)


def _rejection(context: Context, proba: Array, truth: Array, weights: Array) -> Panel:
    rows = np.arange(len(truth))
    if np.ptp(weights):
        rows = context.rng("rejection").choice(rows, MOST_PLOTTED_ROWS, p=weights / weights.sum())
    ax = plot_rejection(proba[rows], truth[rows], ax=panels.new_axes(left=0.2))
    return panels.panel("Rejecting the least sure rows", ax)


def decision_regions(context: Context) -> Section | None:
    posterior = context.classifier
    if not context.plots or posterior is None:
        return None
    names, features = posterior.schema.names, numeric_features(posterior)[:2]
    if not features:
        raise LeftOut("the model has no numeric column to draw them over")
    if len(posterior.classes) > MOST_PLOTTED_CLASSES or len(names) > MOST_PLOTTED_COLUMNS:
        raise LeftOut("the model is too large to draw quickly; call plot_decision_regions")
    groups = context.rows.groups
    most = min(MOST_PLOTTED_ROWS, 10_000_000 // len(names))
    chosen = context.rng("regions").permutation(len(groups.index))[:most]
    table = posterior.labelled(context.data, context.weights).table.rows(chosen)
    positions, truth = places(features, names), groups.index[chosen]
    points = dense(table.numbers(positions))
    if np.isnan(points).all(0).any():
        raise LeftOut("the rows have no values in the most telling columns")
    choice = proba_given(
        posterior, positions, points, prediction_over(posterior, len(features))
    ).argmax(1)
    share = np.average(choice == truth, weights=groups.weights[chosen])

    shown = joined([name if isinstance(name, str) else f"column {name}" for name in features])
    lead = f"From {shown} alone, {share:.1%} of the rows fall in the region of their own class."
    ax = panels.new_axes(left=0.15, size=(4.2, 3.2))
    labels = np.array(posterior.classes, dtype=object)[truth]
    plot_decision_regions(posterior, table, labels, features=features, ax=ax)
    caption = "The shading is the most probable class."
    if len(names) - len(posterior.left_out) > len(features):
        caption += " These columns separate the classes most, and the others are integrated out."
        caption += " The calibration, which is for whole rows, is not applied." * (
            posterior.calibration is not None
        )
    return Section("Decision regions", lead, [Figure(caption, [panels.panel(shown, ax)])])
