"""Fit one family to a file, chunk by chunk: a regression, or the target column alone."""

import argparse
from collections.abc import Callable, Iterable, Mapping
from itertools import combinations, islice
from typing import Any

import numpy as np
import pandas as pd

from conjugauge.commands.columns import Columns, Fit
from conjugauge.commands.design import column_types_of, design_of
from conjugauge.commands.model_names import CLASSIFIER_MODELS
from conjugauge.commands.priors import family_from
from conjugauge.models.classifiers.spellings import NO, YES, without_point_zero
from conjugauge.models.core.errors import InputError, listed, require_choice
from conjugauge.models.core.posterior import Posterior
from conjugauge.models.core.prior import Prior
from conjugauge.models.families.registry import families_of_one_column

SUCCESS_WORDS = ("1", "yes", "true", "success", "pass", "passed", "positive", "heads", "win", "won")
FAILURE_WORDS = ("0", "no", "false", "failure", "fail", "failed", "negative", "tails", "lost")
LETTER_PAIRS = {"ny": "y", "ft": "t", "ht": "h", "negpos": "pos"}
GROUP_SEPARATOR = ", "
MOST_CONTRASTS = 30
MOST_ROWS_OF_TWO_COUNTS = 4


def family_named(model: str) -> type[Prior]:
    if ".py:" in model:
        from conjugauge.analysis.references.own_code import family_in_file

        if (family := family_in_file(model)).many_columns:
            raise InputError(f"{model} takes several columns, which only Python can give it")
        return family
    known = families_of_one_column()
    require_choice("--model", model, [*CLASSIFIER_MODELS, *known])
    return known[model]


def _models_with(trait: Callable[[type[Prior]], Any]) -> str:
    return " or ".join(name for name, own in families_of_one_column().items() if trait(own))


def fit_family(options: argparse.Namespace, settings: Mapping[str, Any]) -> tuple[Columns, Fit]:
    kind = family_named(options.model)
    family = family_from(kind, settings.get(kind.model_name(), settings), "the prior")
    regression, coin = family.has_response, family.outcome == "binary"
    if options.prediction:
        raise InputError(f"--prediction goes with a classifier, not with --model {options.model}")
    if options.success and not coin:
        suitable = _models_with(lambda own: own.outcome == "binary")
        raise InputError(f"--success goes with --model {suitable}")
    columns = Columns.of(options, uses_features=regression, size_name=family.size_name)
    if options.success and columns.size:
        raise InputError("with --trials the target counts successes, so it has no --success level")
    numeric = family.outcome in ("measure", "count") or columns.size is not None
    target, source = columns.target, {}
    column_types = {target: "numbers" if numeric else "levels"}
    left_out: dict[str, str] = {}
    design, success = None, None
    if regression:
        design, left_out = design_of(columns)
        source, column_types = design.saved(), column_types_of(design)
    elif columns.size is not None:
        source = {str(family.size_name): columns.size}
        column_types = {target: "counts", columns.size: str(family.size_name)}
    elif coin:
        success = _success(columns, options.success)
        source, column_types = {"success": success}, {target: f"{success!r} counts as success"}

    def observations(frame: pd.DataFrame) -> tuple[Any, ...]:
        if design is not None:
            return design.matrix(frame), frame[target]
        if columns.size is not None:
            return frame[target], frame[columns.size]
        return ((frame[target] == success).astype(float) if coin else frame[target],)

    def complete(frame: pd.DataFrame) -> tuple[tuple[Any, ...], dict[str, Any]]:
        frame = frame.dropna(subset=[target, *columns.by])
        return observations(frame), {
            "weights": columns.weights_of(frame),
            "by": group_labels(frame, columns.by),
        }

    posterior, used = None, 0
    for frame in columns.chunks(numeric_target=numeric):
        data, given = complete(frame)
        if len(data[0]):
            used += len(data[0])
            if columns.size is not None:
                data, given = data[:1], {**given, str(family.size_name): data[1]}
            posterior = (family.fit if posterior is None else posterior.update)(*data, **given)
    if posterior is None:
        raise InputError(f"no row has a value in {listed([target, *columns.by])}")
    if used < columns.rows:
        lacking = " or ".join([target, *columns.by])
        columns.note(f"Left out {columns.rows - used:,} of the rows, which have no {lacking}.")
    data, given = complete(columns.sample)
    rows = {"data": data if len(data) > 1 else data[0], **given}
    return columns, Fit(
        posterior,
        options.model,
        column_types,
        left_out,
        rows,
        source,
        None,
        _contrasts(posterior, columns),
    )


def group_labels(frame: pd.DataFrame, by: list[str]) -> Any:
    if not by:
        return None
    return (
        frame[by[0]].str.cat([frame[name] for name in by[1:]], sep=GROUP_SEPARATOR)
        if by[1:]
        else frame[by[0]]
    )


def group_levels(groups: Iterable[Any], by: list[str]) -> dict[str, list[str]]:
    """Each column's own levels, from the labels that `group_labels` joined."""
    parts = [str(group).split(GROUP_SEPARATOR, len(by) - 1) for group in groups]
    return {name: sorted({own[at] for own in parts}) for at, name in enumerate(by)}


def _success(columns: Columns, wanted: str | None) -> str:
    """The level that is named, or that sounds like success, or else the first in the alphabet."""
    found: set[str] = set()
    for frame in columns.chunks(numeric_target=False):
        found |= set(frame[columns.target].dropna().unique())
    levels = sorted(found)
    lowered = {level.lower(): level for level in levels}
    if wanted is not None:
        wanted = wanted if wanted in levels else without_point_zero(wanted)
        # The reader merges yes, y and true, so any of them names that level.
        for words in (YES, NO):
            if wanted.lower() in words - set(lowered) and set(lowered) <= YES | NO:
                wanted = next(iter(words & set(lowered)), wanted)
        if wanted not in levels and wanted.lower() not in lowered and len(levels) > 1:
            raise InputError(
                f"--success is {wanted!r}, but {columns.target!r} has {listed(levels)}"
            )
        return wanted if wanted in levels else lowered.get(wanted.lower(), wanted)
    # Two numbers that repeat over many rows are codes.
    whole = [int(level) for level in levels if level.isdecimal()]
    if (
        columns.size_flag
        and len(whole) == len(levels)
        and (
            len(whole) > 2
            or (max(whole, default=0) > 2 and columns.rows <= MOST_ROWS_OF_TWO_COUNTS)
        )
    ):
        raise InputError(
            f"{columns.target!r} holds counts ({listed(levels)}), not two levels; if they are "
            f"successes, name the column of trials with {columns.size_flag}. If they are codes, "
            "name one with --success, or use --model dirichlet-categorical"
        )
    if len(levels) > 2:
        raise InputError(
            f"{columns.target!r} has {len(levels):,} levels ({listed(levels)}), not two; name "
            "one with --success, or use --model dirichlet-categorical"
        )
    # A lone letter says nothing, since F may be female and T a treatment.
    paired = LETTER_PAIRS.get("".join(sorted(lowered)))
    for word in [paired] if paired else SUCCESS_WORDS:
        if word in lowered:
            return lowered[word]
    others = [level for level in levels if level.lower() not in FAILURE_WORDS]
    return others[0] if others else f"not {levels[0]}" if levels else ""


def _contrasts(posterior: Posterior, columns: Columns) -> list[dict[str, Any]]:
    """Between groups that differ only in the last --by column."""
    variable, axes = next(iter(posterior.variables.items()))
    if posterior.groups is None or len(axes) > 1:
        return []
    rows = columns.sample.dropna(subset=columns.by).drop_duplicates(columns.by)
    strata: dict[Any, list[str]] = {}
    for label, values in sorted(
        zip(group_labels(rows, columns.by), rows[columns.by].to_numpy().tolist(), strict=True)
    ):
        strata.setdefault(tuple(values[:-1]), []).append(label)
    pairs = list(
        islice((p for own in strata.values() for p in combinations(own, 2)), MOST_CONTRASTS + 1)
    )
    if len(pairs) > MOST_CONTRASTS:
        columns.note(
            f"Only the first {MOST_CONTRASTS} contrasts are shown; cg.load(DIR).contrast gives any."
        )
    found = []
    for first, second in pairs[:MOST_CONTRASTS]:
        contrast = posterior.contrast(first, second)
        mean = contrast.mean if np.isfinite(contrast.mean) else None
        found.append(
            {"variable": variable, "first": first, "second": second, **vars(contrast), "mean": mean}
        )
    return found
