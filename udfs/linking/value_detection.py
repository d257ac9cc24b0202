"""Finds dates, numbers and quantities, and links them to the KB's values."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import pandas as pd

from factmill.core.ragged_arrays import Array, compute_offsets, concatenate_ranges
from factmill.core.values import VALUE_PREFIX, Value, ValueSpan, get_value_parser, make_interval
from factmill.udfs.linking.catalog import EntityCatalog
from factmill.udfs.text import word_classes
from factmill.udfs.text.characters import DIGIT, SYLLABIC
from factmill.udfs.text.terms import hash_words
from factmill.udfs.text.word_classes import TermFeatures

_VALUE_PREFIXES = hash_words(["AD", "minus", "US"])
_NO_VALUE = Value("", is_date=False)


@dataclass
class ValueMentions:
    """Disjoint, sorted spans of characters. A span with no id is a time or a code."""

    starts: Array
    ends: Array
    ids: Array
    is_date: Array
    entities: Array
    """The KB entity that each value is, or -1."""

    def select_spans(self, selection: Array) -> Self:
        return type(self)(*(getattr(self, field.name)[selection] for field in fields(self)))


def find_values(features: TermFeatures, language: str, catalog: EntityCatalog) -> ValueMentions:
    parser, string = get_value_parser(language), features.terms.text.string
    found = list(parser.find_spellings(string, _find_start_offsets(features).tolist()))
    bases = np.array([start for start, _ in found], dtype=np.int64)
    codes, spellings = pd.factorize(np.array([spelling for _, spelling in found], dtype=object))
    groups = _merge_known_ranges([parser.get_spans(spelling) for spelling in spellings], catalog)
    spans = [span for group in groups for span in group]
    values = [span.value or _NO_VALUE for span in spans]
    ids = np.array([value.id for value in values], dtype=object)
    entities = catalog.find_values([value.key for value in values])
    # A KB that omits the unit still has the quantity.
    unitless = catalog.find_values([value.amount for value in values])
    distinct = ValueMentions(
        np.array([span.start for span in spans], dtype=np.int64),
        np.array([span.end for span in spans], dtype=np.int64),
        np.where(catalog.mark_entity_ids(ids.tolist()), VALUE_PREFIX + ids, ids),
        np.array([value.is_date for value in values], dtype=bool),
        np.where(entities >= 0, entities, unitless),
    )
    counts = np.array([len(group) for group in groups], dtype=np.int64)
    mentions = distinct.select_spans(
        concatenate_ranges(compute_offsets(counts)[codes], counts[codes])
    )
    bases = np.repeat(bases, counts[codes])
    return replace(mentions, starts=mentions.starts + bases, ends=mentions.ends + bases)


def _merge_known_ranges(
    groups: list[list[ValueSpan]], catalog: EntityCatalog
) -> list[list[ValueSpan]]:
    """Return `groups` with the two ends of a date range as one value, if the KB has that."""
    intervals = {
        index: make_interval(group[0].value, group[1].value)
        for index, group in enumerate(groups)
        if len(group) == 2 and group[0].value and group[1].value
    }
    entities = catalog.find_values([interval.id for interval in intervals.values()])
    for (index, interval), entity in zip(intervals.items(), entities.tolist(), strict=True):
        if entity >= 0:
            groups[index] = [ValueSpan(groups[index][0].start, groups[index][1].end, interval)]
    return groups


def _find_start_offsets(features: TermFeatures) -> Array:
    """Return the offsets at which a value can start."""
    terms, touches, is_digit = features.terms, features.touches_previous, features.is_digit
    follows, precedes = features.shift_forward, features.shift_backward
    # The digits of IL-8 or COVID-19 belong to a name, and those of mid-2003 do not.
    is_name = features.is_capitalized & ~features.has_class(word_classes.MONTH)
    is_name &= (
        features.is_second_upper | (terms.lengths <= 2) | ~precedes(precedes(terms.lengths == 4))
    )
    is_decimal_part = follows(
        features.is_symbol(".,") & touches & follows(terms.character_classes >= DIGIT)
    )
    is_number = is_digit & ~follows(features.is_hyphen & follows(is_name))
    is_number &= ~(is_decimal_part & touches & (terms.lengths != 4))
    is_currency = features.is_symbol("$€£₹") & precedes(is_digit)
    # A dash that follows a value separates a range, even with a space before it.
    is_dash = features.is_symbol("-")
    ends_value = (
        is_digit
        | is_dash
        | features.is_symbol(")?%")
        | ((terms.character_classes == SYLLABIC) & follows(is_digit))
    )
    is_sign = (is_dash | features.is_symbol("+")) & precedes((is_digit | is_currency) & touches)
    is_sign &= ~(touches & follows(terms.character_classes >= DIGIT)) & ~(
        follows(ends_value) & ~features.starts_column
    )
    is_near_digit = precedes(is_digit | precedes(is_digit | precedes(is_digit)))
    is_month = features.has_class(word_classes.MONTH)
    is_month &= features.is_capitalized | ~features.has_class(word_classes.STOP_WORD)
    is_prefix = np.logical_or.reduce([terms.hashes == prefix for prefix in _VALUE_PREFIXES])
    # These characters start the Chinese, Japanese and Korean words for BC.
    is_era = features.is_symbol("公西紀기")
    return terms.starts[
        is_number | is_currency | is_sign | ((is_month | is_prefix | is_era) & is_near_digit)
    ]
