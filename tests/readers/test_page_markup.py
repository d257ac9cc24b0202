"""Tests of tables, superscripts, boilerplate and templates, on model-written markup."""

import bz2
import html
from collections import Counter

import pytest
from conftest import run_preview
from hypothesis import given
from hypothesis import strategies as st
from test_corpus_formats import build_dump_xml, build_page_xml, get_sections

from factmill.readers.html import parse_html_page, parse_markdown_page
from factmill.readers.read_statistics import ReadStatistics
from factmill.readers.wikipedia import parse_page_xml

LONG_PARAGRAPH = f"<p>{'The guild keeps a register of its mills. ' * 8}</p>"


def parse_html(markup, drop_counts=None):
    content = markup if isinstance(markup, bytes) else markup.encode()
    return parse_html_page(content, "Tarn Mill", Counter() if drop_counts is None else drop_counts)


def parse_wikitext(wikitext, language="en", title="Tarn Mill"):
    return parse_page_xml(build_page_xml(title, wikitext).encode(), language, ReadStatistics())


@pytest.mark.parametrize(
    "template",
    [
        '<div id="related-companies">{}</div>',
        '<div class="menu">{}</div>',
        '<div class="form-10k social-report">{}</div>',
        '<article class="category-ads-and-media">{}</article><article>Other.</article>',
        "<div>{}</div><div><article><a href=/next>Next</a>: a teaser</article></div>",
        "<figure><table><tr><td>{}</table></figure>",
        "<figure><img src=a.png><figcaption>{}</figcaption></figure>",
        "<article><header>{}</header></article>",
        "<main><aside>{}</aside>" + LONG_PARAGRAPH + "</main>",
        "<form>{}</form>",
    ],
)
def test_html_reader_keeps_content_in_elements_that_resemble_boilerplate(template):
    sentence = "<a href=a>Tarn Mill</a> is in <a href=b>Oxcombe</a>."
    page = parse_html(f"<body>{LONG_PARAGRAPH}{template.format(sentence)}")
    assert "Tarn Mill is in Oxcombe." in page.get_full_text()


def test_html_reader_counts_each_removed_element():
    drop_counts = Counter()
    page = parse_html(
        "<body><div>Site banner</div><main><nav>Home</nav><div class=cookie-banner>We use cookies."
        "</div><ul class=share-links><li><a href=x>Mail</a></ul><p hidden>Draft</p>"
        f"{LONG_PARAGRAPH}</main><footer>Terms</footer>",
        drop_counts,
    )
    assert page.get_full_text() == html.unescape(LONG_PARAGRAPH[3:-5])
    assert drop_counts.total() == 6


def test_html_reader_removes_ruby_annotations_from_title_and_text():
    name = "<ruby>京<rp>(</rp><rt>きょう</rt><rp>)</rp>都<rt>と</rt></ruby>"
    page = parse_html(f"<h1>{name}<sup>1</sup></h1><p>{name}にある。")
    assert (page.title, page.get_full_text()) == ("京都", "京都にある。")


@pytest.mark.parametrize(
    ("head", "text", "encoding"),
    [
        ('<script charset="utf-8"></script>', "Café Zoë", "utf-8"),
        ('<meta charset="iso-8859-1">', "Café Zoë", "utf-8"),
        ('<meta charset="iso-8859-1">', "Zoë’s café", "cp1252"),
        ('<meta http-equiv=content-type content="text/html; charset=koi8-r">', "Мост", "koi8-r"),
        ("", "Zoë’s café", "cp1252"),
        ('<meta charset="utf-8">', "Zoë’s café", "utf-16"),
    ],
)
def test_html_reader_decodes_declared_and_undeclared_encodings(head, text, encoding):
    assert parse_html(f"<head>{head}</head><p>{text}".encode(encoding)).get_full_text() == text


def test_markdown_reader_keeps_sections_when_front_matter_title_differs():
    content = b"---\ntitle: Guide\n---\n# Tarn Mill\nA mill[^1].\n## Owners\nEdda Roe.\n"
    page = parse_markdown_page(content, "file", Counter())
    sections = [(section.heading, section.text) for section in page.sections]
    assert page.title == "Guide"
    assert sections == [("", "Tarn Mill\n\nA mill."), ("Owners", "Edda Roe.")]


@pytest.mark.parametrize("parse_markup", [parse_html, parse_wikitext])
@pytest.mark.parametrize(
    ("markup", "expected_text"),
    [
        ("3 × 10<sup>8</sup> or 10<sup>−3</sup>", "3 × 10^8 or 10^−3"),
        ("40 km<sup>2</sup>, 5 m<sup>3</sup>/s", "40 km², 5 m³/s"),
        ("In 1874<sup>12</sup> Edda Roe<sup>3,4</sup> left.<sup>a</sup>", "In 1874 Edda Roe left."),
        ("Oxcombe<sup>[7]</sup> and Tarn<sup>†</sup>", "Oxcombe and Tarn"),
        ("The 4<sup>th</sup> had Ca<sup>2+</sup>, <sup>14</sup>C", "The 4th had Ca2+, 14C"),
        ("H<sub>2</sub>O", "H2O"),
    ],
)
def test_superscript_is_exponent_suffix_or_removed_footnote(parse_markup, markup, expected_text):
    assert parse_markup(markup).get_full_text() == expected_text


SPANNED_HTML_TABLE = (
    "<table><caption>Mills</caption><tr><th rowspan=2>Town<th rowspan=2>Mill<th colspan=2>Year"
    "<tr><th>built<th>sold<tr><td rowspan=2>Oxcombe<td>Tarn<td><td>1902<tr><td>Weir<br>Lode"
    "<td>1874<td></table>"
)
SPANNED_WIKITEXT_TABLE = (
    '{| class="wikitable"\n|+ Mills\n! rowspan="2" | Town !! rowspan=2 | Mill !! colspan=2 | Year'
    "\n|-\n! built\n! sold\n|-\n| rowspan=2 | [[Oxcombe]] || Tarn || || 1902\n|-\n| Weir<br>Lode"
    "\n| 1874\n|\n|}"
)


@pytest.mark.parametrize(
    ("parse_markup", "markup"),
    [(parse_html, SPANNED_HTML_TABLE), (parse_wikitext, SPANNED_WIKITEXT_TABLE)],
)
def test_table_cells_keep_headers_across_empty_cells_and_spans(parse_markup, markup):
    assert parse_markup(markup).get_full_text().split("\n") == [
        *("Mills", "", "Town\tMill\tYear", "built\tsold"),
        "Town: Oxcombe\tMill: Tarn\tYear sold: 1902",
        "Town: Oxcombe\tMill: Weir, Lode\tYear built: 1874",
    ]


@pytest.mark.parametrize("parse_markup", [parse_html, parse_wikitext])
@pytest.mark.parametrize(
    ("rows", "expected_last_line"),
    [
        ([["td", "a", "b", "c"], ["td", "Tarn", "", "Weir"]], "Tarn\t\tWeir"),
        ([["td", "Mill", "Built", "Sold"], ["td", "Tarn", "", "1902"]], "Mill: Tarn\tSold: 1902"),
        ([["th", "Mill", "Owner"], ["td", "Tarn", "Roe"]], "Mill: Tarn\tOwner: Roe"),
        ([["td", "Owner:", "Edda Roe"]], "Tarn Mill\tOwner: Edda Roe"),
    ],
)
def test_table_rows_keep_columns_with_or_without_header(parse_markup, rows, expected_last_line):
    cells = ("".join(f"<{tag}>{text}</{tag}>" for text in texts) for tag, *texts in rows)
    markup = f"<table><tr>{'</tr><tr>'.join(cells)}</tr></table>"
    assert parse_markup(markup).get_full_text().split("\n")[-1] == expected_last_line


@given(st.lists(st.lists(st.integers(0, 3), min_size=3, max_size=3), min_size=1, max_size=6))
def test_table_values_match_a_grid_filled_from_random_row_spans(row_spans):
    grid, markup = {}, "<table><tr><th>C0<th>C1<th>C2"
    for row, spans in enumerate(row_spans):
        markup += "<tr>"
        for column, span in enumerate(spans):
            if (row, column) not in grid:
                # A span of 0 denotes an empty cell, and the first column is always filled.
                value = f"v{row}{column}" if span or not column else ""
                span = max(span, 1) if column else 1
                grid |= {(row + offset, column): value for offset in range(span)}
                markup += f"<td rowspan={span}>{value}"
    expected_lines = [
        "\t".join(f"C{column}: {grid[row, column]}" for column in range(3) if grid[row, column])
        for row in range(len(row_spans))
    ]
    lines = list(filter(None, parse_html(markup).get_full_text().split("\n")))
    assert lines[1:] == expected_lines


def test_infobox_fields_pair_the_linked_title_with_each_value():
    page = parse_wikitext(
        "{{Infobox mill\n| name = Tarn Mill (Oxcombe)\n| image = Tarn.jpg\n| image_size = 200px\n"
        "| owner = {{ubl|[[Edda Roe|E. Roe]]|Ivo Tull}}<ref>{{cite|x}}</ref>\n| closed =\n"
        "| start_date = {{start date|1874|3|9}}\n| module = {{Infobox river|mouth=[[Lode]]}}\n}}"
        "It is a mill.",
        title="Tarn Mill (Oxcombe)",
    )
    text = page.get_full_text()
    assert text.split("\n\n") == [
        "Tarn Mill\towner: E. Roe, Ivo Tull\nTarn Mill\tstart date: 9 March 1874",
        "Tarn Mill\tmouth: Lode",
        "It is a mill.",
    ]
    links = [(text[link.start : link.end], link.target) for link in page.links[:2]]
    assert links == [("Tarn Mill", "Tarn Mill (Oxcombe)"), ("E. Roe", "Edda Roe")]


@pytest.mark.parametrize(
    ("language", "wikitext", "expected_text"),
    [
        ("en", "{{USS|Heron|AM-10|6}}, {{SS|Lode}}", "USS Heron, SS Lode"),
        ("en", "{{ship|RMS|Wren|1911}}, {{ship||Wren|1911|2}}", "RMS Wren (1911), Wren"),
        ("en", "{{w|Oxcombe (town)|Oxcombe}}, {{ill|Mühle|de|lt=the mill}}", "Oxcombe, the mill"),
        ("en", "{{sortname|Edda|Roe|Edda Roe (miller)}} of {{NOR}}", "Edda Roe of Norway"),
        (
            "en",
            "At {{stnlnk|Oxcombe}} in {{sfn|Roe|1990}} May.{{Mills|Tarn}}",
            "At Oxcombe in May.",
        ),
        ("en", "2{{e|6}} on {{date|9 March 1874|dmy}}", "2×10^6 on 9 March 1874"),
        (
            "fr",
            "{{date de décès|3|mai|1901|9|mars|1874}}, {{date|9|3|1874}}",
            "3 mai 1901, 9 mars 1874",
        ),
        ("fr", "{{date||mai|1901}}, {{date-|3 mai 1901}}", "mai 1901, 3 mai 1901"),
        (
            "fr",
            "{{nombre|120|habitants}} au {{s-|XII}}, 3{{e}}",
            "120 habitants au XIIe siècle, 3e",
        ),
        ("fr", "{{lien|trad=Tarn Mill|fr=Moulin du Tarn}}, {{1er}}", "Moulin du Tarn, 1er"),
        ("es", "[[Imagen:a.PNG|mini|Un [[río]]]]El {{fecha|9|3|1874}}", "El 9 de marzo de 1874"),
    ],
)
def test_wikitext_templates_render_in_the_language_of_the_wiki(language, wikitext, expected_text):
    assert parse_wikitext(wikitext, language).get_full_text() == expected_text


def test_mediawiki_reader_ignores_section_targets_and_multistream_index(tmp_path):
    redirect = '<ns>0</ns><redirect title="Tarn Mill"/>'
    dump = build_dump_xml(
        build_page_xml("Edda Roe", "#WEITERLEITUNG [[Tarn Mill#Owners]]", redirect),
        build_page_xml("Tarn", "#WEITERLEITUNG [[Tarn Mill]]", redirect),
        build_page_xml("A", "[[Tarn Mill#Owners|Edda]], [[Lode#Bed|Lode]], {{date|9|3|1874}}"),
    ).replace("<mediawiki ", '<mediawiki xml:lang="de" ')
    (tmp_path / "de-multistream1.xml-p1p9.bz2").write_bytes(bz2.compress(dump.encode()))
    (tmp_path / "de-multistream-index1.txt-p1p9.bz2").write_bytes(bz2.compress(b"60:1:Tarn\n"))
    [page], stderr = run_preview(tmp_path / "*.bz2", None)
    assert get_sections(page) == [("", "Edda, Lode, 9. März 1874")]
    assert [link["target"] for link in page["links"]] == ["Lode"]
    assert "1 redirects to a section" in stderr
    assert "1 redirects, which become aliases" in stderr


@pytest.mark.parametrize(
    ("line", "is_heading"),
    [
        ("Early life.", True),
        ("History of the mill.", True),
        ("Fire and Second World War.", True),
        ("Roe died in 1902.", False),
        ("Edda Roe owns Tarn Mill.", False),
        ("Flour causes asthma.", False),
        ("Roe retired.", False),
        ("Oxcombe liegt am Lode.", False),
    ],
)
def test_wikiextractor_reader_keeps_short_sentences_as_text(tmp_path, line, is_heading):
    content = f'<doc id="1" url="u" title="T">\nT\n\nIt is a mill.\n{line}\nIt grew.\n</doc>\n'
    [page], _ = run_preview(tmp_path / "wiki_00", content)
    headings = [heading for heading, _ in get_sections(page)]
    assert headings == (["", line[:-1]] if is_heading else [""])
