"""The trained part of the page reader: from frozen token states to a logit for each fact.

The names of the submodules are keys in `model.safetensors`. D is `WIDTH`.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, pad

from factmill.core.entity_types import EntityType
from factmill.models.page_reader.batches import (
    INSIDE_MENTION,
    MAX_COUNT,
    OUTSIDE_MENTION,
    PairBatch,
)

WIDTH = 192
DROPOUT = 0.3
# A fraction of mention types is hidden, so that entities of unknown type can have facts.
TYPE_DROPOUT = 0.1
# The token states of a fraction of entities are hidden, so that names are not memorized.
NAME_DROPOUT = 0.2
# The logit of a cell with no mention pair. It is finite, so that differences of it are not NaN.
MASKED_LOGIT = -1e4
# What a fact loses if the KB never has one of its entities' types in that role.
_TYPE_VIOLATION_PENALTY = 6.0
# A mention pair within one sentence is the evidence, unless another's logit is this much higher.
_SAME_SENTENCE_PREFERENCE = 1.0
_INITIAL_LOGIT = -5.0
# Token distances have a bucket each below 8, and two for each doubling after that.
_MAX_DISTANCE_BUCKET = 17
_DISTANCE_BUCKET_COUNT = 2 * _MAX_DISTANCE_BUCKET + 1
_ATTENTION_HEADS, _KEY_WIDTH, _COMPETITION_WIDTH = 4, 24, 64
_OTHER_SENTENCE_BIAS = -2.0


class PairScorer(nn.Module):
    def __init__(self, hidden_size: int, type_count: int, relation_count: int) -> None:
        super().__init__()
        self.tokens = _TokenEncoder(hidden_size, type_count)
        self.mention = nn.Linear(4 * WIDTH, WIDTH)
        self.mention_features = _create_embedding((MAX_COUNT + 1) ** 2)
        self.mention_norm = nn.LayerNorm(WIDTH)
        self.head, self.tail = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(WIDTH, 2 * WIDTH)
        self.between = nn.Linear(WIDTH, WIDTH, bias=False)
        self.token_distances = _create_embedding(_DISTANCE_BUCKET_COUNT)
        self.sentence_distances = _create_embedding(2 * MAX_COUNT + 1)
        self.pair_features = _create_embedding((MAX_COUNT + 1) ** 3)
        self.context = _PairAttention()
        self.interaction, self.pair_norm = nn.Linear(2 * WIDTH, WIDTH), nn.LayerNorm(WIDTH)
        self.competition = _PairCompetition()
        self.output = nn.Linear(WIDTH, relation_count)
        nn.init.constant_(self.output.bias, _INITIAL_LOGIT)

    def forward(self, batch: PairBatch) -> tuple[Tensor, Tensor]:
        """Return the [G, R] logits of the cluster pairs, and the [P, R] ones of the mention pairs.

        A cluster pair's logit is the logsumexp over its mention pairs, as in Eq. 2 and 5 of DocDS.
        """
        # Prefix sums and rankings need more than the three significant digits of bf16.
        with torch.autocast(batch.states.device.type, enabled=False):
            pair_logits = self.output(self._encode_pairs(batch))
        maximums = _compute_group_maximums(pair_logits.detach(), batch, MASKED_LOGIT)
        exponentials = (pair_logits - maximums[batch.pair_groups]).exp()
        sums = torch.zeros_like(maximums).index_add(0, batch.pair_groups, exponentials)
        logits = maximums + sums.clamp_min(1e-30).log()
        return logits - _TYPE_VIOLATION_PENALTY * batch.type_violations, pair_logits

    def _encode_pairs(self, batch: PairBatch) -> Tensor:
        """Return [P, D]."""
        tokens = self.tokens(batch)
        prefix_sums = tokens.cumsum(dim=1)
        mentions = self._encode_mentions(batch, tokens, prefix_sums)
        windows, heads, tails = batch.pair_windows, batch.pair_heads, batch.pair_tails
        head_terms, head_factors = _gather_rows(self.head(mentions), windows, heads).chunk(2, 1)
        tail_terms, tail_factors = _gather_rows(self.tail(mentions), windows, tails).chunk(2, 1)

        head_starts, tail_starts = batch.starts[windows, heads], batch.starts[windows, tails]
        gap_starts = torch.minimum(batch.ends[windows, heads], batch.ends[windows, tails])
        gap_ends = torch.maximum(head_starts, tail_starts).clamp_min(gap_starts)
        distances = gap_ends - gap_starts + 1
        projected_sums = self.between(prefix_sums)
        gap_sums = _gather_rows(projected_sums, windows, gap_ends - 1) - _gather_rows(
            projected_sums, windows, gap_starts - 1
        )
        signed_distances = torch.where(tail_starts > head_starts, distances, -distances)
        sentence_distances = _get_sentence_distances(batch).clamp(-MAX_COUNT, MAX_COUNT)
        context = self.context(batch, tokens, mentions)
        pairs = (
            head_terms
            + tail_terms
            + gap_sums / distances[:, None]
            + self.token_distances(_bucket_distances(signed_distances))
            + self.sentence_distances(sentence_distances + MAX_COUNT)
            + self.pair_features(batch.pair_features)
            + self.interaction(torch.cat([head_factors * tail_factors, context], dim=1))
        )
        encoded: Tensor = self.competition(batch, gelu(self.pair_norm(pairs)))
        return encoded

    def _encode_mentions(self, batch: PairBatch, tokens: Tensor, prefix_sums: Tensor) -> Tensor:
        """Return [B, M, D], from each mention's first, last and mean states and its cluster's."""
        rows, starts, ends = _index_windows(batch), batch.starts, batch.ends
        means = (prefix_sums[rows, ends - 1] - prefix_sums[rows, starts - 1]) / (ends - starts)[
            ..., None
        ]
        is_coreferent = (
            batch.clusters[:, :, None] == batch.clusters[:, None]
        ) & batch.mention_mask[:, None]
        cluster_means = is_coreferent.float() @ means / is_coreferent.sum(dim=2, keepdim=True)
        states = torch.cat(
            [tokens[rows, starts], tokens[rows, ends - 1], means, cluster_means], dim=2
        )
        mentions = self.mention(states) + self.mention_features(batch.mention_features)
        return _drop_features(self.mention_norm(mentions), self.training)


class _TokenEncoder(nn.Module):
    """Adds the mention boundaries and types to the frozen states, and applies a BiLSTM."""

    def __init__(self, hidden_size: int, type_count: int) -> None:
        super().__init__()
        self.projection = nn.Linear(hidden_size, WIDTH)
        self.tags = _create_embedding(INSIDE_MENTION + 1)
        self.mention_types = _create_embedding(len(EntityType))
        self.kb_types = _create_embedding(type_count) if type_count else None
        # Two one-way LSTMs handle padding without packed sequences, which are slow on a CPU.
        self.forward_lstm = nn.LSTM(WIDTH, WIDTH // 2, batch_first=True)
        self.backward_lstm = nn.LSTM(WIDTH, WIDTH // 2, batch_first=True)
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, batch: PairBatch) -> Tensor:
        """Return [B, T, D]."""
        rows, mention_types = _index_windows(batch), batch.mention_types
        is_typed = torch.ones_like(batch.mention_mask)
        if self.training:
            is_typed = (
                torch.rand(is_typed.shape, device=rows.device)[rows, batch.clusters] >= TYPE_DROPOUT
            )
            is_typed |= mention_types >= EntityType.DATE
        types = self.mention_types(mention_types.where(is_typed, EntityType.UNKNOWN))
        if self.kb_types:
            types = types + (batch.type_weights * is_typed[..., None]) @ self.kb_types.weight
        token_types = (
            types[rows, batch.token_mentions] * (batch.token_tags != OUTSIDE_MENTION)[..., None]
        )
        states = batch.states.float()
        if self.training:
            is_hidden = (
                torch.rand(is_typed.shape, device=rows.device)[rows, batch.clusters] < NAME_DROPOUT
            )
            states = (
                states
                * ~(is_hidden[rows, batch.token_mentions] & (batch.token_tags != OUTSIDE_MENTION))[
                    ..., None
                ]
            )
        tokens = (
            self.projection(_drop_features(states, self.training))
            + self.tags(batch.token_tags)
            + token_types
        )
        length = tokens.shape[1]
        positions = torch.arange(length, device=rows.device)
        reversal = (batch.token_mask.sum(dim=1, keepdim=True) - 1 - positions) % length
        backward_states = self.backward_lstm(tokens[rows, reversal])[0][rows, reversal]
        context = torch.cat([self.forward_lstm(tokens)[0], backward_states], dim=2)
        return _drop_features(self.norm(tokens + 2 * context), self.training)


class _PairAttention(nn.Module):
    """Pools the tokens that both mentions attend to, as ATLOP does (Zhou et al. 2021)."""

    def __init__(self) -> None:
        super().__init__()
        self.query = nn.Linear(WIDTH, 2 * _ATTENTION_HEADS * _KEY_WIDTH)
        self.key, self.value = (
            nn.Linear(WIDTH, _ATTENTION_HEADS * _KEY_WIDTH),
            nn.Linear(WIDTH, WIDTH),
        )
        self.position_bias = nn.Embedding(2 * _DISTANCE_BUCKET_COUNT, 2 * _ATTENTION_HEADS)

    def forward(self, batch: PairBatch, tokens: Tensor, mentions: Tensor) -> Tensor:
        """Return [P, D]."""
        roles_and_heads = 2, _ATTENTION_HEADS
        queries = (
            self.query(mentions).unflatten(2, (*roles_and_heads, _KEY_WIDTH)) * _KEY_WIDTH**-0.5
        )
        keys = self.key(tokens).unflatten(2, (_ATTENTION_HEADS, _KEY_WIDTH))
        values = self.value(tokens).unflatten(2, (_ATTENTION_HEADS, -1)).transpose(1, 2)
        positions = torch.arange(tokens.shape[1], device=tokens.device)
        starts, ends = batch.starts[..., None], batch.ends[..., None]
        offsets = torch.where(
            positions < starts, positions - starts, (positions - ends + 1).clamp_min(0)
        )
        mention_sentences = batch.token_sentences.gather(1, batch.starts)
        is_same_sentence = batch.token_sentences[:, None] == mention_sentences[..., None]
        bias = self.position_bias(
            _bucket_distances(offsets) + _DISTANCE_BUCKET_COUNT * is_same_sentence
        )
        bias = bias + _OTHER_SENTENCE_BIAS * ~is_same_sentence[..., None]
        scores = torch.einsum("bmrhd,bthd->brhmt", queries, keys)
        scores = scores + bias.unflatten(3, roles_and_heads).permute(0, 3, 4, 1, 2)
        attention = scores.masked_fill(
            ~batch.token_mask[:, None, None, None], MASKED_LOGIT
        ).softmax(dim=4)
        head_attention, tail_attention = attention.unbind(dim=1)
        # The weights of a pair are the normalized product of its mentions' attention.
        pair_counts = batch.pair_counts.tolist()
        contexts = []
        for head_rows, tail_rows, window_values, heads, tails in zip(
            head_attention,
            tail_attention,
            values,
            batch.pair_heads.split(pair_counts),
            batch.pair_tails.split(pair_counts),
            strict=True,
        ):
            weights = head_rows.index_select(1, heads) * tail_rows.index_select(1, tails)
            pooled = weights @ window_values / (weights.sum(dim=2, keepdim=True) + 1e-12)
            contexts.append(pooled.transpose(0, 1).flatten(1))
        return torch.cat(contexts)


class _PairCompetition(nn.Module):
    """Lets a pair see its reverse, and the pairs that have the same head or the same tail."""

    def __init__(self) -> None:
        super().__init__()
        self.projection = nn.Linear(WIDTH, 3 * _COMPETITION_WIDTH)
        self.update = nn.Linear(WIDTH + 4 * _COMPETITION_WIDTH, WIDTH)
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, batch: PairBatch, pairs: Tensor) -> Tensor:
        """Return the updated [P, D] `pairs`."""
        window_count, mention_count = batch.clusters.shape
        windows, heads, tails = batch.pair_windows, batch.pair_heads, batch.pair_tails
        row_scores, column_scores, messages = self.projection(pairs).chunk(3, dim=1)

        def compute_log_softmax(scores: Tensor, mentions: Tensor) -> Tensor:
            """Normalize over "no pair" and the pairs with the same cluster of `mentions`."""
            groups = windows * mention_count + batch.clusters[windows, mentions]
            totals = scores.new_ones(window_count * mention_count, _COMPETITION_WIDTH)
            scores = scores.clamp(-15, 15)
            return scores - totals.index_add(0, groups, scores.exp()).log().index_select(0, groups)

        rows, columns = (
            compute_log_softmax(row_scores, heads),
            compute_log_softmax(column_scores, tails),
        )
        grid = messages.new_zeros(window_count * mention_count**2, _COMPETITION_WIDTH)
        grid = grid.index_copy(
            0, (windows * mention_count + heads) * mention_count + tails, messages
        )
        reverse = grid.index_select(0, (windows * mention_count + tails) * mention_count + heads)
        inputs = [pairs, 2 * rows.exp(), 2 * columns.exp(), reverse, (rows + columns) / 5]
        return pairs + gelu(self.norm(self.update(torch.cat(inputs, dim=1))))


def select_evidence(pair_logits: Tensor, batch: PairBatch) -> Tensor:
    """Return [G, R, 2]: the head and tail mentions that best support each fact."""
    is_same_sentence = _get_sentence_distances(batch) == 0
    scores = pair_logits + _SAME_SENTENCE_PREFERENCE * is_same_sentence[:, None]
    is_best = scores == _compute_group_maximums(scores, batch, MASKED_LOGIT)[batch.pair_groups]
    pair_indices = torch.arange(len(scores), device=scores.device)[:, None]
    best_pairs = _compute_group_maximums(pair_indices * is_best, batch, 0)
    # The padding row lets a batch have no pairs.
    return pad(torch.stack([batch.pair_heads, batch.pair_tails], dim=1), (0, 0, 0, 1))[best_pairs]


def _compute_group_maximums(values: Tensor, batch: PairBatch, initial_value: float) -> Tensor:
    """Return the [G, R] maximums of the [P, R] `values` over each cluster pair."""
    maximums = values.new_full(batch.type_violations.shape, initial_value)
    return maximums.scatter_reduce(0, batch.pair_groups[:, None].expand_as(values), values, "amax")


def _get_sentence_distances(batch: PairBatch) -> Tensor:
    sentences = batch.token_sentences.gather(1, batch.starts)
    return (
        sentences[batch.pair_windows, batch.pair_tails]
        - sentences[batch.pair_windows, batch.pair_heads]
    )


def _bucket_distances(distances: Tensor) -> Tensor:
    lengths = distances.abs()
    buckets = torch.where(lengths < 8, lengths, (2 + 2 * lengths.clamp_min(8).log2()).long())
    return distances.sign() * buckets.clamp_max(_MAX_DISTANCE_BUCKET) + _MAX_DISTANCE_BUCKET


def _gather_rows(states: Tensor, windows: Tensor, indices: Tensor) -> Tensor:
    """Return `states[windows, indices]`, with a faster backward pass."""
    return states.flatten(0, 1).index_select(0, windows * states.shape[1] + indices)


def _index_windows(batch: PairBatch) -> Tensor:
    return torch.arange(len(batch.states), device=batch.states.device)[:, None]


def _drop_features(states: Tensor, is_training: bool) -> Tensor:
    """Apply dropout to [B, N, D] `states`, with one mask for each window."""
    mask = torch.ones_like(states[:, :1])
    return states * nn.functional.dropout(mask, DROPOUT) if is_training else states


def _create_embedding(row_count: int) -> nn.Embedding:
    return nn.Embedding.from_pretrained(0.1 * torch.randn(row_count, WIDTH), freeze=False)
