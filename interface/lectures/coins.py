"""The rules of probability, and what priors do to a tossed coin."""

import numpy as np
from scipy.optimize import brentq

import conjugauge as cg
from conjugauge.lectures.examples import CELLS, HHH, HHTH, SHAPES, SHARE_OF_HEADS, TOSSES
from conjugauge.lectures.outcome import Case, claimed, derived, shown, stated
from conjugauge.lectures.sampled_models import SampledModels, new_axes, overlay, picture
from conjugauge.models.core.arrays import Array


def _beta_shapes(theta: Array) -> tuple[float, float]:
    """The Beta distribution that has the draws' mean and variance."""
    total = theta.mean() * (1 - theta.mean()) / theta.var() - 1
    return theta.mean() * total, (1 - theta.mean()) * total


def _hhth_likelihood(theta: Array) -> Array:
    return theta**3 * (1 - theta)


def probability_rules(fits: SampledModels) -> Case:
    posterior, draws = fits["joint table"]
    exact = np.exp(posterior.log_predictive(CELLS)).reshape(2, 2)
    sampled = draws["p"].mean(0).reshape(2, 2)
    rules = {
        "P(row {})": (("0.5", "0.5"), lambda table: table.sum(1)),
        "P(column {})": (("0.7", "0.3"), lambda table: table.sum(0)),
        "P(column {} | row 1)": (("0.8", "0.2"), lambda table: table[0] / table[0].sum()),
    }
    lines = [
        stated(name.format(i + 1), values[i], rule(exact)[i], rule(sampled)[i])
        for name, (values, rule) in rules.items()
        for i in range(2)
    ]
    setting = (
        "The joint table [[0.4, 0.1], [0.3, 0.2]], here the predictive distribution of a flat "
        "Dirichlet prior after counts of 39, 9, 29 and 19."
    )
    return Case("Sum, product and Bayes rules", setting, lines, ["joint table"])


def expectation(fits: SampledModels) -> Case:
    posterior, theta = fits.coin("fine")
    proba = np.exp(posterior.log_predictive([0, 1]))
    decision = cg.decide(proba, loss=[[0, 5], [20, 5]])
    setting = (
        "A $20 fine has probability 0.2, as a uniform prior predicts after one fine in eight days. "
        "Risking it costs less than paying $5 to park."
    )
    lines = [stated("expected cost, $", "4", decision.expected_loss, 20 * theta.mean())]
    return Case("Expectation", setting, lines, ["fine"])


def overfitting(fits: SampledModels) -> Case:
    posterior, theta = fits.coin("HHH, uniform")
    lines = [
        stated("P(heads) by ML", "1", posterior.mle()["theta"]),
        shown("P(heads) by full Bayes", posterior["theta"].mean(), theta.mean()),
    ]
    setting = "After H H H, maximum likelihood (ML) rules tails out. A uniform prior does not."
    return Case("Overfitting of ML", setting, lines, ["HHH, uniform"])


def beta_prior(fits: SampledModels) -> Case:
    (mild, theta), (flat, flat_theta) = fits.coin("HHH, Beta(2, 2)"), fits.coin("HHH, uniform")
    a, b = _beta_shapes(theta)
    lines = [
        stated("posterior a, under Beta(2, 2)", "5", mild.law.a, a),
        stated("posterior b, under Beta(2, 2)", "2", mild.law.b, b),
        stated("MAP under Beta(2, 2)", "4/5", mild.map()["theta"]),
        stated("MAP under Beta(1, 1)", "1", flat.map()["theta"]),
    ]
    ax = new_axes("probability of heads", "density")
    overlay(ax, mild["theta"], theta, "Beta(2, 2) prior")
    overlay(ax, flat["theta"], flat_theta, "Beta(1, 1) prior", "C1")
    return Case(
        "Beta prior, MAP",
        "H H H again. The MAP estimate is the posterior's mode; under a flat prior it is ML's.",
        lines,
        ["HHH, Beta(2, 2)", "HHH, uniform"],
        [picture(ax, "The two posteriors after H H H.")],
    )


def point_mass(fits: SampledModels) -> Case:
    posterior, theta = fits.coin("HHTH, point mass")
    later = posterior.update([1], weights=[100])
    lines = [
        stated("P(theta = 1/2)", "1", posterior["theta"].pmf(0.5), (theta == 0.5).mean()),
        stated("after 100 more heads", "1", later["theta"].pmf(0.5)),
    ]
    setting = "H H T H, with all prior mass on 1/2. No data can move it."
    return Case("Point-mass prior", setting, lines, ["HHTH, point mass"])


def two_points(fits: SampledModels) -> Case:
    posterior, theta = fits.coin("HHTH, two points")

    def biased(mass: float) -> float:
        return float(cg.DiscreteCoin({0.5: 1 - mass, 0.75: mass}).fit(HHTH)["theta"].pmf(0.75))

    fair, loaded = (np.exp(cg.DiscreteCoin({x: 1}).fit(HHTH).log_evidence) for x in (0.5, 0.75))
    even, share = brentq(lambda mass: biased(mass) - 0.5, 0.01, 0.99), (theta == 0.75).mean()
    lines = [
        stated("likelihood of 1/2", "1/16", fair),
        stated("likelihood of 3/4", "27/256", loaded),
        stated("b at which the posterior is even", "16/43", even),
        stated("P(theta = 3/4) at b = 16/43", "1/2", posterior["theta"].pmf(0.75), share),
    ]
    ax, masses = new_axes("prior mass b on 3/4", "posterior mass on 3/4"), np.linspace(0, 1, 41)
    ax.plot(masses, [biased(mass) for mass in masses], label="closed form")
    ax.plot(16 / 43, share, "o", color="C1", label="MCMC")
    return Case(
        "Two-point prior",
        "H H T H, with prior mass 1 - b on 1/2 and b on 3/4.",
        lines,
        ["HHTH, two points"],
        [picture(ax, "The posterior mass of the biased coin, against its prior mass.")],
    )


def uniform_prior(fits: SampledModels) -> Case:
    (posterior, theta), (_, prior) = fits.coin("HHTH, uniform"), fits.coin("uniform prior")
    a, b = _beta_shapes(theta)
    lines = [
        stated("posterior a", "4", posterior.law.a, a),
        stated("posterior b", "2", posterior.law.b, b),
        derived("density 20 r³ (1 - r) at 0.6", 20 * 0.6**3 * 0.4, posterior["theta"].pdf(0.6)),
        stated("evidence", "1/20", np.exp(posterior.log_evidence), _hhth_likelihood(prior).mean()),
        stated("mode", "3/4", posterior.map()["theta"]),
    ]
    ax = new_axes("probability of heads", "density")
    overlay(ax, posterior["theta"], theta, "posterior")
    return Case(
        "Uniform prior",
        "H H T H. The evidence by MCMC is the mean likelihood over draws from the prior.",
        lines,
        ["HHTH, uniform", "uniform prior"],
        [picture(ax, "The posterior after H H T H.")],
    )


def prediction(fits: SampledModels) -> Case:
    posterior, theta = fits.coin("HHTH, uniform")
    heads = np.exp(posterior.log_predictive([1]))[0]
    lines = [stated("P(next toss is heads)", "2/3", heads, theta.mean())]
    return Case("Prediction", "H H T H under a uniform prior.", lines, ["HHTH, uniform"])


def beta_shapes(fits: SampledModels) -> Case:
    lines, ax = [], new_axes("probability of heads", "density")
    for number, (name, (a, b)) in enumerate(SHAPES.items()):
        prior, theta = fits.coin(f"{name} prior")
        distribution, label = prior["theta"], f"Beta({a}, {b})"
        variance = a * b / ((a + b) ** 2 * (a + b + 1))
        lines += [
            derived(f"mean of {label}", a / (a + b), distribution.mean(), theta.mean()),
            derived(f"variance of {label}", variance, distribution.var(), theta.var()),
        ]
        overlay(ax, distribution, theta, f"{label}: {name}", f"C{number}")
    ax.set_ylim(0, 5)
    return Case(
        "Beta shapes",
        "The mean is a / (a + b), and the variance ab / ((a + b)² (a + b + 1)).",
        lines,
        [f"{name} prior" for name in SHAPES],
        [picture(ax, "Three Beta distributions.")],
    )


def prior_times_likelihood(fits: SampledModels) -> Case:
    posterior, theta = fits.coin("HHH, Beta(2, 2)")
    prior, grid = posterior.prior.fit([])["theta"], np.linspace(0, 1, 200)
    product = prior.pdf(0.6) * 0.6**3 / np.exp(posterior.log_evidence)
    ax = new_axes("probability of heads", "density")
    ax.plot(grid, prior.pdf(grid), "--", color="C2", label="prior")
    # Under a flat prior the posterior is the likelihood, scaled to an area of 1.
    scaled = cg.BetaBernoulli(1, 1).fit(HHH)["theta"].pdf(grid)
    ax.plot(grid, scaled, ":", color="C1", label="likelihood, scaled")
    overlay(ax, posterior["theta"], theta, "posterior")
    return Case(
        "Prior x likelihood",
        "H H H under Beta(2, 2). The posterior is prior times likelihood, over the evidence.",
        [derived("posterior density at 0.6", product, posterior["theta"].pdf(0.6))],
        ["HHH, Beta(2, 2)"],
        [picture(ax, "Prior, likelihood and posterior.")],
    )


def growing_data(fits: SampledModels) -> Case:
    lines, ax = [], new_axes("probability of heads", "density")
    prior = fits.models[f"{TOSSES[0]:,} tosses"].prior.fit([])["theta"]
    gap, variance = abs(prior.mean() - SHARE_OF_HEADS), prior.var()
    for number, tosses in enumerate(TOSSES):
        posterior, theta = fits.coin(f"{tosses:,} tosses")
        distribution, after = posterior["theta"], f"after {tosses:,} tosses"
        new_gap = abs(distribution.mean() - posterior.mle()["theta"])
        lines += [
            claimed(f"mean {after}", "nearer ML", new_gap < gap, distribution.mean(), theta.mean()),
            claimed(
                f"variance {after}",
                "smaller",
                distribution.var() < variance,
                distribution.var(),
                theta.var(),
            ),
        ]
        gap, variance = new_gap, distribution.var()
        overlay(ax, distribution, theta, f"{tosses:,} tosses", f"C{number}")
    ax.set(xlim=(0, 1), ylim=(0, 14))
    return Case(
        "Growing data",
        f"A Beta(2, 8) prior expects tails, but {SHARE_OF_HEADS:.0%} of the tosses are heads. "
        "The prior washes out.",
        lines,
        [f"{tosses:,} tosses" for tosses in TOSSES],
        [picture(ax, "The posterior narrows around the ML estimate. The last peak is cut off.")],
    )


def three_predictions(fits: SampledModels) -> Case:
    posterior, theta = fits.coin("HHH, Beta(2, 2)")
    heads = np.exp(posterior.log_predictive([1]))[0]
    twice = np.exp(posterior.update([1, 1]).log_evidence - posterior.log_evidence)
    lines = [
        stated("P(heads) by ML", "1", posterior.mle()["theta"]),
        stated("P(heads) by MAP", "4/5", posterior.map()["theta"]),
        derived("P(heads) by full Bayes", 5 / 7, heads, theta.mean()),
        derived("P(two heads) by full Bayes", 5 / 7 * 6 / 8, twice, (theta**2).mean()),
    ]
    setting = (
        "H H H under Beta(2, 2). ML and MAP predict from one value of theta. Full Bayes integrates "
        "over theta, so one more head makes the next more probable."
    )
    return Case("ML, MAP, full Bayes", setting, lines, ["HHH, Beta(2, 2)"])


def model_comparison(fits: SampledModels) -> Case:
    (fair, half), (unknown, _) = fits.coin("HHTH, point mass"), fits.coin("HHTH, uniform")
    _, prior = fits.coin("uniform prior")
    sampled = _hhth_likelihood(half).mean() / _hhth_likelihood(prior).mean()
    ratio = cg.bayes_factor(fair, unknown)
    return Case(
        "Model comparison",
        "H H T H: a fair coin (evidence 1/16) against one of any bias (evidence 1/20).",
        [derived("ratio of evidences", (1 / 16) / (1 / 20), ratio, sampled)],
        ["HHTH, point mass", "uniform prior"],
    )
