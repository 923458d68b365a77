"""Successes and failures.

theta ~ Beta(a, b)
x | theta ~ Bernoulli(theta), or Binomial(trials, theta)
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import scipy
from scipy import sparse

from conjugauge.models.core.arrays import (
    Array,
    Rows,
    Values,
    as_table,
    by_group,
    own_group,
    per_draw,
    split_missing,
    with_own,
)
from conjugauge.models.core.errors import UndefinedError
from conjugauge.models.core.family import check_fields
from conjugauge.models.core.prior import Prior
from conjugauge.models.core.sized_rows import GivenSize, read_sized
from conjugauge.models.core.statistics import Groups, Statistics
from conjugauge.models.core.validation import require_rows
from conjugauge.models.numerics.large_counts import log_beta_ratio, log_poisson

if TYPE_CHECKING:
    from conjugauge.models.core.scope import Scope

# Below this shape, with no count to raise it, the log odds have a tail too long for plain NUTS.
LONG_TAIL_SHAPE = 0.3


@dataclass(frozen=True, eq=False)
class Tally(Statistics):
    successes: Array
    failures: Array

    never_negative = ("successes", "failures")

    def observations(self) -> Array:
        return self.successes + self.failures

    def varies(self) -> Array:
        return (self.successes.sum(0) > 0) & (self.failures.sum(0) > 0)


@dataclass(frozen=True)
class Bernoulli:
    """Both probabilities are given, because 1 - success loses a small chance of failure."""

    success: Array
    failure: Array

    def log_prob(self, rows: Rows) -> Array:
        filled, missing = split_missing(as_table(rows))
        success, failure = by_group(self.success, rows), by_group(self.failure, rows)

        def total(if_success: Array, if_failure: Array) -> Array:
            result = filled @ (if_success - if_failure).T + if_failure.sum(1)
            return result if missing is None else result - missing @ if_failure.T

        if success.all() and failure.all():
            return total(np.log(success), np.log(failure))
        # A point estimate can rule an outcome out. Count such outcomes, as 0 * inf is undefined.
        finite = total(np.log(success + (success == 0)), np.log(failure + (failure == 0)))
        return np.where(total(1.0 * (success == 0), 1.0 * (failure == 0)) > 0, -np.inf, finite)

    def random(self, rng: np.random.Generator, index: Array, like: Rows) -> Array:
        return rng.binomial(1, by_group(self.success, like)[index]).reshape(like.shape) * 1.0


@dataclass(frozen=True, eq=False, repr=False)
class CoinFamily(Prior):
    """What every prior on a coin shares: the observations and their likelihood."""

    variables = {"theta": 0}
    outcome = "binary"

    def read(self, x: Any, y: Any, labels: Sequence[Any] | None) -> tuple[Rows, None]:
        rows, _ = super().read(x, y, labels)
        valid = (rows == 0) | (rows == 1) | np.isnan(rows)
        hint = " (for successes out of several tries, give trials=)" * bool(self.size_name)
        require_rows(x, rows, valid, f"observations must be 0 or 1{hint}")
        return rows, None

    @staticmethod
    def statistics(rows: Rows, groups: Groups) -> Tally:
        filled, trials = groups.observed(rows)
        successes = groups.total(filled)
        if groups.sizes.max(initial=0) > 1e9 and not sparse.issparse(rows):
            # The quicker subtraction would lose a few failures among so many trials.
            return Tally(successes, groups.total(1.0 * (rows == 0)))
        failures = trials - successes
        return Tally(successes, np.where(failures > 1e-15 * trials, failures, 0.0))

    def tallies(self, statistics: Tally) -> list[str]:
        pairs = zip(statistics.successes, statistics.observations(), strict=True)
        return [f"{successes:,.12g} of {trials:,.12g}" for successes, trials in pairs]

    def mle(self, statistics: Tally) -> dict[str, Array]:
        trials = statistics.successes + statistics.failures
        if not np.all(trials):
            raise UndefinedError("theta has no ML estimate where there are no observations")
        return {"theta": statistics.successes / trials}

    def likelihood(self, values: Values) -> Bernoulli:
        return Bernoulli(values["theta"], 1 - values["theta"])


@dataclass(frozen=True, eq=False, repr=False)
class BetaBernoulli(CoinFamily):
    """A Beta(a, b) prior on the probability of success.

    >>> posterior = BetaBernoulli(2, 2).fit([1, 1, 1])
    >>> posterior.law, float(posterior.map()["theta"])
    (BetaBernoulli(a=5, b=2), 0.8)
    """

    a: Any = 1.0
    b: Any = 1.0

    weight_fields = ("a", "b")
    size_name = "trials"

    def __post_init__(self) -> None:
        check_fields(self, positive=("a", "b"))

    def with_sizes(self) -> "BetaBinomial":
        return BetaBinomial(self.a, self.b)

    def updated(self, statistics: Tally) -> Self:
        return type(self)(self.a + statistics.successes, self.b + statistics.failures)

    def log_evidence(self, statistics: Tally) -> float:
        return float(
            np.sum(log_beta_ratio(self.a, self.b, statistics.successes, statistics.failures))
        )

    def marginals(self) -> dict[str, Any]:
        return {"theta": scipy.stats.beta(self.a, self.b)}

    def mode(self) -> dict[str, Array]:
        a, b = np.asarray(self.a), np.asarray(self.b)
        if (((a < 1) & (b < 1)) | ((a == 1) & (b == 1))).any():
            raise UndefinedError(
                "theta has no single mode: its Beta distribution is flat or U-shaped"
            )
        interior = (a > 1) & (b > 1)
        return {"theta": np.where(interior, (a - 1) / np.where(interior, a + b - 2, 1), a > b)[()]}

    def random(self, rng: np.random.Generator, draws: int) -> dict[str, Array]:
        return {"theta": rng.beta(self.a, self.b, (draws, *np.shape(self.a)))}

    def predictive(self) -> Bernoulli:
        return Bernoulli(self.a / (self.a + self.b), self.b / (self.a + self.b))

    def log_predictive_without(self, rows: Rows, index: Array) -> Array:
        # A shape of 1 or less has no row of its own to lose, so its placeholder is never used.
        a, b = (np.where(shape > 1, shape - 1, 1) for shape in (self.a, self.b))
        rest = np.where((self.a > 1) | (self.b > 1), self.a + self.b - 1, 1)
        own = own_group(Bernoulli(a / rest, b / rest).log_prob(rows), index)
        return with_own(self.predictive().log_prob(rows), index, own)

    def inputs(self, statistics: Tally) -> dict[str, Any]:
        long_tail = np.any((self.a < LONG_TAIL_SHAPE) & (statistics.successes < 1)) or np.any(
            (self.b < LONG_TAIL_SHAPE) & (statistics.failures < 1)
        )
        return {"a": self.a, "b": self.b, **vars(statistics), "long_tail": bool(long_tail)}

    @staticmethod
    def has_long_tail(inputs: Mapping[str, Any]) -> bool:
        return inputs["long_tail"]

    @staticmethod
    def declare(scope: "Scope", given: Any, name: str = "theta") -> None:
        import pymc as pm
        import pytensor.tensor as pt

        if scope.axes and not given.long_tail:
            theta = pm.Beta(alpha=given.a, beta=given.b, **scope.like(name, given.successes))
            scope.likelihood(given.successes * pt.log(theta) + given.failures * pt.log1p(-theta))
            return
        # The same density written in the log odds, for a model that nobody reads or that has long
        # tails. Its gradient costs a third as much, and survives a theta that rounds to 1.
        # The Jacobian theta (1 - theta) raises the powers a - 1 and b - 1 to a and b.
        coordinate = pm.Flat(**scope.like(f"{name}_coordinate", given.successes))
        log_odds = BetaBernoulli.log_odds(coordinate, given, pt)
        log_failure = -pt.softplus(log_odds)
        log_success = log_odds + log_failure
        stretch = pt.log(pt.cosh(coordinate)) if given.long_tail else 0
        scope.prior(given.a * log_success + given.b * log_failure + stretch)
        scope.likelihood(given.successes * log_success + given.failures * log_failure)

    @staticmethod
    def log_odds(coordinate: Any, given: Any, xp: Any) -> Any:
        """The sinh pulls long tails in."""
        return xp.sinh(coordinate) if given.long_tail else coordinate

    def constrain(self, free: Sequence[Any], given: Any, xp: Any) -> dict[str, Any]:
        return {"theta": 1 / (1 + xp.exp(-self.log_odds(free[0], given, xp)))}

    def log_jacobian(self, free: Sequence[Array], given: Any) -> Array:
        """d theta / d log odds = theta (1 - theta), and d sinh(u) / du = cosh(u)."""
        log_odds = self.log_odds(free[0], given, np)
        stretch = np.log(np.cosh(free[0])) if given.long_tail else 0
        return per_draw(stretch - np.logaddexp(0, log_odds) - np.logaddexp(0, -log_odds))

    def declare_rows(self, scope: "Scope", rows: Array, groups: Groups) -> None:
        import pymc as pm

        theta = pm.Beta(alpha=self.a, beta=self.b, **scope.variable("theta"))
        scope.observe_cells(pm.Bernoulli, rows, groups, p=theta)


def _log_binomial(successes: Array, trials: Array, theta: Array) -> Array:
    """Two Poisson counts given their total, which stays right for any number of trials."""
    failures = log_poisson(trials - successes, trials * (1 - theta))
    return log_poisson(successes, trials * theta) + failures - log_poisson(trials, trials)


def _log_beta_binomial(successes: Array, trials: Array, a: Array, b: Array) -> Array:
    """The binomial coefficient is 1 / ((trials + 1) B(successes + 1, failures + 1))."""
    failures = trials - successes
    orders = -np.log1p(trials) - log_beta_ratio(1.0, 1.0, successes, failures)
    return orders + log_beta_ratio(a, b, successes, failures)


@dataclass(frozen=True, eq=False, repr=False)
class BetaBinomial(BetaBernoulli, standalone=False):
    """The same prior, for rows of [trials, successes]."""

    outcome = "count"
    unit = "trial"
    conditional = True

    def read(self, x: Any, y: Any, labels: Sequence[Any] | None) -> tuple[Rows, None]:
        rows = read_sized(x, y, "successes", "trials")
        trials, successes = rows.T
        require_rows(x, trials, ~(trials > np.floor(trials)), "trials must be whole")
        require_rows(x, successes, ~(successes > trials), "successes cannot be more than trials")
        return rows, None

    @staticmethod
    def statistics(rows: Rows, groups: Groups) -> Tally:
        trials, successes = split_missing(rows)[0].T
        return Tally(groups.total(successes), groups.total(trials - successes))

    def likelihood(self, values: Values) -> Any:
        return GivenSize(
            _log_binomial, [values["theta"]], lambda rng, n, p: rng.binomial(n.astype(int), p)
        )

    def predictive(self) -> Any:
        return GivenSize(_log_beta_binomial, [self.a, self.b])

    def log_predictive_without(self, rows: Rows, index: Array) -> Array:
        trials, successes = rows.T
        return self.predictive().without(rows, index, successes, trials - successes)

    def declare_rows(self, scope: "Scope", rows: Array, groups: Groups) -> None:
        import pymc as pm

        theta = pm.Beta(alpha=self.a, beta=self.b, **scope.variable("theta"))
        seen = ~np.isnan(rows[:, 1])
        (trials, successes), own = rows[seen].T, theta.ravel()[groups.index[seen]]
        scope.observe(pm.Binomial.dist(trials, own), successes, groups.weights[seen])
