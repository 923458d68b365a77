"""The data and the model: columns, priors, and the contrasts between groups."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, islice
from typing import Any

import numpy as np

from conjugauge.analysis.report.content import (
    Section,
    Table,
    between,
    counted,
    datum,
    joined,
    number,
    short,
)
from conjugauge.analysis.report.context import Context
from conjugauge.analysis.report.fitted_rows import FittedRows
from conjugauge.analysis.report.ranking import Ranking, chance
from conjugauge.analysis.report.statements import statements
from conjugauge.models.classifiers.classifier import ClassifierPosterior
from conjugauge.models.core.family import Family
from conjugauge.models.core.posterior import Posterior

MOST_GROUPS = 12
MOST_CONTRASTS = 10
MOST_COLUMNS_WITH_OWN_PRIOR = 8


def data_and_model(context: Context) -> Section:
    posterior, blocks = context.posterior, []
    if isinstance(posterior, ClassifierPosterior):
        used = len(posterior.schema.names) - len(posterior.left_out)
        lead = (
            f"{posterior.title.split(':')[0]} was fitted to "
            f"{counted(context.fitted_sizes.sum(), 'row')} in "
            f"{counted(len(posterior.classes), 'class', 'classes')}, "
            f"using {counted(used, 'column')}"
        )
        blocks += _classifier_blocks(context, posterior)
    else:
        assert isinstance(posterior, Posterior)
        groups = f" in {counted(len(posterior.groups), 'group')}" if posterior.groups else ""
        total = counted(context.fitted_sizes.sum(), posterior.family_of_rows.unit)
        lead = f"{type(posterior.family).__name__} was fitted to {total}{groups}"
        row = [", ".join(posterior.variables), _written(posterior.prior, posterior.explicit)]
        blocks.append(Table("Prior", ["Parameters", "Prior"], [row], 2))
    if not posterior.explicit:
        blocks.append("* A default prior, which took its location or scale from the data.")
    if context.uses_pymc and context.given_rows and not context.given_rows.blank.all():
        blocks.append(_textbook_statements(context.given_rows))
    if context.group_labels is not None:
        blocks.insert(0, _sizes(context))
    if context.is_sample and context.given_rows is not None:
        blocks.insert(
            0,
            f"The checks of fit use a sample of {counted(len(context.given_rows), 'row')}, so an "
            f"odd row outside it is not seen. The posterior uses all rows.",
        )
    return Section(
        "Data and model", f"{lead}; it has {counted(posterior.size, 'parameter')}.", blocks
    )


def _textbook_statements(rows: FittedRows) -> Table:
    from conjugauge.analysis.checking.textbook import Excerpt

    blocks = [block for block in (rows.label_block, *rows.blocks) if block is not None]
    # With weights, each observed variable would be a Potential.
    parts = (
        (b.factor, b.rows, replace(b.groups, weights=np.ones(len(b.groups.index)))) for b in blocks
    )
    caption = "The textbook model, with a term for each row, as PyMC writes it for a few columns"
    return statements(Excerpt.of(parts).model(), caption)


def _sizes(context: Context) -> Table:
    labels, sizes = context.group_labels or (), context.fitted_sizes
    largest = np.sort(np.argsort(-sizes, kind="stable")[:MOST_GROUPS])
    kind, kinds = ("Class", "classes") if context.classifier else ("Group", "groups")
    rows = [[short(labels[i]), datum(sizes[i]), f"{sizes[i] / sizes.sum():.1%}"] for i in largest]
    caption = f"The {len(rows)} largest {kinds}" if len(rows) < len(sizes) else kinds.title()
    fitted: Any = context.posterior
    amount = fitted.family.size_name.title() if getattr(fitted, "sized", False) else "Count"
    return Table(caption, [kind, amount, "Share"], rows)


def _classifier_blocks(context: Context, posterior: ClassifierPosterior) -> list[Any]:
    by_type: dict[str, list[Any]] = {}
    for name, column_type in posterior.schema.column_types.items():
        why = posterior.left_out.get(name)
        by_type.setdefault(f"left out: {why}" if why else column_type, []).append(name)
    for name, why in posterior.schema.left_out.items():
        by_type.setdefault(f"left out: {why}", []).append(name)
    order = sorted(by_type, key=lambda column_type: column_type.startswith("left out"))
    rows = [[column_type, joined(by_type[column_type], most=30)] for column_type in order]
    blocks: list[Any] = [Table("Columns", ["Read as", "Columns"], rows, 2)]
    if posterior.unlabelled:
        blocks.append(f"Left out for want of a label: {counted(posterior.unlabelled, 'row')}.")
    head = ["Parameters", "Prior"]
    caption = "Priors" + (", with a value for each class" * (not posterior.explicit))
    return [*blocks, Table(caption, head, list(_priors(posterior)), 2)]


def _priors(posterior: ClassifierPosterior) -> Iterator[list[str]]:
    if posterior.class_factor is not None:
        yield ["class_p", _written(posterior.class_factor.prior, True)]
    elif posterior.fixed_shares is not None:
        yield ["class shares", "fixed at " + joined(list(map(number, posterior.fixed_shares)), 12)]
    for term in posterior.terms:
        factor = term.factor
        names, axes = ", ".join(factor.variables), next(iter(factor.axes.values()))
        labels, prior = axes[-1].labels, factor.prior
        varies = any(np.ndim(value) for value in prior.hyperparameters.values())
        per_column = 0 in prior.variables.values()
        if not (per_column and varies and len(labels) <= MOST_COLUMNS_WITH_OWN_PRIOR):
            yield [names, _written(prior, term.explicit)]
            continue
        for column, label in enumerate(labels):
            fields = prior.hyperparameters.items()
            own = replace(prior, **{name: x[..., column] for name, x in fields if np.ndim(x)})
            yield [f"{names} of {short(label)}", _written(own, term.explicit)]


def _written(prior: Family, explicit: bool) -> str:
    # The space lets a narrow page break the line there.
    return prior.written().replace("(", " (", 1) + " *" * (not explicit)


def contrasts(context: Context) -> Section | None:
    posterior = context.posterior
    if not isinstance(posterior, Posterior) or len(posterior.groups or ()) < 2:
        return None
    groups, (variable, axes) = posterior.groups or (), next(iter(posterior.variables.items()))
    largest = np.sort(np.argsort(-context.fitted_sizes, kind="stable")[:5])
    levels: list[Any] = [None]
    if len(axes) > 1:
        levels = [
            axes[1].labels[i] for i in np.argsort(-context.parameters[0].interest, kind="stable")
        ]
    wanted = (
        (groups[a], groups[b], level) for level in levels for a, b in combinations(largest, 2)
    )
    found, rows = [], []
    for first, second, level in islice(wanted, MOST_CONTRASTS):
        found.append(contrast := posterior.contrast(first, second, level=level))
        name = variable if level is None else f"{variable}[{short(level)}]"
        low, high = contrast.interval
        numbers = [
            number(contrast.mean, high - low),
            between(low, high),
            chance(contrast.probability),
        ]
        rows.append([name, short(first), short(second), *numbers])
    name, first, second, _, interval, surest = rows[
        int(np.argmax([abs(contrast.probability - 0.5) for contrast in found]))
    ]
    lead = (
        f"The probability that {name} is higher in {first} than in {second} is {surest}, and the "
        f"95% interval of the difference is {interval}."
    )
    possible = len(levels) * len(groups) * (len(groups) - 1) // 2
    caption = "First minus second, exactly"
    if possible > len(rows):
        caption += f": {len(rows)} of {possible:,} contrasts, among the largest groups"
    head = ["Parameter", "First", "Second", "Mean", "95% interval", "P(above 0)"]
    section = Section("Contrasts", lead, [Table(caption, head, rows, 3)])
    if (ranking := Ranking.of(posterior)) is not None:
        section.blocks.append(ranking.shown())
    return section
