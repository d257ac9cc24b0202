"""Read delimited text, workbook and Parquet tables, detecting the header and validating rows."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from factmill.core.errors import FactmillError
from factmill.core.ragged_arrays import Array
from factmill.readers import cells
from factmill.readers.cells import CellBatch
from factmill.readers.files import File, read_lines
from factmill.readers.read_statistics import ReadStatistics
from factmill.readers.table_dates import DateConverter, TailBatch
from factmill.readers.table_schemas import TableSchema
from factmill.readers.workbooks import WORKBOOK_SIGNATURES, read_worksheets

_SEPARATORS = "\t,;|"
_HEADER_SEARCH_LINES = 50
_MAX_HEADER_CHARACTERS = 10_000

ColumnBatch = tuple[Array, list[pa.Array]]
"""The line numbers and the columns of a batch of rows."""


@dataclass(frozen=True)
class _HeaderCandidate:
    """A row that may be the header."""

    line_number: int
    names: list[str]
    separator: str = ""
    """Empty for Parquet and for a worksheet."""


@dataclass(frozen=True)
class Header:
    """A table's header row and the schema that it matches."""

    schema: TableSchema
    line_number: int
    """0 if the file has no header line."""
    separator: str
    names: list[str]
    column_indices: dict[str, int]
    """The index in `names` of each of the schema's columns that is present."""


@dataclass(frozen=True)
class _Table:
    """A delimited file, a Parquet file, or one worksheet."""

    location_prefix: str
    """The text that precedes a line or row number in an error message."""
    header_candidates: list[_HeaderCandidate]
    read_cells: Callable[[Header], Iterator[CellBatch]]
    """Yields the rows that follow a header."""
    worksheet_name: str = ""

    def format_location(self, line_number: int) -> str:
        return f"{self.location_prefix} {line_number}"


def find_header(file: File, schemas: Sequence[TableSchema]) -> Header:
    """Return the first line that matches one of `schemas` with any supported separator."""
    _, header = next(_match_tables(file, schemas, None))
    return header


def read_columns(
    file: File, schema: TableSchema, statistics: ReadStatistics | None = None
) -> Iterator[ColumnBatch]:
    """Yield batches of (line numbers, trimmed columns), in the order of `schema.columns`.

    A missing optional column is filled with empty strings. Blank rows, Markdown code fences and
    repeated header rows are skipped. Rows are counted in `statistics`, and one with an empty
    required cell is rejected. Without `statistics`, such a row raises FactmillError, as does any
    row with too many or too few cells.
    """
    for table, header in _match_tables(file, [schema], statistics):
        batches = _read_valid_rows(file, table, header, statistics)
        if schema.has_dates:
            batches = _convert_dates(batches, file, table, header)
        if table.worksheet_name and "id" in schema.optional:
            # A row number identifies a row only within its worksheet.
            prefix = f"{file.name}:{table.worksheet_name}"
            batches = _fill_ids(batches, schema.columns.index("id"), prefix)
            if statistics:
                statistics.uses_file_name = True
        yield from batches


def read_rows(
    file: File, schema: TableSchema, statistics: ReadStatistics | None = None
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and cells of each row, in the order of `schema.columns`."""
    for line_numbers, columns in read_columns(file, schema, statistics):
        rows = zip(*(column.to_pylist() for column in columns), strict=True)
        yield from zip(line_numbers.tolist(), map(list, rows), strict=True)


def _open_tables(file: File) -> Iterator[_Table]:
    """Yield each worksheet of a workbook, or the only table of any other file."""
    with file.open_stream() as stream:
        signature = stream.read(len(cells.PARQUET_SIGNATURE))
    if signature.startswith(WORKBOOK_SIGNATURES):
        for name, rows in read_worksheets(file):
            yield _open_worksheet(file, name, rows)
    elif signature == cells.PARQUET_SIGNATURE:
        yield _open_parquet(file)
    else:
        yield _open_delimited_text(file)


def _open_worksheet(file: File, name: str, rows: list[list[str]]) -> _Table:
    def read_cells(header: Header) -> Iterator[CellBatch]:
        return cells.batch_rows(rows, header.line_number)

    leading_rows = enumerate(rows[:_HEADER_SEARCH_LINES], 1)
    candidates = [_HeaderCandidate(number, row) for number, row in leading_rows if any(row)]
    return _Table(f"{file}, worksheet `{name}`, row", candidates, read_cells, name)


def _open_parquet(file: File) -> _Table:
    def read_cells(header: Header) -> Iterator[CellBatch]:
        selected_names = {header.names[index] for index in header.column_indices.values()}
        return cells.read_parquet_cells(file, header.names, selected_names)

    with file.open_stream() as stream:
        return _Table(
            f"{file}, row", [_HeaderCandidate(0, pq.read_schema(stream).names)], read_cells
        )


def _open_delimited_text(file: File) -> _Table:
    def read_cells(header: Header) -> Iterator[CellBatch]:
        has_prose = "text" in header.schema.columns
        dialect = cells.Dialect(header.separator, len(header.names), has_prose)
        return cells.read_delimited_cells(file, dialect, header.line_number)

    leading_lines = itertools.islice(read_lines(file), _HEADER_SEARCH_LINES)
    truncated_lines = [line[:_MAX_HEADER_CHARACTERS] for line in leading_lines]
    candidates = [
        _HeaderCandidate(line_number, cells.split_line(line, separator), separator)
        for line_number, line in enumerate(truncated_lines, 1)
        if line.strip()
        for separator in _SEPARATORS
    ]
    candidates.sort(key=lambda candidate: (candidate.line_number, -len(candidate.names)))
    return _Table(f"{file}, line", candidates, read_cells)


def _match_tables(
    file: File, schemas: Sequence[TableSchema], statistics: ReadStatistics | None
) -> Iterator[tuple[_Table, Header]]:
    """Yield each table whose header matches one of `schemas`. Raise if there is none."""
    has_match, actual = False, None
    for table in _open_tables(file):
        if header := _match_header(file, table.header_candidates, schemas):
            has_match = True
            yield table, header
        elif table.header_candidates:
            first_row = table.header_candidates[0]
            first_line = (first_row.separator or ", ").join(first_row.names)
            actual = actual or f"the first line is {first_line[:120]!r}"
            if statistics and table.worksheet_name:
                statistics.dropped["worksheets without the expected columns"] += 1
    if not has_match:
        expected = ", or ".join(schema.describe_columns(file) for schema in schemas)
        raise FactmillError(
            f"{file}: expected a header row with the columns {expected}, but "
            f"{actual or 'the file is empty'}. Use `columns` to map columns by name or, if there "
            f"is no header, by number, as in {{{schemas[0].required[0]}: 1}}"
        )


def _match_header(
    file: File, candidates: list[_HeaderCandidate], schemas: Sequence[TableSchema]
) -> Header | None:
    # A file whose columns are all selected by number has no header line.
    is_headerless = bool(file.columns) and all(
        isinstance(column, int) for column in file.columns.values()
    )
    for candidate, schema in itertools.product(candidates, schemas):
        if column_indices := schema.match_header(candidate.names, file):
            line_number = 0 if is_headerless else candidate.line_number
            return Header(schema, line_number, candidate.separator, candidate.names, column_indices)
    return None


def _read_valid_rows(
    file: File, table: _Table, header: Header, statistics: ReadStatistics | None
) -> Iterator[ColumnBatch]:
    schema = header.schema
    header_width = max(index for index, name in enumerate(header.names) if name) + 1
    if not header.separator:
        # No separator can be misplaced, so a cell in a column without a name is only a comment.
        header_width = len(header.names)
    column_indices = [header.column_indices.get(name, header_width) for name in schema.columns]
    for batch in table.read_cells(header):
        columns = list(map(batch.get_column, column_indices))
        row_widths = batch.compute_row_widths()
        if file.relation and "relation" in schema.columns:
            columns[schema.columns.index("relation")] = pa.repeat(file.relation, len(row_widths))
        starts_with_fence = np.asarray(pc.starts_with(batch.get_column(0), "```"))
        is_code_fence = (batch.cell_counts == 1) & starts_with_fence
        is_data_row = (row_widths > 0) & ~is_code_fence
        if header.line_number:
            is_data_row &= ~_find_repeated_headers(batch, header.names[:header_width])
        if statistics:
            statistics.records += int(is_data_row.sum())

        is_too_wide = row_widths > header_width
        empty_masks = {
            name: pc.binary_length(columns[index]).to_numpy() == 0
            for index, name in enumerate(schema.required)
            if name not in schema.may_be_empty
        }
        is_invalid = is_data_row & np.any([is_too_wide, *empty_masks.values()], axis=0)
        for row in np.flatnonzero(is_invalid):
            line_number, cell_count = int(batch.line_numbers[row]), batch.cell_counts[row]
            location = table.format_location(line_number)
            if is_too_wide[row]:
                raise FactmillError(
                    f"{location}: the header has {header_width} columns, but this row has "
                    f"{cell_count}"
                )
            name = next(name for name, is_empty in empty_masks.items() if is_empty[row])
            is_missing = column_indices[schema.columns.index(name)] >= cell_count
            actual = f"{cell_count} columns" if is_missing else f"an empty {name}"
            message = f"expected {schema.describe_columns(file)}, found {actual}"
            if is_missing or not statistics:
                raise FactmillError(f"{location}: {message}")
            if table.worksheet_name:
                message += f" in worksheet `{table.worksheet_name}`"
            # An empty tail is an unknown value, which is no evidence of a corrupt file.
            statistics.incomplete_records += name == "tail"
            statistics.reject_record(file, line_number, message)
        is_data_row &= ~is_invalid
        yield batch.line_numbers[is_data_row], [column.filter(is_data_row) for column in columns]


def _convert_dates(
    batches: Iterable[ColumnBatch], file: File, table: _Table, header: Header
) -> Iterator[ColumnBatch]:
    """Yield `batches`, with each tail such as 4/14/1971 converted to ISO 8601."""
    relation_index, tail_index = map(header.schema.columns.index, ("relation", "tail"))

    def read_tails() -> Iterator[TailBatch]:
        # The main pass counts the rejected rows and enforces their limit.
        statistics = ReadStatistics(max_bad_share=1.0)
        for line_numbers, columns in _read_valid_rows(file, table, header, statistics):
            yield line_numbers, columns[relation_index], columns[tail_index]

    converter = DateConverter(read_tails, table.format_location)
    for line_numbers, columns in batches:
        columns[tail_index] = converter.convert_tails(columns[relation_index], columns[tail_index])
        yield line_numbers, columns


def _fill_ids(batches: Iterable[ColumnBatch], id_index: int, prefix: str) -> Iterator[ColumnBatch]:
    """Yield `batches`, with each empty id replaced by `prefix` and the row number."""
    for line_numbers, columns in batches:
        default_ids = pa.array([f"{prefix}:{number}" for number in line_numbers], pa.string())
        ids = columns[id_index]
        columns[id_index] = pc.if_else(pc.equal(ids, ""), default_ids, ids)
        yield line_numbers, columns


def _find_repeated_headers(batch: CellBatch, header_names: list[str]) -> Array:
    """Return a mask of the rows that repeat the header, as happens in concatenated files."""
    is_header = batch.cell_counts >= len(header_names)
    for index, name in enumerate(header_names):
        if is_header.any():
            prefixes = pc.utf8_slice_codeunits(batch.get_column(index), 0, len(name) + 1)
            is_header &= np.asarray(pc.equal(pc.utf8_lower(prefixes), pc.utf8_lower(name)))
    return is_header
