"""Stable ids for new entities. An id holds the entity's name, and a scope if that is ambiguous."""

import hashlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from factmill.core.entity_types import EntityType
from factmill.core.ragged_arrays import Array
from factmill.core.values import NEW_ENTITY_PREFIX, SCOPE_LENGTH
from factmill.udfs.linking import mentions as flags
from factmill.udfs.linking.mentions import Mentions
from factmill.udfs.linking.name_parsing import NameTable

_SINGLE_WORD_TYPES = [EntityType.LOCATION, EntityType.ORGANIZATION, EntityType.GROUP]


def make_entity_ids(
    mentions: Mentions, names: NameTable, name: Array, types: Array, page_ids: pa.Array
) -> pa.Array:
    """Return the id of the entity that each of `mentions` names. `name` is its row of `names`.

    Pages share an id only if the name identifies the entity: a title, a full name, or a single
    word for a place or an organization. "Nora", "J. Marsh" and "City Council" are local to a page.
    """
    is_phrase = names.word_counts[name] > 1
    is_distinctive = np.where(
        is_phrase, ~names.has_only_initials[name], np.isin(types, _SINGLE_WORD_TYPES)
    )
    is_distinctive &= ~names.is_generic[name] & ~(names.is_acronym[name] & ~is_phrase)
    is_distinctive |= mentions.has_flag(flags.IS_TITLE | flags.IS_LINK)
    page_scopes = pc.binary_join_element_wise("page", page_ids.take(mentions.pages), " ")
    scopes = pc.if_else(
        is_distinctive, pc.utf8_lower(mentions.qualifiers), page_scopes
    ).dictionary_encode()
    digests = pa.array([_hash_scope(scope) for scope in scopes.dictionary.to_pylist()], pa.string())
    is_unusual = pc.match_substring_regex(mentions.texts, r"[^ -~]|  ")
    composed = pc.utf8_normalize(mentions.texts.filter(is_unusual), "NFC")
    collapsed = pc.replace_substring_regex(composed, r"[\s\pZ]+", " ")
    texts = pc.replace_with_mask(mentions.texts, is_unusual, collapsed)
    return pc.binary_join_element_wise(NEW_ENTITY_PREFIX, texts, digests.take(scopes.indices), "")


def _hash_scope(scope: str) -> str:
    return (
        scope and f"#{hashlib.blake2b(scope.encode(), digest_size=SCOPE_LENGTH // 2).hexdigest()}"
    )
