"""Windows for tests, packed from sentences of one token per word."""

from collections import Counter

import numpy as np
import pyarrow as pa

from factmill.core import schemas
from factmill.models.page_reader.combination import FEATURE_WEIGHTS
from factmill.models.page_reader.parameters import CalibrationParameters, PageParameters
from factmill.models.page_reader.windows import Window
from factmill.models.reader.vocabulary import SpecialTokens, Vocabulary
from factmill.udfs.docds.triple_index import TripleIndex
from factmill.udfs.docds.windows import WindowPacker

RELATIONS = ["in", "has", "spouse"]
SENTENCE_SCHEMA = schemas.SENTENCES.append(pa.field("page_key", pa.int64()))


def make_sentences(page, text):
    """Return `sentences` rows. `A` is a mention, `A/B` an ambiguous one, and `7` is tail-only."""
    rows, offset = [], 0
    for sentence in text.split(" . "):
        words = sentence.split()
        starts = offset + np.cumsum([0, *(len(word) + 1 for word in words)])
        links = [
            (entity, index, 1 / len(word.split("/")))
            for index, word in enumerate(words)
            if not word.islower()
            for entity in word.split("/")
        ]
        rows.append(
            {
                "id": hash((page, offset)),
                "page": page,
                "page_key": 0,
                "start": offset,
                "text": sentence,
                "score_only": False,
                "n_tokens": len(words),
                "token_ids": np.array([1000 + len(w) for w in words], "<i4").tobytes(),
                "tails_only": [entity for entity, _, _ in links if entity.isdigit()],
                "entities": [entity for entity, _, _ in links],
                "mention_types": [0] * len(links),
                "starts": [starts[index] for _, index, _ in links],
                "ends": [starts[index + 1] - 1 for _, index, _ in links],
                "token_starts": [index for _, index, _ in links],
                "token_ends": [index + 1 for _, index, _ in links],
                "shares": [share for _, _, share in links],
            }
        )
        offset += len(sentence) + 3
    return rows


def pack_windows(sentences, triples=(), max_tokens=300, types=None, batch_size=None, counts=None):
    ids = sorted(
        {entity for head, _, tail in triples for entity in (head, tail)} | {*(types or ())}
    )
    entities = pa.table(
        [ids, [(types or {}).get(entity, []) for entity in ids]],
        schema=schemas.drop_columns(schemas.ENTITIES, "name", "aliases"),
    )
    rows = [dict(zip(schemas.TRIPLES.names, triple, strict=True)) for triple in triples]
    kb = TripleIndex(entities, pa.Table.from_pylist(rows, schemas.TRIPLES))
    batches = pa.Table.from_pylist(sentences, SENTENCE_SCHEMA).to_batches(batch_size)
    packer = WindowPacker(max_tokens, RELATIONS, kb)
    packed = packer(iter(batches), Counter() if counts is None else counts)
    windows = [row for batch in packed for row in batch.to_pylist()]
    return [row | {"id": index, "version": index} for index, row in enumerate(windows)]


def make_vocabulary(rules=(), is_kb_complete=False, tail_types=None):
    parameters = PageParameters(
        head_types={relation: [] for relation in RELATIONS},
        is_kb_complete=is_kb_complete,
        feature_weights=FEATURE_WEIGHTS,
        rules=list(rules),
        functionality=[1.0, 0.0, 1.0],
        calibration=CalibrationParameters(1.0, 0.0, [0.0] * 3, [0.0] * 3, 1.0, -1.0),
    )
    tail_types = {relation: [] for relation in RELATIONS} | (tail_types or {})
    return Vocabulary(SpecialTokens(101, [102], 102, 0, 0), tail_types, {}, page=parameters)


def make_window(text, triples=(), types=None, **vocabulary_options):
    [row] = pack_windows(make_sentences("page", text), triples, types=types)
    return Window(row, make_vocabulary(**vocabulary_options))
