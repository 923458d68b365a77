"""A family as users meet it. Its entry points are derived here, once for all families."""

from dataclasses import dataclass
from typing import Any

from conjugauge.models.core.family import Family
from conjugauge.models.core.posterior import Posterior


@dataclass(frozen=True, eq=False, repr=False)
class Prior(Family):
    def fit(self, x: Any, y: Any = None, *, weights: Any = None, by: Any = None) -> Posterior:
        """The posterior given `x`. `weights` are frequencies; `by` gives each row's group."""
        return Posterior.of(self, x, y, weights=weights, by=by)
