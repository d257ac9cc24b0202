"""Tests of PDF, DOCX, PubMed and PubTator input, and of unreadable files in a corpus."""

import gzip
import io

import docx
import pytest
from conftest import get_preview_error, run_preview
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from test_corpus_formats import build_zip, get_mentions, get_sections

from factmill.core.errors import FactmillError
from factmill.readers.read_statistics import ReadStatistics


def build_pdf(pages, title=""):
    """Return a PDF with the (x, y, font size, text) items of each page, in points."""
    buffer = io.BytesIO()
    with PdfPages(buffer, metadata={"Title": title}) as document:
        for items in pages:
            figure = Figure(figsize=(8.5, 11))
            for x, y, font_size, text in items:
                figure.text(x / 612, y / 792, text, size=font_size, family="monospace")
            if not items:
                figure.figimage([[0, 1], [1, 0]])
            document.savefig(figure)
    return buffer.getvalue()


def test_pdf_reader_joins_wrapped_lines_and_removes_running_headers(tmp_path):
    first_page = [
        (72, 760, 8, "Guild report"),
        (72, 700, 16, "Mills of the valley"),
        (72, 670, 10, "The largest mill was built in Ox-"),
        (72, 658, 10, "combe, and it was sold by Edda"),
        (72, 646, 10, "Roe."),
        (72, 634, 10, "The second mill belongs to Ivo"),
        (300, 30, 8, "1"),
    ]
    second_page = [
        (72, 760, 8, "Guild report"),
        (72, 700, 10, "Tull of Lode"),
        (145, 704, 6, "2"),
        (148.6, 700, 10, "."),
        *((x, 660, 10, text) for x, text in [(72, "Mill"), (200, "Built"), (330, "Sold")]),
        *((x, 648, 10, text) for x, text in [(72, "Tarn Mill"), (330, "1902")]),
        *((x, 620, 10, text) for x, text in [(72, "Weir"), (200, "Town")]),
        *((x, 608, 10, text) for x, text in [(72, "Low Weir"), (200, "Lode")]),
        (300, 30, 8, "2"),
    ]
    [page], stderr = run_preview(
        tmp_path / "r.pdf", build_pdf([first_page, second_page, []], "Mills")
    )
    assert page["title"] == "Mills"
    assert get_sections(page)[0][1].split("\n\n") == [
        "Mills of the valley",
        "The largest mill was built in Oxcombe, and it was sold by Edda Roe.",
        "The second mill belongs to Ivo Tull of Lode.",
        "Mill\tBuilt\tSold\nMill: Tarn Mill\tSold: 1902",
        "Weir\tTown\nWeir: Low Weir\tTown: Lode",
    ]
    assert "4 running headers" in stderr
    assert "1 PDF pages with no text layer" in stderr


def test_pdf_reader_reports_scanned_and_corrupt_files(tmp_path):
    assert "scanned" in get_preview_error(tmp_path / "scan.pdf", build_pdf([[]]))
    assert "not a readable PDF" in get_preview_error(tmp_path / "cut.pdf", build_pdf([[]])[:200])


def test_docx_reader_keeps_title_headings_lists_and_merged_cells(tmp_path):
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Guild report"
    document.add_heading("Tarn Mill", 0)
    paragraph = document.add_paragraph("It is in Ox")
    paragraph.add_run("combe").bold = True
    paragraph.add_run("1").font.superscript = True
    document.add_heading("Owners", 1)
    document.add_paragraph("Edda Roe", "List Bullet")
    table = document.add_table(3, 2)
    for index, text in enumerate(["Town", "Owner", "Lode", "Ivo Tull", "", "Una Marr"]):
        table.cell(*divmod(index, 2)).text = text
    table.cell(1, 0).merge(table.cell(2, 0))
    document.save(tmp_path / "mill.docx")
    [page], stderr = run_preview(tmp_path / "mill.docx", None)
    expected_table = "Town\tOwner\nTown: Lode\tOwner: Ivo Tull\nTown: Lode\tOwner: Una Marr"
    assert page["title"] == "Tarn Mill"
    assert get_sections(page) == [
        ("", "It is in Oxcombe"),
        ("Owners", f"- Edda Roe\n\n{expected_table}"),
    ]
    assert "1 running headers" in stderr


def test_pubmed_reader_keeps_titles_and_structured_abstracts(tmp_path):
    content = (
        '<?xml version="1.0"?>\n<!DOCTYPE PubmedArticleSet PUBLIC "-//NLM//DTD" "pubmed.dtd">\n'
        '<PubmedArticleSet><PubmedArticle><MedlineCitation><PMID Version="1">71</PMID><Article>'
        "<ArticleTitle>Calmex and <i>E. coli</i>.</ArticleTitle><Abstract>"
        '<AbstractText Label="METHODS">We grew 10<sup>6</sup> cells.</AbstractText>'
        '<AbstractText Label="RESULTS">P &lt; 0.05.</AbstractText></Abstract></Article>'
        "<CommentsCorrectionsList><PMID>5</PMID></CommentsCorrectionsList></MedlineCitation>"
        "</PubmedArticle><PubmedBookArticle><BookDocument><PMID>72</PMID><Book><BookTitle>Rashes"
        "</BookTitle></Book></BookDocument></PubmedBookArticle>"
        "<DeleteCitation><PMID>3</PMID></DeleteCitation></PubmedArticleSet>"
    )
    pages, stderr = run_preview(tmp_path / "n1.xml.gz", gzip.compress(content.encode()))
    titles = [(page["id"], page["title"]) for page in pages]
    assert titles == [("71", "Calmex and E. coli."), ("72", "Rashes")]
    assert get_sections(pages[0]) == [
        ("", "Calmex and E. coli."),
        ("METHODS", "We grew 10^6 cells."),
        ("RESULTS", "P < 0.05."),
    ]
    assert "1 PubMed deletion notices" in stderr


@pytest.mark.parametrize("line_end", ["\n", "\r\n", " \n"])
def test_pubtator_reader_keeps_annotated_mentions(tmp_path, line_end):
    lines = [
        *("71|t|Calmex trial", "71|a|It caused skin and eye pain | fever."),
        "71\t0\t6\tCalmex\tChemical\tC1",
        "71\t23\t40\tskin and eye pain\tDisease\tD1|D2\tskin pain|eye pain",
        "71\t43\t48\tfever\tDisease\t-1",
        "71\t1\t4\tpain\tDisease\tD3",
        *("71\tCID\tC1\tD1", "", "72|t|Rashes", "72|a|", ""),
    ]
    (page, plain_page), stderr = run_preview(tmp_path / "set.txt", line_end.join(lines))
    text = "\n\n".join(body for _, body in get_sections(page))
    assert [(text[start:end], entity) for start, end, entity in get_mentions(page)] == [
        ("Calmex", "C1"),
        ("skin and eye pain", "D1"),
        ("skin and eye pain", "D2"),
    ]
    assert (plain_page["id"], plain_page.get("mentions")) == ("72", None)
    for message in ("relation annotations", "annotations with no entity", "annotations whose"):
        assert f"1 PubTator {message}" in stderr


UNREADABLE_FILES = {
    "cut.txt.gz": gzip.compress(b"A mill." * 99)[:-12],
    "list.csv": b"file,author\na.txt,Roe\n",
    "meta.json": b'{"name": "mills"}\n{"name": "weirs"}\n',
    "fake.pdf": b"Not found",
    "fake.docx": b"Not found",
    "cut.zip": build_zip({"a.txt": "A mill."})[:-30],
    "cut.xml": b"<PubmedArticleSet><PubmedArticle>",
}


@pytest.mark.parametrize("is_archive", [False, True])
@pytest.mark.parametrize("name", UNREADABLE_FILES)
def test_one_unreadable_file_among_three_is_rejected_and_counted(tmp_path, name, is_archive):
    contents = {"a.txt": b"Tarn Mill.", name: UNREADABLE_FILES[name], "z.txt": b"Weir Mill."}
    if is_archive:
        contents = {"all.zip": build_zip(contents)}
    for file_name, content in contents.items():
        (tmp_path / file_name).write_bytes(content)
    pages, stderr = run_preview(tmp_path, None)
    assert [page["title"] for page in pages] == ["a", "z"]
    assert f"{name}, line 1: " in stderr
    assert "1 rejected files" in stderr


def test_mostly_unreadable_corpus_fails(tmp_path):
    for name in ("a.txt", "b.pdf", "c.pdf"):
        (tmp_path / name).write_text("Tarn Mill.")
    assert "2 of 3 files were rejected" in get_preview_error(tmp_path, None)


@pytest.mark.parametrize(
    ("max_bad_share", "file_count", "tolerated_count"),
    [(0.01, 5, 2), (0.01, 200, 10), (0.01, 5000, 50), (0.9, 10, 9), (0, 200, 0)],
)
def test_rejected_file_limit_depends_on_max_bad_share(max_bad_share, file_count, tolerated_count):
    statistics = ReadStatistics(max_bad_share, files=file_count)
    for _ in range(tolerated_count + 1):
        statistics.raise_on_errors()
        statistics.reject_file("a.gz", FactmillError("a.gz, line 7: truncated"))
    with pytest.raises(FactmillError, match=r"^a\.gz, line 7: truncated\. "):
        statistics.raise_on_errors()


def test_symlink_name_selects_the_format(tmp_path):
    (tmp_path / "3fa9c2").write_text("id,text\n1,Tarn Mill.\n2,Weir Mill.\n")
    (tmp_path / "pages.csv").symlink_to(tmp_path / "3fa9c2")
    pages, _ = run_preview(tmp_path / "pages.csv", None)
    assert [page["id"] for page in pages] == ["1", "2"]
