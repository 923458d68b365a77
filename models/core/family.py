"""The contract of a conjugate family: what it must fill in, and defaults for the rest."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import numpy as np
import pandas as pd

from conjugauge.models.core.arrays import Array, Rows, Values, fullest_columns, per_draw, with_own
from conjugauge.models.core.axes import Axes, Axis
from conjugauge.models.core.errors import InputError, UndefinedError, listed
from conjugauge.models.core.pivots import marginal_pivot
from conjugauge.models.core.reference import Pivot
from conjugauge.models.core.statistics import Groups, Statistics
from conjugauge.models.core.validation import hyperparameter, numbers

if TYPE_CHECKING:
    from conjugauge.models.core.scope import Scope


ROWS_LEFT_OUT_AT_ONCE = 128


class Observations(Protocol):
    """The distribution of a row in each of several groups."""

    def log_prob(self, rows: Rows) -> Array:
        """Shape (row, group). Missing values are integrated out."""


class Likelihood(Observations, Protocol):
    def random(self, rng: np.random.Generator, index: Array, like: Rows) -> Array:
        """New rows in place of `like`, each from its group in `index`."""


@dataclass(frozen=True, eq=False, repr=False)
class Family(ABC):
    """A prior. Its fields are hyperparameters, which may be arrays over groups and columns.

    Prior plus statistics is a distribution of the same family, so the methods that describe a
    distribution serve prior and posterior alike. A field left as None takes a default from the
    statistics.
    """

    variables: ClassVar[Mapping[str, int]]
    """Each variable, with the number of axes that one value of it has."""
    vector_fields: ClassVar[Mapping[str, int]] = {}
    """The fields that are no single number in one group, with their number of axes."""
    axis_name: ClassVar[str] = "column"
    elementwise: ClassVar[bool] = True
    """The fast model is a batch of independent elements, which can be sampled in any blocks."""
    discrete: ClassVar[bool] = False
    label_orders: ClassVar[tuple[list[str], ...]] = ()
    """The labels of any hyperparameters that came as pandas objects."""

    # What a row is. The command line and the report go by these.

    outcome: ClassVar[str] = "measure"
    """A "measure", a "count", a "binary" 0 or 1, or a "label"."""
    unit: ClassVar[str] = "observation"
    many_columns: ClassVar[bool] = False
    """One observation fills several columns."""
    has_levels: ClassVar[bool] = False
    """A row counts how often each level occurs. The one variable holds the levels' shares, and
    `segments` says which of them sum to 1.
    """
    conditional: ClassVar[bool] = False
    """A row's last value is observed, and those before it are given."""
    has_response: ClassVar[bool] = False
    """It is fitted to a table X and a response y, as a regression is."""
    normal: ClassVar[bool] = False
    """Each column is normal, and the statistics are its moments."""
    size_name: ClassVar[str | None] = None
    """"trials" or "exposure", if `with_sizes` takes one for each row."""

    weight_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that grow in step with the number of observations that the prior is worth."""
    saved_fields: ClassVar[Mapping[str, str]] = {}
    """What a file keeps beside the hyperparameters, each with the one whose shape it has."""
    settings_example: ClassVar[str] = ""

    def __repr__(self) -> str:
        shown = (f"{name}={_brief(value)}" for name, value in self.hyperparameters.items())
        return f"{type(self).__name__}({', '.join(shown)})"

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """From a file, in which every key is text."""
        return cls(**settings)

    def written(self) -> str:
        """As a report shows it."""
        return repr(self)

    @property
    def hyperparameters(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self) if field.repr}

    @property
    def explicit(self) -> bool:
        """Nothing in this prior comes from the data."""
        return all(value is not None for value in self.hyperparameters.values())

    def of_group(self, place: int | Array) -> Self:
        """One group's part of a prior whose hyperparameters may differ by group."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        own = {
            name: value[place]
            for name, value in values.items()
            if isinstance(value, np.ndarray) and value.ndim > self.vector_fields.get(name, 0)
        }
        return replace(self, **own) if own else self

    def of_columns(self, shape: tuple[int, ...], columns: Array) -> "Family":
        """The distribution of a few columns' parameters. `shape` is that of the first variable."""
        given = self.hyperparameters.items()
        return type(self)(**{name: np.broadcast_to(x, shape)[..., columns] for name, x in given})

    def narrowed(self, shape: tuple[int, ...], rows: Rows, most: int) -> tuple["Family", Array]:
        """A prior of this family for a few columns of a table, and those columns."""
        columns = fullest_columns(rows, most)
        return self.of_columns(shape, columns), columns

    def reweighted(self, times: float) -> Self:
        """The prior with the same centre, worth `times` as many observations."""
        if not self.weight_fields:
            raise UndefinedError(f"{type(self).__name__} has no weight to vary")
        return replace(self, **{name: times * getattr(self, name) for name in self.weight_fields})

    @property
    def has_own_scale(self) -> bool:
        """The user gave a scale for the noise, so `reweighted_default` does not apply."""
        return False

    def reweighted_default(self, times: float, after: Any) -> Self:
        """As `reweighted`, for a default scale, given the posterior. Only its pseudo-rows change.

        The rest of such a scale makes up for the degrees of freedom that the means use.
        """
        return self.reweighted(times)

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

    def with_sizes(self) -> "Family":
        """This prior for rows of [size, count]. Its statistics are of the same sort."""
        raise NotImplementedError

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

    @classmethod
    def no_statistics(cls, groups: int, width: int | None) -> Statistics:
        """Those of no rows, for `width` levels or columns."""
        rows = np.zeros((0,) if width is None else (0, width + cls.has_response))
        return cls.statistics(rows, Groups(np.zeros(0, np.intp), np.zeros(0), groups))

    def tallies(self, statistics: Any) -> list[str]:
        """A few words on each group's data, if the statistics can be read at a glance."""
        return []

    def resolved(self, statistics: Any, labels: Sequence[Any] | None) -> Self:
        """This prior with its defaults filled in. `labels` name the columns or levels."""
        return self

    @abstractmethod
    def updated(self, statistics: Any) -> Self: ...

    @abstractmethod
    def log_evidence(self, statistics: Any) -> float: ...

    @abstractmethod
    def mle(self, statistics: Any) -> dict[str, Array]: ...

    # The distribution

    @abstractmethod
    def marginals(self) -> dict[str, Any]: ...

    @abstractmethod
    def mode(self) -> dict[str, Array]:
        """The joint mode, on the scale of the variables as they are named."""

    def log_density(self, values: Values) -> Array:
        """The joint log density of each draw; values have shape (draw, ...).

        Like `random` and `pivots`, it takes all elements to be independent unless overridden.
        """
        marginals = self.marginals().items()
        return np.sum([per_draw(own.logpdf(values[name])) for name, own in marginals], 0)

    def random(self, rng: np.random.Generator, draws: int) -> dict[str, Array]:
        return {
            name: own.rvs((draws, *np.shape(own.support()[0])), random_state=rng)
            for name, own in self.marginals().items()
        }

    def pivots(self, values: Values, axes: Mapping[str, Axes]) -> Iterator[Pivot]:
        """By default each element is independent of the rest, so it is its own pivot."""

        for name, distribution in self.marginals().items():
            yield marginal_pivot(name, values, distribution, axes, independent=True)

    # New rows

    @abstractmethod
    def likelihood(self, values: Values) -> Likelihood: ...

    @abstractmethod
    def predictive(self) -> Observations: ...

    def log_predictive_without(self, rows: Rows, index: Array) -> Array:
        """As `predictive().log_prob(rows)`, each row having first left its own group.

        By default each row has its own statistics subtracted, which suits those that add.
        """
        own = np.empty(len(index))
        for start in range(0, len(index), ROWS_LEFT_OUT_AT_ONCE):
            batch = slice(start, start + ROWS_LEFT_OUT_AT_ONCE)
            count = len(index[batch])
            alone = self.statistics(rows[batch], Groups(np.arange(count), np.ones(count), count))
            without = self.of_group(index[batch]).updated(alone.map(np.negative))
            own[batch] = without.predictive().log_prob(rows[batch]).diagonal()
        return with_own(self.predictive().log_prob(rows), index, own)

    # The PyMC side. It sees the prior and the statistics, never the update.

    def sampled_as(self) -> type["Family"]:
        """The family whose fast model this one uses."""
        return type(self)

    def inputs(self, statistics: Any) -> dict[str, Any]:
        """The arrays that the fast model reads. A bool picks between forms of the model."""
        return self.hyperparameters | vars(statistics)

    @staticmethod
    def has_long_tail(inputs: Mapping[str, Any]) -> bool:
        """NUTS needs smaller steps on these inputs."""
        return False

    @staticmethod
    def choices(inputs: Mapping[str, Any]) -> int:
        """How many values the coordinate of a `discrete` family can take."""
        raise NotImplementedError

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

    def textbook_point(self, values: Values) -> tuple[Values, Any]:
        """Draws as the free variables of `declare_rows`, and log |d free / d variables|."""
        return values, 0.0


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


def default(value: Any, fallback: Any) -> Any:
    return fallback if value is None else value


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
