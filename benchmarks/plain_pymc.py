"""The per-row models that an analyst writes today: vectorised and standardised.

As a script, this is the plain version of the main job: plain_pymc.py penguins.csv figure.png
"""

import sys
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm


def _classes(y: Any) -> tuple[np.ndarray, int]:
    index, labels = pd.factorize(np.asarray(y))
    pm.Categorical("y", pm.Dirichlet("shares", np.ones(len(labels))), observed=index)
    return index, len(labels)


def _standardised(x: Any) -> np.ndarray:
    x = np.asarray(x, dtype=float)
    return (x - np.nanmean(x, 0)) / np.nanstd(x, 0)


def bernoulli(x: Any, y: Any) -> pm.Model:
    with pm.Model() as model:
        index, classes = _classes(y)
        theta = pm.Beta("theta", 1, 1, shape=(classes, x.shape[1]))
        pm.Bernoulli("x", theta[index], observed=x)
    return model


def diagonal(x: Any, y: Any) -> pm.Model:
    with pm.Model() as model:
        (index, classes), x = _classes(y), _standardised(x)
        complete = ~np.isnan(x).any(1)
        mu = pm.Normal("mu", 0, 3, shape=(classes, x.shape[1]))
        sigma = pm.HalfNormal("sigma", 2, shape=(classes, x.shape[1]))
        pm.Normal("x", mu[index[complete]], sigma[index[complete]], observed=x[complete])
    return model


def categorical(x: Any, y: Any) -> pm.Model:
    with pm.Model() as model:
        index, classes = _classes(y)
        for name, column in x.items():
            codes, levels = pd.factorize(column)
            p = pm.Dirichlet(f"p_{name}", np.ones((classes, len(levels))))
            pm.Categorical(name, p[index], observed=codes)
    return model


def multinomial(x: Any, y: Any) -> pm.Model:
    with pm.Model() as model:
        index, classes = _classes(y)
        p = pm.Dirichlet("p", np.ones((classes, x.shape[1])))
        pm.Multinomial("x", x.sum(1), p[index], observed=x)
    return model


def poisson(x: Any, y: Any) -> pm.Model:
    with pm.Model() as model:
        index, classes = _classes(y)
        rate = pm.Gamma("rate", 1, 0.1, shape=(classes, x.shape[1]))
        pm.Poisson("x", rate[index], observed=x)
    return model


def shared(x: Any, y: Any) -> pm.Model:
    with pm.Model() as model:
        (index, classes), x = _classes(y), _standardised(x)
        mu = pm.Normal("mu", 0, 3, shape=(classes, x.shape[1]))
        root = pm.LKJCholeskyCov(
            "root", n=x.shape[1], eta=1, sd_dist=pm.HalfNormal.dist(2), store_in_trace=False
        )[0]
        pm.MvNormal("x", mu[index], chol=root, observed=x)
    return model


def full(x: Any, y: Any) -> pm.Model:
    with pm.Model() as model:
        (index, classes), x = _classes(y), _standardised(x)
        mu = pm.Normal("mu", 0, 3, shape=(classes, x.shape[1]))
        for k in range(classes):
            root = pm.LKJCholeskyCov(
                f"root{k}", n=x.shape[1], eta=1, sd_dist=pm.HalfNormal.dist(2), store_in_trace=False
            )[0]
            pm.MvNormal(f"x{k}", mu[k], chol=root, observed=x[index == k])
    return model


def penguins(table: pd.DataFrame) -> pm.Model:
    with diagonal(table.select_dtypes("number"), table["species"]) as model:
        index = pd.factorize(table["species"])[0]
        for name in ("island", "sex"):
            codes, levels = pd.factorize(table[name])
            p = pm.Dirichlet(f"p_{name}", np.ones((index.max() + 1, len(levels))))
            pm.Categorical(name, p[index[codes >= 0]], observed=codes[codes >= 0])
    return model


def sample(model: pm.Model, draws: int = 1000, **options: Any) -> Any:
    return pm.sample(
        draws,
        chains=4,
        cores=2,
        nuts_sampler="nutpie",
        random_seed=1,
        progressbar=False,
        quiet=True,
        model=model,
        **options,
    )


if __name__ == "__main__":
    trace = sample(penguins(pd.read_csv(sys.argv[1])))
    print(az.summary(trace))
    with az.rc_context({"plot.max_subplots": 100}):
        az.plot_trace_dist(trace, backend="matplotlib").savefig(sys.argv[2])
