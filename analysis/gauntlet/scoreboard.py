"""The outcome of a gauntlet, as plain data."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from textwrap import fill
from typing import Any

import pandas as pd

from conjugauge.analysis.report.pages import render

NOTES = (
    "Location and spread are the largest errors of any quantity, Monte Carlo noise included.",
    "ESS is the smallest bulk ESS. Its seconds are the whole last call of the sampler, with "
    "compiling and warm-up.",
)


@dataclass(frozen=True)
class Row:
    """One target. The measurements are of the last look, and None where there were none."""

    target: str
    description: str
    verdict: str
    """As for `check`, or "error" if the sampler raised or returned something other than draws."""
    reason: str
    draws: int
    """In each chain."""
    looks: int
    seconds: float
    location_error: float | None = None
    """The largest, with its sign, in SD."""
    spread_error: float | None = None
    """The largest, as a share of the SD. Below 0 is too narrow."""
    ess: float | None = None
    ess_per_second: float | None = None
    divergences: int | None = None

    def cells(self) -> dict[str, str]:
        """The measurements as the terminal and the page show them."""

        def shown(value: float | None, form: str) -> str:
            return "-" if value is None else form.format(value)

        slow = (self.ess_per_second or 0) < 10
        return {
            "location": shown(self.location_error, "{:+z.2f} SD"),
            "spread": shown(self.spread_error, "{:+z.0%}"),
            "ESS": shown(self.ess, "{:,.0f}"),
            "ESS/s": shown(self.ess_per_second, "{:.2g}" if slow else "{:,.0f}"),
            "draws": f"{self.draws:,}",
            "divergences": shown(self.divergences, "{:,}"),
        }


@dataclass(frozen=True, repr=False)
class Scoreboard:
    sampler: str
    rows: Sequence[Row]
    chains: int
    seed: int
    alpha: float
    """The chance that any row of a correct sampler disagrees."""

    @property
    def verdict(self) -> str:
        """That of the worst row. A row with an error makes it "disagrees"."""
        found = {row.verdict for row in self.rows}
        if found & {"disagrees", "error"}:
            return "disagrees"
        return "inconclusive" if "inconclusive" in found else "agrees"

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame([asdict(row) for row in self.rows]).set_index("target")

    @property
    def summary(self) -> str:
        counts = Counter(row.verdict for row in self.rows)
        tally = ", ".join(f"{verdict}: {count}" for verdict, count in counts.most_common())
        return f"{tally}; {self.chains} chains; false-alarm level {self.alpha:g} over all targets"

    def to_dict(self) -> dict[str, Any]:
        plain = {name: value for name, value in vars(self).items() if name != "rows"}
        return {"verdict": self.verdict, **plain, "table": [asdict(row) for row in self.rows]}

    def to_html(self) -> str:
        title = f"Gauntlet: {self.sampler}"
        return render("gauntlet.html", title=title, seed=self.seed, board=self, notes=NOTES)

    def __repr__(self) -> str:
        cells = {row.target: {"verdict": row.verdict, **row.cells()} for row in self.rows}
        reasons = [
            fill(f"{row.target}: {row.reason}", 100, subsequent_indent="  ")
            for row in self.rows
            if row.verdict != "agrees"
        ]
        paragraphs = [
            f"Gauntlet: {self.sampler}, seed {self.seed}\nVerdict: {self.verdict} ({self.summary})",
            pd.DataFrame(cells).T.to_string(),
            "\n".join(reasons),
            fill(" ".join(NOTES), 100),
        ]
        return "\n\n".join(filter(None, paragraphs))
