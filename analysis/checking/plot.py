"""A result's draws beside its reference, for a notebook."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from conjugauge.analysis.draws.alignment import aligned
from conjugauge.models.core.arrays import Array
from conjugauge.models.core.axes import element_labels, quantity_names, shape_of
from conjugauge.models.core.distributions import pick
from conjugauge.models.core.errors import require_choice

MOST_PANELS = 6


def plot_against_reference(
    result: Any, var_names: Sequence[str] | None, options: Mapping[str, Any]
) -> Any:
    import arviz as az

    reference, wanted = result.reference, [var_names] if isinstance(var_names, str) else var_names
    for name in wanted or ():
        require_choice("each of var_names", name, reference.variables)
    labels = {
        label: (name, place)
        for name in wanted or reference.variables
        for place, label in enumerate(
            quantity_names(name, element_labels(reference.variables[name]))
        )
    }
    worst = [label for label in result.worst(MOST_PANELS).index if label in labels]
    shown = list(labels) if wanted else list(dict.fromkeys([*worst, *labels]))[:MOST_PANELS]

    values = aligned(result.trace["posterior"].to_dataset(), reference.variables, result.names)
    sides: dict[str, dict[str, Array]] = {"draws": {}, "reference": {}}
    levels = (np.arange(result.chains * result.draws) + 0.5) / (result.chains * result.draws)
    for label in shown:
        name, place = labels[label]
        sides["draws"][label] = values[name].reshape(result.chains, result.draws, -1)[..., place]
        marginal = _marginal(reference, name, place)
        if marginal is not None:
            # Evenly spaced quantiles are the reference with no noise of its own.
            quantiles = marginal.ppf(levels).astype(sides["draws"][label].dtype)
            sides["reference"][label] = quantiles.reshape(result.chains, result.draws)
    traces = {side: az.from_dict({"posterior": own}) for side, own in sides.items() if own}
    defaults = {"visuals": {"point_estimate_text": False}, "backend": "matplotlib", "col_wrap": 3}
    if options.get("backend", "matplotlib") == "matplotlib":
        defaults["figure_kwargs"] = {"layout": "constrained"}
    collection = az.plot_dist(traces, **{**defaults, **options})
    collection.add_legend("model", title="")
    return collection


def _marginal(reference: Any, name: str, place: int) -> Any:
    if not hasattr(reference, "__getitem__"):
        return None
    shape = shape_of(reference.variables[name])
    return pick(reference[name], shape, place) if shape else reference[name]
