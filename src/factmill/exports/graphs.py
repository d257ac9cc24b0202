"""Facts as N-Triples, and in the CSV format that `neo4j-admin database import` reads."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import IO
from urllib.parse import quote

import polars as pl

from factmill.core.errors import FactmillError
from factmill.evaluation.fact_selection import NEW_ENTITY_COLUMNS, Batches
from factmill.exports.literals import add_tail_datatypes
from factmill.exports.tabular import encode_delimited_rows, encode_header

_RDF_NAMESPACE = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_XSD_NAMESPACE = "http://www.w3.org/2001/XMLSchema#"
_FACTMILL_NAMESPACE = "urn:factmill:"
_LABEL_PREDICATE = "<http://www.w3.org/2000/01/rdf-schema#label>"
_TYPE_PREDICATE = f"<{_RDF_NAMESPACE}type>"
_NEW_ENTITY_CLASS = "NewEntity"
_ABSOLUTE_IRI = re.compile(r"[A-Za-z][\w+.-]*://|urn:")
_INVALID_IRI_CHARACTER = re.compile(r'[\x00-\x20\x7f-\xa0<>"{}|^`\\\s]')
_PERCENT_ENCODED_PATTERN = r"[^A-Za-z0-9_.~/-]"
_LITERAL_ESCAPES = {
    chr(code_point): f"\\u{code_point:04X}"
    for code_point in (*range(32), *range(127, 160), 0x2028, 0x2029)
} | {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\r": "\\r"}
_NEO4J_PROPERTY_TYPES = {
    "confidence": ":double",
    "in_kb": ":boolean",
    **dict.fromkeys(["page", "sentence", "tail_text", "found_by"], ""),
    **dict.fromkeys(NEW_ENTITY_COLUMNS, ":boolean"),
}
_IS_TEXT_TAIL = pl.col("tail_is_text") & ~pl.col("tail_is_new")

# Columns of subjects, predicates and objects. A string is the same term in every row.
_TripleColumns = tuple[pl.Series, pl.Series | str, pl.Series | str]


@dataclass(frozen=True)
class RdfOptions:
    entity_iri: str = f"{_FACTMILL_NAMESPACE}entity:"
    relation_iri: str = f"{_FACTMILL_NAMESPACE}relation:"
    reify: bool = False
    numeric_relations: Collection[str] = ()
    """The relations whose four-digit tails are integers and not years."""

    def __post_init__(self) -> None:
        prefixes = {"--entity-iri": self.entity_iri, "--relation-iri": self.relation_iri}
        for option, prefix in prefixes.items():
            if not _ABSOLUTE_IRI.match(prefix) or _INVALID_IRI_CHARACTER.search(prefix):
                raise FactmillError(
                    f"{option} {prefix}: expected an absolute IRI prefix, such as "
                    "https://example.org/id/"
                )


def encode_ntriples(batches: Batches, options: RdfOptions) -> Iterator[bytes]:
    """Yield a triple for each fact, and one `rdfs:label` triple for each entity.

    A new entity also has the type `urn:factmill:NewEntity`. A date or a number is a typed literal,
    and any other tail that is no entity is a plain literal.
    """
    node_filter, fact_count = _NodeDeduplicator(), 0
    new_entity_class = f"<{_FACTMILL_NAMESPACE}{_NEW_ENTITY_CLASS}>"
    for batch in batches:
        rows = add_tail_datatypes(pl.DataFrame(batch), options.numeric_relations)
        rows = rows.with_columns(is_literal=_IS_TEXT_TAIL | pl.col("is_value"))
        heads = _format_iris(rows["head"], options.entity_iri)
        relations = _format_iris(rows["relation"], options.relation_iri)
        datatype_suffixes = (f"^^<{_XSD_NAMESPACE}" + rows["datatype"] + ">").fill_null("")
        tail_literals = _format_literals(rows["lexical_form"]) + datatype_suffixes
        tail_iris = _format_iris(rows["tail"], options.entity_iri)
        tails = tail_literals.zip_with(rows["is_literal"], tail_iris)
        nodes = _list_nodes(rows, pl.col("is_literal"))
        entities = node_filter.select_unseen_nodes(nodes.filter(~pl.col("is_text")))
        entity_iris = _format_iris(entities["id"], options.entity_iri)
        triples: list[_TripleColumns] = [
            (heads, relations, tails),
            (entity_iris, _LABEL_PREDICATE, _format_literals(entities["name"])),
            (entity_iris.filter(entities["is_new"]), _TYPE_PREDICATE, new_entity_class),
        ]
        if options.reify:
            triples += _reify_facts(rows, (heads, relations, tails), fact_count + 1)
        fact_count += len(rows)
        for subjects, predicates, objects in triples:
            lines = subjects + " " + predicates + " " + objects + " .\n"
            yield lines.str.join().item().encode()


def _reify_facts(
    rows: pl.DataFrame, fact_triples: _TripleColumns, first_number: int
) -> list[_TripleColumns]:
    """Describe each fact as an `rdf:Statement` blank node with its confidence and evidence."""
    numbers = pl.int_range(first_number, first_number + len(rows), eager=True)
    statements = "_:fact" + numbers.cast(str)
    heads, relations, tails = fact_triples
    confidences = '"' + rows["confidence"].cast(str) + f'"^^<{_XSD_NAMESPACE}double>'
    objects_by_predicate: dict[str, pl.Series | str] = {
        f"{_RDF_NAMESPACE}type": f"<{_RDF_NAMESPACE}Statement>",
        f"{_RDF_NAMESPACE}subject": heads,
        f"{_RDF_NAMESPACE}predicate": relations,
        f"{_RDF_NAMESPACE}object": tails,
        f"{_FACTMILL_NAMESPACE}confidence": confidences,
        f"{_FACTMILL_NAMESPACE}page": _format_literals(rows["page"]),
        f"{_FACTMILL_NAMESPACE}sentence": _format_literals(rows["sentence"]),
    }
    return [
        (statements, f"<{predicate}>", objects)
        for predicate, objects in objects_by_predicate.items()
    ]


def _format_iris(ids: pl.Series, prefix: str) -> pl.Series:
    """Return each id as an IRI term. An id that is an absolute IRI gets no `prefix`."""

    def escape_id(identifier: str) -> str:
        if _ABSOLUTE_IRI.match(identifier):
            return _INVALID_IRI_CHARACTER.sub(lambda match: quote(match[0]), identifier)
        return prefix + quote(identifier)

    ids_to_escape = ids.filter(ids.str.contains(_PERCENT_ENCODED_PATTERN)).unique()
    iris = (prefix + ids).replace(prefix + ids_to_escape, list(map(escape_id, ids_to_escape)))
    return "<" + iris + ">"


def _format_literals(texts: pl.Series) -> pl.Series:
    return '"' + texts.str.replace_many(_LITERAL_ESCAPES) + '"'


def _list_nodes(rows: pl.DataFrame, is_text_tail: pl.Expr) -> pl.DataFrame:
    """Return the `id`, `name`, `is_text` and `is_new` of every head, and then of every tail."""
    heads = rows.select(id="head", name="head_name", is_text=False, is_new=~pl.col("head_in_kb"))
    tails = rows.select(id="tail", name="tail_name", is_text=is_text_tail, is_new="tail_is_new")
    return pl.concat([heads, tails])


class _NodeDeduplicator:
    """Filters a stream of node batches down to the first occurrence of each id."""

    def __init__(self) -> None:
        self._seen_ids: set[str] = set()

    def select_unseen_nodes(self, nodes: pl.DataFrame) -> pl.DataFrame:
        unique_nodes = nodes.unique("id", keep="first", maintain_order=True)
        node_ids = unique_nodes["id"].to_list()
        is_unseen = [node_id not in self._seen_ids for node_id in node_ids]
        self._seen_ids.update(node_ids)
        return unique_nodes.filter(pl.Series(is_unseen, dtype=pl.Boolean))


def write_neo4j(batches: Batches, node_file: IO[bytes], relationship_file: IO[bytes]) -> None:
    """Write the importer's two CSV files. Formulas are not escaped: no spreadsheet reads these."""
    node_file.write(encode_header(["id:ID", "name", ":LABEL"]))
    property_columns = [name + type_suffix for name, type_suffix in _NEO4J_PROPERTY_TYPES.items()]
    relationship_file.write(encode_header([":START_ID", ":TYPE", ":END_ID", *property_columns]))
    node_filter = _NodeDeduplicator()
    node_labels = (
        pl.when("is_text")
        .then(pl.lit("Text"))
        .when("is_new")
        .then(pl.lit(f"Entity;{_NEW_ENTITY_CLASS}"))
        .otherwise(pl.lit("Entity"))
    )
    for rows in map(pl.DataFrame, batches):
        nodes = node_filter.select_unseen_nodes(_list_nodes(rows, _IS_TEXT_TAIL))
        node_file.write(encode_delimited_rows(nodes.select("id", "name", node_labels)))
        relationships = rows.select("head", "relation", "tail", *_NEO4J_PROPERTY_TYPES)
        relationship_file.write(encode_delimited_rows(relationships))
