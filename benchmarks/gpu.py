"""End-to-end throughput of the Accelerate jobs, in non-padding tokens per second.

    accelerate launch -m benchmarks.gpu [--set reader.compile=false]

The benchmark needs no network or dataset: the encoder is BERT-base with random weights, and the
documents are generated. Each job is timed at two sizes, to report throughput with and without
start-up time. The upper bound is the compiled encoder alone, on one batch of mean-length documents
that is already on the device. The baseline is the same loop with the unmodified Transformers
encoder.
"""

import copy
import tempfile
import time
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import transformers
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list
from tokenizers import Tokenizer, models, processors

from factmill.conf.loading import load_settings
from factmill.context.stage_context import StageContext
from factmill.core import schemas
from factmill.core.metadata import DocumentsMetadata, ExamplesMetadata
from factmill.jobs.score_documents import score_documents
from factmill.jobs.train_reader import train_reader
from factmill.models.hardware import start_accelerator
from factmill.models.reader.encoders import compile_layers, load_encoder
from factmill.models.reader.scoring import GPU_BATCH_TOKENS
from factmill.resources.tokenizer import compute_tokenizer_digest
from factmill.storage.store import Store

RELATIONS = [f"r{index}" for index in range(28)]
SENTENCE_TOKENS, MEAN_TOKENS, DISTINCT_DOCUMENTS = 30, 180, 2000


def write_encoder(directory: Path, layers: int) -> None:
    transformers.BertModel(transformers.BertConfig(num_hidden_layers=layers)).save_pretrained(
        directory
    )
    tokenizer = Tokenizer(models.WordLevel({"[UNK]": 0, "[CLS]": 1, "[SEP]": 2}, "[UNK]"))
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    tokenizer.save(str(directory / "tokenizer.json"))


def generate_document(index: int, rng: np.random.Generator) -> dict[str, object]:
    """Return a document of 1 to 10 sentences, each with the head and three candidates."""
    sentence_count = int(rng.integers(1, 11))
    token_count = SENTENCE_TOKENS * sentence_count + int(rng.integers(SENTENCE_TOKENS))
    starts = [
        SENTENCE_TOKENS * s + offset for s in range(sentence_count) for offset in (0, 8, 16, 24)
    ]
    tails = iter(range(len(starts)))
    return {
        "id": index,
        "head": f"h{index}",
        "score_only": False,
        "labelled": True,
        "n_tokens": token_count,
        "token_ids": rng.integers(3, 30_000, token_count, np.int32).tobytes(),
        "sentences": [(s, s, start) for s, start in enumerate(starts[::4])],
        "questions": RELATIONS,
        "head_types": [],
        "candidates": [f"t{c}" for c in range(3 * sentence_count)],
        "candidate_types": [],
        "span_candidates": [
            next(tails) if i % 4 else schemas.HEAD_SPAN for i in range(len(starts))
        ],
        "span_starts": starts,
        "span_ends": [start + 2 for start in starts],
        "span_shares": [1.0] * len(starts),
        "answers": [(RELATIONS[index % len(RELATIONS)], "t0")],
        "validation": index == 0,
    }


def write_documents(context: StageContext, table: str, tokens: float) -> None:
    rng = np.random.default_rng(0)
    size = min(DISTINCT_DOCUMENTS, int(tokens / MEAN_TOKENS) + 2)
    rows = pa.Table.from_pylist(
        [generate_document(n, rng) for n in range(size)], schemas.SCHEMAS[table]
    )
    definition = Path(context.settings.reader.encoder, "tokenizer.json").read_text(encoding="utf-8")
    copies = max(1, round(tokens / rows["n_tokens"].to_numpy().sum()))
    with context.publish_version(table) as pending:
        rows = pa.concat_tables([rows] * copies)
        # Unique versions prevent the job from reusing the previous run's scores.
        versions = pa.array(np.arange(len(rows)) + time.time_ns())
        rows = rows.set_column(rows.schema.get_field_index("version"), "version", versions)
        pq.write_table(rows, str(pending.directory / "part-0.parquet"), 10_000)
        fields = {
            "tokenizer_digest": compute_tokenizer_digest(definition),
            "tail_types": {relation: [] for relation in RELATIONS},
        }
        if table == "examples":
            pending.metadata = ExamplesMetadata(held_out_heads=[], **fields)
        else:
            token_count = int(rows["n_tokens"].to_numpy().sum())
            pending.metadata = DocumentsMetadata(token_count=token_count, **fields)


def measure_encoder_throughput(
    encoder: torch.nn.Module, accelerator: Accelerator, batch_tokens: int, tokens: float
) -> float:
    """Return tokens per second. In training mode, each batch includes an optimizer step."""
    shape = max(1, batch_tokens // MEAN_TOKENS), MEAN_TOKENS
    ids = torch.randint(30_000, shape, device=accelerator.device)
    optimizer = torch.optim.AdamW(encoder.parameters(), 1e-5, fused=True)
    for steps in (3, max(1, int(tokens / ids.numel()))):  # The first round warms up.
        started = time.perf_counter()
        for _ in range(steps):
            with torch.set_grad_enabled(encoder.training), accelerator.autocast():
                total = encoder(ids).last_hidden_state[:, 0, 0].sum()
            if encoder.training:
                total.backward()
                optimizer.step()
                optimizer.zero_grad()
        total.item()  # Waits for the device.
    return steps * ids.numel() / (time.perf_counter() - started)


def format_encoder_throughputs(
    context: StageContext, accelerator: Accelerator, training: bool, tokens: float
) -> str:
    reader = context.settings.reader
    plain_encoder = (
        load_encoder(reader.encoder, reader.dropout).to(accelerator.device).train(training)
    )
    optimized_encoder = copy.deepcopy(plain_encoder)
    if not training and accelerator.mixed_precision == "bf16":
        optimized_encoder.bfloat16()
    if reader.compile:
        compile_layers(optimized_encoder)
    size = reader.batch_tokens if training else min(GPU_BATCH_TOKENS, int(tokens))
    baseline, upper_bound = (
        measure_encoder_throughput(encoder, accelerator, size, tokens)
        for encoder in (plain_encoder, optimized_encoder)
    )
    return f"baseline {baseline:,.0f}, upper bound {upper_bound:,.0f} per process"


@click.command()
@click.option(
    "--tokens", default=40e6, help="The token count to score. Training uses a third of it."
)
@click.option("--layers", default=12)
@click.option("--set", "overrides", multiple=True, metavar="KEY=VALUE")
def main(tokens: float, layers: int, overrides: tuple[str, ...]) -> None:
    accelerator = start_accelerator(load_settings(None, overrides))
    with tempfile.TemporaryDirectory() as temporary_directory:
        [directory] = broadcast_object_list([Path(temporary_directory)])
        directories = f"work_dir={directory / 'work'}", f"reader.encoder={directory / 'encoder'}"
        settings = load_settings(
            None, ["preset=gpu", "reader.epochs=1", "reader.mode=shared", *directories, *overrides]
        )
        context = StageContext(settings, Store(settings.work_dir))
        if accelerator.is_main_process:
            write_encoder(directory / "encoder", layers)
        for job, table, token_fraction in (
            (train_reader, "examples", 1 / 3),
            (score_documents, "documents", 1),
        ):
            runs = []
            for size in (0.05, 0.1, 1):  # The first run warms up.
                if accelerator.is_main_process:
                    write_documents(context, table, tokens * token_fraction * size)
                accelerator.wait_for_everyone()
                started = time.perf_counter()
                job(context)
                accelerator.wait_for_everyone()
                seconds = time.perf_counter() - started
                runs.append(
                    (context.store.read_table(table, ["n_tokens"])[0].to_numpy().sum(), seconds)
                )
            (_, warmup_seconds), (small_tokens, small_seconds), (large_tokens, large_seconds) = runs
            accelerator.print(
                f"{job.__name__}: {large_tokens / large_seconds:,.0f} tokens/s overall, and "
                f"{(large_tokens - small_tokens) / (large_seconds - small_seconds):,.0f} "
                "excluding start-up; "
                f"{warmup_seconds:,.0f} s for the warm-up run; "
                + format_encoder_throughputs(
                    context, accelerator, job is train_reader, small_tokens
                )
            )
    name = torch.cuda.get_device_name() if accelerator.device.type == "cuda" else accelerator.device
    accelerator.print(f"{accelerator.num_processes} x {name}, {accelerator.mixed_precision}")


if __name__ == "__main__":
    main()
