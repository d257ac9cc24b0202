"""The loss and the validation of the reader of documents about one head."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from accelerate import Accelerator
from accelerate.utils import gather_object
from torch import Tensor, nn

from factmill.conf.docds_settings import Reader as ReaderSettings
from factmill.evaluation.confidences import discount_confidence
from factmill.evaluation.precision_recall import PrecisionRecallCurve
from factmill.models.device_transfer import move_tensors, pin_tensors
from factmill.models.reader.batches import Batch, collate_batch, pad_batch
from factmill.models.reader.compatibility import reload_reader
from factmill.models.reader.loss import compute_batch_loss
from factmill.models.reader.model import Reader
from factmill.models.reader.scoring import score_tables
from factmill.models.reader.shards import Shard
from factmill.models.reader.training import Schedule
from factmill.models.reader.vocabulary import collect_answer_triples
from factmill.resources.tokenizer import get_max_text_tokens

VALIDATION_MIN_SCORE = 1e-3


def read_training_rows(shard: Shard, columns: list[str] | None = None) -> pa.Table:
    """Return the rows of `shard` that are not in the validation split."""
    return shard.read_rows(columns and [*columns, "validation"]).filter(~pc.field("validation"))


class DocumentTrainingTask:
    """The per-head reader's side of `Trainer`."""

    schedule = Schedule(
        target_steps=1200, min_epochs=2, min_steps=0, new_learning_rate=1e-3, weight_decay=0.01
    )
    read_training_rows = staticmethod(read_training_rows)

    def __init__(
        self,
        reader: Reader,
        accelerator: Accelerator,
        settings: ReaderSettings,
        shards: list[Shard],
        document_counts: dict[str, int],
    ) -> None:
        """`document_counts` are those by which a run discounts the validation heads' scores."""
        self.reader, self.module, self.vocabulary = reader, reader, reader.vocabulary
        self._accelerator, self._settings, self._shards = accelerator, settings, shards
        self._document_counts = document_counts
        self._max_length = get_max_text_tokens(reader.encoder.config.to_dict())

    def run_trial_step(self, inputs: pa.RecordBatch) -> list[str]:
        batch = collate_batch(inputs, self.vocabulary)
        loaded = reload_reader(self.reader, lambda reader: reader(batch))
        compute_batch_loss(loaded(batch), batch, self._settings.loss).backward()
        return [
            name
            for name, parameter in loaded.named_parameters()
            if parameter.requires_grad and parameter.grad is None
        ]

    def prepare_batch(self, inputs: pa.RecordBatch) -> Batch:
        batch = pad_batch(collate_batch(inputs, self.vocabulary), self._max_length)
        return pin_tensors(batch, self._accelerator.device)

    def compute_loss(self, module: nn.Module, batch: Batch, step: float) -> Tensor:
        batch = move_tensors(batch, self._accelerator.device)
        return compute_batch_loss(module(batch), batch, self._settings.loss) * 100

    def compute_validation_curve(self) -> PrecisionRecallCurve:
        """Score the validation split on all processes, and return its precision-recall curve."""
        documents = pa.concat_tables(
            shard.read_rows().filter(pc.field("validation")) for shard in self._shards
        )
        rank, world_size = self._accelerator.process_index, self._accelerator.num_processes
        local_documents = documents.take(np.arange(rank, len(documents), world_size))
        results = score_tables(
            self.reader, self._accelerator, [local_documents], VALIDATION_MIN_SCORE
        )
        scores = pa.concat_tables(gather_object([result.scores for result in results]))
        fact_columns = ["head", "relation", "tail"]
        facts = scores.group_by(fact_columns).aggregate([("confidence", "max")])
        counts = [self._document_counts.get(head, 1) for head in facts["head"].to_pylist()]
        confidences = discount_confidence(facts["confidence_max"].to_numpy(), np.array(counts))
        gold_triples = collect_answer_triples(documents)
        predictions = zip(*(facts[name].to_pylist() for name in fact_columns), strict=True)
        is_correct = [triple in gold_triples for triple in predictions]
        return PrecisionRecallCurve.from_scores(confidences, is_correct, len(gold_triples))
