"""Groups the mentions of a batch into clusters, each with its candidate ids."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from factmill.core.entity_types import EntityType
from factmill.core.ragged_arrays import Array, concatenate_ranges, get_parent_indices
from factmill.udfs.linking import mentions as flags
from factmill.udfs.linking.abbreviations import resolve_abbreviations
from factmill.udfs.linking.anaphora import AnaphorResolver
from factmill.udfs.linking.annotations import Candidates, ClusteredMentions
from factmill.udfs.linking.catalog import EntityCatalog
from factmill.udfs.linking.coreference import (
    NameResolver,
    find_first_occurrences,
    mark_possible_people,
)
from factmill.udfs.linking.entity_ids import make_entity_ids
from factmill.udfs.linking.mentions import CandidateTable, Mentions
from factmill.udfs.linking.value_detection import ValueMentions
from factmill.udfs.text.characters import Text
from factmill.udfs.text.word_classes import WordClassifier


@dataclass
class MentionClusterer:
    catalog: EntityCatalog
    classifier: WordClassifier
    new_kinds: Collection[str]

    def cluster_names(
        self, text: Text, mentions: Mentions, table: CandidateTable, page_ids: pa.Array
    ) -> ClusteredMentions:
        is_anaphor = mentions.has_flag(flags.IS_ANAPHOR)
        names, anaphors = (
            mentions.select_rows(np.flatnonzero(mask)) for mask in (~is_anaphor, is_anaphor)
        )
        resolver = NameResolver(text.string, names, table, self.catalog.types, self.classifier)
        clusters = resolve_abbreviations(text.string, resolver, resolver.resolve_names())
        traits = resolver.evidence.infer_traits(
            np.where(clusters < 0, np.arange(len(names)), clusters)
        )
        is_title, is_clustered = names.has_flag(flags.IS_TITLE), clusters >= 0
        # A title that the text never repeats may be a headline, which "he" does not refer to.
        is_mentioned = np.bincount(clusters[is_clustered & ~is_title], minlength=len(names)) > 0
        can_be_person = mark_possible_people(traits, resolver.names, resolver.name) & (
            is_mentioned | resolver.is_known
        )
        antecedents = AnaphorResolver(
            text.string, names, clusters, traits, can_be_person
        ).resolve_anaphors(anaphors)

        # A new entity is named by its page's title, if it has that in its cluster.
        namers = np.arange(len(names))
        namers[clusters[is_title & is_clustered]] = np.flatnonzero(is_title & is_clustered)
        starts, ends = (
            np.append(names.starts, anaphors.starts),
            np.append(names.ends, anaphors.ends),
        )
        clusters = np.append(np.where(is_title, -1, clusters), antecedents)
        is_kept = np.append(resolver.is_known | ("names" in self.new_kinds), False)[clusters]
        indices, roots = pd.factorize(clusters[is_kept])
        is_known, new_roots = resolver.is_known[roots], roots[~resolver.is_known[roots]]
        new_ids = make_entity_ids(
            names.select_rows(namers[new_roots]),
            resolver.names,
            resolver.name[namers[new_roots]],
            traits.types[new_roots],
            page_ids,
        )
        counts = np.where(is_known, names.candidate_counts[roots], 1)
        rows = np.where(
            is_known[get_parent_indices(counts)],
            concatenate_ranges(names.candidate_starts[roots], counts),
            -1,
        )
        entities, probabilities = (
            np.append(table.entities, -1)[rows],
            np.append(table.probabilities, 1.0)[rows],
        )
        # An adjective such as "Canadian" is the tail of a nationality, and the head of nothing.
        is_adjective = np.repeat(~is_known & (traits.types[roots] == EntityType.GROUP), counts)
        candidates = Candidates(
            counts, self._get_ids(entities, new_ids), probabilities, entities >= 0, is_adjective
        )
        return ClusteredMentions(
            starts[is_kept], ends[is_kept], indices, traits.types[roots], candidates
        )

    def cluster_values(self, text: Text, values: ValueMentions) -> ClusteredMentions:
        is_requested = np.where(
            values.is_date, "dates" in self.new_kinds, "numbers" in self.new_kinds
        )
        values = values.select_spans((values.entities >= 0) | (is_requested & (values.ids != "")))
        id_indices = np.where(values.entities >= 0, ~values.entities, pd.factorize(values.ids)[0])
        keys = (text.get_segment_indices(values.starts) << 33) + id_indices
        clusters, first = pd.factorize(find_first_occurrences(keys))
        distinct = values.select_spans(first)
        is_new, ones = distinct.entities < 0, np.ones(len(first), dtype=np.int64)
        ids = self._get_ids(distinct.entities, pa.array(distinct.ids[is_new], pa.string()))
        types = np.where(distinct.is_date, EntityType.DATE, EntityType.NUMBER)
        return ClusteredMentions(
            values.starts,
            values.ends,
            clusters,
            types,
            Candidates(ones, ids, ones.astype(float), ~is_new, is_new),
        )

    def _get_ids(self, entities: Array, new_ids: pa.Array) -> pa.Array:
        """Return the ids of KB `entities`, with the next of `new_ids` in place of each -1."""
        is_new = entities < 0
        return pc.replace_with_mask(
            self.catalog.ids.take(pa.array(entities, mask=is_new)), pa.array(is_new), new_ids
        )
