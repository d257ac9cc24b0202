"""Tests of the reports on relations and triples that are not aligned to the corpus."""

from conftest import run_command

PAGES = ["Ivo Marsh was born in Zürich.", "Nora Quill was born in Lima.", "Nobody came."]
TRIPLES = [
    ("Nora Quill", "born_in", "Lima"),
    ("Ivo Marsh", "born_in", "Zuerich"),
    ("Ivo Marsh", "wrote", "Q8275"),
]
# More relations than the dry run's table of aligned ones holds, and than one bitmask does.
ALIGNED_TRIPLES = [("Nora Quill", f"relation{index:02}", "Lima") for index in range(70)]


def run_dry_run(project, *options):
    project.write_config()
    return " ".join(run_command("run", project.config, "--dry-run", *options).split())


def test_dry_run_reports_every_unaligned_relation_and_the_causes(project, spark):
    project.write_pages(PAGES)
    project.write_triples([*TRIPLES, *ALIGNED_TRIPLES])
    output = run_dry_run(project, "--sample", len(PAGES))
    assert "wrote 0 1 of 72 relations have no aligned triple" in output
    assert "Zuerich the tail is never mentioned in the sample; near miss: `Zürich`" in output
    assert "Q8275 the tail is an id with no name" in output
    assert "part of the corpus" not in output

    store = project.run_stage("build_documents").store
    [warning] = store.get_manifest("documents").warnings
    assert "no positive training example: wrote. " in warning


def test_dry_run_reports_a_partial_sample_with_no_pair(project, spark):
    project.write_pages(reversed(PAGES))
    project.write_triples(TRIPLES)
    output = run_dry_run(project, "--sample", 1)
    assert "The sample is only part of the corpus" in output
    assert "2 of 2 relations have no aligned triple" in output
