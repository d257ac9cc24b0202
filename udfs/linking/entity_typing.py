"""Infers the type and the gender of each cluster from the evidence of its mentions."""

import re
from dataclasses import dataclass

import numpy as np

from factmill.core.entity_types import EntityType
from factmill.core.ragged_arrays import Array
from factmill.udfs.linking import mentions as flags
from factmill.udfs.linking.entity_types import classify_description
from factmill.udfs.linking.mentions import Mentions
from factmill.udfs.linking.name_parsing import FEMALE, MALE, NameTable

# Sources of a type, from the weakest. Those from _PREDICATE on are taken as certain.
_CONTEXT, _SHORT_NAME, _FULL_NAME, _CORPORATE_VERB, _PREDICATE, _HONORIFIC, _KB = range(1, 8)

# What follows a subject, where that reveals its type.
_PREDICATE_PATTERN = re.compile(
    r"(?P<person>,? \(?(?:born|née)\b| (?:was born|died|married|graduated|studied)\b"
    r"| \([^()\n]*[a-z] [^()\n]*\d{4} ?[-–][^()\n]*\d{4}\),? (?:known|was an?) (?!war|battle))"
    r"|(?: \([^()\n]*\))? (?:is|was) (?:"
    r"(?:an?|the) (?P<description>[^,.;()\n]{1,80}?)"
    r"(?=[,.;]| (?:[a-z]+ed|who|that|which|in|of|by|from|on|with|and|for)\b)"
    r"|(?P<organization>founded|established|headquartered|acquired|incorporated|owned)"
    r"|(?P<miscellaneous>released|directed|published|filmed)|(?P<location>located|situated))"
)


@dataclass
class ClusterTraits:
    types: Array
    is_type_certain: Array
    genders: Array


class TypeEvidence:
    """The type and the gender that each mention suggests, with the strength of each."""

    def __init__(
        self, text: str, mentions: Mentions, names: NameTable, name: Array, kb_types: Array
    ) -> None:
        """`name` is each mention's row of `names`."""
        is_full_name, noun_types = names.word_counts[name] > 1, names.noun_types[name]
        is_person = (names.has_given_name[name] & is_full_name) | names.has_initials[name]
        is_person &= ~mentions.has_flag(flags.AFTER_ARTICLE | flags.AFTER_LOCATIVE)
        is_person &= (noun_types == 0) | (mentions.ner_types == EntityType.PERSON)
        name_types = np.select(
            [is_person, noun_types > 0], [EntityType.PERSON, noun_types], mentions.ner_types
        )
        stated_types = _find_stated_types(text, mentions, kb_types, name_types)
        has_honorific = mentions.has_flag(flags.AFTER_HONORIFIC) & names.is_personal[name]
        sources = [
            (kb_types > 0, kb_types, _KB),
            (has_honorific, EntityType.PERSON, _HONORIFIC),
            (stated_types > 0, stated_types, _PREDICATE),
            (
                mentions.has_flag(flags.AFTER_CORPORATE_VERB),
                EntityType.ORGANIZATION,
                _CORPORATE_VERB,
            ),
            (name_types > 0, name_types, np.where(is_full_name, _FULL_NAME, _SHORT_NAME)),
            (mentions.has_flag(flags.AFTER_LOCATIVE), EntityType.LOCATION, _CONTEXT),
        ]
        conditions, types, strengths = zip(*sources, strict=True)
        self._types, self._strengths = (
            np.select(conditions, types),
            np.select(conditions, strengths),
        )
        title_genders = MALE * mentions.has_flag(
            flags.AFTER_MALE_TITLE
        ) + FEMALE * mentions.has_flag(flags.AFTER_FEMALE_TITLE)
        # A single word that is a subject, or follows an honorific, is more often a surname.
        is_given = is_full_name | ~mentions.has_flag(flags.AFTER_HONORIFIC | flags.IS_SUBJECT)
        self.title_genders = title_genders
        self._genders = np.where(title_genders, title_genders, names.genders[name] * is_given)
        self._gender_strengths = (self._genders > 0) * (1 + is_full_name + 2 * (title_genders > 0))

    def infer_traits(self, clusters: Array) -> ClusterTraits:
        """Return the traits of each cluster. Clusters are numbered like the mentions."""
        strongest = _find_strongest_mentions(clusters, self._strengths)
        genders = self._genders[_find_strongest_mentions(clusters, self._gender_strengths)]
        return ClusterTraits(
            self._types[strongest], self._strengths[strongest] >= _PREDICATE, genders
        )


def _find_strongest_mentions(clusters: Array, strengths: Array) -> Array:
    """Return, for each cluster, the first of its mentions with the greatest strength."""
    count = len(clusters)
    scores = np.zeros(count, dtype=np.int64)
    np.maximum.at(
        scores, clusters, (strengths.astype(np.int64) << 32) + (count - 1 - np.arange(count))
    )
    return count - 1 - (scores & 0xFFFFFFFF)


def _find_stated_types(text: str, mentions: Mentions, kb_types: Array, name_types: Array) -> Array:
    """Return the type that a qualifier or a predicate gives each mention that the KB does not."""
    types = np.zeros(len(mentions), dtype=np.int64)
    titles = np.flatnonzero(mentions.has_flag(flags.IS_TITLE | flags.IS_LINK) & (kb_types == 0))
    types[titles] = [classify_description(q) for q in mentions.qualifiers.take(titles).to_pylist()]
    subjects = np.flatnonzero(
        mentions.has_flag(flags.IS_SUBJECT) & ~mentions.has_flag(flags.IS_ANAPHOR) & (kb_types == 0)
    )
    for index, end in zip(subjects.tolist(), mentions.ends[subjects].tolist(), strict=True):
        if match := _PREDICATE_PATTERN.match(text, end):
            kind = match.lastgroup or ""
            types[index] = (
                classify_description(match[kind])
                if kind == "description"
                else EntityType[kind.upper()]
            )
    # Towns are founded too.
    is_town = (types == EntityType.ORGANIZATION) & (name_types == EntityType.LOCATION)
    return np.where(is_town | (types >= EntityType.DATE), 0, types)
