"""ArviZ's PSIS-LOO and LOO-PIT on a user's model."""

from typing import Any

import numpy as np
import pymc as pm
import scipy
import xarray as xr

from conjugauge.analysis.report import panels
from conjugauge.analysis.report.content import (
    Figure,
    LeftOut,
    Panel,
    Section,
    Table,
    counted,
    number,
    short,
)
from conjugauge.analysis.report.leave_one_out import GOOD_PARETO_K
from conjugauge.analysis.report.own_model.context import ModelContext
from conjugauge.models.core.arrays import Array

MOST_ROWS = 1_000
SHOWN_ROWS = 6
LEVEL = 0.01


def leave_one_out(context: ModelContext) -> Section:
    import arviz as az

    name = max(context.observed, key=lambda name: context.observed[name].size)
    with context.pymc("compute the pointwise log likelihood"):
        pointwise = pm.compute_log_likelihood(
            context.fit_draws,
            var_names=[name],
            model=context.model,
            extend_inferencedata=False,
            progressbar=False,
            compile_kwargs=context.compiling,
        )[name]
    count = pointwise[0, 0].size
    if count < 2:
        raise LeftOut(f"{short(name)} has one joint density, with no term for each observation")
    rows = np.sort(np.random.default_rng(context.seed).permutation(count)[:MOST_ROWS])

    def by_row(values: Any) -> xr.Dataset:
        flat = np.reshape(values, (1, pointwise.sizes["draw"], -1))[..., rows]
        return xr.Dataset({"y": (("chain", "draw", "row"), flat)}, {"row": rows})

    groups = {"log_likelihood": by_row(pointwise.to_numpy())}
    with context.pymc("run leave-one-out"):
        loo = az.loo(xr.DataTree.from_dict(groups), pointwise=True, reff=1.0)
    k, elpd = loo.pareto_k.to_numpy(), loo.elpd_i.to_numpy()
    sample = f" of {count:,}, chosen at random" * (count > len(rows))
    lead = (
        f"On {counted(len(rows), 'observation')} of {short(name)}{sample}, the leave-one-out log "
        f"score is {loo.elpd:,.1f} ± {loo.se:,.1f}, and Pareto k is above {GOOD_PARETO_K} in "
        f"{(k > GOOD_PARETO_K).sum() or 'none'} of them."
    )
    text = (
        f"This is ArviZ's PSIS-LOO on {pointwise.sizes['draw']:,} draws from {context.source}, "
        f"with {number(loo.p)} effective parameters. An observation with a high k sways the fit, "
        f"and its score is not to be trusted."
    )
    cells = zip(*np.unravel_index(rows, pointwise.shape[2:]), strict=True)
    coords = [pointwise[dim].to_numpy() for dim in pointwise.dims[2:]]
    labels = [", ".join(str(own[i]) for own, i in zip(coords, cell, strict=True)) for cell in cells]
    worst = [
        [short(labels[i]), f"{elpd[i]:,.2f}", number(k[i], digits=2)]
        for i in np.argsort(elpd)[:SHOWN_ROWS]
    ]
    section = Section(
        "Leave-one-out",
        lead,
        [
            text,
            Table("The least likely observations", ["Observation", "Log score", "Pareto k"], worst),
        ],
    )

    drawn = [_pareto_panel(rows, k)] if context.plots else []
    try:
        if context.observed[name].size != count:
            raise LeftOut("each observation is a vector")
        observed = xr.Dataset({"y": ("row", context.observed[name].ravel()[rows])}, {"row": rows})
        groups |= {
            "posterior": context.fit_draws["posterior"].to_dataset(),
            "observed_data": observed,
            "posterior_predictive": by_row(context.predictive[name].to_numpy()),
        }
        with context.pymc("compute LOO-PIT"):
            weights = xr.Dataset({"y": loo.log_weights})
            pit = az.loo_pit(
                xr.DataTree.from_dict(groups),
                log_weights=weights,
                pareto_k=xr.Dataset({"y": loo.pareto_k}),
                random_state=context.seed,
            )["y"].to_numpy()
    except LeftOut as cause:
        section.add(f"LOO-PIT is left out, because {cause}.")
    else:
        test = scipy.stats.kstest(pit, "uniform")
        section.concern = bool(test.pvalue < LEVEL)
        verdict = (
            "are not uniform, so the predictions are miscalibrated"
            if section.concern
            else "look uniform"
        )
        size = f"Kolmogorov's distance {test.statistic:.2f}, p = {number(test.pvalue, digits=2)}"
        sentence = f"The LOO-PIT values {verdict} ({size})."
        if section.concern:
            section.lead, sentence = sentence, section.lead
        section.add(sentence)
        drawn += [_pit_panel(pit)] if context.plots else []
    if drawn:
        caption = (
            "A point for each observation."
            + " Calibrated predictions keep the curve within the band." * (len(drawn) > 1)
        )
        section.blocks.insert(1, Figure(caption, drawn))
    return section


def _pareto_panel(rows: Array, k: Array) -> Panel:
    ax = panels.new_axes(left=0.2)
    ax.axhline(GOOD_PARETO_K, color=panels.ORANGE, ls="--", lw=1)
    panels.scatter(ax, rows, k)
    ax.set(xlabel="observation", ylabel="Pareto k")
    return panels.panel("Pareto k", ax)


def _pit_panel(pit: Array) -> Panel:
    ax, levels = panels.new_axes(left=0.2), np.linspace(0, 1, 101)
    band = scipy.stats.kstwo.isf(LEVEL, len(pit))
    ax.axhspan(-band, band, color=panels.GREEN, alpha=0.1, lw=0)
    ax.axhline(0, color=panels.GREY, lw=0.8)
    ax.plot(levels, (pit[:, None] <= levels).mean(0) - levels, color=panels.BLUE)
    ax.set(xlabel="LOO-PIT", ylabel="share below, less its due")
    return panels.panel("LOO-PIT", ax)
