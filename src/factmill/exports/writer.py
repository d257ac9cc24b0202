"""Streaming of export rows to a file, a URL or stdout."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from xopen import xopen

from factmill.conf.paths import is_local, resolve_path
from factmill.core.console import sanitize_text
from factmill.core.errors import FactmillError
from factmill.core.prefetching import prefetch_items
from factmill.evaluation.fact_selection import EXPORT_SCHEMA, Batches
from factmill.exports.suffixes import COMPRESSION_SUFFIXES
from factmill.storage import filesystem


@dataclass
class ExportSummary:
    row_count: int = 0
    new_count: int = 0
    confidence_sum: float = 0
    """Of the `new_count` rows whose facts the KB lacks, and that are not `gone` changes."""

    def add_rows(self, rows: pa.RecordBatch) -> None:
        self.row_count += len(rows)
        is_new = pc.invert(rows["in_kb"])
        if "change" in rows.column_names:
            is_new = pc.and_(is_new, pc.not_equal(rows["change"], "gone"))
        confidences = rows["confidence"].filter(is_new)
        self.new_count += len(confidences)
        self.confidence_sum += pc.sum(confidences, min_count=0).as_py()


def write_export(
    batches: Batches,
    output_format: str,
    output: str,
    schema: pa.Schema = EXPORT_SCHEMA,
    **rdf_options: Any,
) -> ExportSummary:
    """Write `batches` to `output`, where `-` is stdout."""
    summary = ExportSummary()

    def count_rows() -> Batches:
        for batch in prefetch_items(batches):
            summary.add_rows(batch)
            yield batch.select(schema.names)

    is_stdout = output == "-"
    is_terminal = is_stdout and sys.stdout.isatty()
    if (is_stdout and output_format == "neo4j") or (is_terminal and output_format == "parquet"):
        raise FactmillError(f"--format {output_format} requires --output")
    if output_format == "parquet":
        with open_output(output) as file:
            _write_parquet(count_rows(), schema, file)
        return summary
    from factmill.exports import (
        graphs,
        tabular,  # Deferred, because Polars is slow to import.
    )

    if output_format == "neo4j":
        with (
            open_output(f"{output}/nodes.csv") as node_file,
            open_output(f"{output}/relationships.csv") as relationship_file,
        ):
            graphs.write_neo4j(count_rows(), node_file, relationship_file)
        return summary
    with open_output(output) as file:
        if output_format == "ntriples":
            chunks = graphs.encode_ntriples(count_rows(), graphs.RdfOptions(**rdf_options))
        elif output_format == "jsonl":
            chunks = tabular.encode_json_lines(count_rows())
        elif output_format == "json":
            chunks = tabular.encode_json_array(count_rows())
        else:
            separator = "\t" if output_format == "tsv" else ","
            chunks = tabular.encode_delimited_table(count_rows(), schema, separator)
        for chunk in chunks:
            file.write(_escape_for_terminal(chunk) if is_terminal else chunk)
    return summary


def _escape_for_terminal(chunk: bytes) -> bytes:
    return sanitize_text(chunk.decode().replace("\r\n", "\n")).encode()


def _write_parquet(batches: Batches, schema: pa.Schema, file: IO[bytes]) -> None:
    # Dictionary encoding adds little to zstd. Statistics are for the columns that filters use.
    options = {"use_dictionary": False, "write_statistics": ["relation", "confidence", "in_kb"]}
    with pq.ParquetWriter(file, schema, compression="zstd", **options) as writer:
        for batch in filter(len, batches):
            writer.write_batch(batch)


@contextmanager
def open_output(output: str) -> Iterator[IO[bytes]]:
    """Open `output` for writing. A file is replaced atomically and compressed by its suffix."""
    is_stdout = output == "-"
    if is_stdout or (os.path.exists(output) and not os.path.isfile(output)):
        with open(
            sys.stdout.fileno() if is_stdout else output, "wb", closefd=not is_stdout
        ) as pipe:
            yield pipe
        return
    try:
        path = resolve_path(output)
    except ValueError as error:
        raise FactmillError(f"--output: {error}") from None
    with filesystem.write_atomically(path.resolve() if is_local(path) else path) as file:
        if path.suffix.lower() not in COMPRESSION_SUFFIXES:
            yield file
            return
        compression: Any = path.suffix.lower()[1:]
        with xopen(file, "wb", format=compression, threads=0) as compressed_file:
            yield compressed_file
