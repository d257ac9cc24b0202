"""Load and validate settings from a YAML file, presets and `--set` options."""

import difflib
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from factmill.conf.paths import resolve_path
from factmill.conf.settings import Settings
from factmill.conf.sources import Source

CONF_DIRECTORY = Path(__file__).resolve().parent
EXAMPLE = CONF_DIRECTORY / "example" / "example.yaml"

Layer = dict[str, Any]


class SettingsError(Exception):
    """An invalid config. The message lists every validation error."""


class _UniqueKeyLoader(yaml.SafeLoader):
    """A YAML loader that rejects duplicate keys, where PyYAML would keep the last value."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen_keys = set()
        for key, _ in node.value:
            if str(key.value).lower() in seen_keys:
                raise yaml.MarkedYAMLError(None, None, f"`{key.value}` is repeated", key.start_mark)
            seen_keys.add(str(key.value).lower())
        return super().construct_mapping(node, deep)


def get_default_work_dir(config: Path | None) -> Path:
    return Path("factmill-work", (config or EXAMPLE).stem)


def load_settings(
    config: Path | None = None, overrides: Sequence[str] = (), default_work_dir: Path | None = None
) -> Settings:
    """Read `config`, or the bundled example, and apply `key=value` overrides in order."""
    path = config or EXAMPLE
    work_dir = default_work_dir or get_default_work_dir(config)
    defaults = {"data_dir": path.resolve().parent, "work_dir": work_dir}
    layers = _expand_layer(defaults, Path())
    layers += _expand_layer(_read_yaml(path), path.resolve().parent)
    override_layers = [_expand_layer(_parse_override(override), Path()) for override in overrides]
    # A preset named on the command line overrides the file, but no other option.
    layers += [preset for *presets, _ in override_layers for preset in presets]
    layers += [layer for *_, layer in override_layers]
    try:
        return Settings.model_validate(functools.reduce(_merge_layers, layers))
    except ValidationError as error:
        raise _build_settings_error(path, error) from None


def parse_source(path: str, columns: Sequence[str], options: Layer) -> Source:
    """Build a Source from command-line arguments. Each of `columns` has the form `column=name`."""
    pairs = (column.partition("=") for column in columns)
    column_mapping = {
        key.lower(): int(name) if name.isdecimal() else name for key, _, name in pairs
    }
    try:
        return Source.model_validate({"path": path, "columns": column_mapping} | options)
    except ValidationError as error:
        raise _build_settings_error(path, error) from None


def _build_settings_error(path: object, error: ValidationError) -> SettingsError:
    problems = "".join(f"\n  {_format_validation_error(problem)}" for problem in error.errors())
    return SettingsError(f"{path}: the settings cannot be used:{problems}")


def _read_yaml(path: Path) -> Layer:
    try:
        values = yaml.load(path.read_bytes(), _UniqueKeyLoader)
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise SettingsError(f"{path}{line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise SettingsError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    if not isinstance(values, dict):
        raise SettingsError(f"{path}: expected `key: value` lines, such as `corpus:` and `kb:`")
    return values


def _parse_override(override: str) -> Layer:
    key, equals, text = override.partition("=")
    if not equals:
        raise SettingsError(f"--set {override}: expected key=value")
    try:
        # Only lists and mappings are read as YAML: a path can contain `*`, `#` or `: `.
        is_yaml = text.startswith(("[", "{")) or text in ("", "null")
        value: Any = yaml.safe_load(text) if is_yaml else text
    except yaml.YAMLError:
        raise SettingsError(f"--set {override}: the value is not a YAML list or mapping") from None
    for name in reversed(key.strip().split(".")):
        value = {name: value}
    return value


def _expand_layer(layer: Layer, base: Path) -> list[Layer]:
    """Expand the shorthands in `layer`, and return it after the preset that it names, if any."""
    layer = _lowercase_keys(layer)
    for key in ("data_dir", "work_dir", "model"):
        if isinstance(layer.get(key), str | int | Path):
            try:
                layer[key] = resolve_path(layer[key], resolve_path(base)).resolve()
            except ValueError as error:
                raise SettingsError(f"{key}: {error}") from None
    kb = layer.get("kb")
    if isinstance(kb, str | list) or (isinstance(kb, dict) and "path" in kb):
        layer["kb"] = {"triples": kb}
    name = layer.pop("preset", None)
    if name is None:
        return [layer]
    presets = {path.stem: path for path in CONF_DIRECTORY.glob("presets/*.yaml")}
    if str(name) not in presets:
        raise SettingsError(f"preset: there is no `{name}`; choose from {', '.join(presets)}")
    return [_read_yaml(presets[name]), layer]


def _lowercase_keys(value: Any, parent: object = None) -> Any:
    """Lowercase setting keys recursively. Relation names keep their case, to match the KB."""
    if isinstance(value, list):
        return [_lowercase_keys(item) for item in value]
    if not isinstance(value, dict):
        return value
    keys = [key if parent in ("relations", "questions") else str(key).lower() for key in value]
    return {key: _lowercase_keys(item, key) for key, item in zip(keys, value.values(), strict=True)}


def _merge_layers(base_value: Any, override_value: Any) -> Any:
    if isinstance(base_value, dict) and isinstance(override_value, dict):
        return base_value | {
            key: _merge_layers(base_value.get(key), value) for key, value in override_value.items()
        }
    return override_value


def _format_validation_error(problem: ErrorDetails) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        suggestions = difflib.get_close_matches(
            str(problem["loc"][-1]), _list_sibling_keys(problem["loc"]), n=1
        )
        hint = f"; did you mean `{suggestions[0]}`?" if suggestions else ""
        return f"{key}: no such setting{hint}"
    if problem["type"] == "missing":
        return f"{key}: required"
    if problem["type"] == "value_error":
        return problem["msg"].removeprefix("Value error, ")
    return f"{key}: {problem['msg']}, found {problem['input']!r}"


def _list_sibling_keys(location: tuple[int | str, ...]) -> list[str]:
    section: Any = Settings
    for key in location[:-1]:
        is_model = isinstance(section, type) and issubclass(section, BaseModel)
        section = section.model_fields[key].annotation if is_model else get_args(section)[-1]
    return list(section.model_fields)
