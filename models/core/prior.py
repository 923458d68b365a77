"""A family as users meet it. Its entry points are derived here, once for all families."""

import re
from dataclasses import dataclass
from typing import Any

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

    def fit(self, x: Any, y: Any = None, *, weights: Any = None, by: Any = None) -> Posterior:
        """The posterior given `x`. `weights` are frequencies; `by` gives each row's group."""
        return Posterior.of(self, x, y, weights=weights, by=by)
