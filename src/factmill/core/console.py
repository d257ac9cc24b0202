"""Log messages and progress bars on stderr, and command results on stdout.

Modules log through `logging.getLogger(__name__)`. Importing this module attaches a handler to the
`factmill` logger, so that the Python API shows progress. The root logger is never configured.
"""

import logging
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from factmill.conf.paths import PASSWORD_IN_URL

_LOG_FILE_WIDTH = 160  # Wide enough for a table row on one line.
_PROGRESS_LOG_INTERVAL_SECONDS = 60
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SECRET_VARIABLES = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "HF_TOKEN"
_MIN_SECRET_LENGTH = 8

logger = logging.getLogger(__name__)
_package_logger = logging.getLogger("factmill")


def _create_console(stderr: bool) -> Console:
    created = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not created.is_terminal:
        created.width = _LOG_FILE_WIDTH
    return created


stderr_console = _create_console(stderr=True)
stdout_console = _create_console(stderr=False)


def sanitize_text(text: str) -> str:
    """Return `text` with credentials redacted and terminal control characters replaced."""
    for name in _SECRET_VARIABLES:
        if len(secret := os.environ.get(name, "")) >= _MIN_SECRET_LENGTH:
            text = text.replace(secret, f"${name}")
    text = PASSWORD_IN_URL.sub("***@", text)
    return _CONTROL_CHARACTERS.sub("\N{REPLACEMENT CHARACTER}", text)


def _sanitize_record(record: logging.LogRecord) -> bool:
    """Sanitize `record` in place, so that the root logger's handlers also get the safe text."""
    record.msg, record.args = sanitize_text(record.getMessage()), None
    if record.exc_info:
        record.exc_text = sanitize_text(logging.Formatter().formatException(record.exc_info))
    return True


class _ConsoleHandler(logging.Handler):
    """Writes log records to stderr above any progress bar, with a timestamp off a terminal."""

    def emit(self, record: logging.LogRecord) -> None:
        if _package_logger.propagate and logging.getLogger().handlers:
            return  # The application has configured logging, and its handlers get the record.
        line = self.format(record)
        if record.levelno >= logging.WARNING:
            line = f"{record.levelname.capitalize()}: {line}"
        if not stderr_console.is_terminal:
            line = f"{datetime.fromtimestamp(record.created).astimezone():%FT%T%z} {line}"
        stderr_console.print(line, soft_wrap=True)


def _attach_console_handler() -> None:
    handler = _ConsoleHandler()
    handler.addFilter(_sanitize_record)
    _package_logger.addHandler(handler)
    if _package_logger.level == logging.NOTSET:
        _package_logger.setLevel(logging.INFO)


_attach_console_handler()


@contextmanager
def log_to_console(level: int) -> Iterator[None]:
    """Send factmill's records of at least `level` to stderr only, for the duration of a command."""
    previous_level, previous_propagate = _package_logger.level, _package_logger.propagate
    _package_logger.setLevel(level)
    _package_logger.propagate = False
    try:
        yield
    finally:
        _package_logger.setLevel(previous_level)
        _package_logger.propagate = previous_propagate


def _format_remaining_time(seconds: float, completed: float, remaining: float) -> str:
    """Extrapolate from the fraction `completed` in `seconds` to the fraction `remaining`."""
    return (
        f", {timedelta(seconds=round(seconds * remaining / completed))} left" if completed else ""
    )


@contextmanager
def show_progress(description: str, visible: bool = True) -> Iterator[Callable[[float], None]]:
    """Yield a function that reports the completed fraction of the work.

    A terminal shows a progress bar. Any other stream gets a log line once a minute. Both
    give the remaining time.
    """
    columns = TextColumn(description), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    is_animated = visible and stderr_console.is_terminal and logger.isEnabledFor(logging.INFO)
    start_time = time.monotonic()
    next_log_time = start_time + _PROGRESS_LOG_INTERVAL_SECONDS
    with Progress(
        *columns,
        console=stderr_console,
        transient=True,
        disable=not is_animated,
        refresh_per_second=4,
    ) as progress_bar:
        task_id = progress_bar.add_task(description, total=1.0)
        initial_fraction: float | None = None

        def report_progress(fraction: float) -> None:
            nonlocal next_log_time, start_time, initial_fraction
            if initial_fraction is None:  # A resumed job does not start at 0.
                start_time, initial_fraction = time.monotonic(), fraction
            progress_bar.update(task_id, completed=fraction)
            if visible and not is_animated and time.monotonic() > next_log_time:
                next_log_time = time.monotonic() + _PROGRESS_LOG_INTERVAL_SECONDS
                remaining = _format_remaining_time(
                    time.monotonic() - start_time, fraction - initial_fraction, 1 - fraction
                )
                logger.info("  %s: %.0f%%%s", description, 100 * fraction, remaining)

        yield report_progress
