"""The coarse entity types, and type constraints on the head and the tail of a relation."""

import enum
from collections.abc import Collection


class EntityType(enum.IntEnum):
    UNKNOWN = 0
    PERSON = 1
    ORGANIZATION = 2
    LOCATION = 3
    GROUP = 4
    """A nationality, a language, or a religious or political group."""
    MISCELLANEOUS = 5
    """A work, an event, a product or a law."""
    OTHER = 6
    """A KB type that is none of these, such as gene."""
    DATE = 7
    NUMBER = 8


def satisfies_type_constraint(
    entity_types: Collection[str], allowed_types: Collection[str]
) -> bool:
    """Return whether `entity_types` and `allowed_types` intersect, or either is empty."""
    return not entity_types or not allowed_types or not set(entity_types).isdisjoint(allowed_types)
