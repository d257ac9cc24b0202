"""A table's manifest: its parts with their checksums, its cache key and its metadata."""

import hashlib
import json
from typing import Any

import msgspec
from upath import UPath

from factmill.core.errors import FactmillError
from factmill.core.metadata import TableMetadata
from factmill.storage import filesystem

FORMAT = 3
_STORED_NAMES = {"cache_key": "recipe", "auxiliary_parts": "sides", "metadata_fields": "details"}

CacheKey = dict[str, str]
"""The value of every dependency of a table: code, settings, input files, models and tables."""


def compute_fingerprint(*values: object) -> str:
    """Return a stable hash of JSON-serializable values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:32]


class Part(msgspec.Struct):
    path: str
    rows: int
    size: int = 0
    checksum: str = ""
    """The file's SHA-256. Format 2 has none."""


class Manifest(msgspec.Struct, rename=_STORED_NAMES):
    format: int
    parts: list[Part]
    digest: str
    """A hash of the content. Later stages stay fresh when a table is rebuilt to the same digest."""
    dropped: dict[str, int]
    seconds: float
    metadata_fields: dict[str, Any]
    """The encoded `TableMetadata`. It is read with `decode_metadata`."""
    cache_key: CacheKey = {}
    auxiliary_parts: dict[str, list[Part]] = {}
    """By name, the auxiliary datasets that let the next build process only what has changed."""
    replaces: str = ""
    """The previous version."""
    work: str = ""
    """How much of the table was recomputed, if the build was incremental."""

    def decode_metadata[T: TableMetadata](self, metadata_type: type[T]) -> T:
        return metadata_type.decode_fields(self.metadata_fields)

    @property
    def warnings(self) -> list[str]:
        return self.decode_metadata(TableMetadata).warnings

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    @property
    def version(self) -> str:
        return self.parts[0].path.partition("/")[0]

    @property
    def all_parts(self) -> list[Part]:
        """The table's parts and those of its auxiliary datasets."""
        datasets = self.parts, *self.auxiliary_parts.values()
        return list({part.path: part for parts in datasets for part in parts}.values())


class _FormatHeader(msgspec.Struct):
    format: int


def read_manifest(path: UPath) -> Manifest | None:
    """Return the verified manifest at `path`, or None if there is no such file."""
    try:
        content = path.read_bytes()
        format_version = msgspec.json.decode(content, type=_FormatHeader).format
        if format_version > FORMAT:
            raise FactmillError(
                f"{path}: written by a newer factmill, in format {format_version}. This release "
                f"reads formats up to {FORMAT}; upgrade to open it"
            )
        fields = msgspec.json.decode(content)
        checksum = fields.pop("checksum", None)
        if (checksum or format_version != 2) and checksum != compute_fingerprint(fields):
            raise ValueError("checksum mismatch")
        return msgspec.convert(fields, Manifest)
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise FactmillError(
            f"{path}: the manifest is damaged ({error}). Restore it, or rename it to rebuild "
            "the table"
        ) from None


def write_manifest(manifest: Manifest, path: UPath) -> None:
    fields = msgspec.json.decode(msgspec.json.encode(manifest))
    with filesystem.write_atomically(path) as file:
        content = msgspec.json.encode(fields | {"checksum": compute_fingerprint(fields)})
        file.write(msgspec.json.format(content))
