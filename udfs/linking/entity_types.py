"""The mapping of KB types, NER labels and common nouns onto coarse entity types."""

import functools
import re

from factmill.core.entity_types import EntityType
from factmill.udfs.text import english


def _map_words(entity_type: EntityType, words: str | frozenset[str]) -> dict[str, EntityType]:
    return dict.fromkeys(words.split() if isinstance(words, str) else words, entity_type)


# The labels of OntoNotes, WikiNER and KLUE, on which spaCy's pipelines are trained.
NER_LABEL_TYPES = (
    _map_words(EntityType.PERSON, "PERSON PER PS")
    | _map_words(EntityType.ORGANIZATION, "ORG OG")
    | _map_words(EntityType.LOCATION, "GPE LOC FAC LC")
    | _map_words(EntityType.GROUP, "NORP LANGUAGE")
    | _map_words(EntityType.MISCELLANEOUS, "WORK_OF_ART EVENT PRODUCT LAW MISC")
    | _map_words(EntityType.DATE, "DATE TIME DT TI")
    | _map_words(EntityType.NUMBER, "CARDINAL ORDINAL QUANTITY MONEY PERCENT QT")
)
NAME_NOUN_TYPES = (
    _map_words(EntityType.ORGANIZATION, english.ORGANIZATION_NOUNS)
    | _map_words(EntityType.LOCATION, english.LOCATION_NOUNS)
    | _map_words(EntityType.MISCELLANEOUS, english.OTHER_NOUNS)
)
ANAPHOR_TYPES = (
    _map_words(EntityType.ORGANIZATION, english.ORGANIZATION_ANAPHORS)
    | _map_words(EntityType.LOCATION, english.LOCATION_ANAPHORS)
    | _map_words(EntityType.MISCELLANEOUS, english.WORK_ANAPHORS)
    | _map_words(EntityType.OTHER, english.OTHER_ANAPHORS)
)
# The q words are Wikidata's classes: human, business, city, country, film, album and year.
_TYPE_NOUN_TYPES = (
    NAME_NOUN_TYPES
    | ANAPHOR_TYPES
    | _map_words(EntityType.PERSON, "person people per human man woman q5")
    | _map_words(EntityType.PERSON, english.OCCUPATIONS)
    | _map_words(EntityType.ORGANIZATION, "org q4830453")
    | _map_words(EntityType.LOCATION, "loc location place gpe settlement capital q515 q6256")
    | _map_words(EntityType.MISCELLANEOUS, "misc work event product q11424 q482994")
    | _map_words(EntityType.DATE, "time date year q577 q3186692")
    | _map_words(EntityType.NUMBER, "num number")
)
_LAST_WORD = re.compile(r"[^\W_]+(?=\W*$)")
_COMPLEMENT = re.compile(r" (?:of|in|with|from|by) .*|,.*")


@functools.lru_cache(100_000)
def classify_description(description: str) -> EntityType:
    """Return the type that a KB type or a title's qualifier denotes, by its head noun."""
    noun = _LAST_WORD.search(_COMPLEMENT.sub("", description.lower()))
    return _TYPE_NOUN_TYPES.get(noun[0], EntityType.UNKNOWN) if noun else EntityType.UNKNOWN
