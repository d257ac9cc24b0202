"""Distant labels from Snorkel's Spark applier, on sentences that factmill has linked.

It labels each entity pair in each sentence and builds no documents. Only labelling is timed.

spark-submit benchmarks/baselines/snorkel_labels.py SECONDS_FILE TRIPLES SENTENCES_PARQUET...
"""

import itertools
import sys
import time
from pathlib import Path

from pyspark.sql import SparkSession
from snorkel.labeling import LabelingFunction
from snorkel.labeling.apply.spark import SparkLFApplier


def main(output: str, triples: str, *sentences: str) -> None:
    spark = SparkSession.builder.getOrCreate()
    rows = spark.read.csv(triples, sep="\t", header=True).collect()
    linked = spark.read.parquet(*sentences).select("entities")
    started = time.perf_counter()
    classes = {name: i for i, name in enumerate({row.relation for row in rows})}
    class_by_pair = spark.sparkContext.broadcast(
        {(r.head, r.tail): classes[r.relation] for r in rows}
    )
    in_kb = LabelingFunction("in_kb", lambda pair: class_by_pair.value.get(pair, -1))
    pairs = linked.rdd.flatMap(lambda row: itertools.permutations(set(row.entities), 2))
    labels = SparkLFApplier([in_kb]).apply(pairs)
    Path(output).write_text(str(time.perf_counter() - started))
    print(f"{(labels >= 0).sum():,} of {len(labels):,} pairs have a label")


if __name__ == "__main__":
    main(*sys.argv[1:])
