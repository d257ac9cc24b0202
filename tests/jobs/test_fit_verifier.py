import pytest

from factmill.conf.loading import SettingsError, load_settings
from factmill.core.metadata import PairLabelsMetadata, VerifierMetadata


def test_opaque_id_gets_a_template_from_its_label_and_ten_triples_get_labels(
    project, spark, tiny_encoder
):
    pages = [project.make_biography(i) for i in range(30)]
    project.write_pages(pages)
    towns = {f"Zoe{i}": page["text"].split()[4][:-1] for i, page in enumerate(pages)}
    project.write_triples(
        [(f"Zoe{i}", code, towns[f"Zoe{i}"]) for i in range(10) for code in ("P19", "P20")]
    )
    project.write_table(
        "entities.tsv", "id name", [("P19", "place of birth"), *zip(towns, towns, strict=True)]
    )
    kb = {"triples": "triples.tsv", "entities": "entities.tsv"}
    project.write_config(kb=kb, reader=tiny_encoder, verifier={"max_labelled_pairs": 96}, threads=1)
    store = project.run_stage("fit_verifier").store
    [(name, relation)] = store.get_metadata(VerifierMetadata).relations.items()
    assert (name, relation.template) == ("P19", "{head} was born in {tail}.")
    positives = [row for row in project.read_rows("pair_labels") if row["right"]]
    assert all(towns.get(row["head"]) == row["tail"] for row in positives)
    assert store.get_metadata(PairLabelsMetadata).positive_counts == {"P19": len(positives)}
    assert len(positives) >= 15


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"relations": ["r"]}, "kb: required, unless every one of `relations` has a `template`"),
        ({"relations": {"r": {"template": "{head} sings."}}}, "must contain {head} and {tail}"),
        ({"relations": {"r": {"template": "{head} met {tail}."}}}, "page reader with the verifier"),
    ],
)
def test_config_without_labels_is_refused(project, settings, message):
    project.write_config(kb={}, **settings)
    with pytest.raises(SettingsError, match=message):
        load_settings(project.config, [])
