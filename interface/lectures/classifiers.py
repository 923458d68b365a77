"""Classifiers that model each class and apply Bayes' rule."""

from typing import Any

import numpy as np
import pandas as pd

from conjugauge.lectures.examples import (
    COVARIANCES,
    GENES,
    MESSAGES,
    SAMPLED_GENES,
    gene_classifier,
    heights,
    tumours,
)
from conjugauge.lectures.outcome import Case, claimed, derived, shown
from conjugauge.lectures.sampled_models import (
    SampledModels,
    new_axes,
    normal_density,
    picture,
    sampled_proba,
    with_prediction,
)


def class_conditional(fits: SampledModels) -> Case:
    (model, draws), people, height = fits["height by sex"], heights(), [168.0]
    by_sex = [people.x[people.y == sex] for sex in model.classes_]
    densities = [normal_density(height, x.mean(0), x.var(0)[None]) for x in by_sex]
    lines = [
        derived(
            "P(female | 168 cm) by ML",
            densities[0] / sum(densities),
            with_prediction(model, "mle").predict_proba([height])[0, 0],
        ),
        shown(
            "P(female | 168 cm) by full Bayes",
            model.predict_proba([height])[0, 0],
            sampled_proba(draws, height)[0],
        ),
    ]
    names, point = [f"{covariance} covariance" for covariance in COVARIANCES], [1.5, 1.5]
    for name in names:
        exact = fits.models[name].predict_proba([point])[0, 0]
        sampled = sampled_proba(fits.draws[name], point)[0]
        lines.append(shown(f"P(A | (1.5, 1.5)), {name}", exact, sampled))

    grid = np.linspace(150, 195, 200)
    joint, proba = new_axes("height, cm", "density x prior"), new_axes("height, cm", "probability")
    joint.plot(grid, np.exp(model.predict_joint_log_proba(grid[:, None])), label=model.classes_)
    proba.plot(grid, model.predict_proba(grid[:, None]), label=model.classes_)
    proba.plot(grid[::12], [sampled_proba(draws, [x])[0] for x in grid[::12]], "k.", label="MCMC")
    return Case(
        "Class-conditional model",
        "A normal distribution of height for each sex, from 40 simulated people. Then three "
        "classes in the plane, with a covariance for each class, one for all, or a diagonal one.",
        lines,
        ["height by sex", *names],
        [picture(joint, "Height in each class."), picture(proba, "Each class, given height.")],
    )


def naive_bayes(fits: SampledModels) -> Case:
    (model, draws), message = fits["spam"], pd.DataFrame({"free": [1], "prize": 0, "meeting": 1})
    present = message.to_numpy(bool)[0]

    def spam_chance(class_shares: Any, theta: Any) -> float:
        """From rows of parameters: one row for an estimate, or one for each draw."""
        joint = (class_shares * np.where(present, theta, 1 - theta).prod(-1)).mean(0)
        return float(joint[1] / joint.sum())

    by_class = MESSAGES.groupby("label")
    sizes, counts = by_class.size().to_numpy(), by_class.sum().to_numpy()
    smoothed = (counts + 1) / (sizes[:, None] + 2)
    lines = [
        derived(
            "P(spam) by ML",
            spam_chance(sizes[None], counts / sizes[:, None]),
            with_prediction(model, "mle").predict_proba(message)[0, 1],
        ),
        derived(
            "P(spam) by full Bayes",
            spam_chance(sizes[None] + 1, smoothed),
            model.predict_proba(message)[0, 1],
            spam_chance(draws["class_p"], draws["theta"]),
        ),
    ]
    ax, places = new_axes("", "P(word is present | class)"), np.arange(len(present))
    for number, label in enumerate(model.classes_):
        at = places + 0.36 * number - 0.18
        ax.bar(at, model.posterior_["theta"].mean()[number], 0.34, label=label)
        ax.plot(at, draws["theta"].mean(0)[number], "k.", label="MCMC" if number else None)
    ax.set(xticks=places, xticklabels=message.columns, ylim=(0, 1))
    return Case(
        "Discrete Naive Bayes",
        "Ten made-up messages, and three words that are independent given the class. A new one has "
        '"free" and "meeting". No spam so far had "meeting", so ML rules spam out.',
        lines,
        ["spam"],
        [picture(ax, "The posterior mean of each word's chance, by class.")],
    )


def many_features(fits: SampledModels) -> Case:
    model, new = gene_classifier(GENES), tumours(size=100, seed=30)
    own_class = new.y[:, None] == model.classes_
    errors, losses = {}, {}
    for prediction in ("mle", "bayes"):
        log_proba = model.set_params(prediction=prediction).predict_log_proba(new.x)
        errors[prediction] = (model.classes_[log_proba.argmax(1)] != new.y).mean()
        losses[prediction] = -log_proba[own_class].mean()
    name = f"first {SAMPLED_GENES} genes"
    lines = [
        shown("error rate by ML", errors["mle"]),
        claimed(
            "error rate by full Bayes", "lower", errors["bayes"] < errors["mle"], errors["bayes"]
        ),
        shown("log loss by ML", losses["mle"]),
        claimed(
            "log loss by full Bayes", "lower", losses["bayes"] < losses["mle"], losses["bayes"]
        ),
        shown(
            "variance of gene 1 in class A",
            model.posterior_["sigma2"].mean()[0, 0],
            fits.draws[name]["sigma2"][:, 0, 0].mean(),
        ),
    ]
    ax, edges = new_axes("estimated variance (the truth is 1)", "genes"), np.logspace(-3, 1, 60)
    ax.hist(model.posterior_.mle()["sigma2"][0], edges, alpha=0.6, color="C1", label="ML")
    ax.hist(model.posterior_["sigma2"].mean()[0], edges, alpha=0.6, label="posterior mean")
    ax.set_xscale("log")
    return Case(
        "Many features, few rows",
        f"Two cancer classes from {GENES:,} simulated genes and eight patients, tested on "
        f"{len(new.y)} more. ML trusts variances that are small by chance; a prior, here centred "
        "near the truth, does not. Genes are independent in the posterior, and MCMC samples the "
        f"first {SAMPLED_GENES}.",
        lines,
        [name],
        [picture(ax, "The variances of all genes in class A.")],
    )
