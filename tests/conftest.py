import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import hypothesis
import pytest
import yaml
from click.testing import CliRunner

from factmill.cli import main
from factmill.conf.paths import resolve_path
from factmill.pipeline.runner import Pipeline
from factmill.resources.downloads import fetch_encoder_file

ROOT = Path(__file__).parents[1]
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=150
)
hypothesis.settings.load_profile("seeded")
# These jobs are too short to benefit from the JVM's optimising compiler.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=240m")
os.environ.setdefault("SPARK_DRIVER_MEMORY", "2g")
# Two test files run in parallel, so busy-waiting OpenMP threads would starve the other process.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


@pytest.fixture(scope="session")
def spark():
    from factmill.spark.session import get_spark

    session = get_spark()
    session.conf.set("spark.sql.shuffle.partitions", 2)
    return session


@pytest.fixture
def spark_settings(spark):
    """A function that overrides Spark settings for the duration of the test."""
    original_values = {}

    def update_settings(settings):
        for key, value in settings.items():
            original_values.setdefault(key, spark.conf.get(key, None))
            spark.conf.set(key, value)

    yield update_settings
    for key, value in original_values.items():
        spark.conf.unset(key) if value is None else spark.conf.set(key, value)


@pytest.fixture(scope="session")
def tokenizer_json():
    return fetch_encoder_file(ENCODER, "tokenizer.json").read_text(encoding="utf-8")


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """Reader settings for a small, randomly initialized encoder that trains in about a second."""
    import transformers

    directory = tmp_path_factory.mktemp("encoder")
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 64}
    transformers.set_seed(0)
    transformers.BertModel(transformers.BertConfig(num_hidden_layers=1, **sizes)).save_pretrained(
        directory
    )
    shutil.copyfile(fetch_encoder_file(ENCODER, "tokenizer.json"), directory / "tokenizer.json")
    return {"encoder": str(directory), "epochs": 8, "batch_tokens": 256, "learning_rate": 0.003}


@pytest.fixture
def isolated_accelerator_state():
    """Accelerate's state is a singleton that fixes the precision for the whole process."""
    from accelerate.state import AcceleratorState

    AcceleratorState._reset_state()
    yield
    AcceleratorState._reset_state()


def run_command(*arguments, exit_code=0):
    """Run `factmill` in this process, and return its stdout and stderr."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def build_environment(**variables):
    """Return the environment variables for a subprocess that uses this Python's executables."""
    return os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"} | variables


def run_process(*arguments, exit_code=0, cwd=ROOT, **variables):
    process = subprocess.run(
        list(map(str, arguments)),
        cwd=cwd,
        env=build_environment(**variables),
        capture_output=True,
        text=True,
    )
    assert process.returncode == exit_code, process.stdout + process.stderr
    return process.stdout + process.stderr


def read_sorted_tables(store, *tables, without=("file",)):
    """Return each table's rows, sorted, with floats rounded to 3 decimals for comparison."""

    def round_floats(value):
        if isinstance(value, dict):
            return {key: round_floats(item) for key, item in value.items() if key not in without}
        if isinstance(value, list):
            return list(map(round_floats, value))
        return round(value, 3) if isinstance(value, float) else value

    return {
        table: sorted(round_floats(store.read_table(table).to_pylist()), key=repr)
        for table in tables
    }


def _invoke_preview(path, content, *options):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return CliRunner().invoke(main, ["preview", str(path), *options], catch_exceptions=False)


def run_preview(path, content, *options):
    """Write `content` to `path`, run `factmill preview`, and return its records and its stderr."""
    result = _invoke_preview(path, content, *options)
    assert result.exit_code == 0, result.stderr
    return [json.loads(line) for line in result.stdout_bytes.splitlines()], result.stderr


def get_preview_error(path, content):
    result = _invoke_preview(path, content)
    assert result.exit_code == 1
    assert path.name in result.stderr
    return result.stderr


TOWNS = ["Rome", "Lima", "Oslo", "Cairo"]


class Project:
    """A project directory with input files and a config."""

    def __init__(self, directory):
        self.directory = directory
        self.config = directory / "config.yaml"

    def write_pages(self, pages, name="pages.jsonl"):
        records = [
            page if isinstance(page, dict) else {"id": f"{name}/{i}", "text": page}
            for i, page in enumerate(pages)
        ]
        self.write_file(name, "".join(json.dumps(record) + "\n" for record in records))

    def write_table(self, name, header, rows):
        self.write_file(name, "".join("\t".join(row) + "\n" for row in [header.split(), *rows]))

    def write_triples(self, rows, name="triples.tsv"):
        self.write_table(name, "head relation tail", rows)

    def write_file(self, name, text):
        (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
        (self.directory / name).write_text(text, encoding="utf-8")

    def write_config(self, **settings):
        defaults = {"corpus": "pages.jsonl", "kb": "triples.tsv", "work_dir": "work"}
        defaults["ner"] = "none"  # Loading spaCy in each Spark worker takes seconds.
        defaults["verifier"] = {"enabled": False}
        self.config.write_text(yaml.safe_dump(defaults | settings))

    def run_stage(self, stage, *overrides):
        if not self.config.exists():
            self.write_config()
        pipeline = Pipeline(self.config, overrides)
        pipeline.run_stages(pipeline.list_required_stages(stage))
        return pipeline

    def write_people_inputs(self, reader, size=60, **settings):
        """Write a three-file corpus of birthplaces, and a KB that contains 80% of its facts."""
        for file_index in range(3):
            self.write_pages(
                map(self.make_biography, range(file_index, size, 3)), f"pages/{file_index}.jsonl"
            )
        self.write_triples([(f"Zoe{i}", "born_in", TOWNS[i % 4]) for i in range(size) if i % 5])
        entity_types = {f"Zoe{i}": "person" for i in range(2 * size)} | dict.fromkeys(TOWNS, "town")
        self.write_table(
            "entities.tsv",
            "id name types",
            [(name, name, entity_type) for name, entity_type in entity_types.items()],
        )
        kb = {"triples": ["triples.tsv"], "entities": "entities.tsv"}
        self.write_config(
            **{"corpus": "pages", "kb": kb, "reader": reader, "threads": 1} | settings
        )
        return self

    @staticmethod
    def make_biography(i, edition=0):
        other_town = random.Random(f"{i} {edition:d}").choice(sorted({*TOWNS} - {TOWNS[i % 4]}))
        text = (
            f"Zoe{i} was born in {TOWNS[i % 4]}, far from {other_town}. " + "It rained. " * edition
        )
        return {"id": f"p{i}", "text": text}

    def read_rows(self, table):
        return Pipeline(self.config).store.read_table(table).to_pylist()


@pytest.fixture
def project(tmp_path):
    directory = tmp_path / "my data [2]"  # Paths can contain spaces and glob characters.
    directory.mkdir()
    return Project(directory)


@pytest.fixture(scope="session")
def trained(tmp_path_factory, spark, tiny_encoder):
    """A project after a complete run. Tests must not modify it."""
    project = Project(tmp_path_factory.mktemp("people")).write_people_inputs(
        tiny_encoder | {"dropout": 0.05}
    )
    run_command("run", project.config)
    return project


@pytest.fixture
def copy(trained, tmp_path):
    """Overrides that select a copy of the trained `work_dir`, whose tables are still fresh."""
    shutil.copytree(trained.directory / "work", tmp_path / "work")
    return [f"work_dir={tmp_path / 'work'}"]


def run_with_overrides(name, project, overrides, *arguments, exit_code=0):
    options = (f"--set={override}" for override in overrides)
    return run_command(name, project.config, *options, *arguments, exit_code=exit_code)


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    """An empty bucket on a real S3 server, for this process and its children."""
    import s3fs
    from servers import start_s3_server

    with (
        start_s3_server(tmp_path_factory.mktemp("s3")) as variables,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in variables.items():
            patch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()
        yield resolve_path("s3://facts")
