"""Split wikitext tables into cells, and infobox templates into fields."""

import re
from collections.abc import Iterator

from factmill.readers.page_tables import Cell, Row, parse_span

_ROW_DELIMITER = re.compile(r"\n\s*\|-")
_LINE_DELIMITER = re.compile(r"\n\s*(\|\+|[|!])")
_HEADER_CELL_DELIMITER = re.compile(r"\|\||!!")
_SPAN_ATTRIBUTE = re.compile(r"""(row|col)span\s*=\s*["']?(\d+)""", re.IGNORECASE)
_ARGUMENT_TOKEN = re.compile(r"\{\{|\}\}|\[\[|\]\]|\|")
_INFOBOX_NAME = re.compile(
    r".*(?:infobox|taxobox|speciesbox).*|drugbox|geobox|person(?:data|endaten)|ficha de .*"
    r"|info/.*|карточка.*|基礎情報.*",
    re.IGNORECASE | re.DOTALL,
)
# The last word of the name of a field that configures the layout, or holds an image or a URL.
_LAYOUT_FIELD = re.compile(
    r"(?:^|[ _-])(?:image\w*|logo|caption|alt|size|width|upright|style|class|signature|embed|child"
    r"|website|url|pushpin.*|module)\d*$|^(?:image|logo|map)[ _\d]"
    r"|^(?:lat|long)[ _]?(?:[dms]|ns|ew)$",
    re.IGNORECASE,
)


def split_table(markup: str) -> list[Row]:
    """Return the rows of the table `{| ... |}`. A caption is a row with one cell."""
    rows: list[Row] = []
    for row_markup in _ROW_DELIMITER.split(markup.removesuffix("|}")):
        _, *fields = _LINE_DELIMITER.split(row_markup)
        row: Row = []
        for delimiter, line in zip(fields[::2], fields[1::2], strict=True):
            if delimiter == "|+":
                rows.append([_parse_cell(line, is_header=False)])
            elif delimiter == "!":
                row += [_parse_cell(cell, True) for cell in _HEADER_CELL_DELIMITER.split(line)]
            else:
                row += [_parse_cell(cell, False) for cell in line.split("||")]
        if row:
            rows.append(row)
    return rows


def _parse_cell(markup: str, is_header: bool) -> Cell:
    """Parse `attributes | content`, where the attributes and the bar are optional."""
    attributes, bar, content = markup.partition("|")
    if not bar:
        return Cell(markup, is_header)
    spans = {axis.lower(): span for axis, span in _SPAN_ATTRIBUTE.findall(attributes)}
    return Cell(content, is_header, parse_span(spans.get("row")), parse_span(spans.get("col")))


def is_infobox(template_name: str) -> bool:
    return bool(_INFOBOX_NAME.fullmatch(template_name.strip()))


def is_layout_field(field_name: str) -> bool:
    return bool(_LAYOUT_FIELD.search(field_name))


def split_named_arguments(template: str) -> Iterator[tuple[str, str]]:
    """Yield the name and wikitext of each non-empty named argument of `{{name|key=value}}`."""
    body = template[2:-2] + "|"
    depth = start = 0
    for token in _ARGUMENT_TOKEN.finditer(body):
        if token[0] != "|":
            depth = max(depth + (1 if token[0] in ("{{", "[[") else -1), 0)
        elif depth == 0 or token.end() == len(body):
            name, _, value = body[start : token.start()].partition("=")
            start = token.end()
            if value.strip():
                yield name.strip(), value.strip()
