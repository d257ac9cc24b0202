"""Render a superscript as an exponent or as part of a word, or remove it as a footnote mark."""

import re

FOOTNOTE_MARKS_LABEL = "footnote marks"
# The number of characters before a superscript that `render_superscript` needs.
CONTEXT_CHARACTERS = 12

_EXPONENT = re.compile(r"[-+−–]?\d+(?:[./]\d+)?|[-−–]?[ijknxyz]")
# A short number, a variable or a unit of length. A year or a name is not a base.
_BASE = re.compile(r"(?<![\w,])(?:\d{1,2}|1000?|1024|[A-Zα-ω]|[a-z]{1,2})$|\dx10$")
_UNIT = re.compile(r"(?<![^\W\d_])(?:[kcdmnµμ]?m|ft|mi|yd)$")
_UNIT_EXPONENTS = {"2": "²", "3": "³"}
_NEGATIVE_EXPONENT = re.compile(r"[-−–]\d+")
# An ionic charge, a genotype, a degree sign or a trademark sign.
_SUFFIX_SYMBOL = re.compile(r"\d?[-+−](?:/[-+−])?|[°ºª®©™′]")
_ORDINAL_OR_ABBREVIATION = re.compile(r"[a-zè]{2,4}|[eo]")
_ABBREVIATED_WORD = re.compile(r"(?:\d|\b[IVXLC]+|\b[^\W\d_]{1,2})$")
_MARK_PATTERN = r"(?:\d{1,3}[a-z]?|[a-z]|[ivx]+|[*†‡§¶‖#]+)"
_FOOTNOTE_MARK = re.compile(rf"\[.*\]|\(?{_MARK_PATTERN}(?:[-–,; ]+{_MARK_PATTERN})*+[,)]?")


def render_superscript(text: str, preceding_text: str, following_text: str) -> str:
    """Return the plain text of the superscript `text`, or "" if it is a footnote mark.

    Plain concatenation would turn 10⁶ into 106, and a name with a footnote into another name.
    """
    if not (mark := text.strip()):
        return text
    starts_word = not preceding_text[-1:].strip(" \t\r\n\x1f\xa0([-|>")
    # An isotope such as 14C, the numerator of a fraction, or the label of a footnote's own text.
    if starts_word and mark[0].isdigit() and following_text[:1].strip(" \r\n.,;"):
        is_word = following_text[1:3].isalpha() and following_text[1:3].islower()
        return f"{mark} " if is_word else mark
    if mark in _UNIT_EXPONENTS and _UNIT.search(preceding_text):
        return _UNIT_EXPONENTS[mark]
    if following_text[:1] in ("/", "⁄") and mark.isdigit() and preceding_text[-1:].isdigit():
        return f" {mark}"
    if _NEGATIVE_EXPONENT.fullmatch(mark) or (
        _EXPONENT.fullmatch(mark) and _BASE.search(preceding_text)
    ):
        return f"^{mark}"
    if _SUFFIX_SYMBOL.fullmatch(mark) or (
        _ORDINAL_OR_ABBREVIATION.fullmatch(mark) and _ABBREVIATED_WORD.search(preceding_text)
    ):
        return text
    if _FOOTNOTE_MARK.fullmatch(mark):
        return " " if text[-1].isspace() else ""
    if mark == "TM":
        return "™"
    return text if starts_word or text[0].isspace() else f"^{text}"
