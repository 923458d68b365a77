"""Which group is best, for the report and the terminal."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from conjugauge.analysis.report.content import Table, number, short
from conjugauge.models.core.errors import UndefinedError
from conjugauge.models.core.posterior import Posterior

MOST_GROUPS = 2_000
MOST_SHOWN = 12


@dataclass(frozen=True)
class Ranking:
    variable: str
    baseline: Any
    table: pd.DataFrame
    """By group, the likeliest best first. Only those that are shown have a lift."""

    @staticmethod
    @lru_cache(maxsize=1)
    def of(posterior: Any) -> "Ranking | None":
        """None unless there are groups that each have one continuous parameter to compare."""
        if (
            not isinstance(posterior, Posterior)
            or not 2 <= len(posterior.groups or ()) <= MOST_GROUPS
        ):
            return None
        (variable, axes), groups = next(iter(posterior.variables.items())), posterior.groups or ()
        if len(axes) > 1:
            return None
        try:
            table = posterior.best()
        except UndefinedError:
            return None
        table = table.sort_values(["probability_best", "expected_loss"], ascending=[False, True])
        baseline = next((x for x in groups if str(x).lower() == "control"), groups[0])
        lifts = np.full((len(table), 3), np.nan)
        for place, group in enumerate(table.index[:MOST_SHOWN]):
            with suppress(UndefinedError):
                if group != baseline:
                    lift = posterior.lift(group, baseline)
                    lifts[place] = lift.median, *lift.interval
        table[["lift", "lift_lower", "lift_upper"]] = lifts
        return Ranking(variable, baseline, table.assign(baseline=table.index == baseline))

    def shown(self) -> Table:
        head = ["Group", "P(highest)", "Expected loss"]
        if self.table["lift"].notna().any():
            head += [f"Lift over {short(self.baseline)}", "95% interval"]
        rows = [
            [
                short(group),
                chance(row.probability_best),
                number(row.expected_loss, digits=2),
                _percent(row.lift),
                "-"
                if np.isnan(row.lift)
                else f"{_percent(row.lift_lower)} to {_percent(row.lift_upper)}",
            ][: len(head)]
            for group, row in self.table.head(MOST_SHOWN).iterrows()
        ]
        caption = f"Which group has the highest {self.variable}, and the loss from choosing each"
        if len(rows) < len(self.table):
            caption += f" ({len(rows)} of {len(self.table):,} groups)"
        return Table(caption, head, rows)


def _percent(share: float) -> str:
    return "-" if np.isnan(share) else f"{'+' * int(share > 0)}{number(100 * share)}%"


def chance(probability: float) -> str:
    if 0.0005 < probability < 0.9995:
        return f"{probability:.3f}"
    return "under 0.001" if probability < 0.5 else "over 0.999"
