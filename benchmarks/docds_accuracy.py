"""End-to-end accuracy and run time of DocDS with its default settings."""

from benchmarks.bench import Bench
from factmill.core.metadata import CurvesMetadata


def run_benchmark(bench: Bench) -> None:
    for name in bench.filter_datasets(["redocred", "gids", "trex"]):
        seconds = bench.measure_from_scratch(["factmill", "run"], name).seconds
        metrics = (
            bench.create_pipeline(name).store.get_metadata(CurvesMetadata).metrics["docds (ids)"]
        )
        formatted_metrics = ", ".join(f"{metric} {value:.3f}" for metric, value in metrics.items())
        print(f"{name}: {formatted_metrics}, {seconds / 60:.1f} min", flush=True)
