import numpy as np
import pymc as pm
import pytest
from densities import assert_three_densities_match

import conjugauge as cg
from conjugauge.testing import assert_agrees

COIN = cg.BetaBernoulli(2, 2).fit([1, 1, 0, 1])


@pytest.mark.parametrize("sampler", ["nutpie", "pymc", "metropolis", "slice"])
def test_each_sampler_agrees_and_repeats_with_its_seed(sampler):
    assert_agrees(COIN, sampler=sampler, seed=1)
    first, again, other = (
        cg.sample(COIN, sampler, chains=2, draws=30, tune=30, seed=s)["posterior"]
        for s in (1, 1, 2)
    )
    assert first["theta"].equals(again["theta"])
    assert not first["theta"].equals(other["theta"])


def test_draws_do_not_depend_on_what_was_sampled_before():
    before = cg.sample(COIN, seed=3)["posterior"]["theta"]
    cg.sample(cg.BetaBernoulli(900, 1).fit([1]), seed=3)
    assert cg.sample(COIN, seed=3)["posterior"]["theta"].equals(before)


def test_many_parameters_are_sampled_in_blocks():
    rng = np.random.default_rng(0)
    result = assert_agrees(
        cg.DirichletMultinomial(1).fit(rng.poisson(rng.gamma(1, 3, 600), (2, 600))), seed=1
    )
    assert result.trace["sample_stats"].attrs["blocks"] == 3


@pytest.mark.parametrize(
    "posterior",
    [
        cg.BetaBernoulli().fit([1, 0], weights=[3e11, 7e11]),
        cg.GammaPoisson(1, 1).fit([0, 1], weights=[1e9, 3]),
        cg.GammaPoisson(0.01, 0.01).fit([0, 0]),
        cg.NormalInverseGamma(1e9, 1, 1, 1).fit(1e9 + np.arange(-2, 3)),
        cg.NormalInverseGamma(0, 500, 1, 1).fit([80.0, 81, 83]),
        cg.NormalInverseGamma().fit([1e-9, 3e-9, 4e-9], weights=[1e7, 1e7, 1e7]),
        cg.NormalInverseGamma(0, 1, 1, 1).fit([]),
        cg.DiscreteCoin({0.5: 1}).fit([1, 0]),
        cg.DiscreteCoin({0.4: 1, 0.5: 1, 1.0: 10}).fit([1, 0]),
    ],
)
def test_extreme_posteriors_agree(posterior):
    assert_agrees(posterior, seed=1)


def test_the_model_is_an_ordinary_one():
    with COIN.to_pymc():
        trace = pm.sample(
            chains=4, cores=1, random_seed=1, progressbar=False, nuts_sampler="nutpie"
        )
    assert_agrees(trace, COIN)


def test_bad_options_and_oversized_jobs_are_refused():
    with pytest.raises(cg.InputError, match="'nutpie', 'pymc'"):
        cg.sample(COIN, "gibbs")
    with pytest.raises(cg.InputError, match="call fit first"):
        cg.sample(cg.BetaBernoulli())
    with pytest.raises(cg.LimitError, match="fewer draws"):
        cg.sample(COIN, draws=10**9)
    with pytest.raises(cg.LimitError, match="diagonal"):
        cg.verify(cg.NormalInverseWishart(0, 1, 400, 1).fit(np.eye(330)))


@pytest.mark.parametrize("family", [cg.BetaBernoulli(0.1, 0.1), cg.GammaPoisson(0.1, 0.1)])
def test_coordinates_for_long_tails_keep_the_density(family):
    assert_three_densities_match(family.fit([0, 0]), [0, 0])


def test_a_model_that_the_user_has_open_gains_no_variables():
    posterior = cg.GammaPoisson(2, 1).fit([1, 2, 3, 4, 5, 6, 7], by=list("abcdefg"))
    with pm.Model() as model:
        pm.Beta("own", 2, 2)
        cg.sample(posterior, draws=20, seed=1)
        posterior.to_pymc()
        cg.gauntlet(lambda *_: {}, targets=["normal"])
    assert list(model.named_vars) == ["own"]


def test_a_model_with_an_initial_value_keeps_it():
    with pm.Model() as model:
        theta = pm.Beta("theta", 2, 2, initval=0.3)
        pm.Bernoulli("y", theta, observed=[1, 1, 0, 1])
    assert cg.check(COIN.draw(seed=1), COIN, model=model).density_gap < 1e-9
    assert model.rvs_to_initial_values[theta] == 0.3


@pytest.mark.parametrize(
    ("kept", "verdict"), [(np.s_[::20], "agrees"), (np.s_[:50], "inconclusive")]
)
def test_a_sampler_that_returns_fewer_draws_is_asked_for_more(kept, verdict):
    asked = []

    def sampler(model, chains, draws, seed):
        asked.append(draws)
        return {"theta": np.random.default_rng(seed).beta(5, 3, (chains, draws))[:, kept]}

    assert cg.verify(COIN, sampler=sampler, seed=1).verdict == verdict
    assert asked == sorted(set(asked))
