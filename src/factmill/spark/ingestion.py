"""Running file readers in executors, reusing the records of files that have not changed."""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from factmill.context.stage_context import StageContext
from factmill.core import schemas
from factmill.readers.read_statistics import ReadStatistics, ReadStatisticsByFile
from factmill.spark import dataframe_io
from factmill.spark.missing_inputs import FileEntry, check_missing_records
from factmill.spark.session import get_spark
from factmill.storage.manifest import compute_fingerprint
from factmill.storage.store import PendingVersion
from factmill.udfs.ingest import RAW_RECORDS, InputFile, read_sources

Batches = Iterator[pa.RecordBatch]
# The auxiliary dataset with a row for each input file.
_FILE_INDEX = "ledgers"
_TASKS_PER_CORE = 4


class Ingestion:
    """Reads `sources` into the auxiliary dataset `RAW_RECORDS` of `table`."""

    def __init__(self, context: StageContext, table: str, sources: Sequence[InputFile]) -> None:
        self._context, self._table, self._sources = context, table, sources
        self._create_statistics = functools.partial(ReadStatistics, context.settings.max_bad_share)
        self._task_reports: list[dataframe_io.TaskReports[ReadStatisticsByFile]] = []
        self._reused_statistics: dict[int, ReadStatistics] = {}
        self._entries = self._assign_file_ids()

    def _assign_file_ids(self) -> dict[int, FileEntry]:
        """Derive each source's id from its content and read options, so that a move keeps it."""
        content_keys = self._context.resolver.get_content_keys([s.file for s in self._sources])
        entries, copy_counts = {}, Counter[str]()
        for source, content_key in zip(self._sources, content_keys, strict=True):
            key = compute_fingerprint(content_key, source.read_options)
            copy_counts[key] += 1
            source.file_id = int(compute_fingerprint(key, copy_counts[key])[:15], 16)
            entries[source.file_id] = FileEntry(source.file.name, source.file.pattern, content_key)
        return entries

    def read_files[T: InputFile](
        self,
        sources: Sequence[T],
        reader: Callable[[T, ReadStatistics], Batches],
        schema: pa.Schema,
    ) -> DataFrame:
        """Call `reader` for each source, in the executors."""
        spark = get_spark()
        task_count = min(len(sources), _TASKS_PER_CORE * spark.sparkContext.defaultParallelism)
        source_indices = spark.range(len(sources), numPartitions=max(task_count, 1))
        read = functools.partial(read_sources, sources, reader)
        return self.map_batches(source_indices, read, schema)

    def map_batches(
        self,
        frame: DataFrame,
        udf: Callable[[Batches, ReadStatisticsByFile], Batches],
        schema: pa.Schema,
    ) -> DataFrame:
        reports: dataframe_io.TaskReports[ReadStatisticsByFile] = dataframe_io.TaskReports(
            functools.partial(defaultdict, self._create_statistics)
        )
        self._task_reports.append(reports)
        return reports.map_batches(frame, udf, schema)

    def load_records(self, read: Callable[[list[Any]], DataFrame], schema: pa.Schema) -> DataFrame:
        """Return the records of all sources. `read` gets only the new and changed ones."""
        if self._context.find_reusable_table(self._table, "files *", "names *", "setting *"):
            for row in self._read_file_index():
                entry, statistics = (
                    self._entries.get(row["file"]),
                    _decode_statistics(row["ledger"]),
                )
                if entry and (entry.name == row["name"] or not _depends_on_name(statistics)):
                    self._reused_statistics[row["file"]] = statistics
        changed = [s for s in self._sources if s.file_id not in self._reused_statistics]
        parts = [read(changed)] if changed or not self._sources else []
        if self._reused_statistics:
            file_ids = get_spark().createDataFrame(pa.table({"file": [*self._reused_statistics]}))
            stored = dataframe_io.read_table(self._context.store, self._table, RAW_RECORDS, schema)
            parts.append(stored.join(F.broadcast(file_ids), "file", "left_semi"))
        return functools.reduce(DataFrame.unionByName, parts)

    def check_records(self, written: dataframe_io.WrittenRows, identity: Sequence[str]) -> None:
        """Raise if too many records were rejected, or have disappeared since the last run.

        Records with the same values in the columns `identity` are the same record.
        """
        self.statistics.raise_on_errors()
        empty_file_ids = [source.file_id for source in self._sources if source.file.size == 0]
        check_missing_records(
            self._context,
            self._table,
            self._entries,
            empty_file_ids,
            self._read_file_index,
            written,
            identity,
        )

    def write_file_index(self, pending: PendingVersion, setting_keys: Sequence[str]) -> None:
        """Store what the next run needs in order to reuse the records of unchanged files."""
        statistics = self._merge_statistics_by_file()
        rows = [
            {"file": file_id, "ledger": msgspec.json.encode(statistics[file_id])} | entry._asdict()
            for file_id, entry in self._entries.items()
        ]
        pending.write_part(pa.Table.from_pylist(rows), _FILE_INDEX)
        if any(map(_depends_on_name, statistics.values())):
            for key in setting_keys:
                self._context.add_dependency(f"names {key}")
        if self._reused_statistics:
            read_count = len(rows) - len(self._reused_statistics)
            pending.work = f"read {read_count:,} of {len(rows):,} files"

    @property
    def statistics(self) -> ReadStatistics:
        return self._create_statistics().merge_statistics(self._merge_statistics_by_file().values())

    @property
    def warnings(self) -> list[str]:
        statistics = self.statistics
        return [statistics.describe_rejects()] if statistics.rejects else []

    def store_rejects(self, table: str) -> None:
        rows = pa.array(sorted(self.statistics.rejects), pa.struct(schemas.REJECTS))
        with self._context.publish_version(table) as pending:
            pending.write_part(pa.Table.from_struct_array(rows))

    def _read_file_index(self) -> list[dict[str, Any]]:
        return self._context.store.open_dataset(self._table, _FILE_INDEX).to_table().to_pylist()

    def _merge_statistics_by_file(self) -> ReadStatisticsByFile:
        merged: ReadStatisticsByFile = defaultdict(self._create_statistics)
        of_tasks = (reports.values for reports in self._task_reports)
        for by_file in itertools.chain([self._reused_statistics], *of_tasks):
            for file_id, statistics in by_file.items():
                merged[file_id].merge_statistics([statistics])
        return merged


def _depends_on_name(statistics: ReadStatistics) -> bool:
    return statistics.uses_file_name or bool(statistics.rejects)


def _decode_statistics(content: bytes) -> ReadStatistics:
    fields = msgspec.json.decode(content)
    fields.setdefault("files", 1)  # Format 2 does not store it.
    rejects = [tuple(reject) for reject in fields["rejects"]]
    return ReadStatistics(**fields | {"dropped": Counter(fields["dropped"]), "rejects": rejects})
