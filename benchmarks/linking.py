"""The linker's accuracy on `redocred`, and its speed and memory use for increasing KB sizes."""

import pickle
import re
import time
from collections import defaultdict

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.bench import Bench
from factmill.conf.docds_settings import Reader
from factmill.conf.paths import resolve_path
from factmill.core import schemas
from factmill.readers import table_schemas
from factmill.readers.files import File
from factmill.readers.read_statistics import ReadStatistics
from factmill.readers.tables import read_rows
from factmill.resources.stop_words import load_stop_words
from factmill.resources.tokenizer import list_single_token_words, read_tokenizer_definition
from factmill.udfs import ingest
from factmill.udfs.linking.annotator import PageAnnotator

NON_NAME_TYPES = {"TIME", "NUM"}
# The gold data annotates only names.
ANAPHOR = re.compile(r"(?i:s?he|his|him|her|its?)|[Tt]he [a-z]+")


def locate_file(bench: Bench, relative_path: str) -> File:
    return File(resolve_path(bench.data_dir / relative_path))


def read_pages(file: File) -> pa.RecordBatch:
    return next(ingest.read_page_batches(ingest.CorpusFile(file, False, False), ReadStatistics()))


def read_entities(file: File) -> list[dict]:
    return [
        {"id": id, "name": name, "aliases": [*filter(None, aliases.split("|"))], "types": [types]}
        for _, (id, name, aliases, types) in read_rows(file, table_schemas.ENTITIES)
    ]


def compute_span_f1(bench: Bench, split: str) -> float:
    """Return span F1, linking each untitled page to its entities other than dates and numbers."""
    by_page = defaultdict(list)
    for entity in read_entities(locate_file(bench, "redocred/entities.tsv")):
        if NON_NAME_TYPES.isdisjoint(entity["types"]):
            by_page[entity["id"].partition("#")[0]].append(entity)
    pages = read_pages(locate_file(bench, f"redocred/{split}.jsonl.gz"))
    pages = pages.set_column(1, "title", pa.nulls(len(pages), pa.string()))
    linked_index = pages.schema.get_field_index("linked")
    pages = pages.set_column(linked_index, "linked", pa.repeat(False, len(pages)))
    true_positive_count = span_count = 0
    for i, page in enumerate(pages.to_pylist()):
        page_entities = pa.Table.from_pylist(by_page[page["id"]], schemas.ENTITIES)
        annotator = PageAnnotator(page_entities, "en", load_stop_words("en"), new_kinds=())
        annotations = annotator.annotate_pages(pages.slice(i, 1))
        mentions = annotations.mentions
        starts, ends = annotations.normalized.get_source_spans(mentions.starts, mentions.ends)
        spans = {
            (start, end)
            for start, end in zip(starts.tolist(), ends.tolist(), strict=True)
            if not ANAPHOR.fullmatch(page["text"], start, end)
        }
        ids = set(page_entities["id"].to_pylist())
        gold = {(m["start"], m["end"]) for m in page["mentions"] if m["entity"] in ids}
        true_positive_count, span_count = (
            true_positive_count + len(spans & gold),
            span_count + len(spans) + len(gold),
        )
    return 2 * true_positive_count / span_count


def generate_entities(count: int, words: pa.Array) -> pa.Table:
    """Return `count` random entities, each with a two-word name and a three-word alias."""
    rng = np.random.default_rng(0)

    def generate_phrases(length: int) -> pa.Array:
        sampled_words = (words.take(rng.integers(len(words), size=count)) for _ in range(length))
        return pc.binary_join_element_wise(*sampled_words, " ")

    singleton_offsets, empty_offsets = (
        np.arange(count + 1, dtype=np.int32),
        np.zeros(count + 1, np.int32),
    )
    aliases, types = (
        pa.ListArray.from_arrays(offsets, generate_phrases(3))
        for offsets in (singleton_offsets, empty_offsets)
    )
    ids = pa.array(singleton_offsets[1:]).cast(pa.string())
    return pa.table([ids, generate_phrases(2), aliases, types], schema=schemas.ENTITIES)


def run_benchmark(bench: Bench) -> None:
    print(f"redocred, span F1 of names: {compute_span_f1(bench, 'test'):.3f}")
    pages = read_pages(locate_file(bench, "trex/corpus.jsonl.gz"))
    kb_entities = pa.Table.from_pylist(
        read_entities(locate_file(bench, "trex/entities.tsv")), schemas.ENTITIES
    )
    words = pc.utf8_capitalize(
        pa.array(list_single_token_words(read_tokenizer_definition(Reader().encoder)))
    )
    for aliases in (0, 500_000, 5_000_000):
        started = time.perf_counter()
        entities = pa.concat_tables([kb_entities, generate_entities(aliases // 2, words)])
        broadcast = pickle.dumps(PageAnnotator(entities, "en", load_stop_words("en")))
        build_seconds, initial_rss = (
            time.perf_counter() - started,
            psutil.Process().memory_info().rss,
        )
        annotator = pickle.loads(broadcast)  # As Spark deserializes a broadcast.
        annotator.annotate_pages(pages)
        started = time.perf_counter()
        annotator.annotate_pages(pages)
        microseconds_per_page = (time.perf_counter() - started) / len(pages) * 1e6
        added_megabytes = (psutil.Process().memory_info().rss - initial_rss) / 1e6
        print(
            f"{aliases:,} more aliases: {microseconds_per_page:.0f} µs per sentence, "
            f"built in {build_seconds:.0f} s, "
            f"{len(broadcast) / 1e6:,.0f} MB to broadcast, {added_megabytes:,.0f} MB of added RSS"
        )
        del annotator
