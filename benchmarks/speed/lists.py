"""Time corpus to DIEJOB answers and joined passages, on 2% and 20% of `drug`.

The parser's lower bound is measured on every fourth distinct line, excluding model loading, and
extrapolated. Pregel runs in a warm JVM, for the number of iterations that SciPy needs to reach the
same tolerance.
"""

import gzip
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from benchmarks.baselines.plain_pregel import ScipyReference, run_power_iteration
from benchmarks.bench import CORES, SPARK_OPTIONS, Bench
from benchmarks.resource_usage import ResourceUsage, measure_seconds
from benchmarks.speed.stages import print_stage_rows
from benchmarks.speed.table import print_row
from factmill.pipeline.runner import Pipeline
from factmill.resources.downloads import fetch_spacy_pipeline
from factmill.spark import dataframe_io
from factmill.spark.session import add_graphframes
from factmill.transforms.diejob.graph import select_seeds

JOB = ["./spark-submit.sh", *SPARK_OPTIONS, "jobs/build_documents.py"]
TUNE = ["factmill", "tune", "--top-n=1000"]
SAMPLING_INTERVALS = 50, 5


def write_sample(bench: Bench, sampling_interval: int) -> list[str]:
    overrides = ["score_only=[]", "gold=[]", "tuning_gold=[]"]
    for key, name in {"corpus": "target", "structured": "structured"}.items():
        path = bench.work_dir / f"{name}-{sampling_interval}.jsonl.gz"
        if not path.exists():
            with gzip.open(bench.data_dir / "drug" / f"{name}.jsonl.gz") as lines:
                path.write_bytes(gzip.compress(b"".join(list(lines)[::sampling_interval])))
        overrides.append(f"{key}={path}")
    return overrides


def measure_parsing(lines: list[str]) -> float:
    import spacy

    nlp = spacy.load(fetch_spacy_pipeline("en_core_web_sm"), enable=["tok2vec", "tagger", "parser"])
    return measure_seconds(sum, (len(doc) for doc in nlp.pipe(lines, batch_size=24)))


def measure_parser_seconds(pipeline: Pipeline) -> float:
    lines = pipeline.store.read_table("lines", ["text"])["text"].unique().to_pylist()[::4]
    with ProcessPoolExecutor(CORES, get_context("spawn")) as pool:
        return 4 * sum(pool.map(measure_parsing, [lines[i::CORES] for i in range(CORES)])) / CORES


def measure_pregel_seconds(pipeline: Pipeline) -> float:
    settings = pipeline.settings.diejob
    edges = dataframe_io.read_table(pipeline.store, "edges")
    seeds = select_seeds(dataframe_io.read_table(pipeline.store, "mention_sets"))
    reference = ScipyReference(edges.toArrow(), seeds.toArrow(), settings.restart)
    if (error := reference.compute_error(pipeline.store.read_table("ranks"))) > settings.tolerance:
        raise AssertionError(f"`ranks` differs from the SciPy reference by an L1 error of {error}")
    steps = next(
        i
        for i, x in enumerate(reference.iterates)
        if reference.compute_error(x) <= settings.tolerance
    )
    add_graphframes(pipeline.settings)
    edges.sparkSession.conf.set("spark.sql.shuffle.partitions", CORES)

    def run_pregel(steps: int) -> None:
        run_power_iteration(edges, seeds, reference.labels, settings.restart, steps).toArrow()

    with tempfile.TemporaryDirectory() as checkpoints:
        edges.sparkSession.sparkContext.setCheckpointDir(checkpoints)
        run_pregel(2)
        return measure_seconds(run_pregel, steps)


def measure_tuning(bench: Bench, sampling_interval: int) -> ResourceUsage:
    """Return the usage of the tuning trials only, with the tuning pages added to the sample."""
    tuning_overrides = "score_only=drug/tune.jsonl.gz", "tuning_gold=drug/tune.gold.tsv"
    usage = bench.measure_on_dataset(
        TUNE,
        "drug",
        *write_sample(bench, sampling_interval),
        *tuning_overrides,
        run_name=f"lists-{sampling_interval}",
    )
    return usage.stages["tune_diejob"]


def run_benchmark(bench: Bench) -> None:
    jobs = []
    for sampling_interval in SAMPLING_INTERVALS:
        overrides, run_name = write_sample(bench, sampling_interval), f"lists-{sampling_interval}"
        jobs.append(bench.measure_from_scratch(JOB, "drug", *overrides, run_name=run_name))
    pipeline = bench.create_pipeline("drug", *overrides, run_name=run_name)
    parser_time = "Parser", measure_parser_seconds(pipeline)
    baseline_times = {"propagate_labels": ("Plain Pregel", measure_pregel_seconds(pipeline))}
    label = f"**Corpus to passages**, {pipeline.store.get_manifest('edges').rows:,} edges"
    print_row(label, "`spark-submit.sh`", jobs, lower_bound=parser_time)
    excluded_stages = "ingest_corpus", "ingest_kb"
    print_stage_rows(
        pipeline,
        "`spark-submit.sh`",
        jobs,
        baseline_times,
        {"parse_lines": parser_time},
        excluded_stages,
    )
    print_row(
        "`tune`, with one N",
        "`factmill`",
        [measure_tuning(bench, sampling_interval) for sampling_interval in SAMPLING_INTERVALS],
    )
