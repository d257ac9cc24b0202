"""The commands that run stages."""

import logging
import os
import tempfile
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import click

from factmill.cli.options import add_flag_overrides, pass_pipeline, report_errors

if TYPE_CHECKING:
    from factmill.pipeline.runner import Pipeline

logger = logging.getLogger(__name__)

_allow_missing_option = click.option(
    "--allow-missing",
    is_flag=True,
    help="Confirm that input records which have disappeared were deleted on purpose.",
)


@click.command()
@click.option(
    "--dry-run", is_flag=True, help="Read the KB, link a sample of the corpus, and report."
)
@click.option(
    "--sample",
    "sample_size",
    type=click.IntRange(1),
    default=2000,
    show_default=True,
    help="The number of pages that a dry run links.",
)
@_allow_missing_option
@pass_pipeline
def run(pipeline: Pipeline, dry_run: bool, sample_size: int) -> None:
    """Run every stage of CONFIG that is not up to date."""
    from factmill.cli import summary
    from factmill.pipeline.run_summary import record_run

    stages = (
        pipeline.list_required_stages("ingest_kb") if dry_run else list(pipeline.stages.values())
    )
    with record_run(pipeline, "run", stages):
        pipeline.run_stages(stages)
        summary.print_stages(pipeline, stages)
        if dry_run:
            from factmill.cli.dry_run import run_on_sample

            run_on_sample(pipeline.context, sample_size)
        else:
            summary.print_results(pipeline)


@click.command()
@click.option(
    "--top-n",
    "top_n_values",
    type=click.IntRange(1, 100_000),
    multiple=True,
    default=[250, 1000, 4000],
    show_default=True,
    help="A value of diejob.top_n to try.",
)
@_allow_missing_option
@pass_pipeline
def tune(pipeline: Pipeline, top_n_values: tuple[int, ...]) -> None:
    """Evaluate DIEJOB's variants and values of N on `tuning_gold`, and record the best."""
    from factmill.cli import summary
    from factmill.pipeline.run_summary import record_run
    from factmill.pipeline.stages import build_tuning_stage

    stages = [
        *pipeline.list_required_stages("find_lists"),
        build_tuning_stage(pipeline.settings, top_n_values),
    ]
    with record_run(pipeline, "tune", stages):
        pipeline.run_stages(stages)
        summary.print_trials(pipeline)


@click.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
@report_errors
def submit(arguments: tuple[str, ...]) -> None:
    """Run spark-submit with the code, the config and the JARs, as spark-submit.sh does.

    ARGUMENTS are [spark options] jobs/<stage>.py [CONFIG] [--set key=value ...]. Among Spark's
    options, --pack-environment also ships this Python's libraries, and --ship-models ships the
    tokenizer and the spaCy pipelines to a driver in cluster mode.
    """
    from factmill.conf.loading import load_settings
    from factmill.spark import spark_submit

    spark_options, job_arguments = spark_submit.split_arguments(arguments)
    if not os.path.exists(job_arguments[0]):  # With a pip installation, jobs are in the package.
        installed_job = Path(__file__).parents[1] / "jobs" / Path(job_arguments[0]).name
        job_arguments[0] = str(installed_job) if installed_job.exists() else job_arguments[0]
    parameters = create_job_command([""]).make_context(job_arguments[0], job_arguments[1:]).params
    overrides = add_flag_overrides(parameters["overrides"], parameters)
    settings = load_settings(parameters["config"], overrides)
    with tempfile.TemporaryDirectory() as staging_directory:
        submit_arguments = spark_submit.build_submit_arguments(
            spark_options, job_arguments, settings, Path(staging_directory)
        )
        exit_code = spark_submit.run_spark_submit(submit_arguments, settings)
    raise SystemExit(exit_code)


def create_job_command(stage_names: Sequence[str]) -> click.Command:
    """Return the command of a job file, which runs those of `stage_names` that a config has."""

    @click.command(help=f"Run the stage {stage_names[0]} of CONFIG, or of the bundled example.")
    @_allow_missing_option
    @pass_pipeline
    def job(pipeline: Pipeline) -> None:
        from factmill.cli import summary
        from factmill.pipeline.run_summary import record_run
        from factmill.pipeline.stages import is_training_stage

        name = stage_names[0]
        if is_training_stage(name, pipeline.settings):
            logger.info("`model` is set, so %s has nothing to do", name)
            return
        stages = pipeline.list_required_stages(*stage_names)
        is_accelerate_job = stages[-1].engine == "accelerate"
        if is_accelerate_job:
            stages = [stage for stage in stages if stage.name in stage_names]
        is_main_process = os.environ.get("RANK", "0") == "0"
        with record_run(pipeline, name, stages) if is_main_process else nullcontext():
            if is_accelerate_job:
                pipeline.run_accelerate_stages(stages)
            else:
                pipeline.run_stages(stages, engines=["spark", "python"])
            if is_main_process:
                summary.print_stages(pipeline, stages)

    return job
