"""Posteriors built to mislead the numerical reference. Each must get the right one, or none.

    python benchmarks/hard_posteriors.py [SEEDS]

Each function adds its variables to the open model, and returns the true distribution function of
some of their first elements, by formula or by quadrature. An improper posterior returns none.
"""

import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from measuring import heading, row
from scipy import special, stats

import conjugauge as cg

type Truth = dict[str, Callable[[Any], Any]]

HARD: dict[str, Callable[[], Truth]] = {}
# Kolmogorov's distance times the root of the stated effective size. Chance gives it once in 1,500.
WRONG = 2.0
NOISE = np.random.default_rng(0).normal(size=200)


def hard(case: Callable[[], Truth]) -> Callable[[], Truth]:
    HARD[case.__name__] = case
    return case


def on_grid(grid: np.ndarray, log_density: np.ndarray) -> Callable[[Any], Any]:
    """The marginal of the first axis, on an even grid."""
    mass = special.softmax(log_density).reshape(len(grid), -1).sum(1)
    return lambda x: np.interp(x, grid, mass.cumsum() - mass / 2)


def _two_normals(
    shares: list[float], centres: list[float], sds: list[float], prior_sd: float
) -> Truth:
    x = pm.Normal("x", 0, prior_sd)
    bumps = pm.logp(pm.NormalMixture.dist(shares, centres, sds), x)
    pm.Potential("bumps", bumps - pm.logp(pm.Normal.dist(0, prior_sd), x))
    return {"x": lambda at: stats.norm.cdf(np.asarray(at)[..., None], centres, sds) @ shares}


@hard
def modes_30_sd_apart() -> Truth:
    return _two_normals([0.5, 0.5], [0, 30], [1, 1], 20)


@hard
def heavy_mode_far_outside_the_prior() -> Truth:
    return _two_normals([0.2, 0.8], [0, 500], [1, 1], 1)


@hard
def narrow_mode_beside_a_wide_one() -> Truth:
    return _two_normals([0.5, 0.5], [0, 8], [1, 0.02], 5)


@hard
def spike_inside_a_slab() -> Truth:
    return _two_normals([0.5, 0.5], [1, 0], [3, 1e-4], 5)


@hard
def distant_mode_in_ten_dimensions() -> Truth:
    x, far = pm.Flat("x", shape=10), 12 * np.sign(NOISE[:10])
    pm.Potential("bumps", pt.logaddexp(-(x**2).sum() / 2, -((x - far) ** 2).sum() / 2 + np.log(3)))
    return {"x": lambda at: 0.25 * stats.norm.cdf(at) + 0.75 * stats.norm.cdf(at, far[0])}


@hard
def prior_and_data_in_conflict() -> Truth:
    y, grid = 12 + NOISE[:30], np.linspace(-8, 16, 20_000)
    pm.Normal("y", pm.Normal("mu"), pt.sqrt(pm.InverseGamma("variance", 2, 2)), observed=y)
    misfit = 2 + ((y - grid[:, None]) ** 2).sum(1) / 2
    return {"mu": on_grid(grid, -(grid**2) / 2 - 17 * np.log(misfit))}


@hard
def mirrored_product() -> Truth:
    x, grid = NOISE[:50], np.linspace(-12, 12, 4000)
    y = 4 * x + NOISE[50:100]
    pm.Normal("y", pm.Normal("a", 0, 2) * pm.Normal("b", 0, 2) * x, 1, observed=y)
    spread = np.hypot(2 * grid, (x @ x) ** -0.5)
    return {
        "a": on_grid(
            grid, stats.norm.logpdf(grid, 0, 2) + stats.norm.logpdf(x @ y / (x @ x), 0, spread)
        )
    }


@hard
def squared_effects() -> Truth:
    """Each of 20 effects has two modes of its own."""
    grid = np.linspace(-5, 5, 4000)
    pm.Normal("y", pm.Normal("x", 0.2, 2, shape=20) ** 2, 0.5, observed=np.full(20, 4.0))
    return {
        "x": on_grid(grid, stats.norm.logpdf(grid, 0.2, 2) + stats.norm.logpdf(4, grid**2, 0.5))
    }


@hard
def one_factor() -> Truth:
    """Loadings and scores can change sign together."""
    y = np.outer(NOISE[:30], [1.5, -1.0]) + 0.5 * NOISE[30:90].reshape(30, 2)
    pm.Normal(
        "y",
        pt.outer(pm.Normal("scores", shape=30), pm.Normal("loadings", shape=2)),
        0.5,
        observed=y,
    )
    grid = np.linspace(-3, 3, 600)
    loadings = np.stack(np.meshgrid(grid, grid, indexing="ij"), -1)
    cov = loadings[..., None] * loadings[..., None, :] + 0.25 * np.eye(2)
    misfit = 30 * np.linalg.slogdet(cov)[1] + (np.linalg.inv(cov) * (y.T @ y)).sum((-2, -1))
    return {"loadings": on_grid(grid, -(misfit + (loadings**2).sum(-1)) / 2)}


def _switching(centres: list[float]) -> Truth:
    y = np.repeat(centres, 25) + NOISE[: 25 * len(centres)]
    count = len(centres)
    pm.NormalMixture(
        "y", pm.Dirichlet("w", np.ones(count)), pm.Normal("mu", 0, 30, shape=count), 1, observed=y
    )
    means = y.reshape(count, -1).sum(1) / (25 + 30**-2)
    return {"mu": lambda at: stats.norm.cdf(np.asarray(at)[..., None], means, 0.2).mean(-1)}


@hard
def three_labels_switch() -> Truth:
    return _switching([-12, 0, 15])


@hard
def four_labels_switch() -> Truth:
    return _switching([-24, -12, 0, 15])


@hard
def labels_with_unequal_weights() -> Truth:
    y, grid = np.repeat([-2, 2], [12, 10]) + 0.7 * NOISE[:22], np.linspace(-4, 4, 500)
    labels = pm.Categorical("labels", [0.7, 0.3], shape=22)
    pm.Normal("y", pm.Normal("mu", 0, 5, shape=2)[labels], 0.7, observed=y)
    each, prior = stats.norm.pdf(y, grid[:, None], 0.7), stats.norm.logpdf(grid, 0, 5)
    return {
        "mu": on_grid(
            grid, np.log(0.7 * each[:, None] + 0.3 * each).sum(-1) + prior + prior[:, None]
        )
    }


@hard
def coupled_spins() -> Truth:
    spins = pm.Bernoulli("spins", 0.5, shape=12)
    pm.Potential("coupling", 0.1 * (2 * spins - 1).sum() ** 2 + 0 * pm.Normal("x"))
    return {"spins": stats.bernoulli(0.5).cdf}


@hard
def neals_funnel() -> Truth:
    pm.Normal("x", 0, pt.exp(pm.Normal("v", 0, 3) / 2), shape=9)
    return {"v": stats.norm(0, 3).cdf}


@hard
def funnel_in_two_dimensions() -> Truth:
    pm.Normal("x", 0, pt.exp(pm.Normal("v", 0, 3)))
    return {"v": stats.norm(0, 3).cdf}


@hard
def funnel_as_a_potential() -> Truth:
    v, x = pm.Flat("v"), pm.Flat("x", shape=9)
    pm.Potential("funnel", -(v**2) / 18 - 4.5 * v - (x**2).sum() * pt.exp(-v) / 2)
    return {"v": stats.norm(0, 3).cdf}


@hard
def small_funnel_as_a_potential() -> Truth:
    v, x = pm.Flat("v"), pm.Flat("x")
    pm.Potential("funnel", -(v**2) / 18 - v - x**2 * pt.exp(-2 * v) / 2)
    return {"v": stats.norm(0, 3).cdf}


@hard
def funnel_of_heavy_tails() -> Truth:
    pm.StudentT("x", nu=3, sigma=pm.LogNormal("tau", 0, 2), shape=20)
    return {"tau": stats.lognorm(2).cdf}


@hard
def cauchy() -> Truth:
    pm.Cauchy("x", 0, 1, shape=3)
    return {"x": stats.cauchy.cdf}


@hard
def tails_heavier_than_cauchy() -> Truth:
    pm.StudentT("x", nu=0.3)
    return {"x": stats.t(0.3).cdf}


@hard
def banana() -> Truth:
    pm.Normal("y", pm.Normal("x", 0, 2) ** 2, 0.1)
    return {"x": stats.norm(0, 2).cdf}


@hard
def thin_ridge() -> Truth:
    pm.Laplace("y", pm.Normal("a", 0, 1000) + pm.Normal("b", 0, 1000), 0.001, observed=0.0)
    return {"a": stats.norm(0, 1000 / 2**0.5).cdf}


@hard
def ring() -> Truth:
    x = pm.Flat("x", shape=2, initval=[1.0, 1.0])
    pm.Potential("ring", -((pt.sqrt((x**2).sum()) - 10) ** 2) / (2 * 0.2**2))
    grid = np.linspace(-12, 12, 2000)
    return {"x": on_grid(grid, -((np.hypot(grid[:, None], grid) - 10) ** 2) / (2 * 0.2**2))}


@hard
def mode_on_a_wall() -> Truth:
    x = pm.Normal("x", shape=3, initval=np.full(3, 3.0))
    pm.Potential("wall", pt.switch(x > 2, 0, -np.inf))
    return {"x": stats.truncnorm(2, np.inf).cdf}


@hard
def two_islands() -> Truth:
    x = pm.Normal("x", 0, 3, initval=5.0)
    pm.Potential("walls", pt.switch((x > 4) | (x < -3), 0, -np.inf))
    grid = np.linspace(-20, 20, 40_000)
    return {"x": on_grid(grid, np.where((grid > 4) | (grid < -3), -(grid**2) / 18, -np.inf))}


@hard
def step() -> Truth:
    x, grid = pm.Normal("x"), np.linspace(-8, 8, 40_000)
    pm.Potential("step", pt.switch(x > 3.5, 9.0, 0))
    return {"x": on_grid(grid, 9 * (grid > 3.5) - grid**2 / 2)}


@hard
def nan_region() -> Truth:
    x, grid = pm.Normal("x", initval=1.0), np.linspace(0, 8, 40_000)
    pm.Normal("y", pt.sqrt(x), 1, observed=0.2)
    return {"x": on_grid(grid, -(grid**2 + (np.sqrt(grid) - 0.2) ** 2) / 2)}


def _in_units(unit: float, centre: float) -> Truth:
    y, grid = NOISE[:20], np.linspace(-3, 3, 1000)
    mu, sigma = pm.Normal("mu", centre, 10 * unit), pm.HalfNormal("sigma", 2 * unit)
    pm.StudentT("y", nu=4, mu=mu, sigma=sigma, observed=centre + unit * y)
    sds = np.linspace(0.2, 3, 300)
    log_density = stats.t.logpdf(y, 4, grid[:, None, None], sds[:, None]).sum(-1)
    truth = on_grid(grid, log_density - grid[:, None] ** 2 / 200 - sds**2 / 8)
    return {"mu": lambda at: truth((at - centre) / unit)}


@hard
def units_of_a_millionth() -> Truth:
    return _in_units(1e-6, 0)


@hard
def units_of_a_billion() -> Truth:
    return _in_units(1e9, 0)


@hard
def offset_of_a_billion() -> Truth:
    return _in_units(1, 1e9)


@hard
def groups_in_billions() -> Truth:
    y, grid = 2 * NOISE[:15], np.linspace(1e-4, 10, 20_000)
    pm.Normal("y", pm.Normal("x", 0, pm.HalfNormal("tau", 2e9), shape=15), 1e9, observed=1e9 * y)
    truth = on_grid(grid, stats.norm.logpdf(y, 0, np.hypot(1, grid)[:, None]).sum(1) - grid**2 / 8)
    return {"tau": lambda at: truth(at / 1e9)}


@hard
def improper_sum() -> Truth:
    pm.StudentT("y", nu=4, mu=pm.Flat("a") + pm.Flat("b"), observed=NOISE[:20])
    return {}


@hard
def improper_product() -> Truth:
    pm.Normal("y", pm.Flat("a", initval=1.0) * pm.Flat("b", initval=1.0), observed=4 + NOISE[:20])
    return {}


@hard
def improper_separation() -> Truth:
    pm.Bernoulli("y", logit_p=pm.Flat("slope") * NOISE[:20], observed=NOISE[:20] > 0)
    return {}


@hard
def improper_log_scale() -> Truth:
    """A flat prior on the log of a group SD leaves a plateau towards 0, far below the peak."""
    effects = pt.exp(pm.Flat("log_tau")) * pm.Normal("z", shape=15)
    pm.Normal("y", effects, 1, observed=3 * NOISE[:15])
    return {}


@hard
def improper_slow_tail() -> Truth:
    pm.Potential("tail", -pt.log1p(pm.Flat("x") ** 2) / 2)
    return {}


def outcome(name: str, seed: int) -> tuple[str, float | str]:
    """Whether the reference is "right" or "wrong", with its distance; or "none", with the cause."""
    with pm.Model() as model:
        truth = HARD[name]()
    try:
        reference = cg.reference(model, seed=seed, progress=False)
    except cg.UndefinedError as error:
        return "none", str(error).partition(": ")[2]
    distance = 0.0 if truth else 1.0
    for variable, cdf in truth.items():
        marginal = reference[variable]
        levels = np.linspace(0.005, 0.995, 199).reshape(-1, *[1] * np.ndim(marginal.mean()))
        at = marginal.ppf(levels)
        ours = marginal.cdf(at).reshape(199, -1)[:, 0]
        distance = max(distance, abs(cdf(at.reshape(199, -1)[:, 0]) - ours).max())
    return (
        "wrong" if distance * np.sqrt(reference.certificate.effective_size) > WRONG else "right",
        distance,
    )


def main() -> None:
    seeds, total = range(int(sys.argv[1]) if sys.argv[1:] else 5), Counter[str]()
    heading("posterior", "right", "none", "wrong", "largest distance", "a cause")
    for name in sys.argv[2:] or HARD:
        found = [outcome(name, seed) for seed in seeds]
        counts = Counter(kind for kind, _ in found)
        total += counts
        distance = max((float(own) for kind, own in found if kind != "none"), default=np.nan)
        cause = next((own for kind, own in found if kind == "none"), "")
        row(name, counts["right"], counts["none"], counts["wrong"], f"{distance:.3f}", cause)
    row("all", total["right"], total["none"], total["wrong"], "", "")


if __name__ == "__main__":
    main()
