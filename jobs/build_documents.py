"""Build `documents` from `sentences` and `triples`: windows of pages, or texts about one head."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from factmill.conf.docds_settings import Documents
from factmill.context.reader_mode import uses_page_reader
from factmill.context.stage_context import StageContext
from factmill.core.errors import FactmillError
from factmill.core.metadata import (
    DocumentsMetadata,
    ReaderMetadata,
    RelationTypes,
    SentencesMetadata,
    TriplesMetadata,
)
from factmill.core.relation_names import MAX_DEFAULT_RELATIONS, select_aligned_relations
from factmill.core.schemas import WINDOW_COLUMNS
from factmill.spark import dataframe_io
from factmill.transforms.docds.alignment import (
    build_answer_masks,
    find_unanswered_relations,
    format_unaligned_warning,
)
from factmill.transforms.docds.documents import (
    add_document_ids,
    count_aligned_triples,
    select_head_sentences,
    sort_for_packing,
)
from factmill.transforms.docds.head_types import infer_new_head_types
from factmill.transforms.docds.windows import add_window_ids, sort_by_page
from factmill.transforms.udf_factories import (
    create_question_builder,
    create_window_packer,
    select_model_relations,
)
from factmill.udfs.docds import packing, windows
from factmill.udfs.docds.questions import QuestionBuilder

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

_EXCEEDS_MAX_SENTENCES = "head-sentence pairs that exceed documents.max_sentences"


def build_documents(context: StageContext) -> None:
    store = context.store
    sentences, kb_metadata = (
        dataframe_io.read_table(store, "sentences"),
        store.get_metadata(TriplesMetadata),
    )
    relations, tail_types = kb_metadata.relations, kb_metadata.tail_types
    warnings = []
    unaligned_relations: list[str] = []
    if context.settings.model:
        vocabulary = json.loads(
            (store.get_version_directory("reader") / "vocabulary.json").read_bytes()
        )
        tail_types = vocabulary["tail_types"]
        relations = select_model_relations(context, list(tail_types))
    elif len(relations) > MAX_DEFAULT_RELATIONS and not context.settings.relations:
        aligned_counts = count_aligned_triples(sentences, dataframe_io.read_table(store, "triples"))
        unaligned_relations = [name for name in relations if name not in aligned_counts]
        relations = select_aligned_relations(aligned_counts)
        warnings.append(
            f"The KB has {len(kb_metadata.head_types):,} relations. Only the {len(relations)} "
            f"with the most triples aligned to the corpus are extracted: {', '.join(relations)}. "
            "Set `relations` to select others."
        )
    sentence_metadata, drop_counter = (
        store.get_metadata(SentencesMetadata),
        dataframe_io.DropCounter(),
    )
    with ExitStack() as stack:
        if reads_pages := uses_page_reader(context):
            new_head_types: RelationTypes = {}
            window_packer = create_window_packer(context, relations)
            documents = add_window_ids(
                drop_counter.map_batches(sort_by_page(sentences), window_packer, windows.SCHEMA)
            )
        else:
            new_head_types = _load_new_head_types(context, sentences, relations)
            questions = create_question_builder(context, relations, new_head_types)
            documents = stack.enter_context(
                _pack_head_documents(sentences, questions, context.settings.documents, drop_counter)
            )
        written = stack.enter_context(
            dataframe_io.publish_table(
                context,
                "documents",
                documents,
                row_hash=F.xxhash64("version", "labelled", "answers"),
                tokens=F.sum("n_tokens"),
                answered=F.count_if(F.col("labelled") & (F.size("answers") > 0)),
                **build_answer_masks(relations),
            )
        )
        if written.totals["answered"] == 0 and context.settings.needs_triples:
            raise FactmillError(
                f"no training examples: no {'page' if reads_pages else 'sentence'} of `corpus` "
                "mentions both the head and the tail of any of the KB's triples. Check that the KB "
                "covers this corpus and that its entity names match the text."
            )
        unaligned_relations += find_unanswered_relations(relations, written.totals)
        if unaligned_relations and context.settings.learns_from_templates:
            configured = context.settings.relations
            unaligned_relations = [r for r in unaligned_relations if not configured[r].template]
        if unaligned_relations and not context.settings.model:  # A pinned model needs no labels.
            warnings.append(format_unaligned_warning(unaligned_relations))
        drop_counts = drop_counter.counts
        selected_count = drop_counts.pop(packing.INPUT_ROWS, 0)
        # With other units the rows are per entity pair, so the two counts are not comparable.
        if not reads_pages and context.settings.documents.unit == "head":
            drop_counts[_EXCEEDS_MAX_SENTENCES] = (
                sentence_metadata.head_sentence_count - selected_count
            )
        written.pending.dropped = drop_counts
        written.pending.metadata = DocumentsMetadata(
            token_count=written.totals["tokens"],
            tokenizer_digest=sentence_metadata.tokenizer_digest,
            tail_types={relation: tail_types[relation] for relation in relations},
            head_types={name: kb_metadata.head_types.get(name, []) for name in relations},
            new_head_types=new_head_types,
            warnings=warnings,
        )


@contextmanager
def _pack_head_documents(
    sentences: DataFrame,
    questions: QuestionBuilder,
    settings: Documents,
    drop_counter: dataframe_io.DropCounter,
) -> Iterator[DataFrame]:
    """Yield the documents about each head (DocDS, 3.1 and 3.2), while their input is cached."""
    with dataframe_io.cache_dataframe(select_head_sentences(sentences, settings)) as head_sentences:
        sorted_rows = sort_for_packing(head_sentences, sentences, settings)
        packer = packing.DocumentPacker(settings.max_tokens, questions)
        documents = drop_counter.map_batches(sorted_rows, packer, packing.SCHEMA)
        yield dataframe_io.add_null_columns(add_document_ids(documents), WINDOW_COLUMNS)


def _load_new_head_types(
    context: StageContext, sentences: DataFrame, relations: list[str]
) -> RelationTypes:
    """Return the pinned reader's constraints on new heads, or else infer them from `sentences`."""
    if context.settings.model:
        return context.store.get_metadata(ReaderMetadata).new_head_types
    triples = dataframe_io.read_table(context.store, "triples")
    return infer_new_head_types(sentences, triples.where(F.col("relation").isin(relations)))


if __name__ == "__main__":
    from factmill.cli import run_job

    # These stages produce all inputs of the Accelerate jobs.
    run_job("build_documents", "select_examples", "build_passages", "select_passages")
