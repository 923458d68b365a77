"""Shares of several levels.

p ~ Dirichlet(alpha)
label | p ~ Categorical(p), or a row of counts | p ~ Multinomial(its total, p)
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse
from scipy.special import gammaln, xlogy

from conjugauge.models.core.arrays import (
    Array,
    Rows,
    Values,
    fullest_columns,
    per_draw,
    split_missing,
)
from conjugauge.models.core.axes import Axes
from conjugauge.models.core.errors import InputError, UndefinedError
from conjugauge.models.core.family import Family, check_fields
from conjugauge.models.core.labels import matching, plain
from conjugauge.models.core.pivots import (
    dirichlet_draws,
    later_totals,
    marginal_pivot,
    share_marginals,
    stick_pivot,
)
from conjugauge.models.core.prior import Prior
from conjugauge.models.core.reference import Pivot
from conjugauge.models.core.statistics import Groups, Statistics
from conjugauge.models.core.validation import hyperparameter
from conjugauge.models.families.beta_bernoulli import BetaBernoulli, Tally
from conjugauge.models.numerics.large_counts import log_beta_ratio

if TYPE_CHECKING:
    from conjugauge.models.core.scope import Scope


@dataclass(frozen=True, eq=False)
class LevelCounts(Statistics):
    counts: Array

    never_negative = ("counts",)

    def observations(self) -> Array:
        return self.counts

    def varies(self) -> Array:
        return self.counts.sum(0) > 0


@dataclass(frozen=True)
class Multinomial:
    """Ordered draws from fixed shares, so with no counting coefficient."""

    shares: Array
    segments: Sequence[slice]

    def log_prob(self, rows: Rows) -> Array:
        shares, counts = self.shares.reshape(-1, rows.shape[1]), split_missing(rows)[0]
        never = shares == 0
        finite = counts @ np.log(shares + never).T
        return np.where(counts @ (1.0 * never.T) > 0, -np.inf, finite) if never.any() else finite

    def random(self, rng: np.random.Generator, index: Array, like: Rows) -> Array:
        shares = self.shares.reshape(-1, like.shape[1])[index]
        totals = (np.nansum(like[:, segment], 1).round().astype(int) for segment in self.segments)
        pairs = zip(totals, self.segments, strict=True)
        return np.hstack([rng.multinomial(n, shares[:, segment]) for n, segment in pairs]) * 1.0


@dataclass(frozen=True, eq=False, repr=False)
class DirichletFamily(Prior):
    """The distribution that labels and rows of counts share."""

    alpha: Any = 1.0
    sizes: tuple[int, ...] | None = field(default=None, repr=False, kw_only=True)
    """For several columns side by side, each one's number of levels."""

    variables = {"p": 1}
    vector_fields = {"alpha": 1}
    axis_name = "level"
    has_levels = True
    weight_fields = ("alpha",)

    def __post_init__(self) -> None:
        if hasattr(self.alpha, "keys"):
            alpha = dict(self.alpha)
            values = hyperparameter(list(alpha.values()), "each alpha", positive=True)
            by_level = dict(zip(map(plain, alpha), values.tolist(), strict=True))
            object.__setattr__(self, "alpha", by_level)
        else:
            check_fields(self, positive=("alpha",))

    @property
    def levels(self) -> list[Any] | None:
        """The levels, if the prior names them."""
        return list(self.alpha) if isinstance(self.alpha, Mapping) else None

    def own_labels(self) -> list[Any] | None:
        return self.levels or super().own_labels()

    @cached_property
    def segments(self) -> list[slice]:
        sizes = self.sizes or self.alpha.shape[-1:]
        return [slice(end - size, end) for size, end in zip(sizes, np.cumsum(sizes), strict=True)]

    def totals(self, amounts: Array) -> Array:
        """For each level, the total of its column."""
        sums = np.add.reduceat(amounts, [segment.start for segment in self.segments], axis=-1)
        return np.repeat(sums, self.sizes or amounts.shape[-1], axis=-1)

    def written(self) -> str:
        if np.ptp(self.alpha):
            return repr(self)
        return f"{type(self).__name__}(alpha={self.alpha.flat[0]:g})"

    def of_columns(self, shape: tuple[int, ...], columns: Array) -> Family:
        """Each level becomes a coin of its own, against all other levels."""
        rest = self.totals(self.alpha) - self.alpha
        return BetaBernoulli(self.alpha[..., columns], rest[..., columns])

    def narrowed(self, shape: tuple[int, ...], rows: Rows, most: int) -> tuple[Family, Array]:
        """The commonest levels of the first column, as if there were no others."""
        columns = fullest_columns(rows[:, self.segments[0]], most)
        return replace(self, alpha=self.alpha[..., columns], sizes=None), columns

    @staticmethod
    def statistics(rows: Rows, groups: Groups) -> LevelCounts:
        return LevelCounts(groups.total(split_missing(rows)[0]))

    def resolved(self, statistics: Any, labels: Sequence[Any] | None) -> Self:
        assert labels is not None
        alpha = self.alpha
        if isinstance(alpha, Mapping):
            alpha = np.array(list(alpha.values()))[matching(alpha, labels, "alpha")]
        if np.shape(alpha)[-1:] not in ((), (len(labels),)):
            raise InputError(f"alpha has {np.shape(alpha)[-1]} values for {len(labels)} levels")
        return replace(self, alpha=alpha * np.ones(len(labels)))

    def updated(self, statistics: LevelCounts) -> Self:
        return replace(self, alpha=self.alpha + statistics.counts)

    def _log_normaliser(self) -> Array:
        totals = self.totals(self.alpha)[..., [segment.start for segment in self.segments]]
        return gammaln(self.alpha).sum(-1) - gammaln(totals).sum(-1)

    def log_evidence(self, statistics: LevelCounts) -> float:
        each = (log_polya(self.alpha[..., s], statistics.counts[..., s]) for s in self.segments)
        return float(sum(map(np.sum, each)))

    def mle(self, statistics: LevelCounts) -> dict[str, Array]:
        totals = self.totals(statistics.counts)
        if not totals.all():
            raise UndefinedError("p has no ML estimate where there are no observations")
        return {"p": statistics.counts / totals}

    def _require_two_levels(self) -> None:
        if any(segment.stop - segment.start < 2 for segment in self.segments):
            raise InputError("p needs two levels or more; name them all in alpha={level: number}")

    def marginals(self) -> dict[str, Any]:
        self._require_two_levels()
        return {"p": share_marginals(self.alpha, self.totals(self.alpha))}

    def mode(self) -> dict[str, Array]:
        excess = self.alpha - 1
        if (excess < 0).any() or not self.totals(excess).all():
            raise UndefinedError(
                "p has no single mode: each alpha must be 1 or more, and one above"
            )
        return {"p": excess / self.totals(excess)}

    def log_density(self, values: Values) -> Array:
        return per_draw(xlogy(self.alpha - 1, values["p"])) - self._log_normaliser().sum()

    def random(self, rng: np.random.Generator, draws: int) -> dict[str, Array]:
        shares = [dirichlet_draws(self.alpha[..., own], rng, draws) for own in self.segments]
        return {"p": np.concatenate(shares, axis=-1)}

    def _sticks(self, amounts: Array) -> tuple[Array, Array]:
        """Each level's amount beside that of the later levels, leaving out each last level."""
        self._require_two_levels()
        own = [amounts[..., segment][..., :-1] for segment in self.segments]
        later = [later_totals(amounts[..., segment]) for segment in self.segments]
        return np.concatenate(own, -1), np.concatenate(later, -1)

    def pivots(self, values: Values, axes: Mapping[str, Axes]) -> Iterator[Pivot]:
        yield marginal_pivot("p", values, self.marginals()["p"], axes, independent=False)
        yield stick_pivot("p", values["p"], self.alpha, axes["p"], self.segments)

    def likelihood(self, values: Values) -> Multinomial:
        return Multinomial(values["p"], self.segments)

    # Breaking a stick at each level splits prior and likelihood alike into independent coins.
    # Level k takes the fraction v[k] of what the earlier ones left: p[k] = v[k] left[k], with
    # left[k + 1] = (1 - v[k]) left[k]. Then v[k] ~ Beta(alpha[k], the sum of the later alphas), and
    # its successes and failures are the counts of level k and of the later levels.

    def sampled_as(self) -> type[Family]:
        return BetaBernoulli

    def inputs(self, statistics: LevelCounts) -> dict[str, Any]:
        coins = BetaBernoulli(*self._sticks(self.alpha))
        return coins.inputs(Tally(*self._sticks(statistics.counts)))

    @staticmethod
    def declare(scope: "Scope", given: Any) -> None:
        BetaBernoulli.declare(scope, given, "p_stick")

    def constrain(self, free: Sequence[Any], given: Any, xp: Any) -> dict[str, Any]:
        log_odds = BetaBernoulli.log_odds(free[0], given, xp)
        pieces = []
        for column, segment in enumerate(self.segments):
            own = log_odds[..., segment.start - column : segment.stop - column - 1]
            left = -xp.cumsum(xp.logaddexp(0, own), axis=-1)
            pieces += [xp.exp(left + own), xp.exp(left[..., -1:])]
        return {"p": xp.concatenate(pieces, axis=-1)}

    def log_jacobian(self, free: Sequence[Array], given: Any) -> Array:
        """p[k] depends on no later stick, so the Jacobian is triangular.

        Its diagonal, d p[k] / d log odds[k] = v[k] (1 - v[k]) left[k], is p[k] (1 - v[k]). The
        factors 1 - v[k] multiply to the last share, so the determinant is the product of all p.
        """
        stretch = per_draw(np.log(np.cosh(free[0]))) if given.long_tail else 0
        return stretch + per_draw(xlogy(1, self.constrain(free, given, np)["p"]))

    def declare_rows(self, scope: "Scope", rows: Array, groups: Groups) -> None:
        import pymc as pm
        import pytensor.tensor as pt

        columns = []
        for number, segment in enumerate(self.segments):
            counts, suffix = (
                np.nan_to_num(rows[:, segment]),
                f"_{number}" * (len(self.segments) > 1),
            )
            where = scope.variable("p")
            if suffix:
                where = {
                    "name": where["name"] + suffix,
                    "shape": (*where["shape"][:-1], counts.shape[1]),
                }
            columns.append(pm.Dirichlet(a=self.alpha[..., segment], **where))
            seen = counts.any(1)
            shares = columns[-1].reshape((-1, counts.shape[1]))[groups.index[seen]]
            if (counts % 1).any():
                # PyMC's Multinomial would round such counts.
                terms = groups.weights[seen, None] * counts[seen] * pt.log(shares)
                pm.Potential(f"{scope.tag}_observed{suffix}", terms.sum())
                continue
            distribution = pm.Multinomial.dist(counts[seen].sum(1), shares)
            scope.observe(distribution, counts[seen], groups.weights[seen], suffix)
        if len(columns) > 1:
            scope.derived("p", pt.concatenate(columns, axis=-1))

    def textbook_point(self, values: Values) -> tuple[Values, Any]:
        if len(self.segments) == 1:
            return values, 0.0
        return {f"p_{i}": values["p"][..., own] for i, own in enumerate(self.segments)}, 0.0


def log_polya(alpha: Array, counts: Array) -> Array:
    """The log probability of ordered items, as that of a coin for each level against the later
    ones.
    """
    coins = alpha[..., :-1], later_totals(alpha), counts[..., :-1], later_totals(counts)
    return log_beta_ratio(*coins).sum(-1)


def indicators(codes: Array, width: int) -> sparse.csr_array:
    """A 1 for each code in a (row, column) array of them. A code of -1 is missing."""
    seen = codes >= 0
    starts = np.append(0, np.cumsum(seen.sum(1)))
    return sparse.csr_array((np.ones(starts[-1]), codes[seen], starts), (len(codes), width))
