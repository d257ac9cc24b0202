"""The commands that preview or annotate input files and install missing prerequisites."""

import logging

import click

from factmill.cli.options import report_errors

logger = logging.getLogger(__name__)


@click.command()
@click.argument("file")
@click.option("--format", "format", help="The input format. [default: detected from FILE]")
@click.option(
    "--column",
    "columns",
    multiple=True,
    metavar="COLUMN=NAME",
    help="Map a column to its name in FILE, as in head=disease.",
)
@click.option("--relation", help="The relation of every row, for a table of heads and tails.")
@click.option(
    "--language", default="en", show_default=True, help="The language of entity names in a KB dump."
)
@click.option("--kb", "as_kb", is_flag=True, help="Read FILE as a KB if it could also be a corpus.")
@click.option("--limit", type=click.IntRange(0), help="The maximum number of lines to print.")
@report_errors
def preview(
    file: str,
    columns: tuple[str, ...],
    language: str,
    as_kb: bool,
    limit: int | None,
    **source_options: str | None,
) -> None:
    """Print the pages or triples in FILE, a file, glob or directory, as JSON lines."""
    from factmill.cli.preview import print_records
    from factmill.conf.loading import parse_source

    print_records(parse_source(file, columns, source_options), language.lower(), as_kb, limit)


@click.command()
@click.argument("file")
@click.option("--entities", metavar="FILE", help="The KB's entities, as for `kb.entities`.")
@click.option("--language", default="en", show_default=True, help="The language of FILE.")
@click.option(
    "--ner", default="auto", show_default=True, help="A spaCy pipeline, or none, as for `ner`."
)
@report_errors
def annotate(file: str, entities: str | None, language: str, ner: str) -> None:
    """Print the sentences of FILE, a file, glob or directory, with their mentions as JSON lines."""
    from factmill.cli.annotation import print_annotations

    print_annotations(file, entities, language.lower(), ner)


@click.command()
@report_errors
def setup() -> None:
    """Install Java if necessary, speed up Spark's startup, and print the path of `java`."""
    from factmill.spark.java import archive_classes, ensure_java

    java_path = ensure_java()
    logger.info("Creating a class data sharing archive of Spark's classes")
    if not archive_classes():
        logger.warning("The class archive could not be created, so Spark will start more slowly")
    click.echo(java_path)
