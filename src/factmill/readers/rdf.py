"""Convert RDF triples to statements: names, aliases, types, and triples with a KB relation."""

import functools
import re
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from factmill.core.ragged_arrays import Array
from factmill.readers import wikidata_rdf
from factmill.readers.rdf_terms import convert_to_mask, parse_literals, parse_node_ids
from factmill.readers.read_statistics import ReadStatistics
from factmill.readers.statements import REPEATED_NAMES_LABEL, SCHEMA, StatementKind

# Sentinels that extend `StatementKind`: an ignored predicate, and one that points from a type to
# an entity.
_IGNORED_KIND = -1
_INVERSE_TYPE_KIND = -2
# The keys are relation ids with no URL scheme.
_KINDS_BY_PREDICATE = {
    "type.object.name": StatementKind.NAME,
    "www.w3.org/2000/01/rdf-schema#label": StatementKind.NAME,
    "www.w3.org/2004/02/skos/core#prefLabel": StatementKind.NAME,
    "schema.org/name": StatementKind.NAME,
    "xmlns.com/foaf/0.1/name": StatementKind.NAME,
    "common.topic.alias": StatementKind.ALIAS,
    "www.w3.org/2004/02/skos/core#altLabel": StatementKind.ALIAS,
    "schema.org/alternateName": StatementKind.ALIAS,
    "xmlns.com/foaf/0.1/nick": StatementKind.ALIAS,
    "dbpedia.org/property/name": StatementKind.ALIAS,
    "type.object.type": StatementKind.TYPE,
    "www.w3.org/1999/02/22-rdf-syntax-ns#type": StatementKind.TYPE,
    "type.type.instance": _INVERSE_TYPE_KIND,
}
# Predicates for keys, web pages, images, provenance, descriptions and the KB's schema.
_METADATA_PREDICATE = re.compile(
    r"(?:type|common|freebase|kg|dataworld|pipeline)\.|http://rdf\.(?:freebase|basekb)\.com/"
    r"|.*(?:/owl#|/rdf-schema#(?:domain|range|comment|seeAlso)|/wikiPage|/abstract$|/description$"
    r"|/prov#wasDerivedFrom$|/foaf/0\.1/(?:depiction|img|page|homepage|\w*[pP]rimaryTopic\w*)$"
    r"|/thumbnail$|schema\.org/(?:image|url|sameAs)$)"
)
_TOPIC_TYPE = "common.topic"
_GENERIC_TYPE_PATTERN = r"^(?:base|user|freebase|type|common)\.|#Thing$"
# Freebase machine ids and blank nodes, either of which may be a compound value.
_OPAQUE_NODE_PATTERN = r"^(?:[mg]\.|_:)"
_DROPPED_STATEMENTS_LABEL = "statements that are metadata or are not in `language`"
_MAX_DEFERRED_TERMS = 300_000


def convert_triples(
    term_batches: Iterable[pa.Array], language: str, statistics: ReadStatistics
) -> Iterator[pa.RecordBatch]:
    """Yield the statements of arrays that hold a subject, predicate and object for each triple."""
    is_wikidata = False
    for terms in _align_batches_to_subjects(term_batches):
        triples = terms[0::3], terms[1::3], terms[2::3]
        is_wikidata = is_wikidata or wikidata_rdf.has_wikidata_subject(triples[0])
        if is_wikidata:
            triples = wikidata_rdf.simplify_triples(triples, language, statistics)
        subjects, predicates, objects = triples
        predicates = predicates.dictionary_encode()
        distinct_relations = parse_node_ids(predicates.dictionary)
        distinct_kinds = list(map(_classify_predicate, distinct_relations.to_pylist()))
        kinds = np.array(distinct_kinds, np.int32)[predicates.indices.to_numpy()]

        row_indices = np.flatnonzero(kinds != _IGNORED_KIND)
        statements = _build_statements(
            parse_node_ids(subjects.take(row_indices)),
            distinct_relations.take(predicates.indices.take(row_indices)),
            objects.take(row_indices),
            kinds[row_indices],
            language,
        )
        statistics.dropped[_DROPPED_STATEMENTS_LABEL] += len(subjects) - len(statements)
        yield _drop_repeated_names(statements, statistics)


def _align_batches_to_subjects(term_batches: Iterable[pa.Array]) -> Iterator[pa.Array]:
    """Move the batch boundaries so that consecutive triples of one subject are in one batch."""
    deferred_terms = pa.array([], pa.string())
    for batch in filter(len, term_batches):
        terms = pa.concat_arrays([deferred_terms, batch])
        has_other_subject = convert_to_mask(pc.not_equal(terms, terms[-3]))[0::3]
        end = 3 * (int(np.flatnonzero(has_other_subject).max(initial=-1)) + 1)
        if len(terms) - end > _MAX_DEFERRED_TERMS:
            end = len(terms)
        deferred_terms = terms[end:]
        if end:
            yield terms[:end]
    if len(deferred_terms):
        yield deferred_terms


@functools.lru_cache(50_000)
def _classify_predicate(predicate: str) -> int:
    """Return the `StatementKind`, or a sentinel, for statements with this predicate."""
    default_kind = _IGNORED_KIND if _METADATA_PREDICATE.match(predicate) else StatementKind.ENTITY
    return _KINDS_BY_PREDICATE.get(predicate.rpartition("://")[2], default_kind)


def _build_statements(
    heads: pa.Array, relations: pa.Array, objects: pa.Array, kinds: Array, language: str
) -> pa.RecordBatch:
    """Convert triples to statements. `kinds` is refined in place according to the objects."""
    is_literal = convert_to_mask(pc.starts_with(objects, '"'))
    literal_values, is_valid_literal = parse_literals(objects.filter(is_literal), language)
    node_ids = parse_node_ids(pc.if_else(is_literal, "", objects))
    tails = pc.replace_with_mask(node_ids, pa.array(is_literal), literal_values)
    has_valid_tail = np.ones(len(kinds), bool)
    has_valid_tail[is_literal] = is_valid_literal

    is_triple = kinds == StatementKind.ENTITY
    is_name = (kinds == StatementKind.NAME) | (kinds == StatementKind.ALIAS)
    if (is_inverse := kinds == _INVERSE_TYPE_KIND).any():
        heads, tails = pc.if_else(is_inverse, tails, heads), pc.if_else(is_inverse, heads, tails)
        kinds[is_inverse] = StatementKind.TYPE
    may_be_compound = convert_to_mask(pc.match_substring_regex(tails, _OPAQUE_NODE_PATTERN))
    kinds[is_triple & may_be_compound] = StatementKind.NODE
    kinds[is_triple & is_literal] = StatementKind.VALUE

    # A name in another language, or the type that all entities have, shows only that the head is
    # an entity.
    is_invalid_name = is_name & ~(has_valid_tail & is_literal)
    is_topic_type = (kinds == StatementKind.TYPE) & convert_to_mask(pc.equal(tails, _TOPIC_TYPE))
    kinds[is_invalid_name | is_topic_type] = StatementKind.TOPIC
    is_generic_type = kinds == StatementKind.TYPE
    types = tails.filter(is_generic_type)
    is_generic_type[is_generic_type.copy()] = pc.match_substring_regex(types, _GENERIC_TYPE_PATTERN)

    # A name in `language` takes precedence over a multilingual one.
    is_primary_name = kinds == StatementKind.NAME
    is_multilingual = is_primary_name & convert_to_mask(pc.ends_with(objects, '"@mul'))
    if is_multilingual.any():
        named_heads = heads.filter(is_primary_name & ~is_multilingual)
        kinds[is_multilingual & convert_to_mask(pc.is_in(heads, named_heads))] = StatementKind.ALIAS

    kind_names = pa.array([kind.name.lower() for kind in StatementKind]).take(kinds)
    columns = [
        heads,
        pc.if_else(is_triple, relations, kind_names),
        pc.if_else(kinds == StatementKind.TOPIC, "", tails),
        kinds,
    ]
    statements = pa.record_batch(columns, schema=SCHEMA)
    return statements.filter((has_valid_tail | is_name) & ~is_generic_type)


def _drop_repeated_names(statements: pa.RecordBatch, statistics: ReadStatistics) -> pa.RecordBatch:
    """Drop each value that equals a name or alias of its head, unless it is a number or a date."""

    def build_keys(mask: Array) -> pa.Array:
        heads, tails = statements["head"].filter(mask), statements["tail"].filter(mask)
        return pc.binary_join_element_wise(heads, pc.utf8_lower(tails), " ")

    kinds = statements["kind"].to_numpy()
    is_name = (kinds == StatementKind.NAME) | (kinds == StatementKind.ALIAS)
    is_value = kinds == StatementKind.VALUE
    if not (is_name.any() and is_value.any()):
        return statements
    is_repeated = np.zeros(len(kinds), bool)
    is_repeated[is_value] = pc.is_in(build_keys(is_value), build_keys(is_name))
    repeated_tails = statements["tail"].filter(is_repeated)
    is_repeated[is_repeated.copy()] = pc.match_substring_regex(repeated_tails, r"[^-.\d]")
    statistics.dropped[REPEATED_NAMES_LABEL] += int(is_repeated.sum())
    return statements.filter(~is_repeated) if is_repeated.any() else statements
