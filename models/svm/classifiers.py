"""DIEJOB's trained classifiers, stored as arrays so that executors do not need scikit-learn."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import safetensors.numpy
from numpy.typing import NDArray
from scipy import sparse, special
from upath import UPath

from factmill.core.schemas import CandidateSource

Array = NDArray[Any]


class FeatureMatrices:
    """Rows of `lists` as sparse binary matrices, with a column for each feature in `vocabulary`."""

    def __init__(self, lists: pa.RecordBatch, vocabulary: Array) -> None:
        self.list_indices = pc.list_parent_indices(lists["features"]).to_numpy()
        self._context_matrix = _build_indicator_matrix(lists["context"], vocabulary)
        self._item_matrix = _build_indicator_matrix(lists["features"].flatten(), vocabulary)

    def build_list_matrix(self) -> sparse.csr_array:
        """Return a row per list: the union of its context features and its items' features."""
        list_count, item_count = self._context_matrix.shape[0], len(self.list_indices)
        entries = np.ones(item_count), (self.list_indices, np.arange(item_count))
        membership_matrix = sparse.csr_array(entries, shape=(list_count, item_count))
        return (self._context_matrix + membership_matrix @ self._item_matrix).sign()

    def build_item_matrix(self, item_indices: Array) -> sparse.csr_array:
        """Return a row per selected item: its features plus the context features of its list."""
        list_indices = self.list_indices[item_indices]
        return self._item_matrix[item_indices] + self._context_matrix[list_indices]

    def compute_item_logits(self, weights: Array) -> Array:
        """Return `build_item_matrix(all items) @ weights`, multiplying each context only once."""
        context_logits = self._context_matrix @ weights
        return self._item_matrix @ weights + context_logits[self.list_indices]


def _build_indicator_matrix(features: pa.ListArray, vocabulary: Array) -> sparse.csr_array:
    """Return a binary matrix of shape [rows, vocabulary], ignoring out-of-vocabulary features."""
    vocabulary_indices = pc.index_in(features.flatten(), pa.array(vocabulary, pa.int32()))
    column_indices = vocabulary_indices.fill_null(-1).to_numpy()
    is_in_vocabulary = column_indices >= 0
    list_offsets = np.append(0, np.cumsum(features.value_lengths().to_numpy()))
    row_offsets = np.append(0, np.cumsum(is_in_vocabulary))[list_offsets]
    entries = np.ones(row_offsets[-1]), column_indices[is_in_vocabulary], row_offsets
    return sparse.csr_array(entries, shape=(len(features), len(vocabulary)))


@dataclass
class Classifiers:
    """A classifier per relation, whose logit is linear in the list and item features.

    The field names are the tensor names in the saved file.
    """

    features: Array
    list_weights: Array
    item_weights: Array
    """Both weight arrays have shape [features, relations], and include their ensemble weight."""
    bias: Array
    """Negative infinity for a relation that had too few training examples."""

    def predict_probabilities(self, lists: pa.RecordBatch) -> Array:
        """Return an [items, relations] array, nonzero only for each item's most likely relation."""
        matrices = FeatureMatrices(lists, self.features)
        list_logits = matrices.build_list_matrix() @ self.list_weights
        logits = list_logits[matrices.list_indices] + self.bias
        if self.item_weights.any():
            logits += matrices.compute_item_logits(self.item_weights)
        else:
            # Overlapping candidate spans tie without an item model, so only noun chunks are kept.
            logits[lists["ways"].flatten().to_numpy() & CandidateSource.CHUNK == 0] = -np.inf
        is_most_likely = np.arange(logits.shape[1]) == logits.argmax(axis=1)[:, None]
        return special.expit(logits) * is_most_likely

    def save_weights(self, path: UPath) -> None:
        """Write the arrays to `path` in safetensors format."""
        arrays = {
            field.name: np.ascontiguousarray(getattr(self, field.name)) for field in fields(self)
        }
        path.write_bytes(safetensors.numpy.save(arrays))

    @classmethod
    def load_weights(cls, path: UPath) -> Self:
        """Read classifiers from the safetensors file at `path`."""
        return cls(**safetensors.numpy.load(path.read_bytes()))
