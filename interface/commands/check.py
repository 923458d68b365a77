"""conjugauge check: any sampler's draws against a saved model, a user's own, or trusted draws."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from conjugauge.analysis.checking.check import check
from conjugauge.analysis.draws.trace import as_trace
from conjugauge.analysis.publishing import require_writable
from conjugauge.analysis.references.find import reference
from conjugauge.analysis.references.own_code import model_in_file, names_a_model
from conjugauge.commands.terminal import DEFAULT_FOLDER, assignments
from conjugauge.commands.verdicts import publish, search_options
from conjugauge.model_file import read
from conjugauge.models.core.errors import InputError


def execute(options: argparse.Namespace) -> int:
    first = Path(options.against[0])
    saved = first.is_dir() or first.suffix.lower() == ".json"
    own_model = not saved and names_a_model(options.against[0])
    if (saved or own_model) and (options.against[1:] or options.variables):
        raise InputError(
            "--against takes one model, and --variables goes with trusted draws; give the draws to "
            "check before --against"
        )
    folder = Path(
        options.out or (DEFAULT_FOLDER if not saved else first if first.is_dir() else first.parent)
    )
    require_writable(folder)
    names = assignments(options.name, "--name", "EXACT=THEIRS")
    notes: Sequence[str] = ()
    trace = as_trace(options.draws)
    if saved:
        model = read(first)
        against, notes = model.posterior, model.notes
    elif own_model:
        against = model_in_file(options.against[0])
    else:
        against = reference(options.against, var_names=options.variables)
    result = check(trace, against, names=names, **search_options(options))
    if notes and result.verdict == "disagrees":
        # Draws made under the earlier default prior would differ through no fault of the sampler.
        result = replace(result, reason=f"{' '.join(notes)} That may explain this: {result.reason}")
    return publish(options, result, folder, "check-", notes=notes)
