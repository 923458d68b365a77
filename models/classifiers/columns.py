"""The columns of one kind in a classifier: their rows, statistics and factors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from conjugauge.models.classifiers.features import Features
from conjugauge.models.classifiers.schema import Schema
from conjugauge.models.core.arrays import Array, Rows, cells
from conjugauge.models.core.axes import Axis
from conjugauge.models.core.errors import InputError
from conjugauge.models.core.factor import Factor
from conjugauge.models.core.family import Family
from conjugauge.models.core.labels import places
from conjugauge.models.core.statistics import Groups, Statistics
from conjugauge.models.families.normal_known_variance import NormalKnownVariance


@dataclass(frozen=True)
class Encoded:
    rows: Rows
    unseen: Mapping[Any, int]
    """By column, how many values training never saw. They count as missing."""
    missing: Array | None = None
    """The rows that are missing as a whole, where `rows` cannot say so."""

    def take(self, chosen: slice) -> "Encoded":
        return Encoded(
            self.rows[chosen], {}, None if self.missing is None else self.missing[chosen]
        )


@dataclass(frozen=True)
class ColumnFactor:
    """A factor of the posterior, and which of a part's labels it covers."""

    factor: Factor
    part: "ColumnSet"
    chosen: Array | None
    """None for all of them."""
    explicit: bool

    def encode(self, table: Features, fitted: bool = False) -> Encoded:
        return self.part.encode(table, self.chosen, fitted)

    @cached_property
    def positions(self) -> Array:
        """Of its columns in the schema."""
        return self.part.positions[self.part.used_columns([self])]


@dataclass(frozen=True, eq=False)
class ColumnSet:
    """By default, numeric columns that each have parameters of their own."""

    schema: Schema
    positions: Array
    statistics: Any = None
    levels: Sequence[Any] | None = None
    """The labels of the statistics, where they are not the columns. Merging takes their union."""

    kind: ClassVar[str]
    families: ClassVar[tuple[type[Family], ...]]
    """The priors that suit. The first, with no arguments, is the default."""
    prefix: ClassVar[str] = ""
    independent: ClassVar[bool] = True
    """Each column has a likelihood of its own."""
    covaries: ClassVar[bool] = False

    @cached_property
    def columns(self) -> Any:
        names = self.schema.names
        return self.positions if isinstance(names, range) else [names[i] for i in self.positions]

    def fitted(self, table: Features, groups: Groups) -> Self:
        rows = self.encode(table, None, fitted=True).rows
        return replace(self, statistics=self.families[0].statistics(rows, groups))

    def encode(self, table: Features, chosen: Array | None, fitted: bool) -> Encoded:
        """`fitted` rows are training rows, for which a value that does not fit is an error."""
        positions = self.positions if chosen is None else self.positions[chosen]
        rows = table.numbers(positions)
        with np.errstate(invalid="ignore"):
            if not np.isfinite(cells(rows).sum()):
                table.require_finite(positions, rows)
        return self._checked(table, positions, rows, fitted)

    def _checked(self, table: Features, positions: Array, rows: Rows, fitted: bool) -> Encoded:
        return Encoded(rows, {})

    def merge(self, other: Self, own_classes: Array, other_classes: Array) -> Self:
        ours, theirs = self.statistics.take(own_classes), other.statistics.take(other_classes)
        if self.levels is None or other.levels is None or self.levels == other.levels:
            return replace(self, statistics=ours.merge(theirs))
        levels = sorted({*self.levels, *other.levels})
        ours = ours.columns(places(levels, self.levels))
        return replace(
            self, statistics=ours.merge(theirs.columns(places(levels, other.levels))), levels=levels
        )

    def suitable(self, prior: Any, where: Any) -> Family:
        if not isinstance(prior, self.families):
            wanted = " or ".join(family.__name__ for family in self.families)
            raise InputError(f"the prior for {where!r} must be a {wanted}; got {prior!r}")
        prior.require_order(self.columns)
        return prior

    def priors(self, priors: Mapping[Any, Family]) -> tuple[Family | None, dict[int, Family]]:
        """The user's prior for this kind, and those for single columns by their place."""
        general = self.suitable(priors[self.kind], self.kind) if self.kind in priors else None
        if set(priors) <= {self.kind}:
            return general, {}
        named = ((place, name) for place, name in enumerate(self.columns) if name in priors)
        return general, {place: self.suitable(priors[name], name) for place, name in named}

    def terms(self, classes: Axis, priors: Mapping[Any, Family], prefix: str) -> list[ColumnFactor]:
        """One term for each family in use. Under a default prior, a constant column is left out."""
        general, special = self.priors(priors)
        usual = general or self.families[0]()
        kept = self.statistics.varies() | (general is not None and general.explicit)
        by_family: dict[type[Family], Array] = {type(usual): kept}
        for place, prior in special.items():
            varies = (
                kept[place] if usual.explicit == prior.explicit else self.statistics.varies()[place]
            )
            kept[place] = False
            by_family.setdefault(type(prior), np.zeros_like(kept))[place] = prior.explicit or varies
        terms = []
        for family, mask in by_family.items():
            if mask.any():
                own = {int(mask[:place].sum()): p for place, p in special.items() if mask[place]}
                base = usual if type(usual) is family else next(iter(own.values()))
                known = "known_" if family is NormalKnownVariance else ""
                terms.append(self._term(classes, base, own, mask, prefix + known))
        return terms

    def _term(
        self, classes: Axis, usual: Family, special: Mapping[int, Family], mask: Array, prefix: str
    ) -> ColumnFactor:
        chosen = None if mask.all() else np.flatnonzero(mask)
        statistics = self.statistics if chosen is None else self.statistics.columns(chosen)
        labels = self.columns if chosen is None else [self.columns[i] for i in chosen]
        prior = _stacked(usual, special, statistics, labels)
        axis = Axis(self.axis_name(prefix), labels)
        per_column = 0 in prior.variables.values()
        axes = prior.axes((classes, axis), None) if per_column else prior.axes((classes,), axis)
        in_use = [*special.values(), *[usual] * (len(special) < len(labels))]
        explicit = all(prior.explicit for prior in in_use)
        return ColumnFactor(Factor(prior, statistics, axes, prefix), self, chosen, explicit)

    def axis_name(self, prefix: str) -> str:
        return f"{prefix or self.kind + '_'}feature"

    def used_columns(self, terms: Sequence[ColumnFactor]) -> Array:
        """Which of the part's columns are in the model."""
        used = np.zeros(len(self.positions), bool)
        for term in terms:
            used[slice(None) if term.chosen is None else term.chosen] = True
        return used


def _stacked(
    usual: Family, special: Mapping[int, Family], statistics: Statistics, labels: Sequence[Any]
) -> Family:
    """One prior whose hyperparameters run over the columns."""
    if not special:
        return usual.resolved(statistics, labels)
    rest = np.array([place for place in range(len(labels)) if place not in special], dtype=int)
    parts = [
        (prior.resolved(statistics.columns(own), labels).hyperparameters, own)
        for prior, own in [(usual, rest), *((p, np.array([place])) for place, p in special.items())]
        if len(own)
    ]
    fields = {}
    for name in usual.hyperparameters:
        # A default differs by class.
        classes = np.broadcast_shapes(*(np.shape(values[name])[:-1] for values, _ in parts))
        fields[name] = np.empty((*classes, len(labels)))
        for values, own in parts:
            fields[name][..., own] = values[name]
    return type(usual)(**fields)
