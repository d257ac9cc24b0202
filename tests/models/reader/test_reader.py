"""The reader's batching, forward pass, decoding and int8 scoring, without Spark."""

import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers

from factmill.conf.docds_settings import Loss
from factmill.conf.docds_settings import Reader as ReaderSettings
from factmill.conf.loading import load_settings
from factmill.conf.paths import resolve_path
from factmill.core import schemas
from factmill.core.prefetching import prefetch_items
from factmill.models.device_transfer import map_parallel, map_with_prefetch, move_tensors
from factmill.models.hardware import should_use_int8
from factmill.models.reader import attention
from factmill.models.reader.batches import (
    CANDIDATE_INDICATOR,
    HEAD_INDICATOR,
    NO_INDICATOR,
    collate_batch,
    pad_batch,
)
from factmill.models.reader.decoding import (
    compute_confidences,
    compute_links,
    count_masked_facts,
    decode_facts,
)
from factmill.models.reader.encoder_inputs import iterate_batches
from factmill.models.reader.int8 import Int8Layers
from factmill.models.reader.loss import compute_batch_loss
from factmill.models.reader.model import MASKED_SCORE, Reader
from factmill.models.reader.question_templates import get_question_template
from factmill.models.reader.scoring import score_tables
from factmill.models.reader.spans import Spans
from factmill.models.reader.vocabulary import SpecialTokens, Vocabulary

BERT_SPECIAL_TOKENS = SpecialTokens(101, [102], 102, 0, 1)
QUESTION_TOKENS = [([7, 8], [9]), ([], [6])]


def make_vocabulary(tail_types=(), tail_counts=None, **fields):
    constraints = {"r": list(tail_types), "s": []}
    return Vocabulary(BERT_SPECIAL_TOKENS, constraints, tail_counts or {}, **fields)


def make_document(spans, candidates, **columns):
    """Return a document of two 4-token sentences from two pages.

    Each of `spans` is (token position, candidate index, link probability).
    """
    positions, candidate_indices, link_probabilities = zip(*spans, strict=True)
    return {
        "version": 1,
        "head": "h",
        "n_tokens": 8,
        "token_ids": np.arange(1000, 1008, dtype="<i4").tobytes(),
        "sentences": [{"id": 10 + i, "page_key": i, "token_start": 4 * i} for i in (0, 1)],
        "questions": ["r"],
        "head_types": [],
        "candidates": candidates,
        "candidate_types": [],
        "span_candidates": candidate_indices,
        "span_starts": positions,
        "span_ends": [position + 1 for position in positions],
        "span_shares": link_probabilities,
        "answers": [],
    } | columns


def make_inputs(documents, vocabulary):
    table = pa.Table.from_pylist(documents, schemas.DOCUMENTS)
    [inputs] = iterate_batches(table, vocabulary, 10_000)
    return inputs


def make_batch(documents, vocabulary):
    return collate_batch(make_inputs(documents, vocabulary), vocabulary)


def decode_document(document, odds, vocabulary=None, min_score=0.0):
    """Decode `document`, given the odds of each tail span against NA."""
    vocabulary = vocabulary or make_vocabulary()
    inputs = make_inputs([document], vocabulary)
    batch, spans = collate_batch(inputs, vocabulary), Spans(inputs)
    scores = torch.tensor([1.0, *odds]).log().expand(1, 2, -1)
    links = compute_links(inputs, spans, batch, vocabulary)
    confidences = compute_confidences(scores, batch, links)
    table, dropped_count = decode_facts(inputs, spans, vocabulary.relations, confidences, min_score)
    columns = "relation", "tail", "sentence", "token_start", "confidence", "page_confidence"
    return [tuple(row[column] for column in columns) for row in table.to_pylist()], dropped_count


def make_tiny_reader(vocabulary):
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=1100,
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        initializer_range=0.5,
    )
    return Reader(transformers.BertModel(config, add_pooling_layer=False), vocabulary).eval()


SPANS = [(0, -1, 1), (1, 0, 1), (2, 0, 1), (3, 1, 1), (4, -1, 1), (6, 0, 1)]
ANSWERED_DOCUMENT = make_document(SPANS, ["a", "b"], answers=[{"relation": "r", "tail": "b"}])


def test_collate_batch_encodes_spans_and_answers():
    batch = make_batch([ANSWERED_DOCUMENT], make_vocabulary())
    assert batch.token_ids.tolist() == [[101, *range(1000, 1008), 102]]
    first_sentence = [HEAD_INDICATOR, *[CANDIDATE_INDICATOR] * 3]
    second_sentence = [HEAD_INDICATOR, NO_INDICATOR, CANDIDATE_INDICATOR, NO_INDICATOR]
    expected_indicators = [NO_INDICATOR, *first_sentence, *second_sentence, NO_INDICATOR]
    assert batch.indicators.tolist() == [expected_indicators]
    # The fourth token is adjacent to the second sentence's head, but is measured from the first's.
    distance_buckets = batch.distance_buckets[0, 1:-1]
    assert (distance_buckets - distance_buckets[0]).tolist() == [0, 1, 2, 3] * 2
    assert batch.span_starts.tolist() == batch.span_ends.tolist() == [[0, 2, 3, 4, 7]]
    assert batch.span_heads.tolist() == [[0, 1, 1, 1, 5]]
    assert batch.answers.tolist() == [[[False, False, True], [True, False, False]]]
    assert batch.question_mask.tolist() == [[True, False]]


def test_per_question_mode_prepends_each_question_to_the_document():
    vocabulary = make_vocabulary(patterns=QUESTION_TOKENS, enriched=False)
    batch = make_batch([ANSWERED_DOCUMENT | {"questions": ["s", "r"]}], vocabulary)
    document_tokens = [*range(1000, 1008), 102]
    assert batch.token_ids.tolist() == [
        [101, 7, 8, 1000, 9, 102, *document_tokens],
        [101, 1000, 6, 102, *document_tokens, 0, 0],
    ]
    assert batch.segment_ids[0].tolist() == [0] * 6 + [1] * 9
    assert batch.indicators[0].nonzero().flatten().tolist() == [7, 8, 9, 12]
    assert batch.span_starts.tolist() == [[0, 7, 8, 9, 12], [0, 5, 6, 7, 10]]
    assert batch.relations.tolist() == [[0], [1]]
    assert batch.answers.tolist() == [[[False, False, True]], [[True, False, False]]]


def test_question_template_comes_from_the_config_or_the_relation_name():
    settings = load_settings(None, ["reader.questions={Makes: 'What does [entity] make?'}"])
    assert get_question_template("makes", settings) == ("What does ", " make?")
    for relation in ("/people/person/place_of_birth", "http://x.org/o#placeOfBirth"):
        assert get_question_template(relation, settings) == ("What is the place of birth of ", "?")


def test_confidence_is_equation_5_over_the_document_and_over_each_page():
    document = make_document(SPANS, ["a", "b"])
    rows, dropped_count = decode_document(document, [1, 3, 0.25, 5], min_score=0.3)
    assert rows == [
        ("r", "a", 10, 2, pytest.approx(9 / 10), pytest.approx(4 / 5)),
        ("r", "a", 11, 2, pytest.approx(9 / 10), pytest.approx(5 / 6)),
    ]
    assert dropped_count == 1


def test_tail_counts_disambiguate_a_span_without_penalizing_unseen_tails():
    spans = [(0, -1, 1), (1, 0, 0.5), (1, 1, 0.5), (3, 2, 1)]
    document = make_document(spans, ["frequent", "rare", "unseen"])
    vocabulary = make_vocabulary(tail_counts={"frequent": {"r": 20}})
    rows, _ = decode_document(document, [99, 99, 99], vocabulary)
    frequent_confidence, rare_confidence, unseen_confidence = (row[-1] for row in rows)
    assert frequent_confidence > 0.98 > 0.01 > rare_confidence
    assert unseen_confidence == pytest.approx(0.99)


def test_candidates_that_a_type_constraint_excludes_are_counted():
    vocabulary = make_vocabulary(["town"])
    documents = [
        make_document(SPANS, ["a", "b"], candidate_types=types, questions=questions)
        for types, questions in (([["film"], ["town"]], ["r", "s"]), ([["film"], ["film"]], ["s"]))
    ]
    inputs = make_inputs(documents, vocabulary)
    assert count_masked_facts(Spans(inputs), collate_batch(inputs, vocabulary)) == 1


def test_types_disambiguate_a_span_and_head_link_probability_scales_confidence():
    spans = [(0, -1, 0.5), (1, 0, 0.5), (1, 1, 0.5)]
    document = make_document(spans, ["man", "land"], candidate_types=[["person"], ["location"]])
    rows, _ = decode_document(document, [9, 9], make_vocabulary(["location"]))
    assert rows == [("r", "land", 10, 1, pytest.approx(0.45), pytest.approx(0.45))]


def test_iterate_batches_respects_limits_and_yields_every_document():
    documents = pa.table({"n_tokens": [5, 200, 17, 90, 90, 3, 44, 300, 12]})

    def get_token_counts(**limits):
        batches = iterate_batches(documents, make_vocabulary(), max_tokens=250, **limits)
        return [batch["n_tokens"].to_pylist() for batch in batches]

    assert get_token_counts() == [[300], [200], [90, 90], [44, 17, 12, 5, 3]]
    assert get_token_counts(allow_padding=False)[2:5] == [[90, 90], [44], [17]]
    assert get_token_counts(max_rows=3)[3:] == [[44, 17, 12], [5, 3]]


@pytest.mark.parametrize("scores_per_block", [1, 10**6])
def test_scores_are_invariant_to_padding_serialization_and_attention_implementation(
    tmp_path, monkeypatch, scores_per_block
):
    monkeypatch.setattr(attention, "_SCORES_PER_BLOCK", scores_per_block)
    reader = make_tiny_reader(make_vocabulary())
    short_document = make_document(SPANS[:2], ["a"])
    long_document = make_document(SPANS, ["a", "b"], n_tokens=20, token_ids=bytes(80))
    expected_scores = reader(make_batch([short_document], reader.vocabulary))
    padded_batch = make_batch([short_document, long_document], reader.vocabulary)
    reader.save_model(resolve_path(tmp_path))
    for device in ("cpu", "cuda"):  # The GPU attention implementation also runs on a CPU.
        loaded_reader = Reader.load_model(resolve_path(tmp_path)).eval()
        attention.configure_attention(loaded_reader.encoder, torch.device(device))
        scores = loaded_reader(padded_batch)
        torch.testing.assert_close(scores[1:, :, :2], expected_scores)
        assert (scores[1, :, 2:] == MASKED_SCORE).all()


@pytest.mark.parametrize(("max_length", "expected_length"), [(508, 16), (13, 13), (4, 10)])
def test_pad_batch_preserves_gradients(max_length, expected_length):
    reader = make_tiny_reader(make_vocabulary(types=["x"], enriched=True))
    typed_document = make_document(SPANS[:2], ["a"], head_types=["x"])
    batch = make_batch([ANSWERED_DOCUMENT, typed_document], reader.vocabulary)
    padded_batch = pad_batch(batch, max_length)
    assert padded_batch.token_ids.shape == (2, expected_length)
    assert padded_batch.span_starts.shape == (2, 8)
    parameters = [parameter for parameter in reader.parameters() if parameter.requires_grad]

    def compute_gradients(batch):
        return torch.autograd.grad(compute_batch_loss(reader(batch), batch, Loss()), parameters)

    torch.testing.assert_close(
        compute_gradients(batch), compute_gradients(padded_batch), atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("patterns", [[], QUESTION_TOKENS])
def test_document_scores_are_independent_of_batching(patterns):
    reader = make_tiny_reader(make_vocabulary(patterns=patterns, types=["x"]))
    accelerator = SimpleNamespace(device=torch.device("cpu"), autocast=nullcontext)
    ambiguous_spans = [(0, -1, 1), (1, 0, 0.5), (1, 1, 0.5), (5, 1, 1), (7, -1, 0.5)]
    documents = [
        make_document(SPANS, ["a", "b"], questions=["r", "s"], candidate_types=[["x"], []]),
        make_document(
            ambiguous_spans, ["b", "c"], version=2, questions=["s"], candidate_types=[[], ["x"]]
        ),
    ]

    def score_groups(*groups):
        tables = [pa.Table.from_pylist(group, schemas.DOCUMENTS) for group in groups]
        scores = pa.concat_tables(
            result.scores for result in score_tables(reader, accelerator, tables, 0)
        )
        keys = "document", "relation", "tail", "sentence", "token_start"
        return {tuple(map(row.get, keys)): row["page_confidence"] for row in scores.to_pylist()}

    batched_scores = score_groups(documents)
    assert len(batched_scores) == 9
    assert batched_scores == pytest.approx(score_groups(documents[:1], documents[1:]), rel=1e-3)


def test_training_and_scoring_never_synchronize_with_the_device():
    """Meta tensors have no data, so an operation that would synchronize with a GPU raises."""
    device, vocabulary = torch.device("meta"), make_vocabulary(types=["x"])
    reader = make_tiny_reader(vocabulary).move_to_device(device).train()
    short_document = make_document(SPANS[:2], ["a"], n_tokens=6, token_ids=bytes(24))
    inputs = make_inputs([ANSWERED_DOCUMENT, short_document], vocabulary)
    host_batch = collate_batch(inputs, vocabulary)
    links = move_tensors(compute_links(inputs, Spans(inputs), host_batch, vocabulary), device)
    batch = move_tensors(host_batch, device)
    compute_batch_loss(reader(batch), batch, Loss()).backward()
    assert reader.span.weight.grad.is_meta
    assert compute_confidences(reader(batch), batch, links).best_span_mask.shape == (2, 2, 5)


def test_prefetching_preserves_order():
    results = map_with_prefetch(lambda number: -number, range(20), torch.device("cuda"))
    assert list(results) == [-number for number in range(20)]


def test_read_ahead_yields_every_item_before_raising_the_iterators_error():
    assert list(prefetch_items(iter([0, None, [], 3]))) == [0, None, [], 3]
    items = prefetch_items(1 / divisor for divisor in (2, 1, 0, 4))
    assert [next(items), next(items)] == [0.5, 1]
    with pytest.raises(ZeroDivisionError):
        next(items)


@pytest.mark.parametrize("thread_count", [1, 3, 20])
def test_map_parallel_preserves_order_and_divides_the_threads(thread_count):
    original_thread_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        results = list(map_parallel(lambda item: (item, torch.get_num_threads()), range(40)))
        assert results == [(item, 3 if thread_count == 20 else 1) for item in range(40)]
        assert torch.get_num_threads() == thread_count
    finally:
        torch.set_num_threads(original_thread_count)


requires_int8 = pytest.mark.skipif(
    not should_use_int8(
        ReaderSettings(), torch.device("cpu"), transformers.BertConfig(hidden_size=16)
    ),
    reason="int8 scoring requires a CPU with AVX2 and without AMX",
)


@requires_int8
@torch.no_grad()
def test_int8_layers_approximate_float32_and_are_independent_of_batching():
    torch.manual_seed(0)
    sizes = {"hidden_size": 48, "intermediate_size": 96, "num_hidden_layers": 2}
    bert = transformers.BertModel(transformers.BertConfig(**sizes, initializer_range=0.1)).eval()
    for name, parameter in bert.named_parameters():
        if parameter.ndim == 1:
            parameter += 0.3 * torch.randn_like(parameter)
        if "LayerNorm.weight" in name:
            parameter[:2] = torch.tensor([0, 5])
    embeddings = bert.embeddings(torch.randint(1000, (2, 9)))
    positions = torch.tensor([[0, 8, 3, 5], [0, 2, 2, 0]])
    indices = torch.arange(2)[:, None], positions
    layers = Int8Layers(bert)

    batched_states = layers(embeddings, positions)
    expected_states = bert.encoder(embeddings).last_hidden_state[indices]
    relative_error = (batched_states[indices] - expected_states).norm() / expected_states.norm()
    assert 0 < relative_error < 0.02
    unbatched_states = layers(embeddings[1:], positions[1:])
    torch.testing.assert_close(unbatched_states[0, [0, 2]], batched_states[1, [0, 2]])


@requires_int8
@pytest.mark.parametrize("patterns", [[], QUESTION_TOKENS])
def test_int8_reader_scores_approximate_float32(patterns):
    reader = make_tiny_reader(make_vocabulary(patterns=patterns))
    batch = make_batch([ANSWERED_DOCUMENT], reader.vocabulary)
    with torch.no_grad():
        expected_scores = reader(batch)
        reader.quantize_to_int8()
        torch.testing.assert_close(reader(batch), expected_scores, atol=0.1, rtol=0)


def test_onnx_runtime_is_imported_with_telemetry_disabled():
    script = """
import os, sys
sys.addaudithook(
    lambda event, args: event == "import"
    and args[0] == "onnxruntime"
    and print(os.environ["ORT_DISABLE_TELEMETRY"])
)
import factmill.models.reader.int8
"""
    assert subprocess.check_output([sys.executable, "-c", script], env={}).split() == [b"1"]
