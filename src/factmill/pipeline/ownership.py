"""Keeping each `work_dir` for the one config that created it."""

import itertools
import logging
import os
from collections.abc import Sequence
from pathlib import Path

import msgspec
from upath import UPath

from factmill.conf.loading import EXAMPLE, get_default_work_dir, load_settings
from factmill.conf.paths import format_url, resolve_path
from factmill.conf.settings import Settings
from factmill.core.errors import FactmillError
from factmill.storage import filesystem
from factmill.storage.manifest import compute_fingerprint
from factmill.storage.store import Store

logger = logging.getLogger(__name__)

_OWNER_FILE = "owner.json"


class _Owner(msgspec.Struct):
    config: str
    work_dir: str
    inputs: list[str]
    """The resolved paths of the corpus and the KB."""

    @property
    def relative_config(self) -> str:
        """The relative config path, unchanged when a project moves along with its `work_dir`."""
        return os.path.relpath(self.config, self.work_dir)

    def has_same_config(self, other: _Owner) -> bool:
        return self.config == other.config or self.relative_config == other.relative_config


def load_settings_with_work_dir(config: Path | None, overrides: Sequence[str]) -> Settings:
    """Load the settings, with a `work_dir` that does not belong to another config."""
    settings = load_settings(config, overrides)
    claimant, owner = _describe_owner(config, settings), _read_owner(settings.work_dir)
    if owner and owner.has_same_config(claimant):
        return settings
    is_owner_present = (
        owner is not None and owner.work_dir == claimant.work_dir and os.path.exists(owner.config)
    )
    suffix = compute_fingerprint(claimant.relative_config)[:8]
    default = get_default_work_dir(config)
    alternative = load_settings(config, overrides, default.with_name(f"{default.name}-{suffix}"))
    if alternative.work_dir == settings.work_dir:  # The user chose the directory.
        is_shared_on_purpose = settings.model == settings.work_dir
        if (
            owner
            and is_owner_present
            and owner.inputs != claimant.inputs
            and not is_shared_on_purpose
        ):
            raise FactmillError(
                f"work_dir: {settings.work_dir} belongs to {owner.config}, which has other inputs. "
                f"Choose another work_dir, or delete {_OWNER_FILE} there to replace its tables."
            )
        return settings
    if alternative.work_dir.exists():
        return alternative
    if is_owner_present or not _has_matching_tables(settings):
        logger.info("%s belongs to another config; using %s", default, alternative.work_dir)
        return alternative
    return settings


def claim_work_dir(config: Path | None, settings: Settings) -> None:
    """Record that `config` owns its `work_dir`."""
    claimant = _describe_owner(config, settings)
    if _read_owner(settings.work_dir) != claimant:
        with filesystem.write_atomically(settings.work_dir / _OWNER_FILE) as file:
            file.write(msgspec.json.format(msgspec.json.encode(claimant)))


def _describe_owner(config: Path | None, settings: Settings) -> _Owner:
    sources = itertools.chain(settings.corpus, settings.kb.triples)
    inputs = [format_url(resolve_path(source.path, settings.data_dir)) for source in sources]
    return _Owner(str((config or EXAMPLE).resolve()), format_url(settings.work_dir), inputs)


def _read_owner(work_dir: UPath) -> _Owner | None:
    try:
        return msgspec.json.decode((work_dir / _OWNER_FILE).read_bytes(), type=_Owner)
    except FileNotFoundError, NotADirectoryError, ValueError:
        return None


def _has_matching_tables(settings: Settings) -> bool:
    """Return whether a `work_dir` with no owner is empty or was built from this config's inputs."""
    store = Store(settings.work_dir)
    if not (store.find_manifest("pages") and store.find_manifest("triples")):
        return True
    from factmill.pipeline.input_matching import matches_stored_inputs

    return matches_stored_inputs(settings, store)
