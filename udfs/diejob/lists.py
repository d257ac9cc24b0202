"""Find the lists in parsed lines, and compute their features and distant labels."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from factmill.core import relation_masks, schemas
from factmill.core.feature_kinds import FeatureKind
from factmill.core.name_normalization import get_title_keys, normalize_singular_name
from factmill.core.ragged_arrays import (
    Array,
    align_batches_to_groups,
    build_list_array,
    build_record_batch,
    concatenate_ranges,
    get_parent_indices,
    mark_batch_group_starts,
    mark_group_starts,
)
from factmill.udfs.diejob.features import FeatureExtractor, FeatureSets, hash_strings
from factmill.udfs.diejob.kb_index import KbIndex, KeyLookup
from factmill.udfs.diejob.list_items import ListItems, find_items
from factmill.udfs.diejob.parsed_tokens import ParsedTokens

SCHEMA = schemas.drop_columns(schemas.LISTS, "id")
_BLOCK_KEY_COLUMNS = ["page", "block"]
# A tail gets one feature for each doubling of its count in the KB, up to this limit.
_MAX_COUNT_FEATURES = 10


@dataclass
class ListFinder:
    """A UDF that maps lines to rows of `lists`.

    The input is `lines` joined with `parses` and the page columns, sorted by page and start.
    """

    kb_index: KbIndex
    section_masks: dict[str, int]
    """Maps a normalized heading to a bitmask of the relations that list it in `sections`."""

    def __call__(
        self, batches: Iterator[pa.RecordBatch], drop_counts: Counter[str]
    ) -> Iterator[pa.RecordBatch]:
        return map(self.find_lists, align_batches_to_groups(batches, _BLOCK_KEY_COLUMNS))

    def find_lists(self, lines: pa.RecordBatch) -> pa.RecordBatch:
        """Return a row for each list in `lines`, which must contain complete blocks."""
        tokens = ParsedTokens(lines)
        is_bullet = pc.equal(lines["kind"], schemas.BULLET).to_numpy(zero_copy_only=False)
        block_ids = np.where(
            is_bullet, np.cumsum(mark_batch_group_starts(lines, _BLOCK_KEY_COLUMNS)), -1
        )
        items = find_items(tokens, self.kb_index.lexicon, block_ids)
        extractor = FeatureExtractor(tokens, items)
        item_features = extractor.extract_item_features()
        context_features = extractor.extract_context_features(lines)

        # Dictionary encoding limits KB lookups to one for each distinct item text and title.
        starts, ends = tokens.starts[items.starts], tokens.ends[items.ends - 1]
        texts = tokens.text.get_substrings(starts, ends).dictionary_encode()
        distinct_keys = pa.array(
            map(normalize_singular_name, texts.dictionary.to_pylist()), pa.string()
        )
        key_indices = texts.indices.to_numpy()
        item_keys = distinct_keys.take(key_indices)
        lookup = self.kb_index.look_up_keys(distinct_keys.to_pylist())
        line_indices = tokens.line_indices[items.starts]
        titles = lines["title"].take(line_indices).dictionary_encode()
        distinct_titles, title_indices = titles.dictionary.to_pylist(), titles.indices.to_numpy()
        heads = [self.kb_index.resolve_head(title) for title in distinct_titles]

        item_count = len(key_indices)
        item_label_masks = np.zeros(item_count, dtype=np.int64)
        tail_items = np.flatnonzero(lookup.tail_counts.sum(axis=1)[key_indices])
        title_key_pairs = zip(
            title_indices[tail_items].tolist(), item_keys.take(tail_items).to_pylist(), strict=True
        )
        item_label_masks[tail_items] = [
            heads[title_index].relation_masks.get(key, 0) for title_index, key in title_key_pairs
        ]

        base_titles = pa.array(
            [get_title_keys(title)[-1] for title in distinct_titles], pa.string()
        )
        is_title = pc.equal(item_keys, base_titles.take(title_indices))
        title_items = np.flatnonzero(is_title.to_numpy(zero_copy_only=False))
        item_features.add_features(FeatureKind.SHAPE, title_items, 0, 3)
        key_hashes = hash_strings(distinct_keys.to_pylist())[key_indices]
        item_features.add_features(FeatureKind.PHRASE, np.arange(item_count), key_hashes)
        self._add_membership_features(
            item_features, context_features, items, lookup, key_indices, item_label_masks
        )

        is_first_item, list_lengths = (
            mark_group_starts(items.list_indices),
            np.bincount(items.list_indices),
        )
        page_columns = lines.select(["page", "structured", "score_only", "heading"])
        first_lines = page_columns.take(line_indices[is_first_item])
        is_score_only = lines["score_only"].to_numpy(zero_copy_only=False)[line_indices]
        list_label_masks = np.zeros(len(list_lengths), dtype=np.int64)
        np.bitwise_or.at(list_label_masks, items.list_indices, item_label_masks * ~is_score_only)

        # Adding `page_shifts` converts an offset in `tokens.text` to an offset in the page.
        page_shifts = lines["start"].to_numpy()[line_indices] - tokens.text.starts[line_indices]
        first_sentences = tokens.sentence_indices[items.starts]
        last_sentences = tokens.sentence_indices[items.ends - 1]
        sentence_starts = tokens.starts[tokens.sentence_offsets[first_sentences]]
        sentence_ends = tokens.ends[tokens.sentence_offsets[last_sentences + 1] - 1]
        first_phrases = items.phrase_indices[is_first_item]
        item_columns = {
            "phrases": items.phrase_indices - first_phrases[items.list_indices],
            "ways": items.candidate_sources,
            "keys": item_keys,
            "tails": pa.array(lookup.entity_ids, pa.string()).take(key_indices),
            "label_masks": item_label_masks,
            "tail_masks": relation_masks.pack_masks(lookup.tail_counts > 0)[key_indices],
            "concept_masks": relation_masks.pack_masks(lookup.is_instance)[key_indices],
            "features": item_features.to_arrow(),
            "line_starts": lines["start"].take(line_indices),
            "sentence_starts": sentence_starts + page_shifts,
            "sentence_ends": sentence_ends + page_shifts,
            "starts": starts + page_shifts,
            "ends": ends + page_shifts,
        }
        head_indices = title_indices[is_first_item]
        return build_record_batch(
            SCHEMA,
            **{name: first_lines[name] for name in ("page", "structured", "score_only")},
            head=pa.array([head.id for head in heads], pa.string()).take(head_indices),
            head_in_kb=np.array([head.in_kb for head in heads], dtype=bool)[head_indices],
            section_mask=self._get_section_masks(first_lines),
            label_mask=list_label_masks,
            context=context_features.to_arrow(),
            **{
                name: build_list_array(list_lengths, values)
                for name, values in item_columns.items()
            },
        )

    def _get_section_masks(self, lines: pa.RecordBatch) -> Array:
        """Return the relation mask of each line's heading, or 0 outside the structured corpus."""
        headings = lines["heading"].dictionary_encode()
        heading_masks = [
            self.section_masks.get(normalize_singular_name(heading), 0)
            for heading in headings.dictionary.to_pylist()
        ]
        is_structured = lines["structured"].to_numpy(zero_copy_only=False)
        return np.array(heading_masks, dtype=np.int64)[headings.indices.to_numpy()] * is_structured

    def _add_membership_features(
        self,
        item_features: FeatureSets,
        context_features: FeatureSets,
        items: ListItems,
        lookup: KeyLookup,
        key_indices: Array,
        item_label_masks: Array,
    ) -> None:
        """Add features to the KB tails and concept instances, and to lists that have several."""

        def add_sibling_features(member_items: Array, category_hash: Array) -> None:
            is_phrase_start = mark_group_starts(items.phrase_indices[member_items])
            phrase_counts = np.bincount(items.list_indices[member_items][is_phrase_start])
            for min_count in (2, 4):
                list_indices = np.flatnonzero(phrase_counts >= min_count)
                context_features.add_features(
                    FeatureKind.SIBLINGS, list_indices, category_hash, min_count
                )

        for index, relation in enumerate(self.kb_index.concepts_by_relation):
            # The page's head is excluded from the count, or the feature would leak the label.
            head_counts = lookup.tail_counts[key_indices, index] - (item_label_masks >> index & 1)
            member_items = np.flatnonzero(head_counts > 0)
            category_hash = hash_strings([f"tail of {relation}"])
            bit_lengths = np.log2(head_counts[member_items]).astype(np.int64) + 1
            feature_counts = np.minimum(bit_lengths, _MAX_COUNT_FEATURES)
            count_buckets = concatenate_ranges(np.zeros_like(feature_counts), feature_counts)
            item_features.add_features(
                FeatureKind.KB,
                member_items[get_parent_indices(feature_counts)],
                category_hash,
                count_buckets,
            )
            add_sibling_features(member_items, category_hash)
        for concept in {concept for concepts in lookup.concepts for concept in concepts}:
            is_instance = np.array([concept in concepts for concepts in lookup.concepts])
            member_items = np.flatnonzero(is_instance[key_indices])
            category_hash = hash_strings([concept])
            item_features.add_features(FeatureKind.CONCEPT, member_items, category_hash)
            add_sibling_features(member_items, category_hash)
