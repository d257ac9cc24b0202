"""Tables in `work_dir`: immutable parts, published by replacing one small manifest."""

import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from upath import UPath

from factmill.conf.paths import resolve_path
from factmill.core.errors import DamagedTableError, FactmillError
from factmill.core.metadata import TableMetadata
from factmill.core.schemas import ADDED_COLUMNS, SCHEMAS, conform_to_schema
from factmill.storage import checksums, filesystem, locking, versions
from factmill.storage.manifest import (
    FORMAT,
    CacheKey,
    Manifest,
    Part,
    compute_fingerprint,
    read_manifest,
    write_manifest,
)

# The trained model. When `model` is set, these are read from that directory and never written.
MODEL_TABLES = "reader", "verifier", "classifiers", "held_out"
# The previous versions of these tables are retained until `factmill clean` deletes them.
TABLES_WITH_HISTORY = ("facts",)
_MANIFEST = "manifest.json"


@dataclass
class PendingVersion:
    """The next version of a table: a new directory, and the values for its manifest."""

    directory: UPath
    parts_subdirectory: str = ""
    """The subdirectory with the table's parts. Every subdirectory is also an auxiliary dataset."""
    digest: str | None = None
    """By default, it is computed from the checksums of the parts."""
    dropped: Mapping[str, int] = field(default_factory=dict)
    metadata: TableMetadata = field(default_factory=TableMetadata)
    work: str = ""
    cache_key: CacheKey = field(default_factory=dict)

    def write_part(self, table: pa.Table, auxiliary_name: str = "", part_index: int = 0) -> None:
        path = self.directory / auxiliary_name / f"part-{part_index:05}.parquet"
        filesystem.write_parquet(table, path)


class Store:
    def __init__(self, work_dir: object, model: UPath | None = None) -> None:
        self.work_dir, self.model = resolve_path(work_dir), model
        self.checksum_cache = checksums.ChecksumCache(self.work_dir / "checksums.json")
        self.accessed_tables: set[str] = set()
        self._check_lock: locking.LockCheck = lambda: None
        # Cached, because another run may train in that directory and one run must use one model.
        self._pinned_manifests: dict[str, Manifest | None] = {}
        self._active_scratch_names: set[str] = set()

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        with locking.lock_work_dir(self.work_dir) as self._check_lock:
            try:
                yield
            finally:
                self._check_lock = lambda: None
                with suppress(Exception):  # A failure to write the cache must not fail the run.
                    self.checksum_cache.save_entries()

    def is_pinned(self, table: str) -> bool:
        return self.model is not None and table in MODEL_TABLES

    def get_table_directory(self, table: str) -> UPath:
        """Return the directory that holds the table's manifest and versions."""
        return (self.model if self.model and self.is_pinned(table) else self.work_dir) / table

    def find_manifest(self, table: str) -> Manifest | None:
        """Return the table's manifest, or None if the table has not been built."""
        if table in self._pinned_manifests:
            return self._pinned_manifests[table]
        manifest = read_manifest(self.get_table_directory(table) / _MANIFEST)
        if self.is_pinned(table):
            self._pinned_manifests[table] = manifest
        return manifest

    def get_manifest(self, table: str) -> Manifest:
        self.accessed_tables.add(table)
        if manifest := self.find_manifest(table):
            return manifest
        if self.is_pinned(table):
            raise FactmillError(
                f"model: {self.model} has no `{table}`. Use the work_dir of a finished run with "
                "the same `extractors`."
            )
        raise FactmillError(f"{self.work_dir}: there is no `{table}` table yet")

    def get_metadata[T: TableMetadata](self, metadata_type: type[T]) -> T:
        """Return the metadata of the table that `metadata_type` describes."""
        return self.get_manifest(metadata_type.table).decode_metadata(metadata_type)

    def list_history(self, table: str) -> list[Manifest]:
        """Return the manifests of the retained versions, oldest first, and then the current one."""
        root, current = self.get_table_directory(table), self.find_manifest(table)
        retained = [
            read_manifest(root / version / versions.RETAINED_MANIFEST)
            for version in versions.list_versions(root)
            if not current or version != current.version
        ]
        return [manifest for manifest in (*retained, current) if manifest]

    def get_version_directory(self, table: str) -> UPath:
        """Return the directory of the current version, after verifying its parts."""
        self.get_part_paths(table)
        return self.get_table_directory(table) / self.get_manifest(table).version

    def get_part_paths(
        self, table: str, auxiliary_name: str = "", version: Manifest | None = None
    ) -> list[UPath]:
        """Return the paths of the table's parts, after verifying their checksums.

        Every read of a table, in Arrow or in Spark, gets its paths from here.
        """
        manifest = version or self.get_manifest(table)
        parts = manifest.auxiliary_parts[auxiliary_name] if auxiliary_name else manifest.parts
        if damaged_path := self._find_damaged_part(table, manifest, parts, rehash=True):
            with suppress(Exception):  # The next run finds the damage through the cached checksum.
                self.checksum_cache.save_entries()
            is_rebuildable = not self.is_pinned(table) and manifest == self.find_manifest(table)
            remedy = "`factmill run` rebuilds it" if is_rebuildable else "Restore it from a backup"
            error = DamagedTableError(f"{describe_damage(table, damaged_path)}. {remedy}.")
            error.table = table
            raise error
        return [self.get_table_directory(table) / part.path for part in parts]

    def find_damaged_part(self, table: str, rehash: bool = False) -> UPath | None:
        """Return a part that is missing or fails its checksum, auxiliary datasets included.

        Without `rehash`, only the parts whose file metadata has changed are read.
        """
        manifest = self.get_manifest(table)
        return self._find_damaged_part(table, manifest, manifest.all_parts, rehash)

    def _find_damaged_part(
        self, table: str, manifest: Manifest, parts: Sequence[Part], rehash: bool
    ) -> UPath | None:
        directory = self.get_table_directory(table) / manifest.version
        stamps = checksums.list_stamps(directory)
        names = [part.path.partition("/")[2] for part in parts]
        if missing_names := [name for name in names if name not in stamps]:
            return directory / missing_names[0]
        files = [(directory / name, stamps[name]) for name in names]
        if manifest.format == 2 and not self.is_pinned(table):
            paths = (path for path, _ in files if rehash and path.suffix == ".parquet")
            return next((path for path in paths if not _has_valid_pages(path)), None)
        actual = self.checksum_cache.get_checksums(files, rehash)
        if manifest.format == 2:  # A model's digest is the hash of its parts' checksums.
            return None if compute_fingerprint(actual) == manifest.digest else directory
        for (path, _), part, checksum in zip(files, parts, actual, strict=True):
            if checksum != part.checksum:
                return path
        return None

    def iterate_batches(
        self, table: str, columns: list[str] | None = None, version: Manifest | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Stream a table's rows in their stored order."""
        for path in self.get_part_paths(table, version=version):
            with filesystem.open_parquet_file(path) as file:
                for batch in file.iter_batches(8192, columns=columns):
                    yield _fill_added_columns(batch, table, columns)

    def open_dataset(self, table: str, auxiliary_name: str = "") -> ds.Dataset:
        paths = [path.path for path in self.get_part_paths(table, auxiliary_name)]
        schema = None if auxiliary_name else SCHEMAS[table]
        return ds.dataset(paths, schema, "parquet", self.get_table_directory(table).fs)

    def read_table(self, table: str, columns: list[str] | None = None) -> pa.Table:
        """Load a table that does not grow with the corpus."""
        return _fill_added_columns(self.open_dataset(table).to_table(columns), table, columns)

    @contextmanager
    def open_scratch_directory(self) -> Iterator[UPath]:
        """Yield a directory for Parquet files that are deleted after the block."""
        root, name = self.work_dir / "scratch", versions.create_version_name()
        self._active_scratch_names.add(name)
        try:
            yield root / name
        finally:
            self._active_scratch_names.remove(name)
            # This also deletes the scratch directories of killed runs.
            for unused_name in set(versions.list_versions(root)) - self._active_scratch_names:
                versions.delete_version(root / unused_name)

    def get_partial_directory(self, table: str, *dependencies: object) -> UPath:
        """Return a directory for resumable work, which is kept until `table` is published."""
        return (
            self.work_dir / table / f"{versions.PARTIAL_PREFIX}{compute_fingerprint(*dependencies)}"
        )

    @contextmanager
    def publish_version(self, table: str, start_time: float) -> Iterator[PendingVersion]:
        """Publish what the block writes, or delete it if the block fails."""
        root, previous = self.work_dir / table, self.find_manifest(table)
        self._delete_obsolete_versions(table, keep_partial=True)  # They may be filling the disk.
        pending = PendingVersion(root / versions.create_version_name())
        filesystem.create_directory(pending.directory)
        try:
            yield pending
            manifest = self._build_manifest(pending, time.monotonic() - start_time)
            manifest.replaces = previous.version if previous else ""
            self._check_lock()
            if previous and table in TABLES_WITH_HISTORY:
                write_manifest(previous, root / previous.version / versions.RETAINED_MANIFEST)
        except BaseException:
            with suppress(OSError):
                versions.delete_version(pending.directory)
            raise
        write_manifest(manifest, root / _MANIFEST)
        self._delete_obsolete_versions(table, keep_partial=False)

    def list_obsolete_versions(self, table: str) -> list[UPath]:
        """Return the directories of replaced and unfinished versions that are not retained."""
        root = self.work_dir / table
        current = read_manifest(root / _MANIFEST)
        return [
            root / version
            for version in versions.list_versions(root)
            if not current or version != current.version
            if not (root / version / versions.RETAINED_MANIFEST).exists()
        ]

    def _delete_obsolete_versions(self, table: str, keep_partial: bool) -> None:
        self._check_lock()
        for directory in self.list_obsolete_versions(table):
            if not (keep_partial and directory.name.startswith(versions.PARTIAL_PREFIX)):
                versions.delete_version(directory)

    def _build_manifest(self, pending: PendingVersion, seconds: float) -> Manifest:
        directory = pending.directory
        stamps = {
            name: stamp
            for name, stamp in checksums.list_stamps(directory).items()
            if not any(component.startswith((".", "_")) for component in name.split("/"))
        }
        sizes = filesystem.list_file_sizes(directory)
        files = [(directory / name, stamp) for name, stamp in stamps.items()]

        def describe_part(name: str, checksum: str) -> Part:
            filesystem.sync_file(path := directory / name)
            row_count = _count_rows(path) if path.suffix == ".parquet" else 0
            return Part(f"{directory.name}/{name}", row_count, sizes[name], checksum)

        datasets: dict[str, list[Part]] = {}
        with ThreadPoolExecutor(checksums.THREAD_COUNT) as pool:
            described = pool.map(describe_part, stamps, self.checksum_cache.get_checksums(files))
            for name, part in zip(stamps, described, strict=True):
                datasets.setdefault(name.rpartition("/")[0], []).append(part)
        parts = datasets[pending.parts_subdirectory]
        return Manifest(
            format=FORMAT,
            parts=parts,
            digest=pending.digest or compute_fingerprint([part.checksum for part in parts]),
            dropped={reason: count for reason, count in pending.dropped.items() if count},
            seconds=round(seconds, 2),
            metadata_fields=pending.metadata.encode_fields(),
            cache_key=pending.cache_key,
            auxiliary_parts={name: dataset for name, dataset in datasets.items() if name},
            work=pending.work,
        )


def describe_damage(table: str, path: UPath) -> str:
    return f"the table `{table}` is damaged: {path} is missing or fails its checksum"


def _count_rows(path: UPath) -> int:
    with filesystem.open_parquet_file(path) as file:
        return file.metadata.num_rows


def _fill_added_columns[T: (pa.Table, pa.RecordBatch)](
    rows: T, table: str, columns: list[str] | None
) -> T:
    """Give `rows` the default, or else null, in each requested column that its format lacks."""
    schema = pa.schema(map(SCHEMAS[table].field, columns or SCHEMAS[table].names))
    rows = rows if rows.schema == schema else conform_to_schema(rows, schema)
    for name, default in ADDED_COLUMNS.get(table, {}).items():
        if name in schema.names and rows[name].null_count:
            rows = rows.set_column(
                schema.get_field_index(name), name, rows[name].fill_null(default)
            )
    return rows


def _has_valid_pages(path: UPath) -> bool:
    """Decode a Parquet file to verify its page checksums, which are all that format 2 has."""
    with path.open("rb") as stream:
        try:
            for _ in pq.ParquetFile(stream, page_checksum_verification=True).iter_batches():
                pass
        except OSError, ValueError, pa.ArrowException:
            return False
    return True
