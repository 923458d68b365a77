"""Search for the modes of the outer variables. Weights cannot reveal mass that is never proposed.

Climbs start from the priors, from points thrown far from each mode, from its mirror images, and
from its relabellings. Rays from the best mode find bumps, and tails that do not fall off.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from conjugauge.analysis.references.compiled import Hopeless
from conjugauge.analysis.references.numerical.climbing import Mode, along, climb, improper, summit
from conjugauge.analysis.references.numerical.inner import Inner
from conjugauge.analysis.references.priors import may_be_improper
from conjugauge.models.core.arrays import Array

# In the log. A mode with less mass than this, beside the best, is left to the proposal's tails.
LEAST_LOG_MASS = -12.0
MOST_MODES = 130
MOST_SUMMITS = 200
MOST_LABELS = 8
RAY_DISTANCES = np.concatenate([np.geomspace(4, 1e3, 13), [1e4, 1e6, 1e9]])
MOST_RAYS = 40


class ModeSearch:
    def __init__(self, inner: Inner, best: Mode, rng: np.random.Generator) -> None:
        self.inner, self.rng, self.modes = inner, rng, [best]
        self._summits = 0
        # With inner variables each step of a climb costs far more, and there are fewer to climb in.
        self._effort = 8 if len(inner.places) else 32

    @property
    def heavy(self) -> list[Mode]:
        """The modes that matter, heaviest first."""
        modes = sorted(self.modes, key=lambda mode: -mode.log_mass)
        return [mode for mode in modes if mode.log_mass > modes[0].log_mass + LEAST_LOG_MASS]

    def explore(self, starts: Array) -> None:
        if not len(self.inner.outer):
            return
        if may_be_improper(self.inner.density.graphs.model):
            self._refuse_a_level_ridge(self.heavy[0])
        self.climb_from(np.vstack([self._chosen(starts), self._chosen(self._thrown())]))
        self.climb_from(self._rays(self.heavy[0]))
        mirrored: set[int] = set()
        while fresh := [mode for mode in self.heavy if id(mode) not in mirrored]:
            mirrored |= set(map(id, fresh))
            # Flips are many, and those of further modes seldom find what relabellings do not.
            flips = (
                [self._flips(mode) for mode in fresh[:4]] if len(mirrored) - len(fresh) < 8 else []
            )
            self.climb_from(np.vstack([*flips, *map(self._relabellings, fresh)]))

    def climb_from(self, starts: Array) -> None:
        if not len(starts):
            return
        inner, best = self.inner, self.heavy[0]
        points, values = climb(inner, *inner.profile(starts), best.basis, self.modes)
        values = np.where(inner.density.is_stable(points), values, -np.inf)
        for row in np.argsort(-values):
            # A low peak can still be heavy, if it is wide.
            if values[row] < self.heavy[0].value + LEAST_LOG_MASS - 10 - 3 * len(inner.outer):
                break
            if self._is_known(points[row], values[row]):
                continue
            # Deep in a funnel's neck, rounding stops a climb where the profile can only just be
            # had.
            low = values[row] < self.heavy[0].value + LEAST_LOG_MASS / 2
            if low and not np.isfinite(inner.profile(points[[row]])[1][0]):
                continue
            self._summits += 1
            if self._summits > MOST_SUMMITS or len(self.heavy) > MOST_MODES:
                raise Hopeless(f"it has more than {MOST_MODES} modes, or a long ridge")
            mode = summit(inner, points[row], best.basis)
            if inner.density.is_stable(mode.point[None])[0] and not self._is_known(
                mode.point, mode.value
            ):
                self.modes.append(mode)

    def _refuse_a_level_ridge(self, mode: Mode) -> None:
        """A peak draws a climb back. Along a level ridge, no search can show that the mass ends."""
        inner, steps = self.inner, 3 * np.vstack([mode.basis.T, -mode.basis.T])
        starts = inner.with_outer(mode.point, mode.point[inner.outer] + steps)
        points, values = climb(inner, *inner.profile(starts), mode.basis)
        ends = inner.profile((points + mode.point) / 2)
        middles = climb(inner, *ends, mode.basis)
        away, between = (mode.squares(inner, own) for own in (points, middles[0]))
        # Halfway to a twin mode, a climb would go to one or the other.
        level = (abs(values - mode.value) < 0.02) & (abs(middles[1] - mode.value) < 0.02)
        if (level := level & (away > 2) & (between > away / 16) & (between < away * 0.6)).any():
            direction = steps[level.argmax()] / np.linalg.norm(mode.basis, axis=1)
            raise Hopeless(improper(inner, direction, "is level along a ridge in"))

    def _is_known(self, point: Array, value: float) -> bool:
        return any(mode.holds(self.inner, point[None], np.array([value]))[0] for mode in self.modes)

    def _chosen(self, points: Array) -> Array:
        """The highest of these, and as many others: a far mode's slopes may start low."""
        points, values = self.inner.profile(points[: 4 * self._effort])
        values = np.where(self.inner.density.is_stable(points), values, -np.inf)
        order = np.argsort(-values)[: np.isfinite(values).sum()]
        half = self._effort // 2
        return points[np.append(order[:half], self.rng.permutation(order[half:])[:half])]

    def _thrown(self) -> Array:
        best, count = self.heavy[0], 4 * self._effort
        centre, noise = (
            best.point[self.inner.outer],
            self.rng.standard_normal((count, len(best.basis))),
        )
        far = centre + np.geomspace(5, 300, count)[:, None] * (noise @ best.basis.T)
        # Half are in the units of the values themselves, about the origin.
        far[::2] = (noise * np.maximum(abs(centre), 1) * self.rng.uniform(0.3, 2, (count, 1)))[::2]
        far[0] = 0
        return self.inner.with_outer(best.point, far)

    def _flips(self, mode: Mode) -> Array:
        inner = self.inner
        variables = [
            np.array(own) for own in inner.density.places.values() if own and own[0] in inner.outer
        ]
        sets = [inner.outer, *variables, *map(np.concatenate, combinations(variables, 2))]
        sets += [np.array([place]) for place in inner.outer]
        unique = list({tuple(own.tolist()): own for own in sets}.values())
        points = np.tile(mode.point, (len(unique), 1))
        for point, own in zip(points, unique, strict=True):
            point[own] *= -1
        points, values = inner.profile(points)
        return points[np.argsort(-values)[: self._effort]]

    def _relabellings(self, mode: Mode) -> Array:
        """Swap two neighbours along each short axis, in all outer variables that have that axis."""
        density = self.inner.density
        values = density.natural(mode.point[None])
        outer = [name for name, own in density.places.items() if own and own[0] in self.inner.outer]
        lengths = {n for name in outer for n in values[name].shape[1:] if 2 <= n <= MOST_LABELS}
        swapped = []
        for length in sorted(lengths):
            for first in range(length - 1):
                order = np.arange(length)
                order[[first, first + 1]] = first + 1, first
                own = dict(values)
                for name in outer:
                    for axis in np.flatnonzero(np.array(own[name].shape[1:]) == length):
                        own[name] = own[name].take(order, axis=axis + 1)
                swapped.append(own)
        if not swapped:
            return mode.point[None][:0]
        return density.pack(
            {name: np.concatenate([own[name] for own in swapped]) for name in values}
        )

    def _rays(self, mode: Mode) -> Array:
        """The bumps along each axis and direction of the mode. Refuses a tail that stays up."""
        inner, sd = self.inner, np.linalg.norm(mode.basis, axis=1)
        directions = np.vstack([np.diag(sd), mode.basis.T[::-1]] if len(sd) > 1 else [mode.basis])
        directions = np.vstack(
            [directions[: MOST_RAYS + len(sd)], -directions[: MOST_RAYS + len(sd)]]
        )
        distances = RAY_DISTANCES[:: 2 if len(inner.places) else 1]
        steps = directions[:, None] * distances[:, None]
        values = along(inner, mode.point[None], steps.reshape(-1, len(sd))).reshape(steps.shape[:2])
        if may_be_improper(inner.density.graphs.model):
            for direction, own in zip(directions, values, strict=True):
                # The mass at each distance, per unit of its logarithm, must fall in the end.
                last = np.flatnonzero(np.isfinite(own))[-2:]
                if len(last) == 2 and distances[last[0]] > 10:
                    [change], [stretch] = np.diff(own[last]), np.diff(np.log(distances[last]))
                    if -stretch - 0.05 < change < 1:
                        raise Hopeless(improper(inner, direction / sd))
        rising = np.diff(values, axis=1, prepend=np.inf) > 0
        order = np.argsort(-values[rising])[: self._effort]
        return inner.with_outer(mode.point, mode.point[inner.outer] + steps[rising][order])


def symmetry(inner: Inner, modes: Sequence[Mode]) -> str | None:
    """What maps the best mode onto another of the same height, and how to keep just one."""
    twins = [mode for mode in modes[1:] if abs(mode.value - modes[0].value) < 0.05]
    for twin in twins:
        pair = np.array([modes[0].point, twin.point])
        near = pair[[0, 0]]
        near[1, inner.outer] += np.linalg.norm(modes[0].basis, axis=1)
        values, moved = inner.density.natural(pair), inner.density.natural(near)
        sd = {name: abs(x[1] - x[0]).max() for name, x in moved.items()}
        names = [
            name for name, x in values.items() if sd[name] and abs(x[1] - x[0]).max() > sd[name]
        ]
        if not names:
            continue
        first, second = (
            np.concatenate([values[name][i].ravel() for name in names]) for i in (0, 1)
        )
        slack, shown = max(sd[name] for name in names) / 2, ", ".join(names)
        widest = max(names, key=lambda name: abs(np.diff(values[name], axis=0)).max() / sd[name])
        labelled = any(values[name].ndim > 1 for name in names)
        swapped = np.allclose(np.sort(first), np.sort(second), 0, slack)
        flipped = np.allclose(abs(first), abs(second), 0, slack)
        if flipped and not (swapped and labelled):
            return (
                f"the posterior is symmetric under a change of sign in {shown}, and chains seldom "
                f"cross to the other side; to keep one side, constrain {widest} to be positive"
            )
        if swapped or labelled:
            return (
                f"the posterior is symmetric under swapping the labels of {shown}, and chains "
                f"seldom visit every labelling; to keep one, order {widest} with "
                "transform=pm.distributions.transforms.ordered"
            )
    return None
