"""Every parameter's summary as posterior.csv, and the first of them for the terminal."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from conjugauge.commands.csv_output import as_csv
from conjugauge.models.core.axes import shape_of
from conjugauge.models.core.closed_form import ClosedForm
from conjugauge.models.core.errors import InputError
from conjugauge.models.core.known_posterior import readable

SUMMARY_FILE = "posterior.csv"
HEADER = b"parameter,mean,sd,lower,upper"
SHOWN_IN_ALL = 40
SHOWN_OF_EACH_VARIABLE = 6


def require_replaceable(folder: Path) -> None:
    """People give this name to their own draws too."""
    path = folder / SUMMARY_FILE
    with suppress(OSError), path.open("rb") as file:
        if file.readline(100).strip() != HEADER:
            raise InputError(
                f"{path} is not the summary of an earlier run, and would be replaced; move it, or "
                "choose another --out"
            )


def write_summary(summary: pd.DataFrame, folder: Path) -> None:
    """A row starts with its variable's name, so no label can make a formula of it."""
    rows = {
        "parameter": pa.array(summary.index.tolist()),
        **{n: summary[n].to_numpy() for n in summary},
    }
    (folder / SUMMARY_FILE).write_bytes(as_csv(rows, header=True))


def summary_lines(posterior: ClosedForm, summary: pd.DataFrame) -> list[str]:
    sizes = [int(np.prod(shape_of(axes))) for axes in posterior.variables.values()]
    most = max(SHOWN_IN_ALL // len(sizes), SHOWN_OF_EACH_VARIABLE)
    places = np.concatenate([np.arange(size) for size in sizes])
    shown = summary if len(summary) <= SHOWN_IN_ALL else summary[places < most]
    more = f"... and {len(summary) - len(shown):,} more parameters; {SUMMARY_FILE} has them all."
    return [readable(shown).to_string(), *[more] * (len(shown) < len(summary))]
