"""Train the `reader` on the `examples` table. This job runs under Accelerate, without Spark."""

import logging
import statistics
from typing import Any

from factmill.context.reader_mode import uses_page_reader
from factmill.context.stage_context import StageContext
from factmill.core.metadata import ExamplesMetadata, ReaderMetadata
from factmill.models.hardware import should_use_int8, start_accelerator
from factmill.models.page_reader import state_cache
from factmill.models.page_reader.decoding import THRESHOLD
from factmill.models.page_reader.model import ENCODER_DEPTH, PageReader
from factmill.models.page_reader.pair_labels import PairLabels
from factmill.models.page_reader.parameters import PageParameters
from factmill.models.page_reader.training_task import PageTrainingTask
from factmill.models.reader.compatibility import reject_incompatible_encoder
from factmill.models.reader.encoder_inputs import get_max_prompt_length
from factmill.models.reader.encoders import load_encoder
from factmill.models.reader.model import Reader
from factmill.models.reader.shards import Shard, list_shards
from factmill.models.reader.training import Trainer
from factmill.models.reader.training_task import DocumentTrainingTask, read_training_rows
from factmill.models.reader.vocabulary import build_vocabulary
from factmill.resources.tokenizer import (
    check_max_tokens,
    check_tokenizer,
    load_tokenizer,
    read_tokenizer_definition,
)

logger = logging.getLogger("factmill.jobs.train_reader")  # A job file runs as `__main__`.

_LOW_COVERAGE = 0.5
# The columns that `build_vocabulary` reads.
_VOCABULARY_COLUMNS = ["head", "answer_heads", "answers", "head_types", "candidate_types"]


def train_reader(context: StageContext) -> None:
    """Train the reader, and publish it with its tokenizer and validation metrics."""
    settings, store = context.settings.reader, context.store
    accelerator = start_accelerator(context.settings, context.settings.seed)
    examples_metadata, reads_pages = store.get_metadata(ExamplesMetadata), uses_page_reader(context)
    with accelerator.local_main_process_first():
        tokenizer_json = read_tokenizer_definition(settings.encoder)
        check_tokenizer(tokenizer_json, examples_metadata.tokenizer_digest)
        encoder = load_encoder(
            settings.encoder, settings.dropout, ENCODER_DEPTH if reads_pages else 1
        )
    shards = list_shards(store.get_part_paths("examples"))
    read_rows = Shard.read_rows if reads_pages else read_training_rows
    vocabulary = build_vocabulary(
        (read_rows(shard, _VOCABULARY_COLUMNS) for shard in shards),
        examples_metadata.tail_types,
        load_tokenizer(tokenizer_json),
        getattr(encoder.config, "pad_token_id", None) or 0,
        context.settings,
    )
    check_max_tokens(
        encoder.config.to_dict(),
        context.settings.documents.max_tokens,
        get_max_prompt_length(vocabulary),
    )
    task: PageTrainingTask | DocumentTrainingTask
    if reads_pages:
        labels = PairLabels.load_table(store) if context.settings.uses_verifier else PairLabels()
        vocabulary.page = PageParameters(
            examples_metadata.head_types, context.settings.kb.complete, labels.relations
        )
        task = PageTrainingTask(
            PageReader(encoder, vocabulary), accelerator, shards, examples_metadata, labels
        )
    else:
        with reject_incompatible_encoder(settings.encoder):
            reader = Reader(encoder, vocabulary)
        document_counts = examples_metadata.held_out_document_counts
        task = DocumentTrainingTask(reader, accelerator, settings, shards, document_counts)
    # A resumed job may skip the steps that read some settings, so all of them are recorded here.
    context.add_section_dependencies("reader")
    context.add_dependency("model encoder")
    # The shard sizes and the process count determine the steps, so they key the checkpoint.
    checkpoint_directory = store.get_partial_directory(
        "reader",
        context.fingerprint_dependencies(),
        [shard.rows for shard in shards],
        accelerator.num_processes,
    )
    trainer = Trainer[Any](task, accelerator, settings, shards, context.settings.seed)
    if reads_pages and should_use_int8(settings, accelerator.device, encoder.config):
        task.reader.quantize_to_int8()  # The scorer is trained on the states that it will score.
    history, best_epoch = trainer.run_training(checkpoint_directory / "checkpoint.safetensors")
    coverage = task.calibrate_reader() if isinstance(task, PageTrainingTask) else {}
    if accelerator.is_main_process:
        if coverage:
            logger.info(
                "  estimated KB coverage: %.2f to %.2f, by relation",
                min(coverage.values()),
                max(coverage.values()),
            )
        with context.publish_version("reader") as pending_version:
            # cuDNN keeps an LSTM's weights in one buffer, which safetensors refuses to save.
            task.reader.cpu().save_model(pending_version.directory)
            (pending_version.directory / "tokenizer.json").write_text(
                tokenizer_json, encoding="utf-8"
            )
            pending_version.metadata = ReaderMetadata(
                held_out_heads=examples_metadata.held_out_heads,
                threshold=THRESHOLD if reads_pages else best_epoch.threshold,
                reads_pages=reads_pages,
                kb_coverage=coverage,
                warnings=_get_coverage_warnings(coverage),
                validation_auc=best_epoch.auc,
                epochs=history,
                new_head_types=examples_metadata.new_head_types,
            )
        if isinstance(task, PageTrainingTask) and accelerator.device.type == "cpu":
            directory = state_cache.get_state_directory(store, task.reader, accelerator)
            state_cache.save_states(directory, task.reader.cached_states)
    accelerator.wait_for_everyone()


def _get_coverage_warnings(coverage: dict[str, float]) -> list[str]:
    if not coverage or (median := statistics.median(coverage.values())) >= _LOW_COVERAGE:
        return []
    return [
        f"Estimated KB coverage is only {median:.2f}. If the KB has more of the corpus's facts "
        "than that, the reader is inaccurate and its confidences are too high. To measure and "
        "correct them, label the random sample in `factmill report`."
    ]


if __name__ == "__main__":
    from factmill.cli import run_job

    run_job("train_reader", "fit_verifier")
