"""Tests of the `sentences` table, using the executor UDF."""

import itertools
from collections import Counter

import numpy as np
import pytest
from annotation import build_annotator, build_page_batch
from hypothesis import given, settings
from hypothesis import strategies as st

from factmill.inference.local_annotation import list_sentences
from factmill.resources.downloads import fetch_encoder_file
from factmill.resources.tokenizer import load_tokenizer
from factmill.udfs.docds.sentences import NO_PAIR, PAIR_TOO_DISTANT, SentenceFinder


def extract_sentences(finder, *pages):
    """Return the sentence rows, with decoded token ids, and the non-zero drop counts."""
    drop_counts = Counter()
    batches = finder(iter([build_page_batch(pages)]), drop_counts)
    rows = [row for batch in batches for row in batch.to_pylist()]
    for row in rows:
        row["token_ids"] = np.frombuffer(row["token_ids"], "<i4").tolist()
    return rows, +drop_counts


@pytest.fixture(scope="module")
def finder(tokenizer_json):
    names = {"ada": ["Ada"], "bo": ["Bo"], "stl": ["St. Louis"], "tokyo": ["東京"], "z": ["Zoë"]}
    return SentenceFinder(build_annotator(names, new_kinds=()), tokenizer_json, 32)


@pytest.fixture(scope="module")
def new_entity_finder(tokenizer_json):
    return SentenceFinder(build_annotator({"ada": ["Ada Élan"]}), tokenizer_json, 32)


def test_new_names_are_heads_and_new_values_are_only_tails(new_entity_finder):
    [row], drop_counts = extract_sentences(
        new_entity_finder, "We saw Bo Ek in 1990. We saw 5 in 1990."
    )
    assert (row["entities"], row["tails_only"]) == (["new:Bo Ek", "1990"], ["1990"])
    assert drop_counts == {NO_PAIR: 1}


def test_entity_does_not_pair_with_itself(tokenizer_json):
    annotator = build_annotator(
        {"a": ["Anna Ek", "Springfield"], "b": ["Springfield"], "c": ["Springfield"]}
    )
    pages = "Nora Hale, known as Nora, left.", "Springfield is not Springfield."
    assert extract_sentences(SentenceFinder(annotator, tokenizer_json, 32), *pages) == (
        [],
        {NO_PAIR: 2},
    )


def test_tokens_are_those_of_the_normalized_text(new_entity_finder):
    [typeset], _ = extract_sentences(new_entity_finder, "Ada É\u00adlan[3] ﬂed to Oslo.")
    [plain], _ = extract_sentences(new_entity_finder, "Ada Élan fled to Oslo.")
    assert typeset["text"] == "Ada É\u00adlan[3] ﬂed to Oslo."
    assert (typeset["token_ids"], typeset["token_ends"]) == (
        plain["token_ids"],
        plain["token_ends"],
    )


def test_long_list_costs_a_constant_number_of_tokens_per_name(tokenizer_json):
    names = [
        "".join(letters).title()
        for letters in itertools.product("bdgkl", "aeiou", "mnprs", "aeiou")
    ]
    finder = SentenceFinder(build_annotator({name: [name] for name in names}), tokenizer_json, 300)
    rows, _ = extract_sentences(finder, f"The members are {', '.join(names)}.")
    assert {entity for row in rows for entity in row["entities"]} == set(names)
    assert sum(row["n_tokens"] * len(row["entities"]) for row in rows) < 60 * len(names)


def test_sentences_without_an_entity_pair_are_counted_as_dropped(finder):
    assert extract_sentences(finder, "Ada saw Ada. Nobody came.", "", " \n") == ([], {NO_PAIR: 2})


def test_prelinked_page_uses_only_its_input_mentions(finder):
    text = "She met Yahoo! Inc there. Ada met Bo."
    spans = [(8, 18, "y"), (0, 3, "ada"), (0, 3, "ada")]
    mentions = [
        {"start": start, "end": end, "entity": entity, "tail_only": False}
        for start, end, entity in spans
    ]
    [row], _ = extract_sentences(
        finder, {"text": text, "mentions": mentions}, {"text": text, "mentions": []}
    )
    assert (row["text"], row["entities"]) == ("She met Yahoo! Inc there.", ["ada", "y"])


def test_long_sentence_is_split_into_windows_around_entity_pairs(finder):
    filler = "and so on " * 30
    rows, drop_counts = extract_sentences(
        finder, f"{filler}Ada met Bo {filler}Zoë left St. Louis {filler}"
    )
    assert [row["entities"] for row in rows] == [["ada", "bo"], ["z", "stl"]]
    assert all(row["n_tokens"] == 32 and row["token_starts"][0] > 8 for row in rows)
    assert drop_counts == {PAIR_TOO_DISTANT: 4}


NOISE = st.text(st.characters(exclude_categories=["Cs"]), max_size=8) | st.sampled_from(
    [" ", ". ", "\n", "İ", "😀", "\u200b", "\x00", "e\u0301", "[SEP]"]
)
PAGE_FRAGMENTS = st.lists(NOISE | st.sampled_from([" Ada ", " Bo ", "(Zoë)", "東京"]), max_size=40)


@given(st.lists(PAGE_FRAGMENTS.map("".join), min_size=1, max_size=3))
def test_offsets_recover_sentence_and_mention_text(finder, texts):
    names = {"ada": "ada", "bo": "bo", "tokyo": "東京", "z": "zoë"}
    for row in extract_sentences(finder, *texts)[0]:
        page = texts[int(row["page"])]
        assert page[row["start"] : row["start"] + len(row["text"])] == row["text"]
        assert 0 < len(row["token_ids"]) == row["n_tokens"] <= 32
        assert 102 not in row["token_ids"]  # The id of [SEP].
        assert len(set(row["entities"])) > 1
        for entity, start, end in zip(row["entities"], row["starts"], row["ends"], strict=True):
            assert page[start:end].lower() == names[entity]
            assert row["start"] <= start < end <= row["start"] + len(row["text"])
        for start, end in zip(row["token_starts"], row["token_ends"], strict=True):
            assert 0 <= start < end <= row["n_tokens"]


FRAGMENTS = st.sampled_from(
    [
        *(
            "Ada Élan",
            "Élan",
            "Ada É\u00adlan",
            "Åke Öst",
            "Mr. ",
            "She ",
            "it ",
            "The firm ",
            "(AE)",
        ),
        *("4 May 1999", "May", "4", "1,200", "-", "–", "1990", "$", " m", " of ", "Bank", "Inc."),
        *(
            " ",
            " ",
            " ",
            ". ",
            ", ",
            '"',
            "'s ",
            "\n",
            "-\n",
            "[2]",
            "ﬁ",
            "\t",
            "北京",
            "は",
            "부산",
        ),
    ]
)
TITLES = st.sampled_from([None, "", "Ada Élan", "Åke Öst (poet)", "(", "Bank of 4"])
PAGES = st.fixed_dictionaries(
    {
        "title": TITLES,
        "text": st.lists(FRAGMENTS | st.characters(exclude_categories=["Cs"]), max_size=25).map(
            "".join
        ),
    }
)


@settings(max_examples=50)
@given(st.lists(PAGES, min_size=1, max_size=4))
def test_mentions_have_exact_offsets_and_do_not_depend_on_the_batch(new_entity_finder, pages):
    pages = [page | {"id": str(index)} for index, page in enumerate(pages)]
    annotator = new_entity_finder.annotator
    sentences = list_sentences(annotator, build_page_batch(pages))
    assert sentences == [
        s for page in pages for s in list_sentences(annotator, build_page_batch([page]))
    ]
    for row in extract_sentences(new_entity_finder, *pages)[0]:
        text, end = pages[int(row["page"])]["text"], row["start"] + len(row["text"])
        assert text[row["start"] : end] == row["text"]
        offsets = [
            row["start"],
            *itertools.chain(*zip(row["starts"], row["ends"], strict=True)),
            end,
        ]
        assert offsets == sorted(offsets)
        for entity, start, end in zip(row["entities"], row["starts"], row["ends"], strict=True):
            if entity == "1999-05-04":
                assert text[start:end].startswith("4")
            assert text[start:end] == text[start:end].strip() != ""


@pytest.mark.parametrize(
    "encoder",
    ["sentence-transformers/all-MiniLM-L6-v2", "FacebookAI/roberta-base", "google-t5/t5-small"],
)
def test_cached_word_tokens_equal_full_text_tokenization(encoder):
    tokenizer_json = fetch_encoder_file(encoder, "tokenizer.json").read_text(encoding="utf-8")
    names = {"Zoë Ålund": ["Zoë Ålund"], "St. Louis": ["St. Louis"]}
    text = "😀 Zoë Ålund (née O'Hara) didn't leave “St. Louis” " + "unhurriedly " * 70 + "in 1999."
    [row], _ = extract_sentences(
        SentenceFinder(build_annotator(names, new_kinds=()), tokenizer_json, 500), text
    )
    expected_encoding = load_tokenizer(tokenizer_json).encode(f" {text}", add_special_tokens=False)
    assert row["token_ids"] == expected_encoding.ids
    for index, name in enumerate(names):
        name_start = text.index(name) + 1
        expected_tokens = [
            token
            for token, (start, end) in enumerate(expected_encoding.offsets)
            if start < name_start + len(name) and end > name_start
        ]
        assert list(range(row["token_starts"][index], row["token_ends"][index])) == expected_tokens


def test_sentences_do_not_depend_on_batch_boundaries(finder):
    texts = ["Ada met Bo", "bo met Ada.", "Ada met Bo in St.", "Louis met Zoë and Bo, etc."]
    unbatched_rows = itertools.chain.from_iterable(
        extract_sentences(finder, text)[0] for text in texts
    )
    batched_rows, _ = extract_sentences(finder, *texts)
    assert [row | {"page": ""} for row in unbatched_rows] == [
        row | {"page": ""} for row in batched_rows
    ]
