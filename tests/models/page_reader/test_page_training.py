import math

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import transformers
from accelerate import Accelerator
from page_windows import make_sentences, make_vocabulary, pack_windows
from upath import UPath

from factmill.core import schemas
from factmill.core.metadata import ExamplesMetadata
from factmill.models.page_reader import training_task
from factmill.models.page_reader.model import PageReader
from factmill.models.page_reader.pair_labels import PairLabels
from factmill.models.page_reader.teacher import select_pseudo_labels
from factmill.models.reader.shards import list_shards

IN, HAS = 0, 1


def test_pseudo_label_beats_its_competitors_and_the_minimum():
    logits = np.full((4, 4, 2), -9.0)
    logits[0, 1, 0] = 5
    # The same head, the same tail, the same pair, the reverse, and too low a logit.
    logits[0, 2, 0] = logits[2, 1, 0] = logits[0, 1, 1] = logits[1, 0, 0] = 4
    logits[3, 2, 1] = 1
    assert np.argwhere(select_pseudo_labels(logits)).tolist() == [[0, 1, 0]]


def test_targets_distinguish_covered_uncovered_held_out_and_reviewed_pairs(
    tmp_path, isolated_accelerator_state
):
    triples = [("A", "in", "B"), ("A", "in", "C"), ("C", "in", "B")]
    [row] = pack_windows(make_sentences("p", "A B C new:D"), triples)
    reviews = [("A", "in", "C", False), ("new:D", "has", "B", True)]
    examples = pa.Table.from_pylist(
        [row | {"reviews": reviews, "validation": True}], schemas.EXAMPLES
    )
    pq.write_table(examples, tmp_path / "examples.parquet")
    sizes = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8}
    encoder = transformers.BertModel(transformers.BertConfig(num_hidden_layers=1, **sizes))
    task = training_task.PageTrainingTask(
        PageReader(encoder, make_vocabulary()),
        Accelerator(cpu=True),
        list_shards([UPath(tmp_path / "examples.parquet")]),
        ExamplesMetadata(tokenizer_digest="", tail_types={}, held_out_heads=["C"]),
        PairLabels(),
    )
    targets = task.prepare_batch(examples.to_batches()[0]).targets

    def get_target(head, tail, relation):
        label, log_missing_rate, weight, is_covered = (
            values[4 * head + tail, relation].item() for values in vars(targets).values()
        )
        return label, round(1 - math.exp(log_missing_rate), 4), weight, is_covered

    covered, uncovered = training_task.INITIAL_COVERAGE, training_task.UNCOVERED_PAIR_COVERAGE
    assert get_target(0, 1, IN) == (True, covered, 1, True)
    assert get_target(0, 1, HAS) == get_target(1, 0, IN) == (False, covered, 1, True)
    assert get_target(0, 3, IN) == get_target(3, 0, IN) == (False, uncovered, 1, False)
    assert get_target(2, 1, IN)[2] == get_target(0, 0, IN)[2] == 0
    assert get_target(0, 2, IN) == (False, 1, training_task.REVIEW_WEIGHT, True)
    assert get_target(3, 1, HAS) == (True, uncovered, training_task.REVIEW_WEIGHT, True)
