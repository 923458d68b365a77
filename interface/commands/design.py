"""Which columns of a file a regression takes as numbers, and which as levels."""

from typing import Any

from conjugauge.commands.columns import Columns
from conjugauge.models.classifiers.features import Features
from conjugauge.models.classifiers.schema import TEXT_TYPES, infer_schema
from conjugauge.models.core.design import MAX_LEVELS, Design
from conjugauge.models.core.errors import InputError, LimitError, listed


def design_of(columns: Columns) -> tuple[Design, dict[str, str]]:
    """With the columns that are left out. It takes a pass, since a level may first appear late."""
    schema, seen = None, {}
    for frame in columns.chunks(numeric_target=True):
        if schema is None:
            kinds = {name: kind for name, kind in columns.kinds.items() if name in columns.features}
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
            if len(values) <= (MAX_LEVELS if name in words else 1):
                values |= set(
                    frame.loc[frame[columns.target].notna(), name]
                    .dropna()
                    .unique()[: MAX_LEVELS + 1]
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
    if sum(map(len, levels.values())) > MAX_LEVELS:
        raise LimitError(
            f"{listed(levels)} have more than {MAX_LEVELS:,} levels; choose other --features"
        )
    return Design([name for name in kept if name not in words], levels), left_out


def column_types_of(design: Design) -> dict[str, str]:
    levels = {name: f"levels, against {own[0]!r}" for name, own in design.levels.items()}
    return dict.fromkeys(design.numbers, "numbers") | levels
