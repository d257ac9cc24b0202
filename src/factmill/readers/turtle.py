"""Parse Turtle and TriG with Oxigraph, into the terms of the equivalent N-Triples."""

import hashlib
import io
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from factmill.core.errors import FactmillError
from factmill.readers.files import File, read_line_chunks
from factmill.readers.read_statistics import ReadStatistics

_BATCH_TERMS = 30_000


class _Utf8Stream(io.RawIOBase):
    """The text of a file as UTF-8 with no byte order mark, which is what Oxigraph requires."""

    def __init__(self, file: File) -> None:
        self._chunks = filter(None, map("".join, read_line_chunks(file)))
        self._chunk = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if byte_count := self._chunk.readinto(buffer):
            return byte_count
        self._chunk = io.BytesIO(next(self._chunks, "").encode())
        return self._chunk.readinto(buffer)


def read_turtle(file: File, statistics: ReadStatistics) -> Iterator[pa.Array]:
    """Yield arrays with the subject, predicate and object of triple i at 3i, 3i + 1 and 3i + 2."""
    from pyoxigraph import BlankNode, RdfFormat, Triple, parse

    # Oxigraph labels anonymous nodes randomly, and a label is local to its file.
    file_hash = hashlib.sha256(file.name.encode()).hexdigest()[:8]
    numbers_by_label: dict[str, int] = {}

    def format_node(node: object) -> str:
        if not isinstance(node, BlankNode):
            return str(node)
        statistics.uses_file_name = True
        return f"_:{file_hash}-{numbers_by_label.setdefault(node.value, len(numbers_by_label))}"

    # TriG is a superset of Turtle.
    quads = parse(io.BufferedReader(_Utf8Stream(file)), RdfFormat.TRIG, lenient=True)
    terms: list[str] = []
    rejected_line_number = None
    while True:
        try:
            subject, predicate, tail, _ = next(quads)
        except StopIteration:
            break
        except SyntaxError as error:
            if error.end_lineno != error.lineno:
                raise FactmillError(
                    f"{file}, line {error.lineno}: a quote or an IRI is not terminated on this "
                    "line, so the statements after it cannot be parsed"
                ) from None
            # The parser resumes at the next statement, and may report one fault several times.
            if error.lineno != rejected_line_number:
                rejected_line_number = error.lineno
                statistics.records += 1
                statistics.reject_record(file, error.lineno or 1, error.msg.partition(": ")[2])
            continue
        statistics.records += 1
        if isinstance(tail, Triple):
            statistics.dropped["statements about other statements"] += 1
            continue
        terms += format_node(subject), str(predicate), format_node(tail)
        if len(terms) >= _BATCH_TERMS:
            yield pa.array(terms, pa.string())
            terms = []
    yield pa.array(terms, pa.string())
