"""Checking that a config uses a pinned reader in the way that it was trained."""

from factmill.conf.settings import Settings
from factmill.core.errors import FactmillError
from factmill.storage.manifest import Manifest
from factmill.storage.store import Store


def check_pinned_model(settings: Settings, store: Store) -> None:
    """Reject a joined reader on DocDS's documents, and an independent one on DIEJOB's passages."""
    if not (settings.model and (held_out := store.find_manifest("held_out"))):
        return
    if settings.uses_extractor("diejob") and "table classifiers" in held_out.cache_key:
        _check_calibrated_table(store, held_out, "classifiers")
    if not (settings.uses_extractor("docds") and store.find_manifest("reader")):
        return
    _check_calibrated_table(store, held_out, "reader")
    # `held_out` was merged from the outputs of exactly the extractors that the model was run with.
    was_joined = "table sentences" not in held_out.cache_key
    if was_joined and not settings.is_joined:
        raise FactmillError(
            f"model: the reader in {settings.model} was trained on DIEJOB's candidates. Set "
            "`extractors: [docds, diejob]`, `join: true` and the same `relations` as in training."
        )
    if settings.is_joined and not was_joined:
        raise FactmillError(
            f"model: the reader in {settings.model} was trained on DocDS's documents, not on "
            "DIEJOB's candidates. Set `join: false`."
        )


def _check_calibrated_table(store: Store, held_out: Manifest, table: str) -> None:
    """Raise if `table` was retrained after the scores in `held_out` were computed."""
    manifest = store.find_manifest(table)
    if manifest and held_out.cache_key.get(f"table {table}") != manifest.digest:
        raise FactmillError(
            f"model: in {store.model}, `held_out` was not computed with this `{table}`. Finish "
            "the run that trains it, with `factmill run`."
        )
