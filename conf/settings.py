"""The type, default value and description of the top-level settings, and their validation."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from factmill.conf.diejob_settings import Diejob, Fraction
from factmill.conf.docds_settings import Documents, Reader, Verifier
from factmill.conf.paths import Location
from factmill.conf.sources import Names, Section, Sources, coerce_to_list

Extractor = Literal["docds", "diejob"]
# DIEJOB stores a set of relations as a bitmask in a signed 64-bit integer.
MAX_DIEJOB_RELATIONS = 63
TEMPLATE_SLOT = re.compile(r"\{(head|tail)\}", re.IGNORECASE)
NO_NER = "none"
DEFAULT_TRAINED_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_HEAD_DOCUMENT_SETTINGS = {
    "documents": {"max_sentences", "unit", "order"},
    "reader": {"questions", "features", "loss", "max_documents_per_head"},
}
# The multilingual pipeline is trained on the languages of WikiNER.
_NER_PIPELINES = {"en": "en_core_web_sm", "de": "de_core_news_sm"} | dict.fromkeys(
    ["es", "fr", "it", "nl", "pl", "pt", "ru"], "xx_ent_wiki_sm"
)


def get_default_ner(language: str) -> str:
    """Return the name of the NER pipeline for `language`, or `NO_NER`."""
    return _NER_PIPELINES.get(language.partition("-")[0], NO_NER)


def _validate_template(template: str) -> str:
    if {slot.lower() for slot in TEMPLATE_SLOT.findall(template)} != {"head", "tail"}:
        raise ValueError(f"`{template}` must contain {{head}} and {{tail}}")
    return template


class KnowledgeBase(Section):
    triples: Sources = []
    """The KB's triples: tables with `head`, `relation` and `tail` columns, or KB dumps. `kb: FILE`
    is shorthand for this setting. It is required unless every relation has a `template`.
    """
    entities: Sources = []
    """Tables with `id`, `name`, `aliases` and `types` columns, or KB dumps from which only those
    fields are read.
    """
    concepts: Sources = []
    """Tables with `concept` and `name` columns, which list known instances of the concepts that
    tails belong to.
    """
    complete: bool = False
    """Whether the KB contains every fact that `corpus` states. If so, a head without any triple
    supplies negative examples.
    """
    infer_types: bool = True
    """Whether to infer the type of an untyped entity that occurs in the KB only as a tail. As a
    head, it is then queried only for the relations that similar tails have. Likewise, a new head is
    queried only for the relations whose heads in the KB often have its NER type.
    """


class Relation(Section):
    kb_names: Names = []
    """The relation's names in the KB, such as P19, if they differ from `NAME`. The triples of
    several KB relations are merged.
    """
    template: Annotated[str, AfterValidator(_validate_template)] | None = None
    """The relation as a sentence, such as "{head} was founded by {tail}." By default the verifier
    generates one from the relation's name. It is required if the KB has no triple of the relation.
    """
    sections: Names = []
    """The section headings under which structured pages list this relation's tails. Matching is
    case-insensitive.
    """
    concepts: Names = []
    """The concepts that the tails belong to. By default, the relation's tails in the KB are the
    seeds of one concept.
    """


class Settings(Section):
    corpus: Annotated[Sources, Field(min_length=1)]
    """The files, globs or directories that contain the pages used for training and extraction."""
    kb: KnowledgeBase = KnowledgeBase()
    score_only: Sources = []
    """Additional pages from which facts are extracted. They supply no training labels."""
    structured: Sources = []
    """DIEJOB's structured corpus: pages whose headings identify the relation that each section
    describes.
    """
    gold: Sources = []
    """Files of true facts. They are used only for evaluation."""
    tuning_gold: Sources = []
    """Tables with `doc`, `relation` and `tail` columns, on which `factmill tune` evaluates
    candidate settings.
    """
    reviews: Sources = []
    """Review labels, as saved by the report: tables with `head`, `relation`, `tail` and `verdict`
    columns.
    """
    heads: Sources = []
    """Tables with a `head` column of entity ids. If set, only the facts of these heads are scored
    and stored.
    """
    relations: dict[str, Relation] = {}
    """The relations to extract, as a list of names or a mapping from each name to its settings. The
    default is every relation in the KB.
    """
    extractors: Annotated[list[Extractor], BeforeValidator(coerce_to_list)] = []
    """The extractors to run: `docds`, `diejob` or both. The default is both if `structured` is set,
    and otherwise `docds`.
    """
    join: bool = True
    """Whether the reader scores DIEJOB's candidates instead of DocDS documents when both extractors
    run.
    """
    data_dir: Location
    """The directory or URL against which relative input paths are resolved. The default is the
    directory of the config file.
    """
    work_dir: Location
    """The directory or URL where tables and models are stored. The default is
    `factmill-work/<config name>`.
    """
    model: Location | None = None
    """The `work_dir` of a completed run, which may be this config's. Its model is used without
    retraining.
    """
    language: Annotated[
        str, Field(pattern=r"^[A-Za-z]{2,3}(-[A-Za-z0-9]+)*$"), AfterValidator(str.lower)
    ] = "en"
    """The language code of the corpus. It selects the entity names read from a KB dump, the stop
    words, the NER model, and how dates and numbers are written.
    """
    new_tails: Annotated[
        list[Literal["names", "dates", "numbers"]], BeforeValidator(coerce_to_list)
    ] = [
        "names",
        "dates",
        "numbers",
    ]
    """The kinds of mention that DocDS keeps although the KB lacks them. New names are heads as
    well as tails.
    """
    ner: Annotated[str, Field(validate_default=True)] = "auto"
    """The spaCy pipeline that recognizes names: a directory, a name that is installed or on
    conda-forge, or `none`. `auto` is a small model for `language`, if `new_tails` has `names`.
    """
    max_bad_share: Fraction = 0.01
    """The maximum fraction of the records in a corpus or KB dump that can be rejected as malformed.
    Above it, the run fails.
    """
    max_missing_share: Fraction = 0.2
    """The maximum fraction of the previous run's pages or KB records that can be missing from the
    inputs. Above it, the run fails.
    """
    min_confidence: Fraction | None = None
    """The minimum score that is stored. Lower scores are only counted. The default is 0.003 for
    the page reader, 0.0002 for the other readers and 0.02 for DIEJOB.
    """
    seed: NonNegativeInt = 0
    """The random seed for the validation split, sampling and training."""
    threads: PositiveInt | None = None
    """The number of CPU threads in each Accelerate process. By default the cores are divided evenly
    among the processes.
    """
    documents: Documents = Documents()
    reader: Reader = Reader()
    verifier: Verifier = Verifier()
    diejob: Diejob = Diejob()

    @field_validator("ner", mode="before")
    @classmethod
    def _resolve_ner(cls, value: Any, info: ValidationInfo) -> Any:
        if value in ("auto", True):
            has_new_names = "names" in info.data.get("new_tails", ())
            return get_default_ner(info.data.get("language", "")) if has_new_names else NO_NER
        return NO_NER if value in (None, False) else value  # YAML reads `off` as false.

    @model_validator(mode="before")
    @classmethod
    def _select_reader_mode(cls, values: Any) -> Any:
        """Select `shared` mode if `values` has a setting that the page reader would ignore."""
        if not isinstance(values, dict) or not isinstance(values.get("reader", {}), dict):
            return values
        has_head_setting = any(
            isinstance(section := values.get(name), dict) and not keys.isdisjoint(section)
            for name, keys in _HEAD_DOCUMENT_SETTINGS.items()
        )
        reader = {"mode": "shared"} | values.get("reader", {})
        return values | {"reader": reader} if has_head_setting else values

    @field_validator("relations", mode="before")
    @classmethod
    def _allow_bare_names(cls, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: options or {} for name, options in value.items()}
        return {str(name): {} for name in coerce_to_list(value)}

    @model_validator(mode="after")
    def _check_diejob(self) -> Self:
        if self.model:
            if self.uses_extractor("diejob") and not self.relations:
                raise ValueError("diejob needs `relations`, as they were when `model` was trained")
            return self
        if self.uses_extractor("diejob") and not self.structured:
            raise ValueError("diejob needs `structured`, a corpus of pages with section headings")
        if self.uses_extractor("diejob") and not any(r.sections for r in self.relations.values()):
            raise ValueError("diejob needs `relations.<name>.sections` for at least one relation")
        if self.uses_extractor("diejob") and len(self.relations) > MAX_DIEJOB_RELATIONS:
            raise ValueError(f"diejob supports at most {MAX_DIEJOB_RELATIONS} `relations`")
        if self.uses_extractor("diejob") and (self.diejob.graph, self.diejob.examples_from) == (
            "RsCs",
            "target",
        ):
            raise ValueError("diejob.examples_from: graph RsCs has no target-corpus lists")
        return self

    @model_validator(mode="after")
    def _check_training_labels(self) -> Self:
        if self.kb.triples or self.model:
            return self
        if not self.relations or not all(r.template for r in self.relations.values()):
            raise ValueError("kb: required, unless every one of `relations` has a `template`")
        if not self.learns_from_templates or self.uses_extractor("diejob"):
            raise ValueError(
                "kb: required, because only the page reader with the verifier can learn from "
                "templates alone"
            )
        return self

    @model_validator(mode="after")
    def _select_trained_encoder(self) -> Self:
        is_trained = self.is_joined or self.reader.mode != "page"
        if not is_trained or "encoder" in self.reader.model_fields_set:
            return self
        reader = self.reader.model_copy(update={"encoder": DEFAULT_TRAINED_ENCODER})
        return self.model_copy(update={"reader": reader})

    def get_min_score(self, extractor: Extractor, reads_pages: bool = False) -> float:
        """Return the minimum score that is stored for `extractor`.

        A tenth of a per-head reader's true facts can score below 0.005, so its default is low.
        """
        default_score = {"docds": 0.003 if reads_pages else 0.0002, "diejob": 0.02}[extractor]
        return default_score if self.min_confidence is None else self.min_confidence

    def uses_extractor(self, extractor: Extractor) -> bool:
        is_used_by_default = extractor == "docds" or bool(self.structured)
        return extractor in self.extractors if self.extractors else is_used_by_default

    @property
    def uses_verifier(self) -> bool:
        """Whether the run has the verifier's stages. A pinned reader may have no verifier."""
        reads_documents = self.uses_extractor("docds") and not self.is_joined
        return reads_documents and self.reader.mode == "page" and self.verifier.enabled

    @property
    def labels_pairs(self) -> bool:
        """Whether the verifier labels examples for the relations that have few triples."""
        return self.uses_verifier and self.verifier.max_labelled_pairs > 0 and not self.kb.complete

    @property
    def learns_from_templates(self) -> bool:
        """Whether the reader can be trained although no triple is aligned to the corpus."""
        return any(r.template for r in self.relations.values()) and self.labels_pairs

    @property
    def needs_triples(self) -> bool:
        return not (self.model or self.learns_from_templates)

    @property
    def is_joined(self) -> bool:
        uses_both = self.uses_extractor("docds") and self.uses_extractor("diejob")
        return uses_both and self.join and self.diejob.method != "dictionary"
