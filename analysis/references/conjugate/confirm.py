"""Solve for a block's distribution, then try to refute it at points that the solution never saw."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from conjugauge.analysis.references.conjugate.distributions import (
    Beta,
    Dirichlet,
    Distribution,
    Gamma,
    Wishart,
)
from conjugauge.analysis.references.conjugate.normal import Clusters, Normal
from conjugauge.analysis.references.conjugate.screen import Branches
from conjugauge.analysis.references.flatten import NotRecognised
from conjugauge.analysis.references.terms import BlockDensity, Conditional, ModelDensity
from conjugauge.models.core.arrays import Array

type Solver = Callable[[Conditional], Distribution]

DISTANCES = np.concatenate([np.linspace(0.1, 3, 12), np.geomspace(4, 1e4, 12), [1e6, 1e10, 1e30]])
"""In SDs, each taken in a random direction and in its opposite."""
CONDITIONING_POINTS = 3

_FAMILIES = {
    "real": "normal",
    "positive": "gamma or inverse gamma",
    "unit": "beta",
    "simplex": "Dirichlet",
    "matrix": "Wishart",
}


@dataclass(frozen=True)
class ConjugateBlock:
    """Variables whose distribution is known, given all the others."""

    density: BlockDensity
    branches: Branches
    solve: Solver
    start: Conditional
    distribution: Distribution
    """The distribution at `start`: the posterior, if the block depends on nothing else."""

    @property
    def names(self) -> list[str]:
        return list(self.density.shapes)


def find_block(
    model: ModelDensity, names: Sequence[str], support: str, rng: np.random.Generator
) -> ConjugateBlock:
    density = BlockDensity(model, names)
    if not density.size:
        raise NotRecognised("it has no elements")
    branches = Branches(density)
    usable = (
        start
        for start in (Conditional(density, point) for point in model.starts)
        if np.isfinite(start(start.x[None])[0]).all()
    )
    starts = list(islice(usable, CONDITIONING_POINTS if density.given else 1))
    if not starts:
        raise NotRecognised("the log density is not finite at the model's initial point")
    for solve in _solvers(support, starts[0], rng):
        try:
            distributions = [confirm(start, solve, branches, rng) for start in starts]
        except _Mismatch:
            continue
        else:
            if support == "real" and density.given:
                # The initial point may be absurdly far from the data, which makes a covariance
                # given that point singular. Later blocks start from a plausible value instead.
                step = steps_to(np.ones(1), density.size, rng)[:1]
                model.starts = [
                    start.point | density.unpack(distribution.probe(step)[0])
                    for start, distribution in zip(starts, distributions, strict=True)
                ]
            return ConjugateBlock(density, branches, solve, starts[0], distributions[0])
    given = ", given the other variables," if density.given else ""
    raise NotRecognised(
        f"its log density{given} is not that of a {_FAMILIES[support]} distribution"
    )


def _solvers(support: str, start: Conditional, rng: np.random.Generator) -> list[Solver]:
    if support == "real":
        return [partial(Normal.solve, clusters=Clusters.find(start, rng))]
    if support == "positive":
        return [partial(Gamma.solve, power=power) for power in (1, -1, -2, 2)]
    solvers: dict[str, Solver] = {
        "unit": Beta.solve,
        "simplex": Dirichlet.solve,
        "matrix": Wishart.solve,
    }
    return [solvers[support]]


class _Mismatch(NotRecognised):
    """One family does not fit, though another on the same support may."""


def steps_to(distances: Array, size: int, rng: np.random.Generator) -> Array:
    """Shape (2 * len(distances), 1, size). Every element goes out on both sides."""
    shape = (len(distances), 1, size)
    steps = distances[:, None, None] * rng.uniform(0.5, 1, shape) * rng.choice([-1, 1], shape)
    return np.concatenate([steps, -steps])


def confirm(
    density: Conditional, solve: Solver, branches: Branches, rng: np.random.Generator
) -> Distribution:
    """The distribution at one value of the other variables, checked across the whole support."""
    distribution = solve(density)
    if not distribution.proper.all():
        raise _Mismatch
    size = density.density.size
    probes = distribution.probe(steps_to(DISTANCES, size, rng))
    edges = distribution.probe(steps_to(np.geomspace(1e2, 1e100, 12), size, rng), edge=True)
    everywhere = np.concatenate([probes, edges])[:, 0]
    branches.require_smooth(density.point | density.density.unpack(everywhere))
    if not matches(density, distribution, probes, tolerance=1e-9, solve=solve).all():
        raise _Mismatch
    return distribution


def matches(
    density: Conditional,
    distribution: Distribution,
    probes: Array,
    tolerance: float,
    solve: Solver | None = None,
) -> Array:
    """For each entry of the batch, whether values and gradients agree at all of the probes.

    A gap above the relative `tolerance` is excused only if rounding explains it. To measure
    that, the distribution is solved and compared again with noise added to every step of the model.
    """

    def gaps(density: Conditional, claim: Distribution) -> tuple[Array, Array]:
        values, gradients = density(probes)
        difference = values - claim.kernel(probes)
        slope = distribution.per_sd(probes, gradients - claim.gradient(probes))
        return np.dstack([difference - difference[0], slope]), values

    kernel = distribution.kernel(probes)
    scale = 1 + np.abs(
        np.dstack([kernel - kernel[0], distribution.per_sd(probes, distribution.gradient(probes))])
    )
    gap, values = gaps(density, distribution)
    allowed = tolerance * scale
    allowed[..., 0] += 1e-15 * np.abs(values)
    # However coarse the rounding, it may not excuse a gap that would mislead the check.
    ceiling = 0.05 + 1e-3 * scale
    ceiling[..., 0] += 1e-13 * np.abs(values)
    ceiling[..., 1:] = ceiling[..., 1:].max(axis=-1, keepdims=True)

    def within(limit: Array) -> Array:
        return np.all(np.isfinite(gap) & (np.abs(gap) <= limit), axis=(0, 2)) & distribution.proper

    if solve is not None:
        noisy = replace(density, noise=np.random.default_rng(0))
        for _ in range(4):
            if np.array_equal(within(allowed), within(np.maximum(allowed, ceiling))):
                break
            rounding = 32 * np.abs(gaps(noisy, solve(noisy))[0] - gap)
            allowed = np.fmax(allowed, np.minimum(rounding, ceiling))
    return within(allowed)
