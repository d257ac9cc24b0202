"""The likely cause for a KB triple not being aligned to any sentence of a sample."""

import bisect
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from factmill.core.values import is_value
from factmill.evaluation.text_search import Span, TextSearch

Row = dict[str, Any]

# Wikidata and Freebase ids, accession numbers such as MESH:D003924, and hexadecimal ids.
_OPAQUE_ID = re.compile(
    r"Q\d+|/?[mg][./][01]\w+|(?:[A-Za-z]+[-:_])?[A-Za-z]{0,4}\d{4,}|(?=.*\d)[-0-9a-f]{16,}"
)
_DIGIT_GROUP = re.compile(r"\d+")
_WORD_OR_NUMBER = re.compile(r"[^\W_]+(?:[-.,/'’]\d[^\W_]*)*")
_MAX_VALUE_WORDS = 4
_SENTENCE_BOUNDARY = re.compile(r"\w\w[.!?][\"'”’)]*\s|[。！？\n]")
_MAX_SENTENCE_LENGTH = 500
_MAX_CONTEXTS = 50


@dataclass
class _Argument:
    """The head or the tail of a triple, and where the sample mentions it."""

    role: str
    id: str
    names: list[str]
    linked_spans: set[Span]
    spans: list[Span]
    """The linked spans and the other occurrences of `names`, sorted."""


class AlignmentDiagnoser:
    """Explains unaligned triples, given a sample's `pages` and the `sentences` linked in them.

    `sentences` omits the sentences with no entity pair, so names are also searched in the text.
    Page ids must be unique.
    """

    def __init__(self, pages: pa.Table, sentences: pa.Table) -> None:
        self._pages, self._sentences = pages, sentences
        self._search = TextSearch(pages["text"].to_pylist())
        self._sentence_indices = pc.list_parent_indices(sentences["entities"]).to_numpy()
        page_indices = pc.index_in(sentences["page"], pages["id"].combine_chunks()).to_numpy()
        page_starts = np.array(self._search.page_starts)[page_indices][self._sentence_indices]
        self._entities = pc.list_flatten(sentences["entities"])
        self._starts = pc.list_flatten(sentences["starts"]).to_numpy() + page_starts
        self._ends = pc.list_flatten(sentences["ends"]).to_numpy() + page_starts

    def find_cause(self, head_entity: Row, tail_entity: Row) -> str:
        """Return why no training sentence links both entities, which are rows of `entities`."""
        if head_entity["id"] == tail_entity["id"]:
            return "the head and the tail are the same entity"
        head = self._locate_argument("head", head_entity)
        tail = self._locate_argument("tail", tail_entity)
        if cause := self._explain_shared_sentence(head.id, tail.id):
            return cause
        if not head.spans or not tail.spans:
            arguments = (head, tail), (tail, head)
            return "; ".join(
                self._explain_absence(argument, other)
                for argument, other in arguments
                if not argument.spans
            )
        if spans := self._find_spans_in_one_sentence(head, tail):
            causes = [
                self._explain_unlinked_span(argument, span)
                for argument, span in zip((head, tail), spans, strict=True)
                if span not in argument.linked_spans
            ]
            if causes := list(filter(None, causes)):
                return "; ".join(causes)
            start, end = min(spans)[0], max(spans)[1]
            return f"both occur in `{self._search.text[start:end]}`, but are not linked as a pair"
        head_pages, tail_pages = (
            {self._get_page_index(span) for span in argument.spans} for argument in (head, tail)
        )
        if head_pages & tail_pages:
            return "both are mentioned on one page, but never in one sentence"
        return "both are mentioned, but on different pages and so never in one sentence"

    def _locate_argument(self, role: str, entity: Row) -> _Argument:
        indices = self._find_mentions(entity["id"])
        starts, ends = self._starts[indices].tolist(), self._ends[indices].tolist()
        linked_spans = set(zip(starts, ends, strict=True))
        names = [entity["name"], *entity["aliases"]]
        spans = linked_spans.union(*map(self._search.find_name, names))
        return _Argument(role, entity["id"], names, linked_spans, sorted(spans))

    def _find_mentions(self, entity_id: str) -> list[int]:
        return np.flatnonzero(pc.equal(self._entities, entity_id).to_numpy()).tolist()

    def _get_page_index(self, span: Span) -> int:
        return bisect.bisect_right(self._search.page_starts, span[0]) - 1

    def _explain_shared_sentence(self, head_id: str, tail_id: str) -> str | None:
        """Return why the sentences that link both entities do not count, if there are any."""
        shared_indices = np.intersect1d(
            *(self._sentence_indices[self._find_mentions(id)] for id in (head_id, tail_id))
        )
        if not len(shared_indices):
            return None
        if pc.all(self._sentences["score_only"].take(shared_indices)).as_py():
            return "they share a sentence only on `score_only` pages, which give no labels"
        return "the head is a value or a `tail_only` mention, which cannot be a head"

    def _explain_absence(self, argument: _Argument, other: _Argument) -> str:
        """Return why no name of `argument` occurs in the sample."""
        role, name = argument.role, argument.names[0]
        is_unnamed = len(argument.names) == 1 and argument.id.endswith(name)
        is_numeric_id = name.isdecimal() and role == "head"
        if is_unnamed and (is_numeric_id or (_OPAQUE_ID.fullmatch(name) and not name.isdecimal())):
            return f"the {role} is an id with no name; give its name in `kb.entities`"
        is_mostly_digits = 2 * sum(map(str.isdigit, name)) >= len(name)
        if is_value(argument.id, name) or is_mostly_digits:
            if spelling := self._find_value_spelling(name, other.spans):
                return f"the {role} is a date or number, and the text has `{spelling}` instead"
        elif near_miss := self._search.find_near_miss(name):
            return f"the {role} is never mentioned in the sample; near miss: `{near_miss}`"
        return f"the {role} is never mentioned in the sample"

    def _find_value_spelling(self, value: str, nearby_spans: list[Span]) -> str | None:
        """Return the shortest phrase near `nearby_spans` that shares most digits with `value`."""
        text, expected_groups = self._search.text, _get_digit_groups(value)
        ranked_phrases = []
        for span in nearby_spans[:_MAX_CONTEXTS]:
            words = list(_WORD_OR_NUMBER.finditer(text, *self._search.get_context(span)))
            for index, first_word in enumerate(words):
                for last_word in words[index : index + _MAX_VALUE_WORDS]:
                    phrase = text[first_word.start() : last_word.end()]
                    shared_groups = expected_groups & _get_digit_groups(phrase)
                    ranked_phrases.append((-sum(map(len, shared_groups)), len(phrase), phrase))
        negated_digit_count, _, phrase = min(ranked_phrases, default=(0, 0, ""))
        return phrase if -negated_digit_count >= 2 else None

    def _find_spans_in_one_sentence(
        self, head: _Argument, tail: _Argument
    ) -> tuple[Span, Span] | None:
        """Return a span of each argument such that no sentence appears to end between them."""
        for head_span in head.spans:
            next_index = bisect.bisect_left(tail.spans, head_span)
            for tail_span in tail.spans[max(next_index - 1, 0) : next_index + 1]:
                (_, gap_start), (gap_end, _) = sorted([head_span, tail_span])
                # A boundary includes the last two letters of its sentence.
                if 0 <= gap_end - gap_start <= _MAX_SENTENCE_LENGTH and not (
                    _SENTENCE_BOUNDARY.search(self._search.text, max(gap_start - 2, 0), gap_end)
                ):
                    return head_span, tail_span
        return None

    def _explain_unlinked_span(self, argument: _Argument, span: Span) -> str | None:
        """Return why `span`, which spells a name of `argument`, is not linked to it."""
        text, (start, end) = self._search.text, span
        subject = f"the {argument.role} occurs as `{text[start:end]}`"
        for index in np.flatnonzero((self._starts < end) & (self._ends > start))[:1]:
            mention_text = text[self._starts[index] : self._ends[index]]
            return f"{subject}, but `{mention_text}` is linked to {self._entities[index]}"
        if self._is_prelinked[self._get_page_index(span)]:
            return f"{subject} on a page that has `mentions`, where nothing else is linked"
        if text[start:end] not in argument.names:
            return f"{subject}, which differs in letter case"
        return None

    @cached_property
    def _is_prelinked(self) -> list[bool]:
        return self._pages["linked"].to_pylist()


def _get_digit_groups(text: str) -> set[str]:
    """Return the numbers in `text`, and the two-digit form of each that may be a year.

    Leading and trailing zeros are removed, so that 2500000 matches "25 lakh" and "2.5M".
    """
    groups = _DIGIT_GROUP.findall(text)
    groups += [group[2:] for group in groups if len(group) == 4] + ["".join(groups)]
    return {group.strip("0") for group in groups}
