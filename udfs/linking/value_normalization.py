"""Gives the values in a KB the ids that the linker gives them in text."""

from collections.abc import Iterator

import pyarrow as pa

from factmill.core.values import parse_value

SCHEMA = pa.schema({"tail": pa.string(), "value_id": pa.string()})


def normalize_values(batches: Iterator[pa.RecordBatch], language: str) -> Iterator[pa.RecordBatch]:
    """Map rows of `tail` to rows of `SCHEMA`, for the tails that spell a value."""
    for batch in batches:
        tails = batch["tail"].to_pylist()
        rows = [(tail, value.id) for tail in tails if (value := parse_value(tail, language))]
        yield pa.RecordBatch.from_struct_array(pa.array(rows, pa.struct(SCHEMA)))
