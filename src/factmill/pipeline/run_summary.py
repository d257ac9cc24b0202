"""Holding the lock for the duration of a run, and writing its machine-readable summary."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from factmill.core.console import sanitize_text
from factmill.pipeline.runner import Pipeline
from factmill.pipeline.stages import Stage
from factmill.storage import filesystem, versions
from factmill.storage.store import Store

_MAX_ERROR_CHARACTERS = 2000


@contextmanager
def record_run(pipeline: Pipeline, command: str, stages: Sequence[Stage]) -> Iterator[None]:
    """Write `summary.json`, and a copy in `runs/`, whether the block succeeds or fails."""
    run_id, start_time = versions.create_version_name(), time.monotonic()

    def write_summary(error: BaseException | None) -> None:
        message = (
            error and sanitize_text(str(error) or type(error).__name__)[:_MAX_ERROR_CHARACTERS]
        )
        summary = {
            "run": run_id,
            "command": command,
            "status": "failed" if error else "succeeded",
            "error": message,
            "started": versions.parse_version_time(run_id).isoformat(),
            "seconds": round(time.monotonic() - start_time, 2),
            "stages": _describe_stages(pipeline, stages, has_failed=error is not None),
        }
        for path in (f"runs/{run_id}.json", "summary.json"):
            with filesystem.write_atomically(pipeline.store.work_dir / path) as file:
                file.write(json.dumps(summary, indent=2).encode())

    with pipeline.store.acquire_lock():
        try:
            yield
        except BaseException as error:
            with suppress(Exception):  # On a full disk, the first error is the one to report.
                write_summary(error)
            raise
        write_summary(None)


def _describe_stages(
    pipeline: Pipeline, stages: Sequence[Stage], has_failed: bool
) -> list[dict[str, Any]]:
    descriptions = []
    default_outcome = "not run" if has_failed and pipeline.running_stage is None else "kept"
    for stage in stages:
        outcome = "built" if stage.name in pipeline.built_stages else default_outcome
        if stage.name == pipeline.running_stage:
            outcome, default_outcome = "failed", "not run"
        tables = describe_tables(pipeline.store, stage)
        descriptions.append({"stage": stage.name, "outcome": outcome, "tables": tables})
    return descriptions


def describe_tables(store: Store, stage: Stage) -> dict[str, dict[str, Any]]:
    """Return the summary of each stored table that `stage` writes."""
    return {
        table: {
            "version": manifest.version,
            "rows": manifest.rows,
            "seconds": manifest.seconds,
            "work": manifest.work,
            "dropped": manifest.dropped,
            "warnings": manifest.warnings,
        }
        for table in stage.writes
        if (manifest := store.find_manifest(table))
    }
