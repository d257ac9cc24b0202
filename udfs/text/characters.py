"""A batch of texts as one array of code points, so that NumPy can do the per-character work."""

import unicodedata
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from factmill.core.ragged_arrays import Array, compute_offsets

SEGMENT_SEPARATOR = "\n\n"
# Character classes. Each SYMBOL or SYLLABIC character is a term by itself.
SPACE, SYMBOL, SYLLABIC, DIGIT, UNCASED, LOWER, UPPER = range(1, 8)

_CONFUSABLES = dict.fromkeys("‘’ʼ′", "'") | dict.fromkeys("“”„", '"') | dict.fromkeys("‐‑‒–—−", "-")
# In these scripts, a name is followed by the next word, or by a particle, with no space.
_SYLLABIC_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "HANGUL", "THAI", "LAO", "KHMER", "MYANMAR")

# Lookup tables by code point, filled on demand. Class 0 means not yet classified.
_class_table = np.zeros(0x110000, dtype=np.uint8)
_case_fold_table = np.zeros(0x110000, dtype=np.uint32)


def _classify_character(character: str) -> int:
    if character.isspace():
        return SPACE
    if character.isdecimal():
        return DIGIT
    if not character.isalnum() and not unicodedata.category(character).startswith("M"):
        return SYMBOL
    if unicodedata.name(character, "").startswith(_SYLLABIC_SCRIPTS):
        return SYLLABIC
    return UPPER if character.isupper() else LOWER if character.islower() else UNCASED


def _fold_character(character: str) -> str:
    """Fold case and width to exactly one character, so that offsets are preserved."""
    if unicodedata.decomposition(character).startswith("<wide>"):
        character = unicodedata.normalize("NFKC", character)[0]
    folded = character.casefold()
    return _CONFUSABLES.get(character) or (folded if len(folded) == 1 else character.lower()[0])


def compute_segment_starts(texts: Sequence[str]) -> Array:
    """Return the offset of each text once all are joined by `SEGMENT_SEPARATOR`."""
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    return compute_offsets(lengths + len(SEGMENT_SEPARATOR))[:-1]


class Text:
    """Texts joined by blank lines. All offsets refer to the joined `string`."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.string = SEGMENT_SEPARATOR.join(texts) + SEGMENT_SEPARATOR
        self.starts = compute_segment_starts(texts)
        self.code_points = np.frombuffer(self.string.encode("utf-32-le"), dtype="<u4")
        self.character_classes = _class_table.take(self.code_points)
        if not self.character_classes.all():
            for code_point in np.unique(self.code_points[self.character_classes == 0]).tolist():
                _class_table[code_point] = _classify_character(chr(code_point))
                _case_fold_table[code_point] = ord(_fold_character(chr(code_point)))
            self.character_classes = _class_table.take(self.code_points)

    def fold_case(self, selection: Array) -> Array:
        """Return the case-folded code points at `selection`, which is offsets or a mask."""
        return _case_fold_table.take(self.code_points[selection])

    def get_segment_indices(self, offsets: Array) -> Array:
        """Return the index of the text that contains each offset."""
        return np.searchsorted(self.starts, offsets, side="right") - 1

    def find_runs(self, mask: Array, boundaries: Array) -> tuple[Array, Array]:
        """Return the starts and ends of the runs of `mask`, also split at `boundaries`."""
        continues = np.zeros(len(mask) + 1, dtype=bool)
        continues[1:-1] = mask[1:] & mask[:-1]
        continues[boundaries] = False
        return np.flatnonzero(mask & ~continues[:-1]), np.flatnonzero(mask & ~continues[1:]) + 1

    @cached_property
    def _utf8(self) -> tuple[pa.Buffer, Array, Array]:
        """The encoded text, the offsets of its multibyte characters, and their extra bytes."""
        multibyte = np.flatnonzero(self.code_points >= 0x80)
        code_points = self.code_points[multibyte]
        extra_bytes = compute_offsets(1 + (code_points >= 0x800) + (code_points >= 0x10000))
        return pa.py_buffer(self.string.encode()), multibyte, extra_bytes

    def get_substrings(self, starts: Array, ends: Array) -> pa.Array:
        """Return sorted, disjoint spans as an Arrow array, without creating Python strings."""
        bounds = np.append(np.column_stack([starts, ends]), len(self.string))
        encoded, multibyte, extra_bytes = self._utf8
        bounds += extra_bytes[np.searchsorted(multibyte, bounds)]
        spans_and_gaps = pa.LargeStringArray.from_buffers(
            len(bounds) - 1, pa.py_buffer(bounds), encoded
        )
        return spans_and_gaps.take(np.arange(0, len(spans_and_gaps), 2))
