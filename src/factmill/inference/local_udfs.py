"""Calling the executors' Arrow UDFs in this process."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa

from factmill.evaluation.fact_selection import Row

Udf = Callable[[Iterator[pa.RecordBatch], Counter[str]], Iterable[pa.RecordBatch]]


def apply_udf(udf: Udf, rows: list[Row], schema: pa.Schema | None = None) -> list[Row]:
    """Pass `rows` to `udf` as one batch of `schema`, and return its output rows."""
    batches = [pa.RecordBatch.from_pylist(rows, schema)] if rows else []
    return [row for batch in udf(iter(batches), Counter()) for row in batch.to_pylist()]


def merge_schemas(*schemas: pa.Schema, **column_types: pa.DataType) -> pa.Schema:
    """Return a schema with the columns of all `schemas` and `column_types`."""
    return pa.schema({field.name: field.type for s in schemas for field in s} | column_types)
