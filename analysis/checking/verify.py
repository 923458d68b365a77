"""Sample, check, and go on until the check can decide."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from conjugauge.analysis.checking.check import about_own_model, judge, nothing_to_check
from conjugauge.analysis.checking.model_density import (
    compare_own_density,
    compare_user_density,
    with_density,
)
from conjugauge.analysis.checking.result import Result
from conjugauge.analysis.checking.verdict import Standards
from conjugauge.analysis.references.find import as_reference
from conjugauge.analysis.sampling.sample import chosen_seed, sample
from conjugauge.analysis.sampling.samplers import Sampler, sampler_name
from conjugauge.models.core.closed_form import MAX_DRAWN_VALUES, ClosedForm, posterior_of
from conjugauge.models.core.validation import is_pymc_model, require_counts

# Each attempt spends this share of the false-alarm level that is left. Most runs need only one.
SPENT_PER_ATTEMPT = 0.75
CAREFUL_TARGET_ACCEPT = (0.95, 0.99)


def verify(
    posterior: Any,
    *,
    sampler: Sampler = "nutpie",
    chains: int = 4,
    draws: int = 1000,
    max_draws: int = 32_000,
    seed: int | None = None,
    alpha: float = 0.01,
    location_tolerance: float = 0.25,
    spread_tolerance: float = 0.25,
    model: Any = None,
    names: Mapping[str, str] | None = None,
    progress: bool = True,
) -> Result:
    """Sample a posterior or a PyMC model, and check the draws against the exact answer.

    While the verdict is inconclusive, it samples afresh with more draws in each chain, up to
    `max_draws`, or with smaller steps after divergences. `alpha` covers all looks together. With
    `model=`, it samples that PyMC model and checks it against `posterior`. See also `check`.
    """
    standards, name = Standards(alpha, location_tolerance, spread_tolerance), sampler_name(sampler)
    require_counts(chains=chains, draws=draws, max_draws=max_draws)
    posterior, names, draws = posterior_of(posterior), names or {}, min(draws, max_draws)
    seed = chosen_seed(seed)
    reference, gap = as_reference(posterior, None, False, names), None
    if isinstance(posterior, ClosedForm):
        posterior.require_sampling_room(chains, draws)
        max_draws = min(max_draws, MAX_DRAWN_VALUES // (posterior.size * chains))
        gap = compare_own_density(posterior) if model is None else None
    if model is not None:
        gap = compare_user_density(model, posterior, names)

    if not reference.variables:
        return replace(
            about_own_model(nothing_to_check(reference, standards)), sampler=name, looks=0
        )

    careful = list(CAREFUL_TARGET_ACCEPT) if sampler in ("nutpie", "pymc", "numpyro") else []
    target_accept, attempt = None, 0
    while True:
        trace = sample(
            posterior if model is None else model,
            sampler,
            chains=chains,
            draws=draws,
            seed=seed + attempt * 2**31 // 64,
            target_accept=target_accept,
            progress=progress,
        )
        level = alpha * SPENT_PER_ATTEMPT * (1 - SPENT_PER_ATTEMPT) ** attempt
        result, attempt = (
            judge(trace, reference, replace(standards, alpha=level), names),
            attempt + 1,
        )
        if result.verdict != "inconclusive" or (gap is not None and not gap.matches):
            break
        if result.divergences and careful and not result.table.empty:
            target_accept = careful.pop(0)
        elif result.draws_needed is None or draws >= max_draws:
            break
        # A sampler that thins returns fewer draws than it was asked for.
        growth = max((result.draws_needed or 0) / result.draws, 1)
        draws = min(round(growth * draws), 8 * draws, max_draws)
        del trace, result

    result = replace(result, alpha=alpha, sampler=name, seed=seed, looks=attempt)
    if gap is not None:
        return with_density(result, gap)
    return about_own_model(result) if is_pymc_model(posterior) else result
