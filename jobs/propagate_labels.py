"""Read `edges`, and write `ranks`: the MultiRankWalk scores from the seeds in Rs."""

from factmill.context.stage_context import StageContext
from factmill.core.metadata import RanksMetadata
from factmill.spark import dataframe_io
from factmill.transforms.diejob import training_data


def propagate_labels(context: StageContext) -> None:
    store = context.store
    edges, mentions = (
        dataframe_io.read_table(store, "edges"),
        dataframe_io.read_table(store, "mention_sets"),
    )
    with (
        training_data.compute_ranks(context, edges, mentions) as (ranks, walk),
        dataframe_io.publish_table(context, "ranks", ranks) as output,
    ):
        rounded_error_bound = float(f"{walk.error_bound:.2g}")
        output.pending.metadata = RanksMetadata(
            pass_count=walk.pass_count, error_bound=rounded_error_bound
        )


if __name__ == "__main__":
    from factmill.cli import run_job

    run_job("propagate_labels")
