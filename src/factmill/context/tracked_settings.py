"""A view of the settings that records which keys are read, from which cache keys are derived."""

import functools
from collections.abc import Callable, Collection, Iterator
from typing import Any, SupportsIndex

from pydantic import BaseModel

from factmill.conf.settings import Settings

KeyRecorder = Callable[[str], None]


def track_settings(settings: Settings, record_key: KeyRecorder) -> Settings:
    """Return a proxy for `settings` that calls `record_key` with each dotted key that is read."""
    proxy: Any = _TrackedSection(settings, "", record_key)
    return proxy


def flatten_settings(section: BaseModel, prefix: str = "") -> Iterator[tuple[str, object]]:
    """Yield every key that a tracked view can record, with its value."""
    for name, value in section:
        if isinstance(value, BaseModel):
            yield from flatten_settings(value, f"{prefix}{name}.")
        elif _is_section_mapping(value):
            yield prefix + name, list(value)
            for key, subsection in value.items():
                yield from flatten_settings(subsection, f"{prefix}{name}.{key}.")
        else:
            yield prefix + name, value


def _is_section_mapping(value: object) -> bool:
    return isinstance(value, dict) and any(isinstance(item, BaseModel) for item in value.values())


class _TrackedSection:
    def __init__(
        self,
        section: BaseModel,
        prefix: str,
        record_key: KeyRecorder,
        overridden: Collection[str] = (),
    ) -> None:
        self._section, self._prefix, self._record_key = section, prefix, record_key
        self._overridden = overridden

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # For `isinstance` and pickle.
        return self._section.__class__

    def __getattr__(self, name: str) -> Any:
        section_type = self._section.__class__
        if name in section_type.model_fields:
            return self._read_field(name)
        # The section's properties and methods run on the proxy, so their reads are recorded too.
        member = vars(section_type).get(name)
        if isinstance(member, property):
            return member.__get__(self)
        if callable(member):
            return functools.partial(member, self)
        return getattr(self._read_all_fields(), name)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Reads in an executor cannot be observed, so a serialized section counts as all read."""
        return self._read_all_fields().__reduce_ex__(protocol)

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter(self._read_all_fields())

    def model_copy(self, *, update: dict[str, Any]) -> _TrackedSection:
        section = self._section.model_copy(update=update)
        overridden = {*self._overridden, *update}
        return _TrackedSection(section, self._prefix, self._record_key, overridden)

    def _read_field(self, name: str) -> Any:
        value, key = getattr(self._section, name), self._prefix + name
        if name in self._overridden:
            return value
        if isinstance(value, BaseModel):
            return _TrackedSection(value, f"{key}.", self._record_key)
        self._record_key(key)
        if _is_section_mapping(value):
            return {
                item_name: _TrackedSection(item, f"{key}.{item_name}.", self._record_key)
                for item_name, item in value.items()
            }
        return value

    def _read_all_fields(self) -> BaseModel:
        for key, _ in flatten_settings(self._section, self._prefix):
            self._record_key(key)
        return self._section
