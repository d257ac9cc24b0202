"""Read DIEJOB's training lists, and write `examples`: the passages that train the reader."""

from factmill.context.stage_context import StageContext
from factmill.core import schemas
from factmill.core.metadata import ClassifiersMetadata, ExamplesMetadata
from factmill.core.ragged_arrays import Array, build_list_array
from factmill.models.svm.svm_training import select_item_examples
from factmill.spark import dataframe_io
from factmill.spark.session import get_spark
from factmill.transforms.diejob import training_data
from factmill.transforms.diejob.passages import build_passage_documents
from factmill.transforms.docds.examples import shuffle_examples

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import asdict
from pyspark.sql import functions as F

# Maps each item column to its source column in `lists`.
_ITEM_SOURCE_COLUMNS = {
    "key": "keys",
    "tail_start": "starts",
    "tail_end": "ends",
    "line_start": "line_starts",
    "sentence_start": "sentence_starts",
    "sentence_end": "sentence_ends",
}


def select_passages(context: StageContext) -> None:
    settings, pool = context.settings, training_data.load_training_pool(context)
    example_lists, labels = pool.select_examples(settings.diejob)
    generator = np.random.default_rng(settings.seed)
    sample_indices = _sample_balanced_examples(labels, settings.diejob.reader_examples, generator)
    sample_size = len(sample_indices)
    drop_counts = {"lists exceeding diejob.reader_examples": len(labels) - sample_size}
    items = _build_item_table(
        example_lists.take(sample_indices), labels[sample_indices], pool.relations
    )

    drop_counter = dataframe_io.DropCounter()
    item_frame = get_spark().createDataFrame(items)
    passages, metadata = build_passage_documents(context, item_frame, drop_counter)
    held_out_heads = context.store.get_metadata(ClassifiersMetadata).held_out_heads
    examples = passages.withColumns(
        {"labelled": F.lit(True), "validation": F.col("head").isin(held_out_heads)}
    )
    examples = dataframe_io.add_null_columns(examples, schemas.EXAMPLES)
    shuffled_examples = shuffle_examples(examples, sample_size, settings.seed)
    with dataframe_io.publish_table(context, "examples", shuffled_examples) as output:
        output.pending.dropped = {**drop_counts, **drop_counter.counts}
        output.pending.metadata = ExamplesMetadata(
            **asdict(metadata), held_out_heads=held_out_heads
        )


def _build_item_table(
    example_lists: pa.RecordBatch, labels: Array, relations: list[str]
) -> pa.Table:
    """Return a row for each training item, with its positive relations in `answers`."""
    list_indices = pc.list_parent_indices(example_lists["keys"]).to_numpy()
    item_indices, item_labels = select_item_examples(example_lists, labels[list_indices])
    list_columns = {
        name: example_lists[name].take(list_indices[item_indices])
        for name in ("page", "head", "score_only")
    }
    item_columns = {
        name: example_lists[source_name].flatten().take(item_indices)
        for name, source_name in _ITEM_SOURCE_COLUMNS.items()
    }
    _, relation_indices = item_labels.nonzero()
    answers = build_list_array(item_labels.sum(axis=1), pa.array(relations).take(relation_indices))
    return pa.table(list_columns | item_columns | {"answers": answers})


def _sample_balanced_examples(
    labels: Array, sample_size: int, generator: np.random.Generator
) -> Array:
    """Return sorted row indices: up to half positives, round-robin by relation, then negatives."""
    permutation = generator.permutation(len(labels))
    shuffled_labels = labels[permutation]
    is_positive = shuffled_labels.any(axis=1)
    ranks_by_relation = np.where(shuffled_labels, shuffled_labels.cumsum(axis=0), len(labels))
    round_robin_order = np.argsort(ranks_by_relation.min(axis=1)[is_positive], kind="stable")
    positives = permutation[is_positive][round_robin_order][: sample_size // 2]
    negatives = permutation[~is_positive][: sample_size - len(positives)]
    return np.sort(np.append(positives, negatives))


if __name__ == "__main__":
    from factmill.cli import run_job

    run_job("select_passages")
