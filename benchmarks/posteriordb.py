"""The numerical reference against Stan's reference draws of eight posteriors from posteriordb.

    python benchmarks/posteriordb.py FOLDER

The folder holds NAME.json and NAME_draws.csv.gz for each.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
from measuring import heading, row, timed
from pymc.distributions import transforms

import conjugauge as cg

type Data = dict[str, Any]


def eight_schools(d: Data) -> None:
    theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), shape=d["J"])
    pm.Normal("y", theta, d["sigma"], observed=d["y"])


def kidiq(d: Data) -> None:
    x = np.column_stack(
        [np.ones(len(d["mom_hs"])), d["mom_hs"], d["mom_iq"], d["mom_hs"] * d["mom_iq"]]
    )
    pm.Normal(
        "y", x @ pm.Flat("beta", shape=4), pm.HalfCauchy("sigma", 2.5), observed=d["kid_score"]
    )


def ark(d: Data) -> None:
    lags = np.column_stack([d["y"][d["K"] - k : -k] for k in range(1, d["K"] + 1)])
    mean = pm.Normal("alpha", 0, 10) + lags @ pm.Normal("beta", 0, 10, shape=d["K"])
    pm.Normal("y", mean, pm.HalfCauchy("sigma", 2.5), observed=d["y"][d["K"] :])


def garch(d: Data) -> None:
    mu, alpha0, alpha1 = pm.Flat("mu"), pm.HalfFlat("alpha0"), pm.Uniform("alpha1")
    beta1 = pm.Uniform("beta1", 0, 1 - alpha1)
    pm.Potential("flat_on_the_triangle", pt.log1p(-alpha1))
    first = pt.as_tensor(np.float64(d["sigma1"] ** 2))
    later = pytensor.scan(
        lambda shock, before, beta1: shock + beta1 * before,
        sequences=[alpha0 + alpha1 * (d["y"][:-1] - mu) ** 2],
        outputs_info=[first],
        non_sequences=[beta1],
        return_updates=False,
    )
    pm.Normal("y", mu, pt.sqrt(pt.concatenate([first[None], later])), observed=d["y"])


def _kernel(x: np.ndarray) -> Any:
    rho, alpha = pm.Gamma("rho", 25, 4), pm.HalfNormal("alpha", 2)
    return alpha**2 * pt.exp(-(np.subtract.outer(x, x) ** 2) / (2 * rho**2))


def gp_regr(d: Data) -> None:
    cov = _kernel(d["x"]) + pm.HalfNormal("sigma") * np.eye(len(d["x"]))
    pm.MvNormal("y", np.zeros(len(d["x"])), cov, observed=d["y"])


def gp_poisson(d: Data) -> None:
    f = pm.MvNormal("f", np.zeros(len(d["x"])), _kernel(d["x"]) + 1e-10 * np.eye(len(d["x"])))
    pm.Poisson("k", pt.exp(f), observed=d["k"])


def mixture(d: Data) -> None:
    mu = pm.Normal("mu", 0, 2, shape=2, transform=transforms.ordered, initval=[-1, 1])
    theta, sigma = pm.Beta("theta", 5, 5), pm.HalfNormal("sigma", 2, shape=2)
    pm.NormalMixture("y", pt.stack([theta, 1 - theta]), mu, sigma, observed=d["y"])


def hmm(d: Data) -> None:
    rows = pt.log(pt.stack([pm.Dirichlet(name, np.ones(2)) for name in ("theta1", "theta2")]))
    positive_ordered = transforms.Chain([transforms.log, transforms.ordered])
    mu = pm.Normal("mu", [3, 10], 1, default_transform=positive_ordered)
    emitted = pm.logp(pm.Normal.dist(mu, 1), d["y"][:, None])
    forward = pytensor.scan(
        lambda here, before, rows: here + pt.logsumexp(before[:, None] + rows, axis=0),
        sequences=[emitted[1:]],
        outputs_info=[emitted[0]],
        non_sequences=[rows],
        return_updates=False,
    )
    pm.Potential("likelihood", pt.logsumexp(forward[-1]))


MODELS = (eight_schools, kidiq, ark, garch, gp_regr, gp_poisson, mixture, hmm)


def main() -> None:
    folder = Path(sys.argv[1])
    heading(
        "posterior",
        "effective points",
        "largest error of a mean, in SD",
        "of an SD",
        "verdict on Stan's draws",
        "s",
    )
    for build in MODELS:
        name = build.__name__
        content = json.loads((folder / f"{name}.json").read_text())
        with pm.Model() as model:
            build({k: np.array(v) if isinstance(v, list) else v for k, v in content.items()})
        try:
            seconds, reference = timed(lambda model=model: cg.reference(model, progress=False))
        except cg.UndefinedError as error:
            row(name, str(error), "", "", "", "")
            continue
        result = cg.check(pd.read_csv(folder / f"{name}_draws.csv.gz"), reference)
        table = result.table[result.table["marginal"]]
        location = ((table["sampled_mean"] - table["exact_mean"]) / table["sampled_sd"]).abs().max()
        spread = (table["exact_sd"] / table["sampled_sd"] - 1).abs().max()
        size = reference.certificate.effective_size
        row(name, size, f"{location:.3f}", f"{spread:.1%}", result.verdict, seconds)


if __name__ == "__main__":
    main()
