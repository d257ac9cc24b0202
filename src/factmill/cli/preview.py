"""Print the records that are parsed from an input file, without starting Spark."""

import itertools
import logging
import sys
from collections.abc import Iterator
from typing import Any

import msgspec

from factmill.conf.paths import resolve_path
from factmill.conf.settings import Settings
from factmill.conf.sources import Source
from factmill.readers import table_schemas
from factmill.readers.corpus import read_pages
from factmill.readers.file_discovery import find_input_files
from factmill.readers.files import File
from factmill.readers.formats import read_members
from factmill.readers.kb import KB_ONLY_FORMATS, read_statements
from factmill.readers.pages import Page, Section
from factmill.readers.read_statistics import ReadStatistics
from factmill.readers.statements import StatementKind
from factmill.readers.table_schemas import TableSchema
from factmill.readers.tables import find_header, read_rows

logger = logging.getLogger(__name__)

# In order of precedence, for a header that matches several schemas.
_CANDIDATE_SCHEMAS = [
    table_schemas.TRIPLES,
    table_schemas.PAGES,
    table_schemas.ENTITIES,
    table_schemas.CONCEPTS,
    table_schemas.PAGE_GOLD,
    table_schemas.NAMES,
]


def print_records(source: Source, language: str, as_kb: bool, limit: int | None) -> None:
    """Write at most `limit` records to stdout as JSON Lines, and read statistics to stderr."""
    statistics = ReadStatistics(Settings.model_fields["max_bad_share"].default)
    files = find_input_files([source], resolve_path("."), resolve_path("factmill-work"))
    records = itertools.chain.from_iterable(
        _read_file_records(file, language, as_kb, statistics) for file in files
    )
    for record in itertools.islice(records, limit):
        sys.stdout.buffer.write(msgspec.json.encode(record) + b"\n")
    sys.stdout.flush()
    report_statistics(statistics)


def report_statistics(statistics: ReadStatistics) -> None:
    """Raise the errors in `statistics`, or else log its rejected and dropped records."""
    statistics.raise_on_errors()
    for path, line_number, reason in statistics.rejects:
        logger.warning(f"Rejected {path}, line {line_number}: {reason}")
    for reason, count in statistics.dropped.items():
        if count > 0:
            logger.info(f"{count:,} {reason}")


def _read_file_records(
    source_file: File, language: str, as_kb: bool, statistics: ReadStatistics
) -> Iterator[object]:
    """Yield the pages, statements or table rows of a file or an archive.

    A format that contains both pages and statements yields statements only if `as_kb` is true.
    """

    def read_member(file: File, format: str) -> Iterator[object]:
        schema = (
            table_schemas.TRIPLES if as_kb or format in KB_ONLY_FORMATS else table_schemas.PAGES
        )
        if format == "table":
            schema = find_header(file, _CANDIDATE_SCHEMAS).schema
        if schema == table_schemas.PAGES:
            yield from _read_page_records(file, format, statistics)
        elif schema in (table_schemas.TRIPLES, table_schemas.ENTITIES, table_schemas.NAMES):
            yield from _read_statement_records(file, format, schema, language, statistics)
        else:
            for _, row in read_rows(file, schema, statistics):
                yield dict(zip(schema.columns, row, strict=True))

    return read_members(source_file, statistics, read_member)


def _read_page_records(file: File, format: str, statistics: ReadStatistics) -> Iterator[object]:
    for _, page in read_pages(file, format, statistics):
        if page.redirect:
            statistics.dropped["redirects, which become aliases"] += 1
        else:
            yield _normalize_page(page)


def _normalize_page(page: Page) -> Page:
    """Return a copy of `page` that has a string `id`, a `title`, and `sections` but no `text`."""
    sections = page.sections or ([Section(heading="", text=page.text)] if page.text else [])
    overrides: dict[str, Any] = {
        "id": str(page.id),
        "title": page.title or "",
        "text": None,
        "sections": sections,
    }
    return Page(**(msgspec.structs.asdict(page) | overrides))


def _read_statement_records(
    file: File, format: str, schema: TableSchema, language: str, statistics: ReadStatistics
) -> Iterator[object]:
    """Yield a dict of head, relation and tail for each statement that has a tail."""
    for batch in read_statements(file, format, schema, language, statistics):
        for row in batch.to_pylist():
            if row.pop("kind") != StatementKind.TOPIC:
                yield row
