"""The commands that inspect and clean up a `work_dir`."""

import json
import logging
from typing import TYPE_CHECKING

import click

from factmill.cli.options import pass_pipeline

if TYPE_CHECKING:
    from factmill.pipeline.runner import Pipeline

_STALE_EXIT_CODE = 3

logger = logging.getLogger(__name__)


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option(
    "--check", is_flag=True, help=f"Exit with code {_STALE_EXIT_CODE} unless every stage is fresh."
)
@pass_pipeline
def status(pipeline: Pipeline, as_json: bool, check: bool) -> None:
    """Show which stages are fresh, and why the others are not. Nothing is modified."""
    from factmill.cli import summary
    from factmill.pipeline import run_summary

    states = list(pipeline.get_stage_states())
    is_fresh = all(state == "fresh" for _, state, _ in states)
    if as_json:
        stages = [
            {"stage": stage.name, "state": state, "reasons": reasons}
            | {"tables": run_summary.describe_tables(pipeline.store, stage)}
            for stage, state, reasons in states
        ]
        versions = [manifest.version for manifest in pipeline.store.list_history("facts")]
        click.echo(json.dumps({"fresh": is_fresh, "stages": stages, "facts": versions}, indent=2))
    else:
        summary.print_states(pipeline, states)
    if check and not is_fresh:
        raise SystemExit(_STALE_EXIT_CODE)


@click.command()
@click.option(
    "--keep",
    type=click.IntRange(0),
    default=1,
    show_default=True,
    help="The number of earlier versions of the facts to keep, for `export --since`.",
)
@click.option("--unfinished", is_flag=True, help="Also remove interrupted jobs' checkpoints.")
@click.option("--dry-run", is_flag=True, help="List the paths without removing them.")
@pass_pipeline
def clean(pipeline: Pipeline, keep: int, unfinished: bool, dry_run: bool) -> None:
    """Remove old versions of tables. Only files that factmill wrote are removed."""
    from factmill.pipeline import cleanup

    with pipeline.store.acquire_lock():
        size_by_path = cleanup.delete_obsolete_files(pipeline.store, keep, unfinished, dry_run)
    for path in size_by_path:
        click.echo(path)
    megabytes = sum(size_by_path.values()) / 1e6
    logger.info("%s %s MB", "Would free" if dry_run else "Freed", f"{megabytes:,.1f}")
