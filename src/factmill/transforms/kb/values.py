"""Replacement of the dates, numbers and quantities in a KB by their canonical ids."""

import functools

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from factmill.core.values import VALUE_PATTERN, VALUE_PREFIX
from factmill.readers.statements import StatementKind
from factmill.udfs.linking.value_normalization import normalize_values

_MAX_SPELLING_LENGTH = 50


def find_value_ids(triples: DataFrame, declared_entities: DataFrame, language: str) -> DataFrame:
    """Return the `value_id` of each (`tail`, `kind`) that is a value and needs another id.

    A table's tail is left as it is if it is a head, or the id or the name of a declared entity.
    """
    has_digit = F.col("tail").rlike(r"\p{Nd}") & (F.length("tail") <= _MAX_SPELLING_LENGTH)
    tails = triples.where(has_digit).select("tail", "kind").distinct()
    literals = tails.where(F.col("kind") == int(StatementKind.VALUE))
    # The readers of dumps have already normalized their literals.
    literals = literals.where(F.col("tail").rlike(f"^(?:{VALUE_PATTERN})$"))
    names = declared_entities.select(F.explode(F.array("id", "name")).alias("tail"))
    names = names.unionByName(triples.select(F.col("head").alias("tail"))).where(has_digit)
    cells = tails.where(F.col("kind") == int(StatementKind.ENTITY)).join(names, "tail", "left_anti")
    normalize = functools.partial(normalize_values, language=language)
    parsed = cells.select("tail").mapInArrow(normalize, "tail string, value_id string")
    values = parsed.withColumn("kind", F.lit(int(StatementKind.ENTITY))).unionByName(
        literals.withColumn("value_id", F.col("tail"))
    )
    taken_ids = declared_entities.where(F.col("id") != F.col("name")).select(
        F.col("id").alias("value_id"), F.lit(VALUE_PREFIX).alias("prefix")
    )
    escaped = values.join(taken_ids, "value_id", "left").select(
        "tail", "kind", F.concat_ws("", "prefix", "value_id").alias("value_id")
    )
    return escaped.where(F.col("value_id") != F.col("tail"))


def replace_value_ids(triples: DataFrame, value_ids: DataFrame) -> DataFrame:
    """Return `triples` with the tails that `find_value_ids` returned replaced."""
    return triples.join(value_ids, ["tail", "kind"], "left").select(
        "head",
        "relation",
        F.coalesce("value_id", "tail").alias("tail"),
        F.when(F.isnull("value_id"), F.col("kind"))
        .otherwise(int(StatementKind.VALUE))
        .alias("kind"),
    )


def declare_values(declared_entities: DataFrame, value_ids: DataFrame) -> DataFrame:
    """Add an entity for each of `value_ids`, whose aliases are the KB's spellings of it."""
    spellings = value_ids.groupBy(F.col("value_id").alias("id")).agg(
        F.array_sort(F.collect_set("tail")).alias("aliases")
    )
    name = F.regexp_replace("id", f"^{VALUE_PREFIX}", "")
    values = spellings.join(declared_entities, "id", "left_anti").select(
        "id",
        name.alias("name"),
        F.array_remove("aliases", name).alias("aliases"),
        F.array().cast("array<string>").alias("types"),
        F.lit(True).alias("is_topic"),
    )
    return declared_entities.unionByName(values)
