import importlib
import os
from pathlib import Path

import click

from benchmarks.bench import Bench
from benchmarks.speed.table import HEADER

SPEED_BENCHMARKS = ["readers", "documents", "lists", "reader", "outputs", "commands"]
OTHER_BENCHMARKS = [
    *("docds_accuracy", "docds_baselines", "docds_ablations", "diejob_accuracy", "joined_accuracy"),
    *("false_positives", "linking", "mention_recall", "new_facts", "scaling", "nightly"),
    *("cold_start", "review_gain", "evidence_sample"),
]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice([*SPEED_BENCHMARKS, *OTHER_BENCHMARKS]))
@click.option(
    "--data-dir",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    default=Path(__file__).parents[2] / "shared" / "data",
    help="The directory that contains the benchmark datasets.",
)
@click.option(
    "--work-dir",
    type=click.Path(resolve_path=True, path_type=Path),
    default="factmill-work/bench",
    help="The directory for intermediate tables, which are reused between benchmarks.",
)
@click.option("--only", multiple=True, metavar="DATASET", help="Run only on this dataset.")
def main(names: tuple[str, ...], data_dir: Path, work_dir: Path, only: tuple[str, ...]) -> None:
    """Run the named benchmarks, or the speed suite. Use an otherwise idle machine."""
    work_dir.mkdir(parents=True, exist_ok=True)
    print(f"{os.cpu_count()} cores")
    for name in names or SPEED_BENCHMARKS:
        print(f"\n## {name}\n", HEADER * (name in SPEED_BENCHMARKS), sep="\n", flush=True)
        module = importlib.import_module(
            f"benchmarks.{'speed.' * (name in SPEED_BENCHMARKS)}{name}"
        )
        module.run_benchmark(Bench(data_dir, work_dir, only))


if __name__ == "__main__":
    main()
