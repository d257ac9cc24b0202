"""Read `lines` and `parses`, and write `lists`: mentions with features and distant labels."""

from factmill.context.stage_context import StageContext
from factmill.core.metadata import ListsMetadata
from factmill.spark import dataframe_io
from factmill.spark.session import get_partition_count
from factmill.transforms.diejob.diagnostics import check_concepts, check_headings, check_titles
from factmill.transforms.diejob.passages import build_title_column
from factmill.transforms.udf_factories import create_list_finder
from factmill.udfs.diejob import lists

from pyspark.sql import functions as F

_LINES_PER_PARTITION = 100_000
# List ids have the sign bit set, so they cannot collide with feature ids in the graph.
_SIGN_BIT = -(1 << 63)


def find_lists(context: StageContext) -> None:
    store, settings, finder = context.store, context.settings, create_list_finder(context)
    relations = dict(sorted(settings.relations.items()))
    pages = dataframe_io.read_table(store, "pages")
    check_concepts(finder.kb_index)
    warnings = [] if settings.model else check_headings(pages, relations)

    page_metadata = pages.select(
        F.col("id").alias("page"), build_title_column(), "structured", "score_only"
    )
    lines = dataframe_io.read_table(store, "lines").withColumn("key", F.xxhash64("text"))
    parsed_lines = lines.join(dataframe_io.read_table(store, "parses"), "key", "inner")
    page_lines = parsed_lines.join(page_metadata, "page", "inner")
    partition_count = get_partition_count(store.get_manifest("lines").rows, _LINES_PER_PARTITION)
    partitioned_lines = page_lines.repartition(partition_count, "page")
    sorted_lines = partitioned_lines.sortWithinPartitions("page", "start")
    list_rows = dataframe_io.DropCounter().map_batches(sorted_lines, finder, lists.SCHEMA)
    list_id = F.xxhash64("page", "starts", "ends").bitwiseOR(F.lit(_SIGN_BIT))
    with dataframe_io.publish_table(
        context, "lists", list_rows.withColumn("id", list_id)
    ) as output:
        if not settings.model:
            warnings += check_titles(output.read_rows(), finder.kb_index)
        output.pending.metadata = ListsMetadata(relations=list(relations), warnings=warnings)


if __name__ == "__main__":
    from factmill.cli import run_job

    run_job("find_lists")
