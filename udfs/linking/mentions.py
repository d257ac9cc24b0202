"""Mentions of names and anaphors, as parallel arrays."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import pyarrow as pa

from factmill.core.ragged_arrays import Array

# Bits of `Mentions.flags`.
(
    IS_TITLE,  # The page's title, which precedes its text and has no span.
    IS_LINK,
    IS_PRONOUN,
    IS_OBJECT_PRONOUN,
    IS_NOMINAL,  # "It", or "the company"
    IS_SUBJECT,
    IS_KB_NAME,  # The text is the name, not an alias, of the first candidate.
    IS_DOUBTFUL,  # A capitalized word that is a name only if the page uses it as one elsewhere.
    AFTER_HONORIFIC,
    AFTER_MALE_TITLE,
    AFTER_FEMALE_TITLE,
    AFTER_LOCATIVE,
    AFTER_ARTICLE,
    AFTER_BRACKET,
    AFTER_CORPORATE_VERB,
) = (1 << bit for bit in range(15))
IS_ANAPHOR = IS_PRONOUN | IS_NOMINAL


@dataclass
class CandidateTable:
    """Ranges of KB entities, each range sorted by descending probability."""

    entities: Array
    probabilities: Array


@dataclass
class Mentions:
    pages: Array
    starts: Array
    ends: Array
    sentences: Array
    flags: Array
    ner_types: Array
    texts: pa.Array
    """For a title or a link, the name in it."""
    qualifiers: pa.Array
    candidate_starts: Array
    """With `candidate_counts`, a range of a `CandidateTable`, which is empty for a new name."""
    candidate_counts: Array

    def __len__(self) -> int:
        return len(self.pages)

    def has_flag(self, mask: int) -> Array:
        return self.flags & mask > 0

    def select_rows(self, indices: Array) -> Self:
        columns = {field.name: getattr(self, field.name).take(indices) for field in fields(self)}
        return replace(self, **columns)


def merge_mentions(*parts: tuple[Mentions, CandidateTable]) -> tuple[Mentions, CandidateTable]:
    """Return the mentions of all `parts` in text order, with one table of their candidates."""
    shifted, candidate_count = [], 0
    for mentions, table in parts:
        shifted.append(
            replace(mentions, candidate_starts=mentions.candidate_starts + candidate_count)
        )
        candidate_count += len(table.entities)
    columns = (
        (pa.concat_arrays if isinstance(column[0], pa.Array) else np.concatenate)(list(column))
        for column in zip(*(vars(mentions).values() for mentions in shifted), strict=True)
    )
    merged = Mentions(*columns)
    tables = zip(*(vars(table).values() for _, table in parts), strict=True)
    order = np.argsort(2 * merged.starts - merged.has_flag(IS_TITLE), kind="stable")
    return merged.select_rows(order), CandidateTable(*map(np.concatenate, tables))
