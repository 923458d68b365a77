"""Partly conjugate models. Exact draws come from a grid or from Gibbs steps written by hand."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from recognition_spellings import COUNTS, GROUP, ROWS, Y, recognise
from scipy import special, stats

import conjugauge as cg

CHAINS = (4, 1000)
EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def check(draws, reference):
    return cg.check(draws, reference, alpha=1e-3)


def pick(log_weights, rng):
    return rng.choice(len(log_weights), CHAINS, p=special.softmax(log_weights))


def levels(reference, draws):
    return {pivot.name: pivot.distribution.cdf(pivot.values) for pivot in reference.pivots(draws)}


@pytest.fixture(scope="module")
def schools():
    rng = np.random.default_rng(0)
    grid = np.linspace(1e-3, 100, 20_000)
    variances = ERRORS**2 + grid[:, None] ** 2
    precision = 1 / 25 + (1 / variances).sum(axis=1)
    centre = (EFFECTS / variances).sum(axis=1) / precision
    misfit = (EFFECTS**2 / variances + np.log(variances)).sum(axis=1) - precision * centre**2
    at = pick(stats.halfcauchy.logpdf(grid, scale=5) - (misfit + np.log(precision)) / 2, rng)
    tau, mu = grid[at], rng.normal(centre[at], precision[at] ** -0.5)
    variance = 1 / (ERRORS**-2 + tau[..., None] ** -2)
    mean = variance * (EFFECTS / ERRORS**2 + (mu / tau**2)[..., None])
    return {"mu": mu, "tau": tau, "theta": rng.normal(mean, np.sqrt(variance))}


@pytest.fixture(scope="module")
def centred():
    with pm.Model() as model:
        theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), shape=8)
        pm.Normal("y", theta, ERRORS, observed=EFFECTS)
    return recognise(model)


def test_eight_schools_pass_given_their_spread(schools, centred):
    result = check(schools, centred)
    assert (result.verdict, result.scope) == ("inconclusive", "conditional")
    assert list(result.unchecked) == ["tau"]


def test_eight_schools_with_planted_faults(schools, centred):
    mu = schools["mu"][..., None]
    too_pooled = schools | {"theta": mu + 0.95 * (schools["theta"] - mu)}
    assert check(too_pooled, centred).verdict == "disagrees"
    out_of_step = schools | {"tau": np.roll(schools["tau"], 1, axis=1)}
    assert check(out_of_step, centred).verdict == "disagrees"


def test_eight_schools_without_centring(schools):
    with pm.Model() as model:
        theta = pm.Normal("mu", 0, 5) + pm.HalfCauchy("tau", 5) * pm.Normal("z", shape=8)
        pm.Normal("y", theta, ERRORS, observed=EFFECTS)
    z = (schools["theta"] - schools["mu"][..., None]) / schools["tau"][..., None]
    draws, reference = {"mu": schools["mu"], "tau": schools["tau"], "z": z}, recognise(model)
    assert check(draws, reference).verdict == "inconclusive"
    prior_only = draws | {"z": np.random.default_rng(1).normal(size=z.shape)}
    assert check(prior_only, reference).verdict == "disagrees"
    # The likelihood cannot tell this from the truth, but the prior can.
    mirrored = check(draws | {"tau": -draws["tau"], "z": -z}, model)
    assert mirrored.verdict == "disagrees"
    assert "tau has a draw of -" in mirrored.reason


def test_hierarchical_beta_binomial():
    with pm.Model() as model:
        mean, strength = pm.Uniform("mean"), pm.Exponential("strength", 0.1)
        theta = pm.Beta("theta", mean * strength, (1 - mean) * strength, shape=9)
        pm.Binomial("y", 12, theta, observed=COUNTS)
    reference, rng = recognise(model), np.random.default_rng(0)
    grids = np.meshgrid(np.linspace(0.003, 0.997, 200), np.linspace(0.1, 100, 300))
    mean, strength = (grid.ravel() for grid in grids)
    a, b = (mean * strength)[:, None], ((1 - mean) * strength)[:, None]
    at = pick(stats.betabinom.logpmf(COUNTS, 12, a, b).sum(axis=1) - 0.1 * strength, rng)
    draws = {"mean": mean[at], "strength": strength[at]}

    result = check(draws | {"theta": rng.beta(a[at] + COUNTS, b[at] + 12 - COUNTS)}, reference)
    assert (result.verdict, result.scope) == ("inconclusive", "conditional")
    assert list(result.unchecked) == ["mean", "strength"]
    one_trial_too_many = rng.beta(a[at] + COUNTS, b[at] + 13 - COUNTS)
    assert check(draws | {"theta": one_trial_too_many}, reference).verdict == "disagrees"


@pytest.mark.parametrize("lost_rows, verdict", [(0, "inconclusive"), (2, "disagrees")])
def test_a_variance_given_correlated_coefficients(lost_rows, verdict):
    rng = np.random.default_rng(0)
    design = rng.normal(size=(30, 6)) + 2 * rng.normal(size=(30, 1))
    y = design @ rng.normal(size=6) + rng.normal(size=30)
    with pm.Model() as model:
        sd = pt.sqrt(pm.InverseGamma("sigma2", 2, 1))
        pm.Normal("y", design @ pm.Normal("beta", 0, 0.5, shape=6), sd, observed=y)
    sigma2, steps = np.ones(4), []
    for _ in range(1100):
        covariance = np.linalg.inv(4 * np.eye(6) + design.T @ design / sigma2[:, None, None])
        noise = np.linalg.cholesky(covariance) @ rng.normal(size=(4, 6, 1))
        beta = covariance @ (design.T @ y) / sigma2[:, None] + noise[..., 0]
        misfit = ((y - beta @ design.T) ** 2).sum(axis=1)
        sigma2 = (1 + misfit / 2) / rng.gamma(2 + (30 - lost_rows) / 2, size=4)
        steps.append((beta, sigma2))
    beta, sigma2 = (np.stack(each, axis=1) for each in zip(*steps[100:], strict=True))
    result = check({"beta": beta, "sigma2": sigma2}, recognise(model))
    assert (result.verdict, result.scope) == (verdict, "conditional")
    assert all(finding.quantity.startswith("sigma2") for finding in result.findings)


def test_coefficients_whose_prior_variances_all_differ_from_draw_to_draw():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(9, 6))
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, pm.HalfCauchy("scales", 1, shape=6))
        pm.Normal("y", design @ beta, 1, observed=Y)
    draws = {"beta": rng.normal(size=(50, 6)), "scales": rng.lognormal(size=(50, 6))}
    precision = design.T @ design + np.eye(6) / draws["scales"][:, None] ** 2
    covariance = np.linalg.inv(precision)
    offsets = draws["beta"] - covariance @ (design.T @ Y)
    expected = np.linalg.solve(np.linalg.cholesky(covariance), offsets[..., None])[..., 0]
    [pivot] = recognise(model).pivots(draws)
    np.testing.assert_allclose(pivot.values, expected, atol=1e-8)


@pytest.fixture(scope="module")
def labelled_mixture():
    with pm.Model() as model:
        labels = pm.Categorical("labels", pm.Dirichlet("weights", np.ones(2)), shape=9)
        precision = pm.Gamma("precision", 2, 1, shape=2)
        pm.Normal("y", 0, tau=precision[labels], observed=Y)
    rng = np.random.default_rng(0)
    return recognise(model), {
        "labels": rng.integers(2, size=(20, 9)),
        "weights": rng.dirichlet([1, 1], 20),
        "precision": rng.gamma(2, size=(20, 2)),
    }


def test_laws_follow_the_draws_of_discrete_labels(labelled_mixture):
    reference, draws = labelled_mixture
    members = draws["labels"][:, None] == np.arange(2)[:, None]
    sizes, found = members.sum(axis=2), levels(reference, draws)
    precision = stats.gamma(2 + sizes / 2, scale=1 / (1 + members @ Y**2 / 2))
    weight = stats.beta(1 + sizes[:, :1], 1 + sizes[:, 1:])
    np.testing.assert_allclose(found["precision given the rest"], precision.cdf(draws["precision"]))
    np.testing.assert_allclose(
        found["weights stick given the rest"], weight.cdf(draws["weights"][:, :1])
    )


def test_a_label_out_of_range_spoils_only_its_own_draw(labelled_mixture):
    reference, draws = labelled_mixture
    broken = draws | {"labels": np.where(np.arange(20)[:, None] == 7, 5, draws["labels"])}
    expected = levels(reference, draws)["precision given the rest"]
    expected[7] = np.nan
    np.testing.assert_allclose(levels(reference, broken)["precision given the rest"], expected)


def test_a_wishart_precision_given_the_mean():
    with pm.Model() as model:
        mean = pm.Laplace("mean", 0, 1, shape=3)
        pm.MvNormal("y", mean, tau=pm.Wishart("precision", 5, V=np.eye(3)), observed=ROWS)
    rng = np.random.default_rng(0)
    means = rng.normal(2, 1, (*CHAINS, 3))
    offsets = ROWS - means[..., None, :]
    root = np.linalg.cholesky(np.linalg.inv(np.eye(3) + offsets.mT @ offsets))
    reference = recognise(model)
    for dof, verdict in (14, "inconclusive"), (13, "disagrees"):
        precision = root @ stats.wishart(dof, np.eye(3)).rvs(CHAINS, rng) @ root.mT
        assert check({"mean": means, "precision": precision}, reference).verdict == verdict


def test_a_law_that_fails_only_at_some_conditioning_values_is_not_claimed_there():
    with pm.Model() as model:
        spread = pm.HalfNormal("spread", 1)
        x = pm.Normal("x", 0, spread, shape=3)
        pm.Normal("y", x[GROUP], 1, observed=Y)
        pm.Potential("penalty", -pt.switch(spread > 50, 0.1, 0) * x**4)
    [pivot] = recognise(model).pivots({"x": np.ones((2, 3)), "spread": np.array([1.0, 60.0])})
    assert np.isfinite(pivot.values[0]).all()
    assert np.isnan(pivot.values[1]).all()


@pytest.mark.parametrize("variable", ["theta", "tau"])
@pytest.mark.parametrize("fault", [np.nan, np.inf, 1e300])
def test_a_faulty_draw_leaves_the_other_draws_alone(schools, centred, variable, fault):
    draws = {name: values[0, :20].copy() for name, values in schools.items()}
    expected = levels(centred, draws)
    draws[variable][0] = fault
    for name, found in levels(centred, draws).items():
        np.testing.assert_allclose(found[1:], expected[name][1:], atol=1e-7)


def mean_and_variance(y, prior_sd):
    """A model with independent priors, and exact draws from a grid over part of the mean's line."""
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, prior_sd)
        pm.Normal("y", mu, pt.sqrt(pm.InverseGamma("s", 2, 2)), observed=y)

    def draws(low, high, seed=0):
        rng, grid = np.random.default_rng(seed), np.linspace(low, high, 50_000)
        shape, scale = 2 + len(y) / 2, 2 + ((y - grid[:, None]) ** 2).sum(1) / 2
        at = pick(stats.norm.logpdf(grid, 0, prior_sd) - shape * np.log(scale), rng)
        return {"mu": grid[at], "s": scale[at] / rng.gamma(shape, size=CHAINS)}

    return recognise(model), draws


def test_chains_in_a_minor_mode_do_not_agree():
    # The prior and the data conflict. By quadrature, the mode near 20 has a mass below 1e-4.
    reference, draws = mean_and_variance(np.random.default_rng(0).normal(20, 1, 60), prior_sd=1)
    stuck = check(draws(15, 25), reference)
    assert stuck.verdict == "inconclusive"
    assert "cannot rule out an error" in stuck.reason
    assert check(draws(-10, 25), reference).verdict == "inconclusive"


@pytest.mark.parametrize(("low", "verdict"), [(0, "disagrees"), (-6, "agrees")])
def test_both_of_two_equal_modes_must_be_visited(low, verdict):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") * pm.Normal("b"), 0.5, observed=4.0)
    rng, grid = np.random.default_rng(0), np.linspace(low, 6, 50_000)
    weights = stats.norm.logpdf(grid) + stats.norm.logpdf(4, 0, np.hypot(grid, 0.5))
    a = grid[pick(weights, rng)]
    precision = 1 + 4 * a**2
    b = rng.normal(16 * a / precision, precision**-0.5)
    assert check({"a": a, "b": b}, model).verdict == verdict


def test_a_mean_shuffled_against_the_variance_that_it_is_conditioned_on():
    rng = np.random.default_rng(1)
    reference, draws = mean_and_variance(rng.normal(3, 2, 50), prior_sd=10)
    alarms = caught = 0
    for seed in range(40):
        own = draws(0, 6, seed)
        shuffled = own | {"mu": rng.permuted(own["mu"], axis=1)}
        alarms += cg.check(own, reference).verdict != "inconclusive"
        caught += cg.check(shuffled, reference).verdict == "disagrees"
    # At a level of 1%, four alarms in 40 runs have a probability of 0.0007.
    assert alarms < 4
    assert caught >= 36


@pytest.mark.parametrize("stray", [11, -1])
def test_an_unchecked_count_must_stay_in_its_support(stray):
    with pm.Model() as model:
        theta = pm.Beta("theta", 2, 2)
        pm.Binomial("seen", 10, theta, observed=7)
        pm.Binomial("new", 10, theta)
    rng = np.random.default_rng(0)
    draws = {"theta": rng.beta(9, 5, CHAINS)}
    draws["new"] = rng.binomial(10, draws["theta"])
    reference = cg.reference(model)
    assert check(draws, reference).verdict == "agrees"
    draws["new"][2, 500] = stray
    assert check(draws, reference).reason.endswith(f"new = {stray}).")
