import itertools
import math
import random
import zlib
from collections import defaultdict

import numpy as np
import pyarrow.parquet as pq
import pytest
from tokenizers import Tokenizer

from factmill.core.errors import FactmillError
from factmill.core.metadata import SentencesMetadata
from factmill.transforms.facts.evidence import discount_page_scores, discount_scores

NAMES = "anna boris carla david elena frank gina henry irene jack karen louis maria".split()
FILLER = ["the", "a", "of", "river", "met", "saw", "with", "near", "old"]


def generate_sentences(rng, count):
    def generate_sentence():
        words = rng.choices(NAMES, range(len(NAMES), 0, -1), k=rng.randint(1, 4))
        words += rng.choices(FILLER, k=rng.randint(1, 12))
        return " ".join(rng.sample(words, len(words)))

    return [generate_sentence() for _ in range(count)]


def build_reference_documents(pages, triples, types, sentence_ids, max_tokens, max_sentences):
    """Yield the documents of DocDS section 3.1 in plain Python, assuming one token per word."""
    groups = defaultdict(list)
    for page, (text, score_only) in pages.items():
        entities = set(text.split()) & set(NAMES)
        for head, tail in itertools.permutations(entities, 2):
            groups[head, score_only, tail].append((len(text.split()), sentence_ids[page], page))
    selected = defaultdict(dict)
    for (head, score_only, tail), group in groups.items():
        for length, sentence_id, page in sorted(group)[:max_sentences]:
            sort_key = (zlib.crc32(tail.encode()), length, sentence_id)
            selected[head, score_only][page] = min(
                sort_key, selected[head, score_only].get(page, sort_key)
            )

    for (head, score_only), sort_keys in selected.items():
        questions = sorted(
            {relation for subject, relation, _ in triples if types[subject] == types[head]}
        )
        bucket_count = math.ceil(
            sum(length for _, length, _ in sort_keys.values()) / (4 * max_tokens)
        )
        buckets = defaultdict(lambda: [[]])
        for page in sorted(sort_keys, key=sort_keys.get) if questions else ():
            modulus = 2 ** bucket_count.bit_length()
            bucket = sort_keys[page][0] % modulus
            documents = buckets[bucket if bucket < bucket_count else bucket - modulus // 2]
            if len(documents[-1]) + sort_keys[page][1] > max_tokens:
                documents.append([])
            documents[-1] += pages[page][0].split()
        for words in itertools.chain.from_iterable(buckets.values()):
            yield {
                "head": head,
                "words": words,
                "score_only": score_only,
                "labelled": not score_only and any(subject == head for subject, _, _ in triples),
                "questions": questions,
                "spans": [(i, i + 1, word) for i, word in enumerate(words) if word in NAMES],
                "candidates": list(
                    dict.fromkeys(word for word in words if word in NAMES and word != head)
                ),
                "answers": sorted(
                    {
                        (relation, tail)
                        for subject, relation, tail in triples
                        if subject == head and tail in words and not score_only
                    }
                ),
            }


def decode_document(row, tokenizer):
    spans = zip(row["span_starts"], row["span_ends"], row["span_candidates"], strict=True)
    return {key: row[key] for key in ("head", "score_only", "labelled", "questions")} | {
        "words": [
            tokenizer.id_to_token(token_id) for token_id in np.frombuffer(row["token_ids"], "<i4")
        ],
        "spans": [
            (start, end, row["candidates"][candidate] if candidate >= 0 else row["head"])
            for start, end, candidate in spans
        ],
        "candidates": row["candidates"],
        "answers": sorted((answer["relation"], answer["tail"]) for answer in row["answers"]),
    }


@pytest.mark.parametrize("partition_count", [1, 7])
@pytest.mark.parametrize(("seed", "max_tokens", "max_sentences"), [(1, 24, 3), (2, 60, 15)])
def test_documents_match_the_reference_implementation(
    project, spark_settings, tokenizer_json, partition_count, seed, max_tokens, max_sentences
):
    spark_settings(
        {
            "spark.sql.shuffle.partitions": partition_count,
            "spark.sql.adaptive.coalescePartitions.enabled": False,
            # Enable the optimizations that apply to large inputs.
            "spark.sql.adaptive.enabled": partition_count > 1,
            "spark.sql.codegen.wholeStage": partition_count > 1,
            "spark.sql.execution.arrow.maxRecordsPerBatch": 1000 if partition_count == 1 else 17,
        }
    )
    rng = random.Random(seed)
    pages = {f"p{i}": (text, i % 5 == 0) for i, text in enumerate(generate_sentences(rng, 300))}
    for file_name, is_test_file in (("pages.jsonl", False), ("test.jsonl", True)):
        records = [
            {"id": page, "text": text}
            for page, (text, score_only) in pages.items()
            if score_only == is_test_file
        ]
        project.write_pages(records, file_name)
    types = {name: "xyz"[i % 3] for i, name in enumerate(NAMES)}
    heads = [name for name in NAMES[:8] if types[name] != "z"]
    triples = [(head, f"{types[head]}{rng.randint(1, 2)}", rng.choice(NAMES)) for head in heads * 3]
    triples = [(head, relation, tail) for head, relation, tail in triples if head != tail]
    project.write_triples([*triples, (heads[0], triples[0][1], heads[0])])
    project.write_table(
        "entities.tsv", "id name types", [(name, name, types[name]) for name in NAMES]
    )
    project.write_config(
        kb={"triples": "triples.tsv", "entities": "entities.tsv"},
        score_only="test.jsonl",
        documents={"max_tokens": max_tokens, "max_sentences": max_sentences, "order": "length"},
    )
    store = project.run_stage("build_documents").store

    sentence_ids = {row["page"]: row["id"] for row in project.read_rows("sentences")}
    expected = build_reference_documents(
        pages, triples, types, sentence_ids, max_tokens, max_sentences
    )
    tokenizer = Tokenizer.from_str(tokenizer_json)
    rows = project.read_rows("documents")

    def get_sort_key(document):
        return document["head"], document["score_only"], document["words"]

    assert sorted((decode_document(row, tokenizer) for row in rows), key=get_sort_key) == sorted(
        expected, key=get_sort_key
    )
    packed_count = sum(len(row["sentences"]) for row in rows)
    dropped_count = sum(store.get_manifest("documents").dropped.values())
    assert packed_count + dropped_count == store.get_metadata(SentencesMetadata).head_sentence_count


def test_large_head_spans_partitions_and_a_new_sentence_changes_few_documents(
    project, spark_settings
):
    spark_settings({"spark.sql.adaptive.coalescePartitions.enabled": False})
    texts = [f"Hub met Person{i} {'again ' * (i % 7)}" for i in range(3000)]
    project.write_triples([("Hub", "met", f"Person{i}") for i in range(3001)])
    project.write_config(documents={"max_tokens": 64}, reader={"mode": "shared"})

    def build_hub_documents(pages):
        project.write_pages(pages)
        pipeline = project.run_stage("build_documents")
        return pipeline, {
            row["id"] for row in project.read_rows("documents") if row["head"] == "Hub"
        }

    pipeline, old_ids = build_hub_documents(texts)
    for path in pipeline.store.get_part_paths("documents"):
        assert pq.read_table(path)["head"].to_pylist().count("Hub") < 0.7 * len(old_ids)
    _, new_ids = build_hub_documents([*texts, "Hub met Person3000"])
    assert len(old_ids) > 300
    assert 0 < len(new_ids - old_ids) < 20


@pytest.mark.parametrize("town_count", [2, 20])
def test_tail_only_entity_is_queried_for_the_relations_of_its_inferred_type(
    project, spark, town_count
):
    birth_triples = [(f"P{i}", "born_in", f"Town{i % town_count}") for i in range(20)]
    project.write_triples([*birth_triples, ("Town0", "lies_in", "Land"), ("P0", "likes", "Tea")])
    project.write_pages(["P1 was born in Town1, in Land.", "Town0 has Tea."])

    def build_questions(*overrides):
        project.run_stage("build_documents", "reader.mode=shared", *overrides)
        return {row["head"]: row["questions"] for row in project.read_rows("documents")}

    heads = "P1", "Town0", "Town1", "Land", "Tea"
    all_questions = {head: ["born_in", "lies_in", "likes"] for head in heads}
    assert build_questions() == all_questions | {"Town1": ["lies_in"]}
    assert build_questions("kb.infer_types=false") == all_questions


def test_entities_on_the_same_span_are_not_paired(project, spark):
    project.write_pages(["Springfield is near Shelbyville."])
    entities = [("s1", "Springfield"), ("s2", "Springfield"), ("sh", "Shelbyville")]
    project.write_table("entities.tsv", "id name", entities)
    project.write_triples([("s1", "near", "s2"), ("s1", "near", "Shelbyville")])
    project.write_config(kb={"triples": "triples.tsv", "entities": "entities.tsv"})
    project.run_stage("build_documents", "reader.mode=shared")
    rows = {row["head"]: row for row in project.read_rows("documents")}
    assert {head: row["candidates"] for head, row in rows.items()} == {
        "s1": ["sh"],
        "s2": ["sh"],
        "sh": ["s1", "s2"],
    }
    assert rows["s1"]["answers"] == [{"relation": "near", "tail": "sh"}]


def test_examples_are_limited_per_head_split_by_head_and_disjoint_from_gold(project, spark):
    project.write_pages(
        [f"Head{head} met Tail{tail} at last" for head in range(20) for tail in range(12)]
    )
    project.write_triples([(f"Head{head}", "met", f"Tail{head % 12}") for head in range(20)])
    project.write_config(documents={"max_tokens": 16}, reader={"max_documents_per_head": 2})
    project.run_stage("select_examples")
    by_head = defaultdict(list)
    for row in project.read_rows("examples"):
        by_head[row["head"]].append(row)
    assert set(by_head) == {f"Head{head}" for head in range(20)}
    for rows in by_head.values():
        assert len(rows) == 2
        assert rows[0]["validation"] == rows[1]["validation"]
        assert any(row["answers"] for row in rows)
    assert sum(rows[0]["validation"] for rows in by_head.values()) == 2

    project.write_triples([("Head3", "met", "Tail3")], "gold.tsv")
    with pytest.raises(FactmillError, match="also training labels"):
        project.run_stage("select_examples", "gold=gold.tsv")


def test_document_unit_determines_sentence_grouping_and_order(project, spark, tokenizer_json):
    project.write_pages(["Anna saw Boris at last. Anna met Carla. Anna met Boris."])
    project.write_triples([("Anna", "met", "Boris"), ("Anna", "met", "Carla")])
    tokenizer = Tokenizer.from_str(tokenizer_json)

    def build_head_documents(*overrides):
        project.run_stage("build_documents", "reader.mode=shared", *overrides)
        rows = (
            decode_document(row, tokenizer)
            for row in project.read_rows("documents")
            if row["head"] == "Anna"
        )
        return sorted((row["candidates"], " ".join(row["words"])) for row in rows)

    saw, carla, boris = "anna saw boris at last .", "anna met carla .", "anna met boris ."
    assert build_head_documents() == [(["Boris", "Carla"], f"{saw} {carla} {boris}")]
    assert build_head_documents("documents.unit=pair") == [
        (["Boris"], f"{boris} {saw}"),
        (["Carla"], carla),
    ]
    assert build_head_documents("documents.unit=sentence") in (
        [(["Boris"], sentence), (["Carla"], carla)] for sentence in (saw, boris)
    )


def test_discount_lowers_confidence_as_document_count_grows(spark):
    scores = spark.createDataFrame(
        [("one", 0.8, 0.5), ("many", 0.8, 0.5)],
        "head string, confidence double, page_confidence double",
    )
    documents = spark.createDataFrame([("one",), *[("many",)] * 16], "head string")
    confidences = {row[0]: row[1:3] for row in discount_scores(scores, documents).collect()}
    assert confidences == {"one": (0.8, 0.5), "many": pytest.approx((1 / 3, 1 / 9))}


def test_only_a_clearly_entailed_single_sentence_escapes_the_page_discount(spark):
    sentences = spark.createDataFrame(
        [(str(i), ["A"]) for i in range(16)], "page string, entities array<string>"
    )
    rows = [("A", 0.8, 1, *values) for values in ((1, 0.99), (2, 0.99), (1, 0.9), (1, None))]
    scores = spark.createDataFrame(
        rows, "head string, confidence double, sentence long, head_sentence long, entailment double"
    )
    actual = {
        (row.head_sentence, row.entailment): row.confidence
        for row in discount_page_scores(scores, sentences).collect()
    }
    assert actual == pytest.approx(
        {(1, 0.99): 0.8} | dict.fromkeys([(2, 0.99), (1, 0.9), (1, None)], 1 / 3)
    )
