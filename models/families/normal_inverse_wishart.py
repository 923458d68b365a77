"""A normal mean vector and covariance matrix.

Sigma ~ InverseWishart(dof, scale), as scipy.stats.invwishart
mu | Sigma ~ Normal(mean, Sigma / strength)
x | mu, Sigma ~ Normal(mu, Sigma)
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.special import multigammaln

from conjugauge.models.core.arrays import (
    Array,
    Rows,
    Values,
    batches,
    dense,
    diagonal,
    outer,
    own_group,
    per_draw,
    with_own,
)
from conjugauge.models.core.axes import Axes
from conjugauge.models.core.errors import InputError, LimitError, UndefinedError, listed
from conjugauge.models.core.family import check_fields, default
from conjugauge.models.core.pivots import (
    bartlett_factors,
    bartlett_pivots,
    covariance_root,
    diagonal_pivot,
    marginal_pivot,
    standardised_pivot,
)
from conjugauge.models.core.prior import Prior
from conjugauge.models.core.reference import Pivot
from conjugauge.models.core.statistics import Groups
from conjugauge.models.core.validation import number_table
from conjugauge.models.families.normal_defaults import DEFAULT_STRENGTH, GroupScales
from conjugauge.models.numerics.marginals import InverseWishartEntries, student_t
from conjugauge.models.numerics.matrices import (
    log_det,
    positive_definite,
    solve_vectors,
    unpack_root,
    vector,
)
from conjugauge.models.numerics.moments import CrossMoments
from conjugauge.models.numerics.student_t import NORMAL, JointT, anchor, log_t_without

if TYPE_CHECKING:
    from conjugauge.models.core.scope import Scope

MAX_COLUMNS = 1_000


def require_narrow(width: int) -> None:
    if width > MAX_COLUMNS:
        raise LimitError(
            f"a covariance matrix of {width:,} columns is past the limit of {MAX_COLUMNS:,}; "
            'choose fewer columns, or covariance="diagonal"'
        )


def require_whole_rows(rows: Rows, names: Any) -> None:
    """A row that is partly missing has no conjugate update."""
    for batch in batches(*rows.shape):
        missing = np.isnan(dense(rows[batch]))
        if missing.any() and (partial := missing[~missing.all(1)].any(0)).any():
            raise InputError(
                f"a full or shared covariance cannot be fitted exactly to the missing values in "
                f"{listed(np.array(names, dtype=object)[partial])}; drop or fill those rows, leave "
                'those columns out, or use covariance="diagonal" or Naive Bayes, '
                "which integrate missing values out"
            )


@dataclass(frozen=True, eq=False, repr=False)
class NormalInverseWishart(Prior):
    """The conjugate prior of a mean vector and covariance matrix.

    A number for `mean` stands for every column, and one for `scale` times the identity. By default
    it lies around each group's own mean, and gives the classical 95% interval in each column.

    >>> NormalInverseWishart(0, 1, dof=3, scale=1).fit([[1, 0], [2, 3]])["mu"].mean()
    array([1., 1.])
    """

    mean: Any = None
    strength: Any = None
    dof: Any = None
    scale: Any = None
    in_classifier: bool = field(default=False, repr=False, kw_only=True)
    """A default scale may then borrow from the classes that are alike."""

    variables = {"mu": 1, "Sigma": 2}
    vector_fields = {"mean": 1, "scale": 2}
    axis_name = "feature"
    elementwise = False
    many_columns = True
    normal = True
    weight_fields = ("strength", "scale")
    statistics = staticmethod(CrossMoments.of)

    def __post_init__(self) -> None:
        check_fields(self, positive=("strength", "dof"), real=("mean", "scale"))

    # Each group has its own covariance here. SharedCovariance overrides these two.

    @staticmethod
    def _pool(by_group: Any, event_axes: int) -> Any:
        """Sum over the groups that share a covariance."""
        return by_group

    @staticmethod
    def _spread(by_covariance: Any, event_axes: int) -> Any:
        """Broadcast against the groups that share a covariance."""
        return by_covariance

    @property
    def _width(self) -> int:
        return self.scale.shape[-1]

    def read(self, x: Any, y: Any, labels: Sequence[Any] | None) -> tuple[Rows, list[Any]]:
        rows, labels = number_table(x, labels)
        require_narrow(len(labels))
        return rows, labels

    def require_fittable(self, rows: Rows, labels: Sequence[Any]) -> None:
        require_whole_rows(rows, labels)

    def resolved(self, statistics: CrossMoments, labels: Sequence[Any] | None) -> Self:
        width = statistics.mean.shape[-1]
        if self.dof is not None and np.any(self.dof <= width - 1):
            raise InputError(f"dof must be above {width - 1}, one less than the number of columns")
        prior = self if self.explicit else self._with_defaults(statistics)
        mean = vector(prior.mean, width, "mean", np.shape(statistics.count))
        covariances = np.shape(self._pool(statistics.count, 0))
        scale = positive_definite(prior.scale, width, "scale", covariances)
        return replace(prior, mean=mean, scale=scale)

    def _with_defaults(self, statistics: CrossMoments) -> Self:
        groups, width = GroupScales(statistics.diagonal(), columns=1), statistics.mean.shape[-1]
        given = None if self.mean is None else vector(self.mean, width, "mean")
        mean = default(given, groups.centre)
        vagueness = groups.vagueness(mean, groups.variance).mean(-1)
        strength = default(self.strength, DEFAULT_STRENGTH / vagueness)
        # A column's mean has dof - width + 1 degrees of freedom under the prior.
        pseudo_rows = 2 + 1.5 * width if self.in_classifier else 1
        dof, scale = default(self.dof, width - 1 + pseudo_rows), self.scale
        if scale is None:
            groups.require_spread(type(self).__name__)
            pseudo_rows = np.asarray(dof - width + 1)[..., None]
            squares = self._default_squares(groups, pseudo_rows, np.asarray(strength)[..., None])
            # Each group's correlations count in its own units, so a wide one does not rule them.
            variance = (squares + self._pool(groups.moments.scatter, 1)) / (
                pseudo_rows + self._pool(groups.moments.count, 1)
            )
            standard = self._pool(statistics.scatter, 2) / outer(np.sqrt(variance))
            # Half a pseudo-row for each column shrinks them, so collinear columns do no harm.
            pooled = standard.reshape(-1, width, width).sum(0) + width / 2 * np.eye(width)
            scale = pooled * outer(np.sqrt(squares / diagonal(pooled)))
        return type(self)(mean, strength, dof, scale)

    def _default_squares(self, groups: GroupScales, pseudo_rows: Array, strength: Array) -> Array:
        """The diagonal of the default scale."""
        rule = groups.borrowed_prior_scatter if self.in_classifier else groups.prior_scatter
        return rule(pseudo_rows, strength)

    def of_columns(self, shape: tuple[int, ...], columns: Array) -> Self:
        scale, dof = self.scale[..., columns, :][..., columns], self.dof - shape[-1] + len(columns)
        return replace(self, mean=self.mean[..., columns], dof=dof, scale=scale)

    def reweighted(self, times: float) -> Self:
        least = self._width - 1
        return replace(super().reweighted(times), dof=least + times * (self.dof - least))

    @property
    def has_own_scale(self) -> bool:
        return self.scale is not None

    def reweighted_default(self, times: float, after: Any) -> Self:
        least = self._width - 1
        weight = np.asarray((self.dof - least) / (after.dof - least))[..., None]
        share = np.minimum(weight * diagonal(after.scale) / diagonal(self.scale), 1)
        change = outer(np.sqrt(1 + (times - 1) * share))
        return replace(self.reweighted(times), scale=self.scale * change)

    def updated(self, statistics: CrossMoments) -> Self:
        strength, shift = self.strength + statistics.count, statistics.mean - self.mean
        share = np.asarray(statistics.count / strength)
        between = np.asarray(self.strength * share)[..., None, None] * outer(shift)
        scale = self.scale + self._pool(statistics.scatter + between, 2)
        dof = self.dof + self._pool(statistics.count, 0)
        return type(self)(self.mean + share[..., None] * shift, strength, dof, scale)

    def _log_wishart_normaliser(self) -> Array:
        half = np.asarray(self.dof / 2)
        return multigammaln(half, self._width) - half * log_det(self.scale / 2)

    def log_evidence(self, statistics: CrossMoments) -> float:
        after = self.updated(statistics)
        covariances = after._log_wishart_normaliser() - self._log_wishart_normaliser()
        means = np.log(self.strength / after.strength) - statistics.count * np.log(2 * np.pi)
        return float(np.sum(covariances) + self._width / 2 * np.sum(means))

    def mle(self, statistics: CrossMoments) -> dict[str, Array]:
        if not np.all(statistics.count):
            raise UndefinedError("mu has no ML estimate where there are no observations")
        count = np.asarray(self._pool(statistics.count, 0))[..., None, None]
        values = {"mu": statistics.mean, "Sigma": self._pool(statistics.scatter, 2) / count}
        self.likelihood(values).root  # noqa: B018 (a singular covariance raises)
        return values

    def marginals(self) -> dict[str, Any]:
        dof = np.asarray(self.dof - self._width + 1)[..., None]
        variance = diagonal(self.scale) / (dof * np.asarray(self.strength)[..., None])
        return {
            "mu": student_t(dof, self.mean, np.sqrt(variance)),
            "Sigma": InverseWishartEntries(self.dof, self.scale),
        }

    def _means_per_covariance(self) -> Array:
        return self._pool(np.ones_like(self.strength), 0)

    def mode(self) -> dict[str, Array]:
        divisor = np.asarray(self.dof + self._width + 1 + self._means_per_covariance())
        return {"mu": self.mean, "Sigma": self.scale / divisor[..., None, None]}

    def _standardise(self, values: Values) -> tuple[Array, Array, Array]:
        """Sigma's Cholesky factor, its Bartlett factor, and the standard scores of mu."""
        root = covariance_root("Sigma", values["Sigma"])
        inverse = np.linalg.inv(root)
        scores = (self._spread(inverse, 2) @ (values["mu"] - self.mean)[..., None])[..., 0]
        weight = np.sqrt(self.strength)[..., None]
        return root, inverse @ np.linalg.cholesky(self.scale), weight * scores

    def log_density(self, values: Values) -> Array:
        root, bartlett, scores = self._standardise(values)
        power = self.dof + self._width + 1 + self._means_per_covariance()
        kernel = -per_draw(power * np.log(diagonal(root)).sum(-1))
        constant = self._width / 2 * np.sum(np.log(self.strength / (2 * np.pi)))
        constant -= np.sum(self._log_wishart_normaliser())
        return kernel - (per_draw(bartlett**2) + per_draw(scores**2)) / 2 + constant

    def _bartlett_degrees(self) -> Array:
        return np.asarray(self.dof)[..., None] - self._width + 1 + np.arange(self._width)

    def random(self, rng: np.random.Generator, draws: int) -> dict[str, Array]:
        degrees = np.broadcast_to(self._bartlett_degrees(), self.scale.shape[:-1])
        bartlett = bartlett_factors(degrees, rng, draws)
        root = np.linalg.cholesky(self.scale) @ np.linalg.inv(bartlett)
        noise = (self._spread(root, 2) @ rng.standard_normal((draws, *self.mean.shape, 1)))[..., 0]
        return {
            "mu": self.mean + noise / np.sqrt(self.strength)[..., None],
            "Sigma": root @ root.mT,
        }

    def pivots(self, values: Values, axes: Mapping[str, Axes]) -> Iterator[Pivot]:
        distributions = self.marginals()
        yield marginal_pivot("mu", values, distributions["mu"], axes, independent=False)
        variances = distributions["Sigma"].variances()
        yield diagonal_pivot("Sigma", values["Sigma"], variances, axes["Sigma"])
        _, bartlett, scores = self._standardise(values)
        yield from bartlett_pivots("Sigma", bartlett, self._bartlett_degrees(), axes["Sigma"])
        standardised = standardised_pivot("mu", "Sigma", scores, axes["mu"])
        yield replace(standardised, scaled_by="Sigma Bartlett diagonal")

    def likelihood(self, values: Values) -> JointT:
        return JointT.of(NORMAL, values["mu"], self._spread(values["Sigma"], 2))

    def predictive(self) -> JointT:
        dof = self.dof - self._width + 1
        return JointT.of(dof, self.mean, self.scale, (1 + 1 / self.strength) / dof)

    def log_predictive_without(self, rows: Rows, index: Array) -> Array:
        distribution = self.predictive()
        distance = own_group(distribution.squared_distances(dense(rows)), index)
        dof, strength, volume = (
            np.ravel(value + 0 * self.strength)[index]
            for value in (self.dof, self.strength, log_det(self.scale))
        )
        with np.errstate(invalid="ignore", divide="ignore"):
            own = log_t_without(distance, 1 / strength, dof, volume, self._width)
        return with_own(distribution.log_prob(rows), index, np.where(np.isnan(distance), 0, own))

    def inputs(self, statistics: CrossMoments) -> dict[str, Any]:
        """The model in whitened columns: Sigma = R inverse(P) R', mu = centre + unit * R m.

        R is `root`, and unit^2 = 1 / weight. Whitening turns the scale and the scatter S into
        inverse(R) S inverse(R)', and P ~ Wishart(dof, inverse of the whitened scale). With
        P = L L', the sampled score z = L' m is Normal(L' prior_mean, prior_sd), and the log
        likelihood is

            count log det L - (trace(scatter P) + data_precision |z - L' data_mean|^2) / 2
        """
        count, strength = (np.asarray(x)[..., None] for x in (statistics.count, self.strength))
        centre, weight = anchor(count, statistics.mean, strength, self.mean)
        # The data's covariance whitens the columns; the prior's share covers collinear ones.
        scatter, rows = self._pool(statistics.scatter, 2), self._pool(statistics.count, 0)
        root = np.linalg.cholesky(
            (scatter + self.scale) / np.maximum(rows, self.dof)[..., None, None]
        )
        inverse = np.linalg.inv(root)
        return {
            "centre": centre,
            "root": root,
            "unit": weight**-0.5,
            "dof": np.asarray(self.dof)[..., None],
            "scale": inverse @ self.scale @ inverse.mT,
            "prior_mean": np.sqrt(weight) * solve_vectors(root, self.mean - centre),
            "prior_sd": np.sqrt(weight / strength),
            "count": rows,
            "scatter": inverse @ scatter @ inverse.mT,
            "data_mean": np.sqrt(weight) * solve_vectors(root, statistics.mean - centre),
            "data_precision": count / weight,
        }

    @classmethod
    def declare(cls, scope: "Scope", given: Any) -> None:
        import pymc as pm
        import pytensor.tensor as pt

        from conjugauge.models.core.scope import lengths

        # The whitened precision is Wishart. It is written in its Cholesky factor, which compiles
        # and runs several times faster than pm.Wishart. With d columns and rows i from 0, the
        # power of L[i, i] is dof - d - 1 from the Wishart's det(P)^((dof - d - 1) / 2), plus d - i
        # from the Jacobian of P = L L', plus 1 for sampling its log: dof - i.
        *batch, width, _ = lengths(given.scatter)
        packed = pm.Flat(f"{scope.prefix}precision_root", shape=(*batch, width * (width + 1) // 2))
        root, log_diagonal = unpack_root(packed, width, pt)
        precision = root @ root.mT
        powers = given.dof - pt.arange(width)
        scope.prior((powers * log_diagonal).sum() - (given.scale * precision).sum() / 2)

        def standardised(means: Any) -> Any:
            return (means[..., None] * cls._spread(root, 2)).sum(-2)

        where = scope.like("mu_standardised", given.data_mean)
        score = pm.Normal(mu=standardised(given.prior_mean), sigma=given.prior_sd, **where)
        misfit = given.data_precision * (score - standardised(given.data_mean)) ** 2
        volume = given.count * log_diagonal.sum(-1)
        scope.likelihood(volume.sum() - (misfit.sum() + (given.scatter * precision).sum()) / 2)

    def constrain(self, free: Sequence[Any], given: Any, xp: Any) -> dict[str, Any]:
        packed, score = free
        factor, _ = unpack_root(packed, self._width, xp)
        root = given.root @ xp.linalg.inv(factor).mT
        mu = given.centre + given.unit * (self._spread(root, 2) @ score[..., None])[..., 0]
        return {"mu": mu, "Sigma": root @ root.mT}

    def log_jacobian(self, free: Sequence[Array], given: Any) -> Array:
        """A power of each L[i, i], with d columns and rows i from 0, from three steps.

        1. The packed coordinates to P = L L'. Taken row by row, the Jacobian is triangular, and
           L[i, i] is on its diagonal once for each of the d - i entries of P's column i. Sampling
           log L[i, i] adds one more: d + 1 - i.
        2. P to its inverse. On symmetric matrices that is det(P)^-(d + 1), so -2 (d + 1).
        3. Each score z to its mean, m = inverse(L') z. That is 1 / det L, so -1 for each mean
           that shares the covariance.

        Sigma does not depend on z, and R and `unit` are constant.
        """
        width, row = self._width, np.arange(self._width)
        means = np.size(given.data_precision) // np.size(given.count)
        powers = (width + 1 - row) - 2 * (width + 1) - means
        return per_draw(powers * unpack_root(free[0], width, np)[1])

    def declare_rows(self, scope: "Scope", rows: Array, groups: Groups) -> None:
        import pymc as pm
        import pytensor.tensor as pt

        # PyMC truncates degrees of freedom that are not already a tensor.
        dof, where = pt.constant(self.dof, dtype="float64"), scope.variable("Sigma", "precision")
        precision = pm.Wishart(nu=dof, V=np.linalg.inv(self.scale), **where)
        covariance = self._spread(scope.derived("Sigma", pt.linalg.inv(precision)), 2)
        of_mean = covariance / np.asarray(self.strength)[..., None, None]
        mu = pm.MvNormal(mu=self.mean, cov=of_mean, **scope.variable("mu"))
        matrices = covariance.reshape((-1, self._width, self._width))
        for group in range(groups.count):
            own = (groups.index == group) & ~np.isnan(rows[:, 0])
            if own.any():
                matrix = matrices[pt.minimum(group, matrices.shape[0] - 1)]
                distribution = pm.MvNormal.dist(
                    mu.reshape((-1, self._width))[group], matrix, size=int(own.sum())
                )
                scope.observe(
                    distribution, rows[own], groups.weights[own], f"_{group}" * (groups.count > 1)
                )

    def textbook_point(self, values: Values) -> tuple[Values, Any]:
        """Inverting a symmetric matrix stretches volume by det(Sigma)^-(d + 1)."""
        precision = np.linalg.inv(values["Sigma"])
        point = {"precision": (precision + precision.mT) / 2, "mu": values["mu"]}
        return point, -(self._width + 1) * per_draw(log_det(values["Sigma"]))
