"""In-process extraction: a page's facts are those of a pinned run on a corpus of that one page."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import pyarrow as pa

from factmill.conf.paths import resolve_path
from factmill.conf.settings import Settings
from factmill.context.head_filter import load_head_filter
from factmill.context.stage_context import StageContext
from factmill.core.errors import FactmillError
from factmill.core.values import get_new_entity_name
from factmill.evaluation.confidences import Calibration
from factmill.evaluation.extractor_calibration import CalibrationFitter
from factmill.evaluation.fact_selection import EXPORT_SCHEMA, Row, add_tail_is_new
from factmill.evaluation.reviews import FACT_KEY_COLUMNS
from factmill.inference.local_evidence import AnswerRescorer, DiejobExtractor, DocdsExtractor
from factmill.inference.local_udfs import apply_udf
from factmill.readers.files import File
from factmill.readers.pages import Page
from factmill.storage.store import Store
from factmill.transforms.udf_factories import create_fact_merger
from factmill.udfs import ingest
from factmill.udfs.facts import fact_merging

logger = logging.getLogger(__name__)

PageInputs = Sequence[str | Mapping[str, Any]]


class Extractor:
    """The trained model of a `work_dir`, with its KB, reviews and head filter."""

    def __init__(self, settings: Settings, store: Store) -> None:
        # With `model` set, the tokenizer is the reader's copy, which needs no network access.
        model_directory = settings.model or settings.work_dir
        context = StageContext(settings.model_copy(update={"model": model_directory}), store)
        self._merger = create_fact_merger(context)
        entities = store.read_table("entities")
        self._names = dict(
            zip(entities["id"].to_pylist(), entities["name"].to_pylist(), strict=True)
        )
        self._triples = set(zip(*store.read_table("triples").to_pydict().values(), strict=True))
        heads = load_head_filter(context)
        self._heads = None if heads is None else set(heads.to_pylist())
        self._diejob = DiejobExtractor(context) if settings.uses_extractor("diejob") else None
        self._rescorer = AnswerRescorer(context) if settings.is_joined else None
        reads_documents = settings.uses_extractor("docds") and not settings.is_joined
        self._docds = DocdsExtractor(context, entities, self._triples) if reads_documents else None

        self._fitter, self._default_calibration = None, Calibration()
        is_calibrated = self._merger.is_calibrated(self._merger.ranked_by)
        if _has_current_validation_scores(context):
            ranked_by, reviews = self._merger.ranked_by, self._merger.reviews
            held_out = store.read_table("held_out")
            self._fitter = CalibrationFitter(held_out, reviews, ranked_by, settings.kb.complete)
            self._default_calibration = self._fitter.fit_extractor(ranked_by, {}, is_calibrated)
        elif not is_calibrated:
            logger.warning(
                "The model in %s is not calibrated yet: confidences are raw scores, and the "
                "threshold is %.3f. `factmill run` calibrates it.",
                model_directory,
                self._merger.thresholds[self._merger.ranked_by],
            )

    def extract_facts(self, page_inputs: PageInputs, min_confidence: float | None) -> pa.Table:
        """Return the facts of each page in descending order of confidence, as export rows."""
        evidence = self._find_evidence(_parse_pages(page_inputs))
        facts_by_page = defaultdict(list)
        for fact in self._merge_evidence(evidence):
            facts_by_page[fact["evidence"][0]["page"]].append(fact)
        rows = [
            row
            for facts in facts_by_page.values()
            for row in self._select_export_rows(facts, min_confidence)
        ]
        rows.sort(
            key=lambda row: (-row["confidence"], not row["right"], -row["score"], _get_triple(row))
        )
        return add_tail_is_new(
            pa.Table.from_pylist(rows, EXPORT_SCHEMA).drop_columns("tail_is_new")
        )

    def _find_evidence(self, pages: list[Row]) -> list[Row]:
        evidence = []
        if self._diejob:
            titled_pages = [page | {"title": page["head_title"]} for page in pages]
            titled_pages = [page for page in titled_pages if page["title"]]
            if len(titled_pages) < len(pages) and not self._docds:
                raise FactmillError('this model needs titles: pass {"title": ..., "text": ...}')
            answers = self._diejob.find_evidence(titled_pages)
            evidence += answers
            if self._rescorer:
                evidence += self._rescorer.find_evidence(answers)
        if self._docds:
            evidence += self._docds.find_evidence(pages, self._heads)
        return evidence

    def _merge_evidence(self, evidence: list[Row]) -> list[Row]:
        """Return one row of `fact_merging.SCHEMA` for each page and fact."""
        page_indices: dict[str, int] = {}
        for row in evidence:
            start, end = (row[name] - row["sentence_start"] for name in ("tail_start", "tail_end"))
            row["group"] = page_indices.setdefault(row["page"], len(page_indices))
            row["tail_text"] = row["sentence"][start:end]
            row["in_kb_by_name"] = row["in_kb"]
            row["in_kb_by_id"] = _get_triple(row) in self._triples
        sorted_rows = sorted(evidence, key=lambda row: row["group"])
        return apply_udf(self._merger, sorted_rows, fact_merging.INPUT_SCHEMA)

    def _select_export_rows(self, facts: list[Row], min_confidence: float | None) -> list[Row]:
        """Calibrate one page's facts, and return those that reach the threshold."""
        ranked_by, calibration = self._merger.ranked_by, self._default_calibration
        reviewed_scores = {
            _get_triple(fact): (fact["score"], fact["right"])
            for fact in facts
            if fact["right"] is not None
        }
        if self._fitter and reviewed_scores:
            is_calibrated = self._merger.is_calibrated(ranked_by)
            calibration = self._fitter.fit_extractor(ranked_by, reviewed_scores, is_calibrated)
        if min_confidence is None:
            min_confidence = self._merger.get_threshold(ranked_by, calibration)
        rows = []
        for fact in facts:
            head, tail, best_record = fact["head"], fact["tail"], fact["evidence"][0]
            confidence = 1.0 if fact["right"] else calibration(fact["score"])
            is_excluded = self._heads is not None and head not in self._heads
            if fact["right"] is False or is_excluded or confidence < min_confidence:
                continue
            derived_columns = {
                "confidence": confidence,
                "head_name": self._names.get(head) or get_new_entity_name(head) or head,
                "tail_name": self._names.get(tail)
                or get_new_entity_name(tail)
                or best_record["tail_text"],
                "head_in_kb": head in self._names,
                "tail_is_text": tail not in self._names,
            }
            rows.append(best_record | fact | derived_columns)
        return rows


def _get_triple(row: Row) -> tuple[str, ...]:
    return tuple(row[name] for name in FACT_KEY_COLUMNS)


def _has_current_validation_scores(context: StageContext) -> bool:
    """Return whether `held_out` exists, and holds the scores of the current model tables."""
    store, settings = context.store, context.settings
    model_tables = ["reader"] if settings.uses_extractor("docds") else []
    if settings.uses_extractor("diejob") and settings.diejob.method != "dictionary":
        model_tables.append("classifiers")
    held_out = store.find_manifest("held_out")
    return held_out is not None and all(
        held_out.cache_key.get(f"table {table}") == store.get_manifest(table).digest
        for table in model_tables
    )


def _parse_pages(page_inputs: PageInputs) -> list[Row]:
    """Return rows of `pages`, each with `head_title`: DIEJOB's title, or "" if it has none."""
    pages, head_titles = [], []
    for index, page_input in enumerate(page_inputs):
        try:
            fields = {"text": page_input} if isinstance(page_input, str) else {**page_input}
            page = msgspec.convert(fields, Page)
        except (msgspec.ValidationError, TypeError) as error:
            raise FactmillError(f"page {index}: {error}") from None
        # As in a run, an explicit id replaces a blank title. An index would be a meaningless head.
        explicit_id = "" if page.id is None else str(page.id)
        head_titles.append((page.title or "").strip(" ") or explicit_id)
        page.id = explicit_id or str(index)
        pages.append(page)
    first_indices: dict[object, int] = {}
    for index, page in enumerate(pages):
        if (first_index := first_indices.setdefault(page.id, index)) != index:
            raise FactmillError(f"pages {first_index} and {index} have the same id, `{page.id}`")
    source = ingest.CorpusFile(File(resolve_path("")), score_only=False, structured=False)
    batches = ingest.batch_pages(enumerate(pages), source)
    rows = [row for batch in batches for row in batch.to_pylist()]
    return [row | {"head_title": title} for row, title in zip(rows, head_titles, strict=True)]
