"""Exactly independent functions of dependent variables, for families and recognised models."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import scipy

from .statistics import diagonal
from .target import Array, Axes, OutsideSupport, Pivot, Values, element_labels

JOINT = "joint"
# Draws saved with six digits meet a constraint only this well.
ROUNDING_SLACK = 1e-4


def marginal_pivot(
    name: str, values: Values, law: Any, axes: Mapping[str, Axes], *, independent: bool
) -> Pivot:
    pool = JOINT if independent else None
    return Pivot(name, values[name], law, element_labels(axes[name]), marginal=True, pool=pool)


def standardised_pivot(name: str, variance: str, scores: Array, axes: Axes) -> Pivot:
    """A mean in units of its own sampled standard deviation, which is standard normal."""
    law = scipy.stats.norm()
    labels = element_labels(axes)
    return Pivot(f"{name} given {variance}", scores, law, labels, pool=JOINT, scaled_by=variance)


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
        raise OutsideSupport(f"{name} must sum to 1, but a draw sums to {worst:.6g}")
    left = shares[..., :-1] + later_totals(shares)
    # Single precision has lost the ratio of shares this small.
    return shares[..., :-1] / np.where(left > 1e-30, left, np.nan)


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
            raise OutsideSupport(f"{name} has a draw that is not positive definite") from None
        # Only rounding made it singular. The check finds out which pivots rounding has blurred.
        repair = np.maximum(1e-14 - 2 * least, 0) * np.eye(matrices.shape[-1])
        return sd * np.linalg.cholesky(correlation + repair)


def bartlett_pivots(
    name: str, factor: Array, degrees: Array, axes: Axes, pool: str = JOINT
) -> Iterator[Pivot]:
    """The entries of a lower-triangular Bartlett factor: chi on the diagonal, normal below it."""
    *batch, row, _ = axes
    labels = element_labels((*batch, row))
    law = scipy.stats.chi2(degrees)
    yield Pivot(f"{name} Bartlett diagonal", diagonal(factor) ** 2, law, labels, pool=pool)
    if len(row.labels) > 1:
        below = np.tri(len(row.labels), k=-1, dtype=bool)
        cells = np.array(element_labels(axes), dtype=object).reshape(-1, *below.shape)[:, below]
        scores, law = factor[..., below], scipy.stats.norm()
        yield Pivot(f"{name} Bartlett off-diagonal", scores, law, list(cells.flat), pool=pool)
