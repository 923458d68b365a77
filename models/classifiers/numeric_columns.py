"""The kinds of column that hold numbers."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from conjugauge.models.classifiers.columns import ColumnFactor, ColumnSet, Encoded
from conjugauge.models.classifiers.features import Features, distinct_texts
from conjugauge.models.core.arrays import Array, Rows, cells, map_cells
from conjugauge.models.core.axes import Axis
from conjugauge.models.core.errors import InputError, KindError, listed
from conjugauge.models.core.family import Family
from conjugauge.models.core.labels import places
from conjugauge.models.core.statistics import Groups
from conjugauge.models.families.beta_bernoulli import BetaBernoulli
from conjugauge.models.families.dirichlet_multinomial import DirichletMultinomial
from conjugauge.models.families.gamma_poisson import GammaPoisson
from conjugauge.models.families.normal_inverse_gamma import NormalInverseGamma
from conjugauge.models.families.normal_inverse_wishart import (
    NormalInverseWishart,
    require_narrow,
    require_whole_rows,
)
from conjugauge.models.families.normal_known_variance import NormalKnownVariance
from conjugauge.models.families.shared_covariance import SharedCovariance


class Gaussians(ColumnSet):
    kind = "gaussian"
    families: ClassVar[tuple[type[Family], ...]] = (NormalInverseGamma, NormalKnownVariance)

    def axis_name(self, prefix: str) -> str:
        return f"{prefix}feature"


class FullCovariance(Gaussians):
    families = (NormalInverseWishart,)
    independent, covaries = False, True
    fitted_as: ClassVar[type[NormalInverseWishart]] = NormalInverseWishart

    def fitted(self, table: Features, groups: Groups) -> Self:
        require_narrow(len(self.positions))
        return super().fitted(table, groups)

    def encode(self, table: Features, chosen: Array | None, fitted: bool) -> Encoded:
        encoded = super().encode(table, chosen, fitted)
        if fitted:
            require_whole_rows(
                encoded.rows, self.columns if chosen is None else np.array(self.columns)[chosen]
            )
        return encoded

    def terms(self, classes: Axis, priors: Mapping[Any, Family], prefix: str) -> list[ColumnFactor]:
        given = self.priors(priors)[0] or NormalInverseWishart()
        prior = self.fitted_as(**given.hyperparameters, in_classifier=True)
        return super().terms(classes, {self.kind: prior}, prefix)


class OneCovariance(FullCovariance):
    fitted_as = SharedCovariance


class Poissons(ColumnSet):
    kind = "poisson"
    families = (GammaPoisson,)

    def _checked(self, table: Features, positions: Array, rows: Rows, fitted: bool) -> Encoded:
        wrong = (cells(rows) < 0) | (cells(rows) % 1 > 0)
        table.require(
            positions, rows, wrong, "a poisson count is whole and not negative", fits="gaussian"
        )
        return Encoded(rows, {})


class Counts(ColumnSet):
    """All numeric multinomial columns are one row of counts."""

    kind = "multinomial"
    families = (DirichletMultinomial,)
    prefix = "count_"
    independent = False

    def _checked(self, table: Features, positions: Array, rows: Rows, fitted: bool) -> Encoded:
        rule = "a multinomial count is not negative (Negative values in data)"
        table.require(positions, rows, cells(rows) < 0, rule, fits="gaussian")
        return Encoded(rows, {})

    def terms(self, classes: Axis, priors: Mapping[Any, Family], prefix: str) -> list[ColumnFactor]:
        if self.priors(priors)[1]:
            raise InputError("multinomial columns share one prior; give it under 'multinomial'")
        terms = super().terms(classes, priors, prefix)
        return [term for term in terms if len(term.factor.axes["p"][1].labels) > 1]


class Bernoullis(ColumnSet):
    """Zeros and ones. Where the user chose the kind, any count above 0 is a presence."""

    kind = "bernoulli"
    families = (BetaBernoulli,)

    def encode(self, table: Features, chosen: Array | None, fitted: bool) -> Encoded:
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
                    f"{levels[found.argmin()]!r}; name it categorical in kinds=",
                    name,
                )
            columns.append(np.append(np.where(found < 0, -np.inf, found), np.nan)[codes])
        return self._checked(table, positions, np.column_stack(columns), fitted)

    def _checked(self, table: Features, positions: Array, rows: Rows, fitted: bool) -> Encoded:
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
