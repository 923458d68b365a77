"""Cut a posterior's fast model into independent blocks.

A block holds only the prior and the statistics. Its starting points are random numbers near 0.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, repeat
from math import ceil, prod
from types import SimpleNamespace
from typing import Any

import numpy as np
import pymc as pm

from conjugauge.analysis.sampling.nuts import nutpie_model
from conjugauge.analysis.sampling.pieces import Piece, joint_model
from conjugauge.models.core.arrays import Array, laid_out
from conjugauge.models.core.closed_form import ClosedForm
from conjugauge.models.core.factor import Factor
from conjugauge.models.numerics.threads import in_threads

# NUTS needs more steps for each draw as a model grows, and nutpie holds its whole warm-up.
BLOCK_WIDTH = 256
VALUES_PER_BATCH = 2**17


@dataclass(frozen=True)
class Block:
    pieces: Sequence[Piece]
    is_cut: bool = False
    """It is a stretch of a long vector."""

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {
            f"piece{number}_{name}": shape
            for number, piece in enumerate(self.pieces)
            for name, shape in piece.shapes.items()
        }

    @property
    def discrete(self) -> bool:
        return self.pieces[0].family.discrete

    @property
    def long_tail(self) -> bool:
        return any(piece.family.has_long_tail(piece.inputs) for piece in self.pieces)

    def model(self) -> pm.Model:
        return joint_model(self.pieces)

    def compiled(self) -> Any:
        size = sum(map(prod, self.shapes.values()))
        return nutpie_model(
            [piece.compiled() for piece in self.pieces],
            lambda seed: np.random.default_rng(seed).uniform(-1, 1, size),
        )

    def split(self, points: Array) -> dict[str, Array]:
        """From coordinates that lie end to end along the last axis."""
        return {
            name: points[..., own.start : own.stop].reshape(*points.shape[:-1], *self.shapes[name])
            for name, own in laid_out(self.shapes).items()
        }

    def random_points(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        first = self.pieces[0]
        return {
            name: rng.integers(first.family.choices(first.inputs), size=(count, *shape))
            if self.discrete
            else rng.uniform(-0.2, 0.2, (count, *shape))
            for name, shape in self.shapes.items()
        }

    def log_density(self, points: Mapping[str, Array]) -> Array:
        densities = [
            piece.log_density(_of_piece(points, number)) for number, piece in enumerate(self.pieces)
        ]
        return np.sum(densities, axis=0)


def _of_piece(values: Mapping[str, Array], number: int) -> list[Array]:
    return [x for name, x in values.items() if name.startswith(f"piece{number}_")]


@dataclass(frozen=True)
class Plan:
    """Blocks, and the way from their coordinates back to the posterior's variables."""

    members: Sequence[Sequence[Factor]]
    """The factors behind each piece. Like elements of several factors share one vector."""
    blocks: Sequence[Block]
    pieces_of_block: Sequence[Sequence[int]]

    @classmethod
    def of(cls, posterior: ClosedForm, width: float = BLOCK_WIDTH) -> "Plan":
        """Long vectors of independent elements are cut into blocks of at most `width`."""
        kinds: dict[Any, list[Factor]] = {}
        for factor in posterior.factors:
            form = tuple(value for value in factor.inputs.values() if isinstance(value, bool))
            key = (factor.prior.sampled_as(), form) if factor.prior.elementwise else factor
            kinds.setdefault(key, []).append(factor)
        members = list(kinds.values())
        pieces = [_piece(factors) for factors in members]
        long = [i for i, piece in enumerate(pieces) if _length(piece) > width]
        short = [i for i in range(len(pieces)) if i not in long]
        blocks = [(Block([pieces[i] for i in short]), short)] if short else []
        blocks += [(block, [i]) for i in long for block in _cut(pieces[i], width)]
        return cls(members, *zip(*blocks, strict=True))

    def gather(self, by_block: Iterator[Mapping[str, Array]]) -> dict[Factor, list[Array]]:
        """The coordinates of each factor, as (draw, ...), filled in as the blocks arrive."""
        free: dict[Factor, list[Array]] = {}
        filled = [0] * len(self.members)
        for numbers, values in zip(self.pieces_of_block, by_block, strict=True):
            for place, number in enumerate(numbers):
                own, factors = _of_piece(values, place), self.members[number]
                if factors[0].prior.elementwise:
                    _deal(own, filled[number], factors, free)
                    filled[number] += own[0].shape[1]
                else:
                    free[factors[0]] = [x.copy() for x in own]
        return free

    @staticmethod
    def log_jacobians(free: Mapping[Factor, list[Array]]) -> Iterator[Array]:
        return (f.prior.log_jacobian(own, SimpleNamespace(**f.inputs)) for f, own in free.items())

    @staticmethod
    def constrain(free: dict[Factor, list[Array]]) -> dict[str, Array]:
        """This uses `free` up, since there may be no room for both."""
        values: dict[str, Array] = {}
        for factor in list(free):
            values |= factor.named(_constrained(factor, free.pop(factor)))
        return values


def _deal(
    parts: Sequence[Array], start: int, factors: Sequence[Factor], free: dict[Factor, list[Array]]
) -> None:
    """Share out a stretch, from `start` on, of vectors that hold the factors end to end."""
    draws, width = parts[0].shape
    for factor in factors:
        shape = _batch_shape(factor)
        if factor not in free:
            free[factor] = [np.empty((draws, *shape)) for _ in parts]
        first, last = max(start, 0), min(start + width, prod(shape))
        for whole, part in zip(free[factor], parts, strict=True) if first < last else ():
            whole.reshape(draws, -1)[:, first:last] = part[:, first - start : last - start]
        start -= prod(shape)


def _constrained(factor: Factor, free: Sequence[Array]) -> dict[str, Array]:
    given, draws = SimpleNamespace(**factor.inputs), len(free[0])
    step = max(VALUES_PER_BATCH // max(free[0][0].size, 1), 1)
    first = factor.prior.constrain([x[:1] for x in free], given, np)
    # A variable takes the place of a coordinate of its shape.
    values = {
        name: spare
        if spare is not None and spare.shape[1:] == x.shape[1:] and spare.dtype == float
        else np.empty((draws, *x.shape[1:]))
        for (name, x), spare in zip(first.items(), chain(free, repeat(None)), strict=False)
    }

    def fill(start: int) -> None:
        batch = slice(start, start + step)
        for name, x in factor.prior.constrain([x[batch].copy() for x in free], given, np).items():
            values[name][batch] = x

    in_threads(fill, range(0, draws, step))
    return values


def _batch_shape(factor: Factor) -> tuple[int, ...]:
    return np.broadcast_shapes(*map(np.shape, factor.inputs.values()))


def _piece(factors: Sequence[Factor]) -> Piece:
    first = factors[0]
    if not first.prior.elementwise:
        return Piece(type(first.prior), first.inputs)
    inputs = dict(first.inputs)
    for name, value in first.inputs.items():
        if not isinstance(value, bool):
            parts = [np.broadcast_to(f.inputs[name], _batch_shape(f)).ravel() for f in factors]
            inputs[name] = np.concatenate(parts)
    return Piece(first.prior.sampled_as(), inputs)


def _length(piece: Piece) -> int:
    return len(next(iter(piece.inputs.values()))) if piece.family.elementwise else 0


def _cut(piece: Piece, width: float) -> Iterator[Block]:
    length = _length(piece)
    for chosen in np.array_split(np.arange(length), ceil(length / width)):
        inputs = {k: v if isinstance(v, bool) else v[chosen] for k, v in piece.inputs.items()}
        yield Block([Piece(piece.family, inputs)], is_cut=True)
