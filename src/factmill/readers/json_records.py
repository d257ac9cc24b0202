"""Split a JSON Lines file, or a file with one JSON array or object, into undecoded records."""

import itertools
from collections.abc import Iterator

import msgspec

from factmill.core.errors import FactmillError
from factmill.readers.files import File, read_bytes, read_records


def read_json_records(file: File) -> Iterator[tuple[int, bytes]]:
    """Return an iterator over (line number, record) pairs.

    JSON Lines, arrays with one element per line, and any subset of the lines of such an array are
    streamed. Any other array is loaded into memory, and each element's 1-based position replaces
    its line number.
    """
    remaining_lines = read_records(file)
    leading_lines = list(itertools.islice(remaining_lines, 2))
    lines = itertools.chain(leading_lines, remaining_lines)
    first_line, second_line, *_ = [*(line.strip() for _, line in leading_lines), b"", b""]

    second_line_is_object = second_line.startswith(b"{") and second_line.endswith((b"}", b"},"))
    is_array = first_line.startswith(b"[")
    if (first_line == b"[" and second_line_is_object) or not (is_array or first_line == b"{"):
        return _strip_array_syntax(lines)
    content = read_bytes(file)
    try:
        json_array = content if is_array else b"[%s]" % content
        return enumerate(map(bytes, msgspec.json.decode(json_array, type=list[msgspec.Raw])), 1)
    except (ValueError, RecursionError) as error:
        raise FactmillError(
            f"{file}: expected one JSON object per line, or one JSON array: {error}"
        ) from None


def _strip_array_syntax(lines: Iterator[tuple[int, bytes]]) -> Iterator[tuple[int, bytes]]:
    """Yield `lines` without the brackets and commas of an enclosing array."""
    for line_number, line in lines:
        if record := line.strip(b"[], \t"):
            yield line_number, record
