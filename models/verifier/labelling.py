"""Labelling of training examples with the entailment model, for relations with few triples."""

import statistics
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from tokenizers import Tokenizer

from factmill.conf.settings import TEMPLATE_SLOT
from factmill.core.entity_types import EntityType
from factmill.core.ragged_arrays import Array
from factmill.core.relation_names import split_relation_name
from factmill.evaluation.fact_selection import Row
from factmill.models.reader.encoders import load_encoder
from factmill.models.verifier.entailment import PairScorer
from factmill.models.verifier.mention_pairs import MentionPairs
from factmill.models.verifier.pair_features import PairFeatures
from factmill.models.verifier.pair_search import ROUND_SIZE, search_pairs
from factmill.models.verifier.template_selection import STATED_LOG_ODDS
from factmill.resources.stop_words import load_stop_words
from factmill.resources.tokenizer import load_tokenizer, read_tokenizer_definition

_MAX_NEGATIVE_LOG_ODDS = -1.0
# The kinds of tail are names, dates and numbers. A template such as "{head} was born in {tail}"
# fits several, so one of these words in the relation's name selects a kind.
_KINDS = _NAME, _DATE, _NUMBER = range(3)
_KINDS_BY_WORD = (
    dict.fromkeys(["place", "birthplace", "location", "city", "country", "where"], _NAME)
    | dict.fromkeys(["date", "birthdate", "year", "day", "time", "when"], _DATE)
    | dict.fromkeys(["number", "count", "amount"], _NUMBER)
)
# Otherwise the kind is the one whose best pairs, this many, are entailed most strongly.
_RATED_PAIR_COUNT = 5


class PairLabeller:
    def __init__(
        self, pairs: MentionPairs, encoder: str, score_pairs: PairScorer, max_pairs: int
    ) -> None:
        self._pairs, self._encoder = pairs, encoder
        self._score_pairs, self._max_pairs = score_pairs, max_pairs

    def label_pairs(
        self, relation: str, template: str, is_triple: Array, generator: np.random.Generator
    ) -> list[Row]:
        """Return rows of `pair_labels`, or none if no pair entails `template`."""
        pairs = self._pairs
        tail_kinds = np.maximum(pairs.types[pairs.tails] - EntityType.DATE + 1, _NAME)
        relevance = self._features.compute_relevance(self._compute_token_similarities(template))

        def score_indices(indices: Array) -> Array:
            return self._score_pairs([pairs.get_claim(i).build_pair(template) for i in indices])

        def search_kind(kind: int, max_pairs: int) -> tuple[Array, Array]:
            return search_pairs(
                pairs,
                self._matrix,
                relevance,
                tail_kinds == kind,
                is_triple,
                score_indices,
                max_pairs,
                generator,
            )

        def rate_kind(kind: int) -> float:
            _, scores = search_kind(kind, 2 * ROUND_SIZE if kind == _NAME else ROUND_SIZE)
            return float(np.sort(np.maximum(scores, 0))[-_RATED_PAIR_COUNT:].sum())

        words = split_relation_name(relation)
        known_kinds = [*tail_kinds[is_triple]] or [
            _KINDS_BY_WORD[w] for w in words if w in _KINDS_BY_WORD
        ]
        kind = statistics.mode(known_kinds) if known_kinds else max(_KINDS, key=rate_kind)
        indices, scores = search_kind(kind, self._max_pairs)
        if not (is_positive := scores >= STATED_LOG_ODDS).any():
            return []
        is_certain = is_positive | (scores <= _MAX_NEGATIVE_LOG_ODDS)
        return list(self._build_rows(relation, indices[is_certain], is_positive[is_certain]))

    def _build_rows(self, relation: str, indices: Array, labels: Array) -> Iterator[Row]:
        pairs = self._pairs
        for head, tail, label in zip(
            pairs.heads[indices], pairs.tails[indices], labels.tolist(), strict=True
        ):
            yield {
                "sentence": pairs.sentences["id"][pairs.mention_sentences[head]].as_py(),
                "head": pairs.entity_ids[pairs.entities[head]].as_py(),
                "relation": relation,
                "tail": pairs.entity_ids[pairs.entities[tail]].as_py(),
                "right": label,
            }

    def _compute_token_similarities(self, template: str) -> Array:
        """Return each token's highest cosine similarity to a content word of `template`."""
        words = TEMPLATE_SLOT.sub(" ", template).replace("'s", " ").replace(".", " ").split()
        stop_words = load_stop_words("en")
        content = [word for word in words if word.lower() not in stop_words] or words
        token_ids = self._tokenizer.encode(" " + " ".join(content), add_special_tokens=False).ids
        similarities: Array = (self._embeddings @ self._embeddings[token_ids].T).max(
            axis=1, initial=0
        )
        return similarities

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return load_tokenizer(read_tokenizer_definition(self._encoder))

    @cached_property
    def _embeddings(self) -> Array:
        """The reader's token embeddings, centered and normalized."""
        weights = load_encoder(self._encoder, dropout=0).get_input_embeddings().weight.detach()
        return torch.nn.functional.normalize(weights - weights.mean(dim=0)).numpy()

    @cached_property
    def _features(self) -> PairFeatures:
        return PairFeatures(self._pairs)

    @cached_property
    def _matrix(self) -> sparse.csr_array:
        return self._features.build_matrix()
