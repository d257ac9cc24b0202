"""Read the statements of a file in any KB format."""

from collections.abc import Iterator

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from factmill.core.errors import FactmillError
from factmill.readers import benchmark_formats, table_schemas
from factmill.readers.files import File, read_bytes
from factmill.readers.ntriples import read_ntriples
from factmill.readers.rdf import convert_triples
from factmill.readers.read_statistics import ReadStatistics
from factmill.readers.statements import (
    SCHEMA,
    TRIPLE_KINDS,
    Statement,
    StatementKind,
    batch_statements,
    build_attribute,
)
from factmill.readers.table_schemas import TableSchema
from factmill.readers.tables import find_header, read_columns, read_rows
from factmill.readers.turtle import read_turtle
from factmill.readers.wikidata import read_wikidata

KB_ONLY_FORMATS = "ntriples", "turtle", "wikidata", "nyt_types"


def read_statements(
    file: File, format: str, schema: TableSchema, language: str, statistics: ReadStatistics
) -> Iterator[pa.RecordBatch]:
    """Yield batches of the statements in `file`.

    `schema` is `TRIPLES` to read all statements, or `ENTITIES` to read only entity attributes.
    """
    includes_triples = schema == table_schemas.TRIPLES
    if format == "ntriples":
        batches = convert_triples(read_ntriples(file, statistics), language, statistics)
    elif format == "turtle":
        batches = convert_triples(read_turtle(file, statistics), language, statistics)
    elif format == "wikidata":
        batches = batch_statements(read_wikidata(file, language, statistics))
    elif format in ("nyt", "opennre"):
        batches = batch_statements(_read_example_statements(file, format, statistics))
    elif format == "nyt_types":
        batches = batch_statements(_read_nyt_types(file))
    elif format in ("table", "text") and includes_triples:
        batches = _read_triple_table(file, statistics)
    elif format in ("table", "text"):
        batches = batch_statements(_read_entity_table(file, statistics))
    else:
        raise FactmillError(
            f"{file}: expected a KB format (a table, RDF or Wikidata JSON), found the "
            f"corpus format `{format}`"
        )
    for batch in batches:
        yield batch if includes_triples else batch.filter(~pc.field("kind").isin(TRIPLE_KINDS))


def _read_triple_table(file: File, statistics: ReadStatistics) -> Iterator[pa.RecordBatch]:
    for line_numbers, columns in read_columns(file, table_schemas.TRIPLES, statistics):
        kinds = np.full(len(line_numbers), StatementKind.ENTITY, np.int32)
        yield pa.record_batch([*columns, kinds], SCHEMA)


def _read_entity_table(file: File, statistics: ReadStatistics) -> Iterator[Statement]:
    """Yield the names, aliases and types in an entity table. Without ids, a name is its own id."""
    schema = find_header(file, [table_schemas.ENTITIES, table_schemas.NAMES]).schema
    for _, row in read_rows(file, schema, statistics):
        entity_id, (name, aliases, types) = row[0], row[-3:]
        yield build_attribute(
            entity_id, StatementKind.NAME if name else StatementKind.ALIAS, name or entity_id
        )
        for kind, cell in ((StatementKind.ALIAS, aliases), (StatementKind.TYPE, types)):
            for value in filter(None, map(str.strip, cell.split("|"))):
                yield build_attribute(entity_id, kind, value)


def _read_example_statements(
    file: File, format: str, statistics: ReadStatistics
) -> Iterator[Statement]:
    """Yield the entity names of each benchmark example, and the triple of each positive one."""
    for _, example in benchmark_formats.read_examples(file, format, statistics):
        for argument in (example.head, example.tail):
            yield build_attribute(argument.id, StatementKind.NAME, argument.name)
        if example.relation:
            yield example.head.id, example.relation, example.tail.id, StatementKind.ENTITY


def _read_nyt_types(file: File) -> Iterator[Statement]:
    """Return the type statements of a JSON object that maps entity ids to lists of types."""
    try:
        types_by_entity = msgspec.json.decode(read_bytes(file), type=dict[str, list[str]])
    except ValueError as error:
        raise FactmillError(
            f"{file}: expected a JSON object that maps each entity id to a list of types: {error}"
        ) from None
    return (
        build_attribute(entity_id, StatementKind.TYPE, type_name)
        for entity_id, type_names in types_by_entity.items()
        for type_name in type_names
    )
