"""Measure the wall time and peak memory of a command, and of each stage that it runs."""

import re
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]
_STAGE_LOG_PATTERN = re.compile(r"\S+ Running (\w+)")
_SAMPLE_SECONDS = 0.1


@dataclass
class ResourceUsage:
    seconds: float = 0
    megabytes: int = 0
    """The peak resident memory of the process and all its children, summed."""
    stages: dict[str, ResourceUsage] = field(default_factory=dict)
    """The usage of each stage, from its log line to the next stage's log line or process exit."""


def measure_process(command: Sequence[object], log_path: Path) -> ResourceUsage:
    total, finished = ResourceUsage(), threading.Event()
    stage = ResourceUsage()

    def sample_memory() -> None:
        while not finished.wait(_SAMPLE_SECONDS):
            megabytes = _get_rss_megabytes(process)
            for usage in (total, stage):
                usage.megabytes = max(usage.megabytes, megabytes)

    started = stage_started = time.perf_counter()
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    process = psutil.Popen(list(map(str, command)), cwd=ROOT, **streams)
    threading.Thread(target=sample_memory, daemon=True).start()
    with log_path.open("a") as log_file:
        for line in process.stdout:
            log_file.write(line)
            if match := _STAGE_LOG_PATTERN.match(line):
                stage.seconds, stage_started = (
                    time.perf_counter() - stage_started,
                    time.perf_counter(),
                )
                stage = total.stages[match[1]] = ResourceUsage(0, _get_rss_megabytes(process))
    exit_code = process.wait()
    finished.set()
    if exit_code:
        raise subprocess.CalledProcessError(exit_code, f"{process.args}, logged in {log_path}")
    stage.seconds, total.seconds = (
        time.perf_counter() - stage_started,
        time.perf_counter() - started,
    )
    return total


def _get_rss_megabytes(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        tree = [process, *process.children(recursive=True)]
        return sum(member.memory_info().rss for member in tree) >> 20
    return 0


def measure_seconds(function: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started
