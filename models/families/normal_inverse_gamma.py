"""A normal mean and variance.

sigma2 ~ InverseGamma(shape, scale), as scipy.stats.invgamma
mu | sigma2 ~ Normal(mean, variance sigma2 / strength)
x | mu, sigma2 ~ Normal(mu, variance sigma2)
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import scipy
from scipy.special import gammaln

from conjugauge.models.core.arrays import (
    Array,
    Rows,
    Values,
    as_table,
    by_group,
    dense,
    per_draw,
    with_own,
)
from conjugauge.models.core.axes import Axes
from conjugauge.models.core.errors import UndefinedError
from conjugauge.models.core.family import check_fields, default
from conjugauge.models.core.pivots import marginal_pivot, standardised_pivot
from conjugauge.models.core.prior import Prior
from conjugauge.models.core.reference import Pivot
from conjugauge.models.core.statistics import Groups
from conjugauge.models.families.normal_defaults import DEFAULT_STRENGTH, GroupScales
from conjugauge.models.numerics.marginals import student_t
from conjugauge.models.numerics.moments import Moments
from conjugauge.models.numerics.student_t import NORMAL, IndependentT, anchor, log_t_without

if TYPE_CHECKING:
    from conjugauge.models.core.scope import Scope

MOST_PSEUDO_ROWS = 10


def reweighted_scale(prior: Any, times: float, after: Any) -> Array:
    """An inverse gamma's scale in which only the share that stands for pseudo-rows has changed."""
    share = np.minimum(prior.shape / after.shape * after.scale / prior.scale, 1)
    return prior.scale * (1 + (times - 1) * share)


@dataclass(frozen=True, eq=False, repr=False)
class NormalInverseGamma(Prior):
    """The conjugate prior of a mean and variance.

    By default it lies around each group's own mean, and gives the classical 95% interval.

    >>> NormalInverseGamma(mean=0, strength=1, shape=1, scale=1).fit([1, 2, 3]).law
    NormalInverseGamma(mean=1.5, strength=4, shape=2.5, scale=3.5)
    """

    mean: Any = None
    strength: Any = None
    shape: Any = None
    scale: Any = None

    variables = {"mu": 0, "sigma2": 0}
    normal = True
    weight_fields = ("strength", "shape", "scale")
    statistics = staticmethod(Moments.of)

    def __post_init__(self) -> None:
        check_fields(self, positive=("strength", "shape", "scale"), real=("mean",))

    def resolved(self, statistics: Moments, labels: Sequence[Any] | None) -> Self:
        if self.explicit:
            return self
        in_classifier = labels is not None
        groups = GroupScales(statistics, columns=int(in_classifier))
        mean = default(self.mean, groups.centre)
        vagueness = groups.vagueness(mean, groups.variance)
        strength = default(self.strength, DEFAULT_STRENGTH / vagueness)
        pseudo_rows = 1 if labels is None else min(len(labels) + 2, MOST_PSEUDO_ROWS)
        shape, scale = default(self.shape, pseudo_rows / 2), self.scale
        if scale is None:
            groups.require_spread(type(self).__name__)
            rule = groups.cautious_prior_scatter if in_classifier else groups.prior_scatter
            scale = rule(2 * shape, strength) / 2
        return type(self)(mean, strength, shape, scale)

    @property
    def has_own_scale(self) -> bool:
        return self.scale is not None

    def reweighted_default(self, times: float, after: Any) -> Self:
        return replace(self.reweighted(times), scale=reweighted_scale(self, times, after))

    def updated(self, statistics: Moments) -> Self:
        strength, shift = self.strength + statistics.count, statistics.mean - self.mean
        share = statistics.count / strength
        scale = self.scale + (statistics.scatter + self.strength * share * shift**2) / 2
        return type(self)(
            self.mean + share * shift, strength, self.shape + statistics.count / 2, scale
        )

    def _log_normaliser(self) -> Array:
        return gammaln(self.shape) - self.shape * np.log(self.scale) - np.log(self.strength) / 2

    def log_evidence(self, statistics: Moments) -> float:
        change = self.updated(statistics)._log_normaliser() - self._log_normaliser()
        return float(np.sum(change - statistics.count / 2 * np.log(2 * np.pi)))

    def mle(self, statistics: Moments) -> dict[str, Array]:
        if not np.all(statistics.scatter):
            raise UndefinedError(
                "there is no ML estimate for a column with fewer than two distinct values in a "
                "group or class: the likelihood grows without bound as sigma2 goes to 0"
            )
        return {"mu": statistics.mean, "sigma2": statistics.scatter / statistics.count}

    def marginals(self) -> dict[str, Any]:
        spread = np.sqrt(self.scale / (self.shape * self.strength))
        return {
            "mu": student_t(2 * self.shape, self.mean, spread),
            "sigma2": scipy.stats.invgamma(self.shape, scale=self.scale),
        }

    def mode(self) -> dict[str, Array]:
        return {"mu": self.mean, "sigma2": self.scale / (self.shape + 1.5)}

    def log_density(self, values: Values) -> Array:
        distribution = scipy.stats.normal_inverse_gamma(
            self.mean, self.strength, self.shape, self.scale
        )
        return per_draw(distribution.logpdf(values["mu"], values["sigma2"]))

    def random(self, rng: np.random.Generator, draws: int) -> dict[str, Array]:
        sigma2 = self.scale / rng.gamma(self.shape, size=(draws, *np.shape(self.mean)))
        return {"mu": rng.normal(self.mean, np.sqrt(sigma2 / self.strength)), "sigma2": sigma2}

    def pivots(self, values: Values, axes: Mapping[str, Axes]) -> Iterator[Pivot]:
        for name, distribution in self.marginals().items():
            yield marginal_pivot(name, values, distribution, axes, independent=name == "sigma2")
        scores = (values["mu"] - self.mean) * np.sqrt(self.strength / values["sigma2"])
        yield standardised_pivot("mu", "sigma2", scores, axes["mu"])

    def likelihood(self, values: Values) -> IndependentT:
        return IndependentT(NORMAL, values["mu"], values["sigma2"])

    def predictive(self) -> IndependentT:
        variance = self.scale / self.shape * (1 + 1 / self.strength)
        return IndependentT(2 * self.shape, self.mean, variance)

    def log_predictive_without(self, rows: Rows, index: Array) -> Array:
        mean, strength, shape, scale = (
            by_group(value, rows)[index] for value in self.hyperparameters.values()
        )
        distance = (as_table(dense(rows)) - mean) ** 2 / (2 * scale)
        with np.errstate(invalid="ignore", divide="ignore"):
            own = log_t_without(distance, 1 / strength, 2 * shape, np.log(2 * scale))
        return with_own(self.predictive().log_prob(rows), index, np.nansum(own, 1))

    def inputs(self, statistics: Moments, means: Moments | None = None) -> dict[str, Any]:
        """The model in coordinates of order 1: sigma2 = variance * s, mu = centre + unit * m.

        Here unit^2 = variance / weight, so s ~ InverseGamma(shape, scale / variance), and the
        sampled score z = m / sqrt(s) is Normal(prior_mean / sqrt(s), prior_sd). The log likelihood

            -(count log sigma2 + (scatter + count (mu - data's mean)^2) / sigma2) / 2

        becomes -(count log s + scatter / variance / s + data_precision (z - data_mean /
        sqrt(s))^2) / 2. `means` serves regression, where several means share each variance.
        """
        count, means = statistics.count, means or statistics
        centre, weight = anchor(means.count, means.mean, self.strength, self.mean)
        variance = np.maximum(statistics.scatter, 2 * self.scale) / np.maximum(
            count, 2 * self.shape
        )
        unit = np.sqrt(variance / weight)
        return {
            "centre": centre,
            "unit": unit,
            "variance": variance,
            "shape": self.shape,
            "scale": self.scale / variance,
            "prior_mean": (self.mean - centre) / unit,
            "prior_sd": np.sqrt(weight / self.strength),
            "count": count,
            "scatter": statistics.scatter / variance,
            "data_mean": (means.mean - centre) / unit,
            "data_precision": means.count / weight,
        }

    @staticmethod
    def declare(scope: "Scope", given: Any, name: str = "mu") -> None:
        import pymc as pm
        import pytensor.tensor as pt

        where = scope.like("sigma2_scaled", given.count)
        sigma2 = pm.InverseGamma(alpha=given.shape, beta=given.scale, **where)
        inverse_sd = 1 / pt.sqrt(sigma2)
        where = scope.like(f"{name}_standardised", given.data_mean)
        score = pm.Normal(mu=given.prior_mean * inverse_sd, sigma=given.prior_sd, **where)
        misfit = given.data_precision * (score - given.data_mean * inverse_sd) ** 2
        spread = given.count * pt.log(sigma2) + given.scatter / sigma2
        scope.likelihood(-(misfit.sum() + spread.sum()) / 2)

    def constrain(self, free: Sequence[Any], given: Any, xp: Any) -> dict[str, Any]:
        log_variance, score = free
        mu = given.centre + given.unit * xp.exp(log_variance / 2) * score
        return {"mu": mu, "sigma2": given.variance * xp.exp(log_variance)}

    def log_jacobian(self, free: Sequence[Array], given: Any) -> Array:
        """With u = log s, sigma2 depends on u alone, so the Jacobian is triangular.

        Its diagonal is d sigma2 / du = variance e^u and d mu / dz = unit e^(u / 2).
        """
        return 1.5 * per_draw(free[0])

    def declare_rows(self, scope: "Scope", rows: Array, groups: Groups) -> None:
        import pymc as pm

        sigma2 = pm.InverseGamma(alpha=self.shape, beta=self.scale, **scope.variable("sigma2"))
        mu = pm.Normal(mu=self.mean, sigma=(sigma2 / self.strength) ** 0.5, **scope.variable("mu"))
        scope.observe_cells(pm.Normal, rows, groups, mu=mu, sigma=sigma2**0.5)
