from pathlib import Path

import pytest

from factmill.conf.loading import CONF_DIRECTORY, SettingsError, load_settings
from factmill.conf.sources import Source


def test_config_requires_only_corpus_and_kb(project, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    project.write_file("config.yaml", "corpus: pages/\nkb: kb.csv\n")
    settings = load_settings(project.config)
    assert (settings.corpus, settings.kb.triples) == (
        [Source(path="pages/")],
        [Source(path="kb.csv")],
    )
    assert settings.data_dir == project.directory
    assert settings.work_dir == tmp_path / "factmill-work" / "config"
    assert settings.uses_extractor("docds")
    assert not settings.uses_extractor("diejob")


def test_keys_are_case_insensitive_except_relation_names(project):
    project.write_file("config.yaml", "Corpus: a\nKB: b\nRelations: {bornIn: {Sections: Life}}")
    settings = load_settings(project.config, ["Reader.Epochs=4"])
    assert (settings.kb.triples[0].path, settings.reader.epochs) == ("b", 4)
    assert settings.relations["bornIn"].sections == ["Life"]


def test_preset_has_lower_precedence_than_its_config_and_overrides(project):
    def load_diejob_values(*overrides):
        diejob = load_settings(project.config, overrides).diejob
        return diejob.features, diejob.svm_c

    config_values = {
        "structured": "s",
        "relations": {"r": {"sections": "R"}},
        "diejob": {"svm_c": 7},
    }
    project.write_config(preset="diejob-paper", **config_values)
    assert load_diejob_values() == ("paper", 7)
    project.write_config(**config_values)
    assert load_diejob_values("preset=diejob-paper") == ("paper", 1)
    assert load_diejob_values("diejob.svm_c=3", "preset=diejob-paper") == ("paper", 3)


def test_all_validation_errors_are_reported_together(project):
    project.write_file(
        "config.yaml",
        "kb: a.tsv\nreader: {epoch: 3, mode: fast}\ndocuments: {max_tokens: many}\n"
        "relations: {r: {section: A}}",
    )
    with pytest.raises(SettingsError) as raised:
        load_settings(project.config)
    for expected in (
        "corpus: required",
        "reader.epoch: no such setting; did you mean `epochs`?",
        "relations.r.section: no such setting; did you mean `sections`?",
        "reader.mode: ",
        "documents.max_tokens: ",
    ):
        assert expected in str(raised.value)


def test_overrides_are_typed_and_relative_to_working_directory(project, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    project.write_config(data_dir="inputs")
    assert load_settings(project.config).data_dir == project.directory / "inputs"
    settings = load_settings(
        project.config,
        ["data_dir=here", "reader.learning_rate=3e-5", "kb.complete=true", "corpus=*.jsonl"],
    )
    assert settings.data_dir == tmp_path / "here"
    assert settings.reader.learning_rate == 3e-5
    assert (settings.kb.complete, settings.kb.triples[0].path) == (True, "triples.tsv")
    assert settings.corpus == [Source(path="*.jsonl")]
    assert [s.path for s in load_settings(project.config, ["corpus=[a, b]"]).corpus] == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("corpus: a\nkb: b\ncorpus: c\n", "line 3: not valid YAML: `corpus` is repeated"),
        ("corpus: a\n\tkb: b\n", "line 2: not valid YAML"),
        ("", "expected `key: value` lines"),
        ("corpus: !!python/object/apply:os.getcwd []\nkb: b", "line 1: not valid YAML"),
        ("corpus: a\nkb: b\nextractors: diejob", "diejob needs `structured`"),
        ("corpus: a\nkb: b\npreset: nope", "there is no `nope`"),
    ],
)
def test_invalid_config_raises_settings_error(project, text, message):
    project.write_file("config.yaml", text)
    with pytest.raises(SettingsError, match=message):
        load_settings(project.config)


@pytest.mark.parametrize(
    "config", sorted(CONF_DIRECTORY.glob("benchmarks/*.yaml")), ids=lambda p: p.stem
)
def test_benchmark_configs_load(config):
    assert load_settings(config, ["data_dir=/data"]).data_dir == Path("/data")


@pytest.mark.parametrize(
    ("overrides", "expected_mode"),
    [
        ([], "page"),
        (["documents.max_tokens=100", "reader.epochs=2"], "page"),
        (["documents.unit=pair"], "shared"),
        (["reader.loss.risk_exponent=0"], "shared"),
        (["documents.unit=pair", "reader.mode=page"], "page"),
        (["preset=docds-paper"], "per_question"),
    ],
)
def test_setting_of_head_documents_selects_shared_mode(overrides, expected_mode):
    assert load_settings(None, overrides).reader.mode == expected_mode


@pytest.mark.parametrize(
    ("overrides", "expected_suffix"),
    [
        ([], "L12-v2"),
        (["join=true"], "L6-v2"),
        (["reader.mode=shared"], "L6-v2"),
        (["reader.mode=shared", "reader.encoder=mine"], "mine"),
    ],
)
def test_default_encoder_is_smaller_where_it_is_trained(overrides, expected_suffix):
    assert load_settings(None, overrides).reader.encoder.endswith(expected_suffix)
