"""Predict the relation, if any, between each list item and the title of its page."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from factmill.core import relation_masks, schemas
from factmill.core.ragged_arrays import Array, build_record_batch
from factmill.models.svm.classifiers import Classifiers

BELOW_MIN_CONFIDENCE = "mentions below min_confidence"

# Maps each per-item column of `answers` to its source column in `lists`.
_ITEM_SOURCE_COLUMNS = {
    "tail": "tails",
    "key": "keys",
    "line_start": "line_starts",
    "sentence_start": "sentence_starts",
    "sentence_end": "sentence_ends",
    "tail_start": "starts",
    "tail_end": "ends",
}


@dataclass
class MentionClassifier:
    """A UDF that maps rows of `lists` to rows of `answers`."""

    relations: list[str]
    classifiers: Classifiers | None
    """None selects the dictionary baseline, which predicts every occurrence of a KB tail."""
    min_confidence: float

    def __call__(
        self, batches: Iterator[pa.RecordBatch], drop_counts: Counter[str]
    ) -> Iterator[pa.RecordBatch]:
        for lists in batches:
            yield self.classify_items(lists, drop_counts)

    def classify_items(self, lists: pa.RecordBatch, drop_counts: Counter[str]) -> pa.RecordBatch:
        """Return a row for each (item, relation) whose confidence is at least `min_confidence`."""
        confidences = self._compute_confidences(lists)
        list_indices = pc.list_parent_indices(lists["keys"])
        # A fact's tail must differ from its head.
        item_heads = lists["head"].take(list_indices)
        is_head = pc.equal(lists["tails"].flatten(), item_heads).fill_null(False)
        confidences[is_head.to_numpy(zero_copy_only=False)] = 0
        is_selected = (confidences >= self.min_confidence) & (confidences > 0)
        drop_counts[BELOW_MIN_CONFIDENCE] += int((~is_selected.any(axis=1)).sum())

        item_indices, relation_indices = np.nonzero(is_selected)
        list_columns = {
            name: lists[name].take(list_indices.take(item_indices))
            for name in ("page", "head", "score_only")
        }
        item_columns = {
            name: lists[source_name].flatten().take(item_indices)
            for name, source_name in _ITEM_SOURCE_COLUMNS.items()
        }
        return build_record_batch(
            schemas.ANSWERS,
            relation=pa.array(self.relations).take(relation_indices),
            confidence=confidences[is_selected],
            in_kb=self._unpack_mask_column(lists, "label_masks")[is_selected],
            in_dictionary=self._unpack_mask_column(lists, "tail_masks")[is_selected],
            **list_columns,
            **item_columns,
        )

    def _compute_confidences(self, lists: pa.RecordBatch) -> Array:
        """Return the confidences as an array of shape [items, relations]."""
        if self.classifiers:
            return self.classifiers.predict_probabilities(lists)
        is_known_name = lists["ways"].flatten().to_numpy() & schemas.CandidateSource.KNOWN_NAME != 0
        is_tail = self._unpack_mask_column(lists, "tail_masks")
        return (is_tail & is_known_name[:, None]).astype(float)

    def _unpack_mask_column(self, lists: pa.RecordBatch, column_name: str) -> Array:
        return relation_masks.unpack_masks(
            lists[column_name].flatten().to_numpy(), len(self.relations)
        )
