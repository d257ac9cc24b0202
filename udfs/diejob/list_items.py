"""Find the candidate tail phrases in parsed lines, and group them into lists."""

from dataclasses import dataclass

import numpy as np

from factmill.core.ragged_arrays import (
    Array,
    compute_offsets,
    concatenate_ranges,
    get_parent_indices,
    mark_group_starts,
)
from factmill.core.schemas import CandidateSource, WordClass
from factmill.udfs.diejob.parsed_tokens import ParsedTokens
from factmill.udfs.linking.lexicon import Lexicon
from factmill.udfs.text.characters import UPPER
from factmill.udfs.text.terms import Terms

MAX_BULLET_TOKENS = 5

# Adjectives of selection, quantity or degree, which are not part of an entity's name.
_QUANTIFIERS = frozenset(
    "other such many several certain various more most few some same own additional numerous "
    "different possible potential common commonest frequent less least only specific "
    "particular serious severe mild moderate fatal significant rare occasional new following "
    "main much further similar typical usual".split()
)
_HYPHENS = frozenset("-‐‑–")
_SIGNS = frozenset("+-−#")
_POSSESSIVES = frozenset(["'s", "’s"])
_PUNCTUATION = frozenset(",;:.()")
_COMPLEMENT_PREPOSITIONS = frozenset(["of"])


@dataclass
class ListItems:
    """Candidate token spans, sorted by list and then by position. Spans may overlap."""

    starts: Array
    ends: Array
    candidate_sources: Array
    """The `CandidateSource` flags of the rules that produced each item."""
    anchors: Array
    """The index of the token that attaches each item to the dependency tree of its sentence."""
    list_indices: Array
    phrase_indices: Array
    """Overlapping items of one list have the same phrase index."""
    is_bullet: Array


def find_items(tokens: ParsedTokens, lexicon: Lexicon, bullet_block_ids: Array) -> ListItems:
    """Return the candidate spans in `tokens`, grouped into lists.

    `bullet_block_ids` identifies the bullet list of each line, and is -1 for other lines.
    """
    chunk_starts, chunk_ends = _find_noun_chunks(tokens)
    spans_by_source = {
        CandidateSource.CHUNK: (chunk_starts, chunk_ends),
        CandidateSource.KNOWN_NAME: _find_known_names(tokens, lexicon),
        CandidateSource.WITH_COMPLEMENT: _find_complement_spans(tokens, chunk_starts, chunk_ends),
        CandidateSource.WITH_PARTICIPLE: _find_participle_spans(tokens, chunk_starts, chunk_ends),
        CandidateSource.WHOLE_BULLET: _find_short_bullets(tokens, bullet_block_ids >= 0),
    }
    # A pair (a, b) is encoded as the integer a * radix + b, which preserves the order of pairs.
    radix = len(tokens) + 1
    span_keys = np.concatenate([starts * radix + ends for starts, ends in spans_by_source.values()])
    distinct_keys, item_indices = np.unique(span_keys, return_inverse=True)
    span_counts = [len(starts) for starts, _ in spans_by_source.values()]
    sources = np.bincount(item_indices, np.repeat(list(spans_by_source), span_counts))
    starts, ends = np.divmod(distinct_keys, radix)

    # An item whose root is inside a chunk is an alternative span for it, with the same anchor.
    chunk_lengths = chunk_ends - chunk_starts
    chunk_indices = np.full(len(tokens), -1)
    chunk_indices[concatenate_ranges(chunk_starts, chunk_lengths)] = get_parent_indices(
        chunk_lengths
    )
    anchors = _find_span_roots(tokens, starts, ends)
    is_in_chunk = chunk_indices[anchors] >= 0
    chunk_roots = _find_span_roots(tokens, chunk_starts, chunk_ends)
    anchors[is_in_chunk] = chunk_roots[chunk_indices[anchors[is_in_chunk]]]

    # A list's key is its first conjunct, or its block id for the phrases that start bullets.
    list_keys = tokens.find_ancestors(_mark_conjuncts(tokens))[anchors]
    line_indices = tokens.line_indices[starts]
    is_first_in_line = mark_group_starts(line_indices)
    first_list_keys = list_keys[is_first_in_line][np.cumsum(is_first_in_line) - 1]
    starts_line = (list_keys == first_list_keys) | (starts == tokens.line_offsets[line_indices])
    is_bullet = starts_line & (bullet_block_ids[line_indices] >= 0)
    list_keys = np.where(is_bullet, radix + bullet_block_ids[line_indices], list_keys)

    order = np.argsort(list_keys, kind="stable")
    list_indices = np.cumsum(mark_group_starts(list_keys[order])) - 1
    starts, ends, sources = starts[order], ends[order], sources[order].astype(np.int64)
    # An item starts a new phrase unless it overlaps an earlier item of its list.
    max_end_keys = np.maximum.accumulate(list_indices * radix + ends)
    previous_end_keys = np.append(0, max_end_keys[:-1])[: len(max_end_keys)]
    phrase_indices = np.cumsum(list_indices * radix + starts >= previous_end_keys) - 1
    return ListItems(
        starts, ends, sources, anchors[order], list_indices, phrase_indices, is_bullet[order]
    )


def _mark_conjuncts(tokens: ParsedTokens) -> Array:
    """Return a mask of the tokens that belong to the same list as their governor.

    The parser often labels list items as appositions. True appositions, such as "Ada, the
    founder", are recognized by their determiner.
    """
    has_determiner = np.zeros(len(tokens), dtype=bool)
    has_determiner[tokens.governors[tokens.has_dependency("det", "poss")]] = True
    return tokens.has_dependency("conj") | (tokens.has_dependency("appos") & ~has_determiner)


def _find_noun_chunks(tokens: ParsedTokens) -> tuple[Array, Array]:
    """Return the spans of maximal sequences of nouns and modifiers that end in a noun."""
    has_arguments = np.zeros(len(tokens), dtype=bool)
    is_argument = ~tokens.has_dependency("conj", "cc", "punct", "amod", "ROOT")
    has_arguments[tokens.governors[is_argument]] = True
    # A gerund counts as a noun, such as "sweating" in "fever, sweating and chills".
    is_gerund = tokens.has_word_class(WordClass.PARTICIPLE) & ~has_arguments
    is_gerund &= tokens.has_dependency("conj", "appos", "pobj", "dobj")
    is_gerund &= tokens.matches_predicate(lambda word: word.endswith("ing"))
    has_letter = tokens.matches_predicate(lambda word: any(map(str.isalpha, word)))
    # The tagger labels many rare nouns as adjectives, while the parser attaches them as nouns.
    is_noun = tokens.has_word_class(WordClass.NOUN)
    is_attached_as_noun = tokens.has_dependency("pobj", "dobj") | (
        tokens.has_dependency("conj") & is_noun[tokens.governors]
    )
    is_noun |= tokens.has_word_class(WordClass.ADJECTIVE) & is_attached_as_noun
    is_noun = (is_noun & has_letter) | is_gerund
    is_modifier = tokens.has_word_class(WordClass.ADJECTIVE) | (
        tokens.has_dependency("amod", "compound") & has_letter
    )
    in_chunk = (is_noun | is_modifier) & ~_mark_quantifiers(tokens)

    is_infix = tokens.is_attached & tokens.get_next_flags(tokens.is_attached)
    is_hyphen = tokens.matches_words(_HYPHENS) & is_infix
    in_chunk |= is_hyphen | tokens.get_previous_flags(is_hyphen) | tokens.get_next_flags(is_hyphen)
    # The tokenizer separates the sign from a name such as "HER2+".
    is_sign = (
        tokens.matches_words(_SIGNS) & tokens.is_attached & tokens.get_previous_flags(in_chunk)
    )
    is_sign &= ~(is_infix & tokens.get_next_flags(has_letter))
    in_chunk |= is_sign
    is_noun |= is_sign & tokens.get_previous_flags(is_noun)
    is_connector = tokens.matches_words(_POSSESSIVES) | tokens.has_word_class(WordClass.NUMBER)
    in_chunk |= is_connector & tokens.get_previous_flags(is_noun) & tokens.get_next_flags(in_chunk)

    is_chunk_start = in_chunk & ~tokens.get_previous_flags(in_chunk)
    chunk_indices, chunk_starts = np.cumsum(is_chunk_start) - 1, np.flatnonzero(is_chunk_start)
    noun_indices = np.flatnonzero(is_noun & in_chunk)
    is_last_noun = np.append(mark_group_starts(chunk_indices[noun_indices])[1:], True)[
        : len(noun_indices)
    ]
    last_nouns = noun_indices[is_last_noun]
    return chunk_starts[chunk_indices[last_nouns]], last_nouns + 1


def _mark_quantifiers(tokens: ParsedTokens) -> Array:
    """Return a mask of the `_QUANTIFIERS` that are not part of a proper name.

    Capitalization indicates a name only within a clause in sentence case, as in "moved to Main
    Street", and not in a heading such as "Serious Infections". "New" starts so many names that
    any capitalized word after it suffices.
    """
    is_capitalized = tokens.text.character_classes[tokens.starts] == UPPER
    is_content_word = tokens.has_word_class(WordClass.NOUN, WordClass.VERB, WordClass.PARTICIPLE)
    lowercase_counts = compute_offsets(is_content_word & ~is_capitalized)
    is_clause_start = ~tokens.get_previous_flags(
        tokens.matches_predicate(lambda word: word[-1].isalpha() or word == ",")
    )
    clause_starts = np.flatnonzero(is_clause_start)[np.cumsum(is_clause_start) - 1]
    is_in_name = lowercase_counts[:-1] > lowercase_counts[clause_starts]
    is_in_name |= tokens.matches_words(frozenset(["new"])) & tokens.get_next_flags(is_capitalized)
    return tokens.matches_words(_QUANTIFIERS) & ~(is_capitalized & is_in_name)


def _find_known_names(tokens: ParsedTokens, lexicon: Lexicon) -> tuple[Array, Array]:
    """Return the spans of KB tails and concept instances that align with token boundaries."""
    terms = Terms(tokens.text)
    starts_line = terms.mark_terms_at(tokens.text.starts)
    matches = lexicon.find_matches(terms, starts_line, starts_line).select_longest_spans(terms)
    starts, ends = terms.starts[matches.starts], terms.ends[matches.ends - 1]
    is_aligned = np.isin(starts, tokens.starts, kind="table")
    is_aligned &= np.isin(ends, tokens.ends, kind="table")
    first_tokens = np.searchsorted(tokens.starts, starts[is_aligned])
    last_tokens = np.searchsorted(tokens.ends, ends[is_aligned])
    return first_tokens, last_tokens + 1


def _find_complement_spans(tokens: ParsedTokens, starts: Array, ends: Array) -> tuple[Array, Array]:
    """Return the spans that match: chunk, "of", optional determiner, chunk ("loss of appetite")."""
    gap_lengths = starts[1:] - ends[:-1]
    is_match = tokens.matches_words(_COMPLEMENT_PREPOSITIONS)[ends[:-1]]
    is_match &= tokens.sentence_indices[starts[1:]] == tokens.sentence_indices[starts[:-1]]
    has_determiner = tokens.has_word_class(WordClass.DETERMINER)[starts[1:] - 1]
    is_match &= (gap_lengths == 1) | ((gap_lengths == 2) & has_determiner)
    return starts[:-1][is_match], ends[1:][is_match]


def _find_participle_spans(tokens: ParsedTokens, starts: Array, ends: Array) -> tuple[Array, Array]:
    """Return the chunks extended by an adjacent participle that was parsed as a verb.

    An example is "decreased appetite" in "fever and decreased appetite".
    """
    is_past_form = tokens.matches_predicate(lambda word: word.endswith("ed"))
    is_delimiter = tokens.matches_words(_PUNCTUATION) | tokens.has_word_class(WordClass.CONJUNCTION)
    is_premodifier = is_past_form & ~tokens.get_previous_flags(~is_delimiter)
    is_postmodifier = is_past_form & ~tokens.get_next_flags(~is_delimiter)
    extends_left = tokens.get_previous_flags(is_premodifier)[starts]
    extends_right = tokens.get_next_flags(is_postmodifier)[ends - 1]
    return (
        np.append(starts[extends_left] - 1, starts[extends_right]),
        np.append(ends[extends_left], ends[extends_right] + 1),
    )


def _find_short_bullets(tokens: ParsedTokens, is_bullet: Array) -> tuple[Array, Array]:
    """Return the spans of short bullets that have no internal punctuation or conjunction.

    Such lines have too little context to be parsed reliably.
    """
    starts, ends = tokens.line_offsets[:-1], tokens.line_offsets[1:]
    is_word = tokens.matches_predicate(
        lambda word: word[0].isalnum() or word in _HYPHENS | _POSSESSIVES
    )
    is_word |= tokens.matches_words(_SIGNS) & tokens.is_attached
    bullet_lines = np.flatnonzero(is_bullet & (ends > starts))
    ends_with_punctuation = ~is_word[ends[bullet_lines] - 1]
    starts, ends = starts[bullet_lines], ends[bullet_lines] - ends_with_punctuation
    cumulative_delimiters = compute_offsets(~is_word | tokens.has_word_class(WordClass.CONJUNCTION))
    is_selected = cumulative_delimiters[ends] == cumulative_delimiters[starts]
    is_selected &= (ends > starts) & (ends - starts <= MAX_BULLET_TOKENS)
    return starts[is_selected], ends[is_selected]


def _find_span_roots(tokens: ParsedTokens, starts: Array, ends: Array) -> Array:
    """Return the index of the last token in each span that has no governor inside the span."""
    token_indices, span_indices = (
        concatenate_ranges(starts, ends - starts),
        get_parent_indices(ends - starts),
    )
    governors = tokens.governors[token_indices]
    has_external_governor = (governors < starts[span_indices]) | (governors >= ends[span_indices])
    is_root = has_external_governor | (governors == token_indices)
    roots = np.zeros(len(starts), dtype=np.int64)
    np.maximum.at(roots, span_indices[is_root], token_indices[is_root])
    return roots
