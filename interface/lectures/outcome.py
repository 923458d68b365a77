"""The worked lectures, as plain data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from textwrap import fill
from typing import Any

import pandas as pd

from conjugauge.analysis.report.pages import image_uri, render

ROUNDING = 1e-9


@dataclass(frozen=True)
class Line:
    """One quantity, three ways."""

    quantity: str
    lecture: str
    closed_form: float
    sampled: float | None = None
    """None for a quantity that is no average over a posterior, such as a mode."""
    matches: bool | None = None
    """Whether the closed form gives what the lecture says. None where it says nothing."""
    allowed: float | None = None
    """How far Monte Carlo error may take `sampled` from the closed form. None if not compared."""

    @property
    def sampled_matches(self) -> bool | None:
        if self.sampled is None or self.allowed is None:
            return None
        return abs(self.sampled - self.closed_form) <= self.allowed

    def cells(self) -> list[str]:
        values = (self.closed_form, self.sampled)
        numbers = ["" if x is None else f"{0 if abs(x) < 1e-12 else x:.4g}" for x in values]
        return [self.lecture, *numbers]


def stated(
    quantity: str, lecture: str, closed_form: Any, sampled: Any = None, *, within: float = ROUNDING
) -> Line:
    """Against a number as the lecture writes it.

    >>> stated("mode", "4/5", 0.8).matches
    True
    """
    holds = abs(closed_form - float(Fraction(lecture))) <= within
    return claimed(quantity, lecture, holds, closed_form, sampled)


def derived(quantity: str, formula: Any, closed_form: Any, sampled: Any = None) -> Line:
    """Against the value of a textbook formula."""
    holds = math.isclose(formula, closed_form, rel_tol=ROUNDING, abs_tol=1e-12)
    return claimed(quantity, f"{formula:.4g} (formula)", holds, closed_form, sampled)


def claimed(quantity: str, lecture: str, holds: Any, closed_form: Any, sampled: Any = None) -> Line:
    """Against a statement in words."""
    drawn = None if sampled is None else float(sampled)
    return Line(quantity, lecture, float(closed_form), drawn, bool(holds))


def shown(quantity: str, closed_form: Any, sampled: Any = None) -> Line:
    return Line(quantity, "", float(closed_form), None if sampled is None else float(sampled))


@dataclass(frozen=True)
class Picture:
    description: str
    figure: Any

    @cached_property
    def uri(self) -> str:
        return image_uri(self.figure)


@dataclass(frozen=True)
class Case:
    topic: str
    setting: str
    lines: Sequence[Line]
    models: Sequence[str] = ()
    """The models whose draws it uses."""
    pictures: Sequence[Picture] = ()
    sampled_by: str = "MCMC"

    @property
    def misses(self) -> list[Line]:
        return [line for line in self.lines if line.matches is False]

    @property
    def sampled_misses(self) -> list[Line]:
        return [line for line in self.lines if line.sampled_matches is False]


@dataclass(frozen=True)
class Checked:
    """One model's draws against its closed form."""

    name: str
    model: str
    prior: str
    verdict: str
    reason: str
    parameters: int
    draws: int
    """Over all chains."""
    ess: float | None


@dataclass(frozen=True, repr=False)
class Lectures:
    cases: Sequence[Case]
    models: Sequence[Checked]
    seed: int
    alpha: float
    """The chance that any model or MCMC value disagrees when all is well."""

    @property
    def verdict(self) -> str:
        """The worst model's, or "disagrees" if any two columns of a line are apart."""
        found = {model.verdict for model in self.models}
        if "disagrees" in found or any(case.misses or case.sampled_misses for case in self.cases):
            return "disagrees"
        return "inconclusive" if "inconclusive" in found else "agrees"

    @property
    def summary(self) -> str:
        compared = [x.matches for case in self.cases for x in case.lines if x.matches is not None]
        lines = (line for case in self.cases for line in case.lines)
        sampled = [x.sampled_matches for x in lines if x.sampled_matches is not None]
        agreeing = sum(model.verdict == "agrees" for model in self.models)
        return (
            f"{sum(compared)} of {len(compared)} closed forms match the lectures. MCMC agrees with "
            f"the closed form in {agreeing} of {len(self.models)} models and {sum(sampled)} of "
            f"{len(sampled)} values, at a false-alarm level of {self.alpha:g} over all of them."
        )

    @property
    def problems(self) -> list[str]:
        missed = [
            f"{case.topic}: {line.quantity} is {line.closed_form:.10g}, not {line.lecture}."
            for case in self.cases
            for line in case.misses
        ]
        missed += [
            f"{case.topic}: MCMC gives {line.sampled:.4g} for {line.quantity}, more than "
            f"{line.allowed:.2g} from the closed form, {line.closed_form:.4g}."
            for case in self.cases
            for line in case.sampled_misses
        ]
        return missed + [f"{m.name}: {m.reason}" for m in self.models if m.verdict != "agrees"]

    def verdict_of(self, case: Case) -> str | None:
        """The worst among the models that a case uses, and its own MCMC values."""
        if case.sampled_misses:
            return "disagrees"
        found = {model.verdict for model in self.models if model.name in case.models}
        return next((v for v in ("disagrees", "inconclusive", "agrees") if v in found), None)

    def to_html(self) -> str:
        title = "Two lectures on Bayesian inference, worked through"
        verdicts = {model.name: model.verdict for model in self.models}
        return render(
            "lectures.html", title=title, seed=self.seed, lectures=self, verdicts=verdicts
        )

    def __repr__(self) -> str:
        rows = {}
        for case in self.cases:
            compared = sum(line.matches is not None for line in case.lines)
            rows[case.topic] = {
                "lecture values": f"{compared - len(case.misses)} of {compared}",
                "MCMC": self.verdict_of(case) or "-",
            }
        paragraphs = [
            f"Verdict: {self.verdict} (seed {self.seed})\n{fill(self.summary, 100)}",
            pd.DataFrame(rows).T.to_string(),
            "\n".join(fill(problem, 100, subsequent_indent="  ") for problem in self.problems),
        ]
        return "\n\n".join(filter(None, paragraphs))
