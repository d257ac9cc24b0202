"""Tests of MultiRankWalk on GraphFrames, with NetworkX as the reference implementation."""

import random

import networkx as nx
import pytest

from factmill.conf.loading import load_settings
from factmill.conf.paths import resolve_path
from factmill.context.stage_context import StageContext
from factmill.spark.session import add_graphframes, set_default_conf
from factmill.storage.store import Store
from factmill.transforms.diejob import multi_rank_walk
from factmill.transforms.diejob.training_data import compute_ranks_for_graphs


def generate_random_graph(random_seed):
    """Return a bipartite graph, whose left nodes have negative ids, and its seeds by label.

    The graph has two random components, one long path, and several isolated left nodes.
    """
    generator, graph = random.Random(random_seed), nx.Graph()
    graph.add_nodes_from(range(-60, 0))
    for left_nodes, right_nodes in ((range(-30, 0), range(20)), (range(-45, -30), range(20, 28))):
        for _ in range(3 * len(left_nodes)):
            left, right = generator.choice(left_nodes), generator.choice(right_nodes)
            graph.add_edge(left, right, weight=generator.uniform(0.05, 9))
    for left in range(-55, -46):
        graph.add_weighted_edges_from([(left, 100 + left, 1.0), (left + 1, 100 + left, 2.0)])
    seeds_by_label = {
        "multiple": [-60, -55, *generator.sample(range(-45, 0), 5)],
        "single": [generator.randrange(-30, 0)],
        "it's isolated": [-59, -58],
    }
    return graph, seeds_by_label


def get_edge_rows(graph):
    """Return (left, right, weight) for each edge of `graph`."""
    return [(*sorted(endpoints), weight) for *endpoints, weight in graph.edges.data("weight")]


def compute_l1_error(scores, graph, label, seed_nodes):
    """Return the L1 distance on left nodes between `scores` and NetworkX's PageRank."""
    expected = nx.pagerank(graph, 0.9, dict.fromkeys(seed_nodes, 1), max_iter=1000, tol=1e-15)
    return sum(abs(scores.get((node, label), 0) - expected[node]) for node in graph if node < 0)


@pytest.mark.parametrize("is_adaptive", [True, False])
@pytest.mark.parametrize("partition_count", [1, 4])
def test_walk_scores_match_networkx(
    spark, spark_settings, monkeypatch, project, partition_count, is_adaptive
):
    spark_settings(
        {"spark.sql.shuffle.partitions": partition_count, "spark.sql.adaptive.enabled": is_adaptive}
    )
    if (partition_count, is_adaptive) == (1, True):
        # This selects the plan for graphs that are too large to broadcast.
        monkeypatch.setattr(multi_rank_walk, "MAX_BROADCAST_BYTES", 0)
    add_graphframes(load_settings())
    graph, seeds_by_label = generate_random_graph(partition_count + is_adaptive)
    edges = spark.createDataFrame(get_edge_rows(graph), "left long, right int, weight double")
    seed_rows = [(node, label) for label, nodes in seeds_by_label.items() for node in nodes]
    seeds = spark.createDataFrame(seed_rows, "id long, label string")
    tolerance = 1e-7 if (partition_count, is_adaptive) == (1, False) else 1e-4

    with multi_rank_walk.run_multi_rank_walk(
        edges.repartition(partition_count), seeds, 0.1, tolerance, resolve_path(project.directory)
    ) as result:
        scores = {(row["id"], row["label"]): row["score"] for row in result.scores.collect()}
    assert len(list(project.directory.iterdir())) <= 1  # Only the last checkpoint is retained.
    assert result.error_bound <= tolerance
    assert result.pass_count < 50
    for label, seed_nodes in seeds_by_label.items():
        assert compute_l1_error(scores, graph, label, seed_nodes) <= result.error_bound + 1e-11


def test_walk_over_multiple_graphs_gives_independent_scores(spark, project):
    """The graphs have the same node ids and seeds, and one seed is isolated in only one graph."""
    first_graph, seeds_by_label = generate_random_graph(5)
    second_graph, _ = generate_random_graph(6)
    second_graph.add_edge(-60, 0, weight=1.0)
    graphs = first_graph, second_graph
    rows = [(node, label, "Rs") for label, nodes in seeds_by_label.items() for node in nodes]
    rows += [(node, "single", "Rt") for node in range(-60, 0)]
    mentions = spark.createDataFrame(rows, "list long, relation string, set string")
    edge_frames = [
        spark.createDataFrame(get_edge_rows(graph), "list long, feature int, weight double")
        for graph in graphs
    ]
    context = StageContext(load_settings(None, ["diejob.tolerance=1e-4"]), Store(project.directory))

    with compute_ranks_for_graphs(context, edge_frames, mentions) as rank_frames:
        scores_by_graph = [
            {(row["list"], row["relation"]): row["score"] for row in ranks.collect()}
            for ranks in rank_frames
        ]
    assert not list((project.directory / "scratch").iterdir())
    for graph, scores in zip(graphs, scores_by_graph, strict=True):
        for label, seed_nodes in seeds_by_label.items():
            assert compute_l1_error(scores, graph, label, seed_nodes) <= 1e-4


def test_nested_spark_default_overrides_outer_default_but_not_user_setting(spark, spark_settings):
    key = "spark.sql.files.minPartitionNum"
    with set_default_conf(key, "8"):
        with set_default_conf(key, "2"):
            assert spark.conf.get(key) == "2"
        assert spark.conf.get(key) == "8"
    assert spark.conf.get(key, None) is None
    spark_settings({key: 5})
    with set_default_conf(key, "8"), set_default_conf(key, "2"):
        assert spark.conf.get(key) == "5"
