"""Tests of the UDFs that produce lines, lists, distant labels and features."""

from collections import Counter

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from factmill.core import schemas
from factmill.core.feature_kinds import VALUE_BITS, FeatureKind
from factmill.core.name_normalization import normalize_singular_name
from factmill.core.schemas import CandidateSource
from factmill.resources.downloads import fetch_spacy_pipeline
from factmill.udfs.diejob.kb_index import KbIndex
from factmill.udfs.diejob.line_segmentation import MAX_LINE_LENGTH, split_lines
from factmill.udfs.diejob.lists import ListFinder
from factmill.udfs.diejob.parsing import Parser

CAUSES, TREATS = 1, 2
TRIPLES = [
    ("Meloxicam", "causes", "headache"),
    ("Meloxicam", "causes", "Meloxicam"),
    ("Meloxicam", "treats", "arthritis"),
    ("Aspirin", "causes", "nausea"),
]
TEXT_FRAGMENTS = st.text(st.characters(exclude_categories=["Cs"]), max_size=6) | st.sampled_from(
    ["nausea", " and ", "dry  mouth", "\n- ", "\n\n", "# ", ". ", " [see 5.1] ", "😀", "\t", " of "]
)


def split_text(text, heading="", drop_counts=None):
    page = {
        "id": "p",
        "text": text,
        "sections": [{"heading": heading, "start": 0, "end": len(text)}],
    }
    pages = pa.RecordBatch.from_pylist([page], schemas.PAGES)
    [lines] = split_lines(iter([pages]), Counter() if drop_counts is None else drop_counts)
    return lines


@pytest.fixture(scope="module")
def find_lists():
    """Return a function that maps a text to rows of `lists`, with item strings under `texts`."""
    parser = Parser.from_directory(fetch_spacy_pipeline("en_core_web_sm"))
    names = sorted({name for head, _, tail in TRIPLES for name in (head, tail)})
    entities = [
        {"id": name, "name": name, "aliases": ["Mobic"] if name == "Meloxicam" else []}
        for name in names
    ]
    kb_index = KbIndex(
        pa.Table.from_pylist([entity | {"types": []} for entity in entities], schemas.ENTITIES),
        pa.table(list(zip(*TRIPLES, strict=True)), schema=schemas.TRIPLES),
        pa.table({"concept": ["symptom"], "name": ["dry mouth"]}),
        {"causes": ["symptom"], "treats": []},
    )
    finder = ListFinder(kb_index, {normalize_singular_name("Side Effects"): CAUSES})

    def find_lists_in_text(text, title="Meloxicam", heading="", structured=False, score_only=False):
        lines = split_text(text, heading)
        if not lines.num_rows:
            return []
        keyed_lines = lines.append_column("key", pa.array(range(lines.num_rows)))
        [parses] = parser(iter([keyed_lines]), Counter())
        page = {"title": title, "structured": structured, "score_only": score_only}
        columns = {name: pa.repeat(value, lines.num_rows) for name, value in page.items()}
        columns |= {name: batch[name] for batch in (lines, parses) for name in batch.schema.names}
        rows = finder.find_lists(pa.record_batch(columns)).to_pylist()
        for row in rows:
            spans = zip(row["starts"], row["ends"], strict=True)
            row["texts"] = [text[start:end] for start, end in spans]
        return rows

    return find_lists_in_text


def get_list_containing(rows, item_text):
    [row] = [row for row in rows if item_text in row["texts"]]
    return row


def get_feature_kinds(features):
    return {FeatureKind(feature >> VALUE_BITS) for feature in features}


def test_split_lines_records_subheading_lead_in_and_block():
    text = (
        "It is safe. Call a doctor if you have:\n\n### Rare\n\n- fever\n* chills, often\n\n"
        "Overdose\n\nSigns include:\n\nblue lips\nfainting\n\nNausea      21    9\n"
    )
    bullets = [row for row in split_text(text).to_pylist() if row["kind"] == schemas.BULLET]
    assert [(row["text"], row["subheading"], row["lead_in"]) for row in bullets] == [
        ("fever", "Rare", "Call a doctor if you have:"),
        ("chills, often", "Rare", "Call a doctor if you have:"),
        ("blue lips", "Overdose", "Signs include:"),
        ("fainting", "Overdose", "Signs include:"),
        ("Nausea", "Overdose", "Signs include:"),
    ]
    assert bullets[0]["block"] == bullets[1]["block"] != bullets[2]["block"] == bullets[3]["block"]


def test_split_lines_splits_long_line_without_losing_text():
    text = ("Fever is common. " * 2000).strip()
    segments = split_text(text)["text"].to_pylist()
    assert max(map(len, segments)) <= MAX_LINE_LENGTH
    assert " ".join(segments) == text


@pytest.mark.parametrize(
    "line",
    ["7.5 mg capsules", "7.5 MG CAPSULES", "0.9 NaCl", "1.5 L bottle", "2.5 % gel", "3.2 million"],
)
def test_split_lines_keeps_leading_quantity(line):
    rows = split_text(f"It is sold as:\n{line}\n\n4.1 Dosage Forms\n\n4.1.2 mRNA").to_pylist()
    assert [(row["text"], row["kind"]) for row in rows[1:]] == [
        (line, schemas.BULLET),
        ("Dosage Forms", schemas.SUBHEADING),
        ("mRNA", schemas.SUBHEADING),
    ]


@pytest.mark.parametrize("separator", ["\t", " | ", "    "])
def test_split_lines_counts_every_dropped_table_cell(separator):
    rows = [["Rash", "12", "3.5%"], ["7", "8", "9"], ["Dry mouth", "<1", "0"]]
    drop_counts = Counter()
    lines = split_text("\n".join(map(separator.join, rows)) + "\n\n42", drop_counts=drop_counts)
    assert lines["text"].to_pylist() == ["Rash", "Dry mouth"]
    assert drop_counts == {"table cells with no words": 7, "lines with no words": 1}


def test_split_lines_omits_repeated_column_headers():
    lines = split_text("Reaction\tPlacebo\nReaction: Dry mouth\tPlacebo: 3.5%")
    assert lines["text"].to_pylist() == ["Reaction", "Placebo", "Dry mouth"]


@pytest.mark.parametrize(
    ("text", "expected_item", "unexpected_item"),
    [
        ("It is grown in Chile and New Zealand.", "New Zealand", "Zealand"),
        ("New Mexico banned the drug.", "New Mexico", "Mexico"),
        ("The clinic moved to Main Street.", "Main Street", "Street"),
        ("They joined the Common Market.", "Common Market", "Market"),
        ("It causes severe rash and new tumors.", "tumors", "new tumors"),
        ("Many Americans take it.", "Americans", "Many Americans"),
        ("Risk of Serious Infections", "Infections", "Serious Infections"),
        ("It treats HER2+ tumors.", "HER2+ tumors", "HER2"),
        ("It treats HER2- tumors.", "HER2- tumors", "HER2"),
        ("Subtypes:\n- CD20+\n- other", "CD20+", "CD20"),
    ],
)
def test_item_spans_cover_complete_names(find_lists, text, expected_item, unexpected_item):
    item_texts = {item_text for row in find_lists(text) for item_text in row["texts"]}
    assert expected_item in item_texts
    assert unexpected_item not in item_texts


def test_list_finder_groups_coordinate_lists_bullet_lists_and_single_phrases(find_lists):
    rows = find_lists(
        "The drug may cause chest pain, nausea, or loss of appetite [2].\n\n"
        "Tell a doctor about:\n- Blurred vision\n- fever or chills\n- sore throat."
    )
    coordinate_items = set(get_list_containing(rows, "nausea")["texts"])
    bullet_items = set(get_list_containing(rows, "fever")["texts"])
    assert {"chest pain", "nausea", "loss of appetite"} <= coordinate_items
    assert {"Blurred vision", "fever", "chills", "sore throat"} <= bullet_items
    assert get_list_containing(rows, "drug")["texts"] == ["drug"]


def test_kb_name_inside_chunk_is_overlapping_candidate_span(find_lists):
    row = get_list_containing(find_lists("She has a morning headache."), "headache")
    assert row["texts"] == ["morning headache", "headache"]
    assert (row["ways"], row["phrases"]) == (
        [CandidateSource.CHUNK, CandidateSource.KNOWN_NAME],
        [0, 0],
    )


@pytest.mark.parametrize("title", ["Meloxicam", "MELOXICAM (oral route)", "Mobic"])
def test_distant_labels_require_matching_title_and_tail(find_lists, title):
    rows = find_lists("Meloxicam can cause headaches, nausea and dry mouth.", title)
    row = get_list_containing(rows, "nausea")
    assert (row["head"], row["head_in_kb"], row["label_mask"]) == ("Meloxicam", True, CAUSES)
    assert row["tails"] == ["headache", "nausea", None]
    assert row["label_masks"] == [CAUSES, 0, 0]
    assert row["tail_masks"] == [CAUSES, CAUSES, 0]
    assert row["concept_masks"] == [0, 0, CAUSES]
    assert get_list_containing(rows, "Meloxicam")["label_mask"] == 0


def test_section_mask_requires_structured_page_and_score_only_clears_labels(find_lists):
    def get_masks(**page_flags):
        rows = find_lists("It treats arthritis.", heading="SIDE EFFECTS", **page_flags)
        row = get_list_containing(rows, "arthritis")
        return row["section_mask"], row["label_mask"], row["concept_masks"]

    assert get_masks(structured=True) == (CAUSES, TREATS, [TREATS])
    assert get_masks(structured=False) == (0, TREATS, [TREATS])
    assert get_masks(score_only=True) == (0, 0, [TREATS])


def test_item_and_context_features_vary_independently(find_lists):
    original, changed_item, changed_context = (
        get_list_containing(find_lists(text), item_text)
        for text, item_text in [
            ("The tablets often cause chest pain in adults.", "chest pain"),
            ("The tablets often cause skin rash in adults.", "skin rash"),
            ("The tablets never prevent chest pain in adults.", "chest pain"),
        ]
    )
    # The object is one of the verb's modifiers, and the parser may attach it differently.
    context_difference = set(original["context"]) ^ set(changed_item["context"])
    assert get_feature_kinds(context_difference) <= {FeatureKind.VERB, FeatureKind.PATH}
    item_difference = set(original["features"][0]) ^ set(changed_item["features"][0])
    assert get_feature_kinds(item_difference) >= {FeatureKind.TOKEN, FeatureKind.AFFIX}
    assert get_feature_kinds(set(original["context"]) ^ set(changed_context["context"])) == {
        FeatureKind.SENTENCE,
        FeatureKind.WINDOW,
        FeatureKind.VERB,
        FeatureKind.PATH,
        FeatureKind.NEGATION,
    }


def test_kb_feature_excludes_triples_of_page_head(find_lists):
    def has_kb_feature(title):
        row = get_list_containing(find_lists("It causes nausea.", title), "nausea")
        return FeatureKind.KB in get_feature_kinds(row["features"][0])

    assert has_kb_feature("Meloxicam")
    assert not has_kb_feature("Aspirin")


@settings(max_examples=80)
@given(st.lists(TEXT_FRAGMENTS, max_size=25).map("".join))
def test_line_and_item_offsets_match_page_text(find_lists, text):
    lines_by_start = {line["start"]: line["text"] for line in split_text(text).to_pylist()}
    assert all(text[start : start + len(line)] == line for start, line in lines_by_start.items())
    offset_columns = "line_starts", "sentence_starts", "starts", "ends", "sentence_ends"
    for row in find_lists(text):
        assert list(map(normalize_singular_name, row["texts"])) == row["keys"]
        for offsets in zip(*(row[name] for name in offset_columns), strict=True):
            line_start, sentence_end = offsets[0], offsets[-1]
            assert list(offsets) == sorted(offsets)
            assert sentence_end <= line_start + len(lines_by_start[line_start])
