"""Tests of value parsing, against Python's dates and Babel's formatters."""

import datetime
from decimal import Decimal

import pytest
from babel.dates import format_date
from babel.numbers import format_decimal
from hypothesis import given
from hypothesis import strategies as st

from factmill.core import values

LANGUAGES = ["en", "en-gb", "de", "fr", "es", "it", "nl", "pt", "pl", "zh", "ja", "ko"]


@given(
    st.dates(datetime.date(1000, 1, 1), datetime.date(2999, 1, 1)),
    st.sampled_from(LANGUAGES),
    st.sampled_from(["medium", "long"]),
)
def test_parser_inverts_localized_date_formatting(date, language, length):
    length = "long" if language in ("ko", "pt") else length
    text = format_date(date, length, language.replace("-", "_"))
    assert values.parse_value(text, language) == (date.isoformat(), True)


@given(st.decimals(-(10**12), 10**12, places=2), st.sampled_from(LANGUAGES))
def test_parser_inverts_localized_number_formatting(amount, language):
    text = format_decimal(amount, locale=language.replace("-", "_"))
    assert Decimal(values.parse_value(text, language).id) == amount


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("7-Jun-1948", "1948-06-07"),
        ("7 JUNE 1948", "1948-06-07"),
        ("7th day of June, 1948", "1948-06-07"),
        ("6/17/1948 0:00", "1948-06-17"),
        ("17/6/1948", "1948-06-17"),
        ("7.6.1948", "1948-06-07"),
        ("1948-06-07T10:30:00Z", "1948-06-07"),
        ("Sept. 1948", "1948-09"),
        ("June 7", "--06-07"),
        ("15 March 44 BC", "-0043-03-15"),
        ("AD 79", "0079"),
        ("25 December 800", "0800-12-25"),
        ("384–322 BCE", "-0383/-0321"),
        ("1997–98", "1997/1998"),
        ("1999-00", "1999/2000"),
        ("4–6 June 1948", "1948-06-04/1948-06-06"),
        ("June 4-6, 1948", "1948-06-04/1948-06-06"),
        ("March–May 1948", "1948-03/1948-05"),
        ("30 December – 2 January 1948", "1947-12-30/1948-01-02"),
        ("1940s", "1940s"),
        ("−3.50", "-3.5"),
        ("2.5 million", "2500000"),
        ("$7.1bn", "7100000000 USD"),
        ("€5m", "5000000 EUR"),
        ("5m", "5 m"),
        ("3.5 square miles", "3.5 mi²"),
        ("1.5 × 10^6", "1500000"),
        ("1億2千万", "120000000"),
        *((text, None) for text in ["31 June 1948", "7-Jun-48", "007", "10:30", "1.2.3", "3M", ""]),
    ],
)
def test_surface_form_normalizes_to_canonical_id(text, expected):
    value = values.parse_value(text)
    assert (value and value.id) == expected
    assert expected is None or values.is_value(expected, None)


def test_explicit_order_decides_ambiguous_dates_and_rejects_invalid_ones():
    assert values.parse_value("4/5/1971", order="day_first").id == "1971-05-04"
    assert values.parse_value("4.5.1971", order="month_first").id == "1971-04-05"
    assert values.parse_value("4/14/1971", order="day_first") is None
    assert values.get_date_orders("4/14/1971") == {"month_first"}
    assert values.get_date_orders("4/5/1971") == {"month_first", "day_first"}
    assert values.get_date_orders("4/4/1971") is None


def test_equal_quantities_have_one_key():
    assert values.parse_value("184 cm").key == values.parse_value("1,84 Meter", "de").key
    assert values.format_quantity("+184.0", "http://www.wikidata.org/entity/Q174728") == "184 cm"


@given(
    st.lists(st.sampled_from([*"0129 -–/.,^$万e٣", "May", " BC", "10", "1999", "ſept"])).map(
        "".join
    )
)
def test_parser_accepts_any_text_and_gives_valid_ids(text):
    value = values.parse_value(text)
    assert value is None or values.is_value(value.id, None)
