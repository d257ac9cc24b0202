"""Escaping of text that a spreadsheet would evaluate as a formula (CSV injection)."""

import re

import pyarrow as pa
import pyarrow.compute as pc

_ID_COLUMNS = {"head", "relation", "tail", "page"}
_FORMULA_PATTERN = r"^[=+\-@\t\r]"
_SIGNED_NUMBER_PATTERN = r"^[+-][\d.,]+$"
# Ids are join keys, so they are escaped only if the formula could call a function or a program.
ACTIVE_FORMULA_PATTERN = r"(?s)^(?:=|[+\-@\t\r].*[(|!])"


def escape_formulas(column_name: str, column: pa.Array) -> pa.Array:
    """Prefix `'` to each string in `column` that a spreadsheet would evaluate."""
    if not pa.types.is_string(column.type):
        return column
    pattern = ACTIVE_FORMULA_PATTERN if column_name in _ID_COLUMNS else _FORMULA_PATTERN
    is_formula = pc.match_substring_regex(column, pattern)
    if not is_formula.true_count:
        return column
    is_formula = pc.and_not(is_formula, pc.match_substring_regex(column, _SIGNED_NUMBER_PATTERN))
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", column, ""), column)


def unescape_id(identifier: str) -> str:
    """Remove the `'` prefix that `escape_formulas` adds to an id."""
    is_escaped = identifier.startswith("'") and re.match(ACTIVE_FORMULA_PATTERN, identifier[1:])
    return identifier[1:] if is_escaped else identifier
