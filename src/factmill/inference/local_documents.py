"""DocDS documents for pages that are each a corpus of one page.

This is the in-memory counterpart of the shuffles in `transforms/docds/documents.py`. Ties are
broken by the same hashes, so both produce the same documents.
"""

import math
import zlib
from collections import defaultdict
from collections.abc import Iterator

import pyarrow as pa

from factmill.conf.docds_settings import Documents
from factmill.core import schemas
from factmill.evaluation.fact_selection import Row
from factmill.inference.local_udfs import apply_udf, merge_schemas
from factmill.udfs.docds.packing import DocumentPacker
from factmill.udfs.docds.sentence_selection import DOCUMENTS_PER_BUCKET, select_shortest_rows
from factmill.udfs.docds.windows import WindowPacker

_PACKER_SCHEMA = merge_schemas(
    schemas.SENTENCES, head=pa.string(), sentence=pa.int64(), bucket=pa.int64(), page_key=pa.int64()
)


def build_windows(sentences: dict[int, Row], packer: WindowPacker) -> list[Row]:
    """Return the page reader's windows for `sentences`, which maps ids to rows."""
    rows = [row | {"id": sentence_id, "page_key": 0} for sentence_id, row in sentences.items()]
    rows.sort(key=lambda row: (row["page"], row["start"], row["id"]))
    return apply_udf(packer, rows, _PACKER_SCHEMA)


def build_documents(
    sentences: dict[int, Row], packer: DocumentPacker, settings: Documents
) -> list[Row]:
    """Return the documents for `sentences`, which maps ids to rows. No document spans two pages."""
    tails_by_head: dict[tuple[str, str], dict[int, list[str]]] = defaultdict(dict)
    for pair in _select_pairs(sentences, settings):
        directions = [(pair["head"], pair["tail"])]
        if pair["is_reversible"]:
            directions.append((pair["tail"], pair["head"]))
        for head, tail in directions:
            tails_by_head[pair["page"], head].setdefault(pair["sentence"], []).append(tail)

    is_per_head = settings.unit == "head"
    rows, bucket_index = [], 0
    for (_, head), tails_by_sentence in tails_by_head.items():
        head_rows = [
            sentences[sentence_id] | {"head": head, "sentence": sentence_id, "tails": tails}
            for sentence_id, tails in tails_by_sentence.items()
        ]
        buckets = (
            _split_rows_by_hash(head_rows, settings)
            if is_per_head
            else _split_rows_by_tail(head_rows)
        )
        for bucket in buckets:
            rows += [row | {"bucket": bucket_index, "page_key": 0} for row in bucket]
            bucket_index += 1
    schema = _PACKER_SCHEMA if is_per_head else merge_schemas(_PACKER_SCHEMA, tail=pa.string())
    return apply_udf(packer, rows, schema)


def _select_pairs(sentences: dict[int, Row], settings: Documents) -> list[Row]:
    """Return one row for each entity pair of a page and each sentence selected for it."""
    rows_by_pair: dict[tuple[object, ...], list[Row]] = defaultdict(list)
    for sentence_id, sentence in sentences.items():
        for head, tail, is_reversible in _generate_entity_pairs(sentence):
            pair = {
                "page": sentence["page"],
                "head": head,
                "tail": tail,
                "is_reversible": is_reversible,
            }
            row = pair | {"sentence": sentence_id, "n_tokens": sentence["n_tokens"]}
            rows_by_pair[tuple(pair.values())].append(row)
    if settings.unit == "sentence":
        return [min(rows, key=lambda row: row["sentence"]) for rows in rows_by_pair.values()]
    return apply_udf(
        lambda batches, _: select_shortest_rows(batches, settings.max_sentences),
        [row | {"pair": index} for index, rows in enumerate(rows_by_pair.values()) for row in rows],
    )


def _generate_entity_pairs(sentence: Row) -> Iterator[tuple[str, str, bool]]:
    """Yield each pair's head and tail, and whether the tail can also be a head."""
    tails_only = sorted(set(sentence["tails_only"]))
    heads = sorted(set(sentence["entities"]).difference(tails_only))
    for index, head in enumerate(heads):
        yield from ((head, tail, True) for tail in heads[index + 1 :])
        yield from ((head, tail, False) for tail in tails_only)


def _split_rows_by_hash(head_rows: list[Row], settings: Documents) -> list[list[Row]]:
    """Split one head's sentences into buckets by linear hashing, each in document order."""
    token_count = sum(row["n_tokens"] for row in head_rows)
    if settings.order == "page" and token_count <= settings.max_tokens:
        return [sorted(head_rows, key=lambda row: (row["start"], row["sentence"]))]

    def compute_group(row: Row) -> int:
        return min(zlib.crc32(tail.encode()) for tail in row["tails"])

    bucket_count = math.ceil(token_count / (DOCUMENTS_PER_BUCKET * settings.max_tokens))
    modulus = 1 << bucket_count.bit_length()
    buckets = defaultdict(list)
    for row in sorted(head_rows, key=lambda row: (compute_group(row), *_get_length_key(row))):
        bucket = compute_group(row) % modulus
        buckets[bucket if bucket < bucket_count else bucket % (modulus // 2)].append(row)
    return list(buckets.values())


def _split_rows_by_tail(head_rows: list[Row]) -> list[list[Row]]:
    """Split one head's sentences into a bucket for each tail, each in document order."""
    buckets = defaultdict(list)
    for row in sorted(head_rows, key=_get_length_key):
        for tail in row["tails"]:
            buckets[tail].append(row | {"tail": tail})
    return list(buckets.values())


def _get_length_key(row: Row) -> tuple[int, int]:
    return row["n_tokens"], row["sentence"]
