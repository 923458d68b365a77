"""Default priors for normal data. Each group's prior comes from that group's own rows.

A proper conjugate prior leaves a mean with more than n degrees of freedom, where the classical
interval has n - 1, or n - p in a regression. So the default scale is the one that gives the 95%
interval its classical width, and with that its coverage.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import stdtrit

from conjugauge.models.core.arrays import Array, ratio
from conjugauge.models.core.errors import InputError
from conjugauge.models.numerics.moments import Moments

DEFAULT_STRENGTH = 0.1
# Variances that are further apart than this are not pooled: 10 times, as SDs.
ALIKE = 100


def classical_scatter(
    pseudo_rows: Any, count: Any, scatter: Any, variance: Any, spare: Any
) -> Array:
    """The prior's sum of squares under which a 95% interval is the classical one.

    In units of the mean's leverage, the posterior's half-width is t(dof) sqrt((prior + scatter) /
    dof) with dof = pseudo_rows + count, and the classical one is t(spare) sqrt(variance). This
    solves for `prior`.
    """
    dof = pseudo_rows + count
    widening = (_t_quantile(spare) / _t_quantile(dof)) ** 2
    return np.maximum(dof * variance * widening - scatter, pseudo_rows * variance / 10)


def _t_quantile(dof: Any) -> Array:
    # The quantile is slow, and the columns of a wide table mostly have the same count.
    distinct, place = np.unique(np.maximum(dof, 1), return_inverse=True)
    return stdtrit(distinct, 0.975)[place].reshape(np.shape(dof))


def lower_median(variances: Array) -> Array:
    """Over the first axis, of those above 0; or 0. One wide group of two cannot raise it."""
    rank = len(variances) - 1 - (variances > 0).sum(0) // 2
    return np.take_along_axis(np.sort(variances, 0), rank[None], 0)[0]


@dataclass(frozen=True)
class GroupScales:
    """Where each group lies and how wide it is. The last `columns` axes are not groups."""

    moments: Moments
    columns: int

    @cached_property
    def _all_rows(self) -> tuple[Array, Array]:
        centre, _, variance = self.moments.pooled(self.columns)
        if not np.isfinite(variance).all():
            raise InputError("the values are too large to square; rescale them")
        return centre, variance

    def require_spread(self, family: str) -> None:
        if not np.all(self._all_rows[1]):
            raise InputError(
                f"{family} takes its default scale from the data, which do not vary; give it an "
                "explicit scale"
            )

    @cached_property
    def spare(self) -> Array:
        """The degrees of freedom of each group's variance."""
        return np.maximum(self.moments.count - 1, np.minimum(self.moments.count, 1))

    @cached_property
    def own(self) -> Array:
        """Each group's variance, or 0 where its values differ by no more than rounding."""
        variance = ratio(self.moments.scatter, self.spare)
        return np.where(np.sqrt(variance) > 1e-15 * abs(self.moments.mean), variance, 0)

    def _over_groups(self, array: Array) -> Array:
        return np.reshape(array, (-1, *np.shape(array)[np.ndim(array) - self.columns :]))

    @cached_property
    def ordinary(self) -> Array:
        """Which groups are not far wider than the median group."""
        return self.own <= ALIKE * lower_median(self._over_groups(self.own))

    @cached_property
    def pooled_spare(self) -> Array:
        return self._over_groups(np.maximum(self.moments.count - 1, 0) * self.ordinary).sum(0)

    @cached_property
    def pooled(self) -> Array:
        """The variance within the ordinary groups or, if none of them varies, of all rows."""
        scatter = self._over_groups(self.own * self.spare * self.ordinary).sum(0)
        within = scatter / np.maximum(self.pooled_spare, 1)
        return np.where(within > 0, within, self._all_rows[1])

    @cached_property
    def variance(self) -> Array:
        """A group with no spread of its own has to borrow one."""
        return np.where(self.own > 0, self.own, self.pooled)

    @cached_property
    def centre(self) -> Array:
        """A lone row is not its own prior mean, or leave-one-out would predict it from itself."""
        return np.where(self.moments.count >= 2, self.moments.mean, self._all_rows[0])

    def vagueness(self, mean: Any, variance: Any) -> Array:
        """How many times `variance` a prior around `mean` must span to reach each group."""
        count = self.moments.count
        distance = np.where(count > 0, self.moments.mean - mean, 0) ** 2
        return 1 + ratio(distance + (count < 2) * self._all_rows[1], variance)

    def prior_scatter(self, pseudo_rows: Any, strength: Any) -> Array:
        """Each group's own classical interval."""
        return self._classical(pseudo_rows, strength, self.own, self.spare)

    def _classical(self, pseudo_rows: Any, strength: Any, variance: Array, spare: Array) -> Array:
        count, scatter = self.moments.count, self.moments.scatter
        # The prior's strength lowers the mean's leverage from 1 / count, which this undoes.
        variance = variance * (1 + strength / np.maximum(count, strength))
        matched = classical_scatter(pseudo_rows, count, scatter, variance, spare)
        return np.where(self.own > 0, matched, pseudo_rows * self.pooled)

    # A classifier's errors add up over its columns, so it gains from steadier variances.

    def cautious_prior_scatter(self, pseudo_rows: Any, strength: Any) -> Array:
        """For independent columns: towards 3 times the pooled variance, by 15% at most.

        So whatever the other classes hold, an interval is 0 to 7.3% wider than the classical one.
        """
        classical, wide = self.prior_scatter(pseudo_rows, strength), 3 * self.pooled
        extra = np.clip(
            pseudo_rows * (wide - self.own), 0, 0.15 * (classical + self.moments.scatter)
        )
        enough = (self.own > 0) & (self.moments.count >= 3)
        return np.where(enough, classical + extra, pseudo_rows * wide)

    def borrowed_prior_scatter(self, pseudo_rows: Any, strength: Any) -> Array:
        """For a covariance matrix in each class: pseudo-rows of the classes that are like it.

        A class that is wider or narrower in most columns borrows only their proportions.
        """
        count, mean, scatter = vars(self.moments).values()
        relative = ratio(self.own, lower_median(self.own))
        size = lower_median(relative.T)[:, None]
        size = np.where((size > 3) | ((size > 0) & (size < 1 / 3)), size, 1)
        even = GroupScales(Moments(count, mean / np.sqrt(size), scatter / size), self.columns)
        alike = even.ordinary & (even.pooled < ALIKE**2 * even.own)
        # With few columns, a class's own rows do well enough.
        borrowed = pseudo_rows * alike * min((count.shape[-1] / 8) ** 2, 1)
        share = ratio(borrowed, self.spare + borrowed)
        variance = (1 - share) * even.own + share * even.pooled
        # A little below Satterthwaite's degrees of freedom, since the data also chose the pool.
        noise = (1 - share) / np.maximum(self.spare, 1) + ratio(share, even.pooled_spare)
        return size * even._classical(pseudo_rows, strength, variance, ratio(1, noise))
