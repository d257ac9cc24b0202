"""Filtering of the stored facts, and flattening of each fact and its evidence into rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from factmill.core.errors import FactmillError
from factmill.core.metadata import FactsMetadata
from factmill.core.ragged_arrays import Array, mark_group_starts
from factmill.core.schemas import EVIDENCE, FACTS
from factmill.core.values import NEW_ENTITY_PREFIX
from factmill.storage.manifest import Manifest
from factmill.storage.store import Store

Row = dict[str, Any]
Batches = Iterator[pa.RecordBatch]

NEW_ENTITY_COLUMNS = ["head_in_kb", "tail_is_new"]
EXPORT_COLUMNS = [
    *("head", "relation", "tail", "head_name", "tail_name", "confidence", "in_kb"),
    *("page", "sentence", "tail_text", "sentence_start", "tail_start", "tail_end", "extractor"),
    *("found_by", "tail_is_text", *NEW_ENTITY_COLUMNS),
    *("head_text", "head_start", "head_end", "head_sentence", "head_sentence_start"),
    *("inferred_from", "entailment"),
]
_FIELDS = {field.name: field for field in (*EVIDENCE, *FACTS, pa.field("tail_is_new", pa.bool_()))}
EXPORT_SCHEMA = pa.schema(_FIELDS[name] for name in EXPORT_COLUMNS)
# The columns that are copied from the fact. The others come from an evidence record.
_FACT_COLUMNS = [name for name in EXPORT_COLUMNS if name not in EVIDENCE.names]
# Evaluation reads two columns that are not exported.
_EVALUATION_SCHEMA = pa.schema(
    [*EXPORT_SCHEMA, EVIDENCE.field("score_only"), pa.field("fact_confidence", pa.float64())]
)


@dataclass(frozen=True)
class Selection:
    """The filters and the row granularity of an export."""

    min_confidence: float | None = None
    """Defaults to the run's threshold."""
    by_page: bool = False
    extractor: str | None = None
    """Defaults to the extractor by which the table is sorted: `joined`, or the only one."""
    precision: float | None = None
    """The target precision of the new facts. Mutually exclusive with `min_confidence`."""
    only_new: bool = False
    pages: Sequence[str] | None = None
    heads: Sequence[str] | None = None

    def resolve_defaults(self, store: Store, version: Manifest | None = None) -> Selection:
        """Return a copy with the `extractor` and `min_confidence` that apply to `version`."""
        metadata = (version or store.get_manifest("facts")).decode_metadata(FactsMetadata)
        extractor = self.extractor or metadata.ranked_by
        if extractor not in metadata.thresholds:
            raise FactmillError(f"this config does not run {extractor}; see `extractors`")
        if self.precision is not None and self.min_confidence is not None:
            raise FactmillError("`precision` and `min_confidence` are mutually exclusive")
        if self.precision is not None:
            all_new_facts = Selection(min_confidence=0, extractor=extractor, only_new=True)
            batches = iterate_fact_batches(store, all_new_facts, version)
            confidences = [rows["confidence"].to_numpy() for rows in batches]
            threshold = _compute_precision_threshold(self.precision, confidences)
        elif self.min_confidence is not None:
            threshold = self.min_confidence
        else:
            threshold = metadata.thresholds[extractor]
        return replace(self, min_confidence=threshold, extractor=extractor, precision=None)

    def select_rows(self, facts: pa.RecordBatch) -> pa.RecordBatch:
        """Return the selected rows of a `facts` batch. Call `resolve_defaults` first."""
        if self.only_new:
            facts = facts.filter(pc.invert(facts["in_kb"]))
        if self.heads is not None:
            facts = facts.filter(pc.is_in(facts["head"], pa.array(self.heads, pa.string())))
        records = facts["evidence"].flatten()
        fact_indices = pc.list_parent_indices(facts["evidence"])
        confidences = records.field("page_confidence" if self.by_page else "confidence")
        is_selected = pc.and_(
            pc.equal(records.field("extractor"), self.extractor),
            pc.greater_equal(confidences, self.min_confidence),
        )
        if self.pages is not None:
            is_on_page = pc.is_in(records.field("page"), pa.array(self.pages, pa.string()))
            is_selected = pc.and_(is_selected, is_on_page)
        record_indices = np.flatnonzero(is_selected)
        if not self.by_page:
            record_indices = record_indices[
                mark_group_starts(fact_indices.to_numpy()[record_indices])
            ]
        records = records.take(record_indices)
        facts = add_tail_is_new(facts).select(_FACT_COLUMNS)
        facts = facts.take(fact_indices.take(record_indices))
        columns = {name: records.field(name) for name in EVIDENCE.names}
        columns |= {name: facts[name] for name in _FACT_COLUMNS}
        columns |= {
            "confidence": confidences.take(record_indices),
            "fact_confidence": records.field("confidence"),
        }
        arrays = [columns[name] for name in _EVALUATION_SCHEMA.names]
        return pa.RecordBatch.from_arrays(arrays, schema=_EVALUATION_SCHEMA)


def add_tail_is_new[T: (pa.Table, pa.RecordBatch)](facts: T) -> T:
    """Add whether each tail is an entity that the KB lacks, and so neither a value nor a phrase."""
    has_prefix = pc.starts_with(facts["tail"], NEW_ENTITY_PREFIX)
    return facts.append_column("tail_is_new", pc.and_(facts["tail_is_text"], has_prefix))


def _compute_precision_threshold(precision: float, confidence_batches: list[Array]) -> float:
    """Return the lowest threshold at which the mean confidence is at least `precision`."""
    confidences = np.concatenate([np.zeros(0), *confidence_batches])
    # Negation makes np.unique sort in descending order of confidence.
    negated_thresholds, counts = np.unique(-confidences, return_counts=True)
    thresholds = -negated_thresholds
    meets_precision = np.cumsum(thresholds * counts) / np.cumsum(counts) >= precision
    return float(thresholds[meets_precision][-1]) if meets_precision.any() else float("inf")


def iterate_fact_batches(
    store: Store, selection: Selection, version: Manifest | None = None
) -> Batches:
    """Yield the selected rows in stored order, with the export and evaluation columns."""
    version = version or store.get_manifest("facts")
    resolved_selection = selection.resolve_defaults(store, version)
    threshold = resolved_selection.min_confidence
    is_sorted = resolved_selection.extractor == version.decode_metadata(FactsMetadata).ranked_by
    for facts in store.iterate_batches("facts", version=version):
        if is_sorted and len(facts) and facts["confidence"][0].as_py() < threshold:
            return
        yield resolved_selection.select_rows(facts)


def iterate_fact_rows(store: Store, *args: Any, **kwargs: Any) -> Iterator[Row]:
    """Yield the rows of `Selection(*args, **kwargs)` as dictionaries."""
    for batch in iterate_fact_batches(store, Selection(*args, **kwargs)):
        yield from batch.to_pylist()
