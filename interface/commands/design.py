"""A regression's design matrix: an intercept, numbers, and an indicator for each level."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from conjugauge.commands.columns import Columns
from conjugauge.models.classifiers.features import Features
from conjugauge.models.classifiers.schema import TEXT_TYPES, infer_schema
from conjugauge.models.core.errors import InputError, LimitError, listed
from conjugauge.models.families.normal_inverse_wishart import MAX_COLUMNS

INTERCEPT = "(intercept)"


@dataclass(frozen=True)
class Design:
    numbers: list[str]
    levels: dict[str, list[str]]
    """The first level of each column is its baseline."""
    left_out: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, columns: Columns) -> "Design":
        """This takes a pass of its own, since a level may first appear late in the file."""
        schema, seen = None, {}
        for frame in columns.chunks(numeric_target=True):
            if schema is None:
                kinds = {
                    name: kind for name, kind in columns.kinds.items() if name in columns.features
                }
                specimen = columns.table.specimen(frame[columns.features])
                schema = (
                    infer_schema(Features.of(specimen), kinds, chosen=columns.chosen)
                    if columns.features
                    else None
                )
                column_types = schema.column_types if schema else {}
                seen = {
                    name: set[Any]()
                    for name, how in column_types.items()
                    if how not in TEXT_TYPES.values()
                }
                words = {name for name in seen if frame[name].dtype.kind not in "bf"}
            for name, values in seen.items():
                if len(values) <= (MAX_COLUMNS if name in words else 1):
                    values |= set(
                        frame.loc[frame[columns.target].notna(), name]
                        .dropna()
                        .unique()[: MAX_COLUMNS + 1]
                    )
        left_out = dict(schema.left_out) if schema else {}
        left_out |= {name: "free text" for name in column_types if name not in seen}
        left_out |= {name: "constant or empty" for name, values in seen.items() if len(values) < 2}
        kept = [name for name in seen if name not in left_out]
        if left_out and not kept:
            reasons = "; ".join(f"{name!r} is {why}" for name, why in list(left_out.items())[:8])
            reasons += f"; and {len(left_out) - 8:,} more" * (len(left_out) > 8)
            raise InputError(f"no predictor is left: {reasons}. Choose some with --features")
        levels = {name: sorted(seen[name]) for name in kept if name in words}
        if sum(map(len, levels.values())) > MAX_COLUMNS:
            raise LimitError(
                f"{listed(levels)} have more than {MAX_COLUMNS:,} levels; choose other --features"
            )
        return cls([name for name in kept if name not in words], levels, left_out)

    @classmethod
    def from_saved(cls, source: Mapping[str, Any]) -> "Design":
        return cls(list(source["numbers"]), dict(source["levels"]))

    def saved(self) -> dict[str, Any]:
        return {"numbers": self.numbers, "levels": self.levels}

    @property
    def column_types(self) -> dict[str, str]:
        levels = {name: f"levels, against {own[0]!r}" for name, own in self.levels.items()}
        return dict.fromkeys(self.numbers, "numbers") | levels

    def matrix(self, frame: pd.DataFrame) -> pd.DataFrame:
        """A missing value, or a level that training never saw, is NaN."""
        columns: dict[str, Any] = {INTERCEPT: np.ones(len(frame))}
        for name in self.numbers:
            columns[name] = frame[name].to_numpy(float, na_value=np.nan)
            if np.isinf(columns[name]).any():
                row = frame.index[np.isinf(columns[name])][0]
                raise InputError(f"column {name!r} has an infinity in row {row}")
        for name, levels in self.levels.items():
            known = frame[name].isin(levels)
            columns |= {
                f"{name}={own}": np.where(known, frame[name] == own, np.nan) for own in levels[1:]
            }
        return pd.DataFrame(columns, frame.index)
