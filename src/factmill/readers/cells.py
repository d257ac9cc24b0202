"""Low-level table parsing: delimited or Parquet rows as Arrow batches of trimmed string cells."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from factmill.core.errors import FactmillError
from factmill.core.ragged_arrays import Array, build_list_array, compute_offsets
from factmill.readers.files import MAX_RECORD_BYTES, File, read_blocks, read_line_chunks

_ROW_TYPE = pa.list_(pa.string())
_QUOTED_CELL_PATTERN = r'^"(?:[^"]|"")*"$'
_OPENING_QUOTE = re.compile(rb'"(?<=[\t\r\n]")')
_BATCH_ROWS = 1000
# The magic number, and the first byte of the Thrift structure that follows it.
PARQUET_SIGNATURE = b"PAR1\x15"


@dataclass(frozen=True)
class Dialect:
    """The properties of a delimited file that its header determines."""

    separator: str
    column_count: int
    has_prose: bool
    """Whether a cell is expected to contain paragraphs of text."""

    def contains_other_rows(self, row: list[str]) -> bool:
        """Return whether each line of a multi-line `row` would be a complete row by itself.

        This is the result of an opening quote that is closed only by a quote in a later row.
        """
        text = self.separator.join(row).replace("\r", "\n").rstrip("\n")
        separator_count = self.column_count - 1
        # The last line alone rules out most rows, without the cost of splitting them.
        if text.count(self.separator, text.rfind("\n")) != separator_count:
            return False
        lines = list(filter(str.strip, text.split("\n")))
        if len(lines) < 2 or lines[0].count(self.separator) < separator_count:
            return False
        if any(line.count(self.separator) != separator_count for line in lines[1:]):
            return False
        if not self.has_prose:
            return True
        return separator_count > 0 and not any(map(self._is_prose, lines[1:]))

    def _is_prose(self, line: str) -> bool:
        """Return whether the separators in `line` are more likely to be punctuation."""
        if self.separator == "\t":
            return False
        has_identifier = any(" " not in cell for cell in line.split(self.separator))
        return f"{self.separator} " in line or not has_identifier


@dataclass
class CellBatch:
    """A batch of rows, each of which may have a different number of cells."""

    line_numbers: Array
    """The number of each row's last line. For Parquet, the 1-based row number."""
    cell_counts: Array
    values: pa.Array
    """The cells of all rows, flattened in row-major order."""

    def get_column(self, index: int) -> pa.Array:
        """Return cell `index` of each row, or an empty string for a row with too few cells."""
        row_starts = compute_offsets(self.cell_counts)[:-1]
        value_indices = pa.array(row_starts + index, mask=self.cell_counts <= index)
        return self.values.take(value_indices).fill_null("")

    def compute_row_widths(self) -> Array:
        """Return the cell count of each row, excluding trailing empty cells."""
        non_empty_indices = np.flatnonzero(pc.binary_length(self.values))
        row_offsets = compute_offsets(self.cell_counts)
        cumulative_counts = np.searchsorted(non_empty_indices, row_offsets[1:])
        last_non_empty_indices = np.append(-1, non_empty_indices)[cumulative_counts]
        return np.maximum(last_non_empty_indices + 1 - row_offsets[:-1], 0)


def split_line(line: str, separator: str) -> list[str]:
    """Split one line of delimited text into trimmed cells."""
    if separator == "\t":
        return _split_tsv_lines([line], 1).values.to_pylist()
    return [cell.strip() for cell in next(_create_csv_reader([line], separator, strict=False))]


def batch_rows(rows: list[list[str]], skip_rows: int) -> Iterator[CellBatch]:
    """Yield the elements of `rows` after the first `skip_rows`, numbered from 1."""
    for start in range(skip_rows, len(rows), _BATCH_ROWS):
        batch = pa.array(rows[start : start + _BATCH_ROWS], _ROW_TYPE)
        yield _build_cell_batch(start + 1 + np.arange(len(batch)), batch)


def read_delimited_cells(file: File, dialect: Dialect, skip_lines: int) -> Iterator[CellBatch]:
    """Yield the rows after the first `skip_lines` lines."""
    csv.field_size_limit(MAX_RECORD_BYTES)
    if dialect.separator != "\t" or _is_quoted_tsv(file, dialect, skip_lines):
        yield from _parse_csv_cells(file, dialect, skip_lines)
        return
    first_line_number = skip_lines + 1
    for lines in filter(None, _read_body_chunks(file, skip_lines)):
        yield _split_tsv_lines(lines, first_line_number)
        first_line_number += len(lines)


def read_parquet_cells(
    file: File, column_names: list[str], selected_names: set[str]
) -> Iterator[CellBatch]:
    """Yield the rows of a Parquet file. Columns not in `selected_names` are empty strings."""
    first_row_number = 1
    with file.open_stream() as stream:
        parquet_file = pq.ParquetFile(stream)
        for batch in parquet_file.iter_batches(_BATCH_ROWS, columns=sorted(selected_names)):
            row_count, column_count = len(batch), len(column_names)
            empty_column = pa.repeat(pa.scalar("", pa.large_string()), row_count)
            columns = [
                _cast_to_string(batch[name]) if name in selected_names else empty_column
                for name in column_names
            ]
            row_indices = np.arange(row_count)
            row_major_order = (row_indices[:, None] + row_count * np.arange(column_count)).ravel()
            values = pa.concat_arrays(columns).take(row_major_order)
            rows = build_list_array(np.full(row_count, column_count), values)
            yield _build_cell_batch(first_row_number + row_indices, rows)
            first_row_number += row_count


def _cast_to_string(column: pa.Array) -> pa.Array:
    """Cast `column` to strings, joining list elements with `|` and replacing nulls with ""."""
    if isinstance(column, pa.ListArray | pa.LargeListArray):
        column = pc.binary_join(column.cast(_ROW_TYPE), "|")
    return column.cast(pa.large_string()).fill_null("")


def _build_cell_batch(line_numbers: Array, rows: pa.Array) -> CellBatch:
    """Flatten the list array `rows` and trim the whitespace of each cell."""
    cell_counts = rows.value_lengths().to_numpy()
    return CellBatch(line_numbers, cell_counts, pc.utf8_trim_whitespace(rows.flatten()))


def _read_body_chunks(file: File, skip_lines: int) -> Iterator[list[str]]:
    """Yield chunks of lines, omitting the first `skip_lines` lines. A chunk may be empty."""
    for lines in read_line_chunks(file):
        yield lines[skip_lines:]
        skip_lines = max(skip_lines - len(lines), 0)


def _create_csv_reader(lines: Iterable[str], separator: str, strict: bool = True) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _parse_csv_cells(file: File, dialect: Dialect, skip_lines: int) -> Iterator[CellBatch]:
    """Parse quoted text. A batch ends with the first row that reads from a new chunk of lines."""
    rows: list[list[str]] = []
    # Element 0 is the last line of the previous batch; the others correspond to `rows`.
    row_end_lines = [0]
    chunk_count = 0

    def count_chunk(lines: list[str]) -> list[str]:
        nonlocal chunk_count
        chunk_count += 1
        return lines

    def build_batch() -> CellBatch:
        line_numbers = skip_lines + np.array(row_end_lines, np.int64)
        for index in np.flatnonzero(np.diff(line_numbers) > 1):
            if dialect.contains_other_rows(rows[index]):
                raise FactmillError(
                    f"{file}, line {line_numbers[index] + 1}: a quote opens a cell that is not "
                    f"closed until line {line_numbers[index + 1]}, and the lines between are "
                    'complete rows. Remove the quote, or write it as "" inside a quoted cell'
                )
        return _build_cell_batch(line_numbers[1:], pa.array(rows, _ROW_TYPE))

    chunks = map(count_chunk, _read_body_chunks(file, skip_lines))
    reader = _create_csv_reader(itertools.chain.from_iterable(chunks), dialect.separator)
    batch_chunk_number = 1
    try:
        for row in reader:
            rows.append(row)
            row_end_lines.append(reader.line_num)
            if chunk_count > batch_chunk_number:
                yield build_batch()
                rows, row_end_lines = [], row_end_lines[-1:]
                batch_chunk_number = chunk_count
    except csv.Error as error:
        line_number = skip_lines + row_end_lines[-1] + 1
        raise FactmillError(
            f"{file}, line {line_number}: unexpected or unterminated quote ({error})"
        ) from None
    yield build_batch()


def _is_quoted_tsv(file: File, dialect: Dialect, skip_lines: int) -> bool:
    """Return whether a TSV file uses valid CSV quoting, so that a cell may contain a newline."""
    # Without null bytes, the separators and quotes of UTF-16 are the same as those of ASCII.
    blocks = (b"\n" + block.replace(b"\0", b"") for _, block in read_blocks(file, b"\n"))
    blocks_with_quotes = (block for block in blocks if b'"' in block)
    if not any(map(_OPENING_QUOTE.search, blocks_with_quotes)):
        return False
    lines = itertools.chain.from_iterable(_read_body_chunks(file, skip_lines))
    reader = _create_csv_reader(lines, "\t")
    previous_line_number = 0
    try:
        for row in reader:
            if len(row) != dialect.column_count and "".join(row).strip():
                return False
            if reader.line_num > previous_line_number + 1 and dialect.contains_other_rows(row):
                return False
            previous_line_number = reader.line_num
    except csv.Error:
        return False
    return True


def _split_tsv_lines(lines: list[str], first_line_number: int) -> CellBatch:
    """Split each line at tabs.

    Most programs do not quote TSV, so quotes are literal unless they enclose an entire cell.
    """
    rows = pc.split_pattern(pa.array(lines, pa.string()), "\t")
    batch = _build_cell_batch(first_line_number + np.arange(len(lines)), rows)
    if pc.starts_with(batch.values, '"').true_count:
        is_quoted = pc.match_substring_regex(batch.values, _QUOTED_CELL_PATTERN)
        unquoted = pc.replace_substring(pc.utf8_slice_codeunits(batch.values, 1, -1), '""', '"')
        batch.values = pc.if_else(is_quoted, pc.utf8_trim_whitespace(unquoted), batch.values)
    return batch
