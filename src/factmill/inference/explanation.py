"""Explanation of a fact's evidence, or of the stage that dropped it, from the stored tables."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import expit

from factmill.context.head_filter import load_head_filter
from factmill.core.entity_types import satisfies_type_constraint
from factmill.core.errors import FactmillError
from factmill.core.metadata import (
    DocumentsMetadata,
    FactsMetadata,
    TriplesMetadata,
    VerifierMetadata,
)
from factmill.core.name_normalization import get_title_keys, normalize_singular_name
from factmill.core.values import (
    NEW_ENTITY_NAME_PATTERN,
    NEW_ENTITY_PREFIX,
    VALUE_PREFIX,
    parse_value,
)
from factmill.evaluation.confidences import JOINED
from factmill.evaluation.fact_selection import Row
from factmill.evaluation.reviews import load_reviews
from factmill.pipeline.runner import Pipeline

_MAX_LISTED_ITEMS = 5
_MAX_SUGGESTED_RELATIONS = 10
_ANNOTATE_HINT = "`factmill annotate` shows the mentions of a page."
_TAIL_ONLY_CAUSE = (
    "build_documents: a value, an adjective or a `tail_only` mention cannot be a head."
)
Lines = Iterator[str]


def explain_fact(pipeline: Pipeline, head: str, relation: str, tail: str | None = None) -> Lines:
    """Yield the lines of the explanation. Without `tail`, it covers every tail."""
    store = pipeline.store
    store.get_manifest("facts")  # Raises an error if no run has finished.
    if stale_stages := [
        stage.name for stage, state, _ in pipeline.get_stage_states() if state == "stale"
    ]:
        yield f"Note: {stale_stages[0]} is out of date. This explanation uses the stored tables."
    relations = store.get_metadata(TriplesMetadata).relations
    explainer = _FactExplainer(pipeline, head, _resolve_relation(relation, relations), tail)
    yield from explainer.generate_lines()


def _resolve_relation(relation: str, relations: list[str]) -> str:
    """Return the exact match in `relations`, or else the first case-insensitive match."""
    if relation in relations:
        return relation
    for candidate in relations:
        if candidate.lower() == relation.lower():
            return candidate
    suggestions = (
        difflib.get_close_matches(relation, relations) or relations[:_MAX_SUGGESTED_RELATIONS]
    )
    raise FactmillError(f"the run has no relation {relation}; it has {', '.join(suggestions)}")


def _format_evidence(record: Row) -> str:
    """Return an evidence record's sentences on one line, with the tail in square brackets."""
    sentence = record["sentence"]
    start = record["tail_start"] - record["sentence_start"]
    end = record["tail_end"] - record["sentence_start"]
    texts = {record["sentence_start"]: f"{sentence[:start]}[{sentence[start:end]}]{sentence[end:]}"}
    if record["head_sentence"] is not None:
        texts[record["head_sentence_start"]] = record["head_sentence"]
    text = " … ".join(texts[offset] for offset in sorted(texts))
    if record["inferred_from"]:
        text += f" (inferred from: {record['inferred_from']})"
    if record["entailment"] is not None:
        text += f" (entailment: {record['entailment']:.2f})"
    return " ".join(text.split())


@dataclass
class _FactExplainer:
    pipeline: Pipeline
    head: str
    relation: str
    tail: str | None

    def __post_init__(self) -> None:
        self.store, self.settings = self.pipeline.store, self.pipeline.settings
        self.head_ids = self._find_entity_ids(self.head)
        self.tail_ids: list[str] = []
        if self.tail:
            self.tail_ids = self._find_entity_ids(self.tail) + self._find_value_ids(self.tail)

    def _find_entity_ids(self, query: str) -> list[str]:
        """Return `query` and, unless it is a KB id, the ids of the entities that it may name.

        Those are the KB's entities with that name or alias, and the new entities with that name.
        """
        entity_ids = [query]
        lowercase_query = pc.utf8_lower(query)
        for batch in self.store.iterate_batches("entities", ["id", "name", "aliases"]):
            if pc.any(pc.equal(batch["id"], query)).as_py():
                return [query]
            matches_name = pc.equal(pc.utf8_lower(batch["name"]), lowercase_query)
            matches_alias = pc.equal(pc.utf8_lower(batch["aliases"].flatten()), lowercase_query)
            alias_row_indices = pc.list_parent_indices(batch["aliases"]).filter(matches_alias)
            entity_ids += batch["id"].filter(matches_name).to_pylist()
            entity_ids += batch["id"].take(alias_row_indices).to_pylist()
        return entity_ids + self._find_new_entity_ids(query)

    def _find_new_entity_ids(self, name: str) -> list[str]:
        """Return the ids of the new entities called `name`. Several pages may each have one."""
        if not self.store.find_manifest("sentences"):
            return []
        entity_ids: set[str] = set()
        for batch in self.store.iterate_batches("sentences", ["entities"]):
            mentioned_ids = batch["entities"].flatten()
            new_ids = mentioned_ids.filter(
                pc.starts_with(mentioned_ids, NEW_ENTITY_PREFIX)
            ).unique()
            names = pc.replace_substring_regex(new_ids, NEW_ENTITY_NAME_PATTERN, r"\1")
            matches_name = pc.equal(pc.utf8_lower(names), pc.utf8_lower(" ".join(name.split())))
            entity_ids.update(new_ids.filter(matches_name).to_pylist())
        return sorted(entity_ids)

    def _find_value_ids(self, query: str) -> list[str]:
        """Return the id of the date or number that `query` spells, if any."""
        value = parse_value(query, self.settings.language)
        if not value:
            return []
        # A value has the prefix if its id is also that of an entity.
        is_entity_id = (pc.field("id") == value.id) & (pc.field("name") != value.id)
        has_prefix = self.store.open_dataset("entities").count_rows(is_entity_id)
        return [VALUE_PREFIX + value.id if has_prefix else value.id]

    def _read_head_rows(
        self, table: str, *columns: str, condition: pc.Expression | None = None
    ) -> list[Row]:
        """Return the rows of `table` that have the queried head and satisfy `condition`."""
        matches_text = pc.utf8_lower(pc.field("head")) == self.head.lower()
        row_filter = pc.field("head").isin(self.head_ids) | matches_text
        if condition is not None:
            row_filter &= condition
        return (
            self.store.open_dataset(table).to_table(list(columns) or None, row_filter).to_pylist()
        )

    def _matches_tail(self, *candidates: str) -> bool:
        """Return whether any candidate id or name is the queried tail, or no tail was given."""
        if self.tail is None:
            return True
        tail_key = normalize_singular_name(self.tail)
        return any(
            candidate in self.tail_ids or normalize_singular_name(candidate) == tail_key
            for candidate in candidates
        )

    def generate_lines(self) -> Lines:
        head_facts = self._read_head_rows("facts", condition=pc.field("relation") == self.relation)
        facts = [fact for fact in head_facts if self._matches_tail(fact["tail"], fact["tail_name"])]
        rejected_tails = [
            label["tail"]
            for label in load_reviews(self.pipeline.context).to_pylist()
            if label["head"] in self.head_ids and label["relation"] == self.relation
            if not label["right"] and self._matches_tail(label["tail"])
        ]
        for fact in facts[:_MAX_LISTED_ITEMS]:
            yield from self._describe_fact(fact)
        if len(facts) > _MAX_LISTED_ITEMS:
            omitted_count = len(facts) - _MAX_LISTED_ITEMS
            yield f"{omitted_count:,} lower-confidence tails are omitted. Pass TAIL to show one."
        for tail in rejected_tails:
            yield f"Lost at merge_facts: {tail} is marked wrong in `reviews`."
        if facts or rejected_tails:
            return
        if self.settings.uses_extractor("diejob"):
            yield f"DIEJOB lost it at {self._diagnose_diejob()}"
        if self.settings.uses_extractor("docds") and not self.settings.is_joined:
            yield f"DocDS lost it at {self._diagnose_docds()}"
        if head_facts:
            other_tails = (
                f"{fact['tail_name']} ({fact['confidence']:.2f})"
                for fact in head_facts[:_MAX_LISTED_ITEMS]
            )
            yield f"Other extracted tails: {', '.join(other_tails)}."

    def _describe_fact(self, fact: Row) -> Lines:
        """Yield a stored fact's confidence, and each extractor's evidence for it."""
        metadata = self.store.get_metadata(FactsMetadata)
        threshold = metadata.default_threshold
        status = "Found" if fact["confidence"] >= threshold else "Below the threshold"
        summary = (
            f"  {status}: its confidence is {fact['confidence']:.3f}, and the threshold is "
            f"{threshold:.3f}. It is {'in' if fact['in_kb'] else 'not in'} the KB."
        )
        if fact["head_in_kb"] is False:  # It is null in a format-2 table.
            summary += " The head is a new entity."
        if fact["tail_is_text"] and fact["tail"].startswith(NEW_ENTITY_PREFIX):
            summary += " The tail is a new entity."
        if fact["confidence"] < threshold and (template := self._find_rejecting_template(fact)):
            summary += f" The verifier does not find `{template}` stated in its evidence."
        if fact["accepted"]:
            summary += " It is marked right in `reviews`."
        if "dictionary" in fact["found_by"]:
            summary += " The KB has this tail for this relation."
        yield f"{fact['head_name']} | {fact['relation']} | {fact['tail_name']}"
        yield summary
        for extractor in sorted(metadata.thresholds.keys() - {JOINED}):
            records = [record for record in fact["evidence"] if record["extractor"] == extractor]
            if not records:
                yield f"  {extractor} did not extract it."
                continue
            yield f"  {extractor} confidence {records[0]['confidence']:.3f}:"
            for record in records[:_MAX_LISTED_ITEMS]:
                sentence = _format_evidence(record)
                yield f"    {record['page_confidence']:.3f}  {record['page']}: {sentence}"
            if len(records) > _MAX_LISTED_ITEMS:
                yield f"    and on {len(records) - _MAX_LISTED_ITEMS:,} more pages"

    def _find_rejecting_template(self, fact: Row) -> str | None:
        """Return the relation's template if the verifier read the fact and rejected every page."""
        probabilities = [r["entailment"] for r in fact["evidence"] if r["entailment"] is not None]
        if not probabilities:
            return None
        relation = self.store.get_metadata(VerifierMetadata).relations.get(self.relation)
        if not relation or relation.required_log_odds is None:
            return None
        return relation.template if max(probabilities) < expit(relation.required_log_odds) else None

    def _diagnose_docds(self) -> str:
        """Return the first DocDS stage that dropped the fact, and the reason."""
        entities = self.store.open_dataset("entities").to_table(
            filter=pc.field("id").isin(self.head_ids + self.tail_ids)
        )
        types_by_id = dict(
            zip(entities["id"].to_pylist(), entities["types"].to_pylist(), strict=True)
        )
        head_count, tail_count, cooccurrence_count = self._count_sentences()
        if not head_count:
            if not types_by_id.keys() & self.head_ids:
                return self._explain_unknown_name(self.head, "names")
            return (
                "link_sentences: no sentence mentions the head together with another entity. "
                f"{_ANNOTATE_HINT}"
            )
        # The stored tables may be from another mode than the config now selects.
        reads_pages = (
            self.store.open_dataset("documents").count_rows(pc.field("head").is_null()) > 0
        )
        if self.tail and not (tail_count if reads_pages else cooccurrence_count):
            if not tail_count and not types_by_id.keys() & self.tail_ids:
                value = parse_value(self.tail, self.settings.language)
                kind = "names" if not value else "dates" if value.is_date else "numbers"
                return self._explain_unknown_name(self.tail, kind)
            return (
                f"link_sentences: {head_count:,} sentences mention the head and "
                f"{tail_count:,} the tail, but none both."
            )
        if reads_pages:
            return self._diagnose_windows()
        documents = self._read_head_rows("documents", "questions", "candidates")
        if not documents and self._is_tail_only():
            return _TAIL_ONLY_CAUSE
        if not any(self.relation in document["questions"] for document in documents):
            return (
                "build_documents: the relation does not match the head's types or role in the KB."
            )
        if not any(self._matches_tail(*document["candidates"]) for document in documents):
            return "build_documents: every mention of the tail has the same span as the head."
        allowed_types = self.store.get_metadata(DocumentsMetadata).tail_types[self.relation]
        tail_types = [types_by_id[tail_id] for tail_id in self.tail_ids if tail_id in types_by_id]
        if tail_types and not any(
            satisfies_type_constraint(types, allowed_types) for types in tail_types
        ):
            type_names = " or ".join(tail_types[0])
            return f"score_documents: no tail of the relation in the KB is a {type_names}."
        return self._diagnose_scoring(reads_pages)

    def _diagnose_windows(self) -> str:
        """Return why the page reader has no score for the fact, whose entities are both linked."""
        head_ids = pa.array(self.head_ids, pa.string())
        can_be_head = has_pair = False
        for batch in self.store.iterate_batches("documents", ["candidates", "tails_only"]):
            is_head = pc.is_in(batch["candidates"].flatten(), head_ids)
            for row in batch.take(
                pc.list_parent_indices(batch["candidates"]).filter(is_head)
            ).to_pylist():
                if set(row["candidates"]).difference(row["tails_only"]).intersection(self.head_ids):
                    can_be_head = True
                    has_pair = has_pair or self._matches_tail(*row["candidates"])
        if not can_be_head:
            return _TAIL_ONLY_CAUSE
        if not has_pair:
            return "build_documents: no window of documents.max_tokens has the head and the tail."
        return self._diagnose_scoring(reads_pages=True)

    def _diagnose_scoring(self, reads_pages: bool) -> str:
        heads = load_head_filter(self.pipeline.context)
        if heads is not None and set(heads.to_pylist()).isdisjoint(self.head_ids):
            return "score_documents: only the heads in `heads` are scored."
        min_score = self.settings.get_min_score("docds", reads_pages)
        return f"score_documents: the reader's score is below the minimum of {min_score:g}."

    def _explain_unknown_name(self, name: str, kind: str) -> str:
        """Return why no sentence has `name`, which the KB lacks. `kind` is one of `new_tails`."""
        if kind not in self.settings.new_tails:
            return f"link_sentences: `{name}` is no entity of the KB, and `new_tails` omits {kind}."
        return (
            f"link_sentences: `{name}` is no entity of the KB, and was not detected in a sentence "
            f"with another entity. {_ANNOTATE_HINT}"
        )

    def _is_tail_only(self) -> bool:
        """Return whether a sentence has the head among the entities that cannot be heads."""
        head_ids = pa.array(self.head_ids, pa.string())
        return any(
            pc.is_in(batch["tails_only"].flatten(), head_ids).true_count
            for batch in self.store.iterate_batches("sentences", ["tails_only"])
        )

    def _count_sentences(self) -> tuple[int, int, int]:
        """Count the sentences that mention the head, the tail, and both."""
        head_count = tail_count = cooccurrence_count = 0
        for batch in self.store.iterate_batches("sentences", ["entities"]):
            mentioned_ids = batch["entities"].flatten()
            sentence_indices = pc.list_parent_indices(batch["entities"])
            is_head = pc.is_in(mentioned_ids, pa.array(self.head_ids, pa.string()))
            is_tail = pc.is_in(mentioned_ids, pa.array(self.tail_ids, pa.string()))
            head_sentences = set(sentence_indices.filter(is_head).to_pylist())
            tail_sentences = set(sentence_indices.filter(is_tail).to_pylist())
            head_count += len(head_sentences)
            tail_count += len(tail_sentences)
            cooccurrence_count += len(head_sentences & tail_sentences)
        return head_count, tail_count, cooccurrence_count

    def _diagnose_diejob(self) -> str:
        """Return the first DIEJOB stage that dropped the fact, and the reason."""
        list_rows = self._read_head_rows("lists", "page", "keys", "tails")
        if not list_rows:
            titles = self.store.read_table("pages", ["title"])[0].drop_null().unique().to_pylist()
            head_key = normalize_singular_name(self.head)
            similar_titles = [title for title in titles if head_key in get_title_keys(title)]
            hint = f" Try `{similar_titles[0]}`." if similar_titles else ""
            return f"find_lists: no page's title is `{self.head}`.{hint}"
        if not any(
            self._matches_tail(*row["keys"], *filter(None, row["tails"])) for row in list_rows
        ):
            page_count = len({row["page"] for row in list_rows})
            return f"find_lists: no phrase on the head's {page_count:,} page(s) is `{self.tail}`."
        predicted_relations = {
            answer["relation"]
            for answer in self._read_head_rows("answers", "relation", "key", "tail")
            if self._matches_tail(answer["key"], answer["tail"] or "")
        }
        if self.tail and predicted_relations - {self.relation}:
            relation_names = ", ".join(sorted(predicted_relations))
            return f"classify_mentions: the phrase was classified as {relation_names}."
        min_score = self.settings.get_min_score("diejob")
        return f"classify_mentions: its score is below the minimum of {min_score:g}."
