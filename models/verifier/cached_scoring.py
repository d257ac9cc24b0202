"""Entailment scores that are computed once, by any process of this job or of an earlier one."""

import hashlib
import itertools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from accelerate import Accelerator
from accelerate.utils import gather_object
from upath import UPath

from factmill.core.console import show_progress
from factmill.core.ragged_arrays import Array
from factmill.models.reader.shards import list_shards
from factmill.models.verifier.entailment import PairScorer, TextPair
from factmill.storage import work_units

# A killed process loses one unit, which takes well under a minute.
_CPU_UNIT_PAIRS, _GPU_UNIT_PAIRS = 1000, 50_000


class CachedScorer:
    """A `PairScorer` that every process must call with the same pairs."""

    def __init__(
        self,
        score_pairs: PairScorer,
        accelerator: Accelerator,
        unit_directory: UPath,
        stored_paths: Sequence[UPath],
    ) -> None:
        self._score_pairs, self._accelerator, self._directory = (
            score_pairs,
            accelerator,
            unit_directory,
        )
        self._shards = list_shards([*stored_paths, *work_units.list_units(unit_directory)])
        self.last_results = _build_table({})
        """The scores of the latest call, in the form that `stored_paths` have."""
        self.pair_count = self.scored_count = 0
        accelerator.wait_for_everyone()  # All processes must list the same units.

    def __call__(self, pairs: Sequence[TextPair]) -> Array:
        keys = list(map(_hash_pair, pairs))
        pairs_by_key = dict(zip(keys, pairs, strict=True))
        key_array = pa.array(pairs_by_key, pa.int64())
        scores: dict[int, float] = {}
        for shard in self._shards:
            rows = shard.read_rows().filter(pc.field("key").isin(key_array))
            scores |= dict(zip(*rows.to_pydict().values(), strict=True))
        missing = [key for key in pairs_by_key if key not in scores]
        missing.sort(key=lambda key: sum(map(len, pairs_by_key[key])))  # This fills the batches.
        for process_scores in gather_object([self._score_partition(missing, pairs_by_key)]):
            scores |= process_scores
        self.pair_count += len(pairs_by_key)
        self.scored_count += len(missing)
        self.last_results = _build_table({key: scores[key] for key in pairs_by_key})
        return np.array([scores[key] for key in keys])

    def _score_partition(
        self, keys: list[int], pairs_by_key: dict[int, TextPair]
    ) -> dict[int, float]:
        """Score this process's part of `keys`, and save each unit."""
        accelerator = self._accelerator
        scores: dict[int, float] = {}
        keys = keys[accelerator.process_index :: accelerator.num_processes]
        unit_size = _CPU_UNIT_PAIRS if accelerator.device.type == "cpu" else _GPU_UNIT_PAIRS
        with show_progress("verifying", accelerator.is_main_process) as report_progress:
            for unit in itertools.batched(keys, unit_size, strict=False):
                log_odds = self._score_pairs([pairs_by_key[key] for key in unit])
                unit_scores = dict(zip(unit, log_odds.tolist(), strict=True))
                work_units.save_unit(self._directory, _build_table(unit_scores))
                scores |= unit_scores
                report_progress(len(scores) / len(keys))
        return scores


def _hash_pair(pair: TextPair) -> int:
    return int.from_bytes(hashlib.blake2b(repr(pair).encode(), digest_size=8).digest(), signed=True)


def _build_table(scores: dict[int, float]) -> pa.Table:
    return pa.table(
        {"key": pa.array(scores, pa.int64()), "log_odds": pa.array(scores.values(), pa.float64())}
    )
