"""Positive-unlabelled training of the page reader's scorer, and its validation and calibration."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from scipy.special import expit
from torch import Tensor, nn

from factmill.core.metadata import ExamplesMetadata
from factmill.core.ragged_arrays import Array
from factmill.evaluation.precision_recall import PrecisionRecallCurve
from factmill.models.device_transfer import move_tensors
from factmill.models.page_reader import calibration
from factmill.models.page_reader.batches import PairBatch, collate_windows
from factmill.models.page_reader.combination import FEATURE_WEIGHTS
from factmill.models.page_reader.constraints import mine_constraints
from factmill.models.page_reader.model import PageReader
from factmill.models.page_reader.pair_labels import PairLabels
from factmill.models.page_reader.parameters import DEGREE_BOUNDS, CalibrationParameters
from factmill.models.page_reader.teacher import TeacherStudent
from factmill.models.page_reader.windows import Window, parse_windows
from factmill.models.reader.compatibility import reload_reader
from factmill.models.reader.encoder_inputs import iterate_batches
from factmill.models.reader.shards import Shard, select_head_documents
from factmill.models.reader.training import Schedule

# The first epoch assumes this coverage. Too low a value would leave false facts unpenalized.
INITIAL_COVERAGE = 0.8
# A pair that the KB cannot have is trained with this coverage. It bounds the loss of a true fact
# well below a covered pair's, and still teaches the scorer about mentions unlike the KB's.
UNCOVERED_PAIR_COVERAGE = 0.3
# The first steps use only covered pairs, and their result is the teacher.
TEACHER_STEPS, PSEUDO_LABEL_WEIGHT = 200, 0.25
# Review labels are certain, and they are about the facts on which the reader errs.
REVIEW_WEIGHT = 3.0
# Below this score, a validation fact has no effect on the metrics or on the calibration.
_MIN_VALIDATION_SCORE = -12.0
_MAX_CACHED_BYTES = 2 << 30
_VALIDATION_BATCH_TOKENS = 1024
# It sets the size of the gradients relative to the norm at which they are clipped.
_LOSS_SCALE = 10


@dataclass
class Targets:
    """[G, R] tensors, with a row for each cell of the windows' concatenated [E, E] grids."""

    labels: Tensor
    log_missing_rates: Tensor
    """The log-probability that a true fact has no label."""
    weights: Tensor
    is_covered: Tensor
    """Whether the KB or a review can label the fact."""


@dataclass
class TrainingBatch:
    windows: list[Window]
    states: list[Tensor]
    inputs: PairBatch
    targets: Targets


class PageTrainingTask:
    """The page reader's side of `Trainer`. The frozen encoder reads each window only once."""

    # The scorer is trained from scratch, so it needs more steps than a pretrained encoder.
    schedule = Schedule(
        target_steps=1500,
        min_epochs=6,
        min_steps=400,
        new_learning_rate=2e-3,
        weight_decay=0.05,
        auc_tolerance=0.02,
    )

    def __init__(
        self,
        reader: PageReader,
        accelerator: Accelerator,
        shards: list[Shard],
        metadata: ExamplesMetadata,
        pair_labels: PairLabels,
    ) -> None:
        self.reader, self.vocabulary = reader, reader.vocabulary
        self._accelerator, self._shards = accelerator, shards
        self._pair_labels = pair_labels
        self._held_out_heads = {*metadata.held_out_heads, *pair_labels.held_out_heads}
        self._unanswered_weight = metadata.unanswered_weight
        self._cached_bytes = 0
        assert reader.vocabulary.page
        self._parameters = parameters = reader.vocabulary.page
        windows = (w for shard in shards for w in parse_windows(shard.read_rows(), self.vocabulary))
        parameters.rules, parameters.functionality = mine_constraints(
            windows, len(self.vocabulary.tail_types)
        )
        parameters.feature_weights = FEATURE_WEIGHTS
        coverage = 1.0 if parameters.is_kb_complete else INITIAL_COVERAGE
        shape = len(DEGREE_BOUNDS), len(self.vocabulary.tail_types)
        self.module = TeacherStudent(reader.scorer, torch.full(shape, coverage).logit())

    def read_training_rows(self, shard: Shard, columns: list[str] | None = None) -> pa.Table:
        return shard.read_rows(columns)

    def run_trial_step(self, inputs: pa.RecordBatch) -> list[str]:
        windows = parse_windows(inputs, self.vocabulary)
        reload_reader(self.reader, lambda reader: torch.cat(reader.encode_windows(windows)).float())
        return []

    def prepare_batch(self, inputs: pa.RecordBatch) -> TrainingBatch:
        windows = parse_windows(inputs, self.vocabulary)
        states, columns = (
            self._get_states(windows),
            zip(*map(self._build_targets, windows), strict=True),
        )
        targets = (
            np.concatenate([array.reshape(-1, array.shape[2]) for array in arrays])
            for arrays in columns
        )
        return TrainingBatch(
            windows,
            states,
            collate_windows(windows, states),
            Targets(*map(torch.from_numpy, targets)),
        )

    def compute_loss(self, module: nn.Module, batch: TrainingBatch, step: float) -> Tensor:
        device = self.reader.device
        targets = move_tensors(batch.targets, device)
        labels, weights = targets.labels, targets.weights * targets.is_covered
        if step >= TEACHER_STEPS:
            self.module.freeze_teacher()
            predictions = map(self.module.predict_labels, batch.windows, batch.states, strict=True)
            is_pseudo_label = (
                torch.from_numpy(np.concatenate(list(predictions))).to(device) & ~targets.is_covered
            )
            labels = labels | is_pseudo_label
            weights = targets.weights * torch.where(is_pseudo_label, PSEUDO_LABEL_WEIGHT, 1)
        logits = module(move_tensors(batch.inputs, device))
        losses = calibration.compute_label_loss(logits, labels, targets.log_missing_rates)
        return (losses * weights).sum() * _LOSS_SCALE

    def compute_validation_curve(self) -> PrecisionRecallCurve:
        """Return the curve of the held-out heads' facts in each window, with the KB as labels.

        The coverage that they indicate is used in the next epoch.
        """
        facts = self._score_validation_facts()
        if not self._parameters.is_kb_complete:
            logits = calibration.get_coverage_logits(self._fit_calibration(facts))
            self.module.coverage_logits.copy_(torch.from_numpy(logits))
        probabilities = expit(facts.scores)
        return PrecisionRecallCurve.from_scores(probabilities, facts.in_kb, int(facts.in_kb.sum()))

    def calibrate_reader(self) -> dict[str, float]:
        """Store a calibration in the vocabulary, and return the KB's coverage of each relation."""
        self._parameters.calibration = fitted = self._fit_calibration(
            self._score_validation_facts()
        )
        coverage = expit(fitted.relation_coverage).round(2).tolist()
        return {
            relation: value
            for relation, value in zip(self.vocabulary.tail_types, coverage, strict=True)
            if not (self._parameters.is_kb_complete or relation in self._pair_labels.relations)
        }

    def _fit_calibration(self, facts: calibration.ValidationFacts) -> CalibrationParameters:
        relation_count = len(self.vocabulary.tail_types)
        return calibration.fit_calibration(facts, relation_count, self._parameters.is_kb_complete)

    def _get_states(self, windows: Sequence[Window]) -> list[Tensor]:
        """Return the encoder's states, from the cache if it has them."""
        with self._accelerator.autocast():
            all_states = self.reader.encode_windows(windows)
        for window, states in zip(windows, all_states, strict=True):
            is_new = window.row["id"] not in self.reader.cached_states
            if is_new and self._cached_bytes < _MAX_CACHED_BYTES:
                self.reader.cached_states[window.row["id"]] = states.clone()
                self._cached_bytes += states.nbytes
        return all_states

    def _get_importance_weights(self, window: Window) -> Array:
        """Return [R]. The verifier's labels did not affect which windows were sampled."""
        is_answered = bool(window.row["answers"] or window.row["reviews"])
        return np.where(window.labelled_relations | is_answered, 1.0, self._unanswered_weight)

    def _mark_held_out_heads(self, window: Window) -> Array:
        """Return [E, 1]: the clusters that have a held-out head among their candidates."""
        is_held_out = np.array([entity in self._held_out_heads for entity in window.candidates])
        return window.mark_clusters(is_held_out)[:, None]

    def _build_targets(self, window: Window) -> tuple[Array, ...]:
        """Return the fields of `Targets`, as [E, E, R] arrays."""
        covered_rates = calibration.get_log_missing_rates(
            window, self.module.coverage_logits.cpu().numpy()
        )
        is_covered = window.covered_facts
        rates = np.where(is_covered, covered_rates, math.log1p(-UNCOVERED_PAIR_COVERAGE))
        is_trained = window.pair_mask & ~self._mark_held_out_heads(window)
        weights = is_trained[:, :, None] * self._get_importance_weights(window)
        positives, negatives = self._pair_labels.mark_facts(window)
        accepted, rejected = window.mark_verdicts(window.row["reviews"])
        return (
            (positives & ~rejected) | accepted,
            np.where(rejected | negatives, -np.inf, rates).astype(np.float32),
            np.where(accepted | rejected, REVIEW_WEIGHT, weights).astype(np.float32),
            is_covered | accepted | rejected,
        )

    def _score_validation_facts(self) -> calibration.ValidationFacts:
        """Score the held-out heads on all processes."""
        rank, world_size = self._accelerator.process_index, self._accelerator.num_processes
        heads = pa.array(sorted(self._held_out_heads), pa.string())
        documents = pa.concat_tables(
            select_head_documents(s.read_rows(), heads) for s in self._shards
        )
        documents = documents.take(np.arange(rank, len(documents), world_size))
        self.module.eval()
        batches = iterate_batches(documents, self.vocabulary, _VALIDATION_BATCH_TOKENS)
        results = gather_object(
            [r for inputs in batches for r in self._list_validation_facts(inputs)]
        )
        return calibration.ValidationFacts(*map(np.concatenate, zip(*results, strict=True)))

    def _list_validation_facts(self, inputs: pa.RecordBatch) -> Iterator[tuple[Array, ...]]:
        """Yield the fields of `ValidationFacts` for each window of `inputs`."""
        windows = parse_windows(inputs, self.vocabulary)
        predictions = self.reader.predict_logits(windows, self._get_states(windows))
        for window, (logits, _) in zip(windows, predictions, strict=True):
            scores = self.reader.combiner.combine_evidence(window, logits).scores
            is_validation_pair = window.pair_mask & self._mark_held_out_heads(window)
            labels, _ = self._pair_labels.mark_facts(window)
            is_relevant = window.covered_facts & (labels | (scores > _MIN_VALIDATION_SCORE))
            heads, _, relations = cells = np.nonzero(is_validation_pair[:, :, None] & is_relevant)
            degree_classes = calibration.get_degree_classes(window)[heads]
            weights = self._get_importance_weights(window)[relations]
            yield (
                scores[cells].astype(float),
                labels[cells],
                relations,
                degree_classes,
                weights,
            )
