"""Generate the tables of settings.md from `Settings`. Usage: python docs/settings.py"""

import json
import typing
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from factmill.conf.settings import Settings

PAGE = Path(__file__).with_suffix(".md")
_GENERAL_HEADING = "Inputs and the run"
_HEADINGS = {"documents": "DocDS", "reader": "DocDS", "diejob": "DIEJOB"}
# load_settings computes the defaults of these keys.
_DERIVED_KEYS = "data_dir", "work_dir"


def _iterate_fields(section: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    for name, field in section.model_fields.items():
        if hasattr(field.annotation, "model_fields"):
            yield from _iterate_fields(field.annotation, f"{prefix}{name}.")
            continue
        yield prefix + name, field
        if name == "relations":
            yield from _iterate_fields(typing.get_args(field.annotation)[1], "relations.NAME.")


def _format_row(key: str, field: FieldInfo) -> str:
    default, description = "", " ".join((field.description or "").split())
    if field.is_required():
        default = "" if key in _DERIVED_KEYS else "required"
    elif field.default not in (None, [], {}):
        default = "`" + json.dumps(field.default).replace('"', "") + "`"
    if typing.get_origin(field.annotation) is typing.Literal:
        description += f" One of {', '.join(f'`{a}`' for a in typing.get_args(field.annotation))}."
    return f"| `{key}` | {default} | {description} |\n"


def render_page() -> str:
    """Return the page's existing introduction, followed by the generated tables."""
    tables: dict[str, str] = {}
    for key, field in _iterate_fields(Settings):
        heading = _HEADINGS.get(key.partition(".")[0], _GENERAL_HEADING)
        tables.setdefault(heading, "| Key | Default | Meaning |\n| --- | --- | --- |\n")
        tables[heading] += _format_row(key, field)
    introduction = PAGE.read_text(encoding="utf-8").partition("\n## ")[0]
    return introduction + "".join(f"\n## {name}\n\n{rows}" for name, rows in tables.items())


if __name__ == "__main__":
    PAGE.write_text(render_page(), encoding="utf-8")
