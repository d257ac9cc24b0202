"""A pretrained cross-encoder for natural language inference."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
import transformers
from accelerate import Accelerator
from scipy.special import logsumexp
from tokenizers import Encoding
from torch.nn.utils.rnn import pad_sequence

from factmill.core.errors import FactmillError
from factmill.core.ragged_arrays import Array
from factmill.models.device_transfer import map_parallel
from factmill.models.hardware import has_fast_int8
from factmill.models.reader.encoders import load_pretrained_model
from factmill.models.verifier.int8 import Int8Deberta, is_deberta_v3
from factmill.resources.tokenizer import load_tokenizer, read_tokenizer_definition

SETTING = "verifier.model"
MAX_TOKENS = 256
_CPU_BATCH_TOKENS, _GPU_BATCH_TOKENS = 512, 32768

TextPair = tuple[str, str]
"""A premise and a hypothesis."""
PairScorer = Callable[[Sequence[TextPair]], Array]


class EntailmentModel:
    def __init__(self, name: str, accelerator: Accelerator, precision: str) -> None:
        self._accelerator, self._is_cpu = accelerator, accelerator.device.type == "cpu"
        self._tokenizer = load_tokenizer(read_tokenizer_definition(name, SETTING))
        self._tokenizer.enable_truncation(MAX_TOKENS)
        model = load_pretrained_model(
            transformers.AutoModelForSequenceClassification, name, SETTING
        )
        self._model = model.to(accelerator.device)
        labels = [label.lower() for _, label in sorted(model.config.id2label.items())]
        if "entailment" not in labels:
            raise FactmillError(
                f"{SETTING}: {name} has no label `entailment`, only {', '.join(labels)}"
            )
        self._entailment_index = labels.index("entailment")
        is_int8 = (
            precision == "auto"
            and has_fast_int8(accelerator.device)
            and is_deberta_v3(model.config)
        )
        self._int8_layers = Int8Deberta(model.deberta) if is_int8 else None

    def score_pairs(self, pairs: Sequence[TextPair]) -> Array:
        """Return the log-odds that each premise entails its hypothesis."""
        log_odds = np.zeros(len(pairs))
        if not pairs:
            return log_odds
        encodings = self._tokenizer.encode_batch_fast(list(pairs))
        batches = self._split_batches(np.array(list(map(len, encodings))))
        inputs = ([encodings[index] for index in batch] for batch in batches)
        for batch, logits in zip(batches, map_parallel(self._predict_logits, inputs), strict=True):
            others = np.delete(logits, self._entailment_index, axis=1)
            log_odds[batch] = logits[:, self._entailment_index] - logsumexp(others, axis=1)
        # Rounding keeps stored results independent of floating-point summation order.
        return log_odds.round(3)

    def _split_batches(self, lengths: Array) -> list[Array]:
        """Return the indices of each batch. On a CPU, a batch has no padding."""
        order = np.argsort(lengths, kind="stable")
        buckets = lengths[order] if self._is_cpu else lengths[order] // 32
        max_tokens = _CPU_BATCH_TOKENS if self._is_cpu else _GPU_BATCH_TOKENS
        return [
            batch
            for group in np.split(order, np.flatnonzero(np.diff(buckets)) + 1)
            for batch in np.array_split(group, -(-len(group) * lengths[group[-1]] // max_tokens))
        ]

    @torch.no_grad()
    def _predict_logits(self, encodings: list[Encoding]) -> Array:
        model = self._model

        def collate_field(field: str, padding: int = 0) -> torch.Tensor:
            sequences = [torch.tensor(getattr(encoding, field)) for encoding in encodings]
            return pad_sequence(sequences, True, padding).to(model.device)

        token_ids = collate_field("ids", model.config.pad_token_id or 0)
        has_segments = getattr(model.config, "type_vocab_size", 0) > 1
        segments = {"token_type_ids": collate_field("type_ids")} if has_segments else {}
        if self._int8_layers:
            hidden = self._int8_layers(model.deberta.embeddings(token_ids, **segments))
            logits = model.classifier(model.pooler(hidden))
        else:
            with self._accelerator.autocast():
                logits = model(token_ids, collate_field("attention_mask"), **segments).logits
        return np.asarray(logits.float().cpu(), dtype=float)
