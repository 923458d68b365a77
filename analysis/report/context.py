"""What the sections on the model share: the posterior, its rows, and results that they reuse."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from conjugauge.analysis.checking.result import Result
from conjugauge.analysis.report.content import LeftOut, short
from conjugauge.analysis.report.fitted_rows import FactorRows, FittedRows
from conjugauge.analysis.report.parameters import Parameters
from conjugauge.models.classifiers.classifier import ClassifierPosterior
from conjugauge.models.classifiers.leave_one_out import LeaveOneOut, leave_one_out
from conjugauge.models.core.arrays import Array
from conjugauge.models.core.closed_form import ClosedForm
from conjugauge.models.core.errors import InputError
from conjugauge.models.core.statistics import Statistics

MAX_HELD_OUT_VALUES = 30_000_000


@dataclass(frozen=True, eq=False)
class Context:
    posterior: ClosedForm
    result: Result | None
    data: Any
    weights: Any
    by: Any
    comparison: pd.DataFrame | None
    plots: bool
    seed: int
    uses_pymc: bool
    """A verdict imports it anyway."""

    def rng(self, purpose: str) -> np.random.Generator:
        """A stream for each section, so that the numbers are the same with and without plots."""
        return np.random.default_rng([self.seed, *purpose.encode()])

    @property
    def classifier(self) -> ClassifierPosterior | None:
        return self.posterior if isinstance(self.posterior, ClassifierPosterior) else None

    @property
    def group_labels(self) -> Sequence[Any] | None:
        """The classes or groups."""
        return (
            self.classifier.classes if self.classifier else getattr(self.posterior, "groups", None)
        )

    @cached_property
    def parameters(self) -> list[Parameters]:
        """One for each factor, in the order of the blocks, and then any class shares."""
        if self.classifier is None:
            return [Parameters(self.posterior.factors[0], self.group_labels is not None)]
        shares = self.classifier.class_factor
        own = [Parameters(term.factor, True) for term in self.classifier.terms]
        return own + ([] if shares is None else [Parameters(shares, False)])

    @cached_property
    def fitted_sizes(self) -> Array:
        """How many observations each group or class was fitted to."""
        if self.classifier is not None:
            return self.classifier.class_counts
        return _sizes(self.posterior.factors[0].statistics, len(self.group_labels or [None]))

    @cached_property
    def given_rows(self) -> FittedRows | None:
        if self.data is None:
            return None
        rows = FittedRows.of(self.posterior, self.data, self.weights, self.by)
        if (self._given_sizes(rows) > self.fitted_sizes * (1 + 1e-9)).any():
            raise InputError(
                "data must be the rows that were fitted, or some of them, but it has more"
            )
        return rows

    def _given_sizes(self, rows: FittedRows) -> Array:
        if self.classifier is not None:
            return rows.groups.sizes
        [block] = rows.blocks
        return _sizes(block.factor.prior.statistics(block.rows, block.groups), rows.groups.count)

    @property
    def is_sample(self) -> bool:
        rows = self.given_rows
        return rows is not None and self._given_sizes(rows).sum() < self.fitted_sizes.sum() * (
            1 - 1e-9
        )

    @property
    def rows(self) -> FittedRows:
        if self.given_rows is None:
            raise LeftOut("the report was not given the rows (data=)")
        if self.given_rows.blank.all():
            raise LeftOut("there are no observed rows")
        return self.given_rows

    @cached_property
    def held_out(self) -> LeaveOneOut:
        if len(self.rows) * self.rows.groups.count > MAX_HELD_OUT_VALUES:
            raise LeftOut("there are too many rows and groups; give a sample of the rows as data=")
        try:
            return leave_one_out(self.posterior, self.data, weights=self.weights, by=self.by)
        except InputError as error:
            raise LeftOut(str(error)) from error

    def column_name(self, block: FactorRows, column: int) -> str:
        if block.axis is None:
            response = block.factor.prior.has_response
            name = getattr(self.data[response] if block.conditional else self.data, "name", None)
            return short(name) if name is not None else "y" if response else "x"
        label = block.axis.labels[column]
        if block.role == "words":
            return f"“{short(label)}”"
        is_level = block.factor.prior.has_levels and block.role == "observations"
        numbered = not isinstance(label, str) and not is_level
        return f"column {label}" if numbered else short(label)

    def in_group(self, group: int) -> str:
        return "" if self.group_labels is None else f" in {short(self.group_labels[group])}"


def _sizes(statistics: Statistics, groups: int) -> Array:
    return np.reshape(statistics.observations(), (groups, -1)).sum(1)
