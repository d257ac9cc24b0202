"""Comparison of the current facts with an earlier version, for `export --since`."""

from collections.abc import Collection
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa

from factmill.core.errors import FactmillError
from factmill.core.ragged_arrays import Array
from factmill.evaluation.fact_selection import (
    EXPORT_SCHEMA,
    NEW_ENTITY_COLUMNS,
    Batches,
    Selection,
    iterate_fact_batches,
)
from factmill.storage import versions
from factmill.storage.manifest import Manifest
from factmill.storage.store import Store

# A smaller difference in confidence is not reported as a change.
_CONFIDENCE_TOLERANCE = 0.01
_COMPARED_COLUMNS = ["head_name", "tail_name", "in_kb", "page", "sentence", *NEW_ENTITY_COLUMNS]
# Users' scripts may read `change` by its position, which is after `tail_is_text`.
CHANGES_SCHEMA = EXPORT_SCHEMA.insert(
    EXPORT_SCHEMA.get_field_index("tail_is_text") + 1, pa.field("change", pa.string())
)


def resolve_baseline(store: Store, since: str) -> Manifest | None:
    """Return the facts version that `since` selects, or None if it precedes the first run.

    `since` is a version, `previous` or an ISO 8601 time.
    """
    history = store.list_history("facts")
    manifests_by_version = {manifest.version: manifest for manifest in history}
    if since.lower() == "previous":
        version = history[-1].replaces
    elif versions.is_version(since):
        version = since
    else:
        since_time = _parse_time(since)
        later_manifests = [
            manifest
            for manifest in history
            if versions.parse_version_time(manifest.version) > since_time
        ]
        version = later_manifests[0].replaces if later_manifests else history[-1].version
        if version in manifests_by_version and versions.parse_version_time(version) > since_time:
            version = since  # No stored version was current at that time.
    if version and version not in manifests_by_version:
        raise FactmillError(
            f"--since {since}: that version is no longer stored; the oldest is {history[0].version}"
        )
    return manifests_by_version.get(version)


def _parse_time(since: str) -> datetime:
    try:
        return datetime.fromisoformat(since).astimezone()
    except ValueError:
        raise FactmillError(
            f"--since {since}: expected `previous`, a time such as 2027-01-31T02:00, or a "
            "version that `factmill status` lists"
        ) from None


def iterate_changed_batches(
    store: Store, selection: Selection, baseline: Manifest | None, change_types: Collection[str]
) -> Batches:
    """Yield the rows that differ from `baseline`, with a `change` column.

    Only 25 bytes of each baseline row are held in memory.
    """
    key_columns = ["head", "relation", "tail", *(["page"] if selection.by_page else [])]

    def read_baseline() -> Batches:
        return iterate_fact_batches(store, selection, baseline) if baseline else iter(())

    # The empty first element gives each array its dtype when the baseline has no rows.
    batch_summaries = [(np.zeros(0, np.uint64), np.zeros(0, np.uint64), np.zeros(0))]
    batch_summaries += (
        (
            _hash_rows(rows, key_columns),
            _hash_rows(rows, _COMPARED_COLUMNS),
            rows["confidence"].to_numpy(),
        )
        for rows in read_baseline()
    )
    key_hashes, content_hashes, confidences = map(
        np.concatenate, zip(*batch_summaries, strict=True)
    )
    key_index = pd.Index(key_hashes)
    is_retained = np.zeros(len(key_hashes), dtype=bool)
    for rows in iterate_fact_batches(store, selection):
        baseline_indices = key_index.get_indexer(_hash_rows(rows, key_columns))
        is_in_baseline = baseline_indices >= 0
        matched_indices = baseline_indices[is_in_baseline]
        is_retained[matched_indices] = True
        current_confidences = rows["confidence"].to_numpy()[is_in_baseline]
        confidence_deltas = np.abs(current_confidences - confidences[matched_indices])
        current_hashes = _hash_rows(rows, _COMPARED_COLUMNS)[is_in_baseline]
        has_new_content = current_hashes != content_hashes[matched_indices]
        is_changed = (confidence_deltas >= _CONFIDENCE_TOLERANCE) | has_new_content
        changes = np.full(len(rows), "new", dtype=object)
        changes[is_in_baseline] = np.where(is_changed, "changed", "")
        annotated_rows = rows.append_column("change", pa.array(changes, pa.string()))
        yield annotated_rows.filter(np.isin(changes, list(change_types)))
    if "gone" not in change_types:
        return
    batch_start = 0
    for rows in read_baseline():
        removed_rows = rows.filter(~is_retained[batch_start : batch_start + len(rows)])
        batch_start += len(rows)
        yield removed_rows.append_column("change", pa.repeat("gone", len(removed_rows)))


def _hash_rows(rows: pa.RecordBatch, columns: list[str]) -> Array:
    return pd.util.hash_pandas_object(rows.select(columns).to_pandas(), index=False).to_numpy()
