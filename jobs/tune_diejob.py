"""Read `lists` and `tuning_gold`, and write `trials`: the F1 of each variant and `top_n`.

`factmill tune` runs this job. Concepts are expanded once, and one walk covers all seven graphs.
"""

import logging
from collections.abc import Iterator
from typing import Any, get_args

from factmill.conf.diejob_settings import Diejob, ExamplesFrom, Graph
from factmill.context.stage_context import StageContext
from factmill.core import schemas
from factmill.core.errors import FactmillError
from factmill.core.metadata import TrialsMetadata
from factmill.evaluation.gold import read_gold
from factmill.evaluation.gold_matching import compute_exact_match_curve
from factmill.models.svm import svm_training
from factmill.spark import dataframe_io
from factmill.transforms.diejob import graph, training_data
from factmill.transforms.diejob.diagnostics import build_training_error
from factmill.transforms.diejob.tuning_evaluation import GoldEvaluator

import pyarrow as pa
from pyspark.sql import DataFrame

logger = logging.getLogger(__name__)


def tune_diejob(context: StageContext) -> None:
    tuning_gold = read_gold(context.list_inputs("tuning_gold"))
    test_gold = read_gold(context.list_inputs("gold"))
    if common_pages := set(tuning_gold.pages).intersection(test_gold.pages):
        raise FactmillError(
            f"tuning_gold: some of its pages are also in `gold`, such as {min(common_pages)}"
        )
    training_data.check_gold_leakage(context, "tuning_gold")
    evaluator, lists = (
        GoldEvaluator(context, tuning_gold),
        dataframe_io.read_table(context.store, "lists"),
    )
    overrides = {"method": "propagation", "top_n": max(context.options["sizes"])}
    variants = [
        context.settings.diejob.model_copy(update=overrides | {"graph": graph_name})
        for graph_name in get_args(Graph)
    ]
    with (
        training_data.build_mention_sets(context, include_concepts=True) as lazy_mentions,
        dataframe_io.materialize_dataframe(context.store, lazy_mentions) as mentions,
    ):
        if graph.select_seeds(mentions).isEmpty():
            raise build_training_error(["no relation has a seed; `factmill run` reports why"])
        graphs = [graph.build_tfidf_edges(lists, mentions, settings) for settings in variants]
        trials: list[dict[str, Any]] = []
        with training_data.compute_ranks_for_graphs(context, graphs, mentions) as rank_frames:
            for settings, ranks in zip(variants, rank_frames, strict=True):
                positives = graph.select_distilled_examples(mentions, ranks, settings)
                trials += _run_trials(context, positives, settings, evaluator)
    trials.sort(key=lambda trial: (-trial["F1"], len(trial["graph"]), trial["top_n"]))
    with context.publish_version("trials") as pending_version:
        pending_version.write_part(pa.Table.from_pylist(trials, schemas.TRIALS))
        best_settings = {name: trials[0][name] for name in ("graph", "examples_from", "top_n")}
        pending_version.metadata = TrialsMetadata(best_settings=best_settings)


def _run_trials(
    context: StageContext, positives: DataFrame, settings: Diejob, evaluator: GoldEvaluator
) -> Iterator[dict[str, Any]]:
    """Yield the settings and metrics of each `examples_from` and `top_n` for one graph."""
    logger.info(f"  graph {settings.graph}")
    pool = training_data.collect_example_pool(context, positives, settings)
    # Without a target mention set in the graph, `examples_from` has only one useful value.
    for examples_from in get_args(ExamplesFrom) if "t" in settings.graph else ["both"]:
        for top_n in context.options["sizes"]:
            overrides = {"graph": settings.graph, "examples_from": examples_from, "top_n": top_n}
            trial_settings = settings.model_copy(update=overrides)
            lists, labels = pool.select_examples(trial_settings)
            classifiers = svm_training.fit_classifiers(lists, labels, trial_settings)
            curve = compute_exact_match_curve(
                evaluator.predict_answers(classifiers), evaluator.gold.answers
            )
            yield overrides | curve.compute_metrics(settings.threshold)
