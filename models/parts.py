"""The columns of one kind in a classifier: how they become rows of a family, and their statistics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from .beta_bernoulli import BetaBernoulli
from .dirichlet import indicators
from .dirichlet_categorical import DirichletCategorical
from .dirichlet_multinomial import DirichletMultinomial
from .errors import InputError, KindError, LimitError, listed
from .exact import Factor
from .family import Family
from .gamma_poisson import GammaPoisson
from .labels import places
from .normal_inverse_gamma import NormalInverseGamma
from .normal_inverse_wishart import NormalInverseWishart, require_narrow, require_whole_rows
from .normal_known_variance import NormalKnownVariance
from .schema import Schema
from .shared_covariance import SharedCovariance
from .statistics import Groups, Rows, Statistics, cells, map_cells
from .table import Table, distinct_texts
from .target import Array, Axis

MAX_LEVELS = 100_000


@dataclass(frozen=True)
class Encoded:
    rows: Rows
    unseen: Mapping[Any, int]
    """By column, how many values training never saw. They count as missing."""
    missing: Array | None = None
    """The rows that are missing as a whole, where `rows` cannot say so."""


@dataclass(frozen=True)
class Term:
    """A factor of the posterior, and which of a part's labels it covers."""

    factor: Factor
    part: "Part"
    chosen: Array | None
    """None for all of them."""
    explicit: bool

    def encode(self, table: Table, fitted: bool = False) -> Encoded:
        return self.part.encode(table, self.chosen, fitted)


@dataclass(frozen=True, eq=False)
class Part:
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

    @cached_property
    def columns(self) -> Sequence[Any]:
        names = self.schema.names
        return self.positions if isinstance(names, range) else [names[i] for i in self.positions]

    def fitted(self, table: Table, groups: Groups) -> Self:
        rows = self.encode(table, None, fitted=True).rows
        return replace(self, statistics=self.families[0].statistics(rows, groups))

    def encode(self, table: Table, chosen: Array | None, fitted: bool) -> Encoded:
        """`fitted` rows are training rows, for which a value that does not fit is an error."""
        positions = self.positions if chosen is None else self.positions[chosen]
        rows = table.numbers(positions)
        with np.errstate(invalid="ignore"):
            if not np.isfinite(cells(rows).sum()):
                table.require_finite(positions, rows)
        return self._checked(table, positions, rows, fitted)

    def _checked(self, table: Table, positions: Array, rows: Rows, fitted: bool) -> Encoded:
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
        return prior

    def priors(self, priors: Mapping[Any, Family]) -> tuple[Family | None, dict[int, Family]]:
        """The user's prior for this kind, and those for single columns by their place."""
        general = self.suitable(priors[self.kind], self.kind) if self.kind in priors else None
        if set(priors) <= {self.kind}:
            return general, {}
        named = ((place, name) for place, name in enumerate(self.columns) if name in priors)
        return general, {place: self.suitable(priors[name], name) for place, name in named}

    def terms(self, classes: Axis, priors: Mapping[Any, Family], prefix: str) -> list[Term]:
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
    ) -> Term:
        chosen = None if mask.all() else np.flatnonzero(mask)
        statistics = self.statistics if chosen is None else self.statistics.columns(chosen)
        labels = self.columns if chosen is None else [self.columns[i] for i in chosen]
        prior = _stacked(usual, special, statistics, labels)
        axis = Axis(self.axis_name(prefix), labels)
        per_column = 0 in prior.variables.values()
        axes = prior.axes((classes, axis), None) if per_column else prior.axes((classes,), axis)
        in_use = [*special.values(), *[usual] * (len(special) < len(labels))]
        explicit = all(prior.explicit for prior in in_use)
        return Term(Factor(prior, statistics, axes, prefix), self, chosen, explicit)

    def axis_name(self, prefix: str) -> str:
        return f"{prefix or self.kind + '_'}feature"

    def used_columns(self, terms: Sequence[Term]) -> Array:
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
    fields = {name: np.empty(len(labels)) for name in usual.hyperparameters}
    rest = np.array([place for place in range(len(labels)) if place not in special], dtype=int)
    for prior, own in [(usual, rest), *((p, np.array([place])) for place, p in special.items())]:
        if len(own):
            resolved = prior.resolved(statistics.columns(own), labels)
            for name, value in resolved.hyperparameters.items():
                fields[name][own] = value
    return type(usual)(**fields)


class Gaussians(Part):
    kind = "gaussian"
    families = (NormalInverseGamma, NormalKnownVariance)

    def axis_name(self, prefix: str) -> str:
        return f"{prefix}feature"


class FullCovariance(Gaussians):
    families = (NormalInverseWishart,)

    def fitted(self, table: Table, groups: Groups) -> Self:
        require_narrow(len(self.positions))
        return super().fitted(table, groups)

    def encode(self, table: Table, chosen: Array | None, fitted: bool) -> Encoded:
        encoded = super().encode(table, chosen, fitted)
        if fitted:
            require_whole_rows(
                encoded.rows, self.columns if chosen is None else np.array(self.columns)[chosen]
            )
        return encoded


class OneCovariance(FullCovariance):
    def terms(self, classes: Axis, priors: Mapping[Any, Family], prefix: str) -> list[Term]:
        prior = self.priors(priors)[0] or NormalInverseWishart()
        return super().terms(
            classes, {self.kind: SharedCovariance(**prior.hyperparameters)}, prefix
        )


class Poissons(Part):
    kind = "poisson"
    families = (GammaPoisson,)

    def _checked(self, table: Table, positions: Array, rows: Rows, fitted: bool) -> Encoded:
        wrong = (cells(rows) < 0) | (cells(rows) % 1 > 0)
        table.require(
            positions, rows, wrong, "a poisson count is whole and not negative", fits="gaussian"
        )
        return Encoded(rows, {})


class Counts(Part):
    """All numeric multinomial columns are one row of counts."""

    kind = "multinomial"
    families = (DirichletMultinomial,)
    prefix = "count_"

    def _checked(self, table: Table, positions: Array, rows: Rows, fitted: bool) -> Encoded:
        rule = "a multinomial count is not negative (Negative values in data)"
        table.require(positions, rows, cells(rows) < 0, rule, fits="gaussian")
        return Encoded(rows, {})

    def terms(self, classes: Axis, priors: Mapping[Any, Family], prefix: str) -> list[Term]:
        if self.priors(priors)[1]:
            raise InputError("multinomial columns share one prior; give it under 'multinomial'")
        terms = super().terms(classes, priors, prefix)
        return [term for term in terms if len(term.factor.axes["p"][1].labels) > 1]


class Bernoullis(Part):
    """Zeros and ones. Where the user chose the kind, any count above 0 is a presence."""

    kind = "bernoulli"
    families = (BetaBernoulli,)

    def encode(self, table: Table, chosen: Array | None, fitted: bool) -> Encoded:
        if not self.schema.pairs:
            return super().encode(table, chosen, fitted)
        positions = self.positions if chosen is None else self.positions[chosen]
        columns = []
        for position in positions:
            pair = self.schema.pairs.get(table.names[position])
            if pair is None:
                columns.append(table.numbers(np.array([position]))[:, 0])
                continue
            codes, levels = distinct_texts(table.column(position))
            found = places(levels, pair)
            if fitted and (found < 0).any():
                name = table.names[position]
                raise KindError(
                    f"column {name!r} is bernoulli, with {listed(pair)}, but now has "
                    f"{levels[found.argmin()]!r}; name it categorical in kinds= (--kind)",
                    name,
                )
            columns.append(np.append(np.where(found < 0, -np.inf, found), np.nan)[codes])
        return self._checked(table, positions, np.column_stack(columns), fitted)

    def _checked(self, table: Table, positions: Array, rows: Rows, fitted: bool) -> Encoded:
        values = cells(rows)
        other = (values != 0) & (values != 1) & (values == values)
        if not other.any():
            return Encoded(rows, {})
        column = rows.indices if sparse.issparse(rows) else np.arange(rows.shape[1])
        present = other & (values > 0) & self.schema.given[positions][column]
        strange = other & ~present
        if fitted:
            table.require(
                positions, rows, strange, "its kind is bernoulli, for 0 and 1", fits="gaussian"
            )
        counts = np.bincount(np.broadcast_to(column, values.shape)[strange], minlength=1)
        unseen = {table.names[positions[i]]: int(counts[i]) for i in np.flatnonzero(counts)}
        return Encoded(
            map_cells(lambda x: np.where(strange, np.nan, np.where(present, 1, x)), rows), unseen
        )


class Categoricals(Part):
    """The levels of all columns side by side. A level is the pair (column's place, text)."""

    kind = "categorical"
    families = (DirichletCategorical,)

    def fitted(self, table: Table, groups: Groups) -> Self:
        levels = []
        for place, position in enumerate(self.positions):
            found = distinct_texts(table.column(position))[1]
            if len(found) > MAX_LEVELS:
                raise LimitError(
                    f"column {table.names[position]!r} has {len(found):,} levels, past the limit of "
                    f"{MAX_LEVELS:,}; leave it out, or group its levels"
                )
            levels += [(place, level) for level in sorted(found)]
        return Part.fitted(replace(self, levels=levels), table, groups)

    @cached_property
    def _numbers(self) -> dict[int, dict[str, int]]:
        by_column: dict[int, dict[str, int]] = {}
        for number, (place, level) in enumerate(self.levels or ()):
            by_column.setdefault(place, {})[level] = number
        return by_column

    def encode(self, table: Table, chosen: Array | None, fitted: bool) -> Encoded:
        columns, unseen = [np.full(len(table), -1)], {}
        for place, numbers in self._numbers.items():
            codes, found = distinct_texts(table.column(self.positions[place]))
            columns.append(np.array([numbers.get(level, -1) for level in found] + [-1])[codes])
            if count := int(((codes >= 0) & (columns[-1] < 0)).sum()):
                unseen[self.columns[place]] = count
        return Encoded(indicators(np.column_stack(columns), len(self.levels or ())), unseen)

    def terms(self, classes: Axis, priors: Mapping[Any, Family], prefix: str) -> list[Term]:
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
        return [Term(factor, replace(self, levels=levels), None, True)]

    def used_columns(self, terms: Sequence[Term]) -> Array:
        used = {place for term in terms for place, _ in term.part.levels or ()}
        return np.isin(np.arange(len(self.positions)), list(used))
