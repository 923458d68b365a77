"""A saved regression's predictions for the rows of a file."""

from collections.abc import Iterator

import numpy as np
from scipy.special import stdtrit

from conjugauge.commands.prediction_rows import Rows, named_chunks
from conjugauge.model_file import Saved
from conjugauge.models.core.arrays import own_group
from conjugauge.models.core.errors import InputError
from conjugauge.models.core.labels import places
from conjugauge.readers.tables import TableFile


def predictor_names(saved: Saved) -> list[str]:
    return [*saved.source.get("numbers", ()), *saved.source.get("levels", ())]


def regressed(saved: Saved, table: TableFile, notes: list[str]) -> Iterator[Rows]:
    """The predictive mean and its central 95% interval."""
    from conjugauge.commands.design import Design
    from conjugauge.commands.fit_family import group_labels, group_levels

    posterior, by = saved.posterior, list(saved.source.get("by", ()))
    design = Design.from_saved(saved.source) if "numbers" in saved.source else None
    if posterior.groups and not by:
        raise InputError("this regression has groups, but its file does not name their column")
    numbers, levels = (
        (design.numbers, design.levels) if design else (list(map(str, posterior.labels)), {})
    )
    distribution, blank = posterior.law.predictive(), 0
    known = levels | group_levels(posterior.groups or (), by)
    for frame in named_chunks(
        table, [*numbers, *levels, *by], numbers=numbers, labels=by, known=known
    ):
        x = (design.matrix(frame) if design else frame[numbers]).to_numpy(float)
        index = places(group_labels(frame, by), posterior.groups) if by else np.zeros(len(x), int)
        mean = np.where(index < 0, np.nan, own_group(distribution.fitted(x), index))
        variance = np.ravel(distribution.variance)[index] * (
            1 + own_group(distribution.leverage(x), index)
        )
        half = np.ravel(stdtrit(distribution.dof, 0.975))[index] * np.sqrt(variance)
        blank += int(np.isnan(mean).sum())
        yield {"prediction": mean, "lower": mean - half, "upper": mean + half}
    if blank:
        notes.append(
            f"No prediction for {blank:,} of the rows, which have a missing value or an unseen "
            f"level."
        )
