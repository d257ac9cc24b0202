"""Decorators that all commands share: CONFIG, `--set`, verbosity, and error reporting."""

import functools
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from factmill.core import interrupts
from factmill.core.errors import FactmillError

logger = logging.getLogger(__name__)


def report_errors(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--verbose` and `--quiet`, and report user errors and interrupts without a traceback."""

    @click.option("--verbose", is_flag=True, help="Also log debug messages.")
    @click.option("--quiet", is_flag=True, help="Log only warnings and errors.")
    @functools.wraps(command)
    def run_command(*args: Any, verbose: bool, quiet: bool, **kwargs: Any) -> None:
        from factmill.core.console import log_to_console

        if verbose and quiet:
            raise click.UsageError("--verbose and --quiet are mutually exclusive")
        level = logging.DEBUG if verbose else logging.WARNING if quiet else logging.INFO
        with interrupts.clean_up_before_exit(), log_to_console(level), _convert_user_errors():
            command(*args, **kwargs)

    return run_command


@contextmanager
def _convert_user_errors() -> Iterator[None]:
    """Convert an error that the user can fix to a ClickException with its exit code."""
    from factmill.conf.loading import SettingsError
    from factmill.core.console import sanitize_text

    try:
        yield
    except BrokenPipeError:
        raise  # Click exits silently on a closed pipe.
    except Exception as error:
        is_s3_error = type(error).__module__.startswith("botocore")
        if not (is_s3_error or isinstance(error, FactmillError | SettingsError | OSError)):
            raise
        logger.debug("The command failed", exc_info=True)
        click_error = click.ClickException(
            sanitize_text(f"S3: {error}" if is_s3_error else str(error))
        )
        click_error.exit_code = getattr(error, "exit_code", 1)  # type: ignore[misc]
        raise click_error from None


def pass_pipeline(command: Callable[..., None]) -> Callable[..., None]:
    """Add CONFIG and `--set`, and pass the Pipeline that they define as the first argument."""

    @click.argument("config", required=False, type=click.Path(path_type=Path))
    @click.option(
        "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Override a setting."
    )
    @report_errors
    @functools.wraps(command)
    def run_with_pipeline(config: Path | None, overrides: tuple[str, ...], **options: Any) -> None:
        from factmill.pipeline.runner import Pipeline

        pipeline = Pipeline(config, add_flag_overrides(overrides, options), is_command=True)
        options.pop("allow_missing", None)
        command(pipeline, **options)

    return run_with_pipeline


def add_flag_overrides(overrides: tuple[str, ...], options: dict[str, Any]) -> tuple[str, ...]:
    """Append to `overrides` the settings that correspond to the flags in `options`."""
    return (*overrides, "max_missing_share=1") if options.get("allow_missing") else overrides
