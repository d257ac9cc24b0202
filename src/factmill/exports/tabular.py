"""Encoding of rows as TSV, CSV, JSON Lines and JSON."""

import io
from collections.abc import Iterator, Sequence

import polars as pl
import pyarrow as pa

from factmill.core.formula_escaping import escape_formulas
from factmill.evaluation.fact_selection import Batches


def encode_delimited_rows(rows: pl.DataFrame, separator: str = ",") -> bytes:
    """Return `rows` without a header, quoted as Python's `csv` module expects."""
    buffer = io.BytesIO()
    flat_rows = rows.with_columns(pl.col(pl.List(pl.String)).list.join("|"))
    # Polars quotes an empty string, but writes null as an empty field.
    flat_rows.with_columns(pl.col(pl.String).replace("", None)).write_csv(
        buffer, include_header=False, separator=separator, line_terminator="\r\n"
    )
    return buffer.getvalue()


def encode_header(column_names: Sequence[str], separator: str = ",") -> bytes:
    return f"{separator.join(column_names)}\r\n".encode()


def encode_delimited_table(batches: Batches, schema: pa.Schema, separator: str) -> Iterator[bytes]:
    """Yield the header and then the rows, with spreadsheet formulas escaped."""
    yield encode_header(schema.names, separator)
    for batch in batches:
        columns = {name: escape_formulas(name, batch[name]) for name in schema.names}
        yield encode_delimited_rows(pl.DataFrame(pa.record_batch(columns)), separator)


def encode_json_lines(batches: Batches) -> Iterator[bytes]:
    for batch in batches:
        buffer = io.BytesIO()
        pl.DataFrame(batch).write_ndjson(buffer)
        yield buffer.getvalue()


def encode_json_array(batches: Batches) -> Iterator[bytes]:
    """Yield one JSON array, with an object on each line."""
    yield b"["
    separator = b"\n"
    for lines in filter(None, encode_json_lines(batches)):
        # JSON escapes the newlines in strings, so each remaining newline ends an object.
        yield separator + lines.rstrip().replace(b"\n", b",\n")
        separator = b",\n"
    yield b"\n]\n"
