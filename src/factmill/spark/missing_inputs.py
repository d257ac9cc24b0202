"""A check that rejects a table if a large fraction of its previous input is missing."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from factmill.context.stage_context import StageContext
from factmill.core.errors import DamagedTableError, FactmillError
from factmill.spark import dataframe_io
from factmill.udfs.ingest import RAW_RECORDS

_FILES_NAMED = 5


class FileEntry(NamedTuple):
    name: str
    pattern: str
    """The path or glob in the config that matched the file."""
    content_key: str


def check_missing_records(
    context: StageContext,
    table: str,
    current_files: Mapping[int, FileEntry],
    empty_file_ids: Sequence[int],
    read_previous_index: Callable[[], list[dict[str, Any]]],
    written: dataframe_io.WrittenRows,
    identity: Sequence[str],
) -> None:
    """Raise if more than `max_missing_share` of the stored records are not in `written`.

    The page of a zero-byte file, which a failed copy leaves, counts as missing.
    """
    previous = context.store.find_manifest(table)
    previous_parts = previous.auxiliary_parts.get(RAW_RECORDS, []) if previous else []
    previous_count = sum(part.rows for part in previous_parts)
    allowed_count = context.settings.max_missing_share * previous_count
    if allowed_count >= previous_count:
        return
    # If the previous file names are not stored or not readable, only the totals can be compared.
    missing_counts = Counter({"": max(previous_count - written.rows, 0) if current_files else 0})
    try:
        previous_files = {
            row["file"]: FileEntry(*map(row.__getitem__, FileEntry._fields))
            for row in read_previous_index()
            if "name" in row
        }
        if previous_files:
            missing_counts = Counter()
            patterns = context.list_input_patterns()
            if replaced_files := _select_replaced_files(previous_files, current_files, patterns):
                schema = pa.schema({"file": pa.int64()} | dict.fromkeys(identity, pa.string()))
                stored = dataframe_io.read_table(context.store, table, RAW_RECORDS, schema)
                current = _join_file_ids(written.read_rows(), empty_file_ids, "left_anti")
                missing_counts = _count_missing_records(
                    stored, replaced_files, current, current_files, allowed_count
                )
    except DamagedTableError:
        pass
    if missing_counts.total() > allowed_count:
        raise FactmillError(_describe_missing_records(table, missing_counts, previous_count))


def _select_replaced_files(
    previous_files: Mapping[int, FileEntry],
    current_files: Mapping[int, FileEntry],
    patterns: Collection[str],
) -> dict[int, FileEntry]:
    """Return the files whose content was removed, if their pattern is still in `patterns`."""
    content_keys = {entry.content_key for entry in current_files.values()}
    return {
        file_id: entry
        for file_id, entry in previous_files.items()
        if entry.content_key not in content_keys and entry.pattern in patterns
    }


def _count_missing_records(
    stored: DataFrame,
    replaced_files: Mapping[int, FileEntry],
    current: DataFrame,
    current_files: Mapping[int, FileEntry],
    allowed_count: float,
) -> Counter[str]:
    """Count by file name the records that are in no current file.

    A file that still exists has lost at most as many records as it has shrunk by, so corrected
    records do not count.
    """
    replaced = _join_file_ids(stored, list(replaced_files), "left_semi")
    replaced_counts = _count_records_by_file_name(replaced, replaced_files)
    shrinkage = replaced_counts - _count_records_by_file_name(current, current_files)
    if shrinkage.total() <= allowed_count:  # An upper bound, which avoids the join.
        return shrinkage
    identity = [column for column in stored.columns if column != "file"]
    absent = replaced.join(current.select(*identity), identity, "left_anti")
    return shrinkage & _count_records_by_file_name(absent, replaced_files)


def _join_file_ids(records: DataFrame, file_ids: Sequence[int], join_type: str) -> DataFrame:
    table = pa.table({"file": pa.array(file_ids, pa.int64())})
    return records.join(F.broadcast(records.sparkSession.createDataFrame(table)), "file", join_type)


def _count_records_by_file_name(records: DataFrame, files: Mapping[int, FileEntry]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for file_id, count in records.groupBy("file").count().collect():
        counts[files[file_id].name] += count
    return counts


def _describe_missing_records(table: str, counts: Counter[str], previous_count: int) -> str:
    lines = [
        f"{counts.total():,} of the {previous_count:,} records that `{table}` was built from have "
        "disappeared, which exceeds max_missing_share. The stored facts are unchanged.",
        *(
            f"  {name}: {count:,} records"
            for name, count in counts.most_common(_FILES_NAMED)
            if name
        ),
    ]
    if len(counts) > _FILES_NAMED:
        lines.append(f"  and {len(counts) - _FILES_NAMED:,} more files")
    lines.append("Restore the inputs, or run once with --allow-missing to confirm the deletion.")
    return "\n".join(lines)
