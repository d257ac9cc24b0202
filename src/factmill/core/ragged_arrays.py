"""Variable-length lists stored as one flat array plus lengths, as in Arrow's list layout."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Array = NDArray[Any]


def compute_offsets(list_lengths: Array) -> Array:
    """Return the start offset of each list, followed by the total length."""
    return np.concatenate([[0], np.cumsum(list_lengths, dtype=np.int64)])


def get_parent_indices(list_lengths: Array) -> Array:
    """Return the index of the list that contains each flattened element."""
    return np.repeat(np.arange(len(list_lengths)), list_lengths)


def concatenate_ranges(starts: Array, lengths: Array) -> Array:
    """Return the concatenation of `arange(start, start + length)` for each start and length."""
    output_offsets = compute_offsets(lengths)
    return np.repeat(starts - output_offsets[:-1], lengths) + np.arange(output_offsets[-1])


def join_sorted_keys(keys: Array, sorted_keys: Array) -> tuple[Array, Array]:
    """Return the index in `keys` and the index in `sorted_keys` of every pair of equal keys."""
    starts = np.searchsorted(sorted_keys, keys)
    match_counts = np.searchsorted(sorted_keys, keys, side="right") - starts
    return get_parent_indices(match_counts), concatenate_ranges(starts, match_counts)


def mark_group_starts(*keys: Array) -> Array:
    """Return a mask of the elements that differ from the previous element in any of `keys`."""
    is_group_start = np.zeros(len(keys[0]), dtype=bool)
    is_group_start[:1] = True
    for key in keys:
        is_group_start[1:] |= key[1:] != key[:-1]
    return is_group_start


def build_list_array(list_lengths: Array, values: Array | pa.Array) -> pa.Array:
    """Return an Arrow list array that splits `values` into lists of `list_lengths` elements."""
    return pa.ListArray.from_arrays(compute_offsets(list_lengths).astype(np.int32), values)


def build_record_batch(schema: pa.Schema, **columns: Any) -> pa.RecordBatch:
    """Return a record batch of Arrow arrays, NumPy arrays or Python lists, cast to `schema`."""
    arrays = [
        column.cast(field.type) if isinstance(column, pa.Array) else pa.array(column, field.type)
        for field, column in zip(schema, map(columns.__getitem__, schema.names), strict=True)
    ]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def mark_batch_group_starts(rows: pa.RecordBatch, keys: list[str]) -> Array:
    """Return a mask of the first row of each group. `rows` must be sorted by the columns `keys`."""
    return mark_group_starts(*(rows[key].dictionary_encode().indices.to_numpy() for key in keys))


def align_batches_to_groups(
    batches: Iterator[pa.RecordBatch], keys: list[str]
) -> Iterator[pa.RecordBatch]:
    """Re-split `batches`, which are sorted by `keys`, so that no group spans two batches.

    This makes results independent of Spark's batch boundaries.
    """
    pending_rows = None
    for batch in batches:
        rows = batch if pending_rows is None else pa.concat_batches([pending_rows, batch])
        last_group_start = np.flatnonzero(mark_batch_group_starts(rows, keys)).max(initial=0)
        if last_group_start:
            yield rows.slice(0, last_group_start)
        pending_rows = rows.slice(last_group_start)
    if pending_rows:
        yield pending_rows


def build_binary_array(byte_counts: Array, content: Array | pa.Buffer) -> pa.Array:
    """Return an Arrow binary array that splits `content` into values of `byte_counts` bytes."""
    buffers = [None, pa.py_buffer(compute_offsets(byte_counts)), pa.py_buffer(content)]
    return pa.Array.from_buffers(pa.large_binary(), len(byte_counts), buffers)
