"""The reader model (DocDS, section 3.3)."""

from typing import Any

import torch
from torch import Tensor, nn

from factmill.models.reader.attention import cast_attention_mask
from factmill.models.reader.base import BaseReader
from factmill.models.reader.batches import DISTANCE_BUCKET_COUNT, HEAD_INDICATOR, Batch
from factmill.models.reader.vocabulary import Vocabulary

# A finite substitute for -inf, whose differences and gradients would be NaN.
MASKED_SCORE = -1e4


class Reader(BaseReader):
    """A pretrained encoder with a span scoring layer, for documents about one head."""

    def __init__(self, encoder: Any, vocabulary: Vocabulary) -> None:
        super().__init__(encoder, vocabulary)
        word_embeddings = encoder.get_input_embeddings()
        embedding_size, hidden_size = word_embeddings.embedding_dim, encoder.config.hidden_size
        output_count = 1 if vocabulary.patterns else len(vocabulary.relations)
        self.indicators = _create_embedding(HEAD_INDICATOR + 1, embedding_size)
        # The matrix of Eq. 1. In `shared` mode it has a start and an end vector for each relation.
        self.span = nn.Linear(2 * hidden_size, output_count, bias=False)
        # Most questions have no answer, so the NA bias is initialized to a positive value.
        self.na_bias = nn.Parameter(torch.full((output_count,), 5.0))
        if vocabulary.types:
            self.types = _create_embedding(len(vocabulary.types), embedding_size)
        if vocabulary.enriched:
            # Frozen embeddings keep the words absent from training comparable with the others.
            word_embeddings.requires_grad_(False)
            self.distances = _create_embedding(DISTANCE_BUCKET_COUNT, embedding_size)
            self.pair = nn.Sequential(
                nn.Linear(4 * hidden_size, hidden_size),
                nn.GELU(),
                nn.Linear(hidden_size, output_count, bias=False),
            )

    def forward(self, batch: Batch) -> Tensor:
        """Return the score (Eq. 4) of each span for each question: [B, Q, K], in float32."""
        hidden = self._encode_tokens(batch)
        rows = torch.arange(len(hidden), device=hidden.device)[:, None]
        start_states, end_states = hidden[rows, batch.span_starts], hidden[rows, batch.span_ends]
        # bf16 has three significant digits, which is too few for ranking.
        with torch.autocast("cpu" if hidden.is_meta else hidden.device.type, enabled=False):
            scores = self.span(torch.cat([start_states, end_states], dim=2).float())
        if self.vocabulary.enriched:
            head_states = hidden[rows, batch.span_heads]
            pair_features = [start_states, end_states, head_states, head_states * start_states]
            scores = scores + self.pair(torch.cat(pair_features, dim=2))
        scores = torch.cat([scores[:, :1] + self.na_bias, scores[:, 1:]], dim=1).transpose(1, 2)
        type_mask = batch.type_mask.gather(2, batch.span_candidates[:, None].expand_as(scores))
        is_valid = type_mask & (batch.link_probabilities > 0)[:, None]
        return scores.masked_fill(~is_valid, MASKED_SCORE)

    def _encode_tokens(self, batch: Batch) -> Tensor:
        """Return the encoder's last hidden states: [B, L, H]."""
        embeddings = self.encoder.get_input_embeddings()(batch.token_ids)
        embeddings = embeddings + self.indicators(batch.indicators)
        if self.vocabulary.enriched:
            embeddings = embeddings + self.distances(batch.distance_buckets)
        if self.vocabulary.types:
            type_embeddings = batch.type_weights @ self.types.weight
            embeddings = embeddings + nn.functional.embedding(batch.token_entities, type_embeddings)
        inputs = {"inputs_embeds": embeddings}
        if getattr(self.encoder.config, "type_vocab_size", 0) > 1:
            inputs["token_type_ids"] = batch.segment_ids
        if self.int8_layers:
            positions = torch.cat([batch.span_starts, batch.span_ends, batch.span_heads], dim=1)
            return self.int8_layers(self.encoder.embeddings(**inputs), positions)
        attention_mask = cast_attention_mask(self.encoder, batch.attention_mask)
        return self.encoder(**inputs, attention_mask=attention_mask).last_hidden_state


def _create_embedding(row_count: int, embedding_size: int) -> nn.Embedding:
    """Return a trainable embedding, initialized with a standard deviation of 0.02."""
    return nn.Embedding.from_pretrained(0.02 * torch.randn(row_count, embedding_size), freeze=False)


def compute_grouped_logsumexp(values: Tensor, groups: Tensor, group_count: int) -> Tensor:
    """Return the [B, Q, group_count] logsumexp of [B, Q, K] `values` within [B, K] `groups`."""
    groups = groups[:, None].expand_as(values)
    initial_values = values.new_full((*values.shape[:2], group_count), MASKED_SCORE)
    maximums = initial_values.scatter_reduce(2, groups, values.detach(), "amax")
    exponentials = (values - maximums.gather(2, groups)).exp()
    sums = torch.zeros_like(maximums).scatter_add(2, groups, exponentials)
    return maximums + sums.clamp_min(1e-30).log()
