"""Segment pages into prose, bullet and subheading lines, each with its headings and lead-in."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from factmill.core import schemas
from factmill.core.schemas import BULLET, PROSE, SUBHEADING
from factmill.udfs.text.line_wrapping import find_line_breaks
from factmill.udfs.text.sentence_splitting import SentenceSplitter

# The parser's memory use grows with line length, so longer lines are split between sentences.
MAX_LINE_LENGTH = 5000
# A line of at most this many words and no final punctuation is a subheading or a bullet that
# has no marker.
MAX_FRAGMENT_WORDS = 10
MAX_LEAD_IN_LENGTH = 200

_LINE_MARKER = re.compile(
    r"(?P<heading>#+\s+|\d+(?:\.\d+)+\s+)|[-*+•·▪◦‣–—]\s+|•|\(?\d{1,2}[.)]\s+"
)
_DECIMAL_AND_WORD = re.compile(r"(?P<integer>\d+)\.\d+\s+(?P<word>[^\W\d_]+|\S)")
# Units and magnitudes that may be capitalized, and so resemble the first word of a heading.
_QUANTITY_WORDS = frozenset(
    "mcg mg g kg ml l iu meq mmol mm cm m km kb mb gb tb hz khz mhz ghz v w kw mw kwh "
    "usd eur gbp percent thousand million billion trillion".split()
)
_TABLE_CELL = re.compile(r"[^\s|]+(?: [^\s|]+)*")
_WORD = re.compile(r"[^\W\d_]{2}")
_SENTENCE_END = re.compile(r"""[.!?:;,]["'”’)]*(?:\[[^\]]*\])*$""")
# A provisional line kind, which `_attach_context` resolves to BULLET or SUBHEADING.
_FRAGMENT = "fragment"
_SPLITTER = SentenceSplitter("en", ())


@dataclass
class _Line:
    start: int
    text: str
    kind: str
    follows_blank_line: bool
    is_table_cell: bool = False


def split_lines(
    batches: Iterator[pa.RecordBatch], drop_counts: Counter[str]
) -> Iterator[pa.RecordBatch]:
    """Map rows of `pages` to rows of `lines`."""
    for batch in batches:
        rows = []
        for page in batch.to_pylist():
            default_section = {"heading": "", "start": 0, "end": len(page["text"])}
            for section in page["sections"] or [default_section]:
                section_start, heading = section["start"], section["heading"]
                lines = _segment_lines(page["text"][section_start : section["end"]])
                for line, block_start, subheading, lead_in in _attach_context(lines):
                    if not _WORD.search(line.text):
                        unit = "table cells" if line.is_table_cell else "lines"
                        drop_counts[f"{unit} with no words"] += 1
                        continue
                    line_start = section_start + line.start
                    context = section_start + block_start, heading, subheading, lead_in
                    rows.append((page["id"], line_start, line.text, line.kind, *context))
        yield pa.RecordBatch.from_struct_array(pa.array(rows, pa.struct(schemas.LINES)))


def _segment_lines(text: str) -> list[_Line]:
    """Split `text` into lines without their markers. Each table cell becomes a bullet."""
    lines = []
    follows_blank_line = True
    for start, end in itertools.pairwise([0, *find_line_breaks(text).tolist(), len(text)]):
        raw_line = text[start:end]
        content = raw_line.strip()
        start += len(raw_line) - len(raw_line.lstrip())
        marker = None if _starts_with_quantity(content) else _LINE_MARKER.match(content)
        if marker:
            start, content = start + marker.end(), content[marker.end() :]
        if cells := _find_table_cells(content):
            lines += [
                _Line(start + cell.start(), cell[0], BULLET, False, is_table_cell=True)
                for cell in cells
            ]
        elif content:
            kind = _classify_line(content, marker)
            lines += [
                _Line(start + offset, segment, kind, follows_blank_line)
                for offset, segment in _split_long_line(content)
            ]
        follows_blank_line = raw_line.count("\n", len(raw_line.rstrip())) > 1
    return lines


def _starts_with_quantity(content: str) -> bool:
    """Return whether `content` starts with a decimal that is no section number: "2.5 mg"."""
    match = _DECIMAL_AND_WORD.match(content)
    if not match:
        return False
    word = match["word"]
    starts_heading = word.isalpha() and not word[0].islower()
    return not starts_heading or match["integer"] == "0" or word.lower() in _QUANTITY_WORDS


def _classify_line(content: str, marker: re.Match[str] | None) -> str:
    """Return the kind of a line, given its `content` and the `marker` that precedes it."""
    is_fragment = len(content.split()) <= MAX_FRAGMENT_WORDS and not _SENTENCE_END.search(content)
    if not marker:
        return _FRAGMENT if is_fragment else PROSE
    if marker["heading"]:
        return SUBHEADING if is_fragment or marker[0].startswith("#") else PROSE
    return BULLET


def _find_table_cells(line: str) -> list[re.Match[str]]:
    """Return the cells of `line` if it is a table row, and otherwise an empty list."""
    if len(line) > MAX_LINE_LENGTH or not ("  " in line or "\t" in line or "|" in line):
        return []
    cells = list(_TABLE_CELL.finditer(line))
    if "\t" in line:  # The readers repeat a column's header before each value, as "header: value".
        value_starts = [line.find(": ", *cell.span()) + 1 or cell.start() for cell in cells]
        cells = list(filter(None, (_TABLE_CELL.search(line, start) for start in value_starts)))
    numeric_cell_count = sum(
        any(map(str.isdigit, cell[0])) and not _WORD.search(cell[0]) for cell in cells
    )
    is_mostly_numeric = 2 * numeric_cell_count >= len(cells) > 1
    return cells if line.startswith("|") or "\t" in line or is_mostly_numeric else []


def _split_long_line(line: str) -> Iterator[tuple[int, str]]:
    """Yield (offset, text) segments of `line` of at most MAX_LINE_LENGTH characters."""
    start = 0
    while len(line) - start > MAX_LINE_LENGTH:
        window = line[start : start + MAX_LINE_LENGTH]
        last_sentence_boundary = int(_SPLITTER.find_sentence_starts(window).max(initial=0))
        segment_length = last_sentence_boundary or window.rfind(" ") + 1 or MAX_LINE_LENGTH
        yield start, window[:segment_length].rstrip()
        start += segment_length
    yield start, line[start:]


def _attach_context(lines: list[_Line]) -> Iterator[tuple[_Line, int, str, str]]:
    """Resolve the kind of each fragment, and yield (line, block start, subheading, lead-in)."""
    subheading = lead_in = ""
    block_start = 0
    previous_line = _Line(0, "", SUBHEADING, True)
    for line, next_line in itertools.zip_longest(lines, lines[1:]):
        follows_bullet = previous_line.kind == BULLET and not line.follows_blank_line
        if line.kind == _FRAGMENT:
            precedes_fragment = (
                next_line and next_line.kind == _FRAGMENT and not next_line.follows_blank_line
            )
            is_list_item = follows_bullet or precedes_fragment or previous_line.text.endswith(":")
            line.kind = BULLET if is_list_item else SUBHEADING
        if line.kind != BULLET or previous_line.kind != BULLET:
            block_start = line.start
        if line.kind == SUBHEADING:
            subheading = line.text[:MAX_LEAD_IN_LENGTH]
        yield line, block_start, subheading, lead_in if line.kind == BULLET else ""
        if line.kind == PROSE:
            suffix = line.text[-MAX_LEAD_IN_LENGTH:]
            lead_in = suffix[_SPLITTER.find_sentence_starts(suffix).max(initial=0) :]
        previous_line = line
