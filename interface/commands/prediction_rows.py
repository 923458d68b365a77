"""The rows that go into a prediction, and those that come out."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from conjugauge.readers.tables import TableFile

type Rows = dict[str, Any]
"""A chunk of the output by column, with a row for each input row. One column is `prediction`."""


def named_chunks(table: TableFile, names: Sequence[Any], **options: Any) -> Iterator[pd.DataFrame]:
    """Chunks under the model's own column names."""
    own = {table.find(str(name)): name for name in names}
    for frame in table.chunks(own, keep_empty=True, **options):
        yield frame.rename(columns=own)
