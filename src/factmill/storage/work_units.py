"""Finished work that survives a killed job: Parquet files that are named by their checksums."""

import hashlib
import logging
from collections.abc import Iterator

import pyarrow as pa
from upath import UPath

from factmill.storage import filesystem
from factmill.storage.checksums import compute_checksum

logger = logging.getLogger(__name__)


def save_unit(directory: UPath, rows: pa.Table) -> None:
    content = filesystem.encode_parquet(rows)
    name = _format_unit_name(hashlib.sha256(content).hexdigest())
    with filesystem.write_atomically(directory / name) as file:
        file.write(content)


def list_units(directory: UPath) -> Iterator[UPath]:
    """Yield the paths of the units in `directory` that are intact."""
    for name in filesystem.list_files(directory):
        if not name.startswith("part-"):
            continue
        if name == _format_unit_name(compute_checksum(path := directory / name)):
            yield path
        else:
            logger.warning("%s fails its checksum, so it is recomputed", path)


def _format_unit_name(checksum: str) -> str:
    return f"part-{checksum}.parquet"
