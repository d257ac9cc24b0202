"""Mentions that come from markup: page titles and links."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from factmill.core.ragged_arrays import Array, compute_offsets
from factmill.core.values import parse_value
from factmill.udfs.linking import mentions as flags
from factmill.udfs.linking.catalog import EntityCatalog, ResolvedTitles
from factmill.udfs.linking.disambiguation import MAX_CANDIDATES
from factmill.udfs.linking.mention_context import MentionContext
from factmill.udfs.linking.mentions import CandidateTable, Mentions
from factmill.udfs.linking.spans import convert_to_terms, count_in_spans, select_longest_spans
from factmill.udfs.text.characters import SYLLABIC, Text
from factmill.udfs.text.terms import Terms
from factmill.udfs.text.word_classes import TermFeatures

_MAX_TITLE_WORDS = 10


def make_title_mentions(
    text: Text, titles: pa.Array, catalog: EntityCatalog
) -> tuple[Mentions, CandidateTable]:
    """Return a mention for each page title that is not a headline or a file name."""
    pages = pc.indices_nonzero(titles.is_valid()).to_numpy().astype(np.int64)
    resolved = catalog.resolve_titles(titles.take(pages))
    starts = text.starts[pages]
    mask = np.full(len(pages), flags.IS_TITLE)
    mentions, table = _make_mentions(resolved, pages, starts, starts, np.full(len(pages), -1), mask)
    is_name = pc.match_substring_regex(resolved.names, r"\p{Lu}|\p{Lo}").to_numpy(
        zero_copy_only=False
    )
    is_name &= pc.count_substring(resolved.names, " ").to_numpy() < _MAX_TITLE_WORDS
    return mentions.select_rows(np.flatnonzero(is_name | (mentions.candidate_counts > 0))), table


def make_link_mentions(
    features: TermFeatures,
    context: MentionContext,
    links: tuple[Array, Array, pa.Array],
    catalog: EntityCatalog,
    language: str,
) -> tuple[Mentions, CandidateTable, Array]:
    """Return a mention for each link, their candidates, and which of them are names.

    `links` are starts, ends and targets.
    A link's target is its entity, even if the KB lacks it. A link to a date is ignored.
    """
    terms, (starts, ends, targets) = features.terms, links
    first, last = convert_to_terms(terms, starts, ends)
    is_usable = (first < last) & (starts < ends)
    numeric = pc.indices_nonzero(pc.match_substring_regex(targets, r"\d")).to_numpy()
    is_usable[numeric] &= np.array(
        [not parse_value(t, language) for t in targets.take(numeric).to_pylist()], dtype=bool
    )
    usable = np.flatnonzero(is_usable)
    usable = usable[select_longest_spans(starts[usable], ends[usable])]
    starts, ends, first, last = starts[usable], ends[usable], first[usable], last[usable]
    mask = context.compute_flags(first, last, np.zeros(len(usable), dtype=bool)) | flags.IS_LINK
    resolved, pages = (
        catalog.resolve_titles(targets.take(usable)),
        terms.text.get_segment_indices(starts),
    )
    mentions, table = _make_mentions(
        resolved, pages, starts, ends, features.sentence_indices[first], mask
    )
    is_name = (
        count_in_spans(features.is_capitalized | (terms.character_classes == SYLLABIC), first, last)
        > 0
    )
    is_name &= pc.binary_length(resolved.names).to_numpy() > 0
    return mentions, table, is_name | (mentions.candidate_counts > 0)


def _make_mentions(
    titles: ResolvedTitles, pages: Array, starts: Array, ends: Array, sentences: Array, mask: Array
) -> tuple[Mentions, CandidateTable]:
    counts = titles.entity_counts
    mentions = Mentions(
        pages=pages,
        starts=starts,
        ends=ends,
        sentences=sentences,
        flags=mask | flags.IS_KB_NAME,
        ner_types=np.zeros(len(pages), dtype=np.int8),
        texts=titles.names,
        qualifiers=titles.qualifiers,
        candidate_starts=compute_offsets(counts)[:-1],
        candidate_counts=np.minimum(counts, MAX_CANDIDATES),
    )
    return mentions, CandidateTable(titles.entities, 1 / np.repeat(counts, counts))


def find_title_occurrences(terms: Terms, titles: Mentions) -> tuple[Array, Array]:
    """Return the spans of terms that repeat their page's title, if the KB lacks it."""
    string, spans = terms.text.string, []
    bounds = np.append(terms.text.starts, len(string))
    new = titles.select_rows(np.flatnonzero(titles.candidate_counts == 0))
    columns = new.texts.to_pylist(), bounds[new.pages].tolist(), bounds[new.pages + 1].tolist()
    for name, page_start, page_end in zip(*columns, strict=True):
        start = string.find(name, page_start, page_end)
        while start >= 0:
            end = start + len(name)
            if string[end] != "\n" or name.istitle():  # Otherwise it is a heading.
                spans.append((start, end))
            start = string.find(name, end, page_end)
    starts, ends = np.array(spans, dtype=np.int64).reshape(-1, 2).T
    first, last = convert_to_terms(terms, starts, ends)
    is_aligned = (terms.starts[first] == starts) & (terms.ends[last - 1] == ends)
    return first[is_aligned], last[is_aligned]
