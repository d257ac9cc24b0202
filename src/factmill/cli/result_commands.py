"""The `export`, `report` and `explain` commands."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from factmill.cli.options import pass_pipeline, report_errors

if TYPE_CHECKING:
    from factmill.pipeline.runner import Pipeline

_EXPORT_FORMATS = ["tsv", "csv", "json", "jsonl", "parquet", "ntriples", "neo4j"]
_CHANGE_TYPES = ["new", "changed", "gone"]
logger = logging.getLogger(__name__)

_FINAL_STAGES = "score_documents", "merge_facts"
_RDF_OPTION_NAMES = ["entity_iri", "relation_iri", "reify"]
_FRACTION = click.FloatRange(0, 1)


def _create_choice(*values: str) -> click.Choice[str]:
    return click.Choice(values, case_sensitive=False)


@click.command()
@click.option(
    "--format",
    "requested_format",
    type=_create_choice(*_EXPORT_FORMATS),
    help="Output format. [default: from the suffix of --output, or tsv if it has none]",
)
@click.option(
    "--output", default="-", help="Output file or URL; for neo4j, a directory. [default: stdout]"
)
@click.option(
    "--min-confidence", type=_FRACTION, help="Minimum confidence. [default: the run's threshold]"
)
@click.option("--precision", type=_FRACTION, help="Target precision of the new facts.")
@click.option(
    "--by",
    "granularity",
    type=_create_choice("fact", "page"),
    default="fact",
    help="Write one row per fact, or one per supporting page.",
)
@click.option(
    "--extractor",
    type=_create_choice("docds", "diejob", "joined"),
    help="Extractor whose facts are exported. [default: all, joined]",
)
@click.option("--not-in-kb", "only_new", is_flag=True, help="Exclude facts that are in the KB.")
@click.option(
    "--since", metavar="WHEN", help="Export only changes since a version, a time or `previous`."
)
@click.option(
    "--change",
    "change_types",
    type=_create_choice(*_CHANGE_TYPES),
    multiple=True,
    help="Change types to export with --since. [default: all]",
)
@click.option("--stored", is_flag=True, help="Export the stored facts without building any stage.")
@click.option("--entity-iri", metavar="PREFIX", help="N-Triples IRI prefix for entity ids.")
@click.option("--relation-iri", metavar="PREFIX", help="N-Triples IRI prefix for relation ids.")
@click.option(
    "--reify", is_flag=True, help="In N-Triples, add each fact's confidence and evidence."
)
@pass_pipeline
def export(
    pipeline: Pipeline,
    requested_format: str | None,
    output: str,
    granularity: str,
    since: str | None,
    change_types: tuple[str, ...],
    stored: bool,
    **options: Any,
) -> None:
    """Write the facts with their evidence, in descending order of confidence."""
    from contextlib import nullcontext

    from factmill.evaluation.fact_selection import EXPORT_SCHEMA, Selection, iterate_fact_batches
    from factmill.exports import writer
    from factmill.exports.suffixes import resolve_export_format

    store = pipeline.store
    output_format = resolve_export_format(output, requested_format)
    selected_changes = set(change_types or _CHANGE_TYPES)
    if change_types and not since:
        raise click.UsageError("--change requires --since")
    if since and output_format in ("ntriples", "neo4j") and selected_changes > {"gone"}:
        raise click.UsageError(
            f"{output_format} has no `change` column to distinguish `gone` facts; "
            "export them separately with --change"
        )
    rdf_options = {name: value for name in _RDF_OPTION_NAMES if (value := options.pop(name))}
    selection = Selection(by_page=granularity == "page", **options)
    with nullcontext() if stored else store.acquire_lock():
        # An export cannot score, so after an upgrade it could not bring these facts up to date.
        if not stored and all(map(pipeline.is_from_another_release, _FINAL_STAGES)):
            logger.warning("Exporting the facts of an earlier release; `factmill run` updates them")
        elif not stored:
            pipeline.run_stages(pipeline.list_required_stages("merge_facts"), engines=["spark"])
        resolved_selection = selection.resolve_defaults(store)
        if selection.precision is not None:
            for warning in store.get_manifest("facts").warnings:
                logger.warning(f"Note: {warning}")
            threshold = resolved_selection.min_confidence
            if threshold == float("inf"):
                logger.warning(
                    f"No confidence threshold reaches --precision {selection.precision:g}"
                )
            else:
                logger.info(
                    f"--precision {selection.precision:g} sets the threshold to {threshold:.3f}"
                )
        batches, schema = iterate_fact_batches(store, resolved_selection), EXPORT_SCHEMA
        if since:
            from factmill.exports.changes import (
                CHANGES_SCHEMA,
                iterate_changed_batches,
                resolve_baseline,
            )

            baseline = resolve_baseline(store, since)
            batches = iterate_changed_batches(store, selection, baseline, selected_changes)
            schema = CHANGES_SCHEMA
        if output_format == "ntriples":
            from factmill.exports.literals import find_numeric_relations

            rdf_options["numeric_relations"] = find_numeric_relations(store)
        summary = writer.write_export(batches, output_format, output, schema, **rdf_options)
        logger.info(f"Wrote {summary.row_count:,} rows")
        if summary.new_count:
            logger.info(
                f"New facts: {summary.new_count:,}. Their expected precision, which is their mean "
                f"confidence, is {summary.confidence_sum / summary.new_count:.0%}."
            )


@click.command()
@click.option("--output", default="report.html", show_default=True, help="Output file or URL.")
@click.option(
    "--limit",
    type=click.IntRange(1, 200_000),
    default=20_000,
    show_default=True,
    help="Maximum number of facts to list.",
)
@pass_pipeline
def report(pipeline: Pipeline, output: str, limit: int) -> None:
    """Write a self-contained HTML report for browsing and reviewing the facts."""
    from factmill.exports.suffixes import validate_report_suffix
    from factmill.exports.writer import open_output
    from factmill.report.rendering import render_report

    validate_report_suffix(output)
    html = render_report(pipeline, limit)
    with open_output(output) as file:
        file.write(html.encode())
    logger.info(f"Wrote {output}")


@click.command()
@click.argument("arguments", nargs=-1, metavar="[CONFIG] HEAD RELATION [TAIL]")
@click.option(
    "--config",
    type=click.Path(path_type=Path),
    help="Config file. A positional argument ending in .yaml or .yml is equivalent.",
)
@click.option("--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Override a setting.")
@report_errors
def explain(arguments: tuple[str, ...], config: Path | None, overrides: tuple[str, ...]) -> None:
    """Show a fact's evidence, or the stage that dropped it. HEAD and TAIL are ids or names."""
    from factmill.core.console import sanitize_text, stdout_console
    from factmill.inference.explanation import explain_fact
    from factmill.pipeline.runner import Pipeline

    config_paths = [
        argument
        for argument in arguments
        if argument.lower().endswith((".yaml", ".yml")) and not config
    ]
    fact_arguments = [argument for argument in arguments if argument not in config_paths[:1]]
    if len(fact_arguments) not in (2, 3):
        raise click.UsageError("expected HEAD RELATION [TAIL]; quote a name that contains spaces")
    pipeline = Pipeline(Path(config_paths[0]) if config_paths else config, overrides)
    for line in explain_fact(pipeline, *fact_arguments):
        stdout_console.print(sanitize_text(line), soft_wrap=True)
