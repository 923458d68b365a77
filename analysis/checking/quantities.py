"""Everything that the check measures about each tested quantity, before any judgement."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched, pairwise, product
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from conjugauge.analysis.checking.discrete import measure_discrete
from conjugauge.analysis.checking.normal_scores import Scored, is_discrete, normal_scores
from conjugauge.analysis.checking.rounding import Precision
from conjugauge.analysis.checking.score_grid import ScoreGrid
from conjugauge.analysis.draws.diagnostics import batches_of, ess, report_least
from conjugauge.analysis.draws.health import chain_health
from conjugauge.models.core.arrays import Array, Values
from conjugauge.models.core.axes import quantity_names
from conjugauge.models.core.reference import OutsideSupport, Pivot, Reference
from conjugauge.models.numerics.kernels import kernel
from conjugauge.models.numerics.threads import in_threads

BINS = {"lower tail": (-np.inf, -1.96), "upper tail": (1.96, np.inf), "middle": (-0.43, 0.43)}
BIN_SHARES = {name: float(ndtr(high) - ndtr(low)) for name, (low, high) in BINS.items()}
# The distribution function of the scores is compared with the normal's at these points.
GRID = np.linspace(-2.5, 2.5, 41)
VALUES_PER_PART = 2**22
LEAST_DRAWS_PER_PART = 250
BLUR_DRAWS = 16
LEAST_INTERPOLATED = 50_000
# A score that one rounding step moves by more than this says more about the file than the sampler.
MAX_BLUR = 0.2


@dataclass
class Quantities:
    """The elements of one pivot."""

    name: str
    shape: tuple[int, ...]
    pool: str | None
    scaled_by: str | None
    given: tuple[str, ...]
    scores: Array
    """Shape (element, chain, draw). Three digits are plenty, and save much memory."""
    table: pd.DataFrame
    one_scale: bool = False
    distribution: Any = None
    """Of the first draws, which is that of all unless it is conditional."""
    grid: ScoreGrid | None = None
    discrete_values: list[Array] = field(default_factory=list)


def measure(reference: Reference, draws: Values, rng: np.random.Generator) -> list[Quantities]:
    """Draws are (chain, draw, ...). Raises `OutsideSupport` for any that are ruled out."""
    precisions = {name: Precision.of(values) for name, values in draws.items()}
    coarse = any(precision.relative > 1e-15 for precision in precisions.values())
    chains, length = next(iter(draws.values())).shape[:2]
    found: list[Quantities] = []
    with np.errstate(all="ignore"):
        parts = list(product(range(chains), _parts(length, draws)))
        for together in batched(parts, 2 if len(parts) > chains else 1):
            pivots = (
                _pivots(reference, {name: _numeric(x[chain, part]) for name, x in draws.items()})
                for chain, part in together
            )
            for number, alike in enumerate(zip(*pivots, strict=True)):
                if number == len(found):
                    found.append(_empty(alike[0], chains, length))
                _add(found[number], together, alike, _precision(alike[0], precisions), rng)
        blurs = list(_blurs(reference, draws, precisions))
        # Within a joint distribution, only 0 / 0 at an edge leaves a pivot undefined.
        most_undefined = 0.5 if reference.scope == "joint" else 0.01
        for quantities, blur in zip(found, blurs, strict=True):
            table = quantities.table
            lumped = table.pop("lumped")
            undefined = table.pop("undefined") > np.where(table["auxiliary"], 0.002, most_undefined)
            table["blurred"] = (blur > MAX_BLUR) | ((lumped > 0.5) & coarse) | undefined
            table["blur"] = blur
            table["sampled_sd"] = np.sqrt(table.pop("scatter") / (chains * length))
            raw = marginal_draws(quantities, draws)
            table = table.assign(**_summaries(quantities.scores, raw))
            quantities.table = _without_random_noise(quantities, table, lumped > 0)
    return found


def _pivots(reference: Reference, draws: Values) -> Iterator[Pivot]:
    """A variable may have no elements, as the slopes of a regression on no columns."""
    return (pivot for pivot in reference.pivots(draws) if pivot.values.size)


def _precision(pivot: Pivot, precisions: Mapping[str, Precision]) -> Precision:
    """A variable's own or, for a function of several, the coarsest."""
    if pivot.name in precisions:
        return precisions[pivot.name]
    coarsest = max(precisions.values(), key=lambda precision: precision.relative)
    own = precisions.get(pivot.name.split(" ")[0], Precision())
    # A ratio of single-precision numbers underflows long before they do.
    tiny = 1e-14 if coarsest.tiny > Precision().tiny else coarsest.tiny
    return replace(coarsest, absolute=own.absolute, tiny=tiny)


def _without_random_noise(quantities: Quantities, table: pd.DataFrame, lumped: Any) -> pd.DataFrame:
    """Random scores look independent even where the draws are not, so the draws cap each ESS."""
    most, usable = np.where(lumped, table["ess_bulk"], np.inf), table["ess_bulk"]
    if quantities.discrete_values:
        values = np.concatenate(quantities.discrete_values).T.reshape(quantities.scores.shape)
        found = measure_discrete(values, quantities.distribution, quantities.shape)
        most = usable = np.minimum(found.pop("most ess"), usable)
        table = table.assign(**found)
    capped = {name: np.minimum(table[name], most) for name in ("ess_location", "ess_spread")}
    return table.assign(**capped, usable_ess=usable)


def by_element(values: Array) -> Array:
    return values.reshape(*values.shape[:2], -1).transpose(2, 0, 1)


def _numeric(values: Array) -> Array:
    return values if values.dtype.kind in "iu" else values.astype(float, copy=False)


def _parts(length: int, draws: Values) -> list[slice]:
    """Stretches of a chain, so that the pivots need a fraction of the memory of the draws."""
    wanted = -(-sum(values[0].size for values in draws.values()) // VALUES_PER_PART)
    count = max(min(wanted, length // LEAST_DRAWS_PER_PART), 1)
    return [slice(*ends) for ends in pairwise(length * i // count for i in range(count + 1))]


def _empty(pivot: Pivot, chains: int, length: int) -> Quantities:
    shape = pivot.values.shape[1:]
    columns: dict[str, Any] = {"variable": pivot.name, "marginal": pivot.marginal}
    columns["auxiliary"] = pivot.auxiliary
    # How many independent draws the reference itself is worth. A closed form has no error.
    for kind in ("location", "spread"):
        worth = getattr(pivot.distribution, "effective", {}).get(kind, np.inf)
        columns[f"reference {kind}"] = np.broadcast_to(worth, shape).ravel()
    for column, method in (("exact_mean", "mean"), ("exact_sd", "std")):
        known = pivot.marginal and hasattr(pivot.distribution, method)
        moment = getattr(pivot.distribution, method)() if known else np.nan
        columns[column] = np.broadcast_to(moment, shape).ravel()
    columns |= dict.fromkeys(("sampled_mean", "scatter", "undefined", "lumped", "first_mass"), 0.0)
    table = pd.DataFrame(
        columns, pd.Index(quantity_names(pivot.name, pivot.labels), name="quantity")
    )
    scores = np.empty((len(table), chains, length), "float16")
    return Quantities(
        pivot.name,
        shape,
        pivot.pool,
        pivot.scaled_by,
        pivot.given,
        scores,
        table,
        pivot.one_scale,
        pivot.distribution,
        ScoreGrid.of(pivot.distribution, shape) if scores.size > LEAST_INTERPOLATED else None,
    )


def _add(
    quantities: Quantities,
    parts: Sequence[tuple[int, slice]],
    pivots: Sequence[Pivot],
    precision: Precision,
    rng: np.random.Generator,
) -> None:
    table, grid, streams = quantities.table, quantities.grid, rng.spawn(len(parts))

    def score(number: int) -> dict[str, Any]:
        place = quantities.scores[:, *parts[number]]
        pivot = pivots[number]
        scored = normal_scores(pivot.values, pivot.distribution, precision, streams[number], grid)
        return _store(scored, pivot, place, table.index, streams[number])

    for (chain, part), pivot, found in zip(
        parts, pivots, in_threads(score, range(len(parts))), strict=True
    ):
        length, earlier = len(pivot.values), chain * quantities.scores.shape[2] + part.start
        for name in ("undefined", "lumped"):
            table[name] += found[name] * length / quantities.scores[0].size
        table["first_mass"] = found.get("first_mass", table["first_mass"])
        if is_discrete(pivot.distribution):
            quantities.discrete_values.append(pivot.values.reshape(length, -1))
        shift = found["mean"] - table["sampled_mean"].to_numpy()
        table["scatter"] += length * (found["variance"] + shift**2 * earlier / (earlier + length))
        table["sampled_mean"] += shift * length / (earlier + length)


def _store(
    scored: Scored, pivot: Pivot, place: Array, names: Any, rng: np.random.Generator
) -> dict[str, Any]:
    """Returns each element's moments, and its shares of undefined and lumped draws."""
    length = len(pivot.values)
    values, scores = pivot.values.reshape(length, -1), scored.scores.reshape(length, -1)
    if scored.outside.any():
        draw, element = np.argwhere(scored.outside.reshape(length, -1))[0]
        raise OutsideSupport(
            f"{names[element]} has a draw of {values[draw, element]:.6g}, which the exact "
            "posterior rules out"
        )
    found = {"mean": values.mean(0), "variance": values.var(0), "undefined": 0, "lumped": 0}
    undefined = np.isnan(scores)
    if undefined.any():
        scores[undefined] = rng.standard_normal(undefined.sum())
        found["undefined"] = undefined.mean(0)
    place[:] = scores.T
    if np.ndim(scored.mass):
        mass = scored.mass.reshape(length, -1)
        found["first_mass"] = mass[0]
        if hasattr(pivot.distribution, "pdf"):
            found["lumped"] = (mass > 0.25).mean(0)
    return found


def _blurs(
    reference: Reference, draws: Values, precisions: Mapping[str, Precision]
) -> Iterator[Array]:
    """How far each score moves when every stored number moves by one rounding step."""
    few = {name: _numeric(values[0, -BLUR_DRAWS:]) for name, values in draws.items()}
    rng = np.random.default_rng(0)
    moved = {name: precisions[name].nudged(values, rng) for name, values in few.items()}

    def scores(pivot: Pivot) -> Array:
        if is_discrete(pivot.distribution):
            return np.zeros(pivot.values.shape)
        precision = _precision(pivot, precisions)
        return normal_scores(
            pivot.values, pivot.distribution, precision, np.random.default_rng(0)
        ).scores

    before = [scores(pivot) for pivot in _pivots(reference, few)]
    try:
        after = [scores(pivot) for pivot in _pivots(reference, moved)]
    except OutsideSupport:
        after = before
    for first, second in zip(before, after, strict=True):
        yield np.sqrt(np.mean(np.nan_to_num(first - second) ** 2, axis=0)).ravel()


def marginal_draws(quantities: Quantities, draws: Values) -> Array | None:
    """As (element, chain, draw), if the pivot is a variable itself."""
    values = draws.get(quantities.name)
    if values is None or values.shape[2:] != quantities.shape:
        return None
    return by_element(values) if quantities.table["marginal"].iloc[0] else None


def _summaries(scores: Array, raw: Array | None) -> dict[str, Array]:
    parts = in_threads(lambda batch: _summary(scores[batch].astype(float)), batches_of(scores))
    found = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    report_least(found["ess_location"], lambda chosen: scores[chosen].astype(float))
    report_least(found["ess_spread"], lambda chosen: _squares(scores[chosen].astype(float)))
    return found | chain_health(scores if raw is None else raw)


def _squares(z: Array) -> Array:
    return (z - z.mean((1, 2), keepdims=True)) ** 2


def _summary(z: Array) -> dict[str, Array]:
    squares, flat = _squares(z), z.reshape(len(z), -1)
    found = {"location": z.mean((1, 2)), "spread": np.sqrt(squares.mean((1, 2)))}
    found |= {"ess_location": ess(z), "ess_spread": ess(squares)}
    for name, (low, high) in BINS.items():
        inside = (z > low) & (z < high)
        share = np.count_nonzero(inside.reshape(flat.shape), axis=1) / flat.shape[1]
        found |= {name: share, f"ess {name}": ess(inside)}
    # Kolmogorov's distance, on the grid.
    distance = abs(_cell_counts(flat, GRID).cumsum(1)[:, :-1] / flat.shape[1] - ndtr(GRID)).max(1)
    return found | {"distance": distance, "largest": np.maximum(flat.max(1), -flat.min(1))}


@kernel
def _cell_counts(z: Array, grid: Array) -> Array:
    counts, density = np.zeros((len(z), len(grid) + 1)), 1 / (grid[1] - grid[0])
    for i in range(z.shape[0]):
        for j in range(z.shape[1]):
            place = (z[i, j] - grid[0]) * density + 1
            counts[i, int(min(place, len(grid))) if place > 0 else 0] += 1
    return counts
