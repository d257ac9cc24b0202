"""Parse drug labels in HL7 Structured Product Labeling (SPL), as distributed by DailyMed."""

import re
from collections import Counter

from factmill.readers.element_trees import Element, Role, TreeRenderer, extract_text, parse_xml
from factmill.readers.page_builder import PageBuilder, normalize_whitespace
from factmill.readers.pages import Page

_HL7_PREFIX = "{urn:hl7-org:v3}"
_NAMESPACES = {"v": _HL7_PREFIX[1:-1]}
_ROLES_BY_TAG = {
    **dict.fromkeys(["section", "text", "paragraph", "list", "caption", "br"], Role.BLOCK),
    **dict.fromkeys(["subject", "subject2", "observationMedia", "renderMultiMedia"], Role.SKIP),
    **{"table": Role.TABLE, "tr": Role.ROW, "td": Role.CELL, "th": Role.HEADER_CELL},
    **{"item": Role.BULLET, "title": Role.HEADING, "footnote": Role.SPACE, "sup": Role.SUPERSCRIPT},
}
_SECTION_NUMBER_OR_COLON = re.compile(r"^\d+(?:\.\d+)*\.? (?=\D)|:$")
_DISPLAY_NAME_BOILERPLATE = re.compile(
    r"^SPL (?:unclassified|\w+ data elements).*|^SPL | section$", re.IGNORECASE
)
_TOP_LEVEL_SECTION_PATH = "v:component/v:structuredBody/v:component/v:section"
_PRODUCT_NAME_XPATH = "//v:manufacturedProduct/v:name | //v:manufacturedMedicine/v:name"


def parse_spl_page(content: bytes, default_title: str, drop_counts: Counter[str]) -> Page:
    """Return an SPL document as a page, titled by its first product name or its `<title>`."""
    root = parse_xml(content)
    candidate_titles = [
        *map(extract_text, root.xpath(_PRODUCT_NAME_XPATH, namespaces=_NAMESPACES)),
        extract_text(root.find(f"{_HL7_PREFIX}title")),
    ]
    builder = PageBuilder(next(filter(None, candidate_titles), default_title), drop_counts)
    renderer = TreeRenderer(builder, _get_role, _get_heading_level)
    for section in root.iterfind(_TOP_LEVEL_SECTION_PATH, _NAMESPACES):
        for title in section.iter(f"{_HL7_PREFIX}title"):
            heading = _SECTION_NUMBER_OR_COLON.sub("", _extract_title_text(title))
            title.clear(keep_tail=True)
            title.text = heading
        if not section.findtext(f"{_HL7_PREFIX}title"):
            code = section.find(f"{_HL7_PREFIX}code")
            display_name = "" if code is None else code.get("displayName", "")
            builder.add_heading(2, _DISPLAY_NAME_BOILERPLATE.sub("", display_name))
        renderer.render_tree(section)
    document_ids = root.xpath("v:id/@root", namespaces=_NAMESPACES)
    return builder.build_page(str(document_ids[0]) if document_ids else None)


def _extract_title_text(title: Element) -> str:
    """Return the text of a `<title>` element, with each `<br>` replaced by a space."""
    for line_break in title.iter(f"{_HL7_PREFIX}br"):
        line_break.text = " "
    return normalize_whitespace("".join(title.itertext()))


def _get_role(element: Element) -> Role:
    tag = str(element.tag).removeprefix(_HL7_PREFIX)
    is_list_marker = tag == "caption" and element.getparent().tag == f"{_HL7_PREFIX}item"
    if is_list_marker or (tag == "title" and not element.text):
        return Role.SKIP
    if tag == "td" and element.getparent().getparent().tag == f"{_HL7_PREFIX}thead":
        return Role.HEADER_CELL
    return _ROLES_BY_TAG.get(tag, Role.INLINE)


def _get_heading_level(title: Element) -> int:
    return 1 + sum(1 for _ in title.iterancestors(f"{_HL7_PREFIX}section"))
