"""Conversion of each extractor's scores to evidence rows: a fact, page, sentence and offsets."""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from factmill.core.schemas import EVIDENCE, VERIFIED_SCORES
from factmill.evaluation.confidences import discount_confidence
from factmill.evaluation.reviews import FACT_KEY_COLUMNS
from factmill.spark.dataframe_io import add_null_columns
from factmill.transforms.diejob.passages import extract_substring, join_line_context

_MIN_EXEMPT_ENTAILMENT = 0.98


def discount_scores(scores: DataFrame, documents: DataFrame) -> DataFrame:
    """Discount both confidences by the number of `documents` that have the same `head`."""
    with_counts = scores.join(documents.groupBy("head").count(), "head", "inner")
    return with_counts.withColumns(
        {
            name: discount_confidence(F.col(name), F.col("count"))
            for name in ("confidence", "page_confidence")
        }
    )


def discount_page_scores(scores: DataFrame, sentences: DataFrame) -> DataFrame:
    """Discount `confidence` by the number of pages that mention `head`.

    That corrects for scores that are high by chance, so a sentence that clearly states its fact is
    exempt.
    """
    head_pages = sentences.select("page", F.explode("entities").alias("head")).distinct()
    counted = add_null_columns(scores, VERIFIED_SCORES).join(
        head_pages.groupBy("head").count(), "head", "inner"
    )
    is_stated = (F.col("entailment") >= _MIN_EXEMPT_ENTAILMENT) & (
        F.col("sentence") == F.col("head_sentence")
    )
    page_count = F.when(is_stated, 1).otherwise(F.col("count"))
    return counted.withColumn("confidence", discount_confidence(F.col("confidence"), page_count))


def build_document_evidence(scores: DataFrame, sentences: DataFrame) -> DataFrame:
    """Return the evidence rows for the reader's scores of DocDS documents."""
    located = scores.withColumnsRenamed({"sentence": "tail_id", "token_start": "tail_token_start"})
    located = located.withColumn("head_id", F.coalesce("head_sentence", "tail_id"))
    located = located.drop("head_sentence")
    for role in ("head", "tail"):
        located = _locate_mentions(located, sentences, role)
    is_other_sentence = F.col("head_id") != F.col("tail_id")
    head_columns = "head_sentence", "head_sentence_start"
    located = located.withColumns(
        {
            "sentence": F.col("tail_sentence"),
            "sentence_start": F.col("tail_sentence_start"),
            "head_text": extract_substring(*head_columns, "head_start", "head_end"),
            **{name: F.when(is_other_sentence, F.col(name)) for name in head_columns},
            "key": F.lit(None).cast("string"),
            **dict.fromkeys(["in_kb", "in_dictionary"], F.lit(False)),
        }
    )
    return _select_evidence_columns(located, "docds")


def _locate_mentions(scores: DataFrame, sentences: DataFrame, role: str) -> DataFrame:
    """Add the sentence and the offsets of each score's mention of `role`: "head" or "tail".

    If the mention's token offset is null, the entity's first mention in the sentence is used.
    """
    token_start = F.col(f"{role}_token_start")
    is_mention = F.zip_with(
        "entities",
        "token_starts",
        lambda entity, start: (entity == F.col(role)) & (start == F.coalesce(token_start, start)),
    )
    position = F.array_position(is_mention, True).cast("int")
    scores = scores.drop("page", "score_only")
    return scores.join(sentences, F.col(f"{role}_id") == F.col("id"), "inner").select(
        *scores.columns,
        "page",
        "score_only",
        F.col("text").alias(f"{role}_sentence"),
        F.col("start").alias(f"{role}_sentence_start"),
        F.element_at("starts", position).alias(f"{role}_start"),
        F.element_at("ends", position).alias(f"{role}_end"),
    )


def locate_answers(answers: DataFrame, lines: DataFrame) -> DataFrame:
    """Add each answer's sentence, and replace a null `tail` with one surface form per key."""
    surface_form = extract_substring("sentence", "sentence_start", "tail_start", "tail_end")
    # Lowercase sorts last, so the maximum prefers a lowercase form.
    canonical_form = F.max(surface_form).over(Window.partitionBy("head", "key"))
    return join_line_context(answers, lines).withColumn("tail", F.coalesce("tail", canonical_form))


def build_answer_evidence(located_answers: DataFrame) -> DataFrame:
    """Return the evidence rows for DIEJOB's answers."""
    rows = located_answers.withColumn("page_confidence", F.col("confidence"))
    return _select_evidence_columns(rows, "diejob")


def build_passage_evidence(scores: DataFrame, located_answers: DataFrame) -> DataFrame:
    """Return the evidence rows for the reader's scores of DIEJOB's candidates.

    The reader can assign a candidate a different relation than DIEJOB did.
    """
    reader_scores = scores.selectExpr(
        "sentence as unit", "tail as key", "relation as reader_relation", "confidence"
    )
    rescored = located_answers.drop("confidence").join(reader_scores, ["unit", "key"], "inner")
    is_same_relation = F.col("relation") == F.col("reader_relation")
    updates = {name: F.col(name) & is_same_relation for name in ("in_kb", "in_dictionary")}
    updates |= {"relation": F.col("reader_relation"), "page_confidence": F.col("confidence")}
    return _select_evidence_columns(rescored.withColumns(updates), "docds")


def _select_evidence_columns(rows: DataFrame, extractor: str) -> DataFrame:
    """Project `rows` to the evidence schema.

    `in_kb_by_name` is true if the KB contains the fact under any name of its head and tail.
    """
    tail_text = extract_substring("sentence", "sentence_start", "tail_start", "tail_end")
    derived_columns = {
        "tail_text": tail_text,
        "extractor": F.lit(extractor),
        "in_kb_by_name": F.col("in_kb"),
    }
    return add_null_columns(rows.withColumns(derived_columns), EVIDENCE).select(
        *FACT_KEY_COLUMNS, "key", "in_kb_by_name", "in_dictionary", *EVIDENCE.names
    )
