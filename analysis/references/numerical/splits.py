"""Choose which variables are inner, and how they are drawn given the outer ones."""

from collections.abc import Iterator, Sequence

import numpy as np

from conjugauge.analysis.references.compiled import Hopeless, LogDensity, NoReference
from conjugauge.analysis.references.numerical.climbing import summit
from conjugauge.analysis.references.numerical.enumeration import Enumeration
from conjugauge.analysis.references.numerical.hessian import dependence
from conjugauge.analysis.references.numerical.inner import Inner
from conjugauge.analysis.references.numerical.laplace import PROFILE_DECREMENT, Laplace
from conjugauge.analysis.references.numerical.quadrature import Quadrature
from conjugauge.analysis.references.priors import is_hierarchical, parents
from conjugauge.models.core.arrays import Array

MOST_OUTER = 64
# A model this small, with no hierarchy, is quickest with all variables outer.
SMALL_MODEL = 12
LONG_VARIABLE = 8
# These are SDs of log weights. A noise of s leaves a share of about exp(-s^2) of the points.
EXACT_NOISE, QUADRATURE_NOISE, MOST_NOISE = 0.02, 0.5, 2.5


def splits(
    density: LogDensity, starts: Array, rng: np.random.Generator
) -> Iterator[tuple[Inner, Array]]:
    """The ways to try, most promising first, each with a point to climb from."""
    best = starts[density(starts[:8]).value.argmax()]
    if density.graphs.discrete:
        yield Enumeration(density, best, rng), best
        return
    outer_first = density.size <= SMALL_MODEL and not is_hierarchical(density.graphs.model)
    if outer_first:
        yield Inner(density), best
    if density.has_gradient:
        yield from _Chooser(density, starts, rng).ranked(best)
    if not outer_first:
        yield Inner(density), best


class _Chooser:
    def __init__(self, density: LogDensity, starts: Array, rng: np.random.Generator) -> None:
        self.density, self.starts, self.rng = density, starts, rng
        self.linked = dependence(density, starts[0])
        sizes = {name: len(own) for name, own in density.places.items() if own}
        model = density.graphs.model
        self.top_level = {name for name in sizes if not parents(model[name], model)}
        self.names = sorted(
            sizes,
            key=lambda name: (-sizes[name], name in density.transformed, name in self.top_level),
        )

    def ranked(self, start: Array) -> Iterator[tuple[Inner, Array]]:
        """The first choice, made at a mere starting point, serves to find where to choose again."""
        laplace, noise = self._grown(start[None])
        if laplace is not None and 0 < len(laplace.outer) <= MOST_OUTER:
            try:
                mode = summit(laplace, start)
            except NoReference as cause:
                if isinstance(cause, Hopeless):
                    raise
            else:
                start, steps = mode.point, self.rng.standard_normal(len(mode.basis)) @ mode.basis.T
                near = laplace.with_outer(start, start[laplace.outer] + np.outer([0, 1, -1], steps))
                laplace, noise = self._grown(near[np.isfinite(laplace.profile(near)[1])])
        effects = self._independent_effects()
        found: list[Inner] = [] if laplace is None or noise > MOST_NOISE else [laplace]
        if effects is not None and noise > EXACT_NOISE:
            found.insert(len(found) if noise < QUADRATURE_NOISE else 0, effects)
        for inner in found:
            inner.settle(start[None])
            yield inner, start

    def _places(self, names: Sequence[str]) -> Array:
        return np.concatenate([np.array(self.density.places[name]) for name in names])

    def _grown(self, points: Array) -> tuple[Laplace | None, float]:
        """Add each variable, longest first, if the approximation stays about as good."""
        chosen: list[str] = []
        best, least = None, 0.0
        for name in self.names:
            long = len(self.density.places[name]) >= LONG_VARIABLE
            # On its own, a top-level scalar gains nothing by being inner.
            if not chosen and len(self.density.places[name]) == 1 and name in self.top_level:
                continue
            try:
                laplace = Laplace(self.density, self._places([*chosen, name]), self.linked)
                laplace.settle(points)
                # The same random numbers for each candidate make their noises comparable.
                noise, concave = laplace.noise(points, np.random.default_rng(0))
                added = noise**2 - least**2
                if long:
                    fits = noise < np.inf if not chosen else added < 1 + least**2 / 2
                elif name in self.density.transformed:
                    fits = noise < EXACT_NOISE
                else:
                    fits = concave and added < 0.1 + least**2 / 2
                if fits and self._has_one_mode(laplace, points[0], strictly=not long):
                    chosen, best, least = [*chosen, name], laplace, noise
            except NoReference as cause:
                if isinstance(cause, Hopeless):
                    raise
        if best is not None and least > EXACT_NOISE:
            best.dof = 10 + 2 * len(best.places)
        return best, least if chosen else np.inf

    def _has_one_mode(self, laplace: Laplace, point: Array, strictly: bool) -> bool:
        """A short variable must be concave: it can as well be outer, where modes are sought."""
        [mode] = laplace.profile(point[None])[0]
        solved = laplace.solve(laplace.scattered(mode, self.rng), PROFILE_DECREMENT)
        apart = laplace.beyond_reach(np.tile(mode, (len(solved.points), 1)), solved.points)
        return not (apart & solved.converged).any() and (
            not strictly or bool(solved.concave[:2].all())
        )

    def _independent_effects(self) -> Quadrature | None:
        chosen: list[str] = []
        for name in self.names:
            places = self._places([*chosen, name])
            if len(self.density.places[name]) > 1 and self.linked[places][:, places].nnz == len(
                places
            ):
                chosen.append(name)
        return Quadrature(self.density, self._places(chosen), self.linked) if chosen else None
