"""Several normal means that share one covariance matrix.

Sigma ~ InverseWishart(dof, scale)
mu[k] | Sigma ~ Normal(mean, Sigma / strength), for each group k
x | mu, Sigma ~ Normal(mu[its group], Sigma)
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betaln, gammaln

from conjugauge.models.core.arrays import Array, Rows, dense, own_group, with_own
from conjugauge.models.core.axes import Axes, Axis
from conjugauge.models.families.normal_defaults import GroupScales, classical_scatter
from conjugauge.models.families.normal_inverse_wishart import NormalInverseWishart
from conjugauge.models.numerics.matrices import log_det


@dataclass(frozen=True, eq=False, repr=False)
class SharedCovariance(NormalInverseWishart, standalone=False):
    @staticmethod
    def _pool(by_group: Any, event_axes: int) -> Any:
        return by_group.sum(-1 - event_axes)

    @staticmethod
    def _spread(by_covariance: Any, event_axes: int) -> Any:
        return by_covariance[..., None, *[slice(None)] * event_axes]

    def _default_squares(self, groups: GroupScales, pseudo_rows: Array, strength: Array) -> Array:
        count, scatter = groups.moments.count, groups.moments.scatter.sum(0)
        spare, within = count.sum(0) - (count > 0).sum(0), groups.moments.pooled(columns=1)[1]
        matched = classical_scatter(pseudo_rows, count.sum(0), scatter, within, spare)
        return np.where(scatter > 0, matched, pseudo_rows * within)

    def axes(self, batch: Axes, own: Axis | None) -> dict[str, Axes]:
        return super().axes(batch, own) | {"Sigma": super().axes((), own)["Sigma"]}

    def log_predictive_without(self, rows: Rows, index: Array) -> Array:
        # A row that leaves its group also leaves the covariance, so every group's predictive
        # moves. The Sherman-Morrison formula gives the distances under the smaller scale.
        distribution, half = self.predictive(), self._width / 2
        distances = distribution.squared_distances(dense(rows))
        own = own_group(distances, index)[:, None]
        inner = (own + distances - distribution.squared_distances(self.mean)[index]) / 2
        with np.errstate(invalid="ignore", divide="ignore"):
            gain = (1 / (1 - 1 / self.strength))[index, None]
            kept = np.maximum(1 - gain * own, 1e-16)
            distances += gain * inner**2 / kept
            stretch = with_own(1 + 1 / self.strength + 0 * distances, index, gain[:, 0])
            distances[np.arange(len(index)), index] *= gain[:, 0] ** 2
            dof = self.dof - self._width
            volume = half * np.log(np.pi * stretch) + (log_det(self.scale) + np.log(kept)) / 2
            peak = gammaln(half) - betaln(dof / 2, half) - volume
            result = peak - self.dof / 2 * np.log1p(distances / stretch)
        return np.where(np.isnan(own), 0, result)
