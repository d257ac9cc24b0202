"""Time `shared` mode's training, scoring and merging, on samples of the small corpus's heads.

The lower bound is the unmodified Transformers encoder, with training's precision and thread count.
It encodes sequences of the documents' mean length, without padding, masks or data loading, at the
fastest of several batch sizes. In training it uses a trivial loss and the same optimizer, with
frozen word embeddings. Bag attention is timed on the small input's heads, excluding model loading,
and its time is scaled by the token count.
"""

import itertools
import time
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from benchmarks.baselines.bag_attention import BagAttentionModel
from benchmarks.bench import CORES, Bench
from benchmarks.resource_usage import measure_seconds
from benchmarks.speed.documents import write_corpus
from benchmarks.speed.stages import print_stage_rows
from benchmarks.speed.table import Comparison, print_row
from factmill.core.metadata import ReaderMetadata
from factmill.models.hardware import start_accelerator
from factmill.models.reader.encoders import load_encoder
from factmill.pipeline.runner import Pipeline

LAUNCH = ["accelerate", "launch", "--num_processes=1"]
RUN_NAME = "documents-1"
TRAINED_TOKENS, SCORED_TOKENS = 12_000, 40_000


def build_overrides(bench: Bench, scale: int) -> list[str]:
    """Return overrides for a run on about `scale` times TRAINED_TOKENS and SCORED_TOKENS."""
    overrides = [f"corpus={write_corpus(bench, 1)}", "reader.epochs=1", f"threads={CORES}"]
    overrides.append("reader.mode=shared")
    pipeline = bench.create_pipeline("freebase", *overrides, run_name=RUN_NAME)
    pipeline.run_stages(pipeline.list_required_stages("build_documents"))
    documents = pipeline.store.read_table("documents", ["head", "n_tokens", "labelled", "id"])
    sizes = documents.group_by("head").aggregate([("n_tokens", "sum"), ("id", "min")])
    sizes = sizes.take(np.argsort(sizes["id_min"].to_numpy() % 10_007, kind="stable"))
    sizes = sizes.filter(pc.field("n_tokens_sum") < SCORED_TOKENS / 10)
    heads = sizes["head"].filter(np.cumsum(sizes["n_tokens_sum"]) < SCORED_TOKENS * scale)
    path = bench.work_dir / f"heads-{scale}.tsv"
    if not path.exists():
        path.write_text("\n".join(["head", *heads.to_pylist()]), encoding="utf-8")
    by_head = documents.filter(pc.field("labelled")).to_pandas().groupby("head")
    training_tokens = by_head.head(pipeline.settings.reader.max_documents_per_head)[
        "n_tokens"
    ].sum()
    training_fraction = min(round(TRAINED_TOKENS * scale / training_tokens, 3), 1)
    return [*overrides, f"heads={path}", f"reader.training_share={training_fraction}"]


def build_head_filter(pipeline: Pipeline) -> pc.Expression:
    heads_path = pipeline.settings.heads[0].path
    held_out = pipeline.store.get_metadata(ReaderMetadata).held_out_heads
    with open(heads_path, encoding="utf-8") as lines:
        return pc.field("head").isin([*lines.read().split("\n")[1:], *held_out])


def measure_encoder(pipeline: Pipeline, documents: pa.Table, is_training: bool) -> Comparison:
    accelerator, settings = start_accelerator(pipeline.settings), pipeline.settings.reader
    encoder = (
        load_encoder(settings.encoder, settings.dropout).to(accelerator.device).train(is_training)
    )
    encoder.get_input_embeddings().requires_grad_(False)
    optimizer = torch.optim.AdamW([p for p in encoder.parameters() if p.requires_grad], fused=True)

    def run_step(batch: torch.Tensor) -> float:
        with torch.set_grad_enabled(is_training), accelerator.autocast():
            loss = encoder(batch.to(accelerator.device)).last_hidden_state.float().mean()
        if is_training:
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        return loss.item()

    tokens = _count_tokens(documents)
    return "Encoder", tokens / _measure_best_throughput(run_step, tokens // len(documents))


def _measure_best_throughput(run_step: Callable[[torch.Tensor], object], length: int) -> float:
    speeds = []
    for tokens in (1024, 2048):
        batch = torch.randint(1000, 20000, (tokens // length, length))
        run_step(batch)
        started = time.perf_counter()
        for steps in itertools.count(1):
            run_step(batch)
            if (elapsed := time.perf_counter() - started) > 2:
                speeds.append(steps * batch.numel() / elapsed)
                break
    return max(speeds)


def _count_tokens(documents: pa.Table) -> int:
    return pc.sum(documents["n_tokens"]).as_py() + 2 * len(documents)


def run_benchmark(bench: Bench) -> None:
    commands = [[*LAUNCH, f"jobs/{name}.py"] for name in ("train_reader", "score_documents")]
    usages, heads = [], []
    for scale in (1, 10):
        overrides = build_overrides(bench, scale)
        pipeline = bench.create_pipeline("freebase", *overrides, run_name=RUN_NAME)
        pipeline.run_stages(pipeline.list_required_stages("select_examples"))
        jobs = (*commands, ["factmill", "run"])
        usages.append(
            [
                bench.measure_on_dataset(job, "freebase", *overrides, run_name=RUN_NAME)
                for job in jobs
            ]
        )
        heads.append(build_head_filter(pipeline))
    training, scoring, merging = map(list, zip(*usages, strict=True))

    trained = pipeline.store.read_table("examples").filter(~pc.field("validation"))
    label = f"`train_reader`, {_count_tokens(trained):,} tokens"
    print_row(
        label, "`accelerate launch`", training, lower_bound=measure_encoder(pipeline, trained, True)
    )

    small_documents, large_documents = (
        pipeline.store.read_table("documents").filter(head_filter) for head_filter in heads
    )
    pairs = bench.create_pipeline("freebase", *overrides, "documents.unit=pair", run_name="pairs")
    pairs.run_stages(pairs.list_required_stages("build_documents"))
    bags = pairs.store.read_table("documents").filter(heads[0])
    bag_attention_seconds = (
        measure_seconds(BagAttentionModel(pairs).score_documents, bags)
        * _count_tokens(large_documents)
        / _count_tokens(small_documents)
    )
    label, lower_bound = (
        f"`score_documents`, {_count_tokens(large_documents):,} tokens",
        measure_encoder(pipeline, large_documents, False),
    )
    print_row(
        label, "`accelerate launch`", scoring, ("Bag attention", bag_attention_seconds), lower_bound
    )
    print_stage_rows(pipeline, "`factmill run`", merging)
