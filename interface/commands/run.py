"""conjugauge run: a table in; a verdict, a report, a trace and a model out."""

import argparse
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from pathlib import Path
from textwrap import fill
from typing import Any

import pandas as pd

from conjugauge.analysis.checking.result import EXIT_STATUS, Result
from conjugauge.analysis.publishing import publishing, require_writable, write_trace
from conjugauge.analysis.report.page import Draft, draft, report
from conjugauge.analysis.report.pages import versions
from conjugauge.analysis.report.ranking import Ranking
from conjugauge.analysis.report.updating import MOST_ROWS as MOST_PARAMETERS_IN_REPORT
from conjugauge.commands.background import in_background
from conjugauge.commands.columns import Columns, Fit
from conjugauge.commands.fit_classifier import fit_classifier
from conjugauge.commands.fit_family import fit_family
from conjugauge.commands.model_names import CLASSIFIER_MODELS, CLASSIFIERS
from conjugauge.commands.priors import read_priors
from conjugauge.commands.summary import (
    SUMMARY_FILE,
    require_replaceable,
    summary_lines,
    write_summary,
)
from conjugauge.commands.terminal import as_json, flag_lines, say, table_note
from conjugauge.model_file import Saved, dumps
from conjugauge.models.classifiers.doubts import doubtful_columns
from conjugauge.models.core.errors import InputError, listed
from conjugauge.models.core.validation import checked_seed, require_counts

OUTPUTS = ("report.html", "trace.nc", "model.json", "result.json", SUMMARY_FILE)
OUTPUTS_OF_CHECK = ("check-report.html", "check-result.json")
MOST_CLASSES, MOST_GROUPS, MOST_COLUMNS = 12, 40, 20


def execute(options: argparse.Namespace) -> int:
    with ExitStack() as helpers:
        return _run(options, helpers)


def _run(options: argparse.Namespace, helpers: ExitStack) -> int:
    folder = Path(options.out)
    require_writable(folder, OUTPUTS)
    require_replaceable(folder)
    checked_seed(options.seed)
    require_counts(draws=options.draws, max_draws=options.max_draws)
    if options.per_row and options.exact_only:
        raise InputError("--per-row chooses the model to sample, but --exact-only samples none")
    fit_model = fit_classifier if options.model in CLASSIFIER_MODELS else fit_family
    columns, fit = fit_model(options, read_priors(options.prior))
    posterior, notes = fit.posterior, columns.table.notes + columns.notes
    used = [name for name in columns.features if name not in fit.left_out]
    notes += doubtful_columns(columns.sample, used, settled=columns.kinds)
    priors = {", ".join(factor.variables): repr(factor.prior) for factor in posterior.factors}
    plots = not options.exact_only if options.plots is None else options.plots
    textbook, compared = None, None
    if not options.exact_only:
        posterior.require_sampling_room(4, min(options.draws, options.max_draws))
        # ArviZ's base inspects each frame of the stack, which is slow from deep in other imports.
        _import_for_helpers("arviz_base", "pymc")
        from conjugauge.commands.per_row import textbook_gap, textbook_model

        if options.per_row:
            textbook = textbook_model(columns, fit)
        else:
            compared = helpers.enter_context(in_background(partial(textbook_gap, fit)))
        _import_for_helpers("arviz", *["matplotlib.figure"] * plots)
    ranking = Ranking.of(posterior)
    say(options, *_description(columns, fit, notes, priors), *_ranking_lines(ranking), "")

    result, drafted, summary = None, None, posterior.summary()
    shown = {**fit.rows, "plots": plots, "comparison": fit.comparison, "seed": options.seed}
    if options.exact_only:
        say(options, "Exact posterior, with 95% intervals (no MCMC, so no verdict):")
        say(options, *summary_lines(posterior, summary))
    else:
        if fit.model not in CLASSIFIERS:
            say(options, "Exact posterior, with 95% intervals:")
            say(options, *summary_lines(posterior, summary), "")
        early = helpers.enter_context(in_background(partial(draft, posterior, **shown)))
        result = _verdict(options, fit, textbook, compared)
        late = helpers.enter_context(in_background(partial(draft, result, **shown)))

        def drafted() -> Draft:
            return early() | late()

        say(options, result, *table_note(result, "result.json"))

    flags: list[str] = []
    source = {"target": columns.target, "by": columns.by, "weights": columns.weights, **fit.source}
    content = {"verdict": None} if result is None else result.to_dict()
    content |= {
        "model": fit.model,
        "prediction": fit.prediction,
        "calibration": fit.calibration,
        "rows": columns.rows,
        "source": source,
        "columns": fit.column_types,
        "left_out": fit.left_out,
        "notes": notes,
        "priors": priors,
        "per_row": textbook is not None,
        "contrasts": fit.contrasts,
        "ranking": None
        if ranking is None
        else json.loads(ranking.table.reset_index().to_json(orient="records", double_precision=15)),
        "comparison": None
        if fit.comparison is None
        else json.loads(fit.comparison.to_json(orient="index")),
        "flags": flags,
        "versions": versions(),
    }
    whole = f"{SUMMARY_FILE}, beside this report, has the summary of every parameter."
    with publishing(folder) as staging, ExitStack() as writing:
        if result is not None:
            write = partial(write_trace, result.trace, staging / "trace.nc")
            trace_written = writing.enter_context(in_background(write))
        (staging / "model.json").write_text(
            dumps(Saved(posterior, fit.prediction or "bayes", source)), encoding="utf-8"
        )
        write_summary(summary, staging)
        report(
            result or posterior,
            staging / "report.html",
            **shown,
            notes=[*notes, *_family_columns(fit), whole],
            title=f"{columns.target} in {columns.table.path.name}",
            on_flag=flags.append,
            drafted=drafted,
        )
        (staging / "result.json").write_text(as_json(content), encoding="utf-8")
        if result is not None:
            trace_written()
    written = [name for name in OUTPUTS if result is not None or name != "trace.nc"]
    say(options, *flag_lines(flags), "", f"Wrote {', '.join(written)} to {folder}")
    if len(summary) > MOST_PARAMETERS_IN_REPORT:
        say(
            options,
            f"The report shows {MOST_PARAMETERS_IN_REPORT} of the {len(summary):,} parameters; "
            f"{SUMMARY_FILE} has them all.",
        )
    for name in (*OUTPUTS, *OUTPUTS_OF_CHECK):
        if name not in written and (folder / name).exists():
            say(options, f"The {name} in that folder is from an earlier run.")
    if options.json:
        print(as_json(content), end="")
    return 0 if result is None else EXIT_STATUS[result.verdict]


def _import_for_helpers(*names: str) -> None:
    """Or each helper process would import these for itself."""
    for name in names:
        import_module(name)


def _verdict(
    options: argparse.Namespace, fit: Fit, textbook: Any, compared: Callable[[], Any] | None
) -> Result:
    """Of the textbook model's draws, or else of the fast model's, which is compared with it."""
    from conjugauge.analysis.checking.model_density import with_density
    from conjugauge.analysis.checking.verify import verify

    settings = {name: getattr(options, name) for name in ("sampler", "draws", "max_draws", "seed")}
    result = verify(fit.posterior, model=textbook, **settings)
    return result if compared is None or (gap := compared()).matches else with_density(result, gap)


def _family_columns(fit: Fit) -> list[str]:
    if fit.model in CLASSIFIERS:
        return []
    used = [f"{name}: {how}." for name, how in fit.column_types.items()]
    left_out = [f"Left out {name}: {why}." for name, why in fit.left_out.items()]
    return [
        *_cut(used, MOST_COLUMNS, "{:,} more columns are used; result.json names them."),
        *_cut(left_out, MOST_COLUMNS, "{:,} more columns were left out; result.json names them."),
    ]


def _cut(items: list[str], most: int, rest: str) -> list[str]:
    return items[:most] + [rest.format(len(items) - most)] * (len(items) > most)


def _grouped(by_name: Mapping[str, str], before: str = "") -> Iterator[str]:
    for value in dict.fromkeys(by_name.values()):
        names = listed((name for name, own in by_name.items() if own == value), most=12)
        yield fill(f"{before}{value}: {names}", 100, initial_indent="  ", subsequent_indent="    ")


def _description(
    columns: Columns, fit: Fit, notes: list[str], priors: Mapping[str, str]
) -> Iterator[str]:
    posterior = fit.posterior
    weighted = f", weighted by {columns.weights!r}" if columns.weights else ""
    yield (
        f"Read {columns.rows:,} rows of {columns.table.path}{weighted}; the target is "
        f"{columns.target!r}."
    )
    yield from (fill(note, 100, initial_indent="  ", subsequent_indent="    ") for note in notes)
    yield from _grouped(fit.column_types)
    yield from _grouped(fit.left_out, "left out as ")
    if set(fit.left_out.values()) - {"constant or empty", "not numbers", "free text"}:
        yield (
            "  To use a column of numbers that was left out, pass --kind COLUMN=gaussian."
            if CLASSIFIERS.get(fit.model)
            else "  To use a column that was left out, pass --kind COLUMN=KIND."
        )
    if fit.comparison is not None:
        yield "\nLeave-one-out log p(class | features, the other rows), with the priors held fixed:"
        yield fit.comparison.to_string(float_format="{:.3f}".format)
    yield f"\n{posterior.title}"
    if hasattr(posterior, "classes"):
        counts = zip(posterior.classes, posterior.class_counts, strict=True)
        classes = [f"{name} ({count:,.10g})" for name, count in counts]
        yield f"  classes: {', '.join(_cut(classes, MOST_CLASSES, 'and {:,} more'))}"
    else:
        tallies = posterior.family_of_rows.tallies(posterior.statistics)
        lines = [
            f"  {group}: {tally} {fit.source.get('success', '')}".rstrip()
            for group, tally in zip(posterior.groups or ["all"], tallies, strict=False)
        ]
        yield from _cut(lines, MOST_GROUPS, "  ... and {:,} more groups")
    yield from (f"  prior of {variables}: {prior}" for variables, prior in priors.items())
    yield from fit.remarks
    for own in fit.contrasts:
        first, second = (f"{own['variable']}[{own[side]}]" for side in ("first", "second"))
        (low, high), chance = own["interval"], own["probability"]
        shown = (
            "> 0.999"
            if chance > 0.999
            else f"= {chance:.2g}"
            if chance < 0.95
            else f"= {chance:.3f}"
        )
        yield (
            f"  P({first} > {second}) {shown}; 95% interval of the difference: {low:.3g} to "
            f"{high:.3g}"
        )


def _ranking_lines(ranking: Ranking | None) -> list[str]:
    if ranking is None:
        return []
    table = ranking.shown()
    text = pd.DataFrame(table.rows, columns=table.head).to_string(index=False)
    return ["", fill(table.caption + ":", 100), text]
