"""Tests of the jobs under clusters and schedulers. Every server is started on loopback."""

import csv
import functools
import importlib.resources
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
import venv
from contextlib import ExitStack
from pathlib import Path

import pytest
from conftest import ROOT, Project, read_sorted_tables, run_process
from servers import SECRET, find_free_ports, kill_process_group, start_process, wait_until

from factmill.conf.loading import load_settings
from factmill.core.metadata import ReaderMetadata
from factmill.resources.downloads import get_cache_directory
from factmill.spark import spark_submit
from factmill.storage.store import Store

pytestmark = pytest.mark.deployment
TABLES = (
    "pages",
    "triples",
    "sentences",
    "documents",
    "examples",
    "scores",
    "lists",
    "answers",
    "facts",
)
SPARK_HOME = Path(str(importlib.resources.files("pyspark")))


@pytest.fixture(scope="module")
def reference_project(tmp_path_factory, tiny_encoder):
    """The bundled example with a tiny encoder, and its tables from an uninterrupted local run."""
    project = Project(tmp_path_factory.mktemp("reference_project"))
    shutil.copytree(ROOT / "conf" / "example", project.directory, dirs_exist_ok=True)
    example = load_settings().model_dump(
        mode="json", exclude_defaults=True, exclude={"data_dir", "work_dir"}
    )
    reader = tiny_encoder | {"checkpoint_seconds": 0.2}
    project.write_config(
        **example | {"reader": reader, "threads": 1, "diejob": {"tolerance": 0.05}}
    )
    run_process("factmill", "run", project.config)
    project.expected = read_sorted_tables(Store(project.directory / "work"), *TABLES)
    return project


def run_jobs_in_order(submit_job, *arguments):
    submit_job("jobs/build_documents.py", *arguments)
    for job in ("train_reader", "score_documents"):
        run_process("accelerate", "launch", f"jobs/{job}.py", *arguments)
    submit_job("jobs/merge_facts.py", *arguments)


def create_python_without_factmill(directory, with_libraries):
    venv.create(directory, symlinks=True)
    site_packages = next(directory.glob("lib/*/site-packages"))
    for library in Path(sysconfig.get_path("purelib")).iterdir() if with_libraries else ():
        if "factmill" not in library.name:
            (site_packages / library.name).symlink_to(library)
    run_process(
        directory / "bin" / "python",
        "-c",
        "import factmill",
        exit_code=1,
        cwd=directory,
        PYTHONPATH="",
    )
    return directory / "bin" / "python"


@pytest.fixture
def cluster(tmp_path):
    """The spark-submit options for a standalone master, and its two worker processes."""
    port, *ui_ports = find_free_ports(4)
    url = f"spark://127.0.0.1:{port}"
    with ExitStack() as stack:

        def start_daemon(name, class_name, ui_port, *options):
            arguments = [
                SPARK_HOME / "bin" / "spark-class",
                f"org.apache.spark.deploy.{class_name}",
            ]
            arguments += ["--host", "127.0.0.1", "--webui-port", ui_port, *options]
            variables = {
                "SPARK_LOCAL_IP": "127.0.0.1",
                "SPARK_HOME": str(SPARK_HOME),
                "PYTHONPATH": "",
            }
            variables["SPARK_MASTER_OPTS"] = "-Dspark.master.rest.enabled=false"
            return stack.enter_context(
                start_process(arguments, tmp_path / f"{name}.log", tmp_path, **variables)
            )

        start_daemon("master", "master.Master", ui_ports[0], "--port", port)
        wait_until(lambda: "ALIVE" in (tmp_path / "master.log").read_text())
        resource_options = "--cores", 1, "--memory", "2g"
        workers = [
            start_daemon(
                i,
                "worker.Worker",
                ui_ports[i],
                *resource_options,
                "--work-dir",
                tmp_path / f"w{i}",
                url,
            )
            for i in (1, 2)
        ]
        wait_until(lambda: (tmp_path / "master.log").read_text().count("Registering worker") == 2)
        yield (
            [
                "--master",
                url,
                "--conf=spark.driver.host=127.0.0.1",
                "--conf=spark.ui.enabled=false",
            ],
            workers,
        )


def test_standalone_cluster_produces_same_tables_after_worker_failure(
    reference_project, cluster, tmp_path
):
    (options, workers), python = cluster, create_python_without_factmill(tmp_path / "python", True)
    options += [
        "--properties-file",
        ROOT / "conf/spark/standalone.conf",
        "--executor-cores=1",
        "--executor-memory=1g",
    ]
    submit = ["./spark-submit.sh", *options, f"--conf=spark.pyspark.python={python}"]

    def submit_job(job, *arguments):
        if "merge" not in job:
            return run_process(*submit, job, *arguments)
        log, verbose = tmp_path / "driver.log", "--conf=spark.log.level=INFO"
        with start_process([*submit, verbose, job, *arguments], log, ROOT) as driver:
            wait_until(lambda: "Running parse_lines" in log.read_text() or driver.poll(), 300)
            # A suspended worker never completes the next task that is assigned to it.
            os.killpg(workers[0].pid, signal.SIGSTOP)
            log_offset = len(log.read_text())
            find_executor_ids = functools.partial(re.findall, r"Starting task .*executor (\d+)")
            wait_until(
                lambda: (
                    len(set(find_executor_ids(log.read_text()[log_offset:]))) == 2
                    or time.time() - log.stat().st_mtime > 15
                )
            )
            kill_process_group(workers[0])
            assert driver.wait() == 0, log.read_text()[-5000:]
        assert "Lost executor" in log.read_text()
        assert re.search(r"Starting task \d+\.1 ", log.read_text())  # A second attempt.
        return None

    run_jobs_in_order(submit_job, reference_project.config, f"--set=work_dir={tmp_path / 'work'}")
    assert read_sorted_tables(Store(tmp_path / "work"), *TABLES) == reference_project.expected


def test_packed_environment_supplies_libraries_to_executors(reference_project, cluster, tmp_path):
    python = create_python_without_factmill(tmp_path / "python", False)
    path = f"--conf=spark.executorEnv.PATH={python.parent}:/usr/bin:/bin"
    submit = ["./spark-submit.sh", *cluster[0], path]
    job = "jobs/find_lists.py", reference_project.config, f"--set=work_dir={tmp_path / 'work'}"
    assert "an executor's Python lacks a library" in run_process(*submit, *job, exit_code=1)
    run_process(*submit, "--pack-environment", *job)
    assert (
        read_sorted_tables(Store(tmp_path / "work"), "lists")["lists"]
        == reference_project.expected["lists"]
    )


def test_cluster_mode_driver_runs_with_only_shipped_files(reference_project, tmp_path):
    """Emulate a YARN container: an empty directory, with no factmill, cache or network."""
    overrides = [
        f"work_dir={tmp_path / 'work'}",
        "reader.encoder=sentence-transformers/all-MiniLM-L6-v2",
    ]
    options = ["--properties-file", str(ROOT / "conf/spark/yarn.conf"), "--ship-models"]
    submit_arguments = spark_submit.build_submit_arguments(
        options, ["job"], load_settings(reference_project.config, overrides), tmp_path
    )
    shutil.unpack_archive(tmp_path / "factmill-models.zip", tmp_path / "factmill-models")
    python = create_python_without_factmill(tmp_path / "python", True)
    offline_variables = {
        "FACTMILL_CACHE": str(tmp_path / "none"),
        "HF_HOME": str(tmp_path / "none"),
        "HF_HUB_OFFLINE": "1",
    }
    for job in ("build_documents", "parse_lines"):
        shutil.copy(ROOT / "jobs" / f"{job}.py", tmp_path)
        arguments = (
            "--py-files",
            "factmill.zip",
            f"--conf=spark.pyspark.python={python}",
            f"{job}.py",
            submit_arguments[-1],
        )
        assert "Fetching" not in run_process(
            "spark-submit", *arguments, cwd=tmp_path, **offline_variables
        )
    assert (
        read_sorted_tables(Store(tmp_path / "work"), "documents")["documents"]
        == reference_project.expected["documents"]
    )


def test_s3_inputs_and_work_dir_produce_same_tables(reference_project, bucket):
    for path in reference_project.directory.glob("*.*s*"):
        (bucket / "in" / path.name).write_bytes(path.read_bytes())
    arguments = (
        reference_project.config,
        "--set=data_dir=s3://facts/in",
        "--set=work_dir=s3://facts/work",
    )
    logs = []
    run_jobs_in_order(lambda *job: logs.append(run_process("./spark-submit.sh", *job)), *arguments)
    assert (
        read_sorted_tables(store := Store(bucket / "work"), *TABLES) == reference_project.expected
    )

    with (bucket / "in" / "pages.jsonl").open("rb") as file:
        (bucket / "in" / "pages.jsonl").write_bytes(b"".join(list(file)[1:]))
    pinned_arguments = *arguments, "--set=model=s3://facts/work", "--set=extractors=[docds, diejob]"
    logs.append(run_process("factmill", "run", *pinned_arguments))
    assert store.get_manifest("pages").work == "read 1 of 2 files"
    logs.append(
        run_process(
            "factmill",
            "export",
            *pinned_arguments,
            "--since=previous",
            "--output=s3://facts/out.csv",
        )
    )
    rows = list(csv.DictReader((bucket / "out.csv").read_text().splitlines()))
    assert {row["head"] for row in rows if row["change"] == "gone"} == {"Jessop Crafts"}
    logs.append(
        run_process("factmill", "report", *pinned_arguments, "--output=s3://facts/report.html")
    )
    logs.append(run_process("factmill", "clean", *pinned_arguments, "--keep=0"))
    assert len(store.list_history("facts")) == 1
    output_files = [name for name in bucket.fs.find("facts") if name.endswith((".json", ".html"))]
    for text in [*logs, *map(bucket.fs.read_text, output_files)]:
        assert SECRET not in text
        assert "AKIAFORTHETESTS" not in text


def test_two_process_training_and_scoring_match_single_process(reference_project, tmp_path):
    shutil.copytree(
        reference_project.directory / "work",
        tmp_path / "work",
        ignore=shutil.ignore_patterns("scores"),
    )
    store, [port] = Store(tmp_path / "work"), find_free_ports(1)
    launch = [
        "accelerate",
        "launch",
        "--config_file",
        "conf/accelerate/cpu.yaml",
        "--main_process_port",
        port,
    ]
    arguments = reference_project.config, f"--set=work_dir={store.work_dir}"
    run_process(*launch, "jobs/score_documents.py", *arguments)
    assert read_sorted_tables(store, "scores")["scores"] == reference_project.expected["scores"]
    single_process_manifest = store.get_manifest("reader")
    shutil.rmtree(store.get_table_directory("reader"))
    run_process(*launch, "jobs/train_reader.py", *arguments)
    assert (
        store.get_manifest("reader").digest != single_process_manifest.digest
    )  # Each step now has two batches.
    assert (
        store.get_metadata(ReaderMetadata).validation_auc
        > 0.8 * single_process_manifest.decode_metadata(ReaderMetadata).validation_auc
    )


def test_run_survives_repeated_sigkill_and_concurrent_run(reference_project, tmp_path):
    run, store = (
        ["factmill", "run", reference_project.config, f"--set=work_dir={tmp_path / 'work'}"],
        Store(tmp_path / "work"),
    )
    random_generator, log, killed_stages = random.Random(0), tmp_path / "log", []
    while len(killed_stages) < 30:
        with start_process(run, log) as process:
            wait_until(
                lambda process=process: "Running" in log.read_text() or process.poll() is not None
            )
            stage = re.findall(r"Running (\w+)", log.read_text())[-1:]
            # The timeout grows with each attempt at a stage, so that the run makes progress.
            timeout_seconds = (
                0 if not stage or "reader" in stage[0] else 5
            ) + 6 * killed_stages.count(stage)
            try:
                assert process.wait(timeout_seconds + random_generator.uniform(0, 12)) == 0, (
                    log.read_text()
                )
                assert read_sorted_tables(store, *TABLES) == reference_project.expected
                shutil.rmtree(store.work_dir)
            except subprocess.TimeoutExpired:
                killed_stages.append(re.findall(r"Running (\w+)", log.read_text())[-1:])
        assert not any(
            store.find_damaged_part(table) for table in TABLES if store.find_manifest(table)
        )
    assert len({stage[0] for stage in killed_stages}) >= 8

    shutil.rmtree(store.get_table_directory("facts"), ignore_errors=True)
    with start_process(run, log) as first_run:
        wait_until(lambda: "Running" in log.read_text())
        assert "another run" in run_process(*run, exit_code=75)
        assert first_run.wait() == 0
    assert read_sorted_tables(store, *TABLES) == reference_project.expected
    assert json.loads((store.work_dir / "summary.json").read_text())["status"] == "succeeded"


def test_full_disk_is_reported_and_run_resumes(reference_project, tmp_path):
    """Run on a small private tmpfs, which is enlarged between attempts."""
    (tmp_path / "disk").mkdir()
    script = """
        mount -t tmpfs -o size=200k none disk
        run_factmill() { factmill run "$0" --set work_dir=disk/work; echo "exit code $?"; }
        run_factmill; mount -o remount,size=3m disk
        run_factmill; mount -o remount,size=1g disk
        run_factmill; cp -r disk/work work
    """
    output = run_process(
        "unshare",
        "--map-root-user",
        "--mount",
        "bash",
        "-c",
        script,
        reference_project.config,
        cwd=tmp_path,
    )
    assert re.findall(r"exit code (\d+)", output) == ["1", "1", "0"], output
    assert len(re.findall(r"^Error: .*No space left on device", output, re.MULTILINE)) == 2, output
    assert "Traceback" not in output
    assert read_sorted_tables(Store(tmp_path / "work"), *TABLES) == reference_project.expected


def test_airflow_dag_exports_example_facts(tmp_path):
    airflow = get_cache_directory() / "airflow" / "bin" / "airflow"
    if not airflow.exists():
        run_process("uv", "venv", "--clear", "--python", sys.executable, airflow.parents[1])
        run_process(
            "uv",
            "pip",
            "install",
            "--system-certs",
            "--python",
            airflow.with_name("python"),
            "apache-airflow>=3",
        )
    variables = {
        "AIRFLOW_HOME": str(tmp_path / "airflow"),
        "AIRFLOW__CORE__DAGS_FOLDER": str(ROOT / "conf" / "schedulers"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "FACTMILL_FOLDER": str(tmp_path),
    }
    run_process(airflow, "db", "migrate", **variables)
    output = run_process(airflow, "dags", "test", "factmill", **variables)
    output_files = list(tmp_path.glob("changes/*.tsv"))
    assert output_files, output
    rows = list(csv.DictReader(output_files[0].read_text().splitlines(), dialect="excel-tab"))
    assert len(rows) > 400
    assert {row["change"] for row in rows} == {"new"}
