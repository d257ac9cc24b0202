"""Time the commands that read facts, on copies of the top 5,000 facts of the `reader` run.

The pandas baseline reads the exported rows from one flat Parquet file.
"""

import shutil
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.bench import Bench
from benchmarks.speed.reader import RUN_NAME, build_overrides
from benchmarks.speed.table import print_row
from factmill.core.metadata import FactsMetadata

FACT_COUNTS = 100_000, 1_000_000
_PANDAS_SCRIPT = "import sys, pandas; pandas.read_parquet(sys.argv[1]).{}"
_WRITERS = {
    "parquet": "to_parquet(sys.argv[2], compression='zstd')",
    "tsv": "to_csv(sys.argv[2], sep='\\t')",
    "csv": None,
    "jsonl": "to_json(sys.argv[2], orient='records', lines=True)",
    "ntriples": None,
    "neo4j": None,
}
_SCAN_SCRIPT = (
    "import sys, pyarrow.parquet as pq; all(pq.read_table(path) for path in sys.argv[1:])"
)
_FACTS_SCRIPT = "import sys, factmill; factmill.open_run(sys.argv[1], dict(s[6:].split('=') for s in sys.argv[2:])).facts(min_confidence=0)"  # noqa: E501


def write_enlarged_run(bench: Bench, overrides: list[str], fact_count: int) -> str:
    source, run_name = (
        bench.create_pipeline("freebase", *overrides, run_name=RUN_NAME),
        f"outputs-{fact_count}",
    )
    source.run_stages(source.list_required_stages("merge_facts"))
    shutil.copytree(
        source.settings.work_dir, bench.create_empty_directory(run_name), dirs_exist_ok=True
    )
    facts = source.store.read_table("facts").slice(0, 5000).combine_chunks()
    copies, store = (
        fact_count // len(facts),
        bench.create_pipeline("freebase", run_name=run_name).store,
    )
    with store.publish_version("facts", time.monotonic()) as pending:
        for part_index, batch in enumerate(facts.to_batches(500)):
            row, copy = np.divmod(np.arange(len(batch) * copies), copies)
            rows = pa.table(batch).take(row)
            heads = pc.binary_join_element_wise(rows["head"], pa.array(copy).cast(pa.string()), "-")
            pending.write_part(rows.set_column(0, "head", heads), part_index=part_index)
        pending.metadata = source.store.get_metadata(FactsMetadata)
    return run_name


def run_benchmark(bench: Bench) -> None:
    overrides, output = build_overrides(bench, 10), bench.create_empty_directory("exports")
    run_names = [write_enlarged_run(bench, overrides, fact_count) for fact_count in FACT_COUNTS]
    parts = bench.create_pipeline("freebase", run_name=run_names[1]).store.get_part_paths("facts")
    lower_bound = (
        "Parquet",
        bench.measure_command([sys.executable, "-c", _SCAN_SCRIPT, *parts]).seconds,
    )

    def measure_both_sizes(*command: object) -> list:
        return [
            bench.measure_on_dataset(command, "freebase", *overrides, run_name=run_name)
            for run_name in run_names
        ]

    for name, writer in _WRITERS.items():
        options = "--stored", "--min-confidence=0", f"--format={name}", f"--output={output / name}"
        usages, baseline_time = measure_both_sizes("factmill", "export", *options), None
        if writer:
            script = [sys.executable, "-c", _PANDAS_SCRIPT.format(writer), output / "parquet"]
            baseline_time = "pandas", bench.measure_command([*script, output / "baseline"]).seconds
        print_row(
            f"`export`, {name}, {FACT_COUNTS[1]:,} facts",
            "`factmill`",
            usages,
            baseline_time,
            lower_bound,
        )
    print_row(
        "`report`",
        "`factmill`",
        measure_both_sizes("factmill", "report", f"--output={output / 'report'}"),
        lower_bound=lower_bound,
    )
    print_row(
        "`Run.facts`",
        "Python",
        measure_both_sizes(sys.executable, "-c", _FACTS_SCRIPT),
        lower_bound=lower_bound,
    )
