"""Try each split of a model's variables until one gives certified points."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from conjugauge.analysis.references.compiled import Hopeless, LogDensity, NoReference
from conjugauge.analysis.references.numerical.climbing import Mode, summit
from conjugauge.analysis.references.numerical.importance import Certificate, Points, Sampler
from conjugauge.analysis.references.numerical.inner import Inner
from conjugauge.analysis.references.numerical.modes import ModeSearch, symmetry
from conjugauge.analysis.references.numerical.splits import MOST_OUTER, splits
from conjugauge.analysis.references.priors import prior_draws
from conjugauge.analysis.references.smoothness import gradient_fault
from conjugauge.models.core.arrays import Array

RIDGE = "it has a ridge too long and thin to follow, so the posterior may be improper"
MOST_PARAMETERS = 10_000
PRIOR_STARTS = 96
INNER_MODE_POINTS = 3
# Of the draws that are being checked: the share that must lie beyond the proposal for it to grow.
LEAST_BEYOND = 0.01
MOST_PROBED_DRAWS = 200


@dataclass(frozen=True)
class Integral:
    sampler: Sampler
    sample: Points
    certificate: Certificate
    symmetry: str | None


@contextmanager
def searching(density: LogDensity, budget: int, progress: bool) -> Iterator[None]:
    shown = "Finding the reference: {n:,} evaluations, of at most {total:,} [{elapsed}]"
    bar = tqdm(
        total=budget, bar_format=shown, delay=3, mininterval=0.5, leave=False, disable=not progress
    )
    density.spent, density.budget, density.advance = 0, budget, bar.update
    try:
        # The matrices are small, and a fixed number of threads makes a seed repeat exactly.
        with bar, np.errstate(all="ignore"), threadpool_limits(1):
            yield
    finally:
        density.budget, density.advance = np.inf, lambda count: None


def integrate(density: LogDensity, rng: np.random.Generator) -> Integral:
    if density.size > MOST_PARAMETERS:
        raise Hopeless(f"its {density.size:,} parameters are past the limit of {MOST_PARAMETERS:,}")
    starts, causes = _starts(density, rng), []
    if gradient_fault(density, starts[:8], rng):
        density.has_gradient = False
    for inner, start in splits(density, starts, rng):
        search = None
        try:
            if len(inner.outer) > MOST_OUTER:
                raise NoReference(
                    f"{len(inner.outer):,} of its parameters cannot be integrated out, and the "
                    f"limit is {MOST_OUTER}"
                )
            search = ModeSearch(inner, _first_mode(inner, start, starts), rng)
            search.explore(starts)
            return _certified(inner, search.heavy, rng)
        except Hopeless:
            raise
        except (NoReference, np.linalg.LinAlgError) as cause:
            causes.append(cause if isinstance(cause, NoReference) else NoReference(RIDGE))
            # A mode that one split found must not escape the next.
            starts = np.vstack([*(mode.point for mode in (search.heavy if search else ())), starts])
    raise causes[0]


def widened(integral: Integral, draws: Array, rng: np.random.Generator) -> Integral:
    """The same integral, or a new one if these points lie where its proposal falls short."""
    sampler, inner = integral.sampler, integral.sampler.inner
    draws = draws[np.isfinite(draws).all(1)]
    draws = draws[
        rng.permutation(len(draws))[: MOST_PROBED_DRAWS // (4 if len(inner.places) else 1)]
    ]
    if not len(draws):
        return integral
    values = inner.profile(draws)[1]
    sample = integral.sample
    weights = values - sampler.mixture.log_density(draws[:, inner.outer])
    matter = weights > logsumexp(sample.log_weights) - np.log(len(sample.points)) - 7
    inner.require_one_mode(sampler.lifted(draws[matter][:, inner.outer]), draws[matter])
    # The profile is approximate, so it is held against its own values at the reference's points.
    top = sample.points[np.argsort(-sample.log_weights)[:8]]
    highest = (inner.profile(top)[1] - sampler.mixture.log_density(top[:, inner.outer])).max()
    beyond = weights > max(highest, sample.log_weights.max()) + np.log(2)
    if beyond.mean() < LEAST_BEYOND or not len(inner.outer):
        return integral
    search = ModeSearch(inner, sampler.modes[0], rng)
    search.modes = list(sampler.modes)
    search.explore(draws[beyond])
    wider = _certified(inner, search.heavy, rng)
    weights = values - wider.sampler.mixture.log_density(draws[:, inner.outer])
    if np.mean(weights > max(highest, wider.sample.log_weights.max()) + np.log(2)) >= LEAST_BEYOND:
        raise NoReference("the draws visit a region that the search for it could not cover")
    return wider


def _starts(density: LogDensity, rng: np.random.Generator) -> Array:
    """Points of finite density: first near the model's initial point, then from its priors."""
    graphs = density.graphs
    usual = np.vstack([density.pack(point) for point in graphs.starts])
    jitter = rng.uniform(-1, 1, usual.shape) * ~density.is_discrete
    usual = np.where(np.isfinite(usual), usual, jitter)
    count = int(np.clip(200_000 // density.size, 16, PRIOR_STARTS))
    drawn = [x.reshape(len(x), -1) for x in prior_draws(graphs, count, rng).values()]
    prior = np.hstack(drawn, dtype=float) if drawn else usual[:0]
    stand_ins = usual[rng.integers(len(usual), size=len(prior))]
    # What the priors leave at its initial value is spread over several orders of magnitude.
    spread = rng.standard_normal(prior.shape) * np.geomspace(1, 100, len(prior))[:, None]
    fixed = (prior == prior[:1]).all(0) & ~density.is_discrete
    prior = np.where(np.isfinite(prior), prior + fixed * rng.permutation(spread), stand_ins)
    # A wall, or a transform far from its prior's scale, may leave only the unjittered point.
    centre = density.pack(graphs.initial_point)
    points = np.vstack([usual, centre + 1e-3 * jitter, prior])
    points = points[density.is_stable(points)]
    if not len(points):
        raise Hopeless(
            "its log density is not finite at the initial point, nor at any draw from the priors"
        )
    return points


def _first_mode(inner: Inner, start: Array, starts: Array) -> Mode:
    points, values = inner.profile(start[None])
    if not np.isfinite(values[0]):
        points, values = inner.profile(starts[:16])
    best = values.argmax()
    if not np.isfinite(values[best]):
        raise NoReference("no mode was found")
    if not len(inner.outer):
        return Mode(points[best], float(values[best]), np.zeros((0, 0)))
    return summit(inner, points[best])


def _certified(inner: Inner, modes: Sequence[Mode], rng: np.random.Generator) -> Integral:
    inner.settle(np.array([mode.point for mode in modes]))
    sampler = Sampler(inner, modes, rng)
    sample, certificate = sampler.certified()
    if len(inner.places):
        chosen = rng.choice(len(sample.points), INNER_MODE_POINTS, p=softmax(sample.log_weights))
        for mode in inner.profile(sampler.lifted(sample.points[chosen][:, inner.outer]))[0]:
            others = inner.scattered(mode, rng)
            inner.require_one_mode(np.tile(mode, (len(others), 1)), others)
    return Integral(sampler, sample, certificate, symmetry(inner, modes))
