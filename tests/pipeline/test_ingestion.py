"""Test ingestion, staleness detection and the handling of invalid input."""

import gzip
import json

import pytest
from click.testing import CliRunner
from test_corpus_formats import build_dump_xml, build_page_xml

from factmill.cli import main
from factmill.core.errors import FactmillError
from factmill.core.metadata import TriplesMetadata
from factmill.spark.java import find_java

PAGES = ["Ada was born in London.", "Bo was born in Oslo."]
TRIPLES = [("Ada", "born_in", "London"), ("Bo", "born_in", "Oslo")]


def get_command_error(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 1
    return result.stderr


def test_single_gzip_file_is_partitioned_across_cores(project, spark):
    lines = "".join(json.dumps({"id": i, "text": "x"}) + "\n" for i in range(500))
    (project.directory / "big.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    project.write_config(corpus="*.gz")
    row_counts = [
        part.rows for part in project.run_stage("ingest_corpus").store.get_manifest("pages").parts
    ]
    assert sum(row_counts) == 500
    assert (
        len([row_count for row_count in row_counts if row_count])
        == spark.sparkContext.defaultParallelism
    )


def test_unreadable_file_is_rejected_and_listed(project, spark):
    for name in ("a.txt", "b.txt", "c.pdf"):
        (project.directory / f"doc-{name}").write_text(PAGES[0])
    project.write_config(corpus="doc-*")
    manifest = project.run_stage("ingest_corpus").store.get_manifest("pages")
    assert manifest.dropped == {"rejected files": 1}
    assert len(project.read_rows("pages")) == 2
    [reject] = project.read_rows("bad_pages")
    assert "not a readable PDF" in reject["reason"]


def test_ingestion_keeps_sections_and_deduplicates_pages(project, spark):
    page = {"id": "a", "sections": [{"heading": "H😀", "text": "😀 one"}, {"text": "two"}]}
    project.write_pages([page, page])
    project.write_pages([page], "test.jsonl")
    project.write_config(score_only="test.jsonl")
    assert project.run_stage("ingest_corpus").store.get_manifest("pages").dropped == {
        "duplicate pages": 2
    }
    [row] = project.read_rows("pages")
    assert row["score_only"]
    assert [(s["heading"], row["text"][s["start"] : s["end"]]) for s in row["sections"]] == [
        ("H😀", "😀 one"),
        ("", "two"),
    ]
    project.write_pages([{"id": "b", "text": "x"}, {"id": "a", "text": "other"}], "test.jsonl")
    with pytest.raises(FactmillError, match=r"line 2: the id `a` already .*pages\.jsonl, line"):
        project.run_stage("ingest_corpus")


def test_kb_ingestion_resolves_ids_and_names(project, spark):
    entity_rows = [
        ("Q1", "Ada", "A. L.| Lady A", "person"),
        ("Q1", "Augusta", "", ""),
        ("Q2", "Bo"),
    ]
    project.write_table("entities.tsv", "id name aliases types", entity_rows)
    project.write_triples([("Q1", "met", "Bo"), ("Ada", "met", "Q2"), ("Q1", "ate", "figs")])
    project.write_config(kb={"triples": "triples.tsv", "entities": "entities.tsv"})
    manifest = project.run_stage("ingest_kb").store.get_manifest("triples")
    assert sorted(tuple(row.values()) for row in project.read_rows("triples")) == [
        ("Q1", "ate", "figs"),
        ("Q1", "met", "Q2"),
    ]
    assert sorted(tuple(row.values()) for row in project.read_rows("entities")) == [
        ("Q1", "Ada", ["A. L.", "Augusta", "Lady A"], ["person"]),
        ("Q2", "Bo", [], []),
        ("figs", "figs", [], []),
    ]
    assert manifest.decode_metadata(TriplesMetadata).head_types == {
        "ate": ["person"],
        "met": ["person"],
    }
    with pytest.raises(
        FactmillError, match="no triple with relation meet; its relations include met"
    ):
        project.run_stage("ingest_kb", "relations=meet")


def test_only_stale_stages_are_rebuilt(project, spark):
    project.write_pages(PAGES)
    project.write_triples(TRIPLES)
    project.write_config(reader={"mode": "shared"})
    assert len(project.run_stage("build_documents").built_stages) == 4
    assert project.run_stage("build_documents", "reader.epochs=9").built_stages == set()
    assert project.run_stage("build_documents", "documents.max_sentences=2").built_stages == {
        "build_documents"
    }
    project.write_file("triples.tsv", "tail,head,relation\nOslo,Bo,born_in\nLondon,Ada,born_in\n")
    assert project.run_stage("build_documents", "documents.max_sentences=2").built_stages == {
        "ingest_kb"
    }


def test_invalid_input_is_reported_and_preserves_previous_results(project, spark):
    project.write_pages(PAGES)
    project.write_triples(TRIPLES)
    project.run_stage("build_documents")
    documents = project.read_rows("documents")

    def get_run_error(option):
        return get_command_error("run", project.config, "--set", option)

    project.write_file("short.tsv", "head\trelation\ttail\nAda\tborn_in\n")
    project.write_file("broken.jsonl", '{"id": 1, "text": "a"}\n{"id": 2,\n')
    project.write_triples([("Q1", "born_in", "Q2")], "ids.tsv")
    project.write_triples([("Ada", "born_in", "Oslo"), ("Bo", "born_in", "London")], "apart.tsv")
    assert "nowhere.tsv: no such file" in get_run_error("kb=nowhere.tsv")
    assert "short.tsv, line 2: expected head, relation and tail" in get_run_error("kb=short.tsv")
    assert "broken.jsonl, line 2: " in get_run_error("corpus=broken.jsonl")
    assert "did you mean `epochs`" in get_run_error("reader.epoch=3")
    assert "no page of the corpus mentions two" in get_run_error("kb=ids.tsv")
    assert "no training examples" in get_run_error("kb=apart.tsv")
    assert "reads at most 508 tokens" in get_run_error("documents.max_tokens=600")
    assert project.read_rows("documents") == documents
    assert "accelerate launch jobs/train_reader.py" in get_command_error("export", project.config)


def test_kb_values_align_in_any_spelling_and_new_heads_give_no_labels(project, spark):
    linked = {
        "id": "linked",
        "text": "Cy, then",
        "mentions": [
            {"start": 0, "end": 2, "entity": "Cy"},
            {"start": 4, "end": 8, "entity": "May 2, 1950"},
        ],
    }
    pages = ["Ada was born on 2 May 1950 with 1250 cows.", "Edgar Oakes left Warsaw.", linked]
    project.write_pages(pages)
    triples = [
        ("Ada", "born", "2-May-1950"),
        ("Cy", "born", "May 2, 1950"),
        ("Ada", "owns", "1,250"),
    ]
    project.write_triples(triples)
    project.write_table("entities.tsv", "id name", [("1250", "Warsaw")])
    kb = {"triples": "triples.tsv", "entities": "entities.tsv", "complete": True}
    project.write_config(kb=kb, ner="auto", reader={"mode": "shared"})
    project.run_stage("build_documents")
    documents = {row["head"]: row for row in project.read_rows("documents")}
    assert {answer["tail"] for answer in documents["Ada"]["answers"]} == {
        "1950-05-02",
        "value:1250",
    }
    assert documents["Cy"]["answers"] == [{"relation": "born", "tail": "1950-05-02"}]
    assert (documents["1250"]["labelled"], documents["new:Edgar Oakes"]["labelled"]) == (
        True,
        False,
    )


def test_wiki_dump_resolves_redirects_links_pronouns_and_new_tails(project, spark):
    redirect = '<ns>0</ns><redirect title="Ada Byron"/>'
    pages = [
        build_page_xml(
            "Ada Byron", "She was born in [[London|the capital]] on {{birth date|1815|12|10}}."
        ),
        build_page_xml("Lady Lovelace", "#REDIRECT [[Ada Byron]]", redirect),
        build_page_xml("Other", "We know that Lady Lovelace met Charles Babbage."),
        build_page_xml("Long", "Much was said of it. " * 300_000),
        build_page_xml("Empty", "{{stub}}"),
    ]
    project.write_file("wiki.xml", build_dump_xml(*pages))
    project.write_triples([("Ada Byron", "born_in", "London")])
    project.write_config(corpus="wiki.xml")
    store = project.run_stage("build_documents").store
    assert store.get_manifest("pages").dropped == {
        "pages with no text, which are kept": 1,
        "wiki templates with no known text": 1,
    }
    assert store.get_manifest("sentences").dropped == {"sentences with no entity pair": 300_000}
    assert sorted(row["candidates"] for row in project.read_rows("documents")) == [
        ["Ada Byron", "London", "1815-12-10"],
        ["Ada Byron", "new:Charles Babbage"],
    ]


def test_dry_run_reports_empty_relations_and_frequent_aliases(project, spark):
    project.write_pages([*PAGES, "Ada was born early.", "Nobody came."])
    project.write_triples([*TRIPLES, ("Cy", "wrote", "born")])
    project.write_config()
    output = " ".join(
        CliRunner().invoke(main, ["run", str(project.config), "--dry-run"]).stderr.split()
    )
    for part in ("3 of 4 sentences", "born_in 2", "wrote 0", "born born born 3"):
        assert part in output
    assert not (project.directory / "work" / "pages").exists()


def test_missing_or_outdated_java_raises_actionable_error(monkeypatch, tmp_path):
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("FACTMILL_CACHE", str(tmp_path))
    with pytest.raises(FactmillError, match=r"no `java` on the PATH.*factmill setup"):
        find_java()
    (tmp_path / "java").write_text("#!/bin/sh\necho 'openjdk version \"1.8.0_1\"' >&2\n")
    (tmp_path / "java").chmod(0o755)
    with pytest.raises(FactmillError, match=r"Java 25 is needed, but .* is Java 8"):
        find_java()
