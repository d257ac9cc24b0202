"""The documents that have no scores yet, in work units that any number of processes can share.

A finished unit has the versions of its documents in its footer, and the next job skips those.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from factmill.context.stage_context import StageContext
from factmill.core import schemas
from factmill.core.errors import FactmillError
from factmill.core.ragged_arrays import Array
from factmill.models.reader.encoder_inputs import WORKLOAD_COLUMNS, compute_workloads
from factmill.models.reader.shards import Shard, list_shards, select_head_documents
from factmill.models.reader.vocabulary import Vocabulary
from factmill.storage import filesystem, work_units
from factmill.storage.manifest import compute_fingerprint
from factmill.storage.store import PendingVersion

# A minimum unit count lets several processes divide even a small job.
_MIN_UNIT_COUNT = 8
_ROWS_PER_PART = 1_000_000
_SCORED_DOCUMENTS = "scored"
# These change which documents are scored, but not the scores of any one document.
_SELECTION_DEPENDENCIES = "table documents", "* heads", "setting model", "* documents.max_tokens"


@dataclass
class WorkUnit:
    shards: list[Shard]
    document_versions: Array
    token_count: int


class PendingDocuments:
    """The unscored documents. Create it once the job has read all settings that affect scores."""

    def __init__(
        self, context: StageContext, vocabulary: Vocabulary, heads: pa.Array | None
    ) -> None:
        self._store = store = context.store
        scorer_hash = context.fingerprint_dependencies(*_SELECTION_DEPENDENCIES)
        self._directory = store.get_partial_directory("scores", scorer_hash)
        self._is_incremental = (
            context.find_reusable_table("scores", *_SELECTION_DEPENDENCIES) is not None
        )
        self._published_versions = np.zeros(0, np.int64)
        if self._is_incremental:
            published = store.open_dataset("scores", _SCORED_DOCUMENTS).to_table()
            self._published_versions = published["document"].to_numpy()
        self._pending: list[tuple[Shard, Array, Array]] = []
        required_versions = [np.zeros(0, np.int64)]
        for shard in list_shards(store.get_part_paths("documents")):
            head_columns = [] if heads is None else ["head", "candidates"]
            rows = shard.read_rows(["version", *head_columns, *WORKLOAD_COLUMNS])
            rows = rows if heads is None else select_head_documents(rows, heads)
            required_versions.append(versions := rows["version"].to_numpy())
            is_new = ~_is_in_sorted_array(versions, self._published_versions)
            if is_new.any():
                self._pending.append(
                    (shard, versions[is_new], compute_workloads(rows, vocabulary)[is_new])
                )
        self._required_versions = np.unique(np.concatenate(required_versions))

    def split_units(self, max_tokens: int) -> Iterator[WorkUnit]:
        """Yield units of about `max_tokens`, the same in every process and after a restart."""
        shard_sizes = [int(token_counts.sum()) for _, _, token_counts in self._pending]
        unit_size = max(1, min(max_tokens, sum(shard_sizes) // _MIN_UNIT_COUNT))
        # An incremental run has few new documents in each shard, so a unit may span many shards.
        shard_groups = np.cumsum([0, *shard_sizes])[:-1] // unit_size
        for group in np.unique(shard_groups):
            members = [self._pending[index] for index in np.flatnonzero(shard_groups == group)]
            shards, *columns = zip(*members, strict=True)
            versions, token_counts = map(np.concatenate, columns)
            order = np.lexsort((versions, token_counts))  # Similar lengths minimize padding.
            unit_indices = (np.cumsum(token_counts[order]) - token_counts[order]) // unit_size
            for indices in np.split(order, np.flatnonzero(np.diff(unit_indices)) + 1):
                yield WorkUnit(list(shards), versions[indices], int(token_counts[indices].sum()))

    def read_unscored_documents(self, units: list[WorkUnit]) -> Iterator[tuple[WorkUnit, pa.Table]]:
        """Yield each unit with those of its documents that no earlier job has finished."""
        footers = map(_read_footer, work_units.list_units(self._directory))
        finished = [np.array(footer["documents"]) for footer in footers]
        finished_versions = np.sort(np.concatenate([np.zeros(0, np.int64), *finished]))
        loaded_shard, loaded_rows = None, schemas.DOCUMENTS.empty_table()
        for unit in units:
            is_finished = _is_in_sorted_array(unit.document_versions, finished_versions)
            versions = pa.array(unit.document_versions[~is_finished])
            tables = [schemas.DOCUMENTS.empty_table()]
            for shard in unit.shards if len(versions) else ():
                if shard != loaded_shard:
                    loaded_shard, loaded_rows = shard, shard.read_rows()
                rows = loaded_rows.filter(pc.is_in(loaded_rows["version"], versions))
                tables.append(rows.cast(schemas.DOCUMENTS))
            yield unit, pa.concat_tables(tables)

    def save_unit(self, documents: pa.Table, scores: pa.Table, drop_counts: dict[str, int]) -> None:
        footer = {"documents": documents["version"].to_pylist(), "drop_counts": drop_counts}
        work_units.save_unit(
            self._directory, scores.replace_schema_metadata({"unit": json.dumps(footer)})
        )

    def write_scores(self, pending: PendingVersion) -> None:
        """Write each required document's scores once, from the stored table or a finished unit."""
        required = self._required_versions
        is_written, part_count = np.zeros(len(required), dtype=bool), 0
        drop_counts: Counter[str] = Counter()
        buffer, buffered_count = [schemas.SCORES.empty_table()], 0

        def copy_scores(versions: Array, paths: list[UPath]) -> None:
            nonlocal buffer, buffered_count, part_count
            indices = np.searchsorted(required, versions[_is_in_sorted_array(versions, required)])
            unwritten = np.sort(required[indices[~is_written[indices]]])
            is_written[indices] = True
            for shard in list_shards(paths):
                rows = shard.read_rows().replace_schema_metadata()
                buffer.append(
                    rows.filter(_is_in_sorted_array(rows["document"].to_numpy(), unwritten))
                )
                buffered_count += len(buffer[-1])
                if buffered_count >= _ROWS_PER_PART:
                    pending.write_part(pa.concat_tables(buffer), part_index=part_count)
                    buffer, buffered_count, part_count = buffer[:1], 0, part_count + 1

        if self._is_incremental:
            copy_scores(self._published_versions, self._store.get_part_paths("scores"))
            pending.work = f"scored {(~is_written).sum():,} of {len(required):,} documents"
        for path in work_units.list_units(self._directory):
            footer = _read_footer(path)
            copy_scores(np.array(footer["documents"]), [path])
            drop_counts.update(footer["drop_counts"])
        if not is_written.all():
            raise FactmillError(
                f"{self._directory}: the scores of {(~is_written).sum():,} documents are missing. "
                "Every process must see the same work_dir."
            )
        pending.write_part(pa.concat_tables(buffer), part_index=part_count)
        pending.write_part(pa.table({"document": required}), _SCORED_DOCUMENTS)
        pending.dropped = drop_counts
        pending.digest = compute_fingerprint(
            self._directory.name, hashlib.sha256(required.data).hexdigest()
        )


def _read_footer(path: UPath) -> Any:
    with filesystem.open_parquet_file(path) as file:
        return json.loads(file.metadata.metadata[b"unit"])


def _is_in_sorted_array(values: Array, ascending: Array) -> Array:
    """Return `np.isin(values, ascending)` without sorting `ascending` again."""
    return np.searchsorted(ascending, values, "right") > np.searchsorted(ascending, values, "left")
