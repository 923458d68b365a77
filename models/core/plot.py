"""A closed form's prior and posterior, for a notebook. This module imports ArviZ."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle, islice, zip_longest
from typing import Any

import arviz as az
import numpy as np

from conjugauge.models.core.axes import element_labels, quantity_names, shape_of
from conjugauge.models.core.distributions import pick
from conjugauge.models.core.errors import require_choice
from conjugauge.models.core.factor import Factor

MOST_PANELS = 12
QUANTILES = 2000


def plot_updating(
    factors: Sequence[Factor], var_names: Sequence[str] | None, options: Mapping[str, Any]
) -> Any:
    owners = {factor.prefix + name: (factor, name) for factor in factors for name in factor.axes}
    wanted = [var_names] if isinstance(var_names, str) else list(var_names or owners)
    for name in wanted:
        require_choice("each of var_names", name, owners)
    each = [list(islice(_elements(*owners[name]), MOST_PANELS)) for name in wanted]
    in_turn = [own[0] for turn in zip_longest(*each) for own in turn if own][:MOST_PANELS]
    shown = {own[0]: own[1:] for elements in each for own in elements if own[0] in in_turn}

    # Evenly spaced quantiles are the posterior with no noise of their own.
    levels, discrete = (np.arange(QUANTILES) + 0.5) / QUANTILES, factors[0].prior.discrete
    values = {label: after.ppf(levels)[None] for label, (_, after) in shown.items()}
    style = {
        "kind": "ecdf" if discrete else "kde",
        "ci_prob": 0.95,
        "visuals": {"dist": False, "point_estimate_text": False},
        "col_wrap": 3,
        "figure_kwargs": {"layout": "constrained"},
    }
    collection = az.plot_dist(
        az.from_dict({"posterior": values}), **style | dict(options), backend="matplotlib"
    )
    for label, (before, after) in shown.items():
        ax = collection.get_target(label, {})
        _curves(ax, before, after, discrete)
    figure = collection.get_viz("figure")
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    total = sum(int(np.prod(shape_of(owners[name][0].variables[name]))) for name in wanted)
    if len(shown) < total:
        figure.suptitle(f"{len(shown)} of {total:,} parameters; var_names= chooses among variables")
    return collection


def _elements(factor: Factor, name: str) -> Iterator[tuple[str, Any, Any]]:
    """Each one's label, prior and posterior. Of a covariance matrix, they are the variances."""
    sides = [own.posterior.marginals()[name] for own in (factor.without_data(), factor)]
    axes = factor.axes[name]
    labels = element_labels(axes[: len(axes) - (factor.prior.variables[name] == 2)])
    if factor.prior.variables[name] == 2:
        sides, axes = [own.variances() for own in sides], axes[:-1]
        labels = [f"{x}, {y}" for x, y in zip(labels, cycle(axes[-1].labels), strict=False)]
    for place, label in enumerate(quantity_names(factor.prefix + name, labels)):
        before, after = (pick(own, shape_of(axes), place) for own in sides)
        yield label, before, after


def _curves(ax: Any, before: Any, after: Any, discrete: bool) -> None:
    """Exact, since a smoothed sample cannot show a vague prior beside its posterior."""
    if discrete:
        ax.plot(after.points, before.masses, "s", color="0.4", label="prior")
        ax.plot(after.points, after.masses, "o", color="C0", label="posterior")
        return
    low, high = after.ppf(np.array([0.002, 0.995]))
    reach = np.clip(before.ppf(np.array([0.01, 0.99])), 2 * low - high, 2 * high - low)
    x = np.linspace(min(low, reach[0]), max(high, reach[1]), 300)
    ax.plot(x, before.pdf(x), "--", color="0.4", label="prior")
    ax.plot(x, after.pdf(x), color="C0", label="posterior")
