"""Sample and check every model, then work through the cases."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import stdtrit
from tqdm import tqdm

import conjugauge as cg
from conjugauge.lectures import classifiers, coins, decisions, families, simulation
from conjugauge.lectures.examples import fitted_models
from conjugauge.lectures.outcome import ROUNDING, Case, Checked, Lectures
from conjugauge.lectures.sampled_models import SampledModels
from conjugauge.models.core.arrays import Values
from conjugauge.models.core.closed_form import posterior_of
from conjugauge.models.core.validation import checked_seed

ALPHA = 0.01
SHARE_OF_VALUES = 0.2
"""Of that level, for the MCMC column. The rest is for the checks of the models."""
BATCHES = 8
CASES = (
    coins.probability_rules,
    coins.expectation,
    coins.overfitting,
    coins.beta_prior,
    coins.point_mass,
    coins.two_points,
    coins.uniform_prior,
    coins.prediction,
    coins.beta_shapes,
    coins.prior_times_likelihood,
    coins.growing_data,
    simulation.estimators,
    coins.three_predictions,
    families.conjugacy,
    coins.model_comparison,
    families.multivariate_normal,
    classifiers.class_conditional,
    classifiers.naive_bayes,
    classifiers.many_features,
    families.regression,
    decisions.fewest_mistakes,
    decisions.error_rate,
    decisions.least_loss,
    decisions.reject_option,
)


def work_through(seed: int | None = None, progress: bool = True) -> Lectures:
    """Compute every case of the lectures in closed form and by MCMC.

    The seed governs the sampler and the simulation of estimators. The data are always the same.
    """
    seed = int(np.random.default_rng().integers(2**31)) if seed is None else checked_seed(seed)
    assert seed is not None
    models, checked, draws = fitted_models(), [], {}
    shown = "{desc}{n}/{total} models |{bar}| {elapsed}"
    with tqdm(models.items(), bar_format=shown, leave=False, disable=not progress) as bar:
        for name, model in bar:
            bar.set_description(name)
            alpha = ALPHA * (1 - SHARE_OF_VALUES) / len(models)
            result = cg.verify(model, seed=seed, alpha=alpha, progress=False)
            checked.append(_checked(name, model, result))
            draws[name] = _pooled_chains(result.trace)
    fits = SampledModels(models, draws, np.random.default_rng(seed))
    cases = [work(fits) for work in CASES]
    values = sum(line.sampled is not None for case in cases if case.models for line in case.lines)
    alpha = ALPHA * SHARE_OF_VALUES / max(values, 1)
    cases = [_compared(case, work, fits, alpha) for case, work in zip(cases, CASES, strict=True)]
    return Lectures(cases, checked, seed, ALPHA)


def _compared(
    case: Case, work: Callable[[SampledModels], Case], fits: SampledModels, alpha: float
) -> Case:
    """Working a case again on each batch of draws gives the Monte Carlo error of any value."""
    if not case.models or all(line.sampled is None for line in case.lines):
        return case
    batches = [work(fits.batch(number, BATCHES)).lines for number in range(BATCHES)]
    lines = []
    for line, *again in zip(case.lines, *batches, strict=True):
        if line.sampled is not None:
            error = np.std([own.sampled for own in again], ddof=1) / BATCHES**0.5
            allowed = stdtrit(BATCHES - 1, 1 - alpha / 2) * error
            line = replace(line, allowed=float(allowed) + ROUNDING * (1 + abs(line.closed_form)))
        lines.append(line)
    return replace(case, lines=lines)


def _pooled_chains(trace: Any) -> Values:
    arrays = {str(name): x.to_numpy() for name, x in trace["posterior"].data_vars.items()}
    return {name: x.reshape(-1, *x.shape[2:]) for name, x in arrays.items()}


def _checked(name: str, model: Any, result: Any) -> Checked:
    posterior = posterior_of(model)
    if posterior is model:
        kind, priors = type(model.family).__name__, [model.family]
    else:
        kind = type(model).__name__
        priors = [model.class_prior, *posterior.priors.values()]
    prior = ", ".join(repr(prior) for prior in priors if not isinstance(prior, list))
    ess = float(result.table["ess_bulk"].min()) if len(result.table) else None
    draws = result.chains * result.draws
    return Checked(name, kind, prior, result.verdict, result.reason, posterior.size, draws, ess)
