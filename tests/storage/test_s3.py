"""Test the store, lease and readers on an S3 server. The deployment tests run the jobs on S3."""

import gzip
import io
import json
import subprocess
import sys
import time
import zipfile

import pytest
from conftest import run_command
from servers import SECRET
from test_store import publish_triple, read_heads

from factmill.conf.sources import Source
from factmill.core.errors import BusyError, FactmillError
from factmill.readers.file_discovery import find_input_files
from factmill.storage import locking
from factmill.storage.store import Store

LOCK_HOLDER_SCRIPT = """
import time
from factmill.storage.store import Store
with Store("s3://facts/held").acquire_lock():
    print(flush=True)
    time.sleep(100)
"""


def test_s3_discovery_handles_directories_globs_archives_and_changes(bucket):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zip_file:
        zip_file.writestr("c.txt", "Three")
    files = {"a b.txt": b"One", "deep/b.txt.gz": gzip.compress(b"Two"), "z.zip": archive.getvalue()}
    for name, content in (files | {"_SUCCESS": b"", "work/x.txt": b"Ours"}).items():
        (bucket / "in" / name).write_bytes(content)

    def list_stamps(path):
        return {
            f.name: f.stamp
            for f in find_input_files([Source(path=path)], bucket / "in", bucket / "in/work")
        }

    before = list_stamps("s3a://facts/in/")
    assert list(before) == list(files)
    assert list(list_stamps("**/*.gz")) == ["deep/b.txt.gz"]
    (bucket / "in" / "a b.txt").write_bytes(b"Won")
    assert [name for name, stamp in list_stamps(".").items() if stamp != before[name]] == [
        "a b.txt"
    ]
    lines = run_command("preview", "s3://facts/in").splitlines()
    texts = [json.loads(line)["sections"][0]["text"] for line in lines]
    assert texts == ["Won", "Two", "Ours", "Three"]
    assert "no such file" in run_command("preview", "s3://facts/none.txt", exit_code=1)


def test_replacing_table_deletes_previous_version(bucket):
    store = Store(bucket / "tables")
    with store.acquire_lock():
        for head in ("old", "new"):
            publish_triple(store, head)
    assert read_heads(store) == ["new"]
    assert len(bucket.fs.find("facts/tables/triples")) == 2


def test_lease_of_dead_local_process_is_acquired_immediately(bucket):
    with subprocess.Popen(
        [sys.executable, "-c", LOCK_HOLDER_SCRIPT], stdout=subprocess.PIPE
    ) as holder:
        try:
            holder.stdout.readline()
            with (
                pytest.raises(BusyError, match=f"process {holder.pid}"),
                Store(bucket / "held").acquire_lock(),
            ):
                pass
        finally:
            holder.kill()
    with Store(bucket / "held").acquire_lock():
        assert len(bucket.fs.find("facts/held")) == 1


def test_holder_of_expired_lease_cannot_publish(bucket, monkeypatch):
    expired_store = Store(bucket / "far")
    with expired_store.acquire_lock():
        monkeypatch.setattr(locking, "_get_machine_id", lambda: ["another"])
        monkeypatch.setattr(locking, "_MAX_ATTEMPTS", 1)
        with pytest.raises(BusyError), Store(bucket / "far").acquire_lock():
            pass
        monkeypatch.setattr(locking, "_LEASE_TIMEOUT_SECONDS", 1)
        time.sleep(1.1)
        with (new_holder := Store(bucket / "far")).acquire_lock():
            publish_triple(new_holder, "taken")
        with pytest.raises(FactmillError, match="another run acquired it"):
            publish_triple(expired_store, "late")
    assert read_heads(expired_store) == ["taken"]


def test_invalid_credentials_error_omits_secret(bucket):
    from conftest import run_process

    output = run_process(
        "factmill",
        "run",
        "--set=work_dir=s3://facts/w",
        exit_code=1,
        AWS_SECRET_ACCESS_KEY=SECRET * 2,
    )
    assert output.startswith("Error: ")
    assert SECRET not in output
