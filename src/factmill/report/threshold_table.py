"""The number and the expected precision of the new facts at each of several thresholds."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from factmill.evaluation.fact_selection import Row
from factmill.report.fact_sampling import MIN_THRESHOLD_FRACTION, EligibleFacts

_THRESHOLDS = 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99


def build_threshold_table(
    facts: EligibleFacts, validation_facts: pa.Table, default_threshold: float
) -> list[Row]:
    """Return one row per threshold, in the form that `precision.js` reads.

    Each list in a row has one element per name in `facts.relation_names`, and then the total.
    """
    min_threshold = MIN_THRESHOLD_FRACTION * default_threshold
    thresholds = {default_threshold, *(value for value in _THRESHOLDS if value >= min_threshold)}
    relation_count = len(facts.relation_names)
    relation_names = pa.array(facts.relation_names, pa.string())
    # A relation with no eligible fact gets the index `relation_count`, and counts in the total.
    validation_relations = pc.index_in(validation_facts["relation"], relation_names)
    validation_indices = validation_relations.fill_null(relation_count).to_numpy()
    validation_confidences = validation_facts["confidence"].to_numpy()
    rows = []
    for threshold in sorted(thresholds):
        is_selected = ~facts.in_kb & (facts.confidences >= threshold)
        relation_indices = facts.relation_indices[is_selected]
        columns = {
            "newCounts": (relation_indices, None),
            "confidenceSums": (relation_indices, facts.confidences[is_selected]),
            "validationCounts": (validation_indices[validation_confidences >= threshold], None),
        }
        row: Row = {"threshold": threshold}
        for name, (indices, weights) in columns.items():
            sums = np.bincount(indices, weights, relation_count)
            row[name] = np.append(sums[:relation_count], sums.sum()).round(4).tolist()
        rows.append(row)
    return rows
