"""Dates, numbers and quantities: their canonical ids, and one parser for text and for the KB."""

import calendar
import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Literal, NamedTuple

from babel import Locale, UnknownLocaleError
from babel.numbers import get_decimal_symbol, get_group_symbol

from factmill.core import units

DateOrder = Literal["day_first", "month_first"]

# Starts the id of a value whose canonical form is the id of a KB entity, such as gene 36.
VALUE_PREFIX = "value:"
# The id of a new entity is this prefix and its name. If the name identifies it only within a
# page, or with a qualifier, "#" and that many hexadecimal digits follow.
NEW_ENTITY_PREFIX, SCOPE_LENGTH = "new:", 12
NEW_ENTITY_NAME_PATTERN = f"^{NEW_ENTITY_PREFIX}(.*?)(?:#[0-9a-f]{{{SCOPE_LENGTH}}})?$"

# Canonical forms by XML Schema datatype, in order of precedence. Python, RE2, Rust and Java all
# accept these patterns. A number from 1000 to 2999 has the same form as the year.
_ISO_YEAR = "-?[0-9]{4}"
_DECIMAL = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?"
DATATYPE_PATTERNS = {
    "date": f"{_ISO_YEAR}-[01][0-9]-[0-3][0-9]",
    "gYearMonth": f"{_ISO_YEAR}-[01][0-9]",
    "gYear": "-?[012][0-9]{3}",
    "gMonthDay": "--[01][0-9]-[0-3][0-9]",
    "decimal": _DECIMAL,
}
_ISO_DATE = f"{_ISO_YEAR}(?:-[01][0-9](?:-[0-3][0-9])?)?"
VALUE_PATTERN = "|".join(
    [
        *DATATYPE_PATTERNS.values(),
        f"{_ISO_DATE}/{_ISO_DATE}",
        "[12][0-9]{2}0s",
        # Only a known symbol or a Wikidata id is a unit, so that "50 Cent" is a name.
        f"{_DECIMAL} (?:{'|'.join(units.WIKIDATA_UNITS.values())}|Q[0-9]+)",
    ]
)

_VALUE_ID = re.compile(VALUE_PATTERN)
_ISO_DATE_ID = re.compile(_ISO_DATE)
_NUMERIC_DATE = re.compile(r"(\d\d?)([-/])(\d\d?)\2\d{4}(?!\d)")
_MAX_CACHED_SPELLINGS = 100_000
# Line breaks and tabs separate values, and so do not count as spaces.
_SPACE = r"[^\S\n\r\t]"
_DASH = "[-‐‑‒–—−]"
# Chinese, Japanese, Korean and Thai attach words to numbers, so their letters end a value.
_WORD_END = r"(?![^\W_\u0e00-\u0eff\u2e80-\ud7af])"
_DAY = r"(?:[12]\d|3[01]|0?[1-9])(?!\d)"
_ORDINAL = r"(?i:st|nd|rd|th|er|º)"
_TIME = r"(?:[T ]\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: [AP]M|Z|[-+]\d\d:\d\d)?)?"
_RANGE_SEPARATOR = re.compile(
    rf"{_SPACE}*(?:{_DASH}|[~～/]){_SPACE}*|{_SPACE}(?:to|and|until|bis|und|au|et|al){_SPACE}"
)
# The commonest value, for which no other pattern needs to be tried.
_PLAIN_NUMBER = (
    r"[12]\d{3}(?=[,.;](?!\d)|\)|$|–\d{4}| (?:a|and|in|by|for|with|the|as|was|at|on|to) )"
    r"|\d++(?=[,;] |\))"
)
_DAY_RANGE_END = re.compile(
    rf"(?:{_RANGE_SEPARATOR.pattern})(?P<day>{_DAY}){_ORDINAL}?,?{_SPACE}(?P<year>[12]\d{{3}})\b"
)


class Value(NamedTuple):
    id: str
    """The canonical form: `1961-08-04`, `-0043`, `1992/2002`, `2500000` or `184 cm`."""
    is_date: bool

    @property
    def amount(self) -> str:
        """The id without its unit."""
        return self.id.partition(" ")[0]

    @property
    def unit(self) -> str:
        return self.id.partition(" ")[2]

    @property
    def key(self) -> str:
        """Equal for equal quantities in different units, such as 184 cm and 1.84 m."""
        if not self.unit:
            return self.id
        return format_quantity(*units.convert_to_base_unit(Decimal(self.amount), self.unit))


class ValueSpan(NamedTuple):
    """A value in a text. The span excludes a unit. A time or a code has no `value`."""

    start: int
    end: int
    value: Value | None


class _Date(NamedTuple):
    year: int | None = None
    month: int | None = None
    day: int | None = None
    is_bc: bool = False


def format_date(year: int, month: int | None = None, day: int | None = None) -> str:
    """Return the ISO 8601 form. `year` is astronomical: 0 is 1 BC, and -43 is 44 BC."""
    parts = [f"{year:04}" if year >= 0 else f"{year:05}"]
    if month:
        parts += [f"{part:02}" for part in (month, day) if part]
    return "-".join(parts)


def format_quantity(amount: Decimal | str, unit: str = "") -> str:
    """Return a plain decimal and its unit symbol. `unit` is a symbol, or a Wikidata id or IRI."""
    digits = f"{Decimal(amount):f}"
    if "." in digits:
        digits = digits.rstrip("0").removesuffix(".")
    digits = "0" if digits == "-0" else digits
    unit = unit.rpartition("/entity/")[2]
    is_unitless = unit in ("", "1", "Q199")
    return digits if is_unitless else f"{digits} {units.WIKIDATA_UNITS.get(unit, unit)}"


def is_value(entity_id: str, name: str | None) -> bool:
    """Return whether `entity_id` is a value. `name` is its name in the KB, or None."""
    if entity_id.startswith(VALUE_PREFIX):
        return True
    return name in (None, entity_id) and _VALUE_ID.fullmatch(entity_id) is not None


def get_new_entity_name(entity_id: str) -> str | None:
    """Return the name in the id of a new entity, or None for any other id."""
    match = re.match(NEW_ENTITY_NAME_PATTERN, entity_id)
    return match[1] if match else None


def get_date_orders(text: str) -> set[DateOrder] | None:
    """Return the orders in which `text` is a valid date like 4/14/1971, or None for other text.

    A date such as 4/4/1971, which is the same in both orders, also gives None.
    """
    match = _NUMERIC_DATE.match(text)
    if not match or int(match[1]) == int(match[3]):
        return None
    months: dict[DateOrder, str] = {"month_first": match[1], "day_first": match[3]}
    return {order for order, month in months.items() if int(month) <= 12} or None


def parse_value(text: str, language: str = "en", order: DateOrder | None = None) -> Value | None:
    """Return the value that all of `text` spells. `order` defaults to that of `language`."""
    return get_value_parser(language, order).parse(text)


@functools.cache
def get_value_parser(language: str, order: DateOrder | None = None) -> ValueParser:
    return ValueParser(_load_locale(language), order)


def _load_locale(language: str) -> Locale:
    for code in (language, language.partition("-")[0]):
        try:
            return Locale.parse(code, sep="-")
        except UnknownLocaleError, ValueError:
            continue
    return Locale("en")


def _join_alternatives(words: Iterable[str]) -> str:
    """Return a pattern that prefers the longest of `words` and allows any space within one."""
    ordered = sorted(set(words), key=lambda word: (word[0], -len(word), word))
    # Grouping by the first character lets `re` reject most alternatives with one comparison.
    groups = []
    for initial, group in itertools.groupby(ordered, key=lambda word: word[0]):
        rests = (_SPACE.join(map(re.escape, re.split(r"\s+", word[1:]))) for word in group)
        groups.append(f"{re.escape(initial)}(?:{'|'.join(rests)})")
    return "|".join(groups)


def _collapse_spaces(text: str) -> str:
    return " ".join(text.split())


class ValueParser:
    """Reads the spellings of one locale, and those of English."""

    def __init__(self, locale: Locale, order: DateOrder | None) -> None:
        short_format = locale.date_formats["short"].pattern
        is_day_first = short_format.find("d") < short_format.find("M")
        self._is_day_first = order == "day_first" if order else is_day_first
        self._has_explicit_order = order is not None
        self._has_decimal_comma = get_decimal_symbol(locale) == ","
        self._units = {_collapse_spaces(k): v for k, v in units.get_unit_spellings(locale).items()}
        self._magnitudes = units.get_magnitudes(locale)
        self.months = {"sept": 9} | {
            name.lower().rstrip("."): number
            for source in (Locale("en"), locale)
            for context in ("format", "stand-alone")
            for width in ("wide", "abbreviated")
            for number, name in source.months[context][width].items()
            if name.rstrip(".").isalpha()
        }
        # Listing the letter cases is several times as fast as `re.IGNORECASE`.
        self._month_pattern = _join_alternatives(
            spelling for name in self.months for spelling in (name, name.title(), name.upper())
        )
        self._bc_eras = {"BC", "BCE", "B.C.", "B.C.E.", locale.eras["abbreviated"][0]}
        self._ad_eras = {"AD", "CE", "A.D.", "C.E.", locale.eras["abbreviated"][1]}
        self._date_patterns = [re.compile(pattern) for pattern in self._build_date_patterns()]
        self._number_pattern = re.compile(self._build_number_pattern(locale))
        patterns = [pattern.pattern for pattern in (*self._date_patterns, self._number_pattern)]
        any_value = "|".join(re.sub(r"\(\?P<\w+>", "(?:", pattern) for pattern in patterns)
        # Most values in a text repeat, so one pattern finds the extent, and its meaning is cached.
        self._extent_pattern = re.compile(rf"{_PLAIN_NUMBER}|{any_value}|\d\w*(?:[.,:/]\d+)*")
        value = self._extent_pattern.pattern
        range_end = rf"{_DAY}{_ORDINAL}?,?{_SPACE}[12]\d{{3}}\b|{value}"
        self._range_pattern = re.compile(
            rf"(?:{value}|{self._month_pattern})(?:(?:{_RANGE_SEPARATOR.pattern})(?=\w)(?:{range_end}))?"
        )
        self._match_spelling = functools.lru_cache(_MAX_CACHED_SPELLINGS)(self._match_values)
        self._interpret = functools.lru_cache(_MAX_CACHED_SPELLINGS)(self._interpret_spelling)

    def _build_date_patterns(self) -> list[str]:
        month = rf"(?P<month>{self._month_pattern})(?![^\W\d])"
        era = rf"(?P<era>{_join_alternatives(self._bc_eras | self._ad_eras)}){_WORD_END}"
        era_before = rf"(?:AD|A\.D\.){_SPACE}"
        year_end = rf"(?![.,:]\d){_WORD_END}"
        # A year of one or two digits needs an era, or "4 March, 12 men" would be a date.
        year = (
            rf"(?:{era_before})?(?P<year>[12]\d{{3}}|(?<!,\s)\d{{3}}|\d{{3}}(?=[,.;)]|$)|\d\d?(?={_SPACE}[ABC][.CDE]))"
            rf"{year_end}(?:{_SPACE}?{era})?"
        )
        before_year = rf"\.?(?:{_SPACE}*,{_SPACE}*|{_SPACE}+(?:(?:of|del?){_SPACE})?|[-/])?"
        before_month = rf"\.?(?:{_SPACE}+(?:(?:day{_SPACE})?(?:of|de){_SPACE})?|[-/])?"
        day = rf"(?P<day>{_DAY}){_ORDINAL}?"
        numeric_month = r"(?P<month>1[0-2]|0?[1-9])"
        return [
            rf"(?P<year>\d{{4}})[-‐‑–/.]{numeric_month}[-‐‑–/.]{day}{_TIME}{_WORD_END}",
            rf"(?P<first>\d\d?)(?P<separator>[-/.])(?P<second>\d\d?)[-/.](?P<year>\d{{4}}){_TIME}"
            rf"{year_end}",
            rf"(?P<era>公元前|西元前|紀元前|기원전 ?)?(?P<year>\d{{3,4}}|(?<=[前전])\d\d?) ?[年년]"
            rf"(?: ?{numeric_month} ?[月월](?: ?{day} ?[日일号號])?)?",
            rf"{numeric_month} ?[月월] ?{day} ?[日일号號]",
            rf"{day}{before_month}{month}(?:{before_year}{year}|{_WORD_END})",
            rf"{month}{before_year}(?=\d{{4}}|\d+{_SPACE}[ABC]){year}",
            rf"{month}\.?(?:{_SPACE}+(?:the{_SPACE})?|-){day}"
            rf"(?:{before_year}{year}|{year_end})",
            rf"(?P<year>\d{{1,4}}){_SPACE}?{era}",
            rf"{era_before}(?P<year>\d{{1,4}}){year_end}",
            rf"(?P<decade>[12]\d\d0)['’]?s{_WORD_END}",
        ]

    def _build_number_pattern(self, locale: Locale) -> str:
        group, point = (r"\.", "[,.]") if self._has_decimal_comma else (",", r"\.")
        spaces = "\u00a0\u202f\u2009'’" + (" " if get_group_symbol(locale).isspace() else "")
        integer = (
            rf"[1-9]\d{{0,2}}(?:(?:{group}\d{{3}})+|(?:[{spaces}]\d{{3}})+|(?: \d{{3}})* 000)(?!\d)"
            r"|[1-9]\d?(?:,\d\d)+,\d{3}(?!\d)|0(?!\d)|(?!0)\d++"
        )
        magnitude = _join_alternatives(self._magnitudes)
        unit = _join_alternatives(self._units.keys() - {"in"})
        currency = _join_alternatives(units.CURRENCY_SIGNS)
        abbreviation = _join_alternatives(units.CURRENCY_MAGNITUDES)
        digits = rf"(?:{integer})(?:{point}\d++)?(?![.,:]\d)"
        power = rf"(?:{_SPACE}?[×x]{_SPACE}?10)?\^[-−]?\d\d?|[eE][-+]?\d\d?"
        return (
            rf"(?P<sign>[-−–+]|minus )?(?:(?P<currency>{currency}) ?)?"
            rf"(?P<digits>{digits})(?P<power>{power})?"
            rf"(?P<magnitude>(?:\d*+[千万萬亿億천만억])+\d*+|{_SPACE}?(?:{magnitude}){_WORD_END}"
            rf"|(?:{abbreviation}){_WORD_END})?"
            rf"(?:(?:{_SPACE}|-)?(?P<unit>{unit}|in(?=\)|$))(?![/'’]))?{_WORD_END}"
        )

    def parse(self, text: str) -> Value | None:
        """Return the value that all of `text` spells, such as a KB's tail."""
        text = text.strip()
        if _ISO_DATE_ID.fullmatch(text) and not re.fullmatch(r"-?[3-9]\d+|\d+-(1[3-9]|00)", text):
            return Value(text, is_date=True)
        spans, end = self._match_values(text)
        values = [span.value for span in spans if span.value]
        if end < len(text) or not values or len(values) < len(spans):
            return None
        return values[0] if len(values) == 1 else make_interval(*values)

    def _match_values(self, text: str, start: int = 0) -> tuple[list[ValueSpan], int]:
        """Return the value at `start`, or both ends of the date range there, and where it ends."""
        extent = self._extent_pattern.match(text, start)
        if not extent:
            return self._match_month_range(text, start)
        date, span = self._interpret(extent[0])
        end = extent.end()
        first = ValueSpan(start + span.start, start + span.end, span.value)
        if date and date.year is None and (rest := _DAY_RANGE_END.match(text, end)):
            date = date._replace(year=int(rest["year"]))  # March 4-6, 1961
            last_date = _make_date(date._replace(day=int(rest["day"])))
            last = ValueSpan(rest.start("day"), rest.end(), last_date)
            return [ValueSpan(start, end, _make_date(date)), last], rest.end()
        separator = _RANGE_SEPARATOR.match(text, end) if date else None
        if date and separator and (following := self._extent_pattern.match(text, separator.end())):
            dates = _complete_range(date, self._interpret(following[0])[0], separator[0], following)
            if dates:
                last = ValueSpan(*following.span(), _make_date(dates[1]))
                return [ValueSpan(start, end, _make_date(dates[0])), last], following.end()
            if separator[0] == "-" and (value := self._read_year_month(extent[0], following[0])):
                return [ValueSpan(start, following.end(), value)], following.end()
        return [first], end

    @staticmethod
    def _read_year_month(year: str, month: str) -> Value | None:
        is_valid = re.fullmatch(r"[12][0-9]{3}-[01][0-9]", f"{year}-{month}")
        return _make_date(_Date(int(year), int(month))) if is_valid else None

    def _match_month_range(self, text: str, start: int) -> tuple[list[ValueSpan], int]:
        """Match a range whose start is only a month, as in "March-May 1961"."""
        separator = _RANGE_SEPARATOR.search(text, start, start + 20)
        month = self.months.get(text[start : separator.start()].lower()) if separator else None
        if separator and month and (following := self._extent_pattern.match(text, separator.end())):
            last = self._interpret(following[0])[0]
            if last and last.year and last.month and month < last.month:
                first = _make_date(last._replace(month=month, day=None))
                spans = [ValueSpan(start, separator.start(), first)]
                return [*spans, ValueSpan(*following.span(), _make_date(last))], following.end()
        return [], start

    def _interpret_spelling(self, spelling: str) -> tuple[_Date | None, ValueSpan]:
        """Return the value of `spelling`, and its date parts if it can be one end of a range."""
        if spelling.isdecimal():
            number = int(spelling) if len(spelling) <= 4 else 0
            is_year = len(spelling) == 4 and 1000 <= number < 3000
            has_leading_zero = len(spelling) > 1 and spelling[0] == "0"
            value = None if has_leading_zero else Value(format_quantity(spelling), is_year)
            is_range_end = number > 0 or spelling == "00"  # 1999-00
            return _Date(number) if is_range_end else None, ValueSpan(0, len(spelling), value)
        for pattern in self._date_patterns:
            if match := pattern.fullmatch(spelling):
                if decade := match.groupdict().get("decade"):
                    return None, ValueSpan(0, len(spelling), Value(f"{decade}s", is_date=True))
                date = self._read_date(match.groupdict())
                return date, ValueSpan(0, len(spelling), _make_date(date))
        if match := self._number_pattern.fullmatch(spelling):
            return None, self._read_number(match)
        ordinal = re.fullmatch(rf"({_DAY}){_ORDINAL}", spelling)
        return _Date(int(ordinal[1])) if ordinal else None, ValueSpan(0, len(spelling), None)

    def _read_date(self, fields: dict[str, str | None]) -> _Date:
        year, month, day = (fields.get(name) for name in ("year", "month", "day"))
        if (first := fields.get("first")) and (second := fields["second"]):
            is_dotted = fields["separator"] == "." and not self._has_explicit_order
            day, month = (first, second) if self._is_day_first or is_dotted else (second, first)
            if int(month) > 12 and not self._has_explicit_order:
                day, month = month, day
        # For a few letters, lower() does not invert upper(), which gives the invalid month 0.
        month_number = month and (
            int(month) if month.isdecimal() else self.months.get(month.lower(), 0)
        )
        era = _collapse_spaces(fields.get("era") or "")
        return _Date(
            int(year) if year else None,
            None if month is None else int(month_number or 0),
            int(day) if day else None,
            is_bc=bool(era) and era not in map(_collapse_spaces, self._ad_eras),
        )

    def _read_number(self, match: re.Match[str]) -> ValueSpan:
        digits = match["digits"]
        if self._has_decimal_comma and re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+(,\d+)?", digits):
            digits = digits.replace(".", "")
        if self._has_decimal_comma and digits.count(",") == 1:
            digits = digits.replace(",", ".")
        amount = Decimal(re.sub(r"[^\d.]", "", digits))
        unit = units.CURRENCY_SIGNS.get(match["currency"], "")
        unit = unit or self._units.get(_collapse_spaces(match["unit"] or ""), "")
        end = max(match.end(group) for group in ("digits", "power", "magnitude"))
        if power := match["power"]:
            exponent = int(re.split(r"[\^eE]", power)[-1].replace("−", "-"))
            is_base = power.startswith("^") and amount != 0
            amount = amount**exponent if is_base else amount.scaleb(exponent)
        magnitude = (match["magnitude"] or "").strip()
        if magnitude in self._magnitudes:
            amount = amount.scaleb(self._magnitudes[magnitude])
            unit = "" if unit == "lb" else unit  # "2 million pounds" is more often money.
        elif magnitude in units.CURRENCY_MAGNITUDES and unit in units.CURRENCY_SIGNS.values():
            amount = amount.scaleb(units.CURRENCY_MAGNITUDES[magnitude])
        elif magnitude == "m" and not unit:
            unit, end = "m", match.start("magnitude")
        elif magnitude in units.CURRENCY_MAGNITUDES:
            return ValueSpan(0, match.end(), None)
        elif magnitude:
            amount = self._sum_myriads(f"{amount:f}{magnitude}")
        if match["sign"] and match["sign"] != "+":
            amount = amount.copy_negate()
        start = 0 if match["sign"] else match.start("digits")
        return ValueSpan(start, end, Value(format_quantity(amount, unit), is_date=False))

    def _sum_myriads(self, spelling: str) -> Decimal:
        """Return the value of a number such as 1億2千万, in which larger units multiply smaller."""
        total = pending = Decimal(0)
        for digits, word in re.findall(r"([\d.]*)([^\d.]?)", spelling):
            exponent = self._magnitudes.get(word, 0)
            pending += Decimal(digits or 0).scaleb(exponent if exponent < 4 else 0)
            if exponent >= 4:
                total, pending = total + pending.scaleb(exponent), Decimal(0)
        return total + pending

    def find_spellings(self, text: str, starts: Iterable[int]) -> Iterator[tuple[int, str]]:
        """Yield each of the ascending `starts` that has a value or a range, with its spelling."""
        end, match_range, match_spelling = 0, self._range_pattern.match, self._match_spelling
        for start in starts:
            if start >= end and (match := match_range(text, start)):
                end = start + match_spelling(match[0])[1]
                yield start, match[0]

    def get_spans(self, spelling: str) -> list[ValueSpan]:
        """Return the values in a spelling that `find_spellings` gave, relative to its start."""
        return self._match_spelling(spelling)[0]


def make_interval(first: Value, last: Value) -> Value:
    """Return the ISO 8601 interval between two dates."""
    return Value(f"{first.id}/{last.id}", is_date=True)


def _make_date(date: _Date) -> Value | None:
    """Return the value of `date`, or None if the calendar has no such date."""
    year, month, day, is_bc = date
    if month is not None and not 1 <= month <= 12:
        return None
    # The Julian calendar has a leap day in every fourth year, 1700 included.
    is_leap_day = (month, day) == (2, 29) and (is_bc or (year or 0) % 4 == 0)
    if (
        month
        and day is not None
        and not (1 <= day <= calendar.monthrange(2001, month)[1] or is_leap_day)
    ):
        return None
    if year is None:
        return Value(f"--{month:02}-{day:02}", is_date=True)
    return Value(format_date(1 - year if is_bc else year, month, day), is_date=True)


def _complete_range(
    first: _Date, last: _Date | None, separator: str, last_match: re.Match[str]
) -> tuple[_Date, _Date] | None:
    """Return both ends of a date range, each with the parts that only the other one spells.

    A bare integer is parsed as a year, but may be a day or the last digits of a year.
    """
    if last is None:
        return None
    is_word = separator.strip().isalpha()
    if first.year and not first.month and not first.is_bc:
        if last.day and first.year < last.day:  # 4-6 March 1961
            return last._replace(day=first.year), last
        if last.is_bc and last.year and first.year > last.year:  # 384-322 BC
            return first._replace(is_bc=True), last
        if first.year < 1000 or last.year is None:
            return None
        if not last.month and len(last_match[0]) <= 2 and len(separator) == 1:  # 1997-98
            step = 10 ** len(last_match[0])
            year = first.year + (last.year - first.year) % step
            is_month = (
                separator == "-" and last.year <= 12 and step == 100 and year > first.year + 1
            )
            return None if is_month else (first, _Date(year))
    elif first.year is None and first.month and first.day and last.year:
        if last.month:  # 4 March - 6 May 1961
            return first._replace(year=last.year - (first.month > last.month)), last
        return None
    is_complete = first.year and last.year and (last.month or last.is_bc or last.year >= 1000)
    return (first, last) if is_complete and not (is_word and "to" not in separator) else None
