"""Parse Word documents, which Mammoth first converts to HTML."""

import io
import re
import zipfile
from collections import Counter

import mammoth

from factmill.readers import files
from factmill.readers.element_trees import Element, extract_text, parse_xml
from factmill.readers.html import create_renderer, find_title_heading, parse_html, pop_title
from factmill.readers.page_builder import PageBuilder
from factmill.readers.pages import Page

_STYLE_MAP = "p[style-name='Title'] => h1.title:fresh"
_HEADER_OR_FOOTER_PART = re.compile(r"word/(?:header|footer)\d*\.xml")
_CORE_PROPERTIES_PART = "docProps/core.xml"
# A number other than a year, which can label a column.
_VALUE = re.compile(r"(?!(?:19|20)\d\d$)[-+−$€£]?\d[\d.,/ -]*%?")


def parse_docx_page(content: bytes, default_title: str, drop_counts: Counter[str]) -> Page:
    """Return a document as a page, with tracked changes accepted and footnotes at the end.

    Its title is the paragraph in the Title style, the only top-level heading, or the title in the
    document's properties.
    """
    try:
        property_title = _read_package(content, drop_counts)
        conversion = mammoth.convert_to_html(
            io.BytesIO(content),
            style_map=_STYLE_MAP,
            include_embedded_style_map=False,
            convert_image=lambda image: [],
        )
    except Exception as error:  # The archive, its XML and its schema each have error types.
        raise ValueError(f"not a readable Word document: {error}") from None
    root = parse_html(f"<body>{conversion.value}</body>", drop_counts)
    for back_link in root.xpath("//li//a[contains(@href, 'note-ref-')]"):
        back_link.drop_tree()
    for table in root.xpath("//table[not(thead)]"):
        _flag_header_row(table)
    builder = PageBuilder(property_title or default_title, drop_counts)
    renderer = create_renderer(builder)
    title_heading = next(iter(root.xpath("//h1[@class='title']")), find_title_heading(root))
    if title_heading is not None:
        builder.title = pop_title(title_heading, renderer) or builder.title
    renderer.render_tree(root)
    return builder.build_page()


def _read_package(content: bytes, drop_counts: Counter[str]) -> str:
    """Check the size of the XML parts, count the omitted ones, and return the title property."""
    with zipfile.ZipFile(io.BytesIO(content)) as package:
        parts = [part for part in package.infolist() if "/media/" not in part.filename]
        if sum(part.file_size for part in parts) > files.MAX_RECORD_BYTES:
            raise ValueError(f"the uncompressed size exceeds {files.MAX_RECORD_BYTES >> 20} MB")
        part_names = package.namelist()
        for name in filter(_HEADER_OR_FOOTER_PART.fullmatch, part_names):
            has_text = bool(extract_text(parse_xml(package.read(name))))
            drop_counts["running headers, footers and page numbers"] += has_text
        if _CORE_PROPERTIES_PART not in part_names:
            return ""
        return extract_text(parse_xml(package.read(_CORE_PROPERTIES_PART)).find("{*}title"))


def _flag_header_row(table: Element) -> None:
    """Treat the first row as a header, as Word does, unless it is a property or holds values."""
    rows = [row for row in table.xpath("tr | tbody/tr") if len(row) > 1]
    if len(rows) < 2:
        return
    texts = [extract_text(cell) for cell in rows[0]]
    is_bold = [cell.find(".//strong") is not None for cell in rows[0]]
    is_property = texts[0].endswith(":") or is_bold == [True, False]
    if not (is_property or any(map(_VALUE.fullmatch, texts))):
        for cell in rows[0]:
            cell.tag = "th"
