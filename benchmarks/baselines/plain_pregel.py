"""MultiRankWalk as plain power iteration on GraphFrames' Pregel, with all classes at once."""

import numpy as np
import pyarrow as pa
from graphframes import GraphFrame
from graphframes.lib import Pregel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy import sparse


def run_power_iteration(
    edges: DataFrame, seeds: DataFrame, labels: list[str], restart: float, steps: int
) -> DataFrame:
    forward_edges = edges.selectExpr("list as src", "bigint(feature) as dst", "weight")
    symmetric_edges = forward_edges.unionByName(
        forward_edges.selectExpr("dst as src", "src as dst", "weight")
    )
    degrees = symmetric_edges.groupBy(F.col("src").alias("id")).agg(F.sum("weight").alias("degree"))
    seed_counts = dict(seeds.groupBy("label").count().collect())
    restart_vectors = seeds.groupBy("id").agg(
        *((F.count_if(F.col("label") == name) / seed_counts[name]).alias(name) for name in labels)
    )
    pregel = GraphFrame(
        degrees.join(restart_vectors, "id", "left").fillna(0.0), symmetric_edges
    ).pregel
    scores = [f"x{c}" for c in range(len(labels))]
    for score, label in zip(scores, labels, strict=True):
        incoming_score = F.coalesce(Pregel.msg()[score], F.lit(0.0))
        pregel.withVertexColumn(
            score, F.col(label), restart * F.col(label) + (1 - restart) * incoming_score
        )
    transition_probability = Pregel.edge("weight") / Pregel.src("degree")
    pregel.sendMsgToDst(
        F.struct(*((Pregel.src(x) * transition_probability).alias(x) for x in scores))
    )
    pregel.aggMsgs(F.struct(*(F.sum(Pregel.msg()[x]).alias(x) for x in scores)))
    pregel.required_edge_columns("weight").setMaxIter(steps)
    result = pregel.run().select("id", *(F.col(f"x{c}").alias(n) for c, n in enumerate(labels)))
    return result.where("id < 0").unpivot("id", labels, "relation", "score")


class ScipyReference:
    """Power iteration in SciPy, as an independent reference."""

    def __init__(self, edges: pa.Table, seeds: pa.Table, restart: float) -> None:
        lists, features = edges["list"].to_numpy(), edges["feature"].to_numpy()
        self.ids, endpoints = np.unique(np.concatenate([lists, features]), return_inverse=True)
        shape = (len(self.ids),) * 2
        weights = sparse.csr_array((edges["weight"].to_numpy(), np.split(endpoints, 2)), shape)
        weights = weights + weights.T
        self.labels = sorted(seeds["label"].unique().to_pylist())
        start = self._build_dense_matrix(seeds["id"], seeds["label"], 1.0)
        self.iterates = [start / start.sum(axis=0)]
        for _ in range(250):
            propagated = weights @ (self.iterates[-1] / weights.sum(axis=1)[:, None])
            self.iterates.append(restart * self.iterates[0] + (1 - restart) * propagated)

    def _build_dense_matrix(self, ids: pa.Array, labels: pa.Array, values: object) -> np.ndarray:
        dense = np.zeros((len(self.ids), len(self.labels)))
        dense[np.searchsorted(self.ids, ids), np.searchsorted(self.labels, labels.to_pylist())] = (
            values
        )
        return dense

    def compute_error(self, scores: np.ndarray | pa.Table) -> float:
        """Return the L1 error of the list scores, maximized over classes."""
        if isinstance(scores, pa.Table):
            scores = self._build_dense_matrix(
                scores[0], scores["relation"], scores["score"].to_numpy()
            )
        return np.abs(scores - self.iterates[-1])[self.ids < 0].sum(axis=0).max()
