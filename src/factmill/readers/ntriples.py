"""Split N-Triples and N-Quads into terms, with Arrow kernels on blocks of about 1 MB.

The grammar is more lenient than the standard's, which the Freebase dump does not satisfy.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from factmill.core.ragged_arrays import Array
from factmill.readers.files import NOT_UTF8, File, read_blocks
from factmill.readers.read_statistics import ReadStatistics

_IRI = r"<[^<>\s]*>"
_NODE = rf'(?:{_IRI}|_:[^<>"\s]+)'
_ESCAPE = r"""\\(?:[tbnrf"'\\]|x[[:xdigit:]]{2}|u[[:xdigit:]]{4}|U00[01][[:xdigit:]]{5})"""
_OBJECT = rf'(?:{_NODE}|"(?:[^"\\]|{_ESCAPE})*"(?:@[a-zA-Z0-9-]+|\^\^{_IRI})?)'
_CANONICAL_LINE = rf"^{_NODE}\s{_IRI}\s{_OBJECT}\s\.$"
# The fourth term is the graph of a quad.
_ANY_LINE = rf"^\s*({_NODE})\s*({_IRI})\s*({_OBJECT})\s*(?:{_NODE}\s*)?\.\s*(?:#.*)?$"
_INVALID_LINE_REASON = "expected <head> <relation> <tail> . with valid escape sequences"


def read_ntriples(file: File, statistics: ReadStatistics) -> Iterator[pa.Array]:
    """Yield arrays with the subject, predicate and object of triple i at 3i, 3i + 1 and 3i + 2."""
    for first_line_number, block in read_blocks(file, b"\n"):
        if b"\r" in block:
            block = b"\n".join(block.splitlines())
        lines = pc.split_pattern(pa.array([block], pa.binary()), b"\n").flatten()
        lines, is_valid = _canonicalize_lines(lines)
        reasons_by_index = dict.fromkeys(np.flatnonzero(~is_valid).tolist(), _INVALID_LINE_REASON)
        reasons_by_index |= dict.fromkeys(_find_invalid_utf8(lines), NOT_UTF8)
        is_valid[list(reasons_by_index)] = False
        statistics.records += int(is_valid.sum())
        for index, reason in reasons_by_index.items():
            if lines[index].as_py().strip()[:1] not in (b"", b"#"):
                statistics.records += 1
                statistics.reject_record(file, first_line_number + index, reason)
        without_periods = pc.binary_slice(lines.filter(is_valid), 0, -2)
        yield pc.ascii_split_whitespace(without_periods.view(pa.string()), max_splits=2).flatten()


def _canonicalize_lines(lines: pa.Array) -> tuple[pa.Array, Array]:
    """Rewrite each valid line as `subject predicate object .`, and return a mask of them."""
    is_valid = np.array(pc.match_substring_regex(lines, _CANONICAL_LINE))
    # Capturing groups are slow, so they are applied only to the remaining lines.
    needs_rewriting = np.zeros(len(lines), bool)
    needs_rewriting[~is_valid] = pc.match_substring_regex(lines.filter(~is_valid), _ANY_LINE)
    if needs_rewriting.any():
        rewritten = pc.replace_substring_regex(
            lines.filter(needs_rewriting), _ANY_LINE, r"\1 \2 \3 ."
        )
        lines = pc.replace_with_mask(lines, pa.array(needs_rewriting), rewritten)
    return lines, is_valid | needs_rewriting


def _find_invalid_utf8(lines: pa.Array) -> list[int]:
    """Return the indices of the elements of the binary array `lines` that are not UTF-8."""
    try:
        lines.cast(pa.string())
    except pa.ArrowInvalid:
        return [
            index
            for index, line in enumerate(lines.to_pylist())
            if line.decode(errors="ignore").encode() != line
        ]
    return []
