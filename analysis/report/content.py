"""What a report is made of, and how it words numbers and labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from conjugauge.analysis.report.pages import plot_label


@dataclass(frozen=True)
class Table:
    caption: str
    head: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1
    """The leading columns hold words, and the rest numbers."""
    strong_diagonal: bool = False

    kind = "table"


@dataclass(frozen=True)
class Panel:
    title: str
    source: str


@dataclass(frozen=True)
class Figure:
    """Panels are separate images, so that they stand side by side or stack as the page allows."""

    caption: str
    panels: Sequence[Panel]

    kind = "figure"


@dataclass
class Section:
    title: str
    lead: str
    """One sentence on what the section found."""
    blocks: list[str | Table | Figure] = field(default_factory=list)
    concern: bool = False
    """The finding casts doubt on the model, so the top of the page repeats it."""

    def add(self, sentence: str) -> None:
        """To the opening paragraph."""
        self.blocks[0] = f"{self.blocks[0]} {sentence}"

    @property
    def anchor(self) -> str:
        return self.title.lower().replace(",", "").replace(" ", "-")


class LeftOut(Exception):
    """A section cannot be computed. The message completes "Left out, because"."""


def number(value: Any, resolution: Any = None, digits: int = 3) -> str:
    """A few significant digits, and more if they are needed to show `resolution`.

    >>> number(0.012345), number(4201.75), number(1e9 + 0.25, resolution=2), number(np.nan)
    ('0.0123', '4,202', '1,000,000,000.2', '-')
    """
    if not np.isfinite(value):
        return "-" if np.isnan(value) else "∞" if value > 0 else "-∞"
    if value == 0:
        return "0"
    magnitude = int(np.floor(np.log10(abs(value))))
    if resolution is not None and 0 < resolution < np.inf:
        digits = min(max(digits, magnitude - int(np.floor(np.log10(resolution))) + 2), 16)
    if not -5 < magnitude < 13:
        return f"{value:.{digits - 1}e}"
    return f"{value:,.{max(digits - 1 - magnitude, 0)}f}"


def datum(value: float) -> str:
    """A value from the data or a count of rows, as the user would have typed it."""
    return "-" if np.isnan(value) else f"{value:,.{10 if abs(value) < 1e6 else 15}g}"


def between(low: Any, high: Any) -> str:
    return f"{number(low, high - low)} to {number(high, high - low)}"


def counted(count: float, noun: str, plural: str | None = None) -> str:
    return f"{datum(count)} {noun if count == 1 else plural or noun + 's'}"


def short(label: Any) -> str:
    return plot_label(label, 80)


def joined(labels: Sequence[Any], most: int = 6) -> str:
    """
    >>> joined("abc"), joined("abc", most=2)
    ('a, b and c', 'a, b and 1 more')
    """
    names = [short(label) for label in labels[:most]]
    names += [f"{len(labels) - most:,} more"] * (len(labels) > most)
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
