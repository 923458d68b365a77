"""The textbook model in a run: sampled under --per-row, and otherwise compared on a few rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from conjugauge.analysis.checking.model_density import DensityGap
from conjugauge.analysis.checking.textbook import MOST_ROWS, Excerpt, compare_textbook_density
from conjugauge.commands.columns import Columns, Fit
from conjugauge.models.core.errors import LimitError

MAX_ROWS, MAX_CELLS, MAX_PARAMETERS = 10_000, 100_000, 2_000


def textbook_model(columns: Columns, fit: Fit) -> Any:
    """Within the limits, the sample of the rows is all of them."""
    posterior = fit.posterior
    _require_at_most(columns.rows, min(MAX_ROWS, len(columns.sample)), "rows")
    _require_at_most(posterior.size, MAX_PARAMETERS, "parameters")
    cells = sum(int(np.prod(rows.shape)) for _, rows, _ in posterior.observations(**fit.rows))
    _require_at_most(cells, MAX_CELLS, "cells")
    return posterior.to_pymc(**fit.rows)


def _require_at_most(count: int, most: int, what: str) -> None:
    if count > most:
        raise LimitError(
            f"{count:,} {what} are past the limit of {most:,} for --per-row; without it, the same "
            "posterior is sampled from its statistics"
        )


def textbook_gap(fit: Fit) -> DensityGap:
    return compare_textbook_density(Excerpt.of(fit.posterior.observations(**_thinned(fit.rows))))


def _thinned(rows: Mapping[str, Any]) -> dict[str, Any]:
    """Encoding a long table would take longer than the comparison."""

    def some(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(some, value))
        return (
            value
            if value is None
            else getattr(value, "iloc", value)[:: len(value) // (10 * MOST_ROWS) + 1]
        )

    return {name: some(value) for name, value in rows.items()}
