"""Convert documents to encoder inputs, and batch the inputs by token count.

An encoder input is a row of `documents` with a `prompt` column: the tokens that precede the
document. In `shared` mode the prompt is [CLS]. In `per_question` mode a document has one input for
each question, and the prompt is [CLS] question [SEP].
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from factmill.core.ragged_arrays import Array, build_list_array, get_parent_indices
from factmill.core.schemas import HEAD_SPAN, TOKEN_TYPE
from factmill.models.reader.spans import get_list_lengths
from factmill.models.reader.vocabulary import Vocabulary

# A question contains at most this many tokens of the head's first mention.
MAX_HEAD_TOKENS = 24
# The columns that `compute_workloads` reads.
WORKLOAD_COLUMNS = ["n_tokens", "questions"]
# Inputs are built and sorted by length in chunks of this size.
_INPUTS_PER_CHUNK = 30_000


def iterate_batches(
    documents: pa.Table,
    vocabulary: Vocabulary,
    max_tokens: int,
    max_rows: int | None = None,
    allow_padding: bool = True,
) -> Iterator[pa.RecordBatch]:
    """Yield batches of encoder inputs of similar length.

    A batch has at most `max_rows` inputs and `max_tokens` tokens, including padding. An input
    longer than `max_tokens` is a batch by itself.
    """
    inputs_per_document = len(vocabulary.patterns) or 1
    documents_per_chunk = max(1, _INPUTS_PER_CHUNK // inputs_per_document)
    for chunk in documents.combine_chunks().to_batches(documents_per_chunk):
        inputs = _build_inputs(chunk, vocabulary)
        lengths = get_input_lengths(inputs)
        order = np.argsort(-lengths, kind="stable")
        equal_length_ends = np.searchsorted(-lengths[order], -lengths[order], side="right")
        sorted_inputs = inputs.take(order)
        start = 0
        while start < len(order):
            max_length = int(lengths[order[start]])
            row_count = min(max(1, max_tokens // max_length), max_rows or max_tokens)
            if not allow_padding:
                row_count = min(row_count, int(equal_length_ends[start]) - start)
            yield sorted_inputs.slice(start, row_count)
            start += row_count


def get_input_lengths(inputs: pa.RecordBatch) -> Array:
    """Return the token count of each input, including the prompt and the final special token."""
    return inputs["n_tokens"].to_numpy() + get_list_lengths(inputs["prompt"]) + 1


def get_max_prompt_length(vocabulary: Vocabulary) -> int:
    """Return the maximum number of tokens that a question inserts between [CLS] and a document."""
    fixed_length = MAX_HEAD_TOKENS + len(vocabulary.template.separator)
    lengths = (len(prefix) + len(suffix) + fixed_length for prefix, suffix in vocabulary.patterns)
    return max(lengths, default=0)


def compute_workloads(documents: pa.Table | pa.RecordBatch, vocabulary: Vocabulary) -> Array:
    """Return each document's token count multiplied by its number of encoder inputs.

    `documents` may also be a batch of encoder inputs.
    """
    input_counts = (
        pc.list_value_length(documents["questions"]).to_numpy() if vocabulary.patterns else 1
    )
    return documents["n_tokens"].to_numpy().astype(np.int64) * input_counts


def compute_total_workload(documents: pa.Table | pa.RecordBatch, vocabulary: Vocabulary) -> int:
    """Return the number of document tokens in all the encoder inputs of `documents`."""
    return int(compute_workloads(documents, vocabulary).sum())


def _build_inputs(documents: pa.RecordBatch, vocabulary: Vocabulary) -> pa.RecordBatch:
    """Add the `prompt` column. In `per_question` mode, repeat a document for each question."""
    template = vocabulary.template
    if not vocabulary.patterns:
        return documents.append_column("prompt", pa.array([[template.first]] * len(documents)))
    document_indices = get_parent_indices(get_list_lengths(documents["questions"]))
    relations = documents["questions"].flatten()
    head_tokens = _extract_head_tokens(documents)
    relation_indices = vocabulary.get_relation_indices(relations).tolist()
    patterns = (vocabulary.patterns[index] for index in relation_indices)
    prompts = [
        [template.first, *prefix, *head_tokens[index], *suffix, *template.separator]
        for index, (prefix, suffix) in zip(document_indices.tolist(), patterns, strict=True)
    ]
    inputs = documents.drop_columns("questions").take(document_indices)
    inputs = inputs.append_column(
        "questions", build_list_array(np.ones_like(document_indices), relations)
    )
    return inputs.append_column("prompt", pa.array(prompts, pa.list_(pa.int64())))


def _extract_head_tokens(documents: pa.RecordBatch) -> list[list[int]]:
    """Return the token ids of each document's first head mention, up to `MAX_HEAD_TOKENS`."""
    head_tokens = []
    columns = ["token_ids", "span_candidates", "span_starts", "span_ends"]
    for row in documents.select(columns).to_pylist():
        span_index = row["span_candidates"].index(HEAD_SPAN)
        start, end = row["span_starts"][span_index], row["span_ends"][span_index]
        token_ids = np.frombuffer(row["token_ids"], TOKEN_TYPE)
        head_tokens.append(token_ids[start:end][:MAX_HEAD_TOKENS].tolist())
    return head_tokens
