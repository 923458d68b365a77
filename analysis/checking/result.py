"""The outcome of a check, as plain data."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from textwrap import fill
from typing import Any

import pandas as pd

from conjugauge.models.core.known_posterior import readable

EXIT_STATUS = {"agrees": 0, "disagrees": 3, "inconclusive": 4}
MOMENTS = ["exact_mean", "sampled_mean", "exact_sd", "sampled_sd"]
FORMATS = {"location": "{:+.3f}", "spread": "{:.3f}", "ess_bulk": "{:,.0f}", "r_hat": "{:.3f}"}


@dataclass(frozen=True)
class Finding:
    """A test that rejected."""

    quantity: str
    kind: str
    description: str
    p_value: float
    """Adjusted for all the tests of the run."""


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    verdict: str
    """One of "agrees", "disagrees" and "inconclusive"."""
    reason: str
    scope: str
    """Which distributions were compared: "joint", "marginal" or "conditional"."""
    chains: int
    draws: int
    alpha: float
    location_tolerance: float
    spread_tolerance: float
    table: pd.DataFrame = field(default_factory=pd.DataFrame)
    """A row for each quantity. `location` and `spread` are the mean and SD of its normal scores."""
    findings: Sequence[Finding] = ()
    smallest_location_error: float | None = None
    """In SD. The check would see an error this large in any one quantity, nine times in ten."""
    smallest_spread_error: float | None = None
    """Likewise, as a share of the SD."""
    draws_needed: int | None = None
    """About how many draws in each chain would settle an inconclusive verdict."""
    divergences: int = 0
    fault: str | None = None
    """"model" or "sampler", when the verdict is "disagrees" and the model's density was seen."""
    density_gap: float | None = None
    """How far the model's log density varied from the exact one, beyond a constant."""
    unchecked: Mapping[str, str] = field(default_factory=dict)
    names: Mapping[str, str] = field(default_factory=dict)
    """What the draws call each variable, where that differs."""
    warnings: Sequence[str] = ()
    """What is wrong with the chains themselves, where the reason is about something else."""
    caveat: str | None = None
    method: str | None = None
    """Of the reference: "closed form", "numerical" or "draws"; None if there was none."""
    sampler: str | None = None
    seed: int | None = None
    looks: int = 1
    trace: Any = None
    reference: Any = None

    def worst(self, count: int = 8) -> pd.DataFrame:
        """The rows with the smallest p-values. Parameters come before pivots unless those fail."""
        table = self.table
        if len(table) and table["marginal"].any():
            table = table[table["marginal"] | (table["p_value"] < self.alpha)]
        if len(table) <= count:
            return table
        size = table["location"].abs() + (table["spread"] - 1).abs()
        return (
            table.assign(size=-size)
            .sort_values(["p_value", "size"])
            .head(count)
            .drop(columns="size")
        )

    def notes(self) -> list[str]:
        """What stands beside the verdict wherever it is shown."""
        notes = [f"Also: {finding.description}." for finding in self.findings[1:4]]
        if len(self.findings) > 4:
            notes.append(f"There are {len(self.findings):,} findings in all.")
        if self.smallest_location_error is not None and self.smallest_spread_error is not None:
            notes.append(
                f"The smallest error that it would have seen in any one quantity: "
                f"{self.smallest_location_error:.2f} SD in location, "
                f"{self.smallest_spread_error:.0%} in spread."
            )
        notes += self.warnings
        if self.divergences:
            notes.append(f"{self.divergences:,} of the draws diverged.")
        by_reason: dict[str, list[str]] = {}
        for name, why in self.unchecked.items():
            by_reason.setdefault(why, []).append(name)
        notes += [f"Not checked: {', '.join(names)} ({why})." for why, names in by_reason.items()]
        return notes + ([self.caveat] if self.caveat else [])

    @property
    def headline(self) -> str:
        return (
            f"{self.verdict} (reference: {self.method or 'none'}; scope {self.scope}; "
            f"{self.chains} x {self.draws:,} draws; false-alarm level {self.alpha:g})"
        )

    def plot(self, var_names: Sequence[str] | None = None, **options: Any) -> Any:
        """ArviZ's `plot_dist` of the draws beside those of the reference, as a PlotCollection.

        By default it shows the parameters that agree worst. `options` go to ArviZ.
        """
        from conjugauge.analysis.checking.plot import plot_against_reference

        return plot_against_reference(self, var_names, options)

    def to_dict(self) -> dict[str, Any]:
        """Everything but the trace and the reference. A number that is not finite becomes None."""
        plain = {k: v for k, v in vars(self).items() if k not in ("trace", "reference", "table")}
        plain["findings"] = [vars(finding) for finding in self.findings]
        rows = self.table.reset_index().to_json(orient="records", double_precision=15)
        return plain | {"unchecked": dict(self.unchecked), "table": json.loads(rows)}

    def _short_table(self) -> pd.DataFrame:
        table = self.worst().rename_axis(None)
        formatted = {name: table[name].map(form.format) for name, form in FORMATS.items()}
        return readable(table[MOMENTS], "sampled_sd").assign(**formatted)

    def __repr__(self) -> str:
        lines = [f"Verdict: {self.headline}", *(fill(x, 100) for x in (self.reason, *self.notes()))]
        if len(self.table):
            lines += ["", self._short_table().to_string()]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        text = "".join(f"<p>{escape(line)}</p>" for line in (self.reason, *self.notes()))
        table = self._short_table().to_html() if len(self.table) else ""
        return f"<p><b>Verdict: {escape(self.headline)}</b></p>{text}{table}"
