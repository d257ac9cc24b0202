"""A run's linking, in this process and as plain records."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from factmill.core import schemas
from factmill.core.values import VALUE_PREFIX
from factmill.readers import table_schemas
from factmill.readers.files import File
from factmill.readers.read_statistics import ReadStatistics
from factmill.readers.statements import StatementKind
from factmill.udfs import ingest
from factmill.udfs.linking.annotations import Annotations
from factmill.udfs.linking.annotator import PageAnnotator
from factmill.udfs.text.characters import SPACE


class MentionRecord(TypedDict):
    """One candidate of a mention. Offsets are code points of the page's text."""

    start: int
    end: int
    text: str
    entity: str
    in_kb: bool


class SentenceRecord(TypedDict):
    page: str
    start: int
    text: str
    mentions: list[MentionRecord]


def read_entities(files: Iterable[File], language: str, statistics: ReadStatistics) -> pa.Table:
    """Return the entities that `files` declare, as rows of `entities`."""
    attributes: dict[str, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
    for file in files:
        source = ingest.KbFile(file, table_schemas.ENTITIES, language)
        for batch in ingest.read_statement_batches(source, statistics):
            columns = (batch[name].to_pylist() for name in ("head", "kind", "tail"))
            for entity_id, kind, text in zip(*columns, strict=True):
                attributes[entity_id][kind].add(text)
    rows = []
    for entity_id, texts in attributes.items():
        name = min(texts[StatementKind.NAME], default=entity_id)
        aliases = sorted((texts[StatementKind.NAME] | texts[StatementKind.ALIAS]) - {name})
        rows.append((entity_id, name, aliases, sorted(texts[StatementKind.TYPE])))
    return pa.Table.from_struct_array(pa.array(rows, pa.struct(schemas.ENTITIES)))


def list_sentences(annotator: PageAnnotator, pages: pa.RecordBatch) -> list[SentenceRecord]:
    """Return the sentences of `pages` in order, each with its mentions."""
    records = []
    for is_linked in (True, False):
        rows = pc.indices_nonzero(pc.equal(pages["linked"], is_linked))
        if len(rows):
            selected = pages.take(rows)
            found = _convert_annotations(annotator.annotate_pages(selected), selected["id"])
            row_indices = rows.to_pylist()
            records += [(row_indices[page], record) for page, record in found]
    return [record for _, record in sorted(records, key=lambda pair: pair[0])]


def _convert_annotations(
    annotations: Annotations, page_ids: pa.Array
) -> list[tuple[int, SentenceRecord]]:
    """Return each sentence that is not blank, with the index of its page."""
    normalized, mentions = annotations.normalized, annotations.mentions
    text, ids = normalized.text, page_ids.to_pylist()
    visible = np.flatnonzero(text.character_classes != SPACE)
    bounds = np.searchsorted(visible, np.append(annotations.sentence_starts, len(text.string)))
    indices = np.flatnonzero(np.diff(bounds))
    starts, ends = visible[bounds[indices]], visible[bounds[indices + 1] - 1] + 1
    columns = indices, text.get_segment_indices(starts), *normalized.get_source_spans(starts, ends)
    sentences = {}
    for index, page, start, end in zip(*(column.tolist() for column in columns), strict=True):
        sentence_text = normalized.pages[page][start:end]
        sentences[index] = (
            page,
            SentenceRecord(page=ids[page], start=start, text=sentence_text, mentions=[]),
        )

    rows, candidates = mentions.expand_candidates(np.arange(len(mentions.starts)))
    columns = (
        annotations.get_sentence_indices()[rows],
        *normalized.get_source_spans(mentions.starts[rows], mentions.ends[rows]),
        mentions.candidates.in_kb[candidates],
    )
    entities = mentions.candidates.ids.take(candidates).to_pylist()
    is_value = mentions.mark_values()[rows].tolist()
    for entity, has_value, index, start, end, in_kb in zip(
        entities, is_value, *(column.tolist() for column in columns), strict=True
    ):
        if has_value:
            entity = entity.removeprefix(VALUE_PREFIX)
            entity = entity if in_kb else entity.partition(" ")[0]  # The number without its unit
        if index in sentences:
            page, sentence = sentences[index]
            mention_text = normalized.pages[page][start:end]
            sentence["mentions"].append(
                MentionRecord(start=start, end=end, text=mention_text, entity=entity, in_kb=in_kb)
            )
    return list(sentences.values())
