"""False alarms and power of the check, on real sampler output of 4 x 1,000 draws.

    python benchmarks/calibration.py [--seed N] [--scale X]

Each run has fresh data. The check's constants were set with --seed 1; the docs report the default.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import calibration_models as models
import numpy as np
from scipy import stats
from tqdm import tqdm

import conjugauge as cg
from conjugauge.analysis.sampling.blocks import Plan
from conjugauge.analysis.sampling.nuts import in_turn

SMOOTH = [family for family in models.FAMILIES if family != "coin"]
# Sampler, parameters, families and runs of each family.
PLAN = [
    ("nutpie", 1, models.ONE_PARAMETER, 300),
    ("nutpie", 2, ("multinomial", "variance", "wishart", "regression"), 75),
    ("nutpie", 20, SMOOTH, 75),
    ("nutpie", 1000, SMOOTH, 12),
    ("pymc", 1, models.ONE_PARAMETER, 15),
    ("pymc", 20, SMOOTH, 4),
    ("pymc", 1000, ("beta", "variance"), 2),
    ("metropolis", 1, (*models.ONE_PARAMETER, "coin"), 25),
    ("metropolis", 20, tuple(models.FAMILIES), 3),
    ("slice", 1, models.ONE_PARAMETER, 15),
    ("slice", 20, ("beta", "variance"), 2),
    ("one-step", 1, models.ONE_PARAMETER, 100),
    ("one-step", 20, SMOOTH, 25),
    ("one-step", 1000, SMOOTH, 3),
]
NUTS = ("nutpie", "pymc")
RULES = (
    "R-hat above 1.01",
    "mean or SD off by 0.25 SD",
    "KS, every tenth draw, at 0.001",
    "KS, all draws, at 0.01",
)


def one_step(exact: Any, seed: int) -> models.Draws:
    """A correct but very slow sampler: nutpie with one short leapfrog step for each draw."""
    plan = Plan.of(exact)

    def coordinates() -> Iterator[models.Draws]:
        slow = {"tune": 1500, "chains": 4, "maxdepth": 1, "target_accept": 0.97}
        runs = (
            slow | {"model": block.compiled(), "seed": seed + number}
            for number, block in enumerate(plan.blocks)
        )
        for block, (points, _) in zip(plan.blocks, in_turn(runs, 1000), strict=True):
            yield block.split(points.reshape(4000, -1))

    values = plan.constrain(plan.gather(coordinates()))
    return {name: x.reshape(4, 1000, *x.shape[1:]) for name, x in values.items()}


def other_rules(draws: models.Draws, exact: Any, result: Any) -> dict[str, bool]:
    """For one parameter, whether each of the usual rules raises an alarm."""
    [(name, values)] = draws.items()
    first = values.reshape(4000, -1)
    levels, row = exact[name].cdf(values).reshape(4000, -1)[:, 0], result.table.iloc[0]
    error = max(
        abs(first[:, 0].mean() - row["exact_mean"]), abs(first[:, 0].std() - row["exact_sd"])
    )
    thinned, whole = (stats.kstest(own, "uniform").pvalue for own in (levels[::10], levels))
    return dict(
        zip(
            RULES,
            (row["r_hat"] > 1.01, error > 0.25 * row["exact_sd"], thinned < 0.001, whole < 0.01),
            strict=True,
        )
    )


def one_run(
    sampler: str, parameters: int, family: str, rng: np.random.Generator
) -> Iterator[tuple[tuple[str, ...], bool]]:
    exact, seed = models.posterior(family, parameters, rng), int(rng.integers(2**30))
    if sampler == "one-step":
        trace: Any = one_step(exact, seed)
        draws = trace
    else:
        trace = cg.sample(exact, sampler, seed=seed, progress=False)
        draws = {name: trace["posterior"][name].to_numpy() for name in exact.variables}
    size = "2 to 5" if parameters == 2 else f"{parameters:,}"
    results = {"correct": cg.check(trace, exact)}
    yield (
        ("all correct runs, pooled", "", "", "disagrees"),
        results["correct"].verdict == "disagrees",
    )
    for verdict in ("disagrees", "agrees"):
        yield ("correct", sampler, size, verdict), results["correct"].verdict == verdict
    if family == "coin":
        return
    above = (
        models.shifted(draws, exact, 0.26)
        if rng.random() < 0.5
        else models.narrowed(draws, exact, 0.74)
    )
    yield (
        ("error above the tolerance", "NUTS" if sampler in NUTS else "slow", "all", "agrees"),
        cg.check(above, exact).verdict == "agrees",
    )
    if sampler not in NUTS:
        return
    faulty = {
        "every SD 5% too small": models.narrowed(draws, exact, 0.95),
        "one mean off by 0.13 SD": models.shifted(draws, exact, 0.13),
    }
    for fault, own in faulty.items():
        results[fault] = cg.check(own, exact)
        yield (fault, "NUTS", size, "disagrees"), results[fault].verdict == "disagrees"
    for case, own in ({"correct": draws} | faulty).items() if parameters == 1 else ():
        for rule, alarm in other_rules(own, exact, results[case]).items():
            yield (f"other rules: {case}", "NUTS", size, rule), alarm


def procedure_runs(count: int, rng: np.random.Generator) -> Iterator[tuple[tuple[str, ...], bool]]:
    """Shuffled means at 50 rows, and `verify` when it starts with too few draws to decide."""
    for _ in tqdm(range(count), "verify", leave=False):
        exact, seed = (
            cg.NormalInverseGamma(0, 1, 2, 2).fit(rng.normal(size=50)),
            int(rng.integers(2**30)),
        )
        trace = cg.sample(exact, seed=seed, progress=False)["posterior"]
        shuffled = models.shuffled({name: trace[name].to_numpy() for name in exact.variables}, rng)
        yield (
            ("mu shuffled against sigma2", "nutpie", "2", "disagrees"),
            cg.check(shuffled, exact).verdict == "disagrees",
        )
        for first in (100, 1000):
            exact = models.posterior(rng.choice(SMOOTH), rng.choice([1, 20]), rng)
            verdict = cg.verify(exact, draws=first, seed=seed, progress=False).verdict
            for own in ("disagrees", "agrees"):
                yield (f"verify, from {first:,} draws", "nutpie", "1 to 20", own), verdict == own


def rate(outcomes: list[bool]) -> str:
    count = int(np.sum(outcomes))
    low, high = stats.binomtest(count, len(outcomes)).proportion_ci()
    return f"{count / len(outcomes):.1%} ({low:.1%} to {high:.1%}) | {len(outcomes):,}"


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of runs")
    parser.add_argument("--samplers", nargs="+")
    options = parser.parse_args()
    rng, cells = np.random.default_rng(options.seed), defaultdict(list)
    for sampler, parameters, families, runs in PLAN:
        jobs = [family for family in families for _ in range(max(round(runs * options.scale), 1))]
        if options.samplers is None or sampler in options.samplers:
            for family in tqdm(jobs, f"{sampler}, {parameters}", leave=False):
                for cell, outcome in one_run(sampler, parameters, family, rng):
                    cells[cell].append(outcome)
    if options.samplers is None or "verify" in options.samplers:
        for cell, outcome in procedure_runs(round(400 * options.scale), rng):
            cells[cell].append(outcome)
    print(
        "| case | sampler | parameters | outcome | rate (95% interval) | runs |\n"
        + "|---" * 6
        + "|"
    )
    for cell in sorted(cells, key=lambda cell: cell[0]):
        print(f"| {' | '.join(cell)} | {rate(cells[cell])} |")


if __name__ == "__main__":
    main()
