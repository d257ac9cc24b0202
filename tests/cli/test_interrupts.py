"""SIGINT and SIGTERM, sent to real commands and to the Python API."""

import json
import os
import signal
import sys
import threading
import uuid
from contextlib import suppress

import psutil
import pytest
from conftest import ROOT
from servers import start_process, wait_until

import factmill

RUN = ["factmill", "run"]
SUBMIT = ["./spark-submit.sh", "--master", "local[2]", "jobs/build_documents.py"]
MARKER_VARIABLE = "FACTMILL_TEST_MARKER"


def find_processes(marker, argument=""):
    """Return the live processes that inherited `marker` and have `argument` in their command."""
    processes = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            has_marker = process.environ().get(MARKER_VARIABLE) == marker
            if has_marker and argument in " ".join(process.cmdline()):
                processes.append(process)
    return processes


def has_loaded_library(process, name):
    with suppress(psutil.Error):
        return any(name in mapping.path for mapping in process.memory_maps())


def has_reached(phase, marker, log_path):
    match phase:
        case "imports":
            return any(has_loaded_library(p, "pydantic_core") for p in find_processes(marker))
        case "job_imports":
            jobs = [job for job in find_processes(marker) if "launch" not in job.cmdline()]
            return any(has_loaded_library(job, "libtorch") for job in jobs)
        case "launcher":
            return find_processes(marker, "spark.launcher.Main")
        case "jvm_start":
            jvms = find_processes(marker, "spark.deploy.SparkSubmit")
            return any("-Xmx128m" not in jvm.cmdline() and jvm.name() == "java" for jvm in jvms)
        case "spark_tasks":
            return len(find_processes(marker, "pyspark.daemon")) > 1
        case stage:
            return f"Running {stage}" in log_path.read_text()


def interrupt_command(arguments, phase, signal_number, send_signal, directory):
    """Signal the command once it reaches `phase`, and check how it exits."""
    marker, log_path = uuid.uuid4().hex, directory / "log"
    with start_process(arguments, log_path, ROOT, **{MARKER_VARIABLE: marker}) as process:

        def is_ready():
            with suppress(psutil.Error):
                return process.poll() is not None or has_reached(phase, marker, log_path)

        wait_until(is_ready, timeout_seconds=900)
        earlier_output = log_path.read_text()
        send_signal(process.pid, signal_number)
        assert process.wait(60) == 128 + signal_number, log_path.read_text()
        assert find_processes(marker) == []
    new_lines = log_path.read_text().removeprefix(earlier_output).splitlines()
    assert new_lines == [f"Interrupted by {signal_number.name}"]


def read_summary(project):
    return json.loads((project.config.parent / "work" / "summary.json").read_text())


@pytest.fixture
def small_project(project):
    project.write_pages(["Ada was born in London."])
    project.write_triples([("Ada", "born_in", "London")])
    project.write_config()
    return project


def test_interrupt_during_jvm_start_prints_one_line_and_leaves_no_process(small_project, tmp_path):
    interrupt_command([*RUN, small_project.config], "jvm_start", signal.SIGINT, os.killpg, tmp_path)
    summary = read_summary(small_project)
    assert (summary["status"], summary["error"]) == ("failed", "Interrupted by SIGINT")


@pytest.mark.deployment
@pytest.mark.parametrize(
    ("arguments", "phase", "signal_number", "send_signal"),
    [
        (RUN, "imports", signal.SIGINT, os.killpg),
        (RUN, "launcher", signal.SIGINT, os.kill),
        (RUN, "jvm_start", signal.SIGTERM, os.killpg),
        (RUN, "spark_tasks", signal.SIGINT, os.killpg),
        (RUN, "spark_tasks", signal.SIGTERM, os.kill),
        (SUBMIT, "jvm_start", signal.SIGINT, os.killpg),
        (SUBMIT, "spark_tasks", signal.SIGINT, os.kill),
        (SUBMIT, "spark_tasks", signal.SIGTERM, os.killpg),
    ],
    ids=lambda value: value[1] if isinstance(value, list) else getattr(value, "__name__", None),
)
def test_signal_stops_spark_command(
    small_project, tmp_path, arguments, phase, signal_number, send_signal
):
    interrupt_command(
        [*arguments, small_project.config], phase, signal_number, send_signal, tmp_path
    )
    if phase == "spark_tasks":
        assert read_summary(small_project)["error"] == f"Interrupted by {signal_number.name}"


@pytest.mark.deployment
def test_signal_stops_job_imports_under_accelerate(small_project, tmp_path):
    arguments = ["accelerate", "launch", "jobs/train_reader.py", small_project.config]
    interrupt_command(arguments, "job_imports", signal.SIGINT, os.killpg, tmp_path)


@pytest.mark.deployment
def test_signal_stops_training_and_scoring(spark, project, tiny_encoder, tmp_path):
    project.write_people_inputs(tiny_encoder)
    project.run_stage("select_examples")
    project.run_stage("build_documents")
    launch = ["accelerate", "launch", "jobs/train_reader.py", project.config]
    interrupt_command(launch, "train_reader", signal.SIGINT, os.killpg, tmp_path)
    assert read_summary(project)["error"] == "Interrupted by SIGINT"
    project.run_stage("train_reader")
    score = [sys.executable, "jobs/score_documents.py", project.config]
    interrupt_command(score, "score_documents", signal.SIGTERM, os.kill, tmp_path)
    assert read_summary(project)["error"] == "Interrupted by SIGTERM"


def test_api_interrupt_cancels_jobs_and_keeps_session_usable(spark, small_project, monkeypatch):
    from pyspark.sql import SparkSession

    from factmill.jobs import ingest_corpus, ingest_kb

    tracker = spark.sparkContext.statusTracker()

    def run_endless_job(_):
        spark.range(1 << 60, numPartitions=1).where("hash(id) = id + 0.5").count()

    def interrupt_active_job():
        wait_until(tracker.getActiveJobsIds)
        os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(ingest_kb, "ingest_kb", run_endless_job)
    monkeypatch.setattr(ingest_corpus, "ingest_corpus", run_endless_job)
    # A shell starts a background command, which pytest may be, with SIGINT ignored.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt_active_job, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            factmill.run(small_project.config)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    wait_until(lambda: not tracker.getActiveJobsIds(), timeout_seconds=30)
    assert SparkSession.getActiveSession() is not None
    assert len(spark.sparkContext.getJobTags()) == 0
    assert spark.range(5).count() == 5
    assert read_summary(small_project)["status"] == "failed"
