"""Parquet row groups: the units in which documents are shuffled and assigned to processes."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from factmill.storage.filesystem import open_parquet_file


@dataclass(frozen=True)
class Shard:
    path: UPath
    row_group: int
    rows: int

    def read_rows(self, columns: list[str] | None = None) -> pa.Table:
        with open_parquet_file(self.path) as file:
            return file.read_row_group(self.row_group, columns)


def list_shards(paths: Iterable[UPath]) -> list[Shard]:
    shards = []
    for path in paths:
        with open_parquet_file(path) as file:
            metadata = file.metadata
        row_counts = [metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)]
        shards += [Shard(path, i, rows) for i, rows in enumerate(row_counts) if rows]
    return shards


def select_head_documents(documents: pa.Table, heads: pa.Array) -> pa.Table:
    """Return the documents about one of `heads`, and the windows that mention one."""
    candidates = documents["candidates"].combine_chunks()
    mentioning_rows = pc.list_parent_indices(candidates).filter(
        pc.is_in(candidates.flatten(), heads)
    )
    mentions_head = np.bincount(mentioning_rows.to_numpy(), minlength=len(documents)) > 0
    is_window = pc.is_null(documents["head"])
    return documents.filter(
        pc.if_else(is_window, mentions_head, pc.is_in(documents["head"], heads))
    )
