"""Converting input files to Arrow batches, with read statistics for each file."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import pyarrow as pa

from factmill.core import schemas
from factmill.core.errors import FactmillError
from factmill.core.ragged_arrays import build_record_batch
from factmill.readers import statements, table_schemas
from factmill.readers.corpus import finalize_page, parse_wiki_page, read_corpus_file
from factmill.readers.files import File
from factmill.readers.formats import expand_archives, read_members
from factmill.readers.kb import read_statements
from factmill.readers.pages import SECTION_SEPARATOR, NumberedPages, Page
from factmill.readers.read_statistics import ReadStatistics, ReadStatisticsByFile
from factmill.readers.table_schemas import TableSchema
from factmill.readers.tables import read_columns

# The auxiliary dataset that holds every record as it was read, with the id of its file.
RAW_RECORDS = "read"
CORPUS_KEYS = "corpus", "score_only", "structured"
_FILE_ID = pa.field("file", pa.int64())
PAGES = schemas.drop_columns(schemas.PAGES, "version")
RAW_PAGES = pa.schema(
    {"file": pa.int64(), "line": pa.int64(), "xml": pa.binary(), "site_information": pa.string()}
)
STATEMENTS = statements.SCHEMA.append(_FILE_ID)
CONCEPTS = schemas.CONCEPTS.append(_FILE_ID)
_BATCH_CHARACTERS = 4_000_000
_BATCH_ROWS = 20_000

Batches = Iterator[pa.RecordBatch]


@dataclass
class InputFile:
    file: File
    file_id: int = field(default=0, kw_only=True)
    """Changes when the file's content or its read options do."""

    @property
    def read_options(self) -> list[Any]:
        """The values of the fields that a subclass adds."""
        return [getattr(self, option.name) for option in fields(self)[len(fields(InputFile)) :]]


@dataclass
class CorpusFile(InputFile):
    score_only: bool
    structured: bool


@dataclass
class KbFile(InputFile):
    layout: TableSchema
    language: str


def list_corpus_files(list_inputs: Callable[[str], list[File]]) -> list[CorpusFile]:
    """Return each file of the corpus once. `list_inputs` lists the files of a setting."""
    corpus, score_only, structured = map(list_inputs, CORPUS_KEYS)
    files = {file.identity: file for file in (*corpus, *score_only, *structured)}
    score_only_paths = {file.identity[0] for file in score_only}
    structured_paths = {file.identity[0] for file in structured}
    return [
        CorpusFile(file, path in score_only_paths, path in structured_paths)
        for (path, _), file in files.items()
    ]


def read_sources[T: InputFile](
    sources: Sequence[T],
    reader: Callable[[T, ReadStatistics], Batches],
    source_indices: Batches,
    statistics_by_file: ReadStatisticsByFile,
) -> Batches:
    for source in [sources[index] for batch in source_indices for index in batch["id"].to_pylist()]:
        statistics = statistics_by_file[source.file_id]
        try:
            yield from reader(source, statistics)
        except FactmillError as error:  # Spark would retry a failed task, and log a traceback.
            statistics.refusals.append(str(error))
            return


def read_page_batches(source: CorpusFile, statistics: ReadStatistics) -> Batches:
    return batch_pages(read_corpus_file(source.file, statistics), source)


def read_raw_wiki_batches(source: CorpusFile, statistics: ReadStatistics) -> Batches:
    from factmill.readers.wikipedia import read_raw_pages

    rows, byte_count = [], 0
    raw_pages = read_members(
        source.file, statistics, lambda file, _: read_raw_pages(file, statistics)
    )
    for line_number, xml, site_information in raw_pages:
        rows.append((source.file_id, line_number, xml, site_information))
        byte_count += len(xml)
        if byte_count >= _BATCH_CHARACTERS:
            yield pa.RecordBatch.from_struct_array(pa.array(rows, pa.struct(RAW_PAGES)))
            rows, byte_count = [], 0
    yield pa.RecordBatch.from_struct_array(pa.array(rows, pa.struct(RAW_PAGES)))


def parse_wiki_batches(
    sources: dict[int, CorpusFile], batches: Batches, statistics_by_file: ReadStatisticsByFile
) -> Batches:
    def parse_pages(rows: Iterable[tuple[int, int, bytes, str]], file: File) -> NumberedPages:
        for file_id, line_number, xml, site_information in rows:
            statistics = statistics_by_file[file_id]
            if page := parse_wiki_page(file, line_number, xml, site_information, statistics):
                yield line_number, finalize_page(page, file.name, line_number, statistics)

    rows = (row for batch in batches for row in zip(*batch.to_pydict().values(), strict=True))
    for file_id, file_rows in itertools.groupby(rows, lambda row: row[0]):
        yield from batch_pages(parse_pages(file_rows, sources[file_id].file), sources[file_id])


def batch_pages(numbered_pages: NumberedPages, source: CorpusFile) -> Batches:
    """Convert (line number, page) pairs to batches of bounded size."""

    def build_batch() -> pa.RecordBatch:
        return build_record_batch(
            PAGES,
            id=[str(page.id) for page in pages],
            title=[page.title for page in pages],
            text=texts,
            sections=[_get_section_spans(page) if page.sections else () for page in pages],
            mentions=[_get_mention_spans(page) if page.mentions else () for page in pages],
            links=[_get_link_spans(page) if page.links else () for page in pages],
            redirect=[page.redirect for page in pages],
            linked=[page.mentions is not None for page in pages],
            one_sentence=[page.one_sentence for page in pages],
            score_only=pa.repeat(source.score_only, len(pages)),
            structured=pa.repeat(source.structured, len(pages)),
            file=pa.repeat(source.file_id, len(pages)),
            line=line_numbers,
        )

    pages: list[Page] = []
    texts: list[str] = []
    line_numbers: list[int] = []
    character_count = 0
    for line_number, page in numbered_pages:
        text = page.text or page.get_full_text()
        pages.append(page)
        texts.append(text)
        line_numbers.append(line_number)
        character_count += len(text)
        if character_count >= _BATCH_CHARACTERS or len(pages) >= _BATCH_ROWS:
            yield build_batch()
            pages, texts, line_numbers, character_count = [], [], [], 0
    yield build_batch()


def _get_section_spans(page: Page) -> list[tuple[str, int, int]]:
    spans, start = [], 0
    for section in page.sections or ():
        spans.append((section.heading or "", start, start + len(section.text)))
        start += len(section.text) + len(SECTION_SEPARATOR)
    return spans


def _get_mention_spans(page: Page) -> list[tuple[int, int, str, bool]]:
    return [(m.start, m.end, str(m.entity), m.tail_only) for m in page.mentions or ()]


def _get_link_spans(page: Page) -> list[tuple[int, int, str]]:
    return [(link.start, link.end, link.target) for link in page.links or ()]


def read_statement_batches(source: KbFile, statistics: ReadStatistics) -> Batches:
    for member, format in expand_archives(source.file, statistics):
        for batch in read_statements(member, format, source.layout, source.language, statistics):
            yield batch.append_column(_FILE_ID, pa.repeat(source.file_id, len(batch)))


def read_concept_batches(source: InputFile, statistics: ReadStatistics) -> Batches:
    for _, columns in read_columns(source.file, table_schemas.CONCEPTS):
        batch = pa.record_batch(columns, schemas.CONCEPTS)
        yield batch.append_column(_FILE_ID, pa.repeat(source.file_id, len(batch)))
