"""From the conditionals of linked variables to their joint posterior, where there is one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from conjugauge.analysis.references.conjugate.confirm import (
    DISTANCES,
    ConjugateBlock,
    confirm,
    steps_to,
)
from conjugauge.analysis.references.conjugate.distributions import Gamma, Wishart
from conjugauge.analysis.references.conjugate.normal import Normal
from conjugauge.analysis.references.flatten import NotRecognised
from conjugauge.analysis.references.graph import Point
from conjugauge.analysis.references.terms import Conditional
from conjugauge.models.core.arrays import Array


def independent(blocks: Sequence[ConjugateBlock], rng: np.random.Generator) -> bool:
    """Whether blocks that share a term, as when they are stacked, are still independent."""
    probes = [
        block.distribution.probe(steps_to(DISTANCES, block.density.size, rng)) for block in blocks
    ]
    for block, own in zip(blocks, probes, strict=True):
        moved: Point = {}
        for other, far in zip(blocks, probes, strict=True):
            moved |= other.density.unpack(rng.permutation(far)[:, 0])
        expected = block.start(own)[1][:, 0]
        [found] = Conditional(block.density, moved)(own.swapaxes(0, 1))[1]
        if not np.allclose(found, expected, rtol=1e-12, atol=0):
            return False
    return True


@dataclass(frozen=True)
class ScaledNormal:
    """Normal elements about a fixed mean, scaled by variances with a gamma or Wishart marginal."""

    normal: ConjugateBlock
    scale: ConjugateBlock
    scale_distribution: Gamma | Wishart
    """The marginal distribution of the scale block."""
    unit_normal: Normal
    """The normal block's distribution when the variances are `unit_variances`."""
    unit_variances: Array
    owner: Array
    """For each normal element, the variance that scales it, or -1 if none does."""


def integrate_out(
    normal: ConjugateBlock, scale: ConjugateBlock, rng: np.random.Generator
) -> ScaledNormal | None:
    """The joint distribution if it is normal-inverse-gamma or normal-Wishart, and otherwise None.

    The scale's marginal is the density at the normal's mean, over the root of the determinant of
    its precision. It stays in its family if that mean is fixed and that determinant is a power.
    """
    if not isinstance(normal.distribution, Normal) or not isinstance(
        scale.distribution, Gamma | Wishart
    ):
        return None
    at_mean = normal.start.point | normal.density.unpack(normal.distribution.mean)
    try:
        peak = confirm(Conditional(scale.density, at_mean), scale.solve, scale.branches, rng)
    except NotRecognised:
        return None
    assert isinstance(peak, Gamma | Wishart)

    sd = np.sqrt(peak.variance_distributions[0].max())
    steps = steps_to(np.array([sd, 3 * sd, 1e30]), scale.density.size, rng)
    points = peak.probe(steps[[0, 1, 4, 2, 5]])
    distributions = []
    for point in points:
        distribution = normal.solve(
            Conditional(normal.density, at_mean | scale.density.unpack(point))
        )
        assert isinstance(distribution, Normal)
        distributions.append(distribution)
        if not np.isfinite(distribution.log_det).all() or not _same_mean(
            distributions[0], distribution
        ):
            return None

    variances = peak.variances(points)[:, 0]
    owner = _owners(
        np.concatenate([distribution.variance for distribution in distributions]), variances
    )
    if owner is None:
        return None
    scaled = np.bincount(owner[owner >= 0], minlength=variances.shape[1])
    left_over = (
        np.concatenate([distribution.log_det for distribution in distributions])
        - peak.log_det(points)[:, 0] @ scaled
    )
    marginal = peak.without(scaled)
    if not np.ptp(left_over) < 1e-3 or not marginal.proper.all():
        return None
    return ScaledNormal(normal, scale, marginal, distributions[0], variances[0], owner)


def _same_mean(first: Normal, second: Normal) -> bool:
    allowed = 1e-6 * np.sqrt(first.variance) + 1e-13 * np.abs(first.mean)
    return bool(np.all(np.abs(second.mean - first.mean) <= allowed))


def _owners(found: Array, candidates: Array) -> Array | None:
    """Match each column of `found` with the column of `candidates` that it is proportional to."""
    changes = np.log(found[1:] / found[0]).T
    options = np.log(candidates[1:] / candidates[0]).T
    options = np.vstack([options, np.zeros(options.shape[1])])
    owner = KDTree(options).query(changes)[1]
    if not np.all(np.abs(changes - options[owner]) < 1e-5):
        return None
    return np.where(owner == len(options) - 1, -1, owner)
