"""Discrete and heavily rounded draws, whose scores are partly random."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import conjugauge as cg

SHAPE = (4, 1000)


def verdicts(make, exact, runs=40):
    rng = np.random.default_rng(11)
    return [cg.check(make(rng), exact).verdict for _ in range(runs)]


@pytest.mark.parametrize(("drawn", "exact"), [(0.005, 0.001), (0.001, 0.006), (0.05, 0.02)])
def test_a_wrong_chance_of_a_rare_value_does_not_agree(drawn, exact):
    found = verdicts(
        lambda rng: {"z": 1 * (rng.random(SHAPE) < drawn)}, {"z": stats.bernoulli(exact)}
    )
    assert found.count("agrees") <= 1


@pytest.mark.parametrize(
    ("chance", "moves", "least"), [(0.02, 0.03, 0), (0.1, 0.01, 0), (0.02, 1, 90)]
)
def test_right_discrete_chains_do_not_disagree_however_slow(chance, moves, least):
    def sticky(rng):
        moved = np.where(rng.random(SHAPE) < moves, np.arange(1000), 0)
        fresh = 1 * (rng.random(SHAPE) < chance)
        return {"z": np.take_along_axis(fresh, np.maximum.accumulate(moved, 1), 1)}

    found = verdicts(sticky, {"z": stats.bernoulli(chance)}, runs=100)
    assert found.count("disagrees") <= 4
    assert found.count("agrees") >= least


def test_a_discrete_variable_frozen_at_its_unlikely_value_disagrees():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 3 * pm.Bernoulli("z", 0.5), 1), 1, observed=3.0)
    draws = {"z": np.zeros(SHAPE, int), "mu": np.random.default_rng(0).normal(1.5, 0.5**0.5, SHAPE)}
    assert cg.check(draws, model).verdict == "disagrees"


@pytest.mark.parametrize(
    ("posterior", "stored"),
    [
        (cg.BetaBernoulli().fit([0], weights=[5000]), lambda x: x.round(6)),
        (cg.DirichletCategorical(dict.fromkeys("abcde", 0.01)).fit(list("aaabbc")), np.float32),
    ],
)
def test_draws_that_round_to_zero_raise_no_false_alarm(posterior, stored):
    def draw(rng):
        values = posterior.random(rng, 4000)
        return {name: stored(x.reshape(*SHAPE, *x.shape[1:])) for name, x in values.items()}

    assert verdicts(draw, posterior, runs=15).count("disagrees") <= 1


def test_whole_numbers_as_labels_of_columns():
    distribution = stats.beta([2, 6, 10], [10, 6, 2])
    with pm.Model(coords={"g": [2, 1, 3]}) as model:
        pm.Binomial("y", 10, pm.Beta("t", 1, 1, dims="g"), observed=[1, 5, 9])
    rows = pd.MultiIndex.from_product([range(4), range(1000)], names=["chain", "draw"])
    frame = pd.DataFrame(
        distribution.rvs((4000, 3), random_state=0), rows, ["t[2]", "t[1]", "t[3]"]
    )
    assert cg.check(frame, model, alpha=1e-4).verdict == "agrees"
    with pytest.raises(cg.InputError, match="labels or positions"):
        cg.check(frame.sort_index(axis=1), model)


def test_a_models_density_is_compared_by_label():
    posterior = cg.BetaBernoulli().fit([1, 0, 1, 0], weights=[8, 2, 2, 8], by=list("MMFF"))
    with pm.Model(coords={"sex": ["M", "F"]}) as model:
        pm.Binomial("y", 10, pm.Beta("theta", 1, 1, dims="sex"), observed=[8, 2])
    assert cg.check(posterior.draw(seed=1), posterior, model=model).density_gap < 1e-9
