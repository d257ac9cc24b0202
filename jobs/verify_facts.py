"""Verify the plausible new facts in `scores` against their evidence, and write `verified_scores`.

This job runs under Accelerate, without Spark.
"""

import dataclasses
from collections.abc import Iterator
from contextlib import nullcontext

from factmill.context.model_revisions import hash_encoder
from factmill.context.stage_context import StageContext
from factmill.core import schemas
from factmill.core.score_mentions import SENTENCE_COLUMNS
from factmill.models.hardware import start_accelerator
from factmill.models.verifier.cached_scoring import CachedScorer
from factmill.models.verifier.loading import get_model_name, load_verifier
from factmill.models.verifier.verification import Verifier
from factmill.storage.store import Store
from factmill.storage.versions import PARTIAL_PREFIX

import pyarrow as pa
import pyarrow.compute as pc
from accelerate import Accelerator

# Each block scans `sentences` and `triples`, so it is as large as is safe for memory.
_BLOCK_ROWS, _BLOCK_CANDIDATES = 5_000_000, 200_000
# The auxiliary dataset with the entailment model's output for each pair of texts.
_ENTAILMENTS = "entailments"


def verify_facts(context: StageContext) -> None:
    accelerator = start_accelerator(context.settings)
    accelerator.wait_for_everyone()  # Every process has found this stage stale.
    if verifier := load_verifier(context, accelerator):
        _write_verified_scores(context, verifier, accelerator)
    elif accelerator.is_main_process:
        with context.publish_version("verified_scores") as pending:
            pending.write_part(schemas.VERIFIED_SCORES.empty_table())
            pending.work = "the pinned model has no verifier"
    accelerator.wait_for_everyone()


def _write_verified_scores(
    context: StageContext, verifier: Verifier, accelerator: Accelerator
) -> None:
    store = context.store
    model_name = get_model_name(context)
    model_hash = hash_encoder(model_name, store.checksum_cache) or model_name
    directory = store.get_partial_directory(
        "verified_scores", model_hash, context.settings.reader.precision
    )
    # The dataset's name identifies the model, so no other model's output is reused.
    dataset_name = f"{_ENTAILMENTS}-{directory.name.removeprefix(PARTIAL_PREFIX)}"
    stored = store.find_manifest("verified_scores")
    is_reusable = (
        stored
        and dataset_name in stored.auxiliary_parts
        and not store.find_damaged_part("verified_scores", rehash=True)
    )
    stored_paths = store.get_part_paths("verified_scores", dataset_name) if is_reusable else []
    scorer = CachedScorer(verifier.score_pairs, accelerator, directory, stored_paths)
    verifier = dataclasses.replace(verifier, score_pairs=scorer)
    is_writer = accelerator.is_main_process
    with context.publish_version("verified_scores") if is_writer else nullcontext() as pending:
        for index, scores in enumerate(_iterate_blocks(store, verifier)):
            verified = _verify_block(store, verifier, scores)
            if pending:
                pending.write_part(verified, part_index=index)
                pending.write_part(scorer.last_results, dataset_name, index)
                pending.work = f"read {scorer.scored_count:,} of {scorer.pair_count:,} text pairs"


def _iterate_blocks(store: Store, verifier: Verifier) -> Iterator[pa.Table]:
    """Yield the rows of `scores` in at least one block."""
    block, row_count, candidate_count = [schemas.SCORES.empty_table()], 0, 0
    for batch in store.iterate_batches("scores"):
        if row_count >= _BLOCK_ROWS or candidate_count >= _BLOCK_CANDIDATES:
            yield pa.concat_tables(block)
            block, row_count, candidate_count = [], 0, 0
        block.append(rows := pa.table(batch))
        row_count += len(rows)
        candidate_count += verifier.mark_candidates(rows).sum()
    yield pa.concat_tables(block)


def _verify_block(store: Store, verifier: Verifier, scores: pa.Table) -> pa.Table:
    candidates = scores.filter(verifier.mark_candidates(scores))
    sentence_ids = pa.chunked_array(
        [*candidates["sentence"].chunks, *candidates["head_sentence"].chunks], pa.int64()
    )
    sentences = store.open_dataset("sentences").to_table(
        SENTENCE_COLUMNS, pc.field("id").isin(sentence_ids.unique())
    )
    has_arguments = pc.field("head").isin(candidates["head"].unique()) & pc.field("tail").isin(
        candidates["tail"].unique()
    )
    triples = store.open_dataset("triples").to_table(filter=has_arguments)
    return verifier.verify_scores(
        scores,
        {row["id"]: row for row in sentences.to_pylist()},
        set(zip(*triples.to_pydict().values(), strict=True)),
    )


if __name__ == "__main__":
    from factmill.cli import run_job

    run_job("verify_facts")
