"""Time recognition against sampling, and calibrate the conditional check on nutpie's draws.

Run with `uv run python benchmarks/recognition.py`. It prints the tables of docs/own-models.md.
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
import nutpie
import pymc as pm
from scipy import stats

import conjugauge as cg
from conjugauge.analysis.references.conjugate import recognise
from conjugauge.models.core.arrays import Array

type Draws = dict[str, Array]

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def grouped_rates(size: int) -> None:
    successes = np.random.default_rng(0).binomial(40, 0.3, size)
    pm.Binomial("y", 40, pm.Beta("theta", 1, 1, shape=size), observed=successes)


def hierarchical_means(size: int) -> None:
    y = np.random.default_rng(0).normal(0, 3, size - 2)
    theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 5), shape=size - 2)
    pm.Normal("y", theta, 1, observed=y)


def regression(size: int, conjugate_prior: bool = True) -> None:
    rng = np.random.default_rng(0)
    rows = 30 + size // 4
    design = (rng.normal(size=(rows, size - 1)) + rng.normal(size=(rows, 1)) / 4) / np.sqrt(size)
    y = design @ rng.normal(size=size - 1) + rng.normal(size=rows)
    sd = pm.InverseGamma("sigma2", 3, 2) ** 0.5
    beta = pm.Normal("beta", 0, sd if conjugate_prior else 1, shape=size - 1)
    pm.Normal("y", design @ beta, sd, observed=y)


def eight_schools() -> None:
    theta = pm.Normal("mu", 0, 5) + pm.HalfCauchy("tau", 5) * pm.Normal("z", shape=8)
    pm.Normal("y", theta, ERRORS, observed=EFFECTS)


def beta_binomial() -> None:
    rng = np.random.default_rng(0)
    mean, strength = pm.Uniform("mean"), pm.Exponential("strength", 0.1)
    theta = pm.Beta("theta", mean * strength, (1 - mean) * strength, shape=12)
    pm.Binomial("y", 30, theta, observed=rng.binomial(30, rng.beta(3, 5, 12)))


def build(fill: Callable[..., None], *arguments: object) -> pm.Model:
    with pm.Model() as model:
        fill(*arguments)
    return model


def sample(compiled: object, seed: int) -> Draws:
    trace = nutpie.sample(
        compiled, draws=1000, chains=4, cores=1, seed=seed, progress_bar=False, save_warmup=False
    )
    return {str(name): values.to_numpy() for name, values in trace["posterior"].items()}


def timings() -> None:
    print("| model | parameters | scope | recognition | sampling, with compilation | check |")
    print("|---|---|---|---|---|---|")
    for name, fill in {
        "rates by group": grouped_rates,
        "hierarchical means": hierarchical_means,
        "regression, unknown noise": regression,
    }.items():
        for size in 10, 1000:
            model, marks = build(fill, size), [time.perf_counter()]
            reference = recognise(model)
            marks.append(time.perf_counter())
            draws = sample(nutpie.compile_pymc_model(model), seed=1)
            marks.append(time.perf_counter())
            cg.check(draws, reference)
            marks.append(time.perf_counter())
            seconds = " | ".join(f"{gap:.2f} s" for gap in np.diff(marks))
            print(f"| {name} | {size:,} | {reference.scope} | {seconds} |", flush=True)


def stretched(draws: Draws, name: str) -> Draws:
    """On a line, so that no draw leaves its support and gives the fault away."""
    forward, back = SCALES[name]
    line = forward(draws[name])
    centre = line.mean(axis=(0, 1))
    return draws | {name: back(centre + 1.1 * (line - centre))}


def shifted(draws: Draws, name: str) -> Draws:
    forward, back = SCALES[name]
    line = forward(draws[name]).reshape(4, 1000, -1).copy()
    line[..., 0] += 0.15 * line[..., 0].std()
    return draws | {name: back(line.reshape(draws[name].shape))}


def out_of_step(draws: Draws, name: str) -> Draws:
    """The right marginal, but paired with another chain's draws of the other variables."""
    return draws | {name: np.roll(draws[name], 1, axis=0)}


SCALES = {
    "z": (np.asarray, np.asarray),
    "theta": (stats.logistic.ppf, stats.logistic.cdf),
    "sigma2": (np.log, np.exp),
}
FAULTS = {
    "SD 10% too large": stretched,
    "one element 0.15 SD high": shifted,
    "taken from another chain": out_of_step,
}


def rate(hits: int, runs: int) -> str:
    low, high = stats.binomtest(hits, runs).proportion_ci()
    return f"{hits}/{runs} ({low:.1%} to {high:.1%})"


def calibration(runs: int, faulty_runs: int) -> None:
    print(f"| model (faulty variable) | false alarms | agrees | {' | '.join(FAULTS)} |")
    print("|---" * (3 + len(FAULTS)) + "|")
    for name, model, variable in (
        ("eight schools, non-centred", build(eight_schools), "z"),
        ("hierarchical beta-binomial", build(beta_binomial), "theta"),
        ("regression, independent priors", build(regression, 6, False), "sigma2"),
    ):
        reference, compiled = recognise(model), nutpie.compile_pymc_model(model)
        verdicts, caught = [], dict.fromkeys(FAULTS, 0)
        for seed in range(1, runs + 1):
            draws = sample(compiled, seed)
            verdicts.append(cg.check(draws, reference).verdict)
            for fault, plant in FAULTS.items() if seed <= faulty_runs else ():
                caught[fault] += cg.check(plant(draws, variable), reference).verdict == "disagrees"
        cells = [rate(verdicts.count(verdict), runs) for verdict in ("disagrees", "agrees")]
        cells += [rate(hits, min(runs, faulty_runs)) for hits in caught.values()]
        print(f"| {name} (`{variable}`) | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200, help="seeds for each model")
    parser.add_argument("--faulty-runs", type=int, default=40, help="seeds with planted faults")
    parser.add_argument("--only", choices=["timings", "calibration"])
    options = parser.parse_args()
    if options.only != "calibration":
        timings()
        print()
    if options.only != "timings":
        calibration(options.runs, options.faulty_runs)
