"""Join DIEJOB's items with their lines, and convert them to documents for the reader."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from factmill.context.stage_context import StageContext
from factmill.core import schemas
from factmill.core.metadata import ListsMetadata, ReaderInputMetadata
from factmill.core.schemas import WINDOW_COLUMNS
from factmill.resources.tokenizer import compute_tokenizer_digest
from factmill.spark import dataframe_io
from factmill.transforms.udf_factories import load_tokenizer_definition
from factmill.udfs.diejob import passages


def extract_substring(
    text_column: str, origin_column: str, start_column: str, end_column: str
) -> Column:
    """Return the substring of `text_column` between two page offsets.

    `origin_column` holds the page offset of the first character of the text.
    """
    start = F.col(start_column)
    return F.substr(text_column, start - F.col(origin_column) + 1, F.col(end_column) - start)


def join_line_context(items: DataFrame, lines: DataFrame) -> DataFrame:
    """Add to each item its sentence, its headings, and `unit`, the id of its sentence or block."""
    keyed_lines = lines.withColumnRenamed("start", "line_start")
    line_items = items.join(keyed_lines, ["page", "line_start"], "inner")
    is_bullet = F.col("kind") == schemas.BULLET
    unit_start = F.when(is_bullet, F.col("block")).otherwise(F.col("sentence_start"))
    sentence = extract_substring("text", "line_start", "sentence_start", "sentence_end")
    return line_items.withColumns({"unit": F.xxhash64("page", unit_start), "sentence": sentence})


def build_passage_documents(
    context: StageContext, items: DataFrame, drop_counter: dataframe_io.DropCounter
) -> tuple[DataFrame, ReaderInputMetadata]:
    """Return rows of `documents` for `items`, and the metadata of that table.

    `items` must have an `answers` column with the relations that label each item.
    """
    store, tokenizer_json = context.store, load_tokenizer_definition(context)
    relations = store.get_metadata(ListsMetadata).relations
    max_tokens = context.settings.documents.max_tokens
    builder = passages.PassageBuilder(tokenizer_json, max_tokens, relations)
    titles = dataframe_io.read_table(store, "pages").select(
        F.col("id").alias("page"), build_title_column()
    )
    titled_items = join_line_context(items, dataframe_io.read_table(store, "lines")).join(
        titles, "page", "inner"
    )
    partitioned_items = titled_items.select(*passages.INPUT_COLUMNS).repartition("unit")
    sorted_items = partitioned_items.sortWithinPartitions(*passages.SORT_COLUMNS)
    id_columns = "head", "sentences", "token_ids", "candidates", "span_starts", "span_ends"
    documents = drop_counter.map_batches(sorted_items, builder, passages.SCHEMA)
    documents = dataframe_io.add_null_columns(documents, WINDOW_COLUMNS)
    documents = documents.withColumn("id", F.xxhash64(*id_columns))
    metadata = ReaderInputMetadata(
        tokenizer_digest=compute_tokenizer_digest(tokenizer_json),
        tail_types={relation: [] for relation in relations},
    )
    return documents.withColumn("version", F.xxhash64("id", "questions")), metadata


def build_title_column() -> Column:
    """Return the trimmed title of a page, or its id if the title is blank."""
    return F.coalesce(F.nullif(F.trim("title"), F.lit("")), "id").alias("title")
