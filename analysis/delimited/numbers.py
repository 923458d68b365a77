"""Numbers as people write them, with thousands marks or a decimal comma."""

import pyarrow as pa
import pyarrow.compute as pc

from conjugauge.models.classifiers.spellings import NUMBER, SPACERS


def is_written_number(cells: pa.Array, decimal: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"^(?:{NUMBER[decimal]})$")


def plain_digits(numbers: pa.Array, decimal: str) -> pa.Array:
    """Written numbers as Arrow can cast them."""
    digits = pc.replace_substring_regex(numbers, f"[{'.' if decimal == ',' else ','}{SPACERS}]", "")
    return pc.replace_substring(pc.replace_substring(digits, decimal, "."), "\u2212", "-")
