"""Recognised distributions as pivots: the form in which the check takes any reference."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import stats

from conjugauge.analysis.references.conjugate.confirm import (
    ConjugateBlock,
    Solver,
    matches,
    steps_to,
)
from conjugauge.analysis.references.conjugate.distributions import (
    Beta,
    Dirichlet,
    Distribution,
    Gamma,
    Wishart,
    cholesky,
)
from conjugauge.analysis.references.conjugate.joint import ScaledNormal
from conjugauge.analysis.references.conjugate.normal import Normal
from conjugauge.analysis.references.graph import Point
from conjugauge.analysis.references.terms import Conditional
from conjugauge.models.core.arrays import Array, Values, diagonal
from conjugauge.models.core.axes import Axes, element_labels, shape_of
from conjugauge.models.core.pivots import (
    JOINT,
    bartlett_pivots,
    covariance_root,
    diagonal_pivot,
    share_marginals,
    stick_pivot,
)
from conjugauge.models.core.reference import Pivot
from conjugauge.models.numerics.marginals import student_t

type Variables = Mapping[str, Axes]

PRECISION_ELEMENTS = 2**22
"""The most entries of precision matrices to hold at once."""
BLENDED = 4
"""How many draws' precisions are solved in full, for the others to be blended from."""


@dataclass(frozen=True)
class Fixed:
    """A block that depends on no other variable."""

    block: ConjugateBlock

    def random(self, rng: np.random.Generator, draws: int) -> dict[str, Array]:
        return self.block.density.unpack(self.block.distribution.random(rng, draws)[:, 0])

    def centre(self) -> tuple[Point, float]:
        """A point, with its log density."""
        return _centre(self.block, self.block.distribution)

    def pivots(self, draws: Values, variables: Variables) -> Iterator[Pivot]:
        distribution, density = self.block.distribution, self.block.density
        if not isinstance(distribution, Normal):
            [name] = self.block.names
            yield from _exact_pivots(distribution, name, draws[name], variables[name])
            return
        alone = distribution.clusters.width == 1
        means, sds = (
            density.unpack(distribution.mean),
            density.unpack(np.sqrt(distribution.variance)),
        )
        for name in self.block.names:
            marginal = stats.norm(means[name][0], sds[name][0])
            pool = JOINT if alone else None
            yield Pivot(name, draws[name], marginal, element_labels(variables[name]), True, pool)
        if not alone:
            [scores] = distribution.scores(density.pack(dict(draws))[None])
            yield from _score_pivots(self.block, scores, "decorrelated", JOINT, variables)


@dataclass(frozen=True)
class Scaled:
    """A normal-inverse-gamma or normal-Wishart posterior."""

    joint: ScaledNormal

    def random(self, rng: np.random.Generator, draws: int) -> dict[str, Array]:
        joint, normal = self.joint, self.joint.normal
        scale = joint.scale_distribution.random(rng, draws)[:, 0]
        values = joint.scale.density.unpack(scale)
        if self._only_rescales:
            noise = joint.unit_normal.random(rng, draws)[:, 0] - joint.unit_normal.mean
            return values | normal.density.unpack(
                joint.unit_normal.mean + noise * self._growth(scale)
            )
        given = Conditional(
            normal.density, normal.density.unpack(joint.unit_normal.mean.repeat(draws, 0)) | values
        )
        step = PRECISION_ELEMENTS // joint.unit_normal.root.size + 1
        parts = [normal.solve(given[i : i + step]).random(rng, 1)[0] for i in range(0, draws, step)]
        return values | normal.density.unpack(np.vstack(parts))

    def centre(self) -> tuple[Point, float]:
        normal = self.joint.normal
        scale, marginal = _centre(self.joint.scale, self.joint.scale_distribution)
        mean, given = _centre(
            normal, normal.solve(Conditional(normal.density, normal.start.point | scale))
        )
        return scale | mean, marginal + given

    def pivots(self, draws: Values, variables: Variables) -> Iterator[Pivot]:
        joint, density = self.joint, self.joint.normal.density
        [scale] = joint.scale.names
        yield from _exact_pivots(joint.scale_distribution, scale, draws[scale], variables[scale])

        scaled = joint.owner >= 0
        shape, rate = (
            parameter[0, joint.owner]
            for parameter in joint.scale_distribution.variance_distributions
        )
        growth = np.where(scaled, rate / shape / joint.unit_variances[joint.owner], 1)
        parameters = [
            density.unpack(parameter)
            for parameter in (
                np.where(scaled, 2 * shape, np.inf),
                joint.unit_normal.mean,
                np.sqrt(joint.unit_normal.variance * growth),
            )
        ]
        for name in joint.normal.names:
            marginal = student_t(*(parameter[name][0] for parameter in parameters))
            yield Pivot(name, draws[name], marginal, element_labels(variables[name]), marginal=True)
        suffix, scale_shape = f"given {scale}", shape_of(variables[scale])
        if isinstance(joint.scale_distribution, Wishart):
            scale, scale_shape = f"{scale} Bartlett diagonal", scale_shape[:-1]
        for pivot in _score_pivots(joint.normal, self._scores(draws), suffix, JOINT, variables):
            paired = scale_shape in ((), pivot.values.shape[1:])
            yield replace(pivot, scaled_by=scale if paired else None)

    @property
    def _only_rescales(self) -> bool:
        """Each cluster of normal elements has one variance."""
        joint, clusters = self.joint, self.joint.unit_normal.clusters
        first_owner = joint.owner[clusters.members[:, :1]].repeat(clusters.width, axis=1)
        return isinstance(joint.scale_distribution, Gamma) and all(
            clusters.scatter(first_owner) == joint.owner
        )

    def _growth(self, scale: Array) -> Array:
        """Each normal element's SD at these scales, over that of `joint.unit_normal`."""
        joint = self.joint
        growth = (joint.scale_distribution.variances(scale) / joint.unit_variances)[:, joint.owner]
        return np.sqrt(np.where(joint.owner >= 0, growth, 1))

    def _scores(self, draws: Values) -> Array:
        joint = self.joint
        if not self._only_rescales:
            return _conditional_scores(joint.normal, draws)
        [scores] = joint.unit_normal.scores(joint.normal.density.pack(dict(draws))[None])
        return scores / self._growth(joint.scale.density.pack(dict(draws)))


def _centre(block: ConjugateBlock, distribution: Distribution) -> tuple[Point, float]:
    point = distribution.probe(np.zeros((1, 1, block.density.size)))
    return block.density.unpack(point[0]), (
        distribution.kernel(point) - distribution.log_normaliser
    ).item()


@dataclass(frozen=True)
class Given:
    """A block that is solved and confirmed anew at each draw of the other variables."""

    block: ConjugateBlock

    def pivots(self, draws: Values, variables: Variables) -> Iterator[Pivot]:
        given = tuple(sorted(self.block.density.given))
        return (replace(pivot, given=given) for pivot in self._pivots(draws, variables))

    def _pivots(self, draws: Values, variables: Variables) -> Iterator[Pivot]:
        block, pool = self.block, ", ".join(self.block.names) + " given the rest"
        if isinstance(block.distribution, Normal):
            scores = _conditional_scores(block, draws)
            yield from _score_pivots(block, scores, "given the rest", pool, variables)
            return
        density = Conditional(block.density, dict(draws))
        distribution = block.solve(density)
        [name] = block.names
        holds = _holds(density, distribution, block.solve)
        for pivot in _independent_pivots(
            distribution, name, draws[name], variables[name], holds.shape
        ):
            values = np.where(holds, pivot.values.T, np.nan).T
            yield Pivot(
                f"{pivot.name} given the rest", values, pivot.distribution, pivot.labels, pool=pool
            )


type Recognised = Fixed | Scaled | Given


def _holds(density: Conditional, distribution: Distribution, solve: Solver | None) -> Array:
    """Confirm each draw's distribution at fresh points. They do not depend on the block's own draw,
    so leaving out the draws that fail cannot bias the others.
    """
    steps = steps_to(np.array([2.0, 30.0]), density.density.size, np.random.default_rng(0))
    probes = distribution.probe(steps[[0, 3]])
    return matches(density, distribution, probes, tolerance=1e-6, solve=solve)


def _conditional_scores(block: ConjugateBlock, draws: Values) -> Array:
    assert isinstance(block.distribution, Normal)
    clusters = block.distribution.clusters
    everything = Conditional(block.density, dict(draws))
    scores = np.full(everything.x.shape, np.nan)
    known = None
    if clusters.width > BLENDED and len(scores) > 2 * BLENDED:
        spaced = np.linspace(0, len(scores) - 1, BLENDED).astype(int)
        solved = clusters.precision(everything[spaced])[1]
        usable = np.isfinite(solved).all(axis=(1, 2, 3)) & (diagonal(solved) > 0).all(axis=(1, 2))
        known = solved[usable] if usable.any() else None
    pending = np.arange(len(scores))
    step = PRECISION_ELEMENTS // block.distribution.root.size + 1
    # Most draws pass the quick way. The rest are solved in full, with allowance for rounding.
    for solve, careful in (
        (partial(Normal.solve, clusters=clusters, known=known, polish=0), None),
        (partial(Normal.solve, clusters=clusters), block.solve),
    ):
        failed = [pending[:0]]
        for start in range(0, len(pending), step):
            rows = pending[start : start + step]
            density = everything[rows]
            distribution = solve(density)
            holds = _holds(density, distribution, careful)
            scores[rows[holds]] = distribution.scores(density.x[None])[0, holds]
            failed.append(rows[~holds])
        pending = np.concatenate(failed)
    return scores


def _score_pivots(
    block: ConjugateBlock, scores: Array, suffix: str, pool: str, variables: Variables
) -> Iterator[Pivot]:
    for name, values in block.density.unpack(scores).items():
        labels = element_labels(variables[name])
        yield Pivot(f"{name} {suffix}", values, stats.norm(), labels, pool=pool)


def _exact_pivots(
    distribution: Distribution, name: str, values: Array, axes: Axes
) -> Iterator[Pivot]:
    if isinstance(distribution, Dirichlet):
        alpha = distribution.alpha.reshape(shape_of(axes))
        shares = share_marginals(alpha, alpha.sum(axis=-1, keepdims=True))
        yield Pivot(name, values, shares, element_labels(axes), marginal=True)
    elif isinstance(distribution, Wishart):
        scale = 2 * diagonal(np.linalg.inv(distribution.scatter))
        entries = stats.gamma(
            distribution.dof.reshape(*shape_of(axes[:-2]), 1) / 2,
            scale=scale.reshape(shape_of(axes[:-1])),
        )
        yield diagonal_pivot(name, values, entries, axes)
    for pivot in _independent_pivots(distribution, name, values, axes, batch=()):
        yield replace(pivot, pool=JOINT)


def _independent_pivots(
    distribution: Distribution, name: str, values: Array, axes: Axes, batch: tuple[int, ...]
) -> Iterator[Pivot]:
    """`batch` is the length of the distribution's draw axis, or empty if it has none."""
    shape = (*batch, *shape_of(axes))
    if isinstance(distribution, Beta):
        frozen = stats.beta(distribution.a.reshape(shape), distribution.b.reshape(shape))
        yield Pivot(name, values, frozen, element_labels(axes), marginal=True)
    elif isinstance(distribution, Gamma):
        scale = distribution.rate.reshape(shape) ** (-1 / distribution.power)
        if abs(distribution.power) == 1:
            family = stats.gamma if distribution.power == 1 else stats.invgamma
            frozen = family(distribution.shape.reshape(shape), scale=scale)
        else:
            frozen = stats.gengamma(
                distribution.shape.reshape(shape), distribution.power, scale=scale
            )
        yield Pivot(name, values, frozen, element_labels(axes), marginal=True)
    elif isinstance(distribution, Dirichlet):
        yield stick_pivot(name, values, distribution.alpha.reshape(shape), axes)
    else:
        assert isinstance(distribution, Wishart)
        # scatter = upper @ upper.T, so that the product with the draw's factor is triangular.
        upper = cholesky(distribution.scatter.reshape(shape)[..., ::-1, ::-1])[..., ::-1, ::-1]
        finite = np.isfinite(values).all(axis=(-2, -1), keepdims=True)
        root = covariance_root(name, np.where(finite, values, np.eye(distribution.order)))
        factor = np.where(finite, upper.mT @ root, np.nan)
        degrees = distribution.dof.reshape(*shape[:-2], 1) - np.arange(distribution.order)
        yield from bartlett_pivots(name, factor, degrees, axes)


def pivots_of(parts: Sequence[Recognised], draws: Values, variables: Variables) -> Iterator[Pivot]:
    numbers = {name: np.asarray(draws[name], dtype=float) for name in variables}
    for part in parts:
        with np.errstate(all="ignore"):
            pivots = list(part.pivots(numbers, variables))
        yield from pivots
