"""Resolve a page title to KB entities, using its qualifier: "Mercury (planet)"."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from factmill.core.name_normalization import (
    get_title_keys,
    normalize_singular_name,
    split_qualifiers,
)
from factmill.udfs.linking.entity_types import classify_description

# Categories that `EntityType` does not distinguish. Only nouns of one group describe one entity.
_CATEGORY_NOUNS = [
    "planet moon star asteroid comet constellation galaxy",
    "deity god goddess mythology",
    "substance element metal mineral chemical compound drug medication medicine protein hormone",
    "disease disorder condition syndrome symptom infection",
    "organism species genus plant tree fruit animal bird fish insect",
    "vehicle ship car automobile aircraft rocket spacecraft",
    "software language",
]
_CATEGORY_BY_NOUN = {
    noun: keys[0]
    for keys in (normalize_singular_name(nouns).split() for nouns in _CATEGORY_NOUNS)
    for noun in keys
}
_GENERIC_TYPES = frozenset("concept entity item misc object other product thing".split())
_FUNCTION_WORDS = frozenset("a an and by for from in of on or the to with".split())
_COMPLEMENT = re.compile(r" (?:by|for|from|in|of|on|with) .*")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")


@dataclass
class TitleResolver:
    """Finds the entities that a title names. Its indexes are built at the first qualified title."""

    entities: pa.Table
    entities_by_key: Mapping[str, list[str]]
    tail_keys_by_head: Mapping[str, Collection[str]]

    def find_entities(self, title: str) -> list[str]:
        """Return the ids of the entities that `title` names, best match first.

        A name or alias that includes the qualifier takes precedence. Otherwise the qualifier
        selects the entities that it describes, or failing that, those that it does not contradict.
        """
        full_key, base_key = get_title_keys(title)
        exact_matches = self.entities_by_key.get(full_key, [])
        if exact_matches or full_key == base_key:
            return exact_matches
        qualifiers = [normalize_singular_name(text) for text in split_qualifiers(title)[1]]
        qualifier_words = set(" ".join(qualifiers).split()) - {*base_key.split(), *_FUNCTION_WORDS}
        base_matches = self.entities_by_key.get(base_key, [])
        candidates = dict.fromkeys(base_matches + self._qualified_entities.get(base_key, []))
        overlaps = {
            entity: len(qualifier_words & self._get_descriptive_words(entity))
            for entity in candidates
        }
        if max_overlap := max(overlaps.values(), default=0):
            return [entity for entity in candidates if overlaps[entity] == max_overlap]

        # "(oral route)" names no category, so it contradicts no entity.
        categories = self._get_categories(qualifiers)
        entity_categories = {
            entity: self._get_categories(self._get_descriptions(entity)) for entity in candidates
        }
        compatible_matches = [
            entity for entity in base_matches if not (categories and entity_categories[entity])
        ]
        return (
            [entity for entity in candidates if categories & entity_categories[entity]]
            or [entity for entity in compatible_matches if self._has_tail(entity, qualifiers)]
            or compatible_matches
        )

    def _has_tail(self, entity: str, keys: list[str]) -> bool:
        return any(key in self.tail_keys_by_head.get(entity, ()) for key in keys)

    def _get_categories(self, descriptions: list[str]) -> set[str]:
        """Return the categories that the head nouns of `descriptions` denote."""
        categories = set()
        for noun in set(map(_get_head_noun, descriptions)) - _GENERIC_TYPES:
            if noun in _CATEGORY_BY_NOUN:
                categories.add(_CATEGORY_BY_NOUN[noun])
            elif entity_type := classify_description(noun):
                categories.add(entity_type.name)
            elif noun in self._type_nouns:
                categories.add(noun)
        return categories

    def _get_descriptions(self, entity: str) -> list[str]:
        """Return the keys of the types of `entity` and of the qualifiers in its names."""
        qualifiers = [
            normalize_singular_name(qualifier)
            for name in self._get_names(entity)
            for qualifier in split_qualifiers(name)[1]
        ]
        types = self.entities["types"][self._row_indices[entity]].as_py() or []
        return qualifiers + [self._keys_by_type[entity_type] for entity_type in types]

    def _get_descriptive_words(self, entity: str) -> set[str]:
        """Return the words in the names, aliases and types of `entity`."""
        name_keys = map(normalize_singular_name, self._get_names(entity))
        return set(" ".join([*name_keys, *self._get_descriptions(entity)]).split())

    def _get_names(self, entity: str) -> list[str]:
        row_index = self._row_indices[entity]
        name, aliases = (self.entities[column][row_index].as_py() for column in ("name", "aliases"))
        return [name, *aliases]

    @cached_property
    def _row_indices(self) -> dict[str, int]:
        return {entity: index for index, entity in enumerate(self.entities["id"].to_pylist())}

    @cached_property
    def _qualified_entities(self) -> dict[str, list[str]]:
        """The entities whose name has a qualifier, by the key of the name without it."""
        entities_by_key = defaultdict(list)
        columns = self.entities.select(["id", "name"]).to_pydict().values()
        for entity, name in sorted(row for row in zip(*columns, strict=True) if "(" in row[1]):
            entities_by_key[get_title_keys(name)[1]].append(entity)
        return dict(entities_by_key)

    @cached_property
    def _keys_by_type(self) -> dict[str, str]:
        """The key of each type's name. A type may be an entity's id, or in camel case."""
        keys_by_type = {}
        for entity_type in self.entities["types"].combine_chunks().flatten().unique().to_pylist():
            is_entity = entity_type in self._row_indices
            name = self._get_names(entity_type)[0] if is_entity else entity_type
            keys_by_type[entity_type] = normalize_singular_name(_CAMEL_CASE_BOUNDARY.sub(" ", name))
        return keys_by_type

    @cached_property
    def _type_nouns(self) -> set[str]:
        """The head nouns of the KB's types, without opaque ids such as Q12140."""
        return set(filter(str.isalpha, map(_get_head_noun, self._keys_by_type.values())))


def _get_head_noun(description: str) -> str:
    """Return the last word of `description` before any preposition: "city" in "city in ohio"."""
    return _COMPLEMENT.sub("", description).rpartition(" ")[2]
