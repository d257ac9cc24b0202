"""Merge the extractors' scores into `facts`, ranked by score and with calibrated confidences."""

import dataclasses
import functools

from factmill.context.head_filter import load_head_filter
from factmill.context.reader_mode import has_verifier
from factmill.context.stage_context import StageContext
from factmill.core import schemas
from factmill.core.metadata import ClassifiersMetadata, FactsMetadata, ReaderMetadata
from factmill.evaluation import calibration_fitting
from factmill.evaluation.confidences import JOINED, Calibration
from factmill.evaluation.extractor_calibration import CalibrationFitter
from factmill.evaluation.reviews import FACT_KEY_COLUMNS
from factmill.spark import dataframe_io
from factmill.spark.session import get_spark
from factmill.transforms.facts import evidence, merging
from factmill.transforms.udf_factories import create_fact_merger
from factmill.udfs.facts.fact_merging import FactMerger

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F


def merge_facts(context: StageContext) -> None:
    merger = create_fact_merger(context)
    thresholds, ranked_by, reviews = merger.thresholds, merger.ranked_by, merger.reviews
    entities = dataframe_io.read_table(context.store, "entities")
    triples = dataframe_io.read_table(context.store, "triples")
    merged = merging.merge_evidence(
        _load_evidence(context, merger.reads_pages), merger, entities, triples
    )
    # A global sort reads its input twice, the first time to sample the range boundaries.
    with dataframe_io.cache_dataframe(merged):
        if not context.settings.model:
            _write_validation_scores(context, merged)
        reviewed_facts = merged.where("right is not null").select(
            *FACT_KEY_COLUMNS, "right", "score"
        )
        calibrations = _fit_calibrations(context, merger, reviewed_facts)
        calibrated = merging.calibrate_facts(merged, calibrations)
        if (heads := load_head_filter(context)) is not None:
            head_filter = get_spark().createDataFrame(pa.table({"head": heads}))
            calibrated = calibrated.join(head_filter, "head", "left_semi")
        ranked = calibrated.orderBy(F.desc("accepted"), F.desc("score"), *FACT_KEY_COLUMNS)
        with dataframe_io.publish_table(context, "facts", ranked) as written:
            rejected_count = reviewed_facts.where("not right").count() if len(reviews) else 0
            warnings = _get_unmatched_review_warnings(merged, reviews)
            if not merger.is_calibrated(ranked_by):
                warnings += _get_calibration_warnings(context, ranked_by, reviews)
            written.pending.dropped = {"facts rejected in reviews": rejected_count}
            written.pending.metadata = FactsMetadata(
                ranked_by=ranked_by,
                thresholds={
                    extractor: merger.get_threshold(extractor, calibration)
                    for extractor, calibration in calibrations.items()
                },
                raw_thresholds=thresholds,
                warnings=warnings,
                calibrations={
                    extractor: dataclasses.asdict(calibration)
                    for extractor, calibration in calibrations.items()
                },
            )


def _load_evidence(context: StageContext, reads_pages: bool) -> DataFrame:
    """Return the evidence rows of all enabled extractors."""
    settings = context.settings
    read_table = functools.partial(dataframe_io.read_table, context.store)
    evidence_frames = []
    if settings.uses_extractor("diejob"):
        answers = evidence.locate_answers(read_table("answers"), read_table("lines"))
        evidence_frames.append(evidence.build_answer_evidence(answers))
    if settings.uses_extractor("docds"):
        scores = read_table("verified_scores" if has_verifier(context) else "scores")
        if settings.is_joined:
            reader_evidence = evidence.build_passage_evidence(scores, answers)
        else:
            if reads_pages:
                scores = evidence.discount_page_scores(scores, read_table("sentences"))
            elif settings.documents.unit == "head":
                scores = evidence.discount_scores(scores, read_table("documents"))
            reader_evidence = evidence.build_document_evidence(scores, read_table("sentences"))
        evidence_frames.append(reader_evidence)
    return functools.reduce(DataFrame.unionByName, evidence_frames)


def _write_validation_scores(context: StageContext, merged: DataFrame) -> None:
    """Write the `held_out` table: each extractor's scores on its validation heads.

    The validation heads of the `joined` extractor are those that no extractor was trained on.
    """
    store, settings = context.store, context.settings
    heads_by_extractor = {}
    if settings.uses_extractor("docds"):
        heads_by_extractor["docds"] = store.get_metadata(ReaderMetadata).held_out_heads
    if settings.uses_extractor("diejob") and settings.diejob.method != "dictionary":
        heads_by_extractor["diejob"] = store.get_metadata(ClassifiersMetadata).held_out_heads
    head_sets = [set(heads) for heads in heads_by_extractor.values()]
    heads_by_extractor[JOINED] = sorted(set.intersection(*head_sets)) if head_sets else []
    all_heads = sorted(set().union(*head_sets))
    incomplete_triples = None if settings.kb.complete else dataframe_io.read_table(store, "triples")
    score_frame = merging.select_validation_scores(merged, all_heads, incomplete_triples)
    scores = score_frame.toArrow().select(schemas.HELD_OUT.names)
    is_validation_row = pc.scalar(False)
    for extractor, heads in heads_by_extractor.items():
        is_validation_head = pc.field("head").isin(pa.array(heads, pa.string()))
        is_validation_row |= (pc.field("extractor") == extractor) & is_validation_head
    with context.publish_version("held_out") as pending_version:
        pending_version.write_part(scores.filter(is_validation_row).cast(schemas.HELD_OUT))


def _fit_calibrations(
    context: StageContext, merger: FactMerger, reviewed_facts: DataFrame
) -> dict[str, Calibration]:
    """Fit one calibration per extractor."""
    held_out, is_kb_complete = context.store.read_table("held_out"), context.settings.kb.complete
    fitter = CalibrationFitter(held_out, merger.reviews, merger.ranked_by, is_kb_complete)
    reviewed_rows = reviewed_facts.collect() if len(merger.reviews) else []
    reviewed_scores = {row[:3]: (row["score"], row["right"]) for row in reviewed_rows}
    return {
        name: fitter.fit_extractor(name, reviewed_scores, merger.is_calibrated(name))
        for name in merger.thresholds
    }


def _get_calibration_warnings(
    context: StageContext, extractor: str, reviews: pa.Table
) -> list[str]:
    """Return a warning if the KB could not be used to calibrate `extractor`."""
    rows = context.store.read_table("held_out").filter(pc.field("extractor") == extractor)
    coverage = calibration_fitting.estimate_kb_coverage(rows["score"], rows["in_kb"])
    if len(rows) and (
        context.settings.kb.complete or coverage >= calibration_fitting.MIN_KB_COVERAGE
    ):
        return []
    if len(rows):
        reason = (
            f"KB coverage on validation heads is {coverage:.2f}, below the minimum of "
            f"{calibration_fitting.MIN_KB_COVERAGE:.2f}"
        )
    else:
        reason = "no validation head has a fact that the KB can label"
    if calibration_fitting.has_enough_reviews(reviews["right"]):
        consequence = f"Confidences are calibrated on the {len(reviews):,} review labels only."
    else:
        consequence = (
            "Confidences are raw scores, and are likely too high for new facts. To calibrate "
            "them, label about 100 facts in `factmill report`."
        )
    return [f"Calibration against the KB skipped: {reason}. {consequence}"]


def _get_unmatched_review_warnings(merged: DataFrame, reviews: pa.Table) -> list[str]:
    """Return warnings for reviewed heads and relations that match no fact.

    This happens, for example, when a review contains an entity's name instead of its id.
    """
    if not len(reviews):
        return []
    warnings = []
    for column in ("head", "relation"):
        values = get_spark().createDataFrame(reviews.select([column])).distinct()
        unmatched = sorted(row[0] for row in values.join(merged, column, "left_anti").collect())
        if unmatched:
            warnings.append(
                f"reviews: no fact has the {column} `{unmatched[0]}` (unmatched {column} values: "
                f"{len(unmatched):,}). Reviews must use ids as they appear in an export."
            )
    return warnings


if __name__ == "__main__":
    from factmill.cli import run_job

    run_job("merge_facts")
