"""conjugauge run: a table in; a verdict, a report, a trace and a model out."""

import argparse
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from textwrap import fill
from typing import Any

from conjugauge.analysis.checking.result import EXIT_STATUS
from conjugauge.analysis.publishing import publishing, require_writable
from conjugauge.analysis.report.page import report
from conjugauge.analysis.report.pages import versions
from conjugauge.commands.columns import Columns, Fit
from conjugauge.commands.fit_classifier import fit_classifier
from conjugauge.commands.fit_family import fit_family
from conjugauge.commands.model_names import FAMILY_MODELS
from conjugauge.commands.priors import read_priors
from conjugauge.commands.terminal import as_json, say
from conjugauge.model_file import Saved, dumps
from conjugauge.models.core.closed_form import readable
from conjugauge.models.core.errors import listed
from conjugauge.models.core.validation import checked_seed, require_counts

OUTPUTS = ("report.html", "trace.nc", "model.json", "result.json")
SHOWN_OF_EACH_VARIABLE = 6


def execute(options: argparse.Namespace) -> int:
    folder = Path(options.out)
    require_writable(folder, OUTPUTS)
    checked_seed(options.seed)
    require_counts(draws=options.draws, max_draws=options.max_draws)
    fit_model = fit_family if options.model in FAMILY_MODELS else fit_classifier
    columns, fit = fit_model(options, read_priors(options.prior))
    posterior, notes = fit.posterior, columns.table.notes + columns.notes
    priors = {", ".join(factor.variables): repr(factor.prior) for factor in posterior.factors}
    if not options.exact_only:
        posterior.require_sampling_room(4, min(options.draws, options.max_draws))
    say(options, *_description(columns, fit, notes, priors), "")

    result = None
    if options.exact_only:
        summary = posterior.summary(most=SHOWN_OF_EACH_VARIABLE)
        say(options, "Exact posterior, with 95% intervals (no MCMC, so no verdict):")
        say(options, readable(summary).to_string())
    else:
        from conjugauge.analysis.checking.verify import verify

        result = verify(
            posterior,
            sampler=options.sampler,
            draws=options.draws,
            max_draws=options.max_draws,
            seed=options.seed,
        )
        say(options, result)

    source = {"target": columns.target, "by": columns.by, "weights": columns.weights, **fit.source}
    content = {"verdict": None} if result is None else result.to_dict()
    content |= {
        "model": fit.model,
        "rows": columns.rows,
        "source": source,
        "columns": fit.column_types,
        "left_out": fit.left_out,
        "notes": notes,
        "priors": priors,
        "contrasts": fit.contrasts,
        "comparison": None
        if fit.comparison is None
        else json.loads(fit.comparison.to_json(orient="index")),
        "versions": versions(),
    }
    with publishing(folder) as staging:
        (staging / "model.json").write_text(
            dumps(Saved(posterior, source=source)), encoding="utf-8"
        )
        (staging / "result.json").write_text(as_json(content), encoding="utf-8")
        if result is not None:
            write_trace(result.trace, staging / "trace.nc")
        report(
            result or posterior,
            staging / "report.html",
            **fit.rows,
            plots=not options.exact_only if options.plots is None else options.plots,
            notes=[*notes, *_family_columns(fit)],
            comparison=fit.comparison,
            title=f"{columns.target} in {columns.table.path.name}",
            seed=options.seed,
        )
    written = [name for name in OUTPUTS if result is not None or name != "trace.nc"]
    say(options, "", f"Wrote {', '.join(written)} to {folder}")
    if result is None and (folder / "trace.nc").exists():
        say(options, "The trace.nc in that folder is from an earlier run.")
    if options.json:
        print(as_json(content), end="")
    return 0 if result is None else EXIT_STATUS[result.verdict]


def write_trace(trace: Any, path: Path) -> None:
    """Through a Python file, since HDF5's own error on a full disk can crash the process."""
    with path.open("w+b") as file:
        trace.to_netcdf(file, engine="h5netcdf")


def _family_columns(fit: Fit) -> list[str]:
    if fit.model not in FAMILY_MODELS:
        return []
    return [f"{name}: {how}." for name, how in fit.column_types.items()][:20] + [
        f"Left out {name}: {why}." for name, why in fit.left_out.items()
    ][:20]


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
    if set(fit.left_out.values()) - {"constant or empty", "not numbers"}:
        yield "  To use a column that was left out, pass --kind COLUMN=KIND."
    if fit.comparison is not None:
        yield "\nLeave-one-out log p(class | features, the other rows), with the priors held fixed:"
        yield fit.comparison.to_string(float_format="{:.3f}".format)
    yield f"\n{posterior.title}"
    if hasattr(posterior, "classes"):
        counts = zip(posterior.classes, posterior.class_counts, strict=True)
        classes = [f"{name} ({count:,.10g})" for name, count in counts]
        yield f"  classes: {', '.join(classes[:12])}{' and more' * (len(classes) > 12)}"
    if hasattr(getattr(posterior, "statistics", None), "successes"):
        tallies = zip(
            posterior.groups or ["all"], *vars(posterior.statistics).values(), strict=True
        )
        for group, successes, failures in list(tallies)[:40]:
            yield (
                f"  {group}: {successes:,.12g} of {successes + failures:,.12g} "
                f"{fit.source['success']}"
            )
    yield from (f"  prior of {variables}: {prior}" for variables, prior in priors.items())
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
