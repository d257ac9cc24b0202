"""Tests of mention detection, coreference and disambiguation."""

import re

import pyarrow as pa
import pytest
from annotation import build_annotator, build_page_batch, list_entities, list_mentions
from hypothesis import given, settings
from hypothesis import strategies as st

from factmill.core import schemas
from factmill.inference.local_annotation import list_sentences
from factmill.resources.downloads import fetch_spacy_pipeline
from factmill.udfs.linking.disambiguation import MAX_CANDIDATES
from factmill.udfs.linking.lexicon import Lexicon
from factmill.udfs.linking.ner import EntityRecognizer
from factmill.udfs.text.characters import Text
from factmill.udfs.text.spacy_pipeline import PipelineFiles
from factmill.udfs.text.terms import Terms

NAMES = {
    "mills": ["Harlow Mills"],
    "tilda": ["Tilda Norwood"],
    "king": ["Kingsfield"],
    "york": ["York"],
    "ngc": ["National Grain Council"],
    "36": ["Warsaw"],
    "250": ["250"],
    "184 cm": ["184 cm"],
    "1914/1918": ["1914/1918"],
    "danbury": ["Danbury, Connecticut"],
    "ct": ["Connecticut"],
}
TYPES = {"tilda": ["person"], "king": ["town"], "danbury": ["city"]}


@pytest.fixture(scope="module")
def recognizer():
    return EntityRecognizer(PipelineFiles.read_directory(fetch_spacy_pipeline("en_core_web_sm")))


@pytest.fixture(scope="module", params=["rules", "ner"])
def annotator(request):
    recognizer = request.getfixturevalue("recognizer") if request.param == "ner" else None
    return build_annotator(NAMES, TYPES, recognizer=recognizer)


def check_markup(annotator, markup, **page):
    """Check that the mentions are exactly those marked as [text|entity], or [new entity]."""
    pattern = r"\[([^]|]+)\|?([^]]*)\]"
    expected = [(text, entity or f"new:{text}") for text, entity in re.findall(pattern, markup)]
    assert list_mentions(annotator, {"text": re.sub(pattern, r"\1", markup)} | page) == expected


def link_known_entities(names, *pages, **options):
    return list_mentions(build_annotator(names, new_kinds=(), **options), *pages)


@pytest.mark.parametrize(
    "markup",
    [
        "[Harlow Mills|mills] moved from [York|york] to [New York].",
        "The [Harlow Mills Workers Union] was founded by [Kingsfield Oakes].",
        "They sued [Harlow Mills|mills] Ltd. and the [University of York].",
        "We met [Harlow Mills|mills] Chief Executive Officer [Tilda Norwood|tilda] of [York|york].",
        "Yesterday [Tilda Norwood|tilda] met Dr. [Edgar Oakes] in [St. Ives].",
        "We met Dr. [Kingsfield|new:Kingsfield#] in [Kingsfield|king].",
        'We met [Wilfred "Will" de Vries-Low] and [Edgar Oakes, Jr.] on Monday.',
        'They sang "[Down by the Mill]" at the [1998 Winter Olympics].',
        "They live in [Danbury|danbury], [Connecticut|ct].",
        "[Harlow Mills|mills] Buys The Last Farm Near [Kingsfield|king]",
    ],
)
def test_longer_new_name_replaces_kb_name_and_titles_are_excluded(annotator, markup):
    check_markup(annotator, markup)


@pytest.mark.parametrize(
    "markup",
    [
        "[Tilda Norwood|tilda] left. Ms. [Norwood|tilda] met Professor [Norwood|tilda].",
        "[Tilda Norwood|tilda], known as [Tilda|tilda], signed as [T. Norwood|tilda].",
        "[Tilda Jane Norwood|tilda] was born here, and wrote as [Tilda Norwood|tilda].",
        "[Edgar Oakes] married [Anna Oakes]. Mrs. [Oakes|new:Anna Oakes] and "
        "[Edgar|new:Edgar Oakes] left.",
        "[Edgar York] was born in [York|york]. [York|new:Edgar York] was a miller.",
        "The [National Grain Council|ngc] ([NGC|ngc]) met. [NGC|ngc] voted.",
        "They joined the [Millers Trade Union] ([MTU|new:Millers Trade Union]) and led "
        "[MTU|new:Millers Trade Union].",
        "[Tilda Norwood|tilda] married [Edgar Oakes]. [He|new:Edgar Oakes] was rich. [She|tilda] "
        "left [him|new:Edgar Oakes].",
        "[Harlow Mills|mills] was founded by [Edgar Oakes]. [He|new:Edgar Oakes] died. "
        "[The company|mills] grew.",
        "[Hugh Oakes] died. [His|new:Hugh Oakes] son [John Hale] left. [He|new:John Hale] wrote.",
        "He was appointed by [Edgar Oakes], and he served for years.",
        "[Harlow Mills|mills] is a company. It is said that flour sells. Guests came.",
    ],
)
def test_short_forms_and_pronouns_corefer(annotator, markup):
    check_markup(annotator, markup)


@pytest.mark.parametrize(
    ("title", "markup"),
    [
        (
            "Tilda Norwood (miller)",
            "[She|tilda] left. He stayed. In [1840|1840], [she|tilda] wrote.",
        ),
        ("Harlow Mills", "[The company|mills] grew. [Its|mills] owner left."),
        ("Cold Harvest (film)", "[Cold Harvest|new:Cold Harvest#] won. He liked that."),
        (
            "Cold Harvest",
            "[Cold Harvest] is a film by [Edgar Oakes]. [He|new:Edgar Oakes] wrote it.",
        ),
        (
            "Edgar Oakes",
            "[Edgar Lee Oakes|new:Edgar Oakes] met [Hugh Oakes]. [Oakes|new:Edgar Oakes] left.",
        ),
        ("Oakby, Connecticut", "[Oakby|new:Oakby, Connecticut] is in [Connecticut|ct]."),
        ("Where Is My Hat?", "They saw [Where Is My Hat?] twice."),
    ],
)
def test_title_entity_is_an_antecedent_only_if_it_agrees(annotator, title, markup):
    check_markup(annotator, markup, title=title)


@pytest.mark.parametrize(
    "markup",
    [
        "It has [1,250,000|1250000] people, [250|250] farms and [2.5 million|2500000] sheep.",
        "It lies at [-28|-28] m and cools to [−12|-12] degrees, or by [3|3]-[5|5] a day.",
        "A man who is [1.84|184 cm] m tall died at [36|36] in [Warsaw|36].",
        "It ran [1914–1918|1914/1918] and [1939|1939]–[45|1945], and on "
        "[4|1961-03-04]–[6 March 1961|1961-03-06].",
        "It fell in [1200 BC|-1199], on [24 August 410|0410-08-24] and on [04/23/1961|1961-04-23].",
        "We met at 10:30 on the 3rd floor, in mid-[2003|2003], about version 1.2.3.",
    ],
)
def test_values_are_normalized_and_never_split(annotator, markup):
    check_markup(annotator, markup)


def test_number_does_not_get_the_id_of_an_entity(annotator):
    mentions = annotator.annotate_pages(build_page_batch(["A man died at 36 in Warsaw."])).mentions
    assert mentions.candidates.ids.to_pylist() == ["36", "value:36"]
    assert mentions.candidates.in_kb.tolist() == [True, False]


def test_new_entity_id_is_shared_by_pages_only_for_a_distinctive_name(annotator):
    text = "We met Edgar Oakes, Anna and J. Hale in Lindholm, at the City Council."
    first, second = (
        [mention["entity"] for mention in sentence["mentions"]]
        for sentence in list_sentences(annotator, build_page_batch([text, text]))
    )
    assert len(first) == 5
    assert [entity for entity in first if entity in second] == ["new:Edgar Oakes", "new:Lindholm"]


@pytest.mark.parametrize(
    "name",
    ['Edda "Eddy" Oakes', 'Edda M. "Eddy" Oakes', 'Edda N. "E. J." Oakes', 'Edda Mae "E.M." Oakes'],
)
def test_nickname_is_part_of_a_name(annotator, name):
    assert list_entities(annotator, f"We met {name} in York.") == [f"new:{name}", "york"]


def test_kb_name_matches_with_either_kind_of_quote():
    annotator = build_annotator({"edda": ["Edda 'Eddy' Oakes"]})
    assert list_entities(annotator, "We met Edda “Eddy” Oakes.") == ["edda"]


def test_ner_separates_an_adjective_from_a_name(recognizer):
    text = "The prize went to Canadian John Smith."
    assert list_entities(build_annotator({}, recognizer=recognizer), text) == [
        "new:Canadian",
        "new:John Smith",
    ]


@pytest.mark.parametrize(
    "markup",
    [
        "[老舍|l]生于[1899年2月3日|1899-02-03]，去了[上海]，有[500万|5000000]读者。",
        "他在[北京大学]工作，住在[北京|b]。",
        "彼は[東京都]で生まれ、[京都|k]で[インド|i]とインドネシアを学んだ。",
        "[부산|p]에서는 부산물이 나온다. [1950년 6월 25일|1950-06-25]에 [부산|p]으로 갔다.",
    ],
)
def test_cjk_names_match_only_at_word_boundaries(markup):
    names = {"l": ["老舍"], "b": ["北京"], "k": ["京都"], "i": ["インド"], "p": ["부산"]}
    check_markup(build_annotator(names), markup)


def test_longest_match_on_word_boundaries_wins():
    names = {"ny": ["New York"], "ycc": ["York City Council"], "new": ["Newt"], "c": ["C++"]}
    assert link_known_entities(names, "Newton saw new York City Council, the new\nyork's C++.") == [
        ("York City Council", "ycc"),
        ("new\nyork", "ny"),
        ("C++", "c"),
    ]
    assert link_known_entities(names, "It is New", "York is old") == []


def test_kb_name_inside_a_longer_name_is_kept_without_new_names():
    assert link_known_entities({"k": ["Kingsfield"]}, "We saw Kingsfield Castle.") == [
        ("Kingsfield", "k")
    ]


def test_letter_case_separates_names_from_words():
    names = {"us": ["US"], "firm": ["Apple"], "fruit": ["apple"], "drug": ["Aspirin"]}
    mentions = link_known_entities(names, "Give us the US apple, Apple and aspirin")
    assert [entity for _, entity in mentions] == ["us", "fruit", "firm", "drug"]
    names = {"it": ["It"], "who": ["The Who"], "time": ["Time"], "j": ["jazz"]}
    names["r"] = ["Regions of Peru", "region"]
    text = "It is the who, at the time. The who? King wrote It. Time heard the Who in the region."
    assert link_known_entities(names, text) == [("It", "it"), ("Time", "time"), ("the Who", "who")]


@pytest.mark.parametrize("names", [{"Coffee": ["Coffee"], "tea": ["tea"]}, {"c": ["Coffee"]}])
def test_case_is_ignored_if_ids_are_names_or_all_names_are_capitalized(names):
    assert [text for text, _ in link_known_entities(names, "We like coffee")] == ["coffee"]


def test_candidates_are_ranked_by_name_and_by_description():
    names = {"element": ["Mercury"], "planet": ["Mercury"], "show": ["The Mercury Show", "Mercury"]}
    annotator = build_annotator(names, {"element": ["element"], "planet": ["planet"]})
    candidates = annotator.annotate_pages(
        build_page_batch(["Mercury is a planet."])
    ).mentions.candidates
    assert candidates.ids.to_pylist() == ["planet", "element", "show"]
    assert candidates.probabilities.tolist() == pytest.approx([16 / 21, 4 / 21, 1 / 21])


def test_shared_alias_has_bounded_candidates_unless_the_page_names_one():
    annotator = build_annotator({f"s{i}": [f"Port S{i}x", "Springfield"] for i in range(2000)})
    candidates = annotator.annotate_pages(
        build_page_batch(["We saw Springfield."])
    ).mentions.candidates
    assert candidates.probabilities.tolist() == [1 / 2000] * MAX_CANDIDATES
    assert list_entities(annotator, "We saw Port S1777x, or Springfield.") == ["s1777", "s1777"]


@pytest.mark.parametrize(
    ("types", "expected"),
    [
        ({"element": ["chemical element"], "planet": ["planet"]}, "planet"),
        ({"element": ["chemical element"]}, "new:Mercury#"),
        ({"element": []}, "new:Mercury#"),
    ],
)
def test_qualifier_of_title_or_link_selects_the_entity(types, expected):
    annotator = build_annotator({entity: ["Mercury"] for entity in types}, types)
    link = {"start": 7, "end": 14, "target": "Mercury (planet)"}
    pages = (
        {"text": "We saw Mercury.", "title": link["target"]},
        {"text": "We saw Mercury.", "links": [link]},
    )
    assert list_entities(annotator, *pages) == [expected, expected]


def test_link_overrides_kb_match():
    annotator = build_annotator({"fr": ["France"], "p": ["Paris"]})
    text = "A\u200b French cook in Paris, not Paris, in 1990."
    targets = {"French": "France", "cook": "Cooking", "Paris": "Paris, Texas", "1990": "1990"}
    links = [
        {"start": text.index(anchor), "end": text.index(anchor) + len(anchor), "target": target}
        for anchor, target in targets.items()
    ]
    assert list_mentions(annotator, {"text": text, "links": links}) == [
        ("French", "fr"),
        ("Paris", "new:Paris, Texas"),
        ("Paris", "p"),
        ("1990", "1990"),
    ]


WORDS = st.sampled_from(["ab", "c", "b", "éa", "ba"])
PHRASES = st.lists(WORDS, min_size=1, max_size=3).map(" ".join)


@settings(max_examples=60)
@given(st.sets(PHRASES, min_size=1, max_size=6), st.lists(WORDS, max_size=25).map(" ".join))
def test_lexicon_matches_a_brute_force_search(aliases, text):
    matches = [
        (match.start(), match.start() + len(alias))
        for alias in aliases
        for match in re.finditer(rf"(?=\b{alias}\b)", text)
    ]
    expected = []
    for start, end in sorted(matches, key=lambda span: (span[0] - span[1], span[0])):
        if all(end <= other_start or other_end <= start for other_start, other_end in expected):
            expected.append((start, end))
    entities = pa.Table.from_pylist(
        [{"id": a, "name": a, "aliases": []} for a in aliases], schemas.ENTITIES
    )
    terms = Terms(Text([text]))
    starts_line = terms.mark_terms_at(terms.text.starts)
    found = (
        Lexicon(entities).find_matches(terms, starts_line, starts_line).select_longest_spans(terms)
    )
    assert list(zip(terms.starts[found.starts], terms.ends[found.ends - 1], strict=True)) == sorted(
        expected
    )
