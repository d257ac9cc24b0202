"""A nightly factmill batch for Airflow 3.

Copy this file to your DAGs directory, and set the four environment variables below.
"""

import os
import shlex
from datetime import UTC, datetime, timedelta

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, chain

# factmill's environment must be on the PATH. An empty CONFIG selects the bundled example.
CONFIG = shlex.split(os.environ.get("FACTMILL_CONFIG", ""))
SPARK_OPTIONS = shlex.split(os.environ.get("FACTMILL_SPARK_OPTIONS", ""))
ACCELERATE_OPTIONS = shlex.split(os.environ.get("FACTMILL_ACCELERATE_OPTIONS", ""))
WORKING_DIRECTORY = os.environ.get("FACTMILL_FOLDER", "/var/lib/factmill")


def create_bash_task(name: str, *arguments: str) -> BashOperator:
    return BashOperator(
        task_id=name, bash_command=shlex.join([*arguments, *CONFIG]) + " ", cwd=WORKING_DIRECTORY
    )


def create_spark_task(job: str) -> BashOperator:
    return create_bash_task(job, "factmill", "submit", *SPARK_OPTIONS, f"jobs/{job}.py")


def create_accelerate_task(job: str) -> BashOperator:
    return create_bash_task(
        job, "accelerate", "launch", *ACCELERATE_OPTIONS, "-m", f"factmill.jobs.{job}"
    )


with DAG(
    "factmill",
    schedule="0 2 * * *",
    start_date=datetime(2025, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
    # A retry resumes the interrupted job. The lease of a failed machine expires in five minutes.
    default_args={"retries": 3, "retry_delay": timedelta(minutes=6)},
):
    # A timestamp instead of `previous`, so that the export is empty when nothing changed.
    since = "{{ dag_run.run_after.isoformat() }}"
    changes_path = 'changes/{{ dag_run.run_after.strftime("%Y-%m-%dT%H%M%S") }}.tsv'
    chain(
        create_spark_task("build_documents"),
        create_accelerate_task("train_reader"),  # This is a no-op if `model` is set.
        create_accelerate_task("score_documents"),
        create_spark_task("merge_facts"),
        create_bash_task(
            "export", "factmill", "export", "--since", since, "--output", changes_path
        ),
        create_bash_task("clean", "factmill", "clean", "--keep", "7"),
    )
