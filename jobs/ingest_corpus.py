"""Read the corpus files into the `pages` table."""

import functools

from factmill.context.stage_context import StageContext
from factmill.core import schemas
from factmill.core.errors import FactmillError
from factmill.core.metadata import PagesMetadata
from factmill.readers.formats import is_mediawiki_dump
from factmill.spark import dataframe_io
from factmill.spark.hashing import hash_columns, sum_hashes
from factmill.spark.ingestion import Ingestion
from factmill.spark.session import get_partition_count
from factmill.udfs import ingest as udfs
from factmill.udfs.ingest import CORPUS_KEYS, RAW_RECORDS, CorpusFile, list_corpus_files

from pyspark.sql import DataFrame, Row, Window
from pyspark.sql import functions as F

_FILE_BYTES_PER_PARTITION = 32 << 20
# Smaller files are not worth opening on the driver to detect whether they are MediaWiki dumps.
_MIN_DUMP_BYTES = 1 << 20


def ingest_corpus(context: StageContext) -> None:
    sources = list_corpus_files(context.list_inputs)
    ingest = Ingestion(context, "pages", sources)
    pages = ingest.load_records(functools.partial(_read_pages, ingest), schemas.PAGES)
    redirect_hash = F.when(F.col("redirect").isNotNull(), F.xxhash64("title", "redirect"))
    with context.publish_version("pages") as pending:
        save_pages = functools.partial(
            dataframe_io.write_rows,
            columns=schemas.PAGES,
            pending=pending,
            row_hash=F.col("version"),
            redirects=sum_hashes(redirect_hash),
        )
        written = records = save_pages(pages, auxiliary_name=RAW_RECORDS)
        ingest.check_records(records, ["id"])
        if records.rows == 0:
            raise FactmillError(f"{sources[0].file}: the corpus has no pages")
        # Duplicate ids are rare and expensive to remove. Every copy stays in the raw records, in
        # case the file of the retained copy is deleted.
        if records.read_rows().select("id").distinct().count() < records.rows:
            written = save_pages(
                _deduplicate_pages(records.read_rows()), conflict=F.min("conflict")
            )
            if conflict := written.totals["conflict"]:
                raise FactmillError(_describe_id_conflict(conflict, sources))
        duplicate_count = records.rows - written.rows
        pending.dropped = {**ingest.statistics.dropped, "duplicate pages": duplicate_count}
        pending.metadata = PagesMetadata(
            redirects_digest=written.totals["redirects"], warnings=ingest.warnings
        )
        ingest.write_file_index(pending, CORPUS_KEYS)
        written.set_table_parts()
    ingest.store_rejects("bad_pages")


def _read_pages(ingest: Ingestion, sources: list[CorpusFile]) -> DataFrame:
    """Read the pages and repartition them first, because one task decompresses each file."""
    byte_count = sum(source.file.size for source in sources)
    partition_count = get_partition_count(byte_count, _FILE_BYTES_PER_PARTITION)
    dumps = {
        source.file_id: source
        for source in sources
        if source.file.size >= _MIN_DUMP_BYTES and is_mediawiki_dump(source.file)
    }
    parts = []
    if other_sources := [source for source in sources if source.file_id not in dumps]:
        pages = ingest.read_files(other_sources, udfs.read_page_batches, udfs.PAGES)
        parts.append(pages.repartition(partition_count, "id"))
    if dumps:
        raw_pages = ingest.read_files([*dumps.values()], udfs.read_raw_wiki_batches, udfs.RAW_PAGES)
        partitioned = raw_pages.repartition(partition_count, "file", "line")
        parse = functools.partial(udfs.parse_wiki_batches, dumps)
        parts.append(ingest.map_batches(partitioned, parse, udfs.PAGES))
    version = hash_columns(schemas.drop_columns(udfs.PAGES, "file", "line"))
    return functools.reduce(DataFrame.unionByName, parts).withColumn("version", version)


def _deduplicate_pages(pages: DataFrame) -> DataFrame:
    """Keep one page for each id: a score-only copy if there is one, so that it gives no labels."""
    by_preference = Window.partitionBy("id").orderBy(
        F.desc("score_only"), F.desc("structured"), "location"
    )
    all_copies = by_preference.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing)
    content_hash = hash_columns(schemas.PAGES, "title", "text", "sections", "mentions", "linked")
    located = pages.withColumns({"location": F.struct("file", "line"), "content": content_hash})
    copy = F.struct("content", "location")
    first, last = F.min(copy).over(all_copies), F.max(copy).over(all_copies)
    locations = F.sort_array(F.array(first["location"], last["location"])).alias("locations")
    ranked = located.withColumns(
        {
            "rank": F.row_number().over(by_preference),
            "conflict": F.when(first["content"] != last["content"], F.struct("id", locations)),
        }
    )
    return ranked.where(F.col("rank") == 1)


def _describe_id_conflict(conflict: Row, sources: list[CorpusFile]) -> str:
    source_indices = {source.file_id: index for index, source in enumerate(sources)}
    locations = sorted((source_indices[file_id], line) for file_id, line in conflict["locations"])
    first, second = (f"{sources[index].file}, line {line}" for index, line in locations)
    return f"{second}: the id `{conflict['id']}` already names a different page, at {first}"


if __name__ == "__main__":
    from factmill.cli import run_job

    run_job("ingest_corpus")
