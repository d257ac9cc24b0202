"""The Arrow schema of every table.

Offsets count code points in `pages.text`, and end offsets are exclusive.
"""

import enum

import pyarrow as pa

_TEXT, _INT, _ID, _FLOAT, _FLAG = pa.string(), pa.int32(), pa.int64(), pa.float64(), pa.bool_()
_TEXTS, _INTS, _IDS = pa.list_(_TEXT), pa.list_(_INT), pa.list_(_ID)
# Token ids are packed as little-endian int32: they are most of the data that Spark transfers, and
# it copies a binary value many times faster than a list of integers.
_TOKENS, TOKEN_TYPE = pa.binary(), "<i4"


def _build_struct_list(**fields: pa.DataType) -> pa.DataType:
    return pa.list_(pa.struct(fields))


def _build_schema(**columns: pa.DataType) -> pa.Schema:
    return pa.schema(columns)


def drop_columns(schema: pa.Schema, *names: str) -> pa.Schema:
    return pa.schema(field for field in schema if field.name not in names)


def conform_to_schema[T: (pa.Table, pa.RecordBatch)](rows: T, schema: pa.Schema) -> T:
    """Return `rows` with `schema`. Columns and struct fields that they lack become null."""
    columns = [
        rows[field.name].cast(field.type)
        if field.name in rows.column_names
        else pa.nulls(len(rows), field.type)
        for field in schema
    ]
    conformed: T = type(rows).from_arrays(columns, schema=schema)
    return conformed


# Lists are empty instead of null, because Spark transfers null lists to Python in quadratic time.
PAGES = _build_schema(
    id=_TEXT,
    title=_TEXT,
    text=_TEXT,
    sections=_build_struct_list(heading=_TEXT, start=_INT, end=_INT),
    mentions=_build_struct_list(start=_INT, end=_INT, entity=_TEXT, tail_only=_FLAG),
    links=_build_struct_list(start=_INT, end=_INT, target=_TEXT),
    redirect=_TEXT,  # The target title, if this page is a redirect. A redirect has no text.
    linked=_FLAG,  # Whether the input record had a `mentions` field, even an empty one.
    one_sentence=_FLAG,
    score_only=_FLAG,
    structured=_FLAG,
    version=_ID,  # A hash of the columns above.
    file=_ID,  # A hash of the source file in its state at ingestion.
    line=_ID,
)
ENTITIES = _build_schema(id=_TEXT, name=_TEXT, aliases=_TEXTS, types=_TEXTS)
TRIPLES = _build_schema(head=_TEXT, relation=_TEXT, tail=_TEXT)
REJECTS = _build_schema(file=_TEXT, line=_ID, reason=_TEXT)
CONCEPTS = _build_schema(concept=_TEXT, name=_TEXT)

# The lists from `entities` onward are parallel, with one element per mention. Spark transfers lists
# of primitives several times faster than lists of structs.
SENTENCES = _build_schema(
    id=_ID,
    page=_TEXT,
    start=_INT,
    text=_TEXT,
    score_only=_FLAG,
    n_tokens=_INT,
    token_ids=_TOKENS,
    tails_only=_TEXTS,  # The elements of `entities` that are never a document's head.
    entities=_TEXTS,
    mention_types=_INTS,  # The linker's `EntityType` values. Null in format 2, which had none.
    starts=_INTS,
    ends=_INTS,
    token_starts=_INTS,
    token_ends=_INTS,
    shares=pa.list_(pa.float32()),  # Link probabilities, which sum to 1 for each span.
)
HEAD_SPAN = -1
HEAD_DOCUMENTS = _build_schema(
    id=_ID,
    version=_ID,  # A hash of every input to scoring.
    head=_TEXT,
    score_only=_FLAG,
    labelled=_FLAG,
    n_tokens=_INT,
    token_ids=_TOKENS,
    sentences=_build_struct_list(id=_ID, page_key=_ID, token_start=_INT),
    questions=_TEXTS,
    head_types=_TEXTS,
    candidates=_TEXTS,
    candidate_types=pa.list_(_TEXTS),  # Parallel to `candidates`; empty when the KB has no types.
    # Parallel lists, with one element per span. A candidate is an index, or HEAD_SPAN.
    span_candidates=_INTS,
    span_starts=_INTS,
    span_ends=_INTS,
    span_shares=pa.list_(pa.float32()),
    answers=_build_struct_list(relation=_TEXT, tail=_TEXT),
)
# A document of the page reader is a window of one page. Its `head` is null, its `candidates` are
# all its entities, and its `answers` are the KB's triples among them. Other documents have null in
# these columns.
WINDOW_COLUMNS = _build_schema(
    answer_heads=_TEXTS,  # Parallel to `answers`.
    span_types=_INTS,
    candidate_names=_TEXTS,  # The text of each candidate's first mention.
    tails_only=_TEXTS,
    # The number of tails that the KB has for a candidate and a relation, up to MAX_TAIL_COUNT.
    tail_counts=_build_struct_list(candidate=_INT, relation=_TEXT, count=_INT),
)
MAX_TAIL_COUNT = 4
DOCUMENTS = pa.schema([*HEAD_DOCUMENTS, *WINDOW_COLUMNS])
EXAMPLES = pa.schema(
    [
        *DOCUMENTS,
        pa.field("validation", _FLAG),
        # The review labels of a window's pairs. Null for other documents.
        ("reviews", _build_struct_list(head=_TEXT, relation=_TEXT, tail=_TEXT, right=_FLAG)),
    ]
)
HEAD_SCORES = _build_schema(
    document=_ID,  # The document's `version`.
    head=_TEXT,
    relation=_TEXT,
    tail=_TEXT,
    confidence=_FLOAT,
    page_confidence=_FLOAT,
    sentence=_ID,
    token_start=_INT,
)
# Other readers than the page reader leave these null. Their head is in the tail's sentence.
SCORES = pa.schema(
    [*HEAD_SCORES, ("head_sentence", _ID), ("head_token_start", _INT), ("inferred_from", _TEXT)]
)
# `entailment` is null for the rows that the verifier did not read.
VERIFIED_SCORES = pa.schema([*SCORES, ("entailment", _FLOAT)])
# The verifier's labels of the mention pairs that it read in search of training examples.
PAIR_LABELS = _build_schema(sentence=_ID, head=_TEXT, relation=_TEXT, tail=_TEXT, right=_FLAG)

PROSE, BULLET, SUBHEADING = "prose", "bullet", "subheading"
LINES = _build_schema(
    page=_TEXT,
    start=_INT,
    text=_TEXT,  # Without its bullet or heading marker.
    kind=_TEXT,
    block=_INT,  # The start offset of the first bullet in this line's list.
    heading=_TEXT,
    subheading=_TEXT,
    lead_in=_TEXT,  # The sentence that introduces a bullet list.
)


class WordClass(enum.IntEnum):
    OTHER = 0
    NOUN = 1
    ADJECTIVE = 2
    VERB = 3
    PARTICIPLE = 4
    NUMBER = 5
    PREPOSITION = 6
    CONJUNCTION = 7
    DETERMINER = 8


class CandidateSource(enum.IntFlag):
    """How a list's item was found."""

    CHUNK = 1
    KNOWN_NAME = 2
    WITH_COMPLEMENT = 4
    WHOLE_BULLET = 8
    WITH_PARTICIPLE = 16


# One row per distinct line, keyed by the hash of its text. The lists have one element per token.
PARSES = _build_schema(
    key=_ID,
    starts=_INTS,
    ends=_INTS,
    word_classes=_INTS,
    dependencies=_IDS,  # spaCy's hash of each label.
    governors=_INTS,  # The index of the token's parent. A root is its own parent.
    sentence_starts=pa.list_(_FLAG),
)
# One row per coordinate list, bullet list or single phrase. A mask has one bit per relation, in the
# order recorded in the manifest.
LISTS = _build_schema(
    id=_ID,
    page=_TEXT,
    head=_TEXT,  # The entity that the title names, or else the title.
    head_in_kb=_FLAG,
    structured=_FLAG,
    score_only=_FLAG,
    section_mask=_ID,  # The relations of the structured-page section that contains the list.
    label_mask=_ID,  # The union of `label_masks`, or 0 on a score-only page.
    context=_INTS,  # The ids of the list's context features.
    # Parallel lists, with one element per item.
    phrases=_INTS,  # Items with equal values are overlapping candidate spans of one phrase.
    ways=_INTS,
    keys=_TEXTS,
    tails=_TEXTS,  # The id of the entity with this name, or null.
    label_masks=_IDS,  # The relations that the KB has between the head and the item.
    tail_masks=_IDS,  # The relations that the KB has between any head and the item.
    concept_masks=_IDS,  # The relations with a concept that the item is a known instance of.
    features=pa.list_(_INTS),
    line_starts=_INTS,
    sentence_starts=_INTS,
    sentence_ends=_INTS,
    starts=_INTS,
    ends=_INTS,
)
# The paper's Rs, Rt, Cs and Ct. Rows with equal `repeat_key` are duplicates within one page.
MENTION_SETS = _build_schema(list=_ID, relation=_TEXT, set=_TEXT, repeat_key=_ID)
EDGES = _build_schema(list=_ID, feature=_INT, weight=_FLOAT)
RANKS = _build_schema(list=_ID, relation=_TEXT, score=_FLOAT)
ANSWERS = _build_schema(
    page=_TEXT,
    head=_TEXT,
    relation=_TEXT,
    tail=_TEXT,  # Null where no entity has the name.
    key=_TEXT,
    confidence=_FLOAT,
    in_kb=_FLAG,  # Whether the KB has the triple, under any alias of the head and tail.
    in_dictionary=_FLAG,  # Whether the KB has this tail, for this relation, with any head.
    score_only=_FLAG,
    line_start=_INT,
    sentence_start=_INT,
    sentence_end=_INT,
    tail_start=_INT,
    tail_end=_INT,
)
TRIALS = _build_schema(graph=_TEXT, examples_from=_TEXT, top_n=_INT, P=_FLOAT, R=_FLOAT, F1=_FLOAT)

EVIDENCE = _build_schema(
    extractor=_TEXT,
    confidence=_FLOAT,
    page_confidence=_FLOAT,
    page=_TEXT,
    score_only=_FLAG,
    sentence=_TEXT,
    sentence_start=_INT,
    tail_text=_TEXT,
    tail_start=_INT,
    tail_end=_INT,
    # The remaining columns are null for DIEJOB's candidates, and in a format-2 table.
    head_text=_TEXT,
    head_start=_INT,
    head_end=_INT,
    head_sentence=_TEXT,  # Null if the head's mention is in `sentence`.
    head_sentence_start=_INT,
    inferred_from=_TEXT,  # The premises, if the fact was inferred from other facts.
    entailment=_FLOAT,  # The verifier's probability that the evidence states the fact.
)
FACTS = _build_schema(
    head=_TEXT,
    relation=_TEXT,
    tail=_TEXT,
    head_name=_TEXT,
    tail_name=_TEXT,
    head_in_kb=_FLAG,
    tail_is_text=_FLAG,  # Whether the tail is a new entity, a value or a text that the KB lacks.
    confidence=_FLOAT,
    score=_FLOAT,  # Before calibration.
    in_kb=_FLAG,
    accepted=_FLAG,  # Whether a review label accepts the fact.
    found_by=_TEXTS,  # The extractors whose thresholds the fact reaches, and `dictionary`.
    # One record per extractor and page. The extractor that ranks the table comes first, and within
    # an extractor the highest-confidence page comes first.
    evidence=pa.list_(pa.struct(EVIDENCE)),
)
HELD_OUT = _build_schema(
    extractor=_TEXT, head=_TEXT, relation=_TEXT, tail=_TEXT, score=_FLOAT, in_kb=_FLAG
)
CURVES = _build_schema(
    extractor=_TEXT,
    matching=_TEXT,
    threshold=_FLOAT,
    precision=_FLOAT,
    recall=_FLOAT,
    predicted=_ID,
)

# The value, in a format-2 table, of each column that was added later.
ADDED_COLUMNS: dict[str, dict[str, bool]] = {"facts": {"head_in_kb": True}}

SCHEMAS = {
    "pages": PAGES,
    "entities": ENTITIES,
    "triples": TRIPLES,
    "concepts": CONCEPTS,
    "bad_pages": REJECTS,
    "bad_triples": REJECTS,
    "sentences": SENTENCES,
    "documents": DOCUMENTS,
    "examples": EXAMPLES,
    "pair_labels": PAIR_LABELS,
    "scores": SCORES,
    "verified_scores": VERIFIED_SCORES,
    "lines": LINES,
    "parses": PARSES,
    "lists": LISTS,
    "mention_sets": MENTION_SETS,
    "edges": EDGES,
    "ranks": RANKS,
    "answers": ANSWERS,
    "trials": TRIALS,
    "facts": FACTS,
    "held_out": HELD_OUT,
    "curves": CURVES,
}
