"""Selection of the KB relations to extract, and their mapping to configured names."""

import difflib
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from factmill.conf.settings import Relation
from factmill.core.errors import FactmillError

# If `relations` is not configured and the KB has more than MAX_DEFAULT_RELATIONS relations, at most
# that many are extracted: those with at least MIN_ALIGNED_TRIPLES triples aligned to a sentence.
MAX_DEFAULT_RELATIONS = 100
MIN_ALIGNED_TRIPLES = 10
# Splits snake_case and camelCase identifiers into words.
_WORD_PATTERN = re.compile(r"[A-Z]?[^\W_A-Z]+|[A-Z]+(?![a-z])")


def split_relation_name(relation: str) -> list[str]:
    """Return the lowercase words of the last path segment of `relation`.

    `/people/person/place_of_birth` and `placeOfBirth` both give "place", "of" and "birth".
    """
    return [word.lower() for word in _WORD_PATTERN.findall(get_local_name(relation))]


def get_local_name(relation: str) -> str:
    return re.split(r"[/#]", relation.rstrip("/"))[-1]


def _normalize_relation(relation: str) -> str:
    """Return a comparison key: an IRI's last segment, or a Freebase name in dotted form.

    Freebase's `/a/b./c/d` is written `a.b..c.d` in its dump.
    """
    local_name = get_local_name(relation) if "://" in relation else relation
    return local_name.strip("/").replace("/", ".").casefold()


def match_relation_names(
    configured_relations: Mapping[str, Relation],
    kb_relations: Sequence[str],
    uses_templates: bool = False,
) -> tuple[list[tuple[str, str]], list[str]]:
    """Return (KB name, configured name) pairs, and a warning for each name missing from the KB."""
    relations_by_key = defaultdict(list)
    for relation in kb_relations:
        relations_by_key[_normalize_relation(relation)].append(relation)
    name_pairs, warnings = [], []
    for name, options in configured_relations.items():
        for kb_name in options.kb_names or [name]:
            if kb_name in kb_relations:
                matches = [kb_name]
            else:
                matches = relations_by_key[_normalize_relation(kb_name)]
            name_pairs += [(relation, name) for relation in matches]
            if not matches and not (uses_templates and options.template and not options.kb_names):
                suggestions = difflib.get_close_matches(kb_name, kb_relations) or kb_relations[:10]
                warnings.append(
                    f"relations: the KB has no triple with relation {kb_name}; "
                    f"its relations include {', '.join(suggestions)}"
                )
                if not options.sections:  # DIEJOB can continue with the other relations.
                    raise FactmillError(warnings[-1])
    return name_pairs, warnings


def select_aligned_relations(aligned_counts: Mapping[str, int]) -> list[str]:
    """Return the relations to extract, given each relation's count of aligned triples."""
    ranked = sorted(aligned_counts, key=lambda relation: (-aligned_counts[relation], relation))
    frequent = [relation for relation in ranked if aligned_counts[relation] >= MIN_ALIGNED_TRIPLES]
    return sorted((frequent or ranked)[:MAX_DEFAULT_RELATIONS])
