"""Sample, check, and go on until the check can decide."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from conjugauge.analysis.checking.attempts import Attempt, until_decided
from conjugauge.analysis.checking.judge import judge
from conjugauge.analysis.checking.model_density import (
    SampledModel,
    compare_own_density,
    with_density,
)
from conjugauge.analysis.checking.result import Result
from conjugauge.analysis.checking.verdict import Standards
from conjugauge.analysis.references.compiled_model import for_nutpie
from conjugauge.analysis.references.find import DEFAULT_BUDGET, Search, as_reference
from conjugauge.analysis.references.marginals import Marginals
from conjugauge.analysis.sampling.sample import chosen_seed, sample
from conjugauge.analysis.sampling.samplers import Sampler, sampler_name
from conjugauge.analysis.turns import turn
from conjugauge.models.core.closed_form import ClosedForm, posterior_of
from conjugauge.models.core.errors import InputError
from conjugauge.models.core.known_posterior import MAX_DRAWN_VALUES
from conjugauge.models.core.validation import require_counts

CAREFUL_TARGET_ACCEPT = (0.95, 0.99)


@turn()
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
    tune: int | None = None,
    target_accept: float | None = None,
    budget: int = DEFAULT_BUDGET,
    progress: bool = True,
) -> Result:
    """Sample a posterior or a PyMC model, and check the draws against its reference.

    While the verdict is inconclusive, it samples afresh with more draws in each chain, up to
    `max_draws`, or with smaller steps after divergences. `alpha` covers all looks together. With
    `model=`, it samples that PyMC model and checks it against `posterior`. See also `check`.
    """
    standards, name = Standards(alpha, location_tolerance, spread_tolerance), sampler_name(sampler)
    require_counts(chains=chains, draws=draws, max_draws=max_draws)
    posterior, names, seed = posterior_of(posterior), names or {}, chosen_seed(seed)
    if isinstance(posterior, Mapping) and model is None:
        raise InputError("distributions have nothing to sample; give the PyMC model as model=")
    # Distributions by variable take their shapes from the draws.
    search = Search(seed, budget, progress)
    reference = posterior if isinstance(posterior, Mapping) else as_reference(posterior, search)
    if getattr(reference, "method", None) == "draws" and model is None:
        raise InputError("trusted draws have nothing to sample; give the PyMC model as model=")
    sampled, gap = None if model is None else SampledModel(model, reference, names), None
    subject, source = posterior, sampled or reference
    if hasattr(source, "graphs"):
        density = getattr(source, "density", None)
        subject = for_nutpie(source.graphs, density) if sampler == "nutpie" else source.graphs.model
    if isinstance(posterior, ClosedForm):
        posterior.require_sampling_room(chains, min(draws, max_draws))
        max_draws = min(max_draws, MAX_DRAWN_VALUES // (posterior.size * chains))
        gap = compare_own_density(posterior) if model is None else None

    def run(attempt: Attempt) -> Result:
        trace = sample(
            subject,
            sampler,
            chains=chains,
            draws=attempt.draws,
            seed=seed + attempt.number * 2**31 // 64,
            tune=tune,
            target_accept=attempt.target_accept,
            progress=progress,
        )
        own: Any = reference
        if isinstance(reference, Mapping):
            own = Marginals.of(reference, trace["posterior"].to_dataset(), False, names)
        result = judge(trace, own, replace(standards, alpha=attempt.alpha), names)
        if sampled is not None:
            return sampled.blame(result)
        return result if gap is None else with_density(result, gap)

    careful = CAREFUL_TARGET_ACCEPT if sampler in ("nutpie", "pymc", "numpyro") else ()
    rates = [target_accept, *(rate for rate in careful if rate > (target_accept or 0))]
    result = until_decided(run, draws=draws, max_draws=max_draws, alpha=alpha, accept_rates=rates)
    return replace(result, sampler=name, seed=seed)
