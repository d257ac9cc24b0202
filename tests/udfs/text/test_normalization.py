"""Tests of sentence splitting and of normalization, through the annotator."""

import textwrap

import numpy as np
import pytest
from annotation import build_annotator, list_entities, list_mentions, split_sentences
from hypothesis import given, settings
from hypothesis import strategies as st

from factmill.udfs.text.normalization import NormalizedText

NAMES = {"h": ["Harlow Mills"], "t": ["Tilda Norwood"], "k": ["Kingsfield"], "b": ["Ban Ki-moon"]}
PARAGRAPH = (
    "The family firm of Harlow Mills, which has made flour for more than a century, was founded "
    "on 9 February 1880 by Dr. Tilda Norwood and is based in Kingsfield. Its wheels were rebuilt "
    "after the war by J. R. Oakes and his men"
)


@pytest.fixture(scope="module")
def annotator():
    return build_annotator(NAMES)


@pytest.mark.parametrize(
    "sentences",
    [
        ["Harlow Mills Inc. (HMI) is old.", 'Oakes Ltd. ("the Company") is new.'],
        ["Harlow Mills (est. 1880) became Harlow Mfg. & Eng. Co. in May.", "It closed."],
        ["She joined the Univ. Hospital in St. Ives with Prof. Oakes.", "He left."],
        ["It is sold in the U.S.", "The price is low."],
        ["It is owned by Oakes N.V.", "Harlow Mills was founded later."],
        ["The flour contains vitamin B.", "Harlow Mills sells it."],
        ["She earned a Ph.D.", "Harlow Mills sells flour, bran, etc.", "Oakes Farms sells eggs."],
        ["It was opened by George V.", "Harlow Mills is older (incl. Kingsfield)."],
        ["He said the U.S. Army was ready, and John F. Oakes agreed."],
        ["They signed to Warner Bros. Records in May."],
        ["She studied art.", "Oakes held No. 5 for a year."],
        ["The wing is 12 mm.", "Females are larger."],
        ['"Is it flour?"', "Oakes nodded!", "1880 was dry."],
        ["1. Mill the grain", "2. Sift the flour"],
        ["Founder: Tilda Norwood of the old family", "Location: Kingsfield, by the river."],
        ["The History Of The Harlow Mills Company", "Tilda Norwood founded the firm in 1880."],
        ["pain in the lower back", "loss of appetite", "swelling of the feet"],
        ["工場は東京にある。", "社長は大阪にいる。"],
    ],
)
def test_text_splits_into_expected_sentences(annotator, sentences):
    separator = " " if sentences[0].endswith((".", '"')) else "\n"
    assert split_sentences(annotator, separator.join(sentences)) == sentences


def test_german_ordinals_and_abbreviations_end_no_sentence():
    sentences = [
        "Am 9. Mai 1880 bzw. Anfang Juni kam er ins 2. Regiment.",
        "Er wurde 80.",
        "Dann starb er.",
    ]
    assert split_sentences(build_annotator({}, language="de"), " ".join(sentences)) == sentences


@settings(max_examples=60)
@given(
    st.integers(26, 120),
    st.sampled_from(["", ".", ".[3]", ";", ":--", "._"]),
    st.sampled_from(["", "    "]),
    st.sampled_from(["\n", "\r\n", " \n"]),
)
def test_wrapped_text_has_the_sentences_and_mentions_of_unwrapped(
    annotator, width, ending, indent, line_end
):
    text = PARAGRAPH + ending
    wrapped = line_end.join(indent + line for line in textwrap.wrap(text, width))
    assert list_entities(annotator, wrapped) == list_entities(annotator, text)
    sentences = [" ".join(sentence.split()) for sentence in split_sentences(annotator, wrapped)]
    assert sentences == split_sentences(annotator, text)


@pytest.mark.parametrize(
    ("spelling", "entity"),
    [
        ("Kings-\nfield", "k"),
        ("Kings\u00ad\nfield", "k"),
        ("Kings\u00adfield", "k"),
        ("Kings\u200bfield", "k"),
        ("Kingsﬁeld", "k"),
        ("Tilda[12] Norwood", "t"),
        ("Tilda\u00a0Norwood", "t"),
        ("Ban Ki-\nmoon", "b"),
        ("Stoke-\non-Trent", "new:Stoke-on-Trent"),
        ("Rolls-\nRoyce", "new:Rolls-Royce"),
        ("9\u00a0February\u00a01980", "1980-02-09"),
        ("10⁶", "1000000"),
    ],
)
def test_typeset_spelling_links_with_source_offsets(annotator, spelling, entity):
    text = f"For many years they all spoke about {spelling}[4] and about nothing else."
    assert list_mentions(annotator, text) == [(spelling, entity)]


def test_footnote_marks_are_removed_and_other_brackets_kept():
    text = NormalizedText(
        ["In 1961² benzo[a]pyrene[1][2] filled 3 km².[citation needed] Next"]
    ).text
    assert text.string.strip() == "In 1961 benzo[a]pyrene filled 3 km². Next"


PIECES = ["a ", "word ", "ﬁ", "\u00ad", "\u200b", "[1]", "-\n", "\n", ",\n", "é", "😀", "²", "10"]


@given(st.lists(st.lists(st.sampled_from(PIECES)).map("".join), min_size=1, max_size=3))
def test_every_copied_character_maps_to_itself(pages):
    normalized = NormalizedText(pages)
    offsets = np.array(
        [i for i, c in enumerate(normalized.text.string) if c in "awordé😀"], dtype=int
    )
    starts, ends = normalized.get_source_spans(offsets, offsets + 1)
    indices = normalized.text.get_segment_indices(offsets)
    actual = [
        pages[page][start:end] for page, start, end in zip(indices, starts, ends, strict=True)
    ]
    assert actual == [character for page in pages for character in page if character in "awordé😀"]
    assert (normalized.get_normalized_offsets(indices, ends) == offsets + 1).all()


def test_wrapped_paragraph_between_headings_is_unwrapped(annotator):
    first = "The bridge over the northern estuary was designed by a young engineer\nfrom the coast."
    second = "Its piers were finished two years late, after a storm had destroyed the\nfirst."
    text = f"Design\n{first}\n{second}\nLater repairs"
    assert split_sentences(annotator, text) == ["Design", first, second, "Later repairs"]
