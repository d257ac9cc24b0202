"""Metrics of the new facts of a by-page export, against gold that lists each page's facts.

A gold fact has several spellings of its head and of its tail, where `*` matches any. Recall counts
every gold fact that the KB lacks. A row is wrong if it repeats a gold fact, or if the KB has its
fact under other names. It is ignored if its fact is optional or its passage is not annotated.
"""

import gzip
import json
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from factmill.evaluation.fact_selection import Row
from factmill.evaluation.precision_recall import PrecisionRecallCurve

WILDCARD = "*"
RECALL_GROUPS = {
    "Known head, one sentence": lambda fact: fact["head_in_kb"] and fact["same_sentence"],
    "Cross-sentence": lambda fact: not fact["same_sentence"],
    "New head": lambda fact: not fact["head_in_kb"],
}


def normalize_name(name: str) -> str:
    if name == WILDCARD:
        return name
    return re.sub(r"[\W_]+", " ", name.lower()).strip().removeprefix("the ")


def read_gold_pages(path: Path) -> list[Row]:
    with gzip.open(path) as lines:
        return list(map(json.loads, lines))


def is_missing_fact(fact: Row) -> bool:
    return not (fact["in_kb"] or fact["optional"])


def _matches_fact(row: Row, fact: Row) -> bool:
    heads = {WILDCARD, normalize_name(row["head_name"])}
    tails = {WILDCARD, normalize_name(row["tail_name"]), normalize_name(row["tail_text"])}
    return (
        row["relation"] == fact["relation"]
        and not heads.isdisjoint(map(normalize_name, fact["head"]))
        and not tails.isdisjoint(map(normalize_name, fact["tail"]))
    )


def _is_annotated(row: Row, page: Row) -> bool:
    spans = page.get("judged")
    return spans is None or any(
        span["relation"] == row["relation"] and span["start"] <= row["tail_start"] < span["end"]
        for span in spans
    )


@dataclass
class GoldPages:
    pages: list[Row]

    def remove_kb_facts(self, rows: list[Row]) -> list[Row]:
        """Return the rows that match no fact that the gold marks as in the KB."""
        kb_facts = {page["page"]: [f for f in page["facts"] if f["in_kb"]] for page in self.pages}
        return [
            row
            for row in rows
            if not any(_matches_fact(row, fact) for fact in kb_facts.get(row["page"], ()))
        ]

    def match_rows(self, rows: list[Row]) -> list[tuple[Row, Row | None]]:
        """Return each evaluated row, and the gold fact that it finds or None."""
        pages = {page["page"]: page for page in self.pages}
        unmatched = {
            name: list(filter(is_missing_fact, page["facts"])) for name, page in pages.items()
        }
        outcomes: list[tuple[Row, Row | None]] = []
        for row in sorted(rows, key=lambda row: -row["confidence"]):
            if row["in_kb"] or not (page := pages.get(row["page"])):
                continue
            remaining = unmatched[row["page"]]
            if fact := next((fact for fact in remaining if _matches_fact(row, fact)), None):
                remaining.remove(fact)
                outcomes.append((row, fact))
            elif _is_annotated(row, page) and not any(
                fact["optional"] and _matches_fact(row, fact) for fact in page["facts"]
            ):
                outcomes.append((row, None))
        return outcomes

    def compute_metrics(self, rows: list[Row], threshold: float) -> dict[str, float]:
        """Return the ranking metrics of all `rows`, and the other metrics at `threshold`."""
        missing = [fact for page in self.pages for fact in filter(is_missing_fact, page["facts"])]
        outcomes = [(row["confidence"], fact) for row, fact in self.match_rows(rows)]
        curve = PrecisionRecallCurve.from_scores(
            [confidence for confidence, _ in outcomes],
            [fact is not None for _, fact in outcomes],
            len(missing),
        )
        found = [fact for confidence, fact in outcomes if fact and confidence >= threshold]
        return {
            **curve.compute_metrics(threshold),
            "AP": curve.compute_auc(),
            "ECE": curve.compute_calibration_error(),
            **{
                name: sum(map(is_member, found)) / np.maximum(sum(map(is_member, missing)), 1)
                for name, is_member in RECALL_GROUPS.items()
            },
        }
