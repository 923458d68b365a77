"""A family as users meet it. Its entry points are derived here, once for all families."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from conjugauge.models.core.errors import UndefinedError, listed
from conjugauge.models.core.family import Family
from conjugauge.models.core.posterior import Posterior

DEFINED: dict[str, type["Prior"]] = {}
"""By class name. Read it through `families.registry`, which first loads the package's own."""


@dataclass(frozen=True, eq=False, repr=False)
class Prior(Family):
    """A subclass joins the registry by being defined, unless it says `standalone=False`."""

    def __init_subclass__(cls, standalone: bool = True) -> None:
        if standalone:
            DEFINED[cls.__name__] = cls

    @classmethod
    def model_name(cls) -> str:
        """On the command line: the class's name in lower case, with hyphens."""
        return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", cls.__name__).lower()

    def fit(
        self,
        x: Any,
        y: Any = None,
        *,
        weights: Any = None,
        by: Any = None,
        trials: Any = None,
        exposure: Any = None,
    ) -> Posterior:
        """The posterior given `x`. `weights` are frequencies; `by` gives each row's group.

        With `trials`, a coin's `x` counts successes. With `exposure`, a rate is per unit of it.
        """
        return Posterior.of(self, x, y, weights=weights, by=by, trials=trials, exposure=exposure)

    def __getitem__(self, variable: str) -> Any:
        """The marginal distribution under this prior, with the methods of scipy.stats."""
        return self._without_data()[variable]

    def summary(self, probability: float = 0.95) -> pd.DataFrame:
        """Mean, SD and central interval of each parameter under this prior."""
        return self._without_data().summary(probability)

    def own_labels(self) -> list[Any] | None:
        """The levels or columns, if the hyperparameters tell how many there are."""
        ranked = ((getattr(self, name), rank) for name, rank in self.vector_fields.items())
        widths = [np.shape(x)[-1] for x, rank in ranked if np.ndim(x) >= rank]
        return list(range(widths[0])) if widths else None

    def _without_data(self) -> Posterior:
        name, given = type(self).__name__, self.hyperparameters
        if not self.explicit:
            unset = listed(key for key, value in given.items() if value is None)
            raise UndefinedError(
                f"{name} takes its default {unset} from the data; give every parameter, or look "
                "at fit(...).prior"
            )
        labels = self.own_labels()
        if labels is None and any(self.variables.values()):
            raise UndefinedError(
                f"{name} takes its number of {self.axis_name}s from the data; give a value for "
                "each, or look at fit(...).prior"
            )
        batch = np.broadcast_shapes(
            *(np.shape(x)[: np.ndim(x) - self.vector_fields.get(k, 0)] for k, x in given.items())
        )
        if len(batch) > 1:
            raise UndefinedError(f"this {name} differs by class and column; use its marginals()")
        groups = list(range(batch[0])) if batch else None
        statistics = self.no_statistics(len(groups or [None]), len(labels) if labels else None)
        return Posterior(self, statistics, groups, labels)
