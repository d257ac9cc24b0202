"""Name normalization, for comparisons that ignore case, whitespace and punctuation."""

import re
import unicodedata

_SEPARATORS = re.compile(r"[\W_]+")
_PLURAL_SUFFIX = re.compile(r"(?:(?<=\w\w[sc]h)es?|(?<=\w\w[^s\W])s)\b")
# The "s" of "Crohn's" and "wound(s)". That of "Protein S" is a word.
_ATTACHED_S = re.compile(r"(?<=[\w.])(?:['’‘`´]s\b|\(s(?:\)|$))")
_CHARACTER_VARIANTS = str.maketrans("−–‐‑⁻⁺♯_ʼ", "-----+# '")
# "HER2 (-)" and "HER2 +". A final hyphen after a space is more often a dash.
_DETACHED_SIGN = re.compile(r"(?<=\w) ?(?:\(([-+]{1,2})\)(?!-)|(\+)$)")
# A word and the signs that are part of it. A hyphen between two words is only a separator.
_SIGNED_WORD = re.compile(
    r"""
    (?:(?<![\w)%])-(?=\d))?                       # -5
    \w+
    (?:[-+#]{1,3}+(?!\.?\w|[\r\n]) | (?<=\d)\+)?  # HER2-, C++, C#, CD4+CD25+
    | \([-+]{1,2}\)                               # (+)-carvone
    """,
    re.VERBOSE,
)
_QUALIFIER = re.compile(r"\((?![-+−]{1,2}\)|s\))([^()]*)\)")


def normalize_name(name: str) -> str:
    """Lowercase `name` and replace each run of non-alphanumeric characters with one space."""
    return _SEPARATORS.sub(" ", unicodedata.normalize("NFC", name).lower()).strip()


def normalize_singular_name(name: str) -> str:
    """Return the key of `name`, which ignores case, punctuation, plurals and possessives.

    "rashes" gets the same key as "rash", and "Crohn's disease" the same as "Crohn disease".
    Signs are kept, since HER2+, HER2- and HER2 are different names.
    """
    text = unicodedata.normalize("NFC", name).lower().translate(_CHARACTER_VARIANTS)
    text = _DETACHED_SIGN.sub(r"\1\2", _ATTACHED_S.sub("", text))
    return _PLURAL_SUFFIX.sub("", " ".join(_SIGNED_WORD.findall(text)))


def split_qualifiers(title: str) -> tuple[str, list[str]]:
    """Return `title` without its parenthesized qualifiers, and those qualifiers."""
    return _QUALIFIER.sub(" ", title), _QUALIFIER.findall(title)


def get_title_keys(title: str) -> list[str]:
    """Return the keys of `title` with, and then without, its qualifiers."""
    return [normalize_singular_name(title), normalize_singular_name(split_qualifiers(title)[0])]
