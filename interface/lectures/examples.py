"""The data of the cases, and every model that is sampled, each under an explicit prior.

The lectures give no data sets beyond coin tosses, so the others are made up or simulated.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

import conjugauge as cg
from conjugauge.models.core.arrays import Array

HHH = [1, 1, 1]
HHTH = [1, 1, 0, 1]
CELLS = ["11", "12", "21", "22"]
SHAPES = {"bell": (5, 5), "U": (0.5, 0.5), "skewed": (2, 8)}
TOSSES = (10, 100, 10_000)
SHARE_OF_HEADS = 0.7
WORD_COUNTS = np.array([[3, 0, 1, 2], [1, 1, 0, 4], [5, 0, 0, 2]])
EVENTS = np.array([3, 5, 2, 4, 6])
READINGS = np.array([4.1, 5.3, 3.8, 6.0, 4.9, 5.5])
COVARIANCES = ("full", "shared", "diagonal")
GENES = 10_000
SAMPLED_GENES = 3

MESSAGES = pd.DataFrame(
    [
        [1, 1, 0, "spam"],
        [1, 0, 0, "spam"],
        [1, 1, 0, "spam"],
        [0, 1, 0, "spam"],
        [0, 0, 1, "ham"],
        [1, 0, 1, "ham"],
        [0, 0, 1, "ham"],
        [0, 0, 0, "ham"],
        [0, 1, 1, "ham"],
        [0, 0, 0, "ham"],
    ],
    columns=["free", "prize", "meeting", "label"],
)


@dataclass(frozen=True)
class Sample:
    x: Array
    y: Array


def heights() -> Sample:
    centimetres = np.random.default_rng(1).normal(np.repeat([163, 177], 20), 7)
    return Sample(centimetres[:, None], np.repeat(["female", "male"], 20))


def clouds(size: int = 30, seed: int = 2) -> Sample:
    """Three classes in the plane, each with a covariance of its own."""
    rng = np.random.default_rng(seed)
    means = np.array([(0, 0), (3, 0.5), (1, 3)])
    covariances = np.array([[[1, 0.7], [0.7, 1]], [[0.5, -0.4], [-0.4, 1.5]], [[2, 0], [0, 0.4]]])
    pairs = zip(means, covariances, strict=True)
    points = [rng.multivariate_normal(*pair, size, method="cholesky") for pair in pairs]
    return Sample(np.vstack(points), np.repeat(["A", "B", "C"], size))


def tumours(size: int = 4, seed: int = 3) -> Sample:
    """One gene in twenty differs between the two classes, by one SD."""
    second = np.repeat([0, 1], size)
    shift = np.outer(second, np.arange(GENES) % 20 == 0)
    return Sample(np.random.default_rng(seed).normal(shift), np.array(["A", "B"])[second])


def drug_responses() -> Sample:
    rng = np.random.default_rng(4)
    x = np.column_stack([np.ones(15), rng.normal(size=15)])
    return Sample(x, rng.normal(x @ [2, 1.5], 0.8))


def gene_classifier(genes: int) -> Any:
    sample, prior = tumours(), cg.NormalInverseGamma(mean=0, strength=1, shape=10, scale=10)
    model = cg.GaussianClassifier("diagonal", prior=prior, class_prior=[0.5, 0.5])
    return model.fit(sample.x[:, :genes], sample.y)


def fitted_models() -> dict[str, Any]:
    """Models of one shape share compiled code, so sizes repeat wherever a case allows."""
    return _coins() | _families() | _classifiers()


def _coins() -> dict[str, Any]:
    shares = np.array([SHARE_OF_HEADS, 1 - SHARE_OF_HEADS])
    doubter = cg.BetaBernoulli(2, 8)
    return {
        "fine": cg.BetaBernoulli(1, 1).fit([1, 0], weights=[1, 7]),
        "HHH, Beta(2, 2)": cg.BetaBernoulli(2, 2).fit(HHH),
        "HHH, uniform": cg.BetaBernoulli(1, 1).fit(HHH),
        "HHTH, point mass": cg.DiscreteCoin({0.5: 1}).fit(HHTH),
        "HHTH, two points": cg.DiscreteCoin({0.5: 27 / 43, 0.75: 16 / 43}).fit(HHTH),
        "HHTH, uniform": cg.BetaBernoulli(1, 1).fit(HHTH),
        "uniform prior": cg.BetaBernoulli(1, 1).fit([]),
        **{f"{name} prior": cg.BetaBernoulli(*ab).fit([]) for name, ab in SHAPES.items()},
        **{f"{n:,} tosses": doubter.fit([1, 0], weights=(n * shares).round()) for n in TOSSES},
    }


def _families() -> dict[str, Any]:
    points, drug = clouds(), drug_responses()
    return {
        "joint table": cg.DirichletCategorical(1).fit(CELLS, weights=[39, 9, 29, 19]),
        "word counts": cg.DirichletMultinomial(1).fit(WORD_COUNTS),
        "event counts": cg.GammaPoisson(shape=2, rate=1).fit(EVENTS),
        "known noise": cg.NormalKnownVariance(mean=0, sd=10, noise_sd=1).fit(READINGS),
        "unknown noise": cg.NormalInverseGamma(mean=0, strength=0.1, shape=2, scale=1).fit(
            READINGS
        ),
        "bivariate normal": _matrix_prior().fit(points.x[points.y == "A"]),
        "drug response": cg.LinearRegression(0, precision=0.1, shape=2, scale=1).fit(
            drug.x, drug.y
        ),
    }


def _matrix_prior() -> Any:
    return cg.NormalInverseWishart(mean=0, strength=0.1, dof=4, scale=1)


def _classifiers() -> dict[str, Any]:
    people, points, even = heights(), clouds(), [0.5, 0.5]
    height_prior = cg.NormalInverseGamma(mean=170, strength=0.1, shape=2, scale=50)
    known = cg.NormalKnownVariance(mean=1, sd=10, noise_sd=1)
    spam = cg.NaiveBayes(
        "bernoulli",
        priors={"bernoulli": cg.BetaBernoulli(1, 1)},
        class_prior=cg.DirichletCategorical(1),
    )
    models = {
        "height by sex": cg.GaussianClassifier(
            "diagonal", prior=height_prior, class_prior=even
        ).fit(people.x, people.y),
        "spam": spam.fit(MESSAGES.drop(columns="label"), MESSAGES["label"]),
        f"first {SAMPLED_GENES} genes": gene_classifier(SAMPLED_GENES),
        "two normals": cg.GaussianClassifier("diagonal", prior=known, class_prior=even).fit(
            [[-1], [1], [1], [3]], ["low", "low", "high", "high"], sample_weight=[5000] * 4
        ),
    }
    for covariance in COVARIANCES:
        prior = cg.NormalInverseGamma(0, 0.1, 2, 1) if covariance == "diagonal" else _matrix_prior()
        model = cg.GaussianClassifier(covariance, prior=prior, class_prior=[1 / 3] * 3)
        models[f"{covariance} covariance"] = model.fit(points.x, points.y)
    return models
