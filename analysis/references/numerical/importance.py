"""Adapt the proposal, draw weighted points from it, and certify them."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import ndtr, softmax

from conjugauge.analysis.references.compiled import LogDensity, NoReference
from conjugauge.analysis.references.numerical.climbing import Mode
from conjugauge.analysis.references.numerical.inner import Inner
from conjugauge.analysis.references.numerical.mixture import Mixture
from conjugauge.models.core.arrays import Array

TARGET_ESS = 16_000
# Past this many evaluations of the density, a smaller sample will do.
USUAL_EVALUATIONS = 200_000
SMALL_TARGET_ESS = 2_000
LEAST_ESS = 1_000
MOST_PARETO_K = 0.7
# The share of the mass that may lie, by the earlier rounds, where the last points never went.
MOST_UNCOVERED = 0.002
HALVES_LEVEL = 1e-4
MOST_VALUES = 12_000_000
MOST_ROUNDS = 14
MOST_TRIES = 3
GOOD_EFFICIENCY = 0.65
MOST_ADDED_COMPONENTS = 12
MOST_ANCHORS = 128
# For each outer dimension.
FITTED_POINTS = 1_500
# Fitting this many points to one component counts as an evaluation, so that the budget bounds it.
FITS_PER_EVALUATION = 10


@dataclass(frozen=True)
class Points:
    points: Array
    log_target: Array
    """An unbiased estimate of p(outer part, data), in the log."""
    log_weights: Array
    log_density: Array
    constrained: Array

    @classmethod
    def joined(cls, parts: Sequence["Points"]) -> "Points":
        return cls(*map(np.concatenate, zip(*(vars(own).values() for own in parts), strict=True)))


def _or_nothing(log_weights: Array) -> Array:
    return np.where(np.isfinite(log_weights), log_weights, -np.inf)


def effective_size(log_weights: Array) -> float:
    if not np.isfinite(log_weights).any():
        return 0.0
    return float(1 / np.sum(softmax(log_weights) ** 2))


@dataclass(frozen=True)
class Certificate:
    """What the weights say of themselves."""

    points: int
    effective_size: float
    pareto_k: float
    evaluations: int
    modes: int
    inner: str


class Pool:
    """The outer points of all rounds, weighted as one sample from all their proposals."""

    def __init__(self, size: int) -> None:
        self.proposals: list[tuple[Mixture, int]] = []
        self.outer, self.log_target, self._log_sum = np.zeros((0, size)), np.zeros(0), np.zeros(0)

    def add(self, mixture: Mixture, outer: Array, log_target: Array) -> None:
        self.proposals.append((mixture, len(outer)))
        outer, log_target = outer[np.isfinite(log_target)], log_target[np.isfinite(log_target)]
        old = np.logaddexp(
            self._log_sum, np.log(self.proposals[-1][1]) + mixture.log_density(self.outer)
        )
        new = np.logaddexp.reduce(
            [np.log(count) + own.log_density(outer) for own, count in self.proposals]
        )
        self.outer, self._log_sum = np.vstack([self.outer, outer]), np.append(old, new)
        self.log_target = np.append(self.log_target, log_target)

    @property
    def log_weights(self) -> Array:
        return _or_nothing(self.log_target - self._log_sum)


class Sampler:
    """One split of the variables, with a proposal that improves round by round."""

    def __init__(self, inner: Inner, modes: Sequence[Mode], rng: np.random.Generator) -> None:
        self.inner, self.modes, self.rng = inner, list(modes), rng
        centres = np.array([mode.point[inner.outer] for mode in modes])
        shares = softmax([mode.log_mass for mode in modes])
        self.mixture = Mixture(shares, centres, np.array([mode.basis for mode in modes]))
        self.anchors = np.array([mode.point for mode in modes])
        """Points whose inner parts start the search for the mode of nearby points."""
        self.pool = Pool(len(inner.outer))

    def lifted(self, outer: Array) -> Array:
        """Whole points, each with the inner part of its nearest anchor."""
        inner, nearest = self.inner, np.zeros(len(outer), int)
        if len(inner.places) and len(self.anchors) > 1 and len(inner.outer):
            own, anchors = (
                self.mixture.scores(0, x) for x in (outer, self.anchors[:, inner.outer])
            )
            nearest = ((anchors**2).sum(1) - 2 * own @ anchors.T).argmin(1)
        return inner.with_outer(self.anchors[nearest], outer)

    def draw(self, count: int) -> Points:
        outer, parts = self.mixture.draw(count, self.rng), []
        for chunk in self.inner.density.chunks(count):
            points, log_q = self.inner.propose(self.lifted(outer[chunk]), self.rng)
            found = self.inner.density(points)
            target = _or_nothing(found.value - log_q)
            weights = _or_nothing(target - self.mixture.log_density(outer[chunk]))
            parts.append(Points(points, target, weights, found.value, found.constrained.copy()))
        sample = Points.joined(parts)
        # The reserve reaches places where the density is only rounding error, and may seem huge.
        for rows in np.array_split(np.argsort(-sample.log_weights), max(count // 8, 1)):
            rows = rows[np.isfinite(sample.log_weights[rows])]
            if not len(rows) or (stable := self.inner.density.is_stable(sample.points[rows])).all():
                break
            sample.log_weights[rows[~stable]] = sample.log_target[rows[~stable]] = -np.inf
        return sample

    def certified(self) -> tuple[Points, Certificate]:
        for attempt in range(1, MOST_TRIES + 1):
            efficiency, cost = self.adapt()
            sample = self._final(efficiency, cost)
            try:
                return sample, self._certificate(sample)
            except NoReference:
                if attempt == MOST_TRIES or len(self.inner.outer) == 0:
                    raise
                self.learn_from(sample.points[:, self.inner.outer], sample.log_target, grow=2)
        raise AssertionError

    def adapt(self) -> tuple[float, float]:
        """Returns the share of points that are effective, and the evaluations that each costs."""
        density, size = self.inner.density, len(self.inner.outer)
        wanted = max(
            2048 if not len(self.inner.places) else 256,
            40 * size,
            3 * size**2,
            40 * len(self.modes),
        )
        count, efficiencies = int(2 ** np.ceil(np.log2(wanted))), []
        for number in range(MOST_ROUNDS if size else 1):
            spent, sample = density.spent, self.draw(count)
            cost = (density.spent - spent) / count
            efficiencies.append(effective_size(sample.log_weights) / count)
            if not efficiencies[-1]:
                raise NoReference("the proposal found no point of finite density")
            if not size:
                break
            if len(self.inner.places) and number < 2:
                self._anchor(sample)
            good = efficiencies[-1] > GOOD_EFFICIENCY
            self.learn_from(
                sample.points[:, self.inner.outer],
                sample.log_target,
                grow=0 if good or not number else 1,
            )
            stalled = number > 3 and max(efficiencies[-2:]) < 1.1 * max(efficiencies[:-2])
            if (good and number) or (stalled and efficiencies[-1] * count > 15 * (size + 1)):
                break
            if cost * count < USUAL_EVALUATIONS / 25 and efficiencies[-1] * count < 200 * size:
                count *= 2
        return float(np.mean(efficiencies[-2:])), cost

    def _anchor(self, sample: Points) -> None:
        count = min(MOST_ANCHORS // 2, len(sample.points) // 8)
        chosen = np.unique(
            self.rng.choice(len(sample.points), count, p=softmax(sample.log_weights / 2))
        )
        points, values = self.inner.profile(sample.points[chosen])
        self.anchors = np.vstack([self.anchors, points[np.isfinite(values)]])

    def learn_from(self, outer: Array, log_target: Array, grow: int) -> None:
        """Refit the mixture, with `grow` more components where it falls shortest."""
        self.pool.add(self.mixture, outer, log_target)
        outer, target, log_weights = self.pool.outer, self.pool.log_target, self.pool.log_weights
        kept = np.flatnonzero(log_weights > log_weights.max() - 30)
        outer, target, log_weights = outer[kept], target[kept], log_weights[kept]
        # Weights that rest on a few points are tempered, or the mixture would collapse.
        size, tempered = outer.shape[1], log_weights
        while effective_size(tempered) < min(6 * size + 10, len(kept) / 4):
            tempered = 0.8 * tempered
        room = min(
            len(self.modes) + MOST_ADDED_COMPONENTS, effective_size(log_weights) / (8 * size + 10)
        )
        for _ in range(grow):
            if len(self.mixture.shares) + 1 <= room:
                shortfall = log_weights + target - self.mixture.log_density(outer)
                self.mixture = self.mixture.with_component_at(outer[shortfall.argmax()])
        # Light points are thinned at random, and those that stay are made heavier to match.
        weights = softmax(tempered)
        least = 1 / (FITTED_POINTS * max(size, 4))
        kept = np.flatnonzero(weights > least * self.rng.random(len(weights)))
        self.inner.density.charge(
            (len(kept) + len(outer) // 8) * len(self.mixture.shares) // FITS_PER_EVALUATION
        )
        self.mixture = self.mixture.fitted(outer[kept], np.maximum(weights[kept], least))

    def _final(self, efficiency: float, cost: float) -> Points:
        density = self.inner.density
        wanted = np.clip(USUAL_EVALUATIONS / cost * efficiency, SMALL_TARGET_ESS, TARGET_ESS)
        most = int(
            min(MOST_VALUES / density.size, (density.budget - density.spent) / cost / 1.1, 400_000)
        )
        if efficiency * most < LEAST_ESS:
            raise NoReference(
                f"only {efficiency:.1%} of the proposed points count, so {LEAST_ESS:,} effective "
                "ones are beyond the budget"
            )
        count = int(min(wanted / efficiency, most)) // 2
        return Points.joined([self.draw(count), self.draw(count)])

    def _certificate(self, sample: Points) -> Certificate:
        log_weights, size = sample.log_weights, effective_size(sample.log_weights)
        if size < LEAST_ESS:
            raise NoReference(
                f"its weights leave only {size:.0f} effective points, of {LEAST_ESS:,} needed"
            )
        k = pareto_k(log_weights)
        if not k <= MOST_PARETO_K:
            raise NoReference(f"its weights have a heavy tail (Pareto k is {k:.2f})")
        if self.pool.proposals:
            outer, target, earlier = self.pool.outer, self.pool.log_target, self.pool.log_weights
            uncovered = target - self.mixture.log_density(outer) > log_weights.max() + np.log(4)
            if softmax(earlier)[uncovered].sum() > MOST_UNCOVERED:
                raise NoReference("the search saw mass that the final proposal misses")
        _require_equal_halves(sample, self.inner.density)
        density = self.inner.density
        return Certificate(
            len(log_weights), size, k, density.spent, len(self.modes), self.inner.description
        )


def pareto_k(log_weights: Array) -> float:
    """ArviZ's. Where the largest weights are all but equal, they have no tail at all."""
    finite = np.sort(log_weights[np.isfinite(log_weights)])
    if finite[-1] - finite[-int(3 * len(finite) ** 0.5)] < 0.05:
        return 0.0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return float(array_stats.psislw(-finite)[1])


def _require_equal_halves(sample: Points, density: LogDensity) -> None:
    """The two independent halves must agree on the total mass, and on each coordinate's centre."""
    middle = np.median(
        sample.points[np.argsort(-sample.log_weights)[: len(sample.points) // 2 : 16]], axis=0
    )
    weights, means, variances = np.exp(sample.log_weights - sample.log_weights.max()), [], []
    for half in np.split(np.arange(len(weights)), 2):
        own = weights[half]
        above = sample.points[half] > middle
        masses, squares = np.append(own @ above, own.sum()), np.append(own**2 @ above, own @ own)
        means.append(masses)
        variances.append(squares - masses**2 / len(half))
    deviates = abs(means[0] - means[1]) / np.sqrt(
        np.maximum(sum(variances), 0) + 1e-6 * len(weights)
    )
    if 2 * ndtr(-deviates.max()) * len(deviates) < HALVES_LEVEL:
        what = (
            "the evidence"
            if deviates.argmax() == density.size
            else density.name_at(int(deviates.argmax()))
        )
        raise NoReference(f"two independent halves of its points disagree on {what}")
