"""Selection of the shortest sentences of each entity pair."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from factmill.core.ragged_arrays import mark_group_starts

# A head's groups are hashed into buckets of about this many documents, which are packed
# independently. No task holds all rows of a large head, and a new sentence changes only one bucket.
DOCUMENTS_PER_BUCKET = 4


def select_shortest_rows(
    batches: Iterator[pa.RecordBatch], max_sentences: int
) -> Iterator[pa.RecordBatch]:
    """Keep the `max_sentences` shortest rows of each pair. `batches` must be sorted by `pair`.

    At most `max_sentences` rows are buffered between batches, regardless of a pair's row count.
    """
    pending_rows = None
    for batch in batches:
        rows = batch if pending_rows is None else pa.concat_batches([pending_rows, batch])
        is_group_start = mark_group_starts(rows["pair"].to_numpy())
        group_indices = np.cumsum(is_group_start) - 1
        # The sentence id breaks ties, so the result does not depend on partitioning.
        id_order = np.argsort(rows["sentence"].to_numpy())
        sort_keys = group_indices << 32 | rows["n_tokens"].to_numpy()
        order = id_order[np.argsort(sort_keys[id_order], kind="stable")]
        ranks = np.arange(len(group_indices)) - np.flatnonzero(is_group_start)[group_indices]
        is_kept = ranks < max_sentences
        is_last_group = group_indices == group_indices.max(initial=0)
        yield rows.take(order[is_kept & ~is_last_group])
        pending_rows = rows.take(order[is_kept & is_last_group])
    if pending_rows is not None:
        yield pending_rows
