"""Periodic training checkpoints, from which an interrupted job resumes."""

import hashlib
import json
import time

import safetensors.torch
import torch
from accelerate.utils import gather_object
from msgspec.structs import asdict
from torch import Tensor, nn
from upath import UPath

from factmill.core.metadata import EpochMetrics
from factmill.storage.filesystem import write_atomically

# A checkpoint file is a safetensors payload followed by the payload's SHA-256 digest, so that one
# atomic rename replaces both, and the digest covers the safetensors header too.
_DIGEST_SIZE = hashlib.sha256().digest_size


class CorruptCheckpointError(Exception):
    """The checkpoint file exists, but not every process could verify its checksum."""


class Checkpoint:
    """The training state: weights, optimizer state, epoch metrics and position in the epoch."""

    def __init__(
        self,
        path: UPath,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        auc_tolerance: float = 0,
    ) -> None:
        self._auc_tolerance = auc_tolerance
        self._path, self._model, self._optimizer = path, model, optimizer
        self._last_save_time = time.monotonic()
        self.history: list[EpochMetrics] = []
        self.best_weights: dict[str, Tensor] = {}
        # These three counters are reset after each epoch.
        self.step_count = self.token_count = 0
        self.total_loss = torch.zeros((), device=next(model.parameters()).device)

    @property
    def best_epoch(self) -> EpochMetrics:
        """The latest epoch whose validation AUC is within `auc_tolerance` of the highest."""
        min_auc = max(metrics.auc for metrics in self.history) - self._auc_tolerance
        return next(metrics for metrics in reversed(self.history) if metrics.auc >= min_auc)

    def record_step(self, loss: Tensor, token_count: int) -> None:
        """Add one optimizer step to the counters of the current epoch."""
        self.total_loss += loss
        self.step_count += 1
        self.token_count += token_count

    def record_epoch(self, metrics: EpochMetrics) -> None:
        """Append `metrics`, reset the counters, and copy the weights if this epoch is the best."""
        self.history.append(metrics)
        self.step_count = self.token_count = 0
        self.total_loss = torch.zeros_like(self.total_loss)
        if self.best_epoch is metrics:
            self.best_weights = _copy_to_cpu(self._model.state_dict())

    def save_state_if_due(self, interval_seconds: float) -> None:
        """Write the checkpoint file if `interval_seconds` have elapsed since the last write."""
        if time.monotonic() - self._last_save_time < interval_seconds:
            return
        history = [asdict(metrics) for metrics in self.history]
        progress = json.dumps([self.step_count, self.token_count, float(self.total_loss), history])
        optimizer_state = self._optimizer.state_dict()["state"]
        groups = {
            "progress": {"json": torch.tensor(list(progress.encode()), dtype=torch.uint8)},
            "model": _copy_to_cpu(self._model.state_dict()),
            "best": self.best_weights,
            **{str(index): _copy_to_cpu(state) for index, state in optimizer_state.items()},
        }
        tensors = {
            f"{group_name}/{tensor_name}": tensor
            for group_name, group in groups.items()
            for tensor_name, tensor in group.items()
        }
        payload = safetensors.torch.save(tensors)
        with write_atomically(self._path) as file:
            file.write(payload)
            file.write(hashlib.sha256(payload).digest())
        self._last_save_time = time.monotonic()

    def restore_state(self) -> bool:
        """Load the checkpoint file, and return whether it exists. Every process must call this.

        Raise `CorruptCheckpointError`, with the state unchanged, if verification fails.
        """
        payload = _read_verified_payload(self._path)
        if payload is None:
            return False
        groups: dict[str, dict[str, Tensor]] = {}
        for key, tensor in safetensors.torch.load(payload).items():
            group_name, _, tensor_name = key.partition("/")
            groups.setdefault(group_name, {})[tensor_name] = tensor
        progress = groups.pop("progress")["json"].numpy().tobytes()
        self.step_count, self.token_count, total_loss, history = json.loads(progress)
        self.total_loss.fill_(total_loss)
        self.history = [EpochMetrics(**metrics) for metrics in history]
        self.best_weights = groups.pop("best", {})
        self._model.load_state_dict(groups.pop("model"))
        optimizer_state = {int(index): state for index, state in groups.items()}
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": optimizer_state})
        return True


def _read_verified_payload(path: UPath) -> bytes | None:
    """Return the safetensors payload at `path`, or None if there is no checkpoint.

    This is a collective operation: all processes return the same payload, or all raise.
    """
    payload, stored_digest, is_valid = None, None, True
    if path.exists():
        content = path.read_bytes()
        payload, stored_digest = content[:-_DIGEST_SIZE], content[-_DIGEST_SIZE:]
        is_valid = hashlib.sha256(payload).digest() == stored_digest
    process_results = gather_object([(stored_digest, is_valid)])
    if any(result != (stored_digest, True) for result in process_results):
        raise CorruptCheckpointError(f"checkpoint {path} failed SHA-256 verification")
    return payload


def _copy_to_cpu(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return contiguous CPU copies of `tensors`."""
    return {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
