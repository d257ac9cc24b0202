"""Reading and writing stored tables as DataFrames, and collecting reports from UDFs."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyspark import AccumulatorParam, TaskContext
from pyspark.sql import Column, DataFrame, Observation, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType
from upath import UPath

from factmill.context.stage_context import StageContext
from factmill.core.schemas import ADDED_COLUMNS, SCHEMAS
from factmill.spark.hashing import hash_columns, sum_hashes
from factmill.spark.session import get_spark
from factmill.storage.filesystem import format_hadoop_url
from factmill.storage.manifest import compute_fingerprint
from factmill.storage.store import PendingVersion, Store

Batches = Iterable[pa.RecordBatch]

_WRITE_OPTIONS = {
    "compression": "zstd",
    "parquet.compression.codec.zstd.level": "1",
    # Dictionary encoding slows writing, and saves little beyond zstd.
    "parquet.enable.dictionary": "false",
    # A row group is the unit of a Spark input split, and of work for an Accelerate process.
    "parquet.block.size": str(8 << 20),
}
# This also covers intermediate files, which no manifest lists.
_READ_OPTIONS = {"parquet.page.verify-checksum.enabled": "true"}


def read_table(
    store: Store,
    table: str,
    auxiliary_name: str = "",
    schema: pa.Schema | None = None,
    spark: SparkSession | None = None,
) -> DataFrame:
    """Return a stored table, or one of its auxiliary datasets, after verifying its checksums."""
    spark_schema = from_arrow_schema(schema or SCHEMAS[table])
    rows = read_parquet(store.get_part_paths(table, auxiliary_name), spark_schema, spark)
    defaults = {} if auxiliary_name else ADDED_COLUMNS.get(table, {})
    return rows.fillna({**defaults}) if defaults else rows


def read_parquet(
    paths: Sequence[UPath], schema: StructType, spark: SparkSession | None = None
) -> DataFrame:
    # Spark interprets every path as a glob.
    escaped = [re.sub(r"[][{}*?\\]", r"\\\g<0>", format_hadoop_url(path)) for path in paths]
    return (spark or get_spark()).read.schema(schema).options(**_READ_OPTIONS).parquet(*escaped)


def write_parquet(frame: DataFrame, directory: UPath) -> None:
    frame.write.mode("append").options(**_WRITE_OPTIONS).parquet(format_hadoop_url(directory))


@dataclass
class WrittenRows:
    """Rows that have been written into a pending version, with their aggregates."""

    pending: PendingVersion
    auxiliary_name: str
    rows: int
    totals: dict[str, Any]
    schema: StructType

    def read_rows(self) -> DataFrame:
        """Read the rows back."""
        return read_parquet([self.pending.directory / self.auxiliary_name], self.schema)

    def set_table_parts(self) -> None:
        """Make these rows the table's parts and set its digest. The metadata must be complete."""
        metadata_fields = self.pending.metadata.encode_fields() | {"warnings": None}
        self.pending.digest = compute_fingerprint(
            self.rows, self.totals["content"], metadata_fields
        )
        self.pending.parts_subdirectory = self.auxiliary_name


def write_rows(
    frame: DataFrame,
    columns: pa.Schema,
    pending: PendingVersion,
    auxiliary_name: str = "",
    row_hash: Column | None = None,
    **totals: Column,
) -> WrittenRows:
    """Write `frame` into a pending version.

    `totals` are aggregates, computed in the same pass. `row_hash` is for a table that has a faster
    content hash than the hash of every column.
    """
    schema = from_arrow_schema(columns)
    projected = frame.select(*schema.names)
    if projected.schema.simpleString() != schema.simpleString():
        raise TypeError(f"expected {schema.simpleString()}, got {projected.schema}")
    observation = Observation()
    content_hash = sum_hashes(hash_columns(columns) if row_hash is None else row_hash)
    aggregates = totals | {"rows": F.count("*"), "content": content_hash}
    observed = frame.observe(
        observation, *(total.alias(name) for name, total in aggregates.items())
    )
    write_parquet(observed.select(*schema.names), pending.directory / auxiliary_name)
    values = observation.get
    return WrittenRows(pending, auxiliary_name, values["rows"], values, schema)


@contextmanager
def publish_table(
    context: StageContext,
    table: str,
    frame: DataFrame,
    row_hash: Column | None = None,
    **totals: Column,
) -> Iterator[WrittenRows]:
    """Write a table, and publish it after the block has validated it and set its metadata."""
    with context.publish_version(table) as pending:
        written = write_rows(frame, SCHEMAS[table], pending, "", row_hash, **totals)
        yield written
        written.set_table_parts()


def add_null_columns(frame: DataFrame, columns: pa.Schema) -> DataFrame:
    """Add a null column for each of `columns` that `frame` lacks."""
    missing_fields = (
        field for field in from_arrow_schema(columns) if field.name not in frame.columns
    )
    return frame.withColumns(
        {field.name: F.lit(None).cast(field.dataType) for field in missing_fields}
    )


def write_table(context: StageContext, table: str, frame: DataFrame) -> None:
    with publish_table(context, table, frame):
        pass


@contextmanager
def cache_dataframe(frame: DataFrame) -> Iterator[DataFrame]:
    try:
        yield frame.cache()
    finally:
        frame.unpersist()


@contextmanager
def materialize_dataframe(store: Store, frame: DataFrame) -> Iterator[DataFrame]:
    """Write `frame` and read it back. Unlike caching, this cuts the plan that Spark re-analyzes."""
    with store.open_scratch_directory() as directory:
        write_parquet(frame, directory)
        yield read_parquet([directory], frame.schema)


def repartition_over_cores(frame: DataFrame) -> DataFrame:
    """Repartition a table that Spark would read in fewer tasks than there are cores."""
    core_count = frame.sparkSession.sparkContext.defaultParallelism
    return frame.repartition(core_count) if len(frame.inputFiles()) < core_count else frame


class _ReportsByPartition(AccumulatorParam[dict[int, Any]]):
    """Keeps one report for each partition, so that a retried task is not counted twice."""

    def zero(self, value: dict[int, Any]) -> dict[int, Any]:
        return {}

    def addInPlace(self, value1: dict[int, Any], value2: dict[int, Any]) -> dict[int, Any]:
        value1.update(value2)
        return value1


class TaskReports[T]:
    """Runs one UDF over a DataFrame, and collects the report object that each task fills."""

    def __init__(self, create_report: Callable[[], T]) -> None:
        self._create_report = create_report
        self._accumulator = get_spark().sparkContext.accumulator({}, _ReportsByPartition())

    def map_batches(
        self,
        frame: DataFrame,
        udf: Callable[[Iterator[pa.RecordBatch], T], Batches],
        schema: pa.Schema,
    ) -> DataFrame:
        accumulator, create_report = self._accumulator, self._create_report
        # A worker keeps a broadcast value between tasks, including any model that it has loaded.
        broadcast_udf = frame.sparkSession.sparkContext.broadcast(udf)

        def run_udf(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            report = create_report()
            yield from broadcast_udf.value(batches, report)
            task_context = TaskContext.get()
            assert task_context is not None
            accumulator.add({task_context.partitionId(): report})

        return frame.mapInArrow(run_udf, from_arrow_schema(schema))

    @property
    def values(self) -> list[T]:
        return list(self._accumulator.value.values())


class DropCounter(TaskReports[Counter[str]]):
    """Counts the rows that a UDF drops, by reason."""

    def __init__(self) -> None:
        super().__init__(Counter)

    @property
    def counts(self) -> Counter[str]:
        return sum(self.values, Counter())
