"""Parse the text layer of a PDF, and recover its paragraphs and tables from the line positions."""

import itertools
import re
import statistics
from collections import Counter
from dataclasses import dataclass
from typing import Any

import pypdfium2 as pdfium

from factmill.readers.page_builder import PageBuilder, normalize_whitespace
from factmill.readers.page_tables import Cell, Row
from factmill.readers.pages import Page
from factmill.readers.superscripts import (
    CONTEXT_CHARACTERS,
    FOOTNOTE_MARKS_LABEL,
    render_superscript,
)

# PDFium joins a line that ends in a hyphen to the next, and replaces the hyphen with U+FFFE.
_HYPHENATED_WORD = re.compile(r"(?<!\w)(\w*+)[\ufffe\x02](\w*)")
_LINE = re.compile(r"\S(?:[^\r\n]*\S)?")
_WORD = re.compile(r"\S+")
_ATTACHED_NUMBER = re.compile(r"(?<=\S)[-−]?\d(?:[\d,–]*\d)?(?!\d)")
_BULLET = re.compile(r"[•▪◦‣●■\uf0a7\uf0b7]\s*|[-–*] ")
_PAGE_NUMBER = re.compile(r"\W*(?:page )?\d+(?: ?(?:of|/) ?\d+)?\W*", re.IGNORECASE)
_SENTENCE_END = re.compile(r"""[.!?:。！？]["'”’)\]]*$""")
_GENERATED_TITLE = re.compile(r"untitled|microsoft \w+ - .*|.*\.[a-z]{3,4}|", re.IGNORECASE)
# Running headers and footers are within this fraction of the page height from its edge.
_MARGIN_FRACTION = 0.12
# Distances, as multiples of the line height.
_MIN_CELL_GAP = 1.5
_MAX_WORD_SPACE = 0.5
_MIN_SUPERSCRIPT_RISE = 0.2
_MAX_HEIGHT_DIFFERENCE = 0.15
# A paragraph starts where the line pitch exceeds the usual one by this factor.
_PARAGRAPH_PITCH_RATIO = 1.25
_MIN_WRAPPED_LINE_CHARACTERS = 20
# A line with a ragged right edge leaves at most this multiple of its width free.
_MAX_FREE_WIDTH_RATIO = 0.5


@dataclass(slots=True)
class _Box:
    """A rectangle in PDF coordinates, whose y axis points up."""

    left: float
    bottom: float
    right: float
    top: float

    @property
    def height(self) -> float:
        return self.top - self.bottom


@dataclass(slots=True)
class _Line:
    text: str
    first_box: _Box
    last_box: _Box
    page_index: int
    is_in_margin: bool
    cells: list[tuple[float, float, str]]
    """The left edge, right edge and text of each group of words, if wide gaps divide the line."""
    free_width: float = 0.0
    """The distance from the end of the line to the right edge of its column."""


def parse_pdf_page(content: bytes, default_title: str, drop_counts: Counter[str]) -> Page:
    """Return the entire PDF as one page. Raise ValueError if it has no text layer."""
    try:
        with pdfium.PdfDocument(content) as document:
            title = normalize_whitespace(document.get_metadata_value("Title"))
            pdf_pages = [
                _read_lines(document, index, drop_counts) for index in range(len(document))
            ]
    except pdfium.PdfiumError as error:
        raise ValueError(f"not a readable PDF: {error}") from None
    lines = _remove_running_lines(pdf_pages, drop_counts)
    if not lines:
        raise ValueError(
            "the PDF has no text layer, so it is probably scanned. Add one with an OCR tool such "
            "as OCRmyPDF"
        )
    empty_page_count = len(pdf_pages) - len({line.page_index for line in lines})
    drop_counts["PDF pages with no text layer, which are blank or scanned"] += empty_page_count
    builder = PageBuilder(
        default_title if _GENERATED_TITLE.fullmatch(title) else title, drop_counts
    )
    _add_blocks(lines, builder)
    return builder.build_page()


def _read_lines(document: Any, page_index: int, drop_counts: Counter[str]) -> list[_Line]:
    """Return the lines of one page, in the order of its content stream."""
    page = document[page_index]
    _, page_bottom, _, page_top = page.get_bbox()
    margin_height = _MARGIN_FRACTION * (page_top - page_bottom)
    text_page = page.get_textpage()
    text = text_page.get_text_range(errors="replace")
    # PDFium indexes UTF-16 code units, of which a character outside the BMP has two.
    is_bmp = len(text.encode("utf-16-le")) == 2 * len(text)

    def get_box(offset: int) -> _Box:
        unit_offset = offset if is_bmp else len(text[:offset].encode("utf-16-le")) // 2
        index = pdfium.raw.FPDFText_GetCharIndexFromTextIndex(text_page, unit_offset)
        return _Box(*text_page.get_charbox(max(index, 0), loose=True))

    def render_number(number: re.Match[str], line_start: int) -> str:
        box, base_box = (get_box(line_start + number.start() - shift) for shift in (0, 1))
        if box.bottom - base_box.bottom < _MIN_SUPERSCRIPT_RISE * base_box.height:
            return number[0]
        preceding_text = number.string[: number.start()][-CONTEXT_CHARACTERS:]
        rendered_text = render_superscript(number[0], preceding_text, "")
        drop_counts[FOOTNOTE_MARKS_LABEL] += not rendered_text
        return rendered_text

    def render_span(start: int, end: int) -> str:
        return _ATTACHED_NUMBER.sub(lambda number: render_number(number, start), text[start:end])

    def split_cells(start: int, end: int, height: float) -> list[tuple[float, float, str]]:
        cells: list[tuple[float, float, int, int]] = []
        for word in _WORD.finditer(text, start, end):
            left, right = get_box(word.start()).left, get_box(word.end() - 1).right
            if cells and left - cells[-1][1] < _MIN_CELL_GAP * height:
                cells[-1] = cells[-1][0], right, cells[-1][2], word.end()
            else:
                cells.append((left, right, *word.span()))
        return [(left, right, text[start:end]) for left, right, start, end in cells]

    lines = []
    for match in _LINE.finditer(text):
        start, end = match.span()
        first_box, last_box = get_box(start), get_box(end - 1)
        is_in_margin = not (
            page_bottom + margin_height < first_box.bottom < page_top - margin_height
        )
        # Locating every word is slow, so it is done only in lines that are wide for their text.
        is_sparse = last_box.right - first_box.left > (
            _MAX_WORD_SPACE * first_box.height * (end - start)
        )
        cells = split_cells(start, end, first_box.height) if is_sparse else []
        if len(cells) < 2 or _BULLET.match(match[0]):
            cells = []
        line_text = render_span(start, end)
        lines.append(_Line(line_text, first_box, last_box, page_index, is_in_margin, cells))
    page.close()
    _measure_free_widths(lines)
    return lines


def _measure_free_widths(lines: list[_Line]) -> None:
    """Set each line's `free_width`, from the longest of the nearby lines that it overlaps."""
    for index, line in enumerate(lines):
        column_right = max(
            neighbor.last_box.right
            for neighbor in lines[max(index - 3, 0) : index + 4]
            if neighbor is line or neighbor.first_box.left < line.last_box.right
        )
        line.free_width = column_right - line.last_box.right


def _remove_running_lines(pdf_pages: list[list[_Line]], drop_counts: Counter[str]) -> list[_Line]:
    """Return all lines except page numbers and those that recur at the top or bottom of pages."""

    def get_key(line: _Line) -> tuple[str, int]:
        return re.sub(r"\d+", "0", line.text), round(line.first_box.bottom)

    candidates = []
    for lines in filter(None, pdf_pages):
        heights = [line.first_box.bottom for line in lines]
        outermost_heights = min(heights), max(heights)
        candidates += [
            line
            for line in lines
            if line.is_in_margin
            and line.first_box.bottom in outermost_heights
            and not _SENTENCE_END.search(line.text)
        ]
    key_counts = Counter(map(get_key, candidates))
    minimum_count = 2 if sum(map(bool, pdf_pages)) == 2 else 3
    running_line_ids = {
        id(line)
        for line in candidates
        if key_counts[get_key(line)] >= minimum_count or _PAGE_NUMBER.fullmatch(line.text)
    }
    drop_counts["running headers, footers and page numbers"] += len(running_line_ids)
    return [line for lines in pdf_pages for line in lines if id(line) not in running_line_ids]


def _add_blocks(lines: list[_Line], builder: PageBuilder) -> None:
    """Group `lines` into paragraphs, list items and tables, and add them to `builder`."""
    pitches = [
        pitch
        for line, next_line in itertools.pairwise(lines)
        if (pitch := line.last_box.bottom - next_line.first_box.bottom) > line.last_box.height / 2
    ]
    max_pitch = _PARAGRAPH_PITCH_RATIO * statistics.median_low(pitches or [0.0])
    compound_words = set(re.findall(r"\b\w++-\w+", " ".join(line.text for line in lines)))

    def join_word(word: re.Match[str]) -> str:
        compound_word = f"{word[1]}-{word[2]}"
        is_split = word[1][-1:].isalpha() and word[2][:1].islower()
        return (
            word[1] + word[2] if is_split and compound_word not in compound_words else compound_word
        )

    blocks = [[lines[0]]]
    for line, next_line in itertools.pairwise(lines):
        if _is_next_row(blocks[-1], next_line) or _is_wrapped(line, next_line, max_pitch):
            blocks[-1].append(next_line)
        else:
            blocks.append([next_line])
    for block in blocks:
        if len(block) > 1 and all(line.cells for line in block):
            builder.add_table(_build_rows(block))
            continue
        text = _HYPHENATED_WORD.sub(join_word, " ".join(line.text for line in block))
        if bullet := _BULLET.match(text):
            builder.add_bullet(text[bullet.end() :])
        else:
            builder.add_paragraph(text)


def _is_next_row(block: list[_Line], next_line: _Line) -> bool:
    """Return whether `next_line` continues a table in `block`, and does not start another."""
    if not (block[-1].cells and next_line.cells):
        return False
    if len(block) < 2 or not block[-2].cells:
        return True
    first_y, second_y, third_y = (line.first_box.bottom for line in (*block[-2:], next_line))
    is_same_page = block[-2].page_index == next_line.page_index
    return not is_same_page or second_y - third_y <= _PARAGRAPH_PITCH_RATIO * (first_y - second_y)


def _is_wrapped(line: _Line, next_line: _Line, max_pitch: float) -> bool:
    """Return whether `next_line` continues the paragraph of `line`."""
    box, next_box = line.last_box, next_line.first_box
    if _BULLET.match(next_line.text):
        return False
    pitch = box.bottom - next_box.bottom
    is_same_page = line.page_index == next_line.page_index
    if is_same_page and abs(pitch) < box.height / 2:  # A change of font can split a line.
        return True
    ends_sentence = bool(_SENTENCE_END.search(line.text))
    if next_line.text[0].islower() and not (ends_sentence or line.cells or next_line.cells):
        return True
    has_same_size = abs(box.height - next_box.height) <= _MAX_HEIGHT_DIFFERENCE * box.height
    is_adjacent = pitch <= max_pitch if is_same_page and pitch > 0 else not ends_sentence
    next_word_width = _MAX_WORD_SPACE * box.height * (len(next_line.text.split()[0]) + 2)
    ragged_width = 0 if ends_sentence else _MAX_FREE_WIDTH_RATIO * (box.right - line.first_box.left)
    is_full = (
        line.free_width <= max(next_word_width, ragged_width)
        and len(line.text) >= _MIN_WRAPPED_LINE_CHARACTERS
    )
    return has_same_size and is_adjacent and is_full and not (line.cells or next_line.cells)


def _build_rows(lines: list[_Line]) -> list[Row]:
    """Assign each group of words to the nearest column of the line that has the most groups."""
    columns = max((line.cells for line in lines), key=len)
    first_cells = lines[0].cells
    has_header = len(first_cells) == len(columns) and all(
        text[0].isalpha() and not text[0].islower() and text[-1] != ":" for *_, text in first_cells
    )
    rows = []
    for line in lines:
        row = [Cell("", is_header=has_header and line is lines[0]) for _ in columns]
        for left, right, text in line.cells:
            overlaps = [min(right, column[1]) - max(left, column[0]) for column in columns]
            row[overlaps.index(max(overlaps))].text += " " + _HYPHENATED_WORD.sub(r"\1-\2", text)
        rows.append(row)
    return rows
