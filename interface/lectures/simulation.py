"""Bias, variance and consistency of estimators, by simulation and exactly."""

import numpy as np
import scipy

import conjugauge as cg
from conjugauge.lectures.outcome import Case, Line, claimed, derived
from conjugauge.lectures.sampled_models import SampledModels, new_axes, picture
from conjugauge.models.core.arrays import Array

TRUTH = 0.7
A, B = 2, 2
SIZES = (5, 15, 50, 150, 500)
REPEATS = 10_000
# The lecture writes each estimator as (heads + extra heads) / (tosses + extra tosses).
PSEUDO_COUNTS = {"ML": (0, 0), "MAP": (A - 1, A + B - 2), "posterior mean": (A, A + B)}


def _estimates(heads: Array, tosses: int) -> dict[str, Array]:
    """Each experiment is a group, so one fit serves them all."""
    posterior = cg.BetaBernoulli(A, B).fit(
        np.repeat([1, 0], len(heads)),
        weights=np.r_[heads, tosses - heads],
        by=np.tile(np.arange(len(heads)), 2),
    )
    values = (posterior.mle()["theta"], posterior.map()["theta"], posterior["theta"].mean())
    return dict(zip(PSEUDO_COUNTS, values, strict=True))


def _errors(heads: Array, tosses: int, chances: Array | None = None) -> dict[str, Array]:
    """The bias, variance and mean squared error of each estimator."""
    found = {}
    for name, estimates in _estimates(heads, tosses).items():
        bias = np.average(estimates - TRUTH, weights=chances)
        squared = np.average((estimates - TRUTH) ** 2, weights=chances)
        found[name] = np.array([bias, squared - bias**2, squared])
    return found


def _variance_bias(rng: np.random.Generator, size: int = 5) -> Line:
    prior = cg.NormalInverseGamma(mean=0, strength=1, shape=1, scale=1)

    def ml_variances(samples: Array) -> Array:
        groups = np.repeat(np.arange(len(samples)), size)
        return prior.fit(samples.ravel(), by=groups).mle()["sigma2"]

    # The estimate is a quadratic form in the sample, so its expectation is that form's trace.
    exact = ml_variances(np.eye(size)).sum()
    simulated = ml_variances(rng.standard_normal((REPEATS, size))).mean()
    quantity = f"mean ML variance of {size} standard normals"
    return derived(quantity, (size - 1) / size, exact, simulated)


def estimators(fits: SampledModels) -> Case:
    exact, simulated = [], []
    for tosses in SIZES:
        outcomes = np.arange(tosses + 1)
        exact.append(_errors(outcomes, tosses, scipy.stats.binom.pmf(outcomes, tosses, TRUTH)))
        simulated.append(_errors(fits.rng.binomial(tosses, TRUTH, REPEATS), tosses))

    lines, few = [], SIZES[0]
    for name, (extra_heads, extra_tosses) in PSEUDO_COUNTS.items():
        bias = (few * TRUTH + extra_heads) / (few + extra_tosses) - TRUTH
        variance = few * TRUTH * (1 - TRUTH) / (few + extra_tosses) ** 2
        squared = [errors[name][2] for errors in exact]
        lines += [
            derived(f"{name}: bias, n = {few}", bias, exact[0][name][0], simulated[0][name][0]),
            derived(
                f"{name}: variance, n = {few}", variance, exact[0][name][1], simulated[0][name][1]
            ),
            claimed(
                f"{name}: squared error, n = {SIZES[-1]}",
                "falls towards 0",
                (np.diff(squared) < 0).all() and squared[-1] < 1 / SIZES[-1],
                squared[-1],
                simulated[-1][name][2],
            ),
        ]
    lines.append(_variance_bias(fits.rng))

    pictures = []
    for place, measure in enumerate(("bias", "variance", "mean squared error")):
        ax = new_axes("tosses", measure)
        for number, name in enumerate(PSEUDO_COUNTS):
            ax.plot(SIZES, [errors[name][place] for errors in exact], f"C{number}-", label=name)
            ax.plot(SIZES, [errors[name][place] for errors in simulated], f"C{number}o")
        ax.set(xscale="log", yscale="log" if place else "linear")
        pictures.append(picture(ax, f"The {measure}: lines are exact, dots simulated."))
    setting = (
        f"A coin with theta = {TRUTH}, and a Beta({A}, {B}) prior. The closed form sums over every "
        f"outcome; the simulation repeats the experiment {REPEATS:,} times. The prior buys a "
        "smaller variance with bias, and all three estimators are consistent. ML is unbiased for a "
        "coin, but not in general: its variance of n normals averages (n - 1) / n of the truth."
    )
    return Case("Estimators", setting, lines, pictures=pictures, sampled_by="simulation")
