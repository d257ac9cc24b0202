"""Tests of the manual's commands, configs, links and settings page."""

import re
import runpy
import shlex
import shutil
from unittest import mock

import pytest
import yaml
from conftest import ROOT, Project, run_command, run_process

from factmill.cli import main
from factmill.conf.loading import EXAMPLE, load_settings
from factmill.core import interrupts

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These commands need a package index, a cluster, a GPU or external data. `tune` and `setup` are
# tested separately.
SKIPPED_COMMANDS = re.compile(
    r"^(?:python[\d.]+|source|pip|make) |HOST|yarn|all-gpus|DATA|FOLDER|DIRECTORY| tune | setup$"
)
# Square brackets enclose optional arguments.
OPTIONAL = re.compile(r"\[[^]]*\]")


def find_code_blocks(page, language):
    return re.findall(rf"(?ms)^```(?:{language})\n(.*?)^```", page.read_text(encoding="utf-8"))


def extract_commands(page):
    console_lines = re.findall(r"(?m)^\$ (.*)", "".join(find_code_blocks(page, "console")))
    lines = re.sub(r"\\?\n +", " ", "".join(find_code_blocks(page, "sh"))).splitlines()
    return [
        line for raw_line in lines + console_lines if (line := raw_line.partition("  #")[0].strip())
    ]


@pytest.fixture(scope="module")
def checkout_directory(tmp_path_factory, tiny_encoder):
    """A checkout that also contains the user files that the manual refers to."""
    project = Project(tmp_path_factory.mktemp("manual"))
    for name in ("jobs", "spark-submit.sh"):
        (project.directory / name).symlink_to(ROOT / name)
    shutil.copytree(ROOT / "docs" / "examples", project.directory / "docs" / "examples")
    french = project.directory / "docs" / "examples" / "french.yaml"
    french.write_text(
        yaml.safe_dump(
            yaml.safe_load(french.read_text())
            | {"reader": tiny_encoder, "verifier": {"enabled": False}}
        )
    )

    for i in range(60):
        project.write_file(f"articles/{i}.txt", project.make_biography(i)["text"])
    triples = (
        f"Zoe{i},born in,{project.make_biography(i)['text'].split()[4][:-1]}" for i in range(48)
    )
    project.write_file("known.csv", "\n".join(["head,relation,tail", *triples]))
    project.write_file("names.csv", "\n".join(["name", *(f"Zoe{i}" for i in range(48, 60))]))
    [readme] = find_code_blocks(PAGES[0], "yaml")
    readme = readme.replace("# entities:", "entities:")
    project.write_file("facts.yaml", readme + yaml.safe_dump({"reader": tiny_encoder}))

    example = yaml.safe_load(EXAMPLE.read_text()) | {"data_dir": str(EXAMPLE.parent)}
    example |= {"reader": tiny_encoder, "work_dir": "example", "diejob": {"tolerance": 0.5}}
    example |= {"verifier": {"enabled": False}}
    for name in ("example.yaml", "drugs.yaml"):
        project.write_file(name, yaml.safe_dump(example))
    project.write_file("nightly.yaml", readme + "work_dir: nightly\nmodel: factmill-work/facts\n")
    return project.directory


def run_line(line, checkout_directory):
    line = OPTIONAL.sub("", line.replace("[CONFIG]", "CONFIG"))
    line = line.replace("annotate FILE", "annotate articles/0.txt")
    line = re.sub(r"^factmill (run$|explain)", r"factmill \1 CONFIG", line)
    program, *arguments = shlex.split(
        line.replace("CONFIG", "example.yaml").replace("FILE", "known.csv")
    )
    # The launchers take seconds to start, and `cli/test_commands.py` runs them.
    if jobs := [word for word in arguments if word.startswith("jobs/")]:
        argv = arguments[arguments.index(jobs[0]) :]
        with (
            mock.patch("sys.argv", argv),
            mock.patch.object(interrupts, "install_signal_handlers"),
            pytest.raises(SystemExit, match=r"^0$"),
        ):
            runpy.run_path(jobs[0], run_name="__main__")
        return None
    if program != "factmill":
        return run_process(program, *arguments, cwd=checkout_directory)
    # Without --output, `export` writes to a real stdout.
    is_piped = arguments[0] == "export" and "--output" not in arguments
    return (
        run_process(program, *arguments, cwd=checkout_directory)
        if is_piped
        else run_command(*arguments)
    )


@pytest.mark.parametrize("page", [*filter(extract_commands, PAGES)], ids=lambda page: page.name)
def test_documented_commands_succeed(page, checkout_directory, monkeypatch, spark):
    """Each page assumes that the README's `factmill run` commands have completed."""
    monkeypatch.chdir(checkout_directory)
    for config in ("example.yaml", "facts.yaml"):
        run_command("run", config)
    for line in extract_commands(page):
        program, *arguments = shlex.split(line)
        for argument in arguments:
            assert (
                not argument.startswith(("conf/", "jobs/", "docs/")) or (ROOT / argument).exists()
            ), line
        if program == "make":
            assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text(), line
        if program == "factmill":
            valid_options = {
                name for option in main.commands[arguments[0]].params for name in option.opts
            }
            assert set(re.findall(r"--[a-z-]+", line)) <= valid_options, line
        if not SKIPPED_COMMANDS.search(line):
            run_line(line, checkout_directory)
    if page.name == "README.md":
        assert "Zoe50\tborn in\tOslo\t" in (checkout_directory / "facts.tsv").read_text()


@pytest.mark.parametrize(
    "page", [p for p in PAGES if find_code_blocks(p, "yaml")], ids=lambda p: p.name
)
def test_documented_configs_load(page, tmp_path):
    for block in find_code_blocks(page, "yaml"):
        settings = {"corpus": "pages", "kb": "triples"} | yaml.safe_load(block)
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(settings))
        assert load_settings(tmp_path / "config.yaml", []).corpus


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_and_anchors_exist(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w-]", "", h.replace(" ", "-")) for h in headings], path


def test_papers_page_references_existing_definitions():
    page = ROOT / "docs" / "papers.md"
    rows = re.findall(r"(?m)\| (`[^|]+) \| \[.*\]\((\.\./.*)\) \|$", page.read_text())
    assert len(rows) > 20
    for names, path in rows:
        for name in re.findall(r"`(\w+)`", names):
            definition_pattern = rf"(?m)^(?:def |class | *){name}\b"
            assert re.search(definition_pattern, (page.parent / path).read_text()), name


def test_settings_page_matches_generated_output():
    """If this fails, run `python docs/settings.py`."""
    generator = runpy.run_path(str(ROOT / "docs" / "settings.py"))
    assert generator["PAGE"].read_text(encoding="utf-8") == generator["render_page"]()
