"""The KB's names and aliases as one hash table of phrases, and their matches in text.

A lookup takes the same time however many aliases there are, and an alias takes about 100 bytes.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from factmill.core.ragged_arrays import (
    Array,
    compute_offsets,
    concatenate_ranges,
    get_parent_indices,
    mark_group_starts,
)
from factmill.udfs.linking.spans import select_longest_spans
from factmill.udfs.text import english
from factmill.udfs.text.characters import UPPER, Text
from factmill.udfs.text.normalization import INVISIBLE_CHARACTERS
from factmill.udfs.text.terms import ALL_LOWER, FIRST_UPPER, Terms, extend_phrase_hashes, hash_texts

# A match expands to at most this many senses. The others are found through the page's entities.
MAX_SENSES = 32
QUALIFIER_PATTERN = r"\s+\((?P<qualifier>[^()]*)\)$"

# Up to this length, letter case distinguishes names from words: "US" and "us".
_SHORT_ALIAS_LENGTH = 3
# Flags for a spelling's word classes, which determine whether its letter case is significant.
_COMMON_WORDS, _STOP_WORDS, _FEW_LETTERS = 1, 2, 4
_SENSE = np.dtype([("entity", "i4"), ("is_name", "?"), ("case", "i1"), ("kind", "i1")])
_ENTITY_BATCH_SIZE = 50_000
_NO_HASHES = np.zeros(0, dtype=np.uint64)
_LEGAL_SUFFIX = "|".join(
    f"{word[0].upper()}(?i:{word[1:]})" for word in sorted(english.LEGAL_SUFFIXES)
)
# Substitutions that give other spellings of a name, in RE2 syntax, and whether those are aliases.
_SUBSTITUTIONS = [
    ("_", " ", False),
    (f"[{INVISIBLE_CHARACTERS}]", "", False),
    (QUALIFIER_PATTERN, "", True),
    (rf"^(\S+ .*[^,&]),? (?:{_LEGAL_SUFFIX})\.?$", r"\1", True),
    # Normalization removes a hyphen at a line end, as in "Ban Ki-" and "moon".
    (r"^([^-]*\p{Lu}\p{Ll}+)-(\p{Ll}[^-]*)$", r"\1\2", True),
]


@dataclass
class Matches:
    """Spans of terms, each with a range of the candidate arrays `entities` and `is_name`."""

    starts: Array
    ends: Array
    phrases: Array
    candidate_starts: Array
    candidate_counts: Array
    entities: Array
    is_name: Array

    def __len__(self) -> int:
        return len(self.starts)

    def select_spans(self, selection: Array) -> Self:
        names = "starts", "ends", "phrases", "candidate_starts", "candidate_counts"
        return replace(self, **{name: getattr(self, name)[selection] for name in names})

    def select_longest_spans(self, terms: Terms) -> Self:
        """Return the disjoint matches with the most characters, in text order."""
        return self.select_spans(
            select_longest_spans(terms.starts[self.starts], terms.ends[self.ends - 1])
        )


class Lexicon:
    def __init__(
        self,
        entities: pa.Table,
        stop_words: Array = _NO_HASHES,
        common_words: Array = _NO_HASHES,
        is_case_sensitive: Array | None = None,
    ) -> None:
        """`entities` has `id`, `name` and `aliases`. The words are term hashes.

        If an entity `is_case_sensitive`, its spellings made of common words need their capitals.
        """
        if is_case_sensitive is None:
            is_case_sensitive = np.zeros(len(entities), dtype=bool)
        parts = list(_hash_spellings(entities, stop_words, common_words, is_case_sensitive))
        keys, prefixes, senses = (np.concatenate(part) for part in zip(*parts, strict=True))
        del parts
        # Among entities that share a spelling, one with more aliases is usually better known.
        alias_counts = pc.list_value_length(entities["aliases"]).to_numpy()[senses["entity"]]
        order = np.lexsort((senses["entity"], -alias_counts, ~senses["is_name"], keys))
        keys, self._senses = keys[order], senses[order]
        phrases = np.sort(np.concatenate([keys, prefixes]))
        phrases = phrases[mark_group_starts(phrases)]
        self._phrases = pd.Index(phrases)
        self._bounds = np.append(np.searchsorted(keys, phrases), len(keys)).astype(np.int32)
        self._is_prefix = np.zeros(len(phrases), dtype=bool)
        self._is_prefix[np.searchsorted(phrases, np.sort(prefixes))] = True
        excess_counts = self.count_excess_senses(np.arange(len(phrases)))
        crowded = np.flatnonzero(excess_counts)
        excess = concatenate_ranges(self._bounds[crowded] + MAX_SENSES, excess_counts[crowded])
        self._excess_senses = excess[np.argsort(self._senses["entity"][excess], kind="stable")]
        self._excess_entities = self._senses["entity"][self._excess_senses]

    def find_matches(self, terms: Terms, starts_line: Array, starts_sentence: Array) -> Matches:
        """Return all matches within a line, overlapping or not. Both masks are over `terms`."""
        first, last, phrases = self._match_phrases(terms, starts_line)
        starts, ends = terms.starts[first], terms.ends[last]
        match, senses = self._expand_senses(phrases)
        text = terms.text
        has_capitals = np.logical_or.reduceat(text.character_classes == UPPER, text.starts)
        is_compatible = _mark_compatible_senses(
            senses,
            match,
            terms.get_case_patterns(starts, ends)[match],
            has_capitals[text.get_segment_indices(starts)][match],
            starts_sentence[first][match],
        )
        match, senses = _drop_repeated_entities(match[is_compatible], senses[is_compatible])
        counts = np.bincount(match, minlength=len(starts))
        candidates = compute_offsets(counts)[:-1], counts, senses["entity"], senses["is_name"]
        return Matches(first, last + 1, phrases, *candidates).select_spans(counts > 0)

    def find_entities(self, names: list[str]) -> tuple[Array, Array, Array]:
        """Return the index of a name, an entity with that spelling, and if it is not an alias."""
        phrases = self._phrases.get_indexer(pd.Index(hash_texts(names)))
        known = np.flatnonzero(phrases >= 0)
        match, senses = _drop_repeated_entities(*self._expand_senses(phrases[known]))
        return known[match], senses["entity"], senses["is_name"]

    def count_excess_senses(self, phrases: Array) -> Array:
        """Return how many senses of each phrase are beyond `MAX_SENSES`."""
        return np.maximum(self._bounds[phrases + 1] - self._bounds[phrases] - MAX_SENSES, 0)

    def find_excess_senses(self, entities: Array) -> tuple[Array, Array, Array]:
        """Return the senses of `entities` beyond `MAX_SENSES`: index, phrase and `is_name`."""
        first = np.searchsorted(self._excess_entities, entities)
        counts = np.searchsorted(self._excess_entities, entities, side="right") - first
        senses = self._excess_senses[concatenate_ranges(first, counts)]
        phrases = np.searchsorted(self._bounds, senses.astype(np.int32), side="right") - 1
        return get_parent_indices(counts), phrases, self._senses["is_name"][senses]

    def _match_phrases(self, terms: Terms, starts_line: Array) -> tuple[Array, Array, Array]:
        """Return the first term, the last term and the phrase of every match."""
        continues_line = np.append(~starts_line, False)
        first = last = np.arange(len(terms))
        hashes, found = np.zeros(len(terms), dtype=np.uint64), [(first[:0],) * 3]
        while len(first):
            hashes = extend_phrase_hashes(hashes, terms.hashes[last])
            phrases = self._phrases.get_indexer(pd.Index(hashes))
            hits = np.flatnonzero(phrases >= 0)
            complete = hits[self._bounds[phrases[hits]] < self._bounds[phrases[hits] + 1]]
            found.append((first[complete], last[complete], phrases[complete]))
            extensible = hits[self._is_prefix[phrases[hits]] & continues_line[last[hits] + 1]]
            first, last, hashes = first[extensible], last[extensible] + 1, hashes[extensible]
        first, last, phrases = map(np.concatenate, zip(*found, strict=True))
        return first, last, phrases

    def _expand_senses(self, phrases: Array) -> tuple[Array, Array]:
        counts = np.minimum(self._bounds[phrases + 1] - self._bounds[phrases], MAX_SENSES)
        senses = self._senses[concatenate_ranges(self._bounds[phrases], counts)]
        return get_parent_indices(counts), senses


def _drop_repeated_entities(match: Array, senses: Array) -> tuple[Array, Array]:
    is_first = ~pd.Index(match << 32 | senses["entity"]).duplicated()
    return match[is_first], senses[is_first]


def _mark_compatible_senses(
    senses: Array, match: Array, case: Array, page_has_capitals: Array, starts_sentence: Array
) -> Array:
    """Return which senses fit the letter case of their match. An equal case excludes the others."""
    kind, sense_case = senses["kind"], senses["case"]
    # Not "time" for Time, nor "The film" for The Film.
    lacks_capitals = (case <= FIRST_UPPER) & (sense_case > case) & page_has_capitals
    is_similar = np.where(
        kind & _FEW_LETTERS,
        (sense_case == ALL_LOWER) & (case == FIRST_UPPER),
        ~(lacks_capitals & (kind != 0)),
    )
    is_equal = sense_case == case
    # A capital carries no information at the start of a sentence.
    is_stop_word = (kind & _STOP_WORDS > 0) & (
        (case == ALL_LOWER) | ((case == FIRST_UPPER) & starts_sentence)
    )
    return (is_equal | (is_similar & (np.bincount(match, is_equal)[match] == 0))) & ~is_stop_word


def _hash_spellings(
    entities: pa.Table, stop_words: Array, common_words: Array, is_case_sensitive: Array
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield each spelling's hash, the hashes of its prefixes, and its sense, in batches."""
    yield _NO_HASHES, _NO_HASHES, np.zeros(0, _SENSE)
    first_entity = 0
    for batch in entities.to_batches(_ENTITY_BATCH_SIZE):
        spellings, entity_indices, is_name = _list_spellings(batch)
        terms = Terms(Text(spellings.to_pylist()))
        first, counts = terms.get_term_ranges()
        spelling = get_parent_indices(counts)
        is_all_common, is_all_stop = (
            np.bincount(spelling, pd.Index(terms.hashes).isin(words)) == counts
            for words in (common_words, stop_words)
        )
        senses = np.zeros(len(first), _SENSE)
        senses["entity"], senses["is_name"] = first_entity + entity_indices, is_name
        senses["case"] = terms.get_case_patterns(
            terms.starts[first], terms.ends[first + counts - 1]
        )
        needs_capitals = is_all_common & is_case_sensitive[senses["entity"]]
        senses["kind"] = (
            _COMMON_WORDS * needs_capitals
            + _STOP_WORDS * is_all_stop
            + _FEW_LETTERS * (np.bincount(spelling, terms.lengths) <= _SHORT_ALIAS_LENGTH)
        )
        keys, prefixes = terms.hash_phrases(first, counts)
        # An alias such as "region" or "parliament" does not identify an entity with a proper name.
        is_proper = pc.match_substring_regex(batch["name"], r"^\p{Lu}.* \p{Lu}|^\p{Lu}\p{Ll}+$")
        is_generic = needs_capitals & (counts == 1) & (senses["case"] == ALL_LOWER) & ~is_name
        is_generic &= is_proper.to_numpy(zero_copy_only=False)[entity_indices]
        yield keys[~is_generic], pd.unique(prefixes), senses[~is_generic]
        first_entity += len(batch)


def _list_spellings(entities: pa.RecordBatch) -> tuple[pa.Array, Array, Array]:
    """Return each spelling of each name and alias, its entity, and whether it is the name."""
    aliases = entities["aliases"]
    spellings = pa.concat_arrays([entities["name"], aliases.flatten()])
    alias_entities = get_parent_indices(aliases.value_lengths().to_numpy())
    entity_indices = np.append(np.arange(len(entities)), alias_entities)
    is_name = np.arange(len(spellings)) < len(entities)

    def add_variants(sources: Array, variants: pa.Array, are_aliases: bool) -> None:
        nonlocal spellings, entity_indices, is_name
        differs = pc.not_equal(variants, spellings.take(sources)).to_numpy(zero_copy_only=False)
        spellings = pa.concat_arrays([spellings, variants.filter(differs)])
        entity_indices = np.append(entity_indices, entity_indices[sources[differs]])
        is_name = np.append(is_name, is_name[sources[differs]] & (not are_aliases))

    def find_spellings(pattern: str) -> Array:
        is_match = pc.match_substring_regex(spellings, pattern)
        return np.flatnonzero(is_match.to_numpy(zero_copy_only=False))

    for pattern, replacement, are_aliases in _SUBSTITUTIONS:
        sources = find_spellings(pattern)
        variants = pc.replace_substring_regex(spellings.take(sources), pattern, replacement)
        add_variants(sources, variants, are_aliases)
    for form in ("NFKC", "NFD"):
        sources = find_spellings(r"[^\x00-\x7f]")
        add_variants(sources, pc.utf8_normalize(spellings.take(sources), form), False)
    with_words = find_spellings(r"[\pL\pN]")
    return spellings.take(with_words), entity_indices[with_words], is_name[with_words]
