"""Links English pronouns, and phrases such as "the company", to an antecedent that agrees."""

import re

import numpy as np

from factmill.core.entity_types import EntityType
from factmill.core.ragged_arrays import Array
from factmill.udfs.linking import mentions as flags
from factmill.udfs.linking.entity_types import ANAPHOR_TYPES
from factmill.udfs.linking.entity_typing import ClusterTraits
from factmill.udfs.linking.mentions import Mentions
from factmill.udfs.linking.name_parsing import FEMALE, MALE

# How many earlier subjects, and how many earlier names, are considered as antecedents.
HISTORY_LENGTH = 12

_UNKNOWN, _PERSON, _ORGANIZATION = (
    int(EntityType[name]) for name in ("UNKNOWN", "PERSON", "ORGANIZATION")
)
_GENDERS = {"he": MALE, "him": MALE, "his": MALE, "she": FEMALE, "her": FEMALE}
# "It is said that" and "it was hard to" refer to nothing.
_EXPLETIVE = re.compile(r" (?:is|was|has been|seems|appears) (?:\w+ ){0,2}(?:that|to|whether)\b")


class AnaphorResolver:
    """Reads one batch in text order. A pronoun fixes the gender and the type of its antecedent."""

    def __init__(
        self,
        text: str,
        names: Mentions,
        clusters: Array,
        traits: ClusterTraits,
        can_be_person: Array,
    ) -> None:
        """`clusters` are those of `names`, and index `traits` and `can_be_person`."""
        self._text, self._names, self._clusters, self._traits = text, names, clusters, traits
        self._types, self._genders = traits.types.tolist(), traits.genders.tolist()
        self._can_be_person = can_be_person
        self._start_page(0)

    def _start_page(self, first_name: int) -> None:
        self._first_name, self._title = first_name, -1
        # Recent subjects, the latest first, and then the title.
        self._topics: list[int] = []
        self._subject_sentence = -2
        # The gender of a subject that the page has not named, and that later pronouns continue.
        self._unnamed_gender = 0

    def resolve_anaphors(self, anaphors: Mentions) -> Array:
        """Return the cluster of each of `anaphors`, or -1, and update the types of the traits."""
        names = self._names
        is_topic = names.has_flag(flags.IS_SUBJECT | flags.IS_TITLE) & (self._clusters >= 0)
        topics = np.flatnonzero(is_topic & np.isin(names.pages, anaphors.pages))
        topic_counts = np.searchsorted(names.starts[topics], anaphors.starts, side="right")
        topic_rows = list(
            zip(self._clusters[topics].tolist(), names.sentences[topics].tolist(), strict=True)
        )
        first_names = np.searchsorted(names.pages, anaphors.pages)
        first_topics = np.searchsorted(topics, first_names)
        name_counts = np.searchsorted(names.starts, anaphors.starts, side="right")
        columns = (
            anaphors.pages,
            anaphors.sentences,
            anaphors.ends,
            anaphors.flags,
            first_names,
            name_counts,
            first_topics,
            topic_counts,
        )
        rows = zip(
            anaphors.texts.to_pylist(), *(column.tolist() for column in columns), strict=True
        )
        antecedents, current_page, next_topic = [], -1, 0
        for (
            text,
            page,
            sentence,
            end,
            mask,
            first_name,
            name_count,
            first_topic,
            topic_count,
        ) in rows:
            if page != current_page:
                current_page, next_topic = page, first_topic
                self._start_page(first_name)
            for cluster, topic_sentence in topic_rows[next_topic:topic_count]:
                self._add_topic(cluster, topic_sentence)
            next_topic = max(next_topic, topic_count)
            if mask & flags.IS_PRONOUN:
                antecedent = self._resolve_pronoun(
                    _GENDERS[text.lower()], mask, sentence, name_count
                )
            else:
                antecedent = self._resolve_nominal(
                    text.split()[-1].lower(), end, sentence, name_count
                )
            if antecedent >= 0 and mask & flags.IS_SUBJECT:
                self._add_topic(antecedent, sentence)
            antecedents.append(antecedent)
        self._traits.types[:] = self._types
        return np.array(antecedents, dtype=np.int64)

    def _add_topic(self, cluster: int, sentence: int) -> None:
        if sentence < 0:
            self._title = cluster
        elif sentence == self._subject_sentence:
            return
        else:
            self._subject_sentence = sentence
        if cluster in self._topics:
            self._topics.remove(cluster)
        self._topics.insert(0, cluster)
        if len(self._topics) > HISTORY_LENGTH:
            del self._topics[-2 if self._topics[-1] == self._title else -1]

    def _list_recent_names(self, name_count: int) -> list[int]:
        """Return the clusters of the page's latest names, other than places, the latest first."""
        recent = slice(max(self._first_name, name_count - HISTORY_LENGTH), name_count)
        rows = zip(self._clusters[recent].tolist(), self._names.flags[recent].tolist(), strict=True)
        return [
            cluster for cluster, mask in rows if cluster >= 0 and not mask & flags.AFTER_LOCATIVE
        ][::-1]

    def _resolve_pronoun(self, gender: int, mask: int, sentence: int, name_count: int) -> int:
        types, genders = self._types, self._genders
        # In "Ivo met him", the pronoun is not the subject.
        is_bound = mask & flags.IS_OBJECT_PRONOUN and sentence == self._subject_sentence
        excluded, antecedent = self._topics[0] if is_bound else -1, -1
        for cluster in self._topics:
            if genders[cluster] in (gender, 0) and cluster != excluded:
                if types[cluster] == _PERSON:
                    genders[cluster] = gender
                    return cluster
                if (
                    antecedent < 0
                    and types[cluster] in (_UNKNOWN, _ORGANIZATION)
                    and self._can_be_person[cluster]
                ):
                    antecedent = cluster
        if gender != self._unnamed_gender:
            for cluster in self._list_recent_names(name_count):
                if (
                    types[cluster] == _PERSON
                    and genders[cluster] in (gender, 0)
                    and cluster != excluded
                ):
                    # A subject of unknown type is as likely to be a person as not.
                    is_doubtful = antecedent < 0 or (
                        types[antecedent] and antecedent != self._title
                    )
                    if is_doubtful or self._traits.is_type_certain[cluster]:
                        antecedent = cluster
                    break
        if antecedent >= 0:
            types[antecedent], genders[antecedent] = _PERSON, gender
        elif mask & flags.IS_SUBJECT:
            self._unnamed_gender = gender
        return antecedent

    def _resolve_nominal(self, noun: str, end: int, sentence: int, name_count: int) -> int:
        types = self._types
        if noun == "it" and _EXPLETIVE.match(self._text, end):
            return -1
        if noun in ("it", "its"):
            if self._subject_sentence >= sentence - 1 and types[self._topics[0]] != _PERSON:
                return self._topics[0]
            return self._title if self._title >= 0 and types[self._title] != _PERSON else -1
        expected_type = ANAPHOR_TYPES[noun]
        for cluster in self._topics:
            if types[cluster] == expected_type:
                return cluster
            is_flexible = not self._traits.is_type_certain[cluster] and not self._genders[cluster]
            if types[cluster] == _UNKNOWN or (
                cluster == self._title and is_flexible and self._can_be_person[cluster]
            ):
                types[cluster] = expected_type
                return cluster
        if expected_type != _ORGANIZATION:
            return -1
        return next(
            (c for c in self._list_recent_names(name_count) if types[c] == _ORGANIZATION), -1
        )
