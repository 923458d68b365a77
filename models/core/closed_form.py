"""A posterior in closed form: a product of independent conjugate factors."""

import hashlib
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from conjugauge.models.core.arrays import Array, Rows, Values
from conjugauge.models.core.axes import Axes
from conjugauge.models.core.errors import InputError, LimitError
from conjugauge.models.core.factor import Factor
from conjugauge.models.core.family import Family
from conjugauge.models.core.known_posterior import KnownPosterior
from conjugauge.models.core.reference import Pivot
from conjugauge.models.core.statistics import Groups
from conjugauge.models.core.validation import checked_seed, is_pymc_model

if TYPE_CHECKING:
    import pymc as pm

# A covariance cannot be cut into blocks, and NUTS on more coupled parameters takes hours.
MAX_COUPLED_PARAMETERS = 50_000


class ClosedForm(KnownPosterior):
    """What the posteriors of families and classifiers share."""

    log_evidence_error = 0.0

    @property
    @abstractmethod
    def factors(self) -> Sequence[Factor]: ...

    @abstractmethod
    def observations(
        self, data: Any, weights: Any = None, by: Any = None
    ) -> list[tuple[Factor, Rows, Groups]]:
        """Raw rows for each factor, with no statistic taken."""

    @cached_property
    def variables(self) -> dict[str, Axes]:
        return _joined(factor.variables for factor in self.factors)

    def marginal(self, variable: str) -> Any:
        factor = next(factor for factor in self.factors if variable in factor.variables)
        return factor.named(factor.posterior.marginals())[variable]

    def map(self) -> dict[str, Array]:
        """The joint mode. Raises `UndefinedError` if there is no single one."""
        return _joined(factor.named(factor.posterior.mode()) for factor in self.factors)

    def mle(self) -> dict[str, Array]:
        """The maximum of the likelihood. Raises `UndefinedError` if there is no single one."""
        return _joined(f.named(f.prior.mle(f.statistics)) for f in self.factors)

    @property
    def log_evidence(self) -> float:
        """Of the ordered observations. Only explicit priors make it a basis for a Bayes factor."""
        return sum(factor.prior.log_evidence(factor.statistics) for factor in self.factors)

    @property
    @abstractmethod
    def explicit(self) -> bool:
        """No prior took anything from the data."""

    def log_density(self, values: Values) -> Array:
        """The joint log density of each draw; values have shape (draw, ...)."""
        return np.sum(
            [factor.posterior.log_density(factor.own(values)) for factor in self.factors], 0
        )

    def pivots(self, draws: Values) -> Iterator[Pivot]:
        for factor in self.factors:
            yield from factor.pivots(draws)

    def random(self, rng: np.random.Generator, draws: int) -> dict[str, Array]:
        return _joined(factor.named(factor.posterior.random(rng, draws)) for factor in self.factors)

    def stream(self, seed: int | None) -> np.random.SeedSequence:
        """Random numbers of this posterior's own. Shared ones would tie two posteriors together."""
        digest = hashlib.blake2b(digest_size=16)
        for factor in self.factors:
            digest.update(repr((factor.prior, factor.prefix)).encode())
            for array in vars(factor.statistics).values():
                digest.update(np.ascontiguousarray(array, dtype=float))
        return np.random.SeedSequence(checked_seed(seed), spawn_key=[int(digest.hexdigest(), 16)])

    def require_sampling_room(self, chains: int, draws: int) -> None:
        self.require_room(chains, draws)
        has_matrix = any(2 in factor.prior.variables.values() for factor in self.factors)
        if has_matrix and self.size > 2 * MAX_COUPLED_PARAMETERS:
            raise LimitError(
                f"sampling covariance matrices with {self.size // 2:,} parameters is past the "
                "limit "
                f"of {MAX_COUPLED_PARAMETERS:,}; choose fewer columns, a shared or diagonal "
                "covariance, or the closed form alone"
            )

    def plot(self, var_names: Sequence[str] | None = None, **options: Any) -> Any:
        """Prior and posterior of up to 12 parameters, as an ArviZ PlotCollection.

        `options` go to `az.plot_dist`.
        """
        from conjugauge.models.core.plot import plot_updating

        return plot_updating(self.factors, var_names, options)

    def textbook_point(self, values: Values) -> tuple[dict[str, Array], Any]:
        """Draws as the free variables of `to_pymc(data)`, and the log Jacobian of that change."""
        parts = [(f, *f.prior.textbook_point(f.own(values))) for f in self.factors]
        return _joined(f.named(point) for f, point, _ in parts), sum(part[2] for part in parts)

    def to_pymc(self, data: Any = None, *, weights: Any = None, by: Any = None) -> "pm.Model":
        """The model on statistics or, given `data`, the textbook one with a term for each row.

        `data` is what was fitted: the observations, or the pair (X, y), (successes, trials) or
        (events, exposure).
        """
        from conjugauge.models.core.pymc_model import fast_model, row_model

        if data is None:
            return fast_model(self.factors)
        return row_model(self.observations(data, weights, by))


def posterior_of(candidate: Any) -> Any:
    """A fitted classifier stands for its posterior."""
    return candidate.posterior_ if hasattr(type(candidate), "posterior_") else candidate


def closed_form_of(candidate: Any, caller: str) -> ClosedForm:
    try:
        posterior = posterior_of(candidate)
    except AttributeError as error:  # scikit-learn's NotFittedError is one
        raise InputError(f"{caller} needs a fitted model: {error}") from error
    if isinstance(posterior, ClosedForm):
        return posterior
    advice = "; call its fit first" * isinstance(candidate, Family)
    if is_pymc_model(candidate):
        advice = "; for a PyMC model, use az.loo and az.compare on its draws"
    raise InputError(
        f"{caller} takes the posterior of a conjugate family, or a fitted classifier, but got a "
        f"{type(candidate).__name__}{advice}"
    )


def bayes_factor(first: Any, second: Any, *, log: bool = False) -> float:
    """The ratio of two evidences of the same data."""
    first, second = (closed_form_of(model, "bayes_factor") for model in (first, second))
    if not (first.explicit and second.explicit):
        raise InputError(
            "a Bayes factor needs explicit priors, but a default one was scaled from the data; "
            "give every prior parameter, or compare by leave-one-out prediction"
        )
    difference = first.log_evidence - second.log_evidence
    return difference if log else float(np.exp(difference))


def _joined[T](parts: Iterable[Mapping[str, T]]) -> dict[str, T]:
    return {name: value for part in parts for name, value in part.items()}
