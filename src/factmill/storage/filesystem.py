"""File operations that behave the same on a local file system, on S3 and on HDFS."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from factmill.conf.paths import format_url, is_local

STAGING_SUFFIX = ".staged"


def format_hadoop_url(path: UPath) -> str:
    """Return the URL of `path` for Hadoop, whose S3 connector uses the scheme s3a."""
    return f"file://{path}" if is_local(path) else format_url(path).replace("s3://", "s3a://", 1)


def create_directory(directory: UPath) -> None:
    """Create `directory`, except on S3, where that call could create a bucket."""
    if directory.protocol != "s3":
        directory.mkdir(parents=True, exist_ok=True)


def list_files(directory: UPath) -> dict[str, dict[str, Any]]:
    """Return fsspec's metadata for every file under `directory`, by relative path."""
    listing = directory.fs.find(directory.path, detail=True)
    prefix = directory.path.rstrip("/") + "/"
    return {
        name.removeprefix(prefix): info
        for name, info in sorted(listing.items())
        if name.startswith(prefix) and not name.endswith("/")
    }


def list_file_sizes(directory: UPath) -> dict[str, int]:
    """Return the size of every file under `directory`, by relative path."""
    return {name: info["size"] for name, info in list_files(directory).items()}


@contextmanager
def write_atomically(path: UPath) -> Iterator[IO[bytes]]:
    """Open a staging file that replaces `path` when the block succeeds."""
    create_directory(path.parent)
    staging_path = path.with_name(f".{path.name}.{os.getpid()}{STAGING_SUFFIX}")
    try:
        with staging_path.open("wb") as file:
            yield file
        sync_file(staging_path)
        path.fs.mv(staging_path.path, path.path)
    finally:
        staging_path.unlink(missing_ok=True)


def sync_file(path: UPath) -> None:
    """Flush a local file to the disk, so that it survives a power failure."""
    if is_local(path):
        with path.open("rb") as file:
            os.fsync(file.fileno())


def open_parquet_file(path: UPath) -> pq.ParquetFile:
    return pq.ParquetFile(path.path, filesystem=path.fs, page_checksum_verification=True)


def encode_parquet(table: pa.Table) -> bytes:
    buffer = pa.BufferOutputStream()
    pq.write_table(table, buffer, compression="zstd", write_page_checksum=True)
    return buffer.getvalue().to_pybytes()


def write_parquet(table: pa.Table, path: UPath) -> None:
    with write_atomically(path) as file:
        file.write(encode_parquet(table))


@contextmanager
def download_directory(directory: UPath) -> Iterator[Path]:
    """Yield `directory` as a local path, for libraries that read only local files."""
    if is_local(directory):
        yield Path(directory.path)
        return
    with tempfile.TemporaryDirectory() as local_directory:
        for name in list_files(directory):
            directory.fs.get_file((directory / name).path, os.path.join(local_directory, name))
        yield Path(local_directory)


@contextmanager
def upload_directory(directory: UPath) -> Iterator[Path]:
    """Yield a local directory whose files are copied to `directory` after the block."""
    with tempfile.TemporaryDirectory() as local_directory:
        yield Path(local_directory)
        for path in Path(local_directory).iterdir():
            directory.fs.put_file(str(path), (directory / path.name).path)
