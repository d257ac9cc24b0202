"""Read PubTator files: titles and abstracts, with the annotated mentions of entities."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator

from factmill.readers.files import File, read_lines
from factmill.readers.pages import SECTION_SEPARATOR, Mention, NumberedPages, Page, Section
from factmill.readers.read_statistics import ReadStatistics

_PASSAGE = re.compile(r"[^|\t]+\|([a-z]+)\|(.*)")
# A composite mention, such as "renal and hepatic failure", lists several ids.
_ID_SEPARATOR = re.compile(r"[|;,]")
_MISSING_IDS = {"", "-", "-1", "None"}
# Offsets drift by a few characters if an editor adds or removes trailing spaces.
_MAX_OFFSET_ERROR = 4


def read_pubtator(file: File, statistics: ReadStatistics) -> NumberedPages:
    """Yield the line number and page of each valid document."""
    for line_number, page_id, lines in _group_lines(file):
        statistics.records += 1
        try:
            yield line_number, _parse_document(page_id, lines, statistics.dropped)
        except ValueError as error:
            statistics.reject_record(file, line_number, error)


def _group_lines(file: File) -> Iterator[tuple[int, str, list[str]]]:
    """Yield the first line number, id and lines of each run of lines that start with one id."""

    def get_page_id(numbered_line: tuple[int, str]) -> str:
        return numbered_line[1].partition("\t")[0].partition("|")[0].strip()

    numbered_lines = (
        (line_number, line.rstrip("\r\n"))
        for line_number, line in enumerate(read_lines(file), 1)
        if line.strip()
    )
    for page_id, group in itertools.groupby(numbered_lines, get_page_id):
        line_numbers, lines = zip(*group, strict=True)
        yield line_numbers[0], page_id, list(lines)


def _parse_document(page_id: str, lines: list[str], drop_counts: Counter[str]) -> Page:
    """Return a page with a section for each passage. One with no annotation is left unlinked."""
    passages: dict[str, str] = {}
    annotations = []
    for line in lines:
        if passage := _PASSAGE.fullmatch(line):
            passages[passage[1]] = passage[2]
        elif len(fields := line.split("\t")) >= 5 and fields[1].isdecimal():
            annotations.append(fields)
        elif len(fields) >= 4:
            drop_counts["PubTator relation annotations"] += 1
        else:
            raise ValueError("expected `id|t|title`, `id|a|abstract` or a tab-separated annotation")
    if "t" not in passages:
        raise ValueError(f"expected a line that starts with `{page_id}|t|`")
    title = passages["t"]
    page = Page(page_id, title, sections=[Section(text=text) for text in passages.values() if text])
    # Some releases replace the quotation marks in an annotation's text with spaces.
    text, mentions = page.get_full_text().replace('"', " "), []
    for _, start_field, _, mention_text, _, *id_fields in annotations:
        start = int(start_field)
        if start > len(title):  # PubTator's offsets count one character after the title.
            start += len(SECTION_SEPARATOR) - 1 if title else -1
        start = _locate_mention(text, mention_text.replace('"', " "), start)
        end = start + len(mention_text)
        entity_ids = map(str.strip, _ID_SEPARATOR.split(id_fields[0] if id_fields else ""))
        entities = [entity for entity in dict.fromkeys(entity_ids) if entity not in _MISSING_IDS]
        if start < 0 or not mention_text:
            drop_counts["PubTator annotations whose offsets do not match their text"] += 1
        elif not entities:
            drop_counts["PubTator annotations with no entity id"] += 1
        else:
            mentions += [Mention(start, end, entity) for entity in entities]
    page.mentions = mentions or None
    return page


def _locate_mention(text: str, mention_text: str, start: int) -> int:
    """Return the offset of `mention_text` at or near `start`, or -1 if it is not there."""
    if text.startswith(mention_text, start):
        return start
    search_end = start + len(mention_text) + _MAX_OFFSET_ERROR
    return text.find(mention_text, max(start - _MAX_OFFSET_ERROR, 0), search_end)
