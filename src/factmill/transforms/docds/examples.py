"""Selection of the reader's training and validation documents."""

import math

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from factmill.conf.docds_settings import Reader

# A larger validation set would slow every epoch and add little information.
MAX_VALIDATION_HEADS = 2000
# The files determine the training order, so their count must not depend on the cluster size.
_EXAMPLES_PER_FILE = 100_000
_SAMPLING_RESOLUTION = 10**6


def apply_reviews(documents: DataFrame, reviews: DataFrame | None) -> DataFrame:
    """Correct the `answers` of `documents` with `reviews`, and add the flag `reviewed`.

    A document with no KB labels is queried only for the reviewed relations and tails.
    """
    if reviews is None:
        return documents.withColumn("reviewed", F.lit(False))
    reviews_by_head = reviews.groupBy("head").agg(
        F.sort_array(F.collect_list(F.struct("relation", "tail", "right"))).alias("reviews")
    )
    is_applicable = (
        "array_contains(candidates, review.tail) and array_contains(questions, review.relation)"
        " and not score_only"
    )
    with_reviews = documents.join(F.broadcast(reviews_by_head), "head", "left").withColumn(
        "reviews", F.expr(f"filter(coalesce(reviews, array()), review -> {is_applicable})")
    )

    def build_answers_expression(condition: str) -> str:
        answer = "struct(review.relation as relation, review.tail as tail)"
        return f"transform(filter(reviews, review -> {condition}), review -> {answer})"

    reviewed_answers = build_answers_expression("true")
    accepted_answers = build_answers_expression("review.right")
    # A negative candidate index denotes a head span.
    is_span_kept = (
        "labelled or candidate < 0 or array_contains(reviews.tail, get(candidates, candidate))"
    )
    updates = {
        "reviewed": "size(reviews) > 0",
        "labelled": "labelled or size(reviews) > 0",
        "answers": f"concat(array_except(answers, {reviewed_answers}), {accepted_answers})",
        "questions": "if(labelled, questions, array_distinct(reviews.relation))",
        "span_shares": "zip_with(span_candidates, span_shares, "
        f"(candidate, probability) -> if({is_span_kept}, probability, 0F))",
    }
    return with_reviews.withColumns({name: F.expr(update) for name, update in updates.items()})


def shuffle_examples(examples: DataFrame, example_count: int, seed: int) -> DataFrame:
    """Partition `examples` into files, each in a pseudorandom order determined by `seed`."""
    file_count = max(1, math.ceil(example_count / _EXAMPLES_PER_FILE))
    shuffle_key = F.xxhash64("id", F.lit(seed + 1))
    return examples.repartition(file_count, "id").sortWithinPartitions(shuffle_key)


def compute_uniform_hash(column: str, seed: int) -> Column:
    """Return a hash of `column` that is uniform in [0, 1)."""
    integer_hash = F.pmod(F.xxhash64(column, F.lit(seed + 2)), F.lit(_SAMPLING_RESOLUTION))
    return integer_hash / _SAMPLING_RESOLUTION


def explode_labels(documents: DataFrame) -> DataFrame:
    """Return the `head`, `relation` and `tail` of each answer of the labelled `documents`."""
    answers = documents.where("labelled").select(
        "head", "answer_heads", F.posexplode("answers").alias("index", "answer")
    )
    head = F.coalesce("head", F.get("answer_heads", F.col("index")))
    return answers.select(head.alias("head"), "answer.relation", "answer.tail")


def sample_training_documents(documents: DataFrame, settings: Reader, seed: int) -> DataFrame:
    """Sample up to `max_documents_per_head` labelled documents from `training_share` of the heads.

    Reviewed documents have the highest priority, followed by documents with answers.
    """
    is_sampled = compute_uniform_hash("head", seed) < settings.training_share
    labelled = documents.where(F.col("labelled") & is_sampled).select(
        "id", "head", "reviewed", (F.size("answers") > 0).alias("answered")
    )
    by_priority = Window.partitionBy("head").orderBy(
        F.desc("reviewed"), F.desc("answered"), F.xxhash64("id", F.lit(seed))
    )
    ranked = labelled.withColumn("rank", F.row_number().over(by_priority))
    if settings.max_documents_per_head:
        ranked = ranked.where(F.col("rank") <= settings.max_documents_per_head)
    return ranked.select("id", "head", "answered")


def sample_validation_heads(documents: DataFrame, fraction: float, seed: int) -> list[str]:
    """Return a sample of `fraction` of the heads, stratified by whether a head has answers.

    The sample includes at least one head with answers, unless there is only one.
    """
    heads = documents.groupBy("head").agg(F.max("answered").alias("answered"))
    counts = {row["answered"]: row["count"] for row in heads.groupBy("answered").count().collect()}
    fraction = min(fraction, MAX_VALIDATION_HEADS / max(sum(counts.values()), 1))
    sampled_heads = []
    for is_answered, head_count in counts.items():
        sample_size = min(max(round(fraction * head_count), int(is_answered)), head_count - 1)
        stratum = heads.where(F.col("answered") == is_answered).orderBy(
            F.xxhash64("head", F.lit(seed)), "head"
        )
        sampled_heads += [row["head"] for row in stratum.limit(sample_size).collect()]
    return sampled_heads
