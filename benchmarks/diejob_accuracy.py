"""Test-set F1 of DIEJOB and its baselines, with the full KB and with 10% of its triples."""

import zlib
from pathlib import Path

from benchmarks.bench import Bench
from factmill.context.stage_context import StageContext
from factmill.evaluation.gold import read_gold
from factmill.evaluation.gold_matching import compute_exact_match_curve, compute_soft_match_curve
from factmill.models.svm.classifiers import Classifiers
from factmill.readers.table_schemas import TRIPLES
from factmill.readers.tables import read_rows
from factmill.transforms.diejob.tuning_evaluation import GoldEvaluator

PAPER = "preset=diejob-paper"
SYSTEMS = {
    "Dictionary": ["diejob.method=dictionary"],
    "DS_Struct": [PAPER, "diejob.method=ds_struct"],
    "DS_Target": [PAPER, "diejob.method=ds_target"],
    "DS_Both": [PAPER, "diejob.method=ds_both"],
    "DIEJOB, the paper's preset": [PAPER],
    "DS_Both, with the default's classifiers": ["diejob.method=ds_both"],
    "DIEJOB, the default": [],
}


def write_kb_sample(context: StageContext, target: Path) -> None:
    """Write a deterministic 10% sample of the KB's triples to `target`."""
    files = context.list_inputs("kb.triples")
    lines = ("\t".join(row) for file in files for _, row in read_rows(file, TRIPLES))
    kept = [line for line in lines if zlib.crc32(line.encode()) % 10 == 0]
    target.write_text("\n".join(["head\trelation\ttail", *kept]), encoding="utf-8")


def evaluate_systems(bench: Bench, name: str, *overrides: str) -> dict[str, str]:
    """Return each system's exact and SoftTFIDF F1. Only pages with gold labels are classified."""
    evaluator, results = None, {}
    for system, options in SYSTEMS.items():
        pipeline = bench.create_pipeline(name, *overrides, *options)
        pipeline.run_stages(pipeline.list_required_stages("classify_mentions")[:-1])
        context = pipeline.context
        evaluator = evaluator or GoldEvaluator(context, read_gold(context.list_inputs("gold")))
        has_classifiers = "train_classifiers" in pipeline.stages
        answers = evaluator.predict_answers(
            Classifiers.load_weights(context.store.get_part_paths("classifiers")[0])
            if has_classifiers
            else None
        )
        curves = (
            compute_curve(answers, evaluator.gold.answers)
            for compute_curve in (compute_exact_match_curve, compute_soft_match_curve)
        )
        results[system] = " / ".join(
            f"{curve.compute_metrics(context.settings.diejob.threshold)['F1']:.3f}"
            for curve in curves
        )
    return results


def run_benchmark(bench: Bench) -> None:
    columns = {}
    for name in bench.filter_datasets(["disease", "drug"]):
        pipeline, sample_path = (
            bench.create_pipeline(name),
            bench.work_dir / f"{name}-kb-sample.tsv",
        )
        write_kb_sample(pipeline.context, sample_path)
        sample_results = evaluate_systems(bench, name, f"kb.triples={sample_path}")
        columns |= {name: evaluate_systems(bench, name), f"{name}, 10% of the KB": sample_results}
    print("| F1, exact / SoftTFIDF | " + " | ".join(columns) + " |")
    print("| --- " * (len(columns) + 1) + "|")
    for system in SYSTEMS:
        print(f"| {system} | " + " | ".join(column[system] for column in columns.values()) + " |")
