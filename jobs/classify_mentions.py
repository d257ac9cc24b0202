"""Read `lists` and `classifiers`, and write `answers` for every page of the corpus."""

from factmill.context.stage_context import StageContext
from factmill.core import schemas
from factmill.spark import dataframe_io
from factmill.transforms.udf_factories import create_mention_classifier


def classify_mentions(context: StageContext) -> None:
    classifier, drop_counter = create_mention_classifier(context), dataframe_io.DropCounter()
    lists = dataframe_io.repartition_over_cores(dataframe_io.read_table(context.store, "lists"))
    answers = drop_counter.map_batches(lists, classifier, schemas.ANSWERS)
    with dataframe_io.publish_table(context, "answers", answers) as output:
        output.pending.dropped = drop_counter.counts


if __name__ == "__main__":
    from factmill.cli import run_job

    run_job("classify_mentions")
