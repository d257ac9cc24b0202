"""Build `sentences` from `pages`: the linked, tokenized sentences that take part in a pair."""

from factmill.context.reader_mode import uses_page_reader
from factmill.context.stage_context import StageContext
from factmill.core.errors import FactmillError
from factmill.core.metadata import PagesMetadata, SentencesMetadata
from factmill.core.values import NEW_ENTITY_PREFIX
from factmill.resources.tokenizer import compute_tokenizer_digest
from factmill.spark import dataframe_io
from factmill.spark.incremental import ChangedPages
from factmill.transforms.kb.linker_entities import load_linker_entities
from factmill.transforms.udf_factories import create_sentence_finder
from factmill.udfs.docds import sentences

from pyspark.sql import functions as F


def link_sentences(context: StageContext) -> None:
    pages = dataframe_io.read_table(context.store, "pages")
    redirects = context.store.get_metadata(PagesMetadata).redirects_digest
    finder = create_sentence_finder(
        context,
        load_linker_entities(context, pages if redirects else None),
        has_unlinked_pages=not pages.where(~F.col("linked")).isEmpty(),
        pairs_cross_sentences=uses_page_reader(context),
    )
    # Redirects become aliases, so a change in the redirects invalidates every page.
    changed_pages = ChangedPages(context, "sentences", redirects=redirects)
    drop_counter = dataframe_io.DropCounter()
    new_rows = drop_counter.map_batches(
        changed_pages.select_pages(*sentences.COLUMNS), finder, sentences.SCHEMA
    )
    new_rows = new_rows.withColumn("id", F.xxhash64(*sentences.SCHEMA.names))
    all_rows = changed_pages.append_unchanged_rows(new_rows)
    heads = F.array_except("entities", "tails_only")
    head_sentence_count = F.sum(F.size(heads))
    with dataframe_io.publish_table(
        context,
        "sentences",
        all_rows,
        row_hash=F.col("id"),
        head_sentence_count=head_sentence_count,
        known_count=F.count_if(F.exists(heads, lambda head: ~head.startswith(NEW_ENTITY_PREFIX))),
    ) as written:
        settings = context.settings
        if written.rows == 0 and not settings.kb.triples:
            raise FactmillError("no page of the corpus mentions two entities")
        # With a pinned model or with templates, new entities alone can give facts. Those settings
        # are read last, because they would make every page's sentences depend on them.
        is_kb_unused = not written.totals["known_count"] and settings.kb.triples
        if written.rows == 0 or (is_kb_unused and settings.needs_triples):
            entities = context.store.read_table("entities", ["name"])
            example_names = ", ".join(map(repr, entities["name"].slice(0, 3).to_pylist()))
            raise FactmillError(
                f"no page of the corpus mentions two of the KB's {entities.num_rows:,} "
                f"entities. Example entity names: {example_names}. If these are ids, provide the "
                "names in `kb.entities`."
            )
        written.pending.dropped = drop_counter.counts
        written.pending.metadata = SentencesMetadata(
            head_sentence_count=written.totals["head_sentence_count"],
            tokenizer_digest=compute_tokenizer_digest(finder.tokenizer_json),
        )
        changed_pages.write_page_versions(written.pending)


if __name__ == "__main__":
    from factmill.cli import run_job

    run_job("link_sentences")
