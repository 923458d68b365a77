"""What can still be tested of a model for which no reference was certified."""

from collections.abc import Iterator

from conjugauge.analysis.references.compiled import LogDensity
from conjugauge.analysis.references.conjugate.parts import pivots_of
from conjugauge.analysis.references.conjugate.search import recognise
from conjugauge.analysis.references.model import AS_WRITTEN, ModelGraphs
from conjugauge.analysis.references.support import log_density_of
from conjugauge.models.core.arrays import Values
from conjugauge.models.core.reference import Pivot


class Unreferenced:
    """It is a `Reference` of the check, but one that can only reject."""

    scope = "conditional"
    method = None
    caveat = AS_WRITTEN

    def __init__(self, graphs: ModelGraphs, density: LogDensity | None, cause: str) -> None:
        self.graphs, self.density, self.cause = graphs, density, cause
        self.variables = graphs.reported_variables
        self.parts, self.unchecked = recognise(graphs)

    def pivots(self, draws: Values) -> Iterator[Pivot]:
        draws = self.graphs.unreported(draws)
        if self.density is not None:
            log_density_of(self.density, draws)
        return pivots_of(self.parts, draws, self.graphs.variables)
