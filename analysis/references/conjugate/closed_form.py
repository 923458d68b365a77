"""A user's model whose whole posterior was recognised, as a reference."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from conjugauge.analysis.references.conjugate.parts import Fixed, Scaled, pivots_of
from conjugauge.analysis.references.empirical import Continuous
from conjugauge.analysis.references.graph import Point
from conjugauge.analysis.references.model import AS_WRITTEN, ModelGraphs
from conjugauge.analysis.references.priors import why_unnormalised
from conjugauge.analysis.references.terms import ModelDensity
from conjugauge.models.core.arrays import Array, Values
from conjugauge.models.core.axes import Axes
from conjugauge.models.core.known_posterior import KnownPosterior
from conjugauge.models.core.reference import Pivot

MATRIX_DRAWS = 20_000


class RecognisedPosterior(KnownPosterior):
    caveat = AS_WRITTEN
    title = "Closed-form posterior"

    def __init__(
        self, graphs: ModelGraphs, density: ModelDensity, parts: Sequence[Fixed | Scaled]
    ) -> None:
        self.graphs, self._density, self.parts = graphs, density, parts

    @property
    def variables(self) -> Mapping[str, Axes]:
        return self.graphs.variables

    def pivots(self, draws: Values) -> Iterator[Pivot]:
        return pivots_of(self.parts, draws, self.variables)

    def random(self, rng: np.random.Generator, draws: int) -> dict[str, Array]:
        found = {name: x for part in self.parts for name, x in part.random(rng, draws).items()}
        return {name: found[name] for name in self.variables}

    @cached_property
    def _centre(self) -> tuple[Point, float]:
        points, densities = zip(*(part.centre() for part in self.parts), strict=True)
        return {name: x for point in points for name, x in point.items()}, sum(densities)

    @cached_property
    def _marginals(self) -> dict[str, Any]:
        found = {pivot.name: pivot.distribution for pivot in self.pivots(self._centre[0])}
        # The entries of a Wishart matrix have no simple form off the diagonal.
        if matrices := [name for name in self.variables if name not in found]:
            count = min(MATRIX_DRAWS, 10_000_000 // self.size)
            drawn, weights = self.random(np.random.default_rng(0), count), np.full(count, 1 / count)
            found |= {name: Continuous(drawn[name], weights) for name in matrices}
        return found

    def marginal(self, variable: str) -> Any:
        return self._marginals[variable]

    @cached_property
    def evidence_note(self) -> str | None:
        """Why `log_evidence` is NaN, if it is."""
        return why_unnormalised(self.graphs)

    @property
    def log_evidence(self) -> float:
        """Prior times likelihood, over the posterior, at any one point."""
        point, log_posterior = self._centre
        return np.nan if self.evidence_note else float(self._density(point)[0] - log_posterior)

    @property
    def log_evidence_error(self) -> float:
        return np.nan if self.evidence_note else 0.0
