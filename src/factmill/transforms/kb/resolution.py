"""Conversion of the statements in KB files to the `entities` and `triples` tables."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from factmill.readers.statements import TRIPLE_KINDS, StatementKind

# Separates the two properties of a path through a compound value.
PROPERTY_PATH_SEPARATOR = ".."
TRIPLE_COLUMNS = ["head", "relation", "tail"]


def _has_kind(*kinds: int) -> Column:
    return F.col("kind").isin([int(kind) for kind in kinds])


def _derive_name(id_column: str) -> Column:
    """Return the default name of an entity: the last segment of its IRI, or else its id."""
    segment = F.regexp_extract(id_column, r"^\w+://.*[/#]([^/#]+)/?$", 1)
    decoded = F.coalesce(F.try_url_decode(F.replace(segment, F.lit("+"), F.lit("%2B"))), segment)
    return F.when(segment != "", F.translate(decoded, "_", " ")).otherwise(F.col(id_column))


def build_declared_entities(statements: DataFrame) -> DataFrame:
    """Return one row per id with a name, alias or type statement. Extra names become aliases."""

    def collect_values(*kinds: StatementKind) -> Column:
        return F.array_sort(F.collect_set(F.when(_has_kind(*kinds), F.col("tail"))))

    entities = (
        statements.where(~_has_kind(*TRIPLE_KINDS))
        .groupBy(F.col("head").alias("id"))
        .agg(
            F.min(F.when(_has_kind(StatementKind.NAME), F.col("tail"))).alias("name"),
            collect_values(StatementKind.NAME, StatementKind.ALIAS).alias("aliases"),
            collect_values(StatementKind.TYPE).alias("types"),
            F.max(~_has_kind(StatementKind.TYPE)).alias("is_topic"),
        )
    )
    named = entities.withColumn("name", F.coalesce("name", _derive_name("id")))
    return named.withColumn("aliases", F.array_remove("aliases", F.col("name")))


def collapse_compound_values(
    statements: DataFrame, declared_entities: DataFrame
) -> tuple[DataFrame, DataFrame]:
    """Replace each two-hop path through a compound value with one triple.

    Return the triples and the ids of the compound values. A compound value is a Freebase id or a
    blank node that has incoming and outgoing triples but no name.
    """
    triples = statements.where(_has_kind(*TRIPLE_KINDS))
    nodes = (
        triples.where(_has_kind(StatementKind.NODE)).select(F.col("tail").alias("id")).distinct()
    )
    compound_values = nodes.join(declared_entities.where("is_topic"), "id", "left_anti").join(
        triples.select(F.col("head").alias("id")), "id", "left_semi"
    )

    def join_compound_values(rows: DataFrame, column: str, join_type: str) -> DataFrame:
        return rows.join(compound_values.withColumnRenamed("id", column), column, join_type)

    entity_triples = join_compound_values(triples, "head", "left_anti")
    incoming = join_compound_values(entity_triples, "tail", "left_semi").selectExpr(
        "head", "relation as first_relation", "tail as node"
    )
    outgoing = join_compound_values(triples, "tail", "left_anti").selectExpr(
        "head as node", "relation", "tail", "kind"
    )
    property_path = F.concat("first_relation", F.lit(PROPERTY_PATH_SEPARATOR), "relation")
    two_hop_triples = (
        incoming.join(outgoing, "node", "inner")
        .where("head != tail")
        .select("head", property_path.alias("relation"), "tail", "kind")
    )
    one_hop_triples = join_compound_values(entity_triples, "tail", "left_anti")
    return one_hop_triples.unionByName(two_hop_triples), compound_values


def resolve_names(triples: DataFrame, declared_entities: DataFrame) -> DataFrame:
    """Replace each name that identifies exactly one declared entity with its id; deduplicate."""
    entities_by_name = declared_entities.groupBy("name").agg(
        F.min("id").alias("entity_id"), F.count("*").alias("entity_count")
    )
    ids = declared_entities.select(F.col("id").alias("name"))
    unique_names = entities_by_name.where(F.col("entity_count") == 1).join(ids, "name", "left_anti")
    for column in ("head", "tail"):
        lookup = unique_names.select(F.col("name").alias(column), "entity_id")
        with_ids = triples.join(lookup, column, "left")
        # Literals are not resolved: the year 1984 must not become the novel "1984".
        entity_id = F.when(_has_kind(StatementKind.ENTITY), F.col("entity_id"))
        triples = with_ids.withColumn(column, F.coalesce(entity_id, column)).drop("entity_id")
    return triples.select(*TRIPLE_COLUMNS).distinct()


def add_undeclared_entities(declared_entities: DataFrame, triples: DataFrame) -> DataFrame:
    """Return `declared_entities`, plus an entity for each undeclared head or tail of `triples`."""
    referenced_ids = triples.select(F.explode(F.array("head", "tail")).alias("id")).distinct()
    empty_array = F.array().cast("array<string>")
    undeclared_entities = referenced_ids.join(declared_entities, "id", "left_anti").select(
        "id",
        _derive_name("id").alias("name"),
        empty_array.alias("aliases"),
        empty_array.alias("types"),
    )
    return declared_entities.drop("is_topic").unionByName(undeclared_entities)


def infer_relation_types(triples: DataFrame, entities: DataFrame) -> DataFrame:
    """Return the entity types observed for each relation and `end` ("head" or "tail").

    An end is omitted unless more than half of its occurrences have a type.
    """
    arguments = triples.unpivot("relation", ["head", "tail"], "end", "id")
    with_types = arguments.join(entities.select("id", "types"), "id", "inner")
    type_counts = with_types.groupBy("relation", "end", "types").count()
    typed_count = F.sum(F.when(F.size("types") > 0, F.col("count")).otherwise(0))
    observed_types = F.array_sort(F.array_distinct(F.flatten(F.collect_list("types"))))
    summary = type_counts.groupBy("relation", "end").agg(
        observed_types.alias("types"), (typed_count / F.sum("count")).alias("typed_fraction")
    )
    return summary.where(F.col("typed_fraction") > 0.5).select("relation", "end", "types")
