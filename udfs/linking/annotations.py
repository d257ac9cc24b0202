"""The sentences, mentions and entities of a batch of pages."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from factmill.core.entity_types import EntityType
from factmill.core.ragged_arrays import (
    Array,
    compute_offsets,
    concatenate_ranges,
    get_parent_indices,
)
from factmill.udfs.text.normalization import NormalizedText


@dataclass
class Candidates:
    """The ids that each cluster may have, most probable first. Most clusters have one."""

    counts: Array
    """For each cluster. The other arrays have an element for each candidate."""
    ids: pa.Array
    probabilities: Array
    in_kb: Array
    is_tail_only: Array

    @cached_property
    def id_indices(self) -> Array:
        """An integer for each id, which is equal for equal ids."""
        return self.ids.dictionary_encode().indices.to_numpy()


@dataclass
class ClusteredMentions:
    """A cluster is all the mentions of one entity or value on one page."""

    starts: Array
    ends: Array
    clusters: Array
    cluster_types: Array
    """The `EntityType` of each cluster."""
    candidates: Candidates

    def mark_values(self) -> Array:
        """Return which mentions are dates, numbers or quantities."""
        return self.cluster_types[self.clusters] >= EntityType.DATE

    def expand_candidates(self, mentions: Array) -> tuple[Array, Array]:
        """Return pairs of an index into `mentions` and a candidate of that mention."""
        counts = self.candidates.counts[self.clusters[mentions]]
        first = compute_offsets(self.candidates.counts)[self.clusters[mentions]]
        return get_parent_indices(counts), concatenate_ranges(first, counts)


@dataclass
class Annotations:
    """Offsets refer to `normalized.text`, and `normalized` maps them to the source pages."""

    normalized: NormalizedText
    sentence_starts: Array
    """Sorted, and including the start of every page. A sentence ends where the next starts."""
    mentions: ClusteredMentions
    """Sorted by span. Only the given mentions of linked pages can overlap."""

    def get_sentence_indices(self) -> Array:
        """Return the index of the sentence of each mention."""
        return np.searchsorted(self.sentence_starts, self.mentions.starts, side="right") - 1


def merge_clusters(first: ClusteredMentions, second: ClusteredMentions) -> ClusteredMentions:
    """Return the mentions and clusters of `first` and `second`, sorted by start offset."""
    starts = np.append(first.starts, second.starts)
    order = np.argsort(starts, kind="stable")
    columns = zip(vars(first.candidates).values(), vars(second.candidates).values(), strict=True)
    return ClusteredMentions(
        starts[order],
        np.append(first.ends, second.ends)[order],
        np.append(first.clusters, second.clusters + len(first.cluster_types))[order],
        np.append(first.cluster_types, second.cluster_types),
        Candidates(
            *(
                pa.concat_arrays([a, b]) if isinstance(a, pa.Array) else np.append(a, b)
                for a, b in columns
            )
        ),
    )
