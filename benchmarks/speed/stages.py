"""Print one table row for each stage of a job."""

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.resource_usage import ResourceUsage, measure_seconds
from benchmarks.speed.table import Comparison, print_row
from factmill.pipeline.runner import Pipeline


def measure_parquet_io(pipeline: Pipeline, name: str) -> Comparison:
    """Time Arrow reading the stage's inputs and writing its outputs: the stage's lower bound."""
    stage, store = pipeline.stages[name], pipeline.store

    def read_tables(tables: list[str]) -> list[pa.Table]:
        paths = (path for table in tables for path in store.get_part_paths(table))
        return [pq.read_table(path.path) for path in paths if path.suffix == ".parquet"]

    def copy_tables(outputs: list[pa.Table]) -> None:
        read_tables(stage.reads)
        for table in outputs:
            pq.write_table(table, pa.MockOutputStream(), compression="zstd")

    return "Parquet", measure_seconds(copy_tables, read_tables(stage.writes))


def print_stage_rows(
    pipeline: Pipeline,
    launcher: str,
    jobs: list[ResourceUsage],
    baseline_times: dict[str, Comparison] | None = None,
    lower_bounds: dict[str, Comparison] | None = None,
    excluded_stages: tuple[str, ...] = (),
) -> None:
    """Print each stage's row. `jobs` is [small, large], and `pipeline` is the large job's."""
    for name in jobs[-1].stages:
        if name not in excluded_stages:
            lower_bound = (lower_bounds or {}).get(name) or measure_parquet_io(pipeline, name)
            usages = [job.stages[name] for job in jobs]
            print_row(f"`{name}`", launcher, usages, (baseline_times or {}).get(name), lower_bound)
