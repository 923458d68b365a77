"""Choose the sections that a subject allows, and write the page."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from conjugauge.analysis.checking.result import Result
from conjugauge.analysis.publishing import require_writable, write_text
from conjugauge.analysis.report import (
    classification,
    description,
    leave_one_out,
    predictive,
    unlikely_rows,
    updating,
)
from conjugauge.analysis.report.content import LeftOut, Section, counted, joined
from conjugauge.analysis.report.context import Context
from conjugauge.analysis.report.pages import render
from conjugauge.analysis.report.panels import drawing
from conjugauge.analysis.report.sampler import sampler_sections
from conjugauge.analysis.turns import turn
from conjugauge.models.core.closed_form import ClosedForm, posterior_of
from conjugauge.models.core.errors import InputError
from conjugauge.models.core.validation import checked_seed

type Steps = Mapping[str, Callable[[Any], Section | None]]
"""By title. A step gives None where its section does not apply."""

type Draft = dict[str, Section | None]

MODEL: Steps = {
    "Data and model": description.data_and_model,
    "Contrasts": description.contrasts,
    "Prior predictive": predictive.prior_predictive,
    "Prior, likelihood and posterior": updating.prior_and_posterior,
}
FIT: Steps = {
    "Posterior predictive": predictive.posterior_predictive,
    "Prior sensitivity": updating.prior_sensitivity,
    "Held-out predictions": classification.held_out_predictions,
    "Calibration": classification.calibration,
    "Decision regions": classification.decision_regions,
    "Model comparison": leave_one_out.model_comparison,
    "Least likely rows": unlikely_rows.least_likely_rows,
    "PSIS against exact leave-one-out": leave_one_out.psis_against_exact,
}
NEEDS_DRAWS = ("PSIS against exact leave-one-out",)
COMPARISON_COLUMNS = {"log_score", "se", "difference", "difference_se", "accuracy"}


@turn()
def report(
    subject: Any,
    path: Any,
    *,
    data: Any = None,
    weights: Any = None,
    by: Any = None,
    plots: bool = True,
    notes: Sequence[str] = (),
    comparison: pd.DataFrame | None = None,
    title: str | None = None,
    seed: int | None = None,
    on_flag: Callable[[str], object] | None = None,
    drafted: Callable[[], Draft] | None = None,
) -> Path:
    """Write one offline HTML file on whether the sampler is right and whether the model fits.

    Parameters
    ----------
    subject
        The result of `check` or `verify` or, for a report with no verdict, a model's reference, a
        posterior or a fitted classifier.
    data, weights, by
        The rows that were fitted, or a sample of them; for a classifier or regression, `data` is
        (X, y). Without them, the sections that need rows are left out.
    plots
        False gives sentences and tables only, and imports neither matplotlib nor ArviZ.
    notes
        Sentences on how the data were read.
    comparison
        The table of `compare`.
    seed
        For the simulated data. The default is the result's seed, or else 0.
    on_flag
        Is called with each flagged sentence that the top of the page repeats.
    drafted
        Gives all that `draft` made of the posterior and of the result, for the same arguments.
    """
    result = subject if isinstance(subject, Result) else None
    reference = posterior_of(subject if result is None else result.reference)
    if (
        result is None
        and not isinstance(reference, ClosedForm)
        and not hasattr(reference, "graphs")
    ):
        raise InputError(
            "report takes the result of check or verify, a model's reference, a posterior or a "
            f"fitted classifier; got {type(subject).__name__}"
        )
    given = {"data": data, "weights": weights, "by": by, "comparison": comparison}
    if not isinstance(reference, ClosedForm) and (
        unused := [k for k, v in given.items() if v is not None]
    ):
        raise InputError(
            f"{unused[0]}= goes with a family or a classifier; the checks of fit of a PyMC model "
            "use its own observed variables"
        )
    if comparison is not None and not set(getattr(comparison, "columns", ())) >= COMPARISON_COLUMNS:
        raise InputError("comparison must be the table that compare returns")
    path = Path(path)
    require_writable(path.parent, [path.name])
    seed = checked_seed(seed if seed is not None else getattr(result, "seed", None)) or 0

    context: Any = None
    steps: tuple[Steps, Steps] = ({"Data and model": lambda _: _reference_alone(reference)}, {})
    if isinstance(reference, ClosedForm):
        context, steps = (
            Context(
                reference, result, data, weights, by, comparison, plots, seed, result is not None
            ),
            (MODEL, FIT),
        )
    elif hasattr(reference, "graphs"):
        from conjugauge.analysis.report.own_model import steps as own

        context, steps = own.ModelContext(reference, result, plots, seed), (own.MODEL, own.FIT)
    with _section_settings(plots):
        sampler = [] if result is None else sampler_sections(result, plots)
        made = _made(context, {**steps[0], **steps[1]}) if drafted is None else drafted()
    model, fit = ([*filter(None, map(made.get, part))] for part in steps)
    model[0].blocks[:0] = [notes] if isinstance(notes, str) else [str(note) for note in notes]

    concerns = [section for section in model + fit if section.concern]
    if on_flag is not None:
        for section in concerns:
            on_flag(f"{section.title}. {section.lead}")

    page = render(
        "report.html",
        title=title
        or (
            reference.title
            if isinstance(context, Context) or result is None
            else "Check of MCMC draws"
        ),
        seed=getattr(result, "seed", None) if context is None else seed,
        result=result,
        parts={"The model": model, "Is the sampler right?": sampler, "Does the model fit?": fit},
        concerns=concerns,
        partly_checked=not isinstance(context, Context) and any(section.blocks for section in fit),
        why_unchecked=_why_unchecked(context, fit),
    )
    # A label from a badly decoded file may hold half a surrogate pair.
    return write_text(path, page.encode(errors="replace").decode())


def _why_unchecked(context: Any, fit: Sequence[Section]) -> str | None:
    if context is None:
        return "The checks of fit need the model itself, and the report has only a reference."
    if not isinstance(context, Context):
        left_out = [section.title for section in fit if not section.blocks]
        return f"Left out, for the reasons below: {joined(left_out)}." if left_out else None
    if context.given_rows is None or context.given_rows.blank.all():
        return "The checks of fit need observed rows, and the report was given none."
    return None


def draft(
    subject: ClosedForm | Result,
    *,
    data: Any = None,
    weights: Any = None,
    by: Any = None,
    comparison: pd.DataFrame | None,
    plots: bool,
    seed: int,
) -> Draft:
    """Sections of a verdict's report on the model, to be made beside other work.

    A posterior gives those that need no draws, and a result gives the others.
    """
    result = subject if isinstance(subject, Result) else None
    posterior = posterior_of(subject if result is None else result.reference)
    context = Context(posterior, result, data, weights, by, comparison, plots, seed, True)
    steps = {k: v for k, v in {**MODEL, **FIT}.items() if (k in NEEDS_DRAWS) == (subject is result)}
    with _section_settings(plots):
        return _made(context, steps)


@contextmanager
def _section_settings(plots: bool) -> Iterator[None]:
    # Heavy tails and empty groups overflow on the way; what is not finite is shown as such.
    with drawing() if plots else nullcontext(), np.errstate(all="ignore"):
        yield


def _made(context: Any, steps: Steps) -> Draft:
    sections: Draft = {}
    for title, step in steps.items():
        try:
            sections[title] = step(context)
        except LeftOut as reason:
            sections[title] = Section(title, f"Left out, because {reason}.")
    return sections


def _reference_alone(reference: Any) -> Section:
    names = list(reference.variables)
    lead = f"The reference covers {counted(len(names), 'variable')}: {joined(names, 12)}."
    return Section("Data and model", lead)
