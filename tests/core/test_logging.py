"""Log levels, redaction, and the Python API's use of the logging module."""

import logging
import re
import subprocess
import sys
from types import SimpleNamespace

import click
import pytest
from click.testing import CliRunner

from factmill.cli import main
from factmill.cli.options import report_errors
from factmill.core import console

API_SCRIPT = """
import logging, sys, factmill
factmill.run
assert not logging.getLogger().handlers and logging.getLogger().level == logging.WARNING
logger = logging.getLogger("factmill.example")
logger.info("first")
logging.basicConfig(stream=sys.stdout, format="%(message)s")
logger.info("second: %s", "s3://user:password@bucket")
"""


@click.command()
@click.argument("text")
@report_errors
def log_at_each_level(text):
    for level in (logging.DEBUG, logging.INFO, logging.WARNING):
        logging.getLogger("factmill.example").log(level, "%d %s", level, text)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], ["20 text", "Warning: 30 text"]),
        (["--verbose"], ["10 text", "20 text", "Warning: 30 text"]),
        (["--quiet"], ["Warning: 30 text"]),
    ],
)
def test_verbosity_flags_select_timestamped_lines_on_stderr(flags, expected):
    result = CliRunner().invoke(log_at_each_level, ["text", *flags])
    assert re.findall(r"(?m)^\d{4}-\d\d-\d\dT\S+ (.*)$", result.stderr) == expected
    assert result.stdout == ""


def test_log_lines_redact_secrets_and_replace_control_characters(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_0123456789")
    result = CliRunner().invoke(log_at_each_level, ["hf_0123456789 \x1b[2J", "--quiet"])
    assert result.stderr.endswith(" $HF_TOKEN \N{REPLACEMENT CHARACTER}[2J\n")


@pytest.mark.parametrize("name", main.commands)
def test_every_command_has_verbosity_flags(name):
    assert {"verbose", "quiet"} <= {parameter.name for parameter in main.commands[name].params}


def test_api_logs_to_stderr_until_application_configures_logging():
    result = subprocess.run([sys.executable, "-c", API_SCRIPT], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert [line.split()[-1] for line in result.stderr.splitlines()] == ["first"]
    assert result.stdout == "second: s3://***@bucket\n"


def test_progress_log_extrapolates_from_the_resumed_fraction(monkeypatch, caplog):
    clock = SimpleNamespace(monotonic=lambda: seconds)
    monkeypatch.setattr(console, "time", clock)
    seconds = 0
    with console.show_progress("scoring") as report_progress:
        report_progress(0.5)
        seconds = 100
        report_progress(0.6)
    assert caplog.messages == ["  scoring: 60%, 0:06:40 left"]
