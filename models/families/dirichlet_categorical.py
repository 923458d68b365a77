"""One label in each row.

p ~ Dirichlet(alpha)
label | p ~ Categorical(p)
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from conjugauge.models.core.arrays import Array, Rows, own_group, with_own
from conjugauge.models.core.errors import InputError, listed
from conjugauge.models.core.labels import factorise, ordered, places, respelled
from conjugauge.models.families.dirichlet import DirichletFamily, Multinomial, indicators


@dataclass(frozen=True, eq=False, repr=False)
class DirichletCategorical(DirichletFamily):
    """`alpha` is {level: number}, or one number for each level that the data show.

    >>> DirichletCategorical(1).fit(["a", "b", "a"])["p"].mean()
    array([0.6, 0.4])
    """

    outcome = "label"

    def read(self, x: Any, y: Any, labels: Sequence[Any] | None) -> tuple[Rows, list[Any]]:
        codes, found = factorise(x, "observations")
        found = respelled(found, self.levels or labels or ())
        levels = self.levels or ordered([*(labels or ()), *found])
        if self.levels is None and np.ndim(self.alpha):
            levels = list(range(len(self.alpha)))
        unknown = set(found) - set(levels)
        if unknown:
            raise InputError(
                f"alpha has no level {listed(ordered(unknown))}, only {listed(levels)}"
            )
        if not levels:
            raise InputError("there are no labels, so name the levels in alpha={level: number}")
        return indicators(np.append(places(found, levels), -1)[codes, None], len(levels)), levels

    def predictive(self) -> Multinomial:
        return self.likelihood({"p": self.alpha / self.totals(self.alpha)})

    def log_predictive_without(self, rows: Rows, index: Array) -> Array:
        # An alpha of 1 or less has no row of its own to lose, so its placeholder is never used.
        shares = (self.alpha - 1) / np.maximum(self.totals(self.alpha) - 1, 1e-300)
        without = self.likelihood({"p": np.where(self.alpha > 1, shares, 1)})
        own = own_group(without.log_prob(rows), index)
        return with_own(self.predictive().log_prob(rows), index, own)
