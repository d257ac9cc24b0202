"""The reader's metadata, which is stored with its weights as `vocabulary.json`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer

from factmill.conf.settings import Settings
from factmill.core.entity_types import satisfies_type_constraint
from factmill.core.errors import FactmillError
from factmill.core.ragged_arrays import Array
from factmill.models.page_reader.parameters import PageParameters
from factmill.models.reader.question_templates import get_question_template

# At most this many types, the most frequent in the training data, have an embedding.
MAX_TYPES = 256
# Type embeddings are disabled if a smaller fraction of candidates has a type. The reader would
# learn that untyped candidates are negatives, which would suppress every tail that the KB lacks.
MIN_TYPED_FRACTION = 0.95
# Additive smoothing of `Vocabulary.tail_counts`. It affects only ambiguous spans.
TAIL_PSEUDOCOUNT = 0.1


class SpecialTokens(msgspec.Struct):
    """The token ids of [CLS], [SEP] and [PAD], or of the encoder's equivalents."""

    first: int
    separator: list[int]
    last: int
    padding: int
    document_segment: int
    """The segment id of a document that follows a question."""

    @classmethod
    def from_tokenizer(cls, tokenizer: Tokenizer, pad_token_id: int) -> SpecialTokens:
        """Infer the special tokens from the encoding of a sentence pair."""
        encoding = tokenizer.encode("a", "a")
        special_mask, token_ids = encoding.special_tokens_mask, encoding.ids
        text_indices = [index for index, is_special in enumerate(special_mask) if not is_special]
        if not special_mask[-1]:
            raise FactmillError(
                "reader.encoder: the tokenizer appends no special token to its input; expected an "
                "encoder such as BERT, RoBERTa or T5"
            )
        inner_indices = range(text_indices[0], text_indices[-1])
        separator = [token_ids[index] for index in inner_indices if special_mask[index]]
        # NA is scored at the first token. T5 has no start token, so its end token is used.
        first_id = token_ids[0] if special_mask[0] else token_ids[-1]
        return cls(first_id, separator, token_ids[-1], pad_token_id, encoding.type_ids[-1])


class Vocabulary(msgspec.Struct, dict=True):
    """A reader's relations, types and questions. The field names are keys in `vocabulary.json`."""

    template: SpecialTokens
    tail_types: dict[str, list[str]]
    """The allowed tail types of each relation, in the order of the reader's outputs."""
    tail_counts: dict[str, dict[str, int]]
    """For each entity and relation, the number of training heads that have that entity as tail."""
    types: list[str] = []
    """The entity types that have an embedding."""
    patterns: list[tuple[list[int], list[int]]] = []
    """In `per_question` mode, the token ids before and after the head in each question."""
    enriched: bool = True
    """Whether the reader uses features beyond the paper's (`reader.features: all`)."""
    page: PageParameters | None = None
    """Set only for a page reader."""

    @cached_property
    def relations(self) -> pa.Array:
        """The relation names, in the order of the reader's outputs."""
        return pa.array(list(self.tail_types), pa.string())

    @cached_property
    def relation_to_index(self) -> dict[str, int]:
        return {relation: index for index, relation in enumerate(self.tail_types)}

    def get_relation_indices(self, relations: pa.Array) -> Array:
        """Return the output index of each relation name in `relations`."""
        return pc.index_in(relations, self.relations).to_numpy()

    def encode_types(self, type_lists: pa.ListArray) -> tuple[Array, Array]:
        """Return each list's mask of satisfied tail constraints, and its type embedding weights."""
        keys = pc.binary_join(type_lists, "|").dictionary_encode()
        encodings = map(self._cached_type_encoder, keys.dictionary.to_pylist())
        type_masks, type_weights = zip(*encodings, strict=True)
        key_indices = keys.indices.to_numpy()
        return np.array(type_masks)[key_indices], np.array(type_weights)[key_indices]

    @cached_property
    def _cached_type_encoder(self) -> Callable[[str], tuple[Array, Array]]:
        """A memoized function that encodes one "|"-separated list of types."""
        constraints = [set(allowed_types) for allowed_types in self.tail_types.values()]

        @lru_cache(20_000)
        def encode_type_list(key: str) -> tuple[Array, Array]:
            entity_types = set(key.split("|") if key else ())
            type_mask = np.array(
                [satisfies_type_constraint(entity_types, constraint) for constraint in constraints]
            )
            multi_hot = np.array([name in entity_types for name in self.types], dtype=np.float32)
            return type_mask, multi_hot / max(multi_hot.sum() ** 0.5, 1)

        return encode_type_list


def build_vocabulary(
    training_tables: Iterable[pa.Table],
    tail_types: dict[str, list[str]],
    tokenizer: Tokenizer,
    pad_token_id: int,
    settings: Settings,
) -> Vocabulary:
    """Build the vocabulary from the training documents and the reader's settings."""
    triples: set[tuple[str, str, str]] = set()
    type_counts: Counter[str] = Counter()
    typed_count = candidate_count = 0
    for documents in training_tables:
        lengths = pc.list_value_length(pc.list_flatten(documents["candidate_types"])).to_numpy()
        typed_count += int((lengths > 0).sum())
        candidate_count += len(lengths)
        triples |= collect_answer_triples(documents)
        for column in ("head_types", "candidate_types"):
            value_counts = pc.list_flatten(documents[column], recursive=True).value_counts()
            type_counts.update({row["values"]: row["counts"] for row in value_counts.to_pylist()})
    tail_counts: dict[str, Counter[str]] = defaultdict(Counter)
    for _, relation, tail in sorted(triples):
        tail_counts[tail][relation] += 1

    def encode_text(text: str) -> list[int]:
        return tokenizer.encode(text, add_special_tokens=False).ids

    enriched = settings.reader.features == "all"
    uses_types = enriched and typed_count >= MIN_TYPED_FRACTION * candidate_count
    types_by_frequency = sorted(type_counts, key=lambda name: (-type_counts[name], name))
    question_relations = list(tail_types) if settings.reader.mode == "per_question" else []
    questions = (get_question_template(relation, settings) for relation in question_relations)
    return Vocabulary(
        template=SpecialTokens.from_tokenizer(tokenizer, pad_token_id),
        tail_types=tail_types,
        tail_counts={tail: dict(counts) for tail, counts in tail_counts.items()},
        types=types_by_frequency[:MAX_TYPES] if uses_types else [],
        patterns=[
            (encode_text(prefix.rstrip()), encode_text(suffix)) for prefix, suffix in questions
        ],
        enriched=enriched,
    )


def collect_answer_triples(documents: pa.Table) -> set[tuple[str, str, str]]:
    """Return the (head, relation, tail) triples that are positive labels in `documents`."""
    return {
        (row["head"] or row["answer_heads"][index], answer["relation"], answer["tail"])
        for row in documents.select(["head", "answer_heads", "answers"]).to_pylist()
        for index, answer in enumerate(row["answers"])
    }
