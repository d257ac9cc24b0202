"""Tests of `factmill annotate`."""

import json

from click.testing import CliRunner
from conftest import run_command

from factmill.cli import main


def run_annotate(*arguments):
    result = CliRunner().invoke(main, ["annotate", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return [json.loads(line) for line in result.stdout_bytes.splitlines()]


def test_annotate_prints_each_sentence_with_page_offsets(project):
    project.write_pages([{"id": "p", "text": "No name.  Eva Lind left Warsaw at 36 km."}])
    project.write_table("entities.tsv", "id name", [("36", "Warsaw")])
    records = run_annotate(
        project.directory / "pages.jsonl", "--entities", project.directory / "entities.tsv"
    )
    assert records == [
        {"page": "p", "start": 0, "text": "No name.", "mentions": []},
        {
            "page": "p",
            "start": 10,
            "text": "Eva Lind left Warsaw at 36 km.",
            "mentions": [
                {
                    "start": 10,
                    "end": 18,
                    "text": "Eva Lind",
                    "entity": "new:Eva Lind",
                    "in_kb": False,
                },
                {"start": 24, "end": 30, "text": "Warsaw", "entity": "36", "in_kb": True},
                {"start": 34, "end": 36, "text": "36", "entity": "36", "in_kb": False},
            ],
        },
    ]


def test_annotate_uses_the_language_and_needs_no_entities(project):
    project.write_file("page.txt", "Am 3. Mai 1961 waren es 1.250,5.")
    [record] = run_annotate(project.directory / "page.txt", "--language", "de", "--ner", "none")
    assert [mention["entity"] for mention in record["mentions"]] == ["1961-05-03", "1250.5"]


def test_annotate_names_a_missing_ner_pipeline(project):
    project.write_file("page.txt", "Text.")
    output = run_command(
        "annotate", project.directory / "page.txt", "--ner", "no/such", exit_code=1
    )
    assert "ner: no/such is not" in output
