"""The `Page` record, and a reader for the native format, which has one JSON page per line."""

import itertools
from collections.abc import Iterator
from typing import Any

import msgspec

from factmill.readers import table_schemas
from factmill.readers.files import NOT_UTF8, File
from factmill.readers.json_records import read_json_records
from factmill.readers.read_statistics import ReadStatistics

SECTION_SEPARATOR = "\n\n"


class Section(msgspec.Struct, kw_only=True):
    heading: str | None = None
    text: str


class Mention(msgspec.Struct, omit_defaults=True):
    start: int
    end: int
    entity: str | int
    tail_only: bool = False


class Link(msgspec.Struct):
    start: int
    end: int
    target: str
    """The title of the linked page."""


class Page(msgspec.Struct, gc=False, omit_defaults=True):
    """One input text. Mention and link spans are character offsets into its full text."""

    id: str | int | None = None
    title: str | None = None
    text: str | None = None
    sections: list[Section] | None = None
    mentions: list[Mention] | None = None
    links: list[Link] | None = None
    redirect: str | None = None
    one_sentence: bool = False

    def __post_init__(self) -> None:
        if self.text is None and self.sections is None and not self.redirect:
            raise ValueError("a page requires `text` or `sections`")
        if self.text and self.sections:
            raise ValueError("a page cannot have both `text` and `sections`")
        spans: list[Mention | Link] = [*(self.mentions or ()), *(self.links or ())]
        text_length = len(self.get_full_text()) if spans else 0
        for span in spans:
            if not 0 <= span.start < span.end <= text_length:
                raise ValueError(
                    f"the span {span.start}-{span.end} of a mention or link is empty or out of "
                    f"range for a text of {text_length} characters"
                )

    def get_full_text(self) -> str:
        """Return `text`, or the texts of `sections` joined by `SECTION_SEPARATOR`."""
        return self.text or SECTION_SEPARATOR.join(section.text for section in self.sections or ())


NumberedPages = Iterator[tuple[int, Page]]
"""An iterator over (first line number, page) pairs."""


def read_jsonl(file: File, statistics: ReadStatistics) -> NumberedPages:
    """Yield the valid pages of a JSON file. Its first record determines the field names."""
    records = read_json_records(file)
    if not (first_record := next(records, None)):
        return
    decoder = msgspec.json.Decoder(_create_page_type(first_record[1], file))
    for line_number, record in itertools.chain([first_record], records):
        statistics.records += 1
        try:
            yield line_number, decoder.decode(record)
        except (ValueError, RecursionError) as error:
            is_utf8 = record.decode(errors="ignore").encode() == record
            statistics.reject_record(file, line_number, error if is_utf8 else NOT_UTF8)


def _create_page_type(record: bytes, file: File) -> Any:
    """Return a `Page` type whose JSON keys are those of `record` or of `file.columns`."""
    try:
        keys = list(msgspec.json.decode(record, type=dict[str, msgspec.Raw]))
    except ValueError, RecursionError:
        keys = []
    key_indices = table_schemas.PAGES.find_column_indices(keys, file)
    configured_keys = {column: str(key) for column, key in file.columns.items()}
    detected_keys = {column: keys[index] for column, index in key_indices.items()}
    keys_by_field = configured_keys | detected_keys
    renamed_fields = [
        (field.name, field.type, field.default)
        for field in msgspec.structs.fields(Page)
        if field.name in keys_by_field
    ]
    if not renamed_fields:
        return Page
    return msgspec.defstruct("Page", renamed_fields, bases=(Page,), rename=keys_by_field)
