"""Word boundaries and names in Chinese, Japanese and Korean, which have no capitals."""

import re
from collections.abc import Iterator

import numpy as np

from factmill.core.entity_types import EntityType
from factmill.core.ragged_arrays import Array
from factmill.udfs.text.characters import SYLLABIC, Text

# With fewer such characters, a page only quotes a few names, and is not segmented.
_MIN_SYLLABIC_FRACTION = 0.1
_HAN = "\u3400-\u9fff々"
_KATAKANA = "\u30a1-\u30fa\u30fc"
_KANA = re.compile("[\u3041-\u30fa]")
_HAN_RUN = re.compile(f"[{_HAN}][{_HAN}·‧•・]*")
_JAPANESE_RUN = re.compile(f"[{_HAN}]{{2,}}|[{_KATAKANA}]{{2,}}")
_HANGUL_WORD = re.compile("[가-힣]{2,}")
# The particles and copulas that attach to a Korean noun.
_KOREAN_PARTICLES = re.compile(
    "(?:에서|에게|으로|부터|까지|보다|처럼|께서|한테|라는|라고|이다|이며|이고|이었다|였다|입니다|하고|[은는이가을를의에와과로도만인나랑서써며다씨님측시군])"
    "{1,3}$"
)
_WORK_TITLE = re.compile(r"(?<=[《『])[^《》『』\n]{1,40}(?=[》』])")
_JAPANESE_NAME = re.compile(
    rf"(?P<person>[{_KATAKANA}]+(?:[・＝][{_KATAKANA}]+)+)"
    rf"|(?<![{_HAN}{_KATAKANA}\d])[{_HAN}{_KATAKANA}]{{2,12}}?"
    rf"(?:(?P<organization>大学|会社|銀行|新聞)|[都府県市町村区州](?![{_HAN}]))"
)
_CHINESE_TAG_TYPES = {
    "nr": EntityType.PERSON,
    "nrt": EntityType.PERSON,
    "nrfg": EntityType.PERSON,
    "ns": EntityType.LOCATION,
    "nt": EntityType.ORGANIZATION,
}
_UNKNOWN_TAGS, _NAME_DOTS = ("x", "zg"), "·‧•・"
# The dictionary tags these common nouns as names of places.
_CHINESE_PLACE_NOUNS = "城市", "都市", "新村", "沿海", "海洋", "东西", "城镇"
_CHINESE_ORGANIZATION_NOUNS = frozenset("大学 大學 学院 學院 公司 集团 集團 银行 銀行".split())


class WordBoundaries:
    """Marks the offsets that are inside a word, where a match cannot start or end."""

    def __init__(self, text: Text) -> None:
        self._text = text
        self._cannot_start = np.zeros(len(text.string) + 1, dtype=bool)
        self._cannot_end = self._cannot_start.copy()
        self._cannot_start_short = self._cannot_start.copy()
        names: list[tuple[int, int, int]] = []
        bounds = np.append(text.starts, len(text.string)).tolist()
        syllabic = np.flatnonzero(text.character_classes == SYLLABIC)
        counts = np.bincount(text.get_segment_indices(syllabic), minlength=len(text.starts))
        for page in np.flatnonzero(counts > _MIN_SYLLABIC_FRACTION * np.diff(bounds)):
            start, end = bounds[page], bounds[page + 1]
            self._segment_korean(start, end)
            is_japanese = _KANA.search(text.string, start, end)
            names += (self._segment_japanese if is_japanese else self._segment_chinese)(start, end)
            titles = _WORK_TITLE.finditer(text.string, start, end)
            names += [(*title.span(), EntityType.MISCELLANEOUS) for title in titles]
        self.names = np.array(names, dtype=np.int64).reshape(-1, 3)
        """A row for each name found: its start, its end and its type."""

    def mark_aligned_spans(self, starts: Array, ends: Array) -> Array:
        """Return which spans of characters start and end at word boundaries."""
        is_inside = self._cannot_start_short[starts] & (ends - starts <= 2)
        return ~(is_inside | self._cannot_start[starts] | self._cannot_end[ends])

    def _mark_word(self, start: int, end: int) -> None:
        self._cannot_start[start + 1 : end] = self._cannot_end[start + 1 : end] = True

    def _segment_korean(self, start: int, end: int) -> None:
        string = self._text.string
        for word in _HANGUL_WORD.finditer(string, start, end):
            self._mark_word(*word.span())
            for offset in range(max(word.start() + 1, word.end() - 6), word.end()):
                if _KOREAN_PARTICLES.match(string, offset, word.end()):
                    self._cannot_end[offset] = False

    def _segment_japanese(self, start: int, end: int) -> Iterator[tuple[int, int, int]]:
        for run in _JAPANESE_RUN.finditer(self._text.string, start, end):
            if _KANA.match(run[0]):
                self._mark_word(*run.span())
            else:  # Most kanji words have two characters, so 京都 is not in 東京都.
                self._cannot_start_short[run.start() + 1] = True
        for name in _JAPANESE_NAME.finditer(self._text.string, start, end):
            yield *name.span(), EntityType[(name.lastgroup or "location").upper()]

    def _segment_chinese(self, start: int, end: int) -> list[tuple[int, int, int]]:
        import rjieba

        names: list[tuple[int, int, int]] = []
        for run in _HAN_RUN.finditer(self._text.string, start, end):
            words, offset = rjieba.tag(run[0], False), run.start()
            # Next to a character that the dictionary lacks, a word is often a fragment of a name.
            is_unknown = [tag in _UNKNOWN_TAGS and word not in _NAME_DOTS for word, tag in words]
            for index, (word, tag) in enumerate(words):
                word_end = offset + len(word)
                if len(word) > 1:
                    self._mark_word(offset, word_end)
                    # A suffix of one character, as in 绍兴市 or 美国人, leaves the name intact.
                    self._cannot_end[word_end - 1] = len(word) == 2
                is_name = len(word) > 1 and not word.endswith(_CHINESE_PLACE_NOUNS)
                is_name &= not any(is_unknown[max(index - 1, 0) : index + 2])
                entity_type = _CHINESE_TAG_TYPES.get(tag) if is_name else None
                previous_end = names[-1][1] if names else -1
                follows_dot = index > 0 and words[index - 1][0] in _NAME_DOTS
                if word in _CHINESE_ORGANIZATION_NOUNS and previous_end == offset:
                    names[-1] = names[-1][0], word_end, EntityType.ORGANIZATION
                elif entity_type and follows_dot and previous_end == offset - 1:
                    names[-1] = names[-1][0], word_end, EntityType.PERSON
                elif entity_type:
                    names.append((offset, word_end, entity_type))
                offset = word_end
        return names
