"""Sample each target until the check can decide, and keep the score."""

import os
import sys
import traceback
import zlib
from collections.abc import Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from conjugauge.analysis.checking.attempts import Attempt, until_decided
from conjugauge.analysis.checking.check import check
from conjugauge.analysis.checking.result import Result
from conjugauge.analysis.draws.trace import as_trace
from conjugauge.analysis.gauntlet.scoreboard import Row, Scoreboard
from conjugauge.analysis.gauntlet.suite import BUILT_IN, SUITE, Challenge
from conjugauge.analysis.gauntlet.time_limit import OutOfTime, time_limited
from conjugauge.analysis.references.find import Search, as_reference, is_model
from conjugauge.analysis.references.own_code import (
    brief,
    imported,
    model_in_file,
    names_a_model,
    on_path,
)
from conjugauge.analysis.sampling.sample import chosen_seed, sample
from conjugauge.analysis.sampling.samplers import SAMPLERS, Sampler, sampler_name
from conjugauge.analysis.turns import turn
from conjugauge.models.core.errors import InputError, require_choice
from conjugauge.models.core.validation import require_counts


@dataclass(frozen=True)
class Rules:
    """What every target is run under."""

    sampler: Sampler
    chains: int
    draws: int
    max_draws: int
    seed: int
    alpha: float
    """One target's share."""
    time_limit: float


@turn()
def gauntlet(
    sampler: Sampler = "nutpie",
    *,
    targets: Any = None,
    chains: int = 4,
    draws: int = 1000,
    max_draws: int = 8000,
    seed: int | None = None,
    alpha: float = 0.01,
    time_limit: float = 300,
    progress: bool = True,
) -> Scoreboard:
    """Run a sampler through a fixed suite of exact posteriors.

    Parameters
    ----------
    sampler
        A built-in name, a function `(model, chains, draws, seed)` that returns draws in any form
        that `check` takes, or "module:name" for such a function. Its settings are never changed.
    targets
        Names in `SUITE` or `EXTRA`, your own PyMC models, or "file.py:name" for such a model; or a
        dict of models by title. The default is all of `SUITE`.
    draws, max_draws
        An inconclusive target is sampled afresh with more draws in each chain, up to `max_draws`.
    alpha
        The chance that a correct sampler disagrees anywhere, over all targets and looks.
    time_limit
        In seconds, for all sampling of one target. A target that runs out is inconclusive.
    """
    chosen = _chosen(targets)
    if not isinstance(time_limit, int | float) or not time_limit > 0:
        raise InputError(f"time_limit must be a number of seconds above 0; got {time_limit!r}")
    require_counts(chains=chains, draws=draws, max_draws=max_draws)
    if not isinstance(alpha, int | float) or not 0 < alpha < 1:
        raise InputError(f"alpha must be between 0 and 1; got {alpha!r}")
    seed = chosen_seed(seed)
    # Whatever a user's sampler prints must stay out of a scoreboard on standard output.
    with on_path(os.getcwd()), redirect_stdout(sys.stderr):
        title, sampler = _resolved(sampler)
        rules = Rules(
            sampler, chains, min(draws, max_draws), max_draws, seed, alpha / len(chosen), time_limit
        )
        rows = []
        shown = "{desc}{n}/{total} targets |{bar}| {elapsed}"
        with tqdm(chosen, bar_format=shown, leave=False, disable=not progress) as bar:
            for name in bar:
                bar.set_description(name)
                rows.append(_run_target(name, chosen[name], rules))
    return Scoreboard(title, rows, int(chains), seed, alpha)


def _chosen(targets: Any) -> dict[str, Challenge]:
    """The built-in targets in their own order, and then the user's."""
    if isinstance(targets, Mapping):
        return {str(title): _own(model) for title, model in targets.items()} or _chosen([])
    asked = (
        [targets]
        if isinstance(targets, str) or is_model(targets)
        else list(SUITE if targets is None else targets)
    )
    own: dict[str, Challenge] = {}
    for target in asked or [""]:
        if not isinstance(target, str):
            own[f"model {len(own) + 1}"] = _own(target)
        elif names_a_model(target):
            own[target] = _own(model_in_file(target))
        else:
            require_choice("each target", target, (*BUILT_IN, "FILE.py:NAME"))
    return {name: BUILT_IN[name] for name in BUILT_IN if name in asked} | own


def _own(model: Any) -> Challenge:
    if isinstance(model, str) and model in BUILT_IN:
        return BUILT_IN[model]
    if not is_model(model):
        raise InputError(f"each target is a name or a PyMC model; got {type(model).__name__}")
    return Challenge("Your own model", lambda: (model, model))


def _resolved(sampler: Sampler) -> tuple[str, Sampler]:
    if isinstance(sampler, str) and ":" in sampler:
        return sampler, imported(sampler)
    if not callable(sampler):
        require_choice("sampler", sampler, (*SAMPLERS, "module:name"))
    return sampler_name(sampler), sampler


class _SamplerFailed(Exception):
    """The message is the reason of the target's row."""


def _run_target(name: str, challenge: Challenge, rules: Rules) -> Row:
    model, exact = challenge.build()
    if is_model(exact):
        exact = as_reference(exact, Search(rules.seed, progress=False))
        model = exact.graphs.model
    row, left = Row(name, challenge.description, "error", "", 0, 0, 0.0), rules.time_limit

    def run(attempt: Attempt) -> Result:
        nonlocal row, left
        # Keyed by the target, so that running it alone gives the same draws.
        key = (
            list(BUILT_IN).index(name) if name in BUILT_IN else zlib.crc32(name.encode()),
            attempt.number,
        )
        seed = int(np.random.SeedSequence(rules.seed, spawn_key=key).generate_state(1)[0]) // 2
        start = perf_counter()
        try:
            with time_limited(left):
                returned = _call(rules, model, attempt.draws, seed)
        except (Exception, SystemExit) as error:
            raise _SamplerFailed(_raised(error)) from None
        finally:
            row = replace(
                row, draws=attempt.draws, looks=attempt.number + 1, seconds=perf_counter() - start
            )
            left -= row.seconds
        try:
            return check(as_trace(returned), exact, alpha=attempt.alpha, independent=True)
        except Exception as error:
            raise _SamplerFailed(
                f"The sampler's output cannot be checked: {brief(error)}"
            ) from None

    try:
        result = until_decided(
            run, draws=int(rules.draws), max_draws=int(rules.max_draws), alpha=rules.alpha
        )
    except OutOfTime:
        reason = f"The sampler did not finish within the time limit of {rules.time_limit:g} s."
        return replace(row, verdict="inconclusive", reason=reason)
    except _SamplerFailed as failure:
        return replace(row, reason=str(failure))
    return _scored(row, result)


def _call(rules: Rules, model: Any, draws: int, seed: int) -> Any:
    if not callable(rules.sampler):
        return sample(model, rules.sampler, chains=rules.chains, draws=draws, seed=seed)
    return rules.sampler(model, rules.chains, draws, seed)


def _raised(error: BaseException) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    # A frame of this file means that the call itself did not fit the function.
    place = f"at {Path(frame.filename).name}, line {frame.lineno}"
    if frame.filename == __file__:
        place = "when called with (model, chains, draws, seed)"
    return f"The sampler raised {type(error).__name__} {place}: {brief(error)}"


def _scored(row: Row, result: Result) -> Row:
    row = replace(row, verdict=result.verdict, reason=result.reason, draws=int(result.draws))
    if result.table.empty:
        return row
    table, statistics = result.table, result.trace.children.get("sample_stats", ())
    ess = float(table["ess_bulk"].min())
    # ArviZ's estimator counts every draw of a chain that never moves.
    ess = 0.0 if (table["spread"] < 1e-6).any() or not np.isfinite(ess) else ess
    return replace(
        row,
        location_error=_largest(table["location"]),
        spread_error=_largest(table["spread"] - 1),
        ess=ess,
        ess_per_second=ess / row.seconds,
        divergences=result.divergences if "diverging" in statistics else None,
    )


def _largest(errors: pd.Series) -> float | None:
    return max(map(float, errors.dropna()), key=abs, default=None)
