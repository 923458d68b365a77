"""Another run's draws as the reference."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from conjugauge.analysis.draws.alignment import aligned, axes_of, variable
from conjugauge.analysis.draws.diagnostics import ess, rank_scores
from conjugauge.analysis.draws.health import mixing_doubts, trusted, variable_health
from conjugauge.analysis.draws.trace import divergences
from conjugauge.analysis.references.empirical import Empirical
from conjugauge.analysis.references.weighted import WeightedPoints
from conjugauge.models.core.arrays import Array, Values
from conjugauge.models.core.errors import InputError, LimitError, UndefinedError, listed

LEAST_DRAWS = 100
MOST_VALUES = 50_000_000


class TrustedDraws(WeightedPoints):
    method = "draws"
    caveat = (
        "The reference is another run's draws, so this verdict is only as good as they are: a "
        "fault that both runs share cannot show."
    )
    log_evidence = log_evidence_error = np.nan
    evidence_note = "draws do not give the evidence"

    def __init__(self, trace: xr.DataTree, var_names: Sequence[str] | None) -> None:
        dataset = trace["posterior"].to_dataset()
        # A name that ends in two underscores is a sampler's own coordinate.
        names = var_names or [str(name) for name in dataset if not str(name).endswith("__")]
        variables = {name: axes_of(variable(dataset, name, {})) for name in names}
        values = {name: _typed(x) for name, x in aligned(dataset, variables, {}).items() if x.size}
        if not values:
            raise InputError("the trusted draws have no variables")
        if (count := sum(x.size for x in values.values())) > MOST_VALUES:
            raise LimitError(
                f"the trusted draws hold {count:,} values, past the limit of {MOST_VALUES:,}; "
                f"choose variables with var_names=, or thin the draws"
            )
        self.chains, self.draws = dataset.sizes["chain"], dataset.sizes["draw"]
        # One draw of every chain at a time, so that the first and last points are whole stretches.
        points = {name: x.swapaxes(0, 1).reshape(-1, *x.shape[2:]) for name, x in values.items()}
        weights = np.full(self.chains * self.draws, 1 / (self.chains * self.draws))
        super().__init__({name: variables[name] for name in values}, points, weights, {})
        if faults := self._faults(values, divergences(trace)[1]):
            raise UndefinedError(
                f"the trusted draws cannot serve as a reference: {'; '.join(faults)}"
            )

    @property
    def title(self) -> str:
        return f"Reference from {self.chains} x {self.draws:,} trusted draws"

    @property
    def _choosing(self) -> int:
        return super()._choosing // self.chains * self.chains

    def _faults(self, values: Values, divergent_share: float) -> list[str]:
        if broken := [name for name, x in values.items() if not np.isfinite(x).all()]:
            return [f"{listed(broken)} has draws that are not finite"]
        if self.draws < LEAST_DRAWS:
            return [f"{self.draws} draws in a chain are too few"]
        health = variable_health(values, self.variables)
        # Part of an array may be fixed by its form, and a scalar that never moves is only stuck.
        structural = [own.ravel() & (not own.all()) for own in self._fixed.values()]
        faults = [
            doubt.description
            for doubt in mixing_doubts(health[~np.concatenate(structural)], divergent_share)
        ]
        for name, x in values.items():
            chains = x.reshape(self.chains, self.draws, -1)
            if (
                x.dtype.kind == "f"
                and len(np.unique(chains.mean(1), axis=0)) < self.chains
                and not faults
            ):
                faults.append(f"their chains repeat each other in {name}")
        return faults

    def _distribution(self, values: Array, bounds: Any = (-np.inf, np.inf)) -> Empirical:
        distribution = super()._distribution(values, bounds)
        scores = rank_scores(values.reshape(len(values) // self.chains, self.chains, -1).T)
        location = trusted(ess(scores), len(values))
        distribution.discount(location, trusted(ess(scores**2), len(values)))
        return distribution


def _typed(values: Array) -> Array:
    """Files store a discrete variable's draws as floats."""
    with np.errstate(invalid="ignore"):
        whole = (values % 1 == 0).all() and abs(values).max() < 1e9 and np.ptp(values) > 0
    return values.astype(np.int64 if whole or values.dtype.kind != "f" else float, copy=False)
