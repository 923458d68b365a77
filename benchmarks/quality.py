"""Cross-validated log loss and accuracy against scikit-learn, with default settings.

python benchmarks/quality.py [FOLDER with khan.csv and sms_spam.csv]
"""

import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from quality_tables import DEVELOPMENT, HELD_OUT, tables
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.naive_bayes import BernoulliNB, GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline

import conjugauge as cg

REPEATS = 3
PAIRS: dict[str, tuple[Callable[[], Any], Callable[[], Any]]] = {
    "diagonal": (lambda: cg.GaussianClassifier("diagonal"), GaussianNB),
    # With its default tol, scikit-learn refuses every table that has a column of small values.
    "full": (
        cg.GaussianClassifier,
        lambda: QuadraticDiscriminantAnalysis(solver="eigen", shrinkage="auto", tol=1e-15),
    ),
}


def scores(model: Any, x: Any, y: pd.Series) -> tuple[float, float]:
    """Log loss and accuracy, as means over repeats of 5-fold cross-validation."""
    found = []
    for repeat in range(REPEATS):
        folds = StratifiedKFold(5, shuffle=True, random_state=repeat + 1)
        proba = cross_val_predict(model, x, y, cv=folds, method="predict_proba")
        found.append((log_loss(y, proba), np.mean(np.unique(y)[proba.argmax(1)] == y)))
    loss, accuracy = np.mean(found, axis=0)
    return loss, accuracy


def row(name: str, ours: tuple[float, float], theirs: tuple[float, float]) -> str:
    return (
        f"| {name} | {ours[0]:.3f} | {theirs[0]:.3f} | {ours[0] / theirs[0]:.2f} | "
        f"{ours[1]:.3f} | {theirs[1]:.3f} |"
    )


def heading(title: str) -> None:
    print(
        f"\n| {title} | log loss | scikit-learn | ratio | accuracy | scikit-learn |\n"
        + "|---" * 6
        + "|"
    )


def gaussian(covariance: str, names: tuple[str, ...], title: str, folder: Path | None) -> None:
    heading(f"{covariance}, {title}")
    found = []
    for name, x, y in tables(names, folder):
        try:
            found.append([scores(model(), x, y) for model in PAIRS[covariance]])
            print(row(name, *found[-1]))
        except (cg.LimitError, np.linalg.LinAlgError) as error:
            side = "conjugauge" if isinstance(error, cg.LimitError) else "scikit-learn"
            print(f"| {name} | {side} refuses | | | | |")
    print(row("geometric mean", *np.exp(np.log(found).mean(0))))


def text(folder: Path) -> None:
    # A repeated message would leak from training to test.
    messages = pd.read_csv(folder / "sms_spam.csv").drop_duplicates()
    heading("sms_spam")
    for kind, peer in (("bernoulli", BernoulliNB()), ("multinomial", MultinomialNB())):
        ours = scores(cg.NaiveBayes(kind), messages[["text"]], messages["label"])
        print(
            row(
                kind,
                ours,
                scores(make_pipeline(CountVectorizer(), peer), messages["text"], messages["label"]),
            )
        )


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The least populated class")
    extra = Path(sys.argv[1]) if sys.argv[1:] else None
    for model_name in PAIRS:
        gaussian(model_name, DEVELOPMENT, "development", extra)
        gaussian(model_name, HELD_OUT, "held out", extra)
    if extra is not None:
        text(extra)
