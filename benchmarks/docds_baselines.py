"""Compare `shared` mode with the paper's mode and with bag attention, on the same encoder.

Scoring is timed on the documents that the gold data covers: those of the test pages, or on `trex`
those of the gold heads. Bag attention is trained on as many tokens as `shared` mode. The
paper's mode encodes each document once per question, so it is trained for fewer epochs, or for one
epoch on a fraction of the heads. On `trex` it is evaluated on 10% of the gold heads, and its time
is extrapolated.
"""

import time
import zlib
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.baselines.bag_attention import BagAttentionModel, Fact
from benchmarks.bench import Bench
from factmill.core.metadata import ReaderMetadata
from factmill.evaluation.confidences import discount_confidence
from factmill.evaluation.gold import read_gold
from factmill.evaluation.precision_recall import PrecisionRecallCurve
from factmill.models.hardware import start_accelerator
from factmill.models.reader.scoring import load_scoring_reader, score_tables
from factmill.pipeline.runner import Pipeline

PAPER = [
    "preset=docds-paper",
    "reader.encoder=sentence-transformers/all-MiniLM-L6-v2",
    # The paper's learning rate and batch size are for BERT-base and 500,000 sentences.
    *("reader.learning_rate=1e-4", "reader.new_learning_rate=1e-3", "reader.batch_tokens=1024"),
    *("reader.dropout=0", "reader.max_documents_per_head=3", "reader.validation_share=0.1"),
]
PAPER_BUDGETS = {
    "redocred": ["reader.epochs=1", "reader.training_share=0.3"],
    "gids": ["reader.epochs=1"],
    "trex": ["reader.epochs=1", "reader.training_share=0.02"],
}


def load_gold_facts(pipeline: Pipeline, sampling_interval: int = 1) -> set[tuple[str, ...]]:
    facts = read_gold(pipeline.context.list_inputs("gold")).facts
    return {fact for fact in facts if zlib.crc32(fact[0].encode()) % sampling_interval == 0}


def read_test_documents(pipeline: Pipeline, sampling_interval: int = 1) -> pa.Table:
    heads = pa.array([head for head, _, _ in load_gold_facts(pipeline, sampling_interval)])
    is_test_document = (
        pc.field("score_only") if pipeline.settings.score_only else pc.field("head").isin(heads)
    )
    return pipeline.store.read_table("documents").filter(is_test_document)


def score_with_reader(
    pipeline: Pipeline, sampling_interval: int = 1
) -> tuple[dict[Fact, float], float]:
    """Return each test fact's confidence, and the scoring CPU seconds. Train first if necessary."""
    pipeline.run_stages(pipeline.list_required_stages("build_documents", "train_reader"))
    accelerator = start_accelerator(pipeline.settings)
    documents = read_test_documents(pipeline, sampling_interval)
    reader = load_scoring_reader(
        pipeline.store.get_version_directory("reader"), accelerator, pipeline.settings.reader
    )
    started = time.process_time()
    scored = score_tables(
        reader, accelerator, [documents], pipeline.settings.get_min_score("docds")
    )
    merged = pa.concat_tables(batch.scores for batch in scored).group_by(
        ["head", "relation", "tail"]
    )
    rows = merged.aggregate([("confidence", "max")]).to_pydict().values()
    document_counts = Counter(
        documents["head"].to_pylist() if pipeline.settings.documents.unit == "head" else ()
    )
    facts = {
        (head, relation, tail): discount_confidence(confidence, document_counts[head] or 1)
        for head, relation, tail, confidence in zip(*rows, strict=True)
    }
    return facts, time.process_time() - started


def score_with_bag_attention(
    pipeline: Pipeline, shared: Pipeline
) -> tuple[dict[Fact, float], float]:
    pipeline.run_stages(pipeline.list_required_stages("select_examples"))
    is_training = ~pc.field("validation")
    epoch_tokens = pc.sum(
        shared.store.read_table("examples").filter(is_training)["n_tokens"]
    ).as_py()
    model = BagAttentionModel(pipeline)
    bags = model.build_bags(pipeline.store.read_table("examples").filter(is_training))
    model.fit_bags(bags, epoch_tokens * len(shared.store.get_metadata(ReaderMetadata).epochs))
    return model.score_documents(read_test_documents(pipeline))


def compute_curve(facts: dict[Fact, float], gold: set[tuple[str, ...]]) -> PrecisionRecallCurve:
    return PrecisionRecallCurve.from_scores(
        list(facts.values()), [fact in gold for fact in facts], len(gold)
    )


def format_row(bench: Bench, name: str, system: str) -> str:
    shared = bench.create_pipeline(name, "reader.mode=shared", run_name=f"{name}-shared")
    sampling_interval = 10 if (name, system) == ("trex", "Paper's mode") else 1
    if system == "Bag attention":
        pairs = ["documents.unit=pair", "reader.max_documents_per_head=30"]
        facts, seconds = score_with_bag_attention(
            bench.create_pipeline(name, *pairs, run_name=f"{name}-bag-attention"), shared
        )
    else:
        paper = bench.create_pipeline(name, *PAPER, *PAPER_BUDGETS[name], run_name=f"{name}-paper")
        facts, seconds = score_with_reader(
            shared if system == "Shared mode" else paper, sampling_interval
        )
    curve = compute_curve(facts, load_gold_facts(shared, sampling_interval))
    metrics = curve.compute_auc(), *map(curve.compute_precision_at_rank, (100, 200, 300))
    cells = " | ".join(f"{metric:.3f}" for metric in metrics)
    return f"| `{name}` | {system} | {cells} | {seconds * sampling_interval:,.0f} s |"


def run_benchmark(bench: Bench) -> None:
    print("| Dataset | System | AUC | P@100 | P@200 | P@300 | Scoring |\n" + "| --- " * 7 + "|")
    for name in bench.filter_datasets(PAPER_BUDGETS):
        for system in ("Shared mode", "Bag attention", "Paper's mode"):
            print(format_row(bench, name, system), flush=True)
