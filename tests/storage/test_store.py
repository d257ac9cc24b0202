import json

import pyarrow as pa
import pytest

from factmill.core.errors import BusyError, FactmillError
from factmill.core.schemas import TRIPLES
from factmill.pipeline import cleanup
from factmill.storage import checksums
from factmill.storage.manifest import FORMAT
from factmill.storage.store import Store


def publish_triple(store, head, table="triples", before_commit=lambda pending: None):
    with store.publish_version(table, 0) as pending:
        pending.write_part(pa.table([[head], ["r"], ["t"]], schema=TRIPLES))
        before_commit(pending)


def read_heads(store):
    return store.read_table("triples")["head"].to_pylist()


def test_readers_see_old_version_until_new_version_is_published(tmp_path):
    store, observed_heads = Store(tmp_path), []
    publish_triple(store, "old")
    publish_triple(store, "new", before_commit=lambda _: observed_heads.extend(read_heads(store)))
    assert (observed_heads, read_heads(store)) == (["old"], ["new"])
    assert len(list(tmp_path.rglob("*.parquet"))) == 1


def test_failed_write_preserves_previous_version(tmp_path):
    store = Store(tmp_path)
    publish_triple(store, "old")
    with pytest.raises(ZeroDivisionError):
        publish_triple(store, "new", before_commit=lambda _: 1 / 0)
    assert read_heads(store) == ["old"]
    assert len(list(tmp_path.rglob("*.parquet"))) == 1


@pytest.mark.parametrize(
    "corrupt_file", [lambda path: path.unlink(), lambda path: path.write_text("")]
)
def test_missing_or_truncated_part_is_detected(tmp_path, corrupt_file):
    publish_triple(store := Store(tmp_path), "a")
    assert store.find_damaged_part("triples") is None
    corrupt_file(path := store.get_part_paths("triples")[0])
    assert store.find_damaged_part("triples") == path


def test_store_rejects_newer_manifest_format(tmp_path):
    (tmp_path / "triples").mkdir()
    (tmp_path / "triples" / "manifest.json").write_text(json.dumps({"format": FORMAT + 1}))
    with pytest.raises(FactmillError, match=f"newer factmill, in format {FORMAT + 1}"):
        Store(tmp_path).find_manifest("triples")


def test_second_lock_acquisition_raises_busy_error(tmp_path):
    with Store(tmp_path).acquire_lock(), pytest.raises(BusyError), Store(tmp_path).acquire_lock():
        pass


def test_cleanup_deletes_old_versions_and_preserves_user_files(tmp_path):
    store = Store(tmp_path / "work")
    publish_triple(store, "first")
    publish_triple(store, "first", "facts")
    (tmp_path / "elsewhere").mkdir()
    (store.get_version_directory("facts") / "link").symlink_to(tmp_path / "elsewhere")
    user_files = [
        *(
            store.get_version_directory(table) / "part-00000 copy.parquet"
            for table in ("triples", "facts")
        ),
        *(store.work_dir / name for name in ("notes.txt", "facts/mine/part-00000.parquet")),
        store.work_dir / "runs" / "0.json",
        tmp_path / "elsewhere" / "part-00000.parquet",
    ]
    unfinished = store.get_partial_directory("scores") / "part-0.parquet"
    for path in [*user_files, unfinished]:
        path.parent.mkdir(exist_ok=True, parents=True)
        path.write_text("x")
    publish_triple(store, "second")
    for head in ("second", "third", "fourth"):
        publish_triple(store, head, "facts")
    versions = [manifest.version for manifest in store.list_history("facts")]
    assert len(versions) == 4

    assert [
        path.name for path in cleanup.delete_obsolete_files(store, 1, False, dry_run=True)
    ] == versions[:2]
    assert len(store.list_history("facts")) == 4
    cleanup.delete_obsolete_files(store, 1, False, dry_run=False)
    assert [manifest.version for manifest in store.list_history("facts")] == versions[2:]
    assert unfinished.exists()
    cleanup.delete_obsolete_files(store, 0, True, dry_run=False)
    current = {*store.get_part_paths("facts"), *store.get_part_paths("triples")}
    remaining_files = {
        path for path in tmp_path.rglob("*") if path.is_file() and path.name != "manifest.json"
    }
    assert remaining_files == current | set(user_files)


def test_damage_found_without_the_lock_is_visible_to_the_next_run(tmp_path, monkeypatch):
    monkeypatch.setattr(checksums, "get_local_stamp", lambda status: "unchanged by corruption")
    store = Store(tmp_path)
    with store.acquire_lock():
        publish_triple(store, "head")
    [path] = store.get_part_paths("triples")
    path.write_bytes(bytes(path.stat().st_size))
    with pytest.raises(FactmillError, match="`factmill run` rebuilds it"):
        read_heads(Store(tmp_path))
    assert Store(tmp_path).find_damaged_part("triples") == path
