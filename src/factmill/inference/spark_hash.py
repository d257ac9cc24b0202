"""Spark's `xxhash64` function, computed without Spark."""

import struct
from typing import Any

import pyarrow as pa
from xxhash import xxh64_intdigest

_SPARK_SEED = 42
_STRUCT_FORMATS = {pa.bool_(): "<i", pa.int32(): "<i", pa.int64(): "<q", pa.float32(): "<f"}


def hash_value(value: Any, data_type: pa.DataType) -> int:
    """Return the signed hash of `value`. The hash of a struct is that of its fields as columns."""
    unsigned_hash = _update_hash(_SPARK_SEED, value, data_type)
    return int.from_bytes(unsigned_hash.to_bytes(8), signed=True)


def _update_hash(seed: int, value: Any, data_type: pa.DataType) -> int:
    """Hash each leaf of `value` in order, with the previous hash as its seed."""
    if value is None:
        return seed
    if isinstance(value, dict):
        for field in data_type:
            seed = _update_hash(seed, value[field.name], field.type)
        return seed
    if isinstance(value, list):
        for element in value:
            seed = _update_hash(seed, element, data_type.value_type)
        return seed
    if isinstance(value, str):
        return xxh64_intdigest(value.encode(), seed)
    if isinstance(value, bytes):
        return xxh64_intdigest(value, seed)
    return xxh64_intdigest(struct.pack(_STRUCT_FORMATS[data_type], value), seed)
