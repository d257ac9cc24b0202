"""The benchmarks' directories, pipelines and command measurements."""

import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.resource_usage import ROOT, ResourceUsage, measure_process
from factmill.pipeline.runner import Pipeline

CORES = 2
SPARK_OPTIONS = ["--master", f"local[{CORES}]", "--driver-memory", "4g"]


@dataclass
class Bench:
    data_dir: Path
    work_dir: Path
    only: tuple[str, ...] = ()

    def filter_datasets(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name in self.only or not self.only]

    def create_pipeline(
        self, dataset: str, *overrides: str, run_name: str | None = None
    ) -> Pipeline:
        return Pipeline(*self.build_config(dataset, overrides, run_name))

    def measure_on_dataset(
        self, command: Sequence[object], dataset: str, *overrides: str, run_name: str | None = None
    ) -> ResourceUsage:
        """Run `command` with the config of `dataset`, and return its resource usage."""
        config, settings = self.build_config(dataset, overrides, run_name)
        return self.measure_command(
            [*command, config, *(f"--set={setting}" for setting in settings)]
        )

    def measure_from_scratch(
        self, command: Sequence[object], dataset: str, *overrides: str, run_name: str | None = None
    ) -> ResourceUsage:
        self.create_empty_directory(run_name or dataset)
        return self.measure_on_dataset(command, dataset, *overrides, run_name=run_name)

    def measure_command(self, command: Sequence[object]) -> ResourceUsage:
        return measure_process(command, self.work_dir / "log")

    def create_empty_directory(self, run_name: str) -> Path:
        shutil.rmtree(path := self.work_dir / run_name, ignore_errors=True)
        path.mkdir()
        return path

    def build_config(
        self, dataset: str, overrides: tuple[str, ...], run_name: str | None
    ) -> tuple[Path, list[str]]:
        """Return the config path of `dataset`, and the overrides to apply to it."""
        directories = [
            f"data_dir={self.data_dir}",
            f"work_dir={self.work_dir / (run_name or dataset)}",
        ]
        config = ROOT / "conf" / "benchmarks" / f"{dataset}.yaml"
        # Benchmarks rerun one work_dir on samples of the inputs, which must not count as data loss.
        return config, [*directories, "max_missing_share=1", *overrides]
