"""The context in which a job runs. It records what the job reads, as the cache key."""

import logging
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

from factmill.conf.settings import Settings
from factmill.context.cache_keys import (
    DependencyResolver,
    exclude_dependencies,
    get_setting_dependency,
)
from factmill.context.tracked_settings import flatten_settings, track_settings
from factmill.readers.files import File
from factmill.storage.manifest import CacheKey, Manifest, compute_fingerprint
from factmill.storage.store import PendingVersion, Store, describe_damage

logger = logging.getLogger(__name__)

CODE = "code"
"""The cache key's entry for the stage's name, revision and options."""


class StageContext:
    """A job's access to settings, input files and tables."""

    def __init__(
        self,
        settings: Settings,
        store: Store,
        resolver: DependencyResolver | None = None,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.settings = track_settings(settings, self._record_setting)
        self.store = store
        self.resolver = resolver or DependencyResolver(settings, store)
        self.options = options or {}
        """The stage's arguments that are not settings."""
        self._plain_settings = settings
        self._start_time = time.monotonic()
        self._code = ""
        self._dependencies: set[str] = set()
        self._output_tables: Collection[str] = ()

    def start_tracking(
        self, code: str, dependencies: Collection[str], output_tables: Collection[str]
    ) -> None:
        """Reset the recorded dependencies to those that the stage declares."""
        self._code, self._output_tables = code, output_tables
        self._dependencies = set(dependencies)
        self.store.accessed_tables.clear()

    def add_dependency(self, name: str) -> None:
        self._dependencies.add(name)

    def add_section_dependencies(self, section: str) -> None:
        """Record every setting under the key `section` as read."""
        for key, _ in flatten_settings(getattr(self._plain_settings, section), f"{section}."):
            self._record_setting(key)

    @property
    def cache_key(self) -> CacheKey:
        """The current values of everything that the job has read so far."""
        tables = self.store.accessed_tables.difference(self._output_tables)
        names = self._dependencies | {f"table {table}" for table in tables}
        return {CODE: self._code} | self.resolver.build_cache_key(names)

    def list_inputs(self, key: str) -> list[File]:
        """Return the files that the setting `key` names."""
        self.add_dependency(f"files {key}")
        return self.resolver.list_inputs(key)

    def list_input_patterns(self) -> set[str]:
        """Return the configured paths and globs of every setting whose files the job reads."""
        keys = (
            name.removeprefix("files ") for name in self._dependencies if name.startswith("files ")
        )
        return {source.path for key in keys for source in attrgetter(key)(self._plain_settings)}

    @contextmanager
    def publish_version(self, table: str) -> Iterator[PendingVersion]:
        """Publish what the block writes as the next version of `table`."""
        with self.store.publish_version(table, self._start_time) as pending:
            yield pending
            pending.cache_key = self.cache_key

    def fingerprint_dependencies(self, *ignored_patterns: str) -> str:
        """Return a hash of what the job has read so far, which identifies resumable work."""
        return compute_fingerprint(exclude_dependencies(self.cache_key, ignored_patterns))

    def find_reusable_table(self, table: str, *ignored_patterns: str) -> Manifest | None:
        """Return the stored table's manifest if its rows can be reused.

        They can if the table is intact, and only dependencies that match a pattern have changed.
        """
        stored = self.store.find_manifest(table)
        if stored is None or stored.cache_key.get(CODE) != self._code:
            return None
        inherited = exclude_dependencies(stored.cache_key, [CODE, *ignored_patterns])
        if any(self.resolver.describe_changes(inherited)):
            return None
        if damaged_path := self.store.find_damaged_part(table, rehash=True):
            logger.warning("Rebuilding all rows: %s", describe_damage(table, damaged_path))
            return None
        self._dependencies.update(inherited)
        return stored

    def _record_setting(self, key: str) -> None:
        if dependency := get_setting_dependency(key):
            self.add_dependency(dependency)
