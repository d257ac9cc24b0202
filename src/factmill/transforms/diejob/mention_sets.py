"""Build DIEJOB's four mention sets: Rs, Rt, Cs and Ct.

R and C stand for relation and concept mentions; s and t for the structured and target corpus.
"""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from factmill.core.schemas import CandidateSource


def _explode_relation_mask(frame: DataFrame, relations: Sequence[str], mask: Column) -> DataFrame:
    """Return a row for each bit set in `mask`, with the added columns `relation` and `bit`."""
    relation_bits = (
        F.struct(F.lit(relation).alias("relation"), F.lit(1 << index).cast("long").alias("bit"))
        for index, relation in enumerate(relations)
    )
    rows = frame.withColumn("mask", mask).where(F.col("mask") != 0)
    return rows.select("*", F.inline(F.array(*relation_bits))).where(_has_bit(F.col("mask")))


def _has_bit(mask: Column) -> Column:
    return mask.bitwiseAND(F.col("bit")) != 0


def _apply_section_filter(mask: Column) -> Column:
    """Intersect `mask` with `section_mask` in the structured corpus only."""
    return F.when(F.col("structured"), mask.bitwiseAND(F.col("section_mask"))).otherwise(mask)


def _select_mention_columns(rows: DataFrame, set_prefix: str, keys: Column) -> DataFrame:
    """Project `rows` to the schema of `mention_sets`. `set_prefix` is "R" or "C"."""
    corpus_suffix = F.when(F.col("structured"), "s").otherwise("t")
    return rows.select(
        F.col("id").alias("list"),
        "relation",
        F.concat(F.lit(set_prefix), corpus_suffix).alias("set"),
        F.xxhash64("page", F.array_sort(F.array_distinct(keys))).alias("repeat_key"),
    )


def select_relation_mentions(lists: DataFrame, relations: Sequence[str]) -> DataFrame:
    """Return Rs and Rt: the lists that contain a KB tail of their page's head."""
    rows = _explode_relation_mask(lists, relations, _apply_section_filter(F.col("label_mask")))
    labelled_keys = F.filter("keys", lambda _, index: _has_bit(F.col("label_masks")[index]))
    return _select_mention_columns(rows, "R", labelled_keys)


def explode_list_items(lists: DataFrame) -> DataFrame:
    """Return a row for each item that can be a concept instance.

    `name_id` hashes the item's key with its corpus, so the two corpora have disjoint ids.
    """
    item_structs = F.arrays_zip("keys", "ways", "phrases", "concept_masks")
    items = lists.where(~F.col("score_only")).select(
        *("id", "page", "structured", "section_mask", "label_mask"),
        (F.array_max("phrases") + 1).alias("phrase_count"),
        F.inline(item_structs),
    )
    items = items.where(F.col("ways") != int(CandidateSource.WITH_COMPLEMENT))
    # The id is non-negative, so it cannot collide with a list id.
    name_id = F.shiftrightunsigned(F.xxhash64("keys", "structured"), 1)
    return items.withColumn("name_id", name_id).withColumnRenamed("concept_masks", "concept_mask")


def build_coordination_graph(
    items: DataFrame, relations: Sequence[str]
) -> tuple[DataFrame, DataFrame]:
    """Return the edges and seeds of DIEL's graph, which links names to the lists they occur in."""
    coordinated_items = items.where(F.col("phrase_count") > 1)
    edges = coordinated_items.select(F.col("name_id").alias("left"), F.col("id").alias("right"))
    weighted_edges = edges.distinct().withColumn("weight", F.lit(1.0))
    names = coordinated_items.select("name_id", "structured", "concept_mask").distinct()
    seeds = _explode_relation_mask(names, relations, F.col("concept_mask")).select(
        F.col("name_id").alias("id"), F.col("relation").alias("label"), "structured"
    )
    return weighted_edges, seeds


def select_new_instances(
    scores: DataFrame,
    items: DataFrame,
    seeds: DataFrame,
    relations: Sequence[str],
    concept_growth: float,
) -> DataFrame:
    """Return the top-scoring non-seed names of each concept, as (name_id, added_mask).

    Each concept gains `concept_growth` names per seed, separately in each corpus.
    """
    coordinated_items = items.where(F.col("phrase_count") > 1)
    name_counts = coordinated_items.groupBy(F.col("name_id").alias("id"), "structured").count()
    candidates = scores.join(seeds, ["id", "label"], "left_anti").join(name_counts, "id", "inner")
    quota = (F.count("*") * concept_growth).alias("quota")
    quotas = seeds.groupBy("label", "structured").agg(quota)
    # Scores are divided by frequency, or the most frequent words would enter every concept.
    by_normalized_score = Window.partitionBy("label", "structured").orderBy(
        F.desc(F.round(F.log(F.col("score") / F.col("count")), 6)), "id"
    )
    ranked_names = candidates.withColumn("rank", F.row_number().over(by_normalized_score))
    instances = ranked_names.join(quotas, ["label", "structured"], "inner").where("rank <= quota")
    relation_index = F.array_position(F.lit(list(relations)), F.col("label")) - 1
    bit = F.call_function("shiftleft", F.lit(1).cast("long"), relation_index.cast("int"))
    return instances.groupBy(F.col("id").alias("name_id")).agg(F.bit_or(bit).alias("added_mask"))


def select_concept_mentions(
    items: DataFrame, new_instances: DataFrame | None, relations: Sequence[str]
) -> DataFrame:
    """Return Cs and Ct: unlabelled lists where at least half the phrases are concept instances."""
    mask = F.col("concept_mask")
    if new_instances is not None:
        items = items.join(new_instances, "name_id", "left")
        mask = mask.bitwiseOR(F.coalesce("added_mask", F.lit(0)))
    unlabelled_items = items.where("label_mask = 0")
    instances = _explode_relation_mask(unlabelled_items, relations, _apply_section_filter(mask))
    lists = instances.groupBy("id", "page", "structured", "phrase_count", "relation").agg(
        F.size(F.collect_set("phrases")).alias("instance_count"),
        F.collect_set("keys").alias("keys"),
    )
    concept_lists = lists.where("2 * instance_count >= phrase_count")
    return _select_mention_columns(concept_lists, "C", F.col("keys"))


def filter_mention_sets(mention_sets: DataFrame, graph_name: str) -> DataFrame:
    """Keep the rows of the sets in `graph_name`, a concatenation of set names such as "RsCsRt"."""
    set_names = [graph_name[start : start + 2] for start in range(0, len(graph_name), 2)]
    return mention_sets.where(F.col("set").isin(set_names))
