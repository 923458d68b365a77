"""Verdicts on everyday models, against their numerical references.

    python benchmarks/reference_verdicts.py [--runs N] [--seed N] [MODEL ...]

Each model gets one long NUTS run, which confirms the reference or shows NUTS to be biased there,
and then runs of 4 x 1,000 draws under nutpie's defaults. Each four of those get a fresh reference.
"""

import argparse
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import nutpie
import pymc as pm
from calibration import rate
from everyday_models import DEVELOPMENT
from held_out_models import HELD_OUT
from measuring import heading, row

import conjugauge as cg
from conjugauge.analysis.draws.health import mixing_doubts, variable_health
from conjugauge.analysis.draws.trace import divergences

type Draws = dict[str, np.ndarray]

LONG_DRAWS = 10_000
RUNS_PER_REFERENCE = 4


def sampler_for(model: pm.Model) -> Callable[[int, int], Any]:
    """It stores no Deterministics, which would give each planted fault away."""
    names = [rv.name for rv in model.free_RVs]
    if model.discrete_value_vars:
        return lambda draws, seed: pm.sample(
            draws, chains=4, cores=1, model=model, random_seed=seed, var_names=names, quiet=True
        )
    compiled = nutpie.compile_pymc_model(model, var_names=names)
    return lambda draws, seed: nutpie.sample(
        compiled, draws=draws, chains=4, cores=1, seed=seed, progress_bar=False, save_warmup=False
    )


def planted(
    draws: Draws, reference: Any, rng: np.random.Generator
) -> Iterator[tuple[str, str, Draws]]:
    """Each fault's name, the verdict that is counted, and the faulty draws."""
    smooth = [name for name, x in draws.items() if x.dtype.kind == "f"]

    def narrowed(names: list[str], factor: float) -> Draws:
        means = {name: reference[name].mean() for name in names}
        return draws | {name: means[name] + factor * (draws[name] - means[name]) for name in names}

    if reference.size >= 5:
        yield "every SD 5% too small, 5 or more parameters", "disagrees", narrowed(smooth, 0.95)
    name = str(rng.choice(smooth))
    if rng.random() < 0.5:
        yield "one variable 30% too narrow", "agrees", narrowed([name], 0.7)
    else:
        yield (
            "one variable 0.3 SD too high",
            "agrees",
            draws | {name: draws[name] + 0.3 * reference[name].std()},
        )


def study(
    model: pm.Model, runs: int, rng: np.random.Generator
) -> tuple[Any, dict[tuple[str, str], list[bool]]]:
    cells, sample = defaultdict(list), sampler_for(model)
    reference = cg.reference(model, seed=int(rng.integers(2**30)), progress=False)
    long = cg.check(sample(LONG_DRAWS, int(rng.integers(2**30))), reference, alpha=0.001)
    for run in range(runs):
        seed = int(rng.integers(2**30))
        if run and not run % RUNS_PER_REFERENCE:
            reference = cg.reference(model, seed=seed, progress=False)
        trace = sample(1000, seed)
        draws = {name: trace["posterior"][name].to_numpy() for name in reference.variables}
        result = cg.check(trace, reference)
        cells["all runs", "disagrees"].append(result.verdict == "disagrees")
        if not mixing_doubts(variable_health(draws, reference.variables), divergences(trace)[1]):
            cells["healthy runs", "agrees"].append(result.verdict == "agrees")
        for fault, counted, faulty in planted(draws, reference, rng):
            cells[fault, counted].append(cg.check(faulty, reference).verdict == counted)
    return long, cells


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("models", nargs="*")
    parser.add_argument("--runs", type=int, default=16)
    parser.add_argument("--seed", type=int, default=2027)
    options, models, total = parser.parse_args(), DEVELOPMENT | HELD_OUT, defaultdict(list)
    warnings.simplefilter("ignore")
    heading(
        "model",
        "long run",
        "disagrees",
        "healthy runs that agree",
        "SD 5% caught",
        "large faults that agree",
        "the long run's reason",
    )
    for name in options.models or models:
        with pm.Model() as model:
            models[name]()
        try:
            long, cells = study(
                model, options.runs, np.random.default_rng([options.seed, *name.encode()])
            )
        except cg.UndefinedError as error:
            row(name, str(error))
            continue
        groups = [
            [own for (case, _), found in cells.items() if word in case for own in found]
            for word in ("all runs", "healthy", "5%", "one variable")
        ]
        counts = (f"{sum(own)} of {len(own)}" for own in groups)
        row(name, long.verdict, *counts, "" if long.verdict == "agrees" else long.reason)
        for (case, counted), found in cells.items():
            # Where the long run is rejected, so may the others rightly be.
            if long.verdict != "disagrees" or "one variable" in case:
                total[case, counted] += found
    heading("case", "verdict", "rate (95% interval)", "runs")
    for cell, found in total.items():
        row(*cell, rate(found))


if __name__ == "__main__":
    main()
