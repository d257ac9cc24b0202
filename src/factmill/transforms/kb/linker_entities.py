"""Preparation of the entity table for the linker."""

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from factmill.context.stage_context import StageContext
from factmill.core import schemas
from factmill.spark import dataframe_io


def load_linker_entities(context: StageContext, pages: DataFrame | None) -> pa.Table:
    """Return the `entities` table, with the titles of the redirects in `pages` added as aliases."""
    if pages is None:
        return context.store.read_table("entities")
    entities = add_redirect_aliases(dataframe_io.read_table(context.store, "entities"), pages)
    return entities.toArrow().cast(schemas.ENTITIES)


def add_redirect_aliases(entities: DataFrame, pages: DataFrame) -> DataFrame:
    """Add each redirect's title to the aliases of the entities that match its target."""
    redirects = pages.where("redirect is not null").select(
        F.lower("redirect").alias("key"), "title"
    )
    surface_forms = entities.select(
        "id", F.explode(F.array_append("aliases", F.col("name"))).alias("key")
    )
    matches = surface_forms.withColumn("key", F.lower("key")).join(redirects, "key", "inner")
    redirect_titles = matches.groupBy("id").agg(F.collect_set("title").alias("redirect_titles"))
    aliases = F.coalesce(F.array_union("aliases", "redirect_titles"), "aliases")
    return entities.join(redirect_titles, "id", "left").select(
        "id", "name", aliases.alias("aliases"), "types"
    )
