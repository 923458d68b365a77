"""One fitted example of each family, with an explicit prior, for the tests that all must pass."""

from dataclasses import dataclass

import gamma_exponential  # noqa: F401 (it joins the registry)
import numpy as np

import conjugauge as cg
from conjugauge.models.families.registry import families


@dataclass
class Case:
    family: object
    x: np.ndarray
    y: np.ndarray | None = None

    def rows(self, chosen=slice(None)):
        return (self.x[chosen],) if self.y is None else (self.x[chosen], self.y[chosen])

    def fit(self, chosen=slice(None), **options):
        return self.family.fit(*self.rows(chosen), **options)

    @property
    def data(self):
        return self.x if self.y is None else (self.x, self.y)


def _with_gaps(values):
    values = values.astype(object if values.dtype.kind == "U" else float)
    values[[3, 11]] = None if values.dtype == object else np.nan
    return values


_rng = np.random.default_rng(20)
ROWS = 24
_points = _rng.normal(size=(ROWS, 3)) @ np.array([[1, 0.5, 0], [0, 2, -1], [0, 0, 0.7]]) + 3
_scale = np.array([[2, 0.6, -0.3], [0.6, 1, 0.2], [-0.3, 0.2, 1.5]])
GROUPS = np.array(list("abc"))[np.arange(ROWS) % 3]
WEIGHTS = _rng.integers(1, 4, ROWS)

_CHOSEN = {
    "BetaBernoulli": Case(cg.BetaBernoulli(2, 3.5), _with_gaps(_rng.random(ROWS) < 0.6)),
    "DiscreteCoin": Case(
        cg.DiscreteCoin({0.5: 0.7, 0.75: 0.3}), _with_gaps(_rng.random(ROWS) < 0.6)
    ),
    "DirichletCategorical": Case(
        cg.DirichletCategorical({"x": 1.5, "y": 2, "z": 3}),
        _with_gaps(_rng.choice(list("xyz"), ROWS)),
    ),
    "DirichletMultinomial": Case(
        cg.DirichletMultinomial([1.5, 2, 3]), _with_gaps(_rng.poisson(2, (ROWS, 3)))
    ),
    "GammaPoisson": Case(cg.GammaPoisson(2.5, 0.7), _with_gaps(_rng.poisson(4, ROWS))),
    "NormalKnownVariance": Case(cg.NormalKnownVariance(1, 2, 1.5), _with_gaps(_points[:, 0])),
    "NormalInverseGamma": Case(cg.NormalInverseGamma(1, 0.7, 2.5, 3), _with_gaps(_points[:, 1])),
    "NormalInverseWishart": Case(
        cg.NormalInverseWishart([1, 2, 3], 0.7, 4.5, _scale), _with_gaps(_points)
    ),
    "LinearRegression": Case(
        cg.LinearRegression([0, 1, -1], _scale, 2.5, 3),
        np.column_stack([np.ones(ROWS), _points[:, :2]]),
        _with_gaps(_points[:, 2]),
    ),
}


def _simulated(family):
    """Any other family of one column: 2 for each default, and rows from its own likelihood."""
    prior = family(**{name: 2.0 for name, x in family().hyperparameters.items() if x is None})
    rng = np.random.default_rng(21)
    likelihood = prior.likelihood(prior.random(rng, 1))
    return Case(prior, _with_gaps(likelihood.random(rng, np.zeros(ROWS, int), np.zeros(ROWS))))


CASES = {name: _CHOSEN.get(name) or _simulated(family) for name, family in families().items()}
