"""Build DIEJOB's training data from `lists`, for its jobs and for `factmill tune`."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from factmill.conf.diejob_settings import Diejob
from factmill.context.stage_context import StageContext
from factmill.core.errors import FactmillError
from factmill.core.metadata import ListsMetadata
from factmill.evaluation.gold import read_gold
from factmill.evaluation.reviews import load_reviews
from factmill.spark import dataframe_io
from factmill.spark.session import add_graphframes
from factmill.transforms.diejob import graph, mention_sets
from factmill.transforms.diejob.multi_rank_walk import WalkResult, run_multi_rank_walk

# For each value of `diejob.examples_from`, the groups of `structured` values that get a top N.
_CORPUS_GROUPS = {"both": [[True, False]], "target": [[False]], "each": [[True], [False]]}


def get_mask_relations(context: StageContext) -> list[str]:
    """Return the relations of the `lists` table, in the order of their bits in a relation mask."""
    return context.store.get_metadata(ListsMetadata).relations


@contextmanager
def _run_walk(context: StageContext, edges: DataFrame, seeds: DataFrame) -> Iterator[WalkResult]:
    """Run MultiRankWalk with the configured settings and a temporary checkpoint directory."""
    settings = context.settings.diejob
    add_graphframes(context.settings)
    with (
        context.store.open_scratch_directory() as directory,
        run_multi_rank_walk(edges, seeds, settings.restart, settings.tolerance, directory) as walk,
    ):
        yield walk


@contextmanager
def build_mention_sets(context: StageContext, include_concepts: bool) -> Iterator[DataFrame]:
    """Yield the rows of Rs and Rt, and those of Cs and Ct if `include_concepts` is true."""
    lists, relations = dataframe_io.read_table(context.store, "lists"), get_mask_relations(context)
    concept_growth = context.settings.diejob.concept_growth
    relation_mentions = mention_sets.select_relation_mentions(lists, relations)
    items = mention_sets.explode_list_items(lists)
    edges, seeds = mention_sets.build_coordination_graph(items, relations)
    if not include_concepts:
        yield relation_mentions
    elif not concept_growth or seeds.isEmpty():
        concept_mentions = mention_sets.select_concept_mentions(items, None, relations)
        yield relation_mentions.unionByName(concept_mentions)
    else:
        with dataframe_io.cache_dataframe(seeds), _run_walk(context, edges, seeds) as walk:
            new_instances = mention_sets.select_new_instances(
                walk.scores, items, seeds, relations, concept_growth
            )
            concept_mentions = mention_sets.select_concept_mentions(items, new_instances, relations)
            yield relation_mentions.unionByName(concept_mentions)


@contextmanager
def compute_ranks(
    context: StageContext, edges: DataFrame, mentions: DataFrame
) -> Iterator[tuple[DataFrame, WalkResult]]:
    """Yield the rows of `ranks` for the graph `edges`, and the walk that produced them."""
    bipartite_edges = edges.withColumnsRenamed({"list": "left", "feature": "right"})
    with _run_walk(context, bipartite_edges, graph.select_seeds(mentions)) as walk:
        yield walk.scores.withColumnsRenamed({"id": "list", "label": "relation"}), walk


@contextmanager
def compute_ranks_for_graphs(
    context: StageContext, graphs: Sequence[DataFrame], mentions: DataFrame
) -> Iterator[list[DataFrame]]:
    """Yield the rows of `ranks` for each of `graphs`.

    One walk covers their disjoint union, because much of an iteration's cost is fixed overhead.
    """

    def hash_node_id(column_name: str, graph_index: int) -> Column:
        return F.xxhash64(column_name, F.lit(graph_index))

    edge_frames, seed_frames = [], []
    seeds = graph.select_seeds(mentions)
    for index, edges in enumerate(graphs):
        left, right = hash_node_id("list", index), hash_node_id("feature", index)
        edge_frames.append(edges.select(left, right, "weight"))
        seed_frames.append(seeds.select(hash_node_id("id", index), "label", F.lit(index)))
    all_edges = functools.reduce(DataFrame.union, edge_frames).toDF("left", "right", "weight")
    all_seeds = functools.reduce(DataFrame.union, seed_frames).toDF("id", "label", "graph")
    with (
        dataframe_io.materialize_dataframe(context.store, all_edges) as materialized_edges,
        _run_walk(context, materialized_edges, all_seeds) as walk,
    ):
        lists = mentions.select("list").distinct()
        scores = walk.scores.withColumnRenamed("label", "relation")
        yield [
            lists.withColumn("id", hash_node_id("list", index))
            .join(scores, "id", "inner")
            .drop("id")
            for index in range(len(graphs))
        ]


@dataclass
class ExamplePool:
    """Candidate training examples on the driver. `top_n` bounds their number on any corpus."""

    positives: pa.Table
    negative_ids: pa.Array
    lists: pa.Table
    relations: list[str]

    def select_examples(
        self, settings: Diejob, excluded_heads: Sequence[str] = ()
    ) -> tuple[pa.RecordBatch, np.ndarray]:
        """Return the lists to train on, and their labels with shape [lists, relations]."""
        ranked_positives = self.positives.sort_by([("score", "descending"), ("list", "ascending")])
        uses_propagation = settings.method == "propagation"
        corpus_groups = _CORPUS_GROUPS[settings.examples_from if uses_propagation else "both"]
        limit = settings.top_n if uses_propagation else None
        labels = np.zeros((self.lists.num_rows, len(self.relations)), dtype=bool)
        for relation_index, relation in enumerate(self.relations):
            has_relation = pc.field("relation") == relation
            for structured_values in corpus_groups:
                is_in_corpus = pc.field("structured").isin(structured_values)
                top_ids = ranked_positives.filter(has_relation & is_in_corpus)["list"][:limit]
                labels[self._mark_lists(top_ids.combine_chunks()), relation_index] = True

        is_negative = self._mark_lists(self.negative_ids[: _get_negative_count(settings)])
        is_excluded = pc.is_in(self.lists["head"], pa.array(excluded_heads, pa.string())).to_numpy()
        is_selected = (labels.any(axis=1) | is_negative) & ~is_excluded
        batches = self.lists.filter(is_selected).combine_chunks().to_batches()
        examples = batches[0] if batches else pa.RecordBatch.from_pylist([], self.lists.schema)
        return examples, labels[is_selected]

    def _mark_lists(self, list_ids: pa.Array) -> np.ndarray:
        """Return a mask of the rows of `lists` whose id is in `list_ids`."""
        return pc.is_in(self.lists["id"], list_ids).to_numpy()


def _get_negative_count(settings: Diejob) -> int:
    return max(1, round(settings.negatives * settings.top_n))


def collect_example_pool(
    context: StageContext, positives: DataFrame, settings: Diejob
) -> ExamplePool:
    """Sample negatives, and collect their lists and those of `positives` to the driver."""
    lists = dataframe_io.read_table(context.store, "lists")
    spark = lists.sparkSession
    negative_reviews = load_reviews(context).filter(~pc.field("right"))
    rejected_facts = spark.createDataFrame(negative_reviews) if len(negative_reviews) else None
    negatives = graph.sample_general_negatives(
        lists, rejected_facts, _get_negative_count(settings), settings, context.settings.seed
    )
    positive_table, negative_ids = positives.toArrow(), negatives.toArrow()["id"].combine_chunks()
    list_ids = pa.concat_arrays([positive_table["list"].combine_chunks(), negative_ids])
    id_frame = spark.createDataFrame(pa.table({"id": list_ids}))
    example_lists = lists.join(F.broadcast(id_frame), "id", "left_semi").toArrow().sort_by("id")
    return ExamplePool(positive_table, negative_ids, example_lists, get_mask_relations(context))


def load_training_pool(context: StageContext) -> ExamplePool:
    """Return the example pool that `diejob.method` selects from the stored tables."""
    settings, mentions = (
        context.settings.diejob,
        dataframe_io.read_table(context.store, "mention_sets"),
    )
    if settings.method == "propagation":
        ranks = dataframe_io.read_table(context.store, "ranks")
        positives = graph.select_distilled_examples(mentions, ranks, settings)
    else:
        positives = graph.select_baseline_examples(mentions, settings, context.settings.seed)
    return collect_example_pool(context, positives, settings)


def check_gold_leakage(context: StageContext, setting_name: str) -> None:
    """Raise FactmillError if the gold files in `setting_name` overlap the training labels."""
    gold = read_gold(context.list_inputs(setting_name))
    labelled_lists = dataframe_io.read_table(context.store, "lists").where(F.col("label_mask") != 0)
    if gold.answers:
        leaked_lists = labelled_lists.where(F.col("page").isin(gold.pages))
        leaked_page = leaked_lists.agg(F.min("page")).collect()[0][0]
        if leaked_page is not None:
            raise FactmillError(
                f"{setting_name}: gold pages, such as {leaked_page}, also produce training labels. "
                "Move them to `score_only`."
            )
    if gold.facts:
        items = labelled_lists.select("head", F.inline(F.arrays_zip("tails", "label_masks")))
        bits = {relation: 1 << index for index, relation in enumerate(get_mask_relations(context))}
        rows = [(head, tail, bits.get(relation, 0)) for head, relation, tail in gold.facts]
        gold_facts = items.sparkSession.createDataFrame(rows, "head string, tails string, bit long")
        gold_items = items.join(gold_facts, ["head", "tails"], "inner")
        if leaked_item := gold_items.where("label_masks & bit != 0").first():
            raise FactmillError(
                f"{setting_name}: gold facts, such as one with head {leaked_item['head']}, are "
                "also training labels. Remove them from the KB, or move their pages to "
                "`score_only`."
            )
