"""Exact and approximate search for names in a sample of pages."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

from rapidfuzz import fuzz, process

from factmill.core.name_normalization import normalize_name

Span = tuple[int, int]

_WORD = re.compile(r"[^\W_]+")
# Chinese, Japanese, Korean and Thai attach other words to a name, so they have no word boundary.
_INSIDE_WORD = re.compile(r"(?<=[^\W\u0e00-\u0eff\u2e80-\ud7af])[^\W\u0e00-\u0eff\u2e80-\ud7af]")
_DIACRITICS = re.compile(r"[\u0300-\u036f]")
_MAX_OCCURRENCES = 200
_MAX_ANCHOR_OCCURRENCES = 20
_MIN_ANCHOR_LENGTH = 3
_MIN_SIMILARITY = 75
_CONTEXT_LENGTH = 120


class TextSearch:
    """Searches `text`, the concatenation of several pages, ignoring letter case."""

    def __init__(self, page_texts: Sequence[str]) -> None:
        self.text = "\n".join(page_texts)
        self.page_starts = [0, *itertools.accumulate(len(text) + 1 for text in page_texts)]
        self._lowercase_text = _fold_case(self.text)

    def find_name(self, name: str, limit: int = _MAX_OCCURRENCES) -> list[Span]:
        """Return the first `limit` occurrences of `name` that are complete words."""
        return list(itertools.islice(self._iterate_occurrences(_fold_case(name)), limit))

    def _iterate_occurrences(self, name: str) -> Iterator[Span]:
        start = self._lowercase_text.find(name) if name else -1
        while start >= 0:
            span = start, start + len(name)
            if not any(_INSIDE_WORD.match(self.text, offset) for offset in span):
                yield span
            start = self._lowercase_text.find(name, start + 1)

    def find_near_miss(self, name: str) -> str | None:
        """Return the phrase most similar to `name`, or None if none reaches `_MIN_SIMILARITY`."""
        name_words = _remove_diacritics(normalize_name(name)).split()
        phrases = dict.fromkeys(
            phrase
            for word in name_words
            if len(word) >= _MIN_ANCHOR_LENGTH
            for *_, anchor in process.extract(
                word, self._vocabulary, scorer=fuzz.ratio, limit=2, score_cutoff=_MIN_SIMILARITY
            )
            for span in self.find_name(anchor, _MAX_ANCHOR_OCCURRENCES)
            for phrase in self._iterate_phrases(span, len(name_words) + 1)
        )
        similarities = {phrase: _compute_similarity(name, phrase) for phrase in phrases}
        phrase = max(similarities, key=similarities.__getitem__, default=None)
        return phrase if phrase and similarities[phrase] >= _MIN_SIMILARITY else None

    def get_context(self, span: Span) -> Span:
        """Return `span` extended by up to `_CONTEXT_LENGTH` characters within its line."""
        start, end = max(span[0] - _CONTEXT_LENGTH, 0), span[1] + _CONTEXT_LENGTH
        line_start = self.text.rfind("\n", start, span[0]) + 1
        line_end = self.text.find("\n", span[1], end)
        return max(start, line_start), end if line_end < 0 else line_end

    def _iterate_phrases(self, anchor: Span, max_words: int) -> Iterator[str]:
        """Yield the sequences of at most `max_words` words that contain the word at `anchor`."""
        spans = [word.span() for word in _WORD.finditer(self.text, *self.get_context(anchor))]
        for index, (start, _) in enumerate(spans):
            if start <= anchor[0]:
                ends = (end for _, end in spans[index : index + max_words] if end >= anchor[1])
                yield from (self.text[start:end] for end in ends)

    @cached_property
    def _vocabulary(self) -> dict[str, str]:
        """Maps each lowercase word to its form without diacritics, most frequent first."""
        counts: Counter[str] = Counter()
        for start, end in itertools.pairwise(self.page_starts):
            counts.update(_WORD.findall(self._lowercase_text, start, end))
        return {word: _remove_diacritics(word) for word, _ in counts.most_common()}


def _fold_case(text: str) -> str:
    """Lowercase `text` without changing its length, which `lower` does only for U+0130."""
    return text.replace("İ", "I").lower()


def _remove_diacritics(text: str) -> str:
    return text if text.isascii() else _DIACRITICS.sub("", unicodedata.normalize("NFD", text))


def _compute_similarity(name: str, phrase: str) -> float:
    """Return a similarity from 0 to 100 that tolerates a different word order."""
    keys = [_remove_diacritics(normalize_name(text)) for text in (name, phrase)]
    return max(fuzz.ratio(*keys), fuzz.token_sort_ratio(*keys))
