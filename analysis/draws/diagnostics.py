"""Effective sample sizes and R-hat of series with shape (series, chain, draw).

What a result reports and decides on comes from ArviZ, which takes about a millisecond for each
series. So a wide variable is first screened with the same estimators (Vehtari et al. 2021)
compiled, and its worst elements go to ArviZ. The compiled ESS also serves the tests' own series.
"""

from collections.abc import Callable, Iterator

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import ndtri

from conjugauge.models.core.arrays import Array
from conjugauge.models.numerics.kernels import kernel
from conjugauge.models.numerics.threads import in_threads

MOST_UNSCREENED = 48
WORST = 16
VALUES_PER_BATCH = 2**17


def batches_of(series: Array) -> Iterator[slice]:
    step = max(VALUES_PER_BATCH // series[0].size, 1)
    return (slice(start, start + step) for start in range(0, len(series), step))


def convergence(series: Array) -> dict[str, Array]:
    """R-hat and bulk ESS. One chain is compared with itself, half by half."""
    rhat, bulk, chosen = np.empty(len(series)), np.empty(len(series)), np.arange(len(series))
    if len(series) > MOST_UNSCREENED:
        parts = in_threads(lambda batch: rank_diagnostics(series[batch]), batches_of(series))
        rhat, bulk = map(np.concatenate, zip(*parts, strict=True))
        chosen = np.union1d(np.argsort(-rhat)[:WORST], np.argsort(bulk)[:WORST])
    worst = series[chosen].astype(float)
    with np.errstate(all="ignore"):
        rhat[chosen] = array_stats.rhat(worst if worst.shape[1] > 1 else _split(worst))
        bulk[chosen] = array_stats.ess(worst, method="bulk")
    return {"r_hat": rhat, "ess_bulk": bulk}


def report_least(found: Array, series: Callable[[Array], Array]) -> None:
    """Replace the least results of `ess` by ArviZ's. `series` gives those at some places."""
    chosen = np.argsort(found)[: WORST if len(found) > MOST_UNSCREENED else None]
    found[chosen] = array_stats.ess(series(chosen), method="mean")


def rank_scores(series: Array) -> Array:
    """The normal quantile of each draw's rank in its series. Ties share their mean rank."""
    flat = np.ascontiguousarray(series, dtype=float).reshape(len(series), -1)
    quantiles = _rank_quantiles(flat.shape[1])
    return np.reshape([_rank_scores(own, own.argsort(), quantiles) for own in flat], series.shape)


def _rank_quantiles(count: int) -> Array:
    return ndtri((np.arange(2 * count - 1) / 2 + 1 - 3 / 8) / (count + 1 / 4))


def ess(series: Array) -> Array:
    """As `az.ess(method="mean")`."""
    return _each_ess(_split(series))


def rank_diagnostics(series: Array) -> tuple[Array, Array]:
    """As `az.rhat` and `az.ess(method="bulk")`."""
    halves = _split(series)
    flat = halves.reshape(len(halves), -1)
    quantiles = _rank_quantiles(flat.shape[1])
    return _each_rank_diagnostic(flat, flat.argsort(1), quantiles, halves.shape[1])


def _split(series: Array) -> Array:
    count, chains, draws = series.shape
    if draws % 2:
        series = np.delete(series, draws // 2, axis=2)
    return np.ascontiguousarray(series, dtype=float).reshape(count, 2 * chains, draws // 2)


@kernel
def _each_ess(series: Array) -> Array:
    result = np.empty(len(series))
    for i in range(len(series)):
        result[i] = _ess(series[i])
    return result


@kernel
def _centred(chains: Array) -> tuple[Array, float, float]:
    """Each chain about its own mean, the variance within chains, and that of their means."""
    count, length = chains.shape
    centred, means, within = np.empty((count, length)), np.zeros(count), 0.0
    for chain in range(count):
        total = 0.0
        for draw in range(length):
            total += chains[chain, draw] - chains[0, 0]
        means[chain] = total / length
        for draw in range(length):
            centred[chain, draw] = (chains[chain, draw] - chains[0, 0]) - total / length
            within += centred[chain, draw] ** 2
    return centred, within / (count * (length - 1)), means.var() * count / (count - 1)


@kernel
def _autocovariance(centred: Array, lag: int) -> float:
    total = 0.0
    for chain in range(len(centred)):
        earlier, later = centred[chain], centred[chain, lag:]
        for draw in range(len(later)):
            total += earlier[draw] * later[draw]
    return total / centred.size


@kernel
def _ess(chains: Array) -> float:
    """Geyer's initial monotone sequence, summed in pairs of lags."""
    centred, within, between = _centred(chains)
    length = chains.shape[1]
    variance = within * (length - 1) / length + between
    if not variance > 1e-32:
        return float(chains.size)
    even, odd = 1.0, 1 - (within - _autocovariance(centred, 1)) / variance
    total, ceiling, lag = 0.0, np.inf, 2
    while lag < length - 2 and even + odd > 0:
        ceiling = min(ceiling, even + odd)
        total += ceiling
        even = 1 - (within - _autocovariance(centred, lag)) / variance
        odd = 1 - (within - _autocovariance(centred, lag + 1)) / variance
        lag += 2
    last = even if even > 0 or even + odd >= 0 else 0.0
    return chains.size / max(2 * total - 1 + last, 1 / np.log10(chains.size))


@kernel
def _rhat(chains: Array) -> float:
    _, within, between = _centred(chains)
    return np.sqrt(between / within + 1 - 1 / chains.shape[1])


@kernel
def _rank_scores(values: Array, order: Array, quantiles: Array) -> Array:
    """Normal quantiles of the ranks. Ties share their mean rank."""
    scores, first = np.empty(len(values)), 0
    for last in range(len(values)):
        if last + 1 == len(values) or values[order[last + 1]] != values[order[last]]:
            for tied in range(first, last + 1):
                scores[order[tied]] = quantiles[first + last]
            first = last + 1
    return scores


@kernel
def _each_rank_diagnostic(
    series: Array, orders: Array, quantiles: Array, chains: int
) -> tuple[Array, Array]:
    rhat, bulk, size = np.empty(len(series)), np.empty(len(series)), series.shape[1]
    outward = np.empty(size, np.intp)
    for i in range(len(series)):
        values, order = series[i], orders[i]
        low, high = size // 2 - 1, size // 2
        folded = np.abs(values - (values[order[low]] + values[order[high]]) / 2)
        # Walking outwards from the median sorts the folded values.
        for place in range(size):
            if high == size or (low >= 0 and folded[order[low]] <= folded[order[high]]):
                outward[place], low = order[low], low - 1
            else:
                outward[place], high = order[high], high + 1
        scores = _rank_scores(values, order, quantiles).reshape(chains, -1)
        tails = _rank_scores(folded, outward, quantiles).reshape(chains, -1)
        rhat[i], bulk[i] = max(_rhat(scores), _rhat(tails)), _ess(scores)
    return rhat, bulk
