"""Choose and assess each relation's template, and label examples for relations with few triples.

This job writes `verifier` and `pair_labels`. It runs under Accelerate, without Spark.
"""

import math
import zlib
from collections import Counter, defaultdict

from factmill.context.stage_context import StageContext
from factmill.core import schemas
from factmill.core.console import show_progress
from factmill.core.errors import FactmillError
from factmill.core.metadata import (
    ExamplesMetadata,
    PairLabelsMetadata,
    VerifierMetadata,
)
from factmill.core.relation_names import get_local_name
from factmill.evaluation.fact_selection import Row
from factmill.models.hardware import start_accelerator
from factmill.models.reader.vocabulary import collect_answer_triples
from factmill.models.verifier import weights
from factmill.models.verifier.entailment import EntailmentModel, PairScorer
from factmill.models.verifier.labelling import PairLabeller
from factmill.models.verifier.mention_pairs import MentionPairs
from factmill.models.verifier.template_selection import sample_claims, select_template
from factmill.models.verifier.templates import generate_templates
from factmill.storage.manifest import compute_fingerprint
from factmill.storage.store import Store

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# A relation with fewer aligned triples than this gets labels from the entailment model.
MIN_SUFFICIENT_TRIPLES = 30
# If the KB has this many triples and so few are aligned, the corpus rarely states the relation, and
# most of the pairs that entail a generated template are errors.
MAX_KB_TRIPLES = 100


def fit_verifier(context: StageContext) -> None:
    settings, accelerator = context.settings, start_accelerator(context.settings)
    accelerator.wait_for_everyone()  # Every process has found this stage stale.
    if accelerator.is_main_process:
        model = EntailmentModel(settings.verifier.model, accelerator, settings.reader.precision)
        _publish_tables(context, *_fit_relations(context, model.score_pairs))
    accelerator.wait_for_everyone()


def _fit_relations(
    context: StageContext, score_pairs: PairScorer
) -> tuple[VerifierMetadata, list[Row]]:
    """Return the parameters of each relation that has a template, and the rows of `pair_labels`."""
    settings, store = context.settings, context.store
    examples = store.read_table("examples", ["head", "answer_heads", "answers", "sentences"])
    sentence_ids = pc.struct_field(pc.list_flatten(examples["sentences"]), "id").unique()
    pairs = MentionPairs(
        store.open_dataset("sentences").to_table(filter=pc.field("id").isin(sentence_ids))
    )
    # Sentence ids are content hashes, so `examples` determines the rows that were read.
    store.accessed_tables.remove("sentences")
    triples = defaultdict(list)
    for head, relation, tail in collect_answer_triples(examples):
        triples[relation].append((head, tail))
    names = list(store.get_metadata(ExamplesMetadata).tail_types)
    labeller = PairLabeller(
        pairs, settings.reader.encoder, score_pairs, settings.verifier.max_labelled_pairs
    )
    relations = context.settings.relations.items()
    configured = {name: relation.template for name, relation in relations if relation.template}
    candidates = _generate_candidates(context, names)
    candidates |= {name: {template: 0.0} for name, template in configured.items()}
    trials, labels = {}, []
    with show_progress("fitting the verifier", True) as report_progress:
        for index, (name, templates) in enumerate(candidates.items()):
            report_progress(index / len(names))
            generator = np.random.default_rng([settings.seed, zlib.crc32(name.encode())])
            is_triple = pairs.mark_entity_pairs(triples[name])
            claims = sample_claims(pairs, is_triple, generator)
            is_testable = min(map(len, claims)) >= weights.MIN_TRIPLES
            if not (name in configured or (templates and is_testable)):
                continue
            trials[name] = trial = select_template(templates, *claims, score_pairs)
            needs_labels = len(triples[name]) < MIN_SUFFICIENT_TRIPLES and settings.labels_pairs
            if (
                needs_labels
                and weights.is_reliable(trial)
                and (name in configured or _has_few_triples(store, name))
            ):
                context.add_dependency("model encoder")
                labels += labeller.label_pairs(name, trial.template, is_triple, generator)
    labelled = {row["relation"] for row in labels}
    warnings = [
        f"The verifier finds no sentence that states `{template}`, so `{name}` has no training "
        "example. Check the template's wording and its language, or add triples."
        for name, template in configured.items()
        if not (triples[name] or name in labelled)
    ]
    metadata = VerifierMetadata(
        model=settings.verifier.model,
        relations=weights.fit_relations(trials, configured, settings.kb.complete),
        warnings=warnings,
    )
    return metadata, labels


def _has_few_triples(store: Store, relation: str) -> bool:
    triple_count: int = store.open_dataset("triples").count_rows(pc.field("relation") == relation)
    return triple_count < MAX_KB_TRIPLES


def _generate_candidates(
    context: StageContext, relations: list[str]
) -> dict[str, dict[str, float]]:
    """Return each relation's templates and their priors, from its names and the KB's labels."""
    names = {relation: [relation] for relation in relations}
    for relation, options in context.settings.relations.items():
        names[relation] += options.kb_names
    all_names = [name for group in names.values() for name in group]
    ids = pa.array([*all_names, *map(get_local_name, all_names)], pa.string())
    entities = context.store.open_dataset("entities").to_table(
        ["id", "name"], pc.field("id").isin(ids)
    )
    labels = dict(zip(*entities.to_pydict().values(), strict=True))
    return {
        relation: {
            template: prior
            for name in group
            for template, prior in generate_templates(
                labels.get(name) or labels.get(get_local_name(name)) or name
            ).items()
        }
        for relation, group in names.items()
    }


def _publish_tables(context: StageContext, metadata: VerifierMetadata, labels: list[Row]) -> None:
    settings = context.settings
    positives = [row for row in labels if row["right"]]
    positive_counts = Counter(row["relation"] for row in positives)
    heads = sorted(
        {row["head"] for row in positives},
        key=lambda head: compute_fingerprint(head, settings.seed),
    )
    held_out_heads = heads[:-1][: math.ceil(settings.reader.validation_share * len(heads))]
    if not (held_out_heads or context.store.get_metadata(ExamplesMetadata).held_out_heads):
        raise FactmillError(
            "too few training examples: fewer than 2 heads have an aligned triple or a sentence "
            "that states a template. Check their wording and their language, or add triples."
        )
    relations = metadata.relations
    metadata.warnings += [
        f"The verifier finds almost none of the KB's `{name}` triples stated as "
        f"`{relation.template}`, so it rejects most new ones. If the corpus does state them, set "
        f"`relations.{name}.template`."
        for name, relation in relations.items()
        if relation.required_log_odds == weights.MAX_REQUIRED_LOG_ODDS and not relation.is_reliable
    ]
    with context.publish_version("verifier") as pending:
        (pending.directory / "verifier.json").write_bytes(
            msgspec.json.encode([metadata.model, relations])
        )
        pending.metadata = metadata
    with context.publish_version("pair_labels") as pending:
        pending.write_part(pa.Table.from_pylist(labels, schemas.PAIR_LABELS))
        pending.metadata = PairLabelsMetadata(
            positive_counts=positive_counts, held_out_heads=sorted(held_out_heads)
        )


if __name__ == "__main__":
    from factmill.cli import run_job

    run_job("fit_verifier")
