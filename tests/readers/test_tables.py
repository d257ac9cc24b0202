"""Tests of table parsing, text decoding and input file discovery."""

import csv
import datetime
import gzip
import io
import zipfile

import pytest
import xlsxwriter
from conftest import get_preview_error, run_preview
from hypothesis import given
from hypothesis import strategies as st

from factmill.conf.paths import resolve_path
from factmill.core.errors import FactmillError
from factmill.readers import tables
from factmill.readers.file_discovery import find_local_files
from factmill.readers.files import File, read_lines
from factmill.readers.table_schemas import ENTITIES, PAGES, REVIEWS, TRIPLES


def read_table(path, schema):
    return [row for _, row in tables.read_rows(File(path), schema)]


EXPECTED_ROWS = [["Zoë", "born_in", "Paris, Texas"], ['"Weird Al" Y', "sang", "Eat It"]]


@pytest.mark.parametrize(
    "text",
    [
        'head\trelation\ttail\nZoë\tborn_in\tParis, Texas\n"Weird Al" Y\tsang\tEat It',
        '\ufeffHead;Relation;Tail\r\nZoë;born_in;Paris, Texas\r\n"""Weird Al"" Y";sang;Eat It\r\n',
        'My KB,,\n\nhead, relation, tail\n,,\nZoë, born_in, "Paris, Texas"\n'
        '"""Weird Al"" Y",sang,Eat It,\n',
        'tail\tnote\t"head"\tRELATION\rParis, Texas\tx\tZoë \tborn_in\r'
        'Eat It\t\t"""Weird Al"" Y"\tsang\r',
        "head|relation|tail\nZoë|born_in|Paris, Texas\nhead|relation|tail\n"
        '"""Weird Al"" Y"|sang|Eat It',
    ],
)
def test_table_reader_accepts_common_dialects(tmp_path, text):
    (tmp_path / "kb.txt").write_bytes(text.encode())
    assert list(read_table(tmp_path / "kb.txt", TRIPLES)) == EXPECTED_ROWS


cell_texts = st.text(st.characters(exclude_categories=["Cs", "Cc"]), min_size=1).map(str.strip)


@given(st.lists(st.lists(cell_texts.filter(bool), min_size=3, max_size=3)), st.sampled_from("\t,;"))
def test_table_reader_round_trips_csv_writer_output(tmp_path_factory, rows, separator):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator).writerows([TRIPLES.required, *rows])
    path = tmp_path_factory.getbasetemp() / "written.csv.gz"
    path.write_bytes(gzip.compress(buffer.getvalue().encode()))
    assert list(read_table(path, TRIPLES)) == rows


def test_table_reader_preserves_newline_in_quoted_tsv_cell(tmp_path):
    (tmp_path / "e.tsv").write_text('id\tname\nQ1\t"Ada\nByron"\n')
    assert read_table(tmp_path / "e.tsv", ENTITIES) == [["Q1", "Ada\nByron", "", ""]]


def test_table_reader_fills_missing_optional_columns(tmp_path):
    (tmp_path / "e.tsv").write_text("id\tname\taliases\nQ1\tAda\n")
    assert list(read_table(tmp_path / "e.tsv", ENTITIES)) == [["Q1", "Ada", "", ""]]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (
            b"head\trelation\ttail\na\tb\tc\na\tb\n",
            "line 3: expected head, relation and tail, found 2",
        ),
        (b"head,relation,tail\na,,c\n", "line 2: .* found an empty relation"),
        (b"head,relation,tail\na,b,Paris, Texas\n", "line 2: the header has 3 columns, but"),
        (b'head,relation,tail\na,b,c\n"a,b,c\nd,e,f\n', "line 3: unexpected or unterminated quote"),
        (b"head,relation,tail\ncaf\xc3\xa9,b,c\ncaf\xe9,b,c\n", "line 3: not UTF-8"),
        (b'head,relation,tail\na,r,"b\nc,r,d\ne,r,f"\n', "line 2: a quote .* until line 4"),
        (b'head,relation,tail\na,r,b\n"c,r,d\n\ne",r,f\n', "line 3: a quote .* until line 5"),
        (b"head,relation,tail\na,r,b\nc,r,4/5/1971\n", "line 3: the date `4/5/1971` is ambiguous"),
        (b"head,relation,tail\na,r,4/14/1971\nb,r,14/4/1971\nc,r,4/5/1971", "line 4: .* both"),
        (b"head,relation,tail\na,r,4/14/71\n", "line 2: .* only two digits"),
        (b"PK\x03\x04 truncated", "cannot be read as a workbook"),
        (b"a\tb\tc\n", "expected a header row with the columns head, relation and tail"),
        (b"", "the file is empty"),
    ],
)
def test_invalid_table_error_states_location_and_cause(tmp_path, content, expected_message):
    (tmp_path / "kb.tsv").write_bytes(content)
    with pytest.raises(FactmillError, match=rf"kb\.tsv.*{expected_message}"):
        list(read_table(tmp_path / "kb.tsv", TRIPLES))


def test_file_discovery_expands_directories_and_globs(project):
    for name in ("a/1.jsonl", "a/b/2.jsonl", "a/.hidden", "a/_SUCCESS", "a/work/x", "3.jsonl"):
        project.write_file(name, "")

    def find_file_names(*patterns):
        return [
            path.name
            for path in find_local_files(
                patterns,
                resolve_path(project.directory),
                resolve_path(project.directory / "a/work"),
            )
        ]

    assert find_file_names("a") == ["1.jsonl", "2.jsonl"]
    assert find_file_names("**/*.jsonl", "3.jsonl") == ["3.jsonl", "1.jsonl", "2.jsonl"]
    with pytest.raises(FactmillError, match=r"\*\.csv: no such file"):
        find_file_names("*.csv")


@pytest.mark.parametrize("block_bytes", [1, 7, 1 << 20])
@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("separator", "tail"), [(",", "two\nlines"), ("\t", "one line")])
def test_table_reader_output_is_independent_of_block_size(
    tmp_path, monkeypatch, block_bytes, line_ending, separator, tail
):
    monkeypatch.setattr("factmill.readers.files._BLOCK_BYTES", block_bytes)
    cell = f'"{tail}"' if "\n" in tail else tail
    lines = ["A title", "", "head,relation,tail", *(f"é{i},r,{cell}" for i in range(5)), ""]
    path = tmp_path / "kb.txt"
    path.write_bytes(content := line_ending.join(lines).replace(",", separator).encode())
    lines_per_row = 1 + tail.count("\n")

    rows = list(tables.read_rows(File(path), TRIPLES))
    assert rows == [(3 + lines_per_row * (i + 1), [f"é{i}", "r", tail]) for i in range(5)]
    path.write_bytes(content + b"\xff")
    with pytest.raises(FactmillError, match=f"line {4 + 5 * lines_per_row}: not UTF-8"):
        read_table(path, TRIPLES)


def test_entity_table_reader_accepts_single_name_column(tmp_path):
    statements, _ = run_preview(
        tmp_path / "names.csv", 'Name\r\nAda\r\n\r\nParis, Texas\r\n"Rome, Ga."\r\n'
    )
    names = "Ada", "Paris, Texas", "Rome, Ga."
    assert statements == [{"head": name, "relation": "name", "tail": name} for name in names]
    assert "id and name" in get_preview_error(tmp_path / "others.csv", "qid,name\nQ1,Ada\n")


def test_name_table_reader_accepts_aliases_and_other_columns(tmp_path):
    content = "Notes,Name,Aliases,Types\nchecked,Ivo Marsh,Ivo|I. Marsh,person\n"
    statements, _ = run_preview(tmp_path / "names.csv", content)
    assert [tuple(statement.values()) for statement in statements] == [
        ("Ivo Marsh", "name", "Ivo Marsh"),
        ("Ivo Marsh", "alias", "Ivo"),
        ("Ivo Marsh", "alias", "I. Marsh"),
        ("Ivo Marsh", "type", "person"),
    ]
    for id_column in ("entity_id", "Gene ID", "GeneID", "URI", "ICD code"):
        content = f"{id_column},name\n7,Ivo\n"
        assert "id and name" in get_preview_error(tmp_path / "names.csv", content)


@pytest.mark.parametrize("block_bytes", [1, 1 << 20])
@pytest.mark.parametrize(
    ("encoding", "prefix"),
    [("utf-8", ""), ("cp1252", ""), *((name, "\ufeff") for name in ("utf-16-le", "utf-16-be"))],
)
def test_table_reader_decodes_windows_encodings(
    tmp_path, monkeypatch, block_bytes, encoding, prefix
):
    monkeypatch.setattr("factmill.readers.files._BLOCK_BYTES", block_bytes)
    text = 'head\trelation\ttail\r\na\tb\t"c\nd"\r\nÉowyn O’Hare\tpaid\t5 €'
    (tmp_path / "kb.txt").write_bytes((prefix + text).encode(encoding))
    expected_rows = [["a", "b", "c\nd"], ["Éowyn O’Hare", "paid", "5 €"]]
    assert read_table(tmp_path / "kb.txt", TRIPLES) == expected_rows


@pytest.mark.parametrize(
    "row",
    [
        "Пушкин\tродился\tМосква".encode("cp1251"),
        "Σωκράτης\tborn\tΑθήνα".encode("cp1253"),
        "なつめ\tborn\tとうきょう".encode("shift_jis"),
        "毛泽东\tborn\t韶山".encode("gbk"),
        b"a\xff\tborn\tb\n" + "Renée\tborn\tOrléans".encode(),
    ],
)
def test_table_reader_rejects_other_code_pages_and_corrupt_utf8(tmp_path, row):
    (tmp_path / "kb.tsv").write_bytes(b"head\trelation\ttail\n" + row)
    with pytest.raises(FactmillError, match="line 2: not UTF-8"):
        read_table(tmp_path / "kb.tsv", TRIPLES)


@given(
    st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\ufeff")),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_line_reader_round_trips_unicode_text(tmp_path_factory, text, encoding):
    path = tmp_path_factory.getbasetemp() / "unicode.txt"
    path.write_bytes(text.encode(encoding))
    assert list(read_lines(File(path))) == io.StringIO(text, newline="").readlines()


def test_tsv_reader_treats_stray_quotes_as_text(tmp_path):
    (tmp_path / "p.tsv").write_text('id\ttext\na\t"Go, she said.\nb\tIt rained.\nc\tIt is 5"\n')
    texts = [row[0] for row in read_table(tmp_path / "p.tsv", PAGES)]
    assert texts == ['"Go, she said.', "It rained.", 'It is 5"']


def test_csv_reader_distinguishes_paragraphs_from_rows_inside_quotes(tmp_path):
    path = tmp_path / "p.csv"
    path.write_text('id,text\na,"Rain.\nLater, sun."\nb,"Town\nIt has 1,200 people."\n')
    assert [row[1] for row in read_table(path, PAGES)] == ["a", "b"]
    path.write_text('id,text\na,"Go now.\nb,It rained.\nc,It is 5"\n')
    with pytest.raises(FactmillError, match="line 2: a quote"):
        read_table(path, PAGES)


@pytest.mark.parametrize("template", ["{0.month}/{0.day}/{0.year}", "{0:%d/%m/%Y} 0:00"])
@given(st.lists(st.dates(datetime.date(1900, 1, 1), datetime.date(2100, 1, 1)), max_size=5))
def test_table_reader_infers_date_order_from_later_rows(tmp_path_factory, template, dates):
    dates = [*dates, datetime.date(1950, 3, 25)]
    lines = (f"a,r{index % 2},{template.format(date)}\n" for index, date in enumerate(dates))
    path = tmp_path_factory.getbasetemp() / "dates.csv"
    path.write_text("head,relation,tail\n" + "".join(lines))
    assert [row[2] for row in read_table(path, TRIPLES)] == list(map(str, dates))


def test_review_table_reader_converts_only_valid_dates(tmp_path):
    expected_tails = {"03.04.1950": "1950-04-03", "2/31/1950": "2/31/1950", "1/2/10": "1/2/10"}
    lines = (f"a;r;{tail};right\n" for tail in expected_tails)
    (tmp_path / "r.csv").write_text("head;relation;tail;verdict\n" + "".join(lines))
    assert [row[2] for row in read_table(tmp_path / "r.csv", REVIEWS)] == [*expected_tails.values()]


def test_table_reader_rejects_and_counts_rows_without_tail(tmp_path):
    statements, stderr = run_preview(tmp_path / "kb.csv", "head,relation,tail\na,r,\nb,r,c\n")
    assert statements == [{"head": "b", "relation": "r", "tail": "c"}]
    assert "kb.csv, line 2: expected head, relation and tail, found an empty tail" in stderr
    assert "1 rejected records" in stderr
    assert "an empty head" in get_preview_error(tmp_path / "kb.csv", "head,relation,tail\n,r,c\n")


def test_page_table_reader_recognizes_pubmed_columns(tmp_path):
    [page], _ = run_preview(tmp_path / "p.csv", "Title,PMID,Abstract\nOn gout,77,It hurts.\n")
    assert (page["id"], page["title"]) == ("77", "On gout")
    assert page["sections"][0]["text"] == "It hurts."


def write_workbook(path, rows_by_worksheet):
    with xlsxwriter.Workbook(path, {"default_date_format": "m/d/yy"}) as workbook:
        for name, rows in rows_by_worksheet.items():
            worksheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                worksheet.write_row(index + 1, 1, row)
            if name == "hidden":
                worksheet.hide()


def test_workbook_reader_formats_cells_of_each_matching_worksheet(tmp_path):
    header = ["Head", "Relation", "Tail"]
    tails = [datetime.date(1971, 4, 5), 0.1 + 0.2, 1250000, True, " 007 "]
    write_workbook(
        tmp_path / "kb.xlsx",
        {
            "notes": [["Read me"]],
            "first": [["My KB"], [], header, *([36, "r", tail] for tail in tails)],
            "hidden": [header, ["x", "r", "y"]],
            "second": [header, ["Zoë", "r", "b", "a comment"], ["c", "r"]],
            "entities": [["id", "name"], [36, "Warsaw"]],
        },
    )
    statements, stderr = run_preview(tmp_path / "kb.xlsx", None)
    assert [(row["head"], row["tail"]) for row in statements] == [
        *(("36", tail) for tail in ("1971-04-05", "0.3", "1250000", "TRUE", "007")),
        ("Zoë", "b"),
    ]
    assert "2 worksheets without the expected columns" in stderr
    assert "line 4: expected head, relation and tail, found an empty tail in worksheet" in stderr
    assert read_table(tmp_path / "kb.xlsx", ENTITIES) == [["36", "Warsaw", "", ""]]


def test_workbook_reader_repeats_merged_cells(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "kb.xlsx") as workbook:
        worksheet = workbook.add_worksheet()
        for index, row in enumerate([TRIPLES.required, ["", "r", "b"], ["", "r", "c"]]):
            worksheet.write_row(index, 0, row)
        worksheet.merge_range("A2:A3", "a")
    assert read_table(tmp_path / "kb.xlsx", TRIPLES) == [["a", "r", "b"], ["a", "r", "c"]]


def test_workbook_pages_have_distinct_default_ids(tmp_path):
    write_workbook(tmp_path / "p.xlsx", {name: [["text"], [name]] for name in ("one", "two")})
    pages, _ = run_preview(tmp_path / "p.xlsx", None)
    assert [page["id"].rpartition("p.xlsx:")[2] for page in pages] == ["one:3", "two:3"]


def test_workbook_reader_accepts_opendocument(tmp_path):
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    rows = "".join(
        '<table:table-row><table:table-cell office:value-type="string">'
        f"<text:p>{text}</text:p></table:table-cell></table:table-row>"
        for text in ("name", "Ivo")
    )
    with zipfile.ZipFile(tmp_path / "names.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {namespaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="a">{rows}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    statements, _ = run_preview(tmp_path / "names.ods", None)
    assert statements == [{"head": "Ivo", "relation": "name", "tail": "Ivo"}]
