"""Cut a posterior's fast model into independent blocks that reuse compiled code.

A block holds only the prior and the statistics. Its starting points are random numbers near 0.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import accumulate
from math import prod
from types import SimpleNamespace
from typing import Any

import numpy as np
import pymc as pm

from conjugauge.analysis.sampling.samplers import repeatable
from conjugauge.models.core.arrays import Array
from conjugauge.models.core.closed_form import ClosedForm
from conjugauge.models.core.factor import Factor
from conjugauge.models.core.family import Family
from conjugauge.models.core.scope import Scope

# NUTS needs more steps for each draw as a model grows, and nutpie holds its whole warm-up.
BLOCK_WIDTH = 256
VALUES_PER_BATCH = 2**19

type Signature = tuple[tuple[type[Family], tuple[tuple[str, Any], ...]], ...]


@dataclass(frozen=True)
class Piece:
    """The inputs of one family's fast model."""

    family: type[Family]
    inputs: Mapping[str, Any]


class BlockModel:
    """The PyMC model that serves all blocks of one shape.

    Its inputs are slices of one vector, since nutpie takes half a second to compile each `pm.Data`.
    """

    def __init__(self, signature: Signature) -> None:
        sizes = [prod(v) for _, shapes in signature for _, v in shapes if not isinstance(v, bool)]
        # With no parent, or it would add its variables to a model that the user has open.
        with pm.Model(check_bounds=False, model=None) as self.model:
            packed = pm.Data("inputs", np.ones(sum(sizes)), shape=(sum(sizes),))
            slices = (
                packed[end - n : end] for n, end in zip(sizes, accumulate(sizes), strict=True)
            )
            for number, (family, shapes) in enumerate(signature):
                given = {
                    k: v if isinstance(v, bool) else next(slices).reshape(v) for k, v in shapes
                }
                family.declare(Scope(f"piece{number}_", f"piece{number}"), SimpleNamespace(**given))

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        pairs = zip(self.model.value_vars, self.model.free_RVs, strict=True)
        return {value.name: variable.type.shape for value, variable in pairs}

    @cached_property
    def compiled(self) -> Any:
        import nutpie

        with repeatable():
            compiled = nutpie.compile_pymc_model(self.model, var_names=[], jitter_rvs=set())

        def start(seed: int) -> Array:
            return np.random.default_rng(seed).uniform(-1, 1, compiled.n_dim)

        return replace(compiled, initial_point_func=start)

    @cached_property
    def log_density(self) -> Any:
        return self.model.compile_logp(mode="FAST_COMPILE")


_program = lru_cache(maxsize=32)(BlockModel)


@dataclass(frozen=True)
class Block:
    pieces: Sequence[Piece]
    used: int | None = None
    """The last block of a long vector is filled up with repeats, which are dropped again."""

    @cached_property
    def program(self) -> BlockModel:
        signature = tuple(
            (
                piece.family,
                tuple(
                    (k, v if isinstance(v, bool) else np.shape(v)) for k, v in piece.inputs.items()
                ),
            )
            for piece in self.pieces
        )
        return _program(signature)

    @property
    def data(self) -> dict[str, Array]:
        values = (value for piece in self.pieces for value in piece.inputs.values())
        return {"inputs": np.concatenate([np.ravel(x) for x in values if not isinstance(x, bool)])}

    @property
    def discrete(self) -> bool:
        return self.pieces[0].family.discrete

    @property
    def long_tail(self) -> bool:
        return any(piece.family.has_long_tail(piece.inputs) for piece in self.pieces)

    def model(self) -> pm.Model:
        pm.set_data(self.data, model=self.program.model)
        return self.program.model

    def compiled(self) -> Any:
        return self.program.compiled.with_data(**self.data)

    def random_points(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        points: dict[str, Array] = {}
        for name, shape in self.program.shapes.items():
            if self.discrete:
                choices = self.pieces[0].family.choices(self.pieces[0].inputs)
                points[name] = rng.integers(choices, size=(count, *shape))
            else:
                points[name] = rng.uniform(-0.2, 0.2, (count, *shape))
                if self.used is not None:
                    points[name][:, self.used :] = 0
        return points

    def log_density(self, points: Mapping[str, Array]) -> Array:
        self.model()
        each = (
            dict(zip(points, point, strict=True)) for point in zip(*points.values(), strict=True)
        )
        return np.array([self.program.log_density(point) for point in each])


@dataclass(frozen=True)
class Plan:
    """Blocks, and the way from their coordinates back to the posterior's variables."""

    members: Sequence[Sequence[Factor]]
    """The factors behind each piece. Like elements of several factors share one vector."""
    blocks: Sequence[Block]
    pieces_of_block: Sequence[Sequence[int]]

    @classmethod
    def of(cls, posterior: ClosedForm) -> "Plan":
        kinds: dict[Any, list[Factor]] = {}
        for factor in posterior.factors:
            form = tuple(value for value in factor.inputs.values() if isinstance(value, bool))
            key = (factor.prior.sampled_as(), form) if factor.prior.elementwise else factor
            kinds.setdefault(key, []).append(factor)
        members = list(kinds.values())
        pieces = [_piece(factors) for factors in members]
        long = [i for i, piece in enumerate(pieces) if _length(piece) > BLOCK_WIDTH]
        short = [i for i in range(len(pieces)) if i not in long]
        blocks = [(Block([pieces[i] for i in short]), short)] if short else []
        blocks += [(block, [i]) for i in long for block in _cut(pieces[i])]
        return cls(members, *zip(*blocks, strict=True))

    def gather(self, by_block: Iterator[Mapping[str, Array]]) -> list[list[Array]]:
        """The coordinates of each piece, as (draw, ...), filled in as the blocks arrive."""
        free: list[list[Array]] = [[] for _ in self.members]
        filled = [0] * len(free)
        for block, numbers, values in zip(self.blocks, self.pieces_of_block, by_block, strict=True):
            for place, number in enumerate(numbers):
                own = [x for name, x in values.items() if name.startswith(f"piece{place}_")]
                if block.used is None:
                    free[number] = own
                    continue
                length = sum(prod(_batch_shape(factor)) for factor in self.members[number])
                free[number] = free[number] or [np.empty((len(x), length)) for x in own]
                columns = slice(filled[number], filled[number] + block.used)
                for which, part in enumerate(own):
                    free[number][which][:, columns] = part[:, : block.used]
                filled[number] += block.used
        return free

    def _by_factor(self, free: list[list[Array]]) -> Iterator[tuple[Factor, list[Array], Any]]:
        for factors, coordinates in zip(self.members, free, strict=True):
            start = 0
            for factor in factors:
                own = coordinates
                if factor.prior.elementwise:
                    shape = _batch_shape(factor)
                    own = [x[:, start : start + prod(shape)].reshape(len(x), *shape) for x in own]
                    start += prod(shape)
                yield factor, own, SimpleNamespace(**factor.inputs)

    def log_jacobians(self, free: list[list[Array]]) -> Iterator[Array]:
        return (
            factor.prior.log_jacobian(own, given) for factor, own, given in self._by_factor(free)
        )

    def constrain(self, free: list[list[Array]]) -> dict[str, Array]:
        values: dict[str, Array] = {}
        for factor, own, given in self._by_factor(free):
            draws, step = len(own[0]), max(VALUES_PER_BATCH // own[0][0].size, 1)
            for start in range(0, draws, step):
                batch = slice(start, start + step)
                part = factor.prior.constrain([x[batch] for x in own], given, np)
                for name, array in factor.named(part).items():
                    if start == 0:
                        values[name] = np.empty((draws, *array.shape[1:]))
                    values[name][batch] = array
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


def _cut(piece: Piece) -> Iterator[Block]:
    length = _length(piece)
    for start in range(0, length, BLOCK_WIDTH):
        chosen = np.arange(start, start + BLOCK_WIDTH) % length
        inputs = {k: v if isinstance(v, bool) else v[chosen] for k, v in piece.inputs.items()}
        yield Block([Piece(piece.family, inputs)], min(BLOCK_WIDTH, length - start))
