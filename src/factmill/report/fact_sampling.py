"""Sampling and serialization of the facts that the report lists."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from factmill.core.ragged_arrays import Array, mark_group_starts
from factmill.evaluation.confidences import JOINED
from factmill.evaluation.fact_selection import Row, add_tail_is_new
from factmill.evaluation.reviews import FACT_KEY_COLUMNS
from factmill.report.evidence_segments import split_evidence
from factmill.storage.store import Store

# Facts are listed down to this fraction of the threshold, where review labels are informative.
MIN_THRESHOLD_FRACTION = 0.2
_MAX_PAGES_PER_FACT = 3
_ELIGIBLE_SCHEMA = pa.schema(
    {
        "row_index": pa.int64(),
        "relation": pa.string(),
        "confidence": pa.float64(),
        "in_kb": pa.bool_(),
        "is_reviewed": pa.bool_(),
    }
)


@dataclass
class EligibleFacts:
    """Columns of the facts that the report may list, in the order of the `facts` table."""

    relation_names: list[str]
    relation_indices: Array
    confidences: Array
    in_kb: Array
    is_reviewed: Array
    """Whether `reviews` has a label for the fact."""
    row_indices: Array
    """The fact's index in the `facts` table."""


def load_eligible_facts(store: Store, threshold: float, reviews: pa.Table) -> EligibleFacts:
    reviewed_keys = _join_fact_keys(reviews)
    batches, batch_start = [], 0
    for batch in store.iterate_batches("facts", [*FACT_KEY_COLUMNS, "confidence", "in_kb"]):
        indices = np.flatnonzero(
            batch["confidence"].to_numpy() >= MIN_THRESHOLD_FRACTION * threshold
        )
        rows = batch.take(indices)
        columns = rows.select(["relation", "confidence", "in_kb"]).columns
        is_reviewed = pc.is_in(_join_fact_keys(rows), reviewed_keys)
        batches.append(
            pa.record_batch([batch_start + indices, *columns, is_reviewed], _ELIGIBLE_SCHEMA)
        )
        batch_start += len(batch)
    table = pa.Table.from_batches(batches, _ELIGIBLE_SCHEMA)
    relations = table["relation"].combine_chunks().dictionary_encode()
    return EligibleFacts(
        relation_names=relations.dictionary.to_pylist(),
        relation_indices=relations.indices.to_numpy(),
        confidences=table["confidence"].to_numpy(),
        in_kb=table["in_kb"].to_numpy(),
        is_reviewed=table["is_reviewed"].to_numpy(),
        row_indices=table["row_index"].to_numpy(),
    )


def _join_fact_keys(rows: pa.Table | pa.RecordBatch) -> pa.Array | pa.ChunkedArray:
    return pc.binary_join_element_wise(*rows.select(FACT_KEY_COLUMNS).columns, "\0")


def rank_within_groups(group_indices: Array) -> Array:
    """Return, for each element, the number of earlier elements with the same value."""
    order = np.argsort(group_indices, kind="stable")
    positions = np.arange(len(order))
    group_starts = np.maximum.accumulate(positions * mark_group_starts(group_indices[order]))
    ranks = np.empty_like(positions)
    ranks[order] = positions - group_starts
    return ranks


def select_listed_facts(facts: EligibleFacts, limit: int, queued_indices: Array) -> Array:
    """Return at most `limit` sorted indices of `facts`, which include `queued_indices`.

    Of the others, half are each relation's highest-confidence new facts, and half are evenly
    spaced.
    """
    all_indices = np.arange(len(facts.relation_indices))
    if len(all_indices) <= limit:
        return all_indices
    new_indices = np.flatnonzero(~facts.in_kb)
    new_indices = new_indices[np.argsort(-facts.confidences[new_indices], kind="stable")]
    ranks = rank_within_groups(facts.relation_indices[new_indices])
    top_count = (limit - len(np.unique(queued_indices))) // 2
    top_indices = new_indices[np.argsort(ranks, kind="stable")[:top_count]]
    selected_indices = np.union1d(queued_indices, top_indices)
    remaining_indices = np.delete(all_indices, selected_indices)
    even_positions = np.linspace(0, len(remaining_indices) - 1, limit - len(selected_indices))
    return np.union1d(selected_indices, remaining_indices[even_positions.astype(int)])


def load_listed_facts(store: Store, row_indices: Array) -> list[Row]:
    """Return the facts at the sorted `row_indices`, in the form that `fact_rows.js` reads."""
    facts: list[Row] = []
    batch_start = 0
    for batch in store.iterate_batches("facts"):
        if len(facts) == len(row_indices):
            break
        batch_end = batch_start + len(batch)
        is_in_batch = (row_indices >= batch_start) & (row_indices < batch_end)
        selected_facts = batch.take(row_indices[is_in_batch] - batch_start)
        facts += map(_serialize_fact, _truncate_evidence(add_tail_is_new(selected_facts)))
        batch_start = batch_end
    _add_page_titles(store, [record for fact in facts for record in fact["evidence"]])
    return facts


def _add_page_titles(store: Store, records: list[Row]) -> None:
    """Set the `title` of each record whose page has one that differs from its id."""
    if not store.find_manifest("pages"):
        return
    is_listed = pc.field("id").isin(pa.array({record["page"] for record in records}, pa.string()))
    has_title = pc.field("title") != pc.field("id")
    pages = store.open_dataset("pages").to_table(["id", "title"], is_listed & has_title)
    titles = dict(zip(*pages.to_pydict().values(), strict=True))
    for record in records:
        record["title"] = titles.get(record["page"])


def _truncate_evidence(facts: pa.RecordBatch) -> list[Row]:
    """Convert `facts` to rows with only their first evidence records: there may be thousands."""
    records = facts["evidence"].flatten()
    fact_indices = pc.list_parent_indices(facts["evidence"]).to_numpy()
    extractor_indices = records.field("extractor").dictionary_encode().indices.to_numpy()
    group_starts = np.flatnonzero(mark_group_starts(fact_indices, extractor_indices))
    group_sizes = np.diff(group_starts, append=len(fact_indices)).tolist()
    best_records = records.take(group_starts).to_pylist()
    rows = [
        row | {"extractor_confidences": {}, "evidence": []}
        for row in facts.drop_columns("evidence").to_pylist()
    ]
    for start, size, best_record in zip(group_starts, group_sizes, best_records, strict=True):
        row, extractor = rows[fact_indices[start]], best_record["extractor"]
        if not row["evidence"]:
            row["evidence"] = records.slice(start, min(size, _MAX_PAGES_PER_FACT)).to_pylist()
            row["page_count"] = size
        if extractor != JOINED:
            row["extractor_confidences"][extractor] = round(best_record["confidence"], 3)
    return rows


def _serialize_fact(fact: Row) -> Row:
    return {
        "ids": [fact["head"], fact["relation"], fact["tail"]],
        "head": fact["head_name"],
        "tail": fact["tail_name"],
        "isNewHead": not fact["head_in_kb"],
        "isNewTail": fact["tail_is_new"],
        "confidence": fact["confidence"],
        "score": fact["score"],
        "inKb": fact["in_kb"],
        "foundBy": fact["found_by"],
        "extractorConfidences": fact["extractor_confidences"],
        "pageCount": fact["page_count"],
        "evidence": [
            {
                "page": record["page"],
                "segments": split_evidence(record, fact["head_name"]),
                "inferredFrom": record.get("inferred_from"),
                "entailment": record.get("entailment"),
            }
            for record in fact["evidence"]
        ],
    }
