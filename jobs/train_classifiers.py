"""Read the top-ranked `lists`, and write `classifiers`: linear SVMs trained on the driver."""

from factmill.context.stage_context import StageContext
from factmill.core.metadata import ClassifiersMetadata, ExamplesMetadata
from factmill.models.svm import svm_training
from factmill.spark.session import get_spark
from factmill.transforms.diejob import training_data
from factmill.transforms.diejob.diagnostics import build_training_error
from factmill.transforms.docds.examples import sample_validation_heads

import numpy as np
import pyarrow as pa


def train_classifiers(context: StageContext) -> None:
    settings = context.settings.diejob
    training_data.check_gold_leakage(context, "gold")
    pool = training_data.load_training_pool(context)
    held_out_heads = _select_held_out_heads(context, *pool.select_examples(settings))
    lists, labels = pool.select_examples(settings, excluded_heads=held_out_heads)
    classifiers = svm_training.fit_classifiers(lists, labels, settings)

    positive_counts = dict(zip(pool.relations, labels.sum(axis=0).tolist(), strict=True))
    warnings = [
        f"{relation} is not extracted: it has {count:,} positive and {len(labels) - count:,} "
        f"negative examples, and training requires at least {svm_training.FOLD_COUNT} of each"
        for (relation, count), bias in zip(positive_counts.items(), classifiers.bias, strict=True)
        if not np.isfinite(bias)
    ]
    if len(warnings) == len(positive_counts):
        raise build_training_error(warnings)
    with context.publish_version("classifiers") as pending_version:
        classifiers.save_weights(pending_version.directory / "classifiers.safetensors")
        pending_version.metadata = ClassifiersMetadata(
            positive_counts=positive_counts, held_out_heads=held_out_heads, warnings=warnings
        )


def _select_held_out_heads(
    context: StageContext, lists: pa.RecordBatch, labels: np.ndarray
) -> list[str]:
    """Return the heads to hold out for calibration, reusing the reader's if it has examples."""
    if context.settings.uses_extractor("docds") and not context.settings.is_joined:
        return context.store.get_metadata(ExamplesMetadata).held_out_heads
    if not len(lists):
        return []
    heads = get_spark().createDataFrame(
        pa.table({"head": lists["head"], "answered": labels.any(axis=1)})
    )
    settings = context.settings
    return sorted(sample_validation_heads(heads, settings.reader.validation_share, settings.seed))


if __name__ == "__main__":
    from factmill.cli import run_job

    run_job("train_classifiers")
