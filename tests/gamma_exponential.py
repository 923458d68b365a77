"""A family that the package knows nothing of. This file is all that it takes.

rate ~ Gamma(shape, rate)
x | rate ~ Exponential(rate)
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats
from scipy.special import gammaln

import conjugauge as cg
from conjugauge.models.core.family import check_fields
from conjugauge.models.core.validation import require_rows


@dataclass(frozen=True, eq=False)
class Waits(cg.Statistics):
    count: np.ndarray
    total: np.ndarray


@dataclass(frozen=True)
class Waiting:
    """The distribution of a row in each group."""

    distribution: object
    parameters: dict

    def log_prob(self, rows):
        own = {name: np.ravel(x) for name, x in self.parameters.items()}
        return np.nan_to_num(self.distribution.logpdf(rows[:, None], **own))

    def random(self, rng, index, like):
        own = {name: np.ravel(x)[index] for name, x in self.parameters.items()}
        return self.distribution.rvs(**own, random_state=rng)


@dataclass(frozen=True, eq=False, repr=False)
class GammaExponential(cg.Prior):
    shape: float = 2.0
    rate: float = 1.0

    variables = {"rate": 0}
    weight_fields = ("shape", "rate")

    def __post_init__(self):
        check_fields(self, positive=("shape", "rate"))

    def read(self, x, y, labels):
        rows, _ = super().read(x, y, labels)
        require_rows(x, rows, ~(rows < 0), "waiting times must not be negative")
        return rows, None

    @staticmethod
    def statistics(rows, groups):
        filled, count = groups.observed(rows)
        return Waits(count, groups.total(filled))

    def updated(self, statistics):
        return type(self)(self.shape + statistics.count, self.rate + statistics.total)

    def log_evidence(self, statistics):
        both = (self, self.updated(statistics))
        before, after = (gammaln(own.shape) - own.shape * np.log(own.rate) for own in both)
        return float(np.sum(after - before))

    def mle(self, statistics):
        return {"rate": statistics.count / statistics.total}

    def marginals(self):
        return {"rate": stats.gamma(self.shape, scale=1 / self.rate)}

    def mode(self):
        return {"rate": np.maximum(self.shape - 1, 0) / self.rate}

    def likelihood(self, values):
        return Waiting(stats.expon, {"scale": 1 / values["rate"]})

    def predictive(self):
        return Waiting(stats.lomax, {"c": self.shape, "scale": self.rate})

    @staticmethod
    def declare(scope, given):
        import pymc as pm

        rate = pm.Gamma(alpha=given.shape, beta=given.rate, **scope.like("rate", given.count))
        scope.likelihood(given.count * pm.math.log(rate) - given.total * rate)

    def constrain(self, free, given, xp):
        return {"rate": xp.exp(free[0])}

    def log_jacobian(self, free, given):
        return free[0].reshape(len(free[0]), -1).sum(1)

    def declare_rows(self, scope, rows, groups):
        import pymc as pm

        rate = pm.Gamma(alpha=self.shape, beta=self.rate, **scope.variable("rate"))
        scope.observe_cells(pm.Exponential, rows, groups, lam=rate)
