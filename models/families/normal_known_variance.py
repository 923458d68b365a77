"""A normal mean with known noise.

mu ~ Normal(mean, sd)
x | mu ~ Normal(mu, noise_sd)
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import scipy

from conjugauge.models.core.arrays import (
    Array,
    Rows,
    Values,
    as_table,
    by_group,
    dense,
    with_own,
)
from conjugauge.models.core.errors import InputError, UndefinedError
from conjugauge.models.core.family import check_fields, default
from conjugauge.models.core.prior import Prior
from conjugauge.models.core.statistics import Groups
from conjugauge.models.families.normal_defaults import GroupScales
from conjugauge.models.numerics.moments import Moments
from conjugauge.models.numerics.student_t import NORMAL, IndependentT, anchor

if TYPE_CHECKING:
    from conjugauge.models.core.scope import Scope

DEFAULT_SD_IN_NOISE_UNITS = 10


@dataclass(frozen=True, eq=False, repr=False)
class NormalKnownVariance(Prior):
    """A normal prior on a mean. `noise_sd` has no default.

    >>> NormalKnownVariance(0, 1, noise_sd=1).fit([3, 3, 2]).law
    NormalKnownVariance(mean=2, sd=0.5, noise_sd=1)
    """

    mean: Any = None
    sd: Any = None
    noise_sd: Any = None

    variables = {"mu": 0}
    normal = True
    statistics = staticmethod(Moments.of)

    def __post_init__(self) -> None:
        if self.noise_sd is None:
            raise InputError("NormalKnownVariance needs noise_sd, the known SD of an observation")
        check_fields(self, positive=("sd", "noise_sd"), real=("mean",))

    @property
    def _strength(self) -> Array:
        return (self.noise_sd / self.sd) ** 2

    def reweighted(self, times: float) -> Self:
        return replace(self, sd=self.sd / times**0.5)

    def resolved(self, statistics: Moments, labels: Sequence[Any] | None) -> Self:
        if self.explicit:
            return self
        groups = GroupScales(statistics, columns=int(labels is not None))
        mean = default(self.mean, groups.centre)
        reach = self.noise_sd * np.sqrt(groups.vagueness(mean, self.noise_sd**2))
        return type(self)(mean, default(self.sd, DEFAULT_SD_IN_NOISE_UNITS * reach), self.noise_sd)

    def updated(self, statistics: Moments) -> Self:
        strength = self._strength + statistics.count
        mean = self.mean + statistics.count / strength * (statistics.mean - self.mean)
        return type(self)(mean, self.noise_sd / np.sqrt(strength), self.noise_sd)

    def log_evidence(self, statistics: Moments) -> float:
        count, variance = statistics.count, self.noise_sd**2
        shrinkage = self._strength / (self._strength + count)
        misfit = statistics.scatter + count * shrinkage * (statistics.mean - self.mean) ** 2
        twice = np.log(shrinkage) - count * np.log(2 * np.pi * variance) - misfit / variance
        return float(np.sum(twice) / 2)

    def mle(self, statistics: Moments) -> dict[str, Array]:
        if not np.all(statistics.count):
            raise UndefinedError("mu has no ML estimate where there are no observations")
        return {"mu": statistics.mean}

    def marginals(self) -> dict[str, Any]:
        return {"mu": scipy.stats.norm(self.mean, self.sd)}

    def mode(self) -> dict[str, Array]:
        return {"mu": self.mean}

    def random(self, rng: np.random.Generator, draws: int) -> dict[str, Array]:
        return {"mu": rng.normal(self.mean, self.sd, (draws, *np.shape(self.mean)))}

    def likelihood(self, values: Values) -> IndependentT:
        return IndependentT(NORMAL, values["mu"], self.noise_sd**2)

    def predictive(self) -> IndependentT:
        return IndependentT(NORMAL, self.mean, self.noise_sd**2 + self.sd**2)

    def log_predictive_without(self, rows: Rows, index: Array) -> Array:
        parts = np.broadcast_arrays(self.mean, 1 - 1 / self._strength, self.noise_sd**2)
        mean, kept, noise = (by_group(part, rows)[index] for part in parts)
        residual = as_table(dense(rows)) - mean
        with np.errstate(invalid="ignore", divide="ignore"):
            own = -(np.log(2 * np.pi * noise / kept) + residual**2 / (noise * kept)) / 2
        return with_own(self.predictive().log_prob(rows), index, np.nansum(own, 1))

    def inputs(self, statistics: Moments) -> dict[str, Any]:
        """The model in m, where mu = centre + unit * m and unit^2 = noise_sd^2 / weight.

        The log likelihood -count (mu - data's mean)^2 / (2 noise_sd^2) becomes
        -data_precision (m - data_mean)^2 / 2.
        """
        centre, weight = anchor(statistics.count, statistics.mean, self._strength, self.mean)
        unit = self.noise_sd / np.sqrt(weight)
        return {
            "centre": centre,
            "unit": unit,
            "prior_mean": (self.mean - centre) / unit,
            "prior_sd": self.sd / unit,
            "data_mean": (statistics.mean - centre) / unit,
            "data_precision": statistics.count / weight,
        }

    @staticmethod
    def declare(scope: "Scope", given: Any) -> None:
        import pymc as pm

        where = scope.like("mu_scaled", given.data_mean)
        scaled = pm.Normal(mu=given.prior_mean, sigma=given.prior_sd, **where)
        scope.likelihood(-given.data_precision * (scaled - given.data_mean) ** 2 / 2)

    def constrain(self, free: Sequence[Any], given: Any, xp: Any) -> dict[str, Any]:
        return {"mu": given.centre + given.unit * free[0]}

    def log_jacobian(self, free: Sequence[Array], given: Any) -> Array:
        """d mu / dm = unit is constant."""
        return np.zeros(len(free[0]))

    def declare_rows(self, scope: "Scope", rows: Array, groups: Groups) -> None:
        import pymc as pm

        mu = pm.Normal(mu=self.mean, sigma=self.sd, **scope.variable("mu"))
        scope.observe_cells(pm.Normal, rows, groups, mu=mu, sigma=self.noise_sd + 0 * mu)
