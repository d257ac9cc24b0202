"""A `work_dir` belongs to one config."""

import shutil

import pytest
from conftest import ROOT, Project, run_command

from factmill.core.errors import FactmillError
from factmill.pipeline import ownership
from factmill.pipeline.runner import Pipeline


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_project(directory, *lines):
    project = Project(directory)
    project.write_file("config.yaml", "\n".join(["corpus: pages.jsonl", "kb: triples.tsv", *lines]))
    project.write_pages([{"id": "p0", "text": "An unrelated text."}])
    project.write_triples([("a", "r", "b")])
    return project


def claim_work_dir(project):
    settings = Pipeline(project.config).settings
    ownership.claim_work_dir(project.config, settings)
    return settings.work_dir


def test_configs_with_the_same_name_get_different_default_directories(tmp_path):
    first, second = create_project(tmp_path / "a"), create_project(tmp_path / "b")
    first_directory, second_directory = claim_work_dir(first), claim_work_dir(second)
    assert first_directory == tmp_path / "factmill-work/config"
    assert second_directory != first_directory
    first.config.unlink()
    assert claim_work_dir(second) == second_directory
    assert "no `facts` table" in run_command("export", second.config, "--stored", exit_code=1)


def test_moved_project_keeps_default_work_dir(tmp_path, monkeypatch):
    project = create_project(tmp_path / "before")
    monkeypatch.chdir(project.directory)
    claim_work_dir(project)
    shutil.copytree(project.directory, tmp_path / "after")
    monkeypatch.chdir(tmp_path / "after")
    assert claim_work_dir(Project(tmp_path / "after")) == tmp_path / "after/factmill-work/config"


def test_unowned_work_dir_is_claimed_by_config_with_matching_inputs(tmp_path):
    work_dir = tmp_path / "factmill-work/config"
    shutil.copytree(ROOT / "tests/stored/format-2/work", work_dir)
    maker, other = create_project(tmp_path / "a"), create_project(tmp_path / "b")
    shutil.copy(ROOT / "conf/example/triples.tsv", maker.directory)
    shutil.copy(ROOT / "conf/example/triples.tsv", other.directory)
    shutil.copy(ROOT / "conf/example/pages.jsonl", maker.directory)  # It has grown since that run.
    assert Pipeline(other.config).settings.work_dir != work_dir
    assert Pipeline(maker.config).settings.work_dir == work_dir


def test_explicit_work_dir_rejects_config_with_different_inputs(tmp_path):
    setting = f"work_dir: {tmp_path / 'shared'}"
    first, second = create_project(tmp_path / "a", setting), create_project(tmp_path / "b", setting)
    claim_work_dir(first)
    with pytest.raises(FactmillError, match=r"belongs to .*a/config.yaml"):
        Pipeline(second.config)
    Pipeline(second.config, [f"data_dir={first.directory}"])
    Pipeline(second.config, [f"model={tmp_path / 'shared'}"])
