"""Stop words by language."""

import importlib.util
import runpy
from pathlib import Path


def load_stop_words(language: str) -> set[str]:
    """Return spaCy's stop words for `language`, or an empty set if it has none.

    Only the stop-word module is executed, because importing spaCy takes seconds.
    """
    spacy_spec = importlib.util.find_spec("spacy")
    assert spacy_spec
    assert spacy_spec.origin
    path = Path(spacy_spec.origin).parent / "lang" / language.partition("-")[0] / "stop_words.py"
    return runpy.run_path(str(path))["STOP_WORDS"] if path.exists() else set()
