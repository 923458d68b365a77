"""Add the groups that ArviZ's model checks read, which a model on statistics cannot record."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from conjugauge.analysis.draws.alignment import aligned
from conjugauge.analysis.draws.trace import SAMPLE_DIMS, as_trace
from conjugauge.analysis.report.fitted_rows import FactorRows, FittedRows, replicate
from conjugauge.models.classifiers.classifier import ClassifierPosterior
from conjugauge.models.core.arrays import Array, Values, dense
from conjugauge.models.core.closed_form import ClosedForm
from conjugauge.models.core.errors import InputError, LimitError, require_choice
from conjugauge.models.core.labels import coordinate, plain
from conjugauge.models.core.validation import checked_seed

GROUPS = (
    "log_likelihood",
    "log_prior",
    "observed_data",
    "posterior_predictive",
    "prior",
    "prior_predictive",
)
BY_ROW = {"log_likelihood", "observed_data", "posterior_predictive", "prior_predictive"}
PRIOR_DRAWS = 500
MAX_VALUES = 100_000_000


def add_groups(
    trace: Any,
    posterior: Any,
    data: Any,
    *,
    weights: Any = None,
    by: Any = None,
    groups: Sequence[str] = GROUPS,
    seed: int | None = None,
) -> xr.DataTree:
    """A copy of the trace on which `az.loo` and ArviZ's predictive and sensitivity plots work.

    `data`, `weights` and `by` are what was fitted; for a classifier or regression, `data` is
    (X, y). A row appears as often as its weight says, and not at all if it is wholly missing. A
    classifier's `log_likelihood` is the joint log p(x, y), and its features are replicated given
    the observed label.
    """
    wanted = [groups] if isinstance(groups, str) else list(groups)
    for name in wanted:
        require_choice("each of groups", name, GROUPS)
    trace, rows = as_trace(trace), FittedRows.of(posterior, data, weights, by)
    posterior, sampled = rows.posterior, trace["posterior"].to_dataset()
    sizes = (sampled.sizes["chain"], sampled.sizes["draw"])
    _require_room(rows, wanted, sizes[0] * sizes[1])
    if BY_ROW & set(wanted):
        rows = _repeated(rows)
    values = flat_draws(sampled, posterior)
    streams = posterior.stream(checked_seed(seed)).spawn(3)
    predictive_rng, prior_rng, prior_predictive_rng = map(np.random.default_rng, streams)

    found: dict[str, xr.Dataset] = {}
    if "log_likelihood" in wanted:
        name = "joint" if isinstance(posterior, ClassifierPosterior) else _name(rows.blocks[0])
        found["log_likelihood"] = _by_draw({name: (("row",), rows.log_likelihood(values))}, sizes)
    if "log_prior" in wanted:
        found["log_prior"] = _by_draw(_log_priors(posterior, values), sizes)
    if "observed_data" in wanted:
        found["observed_data"] = xr.Dataset(dict(_observed(rows)))
    if "posterior_predictive" in wanted:
        replicates = dict(_replicates(rows, values, predictive_rng))
        found["posterior_predictive"] = _by_draw(replicates, sizes)
    for name in found.keys() - {"observed_data"}:
        found[name] = found[name].assign_coords({dim: sampled[dim].values for dim in SAMPLE_DIMS})
    if {"prior", "prior_predictive"} & set(wanted):
        prior = _prior_draws(posterior, prior_rng)
        if "prior" in wanted:
            found["prior"] = posterior.dataset({name: x[None] for name, x in prior.items()})
        if "prior_predictive" in wanted:
            replicates = dict(_replicates(rows, prior, prior_predictive_rng))
            found["prior_predictive"] = _by_draw(replicates, (1, PRIOR_DRAWS))

    extended = trace.copy()
    coords = _coords(rows)
    for name, dataset in found.items():
        labels = {dim: coords[dim] for dim in coords if dim in dataset.dims}
        extended[name] = xr.DataTree(dataset.assign_coords(labels))
    return extended


def flat_draws(sampled: xr.Dataset, posterior: ClosedForm) -> dict[str, Array]:
    """Each variable as (draw, ...), one chain after the other."""
    values = aligned(sampled, posterior.variables, {})
    for name, array in values.items():
        if not np.isfinite(array).all():
            raise InputError(f"{name} has draws that are not finite, so they have no likelihood")
    return {name: np.asarray(x, float).reshape(-1, *x.shape[2:]) for name, x in values.items()}


def _require_room(rows: FittedRows, wanted: Sequence[str], draws: int) -> None:
    count = rows.groups.weights.sum()
    cells = count * sum(1 if b.axis is None else len(b.axis.labels) for b in rows.blocks)
    sizes = {
        "log_likelihood": draws * count,
        "log_prior": draws,
        "observed_data": cells,
        "posterior_predictive": draws * cells,
        "prior": PRIOR_DRAWS * rows.posterior.size,
        "prior_predictive": PRIOR_DRAWS * max(cells, rows.posterior.size),
    }
    if (total := sum(sizes[name] for name in wanted)) > MAX_VALUES:
        raise LimitError(
            f"these groups need {total:,.0f} values, most of them for "
            f"{max(wanted, key=lambda name: sizes[name])}, past the limit of {MAX_VALUES:,}; name "
            "fewer in groups=, thin the trace with trace.isel(draw=slice(None, None, 10)), or use "
            "leave_one_out, which needs no draws"
        )


def _repeated(rows: FittedRows) -> FittedRows:
    weights = rows.groups.weights
    if (weights % 1).any():
        raise InputError("ArviZ takes one entry for each observation, so weights must be whole")
    chosen = np.repeat(np.arange(len(rows)), weights.astype(int) * ~rows.blank)
    if not len(chosen):
        raise InputError("data has no observed rows")
    return rows.take(chosen)


def _log_priors(posterior: ClosedForm, values: Values) -> dict[str, Any]:
    return {
        "_".join(factor.variables): (
            (),
            factor.without_data().posterior.log_density(factor.own(values)),
        )
        for factor in posterior.factors
    }


def _prior_draws(posterior: ClosedForm, rng: np.random.Generator) -> dict[str, Array]:
    parts = (
        f.named(f.without_data().posterior.random(rng, PRIOR_DRAWS)) for f in posterior.factors
    )
    return {name: draws for part in parts for name, draws in part.items()}


def _one_label(block: FactorRows) -> bool:
    return block.factor.prior.outcome == "label" and block.role != "features"


def _name(block: FactorRows) -> str:
    if block.factor.prior.has_response or block.role == "labels":
        return "y"
    if block.axis is None or block.role == "observations":
        return "x"
    return f"x_{block.axis.name}".removesuffix("_feature")


def _entry(block: FactorRows, cells: Array) -> tuple[str, Any]:
    """A label becomes the number of its level, which ArviZ can plot."""
    if _one_label(block):
        return _name(block), (("row",), cells.argmax(-1))
    if block.axis is None:
        return _name(block), (("row",), cells)
    cells[..., block.missing, :] = np.nan
    return _name(block), (("row", block.axis.name), cells)


def _blocks(rows: FittedRows) -> list[FactorRows]:
    return [block for block in (*rows.blocks, rows.label_block) if block is not None]


def _observed(rows: FittedRows) -> Iterator[tuple[str, Any]]:
    for block in _blocks(rows):
        yield _entry(block, np.array(block.rows[:, -1] if block.conditional else dense(block.rows)))


def _replicates(
    rows: FittedRows, values: Values, rng: np.random.Generator
) -> Iterator[tuple[str, Any]]:
    for block in _blocks(rows):
        factor = block.factor
        yield _entry(
            block, replicate(factor.posterior, factor.own(values), block.rows, block.groups, rng)
        )


def _by_draw(arrays: Mapping[str, Any], sizes: tuple[int, int]) -> xr.Dataset:
    shaped = {
        name: ((*SAMPLE_DIMS, *dims), array.reshape(*sizes, *array.shape[1:]))
        for name, (dims, array) in arrays.items()
    }
    return xr.Dataset(shaped, dict(zip(SAMPLE_DIMS, map(np.arange, sizes), strict=True)))


def _coords(rows: FittedRows) -> dict[str, Array]:
    """ArviZ looks rows up by label, so names that repeat give way to numbers."""
    names = coordinate(list(map(plain, rows.names))) if rows.names.is_unique else None
    axes = (block.axis for block in rows.blocks if block.axis is not None)
    return {axis.name: coordinate(axis.labels) for axis in axes} | {
        "row": np.arange(len(rows)) if names is None else names
    }
