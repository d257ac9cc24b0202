"""The mention types of the new heads that are queried for each relation.

Only heads that have a triple are training examples, so the reader cannot learn that a town has no
date of birth if no town is a head in the KB.
"""

from collections import Counter, defaultdict

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from factmill.core.entity_types import EntityType
from factmill.core.metadata import RelationTypes

# With fewer linked heads, the absence of a type may be due to chance.
MIN_HEAD_COUNT = 20
# A type with a smaller fraction of a relation's heads is attributed to NER errors.
MIN_TYPE_FRACTION = 0.15


def infer_new_head_types(sentences: DataFrame, triples: DataFrame) -> RelationTypes:
    """Return the common mention types of each relation's heads in the training `sentences`.

    A relation with fewer than `MIN_HEAD_COUNT` linked heads is omitted.
    """
    mentions = sentences.where(~F.col("score_only")).select(
        F.inline(F.arrays_zip("entities", "mention_types"))
    )
    typed_heads = mentions.toDF("head", "type").distinct()
    relation_heads = triples.select("head", "relation").distinct()
    counts = typed_heads.join(relation_heads, "head").groupBy("relation", "type").count()
    type_counts: dict[str, Counter[str]] = defaultdict(Counter)
    for relation, entity_type, head_count in sorted(counts.collect()):
        type_counts[relation][EntityType(entity_type).name] = head_count
    return {
        relation: [
            name for name, count in counter.items() if count >= MIN_TYPE_FRACTION * counter.total()
        ]
        for relation, counter in type_counts.items()
        if counter.total() >= MIN_HEAD_COUNT
    }
