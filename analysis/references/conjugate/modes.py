"""Look for a mode that the chains never visited. Conditional distributions hold within any one
mode.

From starts that are thrown far from the draws, each block moves in turn to the centre of its
distribution given the rest. A mode's mass is about its density times the volumes of those
distributions.
"""

from collections.abc import Sequence

import numpy as np

from conjugauge.analysis.references.conjugate.confirm import ConjugateBlock, steps_to
from conjugauge.analysis.references.density import BlockDensity, Conditional, Point
from conjugauge.models.core.arrays import Array, Values

VISITED_STARTS = 4
THROWS = np.geomspace(5, 300, 10)
"""In conditional SDs, each taken in a random direction and in its opposite."""
MOST_SWEEPS = 30
SETTLED = 0.01
"""In SDs of the draws: the largest move of a sweep that has arrived."""
LEAST_MASS = 0.05
"""Beside that of the mode that was visited."""


def missed_mode(blocks: Sequence[ConjugateBlock], draws: Values) -> tuple[str, int, float] | None:
    """The variable, element and value that set such a mode apart. Draws are (draw, ...)."""
    joint = BlockDensity(blocks[0].density.model, [name for own in blocks for name in own.names])
    drawn = joint.pack(dict(draws))
    low, high, sd = drawn.min(0), drawn.max(0), np.maximum(drawn.std(0), 1e-300)
    chosen = np.linspace(0, len(drawn) - 1, VISITED_STARTS).astype(int)
    # Variables with no distribution of their own stay where the last draw has them.
    point = {name: values[-1:] for name, values in draws.items()}
    point |= joint.unpack(np.vstack([drawn[chosen], _thrown(blocks, point, joint)]))
    for _ in range(MOST_SWEEPS):
        before, volume = joint.pack(point), _sweep(blocks, point)
        moving = (abs(joint.pack(point) - before) > SETTLED * sd).any(1)
        if not moving.any():
            break
    ends = joint.pack(point)
    mass = np.nan_to_num(joint.evaluate(point, None)[:, 0] + volume, nan=-np.inf, neginf=-np.inf)
    beyond = np.maximum(low - ends, ends - high) / sd
    apart = (abs(ends[:, None] - ends[:VISITED_STARTS]) > sd).any(2).all(1)
    heavy = np.isfinite(mass) & (mass >= mass[:VISITED_STARTS].max() + np.log(LEAST_MASS))
    found = np.flatnonzero(heavy & apart & ~moving & (beyond > 0).any(1))
    if not len(found):
        return None
    best = found[mass[found].argmax()]
    distances = joint.split(beyond[best])
    name = max(distances, key=lambda name: distances[name].max())
    element = int(distances[name].argmax())
    return name, element, float(joint.split(ends[best])[name][element])


def _thrown(blocks: Sequence[ConjugateBlock], point: Point, joint: BlockDensity) -> Array:
    rng = np.random.default_rng(0)
    starts: Point = {}
    for block in blocks:
        distribution = block.solve(Conditional(block.density, point))
        starts |= block.density.unpack(
            distribution.probe(steps_to(THROWS, block.density.size, rng))[:, 0]
        )
    return joint.pack(starts)


def _sweep(blocks: Sequence[ConjugateBlock], point: Point) -> Array:
    """Move `point` in place. Returns the sum of the distributions' log volumes."""
    volumes = []
    for block in blocks:
        distribution = block.solve(Conditional(block.density, point))
        [centre] = distribution.probe(np.zeros((1, 1, block.density.size)))
        point |= block.density.unpack(centre)
        volumes.append(np.where(distribution.proper, distribution.log_volume, np.nan))
    return np.sum(np.broadcast_arrays(*volumes), axis=0)
