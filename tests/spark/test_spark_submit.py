"""Building `spark-submit` commands, packaging code, and configuring the JVM."""

import hashlib
import http.server
import json
import os
import re
import subprocess
import sys
import threading
import traceback
import zipfile
from functools import partial

import pytest
from conftest import run_command, run_process

from factmill.conf.loading import load_settings
from factmill.core.errors import BusyError, FactmillError
from factmill.spark import jars, packaging, session, spark_submit
from factmill.spark.java import prepare_jvm


def remove_spark_variables(environment):
    return {name: value for name, value in environment.items() if "SPARK" not in name}


def test_split_arguments_separates_spark_options_from_job():
    arguments = ["--py-files", "a.py", "-v", "--name=x", "--ship-models", "job.py", "--set", "k=v"]
    assert spark_submit.split_arguments(arguments) == (arguments[:5], arguments[5:])


@pytest.mark.parametrize(
    "user_options",
    ["--jars u.jar", "--jars=u.jar", "--conf spark.jars=u.jar", "--properties-file {}"],
)
def test_submit_arguments_keep_user_jars(tmp_path, user_options):
    (tmp_path / "g.jar").touch()
    (tmp_path / "user.conf").write_text("# A comment\nspark.jars  u.jar\n")
    settings = load_settings(None, [f"diejob.jars={tmp_path / 'g.jar'}"])
    arguments = spark_submit.build_submit_arguments(
        user_options.format(tmp_path / "user.conf").split(), ["job.py"], settings, tmp_path
    )
    assert arguments[-3:] == ["--jars", f"u.jar,{(tmp_path / 'g.jar').as_uri()}", "job.py"]


@pytest.mark.parametrize("cluster", ["yarn", "kubernetes"])
def test_cluster_mode_ships_code_settings_and_models(tmp_path, cluster):
    settings = load_settings(
        None,
        [
            "work_dir=hdfs://names:8020/w",
            "preset=docds-paper",
            "reader.encoder=sentence-transformers/all-MiniLM-L6-v2",
        ],
    )
    options = ["--properties-file", f"conf/spark/{cluster}.conf", "--ship-models"]
    arguments = spark_submit.build_submit_arguments(
        options, ["job.py", "c.yaml", "--set", "k=v"], settings, tmp_path
    )
    assert arguments[-2:] == ["job.py", "factmill-settings.json"]
    assert {"--files", "--py-files", "--archives", "--jars"} <= set(arguments)
    assert load_settings(tmp_path / arguments[-1]).model_dump_json() == settings.model_dump_json()
    assert json.loads((tmp_path / arguments[-1]).read_text())["work_dir"] == "hdfs://names:8020/w"
    assert "factmill/cli/run_commands.py" in zipfile.ZipFile(tmp_path / "factmill.zip").namelist()
    assert (
        "en_core_web_sm/config.cfg" in zipfile.ZipFile(tmp_path / "factmill-models.zip").namelist()
    )
    with pytest.raises(FactmillError, match="client mode only"):
        spark_submit.build_submit_arguments(
            [*options, "--master", "spark://h:7077"], ["job.py"], settings, tmp_path
        )


@pytest.mark.parametrize("key", ["work_dir", "corpus", "model"])
def test_credentials_in_url_are_rejected_and_redacted(key):
    output = run_command(
        "run", "--set", f"{key}=s3://AKIAEXAMPLE:very/secret@bucket/x", exit_code=1
    )
    assert "a URL contains credentials" in output
    assert "secret@" not in output
    assert "AKIAEXAMPLE" not in output


@pytest.mark.parametrize(
    ("corpus", "megabytes", "expects_fast_startup"),
    [("pages.jsonl", 1, True), ("pages.jsonl", 9, False), ("absent.jsonl", 1, False)],
)
def test_optimising_compiler_is_disabled_only_for_small_inputs(
    project, monkeypatch, corpus, megabytes, expects_fast_startup
):
    monkeypatch.setattr(os, "environ", remove_spark_variables(os.environ))
    project.write_file("pages.jsonl", " " * (megabytes << 20))
    project.write_triples([])
    project.write_config(corpus=corpus)
    prepare_jvm(load_settings(project.config))
    assert ("TieredStopAtLevel" in os.environ["SPARK_SUBMIT_OPTS"]) == expects_fast_startup


def test_spark_loads_classes_from_archive_after_setup(monkeypatch):
    def get_class_sources():
        monkeypatch.setattr(os, "environ", remove_spark_variables(original_environment))
        prepare_jvm()
        options = os.environ["SPARK_SUBMIT_OPTS"] + " -Xlog:class+load"
        log = run_process("spark-submit", "--version", SPARK_SUBMIT_OPTS=options)
        return re.findall(r"org\.apache\.spark\.deploy\.SparkSubmit source: (\w+)", log)

    original_environment = dict(os.environ)
    if get_class_sources() != ["shared"]:  # `make test` has already run `factmill setup`.
        run_command("setup")
        assert get_class_sources() == ["shared"]


def test_code_archive_imports_nested_packages_behind_symlinks(tmp_path, monkeypatch):
    package, linked_directory = tmp_path / "src" / "factmill", tmp_path / "udfs"
    nested_directory = linked_directory / "text" / "rules"
    for directory in (package, linked_directory, nested_directory.parent, nested_directory):
        directory.mkdir(parents=True)
        (directory / "__init__.py").touch()
    (nested_directory / "quotes.py").write_text("VALUE = 42")
    (package / "udfs").symlink_to(linked_directory)
    monkeypatch.setattr(packaging, "__file__", str(package / "spark" / "packaging.py"))
    script = "from factmill.udfs.text.rules.quotes import VALUE; print(VALUE)"
    environment = {"PYTHONPATH": str(packaging.zip_code(tmp_path))}
    output = subprocess.check_output([sys.executable, "-S", "-c", script], env=environment)
    assert output.split() == [b"42"]


@pytest.mark.parametrize(
    ("error_class", "expected"),
    [(FactmillError, "a.tsv: invalid"), (BusyError, "a.tsv: invalid"), (ValueError, None)],
)
def test_executor_traceback_yields_message_only_for_user_errors(error_class, expected):
    exception_text = "".join(traceback.format_exception(error_class("a.tsv: invalid")))
    assert session.find_user_error(f"Job aborted:\n{exception_text}", "ingest_kb") == expected


@pytest.mark.parametrize("flag", ["--verbose", "--quiet"])
def test_submit_passes_verbosity_flag_to_job(tmp_path, flag):
    settings = load_settings(None, ["extractors=[docds]"])
    arguments = spark_submit.build_submit_arguments(
        ["--name", "x", flag], ["job.py"], settings, tmp_path
    )
    spark_options, job = spark_submit.split_arguments(arguments)
    assert job == ["job.py", flag]
    assert (flag in spark_options) == (flag == "--verbose")  # Spark has no --quiet.


def test_jar_download_verifies_checksum_and_is_cached(tmp_path, monkeypatch):
    remote_jar = tmp_path / "org" / "example" / "library" / "1.0" / "library-1.0.jar"
    remote_jar.parent.mkdir(parents=True)
    remote_jar.write_bytes(b"classes")
    coordinates, sha256 = "org.example:library:1.0", hashlib.sha256(b"classes").hexdigest()
    jar_cache = tmp_path / "cache" / "jars"
    monkeypatch.setenv("FACTMILL_CACHE", str(jar_cache.parent))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(jars, "_MAVEN_CENTRAL", f"http://127.0.0.1:{server.server_port}")
        with pytest.raises(FactmillError, match="SHA-256 checksum"):
            jars.fetch_jar(coordinates, "0" * 64)
        with pytest.raises(FactmillError, match=r"404.*manually"):
            jars.fetch_jar("org.example:library:2.0", sha256)
        assert list(jar_cache.iterdir()) == []
        assert jars.fetch_jar(coordinates, sha256).read_bytes() == b"classes"
        server.shutdown()
    assert jars.fetch_jar(coordinates, sha256) == jar_cache / "library-1.0.jar"
