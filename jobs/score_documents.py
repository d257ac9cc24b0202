"""Score `documents` with the `reader`, and write `scores`. Runs under Accelerate, without Spark."""

import itertools

from factmill.context.head_filter import load_head_filter
from factmill.context.stage_context import StageContext
from factmill.core.console import show_progress
from factmill.core.metadata import DocumentsMetadata, ReaderMetadata
from factmill.core.prefetching import prefetch_items
from factmill.models.device_transfer import map_with_prefetch
from factmill.models.hardware import start_accelerator
from factmill.models.page_reader import state_cache
from factmill.models.page_reader.model import PageReader
from factmill.models.reader.encoder_inputs import get_max_prompt_length
from factmill.models.reader.pending_documents import PendingDocuments, WorkUnit
from factmill.models.reader.scoring import ScoredBatch, load_scoring_reader, score_tables
from factmill.resources.tokenizer import check_max_tokens, check_tokenizer

import pyarrow as pa

# The size of a work unit. A killed process loses one unit, which takes well under a minute.
_CPU_UNIT_TOKENS, _GPU_UNIT_TOKENS = 200_000, 10_000_000


def score_documents(context: StageContext) -> None:
    store, settings, accelerator = (
        context.store,
        context.settings,
        start_accelerator(context.settings),
    )
    reader_directory = store.get_version_directory("reader")
    tokenizer_definition = (reader_directory / "tokenizer.json").read_text(encoding="utf-8")
    check_tokenizer(tokenizer_definition, store.get_metadata(DocumentsMetadata).tokenizer_digest)
    reader = load_scoring_reader(reader_directory, accelerator, settings.reader)
    max_prompt_length = get_max_prompt_length(reader.vocabulary)
    check_max_tokens(
        reader.encoder.config.to_dict(), settings.documents.max_tokens, max_prompt_length
    )

    if isinstance(reader, PageReader):
        directory = state_cache.get_state_directory(store, reader, accelerator)
        reader.cached_states = state_cache.load_states(directory, reader.encoder.config.hidden_size)

    held_out_heads = [] if settings.model else store.get_metadata(ReaderMetadata).held_out_heads
    min_score = settings.get_min_score("docds", reads_pages=bool(reader.vocabulary.page))
    pending_documents = PendingDocuments(
        context, reader.vocabulary, load_head_filter(context, *held_out_heads)
    )
    device = accelerator.device
    unit_tokens = _CPU_UNIT_TOKENS if device.type == "cpu" else _GPU_UNIT_TOKENS
    # Each unit is assigned to one process, so no document is duplicated to pad a batch.
    all_units = list(pending_documents.split_units(unit_tokens))
    process_units = all_units[accelerator.process_index :: accelerator.num_processes]
    unscored = pending_documents.read_unscored_documents(process_units)
    if device.type != "cpu":
        unscored = prefetch_items(unscored)
    scored = (
        (work_unit, rows, list(score_tables(reader, accelerator, [rows], min_score)))
        for work_unit, rows in unscored
    )

    def save_scores(result: tuple[WorkUnit, pa.Table, list[ScoredBatch]]) -> int:
        unit, documents, batches = result
        if batches:
            scores = pa.concat_tables(batch.scores for batch in batches)
            drop_counts = {
                "scores below min_confidence": sum(batch.dropped_count for batch in batches),
                "candidates whose type matches no tail of the relation": sum(
                    batch.masked_count for batch in batches
                ),
            }
            pending_documents.save_unit(documents, scores, drop_counts)
        return unit.token_count

    total_tokens = sum(unit.token_count for unit in process_units)
    with show_progress("scoring", accelerator.is_main_process) as report_progress:
        for completed_tokens in itertools.accumulate(
            map_with_prefetch(save_scores, scored, device)
        ):
            report_progress(completed_tokens / total_tokens)
    accelerator.wait_for_everyone()
    if accelerator.is_main_process:
        with context.publish_version("scores") as pending:
            pending_documents.write_scores(pending)
    accelerator.wait_for_everyone()


if __name__ == "__main__":
    from factmill.cli import run_job

    # These stages produce the scores that `merge_facts` reads.
    run_job("score_documents", "verify_facts")
