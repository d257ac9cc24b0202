"""Links abbreviations to the names on their page that define them, or whose initials they are."""

import re

import numpy as np
import pandas as pd

from factmill.core.ragged_arrays import Array
from factmill.udfs.linking import mentions as flags
from factmill.udfs.linking.coreference import NameResolver

_MIN_ACRONYM_WORDS = 3
# Between the two mentions, there may be a legal suffix and an article.
_OPENING = re.compile(r"(?P<suffix>(?:[ .,&]+[A-Z]\w*)*)\.? ?\((?:the |or )?[\"“]?")
_CLOSING = re.compile(r"[\"”]?[),;]")


def is_abbreviation(short: str, long: str) -> bool:
    """Return whether the letters of `short` occur in order in `long`, starting with its first.

    This is the test of Schwartz and Hearst (2003).
    """
    letters = [character for character in short.lower() if character.isalnum()]
    long = long.lower().removeprefix("the ")
    if not 2 <= len(letters) <= 10 or len(short) >= len(long) or not long.startswith(letters[0]):
        return False
    remaining = iter(long)
    return all(letter in remaining for letter in letters)


def resolve_abbreviations(text: str, resolver: NameResolver, clusters: Array) -> Array:
    """Return `clusters` with each abbreviation in the cluster of its long form."""
    mentions = resolver.mentions
    definitions = np.array(_find_definitions(text, resolver, clusters), dtype=np.int64).reshape(
        -1, 2
    )
    short, long = np.append(definitions, _find_acronyms(resolver, clusters), axis=0).T
    # The KB may know only the abbreviation, as the entity's name.
    is_adopted = resolver.is_known[short] & mentions.has_flag(flags.IS_KB_NAME)[short]
    is_adopted &= ~resolver.is_known[clusters[long]] & resolver.is_known[clusters[short]]
    targets = np.append(np.arange(len(clusters)), -1)
    targets[clusters[long[is_adopted]]] = clusters[short[is_adopted]]
    clusters = targets[clusters]

    keys = resolver.hash_on_page(resolver.name)
    is_first = ~pd.Index(keys[short]).duplicated()
    definition = pd.Index(keys[short[is_first]]).get_indexer(pd.Index(keys))
    is_defined = (definition >= 0) & ~mentions.has_flag(flags.IS_LINK)
    clusters[is_defined] = clusters[long[is_first][definition[is_defined]]]
    return clusters


def _find_definitions(text: str, resolver: NameResolver, clusters: Array) -> list[tuple[int, int]]:
    """Return the short and the long mention in each "Long Name (LN)" or "LN (Long Name)"."""
    mentions, definitions = resolver.mentions, []
    inner = np.flatnonzero(mentions.has_flag(flags.AFTER_BRACKET)[1:]) + 1
    inner = inner[mentions.sentences[inner - 1] == mentions.sentences[inner]]
    columns = (
        mentions.starts[inner - 1],
        mentions.ends[inner - 1],
        mentions.starts[inner],
        mentions.ends[inner],
    )
    for index, outer_start, outer_end, start, end in zip(
        inner.tolist(), *(c.tolist() for c in columns), strict=True
    ):
        opening = _OPENING.fullmatch(text, outer_end, start)
        if not opening or not _CLOSING.match(text, end):
            continue
        outer_text, inner_text = text[outer_start:outer_end], text[start:end]
        is_word = inner_text.isalpha() and inner_text.istitle() and len(inner_text) > 2
        if not is_word and is_abbreviation(inner_text, outer_text + opening["suffix"]):
            definitions.append((index, index - 1))
        elif outer_text.isupper() and is_abbreviation(outer_text, inner_text):
            definitions.append((index - 1, index))
    return [(short, long) for short, long in definitions if clusters[long] >= 0]


def _find_acronyms(resolver: NameResolver, clusters: Array) -> Array:
    """Return the pairs of a new acronym and a name on its page with those initials."""
    names, name = resolver.names, resolver.name
    is_acronym = names.is_acronym & (names.character_counts >= _MIN_ACRONYM_WORDS)
    short = np.flatnonzero(is_acronym[name] & ~resolver.is_known)
    is_long = (names.word_counts >= _MIN_ACRONYM_WORDS) & ~names.is_acronym & ~names.has_given_name
    pages = resolver.mentions.pages
    long = np.flatnonzero(is_long[name] & (clusters >= 0) & np.isin(pages, pages[short]))
    initials = pd.Index(resolver.hash_on_page(names.hash_initials(name[long]), long))
    is_first = ~initials.duplicated()
    keys = resolver.hash_on_page(names.word_hashes[names.first_words[name[short]]], short)
    found = initials[is_first].get_indexer(pd.Index(keys))
    return np.column_stack([short[found >= 0], long[is_first][found[found >= 0]]])
