"""The default reader and verifier, with their real models, on model-written biographies."""

import random
import re
import shutil

import pytest
import yaml
from conftest import Project, run_command, run_with_overrides

import factmill
from factmill.conf.docds_settings import Reader
from factmill.core.metadata import ReaderMetadata
from factmill.pipeline.runner import Pipeline
from factmill.transforms.docds.windows import SamplingRates

GIVEN_NAMES = ["Anna", "Boris", "Clara", "David", "Elena", "Felix", "Gina", "Henry", "Iris", "Jon"]
SURNAMES = [
    start + end for start in ("Mar", "Tol", "Ver", "Hal") for end in ("den", "ton", "ley", "by")
]
TOWNS = ["Rome", "Lima", "Oslo", "Cairo", "Dublin", "Quito"]
PAGE_COUNT, KNOWN_PAGE_COUNT = 64, 48


def generate_page(rng, person, mentor):
    """Return a text and its facts. The employer is in a sentence that does not name the person."""
    birthplace, mentor_birthplace, visited_town = rng.sample(TOWNS, 3)
    employer = f"{rng.choice(['Acme', 'Zenith', 'Orion', 'Apex'])} Motors"
    sentences = [
        f"{person} was born in {birthplace}.",
        f"{person} once visited {visited_town}.",
        f"{person} studied under {mentor}.",
        f"{mentor} was born in {mentor_birthplace}.",
    ]
    rng.shuffle(sentences)
    text = " ".join([f"{person} found a job. It was at {employer}.", *sentences])
    facts = [
        (person, "born_in", birthplace),
        (person, "mentor", mentor),
        (person, "employer", employer),
    ]
    return text, facts, (mentor, "born_in", mentor_birthplace)


@pytest.fixture(scope="module")
def biographies(tmp_path_factory, spark):
    """The project, its page texts, and the facts that the KB lacks. No mentor is a head in it."""
    project, rng = Project(tmp_path_factory.mktemp("biographies")), random.Random(0)
    names = rng.sample([f"{a} {b}" for a in GIVEN_NAMES for b in SURNAMES], 2 * PAGE_COUNT)
    pages = [generate_page(rng, *names[2 * i : 2 * i + 2]) for i in range(PAGE_COUNT)]
    texts = {f"p{index}": text for index, (text, _, _) in enumerate(pages)}
    project.write_pages([{"id": page, "text": text} for page, text in texts.items()])
    triples = [fact for _, facts, _ in pages[:KNOWN_PAGE_COUNT] for fact in facts]
    project.write_triples(triples)
    relations = {
        "born_in": None,
        "employer": None,
        "mentor": {"template": "{head} studied under {tail}."},
    }
    project.write_config(threads=1, reader={"epochs": 6}, verifier={}, relations=relations)
    run_command("run", project.config)
    missing_facts = {
        "new head": {fact for _, facts, _ in pages[KNOWN_PAGE_COUNT:] for fact in facts},
        "head with no triple": {fact for _, _, fact in pages},
    }
    return project, texts, missing_facts


def get_named_fact(row):
    return row["head_name"], row["relation"], row["tail_name"]


def test_default_export_has_facts_about_heads_that_the_kb_lacks(biographies):
    project, _, missing_facts = biographies
    run = factmill.open_run(project.config)
    exported = set(map(get_named_fact, run.facts(only_new=True).to_pylist()))
    for expected in missing_facts.values():
        assert len(exported & expected) >= 0.85 * len(expected)
    assert len(exported.difference(*missing_facts.values())) <= 0.05 * len(exported)
    assert run.threshold == 0.5
    coverage = Pipeline(project.config).store.get_metadata(ReaderMetadata).kb_coverage
    assert coverage.keys() == {"born_in", "mentor", "employer"}
    assert min(coverage.values()) > 0.65  # It is 1 for the KB's heads, and the prior is 0.6.


def test_evidence_offsets_locate_both_mentions_in_the_page(biographies):
    project, texts, _ = biographies
    rows = factmill.open_run(project.config).facts(by_page=True).to_pylist()
    for row in rows:
        text = texts[row["page"]]
        assert text[row["head_start"] : row["head_end"]] == row["head_text"] == row["head_name"]
        assert text[row["tail_start"] : row["tail_end"]] == row["tail_text"] == row["tail_name"]
        assert text.startswith(row["sentence"], row["sentence_start"])
        if row["head_sentence"] is None:
            assert row["head_text"] in row["sentence"]
        else:
            assert text.startswith(row["head_sentence"], row["head_sentence_start"])
    cross_sentence_relations = {row["relation"] for row in rows if row["head_sentence"]}
    assert cross_sentence_relations == {"employer"}


def test_extract_equals_the_run_and_explain_shows_both_sentences(biographies):
    project, texts, _ = biographies
    page = f"p{PAGE_COUNT - 1}"
    rows = factmill.open_run(project.config).facts(by_page=True).to_pylist()
    expected = [
        row | {"confidence": pytest.approx(row["confidence"], abs=1e-5)}
        for row in rows
        if row["page"] == page
    ]
    actual = (
        factmill.load_model(project.config).extract([{"id": page, "text": texts[page]}]).to_pylist()
    )
    assert sorted(actual, key=get_named_fact) == sorted(expected, key=get_named_fact)
    [employer] = (row for row in actual if row["relation"] == "employer")
    output = " ".join(
        run_command("explain", project.config, employer["head_name"], "employer").split()
    )
    assert f"It was at [{employer['tail_name']}]." in output
    assert employer["head_sentence"] in output


def test_negated_hypothetical_and_unrelated_sentences_give_no_fact(biographies):
    project, _, _ = biographies
    texts = [
        "Nora Quill was not born in Oslo.",
        "We investigated whether Nora Quill was born in Oslo.",
        "Nora Quill never studied under Ivo Pratt.",
        "Nora Quill may have studied under Ivo Pratt.",
        "Nora Quill was fined in Oslo.",
    ]
    pages = [*texts, "Nora Quill was born in Oslo."]
    unverified = factmill.load_model(project.config, {"verifier.enabled": False}).extract(pages)
    assert len(set(unverified["page"].to_pylist())) >= 4
    [fact] = factmill.load_model(project.config).extract(pages).to_pylist()
    assert (fact["sentence"], fact["relation"]) == (pages[-1], "born_in")
    assert fact["entailment"] > 0.9


def test_pinned_run_verifies_only_new_texts_and_explains_a_rejection(biographies, tmp_path):
    project, _, _ = biographies
    shutil.copytree(project.directory / "work", tmp_path / "work")
    (tmp_path / "new.txt").write_text("Nora Quill was not born in Oslo.")
    overrides = [f"{key}={tmp_path / 'work'}" for key in ("work_dir", "model")]
    overrides.append(f"score_only={tmp_path / 'new.txt'}")
    output = " ".join(run_with_overrides("run", project, overrides).split())
    assert re.search(r"read [12] of \d{2,} text pairs", output)
    output = run_with_overrides("explain", project, overrides, "Nora Quill", "born_in", "Oslo")
    assert "does not find `{head} was born in {tail}.` stated" in " ".join(output.split())
    overrides.append("relations.born_in.template='{head} hails from {tail}.'")
    output = run_with_overrides("run", project, overrides, exit_code=1)
    assert "was trained with `{head} was born in {tail}.`" in " ".join(output.split())


def test_templates_alone_give_facts(biographies, tmp_path):
    project, _, missing_facts = biographies
    templates = {"born_in": "{head} was born in {tail}.", "mentor": "{head} studied under {tail}."}
    settings = {
        "corpus": str(project.directory / "pages.jsonl"),
        "work_dir": "work",
        "relations": {name: {"template": template} for name, template in templates.items()},
        "reader": {"epochs": 6},
        "verifier": {"max_labelled_pairs": 150},
    }
    (config := tmp_path / "config.yaml").write_text(
        yaml.safe_dump(settings | {"ner": "none", "threads": 1})
    )
    assert templates["mentor"] in " ".join(run_command("run", config).split())
    triples = {tuple(row.values()) for row in project.read_rows("triples")}
    expected = {fact for fact in triples.union(*missing_facts.values()) if fact[1] in templates}
    exported = set(map(get_named_fact, factmill.open_run(config).facts().to_pylist()))
    assert len(exported & expected) >= 0.85 * len(expected)
    assert len(exported - expected) <= 0.1 * len(exported)


@pytest.mark.parametrize(
    ("token_counts", "expected"),
    [
        ((300, 600), (1, 1, 1)),
        ((8000, 2000), (0.1, 0.1, 1)),
        ((1300, 3500), (0.5, 0.1, 5)),
        ((100, 90_000), (1, 0.01, 10)),
    ],
)
def test_sampling_meets_the_budget_and_favours_rare_answers(token_counts, expected):
    rates = SamplingRates.from_token_counts(*token_counts, Reader(max_training_tokens=1000))
    assert (rates.answered, rates.unanswered, rates.unanswered_weight) == pytest.approx(expected)
