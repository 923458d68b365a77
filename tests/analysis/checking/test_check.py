"""Planted faults are caught from the draws alone, and right draws are not."""

import json
import re

import arviz as az
import numpy as np
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import signal, special, stats

import conjugauge as cg
from conjugauge.analysis.checking.normal_scores import normal_scores
from conjugauge.analysis.checking.rounding import Precision
from conjugauge.analysis.checking.score_grid import ScoreGrid
from conjugauge.analysis.draws import diagnostics
from conjugauge.testing import assert_agrees

COIN = cg.BetaBernoulli(4, 4).fit([1, 1, 0, 1])
NORMAL = cg.NormalInverseGamma(0, 1, 2, 2).fit(np.random.default_rng(0).normal(0, 3, 50))
MANY = cg.BetaBernoulli().fit(np.arange(600) % 7 < 3, by=np.arange(600) % 20)
SHAPE = (4, 1000)


def arrays(posterior, seed=1):
    return {
        name: x.to_numpy() for name, x in posterior.draw(seed=seed)["posterior"].data_vars.items()
    }


def autoregressive(rng, correlation, shape=SHAPE):
    """Stationary chains of standard normals."""
    noise = rng.standard_normal(shape)
    noise[..., 1:] *= np.sqrt(1 - correlation**2)
    return signal.lfilter([1], [1, -correlation], noise)


def fault(draws, exact, **options):
    result = cg.check(draws, exact, **options)
    assert result.verdict == "disagrees"
    json.dumps(result.to_dict(), allow_nan=False)
    return result.reason


@pytest.mark.parametrize(
    ("wrong", "said"),
    [
        (cg.BetaBernoulli(1, 1).fit([1, 1, 0, 1]), "theta is (too high|.* too wide)"),
        (cg.BetaBernoulli(4, 4).fit([1, 1, 0, 1, 0]), "theta is too low by 0.3"),
        (cg.BetaBernoulli(3, 3).fit([1, 1, 0, 1]), "theta is .* too wide"),
    ],
    ids=["prior ignored", "count off by one", "no Jacobian"],
)
def test_nuts_on_a_wrong_model(wrong, said):
    with pytest.raises(AssertionError, match=said):
        assert_agrees(cg.sample(wrong, seed=1), COIN)


def test_a_variance_taken_for_a_standard_deviation():
    draws, distribution = arrays(NORMAL), NORMAL.law
    draws["mu"] = np.random.default_rng(1).normal(
        distribution.mean, draws["sigma2"] / distribution.strength
    )
    assert "too narrow" in fault(draws, NORMAL)


def test_means_shuffled_against_variances():
    draws = arrays(NORMAL)
    draws["mu"] = np.random.default_rng(1).permuted(draws["mu"], axis=1)
    assert "not drawn jointly" in fault(draws, NORMAL)
    assert cg.check(draws, {name: NORMAL[name] for name in draws}).scope == "marginal"


def test_a_parameter_copied_into_another():
    draws, distribution = arrays(MANY), MANY["theta"]
    draws["theta"][..., 13] = distribution.ppf(distribution.cdf(draws["theta"])[..., [2]])[..., 13]
    assert "theta[2] and theta[13] should be independent" in fault(draws, MANY)
    assert cg.check(draws, {"theta": distribution}, alpha=1e-4).verdict == "agrees"
    assert "a copy" in fault(draws, {"theta": distribution}, independent=True)


def test_a_copy_is_found_among_thousands():
    draws = np.random.default_rng(1).standard_normal((4, 250, 3000))
    draws[..., 2900] = draws[..., 17]
    assert "x[17] and x[2900]" in fault({"x": draws}, {"x": stats.norm()}, independent=True)


def test_chains_that_are_copies():
    draws = arrays(COIN)
    draws["theta"][3] = draws["theta"][1]
    assert "Chains 1 and 3 repeat each other" in fault(draws, COIN)


def test_a_small_error_that_all_parameters_share():
    mean = MANY["theta"].mean()
    assert "as a whole is" in fault({"theta": mean + 0.975 * (arrays(MANY)["theta"] - mean)}, MANY)


def test_a_wrong_shape_with_the_right_moments():
    rng = np.random.default_rng(1)
    assert "in the" in fault({"x": rng.choice([-1.0, 1.0], SHAPE)}, {"x": stats.norm()})
    assert "tail" in fault({"x": rng.uniform(-(3**0.5), 3**0.5, SHAPE)}, {"x": stats.norm()})


def test_one_wild_draw():
    draws = arrays(COIN)
    draws["theta"][0, 0] = 0.001
    assert "SD out" in fault(draws, COIN)


def test_a_wrong_correlation_in_a_covariance():
    posterior = cg.NormalInverseWishart(0, 1, 4, 1).fit(
        np.random.default_rng(0).normal(size=(30, 2))
    )
    draws = arrays(posterior)
    draws["Sigma"] *= np.array([[1, 0.7], [0.7, 1]])
    assert "off-diagonal" in fault(draws, posterior)
    draws["Sigma"][0, 0] = [[1, 2], [2, 1]]
    assert "positive definite" in fault(draws, posterior)


@pytest.mark.parametrize(
    ("value", "said"), [(np.nan, "NaN"), (1.01, "rules out"), (np.inf, "rules out")]
)
def test_an_impossible_draw(value, said):
    draws = arrays(COIN)
    draws["theta"][2, 500] = value
    assert said in fault(draws, COIN)


def test_shares_must_sum_to_one():
    posterior = cg.DirichletCategorical(1).fit(list("abcc"))
    assert "sum to 1" in fault({"p": arrays(posterior)["p"] * 0.99}, posterior)


def test_constant_draws_agree_only_where_they_are_probable():
    def verdict(posterior, value=0.5):
        return cg.check({"theta": np.full(SHAPE, value)}, posterior, alpha=1e-4).verdict

    assert verdict(COIN, COIN["theta"].median()) == "disagrees"
    assert verdict(cg.DiscreteCoin({0.5: 1}).fit([1])) == "agrees"
    assert verdict(cg.DiscreteCoin({0.5: 1, 0.75: 1e-5}).fit([1])) == "agrees"
    assert verdict(cg.DiscreteCoin({0.5: 1, 0.75: 0.004}).fit([1])) != "agrees"
    assert verdict(cg.DiscreteCoin({0.5: 1}).fit([1]), 0.6) == "disagrees"


def test_wrong_masses_of_a_discrete_variable():
    wrong = cg.DiscreteCoin({0.5: 0.4, 0.75: 0.6}).fit([1])
    reason = fault(wrong.draw(seed=1), cg.DiscreteCoin({0.5: 0.55, 0.75: 0.45}).fit([1]))
    # Bayes' rule gives 9/13 under the wrong prior and 27/49 under the right one.
    share = re.fullmatch(r"theta has (.*)% of its draws at 0.75, not 55.1%.", reason)[1]
    assert float(share) == pytest.approx(100 * 9 / 13, abs=3)


@pytest.mark.parametrize(
    "posterior",
    [
        cg.BetaBernoulli(0.01, 0.01).fit([1, 1, 1]),
        cg.DirichletCategorical({"a": 0.05, "b": 0.05, "c": 0.05}).fit(["a"]),
    ],
)
def test_draws_that_round_to_an_edge_are_no_fault(posterior):
    result = assert_agrees(posterior, seed=1)
    assert (result.trace["posterior"].to_dataset().to_dataarray() == 1).any()


def test_a_wrong_mass_at_the_edge_is_a_fault():
    wrong = cg.BetaBernoulli(0.02, 0.02).fit([1, 1, 1])
    assert "too low" in fault(wrong.draw(seed=1), cg.BetaBernoulli(0.01, 0.01).fit([1, 1, 1]))


def test_draws_too_coarse_to_judge_are_inconclusive():
    posterior = cg.NormalInverseGamma(1e9, 1, 1, 1).fit(1e9 + np.arange(-2, 3))
    result = cg.check(
        {name: x.astype("float32") for name, x in arrays(posterior).items()}, posterior
    )
    assert result.verdict == "inconclusive"
    assert "save more digits" in result.reason


@given(st.integers(0, 10_000), st.floats(0.97, 0.9999))
def test_unmixed_chains_never_agree(seed, correlation):
    result = cg.check(
        {"x": autoregressive(np.random.default_rng(seed), correlation)}, {"x": stats.norm()}
    )
    assert result.verdict != "agrees"
    assert result.verdict == "disagrees" or result.draws_needed > 1000


def test_chains_that_split_the_posterior_between_them_never_agree():
    draws = np.sort(arrays(COIN)["theta"], axis=None).reshape(SHAPE)
    result = cg.check({"theta": np.random.default_rng(0).permuted(draws, axis=1)}, COIN)
    assert result.verdict == "inconclusive"
    assert "R-hat" in result.reason


def test_divergences_keep_a_run_from_agreeing():
    trace = COIN.draw(seed=1)
    trace["sample_stats"] = (trace["posterior"]["theta"] > 0.8).to_dataset(name="diverging")
    result = cg.check(trace, COIN)
    assert (result.verdict, result.draws_needed) == ("inconclusive", None)
    assert "diverged" in result.reason


def test_a_missing_variable_is_an_error_and_an_extra_one_is_listed():
    draws = arrays(NORMAL)
    with pytest.raises(cg.InputError, match="sigma2"):
        cg.check({"mu": draws["mu"]}, NORMAL)
    assert "Not checked: sigma2" in str(cg.check(draws, {"mu": NORMAL["mu"]}))


def test_the_smallest_visible_error_is_seen():
    rng, distribution = np.random.default_rng(3), {"x": stats.norm()}
    result = cg.check({"x": autoregressive(rng, 0.4)}, distribution)
    for shift, factor in (
        (result.smallest_location_error, 1),
        (0, 1 - result.smallest_spread_error),
    ):
        verdicts = [
            cg.check({"x": shift + factor * autoregressive(rng, 0.4)}, distribution).verdict
            for _ in range(60)
        ]
        assert 44 <= verdicts.count("disagrees") < 60


def test_calibration_on_real_nuts_draws():
    rng, verdicts = np.random.default_rng(7), {"correct": [], "narrow": [], "shifted": []}
    for seed in range(150):
        posterior = cg.BetaBernoulli(2, 2).fit(rng.random(40) < rng.uniform(0.3, 0.7))
        theta, distribution = (
            cg.sample(posterior, seed=seed)["posterior"]["theta"].to_numpy(),
            posterior["theta"],
        )
        planted = (
            theta,
            distribution.mean() + 0.95 * (theta - distribution.mean()),
            theta + 0.13 * distribution.std(),
        )
        for found, draws in zip(verdicts.values(), planted, strict=True):
            found.append(cg.check({"theta": draws}, posterior).verdict)
    # Each bound is about three standard errors from its target.
    assert verdicts["correct"].count("disagrees") <= 6
    assert verdicts["correct"].count("agrees") >= 135
    assert verdicts["narrow"].count("disagrees") >= 72
    assert verdicts["shifted"].count("disagrees") >= 135


@pytest.mark.parametrize(("chains", "draws"), [(4, 1000), (2, 101), (3, 24)])
def test_diagnostics_equal_arviz(chains, draws):
    rng = np.random.default_rng(0)
    series = np.array(
        [autoregressive(rng, rho, (chains, draws)) for rho in (-0.8, -0.3, 0, 0.5, 0.9, 0.999)]
    )
    series = np.concatenate(
        [series, series.round(), np.exp(3 * series), series + np.arange(chains)[:, None]]
    )
    rhat, bulk = diagnostics.rank_diagnostics(series)
    varied = np.ptp(series, axis=2).min(1) > 0
    theirs = series[varied].transpose(1, 2, 0)
    assert_allclose(diagnostics.ess(series)[varied], az.ess(theirs, method="mean"), rtol=1e-8)
    assert_allclose(bulk[varied], az.ess(theirs, method="bulk"), rtol=1e-8)
    assert_allclose(rhat[varied], az.rhat(theirs), rtol=1e-8)


@pytest.mark.parametrize(
    "distribution",
    [
        stats.beta([1, 30, 5e6], [900, 2, 1e7]),
        stats.invgamma([3, 50, 1e5]),
        stats.t([3, 30, 500]),
        stats.triang([0.2] * 3),
    ],
)
def test_interpolated_scores_equal_exact_ones(distribution):
    values = distribution.rvs((1000, 3), random_state=0)
    values[7, 1] = distribution.ppf(1e-11)[1]  # beyond the grid
    grid, rng = ScoreGrid.of(distribution, (3,)), np.random.default_rng(0)
    assert (grid is None) == (distribution.dist.name == "triang")
    scores = normal_scores(values, distribution, Precision(), rng, grid).scores
    errors = abs(scores - special.ndtri(distribution.cdf(values)))
    assert errors.max() < 2e-4
    assert errors.mean() < 1e-5


def coin_model(a):
    with pm.Model() as model:
        pm.Bernoulli("tosses", pm.Beta("theta", a, 4), observed=[1, 1, 0, 1])
    return model


def test_the_fault_is_laid_to_the_model_or_the_sampler():
    assert cg.check(COIN.draw(seed=1), COIN, model=coin_model(4.01)).fault == "model"
    assert (
        cg.check({"theta": arrays(COIN)["theta"] ** 1.1}, COIN, model=coin_model(4)).fault
        == "sampler"
    )


def test_verify_sees_a_wrong_update_formula_in_the_density():
    class Miscounted(cg.BetaBernoulli):
        def updated(self, statistics):
            return cg.BetaBernoulli(
                self.a + statistics.successes + 0.01, self.b + statistics.failures
            )

    result = cg.verify(Miscounted(2, 2).fit([1, 0, 1]), seed=1)
    assert (result.verdict, result.fault) == ("disagrees", "model")


def test_verify_goes_on_until_it_can_decide():
    result = cg.verify(COIN, draws=50, seed=1)
    assert (result.verdict, result.alpha) == ("agrees", 0.01)
    assert result.looks > 1
    assert result.draws > 50
    assert cg.verify(COIN, draws=30, max_draws=50, seed=1).verdict == "inconclusive"


def test_draws_that_all_round_to_one_are_inconclusive():
    posterior = cg.BetaBernoulli(1e8, 1).fit([])
    assert cg.check({"theta": np.ones(SHAPE)}, posterior).verdict == "inconclusive"


def test_a_wrong_shape_between_the_middle_and_the_tails():
    x = np.random.default_rng(0).normal(size=SHAPE)
    lumpy = np.where((abs(x) > 0.43) & (abs(x) < 1.96), 1.07 * np.sign(x), x)
    assert "wrong shape" in fault({"x": lumpy}, {"x": stats.norm()})


def test_chains_that_repeat_each_other_in_a_later_element():
    x = np.random.default_rng(0).normal(size=(*SHAPE, 3))
    x[..., 2] = x[0, :, 2]
    assert "repeat each other" in fault({"x": x}, {"x": stats.norm()})


def test_chains_that_repeat_each_other_in_a_scalar_beside_a_long_vector():
    rng = np.random.default_rng(0)
    draws = {"x": rng.normal(size=(*SHAPE, 301)), "y": np.tile(rng.normal(size=1000), (4, 1))}
    assert "repeat each other" in fault(draws, dict.fromkeys(draws, stats.norm()))


def test_draws_close_to_a_round_number_are_not_taken_for_rounded_ones():
    x = np.random.default_rng(0).normal(1e9, 1, SHAPE)
    assert cg.check({"x": x}, {"x": stats.norm(1e9)}).verdict == "agrees"
    assert "too high" in fault({"x": x + 5}, {"x": stats.norm(1e9)})


def test_a_subsample_is_refused():
    with pytest.raises(cg.InputError, match="subsample"):
        cg.check(az.extract(COIN.draw(seed=1), num_samples=2000, random_seed=1), COIN)
