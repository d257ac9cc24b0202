"""The paper's ablations on `redocred`, three random seeds, and a sweep over N.

Each ablation is one change to the baseline, which uses `shared` mode and two epochs.
Per-pair documents contain several times as many tokens, so they are trained for one epoch on a
fraction of the heads. The sweep does not retrain: the baseline's reader scores the documents built
with each value of `documents.max_sentences` (N).
"""

from collections import Counter

from benchmarks.bench import Bench
from benchmarks.docds_baselines import compute_curve, load_gold_facts, score_with_reader
from factmill.pipeline.runner import Pipeline

SHARED_MODE, TWO_EPOCHS = "reader.mode=shared", "reader.epochs=2"
DSLOSS = TWO_EPOCHS, "reader.loss.confidence_weight=0"
NO_RISK, NO_TOLERANCE = "reader.loss.risk_exponent=0", "reader.loss.noise_tolerant=false"
PAIRS = "reader.max_documents_per_head=null", "reader.epochs=1", "reader.training_share=0.5"
ABLATIONS = {
    **{f"Seed {seed}": [TWO_EPOCHS, f"seed={seed}"] for seed in (1, 2)},
    "The paper's features and order": [
        TWO_EPOCHS,
        "reader.features=paper",
        "documents.order=length",
    ],
    "DSLoss alone": [*DSLOSS],
    "without its risk factor": [*DSLOSS, NO_RISK],
    "without its noise-tolerant term": [*DSLOSS, NO_TOLERANCE],
    "Cross-entropy": [*DSLOSS, NO_RISK, NO_TOLERANCE],
    "A document for each pair": ["documents.unit=pair", *PAIRS],
    "One sentence for each pair": ["documents.unit=sentence", *PAIRS],
}
MAX_SENTENCES_VALUES = 1, 2, 5, 10, 20


def create_baseline_pipeline(bench: Bench) -> Pipeline:
    return bench.create_pipeline("redocred", SHARED_MODE, TWO_EPOCHS, run_name="baseline")


def format_row(variant: str, pipeline: Pipeline) -> str:
    facts, gold = score_with_reader(pipeline)[0], load_gold_facts(pipeline)
    answer_counts = Counter(fact[:2] for fact in gold)
    curves = [compute_curve(facts, gold)]
    for count_range in (range(1, 2), range(2, len(gold))):
        subset = {
            fact: score for fact, score in facts.items() if answer_counts[fact[:2]] in count_range
        }
        curves.append(
            compute_curve(subset, {fact for fact in gold if answer_counts[fact[:2]] in count_range})
        )
    return f"| {variant} | " + " | ".join(f"{curve.compute_auc():.3f}" for curve in curves) + " |"


def run_benchmark(bench: Bench) -> None:
    print("| | AUC | Questions with one answer | With several |\n" + "| --- " * 4 + "|")
    print(format_row("The baseline", trained := create_baseline_pipeline(bench)), flush=True)
    pinned = f"model={trained.settings.work_dir}"
    sweep = {f"N = {n}": [pinned, f"documents.max_sentences={n}"] for n in MAX_SENTENCES_VALUES}
    for variant, overrides in (ABLATIONS | sweep).items():
        print(
            format_row(
                variant,
                bench.create_pipeline("redocred", SHARED_MODE, *overrides, run_name="ablations"),
            ),
            flush=True,
        )
