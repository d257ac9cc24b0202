"""An early copy of the scorer, which labels the pairs that the KB cannot have a triple for.

Training on such pairs as unlabelled ones teaches the scorer what a false candidate looks like. It
could also teach it to recognize and reject the entities that the KB lacks. The facts that are
scored highly by a scorer that has seen none of those pairs are therefore trained as positives.
"""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from factmill.core.ragged_arrays import Array
from factmill.models.device_transfer import move_tensors
from factmill.models.page_reader.batches import PairBatch, collate_windows
from factmill.models.page_reader.network import PairScorer
from factmill.models.page_reader.windows import Window

MIN_TEACHER_LOGIT = 2.0


class TeacherStudent(nn.Module):
    """The state that a checkpoint restores: both scorers, and the current estimate of coverage."""

    has_teacher: Tensor
    coverage_logits: Tensor

    def __init__(self, student: PairScorer, coverage_logits: Tensor) -> None:
        super().__init__()
        self.student, self.teacher = student, copy.deepcopy(student).requires_grad_(False)
        self.register_buffer("has_teacher", torch.tensor(False))
        self.register_buffer("coverage_logits", coverage_logits)
        self._cells_by_window: dict[int, Array] = {}

    def forward(self, batch: PairBatch) -> Tensor:
        logits: Tensor = self.student(batch)[0]
        return logits

    def freeze_teacher(self) -> None:
        """Copy the student's weights to the teacher, unless that has been done."""
        if not self.has_teacher:
            self.teacher.load_state_dict(self.student.state_dict())
            self.has_teacher.fill_(True)

    @torch.no_grad()
    def predict_labels(self, window: Window, states: Tensor) -> Array:
        """Return the [E * E, R] mask of the facts that the teacher accepts."""
        if (window_id := window.row["id"]) not in self._cells_by_window:
            batch = move_tensors(collate_windows([window], [states]), self.has_teacher.device)
            logits = self.teacher.eval()(batch)[0].cpu().numpy().reshape(window.labels.shape)
            logits = np.where(window.pair_mask[:, :, None], logits, -np.inf)
            is_accepted = select_pseudo_labels(np.where(window.labels, np.inf, logits))
            self._cells_by_window[window_id] = np.flatnonzero(is_accepted)
        labels = np.zeros(window.labels.size, dtype=bool)
        labels[self._cells_by_window[window_id]] = True
        return labels.reshape(window.pair_mask.size, -1)


def select_pseudo_labels(logits: Array) -> Array:
    """Return which of the [E, E, R] `logits` are high, and above those of all competing facts."""
    competitors = [logits.max(axis, keepdims=True) for axis in range(3)]
    competitors += [logits.transpose(1, 0, 2), np.array(MIN_TEACHER_LOGIT)]
    return np.all([logits >= competitor for competitor in competitors], axis=0)
