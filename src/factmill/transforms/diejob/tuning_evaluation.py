"""Classify only the gold pages, on the driver, so that many classifiers can be compared quickly."""

from collections import Counter

from pyspark.sql import functions as F

from factmill.context.stage_context import StageContext
from factmill.core.errors import FactmillError
from factmill.evaluation.gold import Gold
from factmill.evaluation.gold_matching import Answer
from factmill.models.svm.classifiers import Classifiers
from factmill.spark import dataframe_io
from factmill.transforms.diejob.training_data import get_mask_relations
from factmill.udfs.diejob.mention_classification import MentionClassifier


class GoldEvaluator:
    """Holds the lists and texts of the gold pages in memory, and applies classifiers to them."""

    def __init__(self, context: StageContext, gold: Gold) -> None:
        lists = (
            dataframe_io.read_table(context.store, "lists")
            .where(F.col("page").isin(gold.pages))
            .toArrow()
        )
        if lists.num_rows == 0:
            raise FactmillError(
                "no value in the gold `doc` column matches a page id in the corpus; add the gold "
                "pages to `score_only`"
            )
        pages = dataframe_io.read_table(context.store, "pages").where(F.col("id").isin(gold.pages))
        self.gold = gold
        self._page_texts = {row["id"]: row["text"] for row in pages.select("id", "text").collect()}
        self._lists = lists.combine_chunks().to_batches()[0]
        self._relations = get_mask_relations(context)
        self._min_confidence = context.settings.get_min_score("diejob")

    def predict_answers(self, classifiers: Classifiers | None) -> list[Answer]:
        """Return (page, relation, tail text, confidence) for each prediction on the gold pages."""
        classifier = MentionClassifier(self._relations, classifiers, self._min_confidence)
        return [
            (
                row["page"],
                row["relation"],
                self._page_texts[row["page"]][row["tail_start"] : row["tail_end"]],
                row["confidence"],
            )
            for row in classifier.classify_items(self._lists, Counter()).to_pylist()
        ]
