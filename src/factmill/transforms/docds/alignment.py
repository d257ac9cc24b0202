"""The relations and triples of the KB that are not aligned to the corpus."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from factmill.transforms.docds.documents import add_reversed_pairs, build_entity_pairs

_BITS_PER_MASK = 63
_MAX_LISTED_RELATIONS = 100


def sample_unaligned_triples(sentences: DataFrame, triples: DataFrame, count: int) -> DataFrame:
    """Return up to `count` triples of each relation that no training sentence aligns.

    `rank` starts at 1 in each relation. Triples whose head or tail is linked somewhere come first,
    because the others are usually only outside the sample.
    """
    pairs = add_reversed_pairs(build_entity_pairs(sentences.where(~F.col("score_only"))))
    unaligned = triples.join(pairs, ["head", "tail"], "left_anti")
    linked_entities = sentences.select(F.explode("entities").alias("id")).distinct()
    for role in ("head", "tail"):
        flags = linked_entities.select(F.col("id").alias(role), F.lit(True).alias(f"{role}_linked"))
        unaligned = unaligned.join(F.broadcast(flags), role, "left")
    by_relevance = Window.partitionBy("relation").orderBy(
        F.desc_nulls_last("head_linked"),
        F.desc_nulls_last("tail_linked"),
        F.xxhash64("head", "tail"),
    )
    ranked = unaligned.withColumn("rank", F.row_number().over(by_relevance))
    return ranked.where(F.col("rank") <= count).select("head", "relation", "tail", "rank")


def build_answer_masks(relations: Sequence[str]) -> dict[str, Column]:
    """Return aggregates over `documents`, with a bit for each relation that has an answer."""

    def build_mask(group: Sequence[str]) -> Column:
        bits = F.map_from_arrays(
            F.lit(list(group)),
            F.array(*(F.lit(1 << index).cast("long") for index in range(len(group)))),
        )
        document_mask = F.aggregate(
            "answers",
            F.lit(0).cast("long"),
            lambda mask, answer: mask.bitwiseOR(F.coalesce(bits[answer["relation"]], F.lit(0))),
        )
        return F.bit_or(F.when(F.col("labelled"), document_mask))

    return {name: build_mask(group) for name, group in _group_relations(relations).items()}


def find_unanswered_relations(relations: Sequence[str], totals: Mapping[str, Any]) -> list[str]:
    """Return the relations with no answer, given the values of `build_answer_masks` in `totals`."""
    return [
        relation
        for name, group in _group_relations(relations).items()
        for index, relation in enumerate(group)
        if not (totals[name] or 0) >> index & 1
    ]


def _group_relations(relations: Sequence[str]) -> dict[str, Sequence[str]]:
    groups = itertools.batched(relations, _BITS_PER_MASK, strict=False)
    return {f"answer_mask_{index}": group for index, group in enumerate(groups)}


def format_unaligned_warning(relations: Sequence[str]) -> str:
    """Return the warning for `relations`, none of which has an aligned triple."""
    names = ", ".join(sorted(relations)[:_MAX_LISTED_RELATIONS])
    if (omitted_count := len(relations) - _MAX_LISTED_RELATIONS) > 0:
        names += f" and {omitted_count:,} more"
    return (
        f"Relations with no aligned triple, and so no positive training example: {names}. No "
        "document of `corpus` mentions both the head and the tail of any of their triples. "
        "`factmill run --dry-run` shows the likely causes."
    )
