"""Read `answers`, and write `documents`: the passages in which the reader rescores those items."""

from factmill.context.stage_context import StageContext
from factmill.core.metadata import DocumentsMetadata
from factmill.spark import dataframe_io
from factmill.transforms.diejob.passages import build_passage_documents

from msgspec.structs import asdict
from pyspark.sql import functions as F


def build_passages(context: StageContext) -> None:
    empty_labels = F.array().cast("array<string>")
    items = dataframe_io.read_table(context.store, "answers").withColumn("answers", empty_labels)
    drop_counter = dataframe_io.DropCounter()
    passages, metadata = build_passage_documents(context, items, drop_counter)
    with dataframe_io.publish_table(
        context, "documents", passages, F.col("version"), tokens=F.sum("n_tokens")
    ) as output:
        output.pending.dropped = drop_counter.counts
        output.pending.metadata = DocumentsMetadata(
            **asdict(metadata), token_count=output.totals["tokens"]
        )


if __name__ == "__main__":
    from factmill.cli import run_job

    run_job("build_passages", "select_passages")
