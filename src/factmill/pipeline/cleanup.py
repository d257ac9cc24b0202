"""What `factmill clean` deletes: old versions, unfinished work and old run summaries."""

from collections.abc import Iterator

from upath import UPath

from factmill.core.schemas import SCHEMAS
from factmill.storage import filesystem, versions
from factmill.storage.store import MODEL_TABLES, TABLES_WITH_HISTORY, Store


def delete_obsolete_files(
    store: Store, keep: int, unfinished: bool, dry_run: bool
) -> dict[UPath, int]:
    """Delete obsolete files, and return their sizes by path. The caller holds the store's lock.

    `keep` is the number of previous versions to retain of a table with history.
    """
    directories = list(_list_obsolete_directories(store, keep, unfinished))
    summaries = list(_list_obsolete_summaries(store, keep))
    sizes = {path: sum(versions.list_managed_files(path).values()) for path in directories}
    sizes |= {path: path.stat().st_size for path in summaries}
    if not dry_run:
        for directory in directories:
            versions.delete_version(directory)
        for summary in summaries:
            summary.unlink()
    return {path: size for path, size in sizes.items() if size}


def _list_obsolete_directories(store: Store, keep: int, unfinished: bool) -> Iterator[UPath]:
    for table in sorted({*SCHEMAS, *MODEL_TABLES, "scratch"}):
        for directory in store.list_obsolete_versions(table):
            if unfinished or not directory.name.startswith(versions.PARTIAL_PREFIX):
                yield directory
    for table in TABLES_WITH_HISTORY:
        for manifest in store.list_history(table)[: -keep - 1]:
            yield store.get_table_directory(table) / manifest.version


def _list_obsolete_summaries(store: Store, keep: int) -> Iterator[UPath]:
    """List the run summaries to delete: those whose preceding facts version is not retained."""
    history = store.list_history("facts")
    if len(history) <= keep + 1:
        return
    oldest_retained = history[-keep - 1].version
    for name in filesystem.list_files(store.work_dir / "runs"):
        if versions.is_version(name.removesuffix(".json")) and name < oldest_retained:
            yield store.work_dir / "runs" / name
