"""Counts of events.

rate ~ Gamma(shape, rate), with mean shape / rate
x | rate ~ Poisson(rate), or Poisson(rate * exposure)
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import scipy
from scipy import sparse
from scipy.special import gammaln, xlogy

from conjugauge.models.core.arrays import (
    Array,
    Rows,
    Values,
    as_table,
    batches,
    by_group,
    dense,
    map_cells,
    own_group,
    per_draw,
    ratio,
    split_missing,
    with_own,
)
from conjugauge.models.core.errors import UndefinedError
from conjugauge.models.core.family import check_fields
from conjugauge.models.core.prior import Prior
from conjugauge.models.core.sized_rows import GivenSize, read_sized
from conjugauge.models.core.statistics import Groups, Statistics
from conjugauge.models.core.validation import require_rows
from conjugauge.models.families.beta_bernoulli import LONG_TAIL_SHAPE
from conjugauge.models.numerics import kernels
from conjugauge.models.numerics.large_counts import (
    LARGE,
    deviance,
    log_negative_binomial,
    log_poisson,
)

if TYPE_CHECKING:
    from conjugauge.models.core.scope import Scope


HEADROOM_IN_EVENTS = 10


@dataclass(frozen=True, eq=False)
class Events(Statistics):
    count: Array
    """Of rows, or else their total exposure."""
    total: Array
    misfit: Array
    """Minus the log likelihood at the mean. It stays small where log factorials would be huge."""

    never_negative = ("count", "total", "misfit")

    @classmethod
    def from_log_factorials(cls, count: Array, total: Array, log_factorials: Array) -> Self:
        misfit = log_factorials - xlogy(total, ratio(total, count)) + total
        return cls(count, total, np.maximum(misfit, 0))

    def misfit_at(self, rate: Array) -> Array:
        return self.misfit + deviance(self.total, self.count * rate)

    def merge(self, other: Self) -> Self:
        count, total = self.count + other.count, self.total + other.total
        mean = ratio(total, count)
        return type(self)(count, total, self.misfit_at(mean) + other.misfit_at(mean))

    def varies(self) -> Array:
        # Equal counts, and only those, fit as well as the mean itself would.
        mean = ratio(self.total.sum(0), self.count.sum(0))
        least = -self.count.sum(0) * log_poisson(mean, mean)
        return self.misfit_at(mean).sum(0) > least * (1 + 1e-10)


def _large_columns(table: Rows) -> Array:
    if sparse.issparse(table):
        return np.bincount(table.indices[table.data > LARGE], minlength=table.shape[1]) > 0
    return (table > LARGE).any(0)


def _by_size(
    rows: Rows,
    mean: Array,
    quick: Callable[..., Array],
    exact: Callable[..., Array],
    *parameters: Array,
) -> Array:
    """Shape (row, group), by `exact` for each cell of the columns that need it."""
    table, own = as_table(rows), [by_group(x, rows) for x in parameters]
    needed = _large_columns(table) | (by_group(mean, rows) > LARGE).any(0)
    if not needed.any():
        return quick(table, *own)
    small, large = np.flatnonzero(~needed), np.flatnonzero(needed)
    result = quick(table[:, small], *(x[:, small] for x in own))
    for batch in batches(len(result), len(large) * result.shape[1]):
        counts = dense(table[batch][:, large])[:, None]
        with np.errstate(invalid="ignore", divide="ignore"):
            terms = exact(counts, *(x[:, large] for x in own))
        result[batch] += np.where(np.isnan(counts), 0, terms).sum(-1)
    return result


def _log_factorials(counts: Rows) -> Rows:
    return map_cells(lambda x: gammaln(x + 1), counts)


def _observed_sum(terms: Array, missing: Rows | None) -> Array:
    """Sum (group, column) terms over each row's observed columns."""
    return terms.sum(1) if missing is None else terms.sum(1) - missing @ terms.T


@dataclass(frozen=True)
class Poisson:
    rate: Array

    def log_prob(self, rows: Rows) -> Array:
        return _by_size(rows, self.rate, self._textbook, log_poisson, self.rate)

    @staticmethod
    def _textbook(table: Rows, rate: Array) -> Array:
        counts, missing = split_missing(table)
        finite = counts @ np.log(rate + (rate == 0)).T - _observed_sum(rate, missing)
        finite -= _log_factorials(counts).sum(1)[:, None]
        return np.where(counts @ (1.0 * (rate == 0)).T > 0, -np.inf, finite)

    def random(self, rng: np.random.Generator, index: Array, like: Rows) -> Array:
        return rng.poisson(by_group(self.rate, like)[index]).reshape(like.shape) * 1.0


def _log_marginal(
    counts: Rows, missing: Rows | None, shape: Array, rate: Array, sign: int
) -> Array:
    """The change in the Gamma's log normaliser when a row is added (1) or taken out (-1)."""
    cells = sparse.csr_array(counts)
    rising = kernels.rising_factorials(cells.indptr, cells.indices, sign * cells.data, shape)
    # A group whose rate is 1 or less has no row to lose, so its placeholder is never used.
    step = np.where(rate + sign > 0, sign, 0)
    exposure = _observed_sum(shape * np.log1p(step / rate), missing)
    return rising - exposure - sign * (counts @ np.log(rate + step).T)


@dataclass(frozen=True)
class NegativeBinomial:
    shape: Array
    rate: Array

    def log_prob(self, rows: Rows, sign: int = 1) -> Array:
        """With a sign of -1, each row first leaves the distribution."""

        def textbook(table: Rows, shape: Array, rate: Array) -> Array:
            counts, missing = split_missing(table)
            change = sign * _log_marginal(counts, missing, shape, rate, sign)
            return change - _log_factorials(counts).sum(1)[:, None]

        def exact(counts: Array, shape: Array, rate: Array) -> Array:
            leaves = sign < 0
            return log_negative_binomial(counts, shape - leaves * counts, rate - leaves)

        return _by_size(rows, self.shape / self.rate, textbook, exact, self.shape, self.rate)


@dataclass(frozen=True, eq=False, repr=False)
class GammaPoisson(Prior):
    """A Gamma prior on a Poisson rate. The default `rate` puts its mean near each group's own.

    >>> GammaPoisson(2, 1).fit([3, 5]).law
    GammaPoisson(shape=10, rate=3)
    """

    shape: Any = 1.0
    rate: Any = None

    variables = {"rate": 0}
    outcome = "count"
    weight_fields = ("shape", "rate")
    size_name = "exposure"

    def __post_init__(self) -> None:
        check_fields(self, positive=("shape", "rate"))

    def read(self, x: Any, y: Any, labels: Sequence[Any] | None) -> tuple[Rows, None]:
        rows, _ = super().read(x, y, labels)
        require_rows(
            x, rows, ~((rows < 0) | (rows % 1 > 0)), "counts must be whole and not negative"
        )
        return rows, None

    @staticmethod
    def statistics(rows: Rows, groups: Groups) -> Events:
        counts, observed = groups.observed(rows)
        found = Events.from_log_factorials(
            observed, groups.total(counts), groups.total(_log_factorials(counts))
        )
        mean, misfit = (
            x.reshape(groups.count, as_table(rows).shape[1])
            for x in (ratio(found.total, observed), found.misfit)
        )
        for column in np.flatnonzero(_large_columns(as_table(rows))):
            own = dense(as_table(rows)[:, [column]])[:, 0]
            terms = -log_poisson(own, mean[groups.index, column])
            misfit[:, column] = groups.total(
                np.where(np.isnan(own) | (groups.weights == 0), 0, terms)
            )
        return replace(found, misfit=misfit.reshape(observed.shape))

    def with_sizes(self) -> "GammaPoissonWithExposure":
        return GammaPoissonWithExposure(self.shape, self.rate)

    def resolved(self, statistics: Events, labels: Sequence[Any] | None) -> Self:
        if self.explicit:
            return self
        count, total, over = statistics.count, statistics.total, None if labels is None else 0
        pooled = (np.sum(total, over) + 1) / (np.sum(count, over) + 1)
        if labels is None:
            # The headroom keeps a group with few events from counting its empty rows twice.
            mean = np.where(
                count > 0, ratio(total + HEADROOM_IN_EVENTS / self.shape, count), pooled
            )
        else:
            # In a classifier's many rare columns, headroom would add up against a small class.
            mean = np.maximum(ratio(total, count), pooled)
        return type(self)(self.shape, self.shape / mean)

    def updated(self, statistics: Events) -> Self:
        return type(self)(self.shape + statistics.total, self.rate + statistics.count)

    def log_evidence(self, statistics: Events) -> float:
        """The total is negative binomial, and given the total, the rows do not depend on
        the rate.
        """
        count, total = statistics.count, statistics.total
        of_total = log_negative_binomial(
            total, self.shape, self.rate / np.where(count > 0, count, 1)
        )
        given_total = -statistics.misfit - log_poisson(total, total)
        return float(np.sum(np.where(count > 0, of_total + given_total, 0)))

    def mle(self, statistics: Events) -> dict[str, Array]:
        if not np.all(statistics.count):
            raise UndefinedError("rate has no ML estimate where there are no observations")
        return {"rate": statistics.total / statistics.count}

    def marginals(self) -> dict[str, Any]:
        return {"rate": scipy.stats.gamma(self.shape, scale=1 / self.rate)}

    def mode(self) -> dict[str, Array]:
        return {"rate": np.maximum(self.shape - 1, 0) / self.rate}

    def random(self, rng: np.random.Generator, draws: int) -> dict[str, Array]:
        return {"rate": rng.gamma(self.shape, 1 / self.rate, (draws, *np.shape(self.shape)))}

    def likelihood(self, values: Values) -> Poisson:
        return Poisson(values["rate"])

    def predictive(self) -> NegativeBinomial:
        return NegativeBinomial(self.shape, self.rate)

    def log_predictive_without(self, rows: Rows, index: Array) -> Array:
        distribution = self.predictive()
        return with_own(
            distribution.log_prob(rows),
            index,
            own_group(distribution.log_prob(rows, sign=-1), index),
        )

    def inputs(self, statistics: Events) -> dict[str, Any]:
        """The model in s = rate / unit, whose prior is Gamma(shape, rate * unit).

        Up to a constant, the log likelihood is total log s - count unit s.
        """
        count, total = statistics.count, statistics.total
        unit = np.where(count > 0, (total + 1) / np.maximum(count, 1e-300), self.shape / self.rate)
        return {
            "shape": self.shape,
            "rate": self.rate,
            "count": count,
            "total": total,
            "unit": unit,
            "long_tail": bool(np.any((self.shape < LONG_TAIL_SHAPE) & (total < 1))),
        }

    @staticmethod
    def has_long_tail(inputs: Mapping[str, Any]) -> bool:
        return inputs["long_tail"]

    @staticmethod
    def declare(scope: "Scope", given: Any) -> None:
        import pymc as pm
        import pytensor.tensor as pt

        if given.long_tail:
            # The log of a rate with a tiny shape has a long tail, which the sinh pulls in.
            # The Gamma's s^(shape - 1) times ds / du = s cosh(u) gives the power and the cosh.
            coordinate = pm.Flat(**scope.like("rate_coordinate", given.count))
            log_scaled = pt.sinh(coordinate)
            rate = given.unit * pt.exp(log_scaled)
            scope.prior(given.shape * log_scaled - given.rate * rate + pt.log(pt.cosh(coordinate)))
            scope.likelihood(given.total * log_scaled - given.count * rate)
            return
        scaled = pm.Gamma(
            alpha=given.shape,
            beta=given.rate * given.unit,
            **scope.like("rate_scaled", given.count),
        )
        scope.likelihood(given.total * pt.log(scaled) - given.count * given.unit * (scaled - 1))

    def constrain(self, free: Sequence[Any], given: Any, xp: Any) -> dict[str, Any]:
        return {"rate": given.unit * xp.exp(xp.sinh(free[0]) if given.long_tail else free[0])}

    def log_jacobian(self, free: Sequence[Array], given: Any) -> Array:
        """d rate / du is rate for log s = u, and rate cosh(u) for log s = sinh(u)."""
        [u] = free
        return per_draw(np.sinh(u) + np.log(np.cosh(u)) if given.long_tail else u)

    def declare_rows(self, scope: "Scope", rows: Array, groups: Groups) -> None:
        import pymc as pm

        rate = pm.Gamma(alpha=self.shape, beta=self.rate, **scope.variable("rate"))
        scope.observe_cells(pm.Poisson, rows, groups, mu=rate)


@dataclass(frozen=True, eq=False, repr=False)
class GammaPoissonWithExposure(GammaPoisson, standalone=False):
    """The same prior, for rows of [exposure, events]."""

    unit = "exposure unit"
    conditional = True

    def read(self, x: Any, y: Any, labels: Sequence[Any] | None) -> tuple[Rows, None]:
        rows = read_sized(x, y, "events", "exposure")
        require_rows(x, rows[:, 1], rows[:, 0] != 0, "events need an exposure above 0")
        return rows, None

    @staticmethod
    def statistics(rows: Rows, groups: Groups) -> Events:
        exposure, events = split_missing(rows)[0].T
        count, total = groups.total(exposure), groups.total(events)
        # A row that has no weight may be impossible at its group's mean.
        events = events * (groups.weights > 0)
        expected = exposure * ratio(total, count)[groups.index]
        if events.max(initial=0) > LARGE:
            return Events(count, total, groups.total(-log_poisson(events, expected)))
        terms = gammaln(events + 1) - xlogy(events, expected) + expected
        return Events(count, total, np.maximum(groups.total(terms), 0))

    def tallies(self, statistics: Events) -> list[str]:
        pairs = zip(statistics.total, statistics.count, strict=True)
        return [f"{total:,.12g} events in an exposure of {size:,.12g}" for total, size in pairs]

    def likelihood(self, values: Values) -> Any:
        return GivenSize(
            lambda events, exposure, rate: log_poisson(events, rate * exposure),
            [values["rate"]],
            lambda rng, exposure, rate: rng.poisson(rate * exposure),
        )

    def predictive(self) -> Any:
        """The mean of a row, rate * exposure, is Gamma(shape, rate / exposure)."""
        return GivenSize(
            lambda events, size, shape, rate: log_negative_binomial(events, shape, rate / size),
            [self.shape, self.rate],
        )

    def log_predictive_without(self, rows: Rows, index: Array) -> Array:
        exposure, events = rows.T
        return self.predictive().without(rows, index, events, exposure)

    def declare_rows(self, scope: "Scope", rows: Array, groups: Groups) -> None:
        import pymc as pm

        rate = pm.Gamma(alpha=self.shape, beta=self.rate, **scope.variable("rate"))
        seen = ~np.isnan(rows[:, 1])
        (exposure, events), own = rows[seen].T, rate.ravel()[groups.index[seen]]
        scope.observe(pm.Poisson.dist(own * exposure), events, groups.weights[seen])
