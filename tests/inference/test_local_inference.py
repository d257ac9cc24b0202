"""`Model.extract` compared with pinned Spark runs, and models whose run has not finished."""

import random
import shutil

import pyarrow as pa
import pytest
from conftest import TOWNS, Project
from pyspark.sql import functions as F

import factmill
from factmill.core.metadata import ReaderMetadata
from factmill.inference.spark_hash import hash_value
from factmill.storage.manifest import read_manifest, write_manifest
from factmill.storage.store import Store
from factmill.udfs.docds import sentences

FILLER = ["far", "from", "the", "old", "river", "near", "today"]
EFFECTS = ["nausea", "fever", "cough", "acne", "insomnia", "anxiety"]
DISEASES = ["asthma", "arthritis", "cancer", "malaria"]
EFFECTS_SECTION = {"heading": "Effects", "text": "It may cause:\n- nausea"}


def mark_deployment(*values):
    return pytest.param(*values, marks=pytest.mark.deployment)


def assert_same_facts(project, settings, pages):
    """Run Spark on all pages, whose heads are disjoint, and compare each page's facts."""
    run, model = (
        factmill.run(project.config, settings),
        factmill.load_model(project.config, settings),
    )
    for options in ({}, {"min_confidence": 0}):
        expected = run.facts(**options).to_pylist()
        actual = model.extract(pages, **options).to_pylist()
        approximate = [
            row | {"confidence": pytest.approx(row["confidence"], abs=1e-5)} for row in expected
        ]
        assert sorted(actual, key=get_triple) == sorted(approximate, key=get_triple)
        confidences = [row["confidence"] for row in actual]
        assert confidences == sorted(confidences, reverse=True)
    return actual


def get_triple(row):
    return row["head"], row["relation"], row["tail"]


@pytest.fixture(scope="module")
def shared_mode_project(tmp_path_factory, spark, tiny_encoder):
    project = Project(tmp_path_factory.mktemp("shared"))
    factmill.run(project.write_people_inputs(tiny_encoder | {"mode": "shared"}).config)
    return project


def generate_biography(rng, index):
    def generate_sentence():
        town = rng.choice([*TOWNS, "Eternal City", "Vardel"])
        filler = " ".join(rng.choices(FILLER, k=rng.randint(0, 2)))
        ending = rng.choice(["", f" and {rng.choice(TOWNS)}", " in 1990"])
        return f"Zoe{index} {rng.choice(['was born in', 'left'])} {town} {filler}{ending}."

    sentence_count = rng.choice([1, 2, 6, 40])
    return {"id": f"p{index}", "text": " ".join(generate_sentence() for _ in range(sentence_count))}


@pytest.mark.parametrize(
    ("seed", "documents"),
    [
        (4, {"max_tokens": 40}),
        (0, {"max_sentences": 3, "max_tokens": 24}),
        mark_deployment(1, {"max_sentences": 1, "order": "length"}),
        mark_deployment(2, {"max_sentences": 3, "max_tokens": 24, "unit": "pair"}),
        mark_deployment(3, {"unit": "sentence"}),
    ],
)
def test_docds_facts_equal_pinned_spark_run(request, project, seed, documents):
    trained = request.getfixturevalue(
        "trained" if list(documents) == ["max_tokens"] else "shared_mode_project"
    )
    rng = random.Random(seed)
    pages = [generate_biography(rng, index) for index in range(24)]
    redirect = {"id": "r", "title": "Eternal City", "redirect": "rome"}
    project.write_pages([*pages, redirect])
    project.write_table("heads.tsv", "head", [(f"Zoe{index}",) for index in range(20)])
    reviews = [
        (f"Zoe{index}", "born_in", town, rng.choice(["right", "wrong"]), f"{rng.random():.2f}")
        for index in range(10)
        for town in rng.sample(TOWNS, 2)
    ]
    project.write_table("reviews.tsv", "head relation tail verdict score", reviews)
    project.write_config(
        model=str(trained.directory / "work"),
        kb={name: str(trained.directory / f"{name}.tsv") for name in ("triples", "entities")},
        relations=["born_in"],
        heads="heads.tsv",
        reviews="reviews.tsv",
        documents=documents,
        min_confidence=0,
        threads=1,
    )
    facts = assert_same_facts(project, {}, pages)
    assert {row["head"] for row in facts} <= {f"Zoe{index}" for index in range(20)}
    assert ("Rome", "Eternal City") in {(row["tail"], row["tail_text"]) for row in facts}
    assert {row["in_kb"] for row in facts} == {True, False}
    assert 1 in {row["confidence"] for row in facts}


def generate_drug_page(rng, index):
    effects = [rng.choice([str.lower, str.title])(name) for name in [*EFFECTS, "itching"] * 2]
    first, second, third, fourth = rng.sample(effects, 4)
    text = (
        f"It may cause {first} and {second}. Doctors prescribe it for {rng.choice(DISEASES)}.\n"
        f"It may cause:\n- {third}\n- {fourth}\n- Itching\n- itching"
    )
    title = {"title": f" Drug{index} "} if index % 5 else {}
    return {"id": f"page{index}", "text": text} | title


@pytest.fixture(scope="module")
def drug_project(tmp_path_factory, spark):
    project, rng = Project(tmp_path_factory.mktemp("drugs")), random.Random(0)
    project.write_pages([generate_drug_page(rng, index) for index in range(12)])
    structured_pages = [
        {
            "id": f"s{index}",
            "title": f"Drug{index}",
            "sections": [
                {"heading": "Effects", "text": f"It may cause:\n- {EFFECTS[index % 6]}\n- rash"},
                {"heading": "Uses", "text": f"Doctors prescribe it for {DISEASES[index % 4]}."},
                {"heading": "Storage", "text": "Keep the bottle in a cupboard."},
            ],
        }
        for index in range(12)
    ]
    project.write_pages(structured_pages, "structured.jsonl")
    project.write_triples(
        [(f"Drug{index}", "causes", EFFECTS[index % 6]) for index in range(12)]
        + [(f"Drug{index}", "treats", DISEASES[index % 4]) for index in range(12)]
    )
    project.write_config(
        structured="structured.jsonl",
        relations={"causes": {"sections": "Effects"}, "treats": {"sections": "Uses"}},
        diejob={"method": "ds_both"},
        threads=1,
    )
    return project


@pytest.mark.parametrize(
    "settings",
    [
        {"extractors": "diejob", "diejob.method": "dictionary"},
        mark_deployment({"extractors": "diejob"}),
        mark_deployment({"extractors": ["docds", "diejob"]}),
        mark_deployment({"extractors": ["docds", "diejob"], "join": False}),
    ],
    ids=["dictionary", "diejob", "joined", "independent"],
)
def test_diejob_facts_equal_pinned_spark_run(drug_project, tiny_encoder, tmp_path, settings):
    settings = settings | {"reader": tiny_encoder, "work_dir": tmp_path / "model"}
    is_trained = settings.get("diejob.method") != "dictionary"
    if is_trained:
        factmill.run(drug_project.config, settings)
        settings |= {"model": tmp_path / "model", "work_dir": tmp_path / "work", "structured": None}
    rng, inputs = random.Random(1), Project(tmp_path)
    pages = [generate_drug_page(rng, index) for index in range(16)]
    inputs.write_pages(pages)
    inputs.write_pages([{"id": "s", "title": "Other", "sections": [EFFECTS_SECTION]}], "s.jsonl")
    heads = [(f"Drug{index}",) for index in range(14)] + [("page5",)]
    inputs.write_table("heads.tsv", "head", heads)
    # Too few rejections to calibrate on: reviews that match by key would add every page's scores
    # to the Spark run's calibration, and the pages would not be independent.
    reviews = [(f"Drug{index}", "causes", "ITCHING", "wrong") for index in (1, 2)]
    reviews += [("Drug3", "causes", tail.upper(), "right") for tail in [*EFFECTS, "itching"]]
    inputs.write_table("reviews.tsv", "head relation tail verdict", reviews)
    settings |= {name: tmp_path / f"{name}.tsv" for name in ("heads", "reviews")}
    settings |= {"corpus": tmp_path / "pages.jsonl"}
    if not is_trained:
        settings |= {"structured": tmp_path / "s.jsonl"}
    facts = assert_same_facts(drug_project, settings, pages)
    assert "page5" in {row["head"] for row in facts}
    assert "Drug14" not in {row["head"] for row in facts}


def test_hash_value_equals_spark_xxhash64(spark):
    rng = random.Random(0)

    def generate_value(data_type):
        if pa.types.is_list(data_type):
            return [generate_value(data_type.value_type) for _ in range(rng.randint(0, 3))]
        return {
            pa.string(): "".join(rng.choices("aé中😀 ", k=rng.randint(0, 40))),
            pa.binary(): rng.randbytes(rng.randint(0, 70)),
            pa.int32(): rng.randint(-(2**31), 2**31 - 1),
            pa.float32(): rng.random(),
            pa.bool_(): rng.random() < 0.5,
        }[data_type]

    rows = [
        {field.name: generate_value(field.type) for field in sentences.SCHEMA} for _ in range(50)
    ]
    table = pa.Table.from_pylist(rows, sentences.SCHEMA)
    hashes = spark.createDataFrame(table).select(F.xxhash64(*table.column_names)).collect()
    actual = [hash_value(row, pa.struct(table.schema)) for row in table.to_pylist()]
    assert actual == [row[0] for row in hashes]


def test_new_entities_have_names_in_spark_and_local_facts(shared_mode_project, project):
    trained = shared_mode_project
    pages = [{"id": "p", "text": "Edgar Oakes was born in Rome, far from Anna."}]
    pages.append({"id": "q", "text": "Zenith Corporation was founded in Rome."})
    project.write_pages(pages)
    kb = {name: str(trained.directory / f"{name}.tsv") for name in ("triples", "entities")}
    project.write_config(model=str(trained.directory / "work"), kb=kb, min_confidence=0, threads=1)
    assert_same_facts(project, {}, pages)
    facts = [row for row in project.read_rows("facts") if row["head"] == "new:Edgar Oakes"]
    assert {(row["head_name"], row["head_in_kb"]) for row in facts} == {("Edgar Oakes", False)}
    assert {row["tail_name"]: row["tail_is_text"] for row in facts} == {"Rome": False, "Anna": True}
    # The pinned reader's relation has only people as heads.
    assert any(
        "new:Zenith Corporation" in row["entities"] for row in project.read_rows("sentences")
    )
    assert "new:Zenith Corporation" not in {row["head"] for row in project.read_rows("facts")}


def test_pages_in_one_call_are_independent(trained):
    model, rng = factmill.load_model(trained.config), random.Random(0)
    pages = [generate_biography(rng, 7) | {"id": f"p{index}"} for index in range(4)]
    together = model.extract(pages, 0).to_pylist()
    for page in pages:
        alone = model.extract([page], 0).to_pylist()
        assert {get_triple(row): row["confidence"] for row in alone} == pytest.approx(
            {get_triple(row): row["confidence"] for row in together if row["page"] == page["id"]},
            abs=1e-5,
        )
    with pytest.raises(factmill.FactmillError, match="pages 0 and 1 have the same id, `p0`"):
        model.extract([pages[0], pages[0]])


@pytest.mark.parametrize("state", ["unscored", "retrained"])
def test_load_model_uses_raw_scores_until_calibrated(shared_mode_project, tmp_path, caplog, state):
    trained = shared_mode_project
    work_dir = tmp_path / "work"
    shutil.copytree(trained.directory / "work", work_dir)
    store = Store(work_dir)
    raw_scores = {get_triple(row): row["score"] for row in store.read_table("facts").to_pylist()}
    threshold = store.get_metadata(ReaderMetadata).threshold
    if state == "unscored":
        for table in ("scores", "held_out", "facts"):
            shutil.rmtree(work_dir / table)
    else:
        manifest_path = store.get_table_directory("reader") / "manifest.json"
        manifest = read_manifest(manifest_path)
        manifest.digest = "digest of a newer reader"
        write_manifest(manifest, manifest_path)

    pages = [trained.make_biography(index) for index in range(10)]
    model = factmill.load_model(trained.config, {"work_dir": work_dir})
    assert "is not calibrated yet" in caplog.text
    facts = model.extract(pages, 0).to_pylist()
    actual = {get_triple(row): row["confidence"] for row in facts if row["relation"] == "born_in"}
    assert len(actual) >= len(pages)
    assert actual == pytest.approx({triple: raw_scores[triple] for triple in actual}, abs=1e-5)
    assert model.extract(pages).to_pylist() == [
        row for row in facts if row["confidence"] >= threshold
    ]
