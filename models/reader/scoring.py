"""Score documents with a trained reader."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa
import torch
from accelerate import Accelerator
from upath import UPath

from factmill.conf.docds_settings import Reader as ReaderSettings
from factmill.models.device_transfer import (
    map_parallel,
    map_with_prefetch,
    move_tensors,
    pin_tensors,
    start_host_copy,
)
from factmill.models.hardware import should_use_int8
from factmill.models.page_reader.model import PageReader
from factmill.models.reader.base import load_vocabulary
from factmill.models.reader.batches import Batch, collate_batch
from factmill.models.reader.decoding import (
    Confidences,
    Links,
    compute_confidences,
    compute_links,
    count_masked_facts,
    decode_facts,
)
from factmill.models.reader.encoder_inputs import iterate_batches
from factmill.models.reader.model import Reader
from factmill.models.reader.spans import Spans

# CPU throughput is highest when a batch fits in the cache. A GPU needs large batches to saturate.
CPU_BATCH_TOKENS, GPU_BATCH_TOKENS = 512, 65536
# Windows need memory for each pair of mentions too, in each of several threads.
GPU_WINDOW_BATCH_TOKENS = 8192


@dataclass
class ScoredBatch:
    """The `scores` rows of one batch, and the number of rows dropped below `min_score`."""

    scores: pa.Table
    dropped_count: int
    masked_count: int = 0
    """The number of candidate facts that were not scored, because of the tail's types."""


def load_scoring_reader(
    directory: UPath, accelerator: Accelerator, settings: ReaderSettings
) -> Reader | PageReader:
    """Load the reader in `directory` onto the accelerator's device, in the scoring precision."""
    reader_class = PageReader if load_vocabulary(directory).page else Reader
    reader: Reader | PageReader = reader_class.load_model(directory)
    if should_use_int8(settings, accelerator.device, reader.encoder.config):
        reader.quantize_to_int8()
    elif accelerator.mixed_precision == "bf16":
        reader.cast_to_bf16()
    return reader.move_to_device(accelerator.device, settings.compile)


def score_tables(
    reader: Reader | PageReader,
    accelerator: Accelerator,
    tables: Iterable[pa.Table],
    min_score: float,
) -> Iterator[ScoredBatch]:
    """Score the documents in `tables` on this process, and yield the result of each batch."""
    reader.eval()
    if isinstance(reader, Reader):
        return _score_head_documents(reader, accelerator, tables, min_score)

    def score_batch(inputs: pa.RecordBatch) -> ScoredBatch:
        with accelerator.autocast():
            return ScoredBatch(*reader.score_windows(inputs, min_score))

    max_tokens = CPU_BATCH_TOKENS if accelerator.device.type == "cpu" else GPU_WINDOW_BATCH_TOKENS
    batches = (
        inputs
        for table in tables
        for inputs in iterate_batches(table, reader.vocabulary, max_tokens)
    )
    return map_parallel(score_batch, batches)


def _score_head_documents(
    reader: Reader, accelerator: Accelerator, tables: Iterable[pa.Table], min_score: float
) -> Iterator[ScoredBatch]:
    """While a GPU runs one batch, the host collates later batches and decodes earlier ones."""
    device, vocabulary = accelerator.device, reader.vocabulary

    def prepare_batch(inputs: pa.RecordBatch) -> tuple[pa.RecordBatch, Spans, Batch, Links]:
        spans = Spans(inputs)
        batch = collate_batch(inputs, vocabulary, spans)
        links = compute_links(inputs, spans, batch, vocabulary)
        return inputs, spans, pin_tensors(batch, device), pin_tensors(links, device)

    def submit_batch(
        inputs: pa.RecordBatch, spans: Spans, batch: Batch, links: Links
    ) -> Callable[[], ScoredBatch]:
        confidences = _predict_confidences(reader, accelerator, batch, links)
        wait_for_copy = start_host_copy(confidences, device)

        def decode_batch() -> ScoredBatch:
            relations = vocabulary.relations.take(batch.relations.numpy().ravel())
            decoded = decode_facts(inputs, spans, relations, wait_for_copy(), min_score)
            return ScoredBatch(*decoded, count_masked_facts(spans, batch))

        return decode_batch

    def score_batch(inputs: pa.RecordBatch) -> ScoredBatch:
        decode_batch = submit_batch(*prepare_batch(inputs))
        return decode_batch()

    is_cpu = device.type == "cpu"
    max_tokens = CPU_BATCH_TOKENS if is_cpu else GPU_BATCH_TOKENS
    # Without padding, a document's scores do not depend on the other documents in its batch.
    batches = (
        inputs
        for table in tables
        for inputs in iterate_batches(table, vocabulary, max_tokens, allow_padding=not is_cpu)
    )
    if is_cpu:
        return map_parallel(score_batch, batches)
    prepared_batches = map_with_prefetch(prepare_batch, batches, device)
    pending_results = (submit_batch(*prepared) for prepared in prepared_batches)
    return map_with_prefetch(lambda decode_batch: decode_batch(), pending_results, device)


@torch.no_grad()
def _predict_confidences(
    reader: Reader, accelerator: Accelerator, batch: Batch, links: Links
) -> Confidences:
    """Run `reader` on `batch`, and return confidences that are still on the device."""
    batch = move_tensors(batch, accelerator.device)
    with accelerator.autocast():
        scores = reader(batch)
    return compute_confidences(scores, batch, move_tensors(links, accelerator.device))
