"""Exactly independent functions of dependent variables, for families and recognised models."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import scipy

from conjugauge.models.core.arrays import Array, Values, diagonal
from conjugauge.models.core.axes import Axes, Axis, element_labels
from conjugauge.models.core.reference import OutsideSupport, Pivot

JOINT = "joint"
# Draws saved with six digits meet a constraint only this well.
ROUNDING_SLACK = 1e-4


def marginal_pivot(
    name: str, values: Values, distribution: Any, axes: Mapping[str, Axes], *, independent: bool
) -> Pivot:
    pool = JOINT if independent else None
    return Pivot(
        name, values[name], distribution, element_labels(axes[name]), marginal=True, pool=pool
    )


def standardised_pivot(
    name: str, variance: str, scores: Array, axes: Axes, *, one_scale: bool = False
) -> Pivot:
    """A mean in units of its own sampled standard deviation, which is standard normal."""
    return Pivot(
        f"{name} given {variance}",
        scores,
        scipy.stats.norm(),
        element_labels(axes),
        pool=JOINT,
        scaled_by=variance,
        one_scale=one_scale,
    )


def later_totals(amounts: Array) -> Array:
    """For each level but the last, the sum over the levels after it."""
    return np.cumsum(amounts[..., :0:-1], axis=-1)[..., ::-1]


def stick_fractions(name: str, shares: Array) -> Array:
    """Each share as a fraction of what the earlier ones left.

    Under Dirichlet(alpha) these are independent Beta(alpha[:-1], later_totals(alpha)).
    """
    totals = shares.sum(-1)
    if (abs(totals - 1) > ROUNDING_SLACK).any():
        worst = totals.flat[abs(totals - 1).argmax()]
        excess = abs(worst - 1) / shares.shape[-1]
        raise OutsideSupport(f"{name} must sum to 1, but a draw sums to {worst:.6g}", excess)
    left = shares[..., :-1] + later_totals(shares)
    # Single precision has lost the ratio of shares this small.
    return shares[..., :-1] / np.where(left > 1e-30, left, np.nan)


def share_marginals(alpha: Array, totals: Array) -> Any:
    """Each share of a Dirichlet is a Beta, of its own level against all others."""
    return scipy.stats.beta(alpha, totals - alpha)


def stick_pivot(
    name: str, shares: Array, alpha: Array, axes: Axes, segments: Sequence[slice] = (slice(None),)
) -> Pivot:
    """Of Dirichlet shares. `segments` cuts the last axis into several Dirichlets side by side."""
    *batch, level = axes
    broken = [label for segment in segments for label in level.labels[segment][:-1]]
    fractions = [stick_fractions(name, shares[..., segment]) for segment in segments]
    own = [alpha[..., segment][..., :-1] for segment in segments]
    later = [later_totals(alpha[..., segment]) for segment in segments]
    distribution = scipy.stats.beta(np.concatenate(own, -1), np.concatenate(later, -1))
    labels = element_labels((*batch, Axis(level.name, broken)))
    return Pivot(f"{name} stick", np.concatenate(fractions, -1), distribution, labels, pool=JOINT)


def diagonal_pivot(name: str, matrices: Array, distribution: Any, axes: Axes) -> Pivot:
    """The diagonal of a Wishart or inverse-Wishart matrix, whose entries have simple marginals."""
    labels = element_labels(axes[:-1])
    return Pivot(f"{name} diagonal", diagonal(matrices), distribution, labels, marginal=True)


def covariance_root(name: str, matrices: Array) -> Array:
    """Cholesky factors of drawn matrices, which must be symmetric and positive definite."""
    variances = diagonal(matrices)
    if (variances <= 0).any() or not np.isfinite(matrices).all():
        raise OutsideSupport(f"{name} has a draw that is infinite or not positive definite")
    sd = np.sqrt(variances)[..., None]
    correlation = matrices / sd / sd.mT
    if abs(correlation - correlation.mT).max() > ROUNDING_SLACK:
        raise OutsideSupport(f"{name} has a draw that is not symmetric")
    try:
        return sd * np.linalg.cholesky(correlation)
    except np.linalg.LinAlgError:
        least = np.linalg.eigvalsh(correlation)[..., :1, None]
        if least.min() < -ROUNDING_SLACK:
            message = f"{name} has a draw that is not positive definite"
            raise OutsideSupport(message, -least.min() / matrices.shape[-1]) from None
        # Only rounding made it singular. The check finds out which pivots rounding has blurred.
        repair = np.maximum(1e-14 - 2 * least, 0) * np.eye(matrices.shape[-1])
        return sd * np.linalg.cholesky(correlation + repair)


def bartlett_pivots(
    name: str, factor: Array, degrees: Array, axes: Axes, pool: str = JOINT
) -> Iterator[Pivot]:
    """The entries of a lower-triangular Bartlett factor: chi on the diagonal, normal below it."""
    *batch, row, _ = axes
    labels = element_labels((*batch, row))
    distribution = scipy.stats.chi2(degrees)
    yield Pivot(f"{name} Bartlett diagonal", diagonal(factor) ** 2, distribution, labels, pool=pool)
    if len(row.labels) > 1:
        below = np.tri(len(row.labels), k=-1, dtype=bool)
        cells = np.array(element_labels(axes), dtype=object).reshape(-1, *below.shape)[:, below]
        scores, distribution = factor[..., below], scipy.stats.norm()
        yield Pivot(
            f"{name} Bartlett off-diagonal", scores, distribution, list(cells.flat), pool=pool
        )


def dirichlet_draws(alpha: Array, rng: np.random.Generator, draws: int) -> Array:
    """Normalised gammas, in logs: Gamma(a) is Gamma(a + 1) U^(1 / a), which does not underflow."""
    shape = (draws, *alpha.shape)
    logs = np.log(rng.gamma(alpha + 1, size=shape)) - rng.standard_exponential(shape) / alpha
    return scipy.special.softmax(logs, axis=-1)


def bartlett_factors(degrees: Array, rng: np.random.Generator, draws: int) -> Array:
    """Random lower triangles, with these degrees of freedom along the diagonal."""
    order = degrees.shape[-1]
    below = np.tril(rng.standard_normal((draws, *degrees.shape, order)), -1)
    return below + np.sqrt(rng.chisquare(degrees, below.shape[:-1]))[..., None] * np.eye(order)
