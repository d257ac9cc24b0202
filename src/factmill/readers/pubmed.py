"""Read the titles and abstracts of PubMed's XML files."""

from lxml import etree

from factmill.readers.element_trees import Element, Role, TreeRenderer
from factmill.readers.files import File
from factmill.readers.page_builder import PageBuilder
from factmill.readers.pages import NumberedPages, Page
from factmill.readers.read_statistics import ReadStatistics

_RECORD_TAGS = "PubmedArticle", "PubmedBookArticle", "DeleteCitation"
_TITLE_PATHS = "*//ArticleTitle", "*//VernacularTitle", "*//BookTitle"
_ROLES_BY_TAG = {"sup": Role.SUPERSCRIPT, "DispFormula": Role.SPACE}


def read_pubmed(file: File, statistics: ReadStatistics) -> NumberedPages:
    """Yield the line number and page of each citation. A page's id is its PMID."""
    with file.open_stream() as stream:
        for _, record in etree.iterparse(
            stream, tag=_RECORD_TAGS, resolve_entities=False, no_network=True, remove_comments=True
        ):
            if record.tag == "DeleteCitation":
                statistics.dropped["PubMed deletion notices, which are not applied"] += len(record)
            else:
                statistics.records += 1
                yield record.sourceline, _parse_citation(record, statistics)
            # Parsed records are removed so that memory does not grow with the file.
            record.clear()
            while record.getprevious() is not None:
                del record.getparent()[0]


def _parse_citation(record: Element, statistics: ReadStatistics) -> Page:
    """Return a page that starts with the title, and has a section for each labelled paragraph."""
    builder = PageBuilder("", statistics.dropped)
    renderer = TreeRenderer(builder, lambda element: _ROLES_BY_TAG.get(element.tag, Role.INLINE))
    titles = (
        renderer.render_line(title) for path in _TITLE_PATHS for title in record.iterfind(path)
    )
    builder.title = next(filter(None, titles), "")
    # A title often states the finding, so it is also text.
    builder.add_paragraph(builder.title)
    paragraphs = record.findall("*//Abstract/AbstractText")
    other_paragraphs = record.findall("*/OtherAbstract/AbstractText")
    if paragraphs and other_paragraphs:
        statistics.dropped["alternative PubMed abstracts, such as translations"] += 1
    for paragraph in paragraphs or other_paragraphs:
        if label := paragraph.get("Label"):
            builder.add_heading(2, label)
        renderer.render_tree(paragraph)
    return builder.build_page(_get_page_id(record))


def _get_page_id(record: Element) -> str | None:
    """Return the PMID, with its version as a suffix if that is not 1, as PubMed writes it."""
    if (pmid := record.find("*/PMID")) is None or not pmid.text:
        return None
    version = pmid.get("Version", "1")
    return str(pmid.text.strip() + ("" if version == "1" else f".{version}"))
