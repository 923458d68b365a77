"""Climb the density of the outer variables from many points at once, and measure a peak's shape.

A `basis` has a column for each direction, about one SD long. Nothing here assumes the units of a
variable, a smooth density, or one that is finite everywhere.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from conjugauge.analysis.references.compiled import Hopeless, NoReference
from conjugauge.analysis.references.numerical.inner import Inner
from conjugauge.models.core.arrays import Array, outer

MOST_STEPS = 150
# In the log density: the gain that is not worth another step.
SETTLED = 0.005
DIFFERENCE_STEP = 0.1
MOST_WIDTH_TRIALS = 30


@dataclass(frozen=True)
class Mode:
    point: Array
    value: float
    basis: Array

    @cached_property
    def log_mass(self) -> float:
        """Roughly, and up to a constant."""
        return self.value + float(np.linalg.slogdet(self.basis)[1])

    @cached_property
    def _inverse(self) -> Array:
        units = np.linalg.norm(self.basis, axis=1)
        return np.linalg.inv(self.basis / units[:, None]) / units

    def squares(self, inner: Inner, points: Array) -> Array:
        """Squared distances from the peak, in its own widths."""
        return (((points - self.point)[:, inner.outer] @ self._inverse.T) ** 2).sum(1)

    def holds(self, inner: Inner, points: Array, values: Array) -> Array:
        """Whether each point is on this peak's own slopes."""
        return (self.squares(inner, points) < 4 + len(self.basis)) & (values <= self.value + 0.1)


def summit(inner: Inner, start: Array, basis: Array | None = None) -> Mode:
    """The peak above one point, with its shape."""
    points, values = inner.profile(start[None])
    if basis is None:
        for _ in range(8):
            unit = np.eye(len(inner.outer))
            basis, before = unit * widths(inner, points[0], values[0], unit)[0], values[0]
            points, values = climb(inner, points, values, basis)
            inner.settle(points)
            if values[0] - before < 1e3:
                break
    assert basis is not None
    for _ in range(6):
        basis, flat = _shape(inner, points[0], values[0], basis)
        higher, gained = climb(inner, points, values, basis)
        if gained[0] - values[0] < 0.2:
            if flat.any():
                direction = abs(basis[:, flat.argmax()])
                raise Hopeless(improper(inner, direction))
            return Mode(higher[0], float(gained[0]), basis)
        points, values = higher, gained
    raise NoReference("its density keeps rising, as in the neck of a funnel")


def improper(inner: Inner, direction: Array, how: str = "does not fall off along") -> str:
    name = inner.density.name_at(inner.outer[abs(direction).argmax()])
    return f"the density {how} {name}, so the posterior may be improper"


def along(inner: Inner, points: Array, steps: Array) -> Array:
    """The profile at each point plus each step, as (point, step)."""
    moved = points[:, None].repeat(len(steps), axis=1)
    moved[..., inner.outer] += steps
    return inner.profile(moved.reshape(-1, points.shape[1]))[1].reshape(len(points), -1)


def widths(inner: Inner, point: Array, value: float, basis: Array) -> tuple[Array, Array]:
    """How far along each direction the log density bends by a half, and where it never does."""
    size, wanted = basis.shape[1], 0.5 + 1e-10 * abs(value)
    width, low, high, rows = np.ones(size), np.zeros(size), np.full(size, np.inf), np.arange(size)
    for _ in range(MOST_WIDTH_TRIALS):
        steps = (basis[:, rows] * width[rows]).T
        sides = along(inner, point[None], np.vstack([steps, -steps])).reshape(2, -1)
        # Beside a wall, only the open side has anything to say.
        bend = abs(value - np.where(np.isfinite(sides).all(0), sides.mean(0), sides.max(0)))
        factor = np.sqrt(wanted / bend)
        low[rows] = np.where(factor > 1, width[rows], low[rows])
        high[rows] = np.where(factor > 1, high[rows], width[rows])
        open_ = (abs(np.log(factor)) > 0.25) & (high[rows] > 1.5 * low[rows])
        rows, guess = rows[open_], (width[rows] * np.clip(factor, 1e-2, 1e2))[open_]
        inside = (guess > 1.2 * low[rows]) & (guess < high[rows] / 1.2)
        width[rows] = np.where(inside, guess, np.sqrt(low[rows] * high[rows]))
        if not len(rows):
            break
    flat = np.isin(np.arange(size), rows) & np.isinf(high)
    return np.where(flat, 1, width / np.sqrt(2 * wanted)), flat


def _shape(inner: Inner, point: Array, value: float, basis: Array) -> tuple[Array, Array]:
    """Turn the basis to the axes of the Hessian, and measure the width along each."""
    basis = basis * widths(inner, point, value, basis)[0]
    if len(basis) > 1:
        moved = np.tile(point, (2 * len(basis), 1))
        moved[:, inner.outer] += np.vstack([basis.T, -basis.T]) / 4
        ahead, behind = np.split(slopes(inner, *inner.profile(moved), basis), 2)
        hessian = np.nan_to_num(ahead - behind, posinf=0, neginf=0)
        basis = basis @ np.linalg.eigh(hessian + hessian.T)[1]
    width, flat = widths(inner, point, value, basis)
    return basis * width, flat


def slopes(inner: Inner, points: Array, values: Array, basis: Array) -> Array:
    """Along each direction of the basis."""
    if not len(inner.places) and inner.density.has_gradient:
        return np.nan_to_num(inner.density(points).gradient @ basis, posinf=0, neginf=0)
    sides = along(inner, points, DIFFERENCE_STEP * np.vstack([basis.T, -basis.T]))
    ahead, behind = np.split(np.where(np.isfinite(sides), sides, values[:, None]), 2, axis=1)
    return np.nan_to_num((ahead - behind) / (2 * DIFFERENCE_STEP), posinf=0, neginf=0)


def climb(
    inner: Inner, points: Array, values: Array, basis: Array, known: Sequence[Mode] = ()
) -> tuple[Array, Array]:
    """BFGS on each point, until it settles or reaches the slopes of a known mode."""
    points, values, size = points.copy(), values.copy(), len(basis)
    inverses, slope = np.tile(np.eye(size), (len(points), 1, 1)), np.zeros((len(points), size))
    last, idle = np.zeros_like(slope), np.zeros(len(points), int)
    rows = np.flatnonzero(np.isfinite(values))
    for _ in range(MOST_STEPS):
        for mode in known:
            rows = rows[~mode.holds(inner, points[rows], values[rows])]
        if not len(rows):
            break
        new = slopes(inner, points[rows], values[rows], basis)
        inverses[rows] = _updated(inverses[rows], last[rows], slope[rows] - new)
        slope[rows], before = new, values[rows]
        steps = (inverses[rows] @ new[..., None])[..., 0]
        last[rows] = (
            steps
            * _line_search(inner, points, values, rows, steps @ basis.T, (steps * new).sum(1))[
                :, None
            ]
        )
        gain = values[rows] - before
        # After a step that fails, start afresh from the steepest direction.
        inverses[rows[gain <= 0]] = np.eye(size)
        idle[rows] = np.where(gain < SETTLED, idle[rows] + 1, 0)
        rows = rows[idle[rows] < 2]
    return points, values


def _updated(inverses: Array, steps: Array, changes: Array) -> Array:
    curvature = (steps * changes).sum(1)[:, None, None]
    turn = np.eye(steps.shape[1]) - steps[:, :, None] * changes[:, None] / curvature
    new = turn @ inverses @ turn.mT + outer(steps) / curvature
    return np.where((curvature > 0) & np.isfinite(new).all((1, 2), keepdims=True), new, inverses)


def _line_search(
    inner: Inner, points: Array, values: Array, rows: Array, steps: Array, promised: Array
) -> Array:
    """Move these rows in place. Returns the multiple of its step that each took."""
    origins, before = points[rows][:, inner.outer], values[rows]
    taken, trial = np.zeros(len(rows)), np.ones(len(rows))
    pending = np.flatnonzero(promised > SETTLED / 10)
    for _ in range(25):
        if not len(pending):
            break
        own, length = rows[pending], trial[pending]
        there, value = inner.profile(
            inner.with_outer(points[own], origins[pending] + length[:, None] * steps[pending])
        )
        better = value > np.maximum(
            values[own], before[pending] + 1e-4 * length * promised[pending]
        )
        points[own[better]], values[own[better]], taken[pending[better]] = (
            there[better],
            value[better],
            length[better],
        )
        # The parabola through the start's slope and this value has its top at `best`.
        share = (value - before[pending]) / (length * promised[pending])
        best = length * np.clip(0.5 / np.maximum(1 - share, 1e-9), 0.03, 4)
        longer = better & (share > 0.8) & (length >= 1)
        shorter = (taken[pending] == 0) & (length * promised[pending] > SETTLED / 10)
        trial[pending] = np.where(shorter, np.minimum(best, length / 2), best)
        pending = pending[longer | shorter]
    return taken
