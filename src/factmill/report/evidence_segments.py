"""Splitting of an evidence record's text into the segments that the report highlights or collapses.

The offsets count code points and JavaScript counts UTF-16 units, so Python does the split.
"""

import itertools
from collections.abc import Iterator

from factmill.evaluation.fact_selection import Row

Segment = tuple[str, str]
"""A text and its role: `text`, `head`, `tail`, `head tail`, `collapsed` or `gap`."""
_Span = tuple[int, int]

_CONTEXT_CHARACTERS = 160
# This bounds the report's size when a page has no sentence boundaries.
_MAX_COLLAPSED_CHARACTERS = 4000
# Sentences that are at most this far apart are treated as separated only by whitespace.
_MAX_SEPARATOR_CHARACTERS = 2
_GAP: Segment = " […] ", "gap"


def split_evidence(record: Row, head_name: str) -> list[Segment]:
    """Return the segments of the record's one or two sentences, in page order.

    The `head_*` keys may be null or absent, and `head_name` is then searched for in the sentence.
    """
    sentences: dict[int, str] = {record["sentence_start"]: record["sentence"]}
    if head_sentence := record.get("head_sentence"):
        sentences.setdefault(record["head_sentence_start"], head_sentence)
    spans = {"tail": (record["tail_start"], record["tail_end"])}
    if record.get("head_start") is not None:
        spans["head"] = record["head_start"], record["head_end"]
    elif head_span := _find_head_span(record, head_name):
        spans["head"] = head_span
    segments: list[Segment] = []
    previous_end = None
    for start, sentence in sorted(sentences.items()):
        if previous_end is not None:
            is_adjacent = start - previous_end <= _MAX_SEPARATOR_CHARACTERS
            segments.append((" ", "text") if is_adjacent else _GAP)
        segments += _split_sentence(sentence, start, spans)
        previous_end = start + len(sentence)
    return segments


def _find_head_span(record: Row, head_name: str) -> _Span | None:
    """Return the page offsets of the whole-word occurrence of `head_name` nearest to the tail."""
    sentence, offset = record["sentence"], record["sentence_start"]
    spans = []
    start = -1
    while head_name and (start := sentence.find(head_name, start + 1)) >= 0:
        end = start + len(head_name)
        if not _is_inside_word(sentence, start) and not _is_inside_word(sentence, end):
            spans.append((offset + start, offset + end))
    tail_start, tail_end = record["tail_start"], record["tail_end"]
    spans = [span for span in spans if span[0] < tail_start or span[1] > tail_end]
    return min(spans, key=lambda span: max(span[0] - tail_end, tail_start - span[1]), default=None)


def _is_inside_word(text: str, index: int) -> bool:
    """Return whether `index` is between two digits or cased letters.

    Uncased letters do not count, because scripts such as Chinese have no spaces between words.
    """
    return 0 < index < len(text) and all(
        character.islower() or character.isupper() or character.isdigit()
        for character in text[index - 1 : index + 1]
    )


def _split_sentence(sentence: str, offset: int, spans: dict[str, _Span]) -> Iterator[Segment]:
    """Yield the segments of the sentence at the page offset `offset`. `spans` may overlap."""
    sentence_end = offset + len(sentence)
    boundaries = {index for span in spans.values() for index in span}
    inner_boundaries = sorted(index for index in boundaries if offset < index < sentence_end)
    for start, end in itertools.pairwise([offset, *inner_boundaries, sentence_end]):
        text = sentence[start - offset : end - offset]
        if roles := sorted(role for role, span in spans.items() if span[0] <= start < span[1]):
            yield text, " ".join(roles)
        else:
            yield from _collapse_text(text, start > offset, end < sentence_end)


def _collapse_text(text: str, follows_mention: bool, precedes_mention: bool) -> list[Segment]:
    """Collapse the part of `text` that is more than `_CONTEXT_CHARACTERS` from any mention."""
    start = _CONTEXT_CHARACTERS * (follows_mention or not precedes_mention)
    end = len(text) - _CONTEXT_CHARACTERS * precedes_mention
    if end <= start:
        return [(text, "text")]
    collapsed_text = text[start:end]
    if len(collapsed_text) > _MAX_COLLAPSED_CHARACTERS:
        half_length = _MAX_COLLAPSED_CHARACTERS // 2
        collapsed_text = collapsed_text[:half_length] + _GAP[0] + collapsed_text[-half_length:]
    segments = [(text[:start], "text"), (collapsed_text, "collapsed"), (text[end:], "text")]
    return [segment for segment in segments if segment[0]]
