"""Least bulk ESS per second beside plain PyMC, cost against rows, and the speed of the check.

python benchmarks/speed_mcmc.py [memory] [first] [rows] [check]
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from functools import partial
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import plain_pymc
from measuring import heading, medians, row, timed
from quality_tables import table

import conjugauge as cg

# For each kind of column: the table of an earlier use, and then the tables that are timed.
TABLES = {
    "diagonal": ("iris", "auto", "olive", "cells"),
    "shared": ("iris", "auto", "pima"),
    "full": ("iris", "auto", "pima"),
    "bernoulli": ("biopsy", "digits"),
    "categorical": ("crabs", "juice"),
    "multinomial": ("biopsy", "digits"),
    "poisson": ("biopsy", "digits"),
}
MOST_ROWS = 500


def least_ess(trace: Any) -> float:
    return min(
        float(x.min()) for x in az.ess(trace["posterior"].to_dataset(), method="bulk").values()
    )


def case(kind: str, name: str) -> tuple[Any, Any]:
    x, y = (part[:: len(part) // MOST_ROWS + 1] for part in table(name))
    x = x.loc[:, x.nunique() > 1]
    if kind == "categorical":
        return x.apply(lambda own: pd.qcut(own, 4, duplicates="drop").astype(str)).iloc[:, :6], y
    if kind in ("bernoulli", "multinomial", "poisson"):
        counts = x.to_numpy(int)[:, :20]
        return (1 * (counts > np.median(counts)) if kind == "bernoulli" else counts), y
    return x.to_numpy(float), y


def first_call(side: str, kind: str, name: str) -> None:
    """It runs in a fresh process. Imports and loading the table are left out."""
    import nutpie  # noqa: F401

    (x, y), sample = case(kind, name), cg.sample
    ours = cg.GaussianClassifier if kind in ("diagonal", "shared", "full") else cg.NaiveBayes
    seconds, trace = timed(
        lambda: (
            sample(ours(kind).fit(x, y), seed=1, progress=False)
            if side == "ours"
            else plain_pymc.sample(getattr(plain_pymc, kind)(x, y))
        )
    )
    print(json.dumps([seconds, least_ess(trace), f"{len(y)} x {x.shape[1]}, {len(set(y))}"]))


def against_plain_pymc() -> None:
    heading(
        "model",
        "table",
        "rows x columns, classes",
        "plain s",
        "plain ESS",
        "our s",
        "our ESS",
        "ratio",
    )
    with tempfile.TemporaryDirectory() as scratch:

        def run(side: str, kind: str, name: str) -> list[Any]:
            cache = f"{scratch}/{side}"
            caches = {"PYTENSOR_FLAGS": f"base_compiledir={cache}", "NUMBA_CACHE_DIR": cache}
            command = [sys.executable, __file__, "--first-call", side, kind, name]
            return json.loads(subprocess.check_output(command, env=os.environ | caches))

        for kind, (earlier, *names) in TABLES.items():
            for name in (earlier, *names):
                (theirs, their_ess, shape), (ours, ess, _) = (
                    run(side, kind, name) for side in ("plain", "ours")
                )
                ratio = f"{ess / ours / (their_ess / theirs):,.1f}x"
                shown = f"{name} (earlier use)" if name == earlier else name
                row(kind, shown, shape, theirs, their_ess, ours, ess, ratio)


def against_rows() -> None:
    heading("model", "1e3 rows, s", "1e7 rows, s", "ratio", "verdicts")
    rng = np.random.default_rng(5)
    mixing = rng.normal(size=(10, 10))
    for name, make, binary in (
        ("Bernoulli", cg.NaiveBayes, True),
        ("diagonal", partial(cg.GaussianClassifier, "diagonal"), False),
        ("full", cg.GaussianClassifier, False),
    ):
        models = [make(), make()]
        for model, sizes in zip(models, ([1000], [10**6] * 10), strict=True):
            for size in sizes:
                y = rng.integers(3, size=size)
                x = rng.standard_normal((size, 10)) @ mixing + y[:, None]
                model.partial_fit(x > 2 if binary else x, y)
        few, many = medians(
            [partial(cg.sample, model, seed=1, progress=False) for model in models], 5
        )
        row(
            name,
            few,
            many,
            many / few,
            ", ".join(cg.verify(m, seed=1, progress=False).verdict for m in models),
        )


def check_against_summary() -> None:
    heading("about 600 parameters", "check, s", "az.summary, s", "ratio")
    rng = np.random.default_rng(6)
    y = rng.integers(2, size=2000)
    for name, x in (
        ("Bernoulli", rng.random((2000, 300)) < rng.beta(1, 9, 300)),
        ("Gaussian", rng.normal(size=(2000, 150))),
    ):
        model = cg.NaiveBayes().fit(x, y)
        trace = cg.sample(model, seed=1, progress=False)
        ours, theirs = medians([partial(cg.check, trace, model), partial(az.summary, trace)], 3)
        row(name, ours, theirs, ours / theirs)


def memory_over_calls() -> None:
    heading("verify calls, each on a new shape", "peak GB")
    rng = np.random.default_rng(7)
    shapes = rng.permutation([(k, p) for k in range(2, 7) for p in range(2, 42)])
    for calls, (classes, columns) in enumerate(shapes, 1):
        y = np.arange(40 * classes) % classes
        model = cg.GaussianClassifier("diagonal").fit(rng.normal(size=(len(y), columns)), y)
        cg.verify(model, seed=calls, progress=False)
        if calls == 1 or not calls % 50:
            row(calls, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9)


if __name__ == "__main__":
    parts = {
        "memory": memory_over_calls,
        "first": against_plain_pymc,
        "rows": against_rows,
        "check": check_against_summary,
    }
    if sys.argv[1:2] == ["--first-call"]:
        first_call(*sys.argv[2:])
    else:
        for part in sys.argv[1:] or parts:
            parts[part]()
