"""Collation of windows into the pair scorer's tensors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from factmill.core.entity_types import EntityType
from factmill.core.ragged_arrays import Array, compute_offsets
from factmill.models.page_reader.windows import Window

OUTSIDE_MENTION, MENTION_START, INSIDE_MENTION = range(3)
# Counts are embedded up to this value, and larger counts share its embedding.
MAX_COUNT = 3


@dataclass
class PairBatch:
    """B windows of T tokens, including two special tokens, M mentions and P mention pairs."""

    states: Tensor
    """[B, T, H]: the frozen encoder's hidden states."""
    token_mask: Tensor
    token_sentences: Tensor
    token_tags: Tensor
    token_mentions: Tensor
    """[B, T], like the preceding fields: each token's mention index. It is 0 outside mentions."""
    starts: Tensor
    ends: Tensor
    clusters: Tensor
    mention_mask: Tensor
    mention_types: Tensor
    mention_features: Tensor
    """[B, M], like the preceding fields: the size of the cluster and its order of appearance."""
    type_weights: Tensor
    """[B, M, K]: the weight of each KB type's embedding."""
    pair_windows: Tensor
    pair_heads: Tensor
    pair_tails: Tensor
    pair_features: Tensor
    """[P], like the preceding fields: the numbers and types of the mentions between the two."""
    pair_groups: Tensor
    """[P]: the index of the cluster pair in the windows' concatenated [E, E] grids."""
    type_violations: Tensor
    """[G, R]: one row for each cell of those grids."""
    pair_counts: Tensor
    """[B]"""


def collate_windows(windows: Sequence[Window], states: Sequence[Tensor]) -> PairBatch:
    """Return the batch of `windows`, whose encoder outputs are `states`."""
    inputs = [_build_padded_inputs(window) for window in windows]
    padding = {"starts": 1, "ends": 2}
    padded = {
        name: pad_sequence(
            [torch.from_numpy(arrays[name]) for arrays in inputs], True, padding.get(name, 0)
        )
        for name in inputs[0]
    }
    pairs = [_list_mention_pairs(window) for window in windows]
    pair_counts = torch.tensor([columns.shape[1] for columns in pairs])
    pair_windows = torch.repeat_interleave(pair_counts)
    heads, tails, features, groups = torch.from_numpy(np.concatenate(pairs, axis=1))
    grid_offsets = compute_offsets(np.array([window.pair_mask.size for window in windows]))
    violations = [window.type_violations.reshape(window.pair_mask.size, -1) for window in windows]
    return PairBatch(
        states=pad_sequence(list(states), batch_first=True),
        pair_windows=pair_windows,
        pair_heads=heads,
        pair_tails=tails,
        pair_features=features,
        pair_groups=groups + torch.from_numpy(grid_offsets)[pair_windows],
        type_violations=torch.from_numpy(np.concatenate(violations)),
        pair_counts=pair_counts,
        **padded,
    )


def _get_mention_types(window: Window) -> Array:
    # The reader could otherwise tell from this type that the KB has the entity.
    is_kb_type = window.mention_types == EntityType.OTHER
    return np.where(is_kb_type, EntityType.UNKNOWN, window.mention_types)


def _build_padded_inputs(window: Window) -> dict[str, Array]:
    """Return the fields of `PairBatch` that have an element for each token or mention."""
    token_count, clusters = len(window.token_ids) + 2, window.clusters
    starts, ends = window.starts + 1, window.ends + 1
    tags, token_mentions = np.zeros((2, token_count), dtype=np.int64)
    for index, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        token_mentions[start:end], tags[start:end] = index, INSIDE_MENTION
    tags[starts] = MENTION_START
    sentences = np.searchsorted(window.sentence_starts[1:] + 1, np.arange(token_count), "right")
    repeat_counts = np.minimum(np.bincount(clusters)[clusters] - 1, MAX_COUNT)
    return {
        "token_mask": np.ones(token_count, dtype=bool),
        "token_sentences": sentences,
        "token_tags": tags,
        "token_mentions": token_mentions,
        "starts": starts,
        "ends": ends,
        "clusters": clusters,
        "mention_mask": np.ones(len(clusters), dtype=bool),
        "mention_types": _get_mention_types(window),
        "mention_features": repeat_counts * (MAX_COUNT + 1) + np.minimum(clusters, MAX_COUNT),
        "type_weights": (window.links @ window.type_encodings[2])[clusters].astype(np.float32),
    }


def _list_mention_pairs(window: Window) -> Array:
    """Return [4, P]: each pair's head and tail mentions, its feature and its cluster pair.

    Two clusters are paired in each sentence that has both, and at their nearest mentions.
    """
    clusters, types = window.clusters, _get_mention_types(window)
    heads, tails = np.nonzero(window.encoded_pairs[clusters[:, None], clusters])
    groups = clusters[heads] * len(window.links) + clusters[tails]
    distances = np.abs(window.starts[heads] - window.starts[tails])
    min_distances = np.full(window.pair_mask.size, len(window.token_ids))
    np.minimum.at(min_distances, groups, distances)
    is_kept = (window.mention_sentences[heads] == window.mention_sentences[tails]) | (
        distances == min_distances[groups]
    )
    heads, tails, groups = heads[is_kept], tails[is_kept], groups[is_kept]
    type_totals = np.cumsum(np.eye(len(EntityType), dtype=np.int64)[types], axis=0)
    between = type_totals[np.maximum(heads, tails) - 1] - type_totals[np.minimum(heads, tails)]
    rows = np.arange(len(heads))
    counts = between.sum(axis=1), between[rows, types[heads]], between[rows, types[tails]]
    features = np.ravel_multi_index(counts, (MAX_COUNT + 1,) * 3, mode="clip")
    return np.stack([heads, tails, features, groups])
