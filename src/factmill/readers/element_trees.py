"""Parse untrusted XML, and render a tree of XML or HTML elements as page text."""

import enum
from collections.abc import Callable
from typing import Any

from lxml import etree

from factmill.readers.page_builder import PageBuilder, normalize_whitespace
from factmill.readers.page_tables import ITEM_SEPARATOR, Cell, Row, parse_span
from factmill.readers.superscripts import (
    CONTEXT_CHARACTERS,
    FOOTNOTE_MARKS_LABEL,
    render_superscript,
)

Element = Any


class Role(enum.Enum):
    """How `TreeRenderer` renders an element."""

    SKIP, INLINE, SUPERSCRIPT, SPACE, BLOCK, BULLET, HEADING = range(7)
    TABLE, ROW, CELL, HEADER_CELL = range(7, 11)


def parse_xml(content: bytes) -> Element:
    """Return the root element of `content`, with network access and entity expansion disabled."""
    # `huge_tree` permits text nodes over 10 MB. Callers have already limited the record size.
    parser = etree.XMLParser(
        resolve_entities=False,
        no_network=True,
        huge_tree=True,
        remove_comments=True,
        remove_pis=True,
    )
    try:
        root = etree.fromstring(content, parser)
    except etree.XMLSyntaxError as error:
        raise ValueError(f"not well-formed XML: {error.msg}") from None
    internal_dtd: Any = root.getroottree().docinfo.internalDTD
    if internal_dtd is not None and internal_dtd.entities():
        raise ValueError("the DTD declares XML entities, and entity expansion is disabled")
    return root


def extract_text(element: Element) -> str:
    """Return the text nodes under `element` joined by spaces, or "" if `element` is None."""
    return "" if element is None else normalize_whitespace(" ".join(element.itertext()))


class TreeRenderer:
    """Adds the text of element trees to a page, in document order."""

    def __init__(
        self,
        builder: PageBuilder,
        get_role: Callable[[Element], Role],
        get_heading_level: Callable[[Element], int] = lambda heading: 2,
    ) -> None:
        self._builder, self._get_role = builder, get_role
        self._get_heading_level = get_heading_level
        self._fragments: list[str] = []
        self._rows: list[Row] = []
        # Only the first line of a list item gets a bullet marker.
        self._is_bullet = False
        # The enclosing cell or heading, whose descendants cannot start a new line.
        self._single_line_element: Element = None

    def render_tree(self, root: Element) -> None:
        """Add the blocks under `root` to the page."""
        self._walk_tree(root)
        self._flush_table()
        self._flush_line()

    def render_line(self, root: Element) -> str:
        """Return the text under `root` as one line, without adding it to the page."""
        self._single_line_element = root.getroottree()
        self._walk_tree(root)
        self._single_line_element = None
        return normalize_whitespace(self._drain_text())

    def _walk_tree(self, root: Element) -> None:
        role_stack: list[Role] = []
        # Attribute access on an enum class is a large part of the cost of this loop.
        skip, inline, superscript = Role.SKIP, Role.INLINE, Role.SUPERSCRIPT
        walker = etree.iterwalk(root, events=("start", "end"))
        for event, element in walker:
            is_start = event == "start"
            role = self._get_role(element) if is_start else role_stack.pop()
            is_leaf = role is skip or role is superscript
            if not (is_leaf or role is inline):
                self._handle_boundary(element, role, is_start)
            if not is_start:
                if element is not root and (tail := element.tail):
                    self._fragments.append(tail)
                continue
            role_stack.append(role)
            if is_leaf:
                walker.skip_subtree()
                if role is superscript:
                    self._add_superscript(element)
            elif text := element.text:
                self._fragments.append(text)

    def _handle_boundary(self, element: Element, role: Role, is_start: bool) -> None:
        """Handle the start or end tag of an element that is not inline."""
        if role is Role.SPACE:
            self._fragments.append(" ")
        elif element is self._single_line_element:
            self._single_line_element = None
            if role is Role.HEADING:
                self._builder.add_heading(self._get_heading_level(element), self._drain_text())
            else:
                self._add_cell(element, role)
        elif self._single_line_element is not None:
            self._fragments.append(ITEM_SEPARATOR)
        else:
            if role is Role.TABLE:
                self._flush_table()
            self._flush_line()
            if role is Role.BULLET:
                self._is_bullet = is_start
            elif role is Role.ROW and is_start:
                self._rows.append([])
            elif role in (Role.HEADING, Role.CELL, Role.HEADER_CELL):
                self._single_line_element = element

    def _add_cell(self, element: Element, role: Role) -> None:
        text = self._drain_text()
        spans = parse_span(element.get("rowspan")), parse_span(element.get("colspan"))
        if not self._rows:
            self._rows.append([])
        # Only a cell in the first rows or the first column can be a header by its font.
        is_bold = (len(self._rows) <= 2 or not self._rows[-1]) and _is_bold(element)
        self._rows[-1].append(Cell(text, role is Role.HEADER_CELL, *spans, is_bold))

    def _add_superscript(self, element: Element) -> None:
        text = "".join(element.itertext())
        preceding_text = "".join(self._fragments[-2:])[-CONTEXT_CHARACTERS:]
        rendered_text = render_superscript(text, preceding_text, element.tail or "")
        if text.strip() and not rendered_text.strip():
            self._builder.drop_counts[FOOTNOTE_MARKS_LABEL] += 1
        if rendered_text:
            self._fragments.append(rendered_text)

    def _drain_text(self) -> str:
        text = "".join(self._fragments)
        self._fragments.clear()
        return text

    def _flush_table(self) -> None:
        if self._rows:
            self._builder.add_table(self._rows)
            self._rows = []

    def _flush_line(self) -> None:
        line = self._drain_text()
        if not line.strip():
            return
        if self._is_bullet:
            self._builder.add_bullet(line)
        else:
            self._builder.add_paragraph(line)
        self._is_bullet = False


def _is_bold(element: Element) -> bool:
    """Return whether one bold HTML or SPL element holds all the text of `element`."""
    while len(element) and not (element.text or "").strip():
        element, *siblings = element
        if (element.tail or "").strip() or any(map(extract_text, siblings)):
            return False
        if element.tag in ("b", "strong") or "bold" in element.get("styleCode", "").lower():
            return True
    return False
