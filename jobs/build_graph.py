"""Read `mention_sets` and `lists`, and write `edges`: the TF-IDF-weighted mention-feature graph."""

from factmill.context.stage_context import StageContext
from factmill.core.metadata import MentionSetsMetadata
from factmill.spark import dataframe_io
from factmill.transforms.diejob.diagnostics import build_training_error
from factmill.transforms.diejob.graph import build_tfidf_edges


def build_graph(context: StageContext) -> None:
    store = context.store
    metadata = store.get_metadata(MentionSetsMetadata)
    if not any("Rs" in set_sizes for set_sizes in metadata.set_sizes.values()):
        raise build_training_error(metadata.warnings)
    lists, mentions = (
        dataframe_io.read_table(store, "lists"),
        dataframe_io.read_table(store, "mention_sets"),
    )
    dataframe_io.write_table(
        context, "edges", build_tfidf_edges(lists, mentions, context.settings.diejob)
    )


if __name__ == "__main__":
    from factmill.cli import run_job

    run_job("build_graph")
