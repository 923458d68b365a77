"""Draw the inner variables from a Laplace approximation, which is exact where they are normal."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from conjugauge.analysis.references.compiled import LogDensity
from conjugauge.analysis.references.numerical.hessian import Envelope
from conjugauge.analysis.references.numerical.inner import Inner
from conjugauge.analysis.references.numerical.mixture import log_standard_t
from conjugauge.models.core.arrays import Array

MOST_NEWTON_STEPS = 60
MOST_HALVINGS = 14
# Newton's decrement is the squared distance from the mode, in SD.
PROFILE_DECREMENT, PROPOSAL_DECREMENT = 1e-3, 0.5
# In conditional SD. A normal's gradient is linear, so its Hessian is exact over any step.
DIFFERENCE_STEP = 1e-3
THROWS = (3.0, -3.0, 20.0, -20.0)


@dataclass
class Solved:
    points: Array
    value: Array
    roots: Array
    """Cholesky factors of the precisions."""
    converged: Array
    concave: Array
    """No Hessian on the way needed a repair."""


class Laplace(Inner):
    reach = 0.5
    """In conditional SD: how far off another mode can be, and still be the same."""

    def __init__(self, density: LogDensity, places: Array, linked: sparse.csr_array) -> None:
        self.envelope = Envelope(linked[places][:, places])
        super().__init__(density, places[self.envelope.order])
        self.sd = np.ones(len(places))
        """Given all other coordinates, at the point that was last settled on."""
        self.root = np.zeros(self.envelope.length)
        self.root[self.envelope.diagonal] = 1
        self.dof = np.inf
        """Unless the approximation is exact, draws are Student-t, in case a tail is longer."""

    @property
    def description(self) -> str:  # type: ignore[override]
        names = dict.fromkeys(map(self.density.name_at, np.sort(self.places)))
        return f"{', '.join(names)} {self._how}"

    @property
    def _how(self) -> str:
        return "by a Laplace approximation" if self.dof < np.inf else "as normal given the rest"

    def settle(self, modes: Array) -> None:
        # The first differences may be far too long or too short for the units of a variable.
        for _ in range(4):
            solved = self.solve(modes[:1], PROFILE_DECREMENT)
            sd, modes = 1 / solved.roots[0, self.envelope.diagonal], solved.points
            if not solved.converged[0]:
                self.sd = (
                    self.sd * 1e3 if self.sd.max() < 1e8 and not solved.concave[0] else self.sd
                )
                continue
            done, self.sd, self.root = abs(np.log(sd / self.sd)).max() < 3, sd, solved.roots[0]
            if done:
                return

    def profile(self, points: Array) -> tuple[Array, Array]:
        parts = [self.solve(points[own], PROFILE_DECREMENT) for own in self._chunks(points)]
        values = [
            np.where(own.converged, own.value + self._log_volume(own), -np.inf) for own in parts
        ]
        return np.vstack([own.points for own in parts]), np.concatenate(values)

    def propose(self, points: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        parts = [
            self._draw(self.solve(points[own], PROPOSAL_DECREMENT), rng)
            for own in self._chunks(points)
        ]
        return np.vstack([part[0] for part in parts]), np.concatenate([part[1] for part in parts])

    def scattered(self, mode: Array, rng: np.random.Generator) -> Array:
        roots = self.solve(mode[None], PROPOSAL_DECREMENT).roots.repeat(len(THROWS), axis=0)
        scores = rng.standard_normal(len(self.places)) * np.array(THROWS)[:, None]
        points = np.tile(mode, (len(THROWS) + 1, 1))
        points[:-1, self.places] += self.envelope.colour(roots, scores)
        points[-1, self.places] *= -1
        return points

    def beyond_reach(self, modes: Array, others: Array) -> Array:
        roots = self.solve(modes, PROPOSAL_DECREMENT).roots
        # Marginal SDs, roughly. Along a ridge, Newton's method stops many conditional SDs short.
        rng, sd = np.random.default_rng(0), 1 / roots[:, self.envelope.diagonal]
        for _ in range(3):
            sd = np.maximum(sd, abs(self.envelope.colour(roots, rng.standard_normal(sd.shape))) / 2)
        return (abs(others - modes)[:, self.places] > self.reach * sd).any(1)

    def noise(self, points: Array, rng: np.random.Generator, draws: int = 24) -> tuple[float, bool]:
        """The SD of the log weights that the approximation adds, and whether it was concave."""
        solved = self.solve(points, PROFILE_DECREMENT)
        if not solved.converged.all():
            return np.inf, False
        repeated = Solved(*(field.repeat(draws, axis=0) for field in vars(solved).values()))
        drawn, log_q = self._draw(repeated, rng)
        weights = (self.density(drawn).value - log_q).reshape(len(points), draws)
        return float(np.nan_to_num(np.sqrt(weights.var(1, ddof=1).mean()), nan=np.inf)), bool(
            solved.concave.all()
        )

    def _chunks(self, points: Array) -> list[slice]:
        return self.density.chunks(len(points), self.envelope.moves + 2)

    def _log_volume(self, solved: Solved) -> Array:
        log_roots = np.log(solved.roots[:, self.envelope.diagonal]).sum(1)
        return len(self.places) / 2 * np.log(2 * np.pi) - log_roots

    def _draw(self, solved: Solved, rng: np.random.Generator) -> tuple[Array, Array]:
        size, points = len(self.places), solved.points.copy()
        scores = rng.standard_normal((len(points), size))
        if self.dof < np.inf:
            scores *= np.sqrt(self.dof / rng.chisquare(self.dof, (len(points), 1)))
        points[:, self.places] += self.envelope.colour(solved.roots, scores)
        log_roots = np.log(solved.roots[:, self.envelope.diagonal]).sum(1)
        return points, log_standard_t((scores**2).sum(1), size, self.dof) + log_roots

    def solve(self, points: Array, tolerance: float) -> Solved:
        """Newton's method on each point. One that fails keeps a usable factor all the same."""
        start = self.density(points)
        count, gradient = len(points), start.gradient[:, self.places]
        found = Solved(
            points.copy(),
            start.value,
            np.tile(self.root, (count, 1)),
            np.zeros(count, bool),
            np.ones(count, bool),
        )
        rows = np.flatnonzero(np.isfinite(start.value) & np.isfinite(gradient).all(1))
        for _ in range(MOST_NEWTON_STEPS):
            if not len(rows):
                break
            roots, positive = self._factor(found.points[rows], gradient[rows])
            found.concave[rows] &= positive
            usable = np.isfinite(roots).all(1) & (roots[:, self.envelope.diagonal] > 0).all(1)
            rows, positive = rows[usable], positive[usable]
            found.roots[rows] = roots[usable]
            before, moved = self._step(found, gradient, rows)
            after = (self.envelope.whiten(found.roots[rows], gradient[rows]) ** 2).sum(1)
            # One step lands on the mode of a quadratic, whose Hessian is the same there.
            done = (before < tolerance) | (after < np.minimum(1e-10 * before, tolerance))
            found.converged[rows[done & positive]] = True
            rows, before, after = (x[~done & moved] for x in (rows, before, after))
            # More steps with the old factor are cheap beside a new one.
            quick = rows[after < before / 4]
            for _ in range(min(self.envelope.moves // 4, 6)):
                if len(quick):
                    decrement, moved = self._step(found, gradient, quick)
                    quick = quick[moved & (decrement > tolerance)]
        return found

    def _factor(self, points: Array, gradient: Array) -> tuple[Array, Array]:
        here, moves = points[:, self.places], self.envelope.moves
        steps = (here + np.maximum(DIFFERENCE_STEP * self.sd, 1e-10 * abs(here))) - here
        moved = points[:, None].repeat(moves, axis=1)
        moved[:, self.envelope.move, self.places] += steps
        after = self.density(moved.reshape(-1, points.shape[1])).gradient[:, self.places]
        return self.envelope.factor(
            after.reshape(len(points), moves, -1) - gradient[:, None], steps
        )

    def _step(self, found: Solved, gradient: Array, rows: Array) -> tuple[Array, Array]:
        """Move these rows uphill, in place. Returns their decrements, and which could move."""
        scores = self.envelope.whiten(found.roots[rows], gradient[rows])
        steps, pending = self.envelope.colour(found.roots[rows], scores), np.arange(len(rows))
        decrement = (scores**2).sum(1)
        for _ in range(MOST_HALVINGS):
            own = rows[pending]
            trial = found.points[own]
            trial[:, self.places] += steps[pending]
            there = self.density(trial)
            slope, slack = there.gradient[:, self.places], 1e-7 + 1e-13 * abs(found.value[own])
            better = (there.value >= found.value[own] - slack) & np.isfinite(slope).all(1)
            found.points[own[better]], found.value[own[better]] = trial[better], there.value[better]
            gradient[own[better]], pending = slope[better], pending[~better]
            if not len(pending):
                break
            steps[pending] /= 4
        moved = np.ones(len(rows), bool)
        moved[pending] = False
        return decrement, moved
