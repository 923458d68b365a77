"""Verdicts on independent exact draws of models that have no closed form, and on the funnel's NUTS.

    python benchmarks/exact_draws.py [--runs N] [--seed N]

The exact draws come from formulas and a fine grid, not from conjugauge. Each ten runs get a fresh
reference. A search with no budget finds none, which leaves the gradient and conditional tests.
"""

import argparse
import warnings
from collections import defaultdict

import numpy as np
import pymc as pm
from calibration import rate
from measuring import heading, row
from reference_verdicts import Draws, sampler_for
from scipy import stats
from scipy.special import log_expit, softmax

import conjugauge as cg
from conjugauge.analysis.references.find import Search, as_reference

SHAPE, RUNS_PER_REFERENCE = (4, 1000), 10
EFFECTS = np.array([28, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15, 10, 16, 11, 9, 11, 10, 18])
DOSE, DEATHS = np.array([-0.86, -0.3, -0.05, 0.73]), np.array([0, 1, 3, 5])


def schools() -> None:
    theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), shape=8)
    pm.Normal("effect", theta, ERRORS, observed=EFFECTS)


def schools_draws(rng: np.random.Generator) -> Draws:
    grid, step = np.linspace(0, 200, 200_000, endpoint=False, retstep=True)
    variance = ERRORS**2 + grid[:, None] ** 2
    precision, pull = 1 / 25 + (1 / variance).sum(1), (EFFECTS / variance).sum(1)
    misfit = (np.log(variance) + EFFECTS**2 / variance).sum(1) + np.log(precision)
    log_weights = stats.halfcauchy.logpdf(grid, scale=5) + (pull**2 / precision - misfit) / 2
    cell = rng.choice(len(grid), SHAPE, p=softmax(log_weights))
    tau = grid[cell] + step * rng.random(SHAPE)
    mu = rng.normal(pull[cell] / precision[cell], precision[cell] ** -0.5)
    share = tau[..., None] ** 2 / (tau[..., None] ** 2 + ERRORS**2)
    theta = rng.normal(share * EFFECTS + (1 - share) * mu[..., None], ERRORS * share**0.5)
    return {"mu": mu, "tau": tau, "theta": theta}


def funnel() -> None:
    pm.Normal("x", 0, pm.math.exp(pm.Normal("v", 0, 3) / 2), shape=9)


def funnel_draws(rng: np.random.Generator) -> Draws:
    v = rng.normal(0, 3, SHAPE)
    return {"v": v, "x": np.exp(v / 2)[..., None] * rng.normal(size=(*SHAPE, 9))}


def bioassay() -> None:
    eta = pm.Normal("a", 0, 5) + pm.Normal("b", 0, 10) * DOSE
    pm.Binomial("deaths", 5, logit_p=eta, observed=DEATHS)


def bioassay_draws(rng: np.random.Generator) -> Draws:
    a, b = (axis.ravel() for axis in np.mgrid[-6:10:0.02, -4:50:0.06])
    eta = a[:, None] + b[:, None] * DOSE
    log_weights = log_expit(eta) @ DEATHS + log_expit(-eta) @ (5 - DEATHS) - a**2 / 50 - b**2 / 200
    cell = rng.choice(len(a), SHAPE, p=softmax(log_weights))
    return {
        "a": a[cell] + rng.uniform(-0.01, 0.01, SHAPE),
        "b": b[cell] + rng.uniform(-0.03, 0.03, SHAPE),
    }


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--seed", type=int, default=2027)
    options, cells = parser.parse_args(), defaultdict(list)
    rng = np.random.default_rng(options.seed)
    warnings.simplefilter("ignore")
    for build, exact in (
        (schools, schools_draws),
        (funnel, funnel_draws),
        (bioassay, bioassay_draws),
    ):
        with pm.Model() as model:
            build()
        none = as_reference(model, Search(budget=1, progress=False))
        nuts = sampler_for(model) if build is schools else None
        for run in range(options.runs):
            seed = int(rng.integers(2**30))
            if not run % RUNS_PER_REFERENCE:
                reference = cg.reference(model, seed=seed, progress=False)
            draws = exact(rng)
            cases = {"exact draws": (draws, reference), "exact draws, no reference": (draws, none)}
            if not run % 5:
                narrow = {name: 0.9 * x + 0.1 * x.mean((0, 1)) for name, x in draws.items()}
                cases["every SD 10% too small, no reference"] = narrow, none
                if nuts:
                    cases["centred eight schools, NUTS"] = nuts(1000, seed), reference
            for case, pair in cases.items():
                verdict = cg.check(*pair).verdict
                for counted in ("disagrees", "agrees"):
                    cells[case, counted].append(verdict == counted)
    heading("case", "verdict", "rate (95% interval)", "runs")
    for cell, found in cells.items():
        row(*cell, rate(found))


if __name__ == "__main__":
    main()
