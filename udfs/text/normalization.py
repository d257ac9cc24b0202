"""Removes typesetting artifacts from pages, and maps offsets between both versions."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np

from factmill.core.ragged_arrays import Array
from factmill.udfs.text.characters import Text, compute_segment_starts
from factmill.udfs.text.line_wrapping import LINE_TERMINATORS, find_wraps

# Soft hyphens, zero-width characters, direction marks and variation selectors.
INVISIBLE_CHARACTERS = "\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff"

_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_SPECIAL_CHARACTERS = re.compile(f"[{INVISIBLE_CHARACTERS}\ufb00-\ufb06{_SUPERSCRIPTS}⁻]+")
_INVISIBLE = re.compile(f"[{INVISIBLE_CHARACTERS}]")
_POWER_BASE = re.compile(r"(?<![\d.,])10$")
# A superscript after a unit such as km is an exponent, and after a longer word a footnote mark.
_FOOTNOTE_BASE = re.compile(r"(?:\w{3}|[.,;:)\"”])$")
_CITATION = r"\[(?:\d{1,3}(?:[-–,] ?\d{1,3})*|[a-z]|(?:note|nb|n) \d+|[a-z]+ needed|\w+\?|edit)\]"
# Brackets within a word, as in benzo[a]pyrene, are no citation.
_CITATIONS = re.compile(rf"{_CITATION}(?:{_CITATION})*+(?![a-z\d]|-\w)")
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u2e80-\u9fff\uff00-\uffef]")
_HYPHENATED = re.compile(r"(\S*[^\W\d_])[-‐]$")
_WORD_START = re.compile(r"[\w-]*")

_Edit = tuple[int, int, str]


class NormalizedText:
    """The normalized `text` of a batch of pages, with an exact mapping to their source.

    Its remaining line ends all separate lines. With `keep_offsets`, only wraps are replaced, by
    as many spaces.
    """

    def __init__(self, pages: Sequence[str], keep_offsets: bool = False) -> None:
        self.pages = pages
        self._page_starts = compute_segment_starts(pages)
        texts, edits = list(pages), [(-1, -1, 0)]
        for index, (page, base) in enumerate(zip(pages, self._page_starts.tolist(), strict=True)):
            if page.isascii() and not ("[" in page or "\n" in page or "\r" in page or "\f" in page):
                continue
            parts: list[str] = []
            position = 0
            for start, end, replacement in sorted(_find_edits(page, keep_offsets)):
                if start >= position:
                    parts += page[position:start], replacement
                    edits.append((base + start, base + end, len(replacement)))
                    position = end
            texts[index] = "".join([*parts, page[position:]])
        self.text = Text(texts)
        self._source_starts, self._source_ends, lengths = np.array(edits, dtype=np.int64).T
        self._ends = self._source_ends + np.cumsum(
            lengths - self._source_ends + self._source_starts
        )
        self._starts = self._ends - lengths

    def get_source_spans(self, starts: Array, ends: Array) -> tuple[Array, Array]:
        """Return the non-empty spans of `text` as offsets within their source pages."""
        bases = self._page_starts[self.text.get_segment_indices(starts)]
        return self._map_characters(starts)[0] - bases, self._map_characters(ends - 1)[1] - bases

    def get_normalized_offsets(self, page_indices: Array, offsets: Array) -> Array:
        """Return offsets within source pages as offsets in `text`."""
        positions = self._page_starts[page_indices] + offsets
        edit = np.searchsorted(self._source_starts, positions, side="left") - 1
        return self._ends[edit] + np.maximum(positions - self._source_ends[edit], 0)

    def _map_characters(self, offsets: Array) -> tuple[Array, Array]:
        """Return the source span that each character of `text` comes from."""
        edit = np.searchsorted(self._starts, offsets, side="right") - 1
        is_replacement = offsets < self._ends[edit]
        copied = offsets - self._ends[edit] + self._source_ends[edit]
        return (
            np.where(is_replacement, self._source_starts[edit], copied),
            np.where(is_replacement, self._source_ends[edit], copied + 1),
        )


def _find_edits(page: str, keep_offsets: bool) -> Iterator[_Edit]:
    if any(map(page.__contains__, LINE_TERMINATORS)):
        for start, end in find_wraps(page):
            if keep_offsets:
                yield from ((offset, offset + 1, " ") for offset in range(start, end))
            else:
                yield _join_lines(page, start, end)
    if keep_offsets:
        return
    if "[" in page:
        for citation in _CITATIONS.finditer(page):
            start, end = citation.span()
            # At the start of a line, it is the label of a list item or of a reference.
            if start and page[start - 1] not in LINE_TERMINATORS:
                yield (
                    start - (page[start - 1] == " " and not page[end : end + 1].isalnum()),
                    end,
                    "",
                )
    if not page.isascii():
        for special in _SPECIAL_CHARACTERS.finditer(page):
            yield from _replace_special_characters(page, *special.span())


def _replace_special_characters(page: str, start: int, end: int) -> Iterator[_Edit]:
    visible, before = _INVISIBLE.sub("", page[start:end]), page[max(start - 4, 0) : start]
    plain = unicodedata.normalize("NFKC", visible)
    if not visible or visible[0] not in f"{_SUPERSCRIPTS}⁻":
        yield start, end, plain
    elif _POWER_BASE.search(before):
        yield start, end, f"^{plain}"
    elif plain.isdecimal() and _FOOTNOTE_BASE.search(before):
        yield start, end, ""


def _join_lines(page: str, start: int, end: int) -> _Edit:
    """Return the edit that removes the wrap between `start` and `end`."""
    last = page[start - 1]
    if last in "-‐" and (hyphenated := _HYPHENATED.search(page, max(start - 30, 0), start)):
        rest = _WORD_START.match(page, end)
        suffix = rest[0] if rest else ""
        if suffix in ("and", "or", "und", "oder"):  # "pre- and post-war"
            return start, end, " "
        # The hyphen belongs to a compound such as Rolls-Royce or Stoke-on-Trent.
        is_compound = "-" in hyphenated[1] or "-" in suffix
        is_split_word = suffix.islower() or (suffix.isupper() and hyphenated[1].isupper())
        return start - (is_split_word and suffix.isalpha() and not is_compound), end, ""
    is_attached = last == "\u00ad" or (last in "-–" and page[start - 2 : start - 1].isalnum())
    is_unspaced = _UNSPACED.match(last) or _UNSPACED.match(page, end)
    return start, end, "" if is_attached or is_unspaced else " "
