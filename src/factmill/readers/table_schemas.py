"""Schemas of input tables, and matching of their columns against a header row."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from factmill.core.errors import FactmillError
from factmill.core.name_normalization import normalize_name
from factmill.readers.files import File

# Each list is in order of precedence.
_COLUMN_ALIASES = {
    "head": ["subject"],
    "relation": ["predicate", "property"],
    "tail": ["object"],
    "id": ["doc id", "page id", "pmid", "pubmed id", "url"],
    "name": ["label"],
    "verdict": ["mark"],
    "text": ["body", "content", "contents", "abstract", "abstract text"],
    "title": ["article title"],
}
_ID_COLUMN_NAME = re.compile(
    r"(?i:(?:\b|_)(?:\w{0,4}id|identifier|key|code|cui|[ui]ri|entity|item)$)|[a-z]I[dD]$"
)


@dataclass(frozen=True)
class TableSchema:
    """The required and optional columns of one kind of input table."""

    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    may_be_empty: tuple[str, ...] = ()
    """The required columns that accept empty cells."""
    forbids_id_column: bool = False
    """Whether a header with a column name such as `qid` or `code` fails to match."""
    has_dates: bool = False
    """Whether dates in `tail`, which a spreadsheet saves as 4/14/1971, are converted."""

    @property
    def columns(self) -> tuple[str, ...]:
        return self.required + self.optional

    def _get_required_columns(self, file: File) -> list[str]:
        """Return the columns that `file` must have, given its `columns` and `relation` options."""
        configured_columns = [column for column in self.optional if column in file.columns]
        return [
            column
            for column in (*self.required, *configured_columns)
            if not (column == "relation" and file.relation)
        ]

    def describe_columns(self, file: File) -> str:
        """Format the columns that `file` must have for an error message."""
        columns = self._get_required_columns(file)
        *leading_names, last_name = (str(file.columns.get(column, column)) for column in columns)
        if leading_names:
            return f"{', '.join(leading_names)} and {last_name}"
        return f"{last_name} with no id column" if self.forbids_id_column else last_name

    def find_column_indices(self, header: Sequence[str], file: File) -> dict[str, int]:
        """Return the index in `header` of each of this schema's columns that is present."""
        header_keys = [normalize_name(name) for name in header]
        column_indices: dict[str, int] = {}
        for column in self.columns:
            configured = file.columns.get(column)
            if isinstance(configured, int):
                if configured <= len(header):
                    column_indices[column] = configured - 1
                continue
            if configured:
                candidate_keys = [normalize_name(configured)]
            else:
                candidate_keys = [column, *_COLUMN_ALIASES.get(column, ())]
            if matching_key := next((key for key in candidate_keys if key in header_keys), None):
                column_indices[column] = header_keys.index(matching_key)
        return column_indices

    def match_header(self, header: Sequence[str], file: File) -> dict[str, int] | None:
        """Return the index of each column if `header` matches this schema, and otherwise None."""
        column_indices = self.find_column_indices(header, file)
        if not column_indices.keys() >= set(self._get_required_columns(file)):
            return None
        other_names = (
            name for index, name in enumerate(header) if index not in column_indices.values()
        )
        if self.forbids_id_column and any(map(_ID_COLUMN_NAME.search, other_names)):
            return None
        header_keys = [normalize_name(name) for name in header]
        for column, index in column_indices.items():
            is_selected_by_number = isinstance(file.columns.get(column), int)
            if header_keys.count(header_keys[index]) > 1 and not is_selected_by_number:
                raise FactmillError(f"{file}: duplicate column name `{header[index]}`")
        return column_indices


TRIPLES = TableSchema(("head", "relation", "tail"), has_dates=True)
ENTITIES = TableSchema(("id", "name"), optional=("aliases", "types"), may_be_empty=("name",))
# A name serves as its entity's id only if no other column appears to contain the ids.
NAMES = TableSchema(("name",), optional=("aliases", "types"), forbids_id_column=True)
HEADS = TableSchema(("head",))
REVIEWS = TableSchema(
    ("head", "relation", "tail", "verdict"), ("score",), may_be_empty=("verdict",), has_dates=True
)
CONCEPTS = TableSchema(("concept", "name"))
PAGE_GOLD = TableSchema(("doc", "relation", "tail"), may_be_empty=("tail",))
PAGES = TableSchema(("text",), ("id", "title"), may_be_empty=("text",))
