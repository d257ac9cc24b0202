"""MultiRankWalk on GraphFrames: a weighted personalized PageRank per class, in a single run.

The graph is bipartite, and every seed is a left node. Eliminating the right nodes gives

    (I - (1 - restart)² P) x = restart · seeds

where P is the two-hop transition matrix from left nodes to left nodes. Divided by the degrees, the
system is symmetric and positive definite, so the conjugate gradient method solves it. That takes
far fewer passes over the edges than power iteration, and each pass sends messages in one direction
only. The residual bounds the error: ‖error‖₁ ≤ ‖residual‖₁ / (1 - (1 - restart)²).

The solver state has one column per class for each vector of the method, in the standard notation:
x is the solution, r the residual, p the search direction, and q the system matrix times p.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
from graphframes import GraphFrame
from numpy.typing import NDArray
from pyspark.sql import DataFrame, Observation, Window
from pyspark.sql import functions as F
from upath import UPath

from factmill.spark import dataframe_io
from factmill.spark.session import get_partition_count, set_default_conf
from factmill.storage.versions import delete_version

# Node states below this total size are broadcast to the executors, so edges are not shuffled.
MAX_BROADCAST_BYTES = 100 << 20
_EDGES_PER_PARTITION = 1_000_000
_SHUFFLE_PARTITIONS_KEY = "spark.sql.shuffle.partitions"
_INNER_PRODUCTS = {a + b: f"{a}# * {b}# / degree" for a, b in ("rr", "rq", "qq", "pq")}
_ESTIMATE_MARGIN = 1.5

ClassVector = NDArray[np.float64]


@dataclass
class WalkResult:
    scores: DataFrame
    """The `id`, `label` and `score` of each left node that is reachable from a class's seeds."""
    pass_count: int
    error_bound: float
    """An upper bound on the L1 error of each class's scores."""


@contextmanager
def run_multi_rank_walk(
    edges: DataFrame,
    seeds: DataFrame,
    restart_probability: float,
    tolerance: float,
    checkpoint_directory: UPath,
) -> Iterator[WalkResult]:
    """Yield the personalized PageRank scores of the left nodes, for each label in `seeds`.

    `edges` has the columns `left`, `right` and a positive `weight`; `seeds` has `id` and `label`.
    Node ids are integers, and the left and right ids are disjoint. As in NetworkX, a walk restarts
    at a node with no edges. Several disjoint graphs can be solved in one call, with independent
    scores, if an additional column of `seeds` identifies the graph.
    """
    labels = sorted(row["label"] for row in seeds.select("label").distinct().collect())
    damping = (1 - restart_probability) ** 2
    with ExitStack() as cache_stack:
        graph = _BipartiteGraph(edges, len(labels), cache_stack)
        config_stack = cache_stack.enter_context(ExitStack())
        if graph.can_broadcast:
            # On a small graph, adaptive re-planning takes longer than the stage that it follows.
            config_stack.enter_context(set_default_conf("spark.sql.adaptive.enabled", "false"))
            configured_partitions = int(str(edges.sparkSession.conf.get(_SHUFFLE_PARTITIONS_KEY)))
            partition_count = min(graph.partition_count, configured_partitions)
            config_stack.enter_context(
                set_default_conf(_SHUFFLE_PARTITIONS_KEY, str(partition_count))
            )
        per_class = _ClassExpressions(len(labels), checkpoint_directory)
        state = _build_initial_state(graph.left_nodes, seeds, labels, restart_probability)
        l1_norms = per_class.compute_sums(state, "abs(r#)")
        max_l1_norm = tolerance * (1 - damping) / damping
        pass_count = 0
        # The result is x + r, which equals one further step of power iteration at no cost.
        while l1_norms.max() > max_l1_norm:
            directions = per_class.select_columns(state, "degree", v="p#")
            with graph.propagate_two_hops(directions) as propagated_values:
                state = state.join(propagated_values, "id", "left")
                q = f"p# - {damping}d * coalesce(v#, 0)"
                state = per_class.select_columns(state, "degree", x="x#", r="r#", p="p#", q=q)
                state, sums = per_class.checkpoint_state(state, l1="abs(r#)", **_INNER_PRODUCTS)
            alpha = _divide_or_zero(sums["rr"], sums["pq"])
            state = per_class.select_columns(
                state, "degree", coefficients=alpha, x="x# + ? * p#", r="r# - ? * q#", p="p#"
            )
            # The new residual's squared norm follows from those sums, which saves a Spark job.
            squared_norms = sums["rr"] - 2 * alpha * sums["rq"] + alpha**2 * sums["qq"]
            beta = _divide_or_zero(np.maximum(squared_norms, 0), sums["rr"])
            # Its L1 norm is only estimated until it may be small enough.
            l1_norms = sums["l1"] * np.sqrt(beta)
            if l1_norms.max() <= _ESTIMATE_MARGIN * max_l1_norm:
                l1_norms = per_class.compute_sums(state, "abs(r#)")
            state = per_class.select_columns(
                state, "degree", coefficients=beta, x="x#", r="r#", p="r# + ? * p#"
            )
            pass_count += 2
        config_stack.close()
        label_scores = (
            F.struct(F.lit(label).alias("label"), F.expr(f"x{index} + r{index}").alias("score"))
            for index, label in enumerate(labels)
        )
        scores = state.select("id", F.inline(F.array(*label_scores))).where(F.col("score") > 0)
        yield WalkResult(scores, pass_count, float(l1_norms.max() * damping / (1 - damping)))


def _divide_or_zero(numerator: ClassVector, denominator: ClassVector) -> ClassVector:
    """Divide elementwise. A class that has converged exactly has denominator 0, and gets 0."""
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator > 0)


def _build_initial_state(
    left_nodes: DataFrame, seeds: DataFrame, labels: list[str], restart_probability: float
) -> DataFrame:
    """Return the solver state in which x is zero, and r and p equal the restart vector."""
    by_class = Window.partitionBy(*(name for name in seeds.columns if name != "id"))
    # A walk at an isolated seed always restarts, which only rescales the scores.
    connected_count = F.count("degree").over(by_class)
    isolated_count = F.count_if(F.isnull("degree")).over(by_class)
    seed_weight = restart_probability / (connected_count + restart_probability * isolated_count)
    seed_nodes = seeds.distinct().join(left_nodes, "id", "left").withColumn("weight", seed_weight)
    weights_by_label = F.map_from_entries(F.collect_list(F.struct("label", "weight")))
    seed_weights = seed_nodes.groupBy("id").agg(weights_by_label.alias("weights"))
    columns = []
    for index, label in enumerate(labels):
        weight = F.coalesce(F.try_element_at("weights", F.lit(label)), F.lit(0.0))
        columns += [
            F.lit(0.0).alias(f"x{index}"),
            weight.alias(f"r{index}"),
            weight.alias(f"p{index}"),
        ]
    nodes = left_nodes.join(seed_weights, "id", "full")
    return nodes.select("id", F.coalesce("degree", F.lit(1.0)).alias("degree"), *columns)


class _ClassExpressions:
    """Expands SQL templates for each class: `#` is the class index, and `?` its coefficient."""

    def __init__(self, class_count: int, checkpoint_directory: UPath) -> None:
        self._class_indices = range(class_count)
        self._checkpoint_directory = checkpoint_directory
        self._checkpoint_count = 0

    def select_columns(
        self,
        state: DataFrame,
        *retained_columns: str,
        coefficients: ClassVector | None = None,
        **templates: str,
    ) -> DataFrame:
        """Select `id`, `retained_columns`, and one column for each template and class."""
        expressions = []
        for name, template in templates.items():
            for index in self._class_indices:
                expression = f"{template} as {name}#".replace("#", str(index))
                if coefficients is not None:
                    expression = expression.replace("?", f"({float(coefficients[index])!r}d)")
                expressions.append(expression)
        return state.selectExpr("id", *retained_columns, *expressions)

    def _format_sums(self, template: str) -> str:
        sums = (f"sum({template})".replace("#", str(index)) for index in self._class_indices)
        return f"array({', '.join(sums)})"

    def compute_sums(self, state: DataFrame, template: str) -> ClassVector:
        """Return the sum of `template` over all nodes, for each class."""
        [[sums]] = state.selectExpr(self._format_sums(template)).collect()
        return np.array(sums)

    def checkpoint_state(
        self, state: DataFrame, **templates: str
    ) -> tuple[DataFrame, dict[str, ClassVector]]:
        """Truncate the lineage of `state`, and sum each template for each class in the same pass.

        The checkpoint is written as Parquet, so that it survives the loss of an executor.
        """
        previous_directory = self._checkpoint_directory / str(self._checkpoint_count)
        self._checkpoint_count += 1
        directory = self._checkpoint_directory / str(self._checkpoint_count)
        observation = Observation()
        sums = (F.expr(self._format_sums(text)).alias(name) for name, text in templates.items())
        dataframe_io.write_parquet(state.observe(observation, *sums), directory)
        delete_version(previous_directory)
        results = {name: np.array(values) for name, values in observation.get.items()}
        return dataframe_io.read_parquet([directory], state.schema), results


class _BipartiteGraph:
    """Propagates one value per class along the weighted edges of a bipartite graph."""

    def __init__(self, edges: DataFrame, class_count: int, cache_stack: ExitStack) -> None:
        self._value_columns = [f"v{index}" for index in range(class_count)]
        edges = edges.selectExpr("bigint(left) as src", "bigint(right) as dst", "weight")
        edges = cache_stack.enter_context(dataframe_io.cache_dataframe(edges))
        endpoints = edges.selectExpr("stack(2, src, true, dst, false) as (id, is_left)", "weight")
        nodes = endpoints.groupBy("id", "is_left").agg(
            F.sum("weight").alias("degree"), F.count("*").alias("edge_count")
        )
        nodes = cache_stack.enter_context(dataframe_io.cache_dataframe(nodes))
        totals = nodes.selectExpr("count(*)", "ifnull(sum(edge_count), 0)")
        [(node_count, endpoint_count)] = totals.collect()
        self.can_broadcast = node_count * 8 * (class_count + 3) < MAX_BROADCAST_BYTES
        # Each iteration has many stages, and scheduling overhead dominates a task with few edges.
        self.partition_count = get_partition_count(endpoint_count // 2, _EDGES_PER_PARTITION)
        self._edges = edges.coalesce(self.partition_count)
        self.left_nodes, self._right_nodes = (
            nodes.where(condition).select("id", "degree").coalesce(self.partition_count)
            for condition in ("is_left", "not is_left")
        )

    @contextmanager
    def propagate_two_hops(self, left_values: DataFrame) -> Iterator[DataFrame]:
        """Yield the left nodes' values after two hops. `left_values` needs a `degree` column."""
        first_hop = self._propagate_one_hop(left_values, self._right_nodes, sender="src")
        right_values = first_hop.select("id", "received.*")
        second_hop = self._propagate_one_hop(right_values, self.left_nodes, sender="dst")
        try:
            yield second_hop.select("id", "received.*").drop("degree")
        finally:
            first_hop.unpersist()
            second_hop.unpersist()

    def _propagate_one_hop(self, values: DataFrame, receivers: DataFrame, sender: str) -> DataFrame:
        """Send `values` from the `sender` endpoint of each edge, and sum them at the other one."""

        def format_fields(template: str) -> str:
            return ", ".join(f"{template.format(name)} as {name}" for name in self._value_columns)

        nodes = values.unionByName(receivers.select("id"), allowMissingColumns=True)
        graph = GraphFrame(F.broadcast(nodes) if self.can_broadcast else nodes, self._edges)
        message_fields = format_fields(f"{sender}.{{}} / {sender}.degree * edge.weight")
        message = F.expr(f"struct({message_fields}, edge.weight)")
        sum_fields = format_fields("sum(MSG.{})")
        aggregate = F.expr(f"struct({sum_fields}, sum(MSG.weight) as degree)").alias("received")
        direction = "sendToDst" if sender == "src" else "sendToSrc"
        return graph.aggregateMessages([aggregate], **{direction: [message]})
