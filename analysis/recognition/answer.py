"""Recognised laws as pivots: the form in which the check takes any exact answer."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy import stats

from conjugauge.analysis.recognition.confirm import Block, Solver, matches, steps_to
from conjugauge.analysis.recognition.density import Conditional, take
from conjugauge.analysis.recognition.graph import Program
from conjugauge.analysis.recognition.joint import ScaledNormal
from conjugauge.analysis.recognition.laws import Beta, Dirichlet, Gamma, Law, Wishart, cholesky
from conjugauge.analysis.recognition.modes import missed_mode
from conjugauge.analysis.recognition.normal import Normal
from conjugauge.models.exact import quantity_names
from conjugauge.models.marginals import student_t
from conjugauge.models.pivots import (
    JOINT,
    ROUNDING_SLACK,
    bartlett_pivots,
    covariance_root,
    later_totals,
    stick_fractions,
)
from conjugauge.models.statistics import diagonal
from conjugauge.models.target import (
    Array,
    Axes,
    Axis,
    OutsideSupport,
    Pivot,
    Values,
    element_labels,
    shape_of,
)

type Variables = Mapping[str, Axes]

PRECISION_ELEMENTS = 2**22
"""The most entries of precision matrices to hold at once."""
BLENDED = 4
"""How many draws' precisions are solved in full, for the others to be blended from."""


@dataclass(frozen=True)
class Fixed:
    """A block that depends on no other variable."""

    block: Block

    def pivots(self, draws: Values, variables: Variables) -> Iterator[Pivot]:
        law, density = self.block.law, self.block.density
        if not isinstance(law, Normal):
            [name] = self.block.names
            yield from _exact_pivots(law, name, draws[name], variables[name])
            return
        alone = law.clusters.width == 1
        means, sds = density.unpack(law.mean), density.unpack(np.sqrt(law.variance))
        for name in self.block.names:
            marginal = stats.norm(means[name][0], sds[name][0])
            pool = JOINT if alone else None
            yield Pivot(name, draws[name], marginal, element_labels(variables[name]), True, pool)
        if not alone:
            [scores] = law.scores(density.pack(dict(draws))[None])
            yield from _score_pivots(self.block, scores, "decorrelated", JOINT, variables)


@dataclass(frozen=True)
class Scaled:
    """A normal-inverse-gamma or normal-Wishart posterior."""

    joint: ScaledNormal

    def pivots(self, draws: Values, variables: Variables) -> Iterator[Pivot]:
        joint, density = self.joint, self.joint.normal.density
        [scale] = joint.scale.names
        yield from _exact_pivots(joint.scale_law, scale, draws[scale], variables[scale])

        scaled = joint.owner >= 0
        shape, rate = (parameter[0, joint.owner] for parameter in joint.scale_law.variance_laws)
        growth = np.where(scaled, rate / shape / joint.reference_variances[joint.owner], 1)
        parameters = [
            density.unpack(parameter)
            for parameter in (
                np.where(scaled, 2 * shape, np.inf),
                joint.reference.mean,
                np.sqrt(joint.reference.variance * growth),
            )
        ]
        for name in joint.normal.names:
            marginal = student_t(*(parameter[name][0] for parameter in parameters))
            yield Pivot(name, draws[name], marginal, element_labels(variables[name]), marginal=True)
        suffix, scale_shape = f"given {scale}", shape_of(variables[scale])
        if isinstance(joint.scale_law, Wishart):
            scale, scale_shape = f"{scale} Bartlett diagonal", scale_shape[:-1]
        for pivot in _score_pivots(joint.normal, self._scores(draws), suffix, JOINT, variables):
            paired = scale_shape in ((), pivot.values.shape[1:])
            yield replace(pivot, scaled_by=scale if paired else None)

    def _scores(self, draws: Values) -> Array:
        joint, clusters = self.joint, self.joint.reference.clusters
        first_owner = joint.owner[clusters.members[:, :1]].repeat(clusters.width, axis=1)
        if isinstance(joint.scale_law, Wishart) or any(
            clusters.scatter(first_owner) != joint.owner
        ):
            return _conditional_scores(joint.normal, draws)
        # Each cluster has one variance, which only rescales its scores.
        variances = joint.scale_law.variances(joint.scale.density.pack(dict(draws)))
        growth = (variances / joint.reference_variances)[:, joint.owner]
        [scores] = joint.reference.scores(joint.normal.density.pack(dict(draws))[None])
        return scores / np.sqrt(np.where(joint.owner >= 0, growth, 1))


@dataclass(frozen=True)
class Given:
    """A block whose law is solved and confirmed anew at each draw of the other variables."""

    block: Block

    def pivots(self, draws: Values, variables: Variables) -> Iterator[Pivot]:
        given = tuple(sorted(self.block.density.given))
        return (replace(pivot, given=given) for pivot in self._pivots(draws, variables))

    def _pivots(self, draws: Values, variables: Variables) -> Iterator[Pivot]:
        block, pool = self.block, ", ".join(self.block.names) + " given the rest"
        if isinstance(block.law, Normal):
            scores = _conditional_scores(block, draws)
            yield from _score_pivots(block, scores, "given the rest", pool, variables)
            return
        density = Conditional(block.density, dict(draws))
        law = block.solve(density)
        [name] = block.names
        holds = _holds(density, law, block.solve)
        for pivot in _independent_pivots(law, name, draws[name], variables[name], holds.shape):
            values = np.where(holds, pivot.values.T, np.nan).T
            yield Pivot(f"{pivot.name} given the rest", values, pivot.law, pivot.labels, pool=pool)


type Part = Fixed | Scaled | Given


@dataclass(frozen=True)
class Answer:
    """What was recognised in a model. It is a `Target`."""

    variables: Variables
    scope: str
    unchecked: Mapping[str, str]
    parts: Sequence[Part]
    bounds: Mapping[str, tuple[Array, Array]]
    """For the variables that are only conditioned on, since no law of theirs rules out a draw."""
    discrete_priors: Mapping[str, Program] = field(default_factory=dict)
    """The bounds of a discrete variable show only in its log density."""
    linked: Sequence[Sequence[Block]] = ()
    """Sets of blocks whose laws depend on each other."""

    def missed_modes(self, draws: Values) -> Iterator[str]:
        """Where each lies. Draws are (chain, draw, ...)."""
        if not self.linked:
            return
        flat = {name: np.concatenate(draws[name], dtype=float) for name in self.variables}
        for blocks in self.linked:
            with np.errstate(all="ignore"):
                found = missed_mode(blocks, flat)
            if found:
                name, element, value = found
                label = quantity_names(name, element_labels(self.variables[name]))[element]
                yield f"{label} = {value:.3g}"

    def pivots(self, draws: Values) -> Iterator[Pivot]:
        numbers = {name: np.asarray(draws[name], dtype=float) for name in self.variables}
        for name, (low, high) in self.bounds.items():
            values = numbers[name]
            slack = ROUNDING_SLACK * np.abs(values)
            with np.errstate(invalid="ignore"):
                outside = (low - values > slack) | (values - high > slack)
            if outside.any():
                raise OutsideSupport(
                    f"{name} has a draw of {values[outside][0]:.6g}, which its prior rules out"
                )
        for name, prior in self.discrete_priors.items():
            if _rules_out(prior, numbers):
                raise OutsideSupport(f"{name} has a draw that its prior rules out")
        for part in self.parts:
            with np.errstate(all="ignore"):
                pivots = list(part.pivots(numbers, self.variables))
            yield from pivots


def _rules_out(prior: Program, draws: dict[str, Array]) -> bool:
    # The prior of an unchecked variable may hold code that cannot be run here.
    with suppress(Exception), np.errstate(all="ignore"):
        chunks = prior.chunks(max(map(len, draws.values())))
        return any(np.isneginf(prior(take(draws, rows))[0]).any() for rows in chunks)
    return False


def _holds(density: Conditional, law: Law, solve: Solver | None) -> Array:
    """Confirm each draw's law at fresh points. They do not depend on the block's own draw, so
    leaving out the draws that fail cannot bias the others."""
    steps = steps_to(np.array([2.0, 30.0]), density.density.size, np.random.default_rng(0))
    probes = law.probe(steps[[0, 3]])
    return matches(density, law, probes, tolerance=1e-6, solve=solve)


def _conditional_scores(block: Block, draws: Values) -> Array:
    assert isinstance(block.law, Normal)
    clusters = block.law.clusters
    everything = Conditional(block.density, dict(draws))
    scores = np.full(everything.x.shape, np.nan)
    known = None
    if clusters.width > BLENDED and len(scores) > 2 * BLENDED:
        spaced = np.linspace(0, len(scores) - 1, BLENDED).astype(int)
        solved = clusters.precision(everything[spaced])[1]
        usable = np.isfinite(solved).all(axis=(1, 2, 3)) & (diagonal(solved) > 0).all(axis=(1, 2))
        known = solved[usable] if usable.any() else None
    pending = np.arange(len(scores))
    step = PRECISION_ELEMENTS // block.law.root.size + 1
    # Most draws pass the quick way. The rest are solved in full, with allowance for rounding.
    for solve, careful in (
        (partial(Normal.solve, clusters=clusters, known=known, polish=0), None),
        (partial(Normal.solve, clusters=clusters), block.solve),
    ):
        failed = [pending[:0]]
        for start in range(0, len(pending), step):
            rows = pending[start : start + step]
            density = everything[rows]
            law = solve(density)
            holds = _holds(density, law, careful)
            scores[rows[holds]] = law.scores(density.x[None])[0, holds]
            failed.append(rows[~holds])
        pending = np.concatenate(failed)
    return scores


def _score_pivots(
    block: Block, scores: Array, suffix: str, pool: str, variables: Variables
) -> Iterator[Pivot]:
    for name, values in block.density.unpack(scores).items():
        labels = element_labels(variables[name])
        yield Pivot(f"{name} {suffix}", values, stats.norm(), labels, pool=pool)


def _exact_pivots(law: Law, name: str, values: Array, axes: Axes) -> Iterator[Pivot]:
    if isinstance(law, Dirichlet):
        alpha = law.alpha.reshape(shape_of(axes))
        shares = stats.beta(alpha, alpha.sum(axis=-1, keepdims=True) - alpha)
        yield Pivot(name, values, shares, element_labels(axes), marginal=True)
    elif isinstance(law, Wishart):
        scale = 2 * diagonal(np.linalg.inv(law.scatter))
        entries = stats.gamma(
            law.dof.reshape(*shape_of(axes[:-2]), 1) / 2, scale=scale.reshape(shape_of(axes[:-1]))
        )
        labels = element_labels(axes[:-1])
        yield Pivot(f"{name} diagonal", diagonal(values), entries, labels, marginal=True)
    for pivot in _independent_pivots(law, name, values, axes, batch=()):
        yield replace(pivot, pool=JOINT)


def _independent_pivots(
    law: Law, name: str, values: Array, axes: Axes, batch: tuple[int, ...]
) -> Iterator[Pivot]:
    """`batch` is the length of the law's draw axis, or empty for a law that has none."""
    shape = (*batch, *shape_of(axes))
    if isinstance(law, Beta):
        frozen = stats.beta(law.a.reshape(shape), law.b.reshape(shape))
        yield Pivot(name, values, frozen, element_labels(axes), marginal=True)
    elif isinstance(law, Gamma):
        scale = law.rate.reshape(shape) ** (-1 / law.power)
        if abs(law.power) == 1:
            family = stats.gamma if law.power == 1 else stats.invgamma
            frozen = family(law.shape.reshape(shape), scale=scale)
        else:
            frozen = stats.gengamma(law.shape.reshape(shape), law.power, scale=scale)
        yield Pivot(name, values, frozen, element_labels(axes), marginal=True)
    elif isinstance(law, Dirichlet):
        alpha = law.alpha.reshape(shape)
        labels = element_labels((*axes[:-1], Axis(axes[-1].name, axes[-1].labels[:-1])))
        sticks = stats.beta(alpha[..., :-1], later_totals(alpha))
        yield Pivot(f"{name} stick", stick_fractions(name, values), sticks, labels)
    else:
        assert isinstance(law, Wishart)
        # scatter = upper @ upper.T, so that the product with the draw's factor is triangular.
        upper = cholesky(law.scatter.reshape(shape)[..., ::-1, ::-1])[..., ::-1, ::-1]
        finite = np.isfinite(values).all(axis=(-2, -1), keepdims=True)
        root = covariance_root(name, np.where(finite, values, np.eye(law.order)))
        factor = np.where(finite, upper.mT @ root, np.nan)
        degrees = law.dof.reshape(*shape[:-2], 1) - np.arange(law.order)
        yield from bartlett_pivots(name, factor, degrees, axes)
