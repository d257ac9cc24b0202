"""Distinguishes line ends that only wrap a paragraph from those that separate lines."""

import itertools
import re
from collections.abc import Iterator

import numpy as np

from factmill.core.ragged_arrays import Array

# The widths at which text is hard-wrapped, in columns.
WRAP_WIDTHS = range(20, 130)
# The fraction of the width that a wrapped line and the next word fill together.
MIN_LINE_FILL = 0.75
LINE_TERMINATORS = "\n\r\f\u2028\u2029"

# Below this width, a list of phrases looks like wrapped text, so more evidence is required.
_NARROW_WIDTH = 35
# From this width, full lines are prose even with no punctuation.
_WIDE_WIDTH = 60
_MIN_PROSE_WORDS = 4
_LINE_END = re.compile(rf"[{LINE_TERMINATORS}]\s*")
_PARAGRAPH_END = re.compile(r"\n[^\S\n]*\n|\r[^\S\r]*\r|[\u2029\f]")
_BULLET = re.compile(r"[*•#|]|-(?!\d)|\d\d?[.)] ")
_FIELD = re.compile(r"[^\W\d][\w ]{0,25}[:：]")
_SENTENCE_END = re.compile(r"[.!?:;。！？](?:[-\"'”’)_*」]|\[[^\[\]]*\])*$")
_INNER_PUNCTUATION = re.compile(r"[a-z][,.] |[，。、]")
_INNER_SENTENCE_END = re.compile(r"[a-z]{3}\. [A-Z][a-z]* [a-z]")
_OPEN_END = re.compile(
    r"(?:[,，、\u00ad]|[^\W\d_][-‐]|\b(?:Dr|Mrs?|Ms|St)\.|\b(?:a|an|the|of|in|on|at|by|to|for|from|with|and|was|is))$"
)
_WIDE_CHARACTER = re.compile(r"[\u2e80-\ud7af\uff00-\uff60]")


def find_wraps(text: str) -> Iterator[tuple[int, int]]:
    """Yield the span of white space at each line end that only wraps."""
    gaps: list[tuple[int, int]] = []
    start = 0
    for gap in _LINE_END.finditer(text):
        if _PARAGRAPH_END.search(gap[0]) or gap.end() == len(text):
            if gaps:
                yield from _find_paragraph_wraps(text, start, gap.start(), gaps)
            start, gaps = gap.end(), []
        else:
            gaps.append(gap.span())
    if gaps:
        yield from _find_paragraph_wraps(text, start, len(text), gaps)


def find_line_breaks(text: str) -> Array:
    """Return the offset of each line that does not continue a sentence of the previous line."""
    continuations = {
        end
        for start, end in find_wraps(text)
        if text[start - 1] not in ".!?:" or text[end].islower()
    }
    starts = [gap.end() for gap in _LINE_END.finditer(text) if gap.end() not in continuations]
    return np.array([start for start in starts if start < len(text)], dtype=np.int64)


def _measure_width(line: str) -> int:
    return len(line) if line.isascii() else len(line) + len(_WIDE_CHARACTER.findall(line))


def _find_paragraph_wraps(
    text: str, start: int, end: int, gaps: list[tuple[int, int]]
) -> Iterator[tuple[int, int]]:
    bounds = [start, *itertools.chain.from_iterable(gaps), end]
    untrimmed = [text[a:b] for a, b in zip(bounds[::2], bounds[1::2], strict=True)]
    lines = [line.strip() for line in untrimmed]
    pairs = list(itertools.pairwise(lines))
    width = max(map(len, lines))
    if width >= WRAP_WIDTHS.stop and all(line.endswith(".") for line, _ in pairs):
        return  # Each line is a paragraph.
    width = max(map(_measure_width, lines))
    is_full = [
        _measure_width(line) + len(following.partition(" ")[0]) >= MIN_LINE_FILL * width
        for line, following in pairs
    ]
    is_open = [bool(_OPEN_END.search(line, max(len(line) - 4, 0))) for line, _ in pairs]
    is_continued = [
        full and _is_mid_sentence(*pair) for pair, full in zip(pairs, is_full, strict=True)
    ]
    # The last line may be a heading or a caption, so a continued line can show a sentence end too.
    final_lines = [lines[-1], *itertools.compress(lines[1:], is_continued)]
    has_sentence_end = any(_SENTENCE_END.search(line[-40:]) for line in final_lines)
    is_prose = has_sentence_end or any(map(_INNER_SENTENCE_END.search, lines))
    # In a list with an item on each line, few lines are full and there is little punctuation.
    is_filled = sum(is_full) >= MIN_LINE_FILL * len(pairs)
    has_sentences = is_prose or any(map(_INNER_PUNCTUATION.search, lines)) or width >= _WIDE_WIDTH
    is_wrapped = width in WRAP_WIDTHS and (
        (is_prose and width >= _NARROW_WIDTH)
        or (has_sentences and is_filled and any(is_continued + is_open))
    )
    for index, (line, following) in enumerate(pairs):
        trailing_count = len(untrimmed[index]) - len(untrimmed[index].rstrip())
        if not line or trailing_count > 2 or _has_structured_layout(line, following):
            continue
        is_heading = index == 0 and _is_heading(line, following)
        is_wrap = is_wrapped and is_full[index] and not is_heading
        if is_wrap or is_open[index] or (is_continued[index] and is_filled and has_sentences):
            yield gaps[index][0] - trailing_count, gaps[index][1]


def _has_structured_layout(line: str, following: str) -> bool:
    """Return whether the lines are table rows, fields, list items or a heading."""
    has_columns = "   " in line or "\t" in line or "\t" in following
    are_fields = _FIELD.match(line) and _FIELD.match(following)
    return bool(has_columns or are_fields or line[0] == "#" or _BULLET.match(following))


def _is_mid_sentence(line: str, following: str) -> bool:
    is_phrase = line.count(" ") + 1 >= _MIN_PROSE_WORDS
    return is_phrase and following[:1].islower() and line[-1] not in ".!?:;"


def _is_heading(line: str, following: str) -> bool:
    long_words = [word for word in line.split() if len(word) > 3]
    is_title_case = bool(long_words) and all(word[0].isupper() for word in long_words)
    return is_title_case and following[:1].isupper() and not re.search(r"[,.(]| (is|was) ", line)
