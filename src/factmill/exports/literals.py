"""XML Schema datatypes of the tails that are values.

The stored tables keep every tail as a string, so the datatype is inferred from its canonical form.
"""

from collections import Counter
from collections.abc import Collection

import polars as pl

from factmill.core.values import DATATYPE_PATTERNS, VALUE_PATTERN, VALUE_PREFIX
from factmill.storage.store import Store

_LEXICAL_FORM = pl.col("tail").str.strip_prefix(VALUE_PREFIX)
# Templates that complete a partial date, so that the calendar can validate it. 2000 is a leap year.
_FULL_DATES = {
    "date": _LEXICAL_FORM,
    "gYearMonth": _LEXICAL_FORM + "-01",
    "gMonthDay": "2000" + _LEXICAL_FORM.str.slice(1),
}


def _match_pattern(pattern: str) -> pl.Expr:
    return _LEXICAL_FORM.str.contains(f"^(?:{pattern})$")


def _match_datatype(*datatypes: str) -> pl.Expr:
    return _match_pattern("|".join(DATATYPE_PATTERNS[datatype] for datatype in datatypes))


def find_numeric_relations(store: Store) -> set[str]:
    """Return the relations whose KB tails are more often numbers than dates or possible years."""
    is_date = _match_datatype("gYear", *_FULL_DATES)
    vote = pl.when(is_date).then(-1).when(_match_datatype("decimal")).then(1).otherwise(0)
    vote_totals: Counter[str] = Counter()
    for batch in (
        store.iterate_batches("triples", ["relation", "tail"])
        if store.find_manifest("triples")
        else ()
    ):
        batch_totals = pl.DataFrame(batch).group_by("relation").agg(vote.sum())
        vote_totals.update(dict(batch_totals.iter_rows()))
    return {relation for relation, total in vote_totals.items() if total > 0}


def add_tail_datatypes(rows: pl.DataFrame, numeric_relations: Collection[str]) -> pl.DataFrame:
    """Add `is_value`, and each tail's `lexical_form` and `datatype`.

    `datatype` is null for an entity, and for a value that has none, such as a range or a quantity.
    """
    tail, mention = pl.col("tail"), pl.col("tail_text")
    # A KB entity with a name, such as 36 = Warsaw, has a numeric id and is not a number.
    is_named_entity = ~pl.col("tail_is_text") & (pl.col("tail_name") != tail)
    # Linked pages can give a numeric id to a name that the KB lacks, such as 7157 to "TP53".
    is_id_of_name = tail.str.contains("^[0-9]+$") & mention.str.contains(r"^\p{L}")
    is_id_of_name &= ~mention.str.ends_with(" " + tail.str.strip_chars_start("0"))  # AD 410
    is_value = tail.str.starts_with(VALUE_PREFIX) | (
        _match_pattern(VALUE_PATTERN) & ~is_named_entity & ~is_id_of_name
    )
    datatype = pl.coalesce(
        *(
            pl.when(
                _match_datatype(name), full_date.str.to_date("%Y-%m-%d", strict=False).is_not_null()
            ).then(pl.lit(name))
            for name, full_date in _FULL_DATES.items()
        ),
        pl.when(_match_datatype("gYear"), _mark_years(numeric_relations)).then(pl.lit("gYear")),
        pl.when(_match_datatype("decimal")).then(
            pl.when(_LEXICAL_FORM.str.contains(".", literal=True))
            .then(pl.lit("decimal"))
            .otherwise(pl.lit("integer"))
        ),
    )
    return rows.with_columns(
        is_value=is_value, lexical_form=_LEXICAL_FORM, datatype=pl.when(is_value).then(datatype)
    )


def _mark_years(numeric_relations: Collection[str]) -> pl.Expr:
    """Return whether each four-digit tail is a year, since a number or a code has the same form."""
    mention = pl.col("tail_text")
    return (
        # The text of a year has an era where its id has a minus sign or a leading zero.
        pl.when(_LEXICAL_FORM.str.contains("^[-0]"))
        .then(~mention.str.contains("^(?:[-−–0]|minus)"))
        # 1500 is a count if it is written "1,500", or if the relation's other tails are numbers.
        # One or two digits are the end of a range, as in "1997-98".
        .otherwise(
            mention.str.contains("[0-9]{4}|^[0-9]{1,2}$")
            & ~pl.col("relation").is_in(list(numeric_relations))
        )
    )
