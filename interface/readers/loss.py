"""A table of losses, with the true classes down its first column and the decisions across."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from conjugauge.analysis.delimited.layout import name_positions
from conjugauge.models.core.errors import InputError, listed
from conjugauge.readers.cells import ColumnReader
from conjugauge.readers.formats import Source
from conjugauge.readers.tables import blaming, open_table


def read_loss(path: str, classes: Sequence[Any]) -> pd.DataFrame:
    """The first header cell may be empty."""
    try:
        source = open_table(path, wanted=[str(label) for label in classes]).source
        with blaming(Path(path)):
            return _losses(source)
    except InputError as error:
        raise InputError(
            f"cannot read the loss {error}; it is a table of plain numbers, with the classes "
            f"{listed(classes)} down its first column (true) and those or other actions across its "
            f"header"
        ) from error


def _losses(source: Source) -> pd.DataFrame:
    blocks = [block for block, _ in source.blocks(list(range(len(source.header))))]
    if not blocks:
        raise InputError("The file has no rows")
    cells = pa.concat_tables(blocks)
    true = np.array([str(cell or "").strip() for cell in cells.column(0).to_pylist()])
    rows = np.flatnonzero(true != "")
    losses = {}
    for name, at in name_positions(["", *source.header[1:]]).items():
        reader = ColumnReader(name, "number", source.decimal, source.separator, lambda _: None)
        own = cells.column(at).take(rows).combine_chunks()
        losses[name] = reader.read(own, rows + source.first_row, lambda _: False)
    return pd.DataFrame(losses, true[rows].tolist())
