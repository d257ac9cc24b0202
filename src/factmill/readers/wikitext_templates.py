"""Renderers for the wikitext templates that expand to inline text. Other templates are removed."""

import contextlib
import datetime
import functools
import re
from collections.abc import Callable

import babel
from babel.dates import format_date, get_month_names

Renderer = Callable[[list[str]], str]
"""A function from a template's positional arguments to its text."""

_UNIT_SYMBOLS = {
    "C": "°C",
    "F": "°F",
    "km2": "km²",
    "m2": "m²",
    "m3": "m³",
    "sqmi": "sq mi",
    "sqft": "sq ft",
}
_NUMBER = re.compile(r"[-+−]?[\d.,/+]+")
_SHIP_PREFIXES = (
    "mv ms ss rms ps sv mt rv hms hmas hmcs hmnzs hmt hmy rfa uss usns uscgc usat css sms ins"
).split()
_FRENCH_ORDINAL = re.compile(r"(?:\d+|[IVXLC]+)(?:e|er|re)(?: siècle)?|M(?:me|lle|gr)|Dr|Pr")
_ROMAN_NUMERAL = re.compile(r"[IVXLC]+")
# Templates that annotate a sentence, even when they stand between two of its words.
_ANNOTATION_NAME = re.compile(
    r"cit|ref|réf|sfn|efn|harv|note|fn|rp?$|ipa|api|audio|respell|pron|anchor|flag|drapeau|coord"
    r"|.*(?:needed|icon|inline|span|\?)|cn$|fact|clarify|dubious|when|who|which|where|by whom"
    r"|main|see|further|inflation|refn|tag|age",
    re.IGNORECASE,
)


def _render_first_argument(arguments: list[str]) -> str:
    return arguments[0] if arguments else ""


def _render_last_argument(arguments: list[str]) -> str:
    return arguments[-1] if arguments else ""


def _create_constant_renderer(text: str) -> Renderer:
    return lambda arguments: text


def _render_measurement(arguments: list[str]) -> str:
    """Render the amounts and source units of a conversion, omitting the target unit.

    `{{convert|5|to|8|km|mi}}` gives "5 to 8 km", and `{{convert|6|ft|2|in|m}}` gives "6 ft 2 in".
    """
    words: list[str] = []
    for index in range(0, len(arguments) - 1, 2):
        amount, unit = arguments[index : index + 2]
        if index and not _NUMBER.fullmatch(amount):
            break
        words += amount, _UNIT_SYMBOLS.get(unit, unit).removesuffix("(-)")
    return " ".join(words or arguments[:1])


def _render_date(arguments: list[str], language: str) -> str:
    """Render year, month and day arguments, in that order or the reverse, as "4 August 1961"."""
    year, month, day = (*arguments, "", "", "")[:3]
    if not year.isdecimal() and not (month and day.isdecimal()):
        return year  # The first argument is the entire date.
    if len(year) <= 2 and len(day) > 2:
        year, day = day, year
    if month.isdecimal() and 1 <= int(month[:3]) <= 12:
        locale = _get_locale(language)
        if language != "en":
            with contextlib.suppress(ValueError, OverflowError):
                return format_date(datetime.date(int(year), int(month), int(day)), "long", locale)
        month = get_month_names(locale=locale)[int(month[:3])]
    return " ".join(filter(None, [day.lstrip("0"), month, year]))


@functools.cache
def _get_locale(language: str) -> babel.Locale:
    try:
        return babel.Locale.parse(language, sep="-")
    except ValueError, babel.UnknownLocaleError:
        return babel.Locale("en")


def _render_ship(arguments: list[str]) -> str:
    """Render prefix, name and identifier arguments, as the display option after them selects."""
    prefix, name, identifier, display = (*arguments, "", "", "", "")[:4]
    identifier = identifier and f"({identifier})"
    words_by_display = {"2": [name], "3": [name, identifier], "6": [prefix, name]}
    return " ".join(filter(None, words_by_display.get(display, [prefix, name, identifier])))


def _render_marriage(arguments: list[str]) -> str:
    spouse, start, end = (*arguments, "", "", "")[:3]
    return f"{spouse} (m. {start}{end and '–'}{end})" if start else spouse


def _render_century(arguments: list[str]) -> str:
    numeral = _render_first_argument(arguments)
    return f"{numeral}{'er' if numeral == 'I' else 'e'} siècle"


def _render_fraction(arguments: list[str]) -> str:
    """Render a fraction or a mixed number. A single argument is the denominator."""
    if len(arguments) < 2:
        return f"1/{_render_first_argument(arguments)}"
    *integer_part, numerator, denominator = arguments
    return " ".join([*integer_part, f"{numerator}/{denominator}"])


def _render_list(arguments: list[str]) -> str:
    return "".join(f"\n* {argument}" for argument in arguments) + "\n"


# Each renderer is paired with the space-separated names of its templates.
_RENDERER_TEMPLATES: list[tuple[Renderer, str]] = [
    (
        _render_first_argument,
        "nowrap nobr small smaller big larger sc smallcaps abbr tooltip em strong var mvar math "
        "nts val formatnum vanchor nihongo flag flagcountry flagu ill keypress code mono sic sub "
        "sup longitem center noitalic nobold linktext angbr vr proper_name "
        "interlanguage_link interlanguage_link_multi nowraplinks avoid_wrap not_a_typo text "
        "birth-date death-date start-date end-date birth-date_and_age death-date_and_age",
    ),
    (
        _render_last_argument,
        "lang transl transliteration native_name script color font_color resize sort langx "
        "w wp wikt wikt-lang",
    ),
    (_render_measurement, "convert cvt"),
    (_render_ship, "ship"),
    (_render_marriage, "marriage"),
    (lambda arguments: f"c. {_render_first_argument(arguments)}", "circa c."),
    (lambda arguments: f"${_render_first_argument(arguments)}", "us$ usd"),
    (lambda arguments: "-".join(arguments[:2]), "simplenuclide simplenuclide2 nuclide nuclide2"),
    (lambda arguments: f"×10^{_render_first_argument(arguments)}", "e"),
    (
        lambda arguments: f"\n\n{_render_first_argument(arguments)}\n\n",
        "quote blockquote bquote cquote quotation",
    ),
    (
        lambda arguments: f"\n{_render_last_argument(arguments)}\n",
        "plainlist plain_list flatlist columns-list",
    ),
    (_render_list, "ubl unbulleted_list bulleted_list ordered_list"),
    (_render_fraction, "frac sfrac"),
    ("".join, "chem chem2"),
    (lambda arguments: " ".join(arguments[:2]), "sortname"),
    (", ".join, "hlist"),
    (_create_constant_renderer(" "), "nbsp spaces thinsp"),
    (_create_constant_renderer("–"), "ndash"),
    (_create_constant_renderer(" – "), "snd spnd spaced_ndash"),
    (_create_constant_renderer("—"), "mdash"),
    (_create_constant_renderer(" · "), "· dot middot"),
    (_create_constant_renderer("'"), "' `"),
    (_create_constant_renderer("'s"), "'s"),
    (_create_constant_renderer("="), "="),
    (_create_constant_renderer("⇌"), "eqm"),
]
# These take precedence on the French Wikipedia, where `{{e}}` is an ordinal suffix.
_FRENCH_RENDERER_TEMPLATES: list[tuple[Renderer, str]] = [
    (_render_first_argument, "lien japonais petites_capitales pc souligner incise exp ind"),
    (_render_last_argument, "langue"),
    (lambda arguments: " ".join(filter(None, arguments)), "unité nombre nb"),
    (lambda arguments: f"« {_render_first_argument(arguments)} »", "citation citation_bloc"),
    (lambda arguments: f"{_render_first_argument(arguments)} €", "euro euros"),
    (lambda arguments: f"no {_render_first_argument(arguments)}", "n° numéro"),
    (_render_century, "s s- siècle"),
    *((_create_constant_renderer(suffix), suffix) for suffix in ("e", "er", "re")),
]
_DATE_TEMPLATES = (
    "birth_date death_date birth_date_and_age death_date_and_age start_date end_date dts date "
    "start_date_and_age end_date_and_age film_date birth_year_and_age death_year_and_age bda dda "
    "date- date_de_naissance date_de_décès date_de_mort date_sport fecha fecha_de_inicio"
).split()


def _index_renderers(renderer_templates: list[tuple[Renderer, str]]) -> dict[str, Renderer]:
    return {name: renderer for renderer, names in renderer_templates for name in names.split()}


_RENDERERS_BY_NAME = _index_renderers(_RENDERER_TEMPLATES)
_FRENCH_RENDERERS_BY_NAME = _index_renderers(_FRENCH_RENDERER_TEMPLATES)


@functools.lru_cache(10_000)
def get_renderer(template_name: str, language: str) -> Renderer | None:
    """Return the renderer for `template_name` on a wiki in `language`, or None if it is unknown."""
    name = template_name.strip()
    key = "_".join(name.lower().split())
    if language == "fr":
        if _FRENCH_ORDINAL.fullmatch(name) or _ROMAN_NUMERAL.fullmatch(name):
            return lambda arguments: " ".join([name, *arguments])
        if key in _FRENCH_RENDERERS_BY_NAME:
            return _FRENCH_RENDERERS_BY_NAME[key]
    if key in _DATE_TEMPLATES:
        return lambda arguments: _render_date(arguments, language)
    if key == "as_of":
        return lambda arguments: f"As of {_render_date(arguments, language)}"
    if key in _SHIP_PREFIXES:
        return lambda arguments: _render_ship([key.upper(), *arguments]) if arguments else ""
    if renderer := _RENDERERS_BY_NAME.get("nowrap" if key.startswith("lang-") else key):
        return renderer
    if country_name := _get_country_name(name, language):
        return lambda arguments: "" if arguments else country_name
    return None


def _get_country_name(code: str, language: str) -> str | None:
    """Return the name of the country with the ISO 3166 alpha-3 `code`, as in `{{FRA}}`."""
    if len(code) != 3 or not code.isupper():
        return None
    territories = babel.core.get_global("territory_aliases").get(code, ())
    return _get_locale(language).territories.get(territories[0]) if len(territories) == 1 else None


def is_annotation(template_name: str) -> bool:
    """Return whether the template gives a citation, a pronunciation or an editorial note."""
    return bool(_ANNOTATION_NAME.match(template_name.strip()))
