"""End-to-end tests of the command line on the bundled example, with the real encoder."""

import csv
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from factmill.conf.loading import EXAMPLE
from factmill.core.metadata import CurvesMetadata
from factmill.storage.store import Store

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    """A function that runs a command line in a directory laid out like a checkout."""
    directory = tmp_path_factory.mktemp("checkout")
    for name in ("jobs", "spark-submit.sh"):
        (directory / name).symlink_to(ROOT / name)
    (directory / "no-spark").mkdir()
    (directory / "no-spark" / "pyspark.py").write_text(
        "raise ImportError('pyspark is not installed')"
    )

    def run_command(command, exit_code=0, with_spark=True):
        environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        if not with_spark:
            paths = filter(None, [str(directory / "no-spark"), os.environ.get("PYTHONPATH")])
            environment |= {"PYTHONPATH": os.pathsep.join(paths), "JAVA_HOME": "/nowhere"}
        result = subprocess.run(
            command.split(), cwd=directory, env=environment, capture_output=True, text=True
        )
        output = result.stdout + result.stderr
        assert result.returncode == exit_code, output
        return output

    run_command.directory = directory
    return run_command


@pytest.fixture(scope="module")
def store(shell):
    shell("spark-submit jobs/build_documents.py")
    output = shell("python jobs/score_documents.py", exit_code=1, with_spark=False)
    assert "accelerate launch jobs/train_reader.py" in output
    shell("accelerate launch jobs/train_reader.py", with_spark=False)
    shell("accelerate launch jobs/score_documents.py", with_spark=False)
    shell("spark-submit jobs/propagate_labels.py")  # Without --jars.
    shell("./spark-submit.sh --master local[2] jobs/merge_facts.py")
    return Store(shell.directory / "factmill-work" / "example")


def read_tsv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, dialect="excel-tab"))


def get_triples(rows):
    return {(row["head"], row["relation"], row["tail"]) for row in rows}


@pytest.mark.parametrize("extractor", ["docds", "diejob", "joined"])
def test_export_contains_withheld_facts_with_evidence(shell, store, extractor):
    shell(
        f"factmill export --extractor {extractor} --format tsv --output facts.tsv", with_spark=False
    )
    rows = read_tsv(shell.directory / "facts.tsv")
    gold, kb_triples = (
        get_triples(read_tsv(EXAMPLE.with_name(name))) for name in ("gold.tsv", "triples.tsv")
    )
    new_facts = get_triples(row for row in rows if row["in_kb"] == "false")
    assert new_facts == get_triples(rows) - kb_triples
    assert len(new_facts & gold) > 0.9 * max(len(gold), len(new_facts))
    assert len(rows) == len(get_triples(rows))
    pages = {row["id"]: row["text"] for row in store.read_table("pages").to_pylist()}
    for row in rows:
        text = pages[row["page"]]
        assert text[int(row["tail_start"]) : int(row["tail_end"])] == row["tail_text"]
        assert text[int(row["sentence_start"]) :].startswith(row["sentence"].removeprefix("'"))
        assert row["tail_text"] in row["sentence"]


def test_up_to_date_run_prints_summary_without_starting_spark(shell, store):
    output = shell("factmill run", with_spark=False)
    assert "Running" not in output.replace("Running evaluate_facts", "")
    assert "docds (ids) against gold: AUC" in output
    assert store.get_metadata(CurvesMetadata).metrics["docds (ids)"]["AUC"] > 0.9
    assert {path.name for path in shell.directory.iterdir()} <= {
        *("jobs", "spark-submit.sh", "no-spark", "factmill-work", "facts.tsv")
    }


def test_spark_submit_reports_invalid_input_without_traceback(shell):
    (shell.directory / "factmill-work").mkdir(exist_ok=True)
    invalid_corpus = shell.directory / "factmill-work" / "broken.jsonl"
    invalid_corpus.write_text(json.dumps({"id": 1, "text": "a"}) + "\n{oops\n")
    options = f"--set corpus={invalid_corpus} --set work_dir=factmill-work/broken"
    output = shell(f"spark-submit jobs/build_documents.py {options}", exit_code=1)
    assert "broken.jsonl, line 2: " in output
    assert "Traceback" not in output
    assert len(output.splitlines()) < 20


def test_wheel_contains_one_package_and_its_data_files(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(
        ROOT, source, symlinks=True, ignore=shutil.ignore_patterns(".*", "factmill-work", "build")
    )
    build = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, source]
    subprocess.run(build, check=True)
    names = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    assert {name.partition("/")[0].partition("-")[0] for name in names} == {"factmill"}
    assert {
        "factmill/jobs/build_documents.py",
        "factmill/udfs/linking/annotator.py",
        "factmill/models/reader/model.py",
        "factmill/conf/example/pages.jsonl",
        "factmill/conf/presets/diejob-paper.yaml",
        "factmill/conf/log4j2.properties",
        "factmill/report/report.js",
    } <= set(names)
