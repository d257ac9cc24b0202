"""Measure the time from ingestion to documents, on GIDS's sentences with FB15k-237 as the KB.

The large corpus has ten copies. Each copy of a sentence ends with a unique number.
"""

import gzip
import json
from pathlib import Path

from benchmarks.bench import SPARK_OPTIONS, Bench
from benchmarks.resource_usage import measure_seconds
from benchmarks.speed.readers import decompress_file
from benchmarks.speed.stages import print_stage_rows
from benchmarks.speed.table import print_row
from factmill.resources.downloads import fetch_encoder_file
from factmill.resources.tokenizer import load_tokenizer, read_tokenizer_definition

SUBMIT = ["spark-submit", *SPARK_OPTIONS]
# The baselines build a document for each head.
SHARED_MODE = "reader.mode=shared"


def load_texts(bench: Bench) -> list[str]:
    texts = []
    for path in sorted((bench.data_dir / "gids").glob("*.tsv.gz")):
        with gzip.open(path, "rt", encoding="utf-8") as lines:
            texts += (line.split("\t")[5].partition(" ###END")[0] for line in lines)
    return [text.replace("_", " ") for text in texts]


def write_corpus(bench: Bench, copies: int) -> Path:
    if not (path := bench.work_dir / f"sentences-{copies}.jsonl.gz").exists():
        with gzip.open(path, "wt", encoding="utf-8", compresslevel=3) as file:
            for page_id, text in enumerate(load_texts(bench) * copies):
                page = {"id": str(page_id), "text": f"{text.removesuffix('.')} ({page_id})."}
                file.write(json.dumps(page) + "\n")
    return path


def run_benchmark(bench: Bench) -> None:
    job, jobs = [*SUBMIT, "jobs/build_documents.py"], []
    for copies in (1, 10):
        corpus, run_name = write_corpus(bench, copies), f"documents-{copies}"
        jobs.append(
            bench.measure_from_scratch(
                job, "freebase", f"corpus={corpus}", SHARED_MODE, run_name=run_name
            )
        )
    pipeline = bench.create_pipeline("freebase", f"corpus={corpus}", SHARED_MODE, run_name=run_name)
    encoder, baseline_directory = (
        pipeline.settings.reader.encoder,
        bench.create_empty_directory("baselines"),
    )
    entities, triples = (
        bench.data_dir / "freebase" / f"{n}.tsv.gz" for n in ("entities", "triples")
    )

    paths = (
        corpus,
        entities,
        triples,
        fetch_encoder_file(encoder, "tokenizer.json"),
        baseline_directory / "plain",
    )
    pyspark_seconds = bench.measure_command(
        [*SUBMIT, "benchmarks/baselines/plain_pyspark.py", *paths]
    ).seconds
    paths = baseline_directory / "seconds", triples, *pipeline.store.get_part_paths("sentences")
    bench.measure_command([*SUBMIT, "benchmarks/baselines/snorkel_labels.py", *paths])
    snorkel = "Snorkel", float(paths[0].read_text())
    texts, tokenizer = load_texts(bench), load_tokenizer(read_tokenizer_definition(encoder))
    tokenizer_time = (
        "Tokenizer",
        sum(measure_seconds(tokenizer.encode_batch, texts) for _ in range(10)),
    )

    label = f"**Corpus to documents**, {10 * sum(len(t.split()) for t in texts) / 1e6:.0f}M words"
    print_row(label, "`spark-submit`", jobs, ("Plain PySpark", pyspark_seconds), tokenizer_time)
    lower_bounds = {"link_sentences": tokenizer_time}
    lower_bounds["ingest_corpus"] = "gzip", measure_seconds(decompress_file, corpus)
    print_stage_rows(pipeline, "`spark-submit`", jobs, {"build_documents": snorkel}, lower_bounds)
