"""File checksums, cached by file metadata so that an unchanged file is hashed only once."""

import hashlib
import os
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec
from upath import UPath

from factmill.storage import filesystem

THREAD_COUNT = 16
# A file system's clock is coarse, so a second write this soon may keep the same change time.
_TIMESTAMP_RESOLUTION_NS = 2_000_000_000

StampedFile = tuple[UPath, str]
"""A path, and metadata that changes whenever its content does. An empty stamp is unknown."""


def compute_checksum(path: UPath) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def get_local_stamp(status: os.stat_result) -> str:
    """Return a stamp with the inode's change time, which `cp -p` and `rsync -t` cannot preserve."""
    if time.time_ns() - status.st_ctime_ns < _TIMESTAMP_RESOLUTION_NS:
        return ""
    return f"{status.st_size} {status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"


def get_remote_stamp(info: Mapping[str, Any]) -> str:
    """Return a stamp from an fsspec listing: the ETag on S3, and the modification time on HDFS."""
    return f"{info['size']} {info.get('ETag') or info['mtime']}"


def list_stamps(directory: UPath) -> dict[str, str]:
    """Return the stamp of every file under `directory`, by relative path."""
    return {
        name: get_remote_stamp(info)
        if directory.protocol
        else get_local_stamp(os.stat(info["name"]))
        for name, info in filesystem.list_files(directory).items()
    }


class ChecksumCache:
    """Maps a path to its last stamp and checksum. Losing the cache only costs time."""

    def __init__(self, path: UPath) -> None:
        self._path = path
        self._stored: dict[str, tuple[str, str]] | None = None
        self._computed: dict[str, tuple[str, str]] = {}
        self._requested: set[str] = set()

    def get_checksums(self, files: Sequence[StampedFile], rehash: bool = False) -> list[str]:
        """Return each file's checksum, hashing only those whose stamp has changed.

        With `rehash`, checksums from earlier processes are ignored, because media corruption does
        not change a stamp.
        """
        stored = {} if rehash else self._load_entries()

        def look_up_checksum(path: UPath, stamp: str) -> str | None:
            self._requested.add(url := str(path))
            cached_stamp, checksum = self._computed.get(url) or stored.get(url) or ("", "")
            return checksum if stamp and stamp == cached_stamp else None

        checksums = [look_up_checksum(*file) for file in files]
        uncached = [index for index, checksum in enumerate(checksums) if checksum is None]
        with ThreadPoolExecutor(THREAD_COUNT) as pool:
            paths = (files[index][0] for index in uncached)
            computed = pool.map(compute_checksum, paths, buffersize=4 * THREAD_COUNT)
            for index, checksum in zip(uncached, computed, strict=True):
                path, stamp = files[index]
                self._computed[str(path)] = stamp, checksum
                checksums[index] = checksum
        return list(map(str, checksums))

    def evict_unused_entries(self) -> None:
        """Drop the entries of files that this process has not looked up."""
        entries = self._load_entries()
        self._stored = {url: entries[url] for url in self._requested & entries.keys()}

    def save_entries(self) -> None:
        if self._computed:
            with filesystem.write_atomically(self._path) as file:
                file.write(msgspec.json.encode(self._load_entries() | self._computed))

    def _load_entries(self) -> dict[str, tuple[str, str]]:
        if self._stored is None:
            try:
                content = self._path.read_bytes()
                self._stored = msgspec.json.decode(content, type=dict[str, tuple[str, str]])
            except FileNotFoundError, ValueError:
                self._stored = {}
        return self._stored
