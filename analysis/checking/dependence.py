"""Tests of dependence where the exact distribution has none: between pivots, and between chains.

They take scores that have been standardised, so that an error of location or spread does not show
a second time as dependence. A product of independent such scores has mean 0 and variance 1.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd

from conjugauge.analysis.checking.hypotheses import Tests, mean_tests
from conjugauge.analysis.checking.quantities import Quantities, by_element
from conjugauge.analysis.draws.diagnostics import batches_of, ess, rank_scores
from conjugauge.analysis.draws.health import trusted
from conjugauge.models.core.arrays import Array, Values
from conjugauge.models.numerics.threads import in_threads

SUSPECT_PAIRS = 20
# Every pair of pivots is screened, on as many draws as this many multiplications allow.
SCREENING_WORK = 4e9
LEAST_SCREENING_DRAWS = 128
SCREENING_ROWS = 512
CHAIN_PAIR_SERIES = 1_200
MOST_CONDITIONS = 20


def standardise(quantities: Sequence[Quantities]) -> None:
    """In place, because the scores can be most of the memory in use."""
    for batch in quantities:
        location, spread = (batch.table[x].to_numpy("float32") for x in ("location", "spread"))
        in_threads(partial(_standardise, batch.scores, location, spread), batches_of(batch.scores))


def _standardise(scores: Array, location: Array, spread: Array, rows: slice) -> None:
    centred = scores[rows] - location[rows, None, None]
    scores[rows] = centred / np.maximum(spread[rows, None, None], 1e-3)


def _means(products: Array, draws: float) -> tuple[Array, Array]:
    return products.mean((1, 2), dtype=float), trusted(ess(products), draws)


def scale_tests(quantities: Sequence[Quantities], draws: float) -> Iterator[Tests]:
    """A standardised mean must not grow or shrink with the variance that it was drawn with."""
    by_name = {batch.name: batch for batch in quantities}
    for batch in quantities:
        if batch.scaled_by in by_name:
            yield from _scale_tests(batch, by_name[batch.scaled_by], draws)


def condition_tests(
    quantities: Sequence[Quantities], values: Values, draws: float
) -> Iterator[Tests]:
    """Nor may a conditional score grow or shrink with a variable that it is conditioned on."""
    for batch in quantities:
        paired = [name for name in batch.given if values[name].shape[2:] in ((), batch.shape)]
        for name in paired[:MOST_CONDITIONS]:
            # Ties, as of a discrete variable, would leave ranks that are far from normal.
            if len(np.unique(by_element(values[name])[0])) > batch.scores[0].size / 20:
                yield from _scale_tests(batch, _ranked(name, values[name]), draws)


def _ranked(name: str, values: Array) -> Quantities:
    series = by_element(values)
    table = pd.DataFrame(index=[name] * len(series))
    return Quantities(name, values.shape[2:], None, None, (), rank_scores(series), table)


def _scale_tests(means: Quantities, variances: Quantities, draws: float) -> Iterator[Tests]:
    places = np.arange(np.prod(variances.shape, dtype=int)).reshape(variances.shape)
    if means.one_scale:
        places = places[..., None]
    partner = np.broadcast_to(places, means.shape).ravel()
    if len(means.scores) < len(partner) or len(variances.scores) < places.size:
        return
    total, parts = np.zeros(means.scores.shape[1:]), []
    for start in range(0, len(partner), 256):
        own = slice(start, start + 256)
        products = (
            (means.scores[own].astype(float) ** 2 - 1) * variances.scores[partner[own]] / np.sqrt(2)
        )
        parts.append(_means(products, draws))
        total += products.sum(0)
    mean, effective = map(np.concatenate, zip(*parts, strict=True))
    names = list(means.table.index)

    def fault(name: str, variance: str, size: float) -> str:
        return (
            f"the size of {name} depends on {variance} (correlation {size:+.2f}), so they were not "
            "drawn jointly"
        )

    others = variances.table.index[partner]
    yield mean_tests(
        "dependence", names, mean, effective, lambda i: fault(names[i], others[i], mean[i])
    )
    if len(partner) > 1:
        pooled, effective = _means(total[None] / np.sqrt(len(partner)), draws)
        description = fault(means.name, variances.name, mean.mean())
        name = [f"{means.name} as a whole"]
        yield mean_tests("dependence", name, pooled, effective, lambda _: description, pooled=True)


def correlation_tests(quantities: Sequence[Quantities], draws: float) -> Iterator[Tests]:
    for pool in dict.fromkeys(batch.pool for batch in quantities if batch.pool):
        members = [batch for batch in quantities if batch.pool == pool]
        if sum(len(batch.scores) for batch in members) > 1:
            yield _correlation_tests(members, draws)


def _correlation_tests(members: Sequence[Quantities], draws: float) -> Tests:
    """The most correlated pairs, at a level that counts every pair."""
    series = [scores for batch in members for scores in batch.scores]
    names = [name for batch in members for name in batch.table.index]
    count = len(series)
    stride = int(np.ceil(series[0].size / max(SCREENING_WORK / count**2, LEAST_SCREENING_DRAWS)))
    thinned = np.vstack(
        [batch.scores.reshape(len(batch.scores), -1)[:, ::stride] for batch in members],
        dtype="float32",
    )
    partner, strength = np.zeros(count, int), np.zeros(count)
    for start in range(1, count, SCREENING_ROWS):
        rows = slice(start, start + SCREENING_ROWS)
        products = abs(thinned[rows] @ thinned[: rows.stop].T)
        products[:, start:] = np.tril(products[:, start:], -1)
        partner[rows], strength[rows] = products.argmax(1), products.max(1)
    suspects = 1 + np.argsort(-strength[1:])[:SUSPECT_PAIRS]
    mean, effective = _means(
        np.array([series[i].astype(float) * series[partner[i]] for i in suspects]), draws
    )

    def fault(place: int) -> str:
        first, second = names[partner[suspects[place]]], names[suspects[place]]
        copy = "; one may be a copy of the other" if abs(mean[place]) > 0.95 else ""
        return (
            f"{first} and {second} should be independent, but have a correlation of "
            f"{mean[place]:.2f}{copy}"
        )

    pairs = count * (count - 1) // 2
    return mean_tests(
        "dependence", [names[i] for i in suspects], mean, effective, fault, count=pairs
    )


def chain_tests(quantities: Sequence[Quantities]) -> Iterator[Tests]:
    """Chains that repeat each other have far fewer effective draws than they seem to."""
    _, chains, length = quantities[0].scores.shape
    pairs = list(combinations(range(chains), 2))[:CHAIN_PAIR_SERIES]
    if not pairs:
        return
    first, second = np.array(pairs).T
    members = [list(zip(batch.table.index, batch.scores, strict=True)) for batch in quantities]
    # Each pivot's first element, then an even spread of the others.
    room, later = CHAIN_PAIR_SERIES // len(pairs), [own for each in members for own in each[1:]]
    chosen = [each[0] for each in members if each][:room]
    if spare := room - len(chosen):
        chosen += later[:: max(-(-len(later) // spare), 1)]
    z = np.array([scores for _, scores in chosen], dtype=float)
    mean, effective = _means((z[:, first] * z[:, second]).reshape(-1, 1, length), length)
    # The products of one pair of slow chains can look quicker than either chain is.
    slowest = np.repeat(ess(z) / chains, len(pairs))
    effective = np.minimum(effective, trusted(2 * slowest, length))

    def fault(place: int) -> str:
        (a, b), name = pairs[place % len(pairs)], chosen[place // len(pairs)][0]
        return (
            f"chains {a} and {b} repeat each other (correlation {mean[place]:.2f} in {name}); give "
            "each chain its own seed"
        )

    yield mean_tests("copied chains", ["the chains"] * len(mean), mean, effective, fault)
