"""The common output of KB readers: statements, each of which is a triple or an entity attribute."""

import enum
import itertools
from collections.abc import Iterable, Iterator

import pyarrow as pa


class StatementKind(enum.IntEnum):
    """The type of a statement's tail."""

    ENTITY = 0
    VALUE = 1
    """A date, a number or a short string."""
    NAME = 2
    ALIAS = 3
    TYPE = 4
    TOPIC = 5
    """No tail. The statement asserts that its head is an entity and not a compound value."""
    NODE = 6
    """An entity or, if the node has no name, a compound value."""


TRIPLE_KINDS = [
    int(kind) for kind in (StatementKind.ENTITY, StatementKind.VALUE, StatementKind.NODE)
]
SCHEMA = pa.schema(
    {"head": pa.string(), "relation": pa.string(), "tail": pa.string(), "kind": pa.int32()}
)
# A longer literal is treated as a description and is dropped.
MAX_VALUE_CHARACTERS = 100
# As a tail, such a value would become a second entity with the same name as its head.
REPEATED_NAMES_LABEL = "values that repeat a name of their head"
_BATCH_ROWS = 20_000
_RELATIONS_BY_KIND = {kind: kind.name.lower() for kind in StatementKind}

Statement = tuple[str, str, str, int]


def build_attribute(entity_id: str, kind: StatementKind, value: str = "") -> Statement:
    """Return a statement that assigns a name, an alias or a type to an entity."""
    return entity_id, _RELATIONS_BY_KIND[kind], value, kind


def batch_statements(statements: Iterable[Statement]) -> Iterator[pa.RecordBatch]:
    """Yield `statements` as record batches of at most `_BATCH_ROWS` rows."""
    iterator = iter(statements)
    while rows := list(itertools.islice(iterator, _BATCH_ROWS)):
        yield pa.RecordBatch.from_struct_array(pa.array(rows, pa.struct(SCHEMA)))
