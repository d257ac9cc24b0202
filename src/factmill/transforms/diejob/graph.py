"""Build the mention-feature graph, and select training examples from the propagated scores."""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from factmill.conf.diejob_settings import Diejob
from factmill.core.feature_kinds import get_feature_limit
from factmill.transforms.diejob.mention_sets import filter_mention_sets

# The baselines train on all labelled lists, up to this many per relation and corpus.
MAX_BASELINE_EXAMPLES = 20_000
_MENTION_SETS_BY_BASELINE = {"ds_struct": "Rs", "ds_target": "Rt", "ds_both": "RsRt"}


def build_tfidf_edges(lists: DataFrame, mention_sets: DataFrame, settings: Diejob) -> DataFrame:
    """Return (list, feature) edges weighted by TF-IDF, with each list as one document."""
    mentions = filter_mention_sets(mention_sets, settings.graph)
    list_ids = mentions.select(F.col("list").alias("id")).distinct()
    features = F.concat("context", F.flatten("features"))
    occurrences = lists.join(list_ids, "id", "left_semi").select(
        F.col("id").alias("list"), F.explode(features).alias("feature")
    )
    occurrences = occurrences.where(F.col("feature") < get_feature_limit(settings.features))
    term_frequencies = occurrences.groupBy("feature", "list").agg(F.count("*").alias("tf"))
    document_frequencies = term_frequencies.groupBy("feature").agg(F.count("*").alias("df"))
    # A feature that occurs in one list does not connect it to any other list.
    edges = term_frequencies.join(document_frequencies.where(F.col("df") > 1), "feature", "inner")
    # Adding 1 keeps the weight positive for a feature that occurs in every list.
    weight = F.col("tf") * F.log((list_ids.count() + 1) / F.col("df"))
    return edges.select("list", "feature", weight.alias("weight"))


def select_seeds(mention_sets: DataFrame) -> DataFrame:
    """Return the (id, label) seeds for propagation. Only Rs has labels that are precise enough."""
    seeds = filter_mention_sets(mention_sets, "Rs")
    return seeds.select(F.col("list").alias("id"), F.col("relation").alias("label"))


def select_distilled_examples(
    mention_sets: DataFrame, ranks: DataFrame, settings: Diejob
) -> DataFrame:
    """Assign each list its highest-scoring relation, and keep `top_n` per relation and corpus."""
    mentions = filter_mention_sets(mention_sets, settings.graph)
    if settings.own_labels:
        scored_lists = mentions.join(ranks, ["list", "relation"], "left").fillna(0.0, "score")
    else:
        aggregates = (F.min(name).alias(name) for name in ("set", "repeat_key"))
        scored_lists = mentions.groupBy("list").agg(*aggregates).join(ranks, "list", "inner")
    # Rounding to float32 stops Spark's summation order from reordering equal scores.
    scored_lists = scored_lists.withColumn("score", F.col("score").cast("float"))
    max_score = F.max("score").over(Window.partitionBy("list"))
    classified_lists = scored_lists.withColumn("max_score", max_score).where(
        F.col("score") == F.col("max_score")
    )
    return _select_top_examples(classified_lists, settings.top_n, settings.max_repeats)


def select_baseline_examples(mention_sets: DataFrame, settings: Diejob, seed: int) -> DataFrame:
    """Return a random sample of the distantly labelled lists for the baseline `settings.method`."""
    mentions = filter_mention_sets(mention_sets, _MENTION_SETS_BY_BASELINE[settings.method])
    scored_lists = mentions.withColumn("score", F.xxhash64("list", F.lit(seed)).cast("float"))
    return _select_top_examples(scored_lists, MAX_BASELINE_EXAMPLES, None)


def _select_top_examples(scored_lists: DataFrame, limit: int, max_repeats: int | None) -> DataFrame:
    """Keep the top `limit` lists per relation and corpus, and `max_repeats` per `repeat_key`."""

    def keep_top_rows(frame: DataFrame, row_count: int, key_column: str) -> DataFrame:
        by_score = Window.partitionBy("relation", key_column).orderBy(F.desc("score"), "list")
        ranked_rows = frame.withColumn("rank", F.row_number().over(by_score))
        return ranked_rows.where(F.col("rank") <= row_count)

    examples = scored_lists.withColumn("structured", F.col("set").endswith("s"))
    if max_repeats:
        examples = keep_top_rows(examples, max_repeats, "repeat_key")
    examples = keep_top_rows(examples, limit, "structured")
    return examples.select("list", "relation", "structured", "score")


def sample_general_negatives(
    lists: DataFrame,
    rejected_facts: DataFrame | None,
    negative_count: int,
    settings: Diejob,
    seed: int,
) -> DataFrame:
    """Return the ids of up to `negative_count` unlabelled lists.

    Single-phrase lists that match `rejected_facts` come first, followed by a random sample.
    """
    is_eligible, is_rejected = F.lit(True), F.lit(False)
    if settings.negatives_from == "known_heads":
        is_eligible &= F.col("head_in_kb") & (F.col("section_mask") == 0)
    if settings.method in ("ds_struct", "ds_target"):
        is_eligible &= F.col("structured") == (settings.method == "ds_struct")
    if rejected_facts:
        keys_by_head = rejected_facts.groupBy("head").agg(F.collect_set("key").alias("rejected"))
        lists = lists.join(F.broadcast(keys_by_head), "head", "left")
        is_rejected = F.expr(
            "coalesce(array_max(phrases) = 0 and arrays_overlap(keys, rejected), false)"
        )
    unlabelled_lists = lists.where((F.col("label_mask") == 0) & ~F.col("score_only"))
    candidates = unlabelled_lists.where(is_eligible | is_rejected)
    shuffled_candidates = candidates.orderBy(~is_rejected, F.xxhash64("id", F.lit(seed)))
    return shuffled_candidates.select("id").limit(negative_count)
