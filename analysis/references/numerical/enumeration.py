"""Draw discrete variables by summing over their values.

Elements that share no term of the log density, such as a mixture's labels, take each value
together, so that one evaluation serves them all. Such a set is drawn exactly given everything else.
Several sets are drawn one after the other, which is only a proposal.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import logsumexp

from conjugauge.analysis.references.compiled import LogDensity, NoReference
from conjugauge.analysis.references.numerical.inner import Inner
from conjugauge.analysis.references.priors import parents
from conjugauge.models.core.arrays import Array

SCAN = 256
"""How far from its start a variable's values are tried, to find where its mass lies."""
MOST_VALUES = 2048
# In the log. Beyond a value this improbable, an unbounded variable is taken to have no more mass.
NEGLIGIBLE = 16.0
# A value that the other sets now make improbable may be probable once they have moved.
UNIFORM_SHARE = 0.02
MOST_SWEEPS = 4
PROBES = 100


@dataclass
class ElementSet:
    places: Array
    owners: Any
    """A sparse matrix that sums terms by element; None for one element, which owns them all."""
    values: range
    bounded: tuple[bool, bool]
    """Whether the variable can take nothing below, and nothing above, these values."""


class Enumeration(Inner):
    def __init__(self, density: LogDensity, start: Array, rng: np.random.Generator) -> None:
        super().__init__(density, np.flatnonzero(density.is_discrete))
        self.description = f"{', '.join(density.graphs.discrete)} by summing over values"
        self.sets: list[ElementSet] = []
        for name in density.graphs.discrete:
            places, (values, bounded) = np.array(density.places[name]), self._support(name, start)
            together = ElementSet(places, None, values, bounded)
            if len(places) == 1 or self._separates(together, start, rng):
                self.sets.append(together)
            else:
                self.sets += [
                    ElementSet(places[[i]], None, values, bounded) for i in range(len(places))
                ]
        self._scanned = [own.values for own in self.sets]
        self.settle(start[None])

    def _support(self, name: str, start: Array) -> tuple[range, tuple[bool, bool]]:
        graphs, own = self.density.graphs, start[self.density.places[name]]
        tried = np.arange(int(own.min()) - SCAN, int(own.max()) + SCAN + 1)
        values = {
            k: np.repeat(x, len(tried), 0) for k, x in self.density.natural(start[None]).items()
        }
        values[name] = np.multiply.outer(tried, np.ones(graphs.shapes[name], np.int64))
        possible = np.isfinite(graphs.log_prior(name, values)).reshape(len(tried), -1).any(1)
        if not possible.any():
            raise NoReference(f"no value of {name} has a finite log density")
        fixed = not any(
            rv.name in graphs.discrete for rv in parents(graphs.model[name], graphs.model)
        )
        bounded = (fixed and not possible[0], fixed and not possible[-1])
        return range(tried[possible][0], tried[possible][-1] + 1), bounded

    def _separates(self, together: ElementSet, start: Array, rng: np.random.Generator) -> bool:
        """Find each element's terms, and confirm its table by moving it alone."""
        places, here = together.places, self.density(start[None])
        changed = np.zeros((len(places), here.terms.shape[1]), bool)
        for step in (1, -1, 2):
            moved = np.tile(start, (len(places), 1))
            moved[np.arange(len(places)), places] = np.clip(
                start[places] + step, together.values[0], together.values[-1]
            )
            terms = self.density(moved).terms
            changed |= (terms != here.terms) & np.isfinite(terms)
        if (changed.sum(0) > 1).any():
            return False
        together.owners = sparse.csr_array(changed, dtype=float)
        values = np.array(together.values)
        table = self._table(together, start[None], values)[0]
        elements = rng.integers(len(places), size=PROBES)
        now = start[places[elements]].astype(int) - values[0]
        chosen = np.clip(now + rng.integers(-8, 9, PROBES), 0, len(values) - 1)
        moved = np.tile(start, (PROBES, 1))
        moved[np.arange(PROBES), places[elements]] = values[chosen]
        claimed = table[elements, chosen] - table[elements, now]
        return np.allclose(
            self.density(moved).value - here.value, claimed, 1e-6, 1e-6 + 1e-12 * abs(here.value[0])
        )

    def settle(self, modes: Array) -> None:
        """Narrow an unbounded variable to the values that matter. A point may widen them."""
        for own, scanned in zip(self.sets, self._scanned, strict=True):
            if not all(own.bounded):
                table = self._table(own, modes[:4], np.array(scanned))
                matters = (table > table.max(-1, keepdims=True) - NEGLIGIBLE).any((0, 1))
                first, last = (
                    np.flatnonzero(matters)[[0, -1]] if matters.any() else (0, len(scanned) - 1)
                )
                own.values = scanned[0 if own.bounded[0] and first < 8 else first : last + 1]

    def _table(self, own: ElementSet, points: Array, values: Array) -> Array:
        """Log densities up to a constant, as (point, element, value)."""
        table = np.empty((len(points), len(own.places), len(values)))
        for chunk in self.density.chunks(len(points), len(values)):
            moved = points[chunk, None].repeat(len(values), axis=1)
            moved[..., own.places] = values[:, None]
            found = self.density(moved.reshape(-1, self.density.size))
            sums = found.value if own.owners is None else (own.owners @ found.terms.T).T
            table[chunk] = sums.reshape(len(moved), len(values), -1).mT
        return np.where(np.isnan(table), -np.inf, table)

    def _conditional(self, number: int, points: Array) -> tuple[Array, Array]:
        """The values, and their log probabilities as (point, element, value)."""
        own, scanned = self.sets[number], self._scanned[number]
        values = np.array(own.values)
        table = self._table(own, points, values)
        for side, limit in ((-1, scanned[0]), (1, scanned[-1])):
            edge, bounded = (0, own.bounded[0]) if side < 0 else (-1, own.bounded[1])
            while len(values) < MOST_VALUES and not (bounded and values[edge] == limit):
                rows = (table[..., edge] > table.max(-1) - NEGLIGIBLE).any(1)
                if not rows.any():
                    break
                more = values[edge] + side * np.arange(1, max(len(values) // 4, 2) + 1)
                more = more[side * more <= side * limit] if bounded else more
                extra = np.full((*table.shape[:2], len(more)), -np.inf)
                extra[rows] = self._table(own, points[rows], more)
                values = np.r_[more[::-1], values] if side < 0 else np.r_[values, more]
                table = np.concatenate(
                    [extra[..., ::-1], table] if side < 0 else [table, extra], -1
                )
        # Where no value is possible, any will do: the point gets no weight.
        table = np.where(np.isfinite(table).any(-1, keepdims=True), table, 0)
        return values, table - logsumexp(table, axis=-1, keepdims=True)

    def _sweep(self, points: Array, rng: np.random.Generator | None) -> Array:
        """Move each set in turn, in place: to a draw, or else to its mode. Returns log q."""
        log_q = np.zeros(len(points))
        widest = max(len(own.values) for own in self.sets)
        for chunk in self.density.chunks(len(points), widest):
            for number, own in enumerate(self.sets):
                values, table = self._conditional(number, points[chunk])
                if rng is not None and number < len(self.sets) - 1:
                    share = UNIFORM_SHARE / len(own.places)
                    usual = (values >= own.values[0]) & (values <= own.values[-1])
                    table = np.log((1 - share) * np.exp(table) + share * usual / usual.sum())
                chosen = (table if rng is None else table + rng.gumbel(size=table.shape)).argmax(-1)
                points[chunk, own.places] = values[chosen]
                log_q[chunk] += np.take_along_axis(table, chosen[..., None], -1).sum((1, 2))
        return log_q

    def profile(self, points: Array) -> tuple[Array, Array]:
        points, log_q, rows = points.copy(), np.zeros(len(points)), np.arange(len(points))
        for _ in range(MOST_SWEEPS if len(self.sets) > 1 else 1):
            moved = points[rows]
            log_q[rows] = self._sweep(moved, None)
            changed = (moved != points[rows]).any(1)
            points[rows], rows = moved, rows[changed]
        return points, self.density(points).value - log_q

    def propose(self, points: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        points = points.copy()
        return points, self._sweep(points, rng)

    def scattered(self, mode: Array, rng: np.random.Generator) -> Array:
        points = np.tile(mode, (6, 1))
        for own in self.sets:
            points[:, own.places] = rng.choice(own.values, (len(points), len(own.places)))
            points[0, own.places], points[1, own.places] = own.values[0], own.values[-1]
        return points

    def beyond_reach(self, modes: Array, others: Array) -> Array:
        """Another mode matters if it has some mass, and the proposal would seldom get there."""
        points, log_q = modes.copy(), np.zeros(len(modes))
        for number, own in enumerate(self.sets):
            values, table = self._conditional(number, points)
            chosen = np.clip(others[:, own.places] - values[0], 0, len(values) - 1).astype(int)
            log_q += (np.take_along_axis(table, chosen[..., None], -1)[..., 0] - table.max(-1)).sum(
                1
            )
            points[:, own.places] = others[:, own.places]
        relative = self.density(others).value - self.density(modes).value
        return (relative > -7) & (relative - log_q > 3)
