"""The page reader: a frozen pretrained encoder, and a pair scorer that is trained on its states."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from factmill.core import schemas
from factmill.core.ragged_arrays import Array
from factmill.models.device_transfer import move_tensors
from factmill.models.page_reader.batches import collate_windows
from factmill.models.page_reader.combination import EvidenceCombiner
from factmill.models.page_reader.decoding import decode_window
from factmill.models.page_reader.network import MASKED_LOGIT, PairScorer, select_evidence
from factmill.models.page_reader.windows import Window, parse_windows
from factmill.models.reader.attention import cast_attention_mask
from factmill.models.reader.base import BaseReader
from factmill.models.reader.vocabulary import Vocabulary

# The fraction of the encoder's layers that is kept. The last ones fit the pretraining objective.
ENCODER_DEPTH = 2 / 3


class PageReader(BaseReader):
    def __init__(self, encoder: Any, vocabulary: Vocabulary) -> None:
        super().__init__(encoder.requires_grad_(False).eval(), vocabulary)
        self.scorer = PairScorer(
            encoder.config.hidden_size, len(vocabulary.types), len(vocabulary.tail_types)
        )
        self.cached_states: dict[int, Tensor] = {}
        """The results of `encode_windows` that are not computed again, by window id."""

    @property
    def device(self) -> torch.device:
        return self.scorer.output.weight.device

    @cached_property
    def combiner(self) -> EvidenceCombiner:
        assert self.vocabulary.page
        return EvidenceCombiner(self.vocabulary.page)

    @torch.no_grad()
    def encode_windows(self, windows: Sequence[Window]) -> list[Tensor]:
        """Return each window's [T, H] hidden states, in float16."""
        template = self.vocabulary.template
        missing = [window for window in windows if window.row["id"] not in self.cached_states]
        sequences = [
            torch.tensor([template.first, *window.token_ids.tolist(), template.last])
            for window in missing
        ]
        # On a CPU, each window is encoded alone, so that its states do not depend on its batch.
        groups = [[ids] for ids in sequences] if self.device.type == "cpu" else [sequences]
        encoded = (states for group in groups for states in self._encode_sequences(group))
        return [
            self.cached_states[window.row["id"]]
            if window.row["id"] in self.cached_states
            else next(encoded)
            for window in windows
        ]

    def _encode_sequences(self, sequences: list[Tensor]) -> list[Tensor]:
        token_ids = pad_sequence(sequences, True, self.vocabulary.template.padding).to(self.device)
        positions = torch.arange(token_ids.shape[1])
        if self.int8_layers:
            hidden = self.int8_layers(self.encoder.embeddings(token_ids), positions[None])
        else:
            mask = positions < torch.tensor(list(map(len, sequences)))[:, None]
            attention_mask = cast_attention_mask(self.encoder, mask.to(self.device))
            hidden = self.encoder(input_ids=token_ids, attention_mask=attention_mask)[0]
        # The states of some encoders would overflow float16 without normalization.
        hidden = torch.nn.functional.layer_norm(hidden.float(), hidden.shape[2:]).half()
        return [states[: len(ids)] for states, ids in zip(hidden, sequences, strict=True)]

    @torch.no_grad()
    def predict_logits(
        self, windows: Sequence[Window], states: Sequence[Tensor]
    ) -> Iterator[tuple[Array, Array]]:
        """Yield each window's [E, E, R] logits and [E, E, R, 2] evidence mentions."""
        batch = move_tensors(collate_windows(windows, states), self.device)
        logits, pair_logits = self.scorer(batch)
        offsets = np.cumsum([window.pair_mask.size for window in windows])[:-1]
        outputs = (
            np.split(t.cpu().numpy(), offsets)
            for t in (logits, select_evidence(pair_logits, batch))
        )
        for window, window_logits, mentions in zip(windows, *outputs, strict=True):
            shape = window.labels.shape
            masked_logits = np.where(
                window.pair_mask[:, :, None], window_logits.reshape(shape), MASKED_LOGIT
            )
            yield masked_logits, mentions.reshape(*shape, 2)

    def score_windows(self, documents: pa.RecordBatch, min_score: float) -> tuple[pa.Table, int]:
        """Return the rows of `scores` for `documents`, and the number below `min_score`."""
        windows = parse_windows(documents, self.vocabulary)
        predictions = self.predict_logits(windows, self.encode_windows(windows))
        results = [
            decode_window(window, *prediction, self.combiner, min_score)
            for window, prediction in zip(windows, predictions, strict=True)
        ]
        scores = pa.Table.from_batches([rows for rows, _ in results], schemas.SCORES)
        return scores, sum(dropped_count for _, dropped_count in results)
