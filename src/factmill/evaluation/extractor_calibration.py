"""Calibration of each extractor on the `held_out` table and the review labels."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from factmill.evaluation.calibration_fitting import fit_calibration
from factmill.evaluation.confidences import Calibration
from factmill.evaluation.reviews import FACT_KEY_COLUMNS

LabelledScores = Mapping[tuple[str, ...], tuple[float, bool]]
"""The raw score and the review label of each (head, relation, tail)."""


class CalibrationFitter:
    """Fits calibrations. Reviews apply only to `ranked_by`, whose scores the report displays."""

    def __init__(
        self, held_out: pa.Table, reviews: pa.Table, ranked_by: str, is_kb_complete: bool
    ) -> None:
        self._ranked_by, self._is_kb_complete = ranked_by, is_kb_complete
        reviewed_facts = reviews.select(FACT_KEY_COLUMNS)
        unreviewed = held_out.join(reviewed_facts, FACT_KEY_COLUMNS, join_type="left anti")
        self._validation_scores = unreviewed.sort_by(
            [(name, "ascending") for name in unreviewed.column_names]
        )
        self._recorded_scores = {
            tuple(review[name] for name in FACT_KEY_COLUMNS): (review["score"], review["right"])
            for review in reviews.drop_null().to_pylist()
        }

    def fit_extractor(
        self, extractor: str, reviewed_scores: LabelledScores, is_calibrated: bool = False
    ) -> Calibration:
        """Fit the calibration of `extractor`. `reviewed_scores` are of the corpus's facts.

        If `is_calibrated`, the scores already reflect the KB, so only review labels adjust them.
        """
        rows = self._validation_scores.filter(pc.field("extractor") == extractor)
        rows = rows.slice(0, 0) if is_calibrated else rows
        # The score recorded with a review takes precedence, because training on a fact biases it.
        labelled_scores = {**reviewed_scores, **self._recorded_scores}
        review_pairs = sorted(labelled_scores.values()) if extractor == self._ranked_by else []
        return fit_calibration(
            rows["score"],
            rows["in_kb"],
            [score for score, _ in review_pairs],
            [label for _, label in review_pairs],
            self._is_kb_complete,
        )
