"""Read `pages`, and write `lines`: their prose lines, bullets and subheadings."""

from factmill.context.stage_context import StageContext
from factmill.core import schemas
from factmill.spark import dataframe_io
from factmill.spark.incremental import ChangedPages
from factmill.udfs.diejob import line_segmentation


def split_lines(context: StageContext) -> None:
    changed_pages, drop_counter = ChangedPages(context, "lines"), dataframe_io.DropCounter()
    pages = changed_pages.select_pages("id", "text", "sections")
    lines = drop_counter.map_batches(pages, line_segmentation.split_lines, schemas.LINES)
    with dataframe_io.publish_table(
        context, "lines", changed_pages.append_unchanged_rows(lines)
    ) as output:
        output.pending.dropped = drop_counter.counts
        changed_pages.write_page_versions(output.pending)


if __name__ == "__main__":
    from factmill.cli import run_job

    run_job("split_lines")
