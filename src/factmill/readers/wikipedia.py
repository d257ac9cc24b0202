"""Read MediaWiki XML dumps and WikiExtractor output."""

import html
import re
from collections import Counter
from collections.abc import Iterator
from urllib.parse import unquote

from factmill.readers.element_trees import parse_xml
from factmill.readers.files import File, read_records
from factmill.readers.page_builder import PageBuilder, encode_link, strip_links
from factmill.readers.pages import NumberedPages, Page
from factmill.readers.read_statistics import ReadStatistics
from factmill.readers.wikitext import WikitextParser, clean_line

_MEDIA_NAMESPACE = re.compile(rb'<namespace key="(?:-2|6|14)"[^>]*>([^<]+)<')
_DOC_START_TAG = re.compile(r'<doc id="([^"]*)"[^>\n]*? title="([^\r\n]*)">\s*[\r\n]')
_ANCHOR = re.compile(r'<a href="([^"]*)">(.*?)</a>')
# Some WikiExtractor versions emit fragments of table markup and of "as of" templates.
_RESIDUAL_MARKUP = re.compile(r'^class="wikitable[^\r\n]*|\[ ?\[update\]\]', re.MULTILINE)
_LEGACY_HEADING_PREFIX = "Section::::"
_LEGACY_BULLET_PREFIX = "BULLET::::"
_LANGUAGE = re.compile(rb"""<mediawiki\b[^>]*\bxml:lang=["']([\w-]+)""")
_PAGE_START_TAG = re.compile(rb"<page[\s>]")
# The keyword is localized, as in `#WEITERLEITUNG`.
_REDIRECT_TARGET = re.compile(r"\s*#\w+\s*:?\s*\[\[([^]|#]*)(#[^]|])?")
# WikiExtractor writes a heading as a separate short line that ends with a period.
_SHORT_LINE = re.compile(r"[^\W\d_a-z](?:[^\s.,:;]* ){0,5}[^\s.,:;]*\.")
_FUNCTION_WORDS = {*"a an the of in on at to for from with by as and or".split()}
_PRONOUN_OR_PAST_VERB = re.compile(
    r"^(?:It|He|She|They|This|There) | (?:[a-z]{2,}ed|is|are|was|were|has|have|had|won|lost|left"
    r"|grew|fell|rose|led|met|sold|ran|began|became|wrote|went|came)\b"
)


def read_raw_pages(file: File, statistics: ReadStatistics) -> Iterator[tuple[int, bytes, str]]:
    """Yield (line number, XML, site information) for each `<page>` element of a dump.

    The XML is not parsed here, so that parsing can be distributed over tasks. The site
    information is the wiki's language, then its localized names for files and categories, in
    lowercase and joined by `|`.
    """
    site_information = ""
    for line_number, record in read_records(file, b"</page>"):
        start_tag = _PAGE_START_TAG.search(record)
        page_start = start_tag.start() if start_tag else 0
        if record.find(b"<mediawiki", 0, page_start) >= 0:
            language = _LANGUAGE.search(record, 0, page_start)
            namespaces = _MEDIA_NAMESPACE.findall(record, 0, page_start)
            fields = language[1] if language else b"", *namespaces
            site_information = b"|".join(fields).decode(errors="replace").lower()
        if start_tag or b"</mediawiki>" not in record:
            statistics.records += 1
            page_line_number = line_number + record.count(b"\n", 0, page_start)
            yield page_line_number, record[page_start:] + b"</page>", site_information


def parse_page_xml(xml: bytes, site_information: str, statistics: ReadStatistics) -> Page | None:
    """Parse a `<page>` element's last revision. Return None if it is not an article or an alias."""
    root = parse_xml(xml)
    if root.findtext("ns", "0").strip() != "0":
        statistics.dropped["wiki pages that are not articles"] += 1
        return None
    page_id, title = root.findtext("id"), root.findtext("title") or ""
    wikitext = root.findtext("revision[last()]/text") or ""
    if (redirect := root.find("redirect")) is not None:
        target = _REDIRECT_TARGET.match(wikitext)
        if target and target[2]:
            statistics.dropped["redirects to a section, which are not aliases"] += 1
            return None
        if target_title := redirect.get("title") or (target and target[1].strip()):
            return Page(page_id, title, redirect=target_title)
    language, *media_namespaces = site_information.split("|")
    builder = PageBuilder(title, statistics.dropped)
    WikitextParser(builder, media_namespaces, language or "en").parse_article(wikitext)
    return builder.build_page(page_id, has_links=True)


def read_wikiextractor(file: File, statistics: ReadStatistics) -> NumberedPages:
    """Yield the line number and page of each valid `<doc>` record."""
    for line_number, record in read_records(file, b"</doc>"):
        statistics.records += 1
        try:
            yield line_number, _parse_wikiextractor_record(record.decode(), statistics.dropped)
        except ValueError as error:
            statistics.reject_record(file, line_number, error)


def _parse_wikiextractor_record(record: str, drop_counts: Counter[str]) -> Page:
    if not (start_tag := _DOC_START_TAG.match(record)):
        raise ValueError('expected <doc id="..." title="...">')
    page_id, title = start_tag[1], html.unescape(start_tag[2])
    body = html.unescape(strip_links(record[start_tag.end() :]))
    body = _ANCHOR.sub(lambda anchor: encode_link(unquote(anchor[1]), anchor[2]), body)
    lines = list(filter(None, map(clean_line, _RESIDUAL_MARKUP.sub("", body).splitlines())))
    if lines and lines[0] == title:
        del lines[0]

    builder = PageBuilder(title, drop_counts)
    for index, line in enumerate(lines):
        # A heading in the last line has no text, and is usually one word, such as "References".
        is_heading = index > 0 and (index < len(lines) - 1 or " " not in line) and _is_heading(line)
        if is_heading or line.startswith(_LEGACY_HEADING_PREFIX):
            builder.add_heading(2, line.removeprefix(_LEGACY_HEADING_PREFIX).removesuffix("."))
        elif line.startswith((_LEGACY_BULLET_PREFIX, "- ")):
            builder.add_bullet(line.removeprefix(_LEGACY_BULLET_PREFIX).removeprefix("- "))
        else:
            builder.add_paragraph(line)
    return builder.build_page(page_id, has_links=True)


def _is_heading(line: str) -> bool:
    """Return whether `line` is a short phrase that cannot be a sentence that states a fact.

    A heading that stays in the text is harmless, but a sentence that becomes a heading is lost.
    """
    if not _SHORT_LINE.fullmatch(line) or _PRONOUN_OR_PAST_VERB.search(line):
        return False
    for conjunct in line.removesuffix(".").split(" and "):
        words = conjunct.split()[1:]
        content_words = [word for word in words if word not in _FUNCTION_WORDS]
        is_title_case = not any(word.islower() for word in content_words)
        # "History of the term" has no verb between its first word and the rest.
        if not (is_title_case or len(words) == 1 or words[0] in _FUNCTION_WORDS):
            return False
    return True
