"""A baseline that reads no text: two entities in one sentence get the relation of their types.

An entity's type is that of its mention, or else its KB types. Each pair of types gets the
relation that the KB has most often for such pairs, with that frequency as its confidence.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator

from factmill.core.values import get_new_entity_name
from factmill.evaluation.fact_selection import Row
from factmill.storage.store import Store


def _iterate_pairs(store: Store) -> Iterator[Row]:
    entities = {row["id"]: row for row in store.read_table("entities").to_pylist()}

    def get_name(entity: str, text: str) -> str:
        return (
            entities[entity]["name"] if entity in entities else get_new_entity_name(entity) or text
        )

    for row in store.read_table("sentences").to_pylist():
        columns = (row[name] for name in ("entities", "mention_types", "starts", "ends"))
        mentions = [
            {
                "id": entity,
                "type": mention_type or tuple(entities.get(entity, {}).get("types", ())),
                "start": start,
                "text": row["text"][start - row["start"] : end - row["start"]],
            }
            for entity, mention_type, start, end in zip(*columns, strict=True)
        ]
        for head, tail in itertools.permutations(mentions, 2):
            is_distinct = head["id"] != tail["id"] and head["start"] != tail["start"]
            if is_distinct and head["id"] not in row["tails_only"]:
                yield {
                    "page": row["page"],
                    "ids": (head["id"], tail["id"]),
                    "types": (head["type"], tail["type"]),
                    "head_name": get_name(head["id"], head["text"]),
                    "tail_name": get_name(tail["id"], tail["text"]),
                    "tail_text": tail["text"],
                    "tail_start": tail["start"],
                }


def extract_facts(store: Store) -> list[Row]:
    """Return by-page rows for the `sentences` table of `store`."""
    kb_relations = defaultdict(list)
    for triple in store.read_table("triples").to_pylist():
        kb_relations[triple["head"], triple["tail"]].append(triple["relation"])
    pairs = list({(pair["page"], pair["ids"]): pair for pair in _iterate_pairs(store)}.values())
    pair_counts = Counter(pair["types"] for pair in pairs)
    relation_counts: dict[object, Counter[str]] = defaultdict(Counter)
    for pair in pairs:
        relation_counts[pair["types"]].update(kb_relations.get(pair["ids"], ()))
    return [
        pair
        | {
            "relation": relation,
            "confidence": count / pair_counts[pair["types"]],
            "in_kb": relation in kb_relations.get(pair["ids"], ()),
        }
        for pair in pairs
        for relation, count in relation_counts[pair["types"]].most_common(1)
    ]
