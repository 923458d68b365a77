"""Conjugacy beyond the coin: counts, normals and regression."""

import numpy as np

from conjugauge.lectures.examples import EVENTS, READINGS, WORD_COUNTS, clouds, drug_responses
from conjugauge.lectures.outcome import Case, derived, shown
from conjugauge.lectures.sampled_models import (
    SampledModels,
    new_axes,
    normal_density,
    overlay,
    picture,
    with_prediction,
)


def conjugacy(fits: SampledModels) -> Case:
    count, total = len(READINGS), READINGS.sum()
    scatter = count * READINGS.var() + 0.1 * count / (0.1 + count) * READINGS.mean() ** 2
    first_word = (1 + WORD_COUNTS[:, 0].sum()) / (4 + WORD_COUNTS.sum())
    means = [
        ("multinomial: first word's share", "word counts", "p", first_word),
        ("Poisson: rate", "event counts", "rate", (2 + EVENTS.sum()) / (1 + len(EVENTS))),
        ("normal, known noise: mean", "known noise", "mu", total / (count + 1 / 10**2)),
        ("normal: mean", "unknown noise", "mu", total / (count + 0.1)),
        ("normal: variance", "unknown noise", "sigma2", (1 + scatter / 2) / (2 + count / 2 - 1)),
    ]
    lines = []
    for quantity, name, variable, formula in means:
        posterior, draws = fits[name]
        exact, sampled = np.ravel(posterior[variable].mean()), np.ravel(draws[variable].mean(0))
        lines.append(derived(quantity, formula, exact[0], sampled[0]))

    rates, centres = new_axes("Poisson rate", "density"), new_axes("normal mean", "density")
    overlay(rates, fits.models["event counts"]["rate"], fits.draws["event counts"]["rate"], "Gamma")
    for number, name in enumerate(("known noise", "unknown noise")):
        overlay(centres, fits.models[name]["mu"], fits.draws[name]["mu"], name, f"C{number}")
    return Case(
        "Conjugacy in general",
        "Multinomial counts have the Dirichlet prior, Poisson counts the Gamma, and normal data "
        "the normal or normal-inverse-gamma. Each line is a posterior mean.",
        lines,
        ["word counts", "event counts", "known noise", "unknown noise"],
        [
            picture(rates, "A Poisson rate after five counts."),
            picture(
                centres, "A mean after six readings: normal, or Student-t if noise is unknown."
            ),
        ],
    )


def multivariate_normal(fits: SampledModels) -> Case:
    (posterior, draws), sample, point = fits["bivariate normal"], clouds(), [1.0, 0.0]
    x = sample.x[sample.y == "A"]
    classifier = with_prediction(fits.models["full covariance"], "mle")
    # The joint density of a point and class A is the class's own density, times 1/3.
    by_ml = 3 * np.exp(classifier.predict_joint_log_proba([point])[0, 0])
    lines = [
        derived(
            "ML density at (1, 0)", normal_density(point, x.mean(0), np.cov(x.T, ddof=0)), by_ml
        ),
        shown(
            "predictive density at (1, 0)",
            np.exp(posterior.log_predictive([point]))[0],
            normal_density(point, draws["mu"], draws["Sigma"]).mean(),
        ),
        shown("mean of x", posterior["mu"].mean()[0], draws["mu"][:, 0].mean()),
        shown(
            "covariance of x and y", posterior["Sigma"].mean()[0, 1], draws["Sigma"][:, 0, 1].mean()
        ),
    ]

    ax, angles = new_axes("x", "y"), np.linspace(0, 2 * np.pi, 100)
    circle, estimate = np.array([np.cos(angles), np.sin(angles)]), posterior.mle()
    step = max(len(draws["mu"]) // 25, 1)
    for mean, covariance in zip(draws["mu"][::step], draws["Sigma"][::step], strict=True):
        ax.plot(*(mean[:, None] + 2 * np.linalg.cholesky(covariance) @ circle), "C0", alpha=0.15)
    ellipse = estimate["mu"][:, None] + 2 * np.linalg.cholesky(estimate["Sigma"]) @ circle
    ax.plot(*ellipse, "C1", label="ML")
    ax.plot(*x.T, "k.", label="data")
    return Case(
        "Multivariate normal",
        "Thirty simulated points. The density is exp(-d² / 2) / sqrt(det(2 pi Sigma)), where d is "
        "the Mahalanobis distance from the mean.",
        lines,
        ["bivariate normal"],
        [picture(ax, "The points at a Mahalanobis distance of 2, by ML and under MCMC draws.")],
    )


def regression(fits: SampledModels) -> Case:
    (posterior, draws), sample = fits["drug response"], drug_responses()
    ridge = np.linalg.solve(sample.x.T @ sample.x + 0.1 * np.eye(2), sample.x.T @ sample.y)
    exact, sampled = posterior["beta"].mean(), draws["beta"].mean(0)
    lines = [
        derived("intercept", ridge[0], exact[0], sampled[0]),
        derived("slope", ridge[1], exact[1], sampled[1]),
        shown("noise variance", posterior["sigma2"].mean(), draws["sigma2"].mean()),
    ]
    ax = new_axes("gene expression", "drug response")
    ends = np.array([[1, sample.x[:, 1].min()], [1, sample.x[:, 1].max()]])
    some = draws["beta"][:: max(len(draws["beta"]) // 40, 1)]
    ax.plot(ends[:, 1], ends @ some.T, "C0", alpha=0.15)
    ax.plot(ends[:, 1], ends @ exact, "C1", label="posterior mean")
    ax.plot(sample.x[:, 1], sample.y, "k.", label="data")
    return Case(
        "Real-valued response",
        "Drug response from the expression of one gene, in 15 simulated patients. The posterior "
        "mean of the coefficients is the ridge estimate.",
        lines,
        ["drug response"],
        [picture(ax, "The regression line, exactly and under MCMC draws.")],
    )
