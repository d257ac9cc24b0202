"""Read the KB files into the `triples` and `entities` tables."""

import functools
from contextlib import ExitStack

from factmill.context.stage_context import StageContext
from factmill.core import schemas
from factmill.core.errors import FactmillError
from factmill.core.metadata import TableMetadata, TriplesMetadata
from factmill.core.relation_names import match_relation_names
from factmill.readers import table_schemas
from factmill.readers.statements import TRIPLE_KINDS, StatementKind
from factmill.spark import dataframe_io
from factmill.spark.ingestion import Ingestion
from factmill.transforms.kb import resolution, values
from factmill.udfs.ingest import RAW_RECORDS, STATEMENTS, KbFile, read_statement_batches

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

_LAYOUTS = {"kb.triples": table_schemas.TRIPLES, "kb.entities": table_schemas.ENTITIES}


def ingest_kb(context: StageContext) -> None:
    settings = context.settings
    sources = [
        KbFile(file, layout, settings.language)
        for key, layout in _LAYOUTS.items()
        for file in context.list_inputs(key)
    ]
    ingest = Ingestion(context, "triples", sources)
    read = functools.partial(ingest.read_files, reader=read_statement_batches, schema=STATEMENTS)
    with context.publish_version("triples") as pending, ExitStack() as stack:
        loaded = ingest.load_records(read, STATEMENTS)
        records = dataframe_io.write_rows(
            loaded, STATEMENTS, pending, RAW_RECORDS, row_hash=F.lit(0)
        )
        ingest.check_records(records, schemas.TRIPLES.names)
        statements = records.read_rows().drop("file")
        counts = statements.groupBy("relation", "kind").count().collect()
        listed_entities = stack.enter_context(
            dataframe_io.cache_dataframe(resolution.build_declared_entities(statements))
        )
        triples = statements.where(F.col("kind").isin(TRIPLE_KINDS))
        if any(row["kind"] == StatementKind.NODE for row in counts):
            triples, compound_nodes = resolution.collapse_compound_values(
                statements, listed_entities
            )
            triples = stack.enter_context(dataframe_io.cache_dataframe(triples))
            listed_entities = listed_entities.join(compound_nodes, "id", "left_anti")
            counts = triples.groupBy("relation", "kind").count().collect()
        counts = [row for row in counts if row["kind"] in TRIPLE_KINDS]
        if not counts and settings.kb.triples:
            raise FactmillError(f"{sources[0].file}: the KB has no triples")

        kb_relations = sorted({row["relation"] for row in counts})
        name_pairs, warnings = match_relation_names(
            settings.relations if kb_relations else {}, kb_relations, settings.learns_from_templates
        )
        value_ids = stack.enter_context(
            dataframe_io.cache_dataframe(
                values.find_value_ids(triples, listed_entities, settings.language)
            )
        )
        if not value_ids.isEmpty():
            triples = values.replace_value_ids(triples, value_ids)
            listed_entities = values.declare_values(listed_entities, value_ids)
        resolved = stack.enter_context(
            dataframe_io.cache_dataframe(resolution.resolve_names(triples, listed_entities))
        )
        selected = _rename_relations(resolved, name_pairs) if settings.relations else resolved
        entities = resolution.add_undeclared_entities(listed_entities, resolved)
        typed_count = F.count_if(F.size("types") > 0)
        with dataframe_io.publish_table(
            context, "entities", entities, typed=typed_count
        ) as written:
            has_types = written.totals["typed"] > 0
            written.pending.metadata = TableMetadata(warnings=warnings + ingest.warnings)
        written = dataframe_io.write_rows(selected, schemas.TRIPLES, pending)
        selected_names = dict(name_pairs) if settings.relations else kb_relations
        selected_count = sum(row["count"] for row in counts if row["relation"] in selected_names)
        total_count = sum(row["count"] for row in counts)
        pending.dropped = {
            **ingest.statistics.dropped,
            "duplicate triples": max(selected_count - written.rows, 0),
            "triples of relations not selected": total_count - selected_count,
        }
        relations = sorted(settings.relations or kb_relations)
        typed_triples = written.read_rows() if has_types else None
        pending.metadata = _collect_argument_types(context, typed_triples, relations)
        ingest.write_file_index(pending, list(_LAYOUTS))
        written.set_table_parts()
    ingest.store_rejects("bad_triples")


def _rename_relations(triples: DataFrame, name_pairs: list[tuple[str, str]]) -> DataFrame:
    """Keep the relations in `name_pairs`, which maps the KB's names to the config's."""
    names = triples.sparkSession.createDataFrame(name_pairs, "relation string, renamed string")
    renamed = triples.join(F.broadcast(names), "relation", "inner")
    return renamed.selectExpr("head", "renamed as relation", "tail").distinct()


def _collect_argument_types(
    context: StageContext, triples: DataFrame | None, relations: list[str]
) -> TriplesMetadata:
    """Return the entity types that each relation allows for its head and for its tail."""
    types: dict[str, dict[str, list[str]]] = {
        f"{end}_types": {relation: [] for relation in relations} for end in ("head", "tail")
    }
    if triples is not None:
        for row in resolution.infer_relation_types(
            triples, dataframe_io.read_table(context.store, "entities")
        ).collect():
            types[f"{row['end']}_types"][row["relation"]] = row["types"]
    return TriplesMetadata(head_types=types["head_types"], tail_types=types["tail_types"])


if __name__ == "__main__":
    from factmill.cli import run_job

    run_job("ingest_kb")
