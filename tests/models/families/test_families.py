"""Edges of single families: what does not exist, defaults, contrasts and bad input."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytest import approx
from scipy import stats

import conjugauge as cg


@pytest.mark.parametrize(
    "estimate",
    [
        cg.BetaBernoulli(1, 1).fit([]).map,
        cg.BetaBernoulli(0.5, 0.5).fit([]).map,
        cg.BetaBernoulli().fit([]).mle,
        cg.DirichletCategorical({"a": 0.5, "b": 0.5, "c": 0.5}).fit(["a"]).map,
        cg.DiscreteCoin({0.25: 1, 0.75: 1}).fit([0, 1]).map,
        cg.NormalInverseGamma(0, 1, 1, 1).fit([2, 2]).mle,
        cg.NormalInverseWishart(0, 1, 3, 1).fit([[1, 2], [2, 4], [3, 6]]).mle,
        cg.LinearRegression(0, 1, 1, 1).fit([[1, 2], [2, 4], [3, 6]], [1, 3, 2]).mle,
    ],
)
def test_an_estimate_that_does_not_exist_says_so(estimate):
    with pytest.raises(cg.UndefinedError):
        estimate()


def test_a_moment_that_does_not_exist_is_no_number():
    prior = cg.NormalInverseGamma(0, 1, 0.4, 1).fit([])
    assert np.isnan(prior["mu"].mean())
    assert np.isinf(prior["sigma2"].mean())
    assert not np.isfinite(
        cg.NormalInverseWishart(0, 1, 1.5, 1).fit([[1, 2]])["Sigma"].mean()
    ).any()


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: cg.BetaBernoulli(0, 1), "a must be a positive"),
        (lambda: cg.NormalInverseGamma(0, 1, 1, np.nan), "scale must be a positive"),
        (lambda: cg.DirichletCategorical({"a": -1}), "positive"),
        (lambda: cg.DiscreteCoin({1.5: 1}), "between 0 and 1"),
        (lambda: cg.DiscreteCoin({1.0: 1}).fit([0]), "impossible"),
        (lambda: cg.BetaBernoulli().fit([1, 2]), "row 1 has 2"),
        (lambda: cg.BetaBernoulli().fit([1], weights=[-1]), "frequencies"),
        (lambda: cg.BetaBernoulli().fit([1, 0], by=["a", None]), "row 1 has no group"),
        (lambda: cg.GammaPoisson().fit([1.5]), "whole"),
        (lambda: cg.NormalInverseGamma().fit([1, np.inf]), "finite"),
        (lambda: cg.NormalInverseGamma().fit([1, 1])["mu"], "do not vary"),
        (lambda: cg.NormalInverseWishart(0, 1, 0.5, 1).fit([[1, 2]]), "dof must be above 1"),
        (
            lambda: cg.NormalInverseWishart(0, 1, 3, [[1, 2], [2, 1]]).fit([[1, 2]]),
            "positive definite",
        ),
        (
            lambda: cg.NormalInverseWishart().fit(pd.DataFrame({"a": [1, 2], "b": [1, None]})),
            "missing values in 'b'",
        ),
        (lambda: cg.DirichletCategorical({"a": 1, "b": 1}).fit(["c"]), "no level 'c'"),
        (lambda: cg.bayes_factor(*[cg.NormalInverseGamma().fit([1, 2])] * 2), "explicit priors"),
    ],
)
def test_bad_input_names_its_cause(attempt, message):
    with pytest.raises(cg.InputError, match=message):
        attempt()


@given(st.integers(-8, 8), st.floats(-1e4, 1e4), st.integers(0, 99))
def test_default_priors_do_not_depend_on_units(power, offset, seed):
    x, unit = np.random.default_rng(seed).normal(size=(12, 3)), 10.0**power
    moved = (x + offset) * unit
    for family, first, second in (
        (cg.NormalInverseGamma(), x[:, 0], moved[:, 0]),
        (cg.NormalInverseWishart(), x, moved),
    ):
        assert_allclose(
            family.fit(second)["mu"].std(), family.fit(first)["mu"].std() * unit, rtol=1e-8
        )
    first, second = (
        cg.LinearRegression().fit(np.c_[np.ones(12), own[:, :2]], own[:, 2]) for own in (x, moved)
    )
    assert_allclose(
        second["beta"].interval(0.9)[0][1:], first["beta"].interval(0.9)[0][1:], atol=1e-6
    )


def test_an_update_derives_defaults_and_levels_anew():
    x = np.array([1.0, 2, 40, 55, 70])
    assert cg.NormalInverseGamma().fit(x[:1]).update(x[1:]).law.scale == approx(
        cg.NormalInverseGamma().fit(x).law.scale
    )
    assert cg.DirichletCategorical(1).fit(["b"]).update(["a", "c", "c"]).law.alpha.tolist() == [
        2,
        2,
        3,
    ]


def test_regression_on_timestamps_finds_the_least_squares_slope():
    rng = np.random.default_rng(3)
    seconds = 1.7e9 + rng.uniform(0, 100, 500)
    y = 0.5 * (seconds - 1.7e9) + rng.normal(size=500)
    beta, peer = (
        cg.LinearRegression().fit(np.c_[np.ones(500), seconds], y)["beta"],
        stats.linregress(seconds, y),
    )
    assert beta.mean()[1] == approx(peer.slope, abs=0.01 * peer.stderr)
    assert beta.std()[1] == approx(peer.stderr, rel=0.01)


@pytest.mark.parametrize("correlation", [-0.95, 0.05, 0.6])
def test_covariance_entries_match_scipy_draws(correlation):
    scale = np.array([[2, 2 * correlation], [2 * correlation, 2]])
    distribution = cg.NormalInverseWishart(0, 1, 12.5, scale).fit(np.empty((0, 2)))["Sigma"]
    draws = stats.invwishart(12.5, scale).rvs(100_000, random_state=1)
    for level in (0.05, 0.5, 0.9):
        assert_allclose((draws < distribution.ppf(level)).mean(0), level, atol=0.006)
    assert_allclose(distribution.std(), draws.std(0), rtol=0.05)


@pytest.mark.parametrize(
    ("family", "x", "options"),
    [
        (cg.BetaBernoulli(0.5, 0.5), [1, 0, 1, 1, 0, 0], {}),
        (cg.GammaPoisson(1, 1), [3, 5, 9, 1, 0, 2], {}),
        (cg.NormalInverseGamma(0, 1, 2, 1), [3, 5, 9, 1, 0, 2], {"variable": "mu"}),
        (cg.DiscreteCoin({0.2: 1, 0.5: 1, 0.9: 1}), [1, 0, 1, 1, 0, 0], {}),
    ],
)
def test_a_contrast_matches_simulation(family, x, options):
    posterior = family.fit(x, by=list("aaabbb"))
    [draws, *_] = posterior.random(np.random.default_rng(0), 400_000).values()
    difference, found = draws[:, 0] - draws[:, 1], posterior.contrast("a", "b", **options)
    assert found.probability == approx((difference > 0).mean(), abs=0.003)
    assert found.mean == approx(difference.mean(), abs=0.01 * difference.std())
    assert found.interval == approx(
        np.quantile(difference, [0.025, 0.975]), abs=0.03 * difference.std()
    )


def test_two_posteriors_with_one_seed_draw_independently():
    first, second = (
        cg.BetaBernoulli().fit([1, 0], weights=counts) for counts in ([131, 244], [138, 279])
    )
    for draw in (lambda p: p.draw(seed=5), lambda p: cg.sample(p, seed=5)):
        a, b = (draw(posterior)["posterior"]["theta"] for posterior in (first, second))
        assert float((a > b).mean()) == approx(0.71, abs=0.04)


def test_closed_forms_import_no_pymc():
    script = (
        "import sys, conjugauge as cg; p = cg.NormalInverseGamma().fit([1, 2, 4]); "
        "p.summary(); p.draw();"
        "cg.NaiveBayes().fit([[1.], [2.], [4.]], [0, 0, 1]).predict([[3.]]); sys.exit('pymc' "
        "in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize(
    ("family", "value"),
    [
        (cg.BetaBernoulli(0.001, 0.001), 1),
        (cg.BetaBernoulli(0.01, 0.01), 0),
        (cg.GammaPoisson(0.001, 0.001), 0),
    ],
)
def test_equal_groups_are_even_where_their_values_round_to_an_edge(family, value):
    found = family.fit([value] * 10, by=list("aaaaabbbbb")).contrast("a", "b")
    assert found.probability == approx(0.5, abs=1e-4)


def test_a_labelled_prior_in_another_order_is_refused():
    x = pd.DataFrame({"u": [1.0, 2, 4], "v": [3.0, 1, 2]})
    assert cg.NormalInverseWishart(x.mean(), 1, 4, x.cov()).fit(x)["mu"].mean() == approx(
        [7 / 3, 2]
    )
    with pytest.raises(cg.InputError, match="data's order"):
        cg.NormalInverseWishart(x.mean()[::-1], 1, 4, 1).fit(x)
