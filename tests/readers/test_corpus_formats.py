"""Tests of each corpus format, run through `factmill preview` on small model-written samples."""

import bz2
import gzip
import io
import json
import zipfile
from xml.sax.saxutils import escape

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import get_preview_error, run_preview
from hypothesis import given
from hypothesis import strategies as st

from factmill.readers import files, formats
from factmill.readers.read_statistics import ReadStatistics
from factmill.readers.wikipedia import parse_page_xml

EXPECTED_SECTIONS = [
    ("", "A mild drug."),
    (
        "Side effects",
        "It may cause:\n\n- dry mouth\n- rash\n\n### Overdose\n\nFever\t5%\nCough\t2%",
    ),
]
MARKUP_SAMPLES = {
    "a.md": "---\nlang: en\n---\n# Calmex\nA *mild* [drug](x.html).\n## Side effects\nIt may\ncause:\n"
    "* dry **mouth**\n* rash\n### Overdose\n|Fever|5%|\n|-|-|\n|Cough|2%|\n",
    "a.html": "<html><title>Calmex - Site</title><body class='has-sidebar'><nav><a>Home</a></nav>"
    "<div class='with-sidebar'><h1>Calmex</h1><p>A <b>mild</b> drug.<sup class=reference>[1]</sup>"
    "<script>x()</script><h2 id='side-effects-menu'>Side effects</h2>It may cause:<ul><li><p>dry\n"
    "mouth</p><li><a href=x>rash</a></ul><h3>Overdose</h3><table><tr><td>Fever<td><p>5%<tr><td>Cough"
    "<td>2%</table></div><div id=footer>Terms</div><p hidden>Ad",
    "a.xml": '<?xml version="1.0"?><document xmlns="urn:hl7-org:v3"><title>Highlights</title>'
    "<component><structuredBody><component><section><subject><manufacturedProduct><name>Calmex"
    "</name></manufacturedProduct></subject><text>A <content>mild</content> drug.</text></section>"
    "</component><component><section><title>6 Side<br/>effects:</title><text><paragraph>It may "
    "cause:</paragraph><list><item><caption>•</caption>dry mouth</item><item>rash</item></list>"
    "</text><component><section><title>6.1 Overdose</title><text><table><tr><td>Fever</td><td>5%"
    "</td></tr><tr><td>Cough</td><td>2%</td></tr></table></text></section></component></section>"
    "</component></structuredBody></component></document>",
}
WIKITEXT_SAMPLE = (
    "{{Infobox drug|a={{b|[[c]]}}}}\nA ''mild'' [[drug]].<ref>{{cite|x}}</ref><!-- no -->\n"
    "[[Datei:x.png|thumb|A [[pill]]]]\n== Side effects ==\nIt may cause:\n* [[Xerostomia|dry mouth]]\n"
    "* {{nowrap|rash}}\n=== Overdose ===\n{| class=a\n|-\n| Fever || 5%\n|-\n| Cough\n| 2%\n|}\n"
    "[[Category:Drugs]] [[fr:Calmex]]"
)


def build_page_xml(title, text, metadata="<ns>0</ns>"):
    return (
        f"<page><title>{title}</title>{metadata}<id>{title}</id>\n"
        f"<revision><text>{escape(text)}</text></revision></page>\n"
    )


def build_dump_xml(*pages):
    namespaces = '<namespaces><namespace key="6" case="x">Datei</namespace></namespaces>'
    return (
        f'<mediawiki xmlns="urn:x"><siteinfo>{namespaces}</siteinfo>\n{"".join(pages)}</mediawiki>'
    )


def get_sections(page):
    return [(section["heading"], section["text"]) for section in page["sections"]]


def get_mentions(page):
    return [(mention["start"], mention["end"], mention["entity"]) for mention in page["mentions"]]


def build_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize("name", [*MARKUP_SAMPLES, "dump.xml"])
def test_markup_readers_preserve_title_headings_bullets_and_tables(tmp_path, name):
    content = MARKUP_SAMPLES.get(name) or build_dump_xml(build_page_xml("Calmex", WIKITEXT_SAMPLE))
    [page], _ = run_preview(tmp_path / name, content)
    assert (page["title"], get_sections(page)) == ("Calmex", EXPECTED_SECTIONS)


def test_mediawiki_reader_extracts_links_and_counts_non_articles(tmp_path):
    page_elements = [
        build_page_xml(
            "A", "😀 [[drug]]s\n==H==\n[[paris|the ''city'']] &amp; [http://x.org a site]"
        ),
        build_page_xml("B", "#REDIRECT [[A]]", '<ns>0</ns><redirect title="A"/>'),
        build_page_xml("Talk:A", "Hello", "<ns>1</ns>"),
        build_page_xml("Empty", ""),
        build_page_xml("Markup", "{{stub}}[[Category:X]]"),
    ]
    pages, stderr = run_preview(
        tmp_path / "w.xml.bz2", bz2.compress(build_dump_xml(*page_elements).encode())
    )
    assert [page["title"] for page in pages] == ["A", "Empty", "Markup"]
    expected_text = "😀 drugs\n\nthe city & a site"
    assert "\n\n".join(body for _, body in get_sections(pages[0])) == expected_text
    links = [
        (expected_text[link["start"] : link["end"]], link["target"]) for link in pages[0]["links"]
    ]
    assert links == [("drugs", "Drug"), ("the city", "Paris")]
    for message in ("1 redirects", "1 wiki pages that are not", "2 pages with no text"):
        assert message in stderr


@pytest.mark.parametrize(
    ("wikitext", "expected_text"),
    [
        ("Ann ({{IPA|an}}; born {{birth date|1961|08|4|df=y}})", "Ann (born 4 August 1961)"),
        ("{{convert|5|to|8|km|mi}}, {{convert|6|ft|2|in|m}}", "5 to 8 km, 6 ft 2 in"),
        ("{{lang|fr|[[Le Monde]]}} {{frac|1|2}} {{formatnum:1200}}", "Le Monde 1/2 1200"),
        ("Open {{ and [[ and <b>never closed", "Open and and never closed"),
    ],
)
def test_wikitext_parser_renders_inline_templates(wikitext, expected_text):
    page = parse_page_xml(build_page_xml("A", wikitext).encode(), "", ReadStatistics())
    assert page.get_full_text() == expected_text


markup_tokens = st.sampled_from(
    "[[ ]] {{ }} | == \n * {| |} <ref> </ref> '' &#1; nowrap| 😀 é a : =".split(" ")
)


@given(st.lists(markup_tokens | st.just(" ") | st.just("[[T|İ b]]"), max_size=30).map("".join))
def test_wikitext_parser_returns_valid_link_spans_for_random_markup(wikitext):
    page = parse_page_xml(build_page_xml("A", wikitext).encode(), "", ReadStatistics())
    text = page.get_full_text()
    assert not set(text) & set("\x01\x02\x03\x04")
    labels = [text[link.start : link.end] for link in page.links or () if link.target == "T"]
    # A label also includes the lowercase letters that directly follow its link.
    assert all(label.rstrip("anowrp") == "İ b" for label in labels)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_wikiextractor_reader_keeps_links_and_headings(tmp_path, line_end):
    content = (
        '<doc id="7" url="u" title="A &amp; B">\nA &amp; B\n\nIt is in &lt;a href="New%20York"&gt;NYC'
        "&lt;/a&gt; (; now).\nEarly life.\nIt grew.\n</doc>\n"
    )
    [page], _ = run_preview(tmp_path / "wiki_00", content.replace("\n", line_end))
    assert page["title"] == "A & B"
    assert get_sections(page) == [("", "It is in NYC (now)."), ("Early life", "It grew.")]
    assert page["links"] == [{"start": 9, "end": 12, "target": "New York"}]


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("p.csv", 'Export\r\n\r\nURL;Title;Text\r\n7;T;"One ""x""\r\nTwo"\r\n', []),
        ("p.tsv", 'id\ttitle\ttext\n7\tT\t"One ""x""\nTwo"\n', []),
        ("p.csv", 'no,name,story\n7,T,"One ""x""\nTwo"', ["id=no", "title=name", "text=story"]),
        ("p.jsonl", '{"ID": 7, "Title": "T", "body": "One \\"x\\"\\nTwo"}', []),
        ("p.json", '[\n {"id": 7, "title": "T", "s": "One \\"x\\"\\nTwo"}\n]', ["text=s"]),
        ("p.parquet", None, []),
    ],
)
def test_table_and_json_readers_map_custom_column_names(tmp_path, name, content, options):
    if content is None:
        pq.write_table(
            pa.table({"x": [1.5], "id": [7], "title": ["T"], "text": ['One "x"\nTwo']}),
            tmp_path / name,
        )
    [page], _ = run_preview(tmp_path / name, content, *(f"--column={option}" for option in options))
    assert (page["id"], page["title"], get_sections(page)) == ("7", "T", [("", 'One "x"\nTwo')])


def test_text_reader_splits_long_file_at_line_boundaries_without_data_loss(tmp_path):
    text = ("word " * 199 + "\n\n") * 2500
    pages, _ = run_preview(tmp_path / "Long_read.txt", text)
    assert len({page["id"] for page in pages}) == 3
    assert {page["title"] for page in pages} == {"Long read"}
    assert "".join(get_sections(page)[0][1] for page in pages) == text


def test_benchmark_readers_return_linked_pages_and_triples(tmp_path):
    row = "m.1\tm.2\tnew_york\tyork\t{}\tnew_york is not york . see new york .\t###END###\n"
    pages, _ = run_preview(tmp_path / "train.txt", row.format("/a/b") + row.format("NA"))
    assert pages[0] == pages[1]
    spans = get_mentions(pages[0])
    assert spans == [(0, 8, "m.1"), (27, 35, "m.1"), (16, 20, "m.2")]
    statements, _ = run_preview(tmp_path / "train.txt", None, "--kb")
    triples = [statement for statement in statements if statement["relation"] != "name"]
    assert triples == [{"head": "m.1", "relation": "/a/b", "tail": "m.2"}]

    opennre_record = {
        "token": ["Bo", "Li", "left", "Oslo"],
        "h": {"id": "Q1", "pos": [0, 2]},
        "t": {"name": "oslo", "pos": [3, 4]},
        "relation": "r",
    }
    [page], _ = run_preview(tmp_path / "d.txt", json.dumps(opennre_record))
    assert get_mentions(page) == [(0, 5, "Q1"), (11, 15, "oslo")]


@pytest.mark.parametrize(
    ("names", "expected_spans"),
    [("a_b\tb_c", [(0, 3), (15, 18), (8, 11)]), ("b_c\ta_b", [(2, 5), (8, 11), (15, 18)])],
)
def test_nyt_reader_prefers_head_when_equal_length_names_overlap(tmp_path, names, expected_spans):
    row = f"h\tt\t{names}\tNA\ta b c , b c or a b\t###END###\n"
    [page], _ = run_preview(tmp_path / "train.txt", row)
    assert [(start, end) for start, end, _ in get_mentions(page)] == expected_spans


def test_archive_reader_streams_members_and_counts_unsupported_files(tmp_path):
    inner_archive = build_zip(
        {"../../escape.xml": MARKUP_SAMPLES["a.xml"], "box.jpg": b"\xff\xd8\0"}
    )
    [page], stderr = run_preview(tmp_path / "all.zip", build_zip({"one.zip": inner_archive}))
    assert get_sections(page) == EXPECTED_SECTIONS
    assert "1 files in an unsupported format" in stderr
    assert [path.name for path in tmp_path.parent.rglob("escape.xml")] == []


def test_archive_reader_enforces_depth_and_expansion_limits(tmp_path, monkeypatch):
    nested_archive = build_zip({"a.txt": "x"})
    for _ in range(formats.MAX_ARCHIVE_DEPTH):
        nested_archive = build_zip({"a.zip": nested_archive})
    assert "maximum depth of 3" in get_preview_error(tmp_path / "deep.zip", nested_archive)
    monkeypatch.setattr(formats, "_BASE_EXPANSION_BYTES", 0)
    assert "200 times its size" in get_preview_error(
        tmp_path / "big.zip", build_zip({"a.txt": "a" * 10**6})
    )


def test_xml_readers_reject_external_entities(tmp_path):
    (tmp_path / "secret.txt").write_text("hidden")
    doctype = f'<!DOCTYPE d [<!ENTITY e SYSTEM "{(tmp_path / "secret.txt").as_uri()}">]>'
    spl_xml = MARKUP_SAMPLES["a.xml"].replace("?>", f"?>{doctype}").replace("mild", "&e;")
    assert "declares XML entities" in get_preview_error(tmp_path / "a.xml", spl_xml)
    mediawiki_xml = doctype + build_dump_xml(build_page_xml("A", "x").replace(">x<", ">&e;<"))
    assert "line 2: not well-formed XML: Entity 'e' not defined" in get_preview_error(
        tmp_path / "w.xml", mediawiki_xml
    )


def test_readers_reject_invalid_records_and_fail_above_max_bad_share(tmp_path):
    valid_records = [json.dumps({"id": index, "text": "x"}).encode() for index in range(400)]
    invalid_records = [
        b'{"id": 1, "text": "unclosed',
        b'{"id": 1, "text": "caf\xe9"}',
        b'{"id": 1}',
    ]
    content = b"\n".join([*valid_records[:5], *invalid_records, *valid_records[5:]])
    pages, stderr = run_preview(tmp_path / "p.jsonl", content)
    assert len(pages) == 400
    for message in (
        "line 6: Input data was truncated",
        "line 7: not UTF-8",
        "line 8: a page requires",
    ):
        assert f"p.jsonl, {message}" in stderr
    content = b"\n".join(valid_records[:5] + invalid_records)
    assert "3 of 8 records were rejected" in get_preview_error(tmp_path / "p.jsonl", content)
    truncated_dump = build_dump_xml(build_page_xml("A", "x"), build_page_xml("B", "y"))[:-30]
    assert "line 4: not well-formed XML" in get_preview_error(tmp_path / "w.xml", truncated_dump)


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        (
            "p.jsonl",
            '{"text": "x", "mentions": [{"start": 0, "end": 2, "entity": "e"}]}',
            "out of range",
        ),
        ("p.jsonl", '{"text": "x", "y": ' + "[" * 10**7 + "0", "maximum nesting depth exceeded"),
        ("p.html", "<div>" * 5000 + "lost", "maximum nesting depth exceeded"),
        ("p.jsonl.gz", gzip.compress(b'{"id": 0, "text": "a"}\n' * 999)[:-20], "cannot be read"),
        ("p.docx", build_zip({"a": "b"}), "not a readable Word document"),
        ("p.rtf", "{\\rtf1 text}", "unsupported file format"),
    ],
    ids=range(6),
)
def test_invalid_file_error_states_the_cause(tmp_path, name, content, expected_message):
    assert expected_message in get_preview_error(tmp_path / name, content)


@pytest.mark.parametrize("name", ["p.jsonl", "p.txt", "p.html", "p.nt"])
def test_readers_fail_when_record_exceeds_size_limit(tmp_path, monkeypatch, name):
    monkeypatch.setattr(files, "MAX_RECORD_BYTES", 2 << 20)
    content = gzip.compress(b"a" * (5 << 20))
    assert "line 1: this record is longer than the limit of 2 MB" in get_preview_error(
        tmp_path / f"{name}.gz", content
    )
