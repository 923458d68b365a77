"""Draw many scalar effects that are independent given the rest, each from a grid of its own.

Laplace's small errors add up over hundreds of groups with few rows. Here one gradient gives the
slope of every effect's log density at one node of its grid. A spline through the slopes,
integrated, is that log density, and the proposal is linear between closer knots, with exponential
tails.
"""

import numpy as np
from scipy.interpolate import CubicSpline

from conjugauge.analysis.references.numerical.laplace import Laplace, Solved
from conjugauge.models.core.arrays import Array
from conjugauge.models.numerics.kernels import kernel

# In conditional SD from each effect's mode.
NODES = 1.5 * np.sinh(np.linspace(-2.4, 2.4, 13))
KNOTS = 1.5 * np.sinh(np.linspace(-2.4, 2.4, 37))
LEAST_TAIL_SLOPE = 0.2

_SPLINE_INTEGRAL = CubicSpline(NODES, np.eye(len(NODES))).antiderivative()
SLOPES_TO_KNOTS = (_SPLINE_INTEGRAL(KNOTS) - _SPLINE_INTEGRAL(0)).T


class Quadrature(Laplace):
    reach = 4.0
    _how = "by quadrature"

    def _chunks(self, points: Array) -> list[slice]:
        return self.density.chunks(len(points), len(KNOTS))

    def _log_densities(self, solved: Solved) -> Array:
        """At the knots, relative to the mode, as (point, effect, knot)."""
        sd, count = 1 / solved.roots, len(solved.points)
        moved = solved.points[:, None].repeat(len(NODES), axis=1)
        moved[..., self.places] += NODES[:, None] * sd[:, None]
        gradient = self.density(moved.reshape(-1, self.density.size)).gradient[:, self.places]
        slopes = gradient.reshape(count, len(NODES), -1).mT * sd[..., None]
        # A wall or an overflow in the outer nodes must not bend the spline in the middle.
        limit = 4 + 6 * abs(NODES)
        slopes = np.clip(np.where(np.isfinite(slopes), slopes, -NODES), -limit, limit)
        return (slopes.reshape(-1, len(NODES)) @ SLOPES_TO_KNOTS).reshape(count, -1, len(KNOTS))

    def _draw(self, solved: Solved, rng: np.random.Generator) -> tuple[Array, Array]:
        points, levels = solved.points.copy(), rng.random((*solved.roots.shape, 2))
        scores, log_q = _draw_from_knots(self._log_densities(solved), KNOTS, levels)
        points[:, self.places] += scores / solved.roots
        return points, log_q + np.log(solved.roots).sum(1)


@kernel
def _draw_from_knots(heights: Array, knots: Array, levels: Array) -> tuple[Array, Array]:
    """One draw for each effect, and for each point the sum of their log densities."""
    scores, log_q = np.empty(heights.shape[:2]), np.zeros(len(heights))
    last, masses = len(knots) - 1, np.empty(len(knots) + 1)
    for point in range(heights.shape[0]):
        for effect in range(heights.shape[1]):
            height = heights[point, effect]
            rise = max((height[1] - height[0]) / (knots[1] - knots[0]) / 2, LEAST_TAIL_SLOPE)
            fall = (height[last - 1] - height[last]) / (knots[last] - knots[last - 1])
            fall = max(fall / 2, LEAST_TAIL_SLOPE)
            left = np.exp(height[0])
            masses[0] = left / rise
            for k in range(last):
                right, change = np.exp(height[k + 1]), height[k + 1] - height[k]
                mean = (right - left) / change if abs(change) > 1e-8 else left
                masses[k + 1], left = masses[k] + mean * (knots[k + 1] - knots[k]), right
            masses[last + 1] = masses[last] + left / fall

            wanted, level, cell = (
                levels[point, effect, 0] * masses[last + 1],
                levels[point, effect, 1],
                0,
            )
            while cell <= last and masses[cell] < wanted:
                cell += 1
            if cell == 0:
                score, there = knots[0] + np.log(level) / rise, height[0] + np.log(level)
            elif cell > last:
                score, there = knots[last] - np.log(level) / fall, height[last] + np.log(level)
            else:
                change = height[cell] - height[cell - 1]
                share = np.log1p(level * np.expm1(change)) / change if abs(change) > 1e-8 else level
                score = knots[cell - 1] + share * (knots[cell] - knots[cell - 1])
                there = height[cell - 1] + share * change
            scores[point, effect] = score
            log_q[point] += there - np.log(masses[last + 1])
    return scores, log_q
