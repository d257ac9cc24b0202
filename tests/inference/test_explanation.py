"""Tests of `factmill explain` for new entities and values, on tables written without Spark."""

import pyarrow as pa
import pytest
from conftest import run_command
from test_export import make_evidence, make_fact, store_facts

from factmill.core import schemas
from factmill.core.metadata import TriplesMetadata
from factmill.storage.store import Store

NORA, WORKS = "new:Nora#0123456789ab", "new:Marsh Works"
SENTENCES = [
    {"entities": [NORA, WORKS, "1961-08-04"], "tails_only": ["1961-08-04"]},
    {"entities": ["new:Ivo Marsh", "value:36"], "tails_only": ["value:36"]},
]


@pytest.fixture
def run_explain(project):
    project.write_pages(["x"])
    project.write_triples([("36", "r", "36")])
    project.write_config()
    evidence = make_evidence("p", 0.9)
    columns = {"head_name": "Nora", "head_in_kb": False, "tail_is_text": True}
    store = store_facts(
        project.directory / "work",
        make_fact(NORA, evidence, tail=WORKS, tail_name="Marsh Works", **columns),
        make_fact(NORA, evidence, tail="1961-08-04", tail_name="4 Aug 1961", **columns),
    )
    rows_by_table = {
        "entities": [{"id": "36", "name": "Warsaw", "aliases": [], "types": []}],
        "triples": [],
        "documents": [row | {"candidates": row["entities"]} for row in SENTENCES],
        "sentences": SENTENCES,
    }
    for table, rows in rows_by_table.items():
        with store.publish_version(table, 0) as pending_version:
            pending_version.write_part(pa.Table.from_pylist(rows, schemas.SCHEMAS[table]))
            if table == "triples":
                pending_version.metadata = TriplesMetadata(head_types={"r": []}, tail_types={})
    return lambda *arguments: run_command("explain", project.config, *arguments)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (("nora", "r", "marsh works"), "The head is a new entity. The tail is a new entity."),
        ((NORA, "r", WORKS), "Nora | r | Marsh Works"),
        (("Nora", "r", "August 4, 1961"), "Nora | r | 4 Aug 1961"),
        (("Nora", "r", "36"), "no window of documents.max_tokens has the head and the tail"),
        (("Ivo Marsh", "r", "36"), "the reader's score is below the minimum of 0.003"),
        (("Nor", "r"), "`Nor` is no entity of the KB, and was not detected"),
        (("Nor", "r", "--set=new_tails=dates"), "`new_tails` omits names"),
        (("Nora", "r", "2.5", "--set=new_tails=names"), "`new_tails` omits numbers"),
        (("Warsaw", "r"), "no sentence mentions the head"),
        (("1961-08-04", "r"), "cannot be a head"),
    ],
)
def test_explain_finds_new_entities_and_values(run_explain, arguments, expected_message):
    assert expected_message in run_explain(*arguments)


def test_explain_follows_the_mode_of_the_stored_documents(run_explain, project):
    with Store(project.directory / "work").publish_version("documents", 0) as pending_version:
        pending_version.write_part(pa.Table.from_pylist([{"head": "36"}], schemas.DOCUMENTS))
    assert "the head and 1 the tail, but none both" in run_explain("Nora", "r", "Ivo Marsh")
    assert "cannot be a head" in run_explain("1961-08-04", "r")
