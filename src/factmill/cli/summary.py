"""The tables that summarise a run, the state of its stages, or its tuning trials."""

import itertools
import logging
from collections.abc import Sequence

import yaml
from rich import box
from rich.table import Column, Table

from factmill.core.console import sanitize_text, stderr_console, stdout_console
from factmill.core.metadata import (
    CurvesMetadata,
    ExamplesMetadata,
    FactsMetadata,
    PairLabelsMetadata,
    TrialsMetadata,
    VerifierMetadata,
)
from factmill.evaluation.fact_selection import iterate_fact_rows
from factmill.pipeline.runner import Pipeline
from factmill.pipeline.stages import Stage
from factmill.storage.store import Store

_MAX_FACT_ROWS = 8
_MAX_VERSION_ROWS = 10
_MAX_EVIDENCE_LENGTH = 160

logger = logging.getLogger(__name__)


def create_table(*headers: str, numeric_headers: Sequence[str]) -> Table:
    """Create an empty table, in which the columns named in `numeric_headers` are right-aligned."""
    columns = (
        Column(name, justify="right" if name in numeric_headers else "left") for name in headers
    )
    return Table(
        *columns, box=box.SIMPLE_HEAD if stderr_console.is_terminal else None, pad_edge=False
    )


def _print_summary(content: Table | str) -> None:
    """Print `content` to stderr with no timestamp, unless `--quiet` is set."""
    if not logger.isEnabledFor(logging.INFO):
        return
    if isinstance(content, str):
        stderr_console.print(sanitize_text(content), soft_wrap=True)
    else:
        stderr_console.print(content)


def print_stages(pipeline: Pipeline, stages: Sequence[Stage]) -> None:
    """Print the row count, build time and drop counts of each table that `stages` write."""
    table = create_table("Table", "Rows", "Time", "Notes", numeric_headers=["Rows", "Time"])
    for stage in stages:
        was_built = stage.name in pipeline.built_stages
        for name in stage.writes:
            manifest = pipeline.store.get_manifest(name)
            if name.startswith("bad_") and not manifest.rows:
                continue
            duration = f"{manifest.seconds:.1f} s" if was_built else "cached"
            is_table = manifest.parts[0].path.endswith(".parquet")
            notes = [manifest.work] if was_built and manifest.work else []
            notes += [f"dropped {count:,} {reason}" for reason, count in manifest.dropped.items()]
            table.add_row(
                name,
                f"{manifest.rows:,}" if is_table else "",
                duration if name == stage.writes[-1] else "",
                "\n".join(notes),
            )
    _print_summary(table)
    if any(stage.name == "fit_verifier" for stage in stages):
        _print_templates(pipeline.store)
    for name in (name for stage in stages for name in stage.writes):
        for warning in pipeline.store.get_manifest(name).warnings:
            logger.warning("%s", warning)


def _print_templates(store: Store) -> None:
    """Print how the verifier treats each relation."""
    headers = "Relation", "Template", "Weight", "Labelled examples"
    table = create_table(*headers, "Notes", numeric_headers=headers[2:])
    relations = store.get_metadata(VerifierMetadata).relations
    label_counts = store.get_metadata(PairLabelsMetadata).positive_counts
    for name, relation in relations.items():
        notes = [] if relation.is_configured else ["generated"]
        notes += [] if relation.is_reliable else ["weakly supported by the KB"]
        notes += ["not used"] if relation.required_log_odds is None else []
        texts = name, relation.template, f"{relation.weight:.2f}", str(label_counts.get(name, ""))
        table.add_row(*map(sanitize_text, texts), "; ".join(notes))
    if relations:
        _print_summary(table)
    if unverified := [
        r for r in store.get_metadata(ExamplesMetadata).tail_types if r not in relations
    ]:
        _print_summary(
            f"Not verified, for lack of a `template`: {', '.join(unverified)}. A generated one "
            "needs a name in words and a few aligned triples."
        )


def print_results(pipeline: Pipeline) -> None:
    """Print the highest-confidence new facts, and the metrics against gold if it is set."""
    metadata = pipeline.store.get_metadata(FactsMetadata)
    threshold = metadata.default_threshold
    table = create_table(
        "Confidence", "Head", "Relation", "Tail", "Evidence", numeric_headers=["Confidence"]
    )
    for row in itertools.islice(iterate_fact_rows(pipeline.store, only_new=True), _MAX_FACT_ROWS):
        evidence = row["sentence"][:_MAX_EVIDENCE_LENGTH]
        texts = row["head_name"], row["relation"], row["tail_name"], evidence
        table.add_row(f"{row['confidence']:.2f}", *map(sanitize_text, texts))
    if table.row_count:
        _print_summary(
            f"The highest-confidence new facts above the run's threshold of {threshold:.2f}:"
        )
        _print_summary(table)
    else:
        _print_summary(f"No new fact is above the run's threshold of {threshold:.2f}.")
    if pipeline.settings.gold:
        for name, metrics in pipeline.store.get_metadata(CurvesMetadata).metrics.items():
            scores = ", ".join(f"{metric} {value:.3f}" for metric, value in metrics.items())
            _print_summary(f"{name} against gold: {scores}")
    _print_summary(
        f"The tables are in {pipeline.settings.work_dir}. `factmill report` shows the facts, and "
        "`factmill export` writes them."
    )


def print_states(pipeline: Pipeline, states: Sequence[tuple[Stage, str, list[str]]]) -> None:
    """Print each stage's state, and the latest versions of the facts, to stdout."""
    table = create_table("Stage", "State", "Reason", numeric_headers=[])
    for stage, state, reasons in states:
        table.add_row(stage.name, state, sanitize_text("\n".join(reasons)))
    stdout_console.print(table)
    if history := pipeline.store.list_history("facts"):
        table = create_table("Facts version", "Rows", numeric_headers=["Rows"])
        for manifest in history[-_MAX_VERSION_ROWS:]:
            table.add_row(manifest.version, f"{manifest.rows:,}")
        stdout_console.print(table)


def print_trials(pipeline: Pipeline) -> None:
    """Print each tuning trial's scores to stderr, and the best trial's settings to stdout."""
    table = create_table("Graph", "Examples from", "N", "P", "R", "F1", numeric_headers=["N"])
    for trial in pipeline.store.read_table("trials").to_pylist():
        scores = (f"{trial[name]:.3f}" for name in ("P", "R", "F1"))
        table.add_row(trial["graph"], trial["examples_from"], str(trial["top_n"]), *scores)
    _print_summary(table)
    best_settings = pipeline.store.get_metadata(TrialsMetadata).best_settings
    _print_summary(
        f"The trials are in {pipeline.settings.work_dir / 'trials'}. To use the best, configure:"
    )
    print(yaml.safe_dump({"diejob": best_settings}), end="")
