"""Power-scale a user's top-level priors, by ArviZ's Pareto-smoothed importance sampling."""

import numpy as np
import pymc as pm
from arviz_stats.base import array_stats
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort

from conjugauge.analysis.references.bounds import bounds
from conjugauge.analysis.references.graph import INCREMENTING, JOINING, MOVING, op_name
from conjugauge.analysis.references.priors import parents
from conjugauge.analysis.report.content import LeftOut, Section, Table, counted, joined, short
from conjugauge.analysis.report.leave_one_out import GOOD_PARETO_K
from conjugauge.analysis.report.own_model.context import DRAWS, ModelContext
from conjugauge.analysis.report.updating import NOTABLE_SHIFT, WEIGHTS
from conjugauge.models.core.arrays import per_draw, ratio
from conjugauge.models.core.axes import element_labels, quantity_names

MOST_ROWS = 5
MOST_ELEMENTS = 100
_PRODUCTS = {"Mul", "TrueDiv", "Dot"}
_LINEAR = {"DimShuffle", "CumOp", "Neg", "Cast", *_PRODUCTS, *MOVING, *JOINING, *INCREMENTING}


def top_level(model: pm.Model) -> list[str]:
    """The continuous variables whose priors the analyst chose: all but the group effects."""
    return [
        rv.name
        for rv in model.free_RVs
        if rv.dtype.startswith("float")
        and not parents(rv, model)
        and not _is_non_centred(rv, model)
    ]


def _is_non_centred(rv: Variable, model: pm.Model) -> bool:
    """An unbounded array that other variables scale before anything else is done to it."""
    if not rv.type.ndim or bounds(model, rv)[0].max() > -np.inf:
        return False
    linear, random = {rv}, set(model.free_RVs) - {rv}
    for node in toposort(model.basic_RVs + model.potentials):
        inputs = node.inputs if op_name(node) in _PRODUCTS else node.inputs[:1]
        if op_name(node) in _PRODUCTS and linear & set(inputs) and random & set(inputs):
            return True
        if op_name(node) in _LINEAR and linear & set(node.inputs):
            linear.update(node.outputs)
        elif random & set(node.inputs) and not op_name(node).startswith("Shape"):
            random.update(set(node.outputs) - {rv})
    return False


def prior_sensitivity(context: ModelContext) -> Section:
    names = top_level(context.model)
    if not names:
        raise LeftOut("the model has no continuous variable with a top-level prior")
    with context.pymc("compute the log prior"):
        trace = context.posterior(DRAWS)
        priors = pm.stats.compute_log_prior(
            trace,
            var_names=names,
            model=context.model,
            extend_inferencedata=False,
            progressbar=False,
            compile_kwargs={"mode": "FAST_COMPILE"},
        )
        log_prior = np.sum([per_draw(own.to_numpy()[0]) for own in priors.values()], axis=0)
        if not np.ptp(log_prior) > 1e-9:
            raise LeftOut("the top-level priors are flat, so they have no weight to vary")
        # ArviZ smooths the weights exp(-x).
        smoothed = [array_stats.psislw((1 - power) * log_prior) for power in WEIGHTS.values()]

    variables = context.reference.variables
    labels = [
        label for name in names for label in quantity_names(name, element_labels(variables[name]))
    ]
    draws = np.hstack([context.draws[name].reshape(len(log_prior), -1) for name in names])[
        :, :MOST_ELEMENTS
    ]
    low, centre, high = np.quantile(draws, [0.1587, 0.5, 0.8413], axis=0)
    moved = [
        np.quantile(draws, 0.5, axis=0, weights=np.exp(own), method="inverted_cdf")
        for own, _ in smoothed
    ]
    shifts = ratio(moved - centre, (high - low) / 2)
    sizes = abs(shifts).max(0)
    order = np.argsort(-sizes)[:MOST_ROWS]
    lead = (
        f"Halving or doubling the weight of the prior moves {short(labels[order[0]])}"
        f"{' most,' * (len(sizes) > 1)} by {sizes.max():.2f} posterior SD."
    )
    text = (
        f"The top-level priors ({joined(names, 12)}) are raised to the powers 0.5 and 2, by "
        f"reweighting {len(draws):,} draws from {context.source}. Those of group effects are left "
        f"alone, so that centred and non-centred models compare. Of the "
        f"{counted(len(sizes), 'parameter')} examined, {(sizes > NOTABLE_SHIFT).sum():,} moved by "
        f"more than {NOTABLE_SHIFT} SD."
    )
    if (k := max(float(own) for _, own in smoothed)) > GOOD_PARETO_K:
        text += f" The weights have a Pareto k of {k:.2f}, so the true shifts may be larger."
    rows = [[short(labels[i]), *(f"{x:+.2f}" for x in shifts[:, i])] for i in order]
    table = Table(
        "The largest shifts of the posterior's centre, in its SD",
        ["Parameter", "Half the weight", "Twice the weight"],
        rows,
    )
    return Section("Prior sensitivity", lead, [text, table], bool(sizes.max() > NOTABLE_SHIFT))
