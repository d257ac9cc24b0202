"""The current value of each dependency that a cache key can hold, and how stored values differ.

A dependency is named by its kind and its subject, as in `setting seed`, `files corpus`,
`names corpus`, `model parser` or `table pages`.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from operator import attrgetter

from upath import UPath

from factmill.conf.settings import Settings
from factmill.conf.sources import Source
from factmill.context.model_revisions import MODELS
from factmill.context.tracked_settings import flatten_settings
from factmill.readers.file_discovery import find_input_files
from factmill.readers.files import File
from factmill.readers.formats import split_file_name
from factmill.storage.manifest import CacheKey, compute_fingerprint
from factmill.storage.store import Store

# These settings control where and how a stage runs, and cannot change its output.
_OPERATIONAL_SETTINGS = {
    *("data_dir", "work_dir", "threads", "max_missing_share"),
    *("reader.compile", "reader.checkpoint_seconds", "diejob.jars"),
}
_MAX_VALUE_LENGTH = 80
_UNKNOWN_HASH = "unknown"


def list_input_files(key: str, settings: Settings) -> list[File]:
    """Return the files that the setting `key` names."""
    return find_input_files(attrgetter(key)(settings), settings.data_dir, settings.work_dir)


def get_setting_dependency(key: str) -> str | None:
    """Return the dependency that reading the setting `key` creates."""
    # Only training loads the encoder's weights, and it declares that dependency.
    models = (f"model {model}" for model, (setting, _) in MODELS.items() if setting == key)
    return None if key in _OPERATIONAL_SETTINGS else next(models, f"setting {key}")


def exclude_dependencies(cache_key: CacheKey, patterns: Sequence[str]) -> CacheKey:
    return {
        name: value
        for name, value in cache_key.items()
        if not any(fnmatchcase(name, pattern) for pattern in patterns)
    }


class DependencyResolver:
    """Evaluates dependencies. It lists each input once, so all stages of a run see one listing."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings, self._store = settings, store
        self._setting_values = dict(flatten_settings(settings))
        self._input_files: dict[str, list[File]] = {}
        self._input_hashes: dict[str, str] = {}

    def list_inputs(self, key: str) -> list[File]:
        if key not in self._input_files:
            self._input_files[key] = list_input_files(key, self._settings)
        return self._input_files[key]

    def get_content_keys(self, files: Sequence[File]) -> list[str]:
        """Return for each file a hash of its bytes and its read options, but not of its path."""
        checksums = self._store.checksum_cache.get_checksums([(f.path, f.stamp) for f in files])
        return [
            compute_fingerprint(
                checksum,
                split_file_name(file)[1],
                (file.format, file.columns, file.relation, file.is_named),
            )
            for file, checksum in zip(files, checksums, strict=True)
        ]

    def build_cache_key(self, names: Iterable[str]) -> CacheKey:
        return {name: self._get_value(name) for name in sorted(names)}

    def describe_changes(self, stored_key: CacheKey) -> Iterator[str]:
        """Yield a sentence for each dependency whose value is no longer the stored one."""
        for name, stored in stored_key.items():
            kind, _, subject = name.partition(" ")
            if (current := self._get_value(name)) == stored:
                continue
            if kind == "setting":
                yield f"`{subject}` was {stored or 'unset'}, and is {current or 'unset'}"
            elif kind == "files":
                counts = (value.partition(" ")[0] for value in (stored, current))
                yield "the files of `{}` changed ({} then, {} now)".format(subject, *counts)
            elif kind == "names":
                yield f"a file of `{subject}` was renamed, and page ids depend on file names"
            elif kind == "model":
                yield from _describe_model_change(subject, stored, current)
            else:
                yield f"the table `{subject}` changed"

    def _get_value(self, name: str) -> str:
        kind, _, subject = name.partition(" ")
        if kind == "setting":
            is_set = subject in self._setting_values
            return _format_setting(self._setting_values[subject]) if is_set else ""
        if kind == "files":
            files = self.list_inputs(subject)
            if subject not in self._input_hashes:
                self._input_hashes[subject] = compute_fingerprint(self.get_content_keys(files))
            return f"{len(files)} {self._input_hashes[subject]}"
        if kind == "names":
            return compute_fingerprint([file.name for file in self.list_inputs(subject)])
        if kind == "model":
            setting, hash_model = MODELS[subject]
            model_name = str(self._setting_values[setting])
            model_hash = hash_model(model_name, self._store.checksum_cache)
            return f"{model_hash or _UNKNOWN_HASH} {model_name}"
        manifest = self._store.find_manifest(subject)
        return manifest.digest if manifest else ""


def _format_setting(value: object) -> str:
    is_source_list = isinstance(value, list) and any(isinstance(item, Source) for item in value)
    if is_source_list or isinstance(value, UPath):
        return "set"  # The content at a location is tracked as files or tables.
    text = json.dumps(value, ensure_ascii=False)
    return (
        text if len(text) <= _MAX_VALUE_LENGTH else f"{text[:40]}... ({compute_fingerprint(value)})"
    )


def _describe_model_change(model: str, stored: str, current: str) -> Iterator[str]:
    """Compare the hashes, or only the names on a machine that has no copy of the model."""
    stored_hash, _, stored_name = stored.partition(" ")
    current_hash, _, current_name = current.partition(" ")
    if stored_hash == current_hash != _UNKNOWN_HASH:
        return
    if stored_name != current_name:
        yield f"`{MODELS[model][0]}` was {stored_name}, and is {current_name}"
    elif _UNKNOWN_HASH not in (stored_hash, current_hash):
        yield f"the {model} files of {current_name} changed"
