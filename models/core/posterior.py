"""One family fitted to observations, in one group or several."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from conjugauge.models.core.arrays import Array, Rows, own_group
from conjugauge.models.core.axes import Axis
from conjugauge.models.core.closed_form import ClosedForm
from conjugauge.models.core.contrast import Contrast, contrast
from conjugauge.models.core.errors import InputError, listed
from conjugauge.models.core.factor import Factor
from conjugauge.models.core.family import Family
from conjugauge.models.core.labels import factorise, ordered, places, plain, respelled
from conjugauge.models.core.statistics import Groups, Statistics
from conjugauge.models.core.validation import frequencies


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(ClosedForm):
    """The prior as it was given, plus statistics. All else is derived from those two."""

    family: Family
    statistics: Statistics
    groups: Sequence[Any] | None = None
    labels: Sequence[Any] | None = None
    """The levels or columns, for a family that has them."""
    source: Mapping[str, Any] = field(default_factory=dict)
    """How the command line read its file, which a loaded posterior keeps for the next save."""

    @classmethod
    def of(
        cls, family: Family, x: Any, y: Any, *, weights: Any, by: Any, labels: Any = None
    ) -> Self:
        if y is not None and not family.has_response:
            raise InputError(f"{type(family).__name__} takes no y; give groups as by=")
        rows, labels = family.read(x, y, labels)
        family.require_fittable(rows, labels)
        family.require_order(labels or ())
        index, groups = _group_codes(by, rows.shape[0])
        members = Groups(index, frequencies(weights, len(index)), len(groups or [None]))
        posterior = cls(family, family.statistics(rows, members), groups, labels)
        if family.explicit:
            posterior.law  # noqa: B018 (a prior that does not suit the data raises now)
        return posterior

    def update(self, x: Any, y: Any = None, *, weights: Any = None, by: Any = None) -> Self:
        """A new posterior that has also seen these observations."""
        return self.merge(self.of(self.family, x, y, weights=weights, by=by, labels=self.labels))

    def merge(self, other: Self) -> Self:
        """The posterior of both sets of observations, under this one's prior."""
        if type(other.family) is not type(self.family):
            raise InputError("only posteriors of one family can be merged")
        if (self.groups is None) != (other.groups is None):
            raise InputError("either all observations have groups (by=), or none has")
        groups, labels = self.groups, self.labels
        if groups is not None and other.groups is not None:
            other = replace(other, groups=respelled(other.groups, groups))
            groups = ordered([*groups, *(other.groups or ())])
        if labels is not None and other.labels is not None and labels != other.labels:
            if not self.family.has_levels:
                raise InputError(f"the columns differ: {listed(labels)} and {listed(other.labels)}")
            labels = ordered([*labels, *other.labels])
        statistics = self._aligned(groups, labels).merge(other._aligned(groups, labels))
        return replace(self, statistics=statistics, groups=groups, labels=labels)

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
        x, y = data, None
        if self.family.has_response:
            if not isinstance(data, tuple) or len(data) != 2:
                raise InputError("for a regression, data is the pair (X, y)")
            x, y = data
        rows, labels = self.family.read(x, y, self.labels)
        if labels != self.labels:
            unseen = listed(ordered(set(labels or ()) - set(self.labels or ())))
            raise InputError(
                f"the posterior has no level {unseen}; name it in alpha={{level: number}}"
            )
        index, groups = _group_codes(by, rows.shape[0])
        if self.groups is not None:
            if groups is None:
                raise InputError("this posterior has groups, so give each row's group as by=")
            index = np.array([self._place(group) for group in groups], dtype=np.intp)[index]
        elif groups is not None:
            raise InputError("this posterior has no groups, so by= does not apply")
        members = Groups(index, frequencies(weights, len(index)), len(self.groups or [None]))
        return [(self.factors[0], rows, members)]

    def log_predictive(self, x: Any, y: Any = None, *, by: Any = None) -> Array:
        """The log probability or density of each new observation on its own; 0 for a missing value.

        With groups and no `by`, the result has a column for each group.
        """
        data = x if y is None else (x, y)
        if self.groups is not None and by is None:
            rows, _ = self.family.read(x, y, self.labels)
            by_first_group = [self.groups[0]] * rows.shape[0]
            return self.law.predictive().log_prob(self.observations(data, by=by_first_group)[0][1])
        [(_, rows, groups)] = self.observations(data, by=by)
        return own_group(self.law.predictive().log_prob(rows), groups.index)

    def _place(self, group: Any) -> int:
        [place] = places([str(plain(group))], [str(label) for label in self.groups or ()])
        if place < 0:
            known = f"there are {listed(self.groups)}" if self.groups else "fit with by= first"
            raise InputError(f"there is no group {group!r}; {known}")
        return int(place)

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
        variable = variable or next(iter(self.variables))
        distributions = [self.group(label)[variable] for label in (first, second)]
        axes = self.variables[variable][1:]
        if len(axes) > 1:
            raise InputError(f"{variable} is a matrix, which has no contrast")
        if axes:
            [place] = places([plain(level)], axes[0].labels)
            if place < 0:
                raise InputError(
                    f"{variable} is a vector, so give level=, one of {listed(axes[0].labels)}"
                )
            distributions = [
                distribution.dist(
                    *(argument[place] for argument in np.broadcast_arrays(*distribution.args))
                )
                for distribution in distributions
            ]
        return contrast(distributions[0], distributions[1], probability)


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
