"""Convert dates such as 4/14/1971 to ISO 8601, inferring the order of day and month."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from factmill.core.errors import FactmillError
from factmill.core.ragged_arrays import Array
from factmill.core.values import DateOrder, parse_value

_MONTH_NAME = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_SHORT_YEAR_DATE = rf"^[0-3]?\d(?:/[0-3]?\d/|-{_MONTH_NAME}-)\d\d(?: |$)"
_NUMERIC_DATE = r"^\d\d?[-/.]\d\d?[-/.]\d{4}(?:[ T]|$)"
_ANY_DATE = f"{_SHORT_YEAR_DATE}|{_NUMERIC_DATE}"
_ADVICE = "Write dates as YYYY-MM-DD, or save the table as XLSX with date cells"

TailBatch = tuple[Array, pa.Array, pa.Array]
"""The line numbers, relations and tails of a batch of rows."""


class DateConverter:
    """Converts the tails of one table. The table is scanned only if a tail is such a date."""

    def __init__(
        self,
        read_batches: Callable[[], Iterable[TailBatch]],
        format_location: Callable[[int], str],
    ) -> None:
        self._read_batches, self._format_location = read_batches, format_location
        self._orders_by_relation: dict[str, DateOrder] | None = None

    def convert_tails(self, relations: pa.Array, tails: pa.Array) -> pa.Array:
        """Return `tails`, with each date in ISO 8601."""
        is_date = pc.match_substring_regex(tails, _ANY_DATE)
        if not is_date.true_count:
            return tails
        if self._orders_by_relation is None:
            self._orders_by_relation = self._infer_orders()
        dates = []
        columns = (column.filter(is_date).to_pylist() for column in (relations, tails))
        for relation, tail in zip(*columns, strict=True):
            ids_by_order = _parse_date(tail)
            order = self._orders_by_relation.get(relation, "day_first")
            dates.append(ids_by_order.get(order, tail))
        return pc.replace_with_mask(tails, is_date, pa.array(dates, tails.type))

    def _infer_orders(self) -> dict[str, DateOrder]:
        """Return the order of each relation. One with no evidence takes that of all the others."""
        self._check_years()
        evidence: dict[str, dict[DateOrder, tuple[int, str]]] = defaultdict(dict)
        ambiguous_dates: dict[str, tuple[int, str]] = {}
        for batch in self._read_batches():
            for line_number, relation, tail in _select_rows(batch, _NUMERIC_DATE):
                ids_by_order = _parse_date(tail)
                if len(ids_by_order) == 1:
                    evidence[relation].setdefault(min(ids_by_order), (line_number, tail))
                elif len(set(ids_by_order.values())) > 1:
                    ambiguous_dates.setdefault(relation, (line_number, tail))

        orders: dict[str, DateOrder] = {}
        for relation, examples in evidence.items():
            if len(examples) > 1 and relation in ambiguous_dates:
                line_number, tail = ambiguous_dates[relation]
                raise FactmillError(
                    f"{self._format_location(line_number)}: the date `{tail}` is ambiguous, "
                    f"because `{relation}` has both day-first and month-first dates "
                    f"({examples['day_first'][1]} and {examples['month_first'][1]}). {_ADVICE}"
                )
            orders[relation] = next(iter(examples))
        table_orders = {order for examples in evidence.values() for order in examples}
        for relation, (line_number, tail) in ambiguous_dates.items():
            if relation not in orders and len(table_orders) != 1:
                raise FactmillError(
                    f"{self._format_location(line_number)}: the date `{tail}` is ambiguous: no "
                    f"date of `{relation}` shows whether the day or the month is first. {_ADVICE}"
                )
            orders.setdefault(relation, next(iter(table_orders)))
        return orders

    def _check_years(self) -> None:
        """Raise FactmillError if most tails of a relation are dates with two-digit years."""
        row_counts, date_counts = Counter[str](), Counter[str]()
        first_dates: dict[str, tuple[int, str]] = {}
        for batch in self._read_batches():
            for entry in batch[1].value_counts().to_pylist():
                row_counts[entry["values"]] += entry["counts"]
            for line_number, relation, tail in _select_rows(batch, _SHORT_YEAR_DATE):
                date_counts[relation] += 1
                first_dates.setdefault(relation, (line_number, tail))
        for relation, (line_number, tail) in first_dates.items():
            if date_counts[relation] > row_counts[relation] / 2:
                raise FactmillError(
                    f"{self._format_location(line_number)}: the date `{tail}` is ambiguous, "
                    f"because its year has only two digits. {_ADVICE}"
                )


def _select_rows(batch: TailBatch, tail_pattern: str) -> Iterator[tuple[int, str, str]]:
    """Return the line number, relation and tail of each row whose tail matches `tail_pattern`."""
    line_numbers, relations, tails = batch
    indices = np.flatnonzero(pc.match_substring_regex(tails, tail_pattern))
    columns = (column.take(indices).to_pylist() for column in (relations, tails))
    return zip(line_numbers[indices].tolist(), *columns, strict=True)


def _parse_date(text: str) -> dict[DateOrder, str]:
    """Return the ISO 8601 form of `text` in each order in which it is a valid date."""
    orders: tuple[DateOrder, ...] = get_args(DateOrder)
    # Locales that separate with periods all write the day first.
    is_dotted = "." in text[:3]
    values = {order: parse_value(text, order=None if is_dotted else order) for order in orders}
    return {order: value.id for order, value in values.items() if value and value.is_date}
