"""ArviZ's PSIS-LOO beside the exact leave-one-out of the same quantity."""

import warnings
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp

from conjugauge.analysis.draws.trace import as_trace
from conjugauge.analysis.report.fitted_rows import FittedRows
from conjugauge.analysis.report.groups import MAX_VALUES, flat_draws
from conjugauge.models.classifiers.leave_one_out import leave_one_out
from conjugauge.models.core.arrays import Array
from conjugauge.models.core.errors import InputError, LimitError

LEAST_DRAWS = 100
ROWS_FOR_EFFICIENCY = 16


def check_loo(
    trace: Any, posterior: Any, data: Any, *, weights: Any = None, by: Any = None
) -> pd.DataFrame:
    """For each row, log p(row | the other rows) exactly and by PSIS on these draws.

    The columns are `exact`, `psis`, `difference` (PSIS minus exact), `pareto_k` and `weight`. For a
    classifier the quantity is the joint log p(x, y). Both sides hold the prior fixed.
    """
    rows = FittedRows.of(posterior, data, weights, by)
    sampled = as_trace(trace)["posterior"].to_dataset()
    draws = sampled.sizes["chain"] * sampled.sizes["draw"]
    if draws < LEAST_DRAWS:
        raise InputError(f"PSIS needs {LEAST_DRAWS} draws or more; got {draws}")
    if draws * len(rows) > MAX_VALUES:
        raise LimitError(
            f"{draws:,} draws x {len(rows):,} rows is past the limit of {MAX_VALUES:,} values; "
            "give some of the rows, or thin the trace"
        )
    exact = leave_one_out(rows.posterior, data, weights=weights, by=by).log_predictive
    return beside_psis(exact, rows, sampled)


def beside_psis(exact: Array, rows: FittedRows, sampled: xr.Dataset) -> pd.DataFrame:
    pointwise = rows.log_likelihood(flat_draws(sampled, rows.posterior))
    psis, pareto_k = _psis(pointwise, sampled.sizes["chain"])
    columns = {"exact": exact, "psis": psis, "difference": psis - exact, "pareto_k": pareto_k}
    return pd.DataFrame(columns | {"weight": rows.groups.weights}, rows.names)


def _psis(pointwise: Array, chains: int) -> tuple[Array, Array]:
    """Of (draw, row) log likelihoods. Where the largest weights tie, there is no tail to smooth."""
    draws, count = pointwise.shape
    estimate, pareto_k = np.log(draws) - logsumexp(-pointwise, axis=0), np.full(count, np.nan)
    ties = (pointwise - pointwise.min(0) < 1e-12).sum(0)
    smooth = (ties < min(draws // 5, int(3 * draws**0.5))) & np.isfinite(estimate)
    if smooth.any():
        by_chain = pointwise[:, smooth].reshape(chains, draws // chains, -1)
        few = by_chain[..., :ROWS_FOR_EFFICIENCY]
        effective = np.mean(az.ess(np.exp(few - few.max((0, 1))), method="mean"))
        group = xr.Dataset({"rows": (("chain", "draw", "row"), by_chain)})
        with warnings.catch_warnings():
            # The table shows each Pareto k, which is what ArviZ would warn of.
            warnings.simplefilter("ignore")
            found = az.loo(
                xr.DataTree.from_dict({"log_likelihood": group}),
                pointwise=True,
                reff=float(np.fmin(effective / draws, 1)),
            )
        estimate[smooth], pareto_k[smooth] = found.elpd_i, found.pareto_k
    return estimate, pareto_k
