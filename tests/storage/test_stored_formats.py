"""Test that a `work_dir` of every released storage format can be read."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from conftest import run_command
from upath import UPath

import factmill
from factmill.core.schemas import SCHEMAS, WINDOW_COLUMNS
from factmill.storage.checksums import compute_checksum
from factmill.storage.manifest import FORMAT, read_manifest, write_manifest
from factmill.storage.store import Store

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
LATER_COLUMNS = {
    *WINDOW_COLUMNS.names,
    "mention_types",
    "reviews",
    "head_sentence",
    "head_token_start",
}


def update_checksums(table_directory):
    """The repository holds no weights, so the manifest must accept the generated ones."""
    manifest = read_manifest(table_directory / "manifest.json")
    if manifest.format > 2:
        for part in manifest.parts:
            if part.path.endswith(".safetensors"):
                part.checksum = compute_checksum(table_directory / part.path)
        write_manifest(manifest, table_directory / "manifest.json")


@pytest.fixture(params=[f"format-{version}" for version in range(2, FORMAT + 1)])
def config(request, tmp_path):
    shutil.copytree(STORED_DIRECTORY / request.param, tmp_path, dirs_exist_ok=True)
    for path in tmp_path.rglob("*.shapes"):
        shapes = json.loads(path.read_text()).items()
        weights = {name: np.full(shape, 0.01).astype(dtype) for name, (dtype, shape) in shapes}
        safetensors.numpy.save_file(weights, path.with_suffix(".safetensors"))
        update_checksums(UPath(path.parents[1]))
    return tmp_path / "config.yaml"


def test_stored_tables_match_schema_and_row_count(config):
    store = Store(config.with_name("work"))
    tables = [path.parent.name for path in store.work_dir.glob("*/manifest.json")]
    assert len(tables) >= 22
    for table in set(tables) - {"reader", "verifier", "classifiers"}:
        rows = store.read_table(table)
        assert (rows.schema, len(rows)) == (SCHEMAS[table], store.get_manifest(table).rows)
        is_format_2 = store.get_manifest(table).format == 2
        nullable_names = {"redirect", "inferred_from"} | (LATER_COLUMNS if is_format_2 else set())
        if table in ("documents", "examples") and not is_format_2:
            nullable_names.add("head")  # They hold windows.
        null_names = {name for name in rows.column_names if 0 < len(rows) == rows[name].null_count}
        assert null_names <= nullable_names


def test_stored_facts_match_saved_export_and_models_load(config):
    expected = list(map(json.loads, config.with_name("facts.jsonl").read_text().splitlines()))
    actual = factmill.open_run(config).facts().select(list(expected[0])).to_pylist()
    assert actual == expected
    run_command("report", config, "--output", config.with_name("report.html"))
    assert "Found" in run_command("explain", config, actual[0]["head"], actual[0]["relation"])
    missing_fact = actual[0]["head"], actual[0]["relation"], actual[0]["head"]
    assert "DocDS lost it at" in run_command("explain", config, *missing_fact)
    page = {"title": "Ivel Supply", "text": "Ivel Supply is in Draymouth."}
    extracted = factmill.load_model(config).extract([page, page["text"]], 0)
    assert "Draymouth" in extracted["tail"].to_pylist()
    # A page index must not be a head.
    assert set(extracted["head"].to_pylist()) - {"Draymouth"} == {"Ivel Supply"}


def test_commands_reject_newer_storage_format(config):
    manifest = config.with_name("work") / "facts" / "manifest.json"
    manifest.write_text(json.dumps({"format": FORMAT + 1}))
    for name in ("status", "report", "clean"):
        assert "written by a newer factmill" in run_command(name, config, exit_code=1)
