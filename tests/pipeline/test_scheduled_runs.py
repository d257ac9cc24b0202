"""Test incremental runs, resumption, review labels and the API on one trained project."""

import csv
import json
import random
import shutil

import pytest
from conftest import TOWNS, Project, read_sorted_tables, run_command, run_with_overrides

import factmill
from factmill.core.metadata import FactsMetadata
from factmill.models.reader import pending_documents, training
from factmill.pipeline.runner import Pipeline

TABLES = "pages", "entities", "triples", "sentences", "documents", "scores", "facts"


def test_incremental_run_equals_full_rebuild(trained, project):
    rng, pinned = random.Random(0), str(trained.directory / "work")
    project.write_people_inputs({"encoder": "never/fetched"}, model=pinned)
    project.write_pages([project.make_biography(0)], "pages/repeat.jsonl")
    run_command("run", project.config)
    before = set(factmill.open_run(project.config).facts()["head"].to_pylist())

    edited = rng.sample(range(1, 60, 3), 4)
    project.write_pages(
        (project.make_biography(i, i in edited) for i in range(1, 60, 3)), "pages/1.jsonl"
    )
    project.write_pages(
        map(project.make_biography, rng.sample(range(60, 120), 5)), "pages/new.jsonl"
    )
    (project.directory / "pages" / "0.jsonl").unlink()  # Its first page is also in repeat.jsonl.
    project.write_triples([("Zoe5", "born_in", TOWNS[1])], "more.tsv")
    changes = ["kb.triples=[triples.tsv, more.tsv]"]
    status = run_with_overrides("status", project, changes, "--check", exit_code=3)
    assert "the files of `kb.triples` changed (1 then, 2 now)" in status
    assert "pages/0.jsonl: 19 records" in run_with_overrides("run", project, changes, exit_code=1)
    run_with_overrides("run", project, changes, "--allow-missing")
    run_with_overrides("run", project, [*changes, f"work_dir={project.directory / 'scratch'}"])
    store = Pipeline(project.config).store
    rebuilt_store = Pipeline(project.config, [f"work_dir={project.directory / 'scratch'}"]).store
    assert read_sorted_tables(store, *TABLES) == read_sorted_tables(rebuilt_store, *TABLES)
    assert store.get_manifest("pages").dropped == rebuilt_store.get_manifest("pages").dropped

    summary = json.loads((store.work_dir / "summary.json").read_text())
    work = {
        name: table_summary["work"]
        for stage in summary["stages"]
        for name, table_summary in stage["tables"].items()
    }
    assert (work["pages"], work["triples"]) == ("read 2 of 4 files", "read 1 of 3 files")
    assert work["sentences"] == "processed 9 of 46 pages"
    assert 5 <= int(work["scores"].split()[1]) < store.get_manifest("documents").rows / 2
    output = project.directory / "changes.csv"
    run_with_overrides("export", project, changes, "--since", "previous", "--output", output)
    rows = list(csv.DictReader(output.read_text().splitlines()))
    after = set(factmill.open_run(project.config).facts()["head"].to_pylist())
    for change, heads in (("new", after - before), ("gone", before - after)):
        assert {row["head"] for row in rows if row["change"] == change} == heads
    assert ("Zoe5", "changed", "true") in {(r["head"], r["change"], r["in_kb"]) for r in rows}
    assert "Running" not in run_with_overrides("run", project, changes)


def fail_on_call(monkeypatch, owner, name, failing_call):
    """Make call number `failing_call` of a method raise OSError. Return the list of calls."""
    original, calls = getattr(owner, name), []

    def count_calls(*arguments):
        calls.append(arguments)
        if len(calls) == failing_call:
            raise OSError("simulated I/O failure")
        return original(*arguments)

    monkeypatch.setattr(owner, name, count_calls)
    return calls


def test_training_resumes_mid_epoch_to_the_same_weights(trained, copy, monkeypatch):
    reference_store, resumed = Pipeline(trained.config).store, Pipeline(trained.config, copy).store
    shutil.rmtree(resumed.get_table_directory("reader"))
    # This step is late enough for the checkpoint to include the teacher.
    steps = fail_on_call(monkeypatch, training.Trainer, "_run_optimizer_step", 300)
    run_with_overrides("run", trained, [*copy, "reader.checkpoint_seconds=0"], exit_code=1)
    summary = json.loads((resumed.work_dir / "summary.json").read_text())
    assert (summary["status"], summary["error"]) == ("failed", "simulated I/O failure")
    assert [stage["outcome"] for stage in summary["stages"]][4:7] == ["kept", "failed", "not run"]
    output = run_with_overrides("run", trained, copy)
    assert "resuming at step" in output
    assert "at step 0" not in output
    assert (len(steps) - 1) % 8 == 0  # Complete epochs; only the failed step is repeated.
    assert resumed.get_manifest("reader").digest == reference_store.get_manifest("reader").digest
    assert resumed.list_obsolete_versions("reader") == []


def test_scoring_resumes_and_reads_each_document_once(trained, copy, monkeypatch):
    reference_store, pipeline = Pipeline(trained.config).store, Pipeline(trained.config, copy)
    shutil.rmtree(pipeline.store.get_table_directory("scores"))
    save_calls = fail_on_call(monkeypatch, pending_documents.PendingDocuments, "save_unit", 4)
    run_with_overrides("run", trained, copy, exit_code=1)
    run_with_overrides("run", trained, copy)
    del save_calls[3]
    scored = [
        version for _, documents, *_ in save_calls for version in documents["version"].to_pylist()
    ]
    assert sorted(scored) == sorted(reference_store.read_table("documents")["version"].to_pylist())
    assert read_sorted_tables(pipeline.store, "scores") == read_sorted_tables(
        reference_store, "scores"
    )


def test_status_reports_stale_reasons_and_concurrent_run_is_rejected(trained):
    status = json.loads(run_with_overrides("status", trained, ["reader.epochs=9"], "--json"))
    states = {stage["stage"]: (stage["state"], stage["reasons"]) for stage in status["stages"]}
    assert states["select_examples"] == ("fresh", [])
    assert states["train_reader"] == ("stale", ["`reader.epochs` was 8, and is 9"])
    assert states["score_documents"] == ("waiting", ["it reads `reader`"])
    with Pipeline(trained.config).store.acquire_lock():
        assert "another run" in run_command("run", trained.config, exit_code=75)
        run_command("status", trained.config, "--check")
    assert "has no `" in run_with_overrides("run", trained, ["model=nowhere"], exit_code=1)


def test_reviews_override_labels_and_exclude_rejected_facts(trained, copy, tmp_path):
    unknown = trained.make_biography(5)["text"].split()[-1].strip(".")
    review_labels = [
        ("Zoe1", TOWNS[1], "wrong"),
        ("Zoe5", unknown, "right"),
        ("Zoe10", TOWNS[2], "wrong"),
    ]
    rows = [(head, "born_in", tail, verdict) for head, tail, verdict in review_labels]
    unmatched_label = "Zoe 2", "born_in", "Oslo", "wrong"
    # Labels with scores, as a report saves them. Calibration needs several of each verdict.
    for i in range(11, 15):
        rows += [(f"Zoe{i}", "born_in", TOWNS[i % 4], "right", "0.2")]
        rows += [(f"Zoe{i}", "born_in", town, "wrong", "0.1") for town in ("Ur", "Troy")]
    rows += [("Zoe16", "born_in", TOWNS[0], "right", "0.2"), unmatched_label]
    Project(tmp_path).write_table("reviews.tsv", "head relation tail verdict score", rows)
    options = [*copy, f"reviews={tmp_path / 'reviews.tsv'}"]
    assert "no fact has the head `Zoe 2`" in run_with_overrides("run", trained, options)
    store, before = Pipeline(trained.config, options).store, Pipeline(trained.config).store
    attached_labels = {
        (label["head"], label["tail"], "right" if label["right"] else "wrong")
        for row in store.read_table("examples").to_pylist()
        for label in row["reviews"]
        if {label["head"], label["tail"]} <= set(row["candidates"])
    }
    assert attached_labels >= set(review_labels)
    facts = {(row["head"], row["tail"]): row for row in store.read_table("facts").to_pylist()}
    assert not {("Zoe1", TOWNS[1]), ("Zoe10", TOWNS[2])} & facts.keys()
    assert (facts["Zoe5", unknown]["confidence"], facts["Zoe5", unknown]["in_kb"]) == (1, False)
    calibrations = (
        compared_store.get_metadata(FactsMetadata).calibrations["docds"]
        for compared_store in (store, before)
    )
    assert len(set(map(str, calibrations))) == 2
    assert "marked wrong" in run_with_overrides(
        "explain", trained, options, "Zoe10", "born_in", TOWNS[2]
    )


def test_reviews_correct_the_answers_of_head_documents(trained, copy, tmp_path):
    unknown = trained.make_biography(5)["text"].split()[-1].strip(".")
    rows = [("Zoe1", "born_in", TOWNS[1], "wrong"), ("Zoe10", "born_in", TOWNS[2], "wrong")]
    rows += [("Zoe5", "born_in", unknown, "right")]
    Project(tmp_path).write_table("reviews.tsv", "head relation tail verdict", rows)
    options = *copy, f"reviews={tmp_path / 'reviews.tsv'}", "reader.mode=shared"
    store = trained.run_stage("select_examples", *options).store
    examples = {row["head"]: row for row in store.read_table("examples").to_pylist()}
    assert examples["Zoe1"]["answers"] == examples["Zoe10"]["answers"] == []
    assert examples["Zoe5"]["answers"] == [{"relation": "born_in", "tail": unknown}]
    # The other town has no review label.
    assert sorted(examples["Zoe10"]["span_shares"]) == [0, 1, 1]


@pytest.mark.parametrize(
    ("fact", "expected_message"),
    [
        (("zoe5", "Born_In", "lima"), "p5: Zoe5 was born in [Lima], far from"),
        (("Zoe5", "born_in"), "Found: its confidence is"),
        (("Nobody", "born_in"), "`Nobody` is no entity of the KB, and was not detected"),
        (("Zoe99", "born_in"), "link_sentences: no sentence mentions the head"),
        (("Zoe5", "born_in", "Zoe6"), "no window of documents.max_tokens has the head and"),
        (("Zoe5", "born_in", "Atlantis"), "is no entity"),
    ],
)
def test_explain_reports_evidence_or_failing_stage(trained, fact, expected_message):
    assert expected_message in run_command("explain", trained.config, *fact)


def test_api_table_dataframe_and_extract_return_same_facts(trained, spark):
    run = factmill.run(trained.config, {"reader.epochs": 8})
    table = run.facts(only_new=True)
    assert {(row["head"], row["tail"]) for row in table.to_pylist()} == {
        (f"Zoe{i}", TOWNS[i % 4]) for i in range(0, 60, 5)
    }
    session = spark.newSession()
    frame = run.dataframe(session, only_new=True)
    assert frame.sparkSession is session
    assert sorted(frame.toArrow().to_pylist(), key=repr) == sorted(table.to_pylist(), key=repr)
    # Spark stages must restore the caller's session settings.
    assert spark.conf.get("spark.sql.execution.arrow.maxBytesPerBatch", None) is None

    model = factmill.load_model(trained.config)
    [stored] = (row for row in table.to_pylist() if row["head"] == "Zoe5")
    [extracted] = model.extract([trained.make_biography(5), "Nothing here."]).to_pylist()
    assert extracted == stored | {"confidence": pytest.approx(stored["confidence"], abs=1e-3)}
    assert model.extract("Zoe77 was born in Oslo, far from Rome.")["tail"].to_pylist() == ["Oslo"]
    assert len(model.extract([])) == len(model.extract("")) == 0
    with pytest.raises(factmill.FactmillError, match="did you mean `epochs`"):
        factmill.open_run(trained.config, {"reader.epoch": 3})
