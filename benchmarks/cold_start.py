"""KnowledgeNet's new facts with 0, 10 and all triples for each relation, and with no verifier.

All runs are evaluated on the facts that the full KB lacks. A smaller KB lacks more, so the rows
whose facts are in the full KB are ignored.
"""

import random
from collections import defaultdict
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.new_fact_metrics import GoldPages, read_gold_pages
from factmill.evaluation.fact_selection import iterate_fact_rows
from factmill.models.page_reader.decoding import THRESHOLD
from factmill.pipeline.runner import Pipeline

DATASET, TRIPLE_COUNT = "knowledgenet", 10
METRICS = ["P", "R", "F1", "AP"]


def write_sampled_triples(source: Path, destination: Path) -> None:
    header, *lines = source.read_text(encoding="utf-8").splitlines(keepends=True)
    lines_by_relation = defaultdict(list)
    for line in lines:
        lines_by_relation[line.split("\t")[1]].append(line)
    generator = random.Random(0)
    samples = (generator.sample(group, TRIPLE_COUNT) for group in lines_by_relation.values())
    destination.write_text(header + "".join(map("".join, samples)), encoding="utf-8")


def format_metrics(bench: Bench, pipeline: Pipeline) -> str:
    rows = list(iterate_fact_rows(pipeline.store, min_confidence=0, by_page=True, only_new=True))
    cells = []
    for split in ("tune", "test"):
        gold = GoldPages(read_gold_pages(bench.data_dir / DATASET / f"{split}.gold.jsonl.gz"))
        metrics = gold.compute_metrics(gold.remove_kb_facts(rows), THRESHOLD)
        cells += [f"{metrics[name]:.3f}" for name in METRICS]
    return " | ".join(cells)


def run_benchmark(bench: Bench) -> None:
    write_sampled_triples(
        bench.data_dir / DATASET / "triples.tsv", path := bench.work_dir / "sampled-triples.tsv"
    )
    runs = [
        ("0", True, f"{DATASET}-templates", []),
        *(
            (str(TRIPLE_COUNT), enabled, DATASET, [f"kb.triples={path}"])
            for enabled in (True, False)
        ),
        *(("all", enabled, DATASET, []) for enabled in (True, False)),
    ]
    headers = [
        "Triples",
        "Verifier",
        *(f"{split} {m}" for split in ("Tune", "Test") for m in METRICS),
    ]
    print(f"| {' | '.join(headers)} |\n" + "| --- " * len(headers) + "|")
    for triples, enabled, config, overrides in runs:
        run_name = f"{DATASET}-{triples}-triples-{'verified' if enabled else 'unverified'}"
        pipeline = bench.create_pipeline(
            config, *overrides, f"verifier.enabled={enabled}", run_name=run_name
        )
        pipeline.run_stages(list(pipeline.stages.values()))
        print(f"| {triples} | {enabled} | {format_metrics(bench, pipeline)} |", flush=True)
