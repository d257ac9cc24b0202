"""The accuracy of the facts that the KB lacks, from raw text and with default settings.

The baselines are co-occurrence, all of whose facts count, and the per-head reader. That reader
takes far longer to train, so it runs last.
"""

from collections.abc import Iterator

from benchmarks.baselines import cooccurrence
from benchmarks.bench import Bench
from benchmarks.new_fact_metrics import RECALL_GROUPS, GoldPages, read_gold_pages
from factmill.core.metadata import FactsMetadata
from factmill.evaluation.fact_selection import Row, iterate_fact_rows

DATASETS = ["redocred-raw", "knowledgenet", "chemdisgene"]
COLUMNS = ["Data set", "System", "Pages", "P", "R", "F1", "AP", "ECE", *RECALL_GROUPS]


def run_reader(bench: Bench, dataset: str, mode: str) -> tuple[list[Row], float]:
    """Run the stale stages, and return all new facts by page, and the default threshold."""
    pipeline = bench.create_pipeline(dataset, f"reader.mode={mode}", run_name=f"{dataset}-{mode}")
    pipeline.run_stages(list(pipeline.stages.values()))
    rows = iterate_fact_rows(pipeline.store, min_confidence=0, by_page=True, only_new=True)
    return list(rows), pipeline.store.get_metadata(FactsMetadata).default_threshold


def format_rows(
    bench: Bench, dataset: str, system: str, rows: list[Row], threshold: float
) -> Iterator[str]:
    for split in ("tune", "test"):
        gold = GoldPages(read_gold_pages(bench.data_dir / dataset / f"{split}.gold.jsonl.gz"))
        metrics = gold.compute_metrics(rows, threshold)
        cells = [f"`{dataset}`", system, split, *(f"{metrics[name]:.3f}" for name in COLUMNS[3:])]
        yield f"| {' | '.join(cells)} |"


def run_benchmark(bench: Bench) -> None:
    print(f"| {' | '.join(COLUMNS)} |\n" + "| --- " * len(COLUMNS) + "|")
    datasets = bench.filter_datasets(DATASETS)
    for dataset in datasets:
        results = {"Default": run_reader(bench, dataset, "page")}
        store = bench.create_pipeline(dataset, run_name=f"{dataset}-page").store
        results["Co-occurrence"] = cooccurrence.extract_facts(store), 0
        for system, result in results.items():
            print(*format_rows(bench, dataset, system, *result), sep="\n", flush=True)
    for dataset in datasets:
        result = run_reader(bench, dataset, "shared")
        print(*format_rows(bench, dataset, "`shared` mode", *result), sep="\n", flush=True)
