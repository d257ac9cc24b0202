"""Gold data must not overlap the reader's training labels."""

import pytest

from factmill.core.errors import FactmillError


@pytest.mark.parametrize("mode", ["page", "shared"])
def test_select_examples_rejects_only_gold_pages_that_provide_labels(project, spark, mode):
    pages = [{"id": f"labelled{i}", "text": f"Ada{i} met Bo{i}."} for i in range(4)]
    # In `shared` mode, this page is in the same document as labelled0, but has no answer span.
    project.write_pages([*pages, {"id": "unlabelled", "text": "Ada0 met Bo1."}])
    project.write_pages([{"id": "test", "text": "Ada2 met Bo2 again."}], "test.jsonl")
    project.write_triples([(f"Ada{i}", "met", f"Bo{i}") for i in range(4)])
    project.write_config(score_only="test.jsonl", gold="gold.tsv", reader={"mode": mode})
    gold_rows = [("unlabelled", "met", "Bo1"), ("test", "met", "Bo2")]
    project.write_table("gold.tsv", "doc relation tail", gold_rows)
    project.run_stage("select_examples")
    examples = project.read_rows("examples")
    assert max(len(row["sentences"]) for row in examples) == {"page": 1, "shared": 2}[mode]

    project.write_table("gold.tsv", "doc relation tail", [*gold_rows, ("labelled0", "met", "Bo0")])
    with pytest.raises(FactmillError, match="such as labelled0, also provide training labels"):
        project.run_stage("select_examples")


def test_window_sample_covers_rare_triples_before_repeating_frequent_ones(project, spark):
    rare_pages = [f"Ada{i} met Bo{i}." for i in range(20)]
    project.write_pages(rare_pages + [f"Cy met Di for the {i}th time." for i in range(300)])
    triples = [("Cy", "met", "Di"), *((f"Ada{i}", "met", f"Bo{i}") for i in range(20))]
    project.write_triples(triples)
    project.write_config(reader={"max_training_tokens": 300})
    project.run_stage("select_examples")
    examples = project.read_rows("examples")
    assert {row["answer_heads"][0] for row in examples} == {head for head, _, _ in triples}
    assert 250 <= sum(row["n_tokens"] for row in examples) <= 350

    project.write_triples([("Cy", "met", "Di")], "gold.tsv")
    with pytest.raises(FactmillError, match="are also training labels"):
        project.run_stage("select_examples", "gold=gold.tsv")
