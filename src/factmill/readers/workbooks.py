"""Read the visible worksheets of an Excel or OpenDocument workbook as rows of strings."""

import datetime
import io
from collections.abc import Iterator
from decimal import Decimal

from factmill.core.errors import FactmillError
from factmill.readers.files import File, read_bytes

# ZIP (XLSX and ODS), and Compound File Binary (XLS).
WORKBOOK_SIGNATURES = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def read_worksheets(file: File) -> Iterator[tuple[str, list[list[str]]]]:
    """Yield the name and rows of each visible worksheet that is not empty, starting at cell A1."""
    import python_calamine as calamine

    try:
        workbook = calamine.CalamineWorkbook.from_filelike(io.BytesIO(read_bytes(file)))
        for metadata in workbook.sheets_metadata:
            is_worksheet = metadata.typ == calamine.SheetTypeEnum.WorkSheet
            if not is_worksheet or metadata.visible != calamine.SheetVisibleEnum.Visible:
                continue
            try:
                worksheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=True)
                merged_ranges = worksheet.merged_cell_ranges
            except calamine.MergedCellsNotSupported:  # OpenDocument
                worksheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
                merged_ranges = []
            rows = [
                list(map(_format_cell, row)) for row in worksheet.to_python(skip_empty_area=False)
            ]
            # A cell that is merged over several rows stores its value only in the first.
            for (first_row, column), (last_row, _) in merged_ranges:
                for row in rows[first_row + 1 : last_row + 1]:
                    row[column : column + 1] = rows[first_row][column : column + 1]
            if rows:
                yield metadata.name, rows
    except calamine.CalamineError as error:
        raise FactmillError(f"{file}: cannot be read as a workbook: {error}") from None


def _format_cell(value: object) -> str:
    """Format a date in ISO 8601, and a number as a plain decimal."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, float):
        # Excel displays at most 15 significant digits, which hides binary rounding errors.
        return f"{Decimal(f'{value:.15g}'):f}"
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return value.date().isoformat()
    return str(value)
