"""Categorical columns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from conjugauge.models.classifiers.columns import ColumnFactor, ColumnSet, Encoded
from conjugauge.models.classifiers.features import Features, distinct_texts, parse_numbers
from conjugauge.models.core.arrays import Array
from conjugauge.models.core.axes import Axis
from conjugauge.models.core.errors import InputError, LimitError, listed
from conjugauge.models.core.factor import Factor
from conjugauge.models.core.family import Family
from conjugauge.models.core.labels import places
from conjugauge.models.core.statistics import Groups
from conjugauge.models.families.dirichlet import indicators
from conjugauge.models.families.dirichlet_categorical import DirichletCategorical

MAX_LEVELS = 100_000


class Categoricals(ColumnSet):
    """The levels of all columns side by side. A level is the pair (column's place, text)."""

    kind = "categorical"
    families = (DirichletCategorical,)

    def fitted(self, table: Features, groups: Groups) -> Self:
        levels = []
        for place, position in enumerate(self.positions):
            found = distinct_texts(table.column(position))[1]
            if len(found) > MAX_LEVELS:
                raise LimitError(
                    f"column {table.names[position]!r} has {len(found):,} levels, past the "
                    "limit of "
                    f"{MAX_LEVELS:,}; leave it out, or group its levels"
                )
            levels += [(place, level) for level in sorted(found)]
        return ColumnSet.fitted(replace(self, levels=levels), table, groups)

    @cached_property
    def _numbers(self) -> dict[int, dict[str, int]]:
        by_column: dict[int, dict[str, int]] = {}
        for number, (place, level) in enumerate(self.levels or ()):
            by_column.setdefault(place, {})[level] = number
        return by_column

    def encode(self, table: Features, chosen: Array | None, fitted: bool) -> Encoded:
        columns, unseen = [np.full(len(table), -1)], {}
        for place, numbers in self._numbers.items():
            codes, found = distinct_texts(table.column(self.positions[place]))
            columns.append(np.array([*_numbered(found, numbers), -1])[codes])
            if count := int(((codes >= 0) & (columns[-1] < 0)).sum()):
                unseen[self.columns[place]] = count
        return Encoded(indicators(np.column_stack(columns), len(self.levels or ())), unseen)

    def terms(self, classes: Axis, priors: Mapping[Any, Family], prefix: str) -> list[ColumnFactor]:
        general, special = self.priors(priors)
        levels: list[tuple[int, str]] = []
        alpha, sizes = [], []
        for place, name in enumerate(self.columns):
            prior: Any = special.get(place) or general or DirichletCategorical()
            seen = list(self._numbers.get(place, ()))
            named = seen if prior.levels is None else [str(level) for level in prior.levels]
            if unknown := set(seen) - set(named):
                raise InputError(f"the prior for {name!r} has no level {listed(sorted(unknown))}")
            if len(named) > 1:
                levels += [(place, level) for level in named]
                alpha.append(prior.resolved(None, named).alpha)
                sizes.append(len(named))
        if not levels:
            return []
        statistics = self.statistics.columns(places(levels, self.levels or ()))
        prior = DirichletCategorical(np.concatenate(alpha), sizes=tuple(sizes))
        axis = Axis("level", [f"{self.columns[place]}={level}" for place, level in levels])
        factor = Factor(prior, statistics, prior.axes((classes,), axis), prefix)
        return [ColumnFactor(factor, replace(self, levels=levels), None, True)]

    def used_columns(self, terms: Sequence[ColumnFactor]) -> Array:
        used = {place for term in terms for place, _ in term.part.levels or ()}
        return np.isin(np.arange(len(self.positions)), list(used))


def _numbered(levels: list[str], numbers: Mapping[str, int]) -> list[int]:
    """pandas reads a file's 04 as 4 and its TRUE as True, which are still the same levels."""
    if all(level in numbers for level in levels):
        return [numbers[level] for level in levels]

    def values(texts: list[str]) -> list[Any]:
        truths = [text.lower() if text.lower() in ("true", "false") else text for text in texts]
        return [t if np.isnan(x) else x for t, x in zip(truths, parse_numbers(texts), strict=True)]

    by_value = dict(zip(values(list(numbers)), numbers.values(), strict=True))
    if len(by_value) < len(numbers):
        by_value = {}
    pairs = zip(levels, values(levels), strict=True)
    return [numbers.get(level, by_value.get(value, -1)) for level, value in pairs]
