"""One family fitted to observations, in one group or several."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from conjugauge.models.core.arrays import Array, Rows, own_group
from conjugauge.models.core.axes import Axis, shape_of
from conjugauge.models.core.best_group import best_of
from conjugauge.models.core.closed_form import ClosedForm
from conjugauge.models.core.contrast import Contrast, Lift, contrast, lift
from conjugauge.models.core.design import Design
from conjugauge.models.core.distributions import pick
from conjugauge.models.core.errors import InputError, listed
from conjugauge.models.core.factor import Factor
from conjugauge.models.core.family import Family
from conjugauge.models.core.labels import factorise, ordered, places, plain, respelled
from conjugauge.models.core.statistics import Groups, Statistics
from conjugauge.models.core.validation import frequencies, number_table, require_probability


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(ClosedForm):
    """The prior as it was given, plus statistics. All else is derived from those two."""

    family: Family
    statistics: Statistics
    groups: Sequence[Any] | None = None
    labels: Sequence[Any] | None = None
    """The levels or columns, for a family that has them."""
    source: Mapping[str, Any] = field(default_factory=dict)
    """How a table's columns were read, which a loaded posterior keeps for the next save."""
    sized: bool = False
    """The counts came with trials or exposures."""

    @classmethod
    def of(
        cls,
        family: Family,
        x: Any,
        y: Any,
        *,
        weights: Any,
        by: Any,
        labels: Any = None,
        **sizes: Any,
    ) -> Self:
        reader, second = _reader(family, y, sizes)
        rows, labels = reader.read(x, second, labels)
        family.require_fittable(rows, labels)
        family.require_order(labels or ())
        index, groups = _group_codes(by, rows.shape[0])
        members = Groups(index, frequencies(weights, len(index)), len(groups or [None]))
        statistics = reader.statistics(rows, members)
        posterior = cls(family, statistics, groups, labels, sized=reader is not family)
        if family.explicit:
            posterior.law  # noqa: B018 (a prior that does not suit the data raises now)
        return posterior

    def update(
        self,
        x: Any,
        y: Any = None,
        *,
        weights: Any = None,
        by: Any = None,
        trials: Any = None,
        exposure: Any = None,
    ) -> Self:
        """A new posterior that has also seen these observations."""
        options = {"weights": weights, "by": by, "trials": trials, "exposure": exposure}
        return self.merge(self.of(self.family, self._coded(x), y, labels=self.labels, **options))

    @property
    def design(self) -> Design | None:
        """How a table's columns become those of a regression's X."""
        return Design.from_saved(self.source)

    def _coded(self, x: Any, refuse_unseen: bool = True) -> Any:
        design = self.design
        if design is None or design.is_coded(x):
            return x
        return design.matrix(x, refuse_unseen=refuse_unseen)

    @property
    def family_of_rows(self) -> Family:
        """The prior as it reads the rows that were fitted."""
        return self.family.with_sizes() if self.sized else self.family

    def merge(self, other: Self) -> Self:
        """The posterior of both sets of observations, under this one's prior."""
        if type(other.family) is not type(self.family):
            raise InputError("only posteriors of one family can be merged")
        if (self.groups is None) != (other.groups is None):
            raise InputError("either all observations have groups (by=), or none has")
        if self.design and other.design and self.design != other.design:
            raise InputError("the columns or their levels differ, so the coefficients do too")
        groups, labels = self.groups, self.labels
        if groups is not None and other.groups is not None:
            other = replace(other, groups=respelled(other.groups, groups))
            groups = ordered([*groups, *(other.groups or ())])
        if labels is not None and other.labels is not None and labels != other.labels:
            if not self.family.has_levels:
                raise InputError(f"the columns differ: {listed(labels)} and {listed(other.labels)}")
            labels = ordered([*labels, *other.labels])
        statistics = self._aligned(groups, labels).merge(other._aligned(groups, labels))
        return replace(
            self,
            statistics=statistics,
            groups=groups,
            labels=labels,
            sized=self.sized or other.sized,
        )

    def _aligned(self, groups: Any, labels: Any) -> Statistics:
        statistics = self.statistics
        if self.groups is not None:
            statistics = statistics.take(places(groups, self.groups))
        if self.labels is not None and labels != self.labels:
            statistics = statistics.columns(places(labels, self.labels))
        return statistics

    @cached_property
    def factors(self) -> list[Factor]:
        statistics, batch = self.statistics.map(lambda array: array[0]), ()
        if self.groups is not None:
            statistics, batch = self.statistics, (Axis("group", self.groups),)  # type: ignore[assignment]
        own = None if self.labels is None else Axis(self.family.axis_name, self.labels)
        prior = self.family.resolved(statistics, self.labels)
        return [Factor(prior, statistics, prior.axes(batch, own))]

    @property
    def prior(self) -> Family:
        """The prior with its defaults filled in."""
        return self.factors[0].prior

    @property
    def law(self) -> Family:
        """The posterior's hyperparameters, as a member of the prior's family."""
        return self.factors[0].posterior

    @property
    def explicit(self) -> bool:
        return self.family.explicit

    @property
    def title(self) -> str:
        groups = "" if self.groups is None else f" in {len(self.groups):,} groups"
        return f"{type(self.family).__name__} posterior{groups}"

    def observations(
        self, data: Any, weights: Any = None, by: Any = None
    ) -> list[tuple[Factor, Rows, Groups]]:
        pair = isinstance(data, tuple) and len(data) == 2
        if self.family.has_response:
            if not pair:
                raise InputError("for a regression, data is the pair (X, y)")
            return [self._rows(data[0], data[1], weights, by, {})]
        if self.family.size_name and pair and np.ndim(data[0]):
            return [self._rows(data[0], None, weights, by, {self.family.size_name: data[1]})]
        if self.sized:
            raise InputError(
                f"for this posterior, data is the pair (counts, {self.family.size_name})"
            )
        return [self._rows(data, None, weights, by, {})]

    def _rows(
        self,
        x: Any,
        y: Any,
        weights: Any,
        by: Any,
        sizes: Mapping[str, Any],
        every_group: bool = False,
    ) -> tuple[Factor, Rows, Groups]:
        [factor], (reader, second) = self.factors, _reader(self.family, y, sizes)
        if reader is not self.family:
            factor = replace(factor, prior=factor.prior.with_sizes())
        rows, labels = reader.read(self._coded(x), second, self.labels)
        if labels != self.labels:
            unseen = listed(ordered(set(labels or ()) - set(self.labels or ())))
            raise InputError(
                f"the posterior has no level {unseen}; name it in alpha={{level: number}}"
            )
        index, groups = _group_codes(by, rows.shape[0])
        if not every_group:
            self._require_by(by)
        if groups is not None:
            index = self._places(groups, required=True)[index]
        members = Groups(index, frequencies(weights, len(index)), len(self.groups or [None]))
        return factor, rows, members

    def _require_by(self, by: Any) -> None:
        if self.groups is not None and by is None:
            raise InputError("this posterior has groups, so give each row's group as by=")
        if self.groups is None and by is not None:
            raise InputError("this posterior has no groups, so by= does not apply")

    def log_predictive(
        self, x: Any, y: Any = None, *, by: Any = None, trials: Any = None, exposure: Any = None
    ) -> Array:
        """The log probability or density of each new observation on its own; 0 for a missing value.

        With groups and no `by`, the result has a column for each group.
        """
        every_group = self.groups is not None and by is None
        sizes = {"trials": trials, "exposure": exposure}
        factor, rows, groups = self._rows(x, y, None, by, sizes, every_group)
        table = factor.posterior.predictive().log_prob(rows)
        return table if every_group else own_group(table, groups.index)

    def predict(self, x: Any, *, by: Any = None, probability: float = 0.95) -> pd.DataFrame:
        """A regression's `prediction` of each new y, with `lower` and `upper` of its interval.

        A row with a missing value, or a level or group that training never saw, is NaN.
        """
        if not self.family.has_response:
            raise InputError(f"predict needs a regression; this is a {self.title}")
        require_probability(probability)
        self._require_by(by)
        rows, _ = number_table(self._coded(x, refuse_unseen=False), self.labels)
        members: Any = {0: slice(None)}
        if by is not None:
            codes, groups = factorise(by, "by")
            if len(codes) != len(rows):
                raise InputError(f"by has {len(codes)} labels for {len(rows)} rows")
            index = np.append(self._places(groups, required=False), -1)[codes]
            members = pd.Series(index).groupby(index).indices
        found = np.full((len(rows), 3), np.nan)
        for place in set(members) - {-1}:
            response: Any = self.law.of_group(place).predictive()
            found[members[place]] = response.interval(rows[members[place]], probability)
        names = x.index if isinstance(x, pd.DataFrame | pd.Series) else None
        return pd.DataFrame(found, names, ["prediction", "lower", "upper"])

    def _places(self, groups: Sequence[Any], required: bool) -> Array:
        found = places([str(plain(x)) for x in groups], [str(x) for x in self.groups or ()])
        if required and (found < 0).any():
            known = f"there are {listed(self.groups)}" if self.groups else "fit with by= first"
            raise InputError(f"there is no group {groups[int(found.argmin())]!r}; {known}")
        return found

    def _place(self, group: Any) -> int:
        return int(self._places([group], required=True)[0])

    def group(self, label: Any) -> Self:
        """One group's posterior, under the prior that it has here."""
        place = self._place(label)
        statistics = self.statistics.take(np.array([place]))
        return replace(self, family=self.prior.of_group(place), statistics=statistics, groups=None)

    def contrast(
        self,
        first: Any,
        second: Any,
        *,
        variable: str | None = None,
        level: Any = None,
        probability: float = 0.95,
    ) -> Contrast:
        """The first group's parameter minus the second's, by quadrature.

        `variable` defaults to the family's first. For a vector, `level` picks a level or column.
        """
        if self._place(first) == self._place(second):
            raise InputError("a contrast needs two different groups")
        of_groups = self._by_group(variable, level)
        return contrast(of_groups(self._place(first)), of_groups(self._place(second)), probability)

    def probability_best(
        self, *, variable: str | None = None, level: Any = None, lowest: bool = False
    ) -> pd.Series:
        """For each group, the probability that its parameter is the highest, or the `lowest`."""
        return self.best(variable=variable, level=level, lowest=lowest)["probability_best"]

    def expected_loss(
        self, *, variable: str | None = None, level: Any = None, lowest: bool = False
    ) -> pd.Series:
        """For each group, by how much its parameter is expected to fall short of the best one."""
        return self.best(variable=variable, level=level, lowest=lowest)["expected_loss"]

    def lift(
        self,
        group: Any,
        baseline: Any,
        *,
        variable: str | None = None,
        level: Any = None,
        probability: float = 0.95,
    ) -> Lift:
        """The group's parameter over the baseline's, minus 1."""
        if self._place(group) == self._place(baseline):
            raise InputError("a lift needs two different groups")
        of_groups = self._by_group(variable, level)
        return lift(of_groups(self._place(group)), of_groups(self._place(baseline)), probability)

    def best(
        self, *, variable: str | None = None, level: Any = None, lowest: bool = False
    ) -> pd.DataFrame:
        """`probability_best` and `expected_loss` together, from one quadrature."""
        if self.groups is None:
            raise InputError("there are no groups to choose among; fit with by= first")
        chances, losses = best_of(self._by_group(variable, level), len(self.groups), lowest)
        groups = pd.Index(self.groups, name="group")
        return pd.DataFrame({"probability_best": chances, "expected_loss": losses}, groups)

    def _by_group(self, variable: str | None, level: Any) -> Callable[[Any], Any]:
        """From the places of groups to the distribution of one parameter in them."""
        variable = variable or next(iter(self.variables))
        distribution, axes = self[variable], self.variables[variable]
        if len(axes) > 2:
            raise InputError(f"{variable} is a matrix, which has no contrast")
        width, column = 1, 0
        if axes[1:]:
            width, [column] = len(axes[1].labels), places([plain(level)], axes[1].labels)
            if column < 0:
                raise InputError(
                    f"{variable} is a vector, so give level=, one of {listed(axes[1].labels)}"
                )
        return lambda groups: pick(distribution, shape_of(axes), groups * width + column)


def _reader(family: Family, y: Any, sizes: Mapping[str, Any]) -> tuple[Family, Any]:
    """The family that reads such rows, and what it takes beside x."""
    given = {name: value for name, value in sizes.items() if value is not None}
    if wrong := set(given) - {family.size_name}:
        instead = f"; it takes {family.size_name}=" * bool(family.size_name)
        raise InputError(f"{type(family).__name__} takes no {min(wrong)}={instead}")
    if y is not None and not family.has_response:
        sized = f", and {family.size_name} as {family.size_name}=" * bool(family.size_name)
        raise InputError(f"{type(family).__name__} takes no y; give groups as by={sized}")
    return (family.with_sizes(), given.popitem()[1]) if given else (family, y)


def _group_codes(by: Any, length: int) -> tuple[Array, list[Any] | None]:
    if by is None:
        return np.zeros(length, dtype=np.intp), None
    index, groups = factorise(by, "by")
    if len(index) != length:
        raise InputError(f"by has {len(index)} labels for {length} observations")
    if (index < 0).any():
        row = by.index[index.argmin()] if isinstance(by, pd.Series) else index.argmin()
        raise InputError(f"row {row} has no group; give it one, or leave it out")
    if not groups:
        raise InputError("there are no observations to put in groups")
    return index, groups
