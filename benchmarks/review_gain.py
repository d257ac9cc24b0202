"""The gain in F1 from 100 review labels: those that the report proposes, or random ones.

KnowledgeNet's tuning gold simulates the reviewer, so only the facts that it judges are eligible.
Random labels are a uniform sample of the new facts that the report lists. Each set of labels is
added to `reviews`, and the model is trained again.
"""

import csv
import dataclasses
from pathlib import Path

import numpy as np

from benchmarks.bench import Bench
from benchmarks.cold_start import DATASET, METRICS, format_metrics
from benchmarks.new_fact_metrics import GoldPages, read_gold_pages
from factmill.evaluation.fact_selection import iterate_fact_rows
from factmill.evaluation.reviews import FACT_KEY_COLUMNS, load_reviews
from factmill.models.page_reader.decoding import THRESHOLD
from factmill.pipeline.runner import Pipeline
from factmill.report.fact_sampling import load_eligible_facts
from factmill.report.review_queues import select_uncertain_facts

LABEL_COUNT = 100


def write_reviews(bench: Bench, pipeline: Pipeline) -> dict[str, Path]:
    """Write a file of labels for each method of selection."""
    store = pipeline.store
    gold = GoldPages(read_gold_pages(bench.data_dir / DATASET / "tune.gold.jsonl.gz"))
    rows = list(iterate_fact_rows(store, min_confidence=0, by_page=True, only_new=True))
    verdicts: dict[tuple[str, ...], bool] = {}
    for row, gold_fact in gold.match_rows(rows):
        key = tuple(row[name] for name in FACT_KEY_COLUMNS)
        verdicts[key] = verdicts.get(key, False) or gold_fact is not None
    eligible = load_eligible_facts(store, THRESHOLD, load_reviews(pipeline.context))
    facts = (
        store.read_table("facts", [*FACT_KEY_COLUMNS, "score"])
        .take(eligible.row_indices)
        .to_pylist()
    )
    keys = [tuple(fact[name] for name in FACT_KEY_COLUMNS) for fact in facts]
    is_judged = np.array([key in verdicts for key in keys])
    selections = {
        "proposed": select_uncertain_facts(
            dataclasses.replace(eligible, is_reviewed=~is_judged), THRESHOLD, LABEL_COUNT
        ),
        "random": np.random.default_rng(0).choice(
            np.flatnonzero(is_judged), LABEL_COUNT, replace=False
        ),
    }
    paths = {name: bench.work_dir / f"{name}-reviews.csv" for name in selections}
    for name, indices in selections.items():
        with paths[name].open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerow([*FACT_KEY_COLUMNS, "verdict", "score"])
            writer.writerows(
                [*keys[i], "right" if verdicts[keys[i]] else "wrong", facts[i]["score"]]
                for i in indices
            )
    return paths


def run_benchmark(bench: Bench) -> None:
    def run_pipeline(name: str, *overrides: str) -> Pipeline:
        pipeline = bench.create_pipeline(DATASET, *overrides, run_name=f"{DATASET}-page")
        pipeline.run_stages(list(pipeline.stages.values()))
        print(f"| {name} | {format_metrics(bench, pipeline)} |", flush=True)
        return pipeline

    headers = ["Labels", *(f"{split} {name}" for split in ("Tune", "Test") for name in METRICS)]
    print(f"| {' | '.join(headers)} |\n" + "| --- " * len(headers) + "|")
    for name, path in write_reviews(bench, run_pipeline("none")).items():
        run_pipeline(name, f"reviews={path}")
