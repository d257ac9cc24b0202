"""Templates, premises and the parameters that the KB gives the verifier."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from factmill.core.metadata import RelationVerifier, VerifierMetadata
from factmill.core.score_mentions import Mention
from factmill.models.verifier import weights
from factmill.models.verifier.claims import Claim
from factmill.models.verifier.template_selection import Trial, select_template
from factmill.models.verifier.templates import fill_template, generate_templates


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("founded_by", "{head} was founded by {tail}."),
        ("/people/person/place_of_birth", "{head} was born in {tail}."),
        ("http://example.org/ontology#subsidiaryOf", "{head} is a subsidiary of {tail}."),
        ("has part(s)", "{tail} is part of {head}."),
        ("drug_inhibits_enzyme", "{head} inhibits {tail}."),
        ("Mascot", "{tail} is the mascot of {head}."),
    ],
)
def test_generated_templates_include_the_natural_one(name, expected):
    assert expected in generate_templates(name)


@pytest.mark.parametrize(
    "name", ["P19", "http://www.wikidata.org/prop/direct/P19", "RO_0002606", "", "42"]
)
def test_codes_have_no_template(name):
    assert not generate_templates(name)


@given(st.text(), st.text())
def test_slot_values_remain_text(head, tail):
    assert fill_template("{Tail} of {head} {x}", head, tail) == f"{tail} of {head} {{x}}"


def locate_mention(sentence, text):
    start = sentence["start"] + sentence["text"].index(text)
    return Mention(sentence, start, start + len(text))


def test_premise_keeps_page_order_and_parentheses_that_hold_an_argument():
    first = {
        "start": 5,
        "text": "Ada (pronounced as in the French word ada) (born long ago in\nOslo, Norway) sang.",
    }
    second = {"start": 900, "text": "Ivo heard her" + " again" * 50 + "."}
    claim = Claim.from_mentions(locate_mention(first, "Ada"), locate_mention(first, "Oslo"))
    assert claim == Claim("Ada (born long ago in Oslo, Norway) sang.", "Ada", "Oslo")
    claim = Claim.from_mentions(locate_mention(second, "Ivo"), locate_mention(first, "Ada"))
    assert claim.premise.startswith("Ada sang. Ivo heard her again")
    assert len(claim.premise) < 120
    assert claim.build_pair("{head} knows {tail}.")[1] == "Ivo knows Ada."


def test_triples_select_the_reversed_template_despite_its_prior():
    positives = [Claim(f"A{i} is a parent of B{i}.", f"B{i}", f"A{i}") for i in range(10)]
    negatives = [Claim(f"A{i} met B{i}.", f"B{i}", f"A{i}") for i in range(10)]

    def score_pairs(pairs):
        return np.array([5.0 if premise == hypothesis else -5.0 for premise, hypothesis in pairs])

    trial = select_template(generate_templates("father"), positives, negatives, score_pairs)
    assert trial.template == "{tail} is a parent of {head}."
    assert (trial.positives.tolist(), trial.negatives.tolist()) == ([5] * 10, [-5] * 10)


def make_trial(positive, negative, count=10):
    return Trial("{head} {tail}", np.full(count, positive), np.full(count, negative))


def test_unstated_relation_is_rejected_only_if_enough_templates_are_reliable():
    unstated = {name: make_trial(-4.0, -4.5) for name in "ab"}
    ignored = weights.fit_relations(unstated, [])["a"]
    assert (ignored.weight, ignored.required_log_odds) == (0, None)
    assert weights.get_min_confidence(ignored) > 1
    fitted = weights.fit_relations(
        unstated | {"c": make_trial(5.0, -3.0), "d": make_trial(0, 0, 0)}, ["d"]
    )
    assert fitted["a"].required_log_odds == 4
    assert [(fitted[name].weight, fitted[name].required_log_odds) for name in "cd"] == [
        (0.35, 0)
    ] * 2
    metadata = VerifierMetadata(model="model", relations=fitted)
    assert VerifierMetadata.decode_fields(metadata.encode_fields()) == metadata


@given(st.floats(0, 1), st.floats(-9, 9), st.floats(0, 0.35), st.floats(0, 4))
def test_rejected_and_skipped_candidates_stay_below_the_threshold(
    confidence, log_odds, weight, required
):
    relation = RelationVerifier("", True, True, weight, required)
    [combined] = weights.combine_confidences(
        np.array([confidence]), np.array([log_odds]), [relation], np.array([True])
    )
    is_skipped = (
        confidence < weights.get_min_confidence(relation) and log_odds <= weights.MAX_LOG_ODDS
    )
    assert 0 <= combined <= (0.5 + 1e-9 if is_skipped or log_odds < required else 1)


def test_two_sentences_can_lower_a_confidence_but_not_raise_it():
    relations = [RelationVerifier("", True, True, 0.25, 0)] * 3
    log_odds, is_one_sentence = np.array([5, 5, 0]), np.array([True, False, False])
    actual = weights.combine_confidences(np.full(3, 0.5), log_odds, relations, is_one_sentence)
    assert actual == pytest.approx([0.731, 0.5, 0.438], abs=0.001)
