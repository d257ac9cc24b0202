"""Entity linking on a corpus sample, to reveal bad aliases and unaligned relations early."""

import itertools
import random
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc
from rich.table import Table

from factmill.cli.summary import create_table
from factmill.context.stage_context import StageContext
from factmill.core.console import sanitize_text, stderr_console
from factmill.core.metadata import TriplesMetadata
from factmill.core.values import get_new_entity_name
from factmill.evaluation.alignment_diagnosis import AlignmentDiagnoser, Row
from factmill.readers.corpus import read_corpus_file
from factmill.readers.read_statistics import ReadStatistics
from factmill.spark import dataframe_io
from factmill.spark.session import get_spark
from factmill.transforms.docds.alignment import sample_unaligned_triples
from factmill.transforms.docds.documents import count_aligned_triples
from factmill.transforms.kb.linker_entities import load_linker_entities
from factmill.transforms.udf_factories import create_sentence_finder
from factmill.udfs import ingest
from factmill.udfs.docds import sentences

_MAX_ALIAS_ROWS = 25
_MAX_ALIGNED_RELATION_ROWS = 60
_MAX_TRIPLE_ROWS = 30
_MAX_TRIPLES_PER_RELATION = 10
_MAX_SAMPLED_FILES = 200


def run_on_sample(context: StageContext, page_count: int) -> None:
    """Link up to `page_count` pages, and report on pairs, relations, triples and aliases."""
    spark = get_spark()
    read_statistics = ReadStatistics(context.settings.max_bad_share)
    pages, is_complete = _read_sample_pages(context, page_count, read_statistics)
    read_statistics.raise_on_errors()
    has_redirects = pages["redirect"].null_count < len(pages)
    redirects = (
        spark.createDataFrame(pages.select(["title", "redirect"])) if has_redirects else None
    )
    drop_counts: Counter[str] = Counter()
    link_sentences = create_sentence_finder(
        context,
        load_linker_entities(context, redirects),
        has_unlinked_pages=False in pages["linked"].to_pylist(),
    )
    batches = link_sentences(iter(pages.to_batches()), drop_counts)
    linked_sentences = pa.Table.from_batches(batches, sentences.SCHEMA)
    sentence_count = len(linked_sentences) + drop_counts[sentences.NO_PAIR]
    _print_text(
        f"In {len(pages):,} pages, {len(linked_sentences):,} of {sentence_count:,} sentences "
        "contain an entity pair."
    )
    if not is_complete:
        _print_text(
            "The sample is only part of the corpus, so a triple that is not aligned here may be "
            "aligned in other pages. Raise --sample to link more."
        )

    sentence_ids = pa.array(range(len(linked_sentences)), pa.int64())
    sentence_frame = spark.createDataFrame(linked_sentences.append_column("id", sentence_ids))
    triples = dataframe_io.read_table(context.store, "triples")
    aligned_counts = count_aligned_triples(sentence_frame, triples)
    _print_relations(context.store.get_metadata(TriplesMetadata).relations, aligned_counts)

    unaligned = sample_unaligned_triples(sentence_frame, triples, _MAX_TRIPLES_PER_RELATION)
    # Rows are allocated round-robin by relation, starting with the least aligned.
    unaligned_triples = sorted(
        unaligned.toArrow().to_pylist(),
        key=lambda row: (row["rank"], aligned_counts.get(row["relation"], 0), row["relation"]),
    )
    if unaligned_triples:
        diagnoser = AlignmentDiagnoser(pages, linked_sentences)
        _print_text("Examples of triples that are not aligned:")
        stderr_console.print(
            _create_triple_table(context, unaligned_triples[:_MAX_TRIPLE_ROWS], diagnoser)
        )
    stderr_console.print(_create_alias_table(context, linked_sentences))


def _print_text(text: str) -> None:
    stderr_console.print(sanitize_text(text), soft_wrap=True)


def _read_sample_pages(
    context: StageContext, page_count: int, read_statistics: ReadStatistics
) -> tuple[pa.Table, bool]:
    """Read the first pages of randomly chosen files, so that no dump is read in full.

    Return the pages, with their row numbers as ids, and whether they are the entire corpus.
    """
    sources = ingest.list_corpus_files(context.list_inputs)
    random.Random(context.settings.seed).shuffle(sources)
    batches: list[pa.RecordBatch] = []
    is_complete = True
    for index, source in enumerate(sources):
        if (remaining_count := page_count - sum(map(len, batches))) <= 0:
            is_complete = False
            break
        pages = read_corpus_file(source.file, read_statistics)
        file_count = min(len(sources) - index, _MAX_SAMPLED_FILES)
        pages_per_file = -(-remaining_count // file_count)
        batches += ingest.batch_pages(itertools.islice(pages, pages_per_file), source)
        is_complete = is_complete and next(pages, None) is None
    sample = pa.Table.from_batches(batches, ingest.PAGES)
    page_ids = pa.array(map(str, range(len(sample))), pa.string())
    sample = sample.set_column(sample.schema.get_field_index("id"), "id", page_ids)
    return sample.combine_chunks(), is_complete


def _print_relations(relations: list[str], aligned_counts: dict[str, int]) -> None:
    """Print the most aligned relations, and every relation that has no aligned triple."""
    aligned_relations = sorted(aligned_counts, key=lambda name: (-aligned_counts[name], name))
    unaligned_relations = sorted(set(relations).difference(aligned_counts))
    table = create_table("Relation", "Aligned triples", numeric_headers=["Aligned triples"])
    for relation in aligned_relations[:_MAX_ALIGNED_RELATION_ROWS]:
        table.add_row(sanitize_text(relation), f"{aligned_counts[relation]:,}")
    if (omitted_count := len(aligned_relations) - _MAX_ALIGNED_RELATION_ROWS) > 0:
        table.add_row(f"({omitted_count:,} more with aligned triples)", "")
    for relation in unaligned_relations:
        table.add_row(sanitize_text(relation), "0")
    stderr_console.print(table)
    _print_text(
        f"{len(unaligned_relations):,} of {len(relations):,} relations have no aligned triple."
    )


def _create_triple_table(
    context: StageContext, triples: list[Row], diagnoser: AlignmentDiagnoser
) -> Table:
    """Return a table of unaligned `triples`, each with its likely cause."""
    entities = _read_entities(context, [row[role] for row in triples for role in ("head", "tail")])
    table = create_table("Head", "Relation", "Tail", "Likely cause", numeric_headers=[])
    for row in sorted(triples, key=lambda row: row["relation"]):
        head, tail = entities[row["head"]], entities[row["tail"]]
        cells = head["name"], row["relation"], tail["name"], diagnoser.find_cause(head, tail)
        table.add_row(*map(sanitize_text, cells))
    return table


def _read_entities(context: StageContext, ids: list[str]) -> dict[str, Row]:
    """Return the rows of `entities` that have one of `ids`, by id."""
    is_selected = pc.field("id").isin(pa.array(ids, pa.string()))
    batches = context.store.iterate_batches("entities", ["id", "name", "aliases"])
    return {row["id"]: row for batch in batches for row in batch.filter(is_selected).to_pylist()}


def _create_alias_table(context: StageContext, linked_sentences: pa.Table) -> Table:
    """Return a table of the most frequent mention texts and the entities that they link to."""
    counts: Counter[tuple[str, str]] = Counter()
    columns = ["start", "text", "tails_only", "entities", "starts", "ends"]
    for row in linked_sentences.select(columns).to_pylist():
        for entity, start, end in zip(row["entities"], row["starts"], row["ends"], strict=True):
            if entity not in row["tails_only"]:
                mention_text = row["text"][start - row["start"] : end - row["start"]]
                counts[mention_text, entity] += 1
    most_frequent = counts.most_common(_MAX_ALIAS_ROWS)
    entities = _read_entities(context, [entity for (_, entity), _ in most_frequent])
    names = {entity: row["name"] for entity, row in entities.items()}
    table = create_table("Text", "Entity", "Id", "Mentions", numeric_headers=["Mentions"])
    for (text, entity), count in most_frequent:
        name = names.get(entity) or get_new_entity_name(entity) or ""
        table.add_row(*map(sanitize_text, (text, name, entity)), f"{count:,}")
    return table
