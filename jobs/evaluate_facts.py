"""Evaluate `facts` against gold data and write `curves`, with summary metrics in its manifest."""

from factmill.context.stage_context import StageContext
from factmill.core import schemas
from factmill.core.metadata import CurvesMetadata, FactsMetadata
from factmill.evaluation import gold_matching
from factmill.evaluation.fact_selection import Row, iterate_fact_rows
from factmill.evaluation.gold import Gold, read_gold
from factmill.evaluation.precision_recall import PrecisionRecallCurve

import pyarrow as pa

_PRECISION_RANKS = 100, 200, 300


def evaluate_facts(context: StageContext) -> None:
    gold = read_gold(context.list_inputs("gold"))
    fact_metadata = context.store.get_metadata(FactsMetadata)
    metrics, curve_tables, relation_metrics = {}, [], []
    for extractor, threshold in fact_metadata.thresholds.items():
        id_rows, text_rows = _load_evaluated_rows(context, gold, extractor)
        curves = _compute_curves(gold, id_rows, text_rows)
        if gold.answers:
            curves["SoftTFIDF"] = gold_matching.compute_soft_match_curve(
                _get_answers(text_rows), gold.answers
            )
        for matching, curve in curves.items():
            metrics[f"{extractor} ({matching})"] = _summarize_curve(curve, threshold)
            labels = ([name] * len(curve.thresholds) for name in (extractor, matching))
            columns = [curve.thresholds, curve.precision, curve.recall, curve.predicted_counts]
            curve_tables.append(pa.table([*labels, *columns], schema=schemas.CURVES))
        if extractor != fact_metadata.ranked_by:
            continue
        for relation in gold.relations:
            relation_curves = _compute_curves(
                gold.select_relation(relation),
                [row for row in id_rows if row["relation"] == relation],
                [row for row in text_rows if row["relation"] == relation],
            )
            curve = next(iter(relation_curves.values()))
            relation_metrics.append(
                {"relation": relation, "gold": curve.gold_count} | curve.compute_metrics(threshold)
            )
    with context.publish_version("curves") as pending_version:
        pending_version.write_part(pa.concat_tables(curve_tables))
        pending_version.write_part(pa.Table.from_pylist(relation_metrics), "relations")
        pending_version.metadata = CurvesMetadata(metrics=metrics)


def _load_evaluated_rows(
    context: StageContext, gold: Gold, extractor: str
) -> tuple[list[Row], list[Row]]:
    """Return the rows to match by id against `gold.facts`, and by text against `gold.answers`."""
    store, heads = context.store, None if context.settings.score_only else gold.heads
    id_rows = iterate_fact_rows(store, 0, True, extractor, heads=heads) if gold.facts else ()
    text_rows = (
        iterate_fact_rows(store, 0, True, extractor, pages=gold.pages) if gold.answers else ()
    )
    selected_id_rows = gold_matching.select_evaluated_rows(id_rows, set(gold.heads), heads is None)
    return selected_id_rows, list(text_rows)


def _compute_curves(
    gold: Gold, id_rows: list[Row], text_rows: list[Row]
) -> dict[str, PrecisionRecallCurve]:
    """Return the curves for id matching and exact text matching, where `gold` supports them."""
    curves = {}
    if gold.facts:
        curves["ids"] = gold_matching.compute_fact_curve(id_rows, set(gold.facts))
    if gold.answers:
        curves["exact"] = gold_matching.compute_exact_match_curve(
            _get_answers(text_rows), gold.answers
        )
    return curves


def _summarize_curve(curve: PrecisionRecallCurve, threshold: float) -> dict[str, float]:
    ranks = [rank for rank in _PRECISION_RANKS if rank <= curve.gold_count]
    return {
        "AUC": curve.compute_auc(),
        **{f"P@{rank}": curve.compute_precision_at_rank(rank) for rank in ranks},
        **curve.compute_metrics(threshold),
        "ECE": curve.compute_calibration_error(),
    }


def _get_answers(rows: list[Row]) -> list[gold_matching.Answer]:
    return [(row["page"], row["relation"], row["tail_text"], row["confidence"]) for row in rows]
