"""The posteriors of the calibration benchmark, and the faults that it plants in their draws."""

from collections.abc import Callable
from typing import Any

import numpy as np

import conjugauge as cg

type Draws = dict[str, np.ndarray]

ONE_PARAMETER = ("beta", "gamma", "normal", "categorical")
# How many parameters each group adds.
FAMILIES = {
    "beta": 1,
    "gamma": 1,
    "normal": 1,
    "categorical": 4,
    "multinomial": 5,
    "variance": 2,
    "wishart": 5,
    "regression": 4,
    "coin": 1,
}


def posterior(family: str, parameters: int, rng: np.random.Generator) -> Any:
    """A posterior with about this many parameters, from fresh data of 8 to 200 rows a group."""
    groups = max(parameters // FAMILIES[family], 1)
    by = np.repeat(
        np.arange(groups), np.exp(rng.uniform(np.log(8), np.log(200), groups)).astype(int)
    )
    rows, rate = len(by), rng.uniform(0.1, 0.9, groups)[by]
    points = rng.normal(size=(rows, 3)) @ rng.normal(size=(3, 3)) + rate[:, None]
    levels = 2 if parameters == 1 else 5
    makers: dict[str, Callable[[], tuple[Any, ...]]] = {
        "beta": lambda: (cg.BetaBernoulli(1, 1), rng.random(rows) < rate),
        "gamma": lambda: (cg.GammaPoisson(2, 1), rng.poisson(5 * rate)),
        "normal": lambda: (cg.NormalKnownVariance(0, 5, 1), points[:, 0]),
        "categorical": lambda: (
            cg.DirichletCategorical(np.ones(levels)),
            rng.binomial(levels - 1, rate),
        ),
        "multinomial": lambda: (cg.DirichletMultinomial(1), rng.poisson(rate[:, None], (rows, 6))),
        "variance": lambda: (cg.NormalInverseGamma(0, 1, 2, 2), points[:, 0]),
        "wishart": lambda: (
            cg.NormalInverseWishart(0, 1, 4.5, [[1, 0.3], [0.3, 1]]),
            points[:, :2],
        ),
        "regression": lambda: (
            cg.LinearRegression(0, 0.1, 2, 2),
            np.c_[np.ones(rows), points[:, :2]],
            points[:, 2],
        ),
        "coin": lambda: (cg.DiscreteCoin({0.45: 1, 0.5: 1, 0.55: 1}), rng.random(rows) < 0.5),
    }
    prior, *data = makers[family]()
    return prior.fit(*data, by=by if groups > 1 else None)


def narrowed(draws: Draws, exact: Any, factor: float) -> Draws:
    """Every SD is multiplied by `factor`."""
    return {
        name: exact[name].mean() + factor * (x - exact[name].mean()) for name, x in draws.items()
    }


def shifted(draws: Draws, exact: Any, size: float) -> Draws:
    """One mean moves towards the middle of its support by `size` SD, so draws stay inside it."""
    name = next(iter(draws))
    values, mean = draws[name].copy(), np.ravel(exact[name].mean())[0]
    flat = values.reshape(*values.shape[:2], -1)
    step = size * np.ravel(exact[name].std())[0]
    if name not in ("theta", "p"):
        flat[..., 0] += step
        return draws | {name: values}
    # A share moves by mixing with 0 or 1, and the other shares of its row make room.
    end, before = float(mean < 0.5), flat[..., 0].copy()
    flat[..., 0] += (end - before) * step / abs(end - mean)
    if name == "p":
        flat[..., 1 : values.shape[-1]] *= ((1 - flat[..., 0]) / (1 - before))[..., None]
    return draws | {name: values}


def shuffled(draws: Draws, rng: np.random.Generator) -> Draws:
    """Each mean is paired with the variance of another draw."""
    return draws | {"mu": rng.permuted(draws["mu"], axis=1)}
