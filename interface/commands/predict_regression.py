"""A saved regression's predictions for the rows of a file."""

from collections.abc import Iterator
from dataclasses import replace

from conjugauge.commands.prediction_rows import Rows, named_chunks
from conjugauge.model_file import Saved
from conjugauge.models.core.design import Design
from conjugauge.models.core.errors import InputError
from conjugauge.readers.tables import TableFile


def predictor_names(saved: Saved) -> list[str]:
    return [*saved.source.get("numbers", ()), *saved.source.get("levels", ())]


def regressed(saved: Saved, table: TableFile, notes: list[str]) -> Iterator[Rows]:
    """The predictive mean and its central 95% interval."""
    from conjugauge.commands.fit_family import group_labels, group_levels

    posterior, by = replace(saved.posterior, source=saved.source), list(saved.source.get("by", ()))
    if posterior.groups and not by:
        raise InputError("this regression has groups, but its file does not name their column")
    design = posterior.design or Design(list(map(str, posterior.labels)), {})
    known, blank = design.levels | group_levels(posterior.groups or (), by), 0
    names = [*design.numbers, *design.levels, *by]
    for frame in named_chunks(table, names, numbers=design.numbers, labels=by, known=known):
        found = posterior.predict(frame, by=group_labels(frame, by))
        blank += int(found["prediction"].isna().sum())
        yield {name: found[name].to_numpy() for name in found}
    if blank:
        notes.append(
            f"No prediction for {blank:,} of the rows, which have a missing value or an unseen "
            f"level."
        )
