"""From class probabilities to decisions."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.integrate import simpson
from scipy.optimize import bisect
from scipy.special import ndtr, softmax

import conjugauge as cg
from conjugauge.lectures.examples import COVARIANCES, clouds
from conjugauge.lectures.outcome import Case, Picture, claimed, derived, shown, stated
from conjugauge.lectures.sampled_models import (
    SampledModels,
    new_axes,
    picture,
    sampled_proba,
    with_prediction,
)

REJECT_COST = 0.2
RIVAL_ODDS = 10


def _switch(changed: Callable[[float], Any], low: float, high: float) -> float:
    """Where a decision changes between two points."""
    return bisect(lambda x: float(changed(x)) - 0.5, low, high, xtol=1e-13)


def _regions(model: Any, description: str, **options: Any) -> Picture:
    ax, sample = new_axes(), clouds()
    cg.plot_decision_regions(model, sample.x, sample.y, ax=ax, **options)
    ax.set(xlabel="x", ylabel="y")
    return picture(ax, description)


def fewest_mistakes(fits: SampledModels) -> Case:
    new, point = clouds(size=1000, seed=20), [1.5, 1.5]
    names, lines = [f"{covariance} covariance" for covariance in COVARIANCES], []
    for name in names:
        model, draws = fits[name]
        proba = model.predict_proba([point])[0]
        lines.append(
            shown(
                f"P(mistake) at (1.5, 1.5), {name}",
                cg.decide(proba).expected_loss,
                1 - sampled_proba(draws, point).max(),
            )
        )
    for name in names:
        model = fits.models[name]
        decision = cg.decide(model.predict_proba(new.x), classes=model.classes_)
        lines.append(shown(f"error rate, {name}", decision.error_rate(new.y)))
    model = fits.models["full covariance"]
    proba = model.predict_proba(new.x)
    decision = cg.decide(proba, classes=model.classes_)
    rate, count = decision.error_rate(new.y), len(model.classes_)
    rivals = [
        cg.decide(softmax(np.log(proba) + tilt, axis=1), classes=model.classes_).error_rate(new.y)
        for tilt in np.log(RIVAL_ODDS) * np.r_[np.eye(count), -np.eye(count)]
    ]
    quantity = f"least error rate if one class's odds are moved {RIVAL_ODDS}-fold"
    lines.append(claimed(quantity, "higher", min(rivals) > rate, min(rivals)))
    return Case(
        "Fewest mistakes",
        "Choose the most probable class, and the chance of a mistake is 1 minus its probability. "
        f"The error rates are on {len(new.y):,} new points.",
        lines,
        names,
        [_regions(fits.models[name], f"Decision regions with {name}.") for name in names],
    )


def error_rate(fits: SampledModels) -> Case:
    model, draws = fits["two normals"]
    known, means = with_prediction(model, "mle"), draws["known_mu"][..., 0]
    boundary = _switch(lambda x: cg.decide(known.predict_proba([[x]])[0]).choice, -1, 2.5)
    grid = np.linspace(-9, 11, 4001)
    joint = np.exp(known.predict_joint_log_proba(grid[:, None]))
    wrong = cg.decide(known.predict_proba(grid[:, None])).error_probability * joint.sum(1)
    sampled = ndtr(-abs(means[:, 0] - means[:, 1]) / 2).mean()
    lines = [
        stated("boundary", "1", boundary, means.mean()),
        stated("least error rate", "0.1587", simpson(wrong, x=grid), sampled, within=5e-5),
    ]
    ax = new_axes("x", "density x prior")
    ax.plot(grid, joint[:, ::-1], label=["N(0, 1)", "N(2, 1)"])
    ax.fill_between(grid, wrong, color="C3", alpha=0.3, label="mistakes")
    ax.axvline(boundary, color="k", linestyle=":")
    ax.set_xlim(-4, 6)
    return Case(
        "Error rate",
        "Two equally likely classes, N(0, 1) and N(2, 1), fitted to 10,000 rows each that have "
        "exactly those means.",
        lines,
        ["two normals"],
        [picture(ax, "The shaded area is the least error rate.")],
    )


def least_loss(fits: SampledModels) -> Case:
    classes = ["cancer", "healthy"]
    loss = pd.DataFrame([[0, 1000], [1, 0]], index=classes, columns=classes)

    def decision(cancer: Any) -> Any:
        return cg.decide(np.stack([cancer, 1 - cancer], -1), loss, classes=classes)

    threshold = _switch(lambda cancer: decision(cancer).choice, 0, 1)
    # The class "high" of the two normals stands for cancer.
    model, draws = fits["two normals"]
    score = _switch(lambda x: decision(model.predict_proba([[x]])[0, 0]).choice, -6, 1)
    high, low = draws["known_mu"][..., 0].T
    lines = [
        stated("decide cancer above a probability of", "1/1001", threshold),
        shown("or a score of", score, ((high + low) / 2 - np.log(1000) / (high - low)).mean()),
    ]
    ax, chances = new_axes("P(cancer)", "expected loss"), np.logspace(-5, -1, 200)
    ax.loglog(chances, decision(chances).expected_loss, "0.8", linewidth=7, label="the decision")
    ax.loglog(chances, 1 - chances, label="say cancer")
    ax.loglog(chances, 1000 * chances, label="say healthy")
    return Case(
        "Least expected loss",
        "A missed cancer costs 1000, and a false alarm 1. Suppose a test's score is N(0, 1) in "
        "the healthy and N(2, 1) in cancer, and that both are equally likely.",
        lines,
        ["two normals"],
        [picture(ax, "The two expected losses cross at 1/1001.")],
    )


def reject_option(fits: SampledModels) -> Case:
    (model, draws), new, point = fits["full covariance"], clouds(size=1000, seed=20), [1.5, 1.5]
    proba = model.predict_proba(new.x)
    always = cg.decide(proba, classes=model.classes_).error_rate(new.y)
    careful = cg.decide(proba, reject_cost=REJECT_COST, classes=model.classes_)
    limit = _switch(lambda p: cg.decide([p, 1 - p], reject_cost=REJECT_COST).rejected, 0.5, 1)
    left = careful.error_rate(new.y)
    lines = [
        derived("decline below a top probability of", 1 - REJECT_COST, limit),
        shown(
            "top probability at (1.5, 1.5)",
            model.predict_proba([point]).max(),
            sampled_proba(draws, point).max(),
        ),
        shown("share declined", careful.rejected.mean()),
        shown("error rate if none is declined", always),
        claimed("error rate of the rest", "lower", left < always, left),
    ]
    ax = new_axes()
    cg.plot_rejection(proba, new.y, classes=model.classes_, ax=ax)
    return Case(
        "Reject option",
        f"A mistake costs 1, and declining to decide costs {REJECT_COST}. The three classes again, "
        f"on {len(new.y):,} new points.",
        lines,
        ["full covariance"],
        [
            _regions(model, "The reject region follows the boundaries.", reject_cost=REJECT_COST),
            picture(ax, "The error rate falls as more points are declined."),
        ],
    )
