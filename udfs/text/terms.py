"""A text batch as terms, which are its words and single symbols, each identified by a hash."""

from collections.abc import Iterable, Sequence

import numpy as np

from factmill.core.ragged_arrays import (
    Array,
    compute_offsets,
    concatenate_ranges,
    get_parent_indices,
)
from factmill.udfs.text.characters import LOWER, SPACE, SYLLABIC, UPPER, Text

# The letter case of a span. In FIRST_UPPER, only its first letter is a capital.
ALL_LOWER, FIRST_UPPER, MIXED_CASE, ALL_UPPER = range(4)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_POSITION_WEIGHTS = np.cumprod(np.full(64, _MULTIPLIER))


def _mix_bits(values: Array) -> Array:
    values = (values ^ (values >> np.uint64(31))) * _MULTIPLIER
    return values ^ (values >> np.uint64(29))


def extend_phrase_hashes(phrase_hashes: Array, term_hashes: Array) -> Array:
    """Return the hash of each phrase followed by one term. Products are modulo 2**64."""
    return _mix_bits(phrase_hashes * _MULTIPLIER + term_hashes)


def hash_code_points(code_points: Array, lengths: Array) -> Array:
    """Return the term hash of each consecutive, non-empty range of `code_points`."""
    first = compute_offsets(lengths)[:-1]
    # Positions within a term are counted in bytes, which overflow at a multiple of 64.
    steps = np.ones(len(code_points), dtype=np.uint8)
    steps[first[1:]] = 1 - lengths[:-1]
    weighted = _POSITION_WEIGHTS.take(np.cumsum(steps, dtype=np.uint8) & 63)
    weighted *= code_points
    return _mix_bits(np.add.reduceat(weighted, first))


class Terms:
    """Term hashes ignore letter case and the kind of quote. Phrase hashes also ignore spacing."""

    def __init__(self, text: Text) -> None:
        self.text = text
        is_visible = text.character_classes != SPACE
        singles = np.flatnonzero(is_visible & (text.character_classes <= SYLLABIC))
        self.starts, self.ends = text.find_runs(is_visible, np.concatenate([singles, singles + 1]))
        self.lengths = self.ends - self.starts
        # The class of each term's first character.
        self.character_classes = text.character_classes[self.starts]
        code_points = text.fold_case(is_visible)
        code_points[code_points == ord('"')] = ord("'")
        self.hashes = hash_code_points(code_points, self.lengths)

    def __len__(self) -> int:
        return len(self.starts)

    def mark_terms_at(self, offsets: Array) -> Array:
        """Return a mask of the first term at or after each of `offsets`."""
        mask = np.zeros(len(self) + 1, dtype=bool)
        mask[np.searchsorted(self.starts, offsets)] = True
        return mask[:-1]

    def get_case_patterns(self, starts: Array, ends: Array) -> Array:
        """Return the letter case of each span of characters."""
        lengths = ends - starts
        kinds, span = (
            self.text.character_classes[concatenate_ranges(starts, lengths)],
            get_parent_indices(lengths),
        )
        upper_counts, lower_counts = (
            np.bincount(span[kinds == kind], minlength=len(starts)) for kind in (UPPER, LOWER)
        )
        is_first_upper = (upper_counts == 1) & (self.text.character_classes[starts] == UPPER)
        conditions = [upper_counts == 0, is_first_upper, lower_counts > 0]
        return np.select(conditions, [ALL_LOWER, FIRST_UPPER, MIXED_CASE], ALL_UPPER)

    def get_term_ranges(self) -> tuple[Array, Array]:
        """Return the index of the first term of each text, and its term count."""
        first = np.searchsorted(self.starts, self.text.starts)
        return first, np.diff(first, append=len(self))

    def hash_phrases(self, first: Array, counts: Array) -> tuple[Array, Array]:
        """Return the hashes of these ranges of terms, and of all their proper prefixes."""
        hashes, prefixes = np.zeros(len(first), dtype=np.uint64), []
        active = np.flatnonzero(counts)
        for step in range(counts.max(initial=0)):
            hashes[active] = extend_phrase_hashes(hashes[active], self.hashes[first[active] + step])
            active = active[counts[active] > step + 1]
            prefixes.append(hashes[active])
        return hashes, np.concatenate([hashes[:0], *prefixes])


def hash_words(words: Iterable[str]) -> Array:
    """Return the distinct hashes of those `words` that are a single term."""
    terms = Terms(Text(list(words)))
    first, counts = terms.get_term_ranges()
    return np.unique(terms.hashes[first[counts == 1]])


def hash_word(word: str) -> int:
    """Return the hash of `word`, which is a single term."""
    return int(hash_words([word])[0])


def hash_texts(texts: Sequence[str]) -> Array:
    """Return the phrase hash of each text."""
    terms = Terms(Text(texts))
    return terms.hash_phrases(*terms.get_term_ranges())[0]
