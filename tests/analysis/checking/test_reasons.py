"""Right draws raise no alarm, and a reason is true of the user's own variables."""

import os
import re
import subprocess
import sys

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pymc.model.transform.optimization import freeze_model
from scipy import stats

import conjugauge as cg

SHAPE = (4, 1000)
COIN = cg.BetaBernoulli(2, 2).fit([1, 1, 0, 1])
THETA = np.random.default_rng(0).beta(5, 3, SHAPE)


def coin(name="theta", **options):
    with pm.Model() as model:
        theta = pm.Beta(name, 2, 2, **options)
        pm.Deterministic("odds", theta / (1 - theta))
        pm.Bernoulli("tosses", theta, observed=[1, 1, 0, 1])
    return model


def test_a_slight_noise_that_all_means_share():
    rng = np.random.default_rng(0)
    x = 0.1 * rng.normal(size=(*SHAPE, 1)) + 0.99**0.5 * rng.normal(size=(*SHAPE, 300))
    result = cg.check({"x": x}, {"x": stats.norm()}, independent=True)
    assert result.verdict == "disagrees"
    assert re.search(
        "the average of their standard scores is (2|1.9|9.%).* too wide", result.reason
    )


@pytest.mark.parametrize("digits", [None, 6, 3])
def test_deterministics_are_recomputed(digits):
    def saved(x):
        return x if digits is None else np.char.mod(f"%.{digits}g", x).astype(float)

    draws = {"theta": saved(THETA), "odds": saved(THETA / (1 - THETA))}
    for options in ({"exact": coin()}, {"exact": COIN, "model": coin()}):
        result = cg.check(draws, **options)
        assert (result.verdict, result.unchecked) == ("agrees", {})
        result = cg.check(draws | {"odds": -draws["odds"]}, **options)
        assert result.verdict == "disagrees"
        assert result.reason.startswith("odds is not what the model computes")


def test_a_transform_that_narrows_the_support_is_the_models_fault():
    model = coin(default_transform=pm.distributions.transforms.Interval(0.4, 0.9), initval=0.5)
    result = cg.check({"theta": 0.4 + 0.5 * THETA}, COIN, model=model)
    assert result.fault == "model"
    share = float(re.match("The transform of theta rules out (.*?)%", result.reason)[1])
    assert share == pytest.approx(100 * (COIN["theta"].cdf(0.4) + COIN["theta"].sf(0.9)), abs=3)

    with pm.Model() as ordered:
        mu = pm.Normal("mu", transform=pm.distributions.transforms.ordered, initval=[0, 1], shape=2)
        pm.Normal("y", mu, observed=[0.0, 1.0])
    means = cg.NormalKnownVariance(0, 1, 1).fit([0.0, 1.0], by=[0, 1])
    draws = np.sort(means.draw(seed=1)["posterior"]["mu"].to_numpy())
    assert cg.check({"mu": draws}, means, model=ordered).fault == "model"


def test_resampled_particles():
    rng, alarms, caught = np.random.default_rng(0), 0, 0
    for _ in range(150):
        x = rng.choice(rng.normal(size=2000), SHAPE)
        alarms += cg.check({"x": x}, {"x": stats.norm()}, alpha=0.05).verdict == "disagrees"
    # At a level of 5%, 15 alarms or more have a probability under 0.01. Ignoring repeats gives 60.
    assert alarms < 15
    for _ in range(10):
        x = rng.choice(rng.normal(0.2, size=2000), SHAPE)
        caught += cg.check({"x": x}, {"x": stats.norm()}).verdict == "disagrees"
    assert caught == 10


@pytest.mark.parametrize("form", ["%.2g", "%.3g", "%.4g", "%.2f", "%.3f", "%.5f"])
def test_few_digits_are_no_fault(form):
    rng = np.random.default_rng(1)
    for distribution in (
        stats.beta(5, 3),
        stats.norm(170, 0.3),
        stats.gamma(0.7),
        stats.beta(900, 30),
    ):
        x = np.char.mod(form, distribution.rvs(SHAPE, rng)).astype(float)
        assert cg.check({"x": x}, {"x": distribution}, alpha=1e-3).verdict != "disagrees"
    shares = cg.DirichletCategorical(1).fit(list("abcc"))
    p = np.char.mod(form, shares.draw(seed=1)["posterior"]["p"].to_numpy()).astype(float)
    assert cg.check({"p": p}, shares, alpha=1e-3).verdict != "disagrees"
    shifted = np.char.mod(form, rng.beta(6, 2, SHAPE)).astype(float)
    assert cg.check({"theta": shifted}, COIN).verdict == "disagrees"


def assert_true(description, x, distribution):
    """Recompute every number of a finding from the draws and from SciPy."""
    measures = {
        "mean": (x.mean(), distribution.mean()),
        "median": (np.median(x), distribution.median()),
        "SD": (x.std(), distribution.std()),
        "80% range": (np.ptp(np.quantile(x, [0.1, 0.9])), np.ptp(distribution.interval(0.8))),
    }
    claims = 0
    if found := re.search(r"is (.*) \((.*) (\S+), reference (\S+)\)", description):
        fault, (sampled, exact), claims = found[1], measures[found[2]], 1
        assert [float(found[3]), float(found[4])] == pytest.approx([sampled, exact], rel=0.01)
        assert (sampled > exact) == ("high" in fault or "wide" in fault)
        if size := re.search(r"by (\S+) SD", fault):
            assert float(size[1].replace(",", "")) == pytest.approx(
                abs(sampled - exact) / distribution.std(), rel=0.06
            )
        if size := re.match(r"(\S+)%", fault):
            assert float(size[1]) == pytest.approx(100 * abs(sampled / exact - 1), rel=0.06)
    if found := re.search(r"P\(x ([<>]) (\S+)\) is (\S+) in the draws and (\S+) in", description):
        below = np.array([np.mean(x < float(found[2])), distribution.cdf(float(found[2]))])
        stated, claims = [float(found[3]), float(found[4])], claims + 1
        assert stated == pytest.approx(below if found[1] == "<" else 1 - below, abs=0.006)
    assert claims, description


@given(
    st.sampled_from(
        [
            stats.beta(0.05, 1.45),
            stats.lognorm(2),
            stats.cauchy(),
            stats.norm(3, 1e-4),
            stats.gamma(2),
        ]
    ),
    st.sampled_from([-1.5, -0.3, 0, 0.3, 1.5]),
    st.sampled_from([0.3, 0.8, 1.3]),
)
def test_the_numbers_of_a_reason_are_true(distribution, shift, factor):
    x = distribution.ppf(stats.norm.cdf(np.random.default_rng(0).normal(shift, factor, SHAPE)))
    result = cg.check({"x": x}, {"x": distribution})
    assert result.verdict == "disagrees"
    assert_true(result.reason.removesuffix("."), x, distribution)


def test_shares_that_underflow_to_zero():
    distribution = stats.beta(0.01, 0.44)
    x = distribution.rvs(SHAPE, np.random.default_rng(0))
    x[x < 1e-16] = 0
    assert_true(cg.check({"x": x}, {"x": distribution}).reason, x, distribution)


def test_a_mean_field_fit_is_blamed_by_its_marginal():
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(200), rng.normal(2.6, 1, 200)])
    posterior = cg.LinearRegression(0, 0.01, 2, 2).fit(x, x[:, 1] + rng.normal(size=200))
    exact = posterior.draw(seed=1)["posterior"]
    sds = np.diag(np.linalg.inv(np.cov(exact["beta"].to_numpy().reshape(-1, 2).T))) ** -0.5
    beta = rng.normal(posterior["beta"].mean(), sds, (*SHAPE, 2))
    reason = cg.check({"beta": beta, "sigma2": exact["sigma2"].to_numpy()}, posterior).reason
    narrow = float(re.match(r"beta\[.\] is (..)% too narrow \(SD", reason)[1])
    assert narrow == pytest.approx(100 * (1 - sds / posterior["beta"].std()).mean(), abs=2)


def test_more_draws_do_not_help_frozen_or_separated_chains():
    rng = np.random.default_rng(0)
    frozen = np.repeat([[-1.1], [-0.4], [0.3], [1.2]], 1000, axis=1) + rng.normal(0, 0.01, (4, 1))
    apart = abs(rng.normal(size=SHAPE)) * [[1], [-1], [1], [-1]]
    for x in (frozen, apart):
        result = cg.check({"x": x}, {"x": stats.norm()})
        assert (result.verdict, result.draws_needed) == ("inconclusive", None)
        assert "more draws will not help" in result.reason


def test_our_models_ignore_single_precision():
    script = (
        "import conjugauge as cg\n"
        "print(cg.verify(cg.NormalInverseGamma().fit([1.2, 3.4, 2.2, 0.1, 5]), seed=1).verdict)"
    )
    environment = os.environ | {
        "PYTENSOR_FLAGS": os.environ.get("PYTENSOR_FLAGS", "") + ",floatX=float32"
    }
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    assert done.stdout.strip() == "agrees", done.stderr


def test_ordinary_models_are_taken():
    assert cg.check({"1|g": THETA}, coin("1|g")).verdict == "agrees"
    assert cg.check({"theta": THETA}, freeze_model(coin())).verdict == "agrees"
    assert cg.check({"theta": THETA}, COIN, model=freeze_model(coin())).density_gap < 1e-9

    with pm.Model(coords={"group": ["a", "b"]}) as model:
        mu = pmd.Normal("mu", 0, 1, dims="group")
        pmd.Normal("y", mu, 1, observed=pmd.as_xtensor(np.array([0.0, 1.0]), dims=("group",)))
    means = cg.NormalKnownVariance(0, 1, 1).fit([0.0, 1.0], by=["a", "b"])
    result = cg.check(means.draw(seed=1), means, model=model)
    assert (result.verdict, result.density_gap < 1e-9) == ("agrees", True)


def test_a_model_is_verified_against_distributions():
    def sampler(model, chains, draws, seed):
        return {"theta": THETA}

    assert cg.verify({"theta": stats.beta(5, 3)}, model=coin(), sampler=sampler).verdict == "agrees"
    assert (
        cg.verify({"theta": stats.beta(5, 4)}, model=coin(), sampler=sampler).verdict == "disagrees"
    )
    with pytest.raises(cg.InputError, match="model="):
        cg.verify({"theta": stats.beta(5, 3)})


def test_no_warm_up():
    assert cg.sample(COIN, tune=0, seed=1)["posterior"].sizes["draw"] == 1000


def test_scipys_newer_distributions():
    rng = np.random.default_rng(0)
    for distribution in (stats.truncate(stats.Normal(), 0, 1), stats.Binomial(n=9, p=0.3)):
        x = distribution.sample(SHAPE, rng=rng)
        assert cg.check({"x": x}, {"x": distribution}).verdict == "agrees"
        assert "too low" in cg.check({"x": np.minimum(x, x[:, ::-1])}, {"x": distribution}).reason


def test_reported_diagnostics_are_arviz_own(monkeypatch):
    from arviz_stats.base import array_stats

    monkeypatch.setattr(array_stats, "rhat", lambda series: np.full(len(series), 1.5))
    for width in (1, 200):
        x = np.random.default_rng(0).normal(size=(*SHAPE, width))
        result = cg.check({"x": x}, {"x": stats.norm()})
        assert (result.verdict, result.table["r_hat"].max()) == ("inconclusive", 1.5)


@pytest.mark.parametrize(("stuck", "shapes"), [(0, (0.5, 40)), (1e-200, (0.5, 40)), (1, (40, 0.5))])
def test_draws_that_have_run_into_an_edge_are_not_taken_for_rounded_ones(stuck, shapes):
    draws = {"theta": np.full((4, 1000), float(stuck))}
    assert cg.check(draws, {"theta": stats.beta(*shapes)}).verdict == "disagrees"


def test_short_chains_that_differ_by_chance_are_told_to_go_on():
    x = np.random.default_rng(0).normal(size=(4, 100))
    x += 0.5 * np.array([[1], [-1], [0], [0]])
    result = cg.check({"x": x}, {"x": stats.norm(0, x.std())})
    assert result.table["r_hat"].iloc[0] > 1.05 and result.draws_needed > 100
