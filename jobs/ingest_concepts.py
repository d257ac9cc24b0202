"""Read the concept files into the `concepts` table."""

import functools

from factmill.context.stage_context import StageContext
from factmill.core import schemas
from factmill.spark import dataframe_io
from factmill.spark.ingestion import Ingestion
from factmill.udfs.ingest import CONCEPTS, RAW_RECORDS, InputFile, read_concept_batches


def ingest_concepts(context: StageContext) -> None:
    sources = [InputFile(file) for file in context.list_inputs("kb.concepts")]
    ingest = Ingestion(context, "concepts", sources)
    read = functools.partial(ingest.read_files, reader=read_concept_batches, schema=CONCEPTS)
    with context.publish_version("concepts") as pending:
        records = dataframe_io.write_rows(
            ingest.load_records(read, CONCEPTS), CONCEPTS, pending, RAW_RECORDS
        )
        ingest.check_records(records, schemas.CONCEPTS.names)
        written = dataframe_io.write_rows(
            records.read_rows().drop("file").distinct(), schemas.CONCEPTS, pending
        )
        ingest.write_file_index(pending, ["kb.concepts"])
        written.set_table_parts()


if __name__ == "__main__":
    from factmill.cli import run_job

    run_job("ingest_concepts")
