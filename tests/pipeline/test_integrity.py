"""Corruption of stored tables never changes an export silently."""

import contextlib
import random
import shutil

import pytest
from click.testing import CliRunner
from conftest import ROOT, run_command, run_with_overrides

from factmill.cli import main
from factmill.core.errors import DamagedTableError
from factmill.models.reader import pending_documents
from factmill.pipeline.runner import Pipeline
from factmill.storage import checksums
from factmill.storage.store import Store


@contextlib.contextmanager
def flip_bit(path, generator):
    original = path.read_bytes()
    corrupted = bytearray(original)
    corrupted[generator.randrange(len(original))] ^= 1 << generator.randrange(8)
    path.write_bytes(corrupted)
    yield
    if path.exists():
        path.write_bytes(original)


@pytest.fixture
def constant_stamps(monkeypatch):
    """Simulates media corruption, which changes no file metadata."""
    monkeypatch.setattr(checksums, "get_local_stamp", lambda status: str(status.st_size))


def fail_with_io_error(*_):
    raise OSError("simulated failure")


def export_all_facts(project, overrides, *options):
    """Return the exported text, or None if the export fails, and the messages."""
    output = Pipeline(project.config, overrides).settings.work_dir.with_name("export.tsv")
    arguments = ["export", str(project.config), "--min-confidence=0", "--by=page", *options]
    arguments += [f"--output={output}", f"--set={overrides[0]}"]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    return None if result.exit_code else output.read_text(), result.stderr


def test_bit_flips_in_facts_give_the_same_export_or_an_error(trained, copy, constant_stamps):
    store, generator = Pipeline(trained.config, copy).store, random.Random(0)
    expected, _ = export_all_facts(trained, copy)
    assert "Zoe5" in expected
    paths = [*store.get_part_paths("facts"), store.get_table_directory("facts") / "manifest.json"]
    error_count = 0
    for path in generator.choices(paths, k=120):
        with flip_bit(path, generator):
            text, messages = export_all_facts(trained, copy, "--stored")
        if text is None:
            error_count += 1
            assert path.name in messages
        else:
            assert (path.suffix, text) == (".json", expected)
    assert error_count > 100


def test_bit_flip_in_any_part_fails_read_and_makes_stage_stale(trained, copy):
    pipeline, generator = Pipeline(trained.config, copy), random.Random(1)
    for stage in pipeline.stages.values():
        for table in stage.writes:
            manifest = pipeline.store.get_manifest(table)
            for name, parts in {"": manifest.parts, **manifest.auxiliary_parts}.items():
                path = pipeline.store.get_table_directory(table) / generator.choice(parts).path
                with flip_bit(path, generator):
                    with pytest.raises(DamagedTableError, match=path.name):
                        pipeline.store.get_part_paths(table, name)
                    reasons = {stage.name: why for stage, _, why in pipeline.get_stage_states()}
                    assert str(path) in reasons[stage.name][0]


def test_damaged_parts_are_named_and_rebuilt(trained, copy, constant_stamps):
    store, generator = Pipeline(trained.config, copy).store, random.Random(2)
    expected, _ = export_all_facts(trained, copy)  # This also fills the checksum cache.
    assert "Zoe5" in expected
    paths = [store.get_part_paths(table)[0] for table in ("facts", "sentences", "scores")]
    with contextlib.ExitStack() as stack:
        for path in paths:
            stack.enter_context(flip_bit(path, generator))
        output = run_with_overrides("run", trained, copy)
    assert [path for path in paths if str(path) not in output] == []
    assert "train_reader" not in output
    assert export_all_facts(trained, copy)[0] == expected


def test_corrupt_pinned_model_raises_error(trained, copy, tmp_path):
    model = tmp_path / "work"
    weights = Store(model).get_version_directory("reader") / "model.safetensors"
    with flip_bit(weights, random.Random(3)):
        output = run_with_overrides("run", trained, [*copy, f"model={model}"], exit_code=1)
    assert f"{weights} is missing or fails its checksum. Restore it" in output


def test_corrupt_work_unit_is_rescored(trained, copy, monkeypatch):
    store = Pipeline(trained.config, copy).store
    expected = store.read_table("scores").to_pylist()
    shutil.rmtree(store.get_table_directory("scores"))
    with monkeypatch.context() as patch:
        patch.setattr(pending_documents.PendingDocuments, "write_scores", fail_with_io_error)
        run_with_overrides("run", trained, copy, exit_code=1)
    unit = min(store.get_table_directory("scores").glob("partial-*/part-*"))
    with flip_bit(unit, random.Random(4)):
        assert f"{unit} fails its checksum" in run_with_overrides("run", trained, copy)
    assert sorted(store.read_table("scores").to_pylist(), key=repr) == sorted(expected, key=repr)


def test_format_2_parts_are_verified_by_their_page_checksums(tmp_path):
    shutil.copytree(ROOT / "tests/stored/format-2", tmp_path, dirs_exist_ok=True)
    [path] = Store(tmp_path / "work").get_part_paths("facts")
    content = path.read_bytes()
    path.write_bytes(content[:200] + bytes(40) + content[240:])
    options = "--stored", "--output", tmp_path / "export.tsv"
    assert path.name in run_command("export", tmp_path / "config.yaml", *options, exit_code=1)
