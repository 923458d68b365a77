"""Fit and predict_proba beside scikit-learn.

python benchmarks/speed_classifiers.py FOLDER (with sms_spam.csv)
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from measuring import DATA, heading, medians, outside_folder, process, row
from sklearn.datasets import load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import BernoulliNB, GaussianNB, MultinomialNB

import conjugauge as cg

PEERS = {
    "diagonal": GaussianNB,
    "shared": LinearDiscriminantAnalysis,
    "full": QuadraticDiscriminantAnalysis,
}
LARGE = ((1_000_000, 50, 5), (300_000, 120, 3))


def gaussians(rows: int, columns: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(rows)
    y, x = rng.integers(classes, size=rows), rng.standard_normal((rows, columns))
    x[:, 0] += y
    return x, y


def pair(covariance: str) -> list[Callable[[], Any]]:
    return [partial(cg.GaussianClassifier, covariance), PEERS[covariance]]


def speed(makers: list[Callable[[], Any]], x: Any, y: Any, repeats: int) -> list[str]:
    """scikit-learn's time over ours: to fit and predict, to fit, to predict, and for one row."""
    models = [make().fit(x, y) for make in makers]
    works = [lambda make=make: make().fit(x, y).predict_proba(x) for make in makers]
    works += [lambda make=make: make().fit(x, y) for make in makers]
    works += [partial(model.predict_proba, x) for model in models]
    times = medians(works, repeats) + medians(
        [partial(model.predict_proba, x[:1]) for model in models], 200
    )
    return [
        f"{1000 * times[0]:,.1f}",
        *(f"{b / a:.1f}x" for a, b in zip(times[::2], times[1::2], strict=True)),
    ]


def main() -> None:
    heading(
        "input", "model", "our ms", "fit and predict", "fit", "predict", "one row", "peak memory"
    )
    for shape in LARGE:
        x, y = gaussians(*shape)
        for covariance in PEERS:
            ours, theirs = (
                process(sys.executable, __file__, "--once", covariance, side, *shape)[1]
                for side in (0, 1)
            )
            row(
                "{:,} x {}, {} classes".format(*shape),
                covariance,
                *speed(pair(covariance), x, y, 2),
                f"{ours / theirs:.2f}",
            )
    iris = pd.read_csv(DATA / "iris.csv")
    small = {
        "iris, DataFrame": (iris.drop(columns="species"), iris["species"]),
        "wine, array": load_wine(return_X_y=True),
    }
    for name, (x, y) in small.items():
        for covariance in PEERS:
            row(name, covariance, *speed(pair(covariance), x, y, 200), "")
    messages = pd.read_csv(outside_folder() / "sms_spam.csv")
    for name, span in (("words", (1, 1)), ("words and pairs", (1, 2))):
        x = CountVectorizer(ngram_range=span).fit_transform(messages["text"])
        for kind, peer in (("bernoulli", BernoulliNB), ("multinomial", MultinomialNB)):
            row(
                f"sparse {name}",
                kind,
                *speed([partial(cg.NaiveBayes, kind), peer], x, messages["label"], 50),
                "",
            )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--once"]:
        features, labels = gaussians(*map(int, sys.argv[4:]))
        pair(sys.argv[2])[int(sys.argv[3])]().fit(features, labels).predict_proba(features)
    else:
        main()
