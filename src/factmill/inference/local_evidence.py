"""Each extractor's evidence rows for in-memory pages.

The UDFs are the executors'. Dictionary lookups replace the Spark joins between them.
"""

import functools
from collections import Counter, defaultdict

import pyarrow as pa

from factmill.context.reader_mode import uses_page_reader
from factmill.context.stage_context import StageContext
from factmill.core import schemas
from factmill.core.metadata import ReaderMetadata
from factmill.core.score_mentions import locate_arguments
from factmill.evaluation.confidences import discount_confidence
from factmill.evaluation.fact_selection import Row
from factmill.inference.local_documents import build_documents, build_windows
from factmill.inference.local_udfs import apply_udf, merge_schemas
from factmill.inference.redirect_aliases import add_redirect_aliases
from factmill.inference.spark_hash import hash_value
from factmill.resources.downloads import fetch_spacy_pipeline
from factmill.transforms import udf_factories
from factmill.udfs import ingest
from factmill.udfs.diejob import line_segmentation, passages
from factmill.udfs.diejob.parsing import Parser
from factmill.udfs.docds import packing, sentences
from factmill.udfs.docds.windows import WindowPacker

_SENTENCE_TYPE = pa.struct(sentences.SCHEMA)
_PARSED_LINE_SCHEMA = merge_schemas(
    schemas.LINES, schemas.PARSES, title=pa.string(), structured=pa.bool_(), score_only=pa.bool_()
)


class DocumentScorer:
    """The trained reader, on this process's device."""

    def __init__(self, context: StageContext) -> None:
        from factmill.models.hardware import start_accelerator
        from factmill.models.reader.scoring import load_scoring_reader, score_tables

        settings, directory = context.settings, context.store.get_version_directory("reader")
        self.accelerator = accelerator = start_accelerator(settings)
        reader = load_scoring_reader(directory, accelerator, settings.reader)
        self.relations = list(reader.vocabulary.tail_types)
        self._score_tables = functools.partial(
            score_tables,
            reader,
            accelerator,
            min_score=settings.get_min_score("docds", uses_page_reader(context)),
        )

    def score_documents(self, documents: list[Row]) -> list[Row]:
        """Return the rows of `scores` for `documents`."""
        versioned = [document | {"version": index} for index, document in enumerate(documents)]
        batches = self._score_tables([pa.Table.from_pylist(versioned, schemas.DOCUMENTS)])
        return [row for batch in batches for row in batch.scores.to_pylist()]


class DocdsExtractor:
    """Builds DocDS documents from pages, and scores them."""

    def __init__(
        self, context: StageContext, entities: pa.Table, triples: set[tuple[str, ...]]
    ) -> None:
        from factmill.models.verifier.loading import load_verifier

        self._scorer, self._settings = DocumentScorer(context), context.settings.documents
        linker_entities = add_redirect_aliases(entities, context.store)
        reads_pages = uses_page_reader(context)
        self._verifier, self._triples = load_verifier(context, self._scorer.accelerator), triples
        self._finder = udf_factories.create_sentence_finder(
            context, linker_entities, pairs_cross_sentences=reads_pages
        )
        relations = udf_factories.select_model_relations(context, self._scorer.relations)
        self._packer: WindowPacker | packing.DocumentPacker
        if reads_pages:
            self._packer = udf_factories.create_window_packer(context, relations)
        else:
            new_head_types = context.store.get_metadata(ReaderMetadata).new_head_types
            questions = udf_factories.create_question_builder(context, relations, new_head_types)
            self._packer = packing.DocumentPacker(self._settings.max_tokens, questions)

    def find_evidence(self, pages: list[Row], heads: set[str] | None) -> list[Row]:
        """Return the evidence rows of `pages`. If `heads` is given, others may be omitted."""
        sentence_rows = apply_udf(self._finder, pages, ingest.PAGES)
        sentences = {hash_value(row, _SENTENCE_TYPE): row for row in sentence_rows}
        if isinstance(self._packer, WindowPacker):
            scores = self._scorer.score_documents(build_windows(sentences, self._packer))
            if self._verifier:
                table = pa.Table.from_pylist(scores, schemas.SCORES)
                scores = self._verifier.verify_scores(table, sentences, self._triples).to_pylist()
        else:
            scores = self._score_head_documents(sentences, self._packer, heads)
        return [_build_evidence_row(score, sentences) for score in scores]

    def _score_head_documents(
        self, sentences: dict[int, Row], packer: packing.DocumentPacker, heads: set[str] | None
    ) -> list[Row]:
        documents = build_documents(sentences, packer, self._settings)
        documents = [row for row in documents if heads is None or row["head"] in heads]
        document_counts = Counter(
            (sentences[document["sentences"][0]["id"]]["page"], document["head"])
            for document in documents
        )
        scores = self._scorer.score_documents(documents)
        for score in scores if self._settings.unit == "head" else ():
            document_count = document_counts[sentences[score["sentence"]]["page"], score["head"]]
            for name in ("confidence", "page_confidence"):
                score[name] = discount_confidence(score[name], document_count)
        return scores


def _build_evidence_row(score: Row, sentences: dict[int, Row]) -> Row:
    """Return `score` with the sentences and the offsets of its head and its tail."""
    head, tail = locate_arguments(score, sentences)
    sentence, is_same_sentence = tail.sentence, head.sentence is tail.sentence
    return score | {
        "extractor": "docds",
        "in_kb": False,
        "in_dictionary": False,
        "page": sentence["page"],
        "score_only": sentence["score_only"],
        "sentence": sentence["text"],
        "sentence_start": sentence["start"],
        "tail_start": tail.start,
        "tail_end": tail.end,
        "head_text": head.text,
        "head_start": head.start,
        "head_end": head.end,
        "head_sentence": None if is_same_sentence else head.sentence["text"],
        "head_sentence_start": None if is_same_sentence else head.sentence["start"],
    }


class DiejobExtractor:
    """Finds the list items of pages, and classifies them."""

    def __init__(self, context: StageContext) -> None:
        self._parser = Parser.from_directory(fetch_spacy_pipeline(context.settings.diejob.parser))
        self._list_finder = udf_factories.create_list_finder(context)
        self._classifier = udf_factories.create_mention_classifier(context)

    def find_evidence(self, pages: list[Row]) -> list[Row]:
        """Return the evidence rows of `pages`, with the columns of their lines and `unit`."""
        pages_by_id = {page["id"]: page for page in pages}
        lines = [
            pages_by_id[line["page"]] | line
            for line in apply_udf(line_segmentation.split_lines, pages, ingest.PAGES)
        ]
        texts = [{"key": index, "text": line["text"]} for index, line in enumerate(lines)]
        parses = apply_udf(self._parser, texts)
        parsed_lines = [line | parse for line, parse in zip(lines, parses, strict=True)]
        lists = apply_udf(self._list_finder, parsed_lines, _PARSED_LINE_SCHEMA)
        answers = apply_udf(self._classifier, lists, schemas.LISTS)

        # Lowercase sorts last, so the maximum prefers a lowercase form.
        canonical_forms: dict[tuple[str, str], str] = defaultdict(str)
        for answer in answers:
            text, group = pages_by_id[answer["page"]]["text"], (answer["page"], answer["key"])
            surface_form = text[answer["tail_start"] : answer["tail_end"]]
            canonical_forms[group] = max(canonical_forms[group], surface_form)

        lines_by_start = {(line["page"], line["start"]): line for line in lines}
        unit_ids: dict[tuple[str, int], int] = {}
        evidence = []
        for answer in answers:
            page_id = answer["page"]
            line, text = lines_by_start[page_id, answer["line_start"]], pages_by_id[page_id]["text"]
            is_bullet = line["kind"] == schemas.BULLET
            unit_start = line["block"] if is_bullet else answer["sentence_start"]
            derived_columns = {
                "extractor": "diejob",
                "tail": answer["tail"] or canonical_forms[page_id, answer["key"]],
                "page_confidence": answer["confidence"],
                "sentence": text[answer["sentence_start"] : answer["sentence_end"]],
                "unit": unit_ids.setdefault((page_id, unit_start), len(unit_ids)),
            }
            evidence.append(line | answer | derived_columns)
        return evidence


class AnswerRescorer:
    """Scores DIEJOB's answers with the reader."""

    def __init__(self, context: StageContext) -> None:
        self._scorer = DocumentScorer(context)
        self._passage_builder = passages.PassageBuilder(
            udf_factories.load_tokenizer_definition(context),
            context.settings.documents.max_tokens,
            sorted(context.settings.relations),
        )

    def find_evidence(self, answers: list[Row]) -> list[Row]:
        """Return the reader's evidence rows for `answers`, which are DIEJOB's evidence rows."""
        ordered = sorted(answers, key=lambda row: [row[name] for name in passages.SORT_COLUMNS])
        unlabelled: list[Row] = [answer | {"answers": []} for answer in ordered]
        items = [{name: row[name] for name in passages.INPUT_COLUMNS} for row in unlabelled]
        scores_by_item = defaultdict(list)
        for score in self._scorer.score_documents(apply_udf(self._passage_builder, items)):
            scores_by_item[score["sentence"], score["tail"]].append(score)
        evidence = []
        for answer in answers:
            for score in scores_by_item[answer["unit"], answer["key"]]:
                is_same_relation = score["relation"] == answer["relation"]
                updates = {
                    "extractor": "docds",
                    "relation": score["relation"],
                    "confidence": score["confidence"],
                    "page_confidence": score["confidence"],
                    "in_kb": answer["in_kb"] and is_same_relation,
                    "in_dictionary": answer["in_dictionary"] and is_same_relation,
                }
                evidence.append(answer | updates)
        return evidence
