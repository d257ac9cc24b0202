"""Convert arrays of RDF terms in N-Triples syntax to entity ids and canonical values."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from factmill.core.ragged_arrays import Array
from factmill.core.values import format_quantity
from factmill.readers.statements import MAX_VALUE_CHARACTERS

# An IRI in one of these namespaces is identified by its local name, as in the KB's other formats.
_NAMESPACES = (
    "http://rdf.freebase.com/ns/",
    "http://rdf.basekb.com/ns/",
    "http://www.wikidata.org/entity/",
    "http://www.wikidata.org/prop/direct/",
)
_ESCAPE_SEQUENCE = re.compile(
    r"\\(?:u([0-9a-fA-F]{4})|U(00[01][0-9a-fA-F]{5})|x([0-9a-fA-F]{2})|(.))"
)
_CONTROL_ESCAPE_REPLACEMENTS = dict.fromkeys("tbnrf", " ")
_DATE_DATATYPE = re.compile(r"#(?:date|datetime|datetimestamp|gyear|gyearmonth)>$")
_NUMBER_DATATYPE = re.compile(r"#(?:decimal|double|float|int|long|short|\w*integer)>$")
_DATE_PATTERN = r"^\+?(-?\d{4,}(?:-\d\d){0,2})(?:[TZ].*|[-+]\d\d:\d\d)$"
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d\d?)?")
# Only numbers that match this pattern differ from their canonical form.
_NON_CANONICAL_NUMBER_PATTERN = r"^[+.]|^-?0\d|^-0|[eE]|\.(?:\d*0)?$"


def convert_to_mask(values: pa.Array) -> Array:
    """Copy an Arrow boolean array to a writable NumPy array."""
    return np.array(values.to_numpy(zero_copy_only=False))


def map_selected_values(texts: pa.Array, mask: Array, function: Callable[[str], str]) -> pa.Array:
    """Apply `function` to the elements in `mask`. Only these are converted to Python."""
    if not mask.any():
        return texts
    replacements = pa.array(map(function, texts.filter(mask).to_pylist()), pa.string())
    return pc.replace_with_mask(texts, pa.array(mask), replacements)


def parse_node_ids(nodes: pa.Array) -> pa.Array:
    """Strip the angle brackets and any of `_NAMESPACES` from each IRI, and unescape it."""
    ids = pc.ascii_trim(nodes, "<>")
    for namespace in _NAMESPACES:
        if (has_namespace := pc.starts_with(ids, namespace)).true_count:
            local_names = pc.binary_slice(ids.view(pa.binary()), len(namespace), 1 << 30)
            ids = pc.if_else(has_namespace, local_names.view(pa.string()), ids)
    return _unescape_strings(ids)


def _decode_escape_sequence(match: re.Match[str]) -> str:
    if code_point := match[1] or match[2] or match[3]:
        return chr(min(int(code_point, 16), 0x10FFFF))
    return _CONTROL_ESCAPE_REPLACEMENTS.get(match[4], match[4])


def _unescape_string(text: str) -> str:
    unescaped = _ESCAPE_SEQUENCE.sub(_decode_escape_sequence, text)
    # Java escapes a supplementary character as a surrogate pair, which this round trip combines.
    return unescaped.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _unescape_strings(texts: pa.Array) -> pa.Array:
    data_buffer = texts.buffers()[2] or pa.py_buffer(b"")
    if b"\\" not in data_buffer.to_pybytes():
        return texts
    return map_selected_values(
        texts, convert_to_mask(pc.match_substring(texts, "\\")), _unescape_string
    )


def parse_literals(literals: pa.Array, language: str) -> tuple[pa.Array, Array]:
    """Return the value of each literal, and a mask of the non-empty, short values in `language`."""
    # Even elements are the lexical forms; odd elements are the language tags or datatypes.
    parts = pc.split_pattern(literals, '"', max_splits=1, reverse=True).flatten()
    lexical_forms = pc.binary_slice(parts[0::2].view(pa.binary()), 1, 1 << 30).view(pa.string())
    values = pc.utf8_trim_whitespace(_unescape_strings(lexical_forms))
    suffixes = parts[1::2].dictionary_encode()
    distinct_flags = [
        _classify_literal_suffix(suffix.lower(), language)
        for suffix in suffixes.dictionary.to_pylist()
    ]
    flags = np.array(distinct_flags, bool).reshape(-1, 3)[suffixes.indices.to_numpy()]
    matches_language, is_date, is_number = flags.T
    if is_date.any():
        dates = pc.replace_substring_regex(values.filter(is_date), _DATE_PATTERN, r"\1")
        values = pc.replace_with_mask(values, pa.array(is_date), dates)
    numbers = values.filter(is_number)
    is_number[is_number.copy()] = pc.match_substring_regex(numbers, _NON_CANONICAL_NUMBER_PATTERN)
    values = map_selected_values(values, is_number, _format_number)
    lengths = pc.utf8_length(values).to_numpy()
    return values, matches_language & (lengths > 0) & (lengths <= MAX_VALUE_CHARACTERS)


def _format_number(text: str) -> str:
    return format_quantity(text) if _NUMBER.fullmatch(text) else text


def _classify_literal_suffix(suffix: str, language: str) -> tuple[bool, bool, bool]:
    """Return (matches `language`, is a date, is a number) for a lowercase tag or datatype."""
    # "mul" is the code for text that is common to multiple languages.
    has_language = suffix[1:].partition("-")[0] in (language.partition("-")[0], "mul")
    return (
        has_language or not suffix.startswith("@"),
        bool(_DATE_DATATYPE.search(suffix)),
        bool(_NUMBER_DATATYPE.search(suffix)),
    )
