"""Content hashes of rows and tables."""

from collections.abc import Iterator

import pyarrow as pa
from pyspark.sql import Column
from pyspark.sql import functions as F


def hash_columns(schema: pa.Schema, *names: str) -> Column:
    """Return a hash of the columns `names` of `schema`, by default all of them.

    Spark's `xxhash64` skips nulls and concatenates arrays, so moving a value to an adjacent column
    can keep the hash. Null flags and array lengths are therefore hashed too.
    """
    fields = map(schema.field, names or schema.names)
    return F.xxhash64(*(part for field in fields for part in _list_hash_inputs(field)))


def sum_hashes(row_hashes: Column) -> Column:
    """Return an aggregate of `row_hashes` that depends on neither row order nor partitioning."""
    return F.sum(row_hashes.cast("decimal(38,0)")).cast("string")


def _list_hash_inputs(field: pa.Field) -> Iterator[Column]:
    column = F.col(field.name)
    if not pa.types.is_list(field.type):
        yield from (column.isNull(), column)
        return
    yield from (F.size(column), column)
    if pa.types.is_list(field.type.value_type):
        yield F.transform(column, lambda inner: F.size(inner))
    elif pa.types.is_string(field.type.value_type):
        yield F.array_join(column, "\x00", null_replacement="\x01")
