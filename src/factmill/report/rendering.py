"""Rendering of the report as one self-contained HTML file."""

import base64
import hashlib
from importlib.resources import files

import jinja2
import msgspec
import numpy as np

from factmill.conf.paths import format_url
from factmill.core.metadata import FactsMetadata, ReaderMetadata
from factmill.evaluation.fact_selection import Row
from factmill.evaluation.precision_recall import PrecisionRecallCurve
from factmill.evaluation.reviews import FACT_KEY_COLUMNS, load_reviews
from factmill.pipeline.runner import Pipeline
from factmill.report import fact_sampling, plots, review_queues
from factmill.report.curves import compute_held_out_curves, load_gold_curves, load_validation_facts
from factmill.report.threshold_table import build_threshold_table
from factmill.storage import versions
from factmill.storage.manifest import compute_fingerprint
from factmill.storage.store import Store

# The scripts share one scope, and each uses only those before it.
_SCRIPT_NAMES = [
    *("labels", "elements", "precision", "label_controls", "fact_rows"),
    *("fact_list", "keyboard", "view_state", "report"),
]


def render_report(pipeline: Pipeline, limit: int) -> str:
    """Return the HTML of a report that lists at most `limit` facts."""
    store, settings = pipeline.store, pipeline.settings
    facts_manifest = store.get_manifest("facts")
    ranked_by = facts_manifest.decode_metadata(FactsMetadata).ranked_by
    thresholds = facts_manifest.decode_metadata(FactsMetadata).thresholds
    threshold = thresholds[ranked_by]
    stage_states = {stage.name: state for stage, state, _ in pipeline.get_stage_states()}
    has_gold = stage_states.get("evaluate_facts") in ("fresh", "waiting")
    curves = load_gold_curves(store) if has_gold else compute_held_out_curves(store)
    curves = {extractor: curve for extractor, curve in curves.items() if len(curve.thresholds)}
    reviews = load_reviews(pipeline.context)
    eligible_facts = fact_sampling.load_eligible_facts(store, threshold, reviews)
    queues = review_queues.build_queues(eligible_facts, threshold, limit, facts_manifest.digest)
    queued_indices = np.concatenate(list(queues.values()))
    listed_indices = fact_sampling.select_listed_facts(eligible_facts, limit, queued_indices)
    validation_facts = load_validation_facts(store, ranked_by)
    script_data = {
        "project": _describe_project(store),
        "threshold": threshold,
        "facts": fact_sampling.load_listed_facts(store, eligible_facts.row_indices[listed_indices]),
        "queues": {
            name: np.searchsorted(listed_indices, queue).tolist() for name, queue in queues.items()
        },
        "relations": eligible_facts.relation_names,
        "thresholdTable": build_threshold_table(eligible_facts, validation_facts, threshold),
        "reviewLabels": [
            [*map(label.get, FACT_KEY_COLUMNS), label["right"], label["score"]]
            for label in reviews.to_pylist()
        ],
    }
    reader = store.get_metadata(ReaderMetadata) if settings.uses_extractor("docds") else None
    script = "\n".join(_read_asset(f"{name}.js") for name in _SCRIPT_NAMES)
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.filters["format_count"] = "{:,}".format
    return environment.from_string(_read_asset("report.html")).render(
        project_name=settings.work_dir.name,
        run_time=versions.parse_version_time(facts_manifest.version),
        stale_stages=[name for name, state in stage_states.items() if state == "stale"],
        warnings=facts_manifest.warnings,
        threshold=threshold,
        stored_count=facts_manifest.rows,
        eligible_count=len(eligible_facts.relation_indices),
        listed_count=len(listed_indices),
        relations=_summarize_relations(store, eligible_facts, threshold, has_gold),
        has_gold=has_gold,
        is_kb_complete=settings.kb.complete,
        curve=_summarize_curve(curves[ranked_by], threshold) if ranked_by in curves else None,
        precision_recall_svg=curves and plots.plot_precision_recall(curves, thresholds),
        calibration_svg=curves and plots.plot_calibration(curves),
        training_svg=reader and reader.epochs and plots.plot_training(reader.epochs),
        validation_head_count=len(reader.held_out_heads) if reader else 0,
        tables=_list_tables(pipeline),
        # With every `<` escaped, no text can close the <script> element that holds the JSON.
        script_data=msgspec.json.encode(script_data).decode().replace("<", "\\u003c"),
        style=_read_asset("report.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _read_asset(file_name: str) -> str:
    return (files(__package__) / file_name).read_text("utf-8")


def _describe_project(store: Store) -> Row:
    """Return the identifiers by which `labels.js` finds this project's labels in the browser.

    The id survives a rebuild of `work_dir`, and the run versions survive a move of it.
    """
    history = store.list_history("facts")
    known_runs = {run for manifest in history for run in (manifest.version, manifest.replaces)}
    return {
        "id": compute_fingerprint(format_url(store.work_dir)),
        "name": store.work_dir.name,
        "run": history[-1].version,
        "knownRuns": sorted(known_runs - {""}),
    }


def _summarize_curve(curve: PrecisionRecallCurve, threshold: float) -> Row:
    """Return the metrics at `threshold`, the means of the calibration plot, and sample sizes."""
    bin_counts, confidences, precisions = curve.compute_reliability_bins()
    binned_count = int(bin_counts.sum())
    return {
        **curve.compute_metrics(threshold),
        "predicted_count": int(
            curve.predicted_counts[curve.thresholds >= threshold].max(initial=0)
        ),
        "gold_count": int(curve.gold_count),
        "binned_count": binned_count,
        "mean_confidence": bin_counts @ confidences / max(binned_count, 1),
        "fraction_correct": bin_counts @ precisions / max(binned_count, 1),
    }


def _summarize_relations(
    store: Store, facts: fact_sampling.EligibleFacts, threshold: float, has_gold: bool
) -> list[Row]:
    """Return each relation's fact counts and gold metrics, by descending count of new facts."""
    is_above_threshold = facts.confidences >= threshold
    new_counts, known_counts, confidence_sums = (
        np.bincount(facts.relation_indices, weights * is_above_threshold, len(facts.relation_names))
        for weights in (~facts.in_kb, facts.in_kb, facts.confidences * ~facts.in_kb)
    )
    gold_rows = store.open_dataset("curves", "relations").to_table().to_pylist() if has_gold else []
    gold_by_relation = {row["relation"]: row for row in gold_rows}
    statistics: dict[str, Row] = {
        relation: {"new_count": 0, "known_count": 0, "mean_confidence": None}
        for relation in gold_by_relation
    }
    for index, relation in enumerate(facts.relation_names):
        new_count = int(new_counts[index])
        statistics[relation] = {
            "new_count": new_count,
            "known_count": int(known_counts[index]),
            "mean_confidence": confidence_sums[index] / new_count if new_count else None,
        }
    rows = [
        row | {"name": relation, "gold_metrics": gold_by_relation.get(relation)}
        for relation, row in statistics.items()
    ]
    return sorted(rows, key=lambda row: (-row["new_count"], row["name"]))


def _list_tables(pipeline: Pipeline) -> list[Row]:
    """Return each stage's last table and its other non-empty tables, with their manifests."""
    rows = []
    for stage in pipeline.stages.values():
        for table in stage.writes:
            manifest, is_last = pipeline.store.find_manifest(table), table == stage.writes[-1]
            if manifest and (manifest.rows or is_last):
                rows.append(
                    {"stage": stage.name, "name": table, "manifest": manifest, "is_last": is_last}
                )
    return rows
