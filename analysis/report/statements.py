"""A PyMC model's statements, as a table."""

from typing import Any

from conjugauge.analysis.report.content import Table
from conjugauge.analysis.report.pages import plot_label

MOST_STATEMENTS = 40
LONGEST_STATEMENT = 200


def statements(model: Any, caption: str = "The model's statements") -> Table:
    from pymc.printing import str_for_dist, str_for_potential_or_deterministic

    rows = []
    for kind, variables in (
        ("free", model.free_RVs),
        ("observed", model.observed_RVs),
        ("Potential", model.potentials),
        ("Deterministic", model.deterministics),
    ):
        for variable in variables[:MOST_STATEMENTS]:
            try:
                text = (
                    str_for_dist(variable)
                    if variable in model.basic_RVs
                    else str_for_potential_or_deterministic(variable, dist_name=kind)
                )
            except Exception:  # A custom distribution may have no way to print itself.
                text = variable.name
            rows.append([kind, plot_label(text, LONGEST_STATEMENT)])
    count = len(model.basic_RVs) + len(model.potentials) + len(model.deterministics)
    if count > MOST_STATEMENTS:
        caption += f": {MOST_STATEMENTS} of {count:,}"
    return Table(caption, ["Kind", "Statement"], rows[:MOST_STATEMENTS], 2)
