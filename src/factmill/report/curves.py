"""Loading of the labelled predictions by which the report measures quality."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from factmill.core.metadata import FactsMetadata
from factmill.evaluation.confidences import Calibration
from factmill.evaluation.precision_recall import PrecisionRecallCurve
from factmill.storage.store import Store


def load_validation_facts(store: Store, extractor: str) -> pa.Table:
    """Return the extractor's rows of `held_out`, with a calibrated `confidence` column."""
    rows = store.read_table("held_out").filter(pc.field("extractor") == extractor)
    calibration = Calibration(**store.get_metadata(FactsMetadata).calibrations.get(extractor, {}))
    return rows.append_column("confidence", pa.array(calibration(rows["score"].to_numpy())))


def compute_held_out_curves(store: Store) -> dict[str, PrecisionRecallCurve]:
    """Return each extractor's curve against the KB. Recall counts only scored held-out triples."""
    curves = {}
    for extractor in store.get_metadata(FactsMetadata).calibrations:
        rows = load_validation_facts(store, extractor)
        in_kb = rows["in_kb"].to_numpy()
        curves[extractor] = PrecisionRecallCurve.from_scores(rows["confidence"], in_kb, in_kb.sum())
    return curves


def load_gold_curves(store: Store) -> dict[str, PrecisionRecallCurve]:
    """Return each extractor's precision-recall curve against the gold data."""
    all_points, curves = store.read_table("curves"), {}
    for extractor in all_points["extractor"].unique().to_pylist():
        points = all_points.filter(pc.field("extractor") == extractor)
        points = points.filter(pc.field("matching") == points["matching"][0])
        scores, precision, recall, predicted_counts = (
            column.to_numpy() for column in points.columns[2:]
        )
        correct_counts = np.round(precision * predicted_counts)
        gold_count = round(correct_counts[-1] / recall[-1]) if recall[-1] else 1
        curves[extractor] = PrecisionRecallCurve(
            scores, predicted_counts, correct_counts, gold_count
        )
    return curves
