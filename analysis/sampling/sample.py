"""MCMC on a posterior's PyMC model, or on a user's own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from conjugauge.analysis.draws.diagnostics import ess
from conjugauge.analysis.memory import count_trace, make_room
from conjugauge.analysis.sampling.blocks import Block, Plan
from conjugauge.analysis.sampling.nuts import STATISTICS, in_turn
from conjugauge.analysis.sampling.samplers import (
    Sampler,
    double_precision,
    run_sampler,
    sampler_name,
)
from conjugauge.analysis.turns import turn
from conjugauge.models.core.arrays import Array
from conjugauge.models.core.closed_form import ClosedForm, posterior_of
from conjugauge.models.core.errors import InputError
from conjugauge.models.core.validation import checked_seed, is_pymc_model, require_counts

# On many independent elements, NUTS overshoots: half the steps give as many effective draws of
# the spread. A block that does not mix with these settings is sampled again with nutpie's own.
BRISK = {"maxdepth": 3, "tune": 200, "target_accept": 0.7}
LEAST_BRISK_EFFICIENCY = 0.1
PYMC_TUNE = 1000
TARGET_ACCEPT = 0.8
LONG_TAIL_TARGET_ACCEPT = 0.95

type Advance = Callable[[float], None]
type Drawn = tuple[dict[str, Array], dict[str, Array]]
"""Coordinates and sampler statistics, each as (chain, draw, ...)."""


@dataclass(frozen=True)
class Settings:
    sampler: str
    chains: int
    draws: int
    target_accept: float | None
    tune: int | None = None

    def accept_rate(self, block: Block) -> float:
        least = LONG_TAIL_TARGET_ACCEPT if block.long_tail else 0
        return max(self.target_accept or TARGET_ACCEPT, least)


@turn()
def sample(
    posterior: Any,
    sampler: Sampler = "nutpie",
    *,
    chains: int = 4,
    draws: int = 1000,
    seed: int | None = None,
    tune: int | None = None,
    target_accept: float | None = None,
    progress: bool = True,
) -> xr.DataTree:
    """Sample a posterior's fast model, or a PyMC model. The same seed gives the same draws.

    `sampler` is "nutpie", "pymc", "metropolis", "slice", "advi", "numpyro", or a function of a PyMC
    model, chains, draws and a seed. A discrete variable always takes PyMC's Gibbs step.
    """
    posterior, name = posterior_of(posterior), sampler_name(sampler)
    require_counts(chains=chains, draws=draws)
    seed = chosen_seed(seed)
    if tune is not None and not (isinstance(tune, int | np.integer) and tune >= 0):
        raise InputError(f"tune must be a whole number, 0 or more; got {tune!r}")
    if target_accept is not None and not 0 < target_accept < 1:
        raise InputError(f"target_accept must be between 0 and 1; got {target_accept!r}")
    options: dict[str, Any] = {"target_accept": target_accept} | (
        {} if tune is None else {"tune": tune}
    )
    make_room()
    if is_pymc_model(posterior):
        trace = run_sampler(posterior, sampler, chains, draws, seed, **options)
    elif hasattr(posterior, "nutpie_trace"):
        trace = posterior.nutpie_trace(chains=chains, draws=draws, seed=seed, **options)
    elif not isinstance(posterior, ClosedForm):
        raise InputError(
            "sample takes a posterior (call fit first) or a PyMC model; got "
            f"{type(posterior).__name__}"
        )
    elif callable(sampler) or sampler in ("advi", "numpyro"):
        posterior.require_sampling_room(chains, draws)
        own = int(posterior.stream(seed).generate_state(1)[0])
        with double_precision():
            trace = run_sampler(posterior.to_pymc(), sampler, chains, draws, own, **options)
    else:
        trace = _sample_blocks(
            posterior, Settings(sampler, chains, draws, **options), seed, progress
        )
    count_trace(trace.nbytes)
    trace["posterior"].attrs |= {
        "sampler": name,
        "seed": str(seed),
        "conjugauge": version("conjugauge"),
    }
    return trace


def chosen_seed(seed: int | None) -> int:
    """The user's, or else a fresh one that can be reported."""
    given = checked_seed(seed)
    return int(np.random.default_rng().integers(2**31)) if given is None else given


def _sample_blocks(
    posterior: ClosedForm, settings: Settings, seed: int, progress: bool
) -> xr.DataTree:
    chains, draws = settings.chains, settings.draws
    posterior.require_sampling_room(chains, draws)
    plan = Plan.of(posterior)
    seeds = posterior.stream(seed).generate_state(len(plan.blocks)).tolist()
    statistics: list[dict[str, Array]] = []
    shown = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    bar = tqdm(
        total=len(seeds),
        desc="Sampling",
        bar_format=shown,
        delay=2,
        mininterval=0.5,
        leave=False,
        disable=not progress,
    )

    def advance(share: float) -> None:
        bar.update(max(min(len(statistics) + share, len(seeds) - 1e-9) - bar.n, 0))

    def coordinates() -> Iterator[dict[str, Array]]:
        gradients = settings.sampler == "nutpie" and not plan.blocks[0].discrete
        run = _nutpie if gradients else _pymc
        for values, recorded in run(plan.blocks, settings, seeds, advance):
            statistics.append(recorded)
            advance(0)
            yield {name: x.reshape(chains * draws, *x.shape[2:]) for name, x in values.items()}

    # The chains have the cores, so the linear algebra of each takes no more.
    with bar, double_precision(), np.errstate(over="ignore"), threadpool_limits(1):
        flat = plan.constrain(plan.gather(coordinates()))
    values = {name: x.reshape(chains, draws, *x.shape[1:]) for name, x in flat.items()}
    dataset, recorded = posterior.dataset(values), statistics[0]
    if len(statistics) > 1:
        flags = [own["diverging"] for own in statistics if "diverging" in own]
        recorded = {"diverging": np.any(flags, axis=0)} if flags else {}
    sample_stats = xr.Dataset(
        {name: (("chain", "draw"), x) for name, x in recorded.items()},
        {dim: dataset[dim] for dim in ("chain", "draw")},
        {"blocks": len(statistics)},
    )
    return xr.DataTree.from_dict({"posterior": dataset, "sample_stats": sample_stats})


def _nutpie(
    blocks: Sequence[Block], settings: Settings, seeds: Sequence[int], advance: Advance
) -> Iterator[Drawn]:
    def run(block: Block, seed: int) -> dict[str, Any]:
        common = {"chains": settings.chains, "tune": settings.tune, "advance": advance}
        own = {"seed": seed, "target_accept": settings.accept_rate(block)}
        return {"model": block.compiled(), **common, **own}

    defaults = settings.tune is None and settings.target_accept is None
    brisk = [defaults and block.is_cut and not block.long_tail for block in blocks]
    each = list(zip(blocks, seeds, brisk, strict=True))
    runs = (run(block, seed) | (BRISK if quick else {}) for block, seed, quick in each)
    for (block, seed, quick), drawn in zip(each, in_turn(runs, settings.draws), strict=True):
        if quick and not _mixed(drawn[0]):
            [drawn] = in_turn([run(block, seed + 1)], settings.draws)
        yield block.split(drawn[0]), drawn[1]


def _mixed(points: Array) -> bool:
    chains, draws, _ = points.shape
    return (
        draws >= 100
        and ess(points.transpose(2, 0, 1)).min() > LEAST_BRISK_EFFICIENCY * chains * draws
    )


def _pymc(
    blocks: Sequence[Block], settings: Settings, seeds: Sequence[int], advance: Advance
) -> Iterator[Drawn]:
    for block, seed in zip(blocks, seeds, strict=True):
        yield _pymc_block(block, settings, seed, advance)


def _pymc_block(block: Block, settings: Settings, seed: int, advance: Advance) -> Drawn:
    chains, draws = settings.chains, settings.draws
    tune = PYMC_TUNE if settings.tune is None else settings.tune
    points = block.random_points(np.random.default_rng(seed), chains)
    starts = [{name: x[chain] for name, x in points.items()} for chain in range(chains)]
    trace = run_sampler(
        block.model(),
        settings.sampler,
        chains,
        draws,
        seed,
        target_accept=settings.accept_rate(block),
        tune=tune,
        initvals=None if block.discrete else starts,
        idata_kwargs={"include_transformed": True},
        callback=lambda trace, draw: advance(
            (draw.chain + draw.draw_idx / (tune + draws)) / chains
        ),
    )
    statistics = trace["sample_stats"]
    recorded = [name for name in STATISTICS if name in statistics]
    return (
        {name: trace["posterior"][name].to_numpy() for name in points},
        {name: statistics[name].to_numpy() for name in recorded},
    )
