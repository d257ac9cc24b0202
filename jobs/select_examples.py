"""Sample and shuffle `documents` into `examples`, the reader's training and validation data."""

from collections.abc import Iterator
from contextlib import contextmanager

from factmill.context.reader_mode import uses_page_reader
from factmill.context.stage_context import StageContext
from factmill.core.errors import FactmillError
from factmill.core.metadata import DocumentsMetadata, ExamplesMetadata
from factmill.core.schemas import EXAMPLES
from factmill.evaluation.gold import read_gold
from factmill.evaluation.reviews import load_reviews
from factmill.spark import dataframe_io
from factmill.spark.session import get_spark
from factmill.transforms.docds.examples import (
    apply_reviews,
    explode_labels,
    sample_training_documents,
    sample_validation_heads,
    shuffle_examples,
)
from factmill.transforms.docds.windows import (
    attach_reviews,
    list_labelled_heads,
    sample_training_windows,
)

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

_UNSAMPLED_DOCUMENTS = "documents that are unlabelled or exceed reader.max_documents_per_head"
_UNSAMPLED_WINDOWS = "windows that are score-only or exceed reader.max_training_tokens"


def select_examples(context: StageContext) -> None:
    """Apply review labels, sample the documents, and split the heads for validation."""
    review_table = load_reviews(context)
    reviews = get_spark().createDataFrame(review_table) if len(review_table) else None
    documents = dataframe_io.read_table(context.store, "documents")
    documents_manifest = context.store.get_manifest("documents")
    documents_metadata = documents_manifest.decode_metadata(DocumentsMetadata)
    metadata = ExamplesMetadata(
        tokenizer_digest=documents_metadata.tokenizer_digest,
        tail_types=documents_metadata.tail_types,
        head_types=documents_metadata.head_types,
        new_head_types=documents_metadata.new_head_types,
        held_out_heads=[],
    )
    reads_pages = uses_page_reader(context)
    sample_examples = _sample_windows if reads_pages else _sample_head_documents
    validation_positives = F.count_if(F.col("validation") & (F.size("answers") > 0))
    with (
        sample_examples(context, documents, reviews, metadata) as examples,
        dataframe_io.publish_table(
            context, "examples", examples, validation_positives=validation_positives
        ) as output,
    ):
        if output.totals["validation_positives"] == 0 and context.settings.needs_triples:
            raise FactmillError(
                "fewer than 2 KB heads occur in a document with one of their tails. Training "
                "and validation require at least 1 such head each; hundreds are recommended."
            )
        drop_reason = _UNSAMPLED_WINDOWS if reads_pages else _UNSAMPLED_DOCUMENTS
        output.pending.dropped = {drop_reason: documents_manifest.rows - output.rows}
        output.pending.metadata = metadata


@contextmanager
def _sample_windows(
    context: StageContext,
    documents: DataFrame,
    reviews: DataFrame | None,
    metadata: ExamplesMetadata,
) -> Iterator[DataFrame]:
    """Yield the page reader's examples, and record the validation heads in `metadata`.

    A window that mentions a validation head is used for training too, without that head's pairs.
    """
    settings, seed = context.settings.reader, context.settings.seed
    windows = attach_reviews(documents.where("labelled"), reviews)
    accepted = windows.select(F.inline("reviews")).where("right").drop("right")
    _reject_labelled_gold(context, windows, explode_labels(windows).unionByName(accepted))
    sample, rates = sample_training_windows(windows, settings, seed)
    with dataframe_io.cache_dataframe(sample):
        heads = list_labelled_heads(sample, context.settings.kb.complete)
        held_out_heads = sorted(sample_validation_heads(heads, settings.validation_share, seed))
        metadata.held_out_heads, metadata.unanswered_weight = (
            held_out_heads,
            rates.unanswered_weight,
        )
        is_validation = F.exists("candidates", lambda entity: entity.isin(held_out_heads))
        yield shuffle_examples(sample.withColumn("validation", is_validation), sample.count(), seed)


@contextmanager
def _sample_head_documents(
    context: StageContext,
    documents: DataFrame,
    reviews: DataFrame | None,
    metadata: ExamplesMetadata,
) -> Iterator[DataFrame]:
    """Yield a sample of each head's documents, and record the validation heads in `metadata`."""
    settings, seed = context.settings.reader, context.settings.seed
    reviewed = apply_reviews(documents, reviews).drop("reviews")
    _reject_labelled_gold(context, reviewed, explode_labels(reviewed))
    with dataframe_io.cache_dataframe(
        sample_training_documents(reviewed, settings, seed)
    ) as sample:
        held_out_heads = sorted(sample_validation_heads(sample, settings.validation_share, seed))
        metadata.held_out_heads, is_validation = held_out_heads, F.col("head").isin(held_out_heads)
        if context.settings.documents.unit == "head":
            counts = documents.where(is_validation).groupBy("head").count().collect()
            metadata.held_out_document_counts = dict(sorted(map(tuple, counts)))
        examples = reviewed.join(sample.select("id"), "id", "left_semi")
        examples = dataframe_io.add_null_columns(
            examples.withColumn("validation", is_validation), EXAMPLES
        )
        yield shuffle_examples(examples, sample.count(), seed)


def _reject_labelled_gold(context: StageContext, documents: DataFrame, labels: DataFrame) -> None:
    gold = read_gold(context.list_inputs("gold"))
    _reject_labelled_gold_facts(labels, gold.facts)
    _reject_labelled_gold_pages(documents, gold.pages)


def _reject_labelled_gold_pages(documents: DataFrame, gold_pages: list[str]) -> None:
    """Raise if one of `gold_pages` has a span that is a positive training label."""
    if not gold_pages:
        return
    pages = documents.sparkSession.createDataFrame([(page,) for page in gold_pages], "page string")
    page_keys = pages.select("page", F.xxhash64("page").alias("page_key"))
    spans = documents.where(F.size("answers") > 0).select(
        "sentences",
        "candidates",
        "answers",
        F.inline(F.arrays_zip("span_candidates", "span_starts")),
    )
    answer_spans = spans.where("array_contains(answers.tail, get(candidates, span_candidates))")
    # A document combines several pages, so only the sentence that contains the span counts.
    sentence = F.expr("element_at(filter(sentences, s -> s.token_start <= span_starts), -1)")
    labelled_keys = answer_spans.select(sentence["page_key"].alias("page_key"))
    leaked_pages = labelled_keys.join(F.broadcast(page_keys), "page_key", "inner")
    [[first_page]] = leaked_pages.agg(F.min("page")).collect()
    if first_page is not None:
        raise FactmillError(
            f"gold: evaluated pages, such as {first_page}, also provide training labels. "
            "Make them `score_only`."
        )


def _reject_labelled_gold_facts(labels: DataFrame, facts: list[tuple[str, ...]]) -> None:
    """Raise if one of the gold `facts` is a positive training label."""
    if not facts:
        return
    gold_facts = labels.sparkSession.createDataFrame(
        facts, "head string, relation string, tail string"
    )
    leaked_facts = labels.join(gold_facts, gold_facts.columns, "left_semi").distinct().collect()
    if leaked_facts:
        raise FactmillError(
            f"gold: {len(leaked_facts)} gold facts, such as {tuple(min(leaked_facts))}, are also "
            "training labels. Remove them from the KB, or make their pages `score_only`."
        )


if __name__ == "__main__":
    from factmill.cli import run_job

    run_job("select_examples")
