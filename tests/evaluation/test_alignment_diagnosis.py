"""Tests of the causes that a dry run gives for unaligned triples."""

import re

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from factmill.core import schemas
from factmill.evaluation.alignment_diagnosis import AlignmentDiagnoser
from factmill.evaluation.text_search import TextSearch

# Brackets enclose the mentions that are linked, each to the entity with that text as its id.
PAGES = [
    "[Ivo Marsh] left [Zürich] on 3.4.71 with a 1.84m mast. Ivo Marsh sold an apple. Turin is far.",
    "[Nora Quill] moved to [New York] in [1990]. Nora Quill earned 2.5M there.",
    "[Ivo Marsh] met [Lena Voss].",
]


@pytest.fixture(scope="module")
def diagnoser():
    pages, sentences = [], []
    for index, marked_text in enumerate(PAGES):
        text = re.sub(r"[][]", "", marked_text)
        entities = re.findall(r"\[(.*?)\]", marked_text)
        pages.append({"id": str(index), "text": text, "linked": False})
        sentences.append(
            {
                "page": str(index),
                "score_only": index == 2,
                "entities": entities,
                "starts": [text.index(entity) for entity in entities],
                "ends": [text.index(entity) + len(entity) for entity in entities],
            }
        )
    return AlignmentDiagnoser(
        pa.Table.from_pylist(pages, schemas.PAGES),
        pa.Table.from_pylist(sentences, schemas.SENTENCES),
    )


@pytest.mark.parametrize(
    ("head", "tail", "expected_cause"),
    [
        ("Ivo Marsh", "Oslo", "the tail is never mentioned in the sample"),
        ("Ivo Marsh", "Zurich", "the tail is never mentioned in the sample; near miss: `Zürich`"),
        ("Marsh, Ivo", "Turin", "the head is never .*; near miss: `Ivo Marsh`"),
        ("Nora J. Quill", "Lima", "the head .*`Nora Quill`; the tail is never mentioned.*"),
        ("Ivo Marsh", "Q72", "the tail is an id with no name.*"),
        ("m.02_286", "Turin", "the head is an id with no name.*"),
        ("7157", "Turin", "the head is an id with no name.*"),
        ("Ivo Marsh", "1971-04-03", "the tail is a date or number, .*`3.4.71` instead"),
        ("Nora Quill", "2500000", "the tail is a date or number, .*`2.5M` instead"),
        ("Nora Quill", "1875", "the tail is never mentioned in the sample"),
        ("Ivo Marsh", "Turin", "both are mentioned on one page, but never in one sentence"),
        ("Nora Quill", "Turin", "both are mentioned, but on different pages.*"),
        ("Nora Quill", "York", "the tail occurs as `York`, but `New York` is linked to New York"),
        ("Ivo Marsh", "Apple", "the tail occurs as `apple`, which differs in letter case"),
        ("Ivo Marsh", "Lena Voss", "they share a sentence only on `score_only` pages.*"),
        ("1990", "New York", "the head is a value .*"),
        ("Turin", "Turin", "the head and the tail are the same entity"),
    ],
)
def test_diagnoser_reports_the_cause_of_an_unaligned_triple(diagnoser, head, tail, expected_cause):
    entities = ({"id": name, "name": name, "aliases": []} for name in (head, tail))
    cause = diagnoser.find_cause(*entities)
    assert re.fullmatch(expected_cause, cause), cause


def test_sample_with_no_linked_sentence_is_diagnosed():
    pages = pa.Table.from_pylist([{"id": "0", "text": "Ada sang.", "linked": True}], schemas.PAGES)
    diagnoser = AlignmentDiagnoser(pages, schemas.SENTENCES.empty_table())
    entities = ({"id": name, "name": name, "aliases": []} for name in ("Ada", "sang"))
    assert "on a page that has `mentions`" in diagnoser.find_cause(*entities)


@given(st.lists(st.text("abAİ -", max_size=12), max_size=3), st.sampled_from(["a", "Ab", "b"]))
def test_find_name_agrees_with_a_regular_expression(page_texts, name):
    search = TextSearch(page_texts)
    matches = re.finditer(rf"\b{name}\b", "\n".join(page_texts), re.IGNORECASE)
    assert search.find_name(name) == [match.span() for match in matches]
