"""Wrong draws that pass every conditional test. The right and wrong ones both come from grids."""

import re

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import conjugauge as cg

SHAPE = (4, 1000)
EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def on_grid(grid, log_density, rng):
    return rng.choice(grid, SHAPE, p=special.softmax(log_density))


def verdicts(model, right, wrong):
    reference = cg.reference(model, seed=1)
    assert reference.method == "numerical"
    result = cg.check(right, reference, alpha=1e-3)
    assert (result.verdict, result.scope, result.method) == ("agrees", "joint", "numerical"), result
    result = cg.check(wrong, reference)
    assert (result.verdict, result.fault) == ("disagrees", "sampler"), result
    return result.reason


def regression(noise_sd, grid, log_prior, rng):
    """Draws of the SD from a grid, and a function that draws the coefficients given any SDs."""
    x = np.column_stack([np.ones(40), rng.normal(size=40)])
    y = x @ [1, 2] + noise_sd * rng.normal(size=40)
    values, vectors = np.linalg.eigh(100 * x @ x.T)
    variances = values + grid[:, None] ** 2
    log_density = log_prior - (np.log(variances) + (y @ vectors) ** 2 / variances).sum(1) / 2

    def given(sigma):
        precision = np.eye(2) / 100 + x.T @ x / sigma[..., None, None] ** 2
        cov = np.linalg.inv(precision)
        noise = np.linalg.cholesky(cov) @ rng.normal(size=(*SHAPE, 2, 1))
        return {"sigma": sigma, "beta": cov @ (x.T @ y) / sigma[..., None] ** 2 + noise[..., 0]}

    return x, y, on_grid(grid, log_density, rng), given


def test_a_variance_stored_as_the_sd():
    grid = np.linspace(1, 8, 20_000)
    x, y, sigma, given = regression(3, grid, -(grid**2) / 50, np.random.default_rng(0))
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Normal("beta", 0, 10, shape=2), pm.HalfNormal("sigma", 5), observed=y)
    assert verdicts(model, given(sigma), given(sigma**2)).startswith("sigma is too high")


def test_a_bounded_sd_that_is_too_low():
    x, y, sigma, given = regression(0.6, np.linspace(0.2, 1, 20_000), 0, np.random.default_rng(1))
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Normal("beta", 0, 10, shape=2), pm.Uniform("sigma"), observed=y)
    reason = verdicts(model, given(sigma), given(sigma - 2 * sigma.std()))
    assert re.match(r"sigma is too low by (2|1.9|2.1) SD", reason)


def schools(scale, rng, least=0):
    grid = np.linspace(max(least, 1e-4), 150, 200_000)
    variances = ERRORS**2 + grid[:, None] ** 2
    precision = 1 / 25 + (1 / variances).sum(1)
    centre = (EFFECTS / variances).sum(1) / precision
    misfit = (EFFECTS**2 / variances + np.log(variances)).sum(1) - precision * centre**2
    at = on_grid(
        len(grid),
        stats.halfcauchy.logpdf(grid, scale=scale) - (misfit + np.log(precision)) / 2,
        rng,
    )
    tau, mu = grid[at], rng.normal(centre[at], precision[at] ** -0.5)
    variance = 1 / (ERRORS**-2 + tau[..., None] ** -2)
    mean = variance * (EFFECTS / ERRORS**2 + (mu / tau**2)[..., None])
    return {"mu": mu, "tau": tau, "theta": rng.normal(mean, np.sqrt(variance))}


def test_eight_schools_under_another_prior_or_without_the_neck():
    with pm.Model() as model:
        theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), shape=8)
        pm.Normal("y", theta, ERRORS, observed=EFFECTS)
    rng = np.random.default_rng(2)
    assert verdicts(model, schools(5, rng), schools(0.1, rng)).startswith("tau is too low")
    reason = cg.check(schools(5, rng, least=0.8), model).reason
    assert re.search(
        r"P\(tau < 0.\d\) is 0.00+ in the draws and 0.[01]\d+ in the reference", reason
    )


def test_a_precision_with_a_wrong_power():
    rng, grid = np.random.default_rng(3), np.geomspace(1e-3, 60, 50_000)
    y = rng.normal(0, 1.5, 10)
    with pm.Model() as model:
        means = pm.Normal("z", shape=10) / pt.sqrt(pm.Exponential("tau", 0.5))
        pm.Normal("y", means, 1, observed=y)

    def draws(power):
        likelihood = stats.norm.logpdf(y, 0, np.sqrt(1 + 1 / grid[:, None])).sum(1)
        tau = on_grid(grid, likelihood - grid / 2 + (1 + power) * np.log(grid), rng)
        precision = 1 + 1 / tau[..., None]
        return {
            "tau": tau,
            "z": rng.normal(y / np.sqrt(tau[..., None]) / precision, precision**-0.5),
        }

    assert verdicts(model, draws(0), draws(-0.8)).startswith("tau is too low")


def test_a_variance_of_a_thousand_effects_with_no_jacobian():
    rng, grid = np.random.default_rng(4), np.geomspace(1e-2, 30, 50_000)
    y = rng.normal(0, 26**0.5, 1000)
    with pm.Model() as model:
        pm.Normal(
            "y", pm.Normal("u", 0, pt.sqrt(pm.InverseGamma("v", 1, 0.5)), shape=1000), 5, observed=y
        )

    def draws(jacobian):
        likelihood = -500 * np.log(25 + grid) - y @ y / (25 + grid) / 2
        v = on_grid(
            grid,
            likelihood + stats.invgamma.logpdf(grid, 1, scale=0.5) + jacobian * np.log(grid),
            rng,
        )
        variance = 1 / (1 / 25 + 1 / v[..., None])
        return {"v": v, "u": rng.normal(variance * y / 25, np.sqrt(variance))}

    assert verdicts(model, draws(1), draws(0)).startswith("v is too low")


def test_effects_that_sum_to_zero_against_plain_ones():
    rng, grid = np.random.default_rng(5), np.linspace(0.5, 1.6, 20_000)
    y = rng.normal(1, 1, 120)
    with pm.Model() as model:
        effects = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=120)
        pm.Normal("y", pm.Normal("mu", 0, 100) + effects, 0.3, observed=y)
    total = grid**2 + 0.09
    tau = on_grid(grid, -59.5 * np.log(total) - 60 * y.var() / total - grid**2 / 2, rng)
    mu, variance = (
        rng.normal(y.mean(), np.hypot(tau, 0.3) / 120**0.5),
        1 / (tau[..., None] ** -2 + 1 / 0.09),
    )
    u = rng.normal(variance * (y - mu[..., None]) / 0.09, np.sqrt(variance))
    centred = {"tau": tau, "mu": mu + u.mean(-1), "u": u - u.mean(-1, keepdims=True)}
    assert re.match(
        "mu is 6.% too narrow", verdicts(model, {"tau": tau, "mu": mu, "u": u}, centred)
    )


def test_one_of_two_mirrored_modes():
    rng, grid = np.random.default_rng(6), np.linspace(-8, 8, 50_000)
    x = rng.normal(size=30)
    y = 4 * x + rng.normal(size=30)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") * pm.Normal("b") * x, 1, observed=y)
    slope = stats.norm.logpdf(x @ y / (x @ x), 0, np.hypot(grid, (x @ x) ** -0.5))
    a = on_grid(grid, slope - grid**2 / 2, rng)
    precision = 1 + a**2 * (x @ x)
    b = rng.normal(a * (x @ y) / precision, precision**-0.5)
    reason = verdicts(model, {"a": a, "b": b}, {"a": abs(a), "b": abs(b)})
    assert "symmetric under a change of sign in a, b" in reason


def mixture(shares, rng):
    """The model, and draws of its means from both modes and from the one with the first
    mean high.
    """
    y, grid = np.repeat([-2, 2], [20, 10]) + 0.5 * rng.normal(size=30), np.linspace(-3, 3, 500)
    with pm.Model() as model:
        labels = pm.Categorical("labels", shares, shape=30)
        pm.Normal("y", pm.Normal("mu", 0, 5, shape=2)[labels], 0.5, observed=y)
    each, prior = stats.norm.pdf(y, grid[:, None], 0.5), -(grid**2) / 50
    log_density = (
        np.log(shares[0] * each[:, None] + shares[1] * each).sum(-1) + prior + prior[:, None]
    )

    def draws(allowed):
        at = on_grid(log_density.size, np.where(allowed, log_density, -np.inf).ravel(), rng)
        mu = grid[np.stack(np.divmod(at, 500), -1)] + rng.uniform(-0.006, 0.006, (*SHAPE, 2))
        chances = shares * stats.norm.pdf(y[:, None], mu[..., None, :], 0.5)
        return {"mu": mu, "labels": rng.binomial(1, chances[..., 1] / chances.sum(-1))}

    return model, draws(True), draws(grid[:, None] > grid)


def test_labels_in_the_swapped_mode():
    assert "symmetric" not in verdicts(*mixture(np.array([0.7, 0.3]), np.random.default_rng(7)))


def test_one_labelling_of_a_symmetric_mixture():
    reason = verdicts(*mixture(np.array([0.5, 0.5]), np.random.default_rng(7)))
    assert "symmetric under swapping the labels of mu" in reason
    assert "order mu" in reason


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_missing_tosses_imputed_by_a_fair_coin():
    rng, tosses = np.random.default_rng(8), np.ma.masked_equal([1] * 17 + [0] * 3 + [9] * 5, 9)
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Beta("theta", 1, 1), observed=tosses)
    theta, fair = rng.beta(18, 4, SHAPE), rng.integers(2, size=(*SHAPE, 5))
    right = {"theta": theta, "y_unobserved": rng.binomial(1, theta[..., None], fair.shape)}
    verdicts(
        model, right, {"theta": rng.beta(18 + fair.sum(-1), 9 - fair.sum(-1)), "y_unobserved": fair}
    )


def test_a_potential_that_the_draws_ignore():
    rng, grid = np.random.default_rng(9), np.linspace(-3, 6, 50_000)
    x = rng.normal(size=60)
    outcome = rng.random(60) < special.expit(2 * x)
    with pm.Model() as model:
        slope = pm.Normal("slope", 0, 2)
        pm.Normal("pilot", slope, 1, observed=0.5)
        pm.Potential("trial", (outcome * slope * x - pt.softplus(slope * x)).sum())
    pilot = stats.norm.logpdf(grid, 0.4, 0.8**0.5)
    trial = stats.bernoulli.logpmf(outcome, special.expit(np.outer(grid, x))).sum(1)
    verdicts(
        model, {"slope": on_grid(grid, pilot + trial, rng)}, {"slope": on_grid(grid, pilot, rng)}
    )
