"""Read `lists`, and write `mention_sets`: Rs and Rt, plus Cs and Ct if `diejob.graph` uses them."""

from factmill.context.stage_context import StageContext
from factmill.core.metadata import MentionSetsMetadata
from factmill.spark import dataframe_io
from factmill.transforms.diejob import training_data
from factmill.transforms.diejob.diagnostics import check_seeds


def collect_mention_sets(context: StageContext) -> None:
    settings = context.settings.diejob
    with (
        training_data.build_mention_sets(context, settings.uses_concepts) as mentions,
        dataframe_io.publish_table(context, "mention_sets", mentions) as output,
    ):
        relations = training_data.get_mask_relations(context)
        set_sizes: dict[str, dict[str, int]] = {relation: {} for relation in relations}
        for relation, set_name, size in (
            output.read_rows().groupBy("relation", "set").count().collect()
        ):
            set_sizes[relation][set_name] = size
        warnings = check_seeds(set_sizes, dataframe_io.read_table(context.store, "lists"))
        output.pending.metadata = MentionSetsMetadata(set_sizes=set_sizes, warnings=warnings)


if __name__ == "__main__":
    from factmill.cli import run_job

    run_job("collect_mention_sets")
