"""The typed metadata that each stage stores in its table's manifest.

A field's stored name, where it differs, is fixed by the released formats.
"""

from typing import Any, ClassVar, Self

import msgspec
from msgspec import field

RelationTypes = dict[str, list[str]]
"""For each relation, the entity types that it allows. An empty list allows all."""


class TableMetadata(msgspec.Struct, kw_only=True):
    table: ClassVar[str]
    warnings: list[str] = []
    """Shown in the summary of every run. They are not part of the table's digest."""

    @classmethod
    def decode_fields(cls, fields: dict[str, Any]) -> Self:
        return msgspec.convert(fields, cls)

    def encode_fields(self) -> dict[str, Any]:
        return msgspec.to_builtins(self)


class PagesMetadata(TableMetadata, kw_only=True):
    table = "pages"
    redirects_digest: str | None = field(name="redirects")
    """None if the corpus has no redirects."""


class TriplesMetadata(TableMetadata, kw_only=True):
    table = "triples"
    head_types: RelationTypes
    tail_types: RelationTypes

    @property
    def relations(self) -> list[str]:
        return list(self.head_types)


class SentencesMetadata(TableMetadata, kw_only=True):
    table = "sentences"
    head_sentence_count: int = field(name="readings")
    tokenizer_digest: str = field(name="tokenizer")


class ReaderInputMetadata(TableMetadata, kw_only=True):
    tokenizer_digest: str = field(name="tokenizer")
    tail_types: RelationTypes
    head_types: RelationTypes = {}
    new_head_types: RelationTypes = {}
    """The mention types of the new heads that are queried for each constrained relation."""


class DocumentsMetadata(ReaderInputMetadata, kw_only=True):
    table = "documents"
    token_count: int | None = field(name="tokens")


class ExamplesMetadata(ReaderInputMetadata, kw_only=True):
    table = "examples"
    held_out_heads: list[str] = field(name="held_out")
    held_out_document_counts: dict[str, int] = {}
    """Each held-out head's number of documents, if its scores are discounted by that number."""
    unanswered_weight: float = 1.0
    """The loss weight of a window with no answer, which corrects for their sampling rate."""


class EpochMetrics(msgspec.Struct):
    """An epoch's mean training loss, and its metrics on the validation split."""

    loss: float
    auc: float
    f1: float
    threshold: float


class ReaderMetadata(TableMetadata, kw_only=True):
    table = "reader"
    held_out_heads: list[str] = field(name="held_out")
    threshold: float
    validation_auc: float
    epochs: list[EpochMetrics]
    reads_pages: bool = False
    kb_coverage: dict[str, float] = {}
    """By relation, the page reader's estimate of the fraction of true facts that the KB has."""
    new_head_types: RelationTypes = {}


class RelationVerifier(msgspec.Struct):
    template: str
    is_configured: bool
    is_reliable: bool
    """False if the template does not separate the KB's aligned triples from other pairs."""
    weight: float
    """The weight of the log-odds of entailment, relative to the reader's log-odds."""
    required_log_odds: float | None
    """A fact with lower log-odds stays below the threshold. None disables verification."""


class VerifierMetadata(TableMetadata, kw_only=True):
    table = "verifier"
    model: str
    relations: dict[str, RelationVerifier]
    """The relations that have a template."""


class PairLabelsMetadata(TableMetadata, kw_only=True):
    table = "pair_labels"
    positive_counts: dict[str, int] = {}
    """The relations that have labels, with the number of positive ones."""
    held_out_heads: list[str] = []


class ListsMetadata(TableMetadata, kw_only=True):
    table = "lists"
    relations: list[str]
    """In the order of the bits of a relation mask."""


class MentionSetsMetadata(TableMetadata, kw_only=True):
    table = "mention_sets"
    set_sizes: dict[str, dict[str, int]] = field(name="sizes")
    """By relation, the number of lists in each of Rs, Rt, Cs and Ct."""


class RanksMetadata(TableMetadata, kw_only=True):
    table = "ranks"
    pass_count: int = field(name="passes")
    error_bound: float


class ClassifiersMetadata(TableMetadata, kw_only=True):
    table = "classifiers"
    positive_counts: dict[str, int] = field(name="examples")
    held_out_heads: list[str] = field(name="held_out")


class TrialsMetadata(TableMetadata, kw_only=True):
    table = "trials"
    best_settings: dict[str, str | int] = field(name="choice")


class FactsMetadata(TableMetadata, kw_only=True):
    table = "facts"
    ranked_by: str
    """The extractor whose confidence orders the table."""
    thresholds: dict[str, float]
    """By extractor, on the scale of calibrated confidences."""
    raw_thresholds: dict[str, float] = {}
    calibrations: dict[str, dict[str, float]] = {}
    """By extractor, the parameters of its `Calibration`."""

    @property
    def default_threshold(self) -> float:
        return self.thresholds[self.ranked_by]


class CurvesMetadata(TableMetadata, kw_only=True):
    """The metadata of `curves`, which is stored as only the mapping `metrics`."""

    table = "curves"
    metrics: dict[str, dict[str, float]]
    """By extractor and matching method."""

    @classmethod
    def decode_fields(cls, fields: dict[str, Any]) -> Self:
        return super().decode_fields({"metrics": fields})

    def encode_fields(self) -> dict[str, Any]:
        return self.metrics
