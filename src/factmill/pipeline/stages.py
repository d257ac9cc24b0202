"""The stage graph: the tables and input files that each stage reads, and the tables it writes.

The settings that a stage depends on are not listed here. They are recorded while its job runs.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from factmill.conf.settings import Settings
from factmill.core.errors import FactmillError


@dataclass(frozen=True)
class Stage:
    """A stage, which is run by the function called `name` in `jobs/<name>.py`."""

    name: str
    writes: list[str]
    reads: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    """The settings that name its input files, which must exist before any stage starts."""
    engine: Literal["spark", "accelerate", "python"] = "spark"
    options: dict[str, Any] = field(default_factory=dict)
    revision: int = 1
    """Incremented when new code gives a different result, so that stored tables become stale."""

    @property
    def code(self) -> str:
        options = f" {json.dumps(self.options)}" if self.options else ""
        return f"{self.name} revision {self.revision}{options}"

    @property
    def declared_dependencies(self) -> set[str]:
        return {f"table {table}" for table in self.reads} | {f"files {key}" for key in self.files}


def build_stages(settings: Settings) -> list[Stage]:
    """Return the stages that `settings` require, in topological order."""
    stages = [
        Stage("ingest_corpus", ["bad_pages", "pages"], [], ["corpus", "score_only", "structured"]),
        Stage(
            "ingest_kb", ["bad_triples", "entities", "triples"], [], ["kb.triples", "kb.entities"]
        ),
    ]
    merge_inputs = ["entities", "triples"]
    if settings.uses_extractor("docds") and not settings.is_joined:
        stages += _list_document_stages(settings) + _list_reader_stages(settings)
        merge_inputs += ["scores", "sentences", "documents", "reader"]
        merge_inputs += ["verified_scores"] if settings.uses_verifier else []
    if settings.uses_extractor("diejob"):
        stages += _list_diejob_stages(settings)
        merge_inputs += ["answers", "lines", *_list_classifier_tables(settings)]
    if settings.is_joined:
        stages += _list_passage_stages(settings) + _list_reader_stages(settings)
        merge_inputs += ["scores", "reader"]
    merge_outputs = ["facts"] if settings.model else ["held_out", "facts"]
    merge_inputs += ["held_out"] if settings.model else []
    stages.append(
        Stage("merge_facts", merge_outputs, merge_inputs, ["reviews", "heads"], revision=2)
    )
    if settings.gold:
        stages.append(Stage("evaluate_facts", ["curves"], ["facts"], ["gold"], "python"))
    return stages


def _list_document_stages(settings: Settings) -> list[Stage]:
    # A pinned reader supplies the tokenizer and the relations.
    pinned = ["reader"] if settings.model else []
    stages = [
        Stage("link_sentences", ["sentences"], ["pages", "entities", *pinned], revision=4),
        Stage(
            "build_documents",
            ["documents"],
            ["sentences", "triples", "entities", *pinned],
            revision=2,
        ),
    ]
    examples = Stage(
        "select_examples", ["examples"], ["documents"], ["gold", "reviews"], revision=2
    )
    return stages if settings.model else [*stages, examples]


def _list_passage_stages(settings: Settings) -> list[Stage]:
    text_tables = ["lines", "pages", *(["reader"] if settings.model else [])]
    documents = Stage(
        "build_passages", ["documents"], ["answers", "lists", *text_tables], revision=2
    )
    example_inputs = [*_list_example_sources(settings), "classifiers", *text_tables]
    examples = Stage("select_passages", ["examples"], example_inputs, ["reviews"], revision=2)
    return [documents] if settings.model else [documents, examples]


def _list_example_sources(settings: Settings) -> list[str]:
    ranks = ["ranks"] if settings.diejob.method == "propagation" else []
    return ["lists", "mention_sets", *ranks]


def _list_classifier_tables(settings: Settings) -> list[str]:
    return [] if settings.diejob.method == "dictionary" else ["classifiers"]


def _list_reader_stages(settings: Settings) -> list[Stage]:
    labels = ["pair_labels"] if settings.uses_verifier else []
    training = Stage("train_reader", ["reader"], ["examples", *labels], engine="accelerate")
    scoring = Stage(
        "score_documents", ["scores"], ["documents", "reader"], ["heads"], "accelerate", revision=2
    )
    stages = [scoring] if settings.model else [training, scoring]
    if not settings.uses_verifier:
        return stages
    fitting = Stage(
        "fit_verifier", ["verifier", *labels], ["examples", "entities"], engine="accelerate"
    )
    # A pinned model may have no verifier.
    inputs = ["scores", "sentences", "triples", *([] if settings.model else ["verifier"])]
    verification = Stage("verify_facts", ["verified_scores"], inputs, ["heads"], "accelerate")
    return [*([] if settings.model else [fitting]), *stages, verification]


def _list_diejob_stages(settings: Settings) -> list[Stage]:
    training = [Stage("collect_mention_sets", ["mention_sets"], ["lists"])]
    if settings.diejob.method == "propagation":
        training += [
            Stage("build_graph", ["edges"], ["mention_sets", "lists"]),
            Stage("propagate_labels", ["ranks"], ["edges", "mention_sets"]),
        ]
    # An independent reader and the classifiers hold out the same heads.
    reader_examples = (
        ["examples"] if settings.uses_extractor("docds") and not settings.is_joined else []
    )
    training_inputs = [*_list_example_sources(settings), *reader_examples]
    training += [Stage("train_classifiers", ["classifiers"], training_inputs, ["gold", "reviews"])]
    classifiers = _list_classifier_tables(settings)
    list_inputs = ["pages", "lines", "parses", "entities", "triples", "concepts"]
    return [
        Stage("ingest_concepts", ["concepts"], files=["kb.concepts"]),
        Stage("split_lines", ["lines"], ["pages"]),
        Stage("parse_lines", ["parses"], ["lines"]),
        Stage("find_lists", ["lists"], list_inputs, ["reviews"]),
        *(training if classifiers and not settings.model else []),
        Stage("classify_mentions", ["answers"], ["lists", *classifiers]),
    ]


def build_tuning_stage(settings: Settings, top_n_values: Sequence[int]) -> Stage:
    if not settings.tuning_gold:
        raise FactmillError("tuning_gold: required, as a file of doc, relation and tail")
    options = {"sizes": sorted(set(top_n_values))}
    return Stage(
        "tune_diejob", ["trials"], ["lists", "pages"], ["tuning_gold", "gold"], options=options
    )


def is_training_stage(name: str, settings: Settings) -> bool:
    """Return whether the stage `name` is omitted only because the model is pinned."""
    unpinned_settings = settings.model_copy(update={"model": None})
    is_required = any(stage.name == name for stage in build_stages(settings))
    return not is_required and any(stage.name == name for stage in build_stages(unpinned_settings))
