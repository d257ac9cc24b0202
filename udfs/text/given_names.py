"""Given names and their usual gender, from the person providers of Faker's locales."""

import functools
import importlib
import pkgutil
from collections import Counter
from typing import Literal

Gender = Literal["male", "female"]

# The fraction of locales that must agree on a name's gender.
_MIN_AGREEMENT = 0.85
# A name that a single locale lists is often an ordinary word, such as Park or Major.
_MIN_LOCALE_COUNT = 2


@functools.cache
def load_given_names() -> dict[str, Gender | None]:
    """Return each given name, in lower case, with its gender, or None if it has both."""
    from faker.providers import person

    counts: dict[Gender, Counter[str]] = {"male": Counter(), "female": Counter()}
    for module in pkgutil.iter_modules(person.__path__):
        provider = importlib.import_module(f"{person.__name__}.{module.name}").Provider
        for gender, counter in counts.items():
            counter.update(
                {name.lower() for name in getattr(provider, f"first_names_{gender}", ())}
            )
    return {
        name: next((g for g in counts if counts[g][name] >= _MIN_AGREEMENT * total), None)
        for name, total in sorted((counts["male"] + counts["female"]).items())
        if total >= _MIN_LOCALE_COUNT and name.isalpha()
    }
