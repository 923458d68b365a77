"""Parts and variants of an exact law: single parameters, a few columns, a heavier prior."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ...models.beta_bernoulli import BetaBernoulli
from ...models.dirichlet import Dirichlet
from ...models.discrete_coin import DiscreteCoin
from ...models.exact import Factor
from ...models.family import Family
from ...models.gamma_poisson import GammaPoisson
from ...models.linear_regression import LinearRegression
from ...models.marginals import InverseWishartEntries, PointMasses
from ...models.normal_inverse_gamma import NormalInverseGamma
from ...models.normal_inverse_wishart import NormalInverseWishart
from ...models.normal_known_variance import NormalKnownVariance
from ...models.target import Array, Axes, shape_of
from ..decision_plots import separation
from .content import LeftOut, short

MOST_PARAMETERS = 3_000


@dataclass(frozen=True)
class Elements:
    """A scipy.stats law with its parameters. Freezing one anew would cost a millisecond."""

    dist: Any
    args: Sequence[Any]
    kwds: Mapping[str, Any]

    def __getattr__(self, method: str) -> Any:
        function = getattr(self.dist, method)
        return lambda *at: function(*at, *self.args, **self.kwds)


def pick(law: Any, shape: tuple[int, ...], places: Any) -> Any:
    """The law of some elements of an array, by flat position; None for a law of another sort."""
    if isinstance(law, PointMasses):
        masses = np.broadcast_to(law.masses, (*shape, len(law.points)))
        return PointMasses(law.points, masses.reshape(-1, len(law.points))[places])
    if not all(hasattr(law, name) for name in ("dist", "args", "kwds")):
        return None
    args = [np.broadcast_to(value, shape).flat[places] for value in law.args]
    kwds = {key: np.broadcast_to(value, shape).flat[places] for key, value in law.kwds.items()}
    return Elements(law.dist, args, kwds)


def centre_and_spread(law: Any) -> tuple[Array, Array]:
    """The median and half the central 68%, which every law has; for point masses, mean and SD."""
    if isinstance(law, PointMasses):
        return law.mean(), law.std()
    low, median, high = law.ppf(np.array([[0.1587], [0.5], [0.8413]]))
    return median, (high - low) / 2


@dataclass(frozen=True)
class Variable:
    """Some scalar parameters of one variable, the most telling first."""

    name: str
    axes: Axes
    places: Array
    law: Any
    on_diagonal: bool

    def __len__(self) -> int:
        return len(self.places)

    def label(self, number: int) -> str:
        cell = np.unravel_index(self.places[number], shape_of(self.axes))
        labels = [short(axis.labels[i]) for axis, i in zip(self.axes, cell, strict=True)]
        labels += labels[-1:] * self.on_diagonal
        return f"{self.name}[{', '.join(labels)}]" if labels else self.name

    def single(self, number: Any) -> Any:
        return pick(self.law, (len(self),), number)


@dataclass(frozen=True)
class Parameters:
    """The scalar parameters of a factor. Of a covariance matrix, they are the variances."""

    factor: Factor
    grouped: bool

    @cached_property
    def _marginals(self) -> dict[str, Any]:
        return self.factor.law.marginals()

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

    def under(self, law: Family) -> list[Variable]:
        """The same parameters under another law of the family."""
        return list(self._variables(law.marginals()))

    def _variables(self, marginals: Mapping[str, Any]) -> Iterator[Variable]:
        for name, law in marginals.items():
            axes, matrix = self.factor.axes[name], isinstance(law, InverseWishartEntries)
            if matrix:
                law, axes = law.variances(), axes[:-1]
            shape = shape_of(axes)
            places = np.arange(np.prod(shape, dtype=int))
            if len(shape) == 2:
                places = places.reshape(shape).T[np.argsort(-self.interest, kind="stable")].ravel()
            if len(places) > MOST_PARAMETERS:
                rest = np.linspace(100, len(places) - 1, MOST_PARAMETERS - 100).astype(int)
                places = np.append(places[:100], places[rest])
            yield Variable(
                self.factor.prefix + name, axes, places, pick(law, shape, places), matrix
            )


def of_columns(law: Any, shape: tuple[int, ...], columns: Array) -> Family:
    """The law of the parameters of a few columns. Levels of a Dirichlet become separate coins."""
    if isinstance(law, Dirichlet):
        rest = law.totals(law.alpha) - law.alpha
        return BetaBernoulli(law.alpha[..., columns], rest[..., columns])
    if isinstance(law, NormalInverseWishart):
        scale, dof = law.scale[..., columns, :][..., columns], law.dof - shape[-1] + len(columns)
        return replace(law, mean=law.mean[..., columns], dof=dof, scale=scale)
    fields = law.hyperparameters.items()
    return type(law)(**{name: np.broadcast_to(x, shape)[..., columns] for name, x in fields})


def reweighted(prior: Family, times: float) -> Family:
    """The prior with the same centre, worth `times` as many observations."""

    def scaled(*names: str, **others: Any) -> Family:
        return replace(prior, **{name: times * getattr(prior, name) for name in names}, **others)

    match prior:
        case BetaBernoulli():
            return scaled("a", "b")
        case Dirichlet():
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
