"""The targets: ordinary PyMC models in their natural coordinates, each with its reference.

Nothing here is reparametrised to help a sampler. The data are fixed, so scoreboards compare.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import scipy

from conjugauge.models.core.arrays import Array
from conjugauge.models.families.beta_bernoulli import BetaBernoulli
from conjugauge.models.families.gamma_poisson import GammaPoisson
from conjugauge.models.families.linear_regression import LinearRegression
from conjugauge.models.families.normal_known_variance import NormalKnownVariance

type Problem = tuple[pm.Model, Any]
"""A model, and its reference in a form that `check` takes, which may be the model itself."""


@dataclass(frozen=True)
class Challenge:
    description: str
    build: Callable[[], Problem]


def normal() -> Problem:
    readings = [48.0, 53.0, 51.0, 47.0]
    with pm.Model(model=None) as model:
        mu = pm.Normal("mu", 0, 100)
        pm.Normal("readings", mu, 2, observed=readings)
    return model, NormalKnownVariance(0, 100, noise_sd=2).fit(readings)


def skewed() -> Problem:
    counts = [0, 1, 0, 0]
    with pm.Model(model=None) as model:
        rate = pm.Gamma("rate", alpha=1, beta=1)
        pm.Poisson("counts", rate, observed=counts)
    return model, GammaPoisson(1, 1).fit(counts)


def boundary() -> Problem:
    trials = 40
    with pm.Model(model=None) as model:
        theta = pm.Beta("theta", 0.5, 0.5)
        pm.Binomial("successes", trials, theta, observed=0)
    return model, BetaBernoulli(0.5, 0.5).fit([0], weights=[trials])


def heavy_tailed() -> Problem:
    with pm.Model(model=None) as model:
        pm.StudentT("mu", nu=3, mu=1, sigma=1)
    return model, {"mu": scipy.stats.t(3, loc=1)}


def funnel() -> Problem:
    x = np.random.default_rng(1).normal(scale=1 / 3, size=(2, 9))
    return _regression(x, np.array([0.5, -1.0]), prior_sd=np.ones(9), shape=1)


def correlated() -> Problem:
    rng = np.random.default_rng(2)
    predictor = np.linspace(7.5, 12.5, 30)
    x = np.column_stack([np.ones(30), predictor])
    return _regression(x, 2 + predictor + rng.normal(size=30), prior_sd=np.full(2, 10.0), shape=2)


def badly_scaled() -> Problem:
    rng = np.random.default_rng(3)
    x, units = rng.normal(size=(40, 5)), np.logspace(-3, 3, 5)
    return _regression(x / units, x.sum(1) + rng.normal(size=40), prior_sd=3 * units, shape=2)


def many_parameters() -> Problem:
    rng = np.random.default_rng(4)
    trials = rng.integers(5, 60, size=100)
    successes = rng.binomial(trials, rng.beta(2, 2, size=100))
    with pm.Model(model=None) as model:
        theta = pm.Beta("theta", 2, 2, shape=100)
        pm.Binomial("successes", trials, theta, observed=successes)
    outcomes, groups = np.repeat([1, 0], 100), np.tile(np.arange(100), 2)
    weights = np.r_[successes, trials - successes]
    return model, BetaBernoulli(2, 2).fit(outcomes, weights=weights, by=groups)


def neals_funnel() -> Problem:
    with pm.Model(model=None) as model:
        pm.Normal("x", 0, pm.math.exp(pm.Normal("v", 0, 3) / 2), shape=9)
    return model, model


def two_modes() -> Problem:
    shares, centres = [0.25, 0.75], [-4.0, 4.0]
    with pm.Model(model=None) as model:
        pm.NormalMixture("x", shares, centres, 0.5)
    modes = [scipy.stats.Normal(mu=centre, sigma=0.5) for centre in centres]
    return model, {"x": scipy.stats.Mixture(modes, weights=shares)}


def logistic() -> Problem:
    rng = np.random.default_rng(5)
    x = np.column_stack([np.ones(40), rng.normal(size=(40, 4)) + rng.normal(size=(40, 1))])
    outcomes = rng.random(40) < scipy.special.expit(x @ [0.5, 2, -1, 1, 0])
    with pm.Model(model=None) as model:
        pm.Bernoulli("outcomes", logit_p=x @ pm.Normal("beta", 0, 5, shape=5), observed=outcomes)
    return model, model


def _regression(x: Array, y: Array, *, prior_sd: Array, shape: float) -> Problem:
    """`prior_sd` is in units of the noise's SD, as conjugacy demands."""
    with pm.Model(model=None) as model:
        sigma = pm.math.sqrt(pm.InverseGamma("sigma2", alpha=shape, beta=1))
        beta = pm.Normal("beta", 0, sigma * prior_sd)
        pm.Normal("y", pm.math.dot(x, beta), sigma, observed=y)
    return model, LinearRegression(0, np.diag(prior_sd**-2.0), shape, 1).fit(x, y)


SUITE = {
    "normal": Challenge("One normal mean, whose posterior lies 50 SD from 0", normal),
    "skewed": Challenge("A Poisson rate after one event: Gamma(2, 5)", skewed),
    "boundary": Challenge("No success in 40 trials: Beta(0.5, 40.5), unbounded at 0", boundary),
    "heavy-tailed": Challenge("A Student-t with 3 degrees of freedom", heavy_tailed),
    "funnel": Challenge("Nine coefficients that scale with a variance, from two rows", funnel),
    "correlated": Challenge("An intercept and a slope with a correlation of -0.99", correlated),
    "badly-scaled": Challenge("Five coefficients whose SDs span a factor of 1e6", badly_scaled),
    "many-parameters": Challenge("100 binomial rates", many_parameters),
}


EXTRA = {
    "neals-funnel": Challenge("Nine normals whose log variance has an SD of 3", neals_funnel),
    "two-modes": Challenge("Two normals 16 SD apart, with a quarter of the mass in one", two_modes),
    "logistic": Challenge("A skewed logistic regression of five coefficients on 40 rows", logistic),
}
"""These run only when they are asked for. Good samplers fail the first two."""
BUILT_IN = SUITE | EXTRA
