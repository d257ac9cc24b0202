"""Readers for the NYT and OpenNRE benchmark formats.

Each record holds an entity pair, its relation and a sentence, so one file can serve as a corpus,
as a KB and as gold data.
"""

import hashlib
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from factmill.readers.files import File, read_records
from factmill.readers.json_records import read_json_records
from factmill.readers.pages import Mention, Page
from factmill.readers.read_statistics import ReadStatistics

_NEGATIVE_LABELS = {"NA", "N/A", "no_relation", "Other"}
_NYT_ROW_TERMINATOR = "###END###"
_WORD_CHARACTER = re.compile(r"\w")

_Span = tuple[int, int]


@dataclass
class Argument:
    """The head or the tail of an example, with the character spans of its mentions."""

    id: str
    name: str
    spans: list[_Span]


@dataclass
class Example:
    """One sentence and its entity pair. `relation` is None for a negative example."""

    head: Argument
    tail: Argument
    relation: str | None
    text: str

    def build_page(self) -> Page:
        """Return a one-sentence page whose only candidate pair is (`head`, `tail`).

        The page id excludes the relation, so rows that differ only in relation give one page.
        """
        mentions = [Mention(*span, self.head.id) for span in self.head.spans]
        mentions += [Mention(*span, self.tail.id, tail_only=True) for span in self.tail.spans]
        page_id = hashlib.sha256(repr((self.text, mentions)).encode()).hexdigest()[:16]
        return Page(page_id, text=self.text, mentions=mentions, one_sentence=True)


class _OpenNreArgument(msgspec.Struct):
    pos: _Span
    name: str | None = None
    id: str | int | None = None


class _OpenNreRecord(msgspec.Struct):
    h: _OpenNreArgument
    t: _OpenNreArgument
    relation: str = "NA"
    text: str | None = None
    token: list[str] | None = None


def read_examples(
    file: File, format: str, statistics: ReadStatistics
) -> Iterator[tuple[int, Example]]:
    """Yield the line number and example of each valid record in an `nyt` or `opennre` file."""
    if format == "nyt":
        records, parse_example = read_records(file), _parse_nyt_example
    else:
        records, parse_example = read_json_records(file), _parse_opennre_example
    for line_number, record in records:
        statistics.records += 1
        try:
            yield line_number, parse_example(record)
        except (ValueError, RecursionError) as error:
            statistics.reject_record(file, line_number, error)


def _parse_nyt_example(record: bytes) -> Example:
    """Parse an NYT row, and locate its head and tail names in its sentence."""
    row = record.decode().strip().removesuffix(_NYT_ROW_TERMINATOR)
    separator = "\t" if row.count("\t") >= 5 else None
    cells = [cell.strip() for cell in row.split(separator, 5)]
    if len(cells) < 6 or not all(cells):
        raise ValueError(
            "expected 6 non-empty fields (head id, tail id, head name, tail name, relation, "
            "sentence)"
        )
    head_id, tail_id, relation = cells[0], cells[1], cells[4]
    head_name, tail_name, text = (cells[index].replace("_", " ") for index in (2, 3, 5))

    # The longer name is matched first, so that "york" does not match inside "new york".
    spans_by_name: dict[str, list[_Span]] = {}
    for name in sorted(dict.fromkeys([head_name, tail_name]), key=len, reverse=True):
        occupied_spans = [*itertools.chain(*spans_by_name.values())]
        spans_by_name[name] = _find_name_spans(name.strip(), text, occupied_spans)
    head_spans, tail_spans = spans_by_name[head_name], spans_by_name[tail_name]
    if head_name == tail_name:
        head_spans, tail_spans = head_spans[:1], head_spans[1:]

    head = Argument(head_id, head_name.strip(), head_spans)
    tail = Argument(tail_id, tail_name.strip(), tail_spans)
    return _build_example(head, tail, relation, text)


def _find_name_spans(name: str, text: str, occupied_spans: list[_Span]) -> list[_Span]:
    """Return non-overlapping spans of `name` in `text`.

    Matches at word boundaries take precedence over substring matches. Spans that overlap
    `occupied_spans` are returned only if there are no others.
    """
    # `str.find` is much faster than compiling a regular expression for each name.
    starts, start = [], text.find(name)
    while start >= 0 and name:
        starts.append(start)
        start = text.find(name, start + 1)
    length = len(name)
    word_starts = [
        start
        for start in starts
        if not _WORD_CHARACTER.search(text[start - 1 : start] + text[start + length :][:1])
    ]
    for candidate_starts in (word_starts, starts):
        spans: list[_Span] = []
        for start in candidate_starts:
            if not spans or spans[-1][1] <= start:
                spans.append((start, start + length))
        disjoint_spans = [
            (start, end)
            for start, end in spans
            if all(end <= other[0] or other[1] <= start for other in occupied_spans)
        ]
        if disjoint_spans:
            return disjoint_spans
    return spans


def _parse_opennre_example(record: bytes) -> Example:
    """Parse an OpenNRE JSON record, converting its `pos` ranges to character spans."""
    row = msgspec.json.decode(record, type=_OpenNreRecord, strict=False)
    # `pos` indexes tokens in a record with `token`, and characters in a record with `text`.
    units = [f"{token.strip()} " for token in row.token] if row.token else list(row.text or "")
    text = "".join(units)
    unit_offsets = [0, *itertools.accumulate(map(len, units))]

    def convert_argument(argument: _OpenNreArgument) -> Argument:
        start_index, end_index = argument.pos
        if not 0 <= start_index < end_index <= len(units):
            raise ValueError(
                f"`pos` {[start_index, end_index]} is empty or out of range for a sentence of "
                f"length {len(units)}"
            )
        start = unit_offsets[start_index]
        end = start + len(text[start : unit_offsets[end_index]].rstrip())
        name = argument.name or text[start:end]
        return Argument(str(argument.id or name), name, [(start, end)] if start < end else [])

    head, tail = convert_argument(row.h), convert_argument(row.t)
    return _build_example(head, tail, row.relation, text.rstrip())


def _build_example(head: Argument, tail: Argument, relation: str, text: str) -> Example:
    return Example(head, tail, None if relation in _NEGATIVE_LABELS else relation, text)
