"""The contract of a conjugate family. Every family module fills in these same names."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import numpy as np
import pandas as pd

from .errors import InputError, listed
from .statistics import Groups, Rows, Statistics
from .target import Array, Axes, Axis, Pivot, Values

if TYPE_CHECKING:
    from .posterior import Posterior
    from .pymc_model import Scope


class Observations(Protocol):
    """The law of a row in each of several groups."""

    def log_prob(self, rows: Rows) -> Array:
        """Shape (row, group). Gaps are integrated out."""


class Likelihood(Observations, Protocol):
    def random(self, rng: np.random.Generator, index: Array, like: Rows) -> Array:
        """New rows in place of `like`, each from its group in `index`."""


@dataclass(frozen=True, eq=False, repr=False)
class Family(ABC):
    """A prior. Its fields are hyperparameters, which may be arrays over groups and columns.

    Prior plus statistics is a law of the same family, so the methods that describe a law serve
    prior and posterior alike. A field left as None takes a default from the statistics.
    """

    variables: ClassVar[Mapping[str, int]]
    """Each variable, with the number of axes that one value of it has."""
    axis_name: ClassVar[str] = "column"
    elementwise: ClassVar[bool] = True
    """The fast model is a batch of independent elements, which can be sampled in any blocks."""
    discrete: ClassVar[bool] = False
    label_orders: ClassVar[tuple[list[str], ...]] = ()
    """The labels of any hyperparameters that came as pandas objects."""

    def fit(self, x: Any, y: Any = None, *, weights: Any = None, by: Any = None) -> "Posterior":
        """The posterior given `x`. `weights` are frequencies; `by` gives each row's group."""
        from .posterior import Posterior

        return Posterior.of(self, x, y, weights=weights, by=by)

    def __repr__(self) -> str:
        shown = (f"{name}={_brief(value)}" for name, value in self.hyperparameters.items())
        return f"{type(self).__name__}({', '.join(shown)})"

    @property
    def hyperparameters(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self) if field.repr}

    @property
    def explicit(self) -> bool:
        """Nothing in this prior comes from the data."""
        return all(value is not None for value in self.hyperparameters.values())

    def axes(self, batch: Axes, own: Axis | None) -> dict[str, Axes]:
        """The axes of each variable: those of the batch, then the family's own."""
        event = () if own is None else (own, Axis(f"{own.name}_bis", own.labels))
        return {name: batch + event[:rank] for name, rank in self.variables.items()}

    # From observations to the posterior

    def read(self, x: Any, y: Any, labels: Sequence[Any] | None) -> tuple[Rows, list[Any] | None]:
        """Check a user's observations. Returns rows, and the labels of the family's own axis."""
        rows = numbers(x, "observations")
        if rows.ndim > 1:
            raise InputError(f"{type(self).__name__} fits one column; got shape {rows.shape}")
        return np.atleast_1d(rows), None

    def require_order(self, labels: Any) -> None:
        """Hyperparameters go by position, so their labels must not say otherwise."""
        for own in self.label_orders:
            wanted = list(map(str, labels))
            if own != wanted and own != list(map(str, range(len(own)))):
                raise InputError(
                    f"the prior is labelled {listed(own)}, but the data have {listed(wanted)}; "
                    "give it in the data's order"
                )

    def require_fittable(self, rows: Rows, labels: Any) -> None:  # noqa: B027
        """Refuse rows that can be predicted but have no conjugate update."""

    @staticmethod
    @abstractmethod
    def statistics(rows: Rows, groups: Groups) -> Statistics: ...

    def resolved(self, statistics: Any, labels: Sequence[Any] | None) -> Self:
        """This prior with its defaults filled in. `labels` name the columns or levels."""
        return self

    @abstractmethod
    def updated(self, statistics: Any) -> Self: ...

    @abstractmethod
    def log_evidence(self, statistics: Any) -> float: ...

    @abstractmethod
    def mle(self, statistics: Any) -> dict[str, Array]: ...

    # The law

    @abstractmethod
    def marginals(self) -> dict[str, Any]: ...

    @abstractmethod
    def mode(self) -> dict[str, Array]:
        """The joint mode, on the scale of the variables as they are named."""

    @abstractmethod
    def log_density(self, values: Values) -> Array:
        """The joint log density of each draw; values have shape (draw, ...)."""

    @abstractmethod
    def random(self, rng: np.random.Generator, draws: int) -> dict[str, Array]: ...

    def pivots(self, values: Values, axes: Mapping[str, Axes]) -> Iterator[Pivot]:
        """By default each element is independent of the rest, so it is its own pivot."""
        from .pivots import marginal_pivot

        for name, law in self.marginals().items():
            yield marginal_pivot(name, values, law, axes, independent=True)

    # New rows

    @abstractmethod
    def likelihood(self, values: Values) -> Likelihood: ...

    @abstractmethod
    def predictive(self) -> Observations: ...

    @abstractmethod
    def log_predictive_without(self, rows: Rows, index: Array) -> Array:
        """As `predictive().log_prob(rows)`, each row having first left its own group."""

    # The PyMC side. It sees the prior and the statistics, never the update.

    def sampled_as(self) -> type["Family"]:
        """The family whose fast model this one uses."""
        return type(self)

    @abstractmethod
    def inputs(self, statistics: Any) -> dict[str, Any]:
        """The arrays that the fast model reads. A bool picks between forms of the model."""

    @staticmethod
    @abstractmethod
    def declare(scope: "Scope", given: Any) -> None:
        """Add the prior and the likelihood of the statistics to the current model."""

    @abstractmethod
    def constrain(self, free: Sequence[Any], given: Any, xp: Any) -> dict[str, Any]:
        """The variables from the sampler's coordinates. `xp` is NumPy or pytensor.tensor."""

    @abstractmethod
    def log_jacobian(self, free: Sequence[Array], given: Any) -> Array:
        """Of `constrain`, for each draw, up to a constant."""

    @abstractmethod
    def declare_rows(self, scope: "Scope", rows: Array, groups: Groups) -> None:
        """Add the textbook model, with one observation for each row."""


def numbers(values: Any, what: str) -> Array:
    """A float array in which NaN is a gap."""
    try:
        if isinstance(values, pd.Series | pd.DataFrame):
            array = values.to_numpy(dtype=float, na_value=np.nan)
        else:
            array = np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be numbers: {error}") from error
    require_rows(values, array, ~np.isinf(array), f"{what} must be finite")
    return array


def require_rows(source: Any, rows: Array, valid: Array, rule: str) -> None:
    """Name the first value that breaks a rule, by its pandas index if it has one."""
    if not valid.all():
        cell = tuple(np.argwhere(~np.atleast_1d(valid))[0])
        row = source.index[cell[0]] if isinstance(source, pd.Series | pd.DataFrame) else cell[0]
        raise InputError(f"{rule}; row {row} has {np.atleast_1d(rows)[cell]:g}")


def number_table(x: Any, labels: Sequence[Any] | None) -> tuple[Array, list[Any]]:
    """A (row, column) array and its column names, aligned with `labels` if those are known."""
    names = None
    if isinstance(x, pd.DataFrame):
        if labels is not None and set(map(str, labels)) <= set(map(str, x.columns)):
            x = x.rename(columns=str)[list(map(str, labels))]
        elif labels is not None and list(labels) != list(range(x.shape[1])):
            raise InputError(f"the columns must be {list(labels)}; got {list(x.columns)}")
        names = [name if isinstance(name, int) else str(name) for name in x.columns]
    rows = numbers(x, "observations")
    if rows.size == 0 and labels is not None:
        rows = rows.reshape(0, len(labels))
    if rows.ndim == 1 and (labels is None or len(labels) == 1):
        rows = rows[:, None]
    if rows.ndim != 2 or (labels is not None and rows.shape[1] != len(labels)):
        width = "columns" if labels is None else len(labels)
        raise InputError(f"observations must have shape (rows, {width}); got {rows.shape}")
    return rows, list(labels or names or range(rows.shape[1]))


def check_fields(family: Family, *, positive: Sequence[str] = (), real: Sequence[str] = ()) -> None:
    """Store each named hyperparameter as a float or float array, refusing what cannot be one."""
    for name in (*positive, *real):
        value = getattr(family, name)
        if isinstance(value, pd.Series | pd.DataFrame):
            orders = (*family.label_orders, *(list(map(str, axis)) for axis in value.axes))
            object.__setattr__(family, "label_orders", orders)
        if value is not None:
            checked = hyperparameter(value, f"{type(family).__name__}'s {name}", name in positive)
            object.__setattr__(family, name, checked)


def hyperparameter(value: Any, what: str, positive: bool) -> Any:
    rule = f"{what} must be a {'positive' if positive else 'finite'} number"
    try:
        array = np.array(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{rule}; got {value!r}") from error
    valid = np.isfinite(array) & (array > 0) if positive else np.isfinite(array)
    if not valid.all():
        raise InputError(f"{rule}; got {array[~valid].flat[0]:g}")
    return array if array.ndim else float(array)


def default(value: Any, fallback: Any) -> Any:
    return fallback if value is None else value


def per_draw(terms: Array) -> Array:
    """Sum everything but the leading axis."""
    return terms.reshape(len(terms), -1).sum(1)


def by_group(parameter: Any, rows: Rows) -> Array:
    """A parameter with one value for each column, as (group, column)."""
    return np.reshape(parameter, (-1, 1 if rows.ndim == 1 else rows.shape[1]))


def as_table(rows: Rows) -> Rows:
    return rows[:, None] if rows.ndim == 1 else rows


def with_own(others: Array, index: Array, own: Array) -> Array:
    """Put each row's own value into a (row, group) array."""
    others[np.arange(len(index)), index] = own
    return others


def own_group(table: Array, index: Array) -> Array:
    return table[np.arange(len(index)), index]


def _brief(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {_brief(item)}" for key, item in value.items()) + "}"
    if value is None or np.ndim(value) == 0:
        return "None" if value is None else f"{float(value):.6g}"
    array = np.asarray(value)
    if array.size > 12:
        return (
            f"<{' x '.join(map(str, array.shape))} values, {array.min():.4g} to {array.max():.4g}>"
        )
    return "[" + ", ".join(map(_brief, array)) + "]"
