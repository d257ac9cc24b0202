"""Changed, moved and missing input files."""

import os
import shutil

import pyarrow as pa
import pytest
from conftest import Project, run_with_overrides
from upath import UPath

from factmill.core.errors import FactmillError
from factmill.pipeline.runner import Pipeline
from factmill.spark.hashing import hash_columns
from factmill.storage import checksums


def make_pages(first, count):
    return [{"id": f"p{index}", "text": f"Text {index}."} for index in range(first, first + count)]


def test_edit_with_same_size_and_mtime_is_detected(project, spark, monkeypatch):
    monkeypatch.setattr(checksums, "_TIMESTAMP_RESOLUTION_NS", 0)
    project.write_pages([{"id": "a", "text": "Oslo"}])
    project.run_stage("ingest_corpus").store.checksum_cache.save_entries()
    status = (path := project.directory / "pages.jsonl").stat()
    project.write_pages([{"id": "a", "text": "Rome"}])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    project.run_stage("ingest_corpus")
    assert project.read_rows("pages")[0]["text"] == "Rome"


def test_up_to_date_run_hashes_no_files(trained, copy, monkeypatch):
    monkeypatch.setattr(checksums, "_TIMESTAMP_RESOLUTION_NS", 0)
    run_with_overrides("run", trained, copy)
    hashed, compute_checksum = [], checksums.compute_checksum
    monkeypatch.setattr(
        checksums, "compute_checksum", lambda path: hashed.append(path) or compute_checksum(path)
    )
    assert "Running" not in run_with_overrides("run", trained, copy)
    assert {path.parents[1].name for path in hashed} == {"facts"}  # The summary reads these.


def test_checksum_of_recently_modified_file_is_not_cached(tmp_path):
    cache, path = checksums.ChecksumCache(UPath(tmp_path / "cache")), UPath(tmp_path / "file")
    results = []
    for text in ("a", "b"):
        path.write_text(text)
        results += cache.get_checksums([(path, checksums.get_local_stamp(os.stat(path)))])
    assert results[0] != results[1]


def test_moved_project_with_renamed_files_is_fresh(trained, tmp_path):
    moved = Project(tmp_path / "moved")
    shutil.copytree(trained.directory, moved.directory, copy_function=shutil.copyfile)
    (moved.directory / "pages/2.jsonl").rename(moved.directory / "pages/renamed.jsonl")
    (moved.directory / "triples.tsv").rename(moved.directory / "kb.tsv")
    assert "Running" not in run_with_overrides("run", moved, ["kb.triples=kb.tsv"])


def test_renamed_file_is_reread_only_if_name_is_page_id(project, spark):
    project.write_file("pages/a.txt", "One.")
    project.write_pages(make_pages(0, 1), "pages/b.jsonl")
    project.write_config(corpus="pages")
    project.run_stage("ingest_corpus")
    (project.directory / "pages").rename(project.directory / "renamed")
    store = project.run_stage("ingest_corpus", "corpus=renamed").store
    assert store.get_manifest("pages").work == "read 1 of 2 files"
    assert sorted(store.read_table("pages")["id"].to_pylist()) == ["p0", "renamed/a.txt"]


def test_missing_pages_fail_the_run_until_the_deletion_is_confirmed(project, spark):
    project.write_pages(make_pages(0, 10), "pages/local.jsonl")
    project.write_pages(make_pages(10, 10), "pages/share/remote.jsonl")
    project.write_config(corpus="pages")
    project.run_stage("ingest_corpus")
    (project.directory / "pages/share/remote.jsonl").unlink()
    project.write_pages(make_pages(20, 10), "pages/new.jsonl")  # New pages do not hide the loss.
    with pytest.raises(FactmillError, match=r"(?s)10 of the 20 .*share/remote.jsonl: 10 records"):
        project.run_stage("ingest_corpus")
    assert len(project.read_rows("pages")) == 20

    project.write_pages(make_pages(11, 9), "pages/resharded.jsonl")  # Only p10 is missing.
    project.run_stage("ingest_corpus")
    project.write_pages(make_pages(0, 1), "pages/local.jsonl")  # A truncated copy.
    with pytest.raises(FactmillError, match=r"local.jsonl: 9 records"):
        project.run_stage("ingest_corpus")
    project.run_stage("ingest_corpus", "max_missing_share=1")
    assert len(project.read_rows("pages")) == 20


def test_missing_pages_fail_the_run_when_a_nested_pattern_matches_remaining_files(project, spark):
    project.write_pages(make_pages(0, 10), "pages/share/remote.jsonl")
    project.write_pages(make_pages(10, 1), "pages/test/local.jsonl")
    project.write_config(corpus="pages", score_only="pages/test")
    project.run_stage("ingest_corpus")
    (project.directory / "pages/share/remote.jsonl").unlink()
    with pytest.raises(FactmillError, match="10 of the 11 records"):
        project.run_stage("ingest_corpus")


def test_files_truncated_to_zero_bytes_count_as_missing(project, spark):
    project.write_file("pages/a.txt", "One.")
    project.write_file("pages/b.txt", "Two.")
    project.write_config(corpus="pages")
    project.run_stage("ingest_corpus")
    project.write_file("pages/b.txt", "")
    with pytest.raises(FactmillError, match=r"pages/b.txt: 1 records"):
        project.run_stage("ingest_corpus")


def test_truncated_kb_is_rejected_and_corrected_kb_is_accepted(project, spark):
    project.write_triples([(f"a{index}", "r", "b") for index in range(10)])
    project.run_stage("ingest_kb")
    project.write_triples([(f"a{index}", "r", "c") for index in range(10)])
    project.run_stage("ingest_kb")
    project.write_triples([("a0", "r", "c")])
    with pytest.raises(FactmillError, match=r"triples.tsv: 9 records"):
        project.run_stage("ingest_kb")
    assert len(Pipeline(project.config).store.read_table("entities")) == 11


def test_row_hashes_distinguish_values_that_move_between_columns(spark):
    texts = pa.list_(pa.string())
    schema = pa.schema({"a": pa.string(), "b": pa.string(), "c": texts, "d": texts})
    schema = schema.append(pa.field("e", pa.list_(pa.list_(pa.int32()))))
    rows = [
        *(("x", None, [], [], []), (None, "x", [], [], [])),
        *((None, None, ["x"], [], []), (None, None, [], ["x"], [])),
        *((None, None, ["x", None], [], []), (None, None, [None, "x"], [], [])),
        *((None, None, [], [], [[1], []]), (None, None, [], [], [[], [1]])),
    ]
    frame = spark.createDataFrame(pa.Table.from_struct_array(pa.array(rows, pa.struct(schema))))
    assert len(set(frame.select(hash_columns(schema)).collect())) == len(rows)
