"""Sample and judge, again and again while that can settle the verdict."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from conjugauge.analysis.checking.result import Result

# Each attempt spends this share of the false-alarm level that is left. Most runs need only one.
SPENT_PER_ATTEMPT = 0.75
MOST_GROWTH = 8


@dataclass(frozen=True)
class Attempt:
    number: int
    """From 0."""
    draws: int
    target_accept: float | None
    alpha: float


def until_decided(
    run: Callable[[Attempt], Result],
    *,
    draws: int,
    max_draws: int,
    alpha: float,
    accept_rates: Sequence[float | None] = (None,),
) -> Result:
    """Each further attempt has more draws or, after divergences, the next of `accept_rates`."""
    rate, *careful = accept_rates
    number, draws = 0, min(draws, max_draws)
    while True:
        level = alpha * SPENT_PER_ATTEMPT * (1 - SPENT_PER_ATTEMPT) ** number
        result, number = run(Attempt(number, draws, rate, level)), number + 1
        if result.verdict != "inconclusive" or result.scope == "conditional":
            break
        if result.divergences and careful and not result.table.empty:
            rate = careful.pop(0)
        elif result.draws_needed is None or draws >= max_draws:
            break
        # A sampler that thins returns fewer draws than it was asked for.
        growth = min(max((result.draws_needed or 0) / result.draws, 1), MOST_GROWTH)
        draws = min(round(growth * draws), max_draws)
        # The next trace needs the room.
        del result
    return replace(result, alpha=alpha, looks=number)
