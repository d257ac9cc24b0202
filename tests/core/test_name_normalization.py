"""Tests of the name key that DIEJOB and review labels match by."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from factmill.core.name_normalization import get_title_keys, normalize_singular_name

# Each group spells one name, and no two groups spell the same name.
SPELLING_GROUPS = [
    ["ER+ tumours", "er+ tumour", "ER(+) tumour", "ER (+) tumour"],
    ["ER- tumours", "ER− tumour", "ER(-) tumour"],
    ["ER tumours", "ER-tumour", "ER_tumour", "ER-\ntumour"],
    ["HER2+", "HER2 +", "her2⁺"],
    ["HER2-", "HER2–", "HER2 (−)"],
    ["HER2", "HER2 -", "HER2."],
    ["CD4+CD25+", "CD4+ CD25+"],
    ["CD4+CD25-"],
    ["CD4-CD25+"],
    ["C"],
    ["C++", "c++"],
    ["C#", "C♯"],
    ["(+)-carvone", "(+)-Carvones"],
    ["(-)-carvone", "(−)-carvone"],
    ["carvone"],
    ["-5 degrees", "−5 degrees"],
    ["5 degrees"],
    ["ages 2-5", "ages 2–5", "ages 2 - 5"],
    ["insulin+metformin", "insulin + metformin", "insulin/metformin"],
    ["Protein S deficiency", "protein-S deficiency"],
    ["protein deficiency", "protein's deficiency"],
    ["Model S", "model s"],
    ["Model", "models", "model(s)", "model(s"],
    ["Crohn's disease", "CROHN’S DISEASE", "Crohn disease", "Crohns disease"],
    ["Rashes", "rash"],
]


@pytest.mark.parametrize("spellings", SPELLING_GROUPS, ids=lambda spellings: spellings[0])
def test_spellings_of_one_name_have_one_key(spellings):
    assert len(set(map(normalize_singular_name, spellings))) == 1


def test_different_names_have_different_keys():
    for first, second in itertools.combinations(SPELLING_GROUPS, 2):
        assert normalize_singular_name(first[0]) != normalize_singular_name(second[0])


@given(st.lists(st.from_regex(r"[a-rt-z][a-z0-9]{0,5}[a-gi-rt-z]", fullmatch=True), min_size=1))
def test_key_of_plain_words_is_the_lowercase_words(words):
    """Stored classifiers hash the keys, so those of ordinary names must never change."""
    expected_key = " ".join(word for word in words if not word.endswith("he"))
    for separator in (" ", "-", ", ", "/"):
        assert normalize_singular_name(separator.join(expected_key.upper().split())) == expected_key


def test_title_keys_remove_qualifiers_but_not_signs():
    assert get_title_keys("Aspirin (oral route)") == ["aspirin oral route", "aspirin"]
    assert get_title_keys("HER2(+) cancer (adult)") == ["her2+ cancer adult", "her2+ cancer"]
