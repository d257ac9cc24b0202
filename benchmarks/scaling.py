"""Time per word and driver memory of `build_documents`, from 2 to 100 million words.

The corpus consists of copies of `trex`. In the skewed variant, 10% of the sentences also mention
one frequent head. The JVM runs the driver and the executors, with a 3 GB heap at every size.
"""

import gzip
import itertools
import json
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.bench import ROOT, Bench
from factmill.core.metadata import DocumentsMetadata

WORD_COUNTS = {"2M": 2e6, "20M": 20e6, "100M": 100e6}
_WORDS_PER_FILE = 2_500_000
_FREQUENT_HEAD_PREFIX = "In France, "


def write_corpus(
    source: Path, directory: Path, word_count: float, skewed: bool, first_id: int = 0
) -> int:
    """Write copies of `source`, each sentence with a unique suffix. Return the page count."""
    with gzip.open(source, "rt", encoding="utf-8") as lines:
        texts = [json.loads(line)["text"].removesuffix(".") for line in lines]
    directory.mkdir(parents=True, exist_ok=True)
    page_ids, written_words = itertools.count(first_id), 0
    while written_words < word_count:
        limit = min(word_count, written_words + _WORDS_PER_FILE)
        with gzip.open(
            directory / f"{first_id}-{written_words}.jsonl.gz", "wt", compresslevel=1
        ) as file:
            while written_words < limit:
                page_id = next(page_ids)
                prefix = _FREQUENT_HEAD_PREFIX if skewed and page_id % 10 == 0 else ""
                text = f"{prefix}{texts[page_id * 7919 % len(texts)]} ({page_id})."
                file.write(json.dumps({"id": page_id, "text": text}) + "\n")
                written_words += text.count(" ") + 1
    return next(page_ids) - first_id


def measure_job(bench: Bench, job: str, *overrides: str) -> tuple[float, float, float, float]:
    """Run `job` on `trex`. Return wall seconds, CPU seconds, peak driver MB and peak shuffle MB."""
    config, settings = bench.build_config("trex", overrides, "scaling")
    command = [
        "spark-submit",
        "--master=local[2]",
        "--driver-memory=3g",
        f"jobs/{job}.py",
        str(config),
    ]
    started = time.perf_counter()
    cpu_seconds_by_pid: dict[int, float] = {}
    peak_driver_bytes = peak_shuffle_bytes = 0
    scratch = bench.work_dir / "scaling-shuffles"
    command.insert(1, f"--conf=spark.local.dir={scratch}")
    with (bench.work_dir / "log").open("a") as log:
        process = psutil.Popen(
            [*command, *(f"--set={s}" for s in settings)], cwd=ROOT, stdout=log, stderr=log
        )
        while process.poll() is None:
            # No parent process reaps the Python workers, so their CPU time is sampled while they
            # run.
            for member in (process, *process.children(recursive=True)):
                with suppress(psutil.Error):
                    cpu_seconds_by_pid[member.pid] = sum(member.cpu_times()[:2])
                    if member.pid != process.pid and any(
                        job in argument for argument in member.cmdline()
                    ):
                        peak_driver_bytes = (
                            max(peak_driver_bytes, member.memory_info().rss)
                            if "python" in member.name()
                            else peak_driver_bytes
                        )
            with suppress(OSError):
                files = scratch.glob("blockmgr-*/*/*")
                peak_shuffle_bytes = max(
                    peak_shuffle_bytes, sum(path.stat().st_size for path in files)
                )
            time.sleep(0.5)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return (
        time.perf_counter() - started,
        sum(cpu_seconds_by_pid.values()),
        peak_driver_bytes / 1e6,
        peak_shuffle_bytes / 1e6,
    )


def run_benchmark(bench: Bench) -> None:
    print(
        "| Words | Skewed | Time | CPU | CPU per word | Python driver | Stored | Document tokens |"
    )
    print("| --- " * 8 + "|")
    corpus, work_dir = bench.work_dir / "scaling-corpus", bench.work_dir / "scaling"
    for label, skewed in itertools.product(WORD_COUNTS, (False, True)):
        if not bench.filter_datasets([f"{label}{'-skewed' * skewed}"]):
            continue
        for directory in (corpus, work_dir):
            shutil.rmtree(directory, ignore_errors=True)
        write_corpus(
            bench.data_dir / "trex" / "corpus.jsonl.gz", corpus, WORD_COUNTS[label], skewed
        )
        seconds, cpu_seconds, driver_megabytes, _ = measure_job(
            bench, "build_documents", f"corpus={corpus}"
        )
        stored_bytes = sum(path.stat().st_size for path in work_dir.rglob("*.parquet"))
        token_count = (
            bench.create_pipeline("trex", run_name="scaling")
            .store.get_metadata(DocumentsMetadata)
            .token_count
        )
        print(
            f"| {label} | {skewed} | {seconds:.0f} s | {cpu_seconds:.0f} s "
            f"| {1e6 * cpu_seconds / WORD_COUNTS[label]:.1f} µs "
            f"| {driver_megabytes:.0f} MB | {stored_bytes / 1e6:,.0f} MB "
            f"| {token_count / 1e6:.0f}M |",
            flush=True,
        )
