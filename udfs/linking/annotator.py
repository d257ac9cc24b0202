"""Annotates a batch of pages with their sentences, mentions and entities."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from factmill.conf.settings import NO_NER
from factmill.core.ragged_arrays import Array, get_parent_indices, mark_group_starts
from factmill.core.values import get_value_parser
from factmill.resources.downloads import fetch_spacy_pipeline
from factmill.resources.stop_words import load_stop_words
from factmill.resources.tokenizer import list_single_token_words
from factmill.udfs.linking.annotations import (
    Annotations,
    Candidates,
    ClusteredMentions,
    merge_clusters,
)
from factmill.udfs.linking.catalog import EntityCatalog
from factmill.udfs.linking.clustering import MentionClusterer
from factmill.udfs.linking.mention_detection import MentionDetector
from factmill.udfs.linking.ner import EntityRecognizer, TermLabels
from factmill.udfs.text import english, word_classes
from factmill.udfs.text.characters import Text
from factmill.udfs.text.given_names import load_given_names
from factmill.udfs.text.line_wrapping import LINE_TERMINATORS
from factmill.udfs.text.normalization import NormalizedText
from factmill.udfs.text.sentence_splitting import SentenceSplitter, select_outside_spans
from factmill.udfs.text.spacy_pipeline import PipelineFiles
from factmill.udfs.text.terms import Terms, hash_words
from factmill.udfs.text.word_classes import TermFeatures, WordClassifier

COLUMNS = ["id", "title", "text", "mentions", "links", "linked", "one_sentence"]
NEW_KINDS = "names", "dates", "numbers"

_LINE_TERMINATORS = np.array(list(map(ord, LINE_TERMINATORS)), dtype=np.uint32)


class PageAnnotator:
    """A broadcast annotator. A page's annotations depend on no other page.

    `new_kinds` are the kinds of mention that are kept although the KB lacks them.
    """

    def __init__(
        self,
        entities: pa.Table,
        language: str = "en",
        stop_words: Collection[str] = (),
        common_words: Collection[str] = (),
        new_kinds: Collection[str] = NEW_KINDS,
        recognizer: EntityRecognizer | None = None,
    ) -> None:
        self._recognizer, given_names = recognizer, load_given_names()
        self._splitter = SentenceSplitter(language, stop_words)
        stop_hashes = hash_words(stop_words)
        self.catalog = EntityCatalog(entities, language, stop_hashes, common_words)
        self._detector = MentionDetector(self.catalog, language, "names" in new_kinds)
        word_hashes = {
            word_classes.STOP_WORD: stop_hashes,
            word_classes.COMMON_WORD: hash_words(common_words),
            word_classes.GIVEN_NAME: hash_words(given_names),
            word_classes.MALE_NAME: hash_words(
                n for n, gender in given_names.items() if gender == "male"
            ),
            word_classes.FEMALE_NAME: hash_words(
                n for n, gender in given_names.items() if gender == "female"
            ),
            word_classes.ABSTRACT_NOUN: hash_words(
                w for w in common_words if w.endswith(english.ABSTRACT_ENDINGS)
            ),
            word_classes.ADVERB: hash_words(
                w for w in common_words if w.endswith(english.ADVERB_ENDINGS)
            ),
            word_classes.MONTH: hash_words(get_value_parser(language).months),
            word_classes.DESCRIPTOR: self.catalog.descriptors,
        }
        self._classifier = WordClassifier(language, word_hashes)
        self._clusterer = MentionClusterer(self.catalog, self._classifier, new_kinds)

    def annotate_pages(self, pages: pa.RecordBatch) -> Annotations:
        """Annotate `pages`, which has `COLUMNS`. Either all rows or none must be `linked`."""
        is_linked = pages["linked"].true_count > 0
        normalized = NormalizedText(pages["text"].to_pylist(), keep_offsets=is_linked)
        line_starts, sentence_starts = self._split_sentences(normalized.text, pages["one_sentence"])
        if is_linked:
            mentions = _read_given_mentions(normalized, pages["mentions"], self.catalog)
        else:
            mentions = self._link_mentions(pages, normalized, line_starts, sentence_starts)
        sentence_starts = select_outside_spans(sentence_starts, mentions.starts, mentions.ends)
        return Annotations(normalized, sentence_starts, mentions)

    def _split_sentences(self, text: Text, is_one_sentence: pa.Array) -> tuple[Array, Array]:
        """Return the offsets at which lines start, and those at which sentences start."""
        code_points = text.code_points
        rare = np.flatnonzero((code_points < ord(" ")) | (code_points > 0x2000))
        line_ends = rare[np.isin(code_points[rare], _LINE_TERMINATORS)] + 1
        line_starts = _merge_offsets(text.starts, line_ends[:-1])
        starts = _merge_offsets(line_starts, self._splitter.find_sentence_starts(text.string))
        is_split = ~is_one_sentence.to_numpy(zero_copy_only=False)[text.get_segment_indices(starts)]
        return line_starts, _merge_offsets(text.starts, starts[is_split])

    def _link_mentions(
        self,
        pages: pa.RecordBatch,
        normalized: NormalizedText,
        line_starts: Array,
        sentence_starts: Array,
    ) -> ClusteredMentions:
        text = normalized.text
        terms = Terms(text)
        features = TermFeatures(terms, self._classifier.classify_terms(terms), sentence_starts)
        recognizer = self._recognizer
        recognized = recognizer.recognize_entities(text, sentence_starts) if recognizer else None
        link_starts, link_ends, links = _read_spans(normalized, pages["links"])
        names, table, values = self._detector.detect_mentions(
            features,
            TermLabels(features, recognized),
            line_starts,
            pages["title"],
            (link_starts, link_ends, links.field("target")),
        )
        return merge_clusters(
            self._clusterer.cluster_names(text, names, table, pages["id"]),
            self._clusterer.cluster_values(text, values),
        )


def create_annotator(
    entities: pa.Table, language: str, tokenizer_json: str, new_kinds: Collection[str], ner: str
) -> PageAnnotator:
    """Return an annotator whose common words are the tokenizer's. `ner` is fetched if necessary."""
    recognizer = None
    if ner != NO_NER:
        recognizer = EntityRecognizer(
            PipelineFiles.read_directory(fetch_spacy_pipeline(ner, "ner"))
        )
    words = load_stop_words(language), list_single_token_words(tokenizer_json)
    return PageAnnotator(entities.sort_by("id"), language, *words, new_kinds, recognizer)


def _merge_offsets(first: Array, second: Array) -> Array:
    """Return the union of two sorted arrays. A merge sort is much faster than `np.union1d`."""
    merged = np.sort(np.append(first, second), kind="stable")
    return merged[mark_group_starts(merged)]


def _read_spans(
    normalized: NormalizedText, spans: pa.ListArray
) -> tuple[Array, Array, pa.StructArray]:
    """Return the starts and ends of a column of spans as offsets in the normalized text."""
    flat, pages = spans.flatten(), get_parent_indices(spans.value_lengths().to_numpy())
    starts, ends = (
        normalized.get_normalized_offsets(pages, flat.field(name).to_numpy())
        for name in ("start", "end")
    )
    return starts, ends, flat


def _read_given_mentions(
    normalized: NormalizedText, mentions: pa.ListArray, catalog: EntityCatalog
) -> ClusteredMentions:
    """Return the input mentions of linked pages. They may overlap."""
    starts, ends, flat = _read_spans(normalized, mentions)
    entities = catalog.normalize_value_ids(flat.field("entity"))
    ranks = pc.rank(entities, tiebreaker="dense").to_numpy().astype(np.int64)
    order = np.lexsort((ranks, ends, starts))
    order = order[mark_group_starts(starts[order], ends[order], ranks[order])]
    starts, ends = starts[order], ends[order]
    is_tail_only = flat.field("tail_only").to_numpy(zero_copy_only=False)[order]
    keys = (normalized.text.get_segment_indices(starts) << 32 | ranks[order]) << 1 | is_tail_only
    _, first, clusters = np.unique(keys, return_index=True, return_inverse=True)
    ones = np.ones(len(first), dtype=np.int64)
    ids = entities.take(order[first])
    candidates = Candidates(ones, ids, ones.astype(float), ones.astype(bool), is_tail_only[first])
    return ClusteredMentions(starts, ends, clusters, np.zeros_like(ones), candidates)
