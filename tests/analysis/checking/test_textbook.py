"""The per-row model's density sees a fault in the statistics, and raises no false alarm."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from report_cases import CASES, fitted

import conjugauge as cg
from conjugauge.analysis.checking.model_density import SampledModel
from conjugauge.analysis.checking.textbook import Excerpt, compare_textbook_density
from conjugauge.models.core.closed_form import posterior_of
from conjugauge.models.core.statistics import Groups

_rng = np.random.default_rng(0)
X, SEEN = _rng.normal(size=(300, 40)), _rng.integers(0, 50, 300)
TIMES = np.column_stack([np.ones(300), 1.7e9 + X[:, 0], X[:, 1], X[:, 1]])
AWKWARD = {
    "timestamps and twins": (cg.LinearRegression(), (TIMES, 1e6 + X[:, 0] + X[:, 2]), {}),
    "an exact fit": (cg.LinearRegression(), (X[:, :2], X[:, :2] @ [2, 3]), {}),
    "far from 0": (cg.NormalInverseGamma(), (1e12 + X[:, 0],), {}),
    "unlike units": (cg.NormalInverseWishart(), (TIMES[:, 1:] * [1, 1e-9, 1e9],), {}),
    "huge counts": (cg.GammaPoisson(), (_rng.poisson(1e14, 300),), {}),
    "huge weights": (cg.BetaBernoulli(), ([1, 0],), {"weights": [1e13, 3e14]}),
    "tiny shapes": (cg.BetaBernoulli(0.001, 0.001), (SEEN > 45,), {"by": SEEN}),
    "tiny alphas": (cg.DirichletCategorical(0.01), (SEEN % 9,), {"by": SEEN}),
    "fractional counts": (cg.DirichletMultinomial(), (abs(X),), {}),
    "a sure coin": (cg.DiscreteCoin({0: 1, 0.1: 1, 0.9: 1}), (X[:, 0] > 1,), {"weights": SEEN}),
    "many classes": (cg.GaussianClassifier("full"), (X, SEEN), {}),
    "one row": (cg.NormalKnownVariance(noise_sd=1), ([3.0],), {}),
}


def gap(posterior, **rows):
    return compare_textbook_density(Excerpt.of(posterior.observations(**rows)))


@pytest.mark.parametrize("case", [case for case in CASES if f"{case} by group" not in CASES])
def test_right_statistics_match_and_wrong_ones_do_not(case, monkeypatch):
    posterior, rows = fitted(case)
    assert gap(posterior, **rows).size < 1e-6
    family = type(posterior.factors[-1].prior)
    right = family.statistics

    def counted_twice(own, groups):
        return right(own, Groups(groups.index, 2 * groups.weights, groups.count))

    monkeypatch.setattr(family, "statistics", staticmethod(counted_twice))
    assert not gap(posterior, **rows).matches


@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_tables_raise_no_false_alarm(case):
    prior, data, options = AWKWARD[case]
    posterior = posterior_of(prior.fit(*data, **options))
    assert gap(posterior, data=data if len(data) > 1 else data[0], **options).matches


@pytest.mark.parametrize("case", ["coin", "shared", "columns of levels"])
def test_a_textbook_model_in_other_variables_can_be_verified(case):
    if case in CASES:
        posterior, rows = fitted(case)
    else:
        table = pd.DataFrame({"u": SEEN % 3, "v": SEEN % 4})
        rows = {"data": (table, X[:, 0] > 0)}
        posterior = cg.NaiveBayes("categorical").fit(*rows["data"]).posterior_
    sampled, trace = SampledModel(posterior.to_pymc(**rows), posterior, {}), posterior.draw(seed=1)
    assert sampled.gap.matches and sampled.stand_ins
    result = replace(cg.check(trace, posterior), unchecked=dict.fromkeys(sampled.stand_ins, "?"))
    assert sampled.blame(result).unchecked == {}


def test_sampling_never_reads_the_update(monkeypatch):
    posterior = cg.BetaBernoulli(2, 2).fit([1] * 9 + [0])

    def refuse(*_):
        raise AssertionError("the sampler read the closed form")

    monkeypatch.setattr(cg.BetaBernoulli, "updated", refuse)
    # A copy has not cached its update.
    fresh = type(posterior)(posterior.family, posterior.statistics)
    assert float(cg.sample(fresh, seed=1)["posterior"]["theta"].mean()) == pytest.approx(
        11 / 14, abs=0.01
    )
    assert fresh.to_pymc([1] * 9 + [0]).observed_RVs
    with pytest.raises(AssertionError, match="closed form"):
        fresh["theta"]
