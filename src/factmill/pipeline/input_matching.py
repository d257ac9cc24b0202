"""Deciding from a sample of records whether stored tables were built from a config's inputs."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from rapidfuzz import fuzz

from factmill.conf.settings import Settings
from factmill.context.cache_keys import list_input_files
from factmill.core.errors import FactmillError
from factmill.readers import table_schemas
from factmill.readers.files import File
from factmill.readers.read_statistics import ReadStatistics
from factmill.storage.store import Store
from factmill.udfs import ingest

_FILES_SAMPLED, _RECORDS_PER_FILE = 20, 50
_COMPARED_CHARACTERS, _MIN_TEXT_SIMILARITY = 1000, 90


def matches_stored_inputs(settings: Settings, store: Store) -> bool:
    """Return whether both the corpus and the KB mostly agree with the stored tables.

    Unreadable inputs are inconclusive, and the stage that needs them reports the error.
    """
    try:
        return _matches_pages(settings, store) and _matches_statements(settings, store)
    except FactmillError:
        return True


def _matches_pages(settings: Settings, store: Store) -> bool:
    texts: dict[str, str] = {}
    for file in _sample_files(list_input_files("corpus", settings)):
        batches = ingest.read_page_batches(ingest.CorpusFile(file, False, False), ReadStatistics(1))
        texts |= {page["id"]: page["text"] for page in _take_records(batches)}
    is_sampled = pc.field("id").isin(pa.array(texts, pa.string()))
    stored_pages = store.open_dataset("pages").to_table(["id", "text"], is_sampled).to_pylist()
    similarities = [
        fuzz.ratio(page["text"][:_COMPARED_CHARACTERS], texts[page["id"]][:_COMPARED_CHARACTERS])
        for page in stored_pages
    ]
    return 2 * sum(value >= _MIN_TEXT_SIMILARITY for value in similarities) > len(similarities)


def _matches_statements(settings: Settings, store: Store) -> bool:
    if not settings.kb.triples:
        return store.get_manifest("triples").rows == 0
    columns, sampled = ["head", "relation", "tail"], set()
    for file in _sample_files(list_input_files("kb.triples", settings)):
        source = ingest.KbFile(file, table_schemas.TRIPLES, settings.language)
        records = _take_records(ingest.read_statement_batches(source, ReadStatistics(1)))
        sampled |= {tuple(record[column] for column in columns) for record in records}
    is_sampled = pc.field("head").isin(pa.array([head for head, _, _ in sampled], pa.string()))
    stored = store.open_dataset("triples", ingest.RAW_RECORDS).to_table(columns, is_sampled)
    matched = sampled.intersection(zip(*stored.to_pydict().values(), strict=True))
    return 2 * len(matched) > len(sampled)


def _sample_files(files: Sequence[File]) -> Sequence[File]:
    return files[:: max(1, len(files) // _FILES_SAMPLED)]


def _take_records(batches: Iterable[pa.RecordBatch]) -> list[dict[str, Any]]:
    records = (row for batch in batches for row in batch.slice(0, _RECORDS_PER_FILE).to_pylist())
    return list(itertools.islice(records, _RECORDS_PER_FILE))
