"""The fraction of missing gold facts whose head and tail are both found as mentions.

Names are compared as the scorer of new facts compares them: a head by the name of its entity, and
a tail by that name or by the text of a mention.
"""

import time
from collections import defaultdict

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from benchmarks.bench import Bench
from benchmarks.linking import locate_file, read_pages
from benchmarks.new_fact_metrics import WILDCARD, is_missing_fact, normalize_name, read_gold_pages
from factmill.conf.docds_settings import Reader
from factmill.conf.settings import NO_NER, get_default_ner
from factmill.core import schemas
from factmill.core.values import get_new_entity_name
from factmill.inference.local_annotation import list_sentences, read_entities
from factmill.readers import table_schemas
from factmill.readers.read_statistics import ReadStatistics
from factmill.readers.tables import read_rows
from factmill.resources.tokenizer import read_tokenizer_definition
from factmill.udfs.linking.annotator import NEW_KINDS, PageAnnotator, create_annotator

DATASETS = ["redocred-raw", "knowledgenet"]


def read_kb_entities(bench: Bench, dataset: str) -> pa.Table:
    """Return the declared entities, and one for each plain name in the triples."""
    statistics = ReadStatistics()
    declared = read_entities([locate_file(bench, f"{dataset}/entities.tsv")], "en", statistics)
    rows = read_rows(
        locate_file(bench, f"{dataset}/triples.tsv"), table_schemas.TRIPLES, statistics
    )
    plain_names = {name for _, (head, _, tail) in rows for name in (head, tail)}
    plain_names.difference_update(declared["id"].to_pylist())
    undeclared = [{"id": name, "name": name, "aliases": [], "types": []} for name in plain_names]
    return pa.concat_tables([declared, pa.Table.from_pylist(undeclared, schemas.ENTITIES)])


def collect_names(
    annotator: PageAnnotator, pages: pa.RecordBatch, entities: pa.Table
) -> tuple[dict[str, set[str]], dict[str, set[str]]]:
    """Return the names of the entities on each page, and the texts of its mentions."""
    kb_names = dict(zip(entities["id"].to_pylist(), entities["name"].to_pylist(), strict=True))
    names, texts = defaultdict(set), defaultdict(set)
    for sentence in list_sentences(annotator, pages):
        for mention in sentence["mentions"]:
            entity = mention["entity"]
            name = kb_names.get(entity) or get_new_entity_name(entity) or entity
            names[sentence["page"]].add(normalize_name(name))
            texts[sentence["page"]].add(normalize_name(mention["text"]))
    return names, texts


def compute_recall(gold_pages: list[dict], names: dict, texts: dict) -> float:
    outcomes = []
    for page in gold_pages:
        heads = names[page["page"]] | {WILDCARD}
        tails = heads | texts[page["page"]]
        outcomes += [
            not heads.isdisjoint(map(normalize_name, fact["head"]))
            and not tails.isdisjoint(map(normalize_name, fact["tail"]))
            for fact in page["facts"]
            if is_missing_fact(fact)
        ]
    return float(np.mean(outcomes))


def run_benchmark(bench: Bench) -> None:
    print(
        "| Set | NER | Tune | Test | Entities per page | CPU ms per page |\n" + "| --- " * 6 + "|"
    )
    tokenizer_json = read_tokenizer_definition(Reader().encoder)
    for dataset in bench.filter_datasets(DATASETS):
        pages = read_pages(locate_file(bench, f"{dataset}/corpus.jsonl.gz"))
        entities = read_kb_entities(bench, dataset)
        for ner in (get_default_ner("en"), NO_NER):
            annotator = create_annotator(entities, "en", tokenizer_json, NEW_KINDS, ner)
            names, texts = collect_names(annotator, pages, entities)
            started = time.process_time()
            with threadpool_limits(1):  # As in a Spark task.
                cluster_count = len(annotator.annotate_pages(pages).mentions.cluster_types)
            milliseconds = (time.process_time() - started) * 1000 / len(pages)
            cells = [dataset, ner]
            for split in ("tune", "test"):
                gold_pages = read_gold_pages(bench.data_dir / dataset / f"{split}.gold.jsonl.gz")
                cells.append(f"{compute_recall(gold_pages, names, texts):.3f}")
            cells += [f"{cluster_count / len(pages):.1f}", f"{milliseconds:.2f}"]
            print(f"| {' | '.join(cells)} |", flush=True)
