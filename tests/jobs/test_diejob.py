"""Tests of DIEJOB's Spark stages, on a corpus small enough to verify manually."""

import functools
import json
import math
from collections import Counter

import numpy as np
import pytest
from click.testing import CliRunner
from conftest import Project, run_command

import factmill
from factmill.cli import main
from factmill.core.errors import FactmillError
from factmill.core.metadata import (
    ClassifiersMetadata,
    CurvesMetadata,
    ListsMetadata,
    MentionSetsMetadata,
)
from factmill.evaluation.fact_selection import iterate_fact_rows
from factmill.resources.tokenizer import load_tokenizer, read_tokenizer_definition
from factmill.transforms.diejob import training_data

SIDE_EFFECTS = ["nausea", "fever", "cough", "acne", "insomnia", "anxiety"]
INDICATIONS = ["asthma", "arthritis", "cancer", "malaria"]
DRUGS = [f"Drug{index}" for index in range(12)]


def get_side_effects(drug_index):
    return SIDE_EFFECTS[drug_index % 6], SIDE_EFFECTS[(drug_index + 1) % 6]


def build_structured_page(drug_index):
    first_effect, second_effect = get_side_effects(drug_index)
    texts_by_heading = {
        "SIDE EFFECTS": f"It may cause:\n- {first_effect}\n- {second_effect}",
        "Uses": f"Doctors prescribe it for {INDICATIONS[drug_index % 4]}.",
        "Overdose": f"A large dose brings {first_effect}. Keep the bottle in a cupboard.",
    }
    return {
        "id": f"s{drug_index}",
        "title": f"{DRUGS[drug_index]} (oral route)",
        "sections": [
            {"heading": heading, "text": text} for heading, text in texts_by_heading.items()
        ],
    }


def build_target_page(page_id, title, first_effect, second_effect, indication):
    text = (
        f"It may cause {first_effect} and {second_effect}. Doctors prescribe it for {indication}. "
        "The factory is near a river."
    )
    return {"id": page_id, "title": title, "text": text}


@pytest.fixture(scope="module")
def drug_project(tmp_path_factory, spark):
    project = Project(tmp_path_factory.mktemp("drugs"))
    project.write_pages(map(build_structured_page, range(6)), "structured.jsonl")
    target_pages = [
        build_target_page(f"t{index}", drug, *get_side_effects(index), INDICATIONS[index % 4])
        for index, drug in enumerate(DRUGS)
    ]
    target_pages.append(build_target_page("unmatched", "Drug 3x", "nausea", "itching", "gout"))
    target_pages.append({"id": "new", "title": "Drug99", "text": "It may cause itching."})
    project.write_pages(target_pages)
    test_page = build_target_page("test", "Novel", "Dizziness", "fever", "asthma")
    project.write_pages([test_page], "test.jsonl")
    project.write_triples(
        [(DRUGS[index], "causes", get_side_effects(index)[0]) for index in range(12)]
        + [(DRUGS[index], "treats", INDICATIONS[index % 4]) for index in range(12) if index != 7]
        + [("Drug7", "treats", "Malaria")]
    )
    gold_answers = [
        ("test", "causes", "dizziness"),
        ("test", "causes", "fever"),
        ("test", "treats", "asthma"),
    ]
    project.write_table("gold.tsv", "doc relation tail", gold_answers)
    project.write_config(
        structured="structured.jsonl",
        extractors="diejob",
        score_only="test.jsonl",
        gold="gold.tsv",
        relations={
            "causes": {"sections": "side effects"},
            "treats": {"sections": "Uses"},
            "prevents": {"sections": "Usage"},
        },
        diejob={"tolerance": 0.01},
    )
    return project


def test_diejob_extracts_facts_for_head_absent_from_kb(drug_project):
    store = drug_project.run_stage("evaluate_facts").store
    rows = [row for row in iterate_fact_rows(store, by_page=True) if row["page"] == "test"]
    assert {(row["head"], row["relation"], row["tail"], row["in_kb"]) for row in rows} == {
        ("Novel", "causes", "Dizziness", False),
        ("Novel", "causes", "fever", False),
        ("Novel", "treats", "asthma", False),
    }
    assert {row["sentence"] for row in rows if row["relation"] == "treats"} == {
        "Doctors prescribe it for asthma."
    }
    [kb_fact] = [
        row
        for row in iterate_fact_rows(store, by_page=True)
        if (row["page"], row["tail_text"]) == ("t3", "malaria")
    ]
    assert kb_fact["in_kb"]  # The KB also has the variant "Malaria", as another drug's tail.
    assert store.get_metadata(CurvesMetadata).metrics["diejob (exact)"]["F1"] == 1
    assert not list((store.work_dir / "scratch").iterdir())


def test_edge_weights_equal_tfidf(drug_project):
    drug_project.run_stage("build_graph")
    list_ids = {row["list"] for row in drug_project.read_rows("mention_sets")}
    term_frequencies = {
        row["id"]: Counter(
            row["context"] + [feature for features in row["features"] for feature in features]
        )
        for row in drug_project.read_rows("lists")
        if row["id"] in list_ids
    }
    list_count = len(term_frequencies)
    document_frequencies = Counter(
        feature for counts in term_frequencies.values() for feature in counts
    )
    expected = {
        (list_id, feature): count * math.log((list_count + 1) / document_frequencies[feature])
        for list_id, counts in term_frequencies.items()
        for feature, count in counts.items()
        if document_frequencies[feature] > 1
    }
    actual = {
        (row["list"], row["feature"]): row["weight"] for row in drug_project.read_rows("edges")
    }
    assert actual == pytest.approx(expected)


def test_diagnostics_report_unmatched_headings_titles_and_missing_seeds(drug_project):
    store = drug_project.run_stage("collect_mention_sets").store
    heading_warning, title_warning = store.get_metadata(ListsMetadata).warnings
    assert heading_warning.startswith("relations.prevents.sections:")
    assert "`Usage` matches none of the 18 sections in the structured corpus" in heading_warning
    assert "Closest matches: `Uses` (6)" in heading_warning
    assert "2 of 14 titles match no head" in title_warning
    assert "`Drug 3x` (the KB has `Drug3`)" in title_warning
    [seed_warning] = store.get_metadata(MentionSetsMetadata).warnings
    assert seed_warning.startswith("prevents has no seed")


def test_mention_sets_apply_section_filter_and_concept_growth(drug_project):
    def count_mentions(*overrides):
        drug_project.run_stage("collect_mention_sets", "diejob.graph=RsCsRtCt", *overrides)
        pages_by_list = {row["id"]: row["page"] for row in drug_project.read_rows("lists")}
        return Counter(
            (row["set"], pages_by_list[row["list"]])
            for row in drug_project.read_rows("mention_sets")
            if row["relation"] == "causes"
        )

    # The section filter excludes the lists under "Overdose" from Rs.
    relation_mentions = Counter(("Rs", f"s{index}") for index in range(6))
    relation_mentions += Counter(("Rt", f"t{index}") for index in range(12))
    expected = relation_mentions + Counter([("Ct", "unmatched")])
    assert count_mentions("diejob.concept_growth=0") == expected
    # "itching" is in a list with a KB tail, so concept expansion adds it as an instance.
    assert count_mentions("diejob.concept_growth=1") == expected + Counter([("Ct", "new")])


def test_baselines_train_on_their_corpora_and_dictionary_predicts_kb_tails(drug_project):
    def train_baseline(method):
        store = drug_project.run_stage("train_classifiers", f"diejob.method={method}").store
        metadata = store.get_metadata(ClassifiersMetadata)
        return metadata.positive_counts["causes"], metadata.held_out_heads

    # Holding out a head removes one list from each corpus that contains its page.
    drug_indices_by_method = {
        "ds_struct": range(6),
        "ds_target": range(12),
        "ds_both": [*range(6), *range(12)],
    }
    for method, drug_indices in drug_indices_by_method.items():
        example_count, held_out_heads = train_baseline(method)
        expected_count = sum(DRUGS[index] not in held_out_heads for index in drug_indices)
        assert example_count == expected_count < len(drug_indices)
    drug_project.run_stage("classify_mentions", "diejob.method=dictionary")
    answers = [row for row in drug_project.read_rows("answers") if row["page"] == "test"]
    predictions = {(row["relation"], row["tail"]) for row in answers}
    assert predictions == {("causes", "fever"), ("treats", "asthma")}


def test_joined_extractor_scores_lists_and_records_found_by(drug_project, tiny_encoder, tmp_path):
    reviews = [("Drug1", "treats", "ARTHRITIS", "wrong")]
    drug_project.write_table("reviews.tsv", "head relation tail verdict", reviews)
    settings = {
        "extractors": None,
        "reader": tiny_encoder | {"epochs": 20},
        "reviews": "reviews.tsv",
        "diejob.method": "ds_both",
        "threads": 1,
    }
    run = factmill.run(drug_project.config, settings)
    assert run.metrics.keys() >= {f"{name} (exact)" for name in ("diejob", "docds", "joined")}
    assert run.metrics["joined (exact)"]["F1"] == 1
    rows = [row for row in run.facts(by_page=True).to_pylist() if row["page"] == "test"]
    assert {row["tail"]: "dictionary" in row["found_by"] for row in rows} == {
        "Dizziness": False,
        "fever": True,
        "asthma": True,
    }
    all_facts = run.facts(min_confidence=0).to_pylist()
    triple_columns = ["head", "relation", "tail"]
    for extractor in ("diejob", "docds"):
        extractor_facts = run.facts(extractor=extractor).select(triple_columns).to_pylist()
        assert len(extractor_facts) > 20
        assert extractor_facts == [
            {name: row[name] for name in triple_columns}
            for row in all_facts
            if extractor in row["found_by"]
        ]
    assert "Drug1" not in {
        row["head"]
        for row in all_facts
        if (row["relation"], row["tail"]) == ("treats", "arthritis")
    }

    tokenizer = load_tokenizer(read_tokenizer_definition(tiny_encoder["encoder"]))
    examples_by_text = {
        tokenizer.decode(np.frombuffer(row["token_ids"], "<i4").tolist()): row
        for row in drug_project.read_rows("examples")
    }
    example = examples_by_text[
        "drug2 ( oral route ) | side effects | it may cause : | cough ; acne"
    ]
    assert (example["head"], example["span_ends"]) == ("Drug2", [6, 16, 19])
    assert example["answers"] == [
        {"relation": "causes", "tail": tail} for tail in ("acne", "cough")
    ]

    page = json.loads((drug_project.directory / "test.jsonl").read_text())
    actual = factmill.load_model(drug_project.config, settings).extract([page]).to_pylist()
    expected = [row | {"confidence": pytest.approx(row["confidence"], abs=1e-3)} for row in rows]
    assert actual == expected
    run_explain = functools.partial(
        run_command, "explain", drug_project.config, "--set=diejob.method=ds_both"
    )
    assert "no phrase on the head's 1 page(s) is `cough`" in run_explain("Novel", "causes", "cough")

    pinned_model_settings = {
        "model": drug_project.directory / "work",
        "work_dir": tmp_path,
        "corpus": "test.jsonl",
        "structured": None,
        "extractors": ["docds", "diejob"],
    }
    pinned_model_run = factmill.run(drug_project.config, settings | pinned_model_settings)
    assert pinned_model_run.facts(by_page=True).to_pylist() == expected


def test_tune_evaluates_every_variant_with_one_walk(drug_project, monkeypatch):
    walk_count = 0
    run_multi_rank_walk = training_data.run_multi_rank_walk

    def count_and_run_walk(*args):
        nonlocal walk_count
        walk_count += 1
        return run_multi_rank_walk(*args)

    monkeypatch.setattr(training_data, "run_multi_rank_walk", count_and_run_walk)
    overrides = [
        "gold=[]",
        "tuning_gold=gold.tsv",
        "diejob.tolerance=0.9",
        "diejob.concept_growth=0",
    ]
    arguments = [
        "tune",
        str(drug_project.config),
        "--top-n=1",
        "--top-n=50",
        *(f"--set={override}" for override in overrides),
    ]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    trials = drug_project.read_rows("trials")
    paper_variants = {
        (trial["graph"], trial["examples_from"])
        for trial in trials
        if trial["examples_from"] != "each"
    }
    assert len(paper_variants) == 13
    assert (len(trials), walk_count) == (38, 1)
    assert trials[0]["F1"] == 1 > trials[-1]["F1"]
    assert "top_n: 50" in result.stdout
    assert CliRunner().invoke(main, arguments).stdout == result.stdout
    assert walk_count == 1


def test_run_fails_on_gold_leakage_or_missing_training_data(drug_project):
    drug_project.write_table("leaked_pages.tsv", "doc relation tail", [("t1", "causes", "fever")])
    drug_project.write_triples([("Drug1", "causes", "fever")], "leaked_facts.tsv")
    for gold_file in ("leaked_pages.tsv", "leaked_facts.tsv"):
        with pytest.raises(FactmillError, match="training labels"):
            drug_project.run_stage(
                "train_classifiers", f"gold={gold_file}", "diejob.method=ds_both"
            )
    overrides = [f"relations.{relation}.sections=Nowhere" for relation in ("causes", "treats")]
    with pytest.raises(FactmillError, match=r"cannot train DIEJOB:\n  .*: the heading `Nowhere`"):
        drug_project.run_stage("build_graph", *overrides)
    with pytest.raises(FactmillError, match="has no instance of `symptom`"):
        drug_project.run_stage("build_graph", "relations.causes.concepts=symptom")
    drug_project.write_triples([("Other", "causes", "fever")], "other.tsv")
    with pytest.raises(FactmillError, match="cannot train DIEJOB: 20 of 20 titles match no head"):
        drug_project.run_stage("build_graph", "kb=other.tsv")
