"""False alarms and power when one NUTS run is checked against another.

    python benchmarks/trusted_draws.py [--pairs N] [--seed N]

Each checked run meets one fresh trusted run of each length.
"""

import argparse
import warnings
from collections import defaultdict

import numpy as np
import pymc as pm
from calibration import rate
from everyday_models import DEVELOPMENT
from measuring import heading, row
from reference_verdicts import planted, sampler_for

import conjugauge as cg

MODELS = ("linear", "logistic", "negative_binomial", "robust", "binomial_mixed", "censored_weibull")
CHECKED_DRAWS, TRUSTED_DRAWS = 1000, (4000, 1000, 500)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--pairs", type=int, default=50)
    parser.add_argument("--seed", type=int, default=2027)
    options, cells = parser.parse_args(), defaultdict(list)
    rng = np.random.default_rng(options.seed)
    warnings.simplefilter("ignore")
    for name in MODELS:
        with pm.Model() as model:
            DEVELOPMENT[name]()
        sample, names = sampler_for(model), [rv.name for rv in model.free_RVs]
        for _ in range(options.pairs):
            trace = sample(CHECKED_DRAWS, int(rng.integers(2**30)))
            draws = {name: trace["posterior"][name].to_numpy() for name in names}
            for length in TRUSTED_DRAWS:
                try:
                    reference = cg.reference(sample(length, int(rng.integers(2**30))))
                except cg.UndefinedError:
                    reference = None
                cells["the trusted run", "is refused", length].append(reference is None)
                if reference is None:
                    continue
                verdict = cg.check(trace, reference).verdict
                for counted in ("disagrees", "agrees"):
                    cells["correct", counted, length].append(verdict == counted)
                for fault, counted, faulty in planted(draws, reference, rng):
                    verdict = cg.check(faulty, reference).verdict
                    for outcome in {counted, "disagrees"}:
                        cells[fault, outcome, length].append(verdict == outcome)
    heading("case", "outcome", "trusted draws in a chain", "rate (95% interval)", "runs")
    for cell in sorted(cells):
        row(*cell, rate(cells[cell]))


if __name__ == "__main__":
    main()
