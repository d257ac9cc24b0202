"""Read `lines`, and write `parses`.

Parsing dominates DIEJOB's run time, so each distinct line is parsed once.
"""

from factmill.context.stage_context import StageContext
from factmill.core import schemas
from factmill.resources.downloads import fetch_spacy_pipeline
from factmill.spark import dataframe_io
from factmill.spark.session import get_partition_count
from factmill.udfs.diejob.parsing import Parser

from pyspark.sql import functions as F

_LINES_PER_PARTITION = 30_000


def parse_lines(context: StageContext) -> None:
    store = context.store
    parser = Parser.from_directory(fetch_spacy_pipeline(context.settings.diejob.parser))
    line_count = store.get_manifest("lines").rows
    lines = dataframe_io.read_table(store, "lines").select(F.xxhash64("text").alias("key"), "text")
    can_reuse_parses = context.find_reusable_table("parses", "table lines")
    cached_parses = dataframe_io.read_table(store, "parses") if can_reuse_parses else None
    new_lines = lines.join(cached_parses, "key", "left_anti") if cached_parses else lines
    # The partition count is explicit because Spark sizes partitions by bytes, not by CPU cost.
    partition_count = get_partition_count(line_count, _LINES_PER_PARTITION)
    distinct_lines = new_lines.repartition(partition_count, "text").distinct()
    parses = dataframe_io.DropCounter().map_batches(distinct_lines, parser, schemas.PARSES)
    parses = parses.withColumn("new", F.lit(True))
    if cached_parses:
        reused_parses = cached_parses.join(lines, "key", "left_semi")
        parses = parses.unionByName(reused_parses.withColumn("new", F.lit(False)))
    with dataframe_io.publish_table(context, "parses", parses, new=F.count_if("new")) as output:
        output.pending.dropped = {"duplicate lines, parsed once": line_count - output.rows}
        if cached_parses:
            output.pending.work = f"parsed {output.totals['new']:,} of {output.rows:,} lines"


if __name__ == "__main__":
    from factmill.cli import run_job

    run_job("parse_lines")
