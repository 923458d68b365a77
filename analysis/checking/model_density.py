"""Before any sampling: a model's log density minus the exact one must be constant."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from conjugauge.analysis.checking.judge import disagreeing, with_deterministics
from conjugauge.analysis.checking.result import Finding, Result
from conjugauge.analysis.draws.alignment import aligned
from conjugauge.models.core.arrays import Array, Values, per_draw
from conjugauge.models.core.closed_form import ClosedForm
from conjugauge.models.core.errors import InputError, listed
from conjugauge.models.core.validation import is_pymc_model

POINTS = 6
# A wall or a transform may cut off only a corner of the posterior.
SUPPORT_POINTS = 1000
MOST_SUPPORT_VALUES = 2_000_000
LEAST_PRECISE_LOG_MASS = -700


@dataclass(frozen=True)
class DensityGap:
    size: float
    rounding: float
    """The gap that rounding alone could give. It grows with the counts."""

    cut_off: str | None = None
    """What rules out part of the posterior, if anything does."""
    of: str = "the model"

    @property
    def matches(self) -> bool:
        return self.size <= self.rounding and self.cut_off is None


def compare_own_density(posterior: ClosedForm) -> DensityGap:
    """The models that `sample` runs, at points of their own coordinates, Jacobian included."""
    from conjugauge.analysis.sampling.blocks import Plan
    from conjugauge.analysis.sampling.samplers import double_precision

    plan, rng = Plan.of(posterior, width=np.inf), np.random.default_rng(0)
    with double_precision():
        points = [block.random_points(rng, POINTS) for block in plan.blocks]
        pairs = zip(plan.blocks, points, strict=True)
        model = np.sum([block.log_density(own) for block, own in pairs], axis=0)
    free = plan.gather(iter(points))
    jacobian = sum(plan.log_jacobians(free))
    return density_gap(model - jacobian, posterior, plan.constrain(free))


def density_gap(model: Array, posterior: ClosedForm, values: Values) -> DensityGap:
    with np.errstate(all="ignore"):
        exact = posterior.log_density(values)
        nudged = posterior.log_density({name: x * (1 - 4e-16) for name, x in values.items()})
    # A draw at the very edge, or a value that is ruled out, has no finite density on either side.
    finite = np.isfinite(exact)
    if posterior.factors[0].prior.discrete:
        finite &= exact > LEAST_PRECISE_LOG_MASS
    if not finite.any():
        return DensityGap(0.0, 0.0)
    noise = np.nan_to_num(abs(nudged[finite] - exact[finite]), posinf=0).max()
    size = abs(np.nan_to_num(np.r_[model[finite], exact[finite]], posinf=0, neginf=0)).max()
    counts = max(np.max(next(iter(vars(f.statistics).values()))) for f in posterior.factors)
    gap = np.nan_to_num(np.ptp(model[finite] - exact[finite]), nan=1e300)
    return DensityGap(float(gap), float(1e-6 + 1e-9 * size + 1e-13 * counts + 100 * noise))


class SampledModel:
    """The user's PyMC model that draws came from, beside a posterior that was derived apart."""

    def __init__(self, model: Any, reference: Any, names: Mapping[str, str]) -> None:
        from conjugauge.analysis.references.model import ModelGraphs

        if not is_pymc_model(model):
            raise InputError(f"model= takes a PyMC model; got {type(model).__name__}")
        self.graphs, self.gap = ModelGraphs(model), None
        self.stand_ins: set[str] = set()
        """Free variables that are checked through the posterior's, which they map to one to one."""
        # Marginals alone have no joint density to compare with.
        if isinstance(reference, ClosedForm):
            self.gap = self._compare(reference, names)

    def _compare(self, posterior: ClosedForm, names: Mapping[str, str]) -> DensityGap:
        from conjugauge.analysis.references.terms import ModelDensity

        wanted = {names.get(name, name): name for name in posterior.variables}
        count = int(np.clip(MOST_SUPPORT_VALUES // posterior.size, POINTS, SUPPORT_POINTS))
        values, jacobian = posterior.random(np.random.default_rng(0), count), 0
        if set(self.graphs.variables) == set(wanted):
            dataset = posterior.dataset({name: x[None] for name, x in values.items()})
            theirs = {k: x[0] for k, x in aligned(dataset, self.graphs.variables, wanted).items()}
        else:
            # The posterior's own textbook model may sample a precision, an index or single columns.
            theirs, jacobian = posterior.textbook_point(values)
            shapes = {name: x.shape[1:] for name, x in theirs.items()}
            derived = {variable.name for variable in self.graphs.model.deterministics}
            if shapes != self.graphs.shapes or not set(wanted) <= derived | set(shapes):
                raise InputError(
                    f"to compare densities, the model's free variables must be {listed(wanted)}; "
                    f"they are {listed(self.graphs.variables)}. Map other names with names=, or "
                    "leave out model="
                )
            self.stand_ins = set(shapes) - set(wanted)
        density = ModelDensity(self.graphs)(theirs) + jacobian
        first = {name: x[:POINTS] for name, x in values.items()}
        gap = density_gap(density[:POINTS], posterior, first)

        with np.errstate(all="ignore"):
            usable = np.isfinite(posterior.log_density(values))
        free = self.graphs.unconstrained(theirs)
        ruled_out = {
            f"the transform of {name}": np.isnan(per_draw(abs(x))) for name, x in free.items()
        }
        for cause, out in (ruled_out | {"the model's density": np.isneginf(density)}).items():
            if (out & usable).sum() > 1:
                share = np.mean(out & usable)
                return replace(gap, cut_off=f"{cause} rules out {share:.1%} of the exact posterior")
        return gap

    def blame(self, result: Result) -> Result:
        sampled = result.trace["posterior"].to_dataset()
        if not result.table.empty and set(self.graphs.variables) <= set(sampled):
            values = aligned(sampled, self.graphs.variables, {})
            result = with_deterministics(result, self.graphs, values, {})
            result = disagreeing(result, result.findings) if result.findings else result
        unchecked = {k: why for k, why in result.unchecked.items() if k not in self.stand_ins}
        result = replace(result, unchecked=unchecked)
        return result if self.gap is None else with_density(result, self.gap)


def with_density(result: Result, gap: DensityGap) -> Result:
    """Lay a fault to the model or the sampler. A wrong density always disagrees."""
    result = replace(result, density_gap=gap.size)
    if not gap.matches:
        cause = (
            gap.cut_off or f"{gap.of}'s log density departs from the exact one by {gap.size:.3g}"
        )
        description = f"{cause}, so the model or the formula is at fault, not the sampler"
        findings = [Finding("the model", "density", description, 0.0), *result.findings]
        return replace(disagreeing(result, findings), fault="model")
    if result.verdict == "disagrees":
        reason = f"{result.reason} The model's density is right, so the sampler is at fault."
        return replace(result, reason=reason, fault="sampler")
    return result
