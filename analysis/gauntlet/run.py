"""Sample each target until the check can decide, and keep the score."""

import sys
import traceback
from collections.abc import Iterable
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
from conjugauge.analysis.gauntlet.own_sampler import current_folder_on_path, imported
from conjugauge.analysis.gauntlet.scoreboard import Row, Scoreboard
from conjugauge.analysis.gauntlet.suite import SUITE
from conjugauge.analysis.sampling.sample import chosen_seed, sample
from conjugauge.analysis.sampling.samplers import SAMPLERS, Sampler, sampler_name
from conjugauge.models.core.errors import InputError, require_choice
from conjugauge.models.core.validation import require_counts

LONGEST_MESSAGE = 400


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


def gauntlet(
    sampler: Sampler = "nutpie",
    *,
    targets: Iterable[str] | str | None = None,
    chains: int = 4,
    draws: int = 1000,
    max_draws: int = 8000,
    seed: int | None = None,
    alpha: float = 0.01,
    progress: bool = True,
) -> Scoreboard:
    """Run a sampler through a fixed suite of exact posteriors.

    Parameters
    ----------
    sampler
        A built-in name, a function `(model, chains, draws, seed)` that returns draws in any form
        that `check` takes, or "module:name" for such a function. Its settings are never changed.
    targets
        Some of the names in `SUITE`; all by default.
    draws, max_draws
        An inconclusive target is sampled afresh with more draws in each chain, up to `max_draws`.
    alpha
        The chance that a correct sampler disagrees anywhere, over all targets and looks.
    """
    names = _chosen(targets)
    require_counts(chains=chains, draws=draws, max_draws=max_draws)
    if not isinstance(alpha, int | float) or not 0 < alpha < 1:
        raise InputError(f"alpha must be between 0 and 1; got {alpha!r}")
    seed = chosen_seed(seed)
    # Whatever a user's sampler prints must stay out of a scoreboard on standard output.
    with current_folder_on_path(), redirect_stdout(sys.stderr):
        title, sampler = _resolved(sampler)
        rules = Rules(sampler, chains, min(draws, max_draws), max_draws, seed, alpha / len(names))
        rows = []
        shown = "{desc}{n}/{total} targets |{bar}| {elapsed}"
        with tqdm(names, bar_format=shown, leave=False, disable=not progress) as bar:
            for name in bar:
                bar.set_description(name)
                rows.append(_run_target(name, rules))
    return Scoreboard(title, rows, int(chains), seed, alpha)


def _chosen(targets: Iterable[str] | str | None) -> list[str]:
    asked = [targets] if isinstance(targets, str) else list(SUITE if targets is None else targets)
    for name in asked or [""]:
        require_choice("each target", name, SUITE)
    return [name for name in SUITE if name in asked]


def _resolved(sampler: Sampler) -> tuple[str, Sampler]:
    if isinstance(sampler, str) and ":" in sampler:
        return sampler, imported(sampler)
    if not callable(sampler):
        require_choice("sampler", sampler, (*SAMPLERS, "module:name"))
    return sampler_name(sampler), sampler


class _SamplerFailed(Exception):
    """The message is the reason of the target's row."""


def _run_target(name: str, rules: Rules) -> Row:
    model, exact = SUITE[name].build()
    row = Row(name, SUITE[name].description, "error", "", 0, 0, 0.0)

    def run(attempt: Attempt) -> Result:
        nonlocal row
        # Keyed by the target, so that running it alone gives the same draws.
        key = (list(SUITE).index(name), attempt.number)
        seed = int(np.random.SeedSequence(rules.seed, spawn_key=key).generate_state(1)[0]) // 2
        start = perf_counter()
        try:
            returned = _call(rules, model, attempt.draws, seed)
        except (Exception, SystemExit) as error:
            raise _SamplerFailed(_raised(error)) from None
        finally:
            row = replace(
                row, draws=attempt.draws, looks=attempt.number + 1, seconds=perf_counter() - start
            )
        try:
            return check(as_trace(returned), exact, alpha=attempt.alpha, independent=True)
        except Exception as error:
            raise _SamplerFailed(
                f"The sampler's output cannot be checked: {_brief(error)}"
            ) from None

    try:
        result = until_decided(
            run, draws=int(rules.draws), max_draws=int(rules.max_draws), alpha=rules.alpha
        )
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
    return f"The sampler raised {type(error).__name__} {place}: {_brief(error)}"


def _brief(error: BaseException) -> str:
    message = " ".join(str(error).split()) or "no message"
    return message if len(message) <= LONGEST_MESSAGE else message[:LONGEST_MESSAGE] + "..."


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
