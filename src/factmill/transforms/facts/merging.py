"""Distribution of evidence rows to `FactMerger`, and calibration of the merged facts."""

from collections.abc import Mapping

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from factmill.core.values import NEW_ENTITY_NAME_PATTERN
from factmill.evaluation.confidences import Calibration
from factmill.evaluation.reviews import FACT_KEY_COLUMNS
from factmill.spark.dataframe_io import DropCounter
from factmill.udfs.facts import fact_merging

# This is enough to fit the three calibration parameters, and fits in the driver's memory.
MAX_VALIDATION_SCORES = 200_000


def merge_evidence(
    evidence: DataFrame, merger: fact_merging.FactMerger, entities: DataFrame, triples: DataFrame
) -> DataFrame:
    """Return one row per fact, with raw scores, its review label, and its entities' names."""
    kb_facts = triples.withColumn("in_kb_by_id", F.lit(True))
    joined = evidence.repartition(*FACT_KEY_COLUMNS).join(kb_facts, FACT_KEY_COLUMNS, "left")
    # Spark sorts by one integer many times faster than by several strings. The merger separates
    # facts whose hashes collide.
    grouped = joined.withColumns(
        {"group": F.xxhash64(*FACT_KEY_COLUMNS), "in_kb_by_id": F.isnotnull("in_kb_by_id")}
    )
    sorted_rows = grouped.select(*fact_merging.INPUT_SCHEMA.names).sortWithinPartitions("group")
    facts = DropCounter().map_batches(sorted_rows, merger, fact_merging.SCHEMA)
    for column in ("head", "tail"):
        names = entities.select(F.col("id").alias(column), F.col("name").alias(f"{column}_name"))
        facts = facts.join(names, column, "left")
    tail_text = F.col("evidence")[0]["tail_text"]
    return facts.select(
        *fact_merging.SCHEMA.names,
        F.coalesce("head_name", _get_new_name("head"), "head").alias("head_name"),
        F.coalesce("tail_name", _get_new_name("tail"), tail_text).alias("tail_name"),
        F.isnotnull("head_name").alias("head_in_kb"),
        F.isnull("tail_name").alias("tail_is_text"),
    )


def _get_new_name(column: str) -> Column:
    """Return the name in the id of a new entity, or null."""
    return F.nullif(F.regexp_extract(column, NEW_ENTITY_NAME_PATTERN, 1), F.lit(""))


def select_validation_scores(
    facts: DataFrame, heads: list[str], incomplete_triples: DataFrame | None
) -> DataFrame:
    """Return each extractor's raw score for the facts of `heads` that the KB can label.

    `incomplete_triples` is None for a complete KB. Otherwise only the (head, relation) pairs that
    occur in it are labelled.
    """
    selected = facts.where(F.col("head").isin(heads))
    if incomplete_triples:
        head_triples = incomplete_triples.where(F.col("head").isin(heads))
        selected = selected.join(head_triples, ["head", "relation"], "left_semi")
    records = selected.select(*FACT_KEY_COLUMNS, "in_kb", F.inline("evidence")).where(
        ~F.col("score_only")
    )
    scores = records.groupBy("extractor", *FACT_KEY_COLUMNS, "in_kb").agg(
        F.max("confidence").alias("score")
    )
    return scores.orderBy(F.xxhash64(*FACT_KEY_COLUMNS), "extractor").limit(MAX_VALIDATION_SCORES)


def calibrate_facts(facts: DataFrame, calibrations: Mapping[str, Calibration]) -> DataFrame:
    """Convert raw scores to confidences. Accepted facts get 1, and rejected facts are removed."""

    def calibrate_record(record: Column) -> Column:
        calibrated = record
        for name in ("confidence", "page_confidence"):
            value = F.when(F.col("right"), 1.0)
            for extractor, calibration in calibrations.items():
                value = value.when(record["extractor"] == extractor, calibration(record[name]))
            calibrated = calibrated.withField(name, value)
        return calibrated

    unrejected = facts.where(F.coalesce("right", F.lit(True)))
    calibrated = unrejected.withColumn("evidence", F.transform("evidence", calibrate_record))
    return calibrated.withColumns(
        {"confidence": F.col("evidence")[0]["confidence"], "accepted": F.isnotnull("right")}
    )
