"""PyMC's prior and posterior predictive draws of a user's model, for the shared sections."""

import numpy as np
import pymc as pm
import xarray as xr

from conjugauge.analysis.references.priors import may_be_improper
from conjugauge.analysis.report.content import LeftOut, Section, short
from conjugauge.analysis.report.own_model.context import ModelContext
from conjugauge.analysis.report.predictive import (
    POSTERIOR_REPLICATES,
    PRIOR_REPLICATES,
    posterior_section,
    prior_section,
)
from conjugauge.analysis.report.simulated import Replicates, SimulatedColumn

MOST_ROWS = 1_000


def prior_predictive(context: ModelContext) -> Section:
    names, model = list(context.observed), context.model
    if cause := may_be_improper(model):
        raise LeftOut(f"the prior cannot be drawn from: {cause}")
    with context.pymc("draw from the prior"):
        drawn = pm.sample_prior_predictive(
            PRIOR_REPLICATES,
            model,
            var_names=names,
            random_seed=context.seed,
            compile_kwargs=context.compiling,
        )["prior_predictive"].to_dataset()
    return prior_section(_replicates(context, drawn, "the prior"), context.plots)


def posterior_predictive(context: ModelContext) -> Section:
    drawn = context.predictive.isel(draw=slice(POSTERIOR_REPLICATES))
    return posterior_section(_replicates(context, drawn, context.source), context.plots)[0]


def _replicates(context: ModelContext, drawn: xr.Dataset, source: str) -> Replicates:
    """Each observed variable is a column. Shorter ones are filled up with missing values."""
    largest = max(x.size for x in context.observed.values())
    length, columns = min(largest, MOST_ROWS), []
    for name, observed in context.observed.items():
        simulated = drawn[name].to_numpy()[0].reshape(drawn.sizes["draw"], -1)
        if simulated.shape[1] != observed.size:
            raise LeftOut(f"PyMC simulates {name} in another shape than it was observed in")
        rows = np.sort(np.random.default_rng(context.seed).permutation(observed.size)[:length])
        values = np.full((1 + len(simulated), length), np.nan)
        values[:, : len(rows)] = np.vstack([observed.ravel()[rows], simulated[:, rows]])
        if not np.isfinite(values[:, : len(rows)] ** 2).all():
            raise LeftOut(f"data simulated from {source} overflow; it is too vague")
        whole = context.model[name].dtype.startswith(("int", "uint", "bool"))
        kind = (
            "share"
            if np.isin(values[:, : len(rows)], (0, 1)).all()
            else "count"
            if whole
            else "measure"
        )
        columns.append(SimulatedColumn(short(name), kind, (0, 0), values))
    scope = f"PyMC simulated {drawn.sizes['draw']} data sets from {source}"
    scope += f", of which {length:,} observations are used, chosen at random" * (largest > length)
    if len(context.model.observed_RVs) > len(columns):
        scope += (
            f", for {len(columns)} of the {len(context.model.observed_RVs):,} observed variables"
        )
    return Replicates(columns, np.zeros(length, int), scope + ".", largest > length, trends=True)
