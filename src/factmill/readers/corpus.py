"""Read the pages of a file in any corpus format.

The markup parsers are imported inside functions, so that only a corpus with markup loads them.
"""

from collections import Counter
from collections.abc import Callable

from factmill.core.errors import FactmillError
from factmill.readers import benchmark_formats, table_schemas
from factmill.readers.files import File, read_bytes, read_lines
from factmill.readers.formats import read_members, split_file_name
from factmill.readers.pages import NumberedPages, Page, read_jsonl
from factmill.readers.pubtator import read_pubtator
from factmill.readers.read_statistics import ReadStatistics
from factmill.readers.tables import read_rows

# A longer text file is split at line boundaries into pages of about this many characters.
TEXT_PAGE_CHARACTERS = 1_000_000
_EMPTY_PAGES_LABEL = "pages with no text, which are kept"
# In the other formats, a page's id or title can come from the file name.
_FORMATS_WITH_RECORD_IDS = {
    *("jsonl", "table", "mediawiki", "wikiextractor", "pubmed", "pubtator", "nyt", "opennre")
}

_PageParser = Callable[[bytes, str, Counter[str]], Page]
"""A function from a file's content, a default title and drop counts to a page."""
_PageReader = Callable[[File, ReadStatistics], NumberedPages]


def read_corpus_file(file: File, statistics: ReadStatistics) -> NumberedPages:
    """Yield the pages of a file or an archive, rejecting each member that cannot be read."""
    return read_members(
        file, statistics, lambda member, format: read_pages(member, format, statistics)
    )


def read_pages(file: File, format: str, statistics: ReadStatistics) -> NumberedPages:
    """Yield the line number and page of each valid record in `file`."""
    if format not in _READERS_BY_FORMAT:
        raise FactmillError(f"{file}: expected a corpus format, found the KB format `{format}`")
    statistics.uses_file_name |= format not in _FORMATS_WITH_RECORD_IDS
    for line_number, page in _READERS_BY_FORMAT[format](file, statistics):
        yield line_number, finalize_page(page, file.name, line_number, statistics)


def finalize_page(page: Page, file_name: str, line_number: int, statistics: ReadStatistics) -> Page:
    """Assign a default id to `page` if it has none, and count it if its text is empty."""
    if page.id is None or page.id == "":
        page.id = f"{file_name}:{line_number}"
        statistics.uses_file_name = True
    if not (page.redirect or (page.text or page.get_full_text()).strip()):
        statistics.dropped[_EMPTY_PAGES_LABEL] += 1
    return page


def parse_wiki_page(
    file: object, line_number: int, xml: bytes, site_information: str, statistics: ReadStatistics
) -> Page | None:
    """Parse a MediaWiki `<page>` element. Return None if it is rejected or is not an article."""
    from factmill.readers.wikipedia import parse_page_xml

    try:
        return parse_page_xml(xml, site_information, statistics)
    except (ValueError, RecursionError) as error:
        statistics.reject_record(file, line_number, error)
        return None


def _read_mediawiki(file: File, statistics: ReadStatistics) -> NumberedPages:
    from factmill.readers.wikipedia import read_raw_pages

    for line_number, xml, site_information in read_raw_pages(file, statistics):
        if page := parse_wiki_page(file, line_number, xml, site_information, statistics):
            yield line_number, page


def _read_wikiextractor(file: File, statistics: ReadStatistics) -> NumberedPages:
    from factmill.readers.wikipedia import read_wikiextractor

    return read_wikiextractor(file, statistics)


def _read_markdown(file: File, statistics: ReadStatistics) -> NumberedPages:
    from factmill.readers.html import parse_markdown_page

    return _read_single_page(file, parse_markdown_page, statistics)


def _read_html(file: File, statistics: ReadStatistics) -> NumberedPages:
    from factmill.readers.html import parse_html_page

    return _read_single_page(file, parse_html_page, statistics)


def _read_spl(file: File, statistics: ReadStatistics) -> NumberedPages:
    from factmill.readers.spl import parse_spl_page

    return _read_single_page(file, parse_spl_page, statistics)


def _read_pdf(file: File, statistics: ReadStatistics) -> NumberedPages:
    from factmill.readers.pdf import parse_pdf_page

    return _read_single_page(file, parse_pdf_page, statistics)


def _read_docx(file: File, statistics: ReadStatistics) -> NumberedPages:
    from factmill.readers.docx import parse_docx_page

    return _read_single_page(file, parse_docx_page, statistics)


def _read_pubmed(file: File, statistics: ReadStatistics) -> NumberedPages:
    from factmill.readers.pubmed import read_pubmed

    return read_pubmed(file, statistics)


def _read_single_page(
    file: File, parse_page: _PageParser, statistics: ReadStatistics
) -> NumberedPages:
    """Parse the entire file as one page, with the stem of the file name as its default title."""
    statistics.records += 1
    stem, _ = split_file_name(file)
    try:
        page = parse_page(read_bytes(file), stem.replace("_", " "), statistics.dropped)
    except (ValueError, RecursionError) as error:
        statistics.reject_record(file, 1, error)
        return
    page.id = page.id or file.name
    yield 1, page


def _read_text(file: File, statistics: ReadStatistics) -> NumberedPages:
    """Read plain text, splitting it into pages of about `TEXT_PAGE_CHARACTERS` characters."""
    stem, _ = split_file_name(file)
    title = stem.replace("_", " ")
    lines: list[str] = []
    first_line_number, character_count = 1, 0

    def build_page() -> tuple[int, Page]:
        statistics.records += 1
        page_id = file.name if first_line_number == 1 else None
        return first_line_number, Page(page_id, title, "".join(lines))

    for line_number, line in enumerate(read_lines(file), 1):
        # A page ends at a blank line, or at any line once it has twice the target length.
        if character_count >= TEXT_PAGE_CHARACTERS * (1 if line.isspace() else 2):
            yield build_page()
            first_line_number, character_count, lines = line_number, 0, []
        lines.append(line.rstrip("\r\n") + "\n" if line.endswith(("\r", "\n")) else line)
        character_count += len(line)
    yield build_page()


def _read_table(file: File, statistics: ReadStatistics) -> NumberedPages:
    for line_number, (text, page_id, title) in read_rows(file, table_schemas.PAGES, statistics):
        yield line_number, Page(page_id, title or None, text.replace("\r\n", "\n"))


def _create_example_reader(format: str) -> _PageReader:
    """Return a reader that yields one page per example of the benchmark format `format`."""

    def read_example_pages(file: File, statistics: ReadStatistics) -> NumberedPages:
        for line_number, example in benchmark_formats.read_examples(file, format, statistics):
            arguments = example.head, example.tail
            if missing_names := [argument.name for argument in arguments if not argument.spans]:
                reason = f"the sentence does not contain the entity name `{missing_names[0]}`"
                statistics.reject_record(file, line_number, reason)
            else:
                yield line_number, example.build_page()

    return read_example_pages


_READERS_BY_FORMAT: dict[str, _PageReader] = {
    "jsonl": read_jsonl,
    "table": _read_table,
    "text": _read_text,
    "markdown": _read_markdown,
    "html": _read_html,
    "pdf": _read_pdf,
    "docx": _read_docx,
    "spl": _read_spl,
    "pubmed": _read_pubmed,
    "pubtator": read_pubtator,
    "mediawiki": _read_mediawiki,
    "wikiextractor": _read_wikiextractor,
    "nyt": _create_example_reader("nyt"),
    "opennre": _create_example_reader("opennre"),
}
