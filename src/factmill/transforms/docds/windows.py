"""The shuffles around the page reader's windows: ordering, ids, review labels and sampling."""

from dataclasses import dataclass

import numpy as np
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from factmill.conf.docds_settings import Reader
from factmill.core import schemas
from factmill.core.ragged_arrays import compute_offsets
from factmill.spark.hashing import hash_columns
from factmill.transforms.docds.examples import compute_uniform_hash

# Windows with no answer take at most this fraction of a token budget that the others can fill.
MAX_UNANSWERED_FRACTION = 0.35
# A larger importance weight would let a few windows dominate the gradient.
MAX_UNANSWERED_WEIGHT = 10.0
_MAX_RANK = 50
# `id` covers the text and the mentions. The reader's constraints read the KB columns.
_VERSION_COLUMNS = "id", "questions", "answer_heads", "answers", "tail_counts"


def sort_by_page(sentences: DataFrame) -> DataFrame:
    """Return `sentences` with `page_key`, and with each page's rows adjacent and in order."""
    keyed = sentences.withColumn("page_key", F.xxhash64("page"))
    return keyed.repartition("page_key").sortWithinPartitions("page_key", "page", "start", "id")


def add_window_ids(windows: DataFrame) -> DataFrame:
    """Add `id` and `version`. Sentence ids are content hashes, so both depend on the text."""
    with_id = windows.withColumn("id", F.xxhash64(F.col("sentences")["id"]))
    joined_types = F.transform("candidate_types", lambda types: F.array_join(types, "|"))
    version = F.xxhash64(hash_columns(schemas.DOCUMENTS, *_VERSION_COLUMNS), joined_types)
    return with_id.withColumn("version", version)


def attach_reviews(windows: DataFrame, reviews: DataFrame | None) -> DataFrame:
    """Add `reviews`: the review labels whose head and tail are both in the window."""
    no_reviews = F.array().cast(
        "array<struct<head:string,relation:string,tail:string,right:boolean>>"
    )
    if reviews is None:
        return windows.withColumn("reviews", no_reviews)
    heads = windows.select("id", "candidates", "questions", F.explode("candidates").alias("head"))
    matches = heads.join(F.broadcast(reviews), "head", "inner").where(
        "array_contains(candidates, tail) and array_contains(questions, relation)"
    )
    labels = F.sort_array(F.collect_list(F.struct("head", "relation", "tail", "right")))
    with_reviews = windows.join(matches.groupBy("id").agg(labels.alias("reviews")), "id", "left")
    return with_reviews.withColumn("reviews", F.coalesce("reviews", no_reviews))


@dataclass(frozen=True)
class SamplingRates:
    """The probability of sampling a window that has an answer, and one that has none."""

    answered: float
    unanswered: float

    @classmethod
    def from_token_counts(cls, answered: int, unanswered: int, settings: Reader) -> SamplingRates:
        """Return rates that meet the token budget, and that are equal unless answers are rare."""
        total = answered + unanswered
        budget = min(settings.max_training_tokens, total * settings.training_share)
        uniform_rate = budget / max(total, 1)
        preferred_rate = (1 - MAX_UNANSWERED_FRACTION) * budget / max(answered, 1)
        answered_rate = min(max(uniform_rate, preferred_rate), settings.training_share)
        return cls(answered_rate, (budget - answered_rate * answered) / max(unanswered, 1))

    @property
    def unanswered_weight(self) -> float:
        """The loss weight that corrects for the lower rate of windows with no answer."""
        return min(self.answered / self.unanswered, MAX_UNANSWERED_WEIGHT) if self.unanswered else 1


def sample_training_windows(
    windows: DataFrame, settings: Reader, seed: int
) -> tuple[DataFrame, SamplingRates]:
    """Sample about `max_training_tokens` of `windows`, and every window that has a review label.

    Every triple gets one window before any gets a second, so that frequent ones do not dominate.
    """
    ranked = windows.join(_rank_answered_windows(windows, seed), "id", "left").fillna({"rank": 0})
    token_counts = np.zeros(_MAX_RANK + 1, dtype=np.int64)
    for rank, token_count in ranked.groupBy("rank").agg(F.sum("n_tokens")).collect():
        token_counts[rank] = token_count
    cumulative_counts = compute_offsets(token_counts[1:])
    rates = SamplingRates.from_token_counts(
        int(cumulative_counts[-1]), int(token_counts[0]), settings
    )
    # The fraction of each rank's windows that fits in what the lower ranks leave of the budget.
    remaining_tokens = rates.answered * cumulative_counts[-1] - cumulative_counts[:-1]
    rank_rates = [rates.unanswered, *(remaining_tokens / np.maximum(token_counts[1:], 1)).tolist()]
    is_sampled = compute_uniform_hash("id", seed) < F.lit(rank_rates)[F.col("rank")]
    return ranked.where(is_sampled | (F.size("reviews") > 0)).drop("rank"), rates


def _rank_answered_windows(windows: DataFrame, seed: int) -> DataFrame:
    """Return `id` and `rank`: a window's best position among the shuffled windows of a triple."""
    answers = windows.select(
        "id", F.explode(F.arrays_zip("answer_heads", "answers")).alias("triple")
    )
    order = Window.partitionBy("triple").orderBy(F.xxhash64("id", F.lit(seed)))
    ranks = answers.withColumn("rank", F.least(F.row_number().over(order), F.lit(_MAX_RANK)))
    return ranks.groupBy("id").agg(F.min("rank").alias("rank"))


def list_labelled_heads(windows: DataFrame, is_kb_complete: bool) -> DataFrame:
    """Return `head` and `answered` for the heads whose facts the KB can label."""
    heads = F.array_except("candidates", "tails_only") if is_kb_complete else F.col("answer_heads")
    exploded = windows.select("answer_heads", F.explode(heads).alias("head"))
    return exploded.select(
        "head", F.array_contains("answer_heads", F.col("head")).alias("answered")
    )
