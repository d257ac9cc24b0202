"""Incremental runs with a pinned model on ten times `trex`: 1% more pages, then no change.

Scoring the full corpus takes hours on a CPU, so the benchmark counts the tokens that each run would
score instead. It uses the model trained by `docds_accuracy`.
"""

import shutil

import pyarrow.compute as pc

from benchmarks.bench import Bench
from benchmarks.scaling import measure_job, write_corpus

WORD_COUNT = 25e6


def run_benchmark(bench: Bench) -> None:
    source, corpus = bench.data_dir / "trex" / "corpus.jsonl.gz", bench.work_dir / "scaling-corpus"
    for directory in (corpus, bench.work_dir / "scaling"):
        shutil.rmtree(directory, ignore_errors=True)
    overrides = f"corpus={corpus}", f"model={bench.work_dir / 'trex'}"
    store, page_count, scored_versions = (
        bench.create_pipeline("trex", run_name="scaling").store,
        0,
        None,
    )
    for label, word_count in (
        ("From scratch", WORD_COUNT),
        ("One per cent more", WORD_COUNT / 100),
    ):
        page_count += write_corpus(source, corpus, word_count, skewed=False, first_id=page_count)
        seconds, cpu_seconds, _, shuffle_megabytes = measure_job(
            bench, "build_documents", *overrides
        )
        documents = store.read_table("documents", ["version", "n_tokens"])
        unscored = (
            documents.filter(~pc.field("version").isin(scored_versions))
            if scored_versions
            else documents
        )
        scored_versions = documents["version"].combine_chunks()
        print(
            f"{label}: {seconds:.0f} s and {cpu_seconds:.0f} CPU s to documents, with "
            f"{pc.sum(unscored['n_tokens']).as_py() / 1e6:.1f}M tokens to score, "
            f"and at most {shuffle_megabytes:,.0f} MB of shuffle files",
            flush=True,
        )
    config, settings = bench.build_config("redocred", (), None)
    command = ["factmill", "run", str(config), *(f"--set={setting}" for setting in settings)]
    bench.measure_command(command)
    print(f"No-op run on redocred: {bench.measure_command(command).seconds:.1f} s")
