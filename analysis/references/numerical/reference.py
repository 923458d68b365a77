"""The certified importance sample of a model, as a reference."""

from functools import cached_property

import numpy as np
from scipy.special import logsumexp, softmax

from conjugauge.analysis.references.bounds import bounds
from conjugauge.analysis.references.compiled import LogDensity
from conjugauge.analysis.references.model import AS_WRITTEN
from conjugauge.analysis.references.numerical.search import Integral, integrate, searching, widened
from conjugauge.analysis.references.priors import why_unnormalised
from conjugauge.analysis.references.support import log_density_of
from conjugauge.analysis.references.weighted import WeightedPoints
from conjugauge.models.core.arrays import Array, Values

LOG_DENSITY = "the log density"
# In the log. Points this much lighter than the average are not worth their memory.
NEGLIGIBLE_WEIGHT = 14.0


class NumericalReference(WeightedPoints):
    """A PyMC model's posterior, found without MCMC."""

    method = "numerical"
    caveat = AS_WRITTEN

    def __init__(self, integral: Integral, seed: int, budget: int) -> None:
        self.integral, self.seed, self.budget = integral, seed, budget
        self.density, sample = integral.sampler.inner.density, integral.sample
        self.graphs, self.certificate = self.density.graphs, integral.certificate
        self._log_integral = float(logsumexp(sample.log_weights) - np.log(len(sample.points)))
        kept = sample.log_weights > self._log_integral - NEGLIGIBLE_WEIGHT
        self._log_densities = sample.log_density[kept]
        free = self.density.natural(sample.points[kept], sample.constrained[kept])
        limits = {name: bounds(self.graphs.model, self.graphs.model[name]) for name in free}
        super().__init__(
            self.graphs.reported_variables,
            self.graphs.reported(free),
            softmax(sample.log_weights[kept]),
            limits,
        )

    @property
    def title(self) -> str:
        return f"Numerical reference from {self.certificate.effective_size:,.0f} effective points"

    @cached_property
    def evidence_note(self) -> str | None:
        """Why `log_evidence` is NaN, if it is."""
        return why_unnormalised(self.graphs)

    @property
    def log_evidence(self) -> float:
        return np.nan if self.evidence_note else self._log_integral

    @property
    def log_evidence_error(self) -> float:
        size, count = self.certificate.effective_size, self.certificate.points
        return np.nan if self.evidence_note else float(np.sqrt(max(1 / size - 1 / count, 0)))

    def directions(self, values: Values) -> dict[str, Array]:
        return super().directions(values) | {
            LOG_DENSITY: log_density_of(self.density, self.graphs.unreported(values))
        }

    def _own_directions(self) -> dict[str, Array]:
        found = super().directions(self._values)
        return (
            found if self.density.is_discrete.all() else found | {LOG_DENSITY: self._log_densities}
        )

    def covering(self, draws: Values) -> "NumericalReference":
        """Itself or, if these draws lie where its proposal falls short, a wider private copy.

        Raises `NoReference` if that copy cannot be certified.
        """
        with searching(self.density, self.budget, progress=False):
            integral = widened(
                self.integral,
                self.density.pack(self.graphs.unreported(draws)),
                np.random.default_rng([self.seed, 1]),
            )
        return self if integral is self.integral else type(self)(integral, self.seed, self.budget)


def numerical_reference(
    density: LogDensity, seed: int, budget: int, progress: bool
) -> NumericalReference:
    """Raises `NoReference` unless one is certified."""
    with searching(density, budget, progress):
        return NumericalReference(integrate(density, np.random.default_rng(seed)), seed, budget)
