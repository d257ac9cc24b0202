"""Tests of each KB format, on small model-written samples based on its documentation."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import rdflib
from conftest import get_preview_error, run_preview

from factmill.core import relation_names
from factmill.core.metadata import DocumentsMetadata

FREEBASE_TRIPLES = """
m.ada type.object.name "Ada \\"the\\" Byr\\u00f6n"@en
m.ada type.object.name "Ada la Byron"@fr
m.ada common.topic.alias "Lady A"@en-GB
m.ada type.object.type people.person
m.ada type.object.type common.topic
m.ada type.object.key "/en/ada"
m.ada common.topic.description "A writer."@en
m.ada people.person.date_of_birth "1815-12-10"^^<http://www.w3.org/2001/XMLSchema#date>
m.ada people.person.spouse_s m.wedding
m.will people.person.spouse_s m.wedding
m.wedding type.object.type people.marriage
m.wedding people.marriage.spouse m.ada
m.wedding people.marriage.spouse m.will
m.wedding people.marriage.from "1835"^^<http://www.w3.org/2001/XMLSchema#gYear>
people.person type.type.instance m.will
m.will type.object.name "William"@en
m.ada people.person.place_of_birth m.city
m.city type.object.name "Londres"@fr
m.city location.location.containedby m.land
"""


def build_freebase_dump():
    def format_term(text):
        return text if text.startswith('"') else f"<http://rdf.freebase.com/ns/{text}>"

    rows = (line.split(" ", 2) for line in FREEBASE_TRIPLES.strip().splitlines())
    return "".join("\t".join([*map(format_term, row), ".\n"]) for row in rows)


def convert_to_tuples(records):
    return [tuple(record.values()) for record in records]


def test_freebase_ingestion_flattens_compound_values_into_relations(project, spark):
    project.write_file("fb.nt", build_freebase_dump())
    project.write_config(kb="fb.nt")
    project.run_stage("ingest_kb")
    spouse_relation = "people.person.spouse_s..people.marriage.spouse"
    start_relation = "people.person.spouse_s..people.marriage.from"
    assert set(convert_to_tuples(project.read_rows("triples"))) == {
        ("m.ada", "people.person.date_of_birth", "1815-12-10"),
        ("m.ada", "people.person.place_of_birth", "m.city"),
        ("m.city", "location.location.containedby", "m.land"),
        ("m.ada", spouse_relation, "m.will"),
        ("m.will", spouse_relation, "m.ada"),
        ("m.ada", start_relation, "1835"),
        ("m.will", start_relation, "1835"),
    }
    entities = {row.pop("id"): tuple(row.values()) for row in project.read_rows("entities")}
    assert entities["m.ada"] == ('Ada "the" Byrön', ["Lady A"], ["people.person"])
    assert entities["m.will"] == ("William", [], ["people.person"])
    assert "m.wedding" not in entities

    freebase_spouse_path = "/people/person/spouse_s./people/marriage/spouse"
    project.run_stage(
        "ingest_kb", "language=fr", f"relations={{wed: {{kb_names: {freebase_spouse_path}}}}}"
    )
    assert set(convert_to_tuples(project.read_rows("triples"))) == {
        ("m.ada", "wed", "m.will"),
        ("m.will", "wed", "m.ada"),
    }
    assert {"Ada la Byron", "Londres"} <= {row["name"] for row in project.read_rows("entities")}


def test_ntriples_ingestion_parses_escapes_and_rejects_invalid_lines(project, spark):
    lines = [
        "# A comment",
        '<http://x.org/A> <http://www.w3.org/2000/01/rdf-schema#label> "Ada . # \\uD83D\\uDE00" . # Hi',
        "",
        "  <http://x.org/A>  <http://x.org/o#bornIn> <http://x.org/S%C3%A3o_Tom%C3%A9>.\r",
        "<http://x.org/A> <http://x.org/o#job> _:b1 .",
        '_:b1 <http://x.org/o#since> "1990-01-02T00:00:00Z"^^<http://www.w3.org/2001/XMLSchema#dateTime> .',
        "<http://x.org/A> <http://x.org/o#broken .",
    ]
    project.write_file("kb.nt", "\n".join(lines))
    project.write_config(kb="kb.nt", max_bad_share=0.25)
    project.run_stage("ingest_kb")
    assert {row["name"] for row in project.read_rows("entities")} == {
        "Ada . # 😀",
        "São Tomé",
        "1990-01-02",
    }
    assert len(project.read_rows("triples")) == 2
    [rejected] = project.read_rows("bad_triples")
    assert (rejected["file"], rejected["line"]) == (str(project.directory / "kb.nt"), 7)
    project.run_stage("ingest_kb", "relations=bornin")
    assert convert_to_tuples(project.read_rows("triples")) == [
        ("http://x.org/A", "bornin", "http://x.org/S%C3%A3o_Tom%C3%A9")
    ]


def test_wikidata_reader_extracts_names_types_and_values(tmp_path):
    def build_claim(value_type, value, rank="normal", datatype=""):
        snak = {
            "snaktype": "value",
            "datatype": datatype,
            "datavalue": {"type": value_type, "value": value},
        }
        return {"mainsnak": snak, "rank": rank}

    ada = {
        "type": "item",
        "id": "Q1",
        "labels": {"fr": {"value": "Adèle"}, "mul": {"value": "Ada"}},
        "aliases": {"en": [{"value": "Lady A"}]},
        "sitelinks": {"enwiki": {"title": "Ada (writer)"}},
        "claims": {
            "P31": [build_claim("wikibase-entityid", {"entity-type": "item", "numeric-id": 5})],
            "P19": [
                build_claim("wikibase-entityid", {"id": "Q2"}, "deprecated"),
                build_claim("wikibase-entityid", {"id": "Q3"}, "preferred"),
            ],
            "P40": [
                {"mainsnak": {"snaktype": snak_type}} for snak_type in ("novalue", "somevalue")
            ],
            "P569": [
                build_claim("time", {"time": "+00000001815-12-00T00:00:00Z", "precision": 10})
            ],
            "P2048": [build_claim("quantity", {"amount": "+1.65"})],
            "P214": [build_claim("string", "0123", datatype="external-id")],
        },
    }
    unnamed_entities = [{"id": "Q2"}, {"id": "Q3", "labels": [], "aliases": [], "claims": []}]
    statements, stderr = run_preview(
        tmp_path / "all.json",
        "[\n" + ",\n".join(map(json.dumps, [ada, *unnamed_entities])) + "\n]\n",
    )
    assert [row[1:] for row in convert_to_tuples(statements)] == [
        *(("name", "Ada"), ("alias", "Ada (writer)"), ("alias", "Lady A")),
        *(("P31", "Q5"), ("type", "Q5"), ("P19", "Q3"), ("P569", "1815-12"), ("P2048", "1.65")),
    ]
    for message in ("1 deprecated", "2 statements with no value", "2 entities with no name"):
        assert message in stderr
    french_statements, _ = run_preview(tmp_path / "all.json", None, "--language=fr")
    assert french_statements[0]["tail"] == "Adèle"
    for indent in (None, 2):
        content = json.dumps([ada, *unnamed_entities], indent=indent)
        assert run_preview(tmp_path / "all.json", content)[0] == statements


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("Subject,Predicate,Object\nflu,causes,fever\n", []),
        (
            "Disease,code,Symptom\nflu,J10,fever\n",
            ["--column=head=disease", "--column=tail=symptom", "--relation=causes"],
        ),
        ("flu\tfever\tcauses\n", ["--column=head=1", "--column=tail=2", "--column=relation=3"]),
        (None, ["--column=head=s"]),
    ],
)
def test_triple_table_reader_maps_custom_columns(tmp_path, content, options):
    if content is None:
        pq.write_table(
            pa.table({"s": ["flu"], "relation": ["causes"], "tail": ["fever"]}), tmp_path / "kb.csv"
        )
    statements, _ = run_preview(tmp_path / "kb.csv", content, *options)
    assert convert_to_tuples(statements) == [("flu", "causes", "fever")]


def test_triple_table_reader_fails_on_unrecognized_header(tmp_path):
    assert "Use `columns` to map columns" in get_preview_error(
        tmp_path / "kb.csv", "disease,symptom\nflu,fever\n"
    )


def test_relation_selection_keeps_and_reports_relations_frequent_in_corpus(project, spark):
    rare_triples = [
        (f"P{i}", f"rare{i}", "Mars") for i in range(relation_names.MAX_DEFAULT_RELATIONS)
    ]
    project.write_triples([*rare_triples, *((f"P{i}", "born_in", "Oslo") for i in range(12))])
    project.write_pages([*(f"P{i} was born in Oslo." for i in range(12)), "P0 saw Mars."])
    metadata = project.run_stage("build_documents").store.get_metadata(DocumentsMetadata)
    assert "are extracted: born_in." in metadata.warnings[0]
    answers = [answer for row in project.read_rows("documents") for answer in row["answers"]]
    assert {answer["relation"] for answer in answers} == {"born_in"}


def preview_statements(path, content):
    statements, stderr = run_preview(path, content)
    return convert_to_tuples(statements), stderr


TURTLE_KB = """
@prefix : <http://x.org/> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
@prefix xsd: <http://www.w3.org/2001/XMLSchema#> .
:kiln a :Album ; rdfs:label "The \\"Kiln\\""@en, "Le Four"@fr ; :label "Rowan Records" ;
    :title "the \\"kiln\\"" ; :sales 1.25e6 ; :note '''Café
noir''' ; :released "1961-08-04T00:00:00Z"^^xsd:dateTime ; :by :ivo .
"""


@pytest.mark.parametrize(
    ("suffix", "rdflib_format", "encoding"),
    [
        ("ttl", "turtle", "utf-8-sig"),
        ("txt", "turtle", "utf-16"),
        ("trig", "trig", "utf-8"),
        ("nt", "nt", "utf-8"),
        ("nq", "nquads", "utf-8"),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_rdf_serializations_give_the_same_statements(tmp_path, suffix, rdflib_format, encoding):
    dataset = rdflib.Dataset()
    graph = dataset.graph(rdflib.URIRef("http://x.org/graph")).parse(data=TURTLE_KB)
    text = (dataset if suffix in ("trig", "nq") else graph).serialize(format=rdflib_format)
    statements, stderr = preview_statements(tmp_path / f"kb.{suffix}", text.encode(encoding))
    assert {(relation.rpartition("/")[2], tail) for _, relation, tail in statements} == {
        ("type", "http://x.org/Album"),
        ("name", 'The "Kiln"'),
        ("label", "Rowan Records"),
        ("sales", "1250000"),
        ("note", "Café noir"),
        ("released", "1961-08-04"),
        ("by", "http://x.org/ivo"),
    }
    assert "1 values that repeat a name" in stderr


def test_turtle_reader_labels_blank_nodes_deterministically_and_per_file(tmp_path):
    content = "@prefix : <http://x.org/> . :a :job [ :employer :b ] ."
    first, repeated, other = (
        preview_statements(tmp_path / name, content)[0] for name in ("a.ttl", "a.ttl", "b.ttl")
    )
    assert first == repeated != other
    assert first[0][0] == first[1][2]


def test_turtle_reader_rejects_invalid_statement_and_continues(tmp_path):
    lines = ["@prefix : <http://x.org/> .", ":a undeclared:r :b .", *[":a :r :b ."] * 100]
    statements, stderr = preview_statements(tmp_path / "kb.ttl", "\n".join(lines))
    assert len(statements) == 100
    assert "kb.ttl, line 2: The prefix undeclared: has not been declared" in stderr


def test_turtle_reader_fails_on_unterminated_quote(tmp_path):
    triples = ["<x:a> <x:r> <x:b> ."] * 200
    content = "\n".join([*triples, '<x:a> <x:r> "b .', *triples])
    assert "line 201: a quote" in get_preview_error(tmp_path / "kb.ttl", content)


@pytest.mark.parametrize(
    ("line", "expected_tail"),
    [
        ("<x:a><x:r><x:b>.", "x:b"),
        ('_:a<x:r>"b c"@en<x:g>.#comment', "b c"),
        ("<x:a> <x:r> _:b.", "_:b"),
        ("<x:a> <x:r> _:b _:g .\r", "_:b"),
        (r'<x:a> <x:r> "M\xfcller \\xfc" .', r"Müller \xfc"),
        ('<x:a> <x:r> "-0099-07-12Z"^^<http://www.w3.org/2001/XMLSchema#date> .', "-0099-07-12"),
        ('<x:a> <x:r> "+2.50"^^<http://www.w3.org/2001/XMLSchema#decimal> .', "2.5"),
    ],
)
def test_ntriples_reader_parses_term_variants(tmp_path, line, expected_tail):
    [(_, relation, tail)], _ = preview_statements(tmp_path / "kb.nt", line)
    assert (relation, tail) == ("x:r", expected_tail)


def test_ntriples_reader_rejects_unknown_escape_sequence(tmp_path):
    content = '<x:a> <x:r> "b" .\n<x:a> <x:r> "M\\374ller" .\n'
    assert "line 2: expected <head>" in get_preview_error(tmp_path / "kb.nt", content)


def build_wikidata_claims(value_type, value, datatype=""):
    return [{"mainsnak": {"datatype": datatype, "datavalue": {"type": value_type, "value": value}}}]


def build_time_claims(date, precision):
    return build_wikidata_claims("time", {"time": f"{date}T00:00:00Z", "precision": precision})


WIKIDATA_ENTITY = {
    "id": "Q7",
    "labels": {"en": {"value": "Ivo Marsh"}, "mul": {"value": "Ivo"}},
    "sitelinks": {"enwiki": {"title": "Ivo Marsh (émigré)"}},
    "claims": {
        "P31": build_wikidata_claims("wikibase-entityid", {"id": "Q5"}),
        "P569": build_time_claims("-0063-09-23", 11),
        "P570": build_time_claims("+1564-04-26", 11),
        "P571": build_time_claims("+1920-00-00", 9),
        "P576": build_time_claims("+1961-08-04", 11),
        "P1971": build_wikidata_claims("quantity", {"amount": "+3", "unit": "1"}),
        "P281": build_wikidata_claims("string", "OX1", "string"),
        "P214": build_wikidata_claims("string", "99", "external-id"),
        "P373": build_wikidata_claims("string", "Marsh family", "string"),
        "P1559": build_wikidata_claims("monolingualtext", {"text": "Ivo Marsh", "language": "en"}),
    },
}
WIKIDATA_TURTLE = """
@prefix wd: <http://www.wikidata.org/entity/> .
@prefix wdt: <http://www.wikidata.org/prop/direct/> .
@prefix xsd: <http://www.w3.org/2001/XMLSchema#> .
@prefix schema: <http://schema.org/> .
<https://www.wikidata.org/wiki/Special:EntityData/Q7> a schema:Dataset ; schema:about wd:Q7 .
<https://en.wikipedia.org/wiki/Ivo_Marsh_(%C3%A9migr%C3%A9)> schema:about wd:Q7 ; schema:name "x"@en .
wd:Q7 a <http://wikiba.se/ontology#Item> ; schema:name "Ivo"@mul ; schema:version 4 ;
    wdt:P1559 "Ivo Marsh"@en ; wdt:P31 wd:Q5 ; wdt:P1971 "+3"^^xsd:decimal ;
    wdt:P569 "-0062-09-21T00:00:00Z"^^xsd:dateTime ; wdt:P570 "1564-05-06T00:00:00Z"^^xsd:dateTime ;
    wdt:P571 "1920-01-01T00:00:00Z"^^xsd:dateTime ; wdt:P576 "1961-08-04T00:00:00Z"^^xsd:dateTime ;
    wdt:P281 "OX1" ; wdt:P214 "99" ; wdt:P373 "Marsh family" ; wdt:P40 [] ;
    wdt:P856 <https://x.org/> ; schema:name "Ivo Marsh"@en ;
    <http://www.wikidata.org/prop/P31> <http://www.wikidata.org/entity/statement/Q7-1> .
<http://www.wikidata.org/entity/statement/Q7-1> <http://www.wikidata.org/prop/statement/P31> wd:Q5 .
"""


@pytest.mark.parametrize("batch_terms", [3, 30_000])
def test_wikidata_rdf_and_json_give_the_same_statements(tmp_path, monkeypatch, batch_terms):
    monkeypatch.setattr("factmill.readers.turtle._BATCH_TERMS", batch_terms)
    json_statements, _ = preview_statements(tmp_path / "kb.json", json.dumps(WIKIDATA_ENTITY))
    rdf_statements, _ = preview_statements(tmp_path / "kb.ttl", WIKIDATA_TURTLE)
    assert sorted(rdf_statements) == sorted(json_statements)
    assert {statement[1:] for statement in json_statements} == {
        *(("name", "Ivo Marsh"), ("alias", "Ivo"), ("alias", "Ivo Marsh (émigré)"), ("type", "Q5")),
        *(("P31", "Q5"), ("P569", "-0062-09-23"), ("P570", "1564-04-26"), ("P571", "1920")),
        *(("P576", "1961-08-04"), ("P1971", "3"), ("P281", "OX1")),
    }


@pytest.mark.parametrize("template", ["[\n{0},\n{0},\n", "{0},\n{0}\n]\n", "{0},\n{0},\n"])
def test_wikidata_reader_accepts_part_of_a_dump_and_keeps_units(tmp_path, template):
    height = {"amount": "+172.0", "unit": "http://www.wikidata.org/entity/Q174728"}
    entity = {"id": "Q7", "claims": {"P2048": build_wikidata_claims("quantity", height)}}
    statements, _ = preview_statements(tmp_path / "part.json", template.format(json.dumps(entity)))
    assert statements == [("Q7", "P2048", "172 cm")] * 2
