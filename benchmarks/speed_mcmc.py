"""Least bulk ESS per second beside plain PyMC, cost against rows, and the speed of the check.

python benchmarks/speed_mcmc.py FOLDER (with sms_spam.csv)
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import plain_pymc
from measuring import DATA, heading, medians, outside_folder, row, timed
from quality_tables import table
from sklearn.feature_extraction.text import CountVectorizer

import conjugauge as cg

FIRST_CALL = (
    "import sys, time, conjugauge as cg, nutpie, pymc; model, sample = cg.load(sys.argv[1]), "
    "cg.sample;"
    "start = time.perf_counter(); sample(model, seed=1, progress=False); "
    "print(time.perf_counter() - start)"
)


def least_ess(trace: Any) -> float:
    return min(
        float(x.min()) for x in az.ess(trace["posterior"].to_dataset(), method="bulk").values()
    )


def cases(folder: Path) -> Iterator[tuple[str, Any, Any, Any, Callable[..., Any]]]:
    x = pd.read_csv(DATA / "penguins.csv")
    yield (
        "Naive Bayes, penguins",
        cg.NaiveBayes(),
        x.drop(columns="species"),
        x["species"],
        lambda *_: plain_pymc.penguins(x),
    )
    messages = pd.read_csv(folder / "sms_spam.csv")[:2000]
    words = CountVectorizer(binary=True, max_features=300).fit_transform(messages["text"]).toarray()
    yield (
        "Bernoulli, 2,000 messages x 300 words",
        cg.NaiveBayes(),
        words,
        messages["label"],
        plain_pymc.bernoulli,
    )
    pixels, digit = table("digits")
    inked = 1 * (pixels.loc[:, (pixels > 0).any()] > 0).to_numpy()
    yield (
        f"Bernoulli, 1,797 digits x {inked.shape[1]} pixels",
        cg.NaiveBayes(),
        inked,
        digit,
        plain_pymc.bernoulli,
    )
    colleges, private = table("college")
    for name, (own, y) in {
        "wine, 178 x 13": table("wine"),
        "colleges, 400 x 17": (colleges[:400], private[:400]),
    }.items():
        for covariance in ("diagonal", "full"):
            yield (
                f"{covariance}, {name}",
                cg.GaussianClassifier(covariance),
                own,
                y,
                getattr(plain_pymc, covariance),
            )


def first_call(saved: Path, **environment: str) -> float:
    command = [sys.executable, "-c", FIRST_CALL, str(saved)]
    return float(
        subprocess.run(
            command, capture_output=True, check=True, env=os.environ | environment
        ).stdout
    )


def against_plain_pymc(folder: Path) -> None:
    heading(
        "model",
        "plain s",
        "plain ESS",
        "our s",
        "our ESS",
        "ESS/s ratio",
        "first call",
        "cold cache",
    )
    for name, estimator, x, y, plain in cases(folder):
        plain_pymc.sample(plain(x, y), draws=5, tune=5)
        plain_seconds, plain_trace = timed(lambda: plain_pymc.sample(plain(x, y)))  # noqa: B023
        # Other data of the same shape compile the model.
        cg.sample(estimator.fit(x, y, 1 + np.arange(len(y)) % 2), draws=5, progress=False)
        seconds, trace = timed(lambda: cg.sample(estimator.fit(x, y), seed=1, progress=False))  # noqa: B023
        with tempfile.TemporaryDirectory() as scratch:
            saved = cg.save(estimator, Path(scratch) / "model.json")
            first, cold = (
                first_call(saved),
                first_call(saved, PYTENSOR_FLAGS=f"base_compiledir={scratch}"),
            )
        ours, theirs = least_ess(trace), least_ess(plain_trace)
        ratios = (
            f"{ours / own / (theirs / plain_seconds):,.1f}x" for own in (seconds, first, cold)
        )
        row(name, plain_seconds, theirs, seconds, ours, *ratios)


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


if __name__ == "__main__":
    against_plain_pymc(outside_folder())
    against_rows()
    check_against_summary()
