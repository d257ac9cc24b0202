"""Tests of fact selection, export formats and `--since`."""

import csv
import gzip
import json
from datetime import UTC, datetime
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import rdflib
from conftest import run_command

import factmill
from factmill.core import schemas
from factmill.core.errors import FactmillError
from factmill.core.metadata import FactsMetadata
from factmill.evaluation.fact_selection import (
    EXPORT_COLUMNS,
    Selection,
    iterate_fact_batches,
    iterate_fact_rows,
)
from factmill.exports import writer
from factmill.exports.changes import iterate_changed_batches, resolve_baseline
from factmill.exports.suffixes import resolve_export_format
from factmill.storage.store import Store

SPECIAL_STRINGS = [
    'say "hi"',
    "tab\there",
    "two\r\nlines\n",
    "<b>&amp;</script>",
    "back\\slash",
    "Zoë 😀\u2028",
    *("=1+1", "@ada", "-5", "+cmd|x!A0", "/m/0 1", "http://x.org/a b", "a;b,c\x1b[2J"),
]


def make_evidence(page, confidence, page_confidence=None, extractor="docds", sentence="s"):
    return {
        "extractor": extractor,
        "confidence": confidence,
        "page_confidence": page_confidence or confidence,
        "page": page,
        "sentence": sentence,
        "sentence_start": 0,
        "tail_start": 0,
        "tail_end": 1,
        "tail_text": sentence[0],
        "score_only": False,
    }


def make_fact(head, *records, **columns):
    names = {"head": head, "relation": "r", "tail": "t", "head_name": head, "tail_name": "t"}
    flags = dict.fromkeys(["in_kb", "tail_is_text", "accepted"], False) | {"head_in_kb": True}
    scores = dict.fromkeys(["confidence", "score"], records[0]["confidence"])
    return names | flags | scores | {"found_by": ["docds"], "evidence": records} | columns


def store_facts(work_dir, *facts):
    store = Store(work_dir)
    with store.publish_version("facts", 0) as pending_version:
        pending_version.write_part(pa.Table.from_pylist(list(facts), schemas.FACTS))
        thresholds = {"docds": 0.5, "diejob": 0.2}
        pending_version.metadata = FactsMetadata(thresholds=thresholds, ranked_by="docds")
    return store


def read_csv(path, dialect="excel"):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, dialect=dialect))


@pytest.fixture
def run_export(project):
    """Store facts with `SPECIAL_STRINGS` in each column; return a function that exports them."""
    facts = (
        make_fact(
            text,
            make_evidence(text, 2 / 3, sentence=text),
            tail_is_text=index % 2 == 1,
            **dict.fromkeys(["relation", "tail", "tail_name"], f"{text}x"),
        )
        for index, text in enumerate(SPECIAL_STRINGS)
    )
    project.write_config()
    store_facts(project.directory / "work", *facts)

    def run_export(file_name, *options, exit_code=0):
        path = project.directory / file_name
        run_command(
            "export", project.config, "--stored", "--output", path, *options, exit_code=exit_code
        )
        return path

    return run_export


def test_export_prints_the_mean_confidence_of_the_new_facts_that_it_wrote(project):
    project.write_config()
    confidences = {"a": 0.95, "b": 0.9, "c": 0.6, "d": 0.2}
    facts = (make_fact(h, make_evidence("p", c), in_kb=h == "a") for h, c in confidences.items())
    store_facts(project.directory / "work", *facts)
    output = run_command(
        "export", project.config, "--stored", "--output", project.directory / "f.tsv"
    )
    assert (
        "New facts: 2. Their expected precision, which is their mean confidence, is 75%." in output
    )


def test_selection_filters_by_confidence_page_and_extractor(tmp_path):
    store = store_facts(
        tmp_path,
        make_fact(
            "a",
            make_evidence("p", 0.9, 0.8),
            make_evidence("q", 0.9, 0.4),
            make_evidence("p", 0.3, 0.3, "diejob"),
        ),
        make_fact("b", make_evidence("p", 0.45), make_evidence("q", 0.25, 0.25, "diejob")),
        make_fact("c", make_evidence("p", 0.1)),
    )

    def select_rows(**options):
        rows = iterate_fact_rows(store, **options)
        return [(row["head"], row["page"], row["confidence"]) for row in rows]

    assert select_rows() == [("a", "p", 0.9)]
    assert select_rows(min_confidence=0) == [("a", "p", 0.9), ("b", "p", 0.45), ("c", "p", 0.1)]
    assert select_rows(extractor="diejob") == [("a", "p", 0.3), ("b", "q", 0.25)]
    assert select_rows(by_page=True) == [("a", "p", 0.8)]
    assert select_rows(by_page=True, min_confidence=0.4)[:2] == [("a", "p", 0.8), ("a", "q", 0.4)]
    with pytest.raises(FactmillError, match="does not run other"):
        select_rows(extractor="other")


def test_precision_option_bounds_the_mean_confidence_of_new_facts(tmp_path):
    confidences = {"known": 1.0, "a": 0.95, "b": 0.85, "c": 0.6, "d": 0.2}
    facts = (
        make_fact(head, make_evidence("p", confidence), in_kb=head == "known")
        for head, confidence in confidences.items()
    )
    store = store_facts(tmp_path, *facts)
    heads_by_precision = {0.99: "", 0.89: "ab", 0.82: "ab", 0.79: "abc", 0.1: "abcd"}
    for precision, expected_heads in heads_by_precision.items():
        rows = iterate_fact_rows(store, precision=precision, only_new=True)
        assert [row["head"] for row in rows] == list(expected_heads)


@pytest.mark.parametrize(("file_name", "dialect"), [("out/f.tsv", "excel-tab"), ("f.CSV", "excel")])
def test_delimited_export_escapes_formulas(run_export, file_name, dialect):
    def escape_strings(*formulas):
        return [f"'{text}" if text in formulas else text for text in SPECIAL_STRINGS]

    rows = read_csv(run_export(file_name), dialect)
    assert [row["head"] for row in rows] == escape_strings("=1+1", "+cmd|x!A0")
    for column in ("head_name", "sentence"):
        assert [row[column] for row in rows] == escape_strings("=1+1", "+cmd|x!A0", "@ada")
    assert (float(rows[0]["confidence"]), rows[0]["in_kb"]) == (2 / 3, "false")


def test_parquet_and_json_exports_preserve_text(run_export):
    rows = pq.read_table(run_export("f.parquet")).to_pylist()
    expected = [(text, text) for text in SPECIAL_STRINGS]
    assert [(row["head"], row["sentence"]) for row in rows] == expected
    assert list(rows[0]) == EXPORT_COLUMNS
    lines = gzip.decompress(run_export("f.jsonl.gz").read_bytes()).splitlines()
    assert list(map(json.loads, lines)) == rows
    assert json.loads(run_export("f.json").read_bytes()) == rows
    assert json.loads(run_export("empty.json", "--min-confidence", "1").read_bytes()) == []
    empty_table = pq.read_table(run_export("empty.parquet", "--min-confidence", "1"))
    assert empty_table.column_names == EXPORT_COLUMNS


def test_json_export_joins_batches_into_one_array(tmp_path):
    rows = pa.record_batch({"id": [1, 2, 3], "in_kb": [True] * 3, "confidence": [1.0] * 3})
    batches = rows[:0], rows[:2], rows[:0], rows[2:]
    writer.write_export(iter(batches), "json", str(tmp_path / "f.json"), rows.select(["id"]).schema)
    assert json.loads((tmp_path / "f.json").read_bytes()) == [{"id": 1}, {"id": 2}, {"id": 3}]


@pytest.mark.parametrize(
    ("output", "expected_format"),
    [
        *((output, "tsv") for output in ("-", "facts", "f.gz", "v1.json/f.txt", "f.2027-01-31")),
        ("changes/2027-01-31T02:00:00+00:00.tsv", "tsv"),
        ("f.JSON.zst", "json"),
        ("f.ndjson", "jsonl"),
        ("f.csv.1", "csv"),
        ("s3://bucket/f.pq", "parquet"),
    ],
)
def test_suffix_selects_the_export_format(output, expected_format):
    assert resolve_export_format(output, None) == expected_format


def test_unsupported_suffix_fails_and_writes_no_file(run_export):
    for suffix in ("xlsx", "xml", "rdf", "jsonld", "html", "db", "orc.gz", "tsv.zip", "tar.gz"):
        assert not run_export(f"f.{suffix}", exit_code=1).exists()
    assert not run_export("f.7z", "--format", "tsv", exit_code=1).exists()
    assert list(read_csv(run_export("f.xls", "--format", "tsv"), "excel-tab")[0]) == EXPORT_COLUMNS


@pytest.mark.filterwarnings("ignore::DeprecationWarning:rdflib")
@pytest.mark.parametrize("suffix", ["ttl", "n3", "nq", "trig"])
def test_rdf_suffix_gives_a_file_in_that_syntax(run_export, suffix):
    expected = rdflib.Graph().parse(run_export("f.nt"))
    dataset = rdflib.Dataset()
    dataset.parse(run_export(f"f.{suffix}"))
    assert {quad[:3] for quad in dataset.quads()} == set(expected)


def test_ntriples_export_preserves_facts_names_and_sentences(run_export):
    graph = rdflib.Graph().parse(run_export("f.nt", "--reify", "--entity-iri", "https://e.org/"))
    namespace, sentences = rdflib.Namespace("urn:factmill:"), set()
    for statement in graph.subjects(rdflib.RDF.type, rdflib.RDF.Statement):
        predicates = rdflib.RDF.subject, rdflib.RDF.predicate, rdflib.RDF.object
        head, relation, tail = (graph.value(statement, predicate) for predicate in predicates)
        assert (head, relation, tail) in graph
        assert graph.value(statement, namespace.confidence).toPython() == 2 / 3
        text = str(graph.value(statement, namespace.sentence))
        assert str(graph.value(head, rdflib.RDFS.label)) == text
        assert unquote(head.removeprefix("https://e.org/")) == text
        tail_is_text = SPECIAL_STRINGS.index(text) % 2
        tail_name = tail if tail_is_text else graph.value(tail, rdflib.RDFS.label)
        assert tail_name == rdflib.Literal(f"{text}x")
        sentences.add(text)
    assert sentences == set(SPECIAL_STRINGS)


def make_value_fact(head, tail, mention, **columns):
    evidence = make_evidence("p", 0.9) | {"tail_text": mention}
    return make_fact(head, evidence, tail=tail, **columns)


@pytest.mark.parametrize("tail_is_text", [True, False])
def test_ntriples_export_types_dates_and_numbers(project, run_export, tail_is_text):
    cases = [
        ("r", "1961-08-04", "4 August 1961", "1961-08-04", rdflib.XSD.date),
        ("r", "0410-08-24", "24 August 410", "0410-08-24", rdflib.XSD.date),
        ("r", "--02-29", "29 February", "--02-29", rdflib.XSD.gMonthDay),
        ("r", "0410", "AD 410", "0410", rdflib.XSD.gYear),
        ("r", "1998", "98", "1998", rdflib.XSD.gYear),
        ("r", "-1200", "−1200", "-1200", rdflib.XSD.integer),
        ("r", "value:36", "36", "36", rdflib.XSD.integer),
        ("r", "1992/2002", "1992–2002", "1992/2002", None),
        ("r", "184 cm", "1.84", "184 cm", None),
        ("r", "1961-08", "August 1961", "1961-08", rdflib.XSD.gYearMonth),
        ("r", "1961", "1961", "1961", rdflib.XSD.gYear),
        ("r", "-1199", "1200 BC", "-1199", rdflib.XSD.gYear),
        ("r", "1961", "1,961", "1961", rdflib.XSD.integer),
        ("founded", "1500", "1500", "1500", rdflib.XSD.gYear),
        ("employees", "1500", "1500", "1500", rdflib.XSD.integer),
        ("r", "1250000", "1,250,000", "1250000", rdflib.XSD.integer),
        ("r", "-17", "-17", "-17", rdflib.XSD.integer),
        ("r", "3.5", "3.5", "3.5", rdflib.XSD.decimal),
    ]
    facts = (
        make_value_fact(
            f"h{index}",
            tail,
            mention,
            relation=relation,
            tail_name=mention if tail_is_text else tail,
            tail_is_text=tail_is_text,
        )
        for index, (relation, tail, mention, _, _) in enumerate(cases)
    )
    store = store_facts(project.directory / "work", *facts)
    kb_tails = {"employees": ["250", "12000", "1800"], "founded": ["1971-04-14", "1800", "950"]}
    triples = [
        {"head": "a", "relation": relation, "tail": tail}
        for relation, tails in kb_tails.items()
        for tail in tails
    ]
    with store.publish_version("triples", 0) as pending_version:
        pending_version.write_part(pa.Table.from_pylist(triples, schemas.SCHEMAS["triples"]))
    graph = rdflib.Graph().parse(run_export("f.nt"))
    assert len(graph) == 2 * len(cases)  # Only the heads have labels.
    for index, (relation, _, _, lexical_form, datatype) in enumerate(cases):
        subject = rdflib.URIRef(f"urn:factmill:entity:h{index}")
        literal = graph.value(subject, rdflib.URIRef(f"urn:factmill:relation:{relation}"))
        assert literal == rdflib.Literal(lexical_form, datatype=datatype)
        assert not literal.ill_typed


def test_ntriples_export_does_not_type_ids_codes_or_invalid_dates(project, run_export):
    texts = ["2021-02-30", "1961-13", "--02-30", "0213", "02134", "1.2.3", "٣"]
    store_facts(
        project.directory / "work",
        make_value_fact("h", "36", "36th district", tail_name="Warsaw"),
        make_value_fact("h", "1956", "EGFR", tail_name="1956"),
        make_value_fact("h", "50 Cent", "50 Cent", tail_name="50 Cent"),
        *(make_value_fact("h", text, text, tail_is_text=True) for text in texts),
    )
    graph = rdflib.Graph().parse(run_export("f.nt"))
    assert set(graph.objects(None, rdflib.URIRef("urn:factmill:relation:r"))) == {
        rdflib.URIRef("urn:factmill:entity:36"),
        rdflib.URIRef("urn:factmill:entity:1956"),
        rdflib.URIRef("urn:factmill:entity:50%20Cent"),
        *map(rdflib.Literal, texts),
    }


def test_neo4j_export_has_unique_nodes_and_all_relationships(run_export):
    output_directory = run_export("graph", "--format", "neo4j")
    nodes = read_csv(output_directory / "nodes.csv")
    relationships = read_csv(output_directory / "relationships.csv")
    expected_ids = [text + suffix for text in SPECIAL_STRINGS for suffix in ("", "x")]
    assert sorted(node["id:ID"] for node in nodes) == sorted(expected_ids)
    assert all(node["name"] == node["id:ID"] for node in nodes)
    assert [
        (row[":START_ID"], row[":TYPE"], row[":END_ID"], row["sentence"]) for row in relationships
    ] == [(text, f"{text}x", f"{text}x", text) for text in SPECIAL_STRINGS]


# The columns of the first release, whose positions must not change.
RELEASED_COLUMNS = (
    "head relation tail head_name tail_name confidence in_kb page sentence tail_text "
    "sentence_start tail_start tail_end extractor found_by tail_is_text"
).split()
NEW_HEAD, NEW_TAIL = "new:Nora#0123456789ab", "new:Marsh Works"
# The head, the tail, `head_in_kb` and `tail_is_new` of each fact.
NEW_ENTITY_FLAGS = [
    (NEW_HEAD, "Q1", False, False),
    ("Q1", NEW_TAIL, True, True),
    ("Q1", "1961", True, False),
    ("Q1", "a phrase", True, False),
    ("new:Imported", "new:Imported Too", True, False),
]


@pytest.fixture
def export_new_entities(project, run_export):
    facts = (
        make_value_fact(
            head,
            tail,
            tail,
            tail_name=tail.removeprefix("new:"),
            head_in_kb=head_in_kb,
            tail_is_text=tail in (NEW_TAIL, "1961", "a phrase"),
        )
        for head, tail, head_in_kb, _ in NEW_ENTITY_FLAGS
    )
    store_facts(project.directory / "work", *facts)
    return run_export


def test_tabular_exports_and_api_mark_new_entities(project, export_new_entities):
    export = export_new_entities
    tables = [
        read_csv(export("f.tsv"), "excel-tab"),
        read_csv(export("f.csv")),
        json.loads(export("f.json").read_bytes()),
        list(map(json.loads, export("f.jsonl", "--by", "page").read_bytes().splitlines())),
        pq.read_table(export("f.parquet")).to_pylist(),
        factmill.open_run(project.config).facts().to_pylist(),
    ]
    changes = read_csv(export("changes.csv", "--since", "previous", "--change", "new"))
    flag_columns = ["head_in_kb", "tail_is_new"]
    added_columns = [*flag_columns, "head_text", "head_start", "head_end", "head_sentence"]
    added_columns += ["head_sentence_start", "inferred_from", "entailment"]
    assert list(changes[0]) == [*RELEASED_COLUMNS, "change", *added_columns]
    assert all(list(rows[0]) == [*RELEASED_COLUMNS, *added_columns] for rows in tables)
    for rows in (*tables, changes):
        flags = [
            (row["head"], row["tail"], *(row[name] in (True, "true") for name in flag_columns))
            for row in rows
        ]
        assert flags == NEW_ENTITY_FLAGS


def test_graph_exports_mark_new_entities(export_new_entities):
    graph = rdflib.Graph().parse(export_new_entities("f.nt"))
    iris = set(graph.subjects(rdflib.RDF.type, rdflib.URIRef("urn:factmill:NewEntity")))
    ids = {unquote(iri.removeprefix("urn:factmill:entity:")): iri for iri in iris}
    assert ids.keys() == {NEW_HEAD, NEW_TAIL}
    assert (rdflib.URIRef("urn:factmill:entity:Q1"), None, ids[NEW_TAIL]) in graph
    assert str(graph.value(ids[NEW_TAIL], rdflib.RDFS.label)) == "Marsh Works"

    nodes = read_csv(export_new_entities("graph", "--format", "neo4j") / "nodes.csv")
    assert {node["id:ID"]: node[":LABEL"] for node in nodes} == {
        **dict.fromkeys([NEW_HEAD, NEW_TAIL], "Entity;NewEntity"),
        **dict.fromkeys(["Q1", "new:Imported", "new:Imported Too"], "Entity"),
        **dict.fromkeys(["1961", "a phrase"], "Text"),
    }


def test_since_option_reports_a_head_that_was_added_to_the_kb(tmp_path):
    for head_in_kb in (False, True):
        store = store_facts(
            tmp_path, make_fact("h", make_evidence("p", 0.9), head_in_kb=head_in_kb)
        )
    baseline = resolve_baseline(store, "previous")
    [rows] = iterate_changed_batches(store, Selection(), baseline, ["changed"])
    assert rows["head_in_kb"].to_pylist() == [True]


def test_failed_export_preserves_the_existing_file(tmp_path):
    (tmp_path / "facts.tsv").write_text("existing")
    failing_batches = (1 / 0 for _ in range(1))
    with pytest.raises(ZeroDivisionError):
        writer.write_export(failing_batches, "tsv", str(tmp_path / "facts.tsv"))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["existing"]


def test_since_option_reports_new_changed_and_gone_facts(tmp_path):
    store = Store(tmp_path)

    def publish_facts(**confidences):
        """Store a version of the facts, and return a timestamp from just before it."""
        timestamp = datetime.now(UTC).isoformat()
        facts = (make_fact(head, make_evidence("p", value)) for head, value in confidences.items())
        store_facts(tmp_path, *facts)
        return timestamp

    def list_changes(since, change_types=("new", "changed", "gone")):
        baseline = resolve_baseline(store, since)
        batches = iterate_changed_batches(store, Selection(), baseline, change_types)
        return [(row["head"], row["change"]) for batch in batches for row in batch.to_pylist()]

    before_first_run = publish_facts(unchanged=0.9, rescored=0.8, filtered=0.7, deleted=0.6)
    first_version = store.get_manifest("facts").version
    assert {change for _, change in list_changes("previous")} == {"new"}
    between_runs = publish_facts(unchanged=0.901, added=0.8, rescored=0.6, filtered=0.4)
    expected = [
        ("added", "new"),
        ("rescored", "changed"),
        ("filtered", "gone"),
        ("deleted", "gone"),
    ]
    for since in ("previous", first_version, between_runs):
        assert list_changes(since) == expected
    assert list_changes(first_version, ["gone"]) == expected[2:]
    assert list_changes(datetime.now().isoformat()) == []
    assert len(list_changes(before_first_run)) == sum(
        map(len, iterate_fact_batches(store, Selection()))
    )
    (tmp_path / "facts" / first_version / "_manifest.json").unlink()
    for since in ("previous", first_version, between_runs):
        with pytest.raises(FactmillError, match="no longer stored"):
            list_changes(since)
