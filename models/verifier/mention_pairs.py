"""The ordered pairs of mentions that share a sentence, as parallel arrays."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from factmill.core.entity_types import EntityType
from factmill.core.ragged_arrays import Array, join_sorted_keys, mark_group_starts
from factmill.core.score_mentions import Mention
from factmill.models.verifier.claims import Claim

# Mentions that are further apart than this many tokens are not paired.
MAX_DISTANCE = 40


class MentionPairs:
    """Each pair of entities in a sentence, at its nearest mentions."""

    def __init__(self, sentences: pa.Table) -> None:
        self.sentences = sentences = sentences.sort_by("id").combine_chunks()
        self.mention_sentences = pc.list_parent_indices(sentences["entities"]).to_numpy()
        encoded = pc.list_flatten(sentences["entities"]).combine_chunks().dictionary_encode()
        self.entity_ids, self.entities = (
            encoded.dictionary,
            encoded.indices.to_numpy().astype(np.int64),
        )
        self.types, self.token_starts, self.token_ends, self._starts, self._ends = (
            pc.list_flatten(sentences[name]).to_numpy()
            for name in ("mention_types", "token_starts", "token_ends", "starts", "ends")
        )
        heads, tails = join_sorted_keys(self.mention_sentences, self.mention_sentences)
        distances = np.maximum(
            self.token_starts[heads] - self.token_ends[tails],
            self.token_starts[tails] - self.token_ends[heads],
        )
        is_valid = (
            (distances >= 0) & (distances <= MAX_DISTANCE) & (self.types[heads] < EntityType.DATE)
        )
        is_valid &= self.entities[heads] != self.entities[tails]
        heads, tails, distances = heads[is_valid], tails[is_valid], distances[is_valid]
        keys, rows = (
            self._encode_pairs(self.entities[heads], self.entities[tails]),
            self.mention_sentences[heads],
        )
        order = np.lexsort((distances, keys, rows))
        nearest = order[mark_group_starts(rows[order], keys[order])]
        self.heads, self.tails, self.distances = heads[nearest], tails[nearest], distances[nearest]
        """The mention indices of each pair, and the number of tokens between them."""
        self.keys = keys[nearest]
        """Equal for the pairs that have the same head entity and the same tail entity."""

    def __len__(self) -> int:
        return len(self.heads)

    @cached_property
    def signatures(self) -> Array:
        """One integer for each combination of a head's type and a tail's type."""
        signatures: Array = self.types[self.heads] * len(EntityType) + self.types[self.tails]
        return signatures

    def mark_entity_pairs(self, pairs: Iterable[tuple[str, str]]) -> Array:
        """Return a mask of the pairs whose head and tail have the ids of one of `pairs`."""
        ids = pa.array([entity for pair in pairs for entity in pair], pa.string())
        indices = (
            pc.index_in(ids, self.entity_ids)
            .fill_null(-1)
            .to_numpy()
            .astype(np.int64)
            .reshape(-1, 2)
        )
        return np.isin(self.keys, self._encode_pairs(*indices[(indices >= 0).all(axis=1)].T))

    def get_claim(self, index: int) -> Claim:
        head, tail = self.heads[index], self.tails[index]
        row = self.mention_sentences[head]
        sentence = {name: self.sentences[name][row].as_py() for name in ("start", "text")}
        return Claim.from_mentions(
            *(
                Mention(sentence, self._starts[mention], self._ends[mention])
                for mention in (head, tail)
            )
        )

    def _encode_pairs(self, heads: Array, tails: Array) -> Array:
        keys: Array = heads * len(self.entity_ids) + tails
        return keys
