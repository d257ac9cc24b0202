"""Templates, which express a fact as a sentence, and their generation from a relation's name."""

import re

from factmill.conf.settings import TEMPLATE_SLOT
from factmill.core.relation_names import split_relation_name
from factmill.models.verifier.paraphrases import PARAPHRASES

_PREPOSITIONS = {"after", "as", "at", "by", "for", "from", "in", "into", "of", "on", "to", "with"}
_AUXILIARIES = {"has", "is", "was"}
# Names such as P19 and RO_0002606, which are codes and not words.
_OPAQUE_NAME = re.compile(r"[^\W\d]{0,4}\d+")
# The sample of triples is small, so a grammatical template in the name's direction is preferred.
_PARAPHRASE_PRIOR, _REVERSAL_PRIOR = 0.05, -0.05


def fill_template(template: str, head: str, tail: str) -> str:
    """Return `template` with its slots filled. Braces in `head` and `tail` remain text."""
    return TEMPLATE_SLOT.sub(lambda slot: head if slot[1].lower() == "head" else tail, template)


def generate_templates(name: str) -> dict[str, float]:
    """Return English templates for the relation `name`, each with a prior. A code has none."""
    words = split_relation_name(re.sub(r"\(.*?\)|[{}]", "", name))
    if not words or _OPAQUE_NAME.fullmatch("".join(words)):
        return {}
    priors = dict.fromkeys(_build_literal_templates(words), 0.0)
    for keywords, templates in PARAPHRASES.items():
        if not set(keywords.split()).isdisjoint(words):
            priors |= dict.fromkeys(templates, _PARAPHRASE_PRIOR)
    reversed_priors = {
        fill_template(template, "{tail}", "{head}"): prior + _REVERSAL_PRIOR
        for template, prior in priors.items()
    }
    return {f"{template}.": prior for template, prior in (reversed_priors | priors).items()}


def _build_literal_templates(words: list[str]) -> list[str]:
    """Return the templates that contain `words`, which may be a verb, a noun or a participle."""
    if len(words) > 1 and words[0] in _AUXILIARIES:
        words = words[1:]
    phrase = " ".join(words)
    if words[-1] in _PREPOSITIONS:
        is_participle = any(word.endswith(("ed", "en", "orn")) for word in words)
        copulas = ["was", "is"] if is_participle else ["is a", "is the"]
        return [
            *(f"{{head}} {copula} {phrase} {{tail}}" for copula in copulas),
            f"{{head}} {phrase} {{tail}}",
        ]
    if len(words) > 2 and words[1].endswith("s"):  # A type, a verb and a type.
        return [
            f"{{head}} {words[1]} the {words[-1]} of {{tail}}",
            f"{{head}} {' '.join(words[1:-1])} {{tail}}",
            f"{{head}} {words[1]} {{tail}}",
        ]
    templates = [f"{{tail}} is the {phrase} of {{head}}", f"{{head}}'s {phrase} is {{tail}}"]
    may_be_verb = words[0].endswith(("s", "ed")) or not phrase.isascii()
    return [f"{{head}} {phrase} {{tail}}", *templates] if may_be_verb else templates
