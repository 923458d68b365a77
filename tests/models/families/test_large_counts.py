"""Probabilities of huge counts, against 60-digit arithmetic."""

from decimal import Decimal, localcontext

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import sparse

import conjugauge as cg

SIZES = [10, 1e3, 9e4, 1e6, 1e9, 1e12, 1e15]
HALF_LOG_TWO_PI = Decimal("0.91893853320467274178032973640561763986139747363778")


@pytest.fixture(autouse=True, scope="module")
def sixty_digits():
    with localcontext(prec=60):
        yield


def log_gamma(x):
    """Stirling's series, 200 steps up, where its error is below 1e-19."""
    steps, x = Decimal(1), Decimal(x)
    while x < 200:
        steps, x = steps * x, x + 1
    series = 1 / (12 * x) - 1 / (360 * x**3) + 1 / (1260 * x**5)
    return (x - Decimal("0.5")) * x.ln() - x + HALF_LOG_TWO_PI + series - steps.ln()


def poisson_evidence(counts, shape, rate):
    shape, rate, counts = Decimal(shape), Decimal(rate), [Decimal(x) for x in counts]
    after = shape + sum(counts)
    change = log_gamma(after) - after * (rate + len(counts)).ln() - log_gamma(shape)
    return change + shape * rate.ln() - sum(log_gamma(x + 1) for x in counts)


def urn_evidence(counts, alpha):
    before = [Decimal(a) for a in alpha]
    after = [a + Decimal(x) for a, x in zip(before, counts, strict=True)]
    levels = sum(map(log_gamma, after)) - sum(map(log_gamma, before))
    return levels - log_gamma(sum(after)) + log_gamma(sum(before))


def close(exact):
    return approx(float(exact), rel=1e-8, abs=1e-9)


@given(st.sampled_from(SIZES), st.integers(0, 99))
def test_poisson_counts(size, seed):
    x = (size + size**0.5 * np.random.default_rng(seed).uniform(-2, 2, 5)).round()
    prior = cg.GammaPoisson(2, 2 / size)
    whole, rest = (poisson_evidence(own, 2, 2 / size) for own in (x, x[1:]))
    assert prior.fit(x).log_evidence == close(whole)
    assert prior.fit(x[:2]).update([*x[2:], np.nan]).log_evidence == close(whole)
    assert prior.fit(x[1:]).log_predictive([x[0], np.nan]).tolist() == [close(whole - rest), 0]
    assert cg.leave_one_out(prior.fit(x), x).log_predictive[0] == close(whole - rest)
    count, rate = Decimal(x[0]), Decimal(size)
    found = prior.likelihood({"rate": np.array(size)}).log_prob(x[:1])
    assert found[0, 0] == close(count * rate.ln() - rate - log_gamma(count + 1))


@pytest.mark.parametrize("size", SIZES)
def test_small_counts_after_many_rows(size):
    posterior = cg.GammaPoisson(4 * size, size).fit([7])
    assert posterior.log_evidence == close(poisson_evidence([7], 4 * size, size))
    assert posterior.log_predictive([6])[0] == close(poisson_evidence([6], 4 * size + 7, size + 1))


@pytest.mark.parametrize("form", [np.array, sparse.csr_array, pd.DataFrame])
def test_a_classifier_mixes_small_and_large_columns(form):
    x, y = np.array([[1, 1e15], [0, 1e15 + 3e7], [4, 1e15 + 9e7], [2, 1e15 + 5e7]]), [0, 0, 1, 1]
    model = cg.NaiveBayes("poisson", priors={"poisson": cg.GammaPoisson(1, 1e-15)})
    found = model.fit(form(x), y).predict_joint_log_proba(form(x[3:]))[0, 0]
    exact = sum(
        poisson_evidence(own[[0, 1, 3]], 1, 1e-15) - poisson_evidence(own[:2], 1, 1e-15)
        for own in x.T
    )
    assert found - np.log(0.5) == close(exact)


@given(st.lists(st.sampled_from([0, 1, 7, *SIZES]), min_size=6, max_size=6))
def test_coins_and_urns(numbers):
    first, second = np.reshape(numbers, (2, 3)).astype(float)
    prior, alpha = cg.DirichletMultinomial(1.5), first + 1.5
    exact = urn_evidence(second, alpha)
    assert cg.DirichletMultinomial(alpha).fit([second]).log_evidence == close(exact)
    assert prior.fit([first]).log_predictive([second])[0] == close(exact)
    both = [first, second]
    assert cg.leave_one_out(prior.fit(both), both).log_predictive[1] == close(exact)
    coin = cg.BetaBernoulli(*alpha[:2]).fit([1, 0], weights=second[:2])
    assert coin.log_evidence == close(urn_evidence(second[:2], alpha[:2]))
