"""Before any sampling: a model's log density minus the exact one must be constant."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from conjugauge.analysis.checking.result import Finding, Result
from conjugauge.analysis.draws.alignment import aligned
from conjugauge.models.core.arrays import Array, Values
from conjugauge.models.core.axes import Axes, Axis
from conjugauge.models.core.closed_form import ClosedForm
from conjugauge.models.core.errors import InputError, listed

POINTS = 6


@dataclass(frozen=True)
class DensityGap:
    size: float
    rounding: float
    """The gap that rounding alone could give. It grows with the counts."""

    @property
    def matches(self) -> bool:
        return self.size <= self.rounding


def compare_own_density(posterior: ClosedForm) -> DensityGap:
    """The models that `sample` runs, at points of their own coordinates, Jacobian included."""
    from conjugauge.analysis.sampling.blocks import Plan

    plan, rng = Plan.of(posterior), np.random.default_rng(0)
    points = [block.random_points(rng, POINTS) for block in plan.blocks]
    free = plan.gather(iter(points))
    jacobian = sum(plan.log_jacobians(free))
    pairs = zip(plan.blocks, points, strict=True)
    model = np.sum([block.log_density(own) for block, own in pairs], axis=0)
    return _gap(model - jacobian, posterior, plan.constrain(free))


def compare_user_density(model: Any, posterior: Any, names: Mapping[str, str]) -> DensityGap:
    """A user's model, on the scale of its variables, at exact draws."""
    if not isinstance(posterior, ClosedForm):
        raise InputError("model= needs a posterior to compare with, since it takes a joint density")
    wanted = {names.get(name, name): name for name in posterior.variables}
    free = [variable.name for variable in model.free_RVs]
    if set(free) != set(wanted):
        raise InputError(
            f"to compare densities, the model's free variables must be {listed(wanted)}; they are "
            f"{listed(free)}. Map other names with names=, or leave out model="
        )
    log_density = _untransformed(model).compile_logp(mode="FAST_COMPILE")
    values = posterior.random(np.random.default_rng(0), POINTS)
    theirs = {name: _model_axes(model, own) for own, name in wanted.items()}
    ordered = aligned(posterior.dataset({k: x[None] for k, x in values.items()}), theirs, {})
    points = ({own: ordered[name][0, i] for own, name in wanted.items()} for i in range(POINTS))
    return _gap(np.array([log_density(point) for point in points]), posterior, values)


def _untransformed(model: Any) -> Any:
    from pymc.model.transform.conditioning import remove_value_transforms

    # PyMC refuses to copy a model that has initial values, which a density does not need.
    starts = model.rvs_to_initial_values
    model.rvs_to_initial_values = dict.fromkeys(starts)
    try:
        return remove_value_transforms(model)
    finally:
        model.rvs_to_initial_values = starts


def _model_axes(model: Any, name: str) -> Axes:
    shape = model[name].shape.eval(mode="FAST_COMPILE")
    dims = model.named_vars_to_dims.get(name) or [None] * len(shape)
    return tuple(
        Axis(dim or f"{name}_dim_{number}", model.coords.get(dim) or range(length))
        for number, (dim, length) in enumerate(zip(dims, shape, strict=True))
    )


def _gap(model: Array, posterior: ClosedForm, values: Values) -> DensityGap:
    with np.errstate(all="ignore"):
        exact = posterior.log_density(values)
        nudged = posterior.log_density({name: x * (1 - 4e-16) for name, x in values.items()})
    # A draw at the very edge, or a value that is ruled out, has no finite density on either side.
    finite = np.isfinite(exact)
    if not finite.any():
        return DensityGap(0.0, 0.0)
    noise = np.nan_to_num(abs(nudged[finite] - exact[finite]), posinf=0).max()
    size = abs(np.nan_to_num(np.r_[model[finite], exact[finite]], posinf=0, neginf=0)).max()
    counts = max(np.max(next(iter(vars(f.statistics).values()))) for f in posterior.factors)
    gap = np.nan_to_num(np.ptp(model[finite] - exact[finite]), nan=1e300)
    return DensityGap(float(gap), float(1e-6 + 1e-9 * size + 1e-13 * counts + 100 * noise))


def with_density(result: Result, gap: DensityGap) -> Result:
    """Lay a fault to the model or the sampler. A wrong density always disagrees."""
    result = replace(result, density_gap=gap.size)
    if not gap.matches:
        description = (
            f"the model's log density departs from the exact one by {gap.size:.3g}, so the "
            "model or "
            "the formula is at fault, not the sampler"
        )
        findings = [Finding("the model", "density", description, 0.0), *result.findings]
        reason = f"T{description[1:]}."
        return replace(
            result,
            verdict="disagrees",
            reason=reason,
            fault="model",
            findings=findings,
            draws_needed=None,
        )
    if result.verdict == "disagrees":
        reason = f"{result.reason} The model's density is right, so the sampler is at fault."
        return replace(result, reason=reason, fault="sampler")
    return result
