"""Format a table as lines of text in which each value is labelled with its column header."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

# Separates the lines or list items of a cell. `str.split` treats it as whitespace, so it becomes
# a space anywhere else.
ITEM_SEPARATOR = "\x1f"
# A header is repeated in every row, so a longer one appears only in the header line.
_MAX_LABEL_CHARACTERS = 100
# These limits keep the output linear in the size of the markup.
_MAX_SPANNED_COLUMNS = 64
_MAX_REPEATED_CELL_CHARACTERS = 500
_DIGIT = re.compile(r"\d")


@dataclass(slots=True)
class Cell:
    text: str
    is_header: bool = False
    row_span: int = 1
    column_span: int = 1
    is_bold: bool = False


Row = list[Cell]
_PositionedRow = list[tuple[int, Cell]]
"""The cells that cover a row, each with the index of its first column."""


def parse_span(attribute: str | None) -> int:
    """Return the value of a `rowspan` or `colspan` attribute, or 1 if it is missing or invalid."""
    digits = (attribute or "").strip()[:6]
    return max(int(digits), 1) if digits.isdecimal() else 1


def format_rows(rows: list[Row], subject: str) -> Iterator[str]:
    """Yield one line of tab-separated cells for each row.

    Below a header row, each cell becomes "header: value", and an empty cell is omitted. A row of
    one row header and one value is a property of `subject`, which then starts the line. In any
    other row, an empty cell keeps its position.
    """
    raw_texts = [row[0].text if row else "" for row in rows]
    for row in rows:
        for cell in row:
            cell.text = cell.text.strip()
    _infer_header_row(rows)
    for row in rows:
        for cell in row:
            cell.text = _join_items(cell)
    labels: dict[int, str] = {}
    follows_header_row = False
    for row, positioned_row, raw_text in zip(rows, _position_cells(rows), raw_texts, strict=True):
        cells = [cell for _, cell in positioned_row]
        if not any(cell.text for cell in row):
            continue
        if len(cells) == 1:  # A caption, or a frame around paragraphs.
            yield from (" ".join(item.split()) for item in raw_text.split(ITEM_SEPARATOR))
            continue
        is_header_row = all(cell.is_header for cell in (row if row[0].text else row[1:]))
        if is_header_row and (len(row) > 1 or follows_header_row):
            labels = _extend_labels(labels if follows_header_row else {}, positioned_row, row)
            follows_header_row = True
            yield "\t".join(cell.text for cell in row if cell.text)
            continue
        follows_header_row = False
        if labels:
            yield "\t".join(_label_cells(positioned_row, labels))
        elif len(cells) == 2 and _is_row_header(cells[0]) and cells[1].text:
            label = cells[0].text.rstrip(": ")
            yield f"{subject}\t{label}: {cells[1].text}".lstrip("\t")
        else:
            yield "\t".join(cell.text for cell in cells).rstrip("\t")


def _join_items(cell: Cell) -> str:
    """Return the text of `cell` on one line, with commas between the items that it lists."""
    if cell.is_header or ITEM_SEPARATOR not in cell.text:
        return " ".join(cell.text.split())
    fragments: list[str] = []
    for raw_item in cell.text.split(ITEM_SEPARATOR):
        if item := " ".join(raw_item.split()):
            if fragments:
                is_continuation = item[0].islower() or item[0] in "(,;"
                fragments.append(" " if is_continuation or fragments[-1][-1] in ",;:.-?!" else ", ")
            fragments.append(item)
    return "".join(fragments)


def _is_row_header(cell: Cell) -> bool:
    return bool(cell.text) and (cell.is_header or cell.is_bold or cell.text.endswith(":"))


def _infer_header_row(rows: list[Row]) -> None:
    """Flag the first row of a table with no header cells, if it is bold or labels numbers."""
    rows = [row for row in rows if len(row) > 1]
    if len(rows) < 2 or any(cell.is_header for row in rows for cell in row):
        return
    first_row, *data_rows = rows

    def is_numeric_column(index: int) -> bool:
        texts = [row[index].text for row in data_rows if index < len(row) and row[index].text]
        return bool(texts) and all(map(_DIGIT.search, texts))

    is_bold = all(cell.is_bold for cell in first_row if cell.text)
    # With two columns, a row of words above rows of numbers may be a list of properties.
    labels_numbers = (
        len(first_row) > 2
        and not any(_DIGIT.search(cell.text) for cell in first_row)
        and all(cell.text for cell in first_row[1:])
        and any(map(is_numeric_column, range(len(first_row))))
    )
    for cell in first_row:
        cell.is_header = is_bold or labels_numbers


def _position_cells(rows: list[Row]) -> Iterator[_PositionedRow]:
    """Yield the cells that cover each row, including those that span it from an earlier row."""
    # Maps a column index to the cell that starts in it, and the index of its last row.
    spanning_cells: dict[int, tuple[Cell, int]] = {}
    for row_index, row in enumerate(rows):
        inherited_cells = {
            column: cell for column, (cell, last) in spanning_cells.items() if last >= row_index
        }
        positioned_row: _PositionedRow = []
        column = 0
        for cell in row:
            while inherited_cell := inherited_cells.pop(column, None):
                positioned_row.append((column, inherited_cell))
                column += inherited_cell.column_span
            positioned_row.append((column, cell))
            if cell.row_span > 1 and column < _MAX_SPANNED_COLUMNS:
                is_repeated = len(cell.text) <= _MAX_REPEATED_CELL_CHARACTERS
                repeated_cell = cell if is_repeated else Cell("", column_span=cell.column_span)
                spanning_cells[column] = repeated_cell, row_index + cell.row_span - 1
            column += cell.column_span
        yield positioned_row + sorted(inherited_cells.items())


def _get_columns(first_column: int, cell: Cell) -> range:
    return range(first_column, first_column + min(cell.column_span, _MAX_SPANNED_COLUMNS))


def _extend_labels(
    labels: dict[int, str], positioned_row: _PositionedRow, header_row: Row
) -> dict[int, str]:
    """Append each cell of `header_row` to the labels of the columns that it spans."""
    header_ids = set(map(id, header_row))
    for first_column, cell in positioned_row:
        for column in _get_columns(first_column, cell):
            if id(cell) in header_ids or column not in labels:
                text = cell.text.rstrip(": ")
                candidates = f"{labels.get(column, '')} {text}".strip(), text
                labels[column] = next(
                    (label for label in candidates if len(label) <= _MAX_LABEL_CHARACTERS), ""
                )
    return labels


def _label_cells(positioned_row: _PositionedRow, labels: dict[int, str]) -> Iterator[str]:
    """Yield each non-empty cell, prefixed with the labels of the columns that it spans."""
    for first_column, cell in positioned_row:
        if cell.text:
            label = labels.get(first_column)
            if cell.column_span > 1:
                column_labels = dict.fromkeys(map(labels.get, _get_columns(first_column, cell)))
                # A cell across more columns is a subheading or a note.
                label = ", ".join(filter(None, column_labels)) if len(column_labels) <= 2 else ""
            yield f"{label}: {cell.text}" if label else cell.text
