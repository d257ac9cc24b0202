"""Changing a setting, an input or a model leaves a stage's output identical or makes it stale."""

import functools
import pickle
import random
import shutil
import typing

import pytest
from conftest import Project, read_sorted_tables
from pydantic import BaseModel

from factmill.conf.loading import EXAMPLE, load_settings
from factmill.conf.sources import Source
from factmill.context.cache_keys import DependencyResolver, get_setting_dependency
from factmill.context.model_revisions import MODELS
from factmill.context.tracked_settings import flatten_settings, track_settings
from factmill.core.schemas import SCHEMAS
from factmill.pipeline.runner import Pipeline
from factmill.pipeline.stages import build_tuning_stage
from factmill.storage.checksums import ChecksumCache
from factmill.storage.store import Store

# Changing these selects other directories or JARs, so no run could be compared.
LOCATION_SETTINGS = {"data_dir", "work_dir", "model", "diejob.jars", "relations"}
# These change floating-point rounding at most, and compiling is slow.
EXECUTION_SETTINGS = {"reader.compile", "threads"}


def list_literal_choices(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return [choice for item in typing.get_args(annotation) for choice in list_literal_choices(item)]


def mutate_value(value, annotation, generator):
    """Return a different value. It need not be valid, since a fresh stage must not read it."""
    if choices := list_literal_choices(annotation):
        is_list = isinstance(value, list)
        alternatives = [[choice] for choice in choices] if is_list else choices
        return generator.choice([other for other in alternatives if other != value])
    if annotation == list[Source]:
        return [Source(path="no/such/file")]
    match value:
        case bool():
            return not value
        case int() | float() | None:
            return (value or 0) + 1
        case str():
            return value + "x"
        case list():
            return [*value, "x"]
        case dict():
            return value | {"x": "x"}


def mutate_settings(section, prefix, should_mutate, generator):
    updates = {}
    for name, value in section:
        key = prefix + name
        mutate = functools.partial(
            mutate_settings, should_mutate=should_mutate, generator=generator
        )
        if isinstance(value, BaseModel):
            updates[name] = mutate(value, f"{key}.")
        elif key == "relations":
            updates[name] = {item: mutate(value[item], f"{key}.{item}.") for item in value}
        elif key not in LOCATION_SETTINGS | EXECUTION_SETTINGS and should_mutate(key):
            annotation = type(section).model_fields[name].annotation
            updates[name] = mutate_value(value, annotation, generator)
    return section.model_copy(update=updates)


def check_untracked_changes_have_no_effect(pipeline, stages, generator):
    """Rerun each stage with every setting and input changed that its cache key does not hold."""
    original, store = pipeline.settings, pipeline.store
    for stage in stages:
        manifests = [store.get_manifest(table) for table in stage.writes]
        tracked = {name for manifest in manifests for name in manifest.cache_key}

        def is_untracked(key, tracked=tracked):
            return not {get_setting_dependency(key), f"files {key}"} & tracked

        tables = [table for table in stage.writes if table in SCHEMAS]
        expected = read_sorted_tables(store, *tables)
        pipeline.settings = mutate_settings(original, "", is_untracked, generator)
        assert pipeline.settings != original
        resolver = DependencyResolver(pipeline.settings, store)
        assert pipeline._find_stale_reasons(stage, resolver) == []
        for table in stage.writes:
            shutil.rmtree(store.get_table_directory(table))
        pipeline._run_stage(stage, resolver, "")
        assert read_sorted_tables(store, *tables) == expected, stage.name
        for table, manifest in zip(stage.writes, manifests, strict=True):
            assert table in tables or store.get_manifest(table).digest == manifest.digest


@pytest.mark.deployment
@pytest.mark.parametrize("join", [False, True])
def test_every_diejob_stage_depends_only_on_its_cache_key(join, tmp_path, spark, tiny_encoder):
    overrides = [f"reader.{key}={value}" for key, value in tiny_encoder.items()]
    overrides += [f"work_dir={tmp_path}", f"join={join}", "diejob.tolerance=0.1", "threads=1"]
    pipeline = Pipeline(EXAMPLE, [*overrides, "reader.epochs=1"])
    pipeline.run_stages(stages := list(pipeline.stages.values()))
    check_untracked_changes_have_no_effect(pipeline, stages, random.Random(0))


def test_every_docds_stage_depends_only_on_its_cache_key(trained, copy):
    pipeline = Pipeline(trained.config, copy)
    check_untracked_changes_have_no_effect(pipeline, pipeline.stages.values(), random.Random(0))


def test_changing_any_one_tracked_setting_makes_its_stage_stale(trained):
    pipeline, generator = Pipeline(trained.config), random.Random(1)
    original, checked_keys = pipeline.settings, set()
    for key in dict(flatten_settings(original)).keys() - LOCATION_SETTINGS:
        changed = mutate_settings(original, "", key.__eq__, generator)
        resolver = DependencyResolver(changed, pipeline.store)
        for stage in pipeline.stages.values():
            cache_key = pipeline.store.get_manifest(stage.writes[-1]).cache_key
            if get_setting_dependency(key) in cache_key and f"files {key}" not in cache_key:
                checked_keys.add(key)
                assert pipeline._find_stale_reasons(stage, resolver), (key, stage.name)
    assert checked_keys >= {"seed", "min_confidence", "reader.encoder", "reader.loss.margin_weight"}


def test_new_encoder_revision_makes_dependent_stages_stale(trained, tmp_path):
    encoder = tmp_path / "encoder"
    shutil.copytree(Pipeline(trained.config).settings.reader.encoder, encoder)

    def list_stale_stages():
        states = Pipeline(trained.config, [f"reader.encoder={encoder}"]).get_stage_states()
        return [stage.name for stage, state, _ in states if state == "stale"]

    assert list_stale_stages() == []
    with (encoder / "model.safetensors").open("ab") as weights:
        weights.write(b" ")
    assert list_stale_stages() == ["train_reader"]
    with (encoder / "tokenizer.json").open("ab") as tokenizer:
        tokenizer.write(b" ")
    assert list_stale_stages() == ["link_sentences", "train_reader"]


def test_named_spacy_pipeline_is_keyed_by_its_files(tmp_path, monkeypatch):
    monkeypatch.setenv("FACTMILL_CACHE", str(tmp_path))
    settings = load_settings(None, ["diejob.parser=xx_parser", f"work_dir={tmp_path}"])
    resolver = DependencyResolver(settings, Store(tmp_path))
    assert MODELS["parser"][1]("xx_parser", ChecksumCache(settings.work_dir / "cache")) is None
    package = Project(tmp_path / "spacy-model-xx_parser")
    package.write_file("installed", "")
    package.write_file("package/config.cfg", "version 1")
    stored_key = resolver.build_cache_key(["model parser"])
    package.write_file("package/config.cfg", "version 2")
    assert list(resolver.describe_changes(stored_key)) == ["the parser files of xx_parser changed"]
    shutil.rmtree(package.directory)  # A machine without the pipeline compares only its name.
    assert list(resolver.describe_changes(stored_key)) == []


def test_tracking_covers_methods_copies_and_serialization():
    keys = set()
    settings = track_settings(load_settings(), keys.add)
    settings.get_min_score("diejob")
    variant = settings.diejob.model_copy(update={"top_n": 1})
    assert (variant.top_n, variant.svm_c) == (1, 0.01)
    assert keys == {"min_confidence", "diejob.svm_c"}
    assert pickle.dumps(settings.documents) == pickle.dumps(load_settings().documents)
    assert "documents.max_tokens" in keys


def test_tuning_is_stale_for_other_values_of_top_n():
    settings = load_settings(None, ["tuning_gold=gold.tsv"])
    assert build_tuning_stage(settings, [1, 2]).code == build_tuning_stage(settings, [2, 1]).code
    assert build_tuning_stage(settings, [1, 2]).code != build_tuning_stage(settings, [1]).code
