"""Units of measurement and magnitude words, with their spellings from Unicode CLDR."""

from decimal import Decimal
from typing import Literal, NamedTuple

from babel import Locale
from babel.numbers import format_compact_decimal, get_currency_name
from babel.units import format_unit


class Unit(NamedTuple):
    cldr_name: str
    wikidata_id: str
    base_symbol: str
    base_factor: str = "1"


UNITS = {
    "mm": Unit("length-millimeter", "Q174789", "m", "0.001"),
    "cm": Unit("length-centimeter", "Q174728", "m", "0.01"),
    "m": Unit("length-meter", "Q11573", "m"),
    "km": Unit("length-kilometer", "Q828224", "m", "1000"),
    "in": Unit("length-inch", "Q218593", "m", "0.0254"),
    "ft": Unit("length-foot", "Q3710", "m", "0.3048"),
    "mi": Unit("length-mile", "Q253276", "m", "1609.344"),
    "m²": Unit("area-square-meter", "Q25343", "m²"),
    "ha": Unit("area-hectare", "Q35852", "m²", "10000"),
    "km²": Unit("area-square-kilometer", "Q712226", "m²", "1000000"),
    "acre": Unit("area-acre", "Q81292", "m²", "4046.8564224"),
    "mi²": Unit("area-square-mile", "Q232291", "m²", "2589988.110336"),
    "mg": Unit("mass-milligram", "Q3241121", "kg", "0.000001"),
    "g": Unit("mass-gram", "Q41803", "kg", "0.001"),
    "kg": Unit("mass-kilogram", "Q11570", "kg"),
    "t": Unit("mass-tonne", "Q191118", "kg", "1000"),
    "lb": Unit("mass-pound", "Q100995", "kg", "0.45359237"),
    "mL": Unit("volume-milliliter", "Q2332346", "L", "0.001"),
    "L": Unit("volume-liter", "Q11582", "L"),
    "sec": Unit("duration-second", "Q11574", "sec"),
    "min": Unit("duration-minute", "Q7727", "sec", "60"),
    "h": Unit("duration-hour", "Q25235", "sec", "3600"),
    "day": Unit("duration-day", "Q573", "sec", "86400"),
    "yr": Unit("duration-year", "Q577", "yr"),
    "km/h": Unit("speed-kilometer-per-hour", "Q180154", "km/h"),
    "mph": Unit("speed-mile-per-hour", "Q211256", "km/h", "1.609344"),
    "kW": Unit("power-kilowatt", "Q3320608", "kW"),
    "MW": Unit("power-megawatt", "Q6982035", "kW", "1000"),
    "°C": Unit("temperature-celsius", "Q25267", "°C"),
    "°F": Unit("temperature-fahrenheit", "Q42289", "°F"),
    "%": Unit("concentr-percent", "Q11229", "%"),
}
CURRENCY_SIGNS = {"US$": "USD", "$": "USD", "€": "EUR", "£": "GBP", "₹": "INR"}
WIKIDATA_UNITS = {unit.wikidata_id: symbol for symbol, unit in UNITS.items()} | {
    "Q4917": "USD",
    "Q4916": "EUR",
    "Q25224": "GBP",
    "Q80524": "INR",
}
# After a currency sign only: elsewhere, "5m" is a length and "3M" a name.
CURRENCY_MAGNITUDES = {"k": 3, "K": 3, "m": 6, "M": 6, "mn": 6, "B": 9}

_OTHER_UNIT_SPELLINGS = {
    "km2": "km²",
    "km^2": "km²",
    "sq km": "km²",
    "m2": "m²",
    "m^2": "m²",
    "lbs": "lb",
    "ml": "mL",
    "° C": "°C",
    "° F": "°F",
    "dollars": "USD",
}
_OTHER_MAGNITUDES = {"bn": 9, "lakh": 5, "crore": 7, "百": 2, "千": 3, "천": 3}
_OTHER_MAGNITUDES |= {"万": 4, "萬": 4, "만": 4, "亿": 8, "億": 8, "억": 8}
# These counts select the singular and the plural forms of most languages.
_PLURAL_COUNTS = 1, 2, 5
_LENGTHS: tuple[Literal["long", "short"], ...] = "long", "short"


def get_unit_spellings(locale: Locale) -> dict[str, str]:
    """Return the unit symbol for each spelling in `locale` and in English."""
    spellings = {}
    for source in (Locale("en"), Locale("en", "GB"), locale):
        for count in _PLURAL_COUNTS:
            for symbol, unit in UNITS.items():
                for length in _LENGTHS:
                    formatted = format_unit(count, unit.cldr_name, length, locale=source)
                    spelling = formatted.removeprefix(str(count)).strip()
                    if len(spelling) > 1 or not spelling.isascii():
                        spellings[spelling] = symbol
            for code in CURRENCY_SIGNS.values():
                spellings[get_currency_name(code, count, source)] = spellings[code] = code
    return spellings | _OTHER_UNIT_SPELLINGS | CURRENCY_SIGNS | {symbol: symbol for symbol in UNITS}


def get_magnitudes(locale: Locale) -> dict[str, int]:
    """Return the power of ten for each magnitude word in `locale` and in English."""
    magnitudes = dict(_OTHER_MAGNITUDES)
    for source in (Locale("en"), locale):
        for exponent in (3, 6, 9, 12):
            for count in _PLURAL_COUNTS:
                for length in _LENGTHS:
                    formatted = format_compact_decimal(
                        count * 10**exponent, format_type=length, locale=source
                    )
                    word = formatted.removeprefix(str(count)).strip()
                    if len(word) > 1 and word.rstrip(".").isalpha():
                        magnitudes[word] = exponent
    return magnitudes


def convert_to_base_unit(amount: Decimal, symbol: str) -> tuple[Decimal, str]:
    """Return the same quantity in the base unit of its dimension, if `symbol` has one."""
    unit = UNITS.get(symbol)
    return (amount * Decimal(unit.base_factor), unit.base_symbol) if unit else (amount, symbol)
