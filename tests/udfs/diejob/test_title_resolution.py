"""Tests of the resolution of qualified page titles to KB heads."""

import pyarrow as pa
import pytest

from factmill.core import schemas
from factmill.udfs.diejob.kb_index import KbIndex

ELEMENT = "hg", "Mercury", [], ["chemical element"]


def resolve_title(title, *entities):
    """Return the head of `title` in a KB where each entity has its own id plus "_fact" as tail."""
    tails = [(f"{entity_id}_fact",) * 2 + ([], []) for entity_id, *_ in entities]
    triples = [(entity_id, "has", f"{entity_id}_fact") for entity_id, *_ in entities]
    tables = (
        pa.Table.from_struct_array(pa.array(rows, pa.struct(schema)))
        for rows, schema in [
            ([*entities, *tails], schemas.ENTITIES),
            (triples, schemas.TRIPLES),
            ([], schemas.CONCEPTS),
        ]
    )
    return KbIndex(*tables, {"has": []}).resolve_head(title)


@pytest.mark.parametrize(
    "planet",
    [
        ("p1", "Mercury (planet)", [], []),
        ("p1", "Mercury (inner planet)", [], []),
        ("p1", "Mercury", ["Mercury (planet)"], []),
        ("p1", "Mercury", ["planet Mercury"], []),
        ("p1", "Mercury", [], ["terrestrial planet"]),
        ("p1", "Mercury", [], ["http://example.org/InnerPlanet"]),
        ("p1", "Hermes", ["Mercury"], ["planets"]),
    ],
)
@pytest.mark.parametrize("element", [ELEMENT, ("hg", "Mercury", [], [])])
def test_qualifier_selects_entity_by_name_alias_or_type(planet, element):
    head = resolve_title("Mercury (planet)", element, planet)
    assert (head.id, set(head.relation_masks)) == ("p1", {"p1 fact"})


def test_qualifier_matches_the_name_of_a_type_that_is_an_entity():
    entities = ELEMENT, ("p1", "Mercury", [], ["Q634"]), ("Q634", "planet", [], [])
    assert resolve_title("Mercury (planet)", *entities).id == "p1"


@pytest.mark.parametrize(
    "entities",
    [
        [ELEMENT],
        [("hg", "Mercury (element)", ["Mercury"], [])],
        [("hg", "Mercury (element)", [], [])],
    ],
)
@pytest.mark.parametrize("title", ["Mercury (planet)", "Mercury (1998 film)", "Mercury (singer)"])
def test_title_is_not_linked_to_an_entity_that_contradicts_its_qualifier(title, entities):
    head = resolve_title(title, *entities)
    assert (head.id, head.in_kb, head.relation_masks) == (title, False, {})


def test_title_resolution_detects_conflicts_between_any_kb_types():
    entities = ("a", "Atlas", [], ["vertebra"]), ("b", "Alps", [], ["massif"])
    assert not resolve_title("Atlas (massif)", *entities).in_kb


@pytest.mark.parametrize("types", [[], ["drug"], ["Q12140"], ["product"]])
@pytest.mark.parametrize("qualifier", ["oral route", "recombinant", "Advil", "medication"])
def test_qualifier_with_no_type_conflict_keeps_the_link(qualifier, types):
    head = resolve_title(f"Ibuprofen ({qualifier})", ("d1", "ibuprofen", [], types), ELEMENT)
    assert (head.id, head.in_kb) == ("d1", True)


def test_title_with_no_disambiguating_qualifier_merges_entities_of_that_name():
    entities = ("d1", "ibuprofen", ["Advil"], []), ("d2", "ibuprofen sodium", ["Advil"], [])
    for title in ("Advil", "Advil (oral route)"):
        assert set(resolve_title(title, *entities).relation_masks) == {"d1 fact", "d2 fact"}


def test_qualifier_selects_the_entity_that_has_it_as_a_tail():
    entities = ("a", "Springfield", [], []), ("b", "Springfield", [], [])
    assert resolve_title("Springfield (b fact)", *entities).id == "b"
