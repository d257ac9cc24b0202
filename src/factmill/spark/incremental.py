"""Recomputing a table for only the pages that have changed since it was built."""

import pyarrow as pa
from pyspark.sql import DataFrame

from factmill.context.stage_context import StageContext
from factmill.core import schemas
from factmill.spark import dataframe_io
from factmill.spark.session import get_partition_count
from factmill.storage.manifest import compute_fingerprint
from factmill.storage.store import PendingVersion

_PAGE_VERSIONS = pa.schema(map(schemas.PAGES.field, ["id", "version"]))
_PAGES_PER_PARTITION = 50_000
# Up to this many changed pages are broadcast, so that the unchanged rows are not shuffled.
_MAX_BROADCAST_PAGES = 1_000_000


class ChangedPages:
    """Incremental updates of a table whose rows each derive from the one `page` that they name.

    `other_dependencies` are values beyond the cache key whose change invalidates every row.
    """

    def __init__(self, context: StageContext, table: str, **other_dependencies: object) -> None:
        self._store, self._table = context.store, table
        self._auxiliary_name = f"pages-{compute_fingerprint(other_dependencies)[:8]}"
        self._pages = dataframe_io.read_table(context.store, "pages")
        previous = context.find_reusable_table(table, "table pages")
        self._is_incremental = bool(previous and self._auxiliary_name in previous.auxiliary_parts)
        if self._is_incremental:
            processed = dataframe_io.read_table(
                context.store, table, self._auxiliary_name, _PAGE_VERSIONS
            )
            current = self._pages.select("version")
            self._added, self._added_count = _subtract_versions(current, processed)
            self._removed, _ = _subtract_versions(processed, current)

    def select_pages(self, *columns: str) -> DataFrame:
        """Return the pages to process, partitioned over all cores."""
        if not self._is_incremental:
            return dataframe_io.repartition_over_cores(self._pages.select(*columns))
        added = self._pages.join(self._added, "version", "left_semi").select(*columns)
        return added.repartition(get_partition_count(self._added_count, _PAGES_PER_PARTITION), "id")

    def append_unchanged_rows(self, rows: DataFrame) -> DataFrame:
        """Append the stored rows of the unchanged pages to `rows`."""
        if not self._is_incremental:
            return rows
        stored = dataframe_io.read_table(self._store, self._table)
        is_removed = stored["page"] == self._removed["id"]
        return rows.unionByName(stored.join(self._removed, is_removed, "left_anti"))

    def write_page_versions(self, pending: PendingVersion) -> None:
        """Store the versions of the pages that the table now covers."""
        page_versions = self._pages.select(*_PAGE_VERSIONS.names)
        dataframe_io.write_parquet(page_versions, pending.directory / self._auxiliary_name)
        if self._is_incremental:
            page_count = self._store.get_manifest("pages").rows
            pending.work = f"processed {self._added_count:,} of {page_count:,} pages"


def _subtract_versions(pages: DataFrame, other_pages: DataFrame) -> tuple[DataFrame, int]:
    """Return the `pages` whose version is not in `other_pages`, and their count."""
    difference = pages.join(other_pages.select("version"), "version", "left_anti")
    count = difference.count()
    return difference.hint("broadcast") if count <= _MAX_BROADCAST_PAGES else difference, count
