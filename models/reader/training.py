"""Train the reader, and select its best epoch and its threshold on the validation heads."""

import itertools
import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from torch import nn
from upath import UPath

from factmill.conf.docds_settings import Reader as ReaderSettings
from factmill.core.console import show_progress
from factmill.core.errors import FactmillError
from factmill.core.metadata import EpochMetrics
from factmill.evaluation.precision_recall import PrecisionRecallCurve
from factmill.models.device_transfer import map_with_prefetch
from factmill.models.reader.base import BaseReader
from factmill.models.reader.checkpoints import Checkpoint, CorruptCheckpointError
from factmill.models.reader.compatibility import reject_incompatible_encoder
from factmill.models.reader.encoder_inputs import (
    WORKLOAD_COLUMNS,
    compute_total_workload,
    iterate_batches,
)
from factmill.models.reader.shards import Shard

logger = logging.getLogger(__name__)

WARMUP_FRACTION = 0.1
MAX_EPOCHS = 20
_TRIAL_DOCUMENT_COUNT = 2


@dataclass(frozen=True)
class Schedule:
    target_steps: int
    """If `reader.epochs` is unset, the epoch count is chosen to reach this many steps."""
    min_epochs: int
    min_steps: int
    """Batches are smaller than `reader.batch_tokens` if training would take fewer steps."""
    new_learning_rate: float
    weight_decay: float
    auc_tolerance: float = 0
    """An earlier epoch is kept only if its validation AUC is higher by more than this."""


class TrainingTask[BatchType](Protocol):
    """What differs between the readers in training."""

    @property
    def schedule(self) -> Schedule: ...

    @property
    def reader(self) -> BaseReader: ...

    @property
    def module(self) -> nn.Module:
        """The part of `reader` that is trained."""

    def read_training_rows(self, shard: Shard, columns: list[str] | None = None) -> pa.Table: ...

    def run_trial_step(self, inputs: pa.RecordBatch) -> list[str]:
        """Raise if the encoder is incompatible. Return the parameters that get no gradient."""

    def prepare_batch(self, inputs: pa.RecordBatch) -> BatchType: ...

    def compute_loss(self, module: nn.Module, batch: BatchType, step: float) -> torch.Tensor:
        """Return the loss summed over `batch`. `step` counts earlier tokens, in full batches."""

    def compute_validation_curve(self) -> PrecisionRecallCurve:
        """Every process must call this."""


class Trainer[BatchType]:
    """The readers' data-parallel training loop."""

    def __init__(
        self,
        task: TrainingTask[BatchType],
        accelerator: Accelerator,
        settings: ReaderSettings,
        shards: list[Shard],
        seed: int,
    ) -> None:
        self.task, self.accelerator, self.settings = task, accelerator, settings
        self.shards, self.seed = shards, seed
        self.vocabulary, schedule = task.reader.vocabulary, task.schedule
        self.tokens_per_epoch = sum(
            compute_total_workload(
                task.read_training_rows(shard, WORKLOAD_COLUMNS), self.vocabulary
            )
            for shard in shards
        )
        process_tokens = self.tokens_per_epoch / accelerator.num_processes
        default_epochs = math.ceil(schedule.target_steps * settings.batch_tokens / process_tokens)
        self.epoch_count = settings.epochs or min(
            max(default_epochs, schedule.min_epochs), MAX_EPOCHS
        )
        self.batch_tokens = settings.batch_tokens
        if schedule.min_steps:
            largest_batch = math.ceil(self.epoch_count * process_tokens / schedule.min_steps)
            self.batch_tokens = min(self.batch_tokens, largest_batch)
        self._check_encoder()
        task.reader.move_to_device(accelerator.device, settings.compile)
        pretrained_parameters: list[torch.nn.Parameter] = []
        new_parameters: list[torch.nn.Parameter] = []
        for name, parameter in task.module.named_parameters():
            if parameter.requires_grad:
                group = pretrained_parameters if name.startswith("encoder.") else new_parameters
                group.append(parameter)
        parameter_groups = [{"params": pretrained_parameters}, {"params": new_parameters}]
        self.peak_learning_rates = (
            settings.learning_rate,
            settings.new_learning_rate or schedule.new_learning_rate,
        )
        optimizer = torch.optim.AdamW(
            parameter_groups, weight_decay=schedule.weight_decay, fused=True
        )
        self.model, self.optimizer = accelerator.prepare(task.module, optimizer)

    def run_training(self, checkpoint_path: UPath) -> tuple[list[EpochMetrics], EpochMetrics]:
        """Train, load the best epoch's weights, and return the metrics of all epochs and the best.

        If `checkpoint_path` has a valid checkpoint, training resumes from it and reaches the same
        weights as an uninterrupted run.
        """
        state = self.state = Checkpoint(
            checkpoint_path, self.task.module, self.optimizer, self.task.schedule.auc_tolerance
        )
        try:
            if state.restore_state():
                epoch_number = len(state.history) + 1
                self._log_message(f"resuming at step {state.step_count:,} of epoch {epoch_number}")
        except CorruptCheckpointError as error:
            self._log_message(f"{error}; restarting training from the first step")
        for epoch in range(len(state.history), self.epoch_count):
            loss = self._train_epoch(epoch)
            curve = self.task.compute_validation_curve()
            auc, threshold = curve.compute_auc(), curve.find_best_threshold()
            state.record_epoch(
                EpochMetrics(loss, auc, curve.compute_metrics(threshold)["F1"], threshold)
            )
            self._log_message(f"epoch {epoch + 1}/{self.epoch_count}: validation AUC {auc:.3f}")
        self.task.module.load_state_dict(state.best_weights)
        return state.history, state.best_epoch

    def _check_encoder(self) -> None:
        """Reject an incompatible encoder, and configure DDP for one with unused parameters."""
        documents = self.shards[0].read_rows().slice(0, _TRIAL_DOCUMENT_COUNT)
        inputs = next(iterate_batches(documents, self.vocabulary, self.batch_tokens))
        with reject_incompatible_encoder(self.settings.encoder):
            unused_parameters = self.task.run_trial_step(inputs)
        if unused_parameters:
            # DDP would wait for their gradients, such as those of Longformer's global attention.
            ddp_options = DistributedDataParallelKwargs(find_unused_parameters=True)
            self.accelerator.ddp_handler = ddp_options

    def _log_message(self, message: str) -> None:
        """Log `message` on the main process only."""
        if self.accelerator.is_main_process:
            logger.info(f"  {message}")

    def _iterate_steps(self, epoch: int) -> Iterator[list[pa.RecordBatch]]:
        """Yield each step's batches, one per process. Only the seed and `epoch` set the order."""
        generator = np.random.default_rng([self.seed, epoch])

        def iterate_shuffled_batches() -> Iterator[pa.RecordBatch]:
            limits = self.batch_tokens, self.settings.batch_size
            for shard_index in generator.permutation(len(self.shards)):
                documents = self.task.read_training_rows(self.shards[shard_index])
                documents = documents.take(generator.permutation(len(documents)))
                batches = list(iterate_batches(documents, self.vocabulary, *limits))
                yield from (batches[index] for index in generator.permutation(len(batches)))

        batches = iterate_shuffled_batches()
        while step_batches := list(itertools.islice(batches, self.accelerator.num_processes)):
            yield step_batches

    def _prepare_step(self, step_batches: list[pa.RecordBatch]) -> tuple[BatchType, float, int]:
        """Return this process's batch, its loss weight, and the token count of all processes."""
        rank, vocabulary = self.accelerator.process_index, self.vocabulary
        batch = self.task.prepare_batch(step_batches[rank % len(step_batches)])
        # Every process must join every all-reduce, so one with no batch repeats one at weight 0.
        loss_weight = rank < len(step_batches)
        token_count = sum(compute_total_workload(inputs, vocabulary) for inputs in step_batches)
        return batch, loss_weight, token_count

    def _train_epoch(self, epoch: int) -> float:
        """Run the remaining steps of `epoch`, and return its mean loss."""
        accelerator, state = self.accelerator, self.state
        remaining_steps = itertools.islice(self._iterate_steps(epoch), state.step_count, None)
        prepared_steps = map_with_prefetch(self._prepare_step, remaining_steps, accelerator.device)
        description = f"epoch {epoch + 1}/{self.epoch_count}"
        self.model.train()
        with show_progress(description, accelerator.is_main_process) as report_progress:
            for batch, loss_weight, token_count in prepared_steps:
                # A per-step seed gives a resumed job the same dropout masks.
                step_seed = hash((self.seed, epoch, state.step_count, accelerator.process_index))
                torch.manual_seed(step_seed)
                epoch_fraction = (state.token_count + token_count / 2) / self.tokens_per_epoch
                progress = (epoch + epoch_fraction) / self.epoch_count
                loss = self._run_optimizer_step(batch, loss_weight, progress)
                state.record_step(loss, token_count)
                if accelerator.is_main_process:
                    state.save_state_if_due(self.settings.checkpoint_seconds)
                report_progress(state.token_count / self.tokens_per_epoch)
        mean_loss = float(accelerator.reduce(state.total_loss, "mean")) / state.step_count
        if not math.isfinite(mean_loss):
            raise FactmillError(
                f"training diverged: the mean loss of epoch {epoch + 1} is {mean_loss}. "
                "Lower `reader.learning_rate` and `reader.new_learning_rate`, which are "
                f"{self.peak_learning_rates[0]} and {self.peak_learning_rates[1]}."
            )
        return mean_loss

    def _set_learning_rates(self, completed_fraction: float) -> None:
        """Apply linear warmup followed by linear decay."""
        warmup_scale = completed_fraction / WARMUP_FRACTION
        decay_scale = (1 - completed_fraction) / (1 - WARMUP_FRACTION)
        groups = self.optimizer.param_groups
        for group, peak_rate in zip(groups, self.peak_learning_rates, strict=True):
            group["lr"] = peak_rate * min(warmup_scale, decay_scale)

    def _run_optimizer_step(
        self, batch: BatchType, loss_weight: float, progress: float
    ) -> torch.Tensor:
        """Run one optimizer step on `batch`, and return the detached loss."""
        self._set_learning_rates(progress)
        step_tokens = self.batch_tokens * self.accelerator.num_processes
        step = progress * self.epoch_count * self.tokens_per_epoch / step_tokens
        loss = self.task.compute_loss(self.model, batch, step) * (loss_weight / self.batch_tokens)
        self.accelerator.backward(loss)
        self.accelerator.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()
