"""Parse HTML pages, removing boilerplate such as navigation. Markdown is first rendered to HTML."""

import codecs
import contextlib
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import yaml
from lxml import etree, html

from factmill.readers.boilerplate import find_main_element, is_boilerplate
from factmill.readers.element_trees import Element, Role, TreeRenderer
from factmill.readers.files import detect_encoding
from factmill.readers.page_builder import PageBuilder, normalize_whitespace
from factmill.readers.pages import Page
from factmill.readers.superscripts import FOOTNOTE_MARKS_LABEL

_BOILERPLATE_LABEL = "HTML elements that are hidden or boilerplate, such as navigation"
_NON_PROSE_LABEL = "formulas, graphics and ruby annotations"
_CODE_TAGS = "script", "style", "template"
_NON_PROSE_TAGS = "svg", "math", "canvas", "iframe", "object", "audio", "video", "rt", "rp", "rtc"
_BLOCK_TAGS = [
    *"p div section article main header footer aside figure figcaption ul ol dl dt dd".split(),
    *"caption blockquote pre hr br details summary address form fieldset legend center".split(),
]
_ROLES_BY_TAG = {
    **dict.fromkeys(_BLOCK_TAGS, Role.BLOCK),
    **dict.fromkeys([f"h{level}" for level in range(1, 7)], Role.HEADING),
    **{"table": Role.TABLE, "tr": Role.ROW, "td": Role.CELL, "th": Role.HEADER_CELL},
    **{"li": Role.BULLET, "sup": Role.SUPERSCRIPT, "title": Role.SKIP},
}
_TABLE_PART_ROLES = Role.ROW, Role.CELL, Role.HEADER_CELL
_FOOTNOTE_LINK_XPATHS = (
    "descendant::sup[descendant::a[contains(@href, '#')] or parent::a[starts-with(@href, '#')]]",
    "descendant::a[@role='doc-noteref' or @rel='footnote' or contains(@class, 'footnote-ref')]",
)
_MAX_FOOTNOTE_MARK_CHARACTERS = 20
_DECLARED_ENCODING = re.compile(
    rb"""<(?:meta\b[^>]*charset|\?xml\b[^>]*encoding)\s*=\s*["']?([\w-]+)""", re.IGNORECASE
)
_DECLARATION_BYTES = 4096
# The HTML standard gives these labels the meaning of a superset.
_ENCODING_SUPERSETS = {
    "ascii": "cp1252",
    "iso8859-1": "cp1252",
    "gb2312": "gb18030",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
}
_FRONT_MATTER = re.compile(r"\s*--- *\n(.*?\n)(?:---|\.\.\.)\s*\n", re.DOTALL)
_MARKDOWN_FOOTNOTE_MARK = re.compile(r"\[\^[^]\s]+\](?:: )?")
_MEASUREMENT = re.compile(r"[-+−]?[\d.,]+ ?%")


def parse_html_page(content: bytes, default_title: str, drop_counts: Counter[str]) -> Page:
    """Return the main content of an HTML document, titled by its `<h1>` or its `<title>`."""
    root = parse_html(_decode_markup(content), drop_counts)
    document_title = normalize_whitespace(root.findtext(".//title") or "")
    main_element = find_main_element(root)
    main_text_length = len(main_element.text_content())

    def get_content_role(element: Element) -> Role:
        if element is main_element or not is_boilerplate(element, main_text_length):
            return get_tag_role(element)
        drop_counts[_BOILERPLATE_LABEL] += bool(element.text_content().strip())
        return Role.SKIP

    builder = PageBuilder(document_title or default_title, drop_counts)
    renderer = create_renderer(builder, get_content_role)
    if headings := main_element.xpath(".//h1") or root.xpath("//h1[not(ancestor::aside)]"):
        # Of several headings, such as the site's name and the page's, `<title>` starts with one.
        title_heading = max(
            headings,
            key=lambda heading: document_title.startswith(heading.text_content().strip() or "\0"),
        )
        builder.title = pop_title(title_heading, renderer) or builder.title
    renderer.render_tree(main_element)
    for element in (main_element, *main_element.iterancestors()):
        siblings = *element.itersiblings(preceding=True), *element.itersiblings()
        drop_counts[_BOILERPLATE_LABEL] += sum(
            sibling.tag != "head" and bool(sibling.text_content().strip()) for sibling in siblings
        )
    return builder.build_page()


def _decode_markup(content: bytes) -> str:
    """Decode `content` as UTF-8, or else in its declared legacy encoding or the detected one.

    Editors save a page as UTF-8 without updating its declaration, so valid UTF-8 takes precedence.
    """
    with contextlib.suppress(UnicodeDecodeError):
        return content.decode()
    declaration = _DECLARED_ENCODING.search(content, 0, _DECLARATION_BYTES)
    label = declaration[1].decode().lower() if declaration else "utf-8"
    try:
        encoding = detect_encoding(content) if "utf" in label else codecs.lookup(label).name
        return content.decode(_ENCODING_SUPERSETS.get(encoding, encoding))
    except LookupError:
        raise ValueError(f"unknown character encoding `{label}`") from None


def parse_markdown_page(content: bytes, default_title: str, drop_counts: Counter[str]) -> Page:
    """Return a Markdown document as a page, titled by its front matter or its only `#` heading."""
    from markdown_it import MarkdownIt

    text = _decode_markup(content)
    title, text = _split_front_matter(text.replace("\r\n", "\n").replace("\r", "\n") + "\n")
    text, mark_count = _MARKDOWN_FOOTNOTE_MARK.subn("", text)
    drop_counts[FOOTNOTE_MARKS_LABEL] += mark_count
    rendered_html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text)
    root = parse_html(f"<body>{rendered_html}</body>", drop_counts)
    # Markdown requires a header row, so a table that has none starts with a row of data.
    for header_row in root.xpath("//thead/tr"):
        if any(_MEASUREMENT.fullmatch(cell.text or "") for cell in header_row):
            header_row.getparent().tag = "tbody"
            for cell in header_row:
                cell.tag = "td"
    builder = PageBuilder(title or default_title, drop_counts)
    renderer = create_renderer(builder)
    if (heading := find_title_heading(root)) is not None:
        if not title or normalize_whitespace(heading.text_content()) == title:
            builder.title = pop_title(heading, renderer) or default_title
        else:
            # As the shallowest heading, it would turn all the others into subheadings.
            heading.tag = "p"
    renderer.render_tree(root)
    return builder.build_page()


def _split_front_matter(text: str) -> tuple[str, str]:
    """Return the title in the YAML front matter of `text`, and the text after the front matter."""
    if not (front_matter := _FRONT_MATTER.match(text)):
        return "", text
    try:
        # YAML aliases are loaded as references, so they cannot cause exponential expansion.
        fields = yaml.load(front_matter[1], yaml.BaseLoader)
    except yaml.YAMLError:
        return "", text
    if not isinstance(fields, dict):
        return "", text
    title = fields.get("title")
    return title if isinstance(title, str) else "", text[front_matter.end() :]


def parse_html(text: str, drop_counts: Counter[str]) -> Element:
    """Return the root element, without scripts, styles, graphics and links to footnotes.

    Raise RecursionError if libxml2's depth limit is exceeded.
    """
    options: dict[str, Any] = {"remove_comments": True, "remove_pis": True, "huge_tree": True}
    parser = html.HTMLParser(encoding="utf-8", no_network=True, **options)
    # The default lookup calls Python for every element, to give form elements their own classes.
    parser.set_element_class_lookup(etree.ElementDefaultClassLookup(element=html.HtmlElement))
    root: Element = etree.fromstring(text.encode() or b" ", parser)
    if any("depth" in entry.message for entry in parser.error_log):
        raise RecursionError
    if root is None:
        return html.Element("html")
    drop_counts[_NON_PROSE_LABEL] += sum(
        element.tag != "rp" and bool(element.text_content().strip())
        for element in root.iter(*_NON_PROSE_TAGS)
    )
    etree.strip_elements(root, *_CODE_TAGS, *_NON_PROSE_TAGS, with_tail=False)
    for xpath in _FOOTNOTE_LINK_XPATHS:
        for link in root.xpath(xpath):
            if 0 < len(link.text_content().strip()) <= _MAX_FOOTNOTE_MARK_CHARACTERS:
                drop_counts[FOOTNOTE_MARKS_LABEL] += 1
                link.clear(keep_tail=True)
    return root


def find_title_heading(root: Element) -> Element:
    """Return the first heading if it is the only `<h1>`, and otherwise None."""
    headings = root.xpath("//h1 | //h2 | //h3")
    heading_tags = [heading.tag for heading in headings]
    return headings[0] if heading_tags.count("h1") == 1 and heading_tags[0] == "h1" else None


def pop_title(heading: Element, renderer: TreeRenderer) -> str:
    """Remove the content of `heading` from its tree and return its text."""
    heading.attrib.clear()
    title = renderer.render_line(heading)
    heading.clear(keep_tail=True)
    return title


def get_tag_role(element: Element) -> Role:
    """Return the role of `element`, regardless of whether it is boilerplate."""
    role = _ROLES_BY_TAG.get(element.tag, Role.INLINE)
    if role is Role.HEADING and not element.text_content().strip():
        return Role.SKIP
    if role in _TABLE_PART_ROLES:
        # A cell that holds sections or tables lays out the page, and is not a value.
        if len(element) and next(element.iter("h2", "table"), None) is not None:
            return Role.BLOCK if role is not Role.ROW else role
        if role is Role.CELL and element.getparent().getparent().tag == "thead":
            return Role.HEADER_CELL
    return role


def create_renderer(
    builder: PageBuilder, get_role: Callable[[Element], Role] = get_tag_role
) -> TreeRenderer:
    return TreeRenderer(builder, get_role, lambda heading: int(heading.tag[1]))
