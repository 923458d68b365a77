"""Parts and variants of an exact distribution: single parameters, a few columns, a
heavier prior.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from conjugauge.analysis.report.content import LeftOut, short
from conjugauge.analysis.report.decision_plots import separation
from conjugauge.models.core.arrays import Array, diagonal, outer
from conjugauge.models.core.axes import Axes, shape_of
from conjugauge.models.core.distributions import PointMasses, pick
from conjugauge.models.core.factor import Factor
from conjugauge.models.core.family import Family
from conjugauge.models.families.beta_bernoulli import BetaBernoulli
from conjugauge.models.families.dirichlet import DirichletFamily
from conjugauge.models.families.discrete_coin import DiscreteCoin
from conjugauge.models.families.gamma_poisson import GammaPoisson
from conjugauge.models.families.linear_regression import LinearRegression
from conjugauge.models.families.normal_inverse_gamma import NormalInverseGamma
from conjugauge.models.families.normal_inverse_wishart import NormalInverseWishart
from conjugauge.models.families.normal_known_variance import NormalKnownVariance
from conjugauge.models.numerics.marginals import InverseWishartEntries

MOST_PARAMETERS = 3_000


def centre_and_spread(distribution: Any) -> tuple[Array, Array]:
    """The median and half the central 68%, which every distribution has; for point masses, mean and
    SD.
    """
    if isinstance(distribution, PointMasses):
        return distribution.mean(), distribution.std()
    low, median, high = distribution.ppf(np.array([[0.1587], [0.5], [0.8413]]))
    return median, (high - low) / 2


@dataclass(frozen=True)
class Variable:
    """Some scalar parameters of one variable, the most telling first."""

    name: str
    axes: Axes
    places: Array
    distribution: Any
    on_diagonal: bool

    def __len__(self) -> int:
        return len(self.places)

    def label(self, number: int) -> str:
        cell = np.unravel_index(self.places[number], shape_of(self.axes))
        labels = [short(axis.labels[i]) for axis, i in zip(self.axes, cell, strict=True)]
        labels += labels[-1:] * self.on_diagonal
        return f"{self.name}[{', '.join(labels)}]" if labels else self.name

    def single(self, number: Any) -> Any:
        return pick(self.distribution, (len(self),), number)


@dataclass(frozen=True)
class Parameters:
    """The scalar parameters of a factor. Of a covariance matrix, they are the variances."""

    factor: Factor
    grouped: bool

    @cached_property
    def _marginals(self) -> dict[str, Any]:
        return self.factor.posterior.marginals()

    @cached_property
    def interest(self) -> Array:
        """For each column, how far its groups differ or, without groups, how common a level is."""
        (name, axes), *_ = self.factor.axes.items()
        if len(axes) == self.grouped:
            return np.zeros(1)
        if self.grouped:
            return separation(self._marginals[name])
        return self._marginals[name].mean() if name == "p" else np.zeros(len(axes[0].labels))

    @cached_property
    def posterior(self) -> list[Variable]:
        return list(self._variables(self._marginals))

    def under(self, distribution: Family) -> list[Variable]:
        """The same parameters under another distribution of the family."""
        return list(self._variables(distribution.marginals()))

    def _variables(self, marginals: Mapping[str, Any]) -> Iterator[Variable]:
        for name, distribution in marginals.items():
            axes, matrix = self.factor.axes[name], isinstance(distribution, InverseWishartEntries)
            if matrix:
                distribution, axes = distribution.variances(), axes[:-1]
            shape = shape_of(axes)
            places = np.arange(np.prod(shape, dtype=int))
            if len(shape) == 2:
                places = places.reshape(shape).T[np.argsort(-self.interest, kind="stable")].ravel()
            if len(places) > MOST_PARAMETERS:
                rest = np.linspace(100, len(places) - 1, MOST_PARAMETERS - 100).astype(int)
                places = np.append(places[:100], places[rest])
            yield Variable(
                self.factor.prefix + name, axes, places, pick(distribution, shape, places), matrix
            )


def of_columns(distribution: Any, shape: tuple[int, ...], columns: Array) -> Family:
    """The distribution of the parameters of a few columns. Levels of a Dirichlet become separate
    coins.
    """
    if isinstance(distribution, DirichletFamily):
        rest = distribution.totals(distribution.alpha) - distribution.alpha
        return BetaBernoulli(distribution.alpha[..., columns], rest[..., columns])
    if isinstance(distribution, NormalInverseWishart):
        scale, dof = (
            distribution.scale[..., columns, :][..., columns],
            distribution.dof - shape[-1] + len(columns),
        )
        return replace(distribution, mean=distribution.mean[..., columns], dof=dof, scale=scale)
    fields = distribution.hyperparameters.items()
    return type(distribution)(
        **{name: np.broadcast_to(x, shape)[..., columns] for name, x in fields}
    )


def reweighted_default(factor: Factor, times: float) -> Family:
    """As `reweighted`, for a default scale. Only its pseudo-rows change weight.

    The rest of that scale makes up for the degrees of freedom that the means use.
    """
    prior: Any = factor.prior
    after: Any = factor.posterior
    if isinstance(prior, NormalInverseWishart):
        least = prior.scale.shape[-1] - 1
        weight = np.asarray((prior.dof - least) / (after.dof - least))[..., None]
        share = np.minimum(weight * diagonal(after.scale) / diagonal(prior.scale), 1)
        change = outer(np.sqrt(1 + (times - 1) * share))
    elif isinstance(prior, NormalInverseGamma | LinearRegression):
        share = np.minimum(prior.shape / after.shape * after.scale / prior.scale, 1)
        change = 1 + (times - 1) * share
    else:
        return reweighted(prior, times)
    varied: Any = reweighted(prior, times)
    return replace(varied, scale=prior.scale * change)


def reweighted(prior: Family, times: float) -> Family:
    """The prior with the same centre, worth `times` as many observations."""

    def scaled(*names: str, **others: Any) -> Family:
        return replace(prior, **{name: times * getattr(prior, name) for name in names}, **others)

    match prior:
        case BetaBernoulli():
            return scaled("a", "b")
        case DirichletFamily():
            return scaled("alpha")
        case DiscreteCoin():
            return scaled(masses={point: mass**times for point, mass in prior.masses.items()})
        case GammaPoisson():
            return scaled("shape", "rate")
        case NormalKnownVariance():
            return scaled(sd=prior.sd / times**0.5)
        case NormalInverseGamma():
            return scaled("strength", "shape", "scale")
        case NormalInverseWishart():
            least = prior.scale.shape[-1] - 1
            return scaled("strength", "scale", dof=least + times * (prior.dof - least))
        case LinearRegression():
            return scaled("precision", "shape", "scale", root=prior.root * times**0.5)
    raise LeftOut(f"{type(prior).__name__} has no weight to vary")
