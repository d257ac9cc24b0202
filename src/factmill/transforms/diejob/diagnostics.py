"""Report mismatches between DIEJOB's configuration, corpus and KB, with the closest matches."""

from collections.abc import Collection, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from rapidfuzz import fuzz, process

from factmill.conf.settings import Relation
from factmill.core.errors import FactmillError
from factmill.core.name_normalization import normalize_name, normalize_singular_name
from factmill.udfs.diejob.kb_index import KbIndex

_MAX_HEADINGS = 10_000
_TITLE_SAMPLE_SIZE = 100
_MAX_SUGGESTIONS = 3


def build_training_error(reasons: Sequence[str]) -> FactmillError:
    """Return the error that reports why DIEJOB has no usable training data."""
    separator = " " if len(reasons) == 1 else "\n  "
    return FactmillError(separator.join(["cannot train DIEJOB:", *reasons]))


def _find_closest_matches(name: str, choices: Collection[str]) -> list[str]:
    matches = process.extract(name, list(choices), processor=normalize_name, limit=_MAX_SUGGESTIONS)
    return [choice for choice, _, _ in matches]


def check_concepts(kb_index: KbIndex) -> None:
    """Raise FactmillError if a relation is configured with a concept that has no instances."""
    kb_concepts = sorted(kb_index.concepts["concept"].unique().to_pylist())
    for relation, concepts in kb_index.concepts_by_relation.items():
        for concept in set(concepts).difference(kb_concepts):
            suggestions = ", ".join(_find_closest_matches(concept, kb_concepts))
            raise FactmillError(
                f"relations.{relation}.concepts: `kb.concepts` has no instance of `{concept}`"
                + (f"; closest matches: {suggestions}" if suggestions else "")
            )


def check_headings(pages: DataFrame, relations: Mapping[str, Relation]) -> list[str]:
    """Return a warning for each configured heading that is absent from the structured corpus.

    Raise FactmillError if all of them are absent.
    """
    headings = pages.where("structured").select(
        F.explode(F.col("sections")["heading"]).alias("heading")
    )
    ranked_headings = headings.groupBy("heading").count().orderBy(F.desc("count"), "heading")
    heading_counts = {
        row["heading"]: row["count"] for row in ranked_headings.limit(_MAX_HEADINGS).collect()
    }
    heading_keys = set(map(normalize_singular_name, heading_counts))
    configured_headings = [
        (name, heading) for name, relation in relations.items() for heading in relation.sections
    ]
    warnings = []
    for relation_name, heading in configured_headings:
        if normalize_singular_name(heading) not in heading_keys:
            matches = _find_closest_matches(heading, heading_counts)
            suggestions = ", ".join(f"`{match}` ({heading_counts[match]:,})" for match in matches)
            warnings.append(
                f"relations.{relation_name}.sections: the heading `{heading}` matches none of the "
                f"{sum(heading_counts.values()):,} sections in the structured corpus. "
                f"Closest matches: {suggestions or 'none'}"
            )
    if len(warnings) == len(configured_headings):
        raise build_training_error(warnings)
    return warnings


def check_titles(lists: DataFrame, kb_index: KbIndex) -> list[str]:
    """Return a warning if some page titles match no KB head. Raise FactmillError if none match."""
    titles = lists.where(~F.col("score_only")).select("head", "head_in_kb").distinct()
    title_counts = dict(map(tuple, titles.groupBy("head_in_kb").count().collect()))
    if not title_counts:
        raise build_training_error(["no page outside `score_only` contains a noun phrase"])
    matched_count, unmatched_count = title_counts.get(True, 0), title_counts.get(False, 0)
    if not unmatched_count:
        return []

    unmatched_titles = titles.where(~F.col("head_in_kb"))
    sampled_titles = unmatched_titles.orderBy(F.xxhash64("head")).limit(_TITLE_SAMPLE_SIZE)
    is_head = pc.is_in(kb_index.entities["id"], pa.array(kb_index.triples["head"].unique()))
    head_names = sorted(kb_index.entities["name"].filter(is_head).to_pylist())
    head_keys = list(map(normalize_name, head_names))
    scored_matches = []
    for row in sampled_titles.collect() if head_names else ():
        title = row["head"]
        _, score, index = process.extract(
            normalize_name(title), head_keys, scorer=fuzz.ratio, limit=1
        )[0]
        scored_matches.append((score, f"`{title}` (the KB has `{head_names[index]}`)"))
    best_matches = sorted(scored_matches, reverse=True)[:_MAX_SUGGESTIONS]
    suggestions = ", ".join(description for _, description in best_matches)
    warning = (
        f"{unmatched_count:,} of {matched_count + unmatched_count:,} titles match no head of the "
        f"KB, so their pages produce no training labels. Closest matches: {suggestions}"
    )
    if not matched_count:
        raise build_training_error([warning])
    return [warning]


def check_seeds(set_sizes: Mapping[str, Mapping[str, int]], lists: DataFrame) -> list[str]:
    """Return a warning for each relation that has no seed.

    `set_sizes` maps each relation, in mask bit order, to the size of each of its mention sets.
    """
    warnings = []
    for index, (relation, sizes) in enumerate(set_sizes.items()):
        if not sizes.get("Rs"):
            labelled_count = lists.where(f"structured and label_mask & {1 << index}L != 0").count()
            section_list_count = lists.where(f"section_mask & {1 << index}L != 0").count()
            warnings.append(
                f"{relation} has no seed: none of the {section_list_count:,} lists in its sections "
                f"contains a KB tail of the page's head. Lists that contain one: "
                f"{labelled_count:,} in other sections, {sizes.get('Rt', 0):,} in the target "
                "corpus."
            )
    return warnings
