"""Read the Wikidata JSON dump, which has one entity per line."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from factmill.core.values import format_date, format_quantity
from factmill.readers.files import File
from factmill.readers.json_records import read_json_records
from factmill.readers.read_statistics import ReadStatistics
from factmill.readers.statements import (
    MAX_VALUE_CHARACTERS,
    REPEATED_NAMES_LABEL,
    Statement,
    StatementKind,
    build_attribute,
)

INSTANCE_OF_PROPERTY = "P31"
UNSUPPORTED_VALUES_LABEL = "unsupported values, such as external ids and images"
# Strings that are the titles of categories, galleries and templates on Wikimedia Commons.
_COMMONS_PROPERTIES = {"P373", "P935", "P1472", "P1612"}
_YEAR_PRECISION, _DAY_PRECISION = 9, 11
_TIMESTAMP = re.compile(r"([-+]0*\d{1,4})-(\d\d)-(\d\d)T")
# Old dumps have `entity-type` and `numeric-id` fields instead of `id`.
_ID_PREFIXES = {"item": "Q", "property": "P"}
_TEXT_VALUE_TYPES = "string", "monolingualtext"
_NON_TEXT_DATATYPES = {"external-id", "commonsMedia", "url", "geo-shape", "tabular-data", "math"}


class _DataValue(msgspec.Struct, gc=False):
    type: str
    value: Any


class _Snak(msgspec.Struct, gc=False):
    datavalue: _DataValue | None = None
    datatype: str = ""


class _Claim(msgspec.Struct, gc=False):
    mainsnak: _Snak
    rank: str = "normal"


class _Term(msgspec.Struct):
    value: str = ""
    title: str = ""


def _create_terms_type(value_type: Any, *keys: str) -> Any:
    """Return a type that decodes only the given `keys` of a JSON object, in that order."""
    keys_by_field = {f"choice{index}": key for index, key in enumerate(dict.fromkeys(keys))}
    fields = [(field_name, value_type | None, None) for field_name in keys_by_field]
    struct_type = msgspec.defstruct("Terms", fields, rename=keys_by_field)
    return struct_type | list[None] | None  # PHP serializes an empty mapping as [].


def _create_entity_type(language: str) -> Any:
    """Return an entity struct type with fields for `language`, so decoding skips all others."""
    base_language = language.partition("-")[0]
    # "mul" is the code for labels that are common to multiple languages.
    languages = language, base_language, "mul"
    fields: list[Any] = [
        ("id", str),
        ("labels", _create_terms_type(_Term, *languages), None),
        ("aliases", _create_terms_type(list[_Term], *languages), None),
        ("sitelinks", _create_terms_type(_Term, f"{base_language}wiki"), None),
        ("claims", dict[str, list[_Claim]] | list[None] | None, None),
    ]
    return msgspec.defstruct("Entity", fields, gc=False)


def read_wikidata(file: File, language: str, statistics: ReadStatistics) -> Iterator[Statement]:
    """Yield the statements of each valid entity. A rejected entity yields no statements."""
    decoder = msgspec.json.Decoder(_create_entity_type(language))
    for line_number, record in read_json_records(file):
        statistics.records += 1
        try:
            yield from list(_extract_statements(decoder.decode(record), language, statistics))
        except (ValueError, RecursionError) as error:
            statistics.reject_record(file, line_number, error)
        except (KeyError, TypeError, AttributeError, ArithmeticError) as error:
            reason = f"a `datavalue` has a missing or invalid field: {error}"
            statistics.reject_record(file, line_number, reason)


def _list_terms(terms: Any) -> list[Any]:
    """Return the non-empty fields of a terms struct, in order of language preference."""
    return [term for term in msgspec.structs.astuple(terms) if term] if terms else []


def _extract_statements(
    entity: Any, language: str, statistics: ReadStatistics
) -> Iterator[Statement]:
    """Yield the name, aliases, types and triples of a decoded entity."""
    names = [label.value for label in _list_terms(entity.labels)]
    names += [sitelink.title for sitelink in _list_terms(entity.sitelinks)]
    names += [alias.value for aliases in _list_terms(entity.aliases) for alias in aliases]
    names = list(filter(None, names))
    if not names:
        statistics.dropped["entities with no name in `language`"] += 1
    for index, name in enumerate(dict.fromkeys(names)):
        yield build_attribute(entity.id, StatementKind.ALIAS if index else StatementKind.NAME, name)
    folded_names = {name.lower() for name in names}
    for relation, claims in (entity.claims or {}).items():
        for claim in claims:
            snak = claim.mainsnak
            if claim.rank == "deprecated":
                statistics.dropped["deprecated statements"] += 1
            elif not snak.datavalue:
                statistics.dropped["statements with no value or an unknown value"] += 1
            elif snak.datavalue.type == "wikibase-entityid":
                tail = _get_entity_id(snak.datavalue.value)
                yield entity.id, relation, tail, StatementKind.ENTITY
                if relation == INSTANCE_OF_PROPERTY:
                    yield build_attribute(entity.id, StatementKind.TYPE, tail)
            elif (
                snak.datatype in _NON_TEXT_DATATYPES
                or relation in _COMMONS_PROPERTIES
                or not (literal := _format_literal(snak.datavalue, language))
            ):
                statistics.dropped[UNSUPPORTED_VALUES_LABEL] += 1
            elif snak.datavalue.type in _TEXT_VALUE_TYPES and literal.lower() in folded_names:
                statistics.dropped[REPEATED_NAMES_LABEL] += 1
            else:
                yield entity.id, relation, literal, StatementKind.VALUE


def _get_entity_id(value: Any) -> str:
    """Return the id in a `wikibase-entityid` value."""
    if "id" in value:
        return str(value["id"])
    return _ID_PREFIXES[value["entity-type"]] + str(value["numeric-id"])


def _format_literal(data_value: _DataValue, language: str) -> str | None:
    """Return a date, quantity or short string as text, or None for any other value."""
    value = data_value.value
    if data_value.type == "time":
        timestamp = _TIMESTAMP.match(value["time"])
        if not timestamp or value["precision"] < _YEAR_PRECISION:
            return None
        component_count = min(int(value["precision"]), _DAY_PRECISION) - _YEAR_PRECISION + 1
        year, *month_and_day = map(int, timestamp.groups()[:component_count])
        # The JSON dump has no year 0, so its -0044 is 44 BC, which is -0043 in ISO 8601.
        return format_date(year + 1 if year < 0 else year, *month_and_day)
    if data_value.type == "quantity":
        return format_quantity(str(value["amount"]), value.get("unit", ""))
    if data_value.type == "monolingualtext":
        languages = language.partition("-")[0], "mul"
        value = value["text"] if value["language"].partition("-")[0] in languages else None
    return value if isinstance(value, str) and len(value) <= MAX_VALUE_CHARACTERS else None
