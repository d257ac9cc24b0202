"""The filter that restricts a run to the heads listed in the `heads` setting."""

import pyarrow as pa

from factmill.context.stage_context import StageContext
from factmill.readers.table_schemas import HEADS
from factmill.readers.tables import read_rows


def load_head_filter(context: StageContext, *extra_heads: str) -> pa.Array | None:
    """Return the heads in the `heads` files plus `extra_heads`, or None if there is no filter."""
    files = context.list_inputs("heads")
    heads = [head for file in files for _, [head] in read_rows(file, HEADS)]
    return pa.array([*heads, *extra_heads], pa.string()) if files else None
