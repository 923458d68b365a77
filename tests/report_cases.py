"""Small fitted models of every family and classifier, with the rows that they were fitted to."""

from functools import cache

import numpy as np
import pandas as pd

import conjugauge as cg

ROWS = 60


def _families(rng):
    design = pd.DataFrame({"one": 1.0, "dose": rng.normal(size=ROWS)})
    pair = pd.DataFrame(rng.normal(size=(ROWS, 2)) @ [[1, 0.5], [0, 1]], columns=["u", "v"])
    coin, measures = rng.binomial(1, 0.4, ROWS) * 1.0, rng.normal(5, 2, ROWS)
    coin[3] = measures[3] = pair.iloc[3] = np.nan
    return {
        "beta": (cg.BetaBernoulli(2, 2), coin),
        "coin": (cg.DiscreteCoin({0.3: 1, 0.4: 1, 0.5: 1}), coin),
        "categorical": (cg.DirichletCategorical(1), rng.choice(list("abc"), ROWS)),
        "multinomial": (cg.DirichletMultinomial(1), rng.multinomial(6, [0.5, 0.3, 0.2], ROWS)),
        "poisson": (cg.GammaPoisson(), rng.poisson(3, ROWS)),
        "known variance": (cg.NormalKnownVariance(noise_sd=2), measures),
        "normal": (cg.NormalInverseGamma(), measures),
        "wishart": (cg.NormalInverseWishart(), pair),
        "regression": (cg.LinearRegression(), (design, design @ [1, 2] + rng.normal(size=ROWS))),
    }


def _classifiers(rng):
    y = pd.Series(np.resize(["a", "b", "c"], ROWS))
    shift = y.map({"a": 0, "b": 1, "c": 2}).to_numpy()
    numbers = pd.DataFrame(rng.normal(shift[:, None], size=(ROWS, 3)), columns=list("uvw"))
    mixed = numbers.assign(
        flag=rng.binomial(1, 0.2 + 0.3 * shift),
        colour=rng.choice(["red", "green", "blue"], ROWS),
        visits=rng.poisson(1 + shift),
        left=rng.poisson(2, ROWS),
        right=rng.poisson(1 + shift),
    )
    mixed.loc[2, ["u", "colour"]] = None
    kinds = {"visits": "poisson", "left": "multinomial", "right": "multinomial"}
    words = np.array(["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen"])
    texts = pd.DataFrame({"text": [" ".join(rng.choice(words[s : s + 6], 5)) for s in shift]})
    texts.loc[4, "text"] = None
    return {
        "mixed": (cg.NaiveBayes(kinds), (mixed, y)),
        "word presence": (cg.NaiveBayes({"text": "bernoulli"}), (texts, y)),
        "word counts": (cg.NaiveBayes({"text": "multinomial"}), (texts, y)),
        "full": (cg.GaussianClassifier("full"), (numbers, y)),
        "shared": (cg.GaussianClassifier("shared"), (numbers.to_numpy(), y.to_numpy())),
        "diagonal": (cg.GaussianClassifier("diagonal", class_prior=[0.2, 0.3, 0.5]), (numbers, y)),
    }


FAMILIES = _families(np.random.default_rng(0))
CLASSIFIERS = _classifiers(np.random.default_rng(0))
CASES = [*FAMILIES, *(f"{name} by group" for name in FAMILIES), *CLASSIFIERS]


@cache
def fitted(case):
    """The posterior, and its rows as the arguments data, weights and by."""
    if case in CLASSIFIERS:
        model, data = CLASSIFIERS[case]
        return model.fit(*data).posterior_, {"data": data}
    family, data = FAMILIES[case.removesuffix(" by group")]
    more = {}
    if case.endswith(" by group"):
        more = {"by": np.resize(["F", "M"], ROWS), "weights": np.resize([1, 1, 2, 0, 1], ROWS)}
    posterior = family.fit(*(data if isinstance(data, tuple) else [data]), **more)
    return posterior, {"data": data, **more}
