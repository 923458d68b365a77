"""A linear model with normal noise.

sigma2 ~ InverseGamma(shape, scale), as scipy.stats.invgamma
beta | sigma2 ~ Normal(mean, sigma2 * inverse(precision))
y | x, beta, sigma2 ~ Normal(x . beta, variance sigma2)

Everything is computed from square roots of matrices: X'X would lose a column such as a timestamp.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import scipy
from scipy.special import betaln, gammaln, stdtrit

from conjugauge.models.core.arrays import (
    Array,
    Rows,
    Values,
    diagonal,
    fullest_columns,
    own_group,
    per_draw,
    with_own,
)
from conjugauge.models.core.axes import Axes
from conjugauge.models.core.design import Design
from conjugauge.models.core.errors import InputError, UndefinedError, listed
from conjugauge.models.core.family import check_fields, default
from conjugauge.models.core.pivots import marginal_pivot, standardised_pivot
from conjugauge.models.core.posterior import Posterior
from conjugauge.models.core.prior import Prior
from conjugauge.models.core.reference import Pivot
from conjugauge.models.core.statistics import Groups
from conjugauge.models.core.validation import number_table, numbers
from conjugauge.models.families.normal_defaults import (
    DEFAULT_STRENGTH,
    classical_scatter,
    lower_median,
)
from conjugauge.models.families.normal_inverse_gamma import NormalInverseGamma, reweighted_scale
from conjugauge.models.families.normal_inverse_wishart import require_narrow
from conjugauge.models.numerics.marginals import student_t
from conjugauge.models.numerics.matrices import (
    positive_definite,
    semidefinite_root,
    solve_vectors,
    vector,
)
from conjugauge.models.numerics.moments import CrossMoments, Moments
from conjugauge.models.numerics.student_t import NORMAL, log_t_without

if TYPE_CHECKING:
    from conjugauge.models.core.scope import Scope


# A direction of X with less spread than this, in standard units, is rounding.
COLLINEAR = 1e-6


def _data_root(statistics: CrossMoments) -> Array:
    """A few rows with the same cross products as all rows of [X, y]."""
    totals = np.sqrt(statistics.count)[..., None] * statistics.mean
    return np.concatenate([totals[..., None, :], semidefinite_root(statistics.scatter)], axis=-2)


@dataclass(frozen=True)
class LeastSquares:
    """What a default prior takes from the rows of one group."""

    rows: Array
    """A square matrix with the cross products of one average row of X, and of full rank."""
    mean: Array
    """Slopes of 0, and any intercept at the mean of y."""
    signal: float
    """The mean square of y about the fit of `mean`."""
    count: float
    spare: float
    misfit: float

    @classmethod
    def of(cls, own: CrossMoments, units: Array, intercept: Array) -> Self:
        """`units` serve the columns that are constant in this group."""
        count, width = float(own.count), len(own.mean) - 1
        sd = np.sqrt(diagonal(own.scatter) / count)
        units, slopes = np.where(sd > 0, sd, units), np.delete(np.arange(width), intercept)
        # An intercept fits the row of means exactly, and far from 0 that row would swamp the rest.
        data = (_data_root(own) / units / np.sqrt(count))[len(intercept) :]
        left, singular, right = np.linalg.svd(data[:, slopes], full_matrices=False)
        informed, y = singular > COLLINEAR, data[:, -1] * units[-1]
        residual = y - left[:, informed] @ (left[:, informed].T @ y)
        spare, signal = count - informed.sum() - len(intercept), float(y @ y)
        # Where the rows cannot tell coefficients apart, the prior is a ridge in standard units.
        sizes = np.where(informed & (spare >= 1), singular, 1)
        rows, mean = np.zeros((width, width)), np.zeros(width)
        rows[np.ix_(slopes, slopes)] = sizes[:, None] * right * units[slopes]
        rows[intercept], mean[intercept] = own.mean[:-1], own.mean[-1] / own.mean[intercept]
        misfit = count * max(residual @ residual, 1e-12 * sd[-1] ** 2)
        return cls(rows, mean, signal, count, spare, misfit if spare >= 1 and sd[-1] else 0.0)


@dataclass(frozen=True)
class Response:
    """The distribution of y given x, where a row is [x, y]. `spread` maps x to its leverage."""

    dof: Any
    beta: Array
    variance: Any
    spread: Array | None = None

    def fitted(self, x: Array) -> Array:
        return x @ self.beta.reshape(-1, x.shape[1]).T

    def leverage(self, x: Array) -> Any:
        if self.spread is None:
            return 0
        return ((x @ self.spread.reshape(-1, x.shape[1], x.shape[1])) ** 2).sum(-1).T

    def interval(self, x: Array, probability: float) -> Array:
        """Of one group: the mean, and the ends of the central interval, as (row, 3)."""
        scale = np.sqrt(self.variance * (1 + self.leverage(x)))
        return self.fitted(x) + [0, -1, 1] * scale * stdtrit(self.dof, (1 + probability) / 2)

    def log_prob(self, rows: Rows) -> Array:
        x, y, dof = rows[:, :-1], rows[:, -1:], np.ravel(self.dof)
        width = dof * np.ravel(self.variance) * (1 + self.leverage(x))
        misfit = (dof + 1) / 2 * np.log1p((y - self.fitted(x)) ** 2 / width)
        return np.where(np.isnan(y), 0, -betaln(dof / 2, 0.5) - np.log(width) / 2 - misfit)

    def random(self, rng: np.random.Generator, index: Array, like: Rows) -> Array:
        x = like[:, :-1]
        mean = (x * self.beta.reshape(-1, x.shape[1])[index]).sum(1)
        noise = np.sqrt(np.ravel(self.variance))[index] * rng.standard_normal(len(x))
        return np.column_stack([x, mean + noise])


@dataclass(frozen=True, eq=False, repr=False)
class LinearRegression(Prior):
    """The conjugate prior of a regression.

    A number for `mean` stands for every column, and one for `precision` times the identity.

    >>> LinearRegression(0, 1, shape=1, scale=1).fit([[1], [2]], [2, 5])["beta"].mean()
    array([2.])
    """

    mean: Any = None
    precision: Any = None
    shape: Any = 1.0
    scale: Any = None
    root: Any = field(default=None, repr=False, kw_only=True)
    """Triangular, with root' root = precision."""

    variables = {"beta": 1, "sigma2": 0}
    vector_fields = {"mean": 1, "precision": 2, "root": 2}
    axis_name = "feature"
    elementwise = False
    conditional = True
    has_response = True
    weight_fields = ("precision", "shape", "scale")
    saved_fields = {"root": "precision"}
    statistics = staticmethod(CrossMoments.of)

    def __post_init__(self) -> None:
        check_fields(self, positive=("shape", "scale"), real=("mean", "precision"))

    @classmethod
    def model_name(cls) -> str:
        return "regression" if cls is LinearRegression else super().model_name()

    def fit(
        self, x: Any, y: Any = None, *, intercept: bool | None = None, **options: Any
    ) -> Posterior:
        """A DataFrame's categorical and text columns get an indicator for each level but the first.

        By default an intercept is added only then, and only if no column is constant.
        """
        design = Design.of_table(x, y, intercept)
        if design is None:
            return super().fit(x, y, **options)
        return replace(super().fit(design.matrix(x), y, **options), source=design.saved())

    def read(self, x: Any, y: Any, labels: Sequence[Any] | None) -> tuple[Rows, list[Any]]:
        if y is None:
            raise InputError("LinearRegression needs both X and y")
        (design, labels), response = number_table(x, labels), numbers(y, "y")
        require_narrow(len(labels))
        if response.shape != design.shape[:1]:
            raise InputError(f"X has {len(design)} rows, but y has shape {response.shape}")
        answered = ~np.isnan(response)
        if (incomplete := (np.isnan(design) & answered[:, None]).any(0)).any():
            raise InputError(
                f"regression cannot integrate out the missing values in "
                f"{listed(np.array(labels)[incomplete])}; drop or fill those rows, or leave those "
                f"columns out"
            )
        rows = np.column_stack([design, response])
        rows[~answered] = np.nan
        return rows, labels

    def resolved(self, statistics: CrossMoments, labels: Sequence[Any] | None) -> Self:
        width = statistics.mean.shape[-1] - 1
        prior = self if self.explicit else self._with_defaults(statistics)
        root, groups = prior.root, np.shape(statistics.count)
        if root is None:
            precision = positive_definite(prior.precision, width, "precision", groups)
            root = np.linalg.cholesky(precision).mT
        mean = vector(prior.mean, width, "mean", groups)
        return replace(prior, mean=mean, precision=root.mT @ root, root=root)

    def _with_defaults(self, statistics: CrossMoments) -> Self:
        """Zellner's prior in each group: the precision is a small multiple of X'X."""
        centre, _, variance = statistics.diagonal().pooled(columns=1)
        if not variance[-1] > 0:
            raise InputError("y does not vary, so LinearRegression needs an explicit prior")
        if not np.isfinite(variance).all():
            raise InputError("the values are too large to square; rescale them")
        units = np.sqrt(np.where(variance > 0, variance, np.where(centre != 0, centre**2, 1)))
        intercept = np.flatnonzero((variance[:-1] == 0) & (centre[:-1] != 0))[:1]
        groups, stand_in = (
            np.shape(statistics.count),
            CrossMoments(np.ones(()), centre, np.diag(0 * centre)),
        )
        each = (statistics.map(itemgetter(group)) for group in np.ndindex(groups))
        fits = [LeastSquares.of(own if own.count else stand_in, units, intercept) for own in each]
        rows, mean, signal, count, spare, misfit = (
            np.reshape(field, groups + np.shape(field[0]))
            for field in zip(*(vars(fit).values() for fit in fits), strict=True)
        )
        # A group with no residuals has to borrow a noise variance.
        noise = misfit / np.maximum(spare, 1)
        noise = np.where(noise > 0, noise, lower_median(noise.ravel()) or variance[-1])
        # A lone row is not its own prior mean, or leave-one-out would predict it from itself.
        lone = count < 2
        own_mean, signal = mean, signal + lone * variance[-1]
        mean = mean.copy()
        mean[..., intercept] = np.where(
            lone[..., None], centre[-1] / centre[intercept], mean[..., intercept]
        )
        if self.mean is not None:
            mean = vector(self.mean, len(units) - 1, "mean")
        # The prior must reach from its mean to the data.
        signal = signal + ((rows @ (mean - own_mean)[..., None]) ** 2).sum((-2, -1))
        strength = DEFAULT_STRENGTH * noise / (noise + signal)
        root = np.linalg.qr(np.sqrt(strength)[..., None, None] * rows, mode="r")
        matched = classical_scatter(2 * self.shape, count, misfit, noise, spare) / 2
        return type(self)(
            mean,
            default(self.precision, root.mT @ root),
            self.shape,
            default(self.scale, np.where(misfit > 0, matched, self.shape * noise)),
            root=root if self.precision is None else None,
        )

    def narrowed(self, shape: tuple[int, ...], rows: Rows, most: int) -> tuple[Self, Array]:
        """It has no correlations and expects some noise, so no table is ill-conditioned in it."""
        columns, y = fullest_columns(rows[:, :-1], most), rows[~np.isnan(rows[:, -1]), -1]
        root = np.sqrt(diagonal(self.precision))[..., columns, None] * np.eye(len(columns))
        scale = np.maximum(self.scale, 1e-6 * len(y) * y.var() if len(y) else 0)
        own = replace(self, mean=self.mean[..., columns], precision=root**2, root=root, scale=scale)
        return own, np.append(columns, shape[-1])

    def reweighted(self, times: float) -> Self:
        return replace(super().reweighted(times), root=self.root * times**0.5)

    @property
    def has_own_scale(self) -> bool:
        return self.scale is not None

    def reweighted_default(self, times: float, after: Any) -> Self:
        return replace(self.reweighted(times), scale=reweighted_scale(self, times, after))

    def updated(self, statistics: CrossMoments) -> Self:
        data = _data_root(statistics)
        data[..., -1] -= (data[..., :-1] @ self.mean[..., None])[..., 0]
        prior = np.zeros((*data.shape[:-2], data.shape[-1] - 1, data.shape[-1]))
        prior[..., :-1] = self.root
        triangle = np.linalg.qr(np.concatenate([data, prior], axis=-2), mode="r")
        root = triangle[..., :-1, :-1]
        mean = self.mean + solve_vectors(root, triangle[..., :-1, -1])
        scale = self.scale + triangle[..., -1, -1] ** 2 / 2
        return type(self)(mean, root.mT @ root, self.shape + statistics.count / 2, scale, root=root)

    def _log_normaliser(self) -> Array:
        volume = np.log(abs(diagonal(self.root))).sum(-1)
        return gammaln(self.shape) - self.shape * np.log(self.scale) - volume

    def log_evidence(self, statistics: CrossMoments) -> float:
        change = self.updated(statistics)._log_normaliser() - self._log_normaliser()
        return float(np.sum(change - statistics.count / 2 * np.log(2 * np.pi)))

    def mle(self, statistics: CrossMoments) -> dict[str, Array]:
        data = _data_root(statistics)
        triangle = np.linalg.qr(data, mode="r")
        if (abs(diagonal(triangle)) <= 1e-12 * np.linalg.norm(data, axis=-2)).any():
            raise UndefinedError(
                "there is no ML estimate: the columns of X are collinear, or they fit y exactly"
            )
        beta = solve_vectors(triangle[..., :-1, :-1], triangle[..., :-1, -1])
        return {"beta": beta, "sigma2": triangle[..., -1, -1] ** 2 / statistics.count}

    def marginals(self) -> dict[str, Any]:
        dof, noise = (np.asarray(x)[..., None] for x in (2 * self.shape, self.scale / self.shape))
        spread = np.sqrt(noise * (np.linalg.inv(self.root) ** 2).sum(-1))
        return {
            "beta": student_t(dof, self.mean, spread),
            "sigma2": scipy.stats.invgamma(self.shape, scale=self.scale),
        }

    def mode(self) -> dict[str, Array]:
        return {
            "beta": self.mean,
            "sigma2": self.scale / (self.shape + 1 + self.mean.shape[-1] / 2),
        }

    def _scores(self, values: Values) -> Array:
        white = (self.root @ (values["beta"] - self.mean)[..., None])[..., 0]
        return white / np.sqrt(values["sigma2"])[..., None]

    def log_density(self, values: Values) -> Array:
        sigma2 = values["sigma2"]
        normal = scipy.stats.norm.logpdf(self._scores(values)) - np.log(sigma2)[..., None] / 2
        normal += np.log(abs(diagonal(self.root)))
        return per_draw(normal) + per_draw(self.marginals()["sigma2"].logpdf(sigma2))

    def random(self, rng: np.random.Generator, draws: int) -> dict[str, Array]:
        sigma2 = self.scale / rng.gamma(self.shape, size=(draws, *np.shape(self.scale)))
        noise = np.linalg.inv(self.root) @ rng.standard_normal((draws, *self.mean.shape, 1))
        return {"beta": self.mean + np.sqrt(sigma2)[..., None] * noise[..., 0], "sigma2": sigma2}

    def pivots(self, values: Values, axes: Mapping[str, Axes]) -> Iterator[Pivot]:
        for name, distribution in self.marginals().items():
            yield marginal_pivot(name, values, distribution, axes, independent=name == "sigma2")
        yield standardised_pivot(
            "beta", "sigma2", self._scores(values), axes["beta"], one_scale=True
        )

    def likelihood(self, values: Values) -> Response:
        return Response(NORMAL, values["beta"], values["sigma2"])

    def predictive(self) -> Response:
        return Response(
            2 * self.shape, self.mean, self.scale / self.shape, np.linalg.inv(self.root)
        )

    def log_predictive_without(self, rows: Rows, index: Array) -> Array:
        distribution, x, y = self.predictive(), rows[:, :-1], rows[:, -1]
        dof, scale = np.ravel(2 * self.shape)[index], np.ravel(2 * self.scale)[index]
        distance = (y - own_group(distribution.fitted(x), index)) ** 2 / scale
        own = log_t_without(
            distance, own_group(distribution.leverage(x), index), dof, np.log(scale)
        )
        return with_own(distribution.log_prob(rows), index, np.where(np.isnan(y), 0, own))

    def inputs(self, statistics: CrossMoments) -> dict[str, Any]:
        """Rotate beta so that prior and likelihood are each a product of normal means.

        Take the singular values of X inverse(root) = U diag(s) V', and put beta = mean +
        inverse(root) V g. Under the prior, each g[j] is Normal(0, sigma2). With r = U'(y - X mean),
        the residual sum of squares is the sum of s[j]^2 (g[j] - r[j] / s[j])^2, plus the squares of
        the rest of r. So g[j] is the mean of s[j]^2 rows that average r[j] / s[j], which is the
        model of `NormalInverseGamma.inputs`. Its coordinates are nearly spherical, whatever X is.
        """
        data, inverse = _data_root(statistics), np.linalg.inv(self.root)
        design = data[..., :-1]
        response = data[..., -1] - (design @ self.mean[..., None])[..., 0]
        left, singular, right = np.linalg.svd(design @ inverse)
        rotated = (left.mT @ response[..., None])[..., 0]
        width, informed = self.mean.shape[-1], singular > 1e-8
        means = np.where(informed, rotated[..., :width] / np.where(informed, singular, 1), 0)
        misfit = (rotated[..., width:] ** 2).sum(-1) + (rotated[..., :width] ** 2 * ~informed).sum(
            -1
        )

        prior = NormalInverseGamma(
            0, 1, *(np.asarray(x)[..., None] for x in (self.shape, self.scale))
        )
        count, misfit = np.asarray(statistics.count)[..., None], misfit[..., None]
        given = prior.inputs(Moments(count, 0 * count, misfit), Moments(singular**2, means, misfit))
        return given | {"origin": self.mean, "basis": inverse @ right.mT}

    @staticmethod
    def declare(scope: "Scope", given: Any) -> None:
        NormalInverseGamma.declare(scope, given, "beta")

    def constrain(self, free: Sequence[Any], given: Any, xp: Any) -> dict[str, Any]:
        rotated = NormalInverseGamma().constrain(free, given, xp)
        beta = given.origin + (given.basis @ rotated["mu"][..., None])[..., 0]
        return {"beta": beta, "sigma2": rotated["sigma2"][..., 0]}

    def log_jacobian(self, free: Sequence[Array], given: Any) -> Array:
        """As for one mean: e^u from sigma2, and e^(u / 2) from each g[j]. The basis is constant."""
        return (1 + self.mean.shape[-1] / 2) * per_draw(free[0])

    def declare_rows(self, scope: "Scope", rows: Array, groups: Groups) -> None:
        import pymc as pm

        sigma2 = pm.InverseGamma(alpha=self.shape, beta=self.scale, **scope.variable("sigma2"))
        # A Cholesky factor of inverse(precision), found without squaring its condition number.
        factor = np.linalg.qr(np.linalg.inv(self.root).mT, mode="r").mT
        factor = factor * np.sign(diagonal(factor))[..., None, :]
        chol = sigma2[..., None, None] ** 0.5 * factor
        beta = pm.MvNormal(mu=self.mean, chol=chol, **scope.variable("beta"))
        seen = ~np.isnan(rows[:, -1])
        index, x, y = groups.index[seen], rows[seen, :-1], rows[seen, -1]
        mean = (beta.reshape((-1, x.shape[1]))[index] * x).sum(1)
        scope.observe(pm.Normal.dist(mean, sigma2.ravel()[index] ** 0.5), y, groups.weights[seen])
