"""Convert wikitext to the headings, paragraphs, lists, tables, infoboxes and links of a page."""

import html
import re
from collections.abc import Iterator
from typing import Any

import mwparserfromhell
from mwparserfromhell import nodes

from factmill.readers.page_builder import (
    PageBuilder,
    encode_link,
    normalize_whitespace,
    strip_links,
)
from factmill.readers.page_tables import ITEM_SEPARATOR, Cell, Row
from factmill.readers.superscripts import (
    CONTEXT_CHARACTERS,
    FOOTNOTE_MARKS_LABEL,
    render_superscript,
)
from factmill.readers.wikitext_tables import (
    is_infobox,
    is_layout_field,
    split_named_arguments,
    split_table,
)
from factmill.readers.wikitext_templates import get_renderer, is_annotation

_REMOVED_MARKUP_LABEL = "wiki citations, comments, formulas and galleries"
_REMOVED_TEMPLATES_LABEL = "wiki templates with no known text"
_REMOVED_LINKS_LABEL = "wiki image, category and interlanguage links"
_REMOVED_FIELDS_LABEL = "infobox fields for layout, images and URLs"

# mwparserfromhell is many times slower per node than a regular expression, so the most common
# constructs are substituted before parsing when they contain no nested markup.
_COMMENT_OR_NON_TEXT_TAG = re.compile(
    r"<(?:!--.*?(?:-->|\Z)|ref\b[^<>]*/>|(ref|math|gallery|timeline|chem|score|rt|rp)\b[^<>]*>"
    r"[^<]*+(?:<(?!/?\1\b)[^<]*+)*+</\1\s*>)",
    re.DOTALL | re.IGNORECASE,
)
_SIMPLE_WIKILINK = re.compile(r"\[\[([^][{}<>|:=\n]+)(?:\|([^][{}<>|=\n]+))?\]\]([a-z]*)")
_BRACES_PATTERN = r"\{\{(?:[^{}]++|%s)*+\}\}"
_NESTED_BRACES_PATTERN = _BRACES_PATTERN % (_BRACES_PATTERN % (_BRACES_PATTERN % "(?!)"))
_TEMPLATE = re.compile(r"\{\{([^{}|:]*+)(?:[^{}]++|" + _NESTED_BRACES_PATTERN + r")*+\}\}")
_SIMPLE_EXTERNAL_LINK = re.compile(r"\[(?:https?:)?//[^][\s]+ ?([^][\n]*)\]")
_STYLE_TAG = re.compile(r"</?(?:sub|sup|ruby|rb|small|big|span|i|b|u|s|em|code|tt|var)\b[^<>]*>")
_SUPERSCRIPT = re.compile(r"<sup\b[^<>]*>([^<]*)</sup>")
_LINE_BREAK_TAG = re.compile(r"</?br ?/?>", re.IGNORECASE)
# A template whose first argument is a name or a word, and whose others are not named.
_POSITIONAL_TEMPLATE = re.compile(r"\{\{[^{}|]+\|([^\W\d_][^{}|=\n]{2,60})(?:\|[^{}=\n]*)?\}\}")
_ENDS_WITHIN_SENTENCE = re.compile(r"(?:\w|\]\]|,) $")
_CONTINUES_SENTENCE = re.compile(r" [a-z]")
_MEDIA_FILE_SUFFIX = re.compile(
    r"\.(?:jpe?g|png|gif|svg|tiff?|web[pm]|og[gva]|mid|mp3|wav|flac|pdf|djvu)$", re.IGNORECASE
)
_TITLE_QUALIFIER = re.compile(r" \([^()]*\)$")
_EMPHASIS = re.compile(r"''+")
_BEHAVIOR_SWITCH = re.compile(r"__[A-Z]+__")
_TABLE = re.compile(r"\{\|(?:[^|{]++|\|(?!\})|\{(?!\|))*+\|\}")
_MARKUP_CHARACTER = re.compile(r"[{<[]")
_HEADING = re.compile(r"(={1,6})(.+?)\1\s*")
_INTERLANGUAGE_PREFIX = re.compile(r"[a-z]{2,3}(?:-[a-z]+)*|simple")
# Removing a template, such as a pronunciation in parentheses, leaves these sequences in the text.
_PUNCTUATION_AFTER_PARENTHESIS = re.compile(r"\([ ,;:]++")
_EMPTY_PARENTHESES_OR_EXTRA_SPACE = re.compile(r" (?:\(\)|(?=[,;] |\.(?: |$)))")
_RESIDUAL_MARKUP = re.compile(r"\[\[|\]\]|\{\{|\}\}|</?[a-zA-Z][^<>\n]*>|\{\|.*|\|[-}].*|----+")
# A placeholder with a parsed table's or infobox's index. The delimiter is invalid in XML.
_TABLE_PLACEHOLDER = re.compile("\x04([0-9]+)\x04")
_CELL_LINE_BREAK = re.compile(r"\n[*#:;]*")
_CELL_MARKUP = re.compile(r"[][{}<&|(\n\x04]|--| [,;.]")
_MAX_TABLE_DEPTH = 3
_OPENING_DELIMITER = re.compile(r"\{\{|\[\[|<(?:table|syntaxhighlight|source|imagemap|graph|pre)\b")
_CLOSING_DELIMITER = re.compile(r"\}\}|\]\]|</(?:table|syntaxhighlight|source|imagemap|graph|pre)>")
_NON_TEXT_TAGS = {
    *"ref references math gallery timeline imagemap chem ce score graph mapframe hiero".split(),
    *"templatedata templatestyles includeonly inputbox categorytree syntaxhighlight source".split(),
}
_BLOCK_TAGS = {*"p div blockquote center ul ol dl poem pre".split()}
_CANONICAL_MEDIA_NAMESPACES = "file", "image", "media", "category"


class WikitextParser:
    """Parses one article, and adds its blocks to a `PageBuilder` with their links encoded."""

    def __init__(self, builder: PageBuilder, media_namespaces: list[str], language: str) -> None:
        """`media_namespaces` are the wiki's localized file and category prefixes, in lowercase."""
        self._builder, self._drop_counts = builder, builder.drop_counts
        self._media_namespaces = {*media_namespaces, *_CANONICAL_MEDIA_NAMESPACES}
        self._language = language
        self._tables: list[list[Row]] = []

    def parse_article(self, wikitext: str) -> None:
        text, removed_count = _COMMENT_OR_NON_TEXT_TAG.subn("", wikitext)
        self._drop_counts[_REMOVED_MARKUP_LABEL] += removed_count
        text = _EMPHASIS.sub("", text)
        text = _BEHAVIOR_SWITCH.sub("", text)
        text = _SUPERSCRIPT.sub(self._render_superscript_tag, text)
        text = _STYLE_TAG.sub("", text)
        text = _LINE_BREAK_TAG.sub(ITEM_SEPARATOR, text)
        self._add_lines(self._render_markup(text))

    def _render_superscript_tag(self, match: re.Match[str]) -> str:
        preceding_text = match.string[max(match.start() - CONTEXT_CHARACTERS, 0) : match.start()]
        preceding_text = html.unescape(preceding_text).removesuffix("]]").removesuffix("</sub>")
        following_text = match.string[match.end() : match.end() + CONTEXT_CHARACTERS]
        text = render_superscript(html.unescape(match[1]), preceding_text, following_text)
        self._drop_counts[FOOTNOTE_MARKS_LABEL] += bool(match[1] and not text)
        return text

    def _render_markup(self, text: str) -> str:
        """Render templates, links and tags, and replace tables and infoboxes with placeholders."""
        text = _TEMPLATE.sub(self._substitute_template, text)
        text = _SIMPLE_WIKILINK.sub(_render_simple_wikilink, text)
        text = _SIMPLE_EXTERNAL_LINK.sub(r"\1", text)
        text = "\n".join(map(self._render_chunk, _split_balanced_chunks(text)))
        for _ in range(_MAX_TABLE_DEPTH):
            text = _TABLE.sub(lambda table: self._store_table(split_table(table[0])), text)
        return text

    def _substitute_template(self, match: re.Match[str]) -> str:
        """Return the matched template unchanged if it has a renderer, and otherwise its text."""
        template, name = match[0], match[1]
        if get_renderer(name, self._language):
            return template
        if is_infobox(name):
            return self._render_infobox(template)
        # An unknown template that takes the position of a phrase usually displays its argument.
        preceding_text = match.string[max(match.start() - 3, 0) : match.start()]
        is_phrase = _ENDS_WITHIN_SENTENCE.search(preceding_text) or (
            not preceding_text[-1:].strip() and _CONTINUES_SENTENCE.match(match.string, match.end())
        )
        positional_template = is_phrase and _POSITIONAL_TEMPLATE.fullmatch(template)
        if positional_template and not is_annotation(name):
            return positional_template[1]
        self._drop_counts[_REMOVED_TEMPLATES_LABEL] += 1
        return ""

    def _render_infobox(self, template: str) -> str:
        """Store a table with a property row for each field, and return its placeholder."""
        rows = []
        for name, value in split_named_arguments(template):
            is_layout = is_layout_field(name) and not value.startswith("{{")
            if is_layout or _MEDIA_FILE_SUFFIX.search(value):
                self._drop_counts[_REMOVED_FIELDS_LABEL] += 1
            elif value != self._builder.title:
                text = self._render_markup(value) if _MARKUP_CHARACTER.search(value) else value
                label = name.replace("_", " ").rstrip("0123456789")
                rows.append([Cell(label, is_header=True), Cell(f"\n{text}")])
        return self._store_table(rows)

    def _store_table(self, rows: list[Row]) -> str:
        """Store `rows` as plain text, and return its placeholder and those of nested tables."""
        nested_indices = []
        for row in rows:
            for cell in row:
                if _CELL_MARKUP.search(cell.text):
                    nested_indices += _TABLE_PLACEHOLDER.findall(cell.text)
                    text = _TABLE_PLACEHOLDER.sub("", cell.text)
                    items = _CELL_LINE_BREAK.sub(ITEM_SEPARATOR, text).split(ITEM_SEPARATOR)
                    cell.text = ITEM_SEPARATOR.join(filter(None, map(clean_line, items)))
        # A property whose value rendered as nothing would be a line with only its name.
        self._tables.append(
            [row for row in rows if not (len(row) == 2 and row[0].is_header and not row[1].text)]
        )
        indices = len(self._tables) - 1, *nested_indices
        return "".join(f"\n\x04{index}\x04\n" for index in indices)

    def _add_lines(self, text: str) -> None:
        """Add each line of `text`, joining consecutive plain lines into a paragraph."""
        builder = self._builder
        subject = encode_link(builder.title, _TITLE_QUALIFIER.sub("", builder.title))
        paragraph_lines: list[str] = []
        for line in [*text.split("\n"), ""]:
            placeholder = _TABLE_PLACEHOLDER.search(line) if "\x04" in line else None
            ends_paragraph = placeholder or not line.strip() or line[0] in "=*#:;"
            if ends_paragraph and paragraph_lines:
                builder.add_paragraph(clean_line(" ".join(paragraph_lines)))
                paragraph_lines.clear()
            if not ends_paragraph:
                paragraph_lines.append(line)
            elif placeholder:
                builder.add_table(self._tables[int(placeholder[1])], subject)
                builder.add_paragraph(clean_line(_TABLE_PLACEHOLDER.sub("", line)))
            elif heading := _HEADING.fullmatch(line):
                builder.add_heading(len(heading[1]), clean_line(heading[2]))
            elif body := line.lstrip("*#:; "):
                markers = line[: len(line) - len(body)]
                if "*" in markers or "#" in markers:
                    builder.add_bullet(clean_line(body))
                else:
                    builder.add_paragraph(clean_line(body))

    def _render_chunk(self, chunk: str) -> str:
        if not _MARKUP_CHARACTER.search(chunk):
            return chunk
        # The "." prefix prevents the parser from matching a leading table, list or heading.
        wikicode = mwparserfromhell.parse(f".{chunk}", skip_style_tags=True)
        return self._render_wikicode(wikicode)[1:]

    def _render_wikicode(self, wikicode: Any) -> str:
        return "".join(map(self._render_node, wikicode.nodes)) if wikicode is not None else ""

    def _render_node(self, node: Any) -> str:
        match node:
            case nodes.Text() | nodes.HTMLEntity():
                return str(node)
            case nodes.Template():
                return self._render_template(node)
            case nodes.Wikilink():
                return self._render_wikilink(self._render_wikicode(node.title).strip(), node.text)
            case nodes.ExternalLink():
                return self._render_wikicode(node.title) if node.brackets else str(node.url)
            case nodes.Heading():
                delimiter = "=" * node.level
                return f"{delimiter}{self._render_wikicode(node.title)}{delimiter}"
            case nodes.Tag():
                return self._render_tag(node)
        return ""

    def _render_template(self, template: Any) -> str:
        """Render a template from its positional arguments and those that hold its text."""
        # A parser function has its first argument after a colon, as in `{{formatnum:1200}}`.
        name, _, first_argument = self._render_wikicode(template.name).partition(":")
        if not (renderer := get_renderer(name, self._language)):
            if is_infobox(name):
                return self._render_infobox(str(template))
            self._drop_counts[_REMOVED_TEMPLATES_LABEL] += 1
            return ""
        arguments = [first_argument] if first_argument else []
        for parameter in template.params:
            parameter_name = str(parameter.name).strip()
            if parameter_name.isdecimal() or parameter_name in ("text", "quote"):
                arguments.append(self._render_wikicode(parameter.value).strip())
            elif parameter_name in ("lt", "fr", "texte"):  # The label of an interlanguage link.
                arguments.insert(0, self._render_wikicode(parameter.value).strip())
        return renderer(arguments)

    def _render_wikilink(self, target: str, label: Any) -> str:
        """Return an encoded link, or "" for a file, category or interlanguage link."""
        prefix, colon, _ = target.partition(":")
        # A dump does not list the aliases of a namespace, such as `Bild` for `Datei`.
        is_media_link = prefix.strip().lower() in self._media_namespaces or (
            prefix and _MEDIA_FILE_SUFFIX.search(target)
        )
        is_interlanguage_link = label is None and _INTERLANGUAGE_PREFIX.fullmatch(prefix)
        if colon and (is_media_link or is_interlanguage_link):
            self._drop_counts[_REMOVED_LINKS_LABEL] += 1
            return ""
        label_text = self._render_wikicode(label) or target.lstrip(":")
        return _encode_wikilink(strip_links(target).lstrip(":"), strip_links(label_text))

    def _render_tag(self, tag: Any) -> str:
        name = str(tag.tag).strip().lower()
        if name in _NON_TEXT_TAGS:
            self._drop_counts[_REMOVED_MARKUP_LABEL] += 1
            return ""
        if tag.wiki_markup and tag.self_closing:  # A list marker, an indent or a horizontal rule.
            return "" if name == "hr" else str(tag.wiki_markup)
        content = self._render_wikicode(tag.contents)
        # The parts of a table are rewritten in wikitext syntax, for `split_table`.
        if name in ("td", "th"):
            attributes = "".join(map(str, tag.attributes)).replace("|", "").replace("\n", " ")
            return f"\n{'!' if name == 'th' else '|'} {attributes} | {content}"
        if name == "caption":
            return f"\n|+ {content}"
        if name == "tr":
            return f"\n|-\n{content}"
        if name == "table":
            return f"\n{{|\n{content}\n|}}\n"
        if name == "li":
            return f"\n* {content}"
        if name in _BLOCK_TAGS:
            return f"\n\n{content}\n\n"
        return ITEM_SEPARATOR if name == "br" else content


def _render_simple_wikilink(match: re.Match[str]) -> str:
    target, label, suffix = match.groups()
    return _encode_wikilink(target, (label or target) + suffix)


def _encode_wikilink(target: str, label: str) -> str:
    """Encode a link to the canonical title of `target`.

    A section can be about another entity than its article, so a link to one gives only `label`,
    unless that is the article's title.
    """
    title, _, section = target.replace("_", " ").partition("#")
    title = title.strip()
    if not title or (section and label.casefold() != title.casefold()):
        return label
    return encode_link(title[:1].upper() + title[1:], label)


def _split_balanced_chunks(text: str) -> Iterator[str]:
    """Yield lines, joining those that a template, link or tag spans.

    A construct that is never closed ends at the next heading.
    """
    pending_lines: list[str] = []
    depth = 0
    for line in text.split("\n"):
        if pending_lines and (depth <= 0 or line.startswith("==")):
            yield "\n".join(pending_lines)
            pending_lines, depth = [], 0
        if pending_lines or _MARKUP_CHARACTER.search(line):
            pending_lines.append(line)
            depth += len(_OPENING_DELIMITER.findall(line)) - len(_CLOSING_DELIMITER.findall(line))
        else:
            yield line
    yield "\n".join(pending_lines)


def clean_line(line: str) -> str:
    """Remove residual markup and punctuation, decode HTML entities and normalize whitespace."""
    text = normalize_whitespace(html.unescape(_RESIDUAL_MARKUP.sub("", line)))
    text = _PUNCTUATION_AFTER_PARENTHESIS.sub("(", text)
    return _EMPTY_PARENTHESES_OR_EXTRA_SPACE.sub("", text)
