"""Aggregation of evidence rows into reviewed facts with raw scores.

Spark runs it on rows partitioned by fact, and `Model.extract` on rows grouped by page.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from factmill.core.name_normalization import normalize_singular_name
from factmill.core.ragged_arrays import (
    Array,
    align_batches_to_groups,
    build_list_array,
    build_record_batch,
    mark_group_starts,
)
from factmill.core.schemas import EVIDENCE, FACTS
from factmill.core.values import get_new_entity_name
from factmill.evaluation import confidences
from factmill.evaluation.confidences import JOINED, Calibration
from factmill.evaluation.reviews import FACT_KEY_COLUMNS

INPUT_SCHEMA = pa.schema(
    [
        # Rows are merged if they have the same group and the same fact.
        pa.field("group", pa.int64()),
        *map(FACTS.field, FACT_KEY_COLUMNS),
        # The normalized name of a DIEJOB tail, and null for a DocDS tail.
        pa.field("key", pa.string()),
        pa.field("in_kb_by_id", pa.bool_()),
        # Whether the KB contains the fact under any name of its head and tail.
        pa.field("in_kb_by_name", pa.bool_()),
        pa.field("in_dictionary", pa.bool_()),
        *EVIDENCE,
    ]
)
SCHEMA = pa.schema(
    [
        *map(FACTS.field, [*FACT_KEY_COLUMNS, "score", "in_kb", "found_by", "evidence"]),
        # The review label, which is null for an unreviewed fact.
        pa.field("right", pa.bool_()),
    ]
)


@dataclass
class _Records:
    """Parallel arrays with one element per fact, page and extractor."""

    row_indices: Array
    """The input row that supplies the sentence and the offsets."""
    extractors: Array
    """Indices into `FactMerger.extractor_names`."""
    confidences: Array
    page_confidences: Array

    def concatenate(self, other: _Records) -> _Records:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return _Records(*map(np.concatenate, pairs))

    def take(self, indices: Array) -> _Records:
        return _Records(*(array[indices] for array in vars(self).values()))


@dataclass
class FactMerger:
    """A UDF that maps rows of `INPUT_SCHEMA`, sorted by `group`, to rows of `SCHEMA`."""

    thresholds: dict[str, float]
    """The raw threshold of each extractor, including `joined` if there are two."""
    rescores_answers: bool
    """Whether the reader has scored DIEJOB's answers instead of DocDS documents."""
    reviews: pa.Table
    reads_pages: bool = False
    """Whether the `docds` scores are the page reader's, which calibrates them itself."""
    is_verified: bool = False

    @property
    def ranked_by(self) -> str:
        """The extractor whose score ranks the facts."""
        return JOINED if JOINED in self.thresholds else min(self.thresholds)

    @property
    def extractor_names(self) -> list[str]:
        """The extractors in the order of a fact's evidence records."""
        return sorted(self.thresholds, key=lambda name: (name != self.ranked_by, name))

    def is_calibrated(self, extractor: str) -> bool:
        """Return whether the raw scores of `extractor` are already calibrated against the KB."""
        return self.reads_pages and extractor == "docds"

    def get_threshold(self, extractor: str, calibration: Calibration) -> float:
        """Return the default threshold of `extractor`, on the scale of its confidences."""
        threshold = self.thresholds[extractor]
        return threshold if self.is_calibrated(extractor) else calibration(threshold)

    def __call__(
        self, batches: Iterator[pa.RecordBatch], drop_counts: Counter[str]
    ) -> Iterator[pa.RecordBatch]:
        return map(self._merge_rows, align_batches_to_groups(batches, ["group"]))

    def _merge_rows(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        fact_indices, page_ranks = _index_facts(rows), _rank_strings(rows["page"])
        # One id for each (fact, page), which sorts by fact and then by page.
        page_groups = fact_indices * len(rows) + page_ranks
        records = self._select_best_records(rows, page_groups)
        key_rows = records.row_indices
        if self.reads_pages:
            records = self._aggregate_pages(records, fact_indices[key_rows])
        if JOINED in self.thresholds:
            records = records.concatenate(self._build_joined_records(rows, page_groups, records))
        sort_keys = (
            page_ranks[records.row_indices],
            -records.page_confidences,
            fact_indices[records.row_indices] * len(self.thresholds) + records.extractors,
        )
        records = records.take(np.lexsort(sort_keys))
        record_facts = fact_indices[records.row_indices]
        # An extractor's score for a fact is its maximum over pages.
        is_extractor_start = mark_group_starts(record_facts, records.extractors)
        max_confidences = _compute_group_maximums(records.confidences, is_extractor_start)
        records = replace(records, confidences=max_confidences[np.cumsum(is_extractor_start) - 1])

        def mark_flagged_facts(column: str) -> Array:
            return np.bincount(fact_indices, _convert_mask(rows[column])) > 0

        is_fact_start = mark_group_starts(record_facts)
        facts = rows.select(FACT_KEY_COLUMNS).take(records.row_indices[is_fact_start])
        labels = self._look_up_labels(facts, rows["key"].take(key_rows), fact_indices[key_rows])
        # DIEJOB treats accepted facts as KB triples, so `in_kb_by_name` is unreliable after review.
        is_unreviewed = _convert_mask(labels.is_null())
        in_kb = mark_flagged_facts("in_kb_by_id") | (
            mark_flagged_facts("in_kb_by_name") & is_unreviewed
        )
        return build_record_batch(
            SCHEMA,
            **{name: facts[name] for name in FACT_KEY_COLUMNS},
            score=records.confidences[is_fact_start],
            in_kb=in_kb,
            found_by=self._build_found_by(
                records, record_facts, mark_flagged_facts("in_dictionary")
            ),
            evidence=build_list_array(
                np.bincount(record_facts), self._build_evidence(rows, records)
            ),
            right=labels,
        )

    def _select_best_records(self, rows: pa.RecordBatch, page_groups: Array) -> _Records:
        """Return the highest-confidence row of each fact, page and extractor, in that order."""
        extractors = pc.index_in(rows["extractor"], pa.array(self.extractor_names)).to_numpy()
        page_confidences = rows["page_confidence"].to_numpy()
        groups = page_groups * len(self.thresholds) + extractors
        offsets = (rows[name].to_numpy() for name in ("sentence_start", "tail_end", "tail_start"))
        order = np.lexsort((*offsets, -page_confidences, groups))
        is_group_start = mark_group_starts(groups[order])
        best_rows = order[is_group_start]
        scores = _compute_group_maximums(rows["confidence"].to_numpy()[order], is_group_start)
        return _Records(best_rows, extractors[best_rows], scores, page_confidences[best_rows])

    def _aggregate_pages(self, records: _Records, record_facts: Array) -> _Records:
        """Sum the page reader's odds over each fact's pages (Eq. 5). No page exceeds the result."""
        is_reader = records.extractors == self.extractor_names.index("docds")
        odds = records.confidences / np.maximum(1 - records.confidences, np.finfo(float).eps)
        total_odds = np.bincount(record_facts, odds * is_reader)[record_facts]
        totals = total_odds / (total_odds + 1)
        if self.is_verified:  # Pages cannot add up to a fact that none of them states.
            maximums = np.zeros(record_facts.max(initial=0) + 1)
            np.maximum.at(maximums, record_facts, records.page_confidences * is_reader)
            is_unstated = maximums < self.thresholds["docds"]
            totals = np.minimum(totals, np.where(is_unstated, maximums, 1)[record_facts])
        totals = np.where(is_reader, totals, records.confidences)
        return replace(
            records,
            confidences=totals,
            page_confidences=np.minimum(records.page_confidences, totals),
        )

    def _build_joined_records(
        self, rows: pa.RecordBatch, page_groups: Array, records: _Records
    ) -> _Records:
        """Return a `joined` record for each fact and page, with the best record's sentence."""
        groups = page_groups[records.row_indices]
        is_group_start = mark_group_starts(groups)

        def get_scores(extractor: str, scores: Array) -> Array:
            is_extractor = records.extractors == self.extractor_names.index(extractor)
            return _compute_group_maximums(np.where(is_extractor, scores, 0), is_group_start)

        def get_max_centered_scores(scores: Array) -> Array:
            diejob_scores, docds_scores = (
                confidences.center_confidence(get_scores(name, scores), self.thresholds[name])
                for name in ("diejob", "docds")
            )
            maximums: Array = np.maximum(diejob_scores, docds_scores)
            return maximums

        if self.rescores_answers:
            dictionary_groups = page_groups[_convert_mask(rows["in_dictionary"])]
            joined_scores = joined_page_scores = confidences.join_scores(
                get_scores("diejob", records.page_confidences),
                get_scores("docds", records.page_confidences),
                np.isin(groups[is_group_start], dictionary_groups),
            )
        else:
            # Each extractor finds facts that the other cannot, so use the higher centered score.
            joined_scores = get_max_centered_scores(records.confidences)
            joined_page_scores = get_max_centered_scores(records.page_confidences)
        order = np.lexsort((records.extractors, -records.page_confidences, groups))
        best_rows = records.row_indices[order[is_group_start]]
        extractors = np.full(len(best_rows), self.extractor_names.index(JOINED))
        return _Records(best_rows, extractors, joined_scores, joined_page_scores)

    def _build_evidence(self, rows: pa.RecordBatch, records: _Records) -> pa.StructArray:
        columns = {
            "extractor": pa.array(self.extractor_names).take(records.extractors),
            "confidence": records.confidences,
            "page_confidence": records.page_confidences,
        }
        copied_names = [name for name in EVIDENCE.names if name not in columns]
        columns |= {name: rows[name].take(records.row_indices) for name in copied_names}
        return build_record_batch(EVIDENCE, **columns).to_struct_array()

    def _build_found_by(
        self, records: _Records, record_facts: Array, in_dictionary: Array
    ) -> pa.Array:
        """Return for each fact the extractors whose threshold it reaches, and `dictionary`."""
        masks = {}
        for name in sorted(self.thresholds.keys() - {JOINED}):
            is_extractor = records.extractors == self.extractor_names.index(name)
            is_found = is_extractor & (records.confidences >= self.thresholds[name])
            masks[name] = np.bincount(record_facts, is_found) > 0
        masks["dictionary"] = in_dictionary
        matrix = np.column_stack(list(masks.values()))
        names = pa.array(list(masks)).take(np.nonzero(matrix)[1])
        return build_list_array(matrix.sum(axis=1), names)

    def _look_up_labels(self, facts: pa.RecordBatch, keys: pa.Array, key_facts: Array) -> pa.Array:
        """Return the review label of each fact, or null. `key_facts` is the fact of each key.

        The review of a text tail applies to every surface form with the same key.
        """
        if not len(self.reviews):
            return pa.nulls(len(facts), pa.bool_())
        key_table = pa.table({"index": key_facts, "key": keys})
        fact_keys = key_table.group_by("index").aggregate([("key", "max")]).sort_by("index")
        labelled = pa.table(facts).append_column("index", fact_keys["index"])
        # A review may give a new entity by its name alone.
        names = map(get_new_entity_name, facts["tail"].to_pylist())
        name_keys = pa.array(
            [name and normalize_singular_name(name) for name in names], pa.string()
        )
        labelled = labelled.append_column(
            "key", pc.coalesce(fact_keys["key_max"].cast(pa.string()), name_keys)
        )
        key_columns = ["head", "relation", "key"]
        labels_by_key = self.reviews.group_by(key_columns).aggregate([("right", "all")])
        labelled = labelled.join(
            self.reviews.select([*FACT_KEY_COLUMNS, "right"]), FACT_KEY_COLUMNS
        )
        labelled = labelled.join(labels_by_key, key_columns).sort_by("index")
        return pc.coalesce(labelled["right"], labelled["right_all"]).combine_chunks()


def _index_facts(rows: pa.RecordBatch) -> Array:
    """Return a dense index of each row's group and fact."""
    indices = rows["group"].dictionary_encode().indices.to_numpy().astype(np.int64)
    for name in FACT_KEY_COLUMNS:
        combined = indices * len(rows) + rows[name].dictionary_encode().indices.to_numpy()
        indices = pa.array(combined).dictionary_encode().indices.to_numpy().astype(np.int64)
    fact_indices: Array = indices
    return fact_indices


def _rank_strings(strings: pa.Array) -> Array:
    """Return the zero-based rank of each string among the distinct `strings`."""
    encoded = strings.dictionary_encode()
    ranks: Array = pc.rank(encoded.dictionary).take(encoded.indices).to_numpy().astype(np.int64)
    return ranks - 1


def _compute_group_maximums(values: Array, is_group_start: Array) -> Array:
    maximums: Array = np.maximum.reduceat(values, np.flatnonzero(is_group_start))
    return maximums


def _convert_mask(mask: pa.Array) -> Array:
    array: Array = mask.to_numpy(zero_copy_only=False)
    return array
