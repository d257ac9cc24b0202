"""Construction of the UDFs that both the Spark jobs and `Model.extract` run."""

import json
from collections import defaultdict

import pyarrow as pa
import pyarrow.compute as pc

from factmill.conf.settings import NO_NER
from factmill.context.reader_mode import has_verifier, uses_page_reader
from factmill.context.stage_context import StageContext
from factmill.core.errors import FactmillError
from factmill.core.metadata import (
    ClassifiersMetadata,
    ReaderMetadata,
    RelationTypes,
    TriplesMetadata,
)
from factmill.core.name_normalization import normalize_singular_name
from factmill.evaluation.confidences import JOINED, JOINED_THRESHOLD
from factmill.evaluation.reviews import apply_reviews_to_kb, load_reviews
from factmill.models.svm.classifiers import Classifiers
from factmill.resources.downloads import fetch_encoder_file
from factmill.resources.tokenizer import (
    check_max_tokens,
    read_tokenizer_definition,
)
from factmill.udfs.diejob.kb_index import KbIndex
from factmill.udfs.diejob.lists import ListFinder
from factmill.udfs.diejob.mention_classification import MentionClassifier
from factmill.udfs.docds.questions import QuestionBuilder
from factmill.udfs.docds.sentences import SentenceFinder
from factmill.udfs.docds.triple_index import TripleIndex
from factmill.udfs.docds.windows import WindowPacker
from factmill.udfs.facts.fact_merging import FactMerger
from factmill.udfs.linking.annotator import create_annotator


def load_tokenizer_definition(context: StageContext) -> str:
    """Return the tokenizer JSON of the pinned reader, or else of `reader.encoder`."""
    settings = context.settings
    if settings.model:
        reader_directory = context.store.get_version_directory("reader")
        config = (reader_directory / "config.json").read_bytes()
        definition = (reader_directory / "tokenizer.json").read_text(encoding="utf-8")
    else:
        config = fetch_encoder_file(settings.reader.encoder, "config.json").read_bytes()
        definition = read_tokenizer_definition(settings.reader.encoder)
    check_max_tokens(json.loads(config), settings.documents.max_tokens)
    return definition


def create_sentence_finder(
    context: StageContext,
    entities: pa.Table,
    has_unlinked_pages: bool = True,
    pairs_cross_sentences: bool = False,
) -> SentenceFinder:
    settings, definition = context.settings, load_tokenizer_definition(context)
    annotator = create_annotator(
        entities,
        settings.language,
        definition,
        settings.new_tails,
        settings.ner if has_unlinked_pages else NO_NER,
    )
    return SentenceFinder(
        annotator, definition, settings.documents.max_tokens, pairs_cross_sentences
    )


def select_model_relations(context: StageContext, model_relations: list[str]) -> list[str]:
    """Return the configured relations, which must be in `model_relations`, or else all of them."""
    if unknown_relations := set(context.settings.relations).difference(model_relations):
        raise FactmillError(
            f"relations: the reader in {context.settings.model} was not trained on "
            f"{min(unknown_relations)}; its relations are {', '.join(model_relations)}"
        )
    return sorted(context.settings.relations) or model_relations


def _load_triple_index(context: StageContext, relations: list[str]) -> TripleIndex:
    is_selected = pc.field("relation").isin(pa.array(relations, pa.string()))
    return TripleIndex(
        context.store.read_table("entities", ["id", "types"]),
        context.store.read_table("triples").filter(is_selected),
    )


def create_window_packer(context: StageContext, relations: list[str]) -> WindowPacker:
    max_tokens = context.settings.documents.max_tokens
    return WindowPacker(max_tokens, relations, _load_triple_index(context, relations))


def create_question_builder(
    context: StageContext, relations: list[str], new_head_types: RelationTypes
) -> QuestionBuilder:
    head_types = context.store.get_metadata(TriplesMetadata).head_types
    return QuestionBuilder(
        _load_triple_index(context, relations),
        {relation: head_types.get(relation, []) for relation in relations},
        context.settings.kb.complete,
        context.settings.kb.infer_types,
        new_head_types if context.settings.kb.infer_types else {},
    )


def create_mention_classifier(context: StageContext) -> MentionClassifier:
    store, relations, classifiers = context.store, sorted(context.settings.relations), None
    if context.settings.diejob.method != "dictionary":
        trained_relations = list(store.get_metadata(ClassifiersMetadata).positive_counts)
        if trained_relations != relations:
            raise FactmillError(
                f"relations: expected {', '.join(trained_relations)}, on which the classifiers "
                f"were trained; found {', '.join(relations)}"
            )
        classifiers = Classifiers.load_weights(store.get_part_paths("classifiers")[0])
    return MentionClassifier(relations, classifiers, context.settings.get_min_score("diejob"))


def create_list_finder(context: StageContext) -> ListFinder:
    store, relations = context.store, dict(sorted(context.settings.relations.items()))
    reviews = load_reviews(context).filter(pc.field("relation").isin(list(relations)))
    kb = apply_reviews_to_kb(
        store.read_table("entities", ["id", "name", "aliases", "types"]),
        store.read_table("triples"),
        reviews,
    )
    concepts = {name: relation.concepts for name, relation in relations.items()}
    section_masks: dict[str, int] = defaultdict(int)
    for relation_index, relation in enumerate(relations.values()):
        for heading in relation.sections:
            section_masks[normalize_singular_name(heading)] |= 1 << relation_index
    return ListFinder(KbIndex(*kb, store.read_table("concepts"), concepts), dict(section_masks))


def create_fact_merger(context: StageContext) -> FactMerger:
    settings, thresholds = context.settings, {}
    if settings.uses_extractor("diejob"):
        thresholds["diejob"] = settings.diejob.threshold
    if settings.uses_extractor("docds"):
        thresholds["docds"] = context.store.get_metadata(ReaderMetadata).threshold
    if len(thresholds) > 1:
        thresholds[JOINED] = JOINED_THRESHOLD
    rescores_answers = JOINED in thresholds and settings.is_joined
    return FactMerger(
        thresholds,
        rescores_answers,
        load_reviews(context),
        uses_page_reader(context),
        has_verifier(context),
    )
