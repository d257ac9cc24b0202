"""Version directories: naming, listing, and deleting them without touching other files."""

import os
import re
import secrets
from contextlib import suppress
from datetime import UTC, datetime

from upath import UPath

from factmill.conf.paths import is_local
from factmill.storage.filesystem import STAGING_SUFFIX, list_file_sizes

# A replaced version that is retained has a copy of its manifest in its directory.
RETAINED_MANIFEST = "_manifest.json"
PARTIAL_PREFIX = "partial-"
_TIME_FORMAT = "%Y%m%dT%H%M%S.%fZ"
_VERSION_NAME = re.compile(
    rf"\d{{8}}T\d{{6}}\.\d{{6}}Z-[0-9a-f]{{4}}|{PARTIAL_PREFIX}[0-9a-f]{{32}}"
)
_MANAGED_FILE_NAME = re.compile(
    r"\.?(part-[0-9a-f-]+(\.zstd)?\.parquet|_SUCCESS"
    r"|(_manifest|config|tokenizer|verifier|vocabulary)\.json"
    rf"|(checkpoint|classifiers|model)\.safetensors)(\.crc|\.\d+{re.escape(STAGING_SUFFIX)})?"
)


def create_version_name() -> str:
    """Return a unique version name that sorts by creation time."""
    return f"{datetime.now(UTC):{_TIME_FORMAT}}-{secrets.token_hex(2)}"


def parse_version_time(version: str) -> datetime:
    return datetime.strptime(version.partition("-")[0], _TIME_FORMAT).replace(tzinfo=UTC)


def is_version(name: str) -> bool:
    return bool(_VERSION_NAME.fullmatch(name))


def list_versions(table_directory: UPath) -> list[str]:
    """Return the published, replaced and unfinished versions, oldest first."""
    try:
        return sorted(child.name for child in table_directory.iterdir() if is_version(child.name))
    except FileNotFoundError, NotADirectoryError:
        return []


def list_managed_files(directory: UPath) -> dict[str, int]:
    """Return the sizes of the files in a version directory that factmill or Spark wrote."""
    sizes = {} if directory.is_symlink() else list_file_sizes(directory)
    return {
        name: size
        for name, size in sizes.items()
        if _MANAGED_FILE_NAME.fullmatch(name.rpartition("/")[2])
    }


def delete_version(directory: UPath) -> None:
    """Delete a version's managed files, and the directories that are then empty."""
    # The manifest is deleted first, so that a partly deleted version is never read.
    (directory / RETAINED_MANIFEST).unlink(missing_ok=True)
    for name in list_managed_files(directory):
        (directory / name).unlink(missing_ok=True)
    for subdirectory, _, _ in reversed(list(directory.fs.walk(directory.path))):
        with suppress(OSError, ValueError):
            if is_local(directory):
                os.rmdir(subdirectory)
            elif not directory.fs.ls(subdirectory):
                directory.fs.rm(subdirectory)
