"""Build the sections of a page from headings, paragraphs, list items and table rows."""

import re
from collections import Counter

from factmill.readers.page_tables import Row, format_rows
from factmill.readers.pages import SECTION_SEPARATOR, Link, Page, Section

# An inline link is encoded as LINK_START target LINK_SEPARATOR label LINK_END. These control
# characters are invalid in XML, so they cannot occur in the source text.
LINK_START, LINK_SEPARATOR, LINK_END = "\x01", "\x02", "\x03"
_LINK_FIELD_PATTERN = f"[^{LINK_START}-{LINK_END}]*"
_ENCODED_LINK = re.compile(
    f"{LINK_START}({_LINK_FIELD_PATTERN}){LINK_SEPARATOR}({_LINK_FIELD_PATTERN}){LINK_END}"
)
_LINK_MARKUP = re.compile(
    f"{LINK_START}{_LINK_FIELD_PATTERN}{LINK_SEPARATOR}|[{LINK_START}-{LINK_END}]"
)
_MAX_HEADING_LEVEL = 6


def encode_link(target: str, label: str) -> str:
    """Return the inline encoding of a link, which `PageBuilder.build_page` decodes."""
    return f"{LINK_START}{target}{LINK_SEPARATOR}{label}{LINK_END}"


def strip_links(text: str) -> str:
    """Replace each encoded link with its label, and remove unmatched link delimiters."""
    if LINK_START in text or LINK_SEPARATOR in text or LINK_END in text:
        return _LINK_MARKUP.sub("", text)
    return text


def normalize_whitespace(text: str) -> str:
    """Strip `text` and collapse each run of whitespace to one space."""
    return " ".join(text.split())


class PageBuilder:
    """Accumulates the blocks of a page in reading order."""

    def __init__(self, title: str, drop_counts: Counter[str]) -> None:
        """`drop_counts` receives the number of omitted parts of the page, by reason."""
        self.title, self.drop_counts = title, drop_counts
        self._sections: list[tuple[str, list[str]]] = [("", [])]
        self._section_level = _MAX_HEADING_LEVEL
        self._in_list = False

    def add_heading(self, level: int, text: str) -> None:
        """Start a section, or add a `#` line if `level` is deeper than the current section's."""
        text = normalize_whitespace(strip_links(text))
        level = min(level, _MAX_HEADING_LEVEL)
        if level <= self._section_level:
            self._sections.append((text, []))
            self._section_level = level
        elif text:
            self._add_line(f"{'#' * level} {text}", is_list_item=False)

    def add_paragraph(self, text: str) -> None:
        self._add_line(normalize_whitespace(text), is_list_item=False)

    def add_bullet(self, text: str) -> None:
        if text := normalize_whitespace(text).lstrip("•· "):
            self._add_line(f"- {text}", is_list_item=True)

    def add_table(self, rows: list[Row], subject: str | None = None) -> None:
        """Add one line for each row. A property row is about `subject`, by default the title."""
        self._in_list = False
        for line in format_rows(rows, subject or self.title):
            # Without a tab, a line could be taken for the wrapped continuation of the last one.
            self._add_line(line, is_list_item="\t" in line)
        self._in_list = False

    def _add_line(self, line: str, is_list_item: bool) -> None:
        """Append `line`, preceded by a blank line unless it continues a list or a table."""
        if not line:
            return
        _, fragments = self._sections[-1]
        if fragments:
            fragments.append("\n" if is_list_item and self._in_list else "\n\n")
        fragments.append(line)
        self._in_list = is_list_item

    def build_page(self, page_id: str | None = None, has_links: bool = False) -> Page:
        """Return the page. With `has_links`, encoded links become `Link` spans in its full text."""
        sections, links = [], []
        offset = 0
        for heading, fragments in self._sections:
            if not (heading or fragments):
                continue
            encoded_text = "".join(fragments)
            # Splitting gives the leading text, then (target, label, following text) for each link.
            leading_text, *fields = (
                _ENCODED_LINK.split(encoded_text) if has_links else [encoded_text]
            )
            text_parts = [strip_links(leading_text)]
            offset += len(text_parts[0])
            link_fields = zip(fields[::3], fields[1::3], fields[2::3], strict=True)
            for target, label, following_text in link_fields:
                if trimmed_label := label.strip():
                    start = offset + label.index(trimmed_label)
                    links.append(Link(start, start + len(trimmed_label), target))
                text_parts += label, strip_links(following_text)
                offset += len(label) + len(text_parts[-1])
            sections.append(Section(heading=heading, text="".join(text_parts)))
            offset += len(SECTION_SEPARATOR)
        return Page(page_id, self.title or None, sections=sections, links=links or None)
