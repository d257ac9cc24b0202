"""Reduce the triples of Wikidata's RDF dumps to what its JSON dump gives for the same entities."""

import datetime
import re
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from factmill.core.ragged_arrays import Array
from factmill.core.values import format_date
from factmill.readers.rdf_terms import convert_to_mask, map_selected_values
from factmill.readers.read_statistics import ReadStatistics
from factmill.readers.wikidata import INSTANCE_OF_PROPERTY, UNSUPPORTED_VALUES_LABEL

_DIRECT_PROPERTY_NAMESPACE = "<http://www.wikidata.org/prop/direct/"
_ENTITY_PATTERN = r"^<http://www\.wikidata\.org/entity/[QPL]\d+>$"
# Statement, value and reference nodes, property definitions, and the pages of Wikimedia's sites.
_WIKIMEDIA_PATTERN = r"^<https?://(?:[\w.-]+\.(?:wik[a-z]+|mediawiki)\.org|wikiba\.se)/"
# The datatype of a property is not in its triples, so a plain literal could be an external id.
# These are the common properties of datatype `string` whose values occur in text, such as taxon
# name, chemical formula, postal code and pseudonym.
_STRING_PROPERTY_NUMBERS = [215, 225, 246, 249, 274, 281, 296, 304, 348, 393, 395, 433, 473, 474]
_STRING_PROPERTY_NUMBERS += [478, 528, 670, 742, 1618, 1814, 1824, 2093]
_STRING_PROPERTIES = [f"{_DIRECT_PROPERTY_NAMESPACE}P{n}>" for n in _STRING_PROPERTY_NUMBERS]
_TAGGED_OR_TYPED_PATTERN = r'"(?:@[\w-]+|\^\^<http://www\.w3\.org/2001/XMLSchema#\w+>)$'
_TIMESTAMP = re.compile(r'"(-?\d{4,})-(\d\d)-(\d\d)T')
_GREGORIAN_CALENDAR_START = 1582, 10, 15
_DAYS_IN_400_YEARS = 146_097
_DAYS_IN_4_YEARS = 1461

_RDF_TYPE = "<http://www.w3.org/1999/02/22-rdf-syntax-ns#type>"
_ALTERNATIVE_LABEL = "<http://www.w3.org/2004/02/skos/core#altLabel>"
_PREFERRED_LABELS = ["<http://www.w3.org/2004/02/skos/core#prefLabel>", "<http://schema.org/name>"]
_LABELS = ["<http://www.w3.org/2000/01/rdf-schema#label>", _ALTERNATIVE_LABEL, *_PREFERRED_LABELS]

Triples = tuple[pa.Array, pa.Array, pa.Array]
"""Subjects, predicates and objects, in N-Triples syntax."""


def has_wikidata_subject(subjects: pa.Array) -> bool:
    prefixes = "<http://www.wikidata.org/", "<https://www.wikidata.org/wiki/Special:EntityData/"
    return any(pc.starts_with(subjects, prefix).true_count for prefix in prefixes)


def simplify_triples(triples: Triples, language: str, statistics: ReadStatistics) -> Triples:
    """Drop Wikibase's metadata, add types and Wikipedia titles, and restore the original dates."""
    subjects, predicates, objects = triples
    is_claim = convert_to_mask(pc.starts_with(predicates, _DIRECT_PROPERTY_NAMESPACE))
    has_entity_subject = _match_pattern(subjects, _ENTITY_PATTERN)
    has_entity_object = _match_pattern(objects, _ENTITY_PATTERN)
    is_label = _match_terms(predicates, _LABELS)
    is_wikibase_triple = _match_pattern(subjects, _WIKIMEDIA_PATTERN) & (
        ~has_entity_subject
        | _match_pattern(predicates, _WIKIMEDIA_PATTERN + r"|^<http://schema\.org/")
        | _match_pattern(objects, _WIKIMEDIA_PATTERN) & _match_terms(predicates, [_RDF_TYPE])
    )
    is_metadata = is_wikibase_triple & ~(has_entity_subject & (is_claim | is_label))
    is_string = _match_terms(predicates, _STRING_PROPERTIES) & _match_pattern(objects, '^"')
    has_value = has_entity_object | is_string | _match_pattern(objects, _TAGGED_OR_TYPED_PATTERN)
    is_unsupported = is_claim & ~has_value & ~is_metadata
    statistics.dropped[UNSUPPORTED_VALUES_LABEL] += int(is_unsupported.sum())

    is_date = is_claim & convert_to_mask(pc.ends_with(objects, "#dateTime>"))
    objects = map_selected_values(objects, is_date, _restore_date)
    is_kept = ~is_metadata & ~is_unsupported
    instance_of = f"{_DIRECT_PROPERTY_NAMESPACE}{INSTANCE_OF_PROPERTY}>"
    is_type = is_kept & _match_terms(predicates, [instance_of])
    site = f"<https://{language.partition('-')[0]}.wikipedia.org/wiki/"
    is_sitelink = convert_to_mask(pc.starts_with(subjects, site)) & has_entity_object
    statistics.dropped["Wikibase metadata statements"] += int((is_metadata & ~is_sitelink).sum())

    titles = map_selected_values(subjects, is_sitelink, _format_title)
    subjects = pc.if_else(is_sitelink, objects, subjects)
    objects = pc.if_else(is_sitelink, titles, objects)
    predicates = pc.if_else(is_sitelink, _ALTERNATIVE_LABEL, predicates)
    # Each P31 triple is repeated, and the repetition becomes an rdf:type triple.
    indices = np.repeat(np.arange(len(subjects)), (is_kept | is_sitelink).astype(int) + is_type)
    is_repetition = np.diff(indices, prepend=-1) == 0
    predicates = pc.if_else(is_repetition, _RDF_TYPE, predicates.take(indices))
    return subjects.take(indices), predicates, objects.take(indices)


def _match_pattern(terms: pa.Array, pattern: str) -> Array:
    return convert_to_mask(pc.match_substring_regex(terms, pattern))


def _match_terms(terms: pa.Array, candidates: list[str]) -> Array:
    return convert_to_mask(pc.is_in(terms, pa.array(candidates)))


def _format_title(article_iri: str) -> str:
    """Return the title of a Wikipedia article as a literal."""
    title = unquote(article_iri[:-1].partition("/wiki/")[2]).replace("_", " ")
    return '"{}"'.format(title.replace("\\", "\\\\"))


def _restore_date(literal: str) -> str:
    """Return a date literal with the precision and calendar that its source most likely has.

    The RDF dumps pad a year to January 1 and a month to its first day, and convert the days of
    the Julian calendar to the Gregorian.
    """
    if not (timestamp := _TIMESTAMP.match(literal)):
        return literal
    year, month, day = map(int, timestamp.groups())
    is_julian = (year, month, day) < _GREGORIAN_CALENDAR_START
    if (month, day) == (1, 1):
        return f'"{format_date(year)}"'
    if is_julian and day == 1:
        return f'"{format_date(year, month)}"'
    if is_julian and 1 <= month <= 12:
        year, month, day = _convert_to_julian(year, month, day)
    return f'"{format_date(year, month, day)}"'


def _convert_to_julian(year: int, month: int, day: int) -> tuple[int, int, int]:
    """Convert a proleptic Gregorian date, with an astronomical year, to the Julian calendar."""
    # `datetime` has no year before 1, but both calendars are periodic.
    cycle_count, year_index = divmod(year - 1, 400)
    ordinal = datetime.date(year_index + 1, month, 1).toordinal() + day - 1
    # January 1 of year 1 is two days earlier in the Julian calendar.
    elapsed_days = ordinal - 1 + cycle_count * _DAYS_IN_400_YEARS + 2
    leap_cycle_count, day_index = divmod(elapsed_days, _DAYS_IN_4_YEARS)
    date = datetime.date.fromordinal(day_index + 1)
    return date.year + 4 * leap_cycle_count, date.month, date.day
