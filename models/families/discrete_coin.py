"""A coin whose bias is one of a few values.

P(theta = value) = mass
x | theta ~ Bernoulli(theta)
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.special import logsumexp, softmax, xlog1py, xlogy

from conjugauge.models.core.arrays import Array, Rows, Values, per_draw, with_own
from conjugauge.models.core.axes import Axes
from conjugauge.models.core.distributions import PointMasses
from conjugauge.models.core.errors import InputError, UndefinedError
from conjugauge.models.core.reference import Pivot
from conjugauge.models.core.statistics import Groups
from conjugauge.models.core.validation import hyperparameter
from conjugauge.models.families.beta_bernoulli import Bernoulli, CoinFamily, Tally

if TYPE_CHECKING:
    from conjugauge.models.core.scope import Scope


@dataclass(frozen=True, eq=False, repr=False)
class DiscreteCoin(CoinFamily):
    """A prior given as {value of theta: mass}. The masses are scaled to sum to 1.

    >>> DiscreteCoin({0.5: 27, 0.75: 16}).fit([1, 1, 0, 1]).law
    DiscreteCoin(masses={0.5: 0.5, 0.75: 0.5})
    """

    masses: Mapping[float, Any]

    elementwise = False
    discrete = True
    settings_example = 'masses = {"0.5" = 0.9, "0.75" = 0.1}'

    def __post_init__(self) -> None:
        if not isinstance(self.masses, Mapping) or not self.masses:
            raise InputError("DiscreteCoin takes a dict from each value of theta to its mass")
        points = hyperparameter(list(self.masses), "each value of theta", positive=False)
        masses = hyperparameter(list(self.masses.values()), "each mass", positive=False)
        if ((points < 0) | (points > 1)).any():
            raise InputError(f"each value of theta must be between 0 and 1; got {points.tolist()}")
        if (masses < 0).any() or not masses.sum(0).all():
            raise InputError(
                "DiscreteCoin's masses must not be negative, and some must be positive"
            )
        shares = {float(points[i]): masses[i] / masses.sum(0) for i in np.argsort(points)}
        object.__setattr__(self, "masses", shares)

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        return cls({float(value): mass for value, mass in settings["masses"].items()})

    def of_group(self, place: int | Array) -> Self:
        return type(self)({k: x[place] if np.ndim(x) else x for k, x in self.masses.items()})

    def reweighted(self, times: float) -> Self:
        return type(self)({point: mass**times for point, mass in self.masses.items()})

    @cached_property
    def _distribution(self) -> PointMasses:
        return PointMasses(np.array(list(self.masses)), np.stack(list(self.masses.values()), -1))

    def _log_joint(self, statistics: Tally) -> Array:
        successes, failures = (np.asarray(count)[..., None] for count in vars(statistics).values())
        points = self._distribution.points
        joint = (
            xlogy(1, self._distribution.masses)
            + xlogy(successes, points)
            + xlog1py(failures, -points)
        )
        if np.isneginf(joint).all(-1).any():
            raise InputError(
                "the observations are impossible under every value that theta may take"
            )
        return joint

    def updated(self, statistics: Tally) -> Self:
        masses = softmax(self._log_joint(statistics), axis=-1)
        return type(self)(dict(zip(self.masses, np.moveaxis(masses, -1, 0), strict=True)))

    def log_evidence(self, statistics: Tally) -> float:
        return float(logsumexp(self._log_joint(statistics), axis=-1).sum())

    def marginals(self) -> dict[str, Any]:
        return {"theta": self._distribution}

    def mode(self) -> dict[str, Array]:
        masses = self._distribution.masses
        if (np.isclose(masses, masses.max(-1, keepdims=True), 1e-12, 0).sum(-1) > 1).any():
            raise UndefinedError("theta has no single mode: two values are equally probable")
        return {"theta": self._distribution.points[masses.argmax(-1)]}

    def log_density(self, values: Values) -> Array:
        return per_draw(xlogy(1, self._distribution.pmf(values["theta"])))

    def random(self, rng: np.random.Generator, draws: int) -> dict[str, Array]:
        return {
            "theta": self._distribution.ppf(
                rng.random((draws, *self._distribution.masses.shape[:-1]))
            )
        }

    def pivots(self, values: Values, axes: Mapping[str, Axes]) -> Iterator[Pivot]:
        # A file may hold 1/3 as 0.333333.
        points, theta = self._distribution.points, values["theta"]
        nearest = points[abs(theta[..., None] - points).argmin(-1)]
        return super().pivots(
            {"theta": np.where(abs(theta - nearest) < 2e-6, nearest, theta)}, axes
        )

    def predictive(self) -> Bernoulli:
        return Bernoulli(
            self._distribution.mean(), self._distribution.masses @ (1 - self._distribution.points)
        )

    def log_predictive_without(self, rows: Rows, index: Array) -> Array:
        # The predictive without a row is the harmonic mean of its likelihood, over the values
        # that the row itself did not rule out.
        points = self._distribution.points
        if ((points == 0) | (points == 1)).any():
            raise UndefinedError("leave-one-out needs values of theta strictly between 0 and 1")
        chance = np.where(rows[:, None] == 1, points, np.where(rows[:, None] == 0, 1 - points, 1))
        masses = self._distribution.masses.reshape(-1, len(points))[index]
        return with_own(self.predictive().log_prob(rows), index, -np.log((masses / chance).sum(1)))

    def inputs(self, statistics: Tally) -> dict[str, Any]:
        points, masses = self._distribution.points, self._distribution.masses
        if len(points) == 1:
            # PyMC's Gibbs step needs somewhere to propose.
            points, masses = np.repeat(points, 2), np.repeat(masses, 2)
        # A chain must not start at a 0 or 1 that the data have ruled out.
        successes, failures = (np.asarray(count)[..., None] for count in vars(statistics).values())
        masses = masses * ~((points == 0) & (successes > 0) | (points == 1) & (failures > 0))
        return {
            "points": points,
            "masses": masses / masses.sum(-1, keepdims=True),
            **vars(statistics),
        }

    @staticmethod
    def choices(inputs: Mapping[str, Any]) -> int:
        return len(inputs["points"])

    @staticmethod
    def declare(scope: "Scope", given: Any) -> None:
        import pymc as pm
        from pymc.distributions.dist_math import logpow

        choice = pm.Categorical(p=given.masses, **scope.like("theta_index", given.successes))
        theta = given.points[choice]
        scope.likelihood(logpow(theta, given.successes) + logpow(1 - theta, given.failures))

    def constrain(self, free: Sequence[Any], given: Any, xp: Any) -> dict[str, Any]:
        return {"theta": given.points[free[0].astype("int64")]}

    def log_jacobian(self, free: Sequence[Array], given: Any) -> Array:
        return np.zeros(len(free[0]))

    def declare_rows(self, scope: "Scope", rows: Array, groups: Groups) -> None:
        import pymc as pm
        import pytensor.tensor as pt

        choice = pm.Categorical(
            p=self._distribution.masses, **scope.variable("theta", "theta_index")
        )
        theta = scope.derived("theta", pt.as_tensor(self._distribution.points)[choice])
        scope.observe_cells(pm.Bernoulli, rows, groups, p=theta)

    def textbook_point(self, values: Values) -> tuple[Values, Any]:
        return {"theta_index": np.searchsorted(self._distribution.points, values["theta"])}, 0.0
