"""Baseline: a sentence encoder with entity markers and attention over each pair's bag.

It follows OpenNRE's BERT entity encoder and bag attention (Han et al. 2019, after Lin et al. 2016).
It uses the same encoder, attention kernel, precision, sentences, type filter and validation heads
as the reader, and is trained for a given number of tokens. Its bags are documents with `unit:
pair`.
"""

import itertools
import math
import random
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from factmill.core.entity_types import satisfies_type_constraint
from factmill.core.metadata import DocumentsMetadata
from factmill.core.schemas import HEAD_SPAN, TOKEN_TYPE
from factmill.models.hardware import start_accelerator
from factmill.models.reader.attention import configure_attention
from factmill.models.reader.encoders import load_encoder
from factmill.pipeline.runner import Pipeline
from factmill.resources.tokenizer import load_tokenizer, read_tokenizer_definition

Fact = tuple[str, str, str]
_SCORING_TOKENS = 2048
_SPECIAL_TOKENS = ["[CLS]", "[SEP]", "[unused0]", "[unused1]", "[unused2]", "[unused3]"]


@dataclass
class Bag:
    head: str
    tail: str
    sentences: list[list[int]]
    relations: list[str]
    answers: list[str]

    @property
    def token_count(self) -> int:
        return sum(map(len, self.sentences))


class BagAttentionModel(nn.Module):
    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__()
        self.settings = settings = pipeline.settings.reader
        self.accelerator = start_accelerator(pipeline.settings)
        tail_types = pipeline.store.get_metadata(DocumentsMetadata).tail_types
        self.tail_types = {relation: set(types) for relation, types in tail_types.items()}
        self.classes = {name: i for i, name in enumerate(["NA", *tail_types])}
        tokenizer = load_tokenizer(read_tokenizer_definition(settings.encoder))
        self.cls_id, self.sep_id, *self.markers = map(tokenizer.token_to_id, _SPECIAL_TOKENS)
        torch.manual_seed(pipeline.settings.seed)
        self.encoder = load_encoder(settings.encoder, settings.dropout)
        configure_attention(self.encoder, self.accelerator.device)
        embedding_size = 2 * self.encoder.config.hidden_size
        self.projection, self.classifier = (
            nn.Linear(embedding_size, embedding_size),
            nn.Linear(embedding_size, len(self.classes)),
        )

    def build_bags(self, documents: pa.Table) -> list[Bag]:
        """Return one bag per document, omitting pairs whose types are valid for no relation."""
        bags = []
        for row in documents.to_pylist():
            types = next(iter(row["candidate_types"]), [])
            if relations := [
                r for r in row["questions"] if satisfies_type_constraint(types, self.tail_types[r])
            ]:
                answers = [answer["relation"] for answer in row["answers"]]
                bags.append(
                    Bag(
                        row["head"],
                        row["candidates"][0],
                        self._insert_entity_markers(row),
                        relations,
                        answers,
                    )
                )
        return bags

    def _insert_entity_markers(self, row: dict) -> list[list[int]]:
        ids = np.frombuffer(row["token_ids"], TOKEN_TYPE).tolist()
        spans = list(zip(row["span_starts"], row["span_ends"], row["span_candidates"], strict=True))
        bounds = [sentence["token_start"] for sentence in row["sentences"]]
        sentences = []
        for sentence_start, sentence_end in itertools.pairwise([*bounds, len(ids)]):
            span_by_is_tail = {
                c != HEAD_SPAN: (a, b)
                for a, b, c in reversed(spans)
                if sentence_start <= a < sentence_end
            }
            positions = [*span_by_is_tail[False], *span_by_is_tail[True]]
            tokens = ids[sentence_start:sentence_end]
            # Insert right to left. At equal positions, a closing marker precedes an opening one.
            for i in sorted(range(4), key=lambda i: (-positions[i], i % 2)):
                tokens.insert(positions[i] - sentence_start, self.markers[i])
            sentences.append([self.cls_id, *tokens, self.sep_id])
        return sentences

    def forward(self, bags: list[Bag]) -> Tensor:
        """Return logits of shape [bag, attention query class, predicted class]."""
        sentences = [torch.tensor(sentence) for bag in bags for sentence in bag.sentences]
        ids = nn.utils.rnn.pad_sequence(sentences, batch_first=True)
        with self.accelerator.autocast():
            hidden = self.encoder(ids, attention_mask=ids != 0).last_hidden_state
        marker_states = [hidden[ids == marker] for marker in self.markers[::2]]
        bag_embeddings = self.projection(torch.cat(marker_states, dim=1).float()).split(
            [len(b.sentences) for b in bags]
        )
        padded = nn.utils.rnn.pad_sequence(list(bag_embeddings), batch_first=True)
        attention_logits = (padded @ self.classifier.weight.T).masked_fill(
            ~padded.any(2, True), -math.inf
        )
        return self.classifier(attention_logits.softmax(dim=1).transpose(1, 2) @ padded)

    def fit_bags(self, bags: list[Bag], token_budget: int) -> None:
        """Train on `token_budget` tokens. As in OpenNRE, each relation of a pair is one example."""
        examples = [
            Bag(bag.head, bag.tail, bag.sentences, bag.relations, [answer])
            for bag in bags
            for answer in bag.answers or ["NA"]
        ]
        new_parameters = [*self.projection.parameters(), *self.classifier.parameters()]
        optimizer = torch.optim.AdamW(
            [{"params": self.encoder.parameters()}, {"params": new_parameters}], fused=True
        )
        peak_rates = self.settings.learning_rate, self.settings.new_learning_rate
        rng, trained_tokens = random.Random(0), 0
        self.train()
        while trained_tokens < token_budget:
            batches = list(
                _iterate_batches(rng.sample(examples, len(examples)), self.settings.batch_tokens)
            )
            for batch in rng.sample(batches, len(batches)):
                if (
                    trained_tokens := trained_tokens + sum(bag.token_count for bag in batch)
                ) >= token_budget:
                    break
                for group, peak_rate in zip(optimizer.param_groups, peak_rates, strict=True):
                    group["lr"] = peak_rate * min(
                        10 * trained_tokens / token_budget,
                        (1 - trained_tokens / token_budget) / 0.9,
                    )
                labels = torch.tensor([self.classes[bag.answers[0]] for bag in batch])
                nn.functional.cross_entropy(
                    self(batch)[range(len(batch)), labels], labels
                ).backward()
                nn.utils.clip_grad_norm_(self.parameters(), 1.0)
                optimizer.step()
                optimizer.zero_grad()

    @torch.no_grad()
    def score_documents(self, documents: pa.Table) -> tuple[dict[Fact, float], float]:
        """Return each fact's confidence, and the CPU seconds used."""
        started, facts = time.process_time(), {}
        self.eval()
        for batch in _iterate_batches(self.build_bags(documents), _SCORING_TOKENS):
            confidences = self(batch).softmax(dim=2).diagonal(dim1=1, dim2=2).tolist()
            for bag, bag_confidences in zip(batch, confidences, strict=True):
                for relation in bag.relations:
                    fact = bag.head, relation, bag.tail
                    facts[fact] = max(facts.get(fact, 0), bag_confidences[self.classes[relation]])
        return facts, time.process_time() - started


def _iterate_batches(bags: list[Bag], max_tokens: int) -> Iterator[list[Bag]]:
    """Yield batches of bags with similar sentence lengths, up to `max_tokens` including padding."""
    batch: list[Bag] = []
    sentence_count = 0
    for bag in sorted(bags, key=lambda bag: max(map(len, bag.sentences))):
        if (
            batch
            and (sentence_count + len(bag.sentences)) * max(map(len, bag.sentences)) > max_tokens
        ):
            yield batch
            batch, sentence_count = [], 0
        batch.append(bag)
        sentence_count += len(bag.sentences)
    yield batch
