"""Finds sentence boundaries. `sentencex` supplies each language's abbreviations."""

import functools
import re
from collections.abc import Collection

import numpy as np
import sentencex

from factmill.core.ragged_arrays import Array
from factmill.udfs.text import english

# These languages write an ordinal number with a full stop: "am 3. Oktober".
_ORDINAL_STOP_LANGUAGES = frozenset(
    "bs cs da de et fi hr hu is lb lv nb nn no pl sk sl sr tr".split()
)
_MAX_CACHED_WORDS = 100_000
_CONTEXT_LENGTH = 200

_TERMINATOR = re.compile(
    r"""[.!?…।؟。！？](?:(?<=[。！？])[」』”）]*\s*|(?:["'”’»)\]]| ["”](?= ))*\s+)"""
    r"(?=[^\sa-z,;:.)&])"
)
_LAST_WORD = re.compile(r"(?:[^\W_]+\.)*[^\W_]+$")
_NEXT_WORD = re.compile(r"""["'“‘]?(\w+)(\.?)""")
_DOTTED = re.compile(r"(?:[^\W\d_]{1,2}\.)+[^\W\d_]")
_NO_VOWELS = re.compile(r"[B-DF-HJ-NP-TV-Z][b-df-hj-np-tv-xz]{2,4}")
_ORDINAL = re.compile(r"\d{1,3}|[IVX]+")
_VERB = rf"(?:{'|'.join(english.FINITE_VERBS)}|[a-z]{{2,}}ed)\b"
_HAS_VERB = re.compile(rf" (?:{_VERB}|[a-z]{{3,}}s(?<!ss) )")
_HAS_AUXILIARY = re.compile(r" (?:is|are|was|were) ")
_NAME = r"[^\Wa-z][\w'’&-]*"
_SUBJECT_AND_VERB = re.compile(
    rf"{_NAME}(?: (?:of )?{_NAME}){{0,5}}(?: \([^()\n]*\))? (?:also |later |then )?{_VERB}"
    r"(?<!based)(?<!called)(?<!named)(?<!located)(?! by\b)"
)
# The name that ends a text, with the word and the article before it.
_NAME_IN_CONTEXT = re.compile(rf"(\w+|,) (the )?((?:{_NAME}\.?,? )*)$")


class SentenceSplitter:
    def __init__(self, language: str, stop_words: Collection[str]) -> None:
        self._language = language.partition("-")[0]
        self._openers = frozenset(stop_words) | english.SENTENCE_OPENERS

    def find_sentence_starts(self, text: str) -> Array:
        """Return the offset of each sentence that follows closing punctuation."""
        starts = [0]
        for terminator in _TERMINATOR.finditer(text):
            stop, start = terminator.span()
            if text[start].islower():
                continue
            if text[stop] == "." and (space := text.rfind(" ", max(stop - 12, 0), stop)) < stop - 1:
                chunk = text[max(space + 1, stop - 12, 0) : stop]
                word = _find_abbreviation(self._language, chunk)
                if word and not self._ends_sentence(text, word, starts[-1], stop, start):
                    continue
            starts.append(start)
        return np.array(starts[1:], dtype=np.int64)

    def _ends_sentence(self, text: str, word: str, previous: int, stop: int, start: int) -> bool:
        """Return whether the abbreviation `word`, whose full stop is at `stop`, ends a sentence."""
        before = text[max(previous, stop - _CONTEXT_LENGTH) : stop - len(word)].rpartition("\n")[2]
        following = _NEXT_WORD.match(text, start)
        if word.isdecimal() and not before.strip():  # The label of a list item.
            return False
        if word.isdecimal() and self._language not in _ORDINAL_STOP_LANGUAGES:
            return True
        if not following or word in english.LEADING_ABBREVIATIONS:
            return False
        if following[1][0].isdecimal():
            return word in english.UNIT_ABBREVIATIONS
        if word in english.WORD_ABBREVIATIONS or word in english.UNIT_ABBREVIATIONS:
            return True
        is_initial = len(following[1]) == 1 and following[2]
        if following[1].istitle() and following[1].lower() in self._openers and not is_initial:
            is_surname = following[1] in english.STOP_WORD_NAMES and word.istitle()
            return not is_surname
        if len(word) == 1:
            label = before.rstrip().rpartition(" ")[2].lower()
            if label in english.LETTER_LABELS and word.isupper():
                return True
            # Any other letter is an initial, except in "was built by George V. Oakes was".
            if word not in "IVX" or not _HAS_AUXILIARY.search(before):
                return False
        context = _NAME_IN_CONTEXT.search(before[-60:])
        if word in english.PLACE_PREFIXES or not context:
            return False
        # In "said the U.S. Army was", the abbreviation begins the subject of a clause.
        previous_word, article, name = context.groups()
        is_object = previous_word in english.PREPOSITIONS or (
            previous_word not in english.CLAUSE_OPENERS and (name or not article)
        )
        return bool(is_object or word == "etc") and _is_new_clause(text, before, start)


def _is_new_clause(text: str, before: str, start: int) -> bool:
    """Return whether `before` has a verb, and a subject with its own verb begins at `start`."""
    return bool(_HAS_VERB.search(before) and _SUBJECT_AND_VERB.match(text, start))


@functools.lru_cache(_MAX_CACHED_WORDS)
def _find_abbreviation(language: str, chunk: str) -> str | None:
    """Return the last word of `chunk` if a full stop after it may not end a sentence."""
    match = _LAST_WORD.search(chunk)
    if not match:
        return None
    word = match[0]
    if _ORDINAL.fullmatch(word):
        is_numeral = len(word) > 1 and not word.isdecimal()
        return None if is_numeral and language not in _ORDINAL_STOP_LANGUAGES else word
    is_letter = len(word) == 1 and word.lower() != word.upper()
    if is_letter or word in english.ABBREVIATIONS or _DOTTED.fullmatch(word):
        return word
    is_listed = word.isalpha() and len(sentencex.segment(language, f"xx {word}. Xx")) == 1
    return word if is_listed or _NO_VOWELS.fullmatch(word) else None


def select_outside_spans(boundaries: Array, starts: Array, ends: Array) -> Array:
    """Return the `boundaries` that are not strictly inside any span."""
    started_counts = np.searchsorted(np.sort(starts), boundaries, side="left")
    return boundaries[started_counts == np.searchsorted(np.sort(ends), boundaries, side="right")]
