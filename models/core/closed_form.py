"""A posterior in closed form: a product of independent conjugate factors."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from conjugauge.models.core.arrays import Array, Rows, Values
from conjugauge.models.core.axes import Axes, element_labels, quantity_names, shape_of
from conjugauge.models.core.errors import InputError, LimitError, listed
from conjugauge.models.core.factor import Factor
from conjugauge.models.core.family import Family
from conjugauge.models.core.labels import coordinate
from conjugauge.models.core.reference import Pivot
from conjugauge.models.core.statistics import Groups
from conjugauge.models.core.validation import checked_seed, is_pymc_model, require_counts

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr

MAX_DRAWN_VALUES = 500_000_000
# A covariance cannot be cut into blocks, and NUTS on more coupled parameters takes hours.
MAX_COUPLED_PARAMETERS = 50_000


class ClosedForm(ABC):
    """What every closed-form posterior offers. It is a `Reference` of the check."""

    scope = "joint"
    unchecked: Mapping[str, str] = {}

    @property
    @abstractmethod
    def factors(self) -> Sequence[Factor]: ...

    @property
    @abstractmethod
    def title(self) -> str: ...

    @abstractmethod
    def observations(
        self, data: Any, weights: Any = None, by: Any = None
    ) -> list[tuple[Factor, Rows, Groups]]:
        """Raw rows for each factor, with no statistic taken."""

    @cached_property
    def variables(self) -> dict[str, Axes]:
        return _joined(factor.variables for factor in self.factors)

    @property
    def size(self) -> int:
        """The number of values in one draw."""
        return sum(int(np.prod(shape_of(axes))) for axes in self.variables.values())

    def __getitem__(self, variable: str) -> Any:
        """The exact marginal, with the methods of scipy.stats.

        A moment is infinite where its integral diverges, and NaN where it has no value at all.
        """
        for factor in self.factors:
            if variable in factor.variables:
                return factor.named(factor.posterior.marginals())[variable]
        raise KeyError(f"no variable {variable!r}; there are {listed(self.variables)}")

    def __iter__(self) -> Iterator[str]:
        return iter(self.variables)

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

    def draw(self, chains: int = 4, draws: int = 1000, seed: int | None = None) -> "xr.DataTree":
        """Independent exact draws, in the layout of a sampler's trace."""
        import xarray as xr

        self.require_room(chains, draws)
        values = self.random(np.random.default_rng(self.stream(seed)), chains * draws)
        shaped = {name: x.reshape(chains, draws, *x.shape[1:]) for name, x in values.items()}
        return xr.DataTree.from_dict({"posterior": self.dataset(shaped)})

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

    def require_room(self, chains: int, draws: int) -> None:
        require_counts(chains=chains, draws=draws)
        if self.size * chains * draws > MAX_DRAWN_VALUES:
            raise LimitError(
                f"{self.size:,} parameters x {chains * draws:,} draws is past the limit of "
                f"{MAX_DRAWN_VALUES:,} values; ask for fewer draws, choose fewer columns or a "
                "diagonal model, or use the closed form alone"
            )

    def require_sampling_room(self, chains: int, draws: int) -> None:
        self.require_room(chains, draws)
        if "Sigma" in self.variables and self.size > 2 * MAX_COUPLED_PARAMETERS:
            raise LimitError(
                f"sampling covariance matrices with {self.size // 2:,} parameters is past the "
                "limit "
                f"of {MAX_COUPLED_PARAMETERS:,}; choose fewer columns, a shared or diagonal "
                "covariance, or the closed form alone"
            )

    def dataset(self, values: Values) -> "xr.Dataset":
        """Label arrays of shape (chain, draw, ...)."""
        import xarray as xr

        chains, draws = next(iter(values.values())).shape[:2]
        coords: dict[str, Any] = {"chain": np.arange(chains), "draw": np.arange(draws)}
        arrays = {}
        for name, axes in self.variables.items():
            coords |= {axis.name: coordinate(axis.labels) for axis in axes}
            arrays[name] = (("chain", "draw", *(axis.name for axis in axes)), values[name])
        return xr.Dataset(arrays, coords)

    def to_pymc(self, data: Any = None, *, weights: Any = None, by: Any = None) -> "pm.Model":
        """The model on statistics or, given `data`, the textbook one with a term for each row.

        `data` is what was fitted: the observations, or the pair (X, y).
        """
        from conjugauge.models.core.pymc_model import fast_model, row_model

        if data is None:
            return fast_model(self.factors)
        return row_model(self.observations(data, weights, by))

    def summary(self, probability: float = 0.95, most: int | None = None) -> pd.DataFrame:
        """Mean, SD and central interval of each parameter, or of the first `most` of each kind."""
        tables = []
        for name, axes in self.variables.items():
            distribution, shape = self[name], shape_of(axes)
            columns = {
                "mean": distribution.mean(),
                "sd": distribution.std(),
                "lower": np.nan,
                "upper": np.nan,
            }
            if not getattr(distribution, "slow_quantiles", False):
                columns["lower"], columns["upper"] = distribution.interval(probability)
            flat = {key: np.broadcast_to(value, shape).ravel() for key, value in columns.items()}
            tables.append(
                pd.DataFrame(flat, quantity_names(name, element_labels(axes))).iloc[:most]
            )
        return pd.concat(tables)

    def _display(self) -> tuple[str, pd.DataFrame]:
        table = self.summary(most=10)
        part = f"{len(table)} of {self.size:,} values; " * (len(table) < self.size)
        return f"{self.title} ({part}95% intervals)", readable(table)

    def __repr__(self) -> str:
        heading, table = self._display()
        return f"{heading}\n{table.to_string()}"

    def _repr_html_(self) -> str:
        heading, table = self._display()
        return f"<p><b>{escape(heading)}</b></p>{table.to_html()}"


def readable(table: pd.DataFrame, sd: str = "sd") -> pd.DataFrame:
    """Numbers as text, each row with enough digits to show a hundredth of its SD."""

    def text(value: float, spread: float) -> str:
        extra = np.log10(abs(value) / spread) if 0 < spread < abs(value) < np.inf else 0
        return "-" if np.isnan(value) else f"{value:.{int(min(3.5 + extra, 15))}g}"

    return table.apply(lambda column: [*map(text, column, table[sd])])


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
