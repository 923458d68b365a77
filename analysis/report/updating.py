"""How the data moved the prior, and how much the prior still matters. All of it is exact."""

from collections.abc import Mapping, Sequence
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from conjugauge.analysis.report import panels
from conjugauge.analysis.report.content import (
    Figure,
    LeftOut,
    Panel,
    Section,
    Table,
    between,
    counted,
    number,
)
from conjugauge.analysis.report.context import Context
from conjugauge.analysis.report.parameters import Parameters, Variable, centre_and_spread
from conjugauge.models.core.arrays import Array
from conjugauge.models.core.distributions import PointMasses
from conjugauge.models.core.errors import UndefinedError
from conjugauge.models.core.factor import Factor
from conjugauge.models.core.family import Family

MOST_ROWS = 15
MOST_SENSITIVE_ROWS = 5
# In posterior SD. It is also the error in location that the check tolerates by default.
NOTABLE_SHIFT = 0.25
NOTABLE_CHANGES = 0.02
MOST_PREDICTED_ROWS = 2_000
WEIGHTS = {"half": 0.5, "twice": 2.0}


def prior_and_posterior(context: Context) -> Section:
    after = [variable for own in context.parameters for variable in own.posterior]
    before = [
        v for own in context.parameters for v in own.under(own.factor.without_data().posterior)
    ]
    ratios = [
        np.nan_to_num(
            centre_and_spread(new.distribution)[1] / centre_and_spread(old.distribution)[1], nan=1
        )
        for new, old in zip(after, before, strict=True)
    ]
    [(place, element)], everything = _largest(ratios, 1), np.concatenate(ratios)
    widest, share = after[place].label(element), _percent(everything.max())
    lead = f"The posterior of {widest} is {share} as wide as its prior."
    if len(everything) > 1:
        lead = (
            f"The typical posterior is {_percent(np.median(everything))} as wide as its prior; the "
            f"widest is {widest}, at {share}."
        )

    in_turn = zip_longest(
        *([(i, j) for j in range(len(v))[:MOST_ROWS]] for i, v in enumerate(after))
    )
    telling = [entry for turn in in_turn for entry in turn if entry is not None]
    rows = [_summary(after[i], before[i], j) for i, j in sorted(telling[:MOST_ROWS])]
    caption = "The exact posterior"
    if len(rows) < context.posterior.size:
        caption += f": {len(rows)} of {counted(context.posterior.size, 'parameter')}"
    head = ["Parameter", "Mean", "SD", "95% interval", "Prior's 95% interval"]
    section = Section("Prior, likelihood and posterior", lead, [Table(caption, head, rows)])
    if context.plots:
        drawn = [
            _updating_panel(after[i].label(j), before[i].single(j), after[i].single(j))
            for i, j in telling[: panels.MOST_PANELS]
        ]
        caption = (
            "Each curve is scaled to its own peak. The likelihood is that of this one parameter, "
            "with the others integrated out."
        )
        section.blocks.insert(0, Figure(caption, drawn))
    return section


def prior_sensitivity(context: Context) -> Section:
    variables = [variable for own in context.parameters for variable in own.posterior]
    factors = [own.factor for own in context.parameters]
    fitted: Any = context.posterior
    given = fitted.priors.values() if context.classifier else [fitted.family]
    own_scale = any(prior.has_own_scale for prior in given)
    distributions = {
        name: [_under_weight(factor, times, own_scale) for factor in factors]
        for name, times in WEIGHTS.items()
    }
    varied = {
        name: list(chain(*map(Parameters.under, context.parameters, own)))
        for name, own in distributions.items()
    }
    shifts = []
    for place, variable in enumerate(variables):
        centre, spread = centre_and_spread(variable.distribution)
        moved = np.array(
            [centre_and_spread(others[place].distribution)[0] for others in varied.values()]
        )
        shifts.append(np.where(spread > 0, (moved - centre) / spread, 0))
    sizes = [abs(np.nan_to_num(shift)).max(0) for shift in shifts]
    worst, everything = _largest(sizes, MOST_SENSITIVE_ROWS), np.concatenate(sizes)

    name = variables[worst[0][0]].label(worst[0][1]) + " most," * (len(everything) > 1)
    lead = (
        f"Halving or doubling the weight of the prior moves {name} by {everything.max():.2f} "
        "posterior SD"
    )
    notable = int((everything > NOTABLE_SHIFT).sum())
    text = "Each posterior is exact, under a prior worth half or twice as many observations."
    if len(everything) > 1:
        text += (
            f" Of the {len(everything):,} parameters examined, {notable:,} moved by more than "
            f"{NOTABLE_SHIFT} SD."
        )
    # The share of a rare level always leans on the prior, so a classifier is judged by its answers.
    concern = bool(notable) and context.classifier is None
    if (changed := _changed_predictions(context, list(distributions.values()))) is not None:
        share = _percent(changed) if changed else "none"
        lead += f", and changes the predicted class of {share} of the rows"
        concern = changed > NOTABLE_CHANGES

    rows = [[variables[i].label(j), *(f"{x:+.2f}" for x in shifts[i][:, j])] for i, j in worst]
    caption = "The largest shifts of the posterior's centre, in its SD"
    table = Table(caption, ["Parameter", "Half the weight", "Twice the weight"], rows)
    section = Section("Prior sensitivity", lead + ".", [text, table], concern)
    if context.plots:
        drawn = [
            _sensitivity_panel(variables[i], {key: own[i] for key, own in varied.items()}, j)
            for i, j in worst[: panels.MOST_PANELS]
        ]
        section.blocks.insert(1, Figure("The posterior under three weights of the prior.", drawn))
    return section


def _under_weight(factor: Factor, times: float, own_scale: bool) -> Family:
    """The posterior under a prior that is worth `times` as many observations."""
    prior = factor.prior
    try:
        varied = (
            prior.reweighted(times)
            if own_scale
            else prior.reweighted_default(times, factor.posterior)
        )
    except UndefinedError as error:
        raise LeftOut(str(error)) from error
    return varied.updated(factor.statistics)


def _changed_predictions(
    context: Context, alternatives: Sequence[Sequence[Family]]
) -> float | None:
    """The share of rows whose class depends on the prior. Distributions are in the parameters'
    order.
    """
    classifier, rows = context.classifier, context.given_rows
    if classifier is None or not rows:
        return None
    rows = rows.take(context.rng("changes").permutation(len(rows))[:MOST_PREDICTED_ROWS])

    def predicted(distributions: Sequence[Any]) -> Array:
        shares = classifier.fixed_shares
        total = np.log(distributions[-1].predictive().shares if shares is None else shares)
        for block, distribution in zip(rows.blocks, distributions, strict=False):
            own = distribution.predictive().log_prob(block.rows)
            total = total + np.where(block.missing[:, None], 0, own)
        return total.argmax(-1)

    usual = predicted([own.factor.posterior for own in context.parameters])
    changed = np.any([predicted(distributions) != usual for distributions in alternatives], axis=0)
    return float(np.average(changed, weights=rows.groups.weights))


def _largest(scores: Sequence[Array], count: int) -> list[tuple[int, int]]:
    """The variable and element of the highest scores."""
    entries = [(i, int(j)) for i, own in enumerate(scores) for j in np.argsort(-own)[:count]]
    return sorted(entries, key=lambda entry: -scores[entry[0]][entry[1]])[:count]


def _percent(share: float) -> str:
    if not 0.001 <= share <= 10:
        return "under 0.1%" if share < 1 else "over 1,000%"
    return f"{number(100 * share, digits=2)}%"


def _summary(after: Variable, before: Variable, element: int) -> list[str]:
    distribution, ends = after.single(element), np.array([0.025, 0.975])
    (low, high), prior_ends = distribution.ppf(ends), before.single(element).ppf(ends)
    moments = number(distribution.mean(), (high - low) / 4), number(distribution.std())
    return [after.label(element), *moments, between(low, high), between(*prior_ends)]


def _updating_panel(title: str, prior: Any, posterior: Any) -> Panel:
    if isinstance(posterior, PointMasses):
        x, before, after = posterior.points, np.log(prior.masses), np.log(posterior.masses)
    else:
        low, high = posterior.ppf(np.array([0.005, 0.995]))
        # Show the prior too, unless the posterior would shrink to a spike.
        reach = np.clip(prior.ppf(np.array([0.05, 0.95])), 2 * low - high, 2 * high - low)
        x = np.linspace(min(low, reach[0]), max(high, reach[1]), 200)
        before, after = prior.logpdf(x), posterior.logpdf(x)
    logs = {"prior": before, "likelihood": after - before, "posterior": after}
    curves = {name: np.exp(y - y[np.isfinite(y)].max(initial=-np.inf)) for name, y in logs.items()}
    return _curves_panel(title, x, curves, isinstance(posterior, PointMasses))


def _sensitivity_panel(used: Variable, varied: Mapping[str, Variable], element: int) -> Panel:
    distributions = {name: own.single(element) for name, own in {**varied, "as used": used}.items()}
    first = distributions["as used"]
    if discrete := isinstance(first, PointMasses):
        x, curves = (
            first.points,
            {name: distribution.masses for name, distribution in distributions.items()},
        )
    else:
        ends = np.array(
            [distribution.ppf(np.array([0.005, 0.99])) for distribution in distributions.values()]
        )
        low, high = first.ppf(np.array([0.02, 0.98]))
        x = np.linspace(max(ends.min(), 2 * low - high), min(ends.max(), 2 * high - low), 200)
        curves = {name: distribution.pdf(x) for name, distribution in distributions.items()}
    return _curves_panel(used.label(element), x, curves, discrete)


def _curves_panel(title: str, x: Array, curves: Mapping[str, Array], discrete: bool) -> Panel:
    """The last of the three curves is the posterior."""
    ax = panels.new_axes(left=0)
    styles = [(panels.GREY, ":", "s", 3), (panels.ORANGE, "--", "x", 3), (panels.BLUE, "-", "o", 2)]
    for (name, y), (colour, dashes, marker, layer) in zip(curves.items(), styles, strict=True):
        ax.plot(x, y, marker if discrete else dashes, color=colour, label=name, zorder=layer)
    if discrete:
        ax.vlines(x, 0, y, color=colour)
    else:
        ax.fill_between(x, y, color=colour, alpha=0.12, lw=0)
    # A density may be unbounded at an edge, and must not flatten the posterior.
    peak = np.nan_to_num(y, posinf=0).max() if discrete else np.nanquantile(y, 0.99)
    top = np.fmin(ax.get_ylim()[1], 2.5 * peak)
    ax.set_ylim(0, 1.15 * (top or 1))
    ax.legend(loc="upper center", ncols=3, columnspacing=1, borderaxespad=0, borderpad=0)
    return panels.panel(title, ax)
